"""Comparability, unseen queries, changed queries and exact mode."""

from dataclasses import replace

import numpy as np
import pytest
from gate.result_builders import HEADLINE_OFF, PAIRS, evaluate_graded, evaluate_pairs, evaluate_ranks, run_gate

import pytest_foldbench as foldbench
from pytest_foldbench.core.fields import QueryColumns
from pytest_foldbench.core.metrics import BUILT_IN_METRICS
from pytest_foldbench.evaluation.evaluator import add_training_overlap
from pytest_foldbench.gate.assessment import FindingKind, assess_result
from pytest_foldbench.gate.changes import ChangedQueries, count_changed_queries
from pytest_foldbench.gate.rules import QUERY_RULES


def test_a_gain_past_a_tolerance_is_an_improvement():
    assert run_gate(evaluate_graded(9), evaluate_graded(0)).status == "improved"


def test_a_run_ranked_by_another_column_is_not_comparable():
    outcome = run_gate(evaluate_pairs(), replace(evaluate_pairs(), facts={"ranked_by": "evalue"}))
    assert outcome.status == "not-comparable"
    assert "ranked by evalue, and its baseline by bits" in outcome.failures[0]


def drop_metrics(result, prefix):
    return replace(result, metrics={k: v for k, v in result.metrics.items() if not k.startswith(prefix)})


def test_evalues_that_vanish_fail_and_new_ones_are_noted():
    with_them = evaluate_pairs()
    without_them = drop_metrics(with_them, ("found_e", "wrong_e"))
    assert run_gate(with_them, without_them).status == "not-comparable"
    assert run_gate(without_them, with_them).status == "ok"
    assert "an update would add 'found_e0.001'" in run_gate(without_them, with_them).notes[0]


def test_a_stated_tolerance_needs_a_value_in_the_baseline():
    old = drop_metrics(evaluate_graded(0), "average_precision")
    assert run_gate(old, evaluate_graded(0), {"average_precision": "1%"}).status == "not-comparable"


def declare_training_set(result, folds):
    """Declare these folds of `PAIRS` as trained on. Fold n holds the queries 2n and 2n + 1."""
    labels = ["b.1.1.1", *(f"a.{fold}.1.1" for fold in folds)]
    training_library = foldbench.Library("training", [f"t{n}" for n in range(len(labels))], labels)
    return add_training_overlap(result, PAIRS, training_library)


@pytest.mark.parametrize(
    ("folds", "status", "message"),
    [
        (None, "not-comparable", "500 queries of unseen superfamilies, but this run has no `trained_on`"),
        (range(1000), "not-comparable", "`trained_on` now covers 500 of them"),
        (range(800), "not-comparable", "`trained_on` now covers 100 of them"),
        (range(750), "regressed", "among the 500 queries of unseen superfamilies"),
        (range(100), "regressed", "among the 500 queries of unseen superfamilies"),
        ((), "regressed", "among the 500 queries of unseen superfamilies"),
    ],
)
def test_a_changed_training_set_does_not_hide_a_loss_on_unseen_queries(folds, status, message):
    baseline = declare_training_set(evaluate_pairs(missed=range(200, 600)), range(750))
    result = evaluate_pairs(missed=range(1500, 1600))
    outcome = run_gate(baseline, result if folds is None else declare_training_set(result, folds))
    assert outcome.status == status
    assert message in outcome.failures[0]
    assert outcome.is_recordable


def test_declaring_a_training_set_needs_no_update():
    assert run_gate(evaluate_pairs(), declare_training_set(evaluate_pairs(), range(750))).status == "ok"


@pytest.mark.parametrize(("missed_count", "status"), [(30, "ok"), (31, "regressed")])
def test_the_tolerance_of_a_quarter_of_the_queries_is_doubled(missed_count, status):
    """500 of 2,000 queries are unseen: 3% x sqrt(4) of their 500 top hits is 30."""
    results = evaluate_pairs(), evaluate_pairs(missed=range(1500, 1500 + missed_count))
    baseline, result = (declare_training_set(side, range(750)) for side in results)
    assert run_gate(baseline, result, {"adjusted_rank": "off", "sensitivity": "off"}).status == status


@pytest.mark.parametrize(("tolerance", "allowed_count"), [("3%", 6), (40, 6), (4, 4), (50, 50)])
def test_a_stricter_absolute_tolerance_allows_the_unseen_queries_no_more_than_the_default(tolerance, allowed_count):
    """T is 1,500, so the default allows 45. For the 500 unseen queries T is 100, and 3% x sqrt(4) of that is 6."""
    baseline = declare_training_set(evaluate_pairs(missed=(*range(200, 300), *range(1500, 1900))), range(750))
    for lost_count in (allowed_count, allowed_count + 1):
        result = declare_training_set(evaluate_pairs(missed=range(1500, 1900 + lost_count)), range(750))
        outcome = run_gate(baseline, result, HEADLINE_OFF | {"top_hits": tolerance})
        assert (outcome.status == "regressed") == (lost_count > allowed_count)


def test_a_stricter_tolerance_disables_no_rule_on_the_unseen_queries():
    """Target 0 tops 6 of the 500 unseen queries, while 20 seen ones change their top hit too."""
    baseline = evaluate_ranks({}, top=dict.fromkeys(range(100, 120), 7))
    result = evaluate_ranks({}, top=dict.fromkeys(range(1500, 1506), 0))
    sides = (declare_training_set(side, range(750)) for side in (baseline, result))
    [failure] = run_gate(*sides, HEADLINE_OFF | {"top_hits": 40}).failures
    assert "unseen superfamilies, one wrong target, '0', has become the top hit of 6 queries" in failure


def list_finding_kinds(baseline, result, **options):
    return [finding.kind for finding in assess_result(baseline, result, BUILT_IN_METRICS, **options).findings]


def test_changed_queries_count_both_directions_and_every_stored_measure():
    """Queries 0 to 2 gain and 3 to 4 lose. Query 9 keeps its rank, but has another best wrong target."""
    baseline = evaluate_ranks({0: 1, 1: 1, 2: 1}, top={9: 500})
    result = evaluate_ranks({3: 1, 4: 1}, top={9: 502})
    assert assess_result(baseline, result, BUILT_IN_METRICS).changed_queries == ChangedQueries(
        worse=2, better=3, total=6
    )
    assert list_finding_kinds(baseline, result) == []
    [finding] = assess_result(baseline, result, BUILT_IN_METRICS, exact=True).findings
    assert finding.kind is FindingKind.CHANGED
    assert finding.message.startswith("exact mode: 6 of 2000 queries differ from the baseline: '0', '1', '2' and 3")


def test_exact_mode_ignores_what_a_baseline_does_not_store():
    result = evaluate_graded(3)
    columns = QueryColumns(result.columns, top_z=result.columns["top_z"] + 1)
    del columns["average_precision"]
    baseline = replace(result, columns=columns)
    assert count_changed_queries(baseline, result) == ChangedQueries(0, 0, 0)
    assert list_finding_kinds(baseline, result, exact=True) == []


def test_exact_mode_lists_a_regression_first():
    kinds = list_finding_kinds(evaluate_graded(0), evaluate_graded(9), exact=True)
    assert (kinds[0], kinds[-1]) == (FindingKind.REGRESSION, FindingKind.CHANGED)


def test_exact_mode_sees_a_change_in_a_pooled_metric_alone():
    sides = [replace(result := evaluate_graded(0), metrics={**result.metrics, "sepq_1": sepq}) for sepq in (0.5, 0.6)]
    assert list_finding_kinds(*sides, exact=True) == [FindingKind.CHANGED]


def test_a_change_in_one_repeat_is_a_changed_query():
    baseline, result = (foldbench.Result.from_repeats([evaluate_graded(n) for n in (0, 2, last)]) for last in (4, 5))
    assert count_changed_queries(baseline, result) == ChangedQueries(worse=1, better=0, total=1)


def test_a_passing_run_names_the_queries_that_lost_all_hits():
    assessment = assess_result(
        evaluate_pairs(), evaluate_pairs(unanswered=range(1)), BUILT_IN_METRICS, tolerances=HEADLINE_OFF
    )
    assert assessment.findings == ()
    assert assessment.warnings == ("queries that had hits and now have none (1): '0'",)


def test_a_metric_of_a_field_that_baselines_lack_has_no_interval_and_is_not_skipped_on_unseen_queries():
    metric = foldbench.Metric("confident", lambda q: q.top_z > 1.2, summary="sum", better="higher", tolerance="3%")
    metrics = {**BUILT_IN_METRICS, "confident": metric}
    result = evaluate_graded(0)
    result = replace(result, metrics={**result.metrics, "confident": metric.summarise(result.columns)})
    library = foldbench.Library.load("scope82")
    trained = add_training_overlap(result, library, foldbench.Library("training", ["t"], ["d.81.1.1"]))

    def assess_against_stored(result):
        columns = QueryColumns(result.columns, top_z=np.full(27, np.nan))  # as a baseline is read
        return assess_result(replace(result, columns=columns), result, metrics)

    assessment = assess_against_stored(result)
    [change] = [change for change in assessment.changes if change.metric == "confident"]
    assert (change.before, change.now, change.interval, assessment.findings) == (27, 27, None, ())
    [finding] = assess_against_stored(trained).findings
    assert finding.kind is FindingKind.INCOMPARABLE
    assert finding.message.startswith("confident can't be checked on the unseen queries")


def test_a_stated_tolerance_fails_if_only_the_new_run_lacks_its_metric():
    result = drop_metrics(evaluate_graded(0), "average_precision")
    assert run_gate(evaluate_graded(0), result, {"average_precision": "1%"}).status == "not-comparable"


def test_every_query_rule_belongs_to_metrics_that_are_gated_by_default():
    """The rules of any other metric would never run."""
    assert [name for rule in QUERY_RULES for name in rule.metrics if BUILT_IN_METRICS[name].tolerance is None] == []
