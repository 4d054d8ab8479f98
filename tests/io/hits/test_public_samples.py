"""Real files of other projects. The expected values are read off them here, by plain splitting."""

import re

import pytest

from pytest_foldbench import FoldbenchError, Library, evaluate, hits
from pytest_foldbench.io.libraries.fasta import read_sequences
from pytest_foldbench.io.libraries.label_files import read_label_file

import reference
from support import format_table_text, get_shared_path, make_tiny_library


def get_sample_path(name):
    return get_shared_path(f"formats/public/{name}")


# The columns of the query, the target and the score, from 1; negative where lower is better.
COLUMNS = {
    **dict.fromkeys(["blast6.tsv", "blast7.tsv", "fasta36_m8CB.tsv", "fasta36_m8CC.tsv", "mmseqs.m8"], (1, 2, 12)),
    "blast7_reordered.tsv": (3, 4, 2),
    "blast7_many_fields.tsv": (1, 6, 20),
    "blast7_evalue_only.tsv": (3, 2, -1),
    "foldseek_custom_columns.tsv": (1, 2, 3),
    "foldseek_named_columns.tsv": (1, 2, -3),
    "hmmscan.tblout": (3, 1, 6),
    "hmmsearch.tblout": (3, 1, 6),
    "hmmscan.domtblout": (4, 1, 8),
    "hmmsearch.domtblout": (4, 1, 8),
    "trec_run.txt": (1, 3, 5),
}


def assert_ranked_as(path, rows, **options):
    """Every other id is in one fold, so that a misplaced or misread row changes some rank."""
    ids = list(dict.fromkeys(id for row in rows for id in row[:2]))
    labels = {id: f"a.{n % 2}.1.1" for n, id in enumerate([*ids, "spare1", "spare2"])}
    best = {(q, t): s for q, t, s in sorted(rows, key=lambda row: row[2])}
    metrics, records = reference.compute_metrics_and_records(labels, best)
    result = evaluate(hits(path, **options), make_tiny_library(labels))
    assert {name: result.metrics[name] for name in metrics} == pytest.approx(metrics)
    assert [query.top_hit for query in result.queries] == [record["top_hit"] for record in records.values()]


@pytest.mark.parametrize("name", COLUMNS)
def test_tables(name):
    query, target, score = COLUMNS[name]
    lines = [
        line.split() for line in get_sample_path(name).read_text().splitlines() if not line.startswith(("#", "query\t"))
    ]
    rows = [(c[query - 1], t, float(c[abs(score) - 1]) * score) for c in lines for t in c[target - 1].split(";")]
    assert_ranked_as(
        get_sample_path(name), rows, **({"score": 3, "lower_is_better": False} if "custom" in name else {})
    )


@pytest.mark.parametrize("name", ["hhblits_pdb.hhr", "hhsearch_pfam.hhr", "hhsearch_all_x.hhr"])
def test_hhr(name):
    text = get_sample_path(name).read_text()
    rows = [(text.split()[1], target, -rank) for rank, target in enumerate(re.findall(r"(?m)^>(\S+)", text))]
    assert_ranked_as(get_sample_path(name), rows)


@pytest.mark.parametrize(
    ("name", "cause"),
    [
        ("blast6_ids_only.tsv", "no score column"),
        ("blast7_no_hits.tsv", "no hit"),
        ("hmmscan_no_hits.tblout", "no hit"),
        ("hhblits_empty_table.hhr", "no hit"),
        ("foldseek_custom_columns.tsv", "no known layout"),
    ],
)
def test_tables_without_a_usable_score(name, cause):
    lines = [line.split() for line in get_sample_path(name).read_text().splitlines()]
    ids = dict.fromkeys([*(id for cells in lines for id in cells[:2] if len(id) > 15), "x", "y", "z"])
    with pytest.raises(FoldbenchError, match=cause):
        evaluate(hits(get_sample_path(name)), make_tiny_library({id: f"a.{n % 2}.1.1" for n, id in enumerate(ids)}))


@pytest.mark.parametrize(
    ("name", "scheme", "size", "id", "label", "fold"),
    [
        ("astral40_2.06.fa", None, 25, "g1o7d.1", "a.8.3.1", "a.8"),
        ("scop_slash_header.fa", None, 1, "d2il5a1", "d.129.3.5", "d.129"),
        ("scop_dir.cla.txt", None, 14, "d3sdha_", "a.1.1.2", "a.1"),
        ("scop_dir.des.txt", None, 14, "d1hbib_", "a.1.1.2", "a.1"),
        ("CathDomainList.txt", None, 100, "1oaiA00", "1.10.8.10", "1.10.8"),
        ("cath_labels.csv", "cath", 50, "1pugC00", "3.30.1310.10", "3.30.1310"),
        ("ecod_domains.tsv", None, 43, "e7qsde1", "5071.2.1.1", "5071"),
    ],
)
def test_libraries(name, scheme, size, id, label, fold):
    library = Library.load(get_sample_path(name), scheme=scheme)
    index = library.ids.index(id)
    assert len(library) == size
    assert library.labels[index] == label
    assert library.folds[index] == fold


def test_names_of_folds():
    assert read_label_file(get_sample_path("scop_dir.des.txt")).names == {"a.1": "Globin-like"}
    assert read_label_file(get_sample_path("CathNames.txt")).names["1.10"] == "Orthogonal Bundle"
    assert read_label_file(get_sample_path("ecod_domains.tsv")).names["132"] == "ACP-like"


@pytest.mark.parametrize(
    ("name", "size", "first", "start"),
    [
        ("cath_s40.fa", 23, "102mA00", "MVLSEG"),
        ("cath_domain_header.fa", 1, "2damA00", "GSSGSS"),
        ("comment_lines.fa", 1, "gi|3298468|dbj|BAA31520.1|", "GGHVNP"),
        ("proteins.fa.gz", 3, "gi|2781234|pdb|1JLY|B", "XAGLPV"),
    ],
)
def test_fasta_without_labels(name, size, first, start):
    records = read_sequences(get_sample_path(name))
    assert len(records) == size
    assert records[0].id == first
    assert records[0].text[:6] == start
    with pytest.raises(FoldbenchError, match=r"--labels|Check the labels"):
        evaluate(hits([]), get_sample_path(name))


@pytest.mark.parametrize(
    ("name", "cause"),
    [("duplicate_ids.fa", "repeated id 'alpha'"), ("cath_labels.csv", "`scheme`"), ("CathNames.txt", "`names`")],
)
def test_files_that_are_no_library(name, cause):
    with pytest.raises(FoldbenchError, match=cause):
        Library.load(get_sample_path(name))


def test_astral_as_published():
    library = Library.load(get_shared_path("data/astral40-2.06.fa.gz"))
    assert len(library) == 13_760
    assert sum(label.endswith(".0") for label in library.labels) == 3_605


def test_hh_suite_scores_are_accepted_as_bit_scores(tmp_path):
    """As its -blasttab writes them. They follow the E-values less closely than BLAST's."""
    text = get_sample_path("hhblits_pdb.hhr").read_text()
    found = re.findall(r"(?m)^>(\S+).*\nProbab=\S+ +E-value=(\S+) +Score=(\S+)", text)
    rows = [("query", target, 0.2, 80, 60, 1, 1, 80, 2, 81, evalue, score) for target, evalue, score in found]
    (tmp_path / "hits.m8").write_text(format_table_text(rows))
    assert_ranked_as(tmp_path / "hits.m8", [(*row[:2], float(row[11])) for row in rows])
