"""Which column is the query, which is an E-value, and which ranks the hits."""

import numpy as np
import pandas as pd
import pytest

from pytest_foldbench import FoldbenchError, evaluate, hits

from support import (
    EXPECTED_METRICS,
    HITS,
    LABELS,
    format_table_text,
    get_headline_metrics,
    make_blast_rows,
    make_tiny_library,
)

FLOAT32_MAX = float(np.finfo(np.float32).max)


@pytest.fixture
def path(tmp_path):
    return tmp_path / "hits.tsv"


@pytest.mark.parametrize("sign", [1, -1])
@pytest.mark.parametrize("kind", ["text", "short text", "frame", "tuples"])
def test_index_padding_is_no_hit(path, kind, sign):
    padding = [(query, target, -FLOAT32_MAX) for query in LABELS for target in ("a3", "a3", "-1")]
    rows = [(query, target, sign * score) for query, target, score in HITS + padding]
    path.write_text(format_table_text((q, t, f"{s:g}" if kind == "short text" else s) for q, t, s in rows))
    frame = pd.DataFrame(rows, columns=["query", "target", "score"]).astype({"score": "float32"})
    result = evaluate(
        hits({"frame": frame, "tuples": rows}.get(kind, path), lower_is_better=sign < 0), make_tiny_library()
    )
    assert get_headline_metrics(result.metrics) == EXPECTED_METRICS
    assert result.facts["rows_repeated"] == 0


def test_headerless_rows_grouped_by_the_second_id_are_rejected(path):
    path.write_text(format_table_text((t, q, s) for q, t, s in HITS))
    with pytest.raises(FoldbenchError, match=r'grouped by column 2.*columns="target,query,-"'):
        evaluate(hits(path), make_tiny_library())
    assert (
        get_headline_metrics(evaluate(hits(path, columns="target,query,-"), make_tiny_library()).metrics)
        == EXPECTED_METRICS
    )


def test_last_tab_format(path):
    path.write_text(
        format_table_text((int(10 * s), t, 2, 60, "+", 90, q, 4, 60, "+", 95, 60, "E=1") for q, t, s in HITS)
    )
    for format in (None, "last"):
        assert get_headline_metrics(evaluate(hits(path, format), make_tiny_library()).metrics) == EXPECTED_METRICS


def test_second_alignment_in_a_sorted_list_is_no_psiblast_round(path):
    rows = []
    for query in ("a1", "a2", "b1", "b2"):
        others = [hit for hit in HITS[1:] if hit[0] == query]
        first, *rest = make_blast_rows([(query, query, 99.5), others[0], (query, query, others[0][2]), *others[1:]])
        rows += [first, *((*row[:6], 8, *row[7:]) for row in rest)]
    path.write_text(format_table_text(rows))
    assert get_headline_metrics(evaluate(hits(path), make_tiny_library()).metrics) == EXPECTED_METRICS


@pytest.mark.parametrize(
    ("names", "options", "hint"),
    [
        ("query target evalue", {}, 'columns="query,target,score"'),
        ("query target evalue bits", {}, 'columns="query,target,-,bits"'),
        ("query target score", {"evalues": True}, "leave out evalues=True"),
    ],
)
@pytest.mark.parametrize("is_frame", [False, True])
def test_negative_evalue_is_rejected(path, names, options, hint, is_frame):
    frame = pd.DataFrame([(q, t, -s, s)[: len(names.split())] for q, t, s in HITS], columns=names.split())
    frame.to_csv(path, index=False)
    with pytest.raises(FoldbenchError, match=f"E-value of 'a1' against 'a1' is -99.5.*negative.*{hint}"):
        evaluate(hits(frame if is_frame else path, **options), make_tiny_library())


def test_evalue_column_that_rises_with_bits_is_rejected(path):
    path.write_text(format_table_text([("query", "target", "evalue", "bits"), *((q, t, s / 3, s) for q, t, s in HITS)]))
    with pytest.raises(FoldbenchError, match=r'rises with.*columns="query,target,-,bits"'):
        evaluate(hits(path), make_tiny_library())
    assert (
        get_headline_metrics(evaluate(hits(path, columns="query,target,-,bits"), make_tiny_library()).metrics)
        == EXPECTED_METRICS
    )


@pytest.mark.parametrize("format", ["foldseek-tm", None])
@pytest.mark.parametrize("score", [None, "alntmscore", "evalue"])
@pytest.mark.parametrize("is_frame", [False, True])
def test_tm_scores_in_the_evalue_column_are_not_evalues(path, format, score, is_frame):
    rows = [(q, t, s / 100, s / 110) for q, t, s in HITS]
    path.write_text(format_table_text(rows))
    scorer = hits(pd.DataFrame(rows) if is_frame else path, format, score, columns="query,target,evalue,alntmscore")
    metrics = evaluate(scorer, make_tiny_library()).metrics
    assert get_headline_metrics(metrics) == EXPECTED_METRICS
    assert "found_e0.001" not in metrics


def test_reseek_ranks_by_evalue_and_other_protocols_by_bits(cli, path):
    # The wrong pair has the most bits and the highest E-value.
    rows = [("a1", "a2", 1e-9, 40), ("a1", "b1", 1e-2, 45), ("b1", "b2", 1e-5, 30)]
    path.write_text(format_table_text([("query", "target", "evalue", "bits"), *rows]))

    def get_metrics(*options):
        results = cli("score", path, "--library=tiny.tsv", *options, report="r.json").results
        return {result["protocol"]: result["metrics"] for result in results}

    both = get_metrics("--protocol=reseek", "--protocol=fold")
    assert both == get_metrics("--protocol=reseek") | get_metrics("--protocol=fold")
    # 4 ordered pairs share a superfamily, and one error is over 0.1 for each of 6 queries.
    assert both["reseek"]["sepq_0.1"] == 2 / 4
    assert get_metrics("--protocol=reseek", "--score=bits")["reseek"]["sepq_0.1"] == 0
    assert evaluate(hits(path), make_tiny_library(), "reseek").facts["ranked_by"] == "evalue"
    assert evaluate(hits(path), make_tiny_library()).facts["ranked_by"] == "bits"


def make_named_rows(quote=""):
    """Return HITS with row names as R's `rbind` makes them, and with an identity that ranks them in reverse."""
    return [(*(f"{quote}{text}{quote}" for text in (f"r.{n}", q, t)), 100 - s, s) for n, (q, t, s) in enumerate(HITS)]


@pytest.mark.parametrize("separator", ["\t", " ", ","])
def test_row_names_of_r_have_no_header_cell(path, separator):
    header = ['"query"', '"target"', '"pident"', '"bits"']
    path.write_text(format_table_text([header, *make_named_rows('"')], separator))
    assert get_headline_metrics(evaluate(hits(path), make_tiny_library()).metrics) == EXPECTED_METRICS


@pytest.mark.parametrize(
    ("header", "rows", "columns"),
    [
        ("query target pident bits", make_named_rows(), "-,query,target,-,bits"),
        ("query target aln length bits pident", [(q, t, 9, s, 100 - s) for q, t, s in HITS], "query,target,-,bits,-"),
    ],
)
def test_header_that_does_not_fit_the_rows_is_an_error(path, header, rows, columns):
    path.write_text(f"{header}\n{format_table_text(rows, ' ')}")
    with pytest.raises(FoldbenchError, match=r"names in its header, and 5 cells in its rows.*`columns`"):
        evaluate(hits(path), make_tiny_library())
    assert get_headline_metrics(evaluate(hits(path, columns=columns), make_tiny_library()).metrics) == EXPECTED_METRICS


@pytest.mark.parametrize("quote", ["", '"'])
def test_last_column_may_lack_a_name(path, quote):
    rows = [("query", "target", "bits"), *((*hit, 100 - hit[2]) for hit in HITS)]
    path.write_text(format_table_text((f"{quote}{query}{quote}", *rest) for query, *rest in rows))
    assert get_headline_metrics(evaluate(hits(path), make_tiny_library()).metrics) == EXPECTED_METRICS


@pytest.mark.parametrize("top", ["Top hits for each query", "query target bit score"])
def test_long_line_above_three_columns_is_accepted(path, top):
    path.write_text(f"{top}\n{format_table_text(HITS, ' ')}")
    assert get_headline_metrics(evaluate(hits(path), make_tiny_library()).metrics) == EXPECTED_METRICS


def test_empty_cell_between_spaces_is_an_error(path):
    rows = [(query, target, "" if target == "a3" else 2**-score, score, 200) for query, target, score in HITS]
    path.write_text(format_table_text([("query", "target", "evalue", "bits", "alnlen"), *rows], " "))
    with pytest.raises(FoldbenchError, match=r"line 5 has 4 columns, not 5.*separate the columns by tabs"):
        evaluate(hits(path), make_tiny_library())


@pytest.mark.parametrize("notes", [{2: '"unclosed', 7: '"another'}, {2: '"two\nlines"', 7: "x\n,,,"}])
def test_quotes_in_another_column_lose_no_row(path, notes):
    rows = [(*hit, notes.get(index, "x")) for index, hit in enumerate(HITS)]
    path.write_text(format_table_text([("query", "target", "bits", "note"), *rows], ","))
    result = evaluate(hits(path), make_tiny_library())
    assert (get_headline_metrics(result.metrics), result.facts["rows_read"]) == (EXPECTED_METRICS, len(HITS))


def test_column_of_ranks_is_not_taken_for_numeric_ids():
    numbers = {id: index for index, id in enumerate(LABELS)}
    library = make_tiny_library({numbers[id]: label for id, label in LABELS.items()})
    rows = [(numbers[query], index % 4, numbers[target], score) for index, (query, target, score) in enumerate(HITS)]
    frame = pd.DataFrame(rows, columns=["query", "rank", "other", "score"])
    assert get_headline_metrics(evaluate(hits(frame), library).metrics) == EXPECTED_METRICS
    with pytest.raises(FoldbenchError, match="has ids in columns 1, 2, 3"):
        evaluate(hits(frame.rename(columns={"rank": "k"})), library)
