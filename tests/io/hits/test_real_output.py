"""Tables cut from what the real programs write."""

import functools
import itertools
import subprocess

import pytest

from pytest_foldbench import FoldbenchError, Library, evaluate, hits
from pytest_foldbench.io import files
from pytest_foldbench.io.hits.formats import FORMATS
from pytest_foldbench.io.hits.inference import infer_text_schema, sample_hit_table
from pytest_foldbench.io.hits.schema import ReadOptions
from pytest_foldbench.io.ids import IdResolver

import reference
from support import format_table_text, get_shared_path, make_tiny_library, require_program

# Under xdist's --dist loadgroup, one worker then runs each search once.
pytestmark = [pytest.mark.integration, pytest.mark.xdist_group("real_output")]

SEARCHES = {
    "blastp": (
        "blastp -query d.fa -db db -out hits.tsv -outfmt",
        "6 qseqid sseqid pident length mismatch gapopen qstart qend sstart send ",
        "evalue bitscore qlen slen score nident qcovs",
    ),
    "mmseqs": (
        "mmseqs easy-search d.fa d.fa hits.tsv tmp -k 5 -s 6 -e 1000 --threads 1 -v 1 --format-output",
        "query,target,fident,alnlen,mismatch,gapopen,qstart,qend,tstart,tend,",
        "evalue,bits,qlen,tlen,qcov,raw",
    ),
}


@pytest.fixture(scope="module")
def run_search(tmp_path_factory):
    """Runs a program on `d.fa`, which is scope82, and returns what it wrote to `hits.tsv`."""
    directory = tmp_path_factory.mktemp("search")
    (directory / "d.fa").write_text("".join(f">{d.id}\n{d.sequence}\n" for d in Library.load("scope82")))

    @functools.cache
    def run_search(command, *arguments):
        for words in (["makeblastdb", "-in", "d.fa", "-dbtype", "prot", "-out", "db"], [*command.split(), *arguments]):
            subprocess.run([require_program(words[0]), *words[1:]], cwd=directory, check=True, capture_output=True)
        return (directory / "hits.tsv").read_text()

    return run_search


def compute_expected_metrics(rows, score=11):
    library = Library.load("scope82")
    best = {(row[0], row[1]): float(row[score]) for row in sorted(rows, key=lambda row: float(row[score]))}
    return reference.compute_metrics_and_records(dict(zip(library.ids, library.labels, strict=True)), best)[0]


def evaluate_metrics(path, expected, **options):
    metrics = evaluate(hits(path, **options), "scope82").metrics
    return {name: metrics[name] for name in expected}


def get_search_rows(run_search, program, has_self_hits):
    command, start, extras = SEARCHES[program]
    rows = [line.split("\t") for line in run_search(command, start + extras).splitlines()]
    return [row for row in rows if has_self_hits or row[0] != row[1]]


def evaluate_column_order(path, rows, order, library):
    """The metrics of a table with these columns after the first ten, or None if it is rejected."""
    path.write_text(format_table_text([*row[:10], *(row[index] for index in order)] for row in rows))
    try:
        return evaluate(hits(path, symmetric=False), library).metrics
    except FoldbenchError as error:
        assert "--columns" in str(error)
        return None


@pytest.mark.parametrize("program", SEARCHES)
@pytest.mark.parametrize("has_self_hits", [True, False])
def test_every_order_of_extra_columns_is_inferred_correctly_or_rejected(run_search, program, has_self_hits, tmp_path):
    rows, library = get_search_rows(run_search, program, has_self_hits)[:40], Library.load("scope82")
    expected, path = compute_expected_metrics(rows), tmp_path / "hits.m8"
    standard = evaluate_column_order(path, rows, (10, 11), library)
    assert {name: standard[name] for name in expected} == pytest.approx(expected)
    ids = IdResolver(library.positions)
    # No layout has a column past the 13th, so further ones add no case.
    for order in itertools.chain(*(itertools.permutations(range(10, len(rows[0])), size) for size in (2, 3))):
        lines = ("\t".join([*row[:10], *(row[index] for index in order)]) for row in rows)
        try:
            schema = infer_text_schema(sample_hit_table(lines, ids, 300), FORMATS[0], ReadOptions(), ids, "hits")
        except FoldbenchError as error:
            assert "--columns" in str(error)
            assert order[:2] != (10, 11)
        else:
            assert (schema.ranked_by, order[schema.evalue - 10], order[schema.score - 10]) == ("bits", 10, 11), order


@pytest.mark.parametrize(
    ("program", "order"),
    [("blastp", (10, 12)), ("blastp", (11, 13)), ("blastp", (10, 14)), ("mmseqs", (10, 13)), ("mmseqs", (10, 15))],
)
def test_custom_columns_are_rejected_where_each_query_has_one_hit(run_search, program, order, tmp_path):
    rows = {row[0]: row for row in reversed(get_search_rows(run_search, program, False))}.values()
    assert (
        evaluate_column_order(tmp_path / "hits.m8", rows, (10, 11), "scope82")["top_hits"]
        == compute_expected_metrics(rows)["top_hits"]
    )
    assert evaluate_column_order(tmp_path / "hits.m8", rows, order, "scope82") is None


def test_stated_format_rejects_lengths_in_the_bits_column(run_search, tmp_path):
    (tmp_path / "hits.m8").write_text(
        format_table_text([*row[:11], row[12]] for row in get_search_rows(run_search, "blastp", True))
    )
    with pytest.raises(FoldbenchError, match="is not in this format"):
        evaluate(hits(tmp_path / "hits.m8", format="blast"), "scope82")


def test_best_few_hits_of_foldseek_are_read(tmp_path):
    """Among those, its bits hardly follow its E-values."""
    library = Library.load(get_shared_path("data/ca925.fa"))
    lines = itertools.islice(files.read_lines(get_shared_path("data/ca925.foldseek.m8.gz")), 3000)
    rows = [line.split("\t") for _, line in lines]
    for _, query_rows in itertools.islice(itertools.groupby(rows, lambda row: row[0]), 12):
        assert evaluate_column_order(tmp_path / "hits.m8", list(query_rows)[1:21], (10, 11), library) is not None


@pytest.mark.parametrize("chunk_bytes", [3000, 1 << 20])
def test_only_psiblasts_last_round_counts(run_search, tmp_path, monkeypatch, chunk_bytes):
    monkeypatch.setattr(files, "_CHUNK_BYTES", chunk_bytes)
    plain, commented = (
        run_search("psiblast -query d.fa -db db -num_iterations 3 -out hits.tsv -outfmt", n) for n in "67"
    )
    last = {}
    for round in commented.split("# Iteration:")[1:]:
        last[round.split("# Query: ")[1].split()[0]] = [line.split("\t") for line in round.splitlines() if "\t" in line]
    rows = [row for rows in last.values() for row in rows]
    expected, path = compute_expected_metrics(rows), tmp_path / "hits.tsv"
    for text in (plain, commented):
        path.write_text(text)
        assert evaluate_metrics(path, expected) == pytest.approx(expected)
        assert evaluate(hits(path), "scope82").facts["rows_read"] == len(rows)
    path.write_text(plain.replace("\nSearch has CONVERGED!\n", ""))
    with pytest.raises(FoldbenchError, match='format="psiblast"'):
        evaluate(hits(path), "scope82")
    assert evaluate_metrics(path, expected, format="psiblast") == pytest.approx(expected)
    path.write_text(format_table_text((*r[:2], *r[10:]) for r in map(str.split, plain.splitlines()) if len(r) == 12))
    with pytest.raises(FoldbenchError, match='format="psiblast"'):
        evaluate(hits(path, columns="query,target,evalue,bits"), "scope82")


@pytest.mark.parametrize(
    "command",
    ["blastp -query d.fa -db db -out hits.tsv -outfmt 7", "phmmer -o /dev/null --tblout hits.tsv d.fa d.fa"],
)
def test_missing_closing_line_is_an_error(run_search, tmp_path, command):
    lines = run_search(command).splitlines(keepends=True)
    library = Library.load("scope82")
    library = make_tiny_library(dict(zip(library.ids, library.labels, strict=True)))
    (tmp_path / "hits.tsv").write_text("".join(lines))
    assert evaluate(hits(tmp_path / "hits.tsv"), library).facts["ranked_by"] == "bits"
    (tmp_path / "hits.tsv").write_text("".join(lines[:-30]))
    with pytest.raises(FoldbenchError, match="lacks the closing line"):
        evaluate(hits(tmp_path / "hits.tsv"), library)


def test_hmmers_table_of_long_names_needs_its_closing_line_too(tmp_path):
    header = ["#", "# target name", f"#   {'-' * 19} {'-' * 10}   {'-' * 20}"]
    rows = [f"{target} - {query} - 1e-9 50.0{' 0' * 12} -" for query, target in [("a1", "a2"), ("a2", "a1")]]
    (tmp_path / "hits.tbl").write_text("\n".join([*header, *rows, ""]))
    with pytest.raises(FoldbenchError, match="lacks the closing line"):
        evaluate(hits(tmp_path / "hits.tbl"), make_tiny_library())
