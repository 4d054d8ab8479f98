"""The ids that arrays carry are used, and a wrong row order is reported."""

import numpy as np
import pandas as pd
import polars as pl
import pytest

from pytest_foldbench import FoldbenchError, Library, embeddings, evaluate, hits, matrix, per_query

from support import EXPECTED_METRICS, HITS, get_headline_metrics, make_tiny_library

FOLDS = np.arange(60) // 3
ORDER = np.random.default_rng(0).permutation(60)
VECTORS = np.eye(20)[FOLDS]
SAME = VECTORS @ VECTORS.T


def make_library(ids):
    return Library("made", ids, [f"a.{fold}.1.1" for fold in FOLDS])


@pytest.mark.parametrize("ids", [np.arange(1000, 1060), np.array([f"d{n}" for n in range(60)])], ids=["int", "str"])
def test_frame_ids_select_the_rows(ids, tmp_path):
    vectors, scores = pd.DataFrame(VECTORS, ids), pd.DataFrame(SAME, ids, ids)
    row_of = {str(id): row for row, id in enumerate(ids)}
    np.savez(tmp_path / "e.npz", embeddings=VECTORS[ORDER], ids=ids[ORDER], labels=FOLDS.astype(str))
    for scorer in [
        matrix(scores.iloc[ORDER, ORDER[::-1]]),
        matrix(pd.DataFrame(SAME[ORDER][:, ORDER], index=ids[ORDER])),
        embeddings(vectors.iloc[ORDER]),
        embeddings(lambda domains: vectors.iloc[sorted(row_of[d.id] for d in domains)]),
        embeddings(lambda domains: {d.id: VECTORS[row_of[d.id]] for d in domains}),
        embeddings(tmp_path / "e.npz"),
        embeddings(np.load(tmp_path / "e.npz")),
        embeddings(VECTORS, ids=ids, query_source=tmp_path / "e.npz"),
        per_query(lambda query, _: scores.iloc[row_of[query.id], ORDER]),
        per_query(lambda query, _: pd.concat([scores.iloc[row_of[query.id]], -scores.iloc[row_of[query.id]]])),
    ]:
        assert evaluate(scorer, make_library(ids)).metrics["adjusted_rank"] == 1


def test_ids_that_contradict_a_frame_or_have_no_order_are_rejected():
    ids = [f"d{n}" for n in range(60)]
    with pytest.raises(FoldbenchError, match="differ from those of the data frame"):
        matrix(pd.DataFrame(SAME, ids, ids).iloc[ORDER, ORDER], ids=ids)
    with pytest.raises(FoldbenchError, match="in the order of the rows"):
        matrix(SAME, ids=set(ids))


@pytest.mark.parametrize("make", [pd.DataFrame, pl.DataFrame])
def test_frame_of_hits_is_read_by_its_column_names(make):
    queries, targets, scores = zip(*HITS, strict=True)
    frame = make({"target": targets, "query": queries, "length": [9] * 11, "evalue": [2**-s for s in scores]})
    assert get_headline_metrics(evaluate(hits(frame), make_tiny_library()).metrics) == EXPECTED_METRICS
    with pytest.raises(FoldbenchError, match="no score column 'bits'"):
        evaluate(hits(frame, score="bits"), make_tiny_library())


def test_permuted_scores_get_a_note():
    noisy = SAME + np.random.default_rng(1).normal(size=SAME.shape)
    notes = [
        evaluate(matrix(scores), make_library(range(60))).notes for scores in (noisy[ORDER][:, ORDER], noisy, 0 * noisy)
    ]
    assert "another order" in notes[0][0]
    assert notes[1:] == [[], []]


@pytest.mark.parametrize("half", [np.triu, np.tril])
def test_half_a_matrix_is_rejected(half):
    with pytest.raises(FoldbenchError, match="one triangle"):
        evaluate(matrix(half(SAME + 1)), make_library(range(60)))
