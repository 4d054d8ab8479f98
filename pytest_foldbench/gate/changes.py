"""The changes from one result to another: their intervals, the changed queries, and their text."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from itertools import product
from typing import Literal

import numpy as np

from ..core.arrays import Array
from ..core.metrics import Metric
from ..core.number_format import format_percent_change, is_count
from ..core.result import Result
from . import statistics
from .statistics import StandardError

# Stored fields that describe the library or the training set, and are no measures.
_INPUT_FIELDS = ("id", "label", "length", "training_distance")


@dataclass(frozen=True)
class Change:
    """The change in one metric from one result to another."""

    metric: str
    before: int | float
    now: int | float
    # Of `now - before`, and of that as a fraction of `before`. None for a metric without a value per query.
    interval: tuple[float, float] | None = None
    relative_interval: tuple[float, float] | None = None
    # What the gate made of it: "same" is within the tolerance. "unclear" is only for a difference
    # between two methods whose interval contains 0.
    verdict: Literal["worse", "same", "better", "unclear"] = "same"
    # The direction of the metric, if it has one.
    better: Literal["higher", "lower"] | None = None


@dataclass(frozen=True)
class Contrast:
    """A method against a better one, on the same library and protocol."""

    method: str
    against: str
    library: str
    protocol: str
    changes: list[Change]


def is_comparable(one: Result, other: Result) -> bool:
    """Return whether the results come from the same library and protocol."""
    return one.fingerprint == other.fingerprint and np.array_equal(one.by_id["id"], other.by_id["id"])


def compute_changes(before: Result, now: Result, names: Iterable[str], metrics: Mapping[str, Metric]) -> list[Change]:
    """Return the change in each of the metrics `names` that both results have. The results must be comparable."""
    shared = [name for name in dict.fromkeys(names) if None not in (before.get_value(name), now.get_value(name))]
    return [_compute_change(before, now, name, metrics.get(name)) for name in shared]


def _compute_change(before: Result, now: Result, name: str, metric: Metric | None) -> Change:
    """Return the change in one metric, with its paired intervals if it has a value for each query."""
    change = Change(name, before.get_value(name), now.get_value(name), better=metric.better if metric else None)
    if not metric or (old := before.get_query_values(metric)) is None or (new := now.get_query_values(metric)) is None:
        return change
    old, new = (statistics.scale_for_mean(values, metric) for values in (old, new))
    weights = metric.compute_weights(now.by_id)
    absolute, relative = statistics.compute_change_intervals(old, new, now.fold_indices, weights)
    amount = change.now - change.before
    margin = StandardError.from_results(before, now, name).get_critical_difference(0.025)
    if relative and change.before:
        low, high = widen_interval(relative, amount / change.before, margin / change.before)
        relative = max(low, -1.0) if new.min() >= 0 else low, high  # a nonnegative metric loses at most 100%
    return replace(change, interval=absolute and widen_interval(absolute, amount, margin), relative_interval=relative)


@dataclass(frozen=True)
class ChangedQueries:
    """How many queries differ from the baseline: `worse` and `better` in adjusted rank, `total` in any measure."""

    worse: int
    better: int
    total: int


def count_changed_queries(before: Result, now: Result) -> ChangedQueries:
    """Count the queries that differ in a measure that both comparable results store."""
    old_ranks, new_ranks = compute_mean_ranks(before), compute_mean_ranks(now)
    changed_count = int(find_changed_queries(before, now).sum())
    return ChangedQueries(int((new_ranks > old_ranks).sum()), int((new_ranks < old_ranks).sum()), changed_count)


def find_changed_queries(before: Result, now: Result) -> Array:
    """Return a mask of the queries of `by_id` that differ in any repeat. Equally many repeats are paired by index."""
    mask = np.zeros(len(now.by_id["id"]), bool)
    is_paired = len(before.runs) == len(now.runs)
    for old_run, new_run in zip(before.runs, now.runs, strict=True) if is_paired else product(before.runs, now.runs):
        for field in old_run.by_id.fields:
            if field.formula or field.is_for_reports or field.name in _INPUT_FIELDS:
                continue
            for name in filter(new_run.by_id.__contains__, field.columns):
                old, new = old_run.by_id[name], new_run.by_id[name]
                # Floats may differ in their last bits between numpy builds.
                is_float = "f" in (old.dtype.kind, new.dtype.kind)
                mask |= ~np.isclose(old, new, 1e-12, 0, equal_nan=True) if is_float else old != new
    return mask


def compute_mean_ranks(result: Result) -> Array:
    """Return each query's adjusted rank, averaged over the repeats, with shape (queries,) in id order."""
    return np.mean([run.by_id["adjusted_rank"] for run in result.runs], axis=0)


def widen_interval(interval: statistics.Interval, centre: float, margin: float) -> statistics.Interval:
    """Add the repeats' `margin` in quadrature, since the draws of folds and of seeds are independent."""
    if not margin:
        return interval
    return centre - math.hypot(centre - interval[0], margin), centre + math.hypot(interval[1] - centre, margin)


def is_relative(change: Change) -> bool:
    """Return whether to show `change` as a percentage: not for a count, nor if its interval is absolute only."""
    has_percentage = change.before and (change.relative_interval or not change.interval)
    return bool(has_percentage and not is_count(change.metric, change.before))


def format_difference(change: Change) -> str:
    """Return the signed change, as a percentage if `is_relative`."""
    amount = change.now - change.before
    if is_relative(change):
        return format_percent_change(amount / abs(change.before))
    return _format_absolute_change(change, amount)


def format_difference_interval(change: Change) -> str:
    """Return the interval in the unit of `format_difference`, or "" if there is none."""
    if is_relative(change):
        return " to ".join(map(format_percent_change, change.relative_interval or ()))
    return " to ".join(_format_absolute_change(change, bound) for bound in change.interval or ())


def _format_absolute_change(change: Change, amount: float) -> str:
    text = f"{round(amount):+}" if is_count(change.metric, change.before) else f"{amount:+.3g}"
    return text if float(text) else "0"
