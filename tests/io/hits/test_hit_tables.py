import gzip
import os
import random
import shlex
import threading
from collections import namedtuple

import pytest

from pytest_foldbench import FoldbenchError, evaluate, hits
from pytest_foldbench.cli.arguments import build_parser
from pytest_foldbench.core import input_limits
from pytest_foldbench.io import files

import reference
from support import (
    EXPECTED_METRICS,
    HITS,
    LABELS,
    format_table_text,
    get_headline_metrics,
    make_blast_rows,
    make_tiny_library,
)

BLAST = make_blast_rows()
FIELDS = (
    "query acc.ver, subject acc.ver, % identity, alignment length, mismatches, gap opens, "
    "q. start, q. end, s. start, s. end, evalue, bit score"
)
MMSEQS = "query target fident alnlen mismatch gapopen qstart qend tstart tend evalue bits"
TM_ALIGN = [(*row[:10], 1 if row[0] == row[1] else row[11] / 100, 50) for row in BLAST]
EVALUES = [(q, t, 10 ** (-5 * s) if s < 60 else 0) for q, t, s in HITS]


def quote_text_cells(rows):
    return [[f'"{cell}"' if isinstance(cell, str) else cell for cell in row] for row in rows]


def format_hhr(query):
    rows = [f"{n:3} {t + ' a description':30.30} 100.0 1E-30 1E-34 {n:6.1f}   0.0  171    1-171  1000-1171(1171)"
            for n, t in enumerate((t for q, t, _ in HITS if q == query), 1)]  # fmt: skip
    return "\n".join([f"Query         {query} x", "Match_columns 171", "", " No Hit    Prob", *rows, "", "Done!", ""])


TABLES = {
    "blast 6": (format_table_text(BLAST), {}),
    "blast 6, by E-value": (format_table_text(BLAST), {"score": "evalue"}),
    "blast 6, by column 11": (format_table_text(BLAST), {"score": 11}),
    "blast 6, padded scores": (format_table_text((*row[:11], f" {row[11]} ") for row in BLAST), {}),
    "blast 7": (
        f"# BLASTP\n# 0 hits found\n# Fields: {FIELDS}\n" + format_table_text(BLAST, ending="\n# Query: x\n"),
        {},
    ),
    "blast 7, reordered": (
        "# Fields: evalue, score, subject id, query id\n" + format_table_text((e, 1, t, q) for q, t, e in EVALUES),
        {},
    ),
    "fasta36 with too many fields": (
        f"# Fields: query length, subject length, {FIELDS}\n" + format_table_text(BLAST),
        {},
    ),
    "mmseqs with a header": (format_table_text([MMSEQS.split(), *BLAST]), {}),
    "two tables joined": (format_table_text([MMSEQS.split(), *BLAST[:4], MMSEQS.split(), *BLAST[4:]]), {}),
    "diamond --unal": (format_table_text([("a3", "*", *[-1] * 10), *BLAST]), {}),
    "foldseek TM-align": (format_table_text(TM_ALIGN), {}),
    "foldseek TM-align, named as foldseek": (format_table_text(TM_ALIGN), {"format": "foldseek", "score": 11}),
    "foldseek TM-align, with a header": (format_table_text([MMSEQS.split(), *TM_ALIGN]), {}),
    "foldseek TM-align, without a self hit": (
        format_table_text([MMSEQS.split(), *TM_ALIGN[1:]]),
        {"format": "foldseek-tm"},
    ),
    "std qlen slen": (format_table_text((*row, 90, 99) for row in BLAST), {}),
    "stray quotes in descriptions": (
        format_table_text((*row, ['"other_score', '5"'][n % 2]) for n, row in enumerate(BLAST)),
        {},
    ),
    "roles within the header's names": (
        format_table_text(
            [("target_domain", "query_length", "query_domain", "bits"), *((t, 9, q, s) for q, t, s in HITS)]
        ),
        {},
    ),
    "twelve custom columns": (format_table_text((*row[:10], row[11], int(row[11])) for row in BLAST), {"score": 11}),
    "ten custom columns": (
        format_table_text((q, t, 1, 80, 90, 2, 81, 99, 1e-9, s / 100) for q, t, s in HITS),
        {"score": 10},
    ),
    "reseek": (format_table_text((q, t, 1, 80, 90, 2, 81, 99, 31.5, e) for q, t, e in EVALUES), {}),
    "old reseek": (format_table_text((0.5, q, t, e) for q, t, e in EVALUES), {"format": "reseek"}),
    "trec": (format_table_text(((q, "Q0", t, 1, f"  {s}", "run") for q, t, s in HITS), " \t"), {}),
    "tblout": (
        "# target name\n"
        + format_table_text(((t, "-", q, "-", 1, s, *[0] * 12, 'a "b, c') for q, t, s in HITS), "   "),
        {},
    ),
    "domtblout": (format_table_text(((t, "-", 9, q, "-", 9, 1, s, *[-s] * 14, "-") for q, t, s in HITS), " "), {}),
    "three columns": (format_table_text(HITS), {}),
    "negative scores": (format_table_text((q, t, s - 100) for q, t, s in HITS), {}),
    "E-values of 1e-250 and 0": (format_table_text(EVALUES), {"lower_is_better": True}),
    "E-values by their header": (format_table_text([("Query", "Target", "E-value"), *EVALUES], ","), {}),
    "target first by its header": (
        format_table_text([("Hit", "Query", "Bit score"), *((t, q, s) for q, t, s in HITS)]),
        {},
    ),
    "a commented header": (format_table_text([("#target", "query", "bits"), *((t, q, s) for q, t, s in HITS)]), {}),
    "a header typed with spaces": ("target query bits\n" + format_table_text((t, q, s) for q, t, s in HITS), {}),
    "a comment typed with spaces": ("# target query score\n" + format_table_text((t, q, s) for q, t, s in HITS), {}),
    "a command in a comment": ("# search -t -q\n" + format_table_text(HITS), {}),
    "a sentence in a comment": ("# query vs target\n" + format_table_text(HITS), {}),
    "a comment for each query": (
        "".join(f"# Query {n}: x\n{format_table_text([h], ' ')}" for n, h in enumerate(HITS)),
        {},
    ),
    "E-values with the self hit masked": (
        format_table_text([("query", "target", "E"), ("a1", "a1", 1), *EVALUES[1:]]),
        {},
    ),
    "large E-values": (format_table_text((*row[:10], int(1e5 / row[11]), row[11]) for row in BLAST), {}),
    "a constant E-value, then other scores": (
        format_table_text((*r[:10], 10, r[11], r[11] / 100, -r[11]) for r in BLAST),
        {},
    ),
    "a decimal comma first": (
        format_table_text([("score", "query", "target"), *((s, q, t) for q, t, s in HITS)], ";").replace(".", ","),
        {},
    ),
    "only the query named, and second": (
        format_table_text([("db", "qry", "s"), *((t, q, s) for q, t, s in HITS)], ","),
        {},
    ),
    "a column e beside the score": (
        format_table_text([("query", "target", "score", "e"), *((*hit, 1) for hit in HITS)]),
        {},
    ),
    "TM-scores as the only column": (
        format_table_text([("query", "target", "evalue"), *((*r[:2], r[10]) for r in TM_ALIGN)]),
        {"format": "foldseek-tm"},
    ),
    "semicolons in a description": (
        format_table_text([("query", "target", "bits", "x"), *((*h, "a; b") for h in HITS)], ","),
        {},
    ),
    "commas in a quoted description": (
        format_table_text(quote_text_cells((*hit, "a, b") for hit in HITS), " "),
        {"score": 3},
    ),
    "commented tables joined": (format_table_text([("#query", "target", "bits"), *HITS[:4]] * 2 + HITS[4:]), {}),
    "write.table twice": (
        format_table_text([("query", "target", "score"), *((n, *h) for n, h in enumerate(HITS))] * 2, " "),
        {},
    ),
    "NA on the self hit": (format_table_text([*HITS, ("a3", "a3", "NA"), ("c1", "c1", "")], ","), {}),
    "an unknown header": (format_table_text([("from", "to", "goodness"), *HITS], " "), {}),
    "named columns": (format_table_text((s, 7, t, q) for q, t, s in HITS), {"columns": "bits,x,target,query"}),
    "custom columns": (format_table_text((q, t, 7, s, 7) for q, t, s in HITS), {"score": 4}),
    "repeated rows": (format_table_text([*((q, t, s - 45) for q, t, s in HITS), *HITS, *HITS]), {}),
    "no self hit": (format_table_text(HITS[1:]), {}),
    "the self hit last": (format_table_text([*HITS[1:], ("a1", "a1", 0)]), {}),
    "NaN on the self hit": (format_table_text([*HITS, ("a3", "a3", "NaN")]), {}),
    "shuffled": (format_table_text(random.Random(0).sample(BLAST, len(BLAST))), {}),
    "no final line end": (format_table_text(BLAST).rstrip(), {}),
    "gzip": (gzip.compress(format_table_text(BLAST).encode(), mtime=0), {}),
    "write.csv": (
        format_table_text(
            quote_text_cells([("", "query", "target", "score"), *((str(n), *h) for n, h in enumerate(HITS))]), ","
        ),
        {},
    ),
    "write.table": (
        format_table_text(
            quote_text_cells([[f"V{n}" for n in range(1, 13)], *((str(n), *h) for n, h in enumerate(BLAST))]), " "
        ),
        {},
    ),
    "pandas": (format_table_text([("", 0, 1, 2), *((n, *hit) for n, hit in enumerate(HITS))], ","), {}),
    "a spreadsheet": (
        "\ufeffRun 3 of 2026;;\r\n;;\r\n"
        + format_table_text([("query", "target", "score"), *HITS], ";", "\r\n;;\r\n").replace(".", ","),
        {},
    ),
    "spaces after commas": (format_table_text(HITS, ", ", " \n\n"), {}),
    "decorated ids": (format_table_text((f"/data/{q}.pdb.gz_A", f"cath|4_3_0|{t}/2-94", s) for q, t, s in HITS), {}),
    "ids with labels": (format_table_text((f"{q}/{LABELS[q]}", f"{t}_MODEL_1_A", s) for q, t, s in HITS), {}),
}


@pytest.fixture
def evaluate_text(tmp_path):
    def evaluate_text(content, library=None, protocol="fold", **options):
        (tmp_path / "hits.txt").write_bytes(content if isinstance(content, bytes) else content.encode())
        return evaluate(hits(tmp_path / "hits.txt", **options), library or make_tiny_library(), protocol)

    return evaluate_text


@pytest.mark.parametrize("kind", TABLES)
def test_table_variants_give_the_expected_metrics(evaluate_text, kind):
    content, options = TABLES[kind]
    assert get_headline_metrics(evaluate_text(content, **options).metrics) == EXPECTED_METRICS


@pytest.mark.parametrize(
    ("content", "options", "message"),
    [
        ("", {}, "holds no hit"),
        ("# nothing found\n", {}, "holds no hit"),
        ("query\ttarget\tbits\n", {}, "holds no hit"),
        (format_table_text(HITS[:1]), {}, "holds no hit"),
        (">a1\nACD\n>a2\nACD\n", {}, "not a hit table"),
        (format_table_text(hit[:2] for hit in HITS), {}, "no score column"),
        (format_table_text((*hit, 1) for hit in HITS), {}, "no known layout.*`score`"),
        (format_table_text((*row[:10], row[11], row[10]) for row in BLAST), {}, "no known layout"),
        (
            format_table_text((*row[:10], row[11], row[10]) for row in BLAST),
            {"format": "blast"},
            "no E-value and bit score",
        ),
        (format_table_text((*row[:10], 90, 99) for row in BLAST), {}, "no known layout"),
        (format_table_text((*row[:10], 90, 99, *row[10:]) for row in BLAST), {"score": "evalue"}, "no score column"),
        (format_table_text((*row[:11], n * 7 % 5, row[11]) for n, row in enumerate(BLAST)), {}, "no known layout"),
        (
            format_table_text([("#query", "target", "bits"), *HITS, ("#query", "target", "evalue")]),
            {},
            "different headers",
        ),
        (format_table_text([(0, 1, 2), *HITS] * 2, ","), {}, "line 13: the query '0'"),
        ("BLASTP 2.12.0+\n\nQuery= a1\n", {}, "-outfmt 6"),
        ("BLAST engine error: out of memory\n", {}, "not a hit table"),
        (TABLES["domtblout"][0], {"format": "tblout"}, "other table"),
        (format_table_text(HITS), {"score": 4}, "no score column 4"),
        (format_table_text(HITS), {"score": "evalue"}, "no score column 'evalue'"),
        (format_table_text(HITS), {"format": "blast"}, "has 3 columns"),
        (format_table_text([("a1", "a2", "NA"), *HITS]), {}, "line 1: the score of 'a1' against 'a2' is 'NA'"),
        (
            "# x\n" + format_table_text([*HITS, ("b2", "a3", "nan")]),
            {},
            "line 13: the score of 'b2' against 'a3' is NaN",
        ),
        (format_table_text([*HITS, ("b2", "a3", "")]), {}, "line 12"),
        (format_table_text([*HITS, ("b2", "a3", "1,5")], ","), {}, "line 12 has 4 columns"),
        (format_table_text([*HITS, ("b2", "a3", "1,500")]), {}, "thousands"),
        (format_table_text(BLAST)[:-20], {}, "line 11 .* truncated"),
        (format_table_text(BLAST)[:-3], {}, "line 11 .* truncated"),
        (format_table_text(BLAST)[:-20] + "\n", {}, "line 11 .* truncated"),
        (format_table_text(BLAST)[:-4] + format_table_text(BLAST), {}, "line 11 has 23 columns"),
        (format_table_text([*HITS, ("a1", "z9", 1)]), {}, "line 12: the target 'z9' is not in tiny"),
        (format_table_text([*HITS, ("A1", "a2", 1)]), {}, "the query 'A1' is not in tiny"),
        (format_table_text((q, f"{t}x", s) for q, t, s in HITS), {"unknown": "wrong"}, "holds no hit.*x'"),
        (gzip.compress(format_table_text(BLAST).encode(), mtime=0)[:-15], {}, "can't read"),
        (format_hhr("a1")[:190], {}, "truncated"),
        (
            f"# Fields: {FIELDS}\n{format_table_text(BLAST)}# Fields: {FIELDS.replace('bit ', '')}\n",
            {},
            "different `# Fields`",
        ),
    ],
    ids=lambda value: value if isinstance(value, str) and len(value) < 30 else "",
)
def test_invalid_table_error_names_the_file_and_the_cause(evaluate_text, content, options, message):
    with pytest.raises(FoldbenchError, match=message) as raised:
        evaluate_text(content, **options)
    assert "hits.txt" in str(raised.value)


def test_hhr_directory_is_ranked_by_list_order(tmp_path):
    for query in LABELS:
        (tmp_path / f"{query}.out").write_text(format_hhr(query))
    (tmp_path / ".DS_Store").write_bytes(b"\0\0")
    # As in support.py, except that a2's list breaks its tie in favour of a1.
    assert [q.mean_rank for q in evaluate(hits(tmp_path), make_tiny_library()).queries] == [2, 3.25, 3, 1, 2]
    assert evaluate(hits(tmp_path), make_tiny_library(), "reseek").facts["ranked_by"] == "evalue"


def test_confirmed_schema_is_not_applied_to_a_different_file(tmp_path):
    for number in range(30):
        (tmp_path / f"a{number}.m8").write_text(format_table_text(make_blast_rows(HITS[:4])))
    swapped = [("Hits of a2",), ("target", "query", "bits"), *((t, q, s) for q, t, s in HITS[4:7])]
    (tmp_path / "b.m8").write_text(format_table_text(swapped))
    (tmp_path / "c.m8").write_text(format_table_text(make_blast_rows(HITS[7:])))
    assert get_headline_metrics(evaluate(hits(tmp_path), make_tiny_library()).metrics) == EXPECTED_METRICS
    (tmp_path / "d.m8").write_text(format_table_text(make_blast_rows(HITS[7:]))[:-3])
    with pytest.raises(FoldbenchError, match=r"d\.m8, line 4 .* truncated"):
        evaluate(hits(tmp_path), make_tiny_library())
    (tmp_path / "d.m8").write_text(format_table_text([("query", "target", "evalue"), ("a3", "a1", 0.1)]))
    with pytest.raises(FoldbenchError, match=r"d\.m8 ranks by evalue, and earlier files by bits"):
        evaluate(hits(tmp_path), make_tiny_library())


def test_confirmed_schema_is_not_applied_to_swapped_columns(tmp_path):
    for number in range(30):
        (tmp_path / f"a{number}.m8").write_text(format_table_text(BLAST))
    (tmp_path / "b.m8").write_text(format_table_text((*row[:10], row[11], row[10]) for row in BLAST))
    with pytest.raises(FoldbenchError, match=r"b\.m8 has no header and no known layout"):
        evaluate(hits(tmp_path), make_tiny_library())


def test_named_tuples_are_read_by_their_names():
    hit = namedtuple("hit", "target query evalue")
    assert (
        get_headline_metrics(evaluate(hits(hit(t, q, e) for q, t, e in EVALUES), make_tiny_library()).metrics)
        == EXPECTED_METRICS
    )


def test_file_over_the_size_limit_is_rejected_before_parsing(tmp_path, monkeypatch):
    monkeypatch.setattr(files, "_CHUNK_BYTES", 100)
    monkeypatch.setattr(input_limits, "HIT_TABLE_BYTES", 1 << 20)
    (tmp_path / "hits.tsv").write_text("no table\n" * 200_000)
    with pytest.raises(FoldbenchError, match="over the limit of 1 MiB"):
        evaluate(hits(tmp_path / "hits.tsv"), make_tiny_library())


def test_several_files_are_one_table(tmp_path):
    paths = [tmp_path / f"[{query}]*.m8" for query in LABELS]
    for query, path in zip(LABELS, paths, strict=True):
        path.write_text(format_table_text(row for row in BLAST if row[0] == query))
    assert get_headline_metrics(evaluate(hits(paths), make_tiny_library()).metrics) == EXPECTED_METRICS
    paths[-1].write_text("query,target,evalue\nc1,a1,0.1\n")
    with pytest.raises(FoldbenchError, match="ranks by evalue, and earlier files by bits"):
        evaluate(hits(paths), make_tiny_library())


@pytest.mark.parametrize("compress", [bytes, gzip.compress])
def test_named_pipe_is_read(tmp_path, compress):
    os.mkfifo(tmp_path / "pipe")
    threading.Thread(
        target=(tmp_path / "pipe").write_bytes, args=[compress(format_table_text(BLAST).encode())], daemon=True
    ).start()
    assert get_headline_metrics(evaluate(hits(tmp_path / "pipe"), make_tiny_library()).metrics) == EXPECTED_METRICS


def test_generator_can_be_scored_twice():
    scorer = hits(hit for hit in HITS)
    assert [get_headline_metrics(evaluate(scorer, make_tiny_library()).metrics) for _ in range(2)] == [
        EXPECTED_METRICS
    ] * 2


@pytest.mark.parametrize(
    "ids", [("007", "7", "1e10", "NA", "null", "7.0"), ("d1o7d.1", "d1o7d.2", "d1o7d.3", "x", "x_A", "X")]
)
def test_similar_ids_stay_distinct(evaluate_text, ids):
    new = dict(zip(LABELS, ids, strict=True))
    library = make_tiny_library({new[id]: label for id, label in LABELS.items()})
    assert (
        get_headline_metrics(evaluate_text(format_table_text((new[q], new[t], s) for q, t, s in HITS), library).metrics)
        == EXPECTED_METRICS
    )
    spelled = {id: f"{name}.pdb".replace("d1o7d", "g1o7d") for id, name in new.items()}
    assert (
        get_headline_metrics(
            evaluate_text(format_table_text((spelled[q], spelled[t], s) for q, t, s in HITS), library).metrics
        )
        == EXPECTED_METRICS
    )


def test_shortened_id_must_be_unique(evaluate_text):
    library = make_tiny_library({f"sp|{id}|X": label for id, label in LABELS.items()})
    assert get_headline_metrics(evaluate_text(format_table_text(HITS), library).metrics) == EXPECTED_METRICS
    with pytest.raises(FoldbenchError, match="'1abc' could be"):
        evaluate_text(
            "1abc\tx\t1\n", make_tiny_library({"pdb|1abc|A": "a.1.1.1", "pdb|1abc|B": "a.1.1.1", "x": "b.1.1.1"})
        )


def test_targets_outside_the_library(evaluate_text):
    content = format_table_text([*HITS, ("b1", "z9", 70), ("b1", "z9", 65), ("z9", "b1", 70), ("a3", "z8", 1)])
    skipped = evaluate_text(content, unknown="skip")
    assert get_headline_metrics(skipped.metrics) == EXPECTED_METRICS
    assert skipped.facts["rows_skipped"] == 4
    wrong = evaluate_text(content, unknown="wrong")
    # a3's relatives now share the ranks 2 to 6, and b1's is second.
    assert [(q.mean_rank, q.top_hit) for q in wrong.queries[2:4]] == [(4, "z8"), (2, "z9")]
    assert [wrong.facts[f"rows_{name}"] for name in ("read", "repeated", "skipped")] == [15, 1, 1]


def test_triangular_table_requires_symmetric(evaluate_text):
    labels, generator = {f"d{n}": f"a.{n % 7}.1.1" for n in range(30)}, random.Random(0)
    upper = {(q, t): generator.random() for q in labels for t in labels if q <= t}
    content = format_table_text((*pair, value) for pair, value in upper.items())
    with pytest.raises(FoldbenchError, match="symmetric=True"):
        evaluate_text(content, make_tiny_library(labels))
    both = upper | {(t, q): value for (q, t), value in upper.items()}
    for symmetric, pairs in [(True, both), (False, upper)]:
        result = evaluate_text(content, make_tiny_library(labels), symmetric=symmetric)
        assert result.metrics == pytest.approx(reference.compute_metrics_and_records(labels, pairs)[0])
        assert result.facts["rows_repeated"] == 0


def test_triangular_table_is_detected_with_disjoint_queries_and_targets(evaluate_text):
    labels = {f"d{n}": f"a.{n % 5}.1.1" for n in range(40)}
    library = make_tiny_library(labels, queries=list(labels)[1::2], targets=list(labels)[::2])
    rows = [(q, t, int(labels[q] == labels[t])) for q in labels for t in labels]
    with pytest.raises(FoldbenchError, match="one triangle"):
        evaluate_text(format_table_text(row for row in rows if row[0] < row[1]), library)
    assert evaluate_text(format_table_text(rows), library).metrics["adjusted_rank"] == 1


@pytest.mark.parametrize("ending", ["", ".pdb"])
def test_decoration_that_would_merge_two_targets_is_not_stripped(evaluate_text, ending):
    # No row has a3 as the target of a2, and still a3_r is no more a3 than a2_r is a2.
    decoys = [("a1", "a2_r", 70), ("a2", "a3_r", 70)]
    content = format_table_text((q + ending, t + ending, s) for q, t, s in [*HITS, *decoys])
    with pytest.raises(FoldbenchError, match=r"has both 'a2_r.*--unknown"):
        evaluate_text(content)
    assert get_headline_metrics(evaluate_text(content, unknown="skip").metrics) == EXPECTED_METRICS
    assert [query.top_hit for query in evaluate_text(content, unknown="wrong").queries[:2]] == [
        t + ending for _, t, _ in decoys
    ]


def test_two_chains_are_not_one_domain(evaluate_text):
    with pytest.raises(FoldbenchError, match="has both 'a2_A' and 'a2_B'"):
        evaluate_text(format_table_text([("a1", "a2_A", 5), ("a1", "a2_B", 9), ("a2", "a1_A", 5)]))


def test_stripped_ids_are_counted(evaluate_text):
    notes = evaluate_text(format_table_text((q, f"{t}.pdb", s) for q, t, s in HITS)).notes
    assert notes == ["6 ids were stripped of decorations, such as a1.pdb to a1"]


@pytest.mark.parametrize("offset", [0, 1e9])
def test_order_of_a_complete_tables_rows_changes_no_digit(offset):
    labels, generator = {f"d{n}": f"a.{n % 5}.1.1" for n in range(40)}, random.Random(0)
    rows = [(query, target, offset + generator.random()) for query in labels for target in labels]
    one, other = (
        evaluate(hits(order), make_tiny_library(labels)).queries for order in (rows, generator.sample(rows, len(rows)))
    )
    assert one == other
    assert None not in [query.top_z for query in one]


@pytest.mark.parametrize("other_score", [50.5, 50.55, 2.0**24 + 0.1, 1e308])
def test_scores_keep_full_precision_across_batches(monkeypatch, other_score):
    monkeypatch.setattr("pytest_foldbench.io.hits.reader.BATCH_ROWS", 1)
    result = evaluate(hits([("a1", "a2", 33.3), ("a2", "a1", other_score)]), make_tiny_library())
    assert result.curve["score"].tolist() == [other_score, 33.3]


def test_cap_on_hits_gets_a_note(evaluate_text):
    labels = {f"d{n}": f"a.{n % 7}.1.1" for n in range(30)}
    rows = [(q, t, 1) for n, q in enumerate(labels) for t in list(labels)[: n + 1]]
    assert evaluate_text(format_table_text(rows), make_tiny_library(labels), symmetric=False).notes == []
    capped = evaluate_text(
        format_table_text(row for row in rows if int(row[1][1:]) < 10), make_tiny_library(labels), symmetric=False
    )
    assert "21 queries stop at exactly 10 hits" in capped.notes[0]


@pytest.mark.parametrize("is_shuffled", [False, True])
def test_table_of_many_chunks(evaluate_text, monkeypatch, is_shuffled):
    monkeypatch.setattr(files, "_CHUNK_BYTES", 700)
    monkeypatch.setattr("pytest_foldbench.io.hits.reader.BATCH_BYTES", 1)
    monkeypatch.setattr("pytest_foldbench.io.hits.table._SPAN_ROWS", 150)
    labels, generator = {f"d{n}": f"a.{n % 9}.{n % 2}.1" for n in range(50)}, random.Random(1)
    rows = [
        (q, generator.choice(list(labels)), generator.randrange(40))
        for q in labels
        for _ in range(generator.randrange(80))
    ]
    best = {(q, t): s for q, t, s in sorted(rows, key=lambda row: row[2])}
    rows = [(q, f"{t}.pdb", s) for q, t, s in (generator.sample(rows, len(rows)) if is_shuffled else rows)]
    result = evaluate_text(format_table_text(rows), make_tiny_library(labels), "reseek")
    assert result.metrics == pytest.approx(reference.compute_metrics_and_records(labels, best, "reseek")[0])
    assert result.facts["rows_repeated"] == len(rows) - len(best)
    with pytest.raises(FoldbenchError, match="line 1001:"):
        evaluate_text(format_table_text([*rows[:1000], ("d1", "d2", "high"), *rows[1000:]]), make_tiny_library(labels))
    monkeypatch.setattr(input_limits, "HIT_ROWS", 500)
    with pytest.raises(FoldbenchError, match="limit of 500 rows"):
        evaluate_text(format_table_text(rows), make_tiny_library(labels))


def test_interleaved_lists_keep_their_order_across_spans(monkeypatch):
    monkeypatch.setattr("pytest_foldbench.io.hits.table._SPAN_ROWS", 50)
    labels, generator = {f"d{n}": f"a.{n % 5}.1.1" for n in range(30)}, random.Random(2)
    lists = {query: generator.sample(list(labels), 20) for query in labels}
    rows = [(query, targets[rank]) for rank in range(20) for query, targets in lists.items()]
    scores = {(query, target): -rank for query, targets in lists.items() for rank, target in enumerate(targets)}
    scorer = hits(rows, columns="query,target", score="order", lower_is_better=True)
    expected = reference.compute_metrics_and_records(labels, scores)[0]
    assert evaluate(scorer, make_tiny_library(labels)).metrics == pytest.approx(expected)


def test_external_ids_of_concurrent_batches_stay_distinct(monkeypatch):
    """Each of 40 queries has its one relative below 50 external targets, half of which other queries list too."""
    monkeypatch.setattr("pytest_foldbench.io.hits.reader.BATCH_ROWS", 7)
    labels = {f"d{n}": f"a.{n // 2}.1.1" for n in range(40)}
    rows = [(f"d{n}", f"external{25 * n + offset}", 2) for n in range(40) for offset in range(50)]
    rows += [(f"d{n}", f"d{n ^ 1}", 1) for n in range(40)]
    result = evaluate(hits(rows, unknown="wrong", lower_is_better=False), make_tiny_library(labels))
    assert [(query.first_rank, query.top_hit) for query in result.queries] == [
        (51, min(f"external{25 * n + offset}" for offset in range(50))) for n in range(40)
    ]


@pytest.mark.parametrize("kind", TABLES)
def test_printed_options_state_the_inferred_schema(evaluate_text, kind):
    content, options = TABLES[kind]
    inferred = evaluate_text(content, **options)
    stated = vars(build_parser().parse_args(["score", "--library=x", *shlex.split(inferred.facts["read_as"])]))
    result = evaluate_text(
        content, **{name: stated[name] for name in ("format", "columns", "score", "lower_is_better")}
    )
    assert (result.metrics, result.facts) == (inferred.metrics, inferred.facts)
