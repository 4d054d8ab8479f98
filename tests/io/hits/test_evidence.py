"""What is read, and what is rejected, where a table is ambiguous."""

from collections import namedtuple

import numpy as np
import pandas as pd
import polars as pl
import pytest

from pytest_foldbench import FoldbenchError, evaluate, hits, matrix
from pytest_foldbench.io.hits import id_index

from support import (
    EXPECTED_METRICS,
    HITS,
    LABELS,
    format_table_text,
    get_headline_metrics,
    make_blast_rows,
    make_tiny_library,
)

IDS = list(LABELS)
SCORES = {(query, target): score for query, target, score in HITS}
DENSE = [[SCORES.get((query, target), "-inf") for target in IDS] for query in IDS]
NAMED = [(id, *row) for id, row in zip(IDS, DENSE, strict=True)]


def format_report(top, row):
    return "".join(
        top.format(q=q) + "".join(row.format(t=t, s=s, share=s / 100) for query, t, s in HITS if query == q)
        for q in IDS
    )


TABLES = {
    "labels between the ids": format_table_text(
        [("Query-ID", "Query-Label", "Lookup-ID", "distance"), *((q, LABELS[q], t, 100 - s) for q, t, s in HITS)]
    ),
    "the score first, and no header": format_table_text((s, q, t) for q, t, s in HITS),
    "a title with numbers": "Run 3 of 2026\n" + format_table_text(make_blast_rows(), " "),
    "Foldseek's server": format_table_text(
        (*r[:10], f"{r[11] / 100:.3f}", *r[10:], 90, "ACD") for r in make_blast_rows()
    ),
    "DALI": format_report(
        "# Query: {q}\n# No:  Chain   Z    rmsd lali nres  %id PDB\n", "   1:  {t} {s} 1.0 90 120 12 X: y;\n"
    )
    + "\n# Structural equivalences\n   1: c1 a1     1 -  33 <=>    1 -  33\n",
    "Progres": format_report(
        "# QUERY: in/{q}.pdb\n# HIT_N  DOMAIN  HIT_NRES  SIMILARITY\n", "   1  {t}  120  {share:.4f}  x - y\n"
    ),
}


@pytest.fixture
def path(tmp_path):
    return tmp_path / "table.txt"


@pytest.mark.parametrize("kind", TABLES)
def test_layouts_give_the_expected_metrics(path, kind):
    path.write_text(TABLES[kind])
    assert get_headline_metrics(evaluate(hits(path), make_tiny_library()).metrics) == EXPECTED_METRICS


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ([("query", "target", "score", "evalue"), *((*hit, 1) for hit in HITS)], "several columns.*--score"),
        ([("query", "target", "mine", "bits"), *((*hit, 1) for hit in HITS)], r"3 \(mine\), 4 \(bits\)"),
        ([("qseqid", "sseqid", "bitscore", "my_score"), *((*hit, 1) for hit in HITS)], r"4 \(my_score\)"),
        ([("query", "evalue", "bits"), *((q, 0.5, s) for q, _, s in HITS)], "fewer than two columns of ids"),
        ([("query", "target", "bits", "evalue"), *((*hit, "<1e-9") for hit in HITS)], "line 2: the E-value is '<1e-9'"),
        ([(q, t, "c1", s) for q, t, s in HITS], "ids in columns 1, 2, 3.*--columns"),
        ([IDS, *DENSE], "foldbench.matrix"),
    ],
)
def test_ambiguous_table_is_rejected_with_the_resolving_option(path, rows, message):
    path.write_text(format_table_text(rows))
    with pytest.raises(FoldbenchError, match=message):
        evaluate(hits(path), make_tiny_library())


@pytest.mark.parametrize(("score", "top_hit"), [(None, "a2"), ("evalue", "b1"), (11, "b1"), ("pident", "a3")])
def test_score_selects_the_column(path, score, top_hit):
    rows = [("a2", 30, 1e-3, 50), ("b1", 40, 5e-4, 49), ("a3", 50, 1, 20)]
    path.write_text(
        format_table_text(("a1", t, identity, 80, 3, 1, 1, 80, 2, 81, e, bits) for t, identity, e, bits in rows)
    )
    assert evaluate(hits(path, score=score), make_tiny_library()).queries[0].top_hit == top_hit


def test_high_bit_scores_are_no_count_of_residues(path):
    rows = [("a2", 300, 250), ("a3", 280, 220), ("b1", 250, 190), ("b2", 200, 150)]
    path.write_text(
        format_table_text(("a1", t, 45.0, n, 90, 1, 1, n, 1, n, f"{2.0 ** (30 - b):.2e}", b) for t, n, b in rows)
    )
    assert evaluate(hits(path), make_tiny_library()).facts["ranked_by"] == "bits"


def test_row_of_usalign_serves_both_directions(path):
    header = ("#PDBchain1", "PDBchain2", "TM1", "TM2", "RMSD", "ID1", "ID2", "IDali", "L1", "L2", "Lali")
    rows = [("a1", "a2", 0.6, 0.2), ("a1", "b1", 0.5, 0.9), ("a2", "b1", 0.3, 0.1)]
    path.write_text(
        format_table_text(
            [header, *((f"/{q}.pdb:A", f"{t}.pdb:B", *tm, 3.1, 0.1, 0.1, 0.1, 9, 9, 9) for q, t, *tm in rows)]
        )
    )
    result = evaluate(hits(path), make_tiny_library())
    assert [query.top_hit for query in result.queries] == ["a2", "b1", None, "a1", None]
    assert result.facts["rows_read"] == 3


def test_swapped_ids_error_offers_columns(path):
    library = make_tiny_library(queries=["a1"])
    path.write_text(format_table_text((t, q, s) for q, t, s in HITS if q == "a1"))
    with pytest.raises(FoldbenchError, match=r'swapped.*columns="target,query,-"'):
        evaluate(hits(path), library)
    assert evaluate(hits(path, columns="target,query,-"), library).queries[0].mean_rank == 2


def test_direction_that_comes_from_a_name_is_checked(path):
    labels = {f"d{n}": f"a.{n % 8}.1.1" for n in range(40)}
    rows = [(q, t, 0.8 if labels[q] == labels[t] else 0.2) for q in labels for t in labels]
    path.write_text(format_table_text([("query", "target", "evalue"), *rows]))
    with pytest.raises(FoldbenchError, match="foldseek-tm"):
        evaluate(hits(path), make_tiny_library(labels))
    result = evaluate(hits(path, format="foldseek-tm"), make_tiny_library(labels))
    assert result.metrics["adjusted_rank"] == 1
    assert "found_e0.001" not in result.metrics


def test_hhr_rows_from_rank_1000_on(path):
    rows = [
        f"{n} {t:29}100.0 {e:7} 1E-34  190.4   0.0  171    1-171  1-171 (171)"
        for n, t, e in [(1000, "a2", 1e-9), (1001, "a3", 2)]
    ]
    path.write_text("\n".join(["Query  a1", "Match_columns 171", "", " No Hit", *rows, ""]))
    result = evaluate(hits(path), make_tiny_library())
    assert result.queries[0].mean_rank == 1.5
    assert result.metrics["found_e0.001"] == 1


@pytest.mark.parametrize("kind", ["text", "parquet", "polars", "pandas", "tuples"])
def test_pairs_smallest_evalue_is_counted_whatever_it_is_ranked_by(tmp_path, kind):
    names = ["query", "target", "evalue", "bits"]
    rows = [("a1", "a2", 0.5, 50.0), ("a1", "a2", 1e-3, 40.0), ("a1", "a3", 2e-3, 30.0), ("a2", "b1", 0.05, 20.0)]
    frame = pl.DataFrame(rows, names, orient="row")
    frame.write_csv(tmp_path / "text")
    frame.write_parquet(tmp_path / "hits.parquet")
    sources = {
        "text": tmp_path / "text",
        "parquet": tmp_path / "hits.parquet",
        "polars": frame,
        "pandas": pd.DataFrame(rows, columns=names),
        "tuples": list(map(namedtuple("hit", names)._make, rows)),
    }
    metrics = evaluate(hits(sources[kind]), make_tiny_library()).metrics
    assert [metrics[name] for name in ("found_e0.001", "wrong_e0.001", "wrong_e0.1")] == [1, 0, 1]


def test_scores_can_be_declared_evalues():
    assert (
        evaluate(hits([("a1", "a2", 1e-5), ("a1", "a3", 1)], evalues=True), make_tiny_library()).metrics["found_e0.001"]
        == 1
    )
    with pytest.raises(FoldbenchError, match="a lower E-value is better"):
        matrix(np.eye(6), evalues=True, lower_is_better=False)


def test_prefilter_keeps_decorated_ids(monkeypatch):
    monkeypatch.setattr(id_index, "_PREFILTER_THRESHOLD", 1)
    rows = [*((q, f"{t}.pdb", s) for q, t, s in HITS), *(("a1", f"z{n}", 70) for n in range(9))]
    assert get_headline_metrics(evaluate(hits(rows, unknown="skip"), make_tiny_library()).metrics) == EXPECTED_METRICS


@pytest.mark.parametrize(
    "text",
    [
        format_table_text(DENSE, " "),
        format_table_text([IDS, *DENSE], ","),
        format_table_text(NAMED),
        format_table_text([(6,), *NAMED], "  "),
        format_table_text([("", *IDS), *NAMED[::-1]], ","),
        format_table_text([IDS, *NAMED[::-1]], " "),
        format_table_text([("", *range(6)), *((n, *row) for n, row in enumerate(DENSE))], ","),
        format_table_text([("My scores",), ("id", *IDS), *NAMED], ";", "\r\n").replace(".", ","),
    ],
)
def test_matrices_as_text(cli, path, text):
    path.write_text(text)
    assert get_headline_metrics(evaluate(matrix(path, "library"), make_tiny_library()).metrics) == EXPECTED_METRICS
    assert (
        get_headline_metrics(
            cli("score", path, "--ids=library", "--library=tiny.tsv", report="r.json").results[0]["metrics"]
        )
        == EXPECTED_METRICS
    )


@pytest.mark.parametrize(
    ("row", "message"), [(NAMED[5][:4], "line 7 has 3 scores"), (("c1", *"12x456"), "line 7: column 4 .* 'x'")]
)
def test_corrupt_matrix_error_names_the_line(path, row, message):
    path.write_text(format_table_text([("", *IDS), *NAMED[:5], row]))
    with pytest.raises(FoldbenchError, match=message):
        evaluate(matrix(path), make_tiny_library())
