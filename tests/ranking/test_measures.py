"""The per-query measures and metrics, against the literal definitions in reference.py."""

import math
from itertools import cycle

import numpy as np
import pytest

import pytest_foldbench as foldbench
from pytest_foldbench.core import arrays
from pytest_foldbench.ranking import length_matching
from pytest_foldbench.scorers import base

import reference
from support import EXPECTED_METRICS, HITS, LABELS, get_headline_metrics, make_tiny_library

DTYPES = [
    "bool",
    "uint8",
    "int8",
    "int16",
    "uint16",
    "int32",
    "uint32",
    "int64",
    "uint64",
    "float16",
    "float32",
    "float64",
]
# Each dtype under three protocols, and so each protocol with at least three dtypes.
DTYPE_AND_PROTOCOL = list(zip(DTYPES * 3, cycle(reference.ROLES)))


def draw_labels(rng, size):
    fixed = ["a.1.1.1", "a.1.1.1", "a.1.1.2", "a.1.2.1", "b.9.1.1"]  # so that every protocol has a query
    parts = [list("aaab"), [1, 2, 3, 4, 10, 11], [1, 2], [1, 2]]
    drawn = [".".join(str(rng.choice(choices)) for choices in parts) for _ in range(size)]
    return dict(zip((f"d{n}" for n in rng.permutation(size + 5)), fixed + drawn, strict=True))


def draw_scores(rng, size, dtype):
    """Few distinct values or many; for integers, clustered at the ends of their range."""
    steps = rng.integers(0, rng.choice([2, 6, 100]), (size, size))
    if dtype == "bool":
        return steps % 2 == 0
    if np.dtype(dtype).kind == "f":
        scores = (1 + steps * np.finfo(dtype).eps if rng.random() < 0.5 else steps * 0.37 - 9).astype(dtype)
        return scores * np.dtype(dtype).type(rng.choice([1e-300, 1, 1e300]) if dtype == "float64" else 1)
    info = np.iinfo(dtype)
    return np.where(rng.random((size, size)) < 0.7, info.max - steps.astype(dtype), info.min + steps.astype(dtype))


def assert_matches(result, expected):
    metrics, records = expected
    assert result.metrics == {name: value and pytest.approx(value, rel=1e-13) for name, value in metrics.items()}
    assert {query.id for query in result.queries} == set(records)
    for query in result.queries:
        for name, value in records[query.id].items():
            expected_value = pytest.approx(value, rel=1e-11, abs=1e-11) if isinstance(value, float) else value
            assert query[name] == expected_value, (query.id, name)


@pytest.fixture(params=["default thresholds", "low thresholds"])
def size_thresholds(request, monkeypatch):
    """Lower the size thresholds, so that small inputs take the code paths of large ones."""
    if request.param != "default thresholds":
        monkeypatch.setattr(base, "BLOCK_CELLS", 100)
        monkeypatch.setattr(arrays, "_MIN_LONG_RUN_LENGTH", 3)
        monkeypatch.setattr(length_matching, "_MAX_COMPARED_KEYS", 1)


@pytest.mark.usefixtures("size_thresholds")
@pytest.mark.parametrize(("dtype", "protocol"), DTYPE_AND_PROTOCOL)
def test_every_scorer_equals_the_definition(dtype, protocol):
    rng = np.random.default_rng([DTYPES.index(dtype), list(reference.ROLES).index(protocol)])
    labels = draw_labels(rng, rng.integers(3, 25))
    ids, lower = list(labels), bool(rng.integers(2))
    scores = draw_scores(rng, len(ids), dtype)
    is_unreported = rng.random(scores.shape) < rng.choice([0, 0, 0.03, 0.7], (len(ids), 1))
    is_unreported[5] = True
    is_unreported[0, 1] = False
    reported = {
        (q, t): scores[i, j].item() for i, q in enumerate(ids) for j, t in enumerate(ids) if not is_unreported[i, j]
    }
    queries, targets = (ids[:-2], ids[:5] + ids[7:]) if rng.random() < 0.3 else (ids, ids)
    oriented = {pair: -score if lower else score for pair, score in reported.items()}
    lengths = {id: int(rng.choice([1, 31, 32, 33, 34, 100, 101])) for id in ids}
    expected = reference.compute_metrics_and_records(labels, oriented, protocol, queries, targets, lengths=lengths)

    shuffled = {id: labels[id] for id in rng.permutation(ids).tolist()}
    library = make_tiny_library(
        shuffled, sequences=["A" * lengths[id] for id in shuffled], queries=queries, targets=targets
    )
    rows = [(*pair, score) for pair, score in reported.items()]
    options = {"lower_is_better": lower}
    for method in [
        foldbench.matrix(np.ma.array(scores, mask=is_unreported), ids, **options),
        foldbench.pairwise(lambda q, t: reported.get((q.id, t.id)), **options),
        foldbench.per_query(lambda q, _: {t: score for (id, t), score in reported.items() if id == q.id}, **options),
        foldbench.hits([rows[index] for index in rng.permutation(len(rows))], **options),
    ]:
        assert_matches(foldbench.evaluate(method, library, protocol), expected)

    all_scores = {
        (q, t): scores[i, j].item() * (-1 if lower else 1) for i, q in enumerate(ids) for j, t in enumerate(ids)
    }
    result = foldbench.evaluate(foldbench.matrix(scores, ids, **options), library, protocol)
    assert_matches(
        result, reference.compute_metrics_and_records(labels, all_scores, protocol, queries, targets, lengths=lengths)
    )


@pytest.mark.parametrize("seed", range(5))
def test_related_folds_are_left_out(seed):
    rng = np.random.default_rng(seed)
    labels, related = draw_labels(rng, 30), [("a.1", "a.10"), ("a.2", "a.3", "c.7")]
    scores = {(q, t): int(rng.integers(9)) for q in labels for t in labels}
    protocol = foldbench.Protocol("lenient", same="superfamily", related_folds=related)
    expected = reference.compute_metrics_and_records(labels, scores, "superfamily", related=related)
    for method in (
        foldbench.pairwise(lambda q, t: scores[q.id, t.id], lower_is_better=False),
        foldbench.hits([(*pair, score) for pair, score in scores.items()], lower_is_better=False),
    ):
        assert_matches(foldbench.evaluate(method, make_tiny_library(labels), protocol), expected)


def test_metrics_equal_a_manual_calculation():
    result = foldbench.evaluate(foldbench.hits(HITS), make_tiny_library())
    assert get_headline_metrics(result.metrics) == EXPECTED_METRICS
    assert [query.mean_rank for query in result.queries] == [2, 3.5, 3, 1, 2]
    assert [query.top_hit for query in result.queries] == ["a2", "b1", None, "b2", "c1"]
    assert (
        get_headline_metrics(reference.compute_metrics_and_records(LABELS, {(q, t): s for q, t, s in HITS})[0])
        == EXPECTED_METRICS
    )


def test_perfect_rankings_give_exactly_one():
    library = foldbench.Library.load("scope82")
    folds = np.array([reference.get_fold(label) for label in library.labels])
    result = foldbench.evaluate(foldbench.matrix(folds[:, None] == folds), library)
    assert {(q.relatives, q.mean_rank, q.adjusted_rank) for q in result.queries} >= {(7, 4, 1.0), (2, 1.5, 1.0)}
    assert (result.metrics["adjusted_rank"], result.metrics["top_hits"]) == (1.0, 27)


@pytest.mark.parametrize("name", ["scope82", "scope1500"])
def test_a_constant_score_gives_exactly_chance(name):
    library = foldbench.Library.load(name)
    metrics = foldbench.evaluate(foldbench.matrix(np.full((len(library),) * 2, 0.1)), library).metrics
    assert metrics["adjusted_rank"] == metrics["chance_adjusted_rank"]
    assert (metrics["top_hits"], metrics["auc"], metrics["z_correct"]) == (0, 0.5, None)
    if name == "scope82":
        assert metrics["adjusted_rank"] == pytest.approx(7 * 82 / 27)  # each of 7 folds adds up to L


def test_metrics_do_not_depend_on_library_order():
    library, rng = foldbench.Library.load("scope1500"), np.random.default_rng(0)
    scores, order = rng.random((1500, 1500), np.float32), rng.permutation(1500)
    reordered = foldbench.Library(
        "x",
        [f"x{n}" for n in range(1500)],
        np.array(library.labels)[order],
        sequences=np.array(library.sequences)[order],
    )
    original = foldbench.evaluate(foldbench.matrix(scores), library)
    assert original.metrics == foldbench.evaluate(foldbench.matrix(scores[np.ix_(order, order)]), reordered).metrics


def test_large_fold_equals_a_count_of_all_pairs():
    labels = {f"d{n}": f"a.{1 if n < 1500 else n}.{n % 2}.1" for n in range(2200)}
    scores = np.random.default_rng(1).integers(0, 3000, (20, 2200))
    result = foldbench.evaluate(foldbench.matrix(scores), make_tiny_library(labels, queries=list(labels)[:20]))
    for index, query in enumerate(result.queries):
        relatives, wrong = np.delete(scores[index, :1500], index)[:, None], scores[index, 1500:]
        assert sum(query.outranked_at) == (wrong > relatives).sum() + (wrong == relatives).sum() / 2


def test_the_best_infinity_wins_and_has_no_z():
    method = foldbench.pairwise(lambda q, t: math.inf if q.id[0] == t.id[0] else 1e308)
    metrics = foldbench.evaluate(method, make_tiny_library()).metrics
    assert (metrics["adjusted_rank"], metrics["z_correct"]) == (1, None)


@pytest.mark.parametrize(
    ("labels", "scheme", "protocol", "message"),
    [
        (["1.1.1.1", "1.1.1.1", "2.1.1.1"], "cath", "family", "needs the family"),
        (["x", "x", "y"], None, "superfamily", "needs the superfamily"),
        (["a.1.1", "a.1.1", "b.1.1"], None, "family", "'a.1.1' of 'd0'"),
        (["a.1.1.1", "a.1.1", "b.1.1.1"], None, "family", "no recognisable query"),
        (["a.1.1.1", "a.10.1.1"], None, "fold", "no recognisable query"),
        (["a.1.1.1", "a.1.1.1"], None, "fold", "no wrong target"),
        (["a.1.1.1", "a.1.1.1", "b.1.1.1"], None, "folds", "unknown protocol 'folds'"),
    ],
)
def test_unsupported_protocol_raises(labels, scheme, protocol, message):
    library = make_tiny_library({f"d{n}": label for n, label in enumerate(labels)}, scheme=scheme)
    with pytest.raises(foldbench.FoldbenchError, match=message):
        foldbench.evaluate(foldbench.pairwise(lambda q, t: 1), library, protocol)


@pytest.mark.parametrize(
    "options",
    [{"same": "class"}, {"same": "family", "other": "fold"}, {"wrong": "family"}, {"related_folds": ["c.2", "c.3"]}],
)
def test_invalid_protocol_raises(options):
    with pytest.raises(foldbench.FoldbenchError):
        foldbench.Protocol("mine", **options)
