"""Tolerances and limits."""

from dataclasses import replace

import pytest
from gate.result_builders import (
    HEADLINE_OFF,
    evaluate_graded,
    run_gate,
)

import pytest_foldbench as foldbench
from pytest_foldbench.core.metrics import BUILT_IN_METRICS
from pytest_foldbench.gate.assessment import assess_result
from pytest_foldbench.gate.thresholds import ThresholdResolver, parse_tolerance_lines

RESOLVER = ThresholdResolver({"scope82", "scope1500"}, {"fold"}, BUILT_IN_METRICS)


@pytest.mark.parametrize(
    ("tolerances", "degraded", "status"),
    [
        ({"top_hits": 3}, 3, "ok"),
        ({"top_hits": 3}, 4, "regressed"),
        ({"top_hits": "3%"}, 1, "ok"),  # 0.81 queries, raised to one query's worth
        ({"top_hits": "3%"}, 2, "regressed"),
        ({"top_hits": 0}, 1, "regressed"),
        ({"sensitivity": "1%"}, 1, "ok"),
        ({"sensitivity": "1%"}, 2, "regressed"),
        ({"sensitivity": 3 / 27}, 3, "ok"),
        ({"auc": "5%"}, 2, "ok"),  # each degraded query takes 0.5 / 27 = 1.85%
        ({"auc": "5%"}, 3, "regressed"),
        ({"top10_hits": 2}, 3, "regressed"),
        ({"scope82:top_hits": 5, "top_hits": 0}, 5, "ok"),
        ({"scope82:fold:top_hits": 0, "scope82:top_hits": 5}, 1, "regressed"),
        ({"scope1500:top_hits": 5, "top_hits": 0}, 1, "regressed"),
    ],
)
def test_tolerances(tolerances, degraded, status):
    stated = RESOLVER.resolve_tolerances([HEADLINE_OFF, tolerances], "scope82", "fold")
    assert run_gate(evaluate_graded(0), evaluate_graded(degraded), stated).status == status


@pytest.mark.parametrize(
    "tolerances",
    [{"sensitivity": 3}, {"auc": 1}, {"sepq_1": 2.5}, {"sum3": 4.5}, {"top_hits": "100%"}, {"unanswered": "100%"}],
)
def test_a_tolerance_that_can_never_fail_is_rejected(tolerances):
    with pytest.raises(foldbench.FoldbenchError, match="can never fail"):
        RESOLVER.resolve_tolerances([tolerances], "scope82", "fold")


def make_share_resolver(**options):
    metric = foldbench.Metric("mine", lambda q: q.sensitivity, is_share=True, **options)
    return replace(RESOLVER, metrics={**BUILT_IN_METRICS, "mine": metric})


@pytest.mark.parametrize(("default", "stated"), [(5, {}), ("100%", {}), (None, {"mine": "100%"})])
def test_a_plugins_tolerance_that_can_never_fail_is_rejected(default, stated):
    resolver = make_share_resolver(better="higher", tolerance=default)
    with pytest.raises(foldbench.FoldbenchError, match="of mine can never fail"):
        resolver.resolve_tolerances([stated], "scope82", "fold")
    assert resolver.resolve_tolerances([{"mine": 0.1}], "scope82", "fold") == {"mine": 0.1}


@pytest.mark.parametrize(("better", "best", "worst"), [("higher", 1, 0), ("lower", 0, 1)])
def test_the_limit_of_a_share_can_be_its_best_value_but_not_its_worst(better, best, worst):
    resolver = make_share_resolver(better=better)
    assert resolver.resolve_limits({"mine": best}, "scope82", "fold") == {"mine": best}
    with pytest.raises(foldbench.FoldbenchError, match="can never fail"):
        resolver.resolve_limits({"mine": worst}, "scope82", "fold")


def test_a_tolerance_of_all_the_queries_is_rejected():
    assert run_gate(None, evaluate_graded(0), {"top_hits": 26}).is_recordable
    assert "can never fail" in run_gate(None, evaluate_graded(0), {"top_hits": 27}).failures[0]


def test_a_tolerance_of_all_the_relatives_is_rejected():
    """Each of the three queries has two relatives."""
    library = foldbench.Library("toy", "pqrx", ["a.1.1.1"] * 3 + ["b.1.1.1"])
    result = foldbench.evaluate(foldbench.hits([("p", "q", 1e-9), ("q", "r", 1e-9)], evalues=True), library)
    assert run_gate(None, result, {"found_e0.001": 5}).is_recordable
    [failure] = run_gate(None, result, {"found_e0.001": 6}).failures
    assert "can never fail: found_e0.001 lies between 0 and 6 on this library" in failure


@pytest.mark.parametrize("metric", ["adjusted_rank", "fold_balanced_adjusted_rank"])
def test_a_threshold_past_the_worst_possible_rank_is_rejected(metric):
    """Each query's one relative has rank 3 at worst, below the two wrong targets."""
    library = foldbench.Library("toy", "pqxy", ["a.1.1.1", "a.1.1.1", "b.1.1.1", "b.1.1.1"])
    result = foldbench.evaluate(foldbench.pairwise(lambda query, target: 0), library)
    assert run_gate(None, result, {metric: 1.9}, limits={metric: 2.9}).is_recordable
    assert "can never fail" in run_gate(None, result, {metric: 2}).failures[0]
    assert "can never fail" in run_gate(None, result, limits={metric: 3}).failures[0]


def test_a_key_with_two_tolerances_is_rejected():
    assert parse_tolerance_lines(["auc=0", "auc = 0"]) == {"auc": "0"}
    with pytest.raises(foldbench.FoldbenchError, match="'auc' is set twice"):
        parse_tolerance_lines(["auc=0", "auc = 0.5"])


@pytest.mark.parametrize(
    ("thresholds", "is_valid"),
    [
        ({"tolerances": {"top20_hits": "99%"}, "limits": {"top20_hits": 1, "unanswered": 26}}, True),
        ({"tolerances": {"top20_hits": "100%"}}, False),
        ({"limits": {"top20_hits": 0}}, False),
        ({"limits": {"unanswered": 27}}, False),
    ],
)
def test_a_threshold_that_no_count_of_27_queries_can_exceed_is_rejected(thresholds, is_valid):
    metric = foldbench.Metric("top20_hits", lambda q: q.first_rank <= 20, summary="sum", better="higher")
    result = replace(evaluate_graded(0), metrics={**evaluate_graded(0).metrics, "top20_hits": 27})
    findings = assess_result(None, result, {**BUILT_IN_METRICS, "top20_hits": metric}, **thresholds).findings
    assert ["can never fail" in finding.message for finding in findings] == ([] if is_valid else [True])


@pytest.mark.parametrize("limits", [{"sensitivity": 30}, {"sensitivity": 0}, {"top_hits": 0}])
def test_a_limit_outside_the_metrics_range_is_rejected(limits):
    with pytest.raises(foldbench.FoldbenchError, match="limit"):
        RESOLVER.resolve_limits(limits, "scope82", "fold")


def test_a_limit_holds_without_a_baseline():
    assert run_gate(None, evaluate_graded(7), limits={"top_hits": 20}).is_recordable
    assert not run_gate(None, evaluate_graded(8), limits={"top_hits": 20}).is_recordable


def test_a_limit_on_evalues_that_the_method_lacks_is_an_error():
    assert run_gate(None, evaluate_graded(0), limits={"found_e0.001": 20}).status == "error"


@pytest.mark.parametrize(("seconds", "status"), [(3, "ok"), (3.1, "regressed")])
def test_cost_is_gated_on_request(seconds, status):
    old, new = replace(evaluate_graded(0), cpu_seconds=2.0), replace(evaluate_graded(0), cpu_seconds=seconds)
    assert run_gate(old, new).status == "ok"
    assert run_gate(old, new, {"cpu_seconds": "50%"}).status == status
    assert run_gate(None, new, limits={"cpu_seconds": 3}).is_recordable == (status == "ok")


def test_zero_percent_allows_no_loss():
    assert run_gate(evaluate_graded(0), evaluate_graded(1), {**HEADLINE_OFF, "top_hits": "0%"}).status == "regressed"


def test_a_gated_cost_must_have_been_measured():
    assert (
        run_gate(replace(evaluate_graded(0), cpu_seconds=1.0), evaluate_graded(0), {"cpu_seconds": "50%"}).status
        == "error"
    )
