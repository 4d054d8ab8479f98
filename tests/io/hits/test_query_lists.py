"""Inputs that list hits query by query: a file for each query, reports, and PSI-BLAST's rounds."""

import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from pytest_foldbench import FoldbenchError, evaluate, hits
from pytest_foldbench.io import files
from pytest_foldbench.io.hits import reader
from pytest_foldbench.io.hits.psiblast import assign_rounds

from support import (
    EXPECTED_METRICS,
    HITS,
    LABELS,
    format_table_text,
    get_headline_metrics,
    make_blast_rows,
    make_tiny_library,
)

LISTS = {query: [(target, score) for other, target, score in HITS if other == query] for query in LABELS}
# As in support.py, except that the row order breaks a2's tie in favour of a1.
MEAN_RANKS_BY_ORDER = [2, 3.25, 3, 1, 2]


def format_gtalign(query, directory="pdb"):
    rows, alignments = "", ""
    for rank, (target, score) in enumerate(LISTS[query], 1):
        description = f"{directory}/{target}.pdb Chn:A (M:1)"
        shown = description if len(description) <= 40 else "...b Chn:A (M:1)"
        rows += f"{rank:6} {shown:>40} {1 - score / 100:.4f} {score / 100:.4f}  2.10   100     2-110    3-108    115\n"
        alignments += f"\n{rank}.     \n>{description}\n  Length: Refn. = 115, Query = 120\n"
    header = "   No.|       Reference_description|        #Aligned_residues|     Reference_length|\n\n"
    hit_list = header + rows if rows else " No structures found above a TM-score threshold of 0.5.\n"
    return f"gtalign 0.15.00\n\n Query (120 residues):\n{directory}/{query}.pdb Chn:A\n\n{hit_list}\n{alignments}"


def format_dali(query):
    rows = "".join(f"   1:  {target} {score} 1.0 90 120 12 MOLECULE: Å;\n" for target, score in LISTS[query])
    return f"# Job: x\n# Query: {query}\n# No:  Chain   Z    rmsd lali nres  %id PDB\n{rows}\n"


@pytest.mark.parametrize(
    ("name", "header", "separator"),
    [("{}.tsv", [], "\t"), ("{}.pdb.csv", [("target", "score")], ","), ("{}", [("# hits",)], " ")],
)
def test_file_name_gives_the_query(tmp_path, name, header, separator):
    for query, rows in LISTS.items():
        (tmp_path / name.format(query)).write_text(format_table_text([*header, *rows], separator))
    assert get_headline_metrics(evaluate(hits(tmp_path), make_tiny_library()).metrics) == EXPECTED_METRICS


@pytest.mark.parametrize("extra_cells", [(), ("ACDEF",)])
def test_lists_without_scores_require_score_order(tmp_path, extra_cells):
    for query, rows in LISTS.items():
        (tmp_path / f"{query}.txt").write_text(
            format_table_text([*((target, *extra_cells) for target, _ in rows), ["  "]])
        )
    with pytest.raises(FoldbenchError, match=r'no score column.*score="order"'):
        evaluate(hits(tmp_path), make_tiny_library())
    result = evaluate(hits(tmp_path, score="order"), make_tiny_library())
    assert [query.mean_rank for query in result.queries] == MEAN_RANKS_BY_ORDER
    with pytest.raises(FoldbenchError, match="SEPQ"):
        evaluate(hits(tmp_path, score="order"), make_tiny_library(), "reseek")


def test_score_order_with_interleaved_queries_in_several_batches(tmp_path, monkeypatch):
    monkeypatch.setattr(files, "_CHUNK_BYTES", 20)
    monkeypatch.setattr(reader, "BATCH_BYTES", 1)
    rows = sorted(HITS, key=lambda hit: -hit[2])
    (tmp_path / "hits.tsv").write_text(format_table_text(hit[:2] for hit in rows))
    result = evaluate(hits(tmp_path / "hits.tsv", score="order"), make_tiny_library())
    assert [query.mean_rank for query in result.queries] == MEAN_RANKS_BY_ORDER


def test_query_column_is_not_taken_for_targets(tmp_path):
    (tmp_path / "a1.tsv").write_text("a1\tUniRef50_1\t50\n")
    with pytest.raises(FoldbenchError, match="the target 'UniRef50_1' is not in tiny"):
        evaluate(hits(tmp_path), make_tiny_library())


@pytest.mark.parametrize("chunk_bytes", [130, 1 << 20])
@pytest.mark.parametrize("newline", ["\n", "\r\n"])
@pytest.mark.parametrize("format_report", [format_gtalign, lambda query: format_gtalign(query, "x" * 40), format_dali])
def test_concatenated_reports(tmp_path, monkeypatch, format_report, newline, chunk_bytes):
    monkeypatch.setattr(files, "_CHUNK_BYTES", chunk_bytes)
    (tmp_path / "all.out").write_text("".join(map(format_report, LABELS)), newline=newline)
    assert get_headline_metrics(evaluate(hits(tmp_path), make_tiny_library()).metrics) == EXPECTED_METRICS


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("c1 20.0 1.0 90 120 12 MOLECULE: Å;", "c1 2", "line 14 is no row of format dali"),
        ("c1 20.0", "z9 20.0", "line 14: the target 'z9'"),
        ("# Query: a1", "# a1", "line 4 follows no line '# Query:'"),
    ],
)
def test_report_error_names_the_line(tmp_path, old, new, message):
    (tmp_path / "all.txt").write_text("".join(map(format_dali, LABELS)).replace(old, new))
    with pytest.raises(FoldbenchError, match=message):
        evaluate(hits(tmp_path), make_tiny_library())


def assign_rounds_literally(rows):
    rounds, current = [], []
    for row in rows:
        query, target, evalue, start = row
        if not current or current[0][0] != query:
            number, current = 0, []
        else:
            first_rows = {other[1]: other for other in reversed(current)}
            previous = first_rows[current[-1][1]]
            is_repeat = len(first_rows) == 1 and start == previous[3] if target == previous[1] else target in first_rows
            if is_repeat or evalue < previous[2]:
                number, current = number + 1, []
        current.append(row)
        rounds.append(number)
    return rounds


@settings(derandomize=True, database=None, deadline=None, max_examples=150)
@given(st.lists(st.tuples(*map(st.sampled_from, ["ppppq", "abc", [1.0, 2.0, 3.0], [1.0, 2.0]])), min_size=1))
def test_psiblast_rounds_equal_the_literal_definition(rows):
    frame = pl.DataFrame(rows, ["query", "target", "evalue", "qstart"], orient="row")
    assert assign_rounds(frame)[0].tolist() == assign_rounds_literally(rows)


def test_unsorted_table_is_rejected_as_psiblast(tmp_path):
    rows = [("a1", target, 0.1) for target in ["a2", "a3"] * 150]
    (tmp_path / "hits.tsv").write_text(format_table_text([("query", "target", "evalue"), *rows]))
    with pytest.raises(FoldbenchError, match="aren't in PSI-BLAST's order"):
        evaluate(hits(tmp_path, "psiblast"), make_tiny_library())


def test_list_of_a_query_outside_the_library_is_not_read_as_pairs(tmp_path):
    for query, rows in (LISTS | {"z9": LISTS["a1"]}).items():
        (tmp_path / f"{query}.tsv").write_text(format_table_text((target, "ACDEF") for target, _ in rows))
    with pytest.raises(FoldbenchError, match="the query 'z9' is not in tiny"):
        evaluate(hits(tmp_path, score="order"), make_tiny_library())
    result = evaluate(hits(tmp_path, score="order", unknown="wrong"), make_tiny_library())
    assert [query.mean_rank for query in result.queries] == MEAN_RANKS_BY_ORDER


@pytest.mark.parametrize("name", ["a.tsv", "z.tsv"])
def test_psiblast_marker_applies_to_its_own_file_only(tmp_path, name):
    (tmp_path / name).write_text(format_table_text(make_blast_rows(HITS[:4])) + "\nSearch has CONVERGED!\n")
    (tmp_path / "m.tsv").write_text(format_table_text(make_blast_rows(HITS[:3:-1])))
    with pytest.raises(FoldbenchError, match=rf"{name} is PSI-BLAST's output, and .*m\.tsv has no marker"):
        evaluate(hits(tmp_path), make_tiny_library())
    result = evaluate(hits(tmp_path, "blast"), make_tiny_library())
    assert result.facts["rows_read"] == len(HITS)
    assert get_headline_metrics(result.metrics) == EXPECTED_METRICS
