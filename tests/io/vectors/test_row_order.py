"""`ids`, `query_ids` and `trim`: which row belongs to which domain or residue."""

import numpy as np
import pandas as pd
import polars as pl
import pytest

from pytest_foldbench import FoldbenchError, Library, classifier, embeddings, evaluate, matrix, neighbors

from support import get_shared_path

IDS = [f"p{index}" for index in range(60)]
CLASSES = [f"fold{index}" for index in range(20)]
LIBRARY = Library("toy", IDS, np.repeat(CLASSES, 3).tolist(), sequences=["A" * (10 + index) for index in range(60)])
VECTORS = np.eye(20).repeat(3, axis=0) + np.random.default_rng(0).uniform(0, 0.1, (60, 20))
ORDER = np.random.default_rng(1).permutation(60)
SHUFFLED_IDS = [IDS[index] for index in ORDER]
SCORERS = {
    "embeddings": (VECTORS[ORDER], embeddings),
    "matrix": (VECTORS[ORDER] @ VECTORS[ORDER].T, matrix),
    "classifier": (VECTORS[ORDER], lambda source, **options: classifier(source, CLASSES, **options)),
}


def get_summary(result):
    return round(result.metrics["adjusted_rank"], 6), result.metrics["top_hits"], result.metrics["queries"]


@pytest.mark.parametrize(
    ("kind", "suffix"), [*((kind, "npy") for kind in SCORERS), ("matrix", "txt"), ("classifier", "txt")]
)
def test_a_file_in_another_order_is_an_error_until_ids_are_given(kind, suffix, tmp_path):
    (array, make_scorer), path = SCORERS[kind], tmp_path / f"scores.{suffix}"
    (np.save if suffix == "npy" else np.savetxt)(path, array)
    with pytest.raises(FoldbenchError, match=r"scores\.\w+ has no ids .* `ids` \(--ids\)"):
        evaluate(make_scorer(path), LIBRARY)
    assert get_summary(evaluate(make_scorer(path, ids=SHUFFLED_IDS), LIBRARY)) == (1, 60, 60)
    assert evaluate(make_scorer(path, ids="library"), LIBRARY).metrics["top_hits"] < 15


def test_query_vectors_have_their_own_ids(tmp_path):
    np.save(path := tmp_path / "queries.npy", VECTORS[ORDER])
    targets = dict(zip(IDS, VECTORS, strict=True))
    with pytest.raises(FoldbenchError, match=r"queries\.npy has no ids .* `query_ids`"):
        evaluate(embeddings(targets, query_source=path), LIBRARY)
    scorer = embeddings(VECTORS, "library", query_source=path, query_ids=SHUFFLED_IDS)
    assert get_summary(evaluate(scorer, LIBRARY)) == (1, 60, 60)


def test_the_rows_of_a_matrix_can_be_in_library_order_while_its_columns_are_not():
    scorer = matrix(VECTORS @ VECTORS[ORDER].T, ids=SHUFFLED_IDS, query_ids="library")
    assert get_summary(evaluate(scorer, LIBRARY)) == (1, 60, 60)


def test_the_query_vectors_case(monkeypatch):
    monkeypatch.chdir(get_shared_path("cases/query-vectors"))
    for options in ({}, {"ids": "targets.txt"}):
        with pytest.raises(FoldbenchError, match="`query_ids`"):
            evaluate(embeddings("targets.npy", query_source="queries.npy", **options), "lib.toml")
    scorer = embeddings("targets.npy", "targets.txt", query_source="queries.npy", query_ids="queries.txt")
    assert get_summary(evaluate(scorer, "lib.toml")) == (1.148148, 17, 18)


def make_residue_arrays(start_count, end_count, max_length=None):
    """The special tokens' rows are large enough to reorder the targets."""
    tokens = np.random.default_rng(2).normal(0, 100, (60, 1, 20))
    return {
        domain.id: np.vstack(
            [*[token] * start_count, *[vector] * len(domain.sequence[:max_length]), *[token] * end_count]
        )
        for domain, vector, token in zip(LIBRARY, VECTORS, tokens, strict=True)
    }


@pytest.mark.parametrize("max_length", [None, 50])
@pytest.mark.parametrize(("trim", "hint"), [((1, 1), r"trim=\(1, 1\)"), ((0, 1), r"\(0, 1\)"), ((2, 1), "3 special")])
def test_special_tokens_are_refused_until_trimmed(trim, hint, max_length):
    arrays = make_residue_arrays(*trim, max_length)
    for source in (arrays, lambda domains: [arrays[domain.id] for domain in domains]):
        with pytest.raises(FoldbenchError, match=hint):
            evaluate(embeddings(source, pool="mean"), LIBRARY)
        assert get_summary(evaluate(embeddings(source, pool="mean", trim=trim), LIBRARY)) == (1, 60, 60)


@pytest.mark.parametrize(
    ("token_counts", "options", "message"),
    [
        ((0, 0), {"pool": "mean", "trim": (1, 1)}, "Remove `trim`"),
        ((0, 1), {"pool": "mean", "trim": (1, 1)}, "as in ProtT5"),
        ((1, 1), {"pool": "mean", "trim": (1, 0)}, r"trim=\(1, 1\)"),
        ((1, 1), {"pool": "mean", "trim": (9, 9)}, "leaves none"),
        ((1, 1), {"pool": "mean", "trim": (1, -1)}, "two integers >= 0"),
        ((1, 1), {"pool": "mean", "trim": 1}, "two integers >= 0"),
        ((1, 1), {"trim": (1, 1)}, 'Set pool="mean"'),
        ((0, 0), {"query_ids": IDS}, "`query_source`"),
        ((0, 0), {"ids": []}, "ids is empty"),
    ],
)
def test_invalid_options_are_refused(token_counts, options, message):
    with pytest.raises(FoldbenchError, match=message):
        evaluate(embeddings(make_residue_arrays(*token_counts), **options), LIBRARY)


def test_the_special_tokens_case(monkeypatch):
    monkeypatch.chdir(get_shared_path("cases/special-tokens"))
    with pytest.raises(FoldbenchError, match="--trim 1,1"):
        evaluate(embeddings("residues.npz", pool="mean"), "lib.fa")
    assert get_summary(evaluate(embeddings("residues.npz", pool="mean", trim=(1, 1)), "lib.fa")) == (1.34375, 14, 16)


@pytest.mark.parametrize("text", ["id,1,0\nx,.1,.9\ny,.8,.2\nz,.3,.7\n", ",id,1,0\n0,x,.1,.9\n1,y,.8,.2\n2,z,.3,.7\n"])
def test_a_class_table_with_numeric_class_names_is_read_by_its_header(text, tmp_path):
    (tmp_path / "classes.csv").write_text(text)
    result = evaluate(classifier(tmp_path / "classes.csv", ["0", "1"]), Library("toy", "xyz", "010"))
    assert get_summary(result) == (1, 3, 3)


def make_score_frame():
    """Return the scores with shuffled rows, and with the columns in library order."""
    return pd.DataFrame(VECTORS[ORDER] @ VECTORS.T, index=SHUFFLED_IDS, columns=IDS)


@pytest.mark.parametrize(
    "format_frame",
    [
        lambda frame: "#" + frame.to_csv(sep="\t").lstrip("\t"),
        lambda frame: frame.rename_axis(index="query", columns="target").to_string(),
        lambda frame: pd.concat({"score": frame.rename_axis(index="query", columns="target")}, axis=1).to_csv(),
    ],
    ids=["comment", "named axes", "two levels"],
)
def test_column_ids_above_the_last_header_line_are_read(format_frame, tmp_path):
    (path := tmp_path / "scores.txt").write_text(format_frame(make_score_frame()))
    assert get_summary(evaluate(matrix(path), LIBRARY)) == (1, 60, 60)


@pytest.mark.parametrize(
    ("omitted", "parameter", "ids"), [("header", "ids", IDS), ("index", "query_ids", SHUFFLED_IDS)]
)
def test_assumed_order_of_one_axis_is_checked(omitted, parameter, ids, tmp_path):
    make_score_frame().to_csv(path := tmp_path / "scores.csv", **{omitted: False})
    with pytest.raises(FoldbenchError, match=f"no better than chance.* `{parameter}`"):
        evaluate(matrix(path), LIBRARY)
    assert get_summary(evaluate(matrix(path, **{parameter: ids}), LIBRARY)) == (1, 60, 60)


def test_assumed_row_order_of_a_data_frame_gets_a_note():
    assert "`query_ids`" in evaluate(matrix(make_score_frame().reset_index(drop=True)), LIBRARY).notes[0]
    assert evaluate(matrix(make_score_frame()), LIBRARY).notes == []


def test_neighbors_are_matched_by_the_index_of_their_data_frames():
    scores = make_score_frame()
    indices = pd.DataFrame(np.tile(np.arange(60), (60, 1)), index=scores.index)
    assert get_summary(evaluate(neighbors(indices, scores, lower_is_better=False), LIBRARY)) == (1, 60, 60)


@pytest.mark.parametrize("kind", ["csv", "parquet", "no header"])
def test_index_column_is_not_a_dimension(kind, tmp_path):
    frame = pd.DataFrame(VECTORS).add_prefix("dim_")
    frame.insert(0, "Unnamed: 0", np.arange(60) if kind == "no header" else ORDER)
    source = tmp_path / ("vectors.parquet" if kind == "parquet" else "vectors.csv")
    if kind == "parquet":
        pl.DataFrame({"id": IDS, **{name: frame[name].to_numpy() for name in frame}}).write_parquet(source)
    else:
        frame.set_axis(IDS).to_csv(source, header=kind == "csv", index=kind == "csv", index_label="id")
    assert get_summary(evaluate(embeddings(source), LIBRARY)) == (1, 60, 60)


@pytest.mark.parametrize("column", [{"length": LIBRARY.lengths}, {"id": IDS}, {"Unnamed: 0": SHUFFLED_IDS}])
def test_other_column_of_a_data_frame_is_an_error(column):
    with pytest.raises(FoldbenchError, match=f"the column '{min(column)}' .* is not numbered like a dimension"):
        evaluate(embeddings(pd.DataFrame(VECTORS).assign(**column)), LIBRARY)


def test_row_ids_of_a_file_name_its_columns_even_if_they_are_also_given(tmp_path):
    pd.DataFrame(SCORERS["matrix"][0], index=SHUFFLED_IDS).to_csv(path := tmp_path / "scores.csv", header=False)
    assert get_summary(evaluate(matrix(path, query_ids=SHUFFLED_IDS), LIBRARY)) == (1, 60, 60)


def test_neighbors_ignore_an_index_of_integers():
    scores = pd.DataFrame(SCORERS["matrix"][0], index=ORDER)
    indices = pd.DataFrame(np.tile(np.arange(60), (60, 1)), index=ORDER)
    scorer = neighbors(indices, scores, ids=SHUFFLED_IDS, lower_is_better=False)
    assert get_summary(evaluate(scorer, LIBRARY)) == (1, 60, 60)
