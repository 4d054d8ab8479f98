"""The scorers that take a function or an array."""

import math
import pickle
from collections import Counter

import numpy as np
import pandas as pd
import pytest
from threadpoolctl import threadpool_info

import pytest_foldbench as foldbench
from pytest_foldbench import FoldbenchError, embeddings, evaluate, matrix, pairwise, per_query

import reference
from support import LABELS, make_tiny_library

IDS = list(LABELS)
VECTORS = np.random.default_rng(0).normal(size=(82, 16))
SCOPE82 = foldbench.Library.load("scope82")


@pytest.mark.parametrize(
    ("create_scorer", "message"),
    [
        (lambda: pairwise(lambda q, t: math.nan if (q.id, t.id) == ("a2", "c1") else 1), "'a2' against 'c1' is NaN"),
        (lambda: pairwise(lambda q, t: "1.5" if t.id == "b1" else 1), "against 'b1' is '1.5'"),
        (lambda: pairwise(lambda q, t: (1, 2)), r"is \(1, 2\)"),
        (lambda: pairwise(lambda q, t: None), "no hit for any query"),
        (lambda: pairwise(lambda q, t: len(q.sequence)), "no sequence"),
        (lambda: pairwise(3), "needs a function"),
        (lambda: pairwise(max, lower_is_better="yes"), "True or False"),
        (lambda: pairwise(max, evalues=True, lower_is_better=False), "contradicts"),
        (lambda: per_query(max, evalues=True, lower_is_better=False), "contradicts"),
        (lambda: per_query(max, spot_check="no"), "True or False"),
        (lambda: per_query(lambda q, targets: [1] * 5), "5 scores for 6 targets"),
        (lambda: per_query(lambda q, targets: np.ones((6, 1))), r"shape \(6, 1\)"),
        (lambda: per_query(lambda q, targets: np.array(["1"] * 6)), "is '1'"),
        (lambda: per_query(lambda q, targets: None), "got None"),
        (lambda: per_query(lambda q, targets: {"zz": 1}), "unknown id 'zz'"),
        (lambda: matrix(np.ones((5, 6))), r"shape \(5, 6\).*\(6, 6\)"),
        (lambda: matrix([[1, 2], [3]]), "differ in length"),
        (lambda: matrix(np.full((6, 6), "1")), "holds text"),
        (lambda: matrix(np.full((6, 6), np.nan)), "'a1' against 'a2' is NaN"),
        (lambda: matrix(np.ones((6, 6)), [*IDS[:5], "zz"]), "no entry for 'c1', but the unknown id 'zz'"),
        (lambda: matrix(np.ones((6, 6)), [*IDS[:5], "a1"]), "repeated id"),
        (lambda: matrix("nowhere.npy"), "can't read nowhere.npy"),
        (lambda: embeddings(np.ones((5, 3))), r"shape \(5, 3\)"),
        (lambda: embeddings(np.eye(6)[:, :5]), "'c1' is all zeros"),
        (lambda: embeddings(np.diag([1, 1, np.nan, 1, 1, 1])), "'a3' holds NaN"),
        (lambda: embeddings(dict.fromkeys(IDS[1:], (1, 2))), "no entry for 'a1'"),
        (lambda: embeddings(lambda domains: np.ones((1, 3))), "a row per domain"),
        (lambda: embeddings(np.eye(6), similarity="cos"), "unknown similarity"),
        (lambda: np.ones((6, 6)), "in place of a scorer"),
    ],
)
def test_bad_input_names_its_cause(create_scorer, message):
    with pytest.raises(FoldbenchError, match=message):
        evaluate(create_scorer(), make_tiny_library())


def test_nan_on_a_self_pair_means_not_reported():
    result = evaluate(pairwise(lambda q, t: math.nan if q is t else q.id[0] == t.id[0]), make_tiny_library())
    assert result.metrics["adjusted_rank"] == 1
    # b1's other scores are 1, 0, 0, 0, 0: a mean of 0.2 and an SD of 0.4.
    assert result.queries[3].top_z is None
    assert result.queries[3].top_z_without_self == 2


def test_an_exception_keeps_its_type_and_names_the_query():
    with pytest.raises(ZeroDivisionError) as raised:
        evaluate(pairwise(lambda q, t: 1 / (q.id != "b2")), make_tiny_library())
    assert "'b2'" in raised.value.__notes__[0]


def test_per_query_sees_recognisable_queries_no_labels_and_one_list_of_targets():
    calls = []
    evaluate(per_query(lambda q, targets: calls.append((q, targets)) or (1 for _ in targets)), SCOPE82)
    assert len(calls) == 27 + 1  # and one for the spot check
    assert all(targets is calls[0][1] for _, targets in calls)
    assert tuple(target.id for target in calls[0][1]) == SCOPE82.ids
    assert {name for name in dir(calls[0][0]) if not name.startswith("_")} == {"id", "sequence", "extras"}


@pytest.mark.parametrize("protocol", ["fold", "reseek"])
@pytest.mark.parametrize("lower_is_better", [False, True])
@pytest.mark.parametrize("base", [0.5, 2**60])
def test_sparse_rows_equal_dense_rows(protocol, lower_is_better, base):
    library = foldbench.Library("x", SCOPE82.ids, SCOPE82.labels, targets=SCOPE82.ids[5:])
    generator = np.random.default_rng(0)
    found = {
        query: {id: base + int(generator.integers(4)) for id in generator.choice(SCOPE82.ids, generator.integers(14))}
        for query in SCOPE82.ids
    }
    options = {"lower_is_better": lower_is_better, "spot_check": False}
    sparse = evaluate(per_query(lambda q, targets: found[q.id], **options), library, protocol)
    dense = evaluate(pairwise(lambda q, t: found[q.id].get(t.id), **options), library, protocol)
    assert sparse.metrics == dense.metrics
    assert sparse.queries == dense.queries


@pytest.mark.parametrize("symmetric", [False, True])
def test_evalues_are_lower_for_better_hits(symmetric):
    scorer = pairwise(lambda q, t: 1e-9 if q.id[0] == t.id[0] else 5, symmetric, evalues=True)
    assert evaluate(scorer, make_tiny_library()).metrics["adjusted_rank"] == 1


@pytest.mark.parametrize("roles", [{}, {"queries": SCOPE82.ids[:60], "targets": SCOPE82.ids[20:]}])
def test_symmetric_scores_each_pair_once(roles):
    library = foldbench.Library("x", SCOPE82.ids, SCOPE82.labels, sequences=SCOPE82.sequences, **roles)
    calls = Counter()

    def score_pair(one, other):
        calls[frozenset([one.id, other.id])] += 1
        return abs(len(one.sequence) - len(other.sequence)) or None

    halved = evaluate(pairwise(score_pair, symmetric=True, lower_is_better=True, spot_check=False), library)
    assert set(calls.values()) == {1}
    full = evaluate(pairwise(score_pair, lower_is_better=True), library)
    assert halved.metrics == full.metrics
    assert halved.queries == full.queries


@pytest.mark.parametrize("order", ["C", "F"])
def test_a_matrix_file_with_ids_of_its_own(tmp_path, order):
    scores = np.random.default_rng(0).random((7, 7))
    ids = ["other", *reversed(IDS)]
    np.save(tmp_path / "m.npy", np.array(scores, order=order).astype(">f8"))
    pairs = {(q, t): scores[i, j] for i, q in enumerate(ids) for j, t in enumerate(ids)}
    result = evaluate(
        matrix(tmp_path / "m.npy", [f"{id}.pdb" for id in ids], lower_is_better=False), make_tiny_library()
    )
    assert result.metrics == pytest.approx(reference.compute_metrics_and_records(LABELS, pairs)[0])


def test_a_matrix_is_not_modified_and_can_be_reused():
    scores = np.random.default_rng(0).random((82, 82))
    method, copy = matrix(scores), scores.copy()
    assert evaluate(method, SCOPE82).queries == evaluate(method, SCOPE82).queries
    assert (scores == copy).all()


@pytest.mark.parametrize("scorer", [matrix, embeddings])
@pytest.mark.parametrize("name", ["x.npy", "x.npz", "pickled.npy"])
def test_files_are_never_unpickled(tmp_path, scorer, name):
    class Payload:
        def __reduce__(self):
            return open, (str(tmp_path / "executed"), "w")

    np.save(tmp_path / "x.npy", np.array([[Payload()]]))
    np.savez(tmp_path / "x.npz", vectors=np.array([[Payload()]]))
    (tmp_path / "pickled.npy").write_bytes(pickle.dumps(Payload()))
    with pytest.raises(FoldbenchError, match=name):
        evaluate(scorer(tmp_path / name), make_tiny_library())
    assert not (tmp_path / "executed").exists()


SIMILARITIES = {
    "cosine": lambda a, b: sum(a * b) / math.hypot(*a) / math.hypot(*b),
    "dot": lambda a, b: sum(a * b),
    "euclidean": lambda a, b: -math.dist(a, b),
}


@pytest.mark.parametrize("similarity", SIMILARITIES)
@pytest.mark.parametrize("dtype", ["float16", "float32", "float64", "int8"])
def test_embeddings_equal_the_definition(similarity, dtype):
    vectors = (VECTORS * 30).astype(dtype)
    by_id = dict(zip(SCOPE82.ids, vectors.astype(float), strict=True))
    scores = {(q, t): SIMILARITIES[similarity](by_id[q], by_id[t]) for q in by_id for t in by_id}
    metrics, records = reference.compute_metrics_and_records(
        dict(zip(SCOPE82.ids, SCOPE82.labels, strict=True)),
        scores,
        lengths=dict(zip(SCOPE82.ids, SCOPE82.lengths, strict=True)),
    )
    result = evaluate(embeddings(vectors, similarity=similarity), SCOPE82)
    assert result.metrics == pytest.approx(metrics)
    assert [q.top_z for q in result.queries] == pytest.approx([r["top_z"] for r in records.values()], rel=1e-5)


def test_close_points_far_from_the_origin_keep_their_order():
    near = evaluate(embeddings(VECTORS, similarity="euclidean"), SCOPE82)
    assert evaluate(embeddings(VECTORS + 1e8, similarity="euclidean"), SCOPE82).metrics == near.metrics


def test_every_source_of_embeddings_gives_the_same(tmp_path):
    by_id, batches = dict(zip(SCOPE82.ids, VECTORS, strict=True)), []
    np.save(tmp_path / "table.npy", VECTORS)
    np.savez(tmp_path / "by_id.npz", **by_id)
    np.savez(tmp_path / "with_ids.npz", ids=SCOPE82.ids[::-1], embeddings=VECTORS[::-1])

    def embed_domains(domains):
        batches.append([domain.id for domain in domains])
        return [by_id[domain.id] for domain in domains]

    expected = evaluate(embeddings(VECTORS), SCOPE82).queries
    for source in (by_id, embed_domains, *tmp_path.iterdir()):
        ids = "library" if source == tmp_path / "table.npy" else None
        assert evaluate(embeddings(source, ids, batch_size=50, spot_check=False), SCOPE82).queries == expected
    assert list(map(len, batches)) == [50, 32]


def test_ids_that_fit_the_targets_alone_leave_the_queries_in_library_order():
    queries, targets = SCOPE82.ids[:30], SCOPE82.ids[30:]
    library = foldbench.Library("x", SCOPE82.ids, SCOPE82.labels, queries=queries, targets=targets)
    scorer = embeddings(VECTORS[30:][::-1], targets[::-1], "dot", query_source=VECTORS[:30])
    assert evaluate(scorer, library).metrics == evaluate(matrix(VECTORS[:30] @ VECTORS[30:].T), library).metrics


def test_an_archive_whose_ids_are_unclear_says_what_it_holds(tmp_path):
    np.savez(tmp_path / "x.npz", keys=SCOPE82.ids, emb=VECTORS, labels=SCOPE82.labels)
    with pytest.raises(FoldbenchError, match=r"x\.npz holds 'keys', 'emb', 'labels'.*`ids`"):
        evaluate(embeddings(tmp_path / "x.npz"), SCOPE82)


@pytest.mark.parametrize("half", [np.triu, np.tril, lambda scores: np.triu(scores).T])
def test_one_triangle_of_a_sparse_matrix_raises(half):
    scores = np.maximum(np.random.default_rng(0).normal(size=(82, 82)) - 1.5, 0)
    with pytest.raises(FoldbenchError, match="one triangle only"):
        evaluate(matrix(half(scores), lower_is_better=False), SCOPE82)


def test_a_block_or_a_column_of_scores_is_not_a_triangle():
    library = foldbench.Library("x", SCOPE82.ids, SCOPE82.labels, queries=SCOPE82.ids[:50], targets=SCOPE82.ids[50:])
    block, column = np.zeros((2, 82, 82))
    block[:50, 50:], column[:, -1] = VECTORS[:50] @ VECTORS[50:].T, 5
    assert evaluate(matrix(block), library).metrics == evaluate(matrix(block[:50, 50:]), library).metrics
    assert {query.top_hit for query in evaluate(matrix(column), SCOPE82).queries} - {min(SCOPE82.ids)} == {
        SCOPE82.ids[-1]
    }


def test_queries_can_have_vectors_of_their_own():
    other = np.random.default_rng(1).normal(size=VECTORS.shape)
    result = evaluate(embeddings(VECTORS, similarity="dot", query_source=other), SCOPE82)
    assert result.metrics == evaluate(matrix(other @ VECTORS.T), SCOPE82).metrics


@pytest.mark.parametrize("similarity", SIMILARITIES)
def test_identical_vectors_tie(similarity):
    library = foldbench.Library("x", map(str, range(1003)), (f"f{n // 3}" for n in range(1003)))
    same = np.tile(np.random.default_rng(0).normal(size=131).astype("float32"), (1003, 1))
    others = np.random.default_rng(1).normal(size=same.shape).astype("float32")
    metrics = evaluate(embeddings(same, similarity=similarity, query_source=others), library).metrics
    assert metrics["adjusted_rank"] == metrics["chance_adjusted_rank"]
    assert metrics["top_hits"] == 0


def test_embeddings_are_reproducible_and_restore_blas_threads():
    vectors, before = np.random.default_rng(0).normal(size=(1500, 333)).astype("float32"), threadpool_info()
    runs = {evaluate(embeddings(vectors), "scope1500").columns["top_z"].tobytes() for _ in range(4)}
    assert len(runs) == 1
    assert threadpool_info() == before


def create_shared_word_scorer(divisor):
    def score_pair(query, target):
        one, other = ({d.sequence[start : start + 2] for start in range(len(d.sequence) - 1)} for d in (query, target))
        return len(one & other) / divisor(len(one), len(other))

    return foldbench.pairwise(score_pair, symmetric=True)


def test_an_asymmetric_function_raises_with_symmetric():
    with pytest.raises(foldbench.FoldbenchError, match=r"Leave out symmetric=True"):
        foldbench.evaluate(create_shared_word_scorer(lambda one, other: one), "scope82")


def test_a_function_that_is_nearly_symmetric_passes():
    assert (
        foldbench.evaluate(create_shared_word_scorer(lambda one, other: 1.01 * one + other), "scope82").metrics[
            "queries"
        ]
        == 27
    )


@pytest.mark.parametrize("kind", [dict, pd.Series])
def test_classifier_rows_are_read_by_class_name(kind):
    library = foldbench.Library("toy", "xy", ["a.1.1.1", "b.1.1.1"])
    rows = {"x": kind({"b.1": 0.1, "a.1": 0.9}), "y": kind({"b.1": 0.8, "a.1": 0.2})}
    for source in (rows, lambda domains: [rows[domain.id] for domain in domains]):
        assert foldbench.evaluate(foldbench.classifier(source, ["a.1", "b.1"]), library).metrics["top_hits"] == 2
