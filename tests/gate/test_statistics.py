import json
import math
from dataclasses import replace

import numpy as np
import pytest
from gate.result_builders import evaluate_graded

import pytest_foldbench as foldbench
from pytest_foldbench.core.metrics import BUILT_IN_METRICS
from pytest_foldbench.gate.changes import compute_changes
from pytest_foldbench.gate.statistics import (
    StandardError,
    compute_change_intervals,
    compute_result_interval,
    compute_sign_test_p_value,
)

from support import make_method_source


@pytest.mark.parametrize("summary", ["mean", "fold-mean"])
def test_intervals_cover_the_truth_although_folds_move_together(summary):
    random, covered = np.random.default_rng(0), []
    for _ in range(500):
        folds = np.repeat(np.arange(60), random.integers(2, 7, 60))
        before = random.uniform(5, 15, len(folds))
        now = before + 0.5 + random.normal(0, 2, 60)[folds] + random.normal(0, 1, len(folds))
        weights = 1 / np.bincount(folds)[folds] if summary == "fold-mean" else np.ones(len(folds))
        (low, high), (relative_low, relative_high) = compute_change_intervals(before, now, folds, weights)
        covered.append([low <= 0.5 <= high, relative_low <= 0.05 <= relative_high])
    assert np.mean(covered, axis=0) == pytest.approx(0.95, abs=0.025)


def test_one_fold_gives_no_interval():
    assert compute_change_intervals(np.ones(3), np.zeros(3), np.zeros(3, int), np.ones(3)) == (None, None)


def test_an_interval_that_reaches_zero_excuses_nothing(project):
    project.write_module(make_method_source(), make_method_source("perfect", body="return graded(0)"))
    project.run_update()
    project.set_failed_count(2)
    result = project.run_gate().results[1]
    assert result["status"] == "regressed"
    assert result["changes"]["top_hits"]["change"] == -2
    assert result["changes"]["top_hits"]["interval"][1] == 0
    [contrast] = json.loads((project.path / "report.json").read_text())["between_methods"]
    assert contrast["method"] == "m"
    assert contrast["against"] == "perfect"
    assert contrast["changes"]["top_hits"]["interval"] == result["changes"]["top_hits"]["interval"]


def test_intervals_of_few_folds_are_as_wide_as_students_t_interval():
    """With 10 folds, the t interval spans 2.262 standard errors on each side, and plain percentiles span 1.86."""
    differences = np.array([-1.55, -1, -0.66, -0.38, -0.12, 0.12, 0.38, 0.66, 1, 1.55])
    (low, high), _ = compute_change_intervals(np.ones(10), 1 + differences, np.arange(10), np.ones(10))
    assert (high - low) / 2 == pytest.approx(2.262 * differences.std(ddof=1) / np.sqrt(10), rel=0.06)


@pytest.mark.parametrize(("losses", "gains"), [(8, 0), (17, 4), (300, 250), (0, 0)])
def test_the_sign_test(losses, gains):
    changes = losses + gains
    expected = sum(math.comb(changes, k) for k in range(losses, changes + 1)) / 2**changes
    assert compute_sign_test_p_value(losses, gains) == pytest.approx(expected)


@pytest.mark.parametrize(
    ("tail_probability", "degrees_of_freedom", "t"),
    [(0.01, 8, 2.896), (0.025, 1, 12.706), (0.005, 5, 4.032), (0.2, 30, 0.854)],
)
def test_students_t_against_its_table(tail_probability, degrees_of_freedom, t):
    assert StandardError(1.0, degrees_of_freedom).get_critical_difference(tail_probability) == pytest.approx(
        t, abs=5e-4
    )


def test_the_interval_of_a_sum_is_that_of_the_mean_times_the_query_count():
    before, now, total = evaluate_graded(0), evaluate_graded(9), BUILT_IN_METRICS["top_hits"]
    mean = replace(total, summary="mean")
    assert compute_result_interval(now, total) == pytest.approx(27 * np.array(compute_result_interval(now, mean)))
    [of_total], [of_mean] = (compute_changes(before, now, ["top_hits"], {"top_hits": m}) for m in (total, mean))
    assert of_total.interval == pytest.approx(27 * np.array(of_mean.interval))


@pytest.mark.parametrize(("summary", "expected"), [("fold-mean", 0.75), ("superfamily-mean", 0.5)])
def test_the_bootstrap_uses_the_metrics_weights(summary, expected):
    """Each fold has a superfamily of three queries with a value of 1, and one of a single query with 0."""
    labels = [f"a.{fold}.{superfamily}.1" for fold in range(5) for superfamily in (1, 1, 1, 2)]
    result = foldbench.evaluate(foldbench.pairwise(lambda q, t: 0), foldbench.Library("folds", range(20), labels))
    metric = foldbench.Metric("in_first", lambda q: np.char.endswith(q.label.astype(str), ".1.1"), summary=summary)
    assert compute_result_interval(result, metric) == pytest.approx((expected, expected))


@pytest.mark.parametrize("fold_count", [2, 3, 4, 6])
def test_intervals_of_very_few_folds_cover_the_truth(fold_count):
    ones, folds = np.ones(fold_count), np.arange(fold_count)
    draws = np.random.default_rng(0).normal(size=(400, fold_count))
    intervals = [compute_change_intervals(ones, 1 + differences, folds, ones)[0] for differences in draws]
    assert np.mean([low <= 0 <= high for low, high in intervals]) == pytest.approx(0.95, abs=0.03)
