"""Inputs that describe the same ranking give the same result."""

import math
from types import NoneType
from typing import get_args, get_type_hints

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import pytest_foldbench as foldbench
from pytest_foldbench.evaluation.evaluator import Evaluator
from pytest_foldbench.evaluation.executors import Executor
from pytest_foldbench.registry import get_active_registry

import reference
from support import (
    EXPECTED_METRICS,
    HITS,
    LABELS,
    format_table_text,
    get_headline_metrics,
    get_shared_path,
    make_blast_rows,
    make_tiny_library,
)

FLOAT32_MAX = float(np.finfo(np.float32).max)
# With these, every protocol has a query.
REQUIRED_LABELS = ["a.1.1.1", "a.1.1.1", "a.1.1.2", "a.1.2.1", "b.9.1.1"]
LABEL = st.tuples(st.sampled_from("ab"), *[st.sampled_from("12")] * 3).map(".".join)
SCORE = st.one_of(st.none(), st.integers(-2, 2), st.floats(-1e6, 1e6, width=32))


def create_scorers(ids, scores, lower_is_better=False):
    """Return a matrix, a hit table and two functions for `scores`, which maps pairs to numbers."""
    worst = math.inf if lower_is_better else -math.inf
    options = {"lower_is_better": lower_is_better}
    rows = {query: {target: score for (q, target), score in scores.items() if q == query} for query in ids}
    return [
        foldbench.matrix([[scores.get((query, target), worst) for target in ids] for query in ids], ids, **options),
        foldbench.hits([(*pair, score) for pair, score in scores.items()], symmetric=False, **options),
        foldbench.pairwise(lambda query, target: scores.get((query.id, target.id)), **options),
        foldbench.per_query(lambda query, targets: rows[query.id], **options),
    ]


def assert_same_result(actual, expected):
    assert actual.metrics == expected.metrics
    assert actual.trusted_score == expected.trusted_score
    np.testing.assert_equal(actual.curve, expected.curve)
    expected_columns = expected.to_lists()
    for name, column in actual.to_lists().items():
        assert column == (pytest.approx(expected_columns[name]) if "_z" in name else expected_columns[name]), name


def evaluate_together(scorer, library, protocols):
    registry = get_active_registry()
    return Evaluator(library, list(map(registry.get_protocol, protocols)), registry).evaluate(scorer, Executor(), 3.0)


@settings(derandomize=True, database=None, deadline=None, max_examples=25)
@given(st.data(), st.lists(LABEL, max_size=4), st.sampled_from(list(reference.ROLES)), st.booleans())
def test_matrix_table_and_functions_agree(data, extra_labels, protocol, lower_is_better):
    labels = {f"d{index}": label for index, label in enumerate(REQUIRED_LABELS + extra_labels)}
    values, rng = data.draw(st.lists(SCORE, min_size=1, max_size=12)), data.draw(st.randoms(use_true_random=True))
    drawn = {(query, target): rng.choice(values) for query in labels for target in labels} | {("d0", "d3"): 1}
    scores = {pair: score for pair, score in drawn.items() if score is not None}
    oriented = {pair: -score if lower_is_better else score for pair, score in scores.items()}
    scorers = create_scorers(list(labels), oriented, lower_is_better)
    first, *others = (foldbench.evaluate(scorer, make_tiny_library(labels), protocol) for scorer in scorers)
    assert get_headline_metrics(first.metrics) == pytest.approx(
        get_headline_metrics(reference.compute_metrics_and_records(labels, scores, protocol)[0])
    )
    for result in others:
        assert_same_result(result, first)


@pytest.mark.parametrize("sign", [1, -1])
@pytest.mark.parametrize("padding", [FLOAT32_MAX, 3.4028235e38, 3.40282e38, 3.403e38, 3.4e38])
def test_float32_max_on_the_worst_side_is_no_hit(padding, sign):
    scores = {(query, target): -sign * padding for query in LABELS for target in LABELS}
    scores |= {(query, target): sign * score for query, target, score in HITS}
    for scorer in create_scorers(list(LABELS), scores, lower_is_better=sign < 0):
        metrics = foldbench.evaluate(scorer, make_tiny_library()).metrics
        assert get_headline_metrics(metrics) == EXPECTED_METRICS
        assert metrics["reported"] == pytest.approx(3.5 / 5)


@pytest.mark.parametrize("score", [FLOAT32_MAX, -3e38, -1e39])
def test_other_extreme_scores_are_hits(score):
    scores = np.full((6, 6), score)
    assert (
        foldbench.evaluate(foldbench.matrix(scores, lower_is_better=False), make_tiny_library()).metrics["reported"]
        == 1
    )


@pytest.mark.parametrize("protocol", ["superfamily", "remote-fold", "foldseek", "reseek"])
def test_domains_without_a_required_level_are_left_out(protocol):
    complete = {f"d{index}": label for index, label in enumerate([*REQUIRED_LABELS, "b.9.1.1", "c.1.1.1"])}
    labels = {"x": "a.1", **complete, "y": "c.7"}
    rng = np.random.default_rng(0)
    scores = {(query, target): rng.random() for query in labels for target in labels}
    kept_scores = {pair: score for pair, score in scores.items() if set(pair) <= set(complete)}
    expected = foldbench.evaluate(create_scorers(list(complete), kept_scores)[0], make_tiny_library(complete), protocol)
    for scorer in create_scorers(list(labels), scores):
        result, by_fold = evaluate_together(scorer, make_tiny_library(labels), [protocol, "fold"])
        assert_same_result(result, expected)
        assert result.facts["domains_left_out"] == 2
        assert any("2 of 9 domains left out" in note for note in result.notes)
        assert_same_result(by_fold, foldbench.evaluate(scorer, make_tiny_library(labels)))
        assert "domains_left_out" not in by_fold.facts


def test_domains_without_a_fold_are_left_out():
    library = make_tiny_library({"unlabelled": "-", **LABELS}, missing_label="-")
    result = foldbench.evaluate(foldbench.hits([*HITS, ("a1", "unlabelled", 80), ("unlabelled", "a1", 80)]), library)
    assert (get_headline_metrics(result.metrics), result.facts["domains_left_out"]) == (EXPECTED_METRICS, 1)


@pytest.mark.parametrize(
    ("case", "labels", "scheme", "protocol", "expected"),
    [
        ("index-padding", "labels.tsv", None, "fold", (3.3125, 12, 16)),
        ("ted-labels", "topology.tsv", "cath", "superfamily", (1.151515, 11, 11)),
    ],
)
def test_shared_cases(case, labels, scheme, protocol, expected):
    directory = get_shared_path(f"cases/{case}")
    library = foldbench.Library.load(directory / labels, scheme=scheme)
    metrics = foldbench.evaluate(foldbench.hits(directory / "hits.tsv"), library, protocol).metrics
    assert (metrics["adjusted_rank"], metrics["top_hits"], metrics["queries"]) == pytest.approx(expected)


def test_each_protocol_gets_the_result_that_it_has_alone(tmp_path):
    # a1's E-values are in the opposite order to its bit scores.
    rows = [(*row[:10], row[11] / 1000, row[11]) if row[0] == "a1" != row[1] else row for row in make_blast_rows()]
    (path := tmp_path / "hits.m8").write_text(format_table_text(rows))
    protocols = ["fold", "reseek", "strict-superfamily"]
    for scorer in (foldbench.hits(path), foldbench.command(["cat", path], version=["echo", "1.0"])):
        for protocol, result in zip(protocols, evaluate_together(scorer, make_tiny_library(), protocols), strict=True):
            expected = foldbench.evaluate(scorer, make_tiny_library(), protocol)
            assert_same_result(result, expected)
            assert result.facts == expected.facts


@pytest.mark.parametrize(
    ("scheme", "labels", "valid", "invalid"),
    [
        ("scop", ["a.1.1.1", "b.1.1.1"], ["c.2", "b.66"], ["c.2.1", "c", "C.2", "Rossmann", " c.2", "1.2", "c2", ""]),
        ("cath", ["1.10.8.10", "2.60.40.10"], ["3.40.50", "3.20.20"], ["c.2", "3.40", "3.40.50.720"]),
        ("ecod", ["1.1.1.1", "2.1.1.1"], ["2003", "2002"], ["2003.1", "c.2"]),
        ("flat", ["globin", "barrel"], ["globin", "kringle"], ["Globin", "c.2"]),
    ],
)
def test_related_folds_must_be_folds_of_the_scheme(scheme, labels, valid, invalid):
    library = foldbench.Library("toy", "xyz", [labels[0], *labels], scheme=scheme)
    scorer = foldbench.matrix(np.ones((3, 3)))
    assert foldbench.evaluate(scorer, library, foldbench.Protocol("p", related_folds=[valid])).metrics["queries"] == 2
    for entry in invalid:
        with pytest.raises(foldbench.FoldbenchError, match=f"'{entry}' in `related_folds`"):
            foldbench.evaluate(scorer, library, foldbench.Protocol("p", related_folds=[[valid[0], entry]]))


def test_query_fields_that_are_none_are_typed_as_optional():
    hints = get_type_hints(foldbench.Query)
    for query in foldbench.evaluate(foldbench.hits(HITS), make_tiny_library()).queries:
        assert [name for name, hint in hints.items() if query[name] is None and NoneType not in get_args(hint)] == []
