"""The checks of a method with repeats."""

from dataclasses import replace
from functools import cache
from itertools import permutations

import numpy as np
import pytest
from gate.result_builders import (
    WEAK_QUERIES,
    evaluate_graded,
    evaluate_pairs,
    evaluate_ranks,
    outrank_queries,
    run_gate,
)

import pytest_foldbench as foldbench
from pytest_foldbench.core.metrics import BUILT_IN_METRICS
from pytest_foldbench.gate.assessment import assess_result


@cache
def evaluate_seed(seed, broken=0):
    """Each seed misses other queries, and another number of them. The broken ones are missed under every seed."""
    return evaluate_ranks(
        WEAK_QUERIES | outrank_queries(1, 10 + 20 * (seed % 5), first=1100 + 80 * seed) | outrank_queries(1, broken)
    )


@pytest.mark.parametrize(
    ("repeats", "first_seed", "broken", "status"),
    [
        (3, 0, 2, "ok"),
        (3, 0, 3, "regressed"),
        (5, 5, 2, "ok"),
        (5, 5, 3, "regressed"),
        (3, 5, 8, "ok"),  # three new seeds may all be unlucky
    ],
)
def test_rules_on_single_queries_under_repeats(repeats, first_seed, broken, status):
    before = foldbench.Result.from_repeats([evaluate_seed(seed) for seed in range(repeats)])
    now = foldbench.Result.from_repeats([evaluate_seed(first_seed + seed, broken) for seed in range(repeats)])
    assert run_gate(before, now).status == status


def draw_repeats(random, loss):
    """Five runs whose headline metrics scatter by 5%, independently, and have lost so many SDs."""
    typical = evaluate_graded(9)
    signs = {"adjusted_rank": 1, "top_hits": -1, "sensitivity": -1}
    runs = []
    for _ in range(5):
        drawn = {
            name: typical.metrics[name] * (1 + 0.05 * sign * random.normal(loss.get(name, 0)))
            for name, sign in signs.items()
        }
        runs.append(replace(typical, metrics={**typical.metrics, **drawn}))
    return foldbench.Result.from_repeats(runs)


@pytest.mark.parametrize(
    ("loss", "min_rate", "max_rate"), [({}, 0, 0.02), ({"top_hits": 3}, 0.8, 1)], ids=["none", "3 SD"]
)
def test_five_repeats_have_few_false_alarms_and_detect_a_loss_of_three_sd(loss, min_rate, max_rate):
    random = np.random.default_rng(0)
    failed = [run_gate(draw_repeats(random, {}), draw_repeats(random, loss)).status == "regressed" for _ in range(600)]
    assert min_rate <= np.mean(failed) <= max_rate


def test_repeats_widen_the_interval_and_state_their_power():
    before, now = (
        foldbench.Result.from_repeats([evaluate_graded(n) for n in counts]) for counts in ([2, 4, 6], [6, 4, 2])
    )
    outcome = run_gate(before, now)
    [change] = [change for change in outcome.changes if change.metric == "top_hits"]
    assert now.metrics["top_hits"] == 23
    # An SD of 2 gives the difference of two means of three an error of 1.633, and t is 2.776 at four degrees.
    assert change.interval == pytest.approx((-4.534, 4.534), abs=1e-3)
    assert outcome.notes[0].startswith("3 repeats detect a loss of")


def test_repeats_that_agree_are_gated_as_one_run():
    before, now = (foldbench.Result.from_repeats([evaluate_graded(n)] * 3) for n in (0, 2))
    assert run_gate(before, now).status == "regressed"


@pytest.mark.parametrize("broken", [1, 2, 3])
def test_repeats_that_break_do_not_excuse_themselves_by_their_spread(broken):
    def evaluate_repeats(missed_ranges):
        return foldbench.Result.from_repeats([evaluate_ranks(dict.fromkeys(missed, 1)) for missed in missed_ranges])

    missed_ranges = [range(100 * n, 300 + 102 * n) for n in range(10)]
    before = evaluate_repeats(missed_ranges[:5])
    now = evaluate_repeats([*missed_ranges[5 + broken :], *[range(2000)] * broken])
    assert run_gate(before, now).status == "regressed"


def test_repeats_can_not_excuse_a_loss_from_a_baseline_of_one_run():
    assert (
        run_gate(evaluate_graded(0), foldbench.Result.from_repeats([evaluate_graded(9), evaluate_graded(20)])).status
        == "not-comparable"
    )


def combine_repeats(missed_counts, first_seed=0):
    """Each repeat misses another range of queries, of the given size."""
    ranges = [range(190 * seed, 190 * seed + count) for seed, count in enumerate(missed_counts, first_seed)]
    return foldbench.Result.from_repeats([evaluate_pairs(missed) for missed in ranges])


# T has a mean of 1,900 and an SD of 31.6. With three varying metrics, t is 11.44 at 0.0025 / 15 and 4 df,
# so the prediction interval reaches 11.44 x 31.6 x sqrt(1.2) = 396 queries below the mean.
MISSED_COUNTS = [60, 80, 100, 120, 140]


@pytest.mark.parametrize(("missed_count", "status"), [(490, "ok"), (500, "regressed")])
def test_one_repeat_outside_the_baselines_prediction_interval_regresses(missed_count, status):
    outcome = run_gate(combine_repeats(MISSED_COUNTS), combine_repeats([60, 80, missed_count, 120, 140], first_seed=5))
    assert outcome.status == status
    if status == "regressed":
        assert "with foldbench_repeat=2, T went from 1900.0 to 1500" in outcome.failures[1]


def test_an_outlier_that_the_baseline_has_too_is_no_regression():
    result = foldbench.Result.from_repeats([evaluate_graded(0)] * 39 + [evaluate_graded(5)])
    assert run_gate(result, result).status == "ok"


def test_a_loss_that_the_spread_excuses_gets_a_warning():
    result = combine_repeats([100, 120, 140, 160, 180], first_seed=5)
    assessment = assess_result(combine_repeats(MISSED_COUNTS), result, BUILT_IN_METRICS)
    assert not assessment.findings
    assert assessment.warnings[0].startswith(
        "not significant, given the repeats' spread: adjusted rank went from 1.05 to 1.07"
    )


@pytest.mark.parametrize(
    ("repeat_count", "first_seed", "has_warning"), [(3, 5, True), (4, 5, True), (5, 5, False), (3, 0, False)]
)
def test_rules_that_too_few_repeats_disable_get_a_warning(repeat_count, first_seed, has_warning):
    counts = MISSED_COUNTS[:repeat_count]
    warnings = assess_result(combine_repeats(counts), combine_repeats(counts, first_seed), BUILT_IN_METRICS).warnings
    assert any("rules on single queries are off" in warning for warning in warnings) == has_warning


@cache
def evaluate_noisy_embedding(seed, signal):
    """One-hot fold vectors of norm `signal` plus unit noise, on 100 folds of 4 domains. A signal of 0 is chance."""
    library = foldbench.Library("fours", range(400), [f"a.{n // 4}.1.1" for n in range(400)])
    vectors = signal * np.eye(100).repeat(4, axis=0) + np.random.default_rng(seed).normal(size=(400, 100))
    return foldbench.evaluate(foldbench.matrix(vectors @ vectors.T, lower_is_better=False), library)


def combine_embeddings(signals, first_seed=0):
    return foldbench.Result.from_repeats([evaluate_noisy_embedding(*pair) for pair in enumerate(signals, first_seed)])


@pytest.mark.parametrize("signals", [[3.7, 3.85, 4, 4.15, 4.3], [3, 3.5, 4, 4.5, 5]], ids=["narrow", "wide"])
@pytest.mark.parametrize("chance_count", [1, 2, 3])
def test_repeats_at_chance_regress_and_are_not_recordable(signals, chance_count):
    result = combine_embeddings([0] * chance_count + signals[chance_count:], first_seed=5)
    assert run_gate(combine_embeddings(signals), result).status == "regressed"
    outcome = run_gate(None, result)
    assert not outcome.is_recordable
    assert outcome.failures[0].startswith(f"{chance_count} of 5 repeats rank at chance (foldbench_repeat=0")


@pytest.mark.parametrize("signals", [[0] * 5, [0, 0, 0.5, 1, 1], [3, 3.5, 4, 4.5, 5]], ids=["chance", "weak", "wide"])
def test_repeats_without_a_clear_split_at_chance_are_recordable(signals):
    assert run_gate(None, combine_embeddings(signals)).is_recordable


def test_new_seeds_of_a_method_without_any_sensitivity_are_not_taken_for_the_baselines_seeds():
    """A wrong target tops every list, so no seed gains sensitivity. Pairing the repeats would compare noise."""
    library = foldbench.Library("pairs", range(20), [f"a.{n // 2}.1.1" for n in range(20)])

    def evaluate_random_scores(seed):
        scores = np.random.default_rng(seed).random((20, 20)) + np.roll(np.eye(20), 2, axis=1)
        return foldbench.evaluate(foldbench.matrix(scores, lower_is_better=False), library)

    sets = [foldbench.Result.from_repeats([*map(evaluate_random_scores, range(n, n + 5))]) for n in range(0, 50, 5)]
    assert sum(bool(run_gate(*pair).failures) for pair in permutations(sets, 2)) <= 0.02 * 90


def test_the_spread_of_the_baseline_does_not_excuse_a_single_run():
    """T is 1,900 and 1,860. With one degree of freedom, a fall to 1,300 is not significant."""
    baseline = foldbench.Result.from_repeats([evaluate_pairs(missed=range(300, stop)) for stop in (400, 440)])
    outcome = run_gate(baseline, evaluate_pairs(missed=range(300, 1000)))
    assert outcome.status == "not-comparable"
    assert "but this is one run, and the baseline has repeats" in outcome.failures[0]
    assert run_gate(baseline, evaluate_pairs(missed=range(300, 420))).status == "ok"
