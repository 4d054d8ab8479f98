"""The default checks that a tolerance on a mean can't express. docs/gate.md gives each as a formula.

To add a rule on single queries, write a function from `RunPairs` to a failure message, and list it in `QUERY_RULES`.
"""

from collections import Counter
from collections.abc import Callable, Iterable
from functools import partial
from itertools import product
from typing import NamedTuple

import numpy as np

from ..core.arrays import Array
from ..core.fields import QueryColumns
from ..core.messages import quote_value
from ..core.number_format import format_value
from ..core.result import Result
from .statistics import compute_sign_test_p_value

_SIGN_TEST_ALPHA = 0.005
_ALLOWED_QUERY_FRACTION = 0.002
# By chance, all of five repeats fall below all of five others once in 252 times, but three below three once in 20.
_MIN_REPEAT_COUNT = 5
_MIN_TAKEOVER_COUNT = 5

# Given the columns of an old and a new run, returns a value for each query, with shape (queries,).
type QueryFunction = Callable[[QueryColumns, QueryColumns], Array]


class RunPairs(NamedTuple):
    """Runs of the baseline and of the new result. A query's change counts only if every (old, new) pair shows it."""

    old_runs: list[QueryColumns]
    new_runs: list[QueryColumns]

    def map_pairs(self, function: QueryFunction) -> Array:
        """Return the values of `function` for every pair, with shape (pairs, queries)."""
        return np.array([function(old, new) for old, new in product(self.old_runs, self.new_runs)])

    def count_losses(self, has_lost: QueryFunction) -> int:
        return int(self.map_pairs(has_lost).all(axis=0).sum())

    def count_gains(self, has_lost: QueryFunction) -> int:
        """Count the queries for which `has_lost` holds from the new runs to the old."""
        return self.count_losses(lambda old, new: has_lost(new, old))


class QueryRule(NamedTuple):
    """A check of single queries. `check` returns a failure message or None."""

    check: Callable[[RunPairs], str | None]
    # Each must have a default tolerance. A failure counts against the first.
    # A looser tolerance than the default for any of them disables the rule.
    metrics: tuple[str, ...]
    min_repeat_count: int = _MIN_REPEAT_COUNT


def check_query_rules(rules: Iterable[QueryRule], before: Result, now: Result) -> str | None:
    """Return the message of the first of `rules` that fails, if any does."""
    old_runs, new_runs = ([run.by_id for run in side.runs] for side in (before, now))
    if _has_same_seeds(before, now):
        groups = [RunPairs([old], [new]) for old, new in zip(old_runs, new_runs, strict=True)]
    else:
        groups = [RunPairs(old_runs, new_runs)]
        rules = [rule for rule in rules if _has_enough_repeats(before, now, rule.min_repeat_count)]
    return next((message for rule in rules for pairs in groups if (message := rule.check(pairs))), None)


def describe_disabled_rules(before: Result, now: Result) -> list[str]:
    """Return a warning if there are too few repeats for the rules that count single queries."""
    if _has_enough_repeats(before, now, _MIN_REPEAT_COUNT) or _has_same_seeds(before, now):
        return []
    return [
        f"the rules on single queries are off: with new seeds they need {_MIN_REPEAT_COUNT} repeats on each side, and "
        f"the baseline has {len(before.runs)} and this run {len(now.runs)}"
    ]


def _has_same_seeds(before: Result, now: Result) -> bool:
    """Return whether each repeat resembles the baseline's of the same index, and none gained sensitivity over it."""
    if len(before.runs) != len(now.runs):
        return False
    old, new = (np.log([run.by_id["adjusted_rank"] for run in side.runs]) for side in (before, now))
    is_similar = np.abs(new - old).sum() <= 0.5 * np.abs(np.roll(new, 1, axis=0) - old).sum()
    pairs = zip(before.runs, now.runs, strict=True)
    return bool(is_similar) and not any(_has_lost_sensitivity(new.by_id, old.by_id).any() for old, new in pairs)


def _has_enough_repeats(before: Result, now: Result, min_repeat_count: int) -> bool:
    is_stochastic = before.get_sd("adjusted_rank") or now.get_sd("adjusted_rank")
    return not is_stochastic or min(len(before.runs), len(now.runs)) >= min_repeat_count


def _has_lost_sensitivity(old: QueryColumns, new: QueryColumns) -> Array:
    return new["sensitivity"] < old["sensitivity"]


def _check_one_way_losses(pairs: RunPairs) -> str | None:
    """Tolerances absorb noise, and noise gives as many gains as losses."""
    loss_count, gain_count = pairs.count_losses(_has_lost_sensitivity), pairs.count_gains(_has_lost_sensitivity)
    if loss_count <= gain_count or (p_value := compute_sign_test_p_value(loss_count, gain_count)) >= _SIGN_TEST_ALPHA:
        return None
    return (
        f"{loss_count} queries lost sensitivity and {gain_count} gained it, too one-sided for noise (p = {p_value:.1g})"
    )


def _check_no_gains(pairs: RunPairs) -> str | None:
    """Too few losses for the sign test, from a change that helped no query at all."""
    loss_count = pairs.count_losses(_has_lost_sensitivity)
    rank_gain_count = pairs.count_gains(lambda old, new: new["adjusted_rank"] > old["adjusted_rank"])
    if loss_count < 3 or rank_gain_count or pairs.count_gains(_has_lost_sensitivity):
        return None
    return f"no query gained: {loss_count} queries lost sensitivity, and none gained sensitivity or adjusted rank"


def _check_collapses(pairs: RunPairs) -> str | None:
    """A few broken queries hardly move a mean, and a gain elsewhere hides them."""

    def has_collapsed(old: QueryColumns, new: QueryColumns) -> Array:
        return (new["adjusted_rank"] > 3 * old["adjusted_rank"]) | (old["top_correct"] & ~new["top5_correct"])

    loss_count, gain_count = pairs.count_losses(has_collapsed), pairs.count_gains(has_collapsed)
    allowed_count = max(2, _get_allowed_query_count(pairs.new_runs[0])) + 2 * gain_count
    if loss_count <= allowed_count:
        return None
    return (
        f"{loss_count} queries collapsed and {gain_count} rose as far ({allowed_count} allowed): their adjusted rank "
        "tripled, or their top hit was right and now none of the top five is"
    )


def _check_squared_losses(pairs: RunPairs) -> str | None:
    """Squaring makes a few large losses count for more than many small gains."""
    ratios = pairs.map_pairs(_compute_log_rank_ratios)
    loss = np.square(ratios.min(axis=0).clip(min=0)).sum()
    gain = np.square(ratios.max(axis=0).clip(max=0)).sum()
    if loss <= 1 + 4 * gain:
        return None
    return (
        f"losses outweigh gains: the squared log changes in adjusted rank sum to {loss:.1f} for the queries that got "
        f"worse, and to {gain:.1f} for those that got better ({1 + 4 * gain:.1f} allowed)"
    )


def _compute_log_rank_ratios(old: QueryColumns, new: QueryColumns) -> Array:
    """Return 0 for a query that reports fewer relatives and kept its sensitivity, as after a stricter cut-off."""
    # Files of format 1 lack the count, so there any unreported relative may have been reported before.
    reports_fewer = new.get("relatives_reported", 0) < old.get("relatives_reported", old["relatives"])
    is_ignored = reports_fewer & (new["sensitivity"] == old["sensitivity"])
    return np.where(is_ignored, 0, np.log(new["adjusted_rank"] / old["adjusted_rank"]))


def _check_takeover(pairs: RunPairs) -> str | None:
    """One target on top of many queries is a fault even if they had no right top hit to lose."""
    old, new = (np.array([run["top_hit"] for run in runs]) for runs in pairs)
    has_changed = (new == new[0]).all(axis=0) & (old != new[0]).all(axis=0)
    is_wrong = pairs.new_runs[0]["answered"] & ~pairs.new_runs[0]["top_correct"]
    for target, count in Counter(new[0][has_changed & is_wrong]).most_common(1):
        if count >= _MIN_TAKEOVER_COUNT and 2 * count > has_changed.sum():
            return f"one wrong target, {quote_value(target)}, has become the top hit of {count} queries"
    return None


def _check_evalue_drift(pairs: RunPairs) -> str | None:
    """E-values that are off by a different factor in each query can leave the totals almost unchanged."""
    loss_count = pairs.count_losses(
        lambda old, new: (new["adjusted_rank"] == old["adjusted_rank"]) & (new["found_e0_001"] < old["found_e0_001"])
    )
    allowed_count = max(2, int(0.03 * np.count_nonzero(pairs.old_runs[0]["found_e0_001"])))
    if loss_count <= allowed_count:
        return None
    return (
        f"{loss_count} queries rank their relatives as before, but have fewer at an E-value of 0.001 "
        f"({allowed_count} allowed): their E-values have grown"
    )


QUERY_RULES = (
    QueryRule(_check_collapses, ("adjusted_rank",)),
    QueryRule(_check_squared_losses, ("adjusted_rank", "sensitivity")),
    QueryRule(_check_takeover, ("top_hits",), min_repeat_count=1),
    QueryRule(_check_one_way_losses, ("sensitivity",)),
    QueryRule(_check_no_gains, ("sensitivity", "adjusted_rank")),
    QueryRule(_check_evalue_drift, ("found_e0.001",)),
)


def _get_allowed_query_count(columns: QueryColumns) -> int:
    return int(_ALLOWED_QUERY_FRACTION * len(columns["id"]) + 1e-9)


def _check_unanswered(before: Result, now: Result) -> str | None:
    """Count only queries whose top hit was right: the others lose nothing without their hits."""
    count = np.count_nonzero(before.by_id["top_correct"] & ~now.by_id["answered"])
    allowed_count = max(1, _get_allowed_query_count(now.by_id))
    if count <= allowed_count:
        return None
    return f"{count} queries whose top hit was right are now unanswered ({allowed_count} allowed)"


def _check_wrong_pair_count(evalue: float, before: Result, now: Result) -> str | None:
    """An E-value of E predicts E wrong pairs per query, so up to that many always pass."""
    name = f"wrong_e{evalue}"
    old, new = before.metrics[name], now.metrics[name]
    expected_count = evalue * now.metrics["queries"]
    if new <= max(1.5 * old + 10, expected_count):
        return None
    return (
        f"{name} went from {format_value(name, old)} to {format_value(name, new)} wrong pairs, where that "
        f"E-value predicts {expected_count:.1f}: the E-values are too small"
    )


class ToleranceRule(NamedTuple):
    """A check that replaces a metric's default tolerance, unless the user states one."""

    # Stands for the tolerance in baselines and in the list of thresholds.
    label: str
    # Given the baseline and the result, returns a failure message or None.
    check: Callable[[Result, Result], str | None]


TOLERANCE_RULES = {
    "unanswered": ToleranceRule(f"{_ALLOWED_QUERY_FRACTION:.1%}", _check_unanswered),
    "wrong_e0.001": ToleranceRule("1.5x + 10", partial(_check_wrong_pair_count, 0.001)),
    "wrong_e0.1": ToleranceRule("1.5x + 10", partial(_check_wrong_pair_count, 0.1)),
}
