"""The statistics that tables and figures show: intervals, paired differences and p-values, for any set of queries."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Literal, NamedTuple

import numpy as np

from ..core.arrays import Array
from ..core.exceptions import FoldbenchError, make_unknown_name_error, validate_name
from ..core.metrics import BUILT_IN_METRICS, COST_METRICS, METRICS, Metric
from ..core.result import Result
from ..gate import statistics
from ..gate.changes import Change, compute_changes, widen_interval
from ..gate.statistics import StandardError

WEIGHT_LEVELS = ("fold", "superfamily")
_PERMUTATION_COUNT = 10_000


class Estimate(NamedTuple):
    value: float
    # None for a metric without per-query values, and for the queries of a single fold.
    interval: statistics.Interval | None


@dataclass(frozen=True)
class Estimator:
    """Aggregates per-query values. With `weight_by`, each fold or superfamily has the same weight.

    Pass every result through `summarize_queries` first: the other methods expect metrics that are weighted alike.
    """

    definitions: Mapping[str, Metric]
    weight_by: str | None = None

    def __post_init__(self) -> None:
        if self.weight_by not in (None, *WEIGHT_LEVELS):
            raise make_unknown_name_error("level to weight by", self.weight_by, WEIGHT_LEVELS)

    def summarize_queries(self, result: Result, mask: Array | None = None) -> Result:
        """Return `result` with its metrics over the queries in `mask`, (queries,) in `by_id` order, or over all."""
        if (
            self.weight_by == "superfamily"
            and "superfamily" in result.columns
            and not any(result.columns["superfamily"])
        ):
            raise FoldbenchError(f"the labels of {result.library} name no superfamily. Weight by fold")
        if mask is not None:
            return result.select_queries(mask, self._metrics)
        if self.weight_by is None:
            return result
        weighted = result.select_queries(np.ones(result.metrics["queries"], bool), self._metrics)
        return replace(result, metrics=weighted.metrics, repeats=weighted.repeats, control=None)

    def restrict_metrics(self, names: Iterable[str]) -> Estimator:
        """Return an estimator that computes only `names` and the metrics that every `Result` needs."""
        kept = {*names, "queries", "adjusted_rank"} & self.definitions.keys()
        return replace(self, definitions={name: self.definitions[name] for name in kept})

    def resolve_metric(self, results: Iterable[Result], name: str) -> str:
        """Return the metric with this name or header, such as "T". Raise unless some result has it."""
        results = list(results)
        measured = dict.fromkeys(
            metric
            for result in results
            for metric in (*result.metrics, *COST_METRICS)
            if result.get_value(metric) is not None
        )
        labels = {metric.label.lower(): metric.name for metric in self.definitions.values() if metric.label}
        labels |= {metric.short_label.lower(): metric.name for metric in METRICS if metric.short_label}
        name = name if name in measured else labels.get(str(name).lower(), name)
        if name not in measured and name in BUILT_IN_METRICS:
            raise FoldbenchError(
                f"no result has {name}: it needs another protocol or kind of score, or the file doesn't keep it, "
                f"or it has no value per query to group or weight. Use one of: {', '.join(measured)}"
            )
        validate_name("metric", name, measured)
        if name in ("z_correct", "z_wrong") and len({result.z_threshold for result in results}) > 1:
            raise FoldbenchError(f"{name} was counted at different Z thresholds. Measure all methods with the same one")
        return name

    def estimate_metric(self, result: Result, name: str) -> Estimate:
        """Return the metric `name` of `result`. Its 95% interval covers the variance of folds and of repeats."""
        value, metric = result.get_value(name), self._metrics.get(name)
        if metric is None or (fold_interval := statistics.compute_result_interval(result, metric)) is None:
            return Estimate(value, None)
        run_count = len(result.runs)
        repeat_error = StandardError(result.get_sd(name) / math.sqrt(run_count), run_count - 1)
        low, high = widen_interval(fold_interval, value, repeat_error.get_critical_difference(0.025))
        # Clip to the metric's range, which a t interval and the repeats' margin can exceed.
        minimum, maximum = metric.get_bounds()
        if (query_values := result.get_query_values(metric)) is not None and query_values.min() >= 0:
            minimum = max(minimum, 0)
        maximum = self.get_denominator(result, name) or maximum
        return Estimate(value, (float(max(low, minimum)), float(min(high, maximum))))

    def get_denominator(self, result: Result, name: str) -> float | None:
        """Return the number of queries or relatives if the metric `name` counts those, and otherwise None."""
        metric = self.definitions.get(name)
        if not metric or metric.summary != "sum" or name == "queries":
            return None
        if self.weight_by and not metric.is_query_count(result.columns):  # weighting changes the total of relatives
            return None
        maximum = metric.get_bounds(result.columns)[1]
        return maximum if maximum < math.inf else None

    def compute_difference(self, before: Result, now: Result, name: str) -> Change | None:
        """Return the paired difference with its verdict, or None if either result lacks the metric `name`."""
        found = compute_changes(before, now, [name], self._metrics)
        return replace(found[0], verdict=classify_difference(found[0])) if found else None

    def compute_p_value(self, before: Result, now: Result, name: str) -> float | None:
        """Return the two-sided p-value of a permutation test that swaps the two results within whole folds.

        With repeats, the standard error between the repeats is added to each permutation as Student's t noise.
        """
        if (metric := self._metrics.get(name)) is None:
            return None
        before_values, now_values = before.get_query_values(metric), now.get_query_values(metric)
        if before_values is None or now_values is None:
            return None
        weights = metric.compute_weights(now.by_id)
        differences = statistics.scale_for_mean(now_values - before_values, metric)
        fold_differences = np.bincount(now.fold_indices, differences * weights) / weights.sum()
        return _run_sign_flip_test(
            fold_differences[fold_differences != 0], StandardError.from_results(before, now, name)
        )

    @cached_property
    def _metrics(self) -> Mapping[str, Metric]:
        """The `definitions`, weighted as `weight_by` says."""
        if self.weight_by is None:
            return self.definitions
        return {
            name: _create_weighted_metric(metric, f"{self.weight_by}-mean") for name, metric in self.definitions.items()
        }


def classify_difference(change: Change) -> Literal["better", "worse", "same", "unclear"]:
    """Return "better" or "worse" if the interval excludes 0, and "same" if no resample differs.

    All else is "unclear": the interval contains 0, there is no interval, or the metric has no direction.
    """
    if change.now == change.before and change.interval in (None, (0, 0)):
        return "same"
    if change.interval is None or change.better is None or change.interval[0] <= 0 <= change.interval[1]:
        return "unclear"
    return "better" if (change.interval[0] > 0) == (change.better == "higher") else "worse"


def adjust_p_values(p_values: Sequence[float]) -> list[float]:
    """Apply Holm's step-down method, and return the adjusted values in the same order."""
    order = np.argsort(p_values)
    adjusted = np.empty(len(order))
    adjusted[order] = np.maximum.accumulate(np.sort(p_values) * np.arange(len(order), 0, -1))
    return np.minimum(adjusted, 1).tolist()


def _create_weighted_metric(metric: Metric, summary: Any) -> Metric:
    """A count becomes the weighted mean times the number of queries, so that it keeps its scale."""
    compute_values = metric.per_query
    if compute_values is None or metric.name == "queries" or metric.summary not in ("mean", "sum"):
        return metric

    def compute_scaled_values(fields: Any) -> Array | None:
        values = compute_values(fields)
        return None if values is None else np.asarray(values, float) * len(values)

    return replace(
        metric, summary=summary, per_query=compute_scaled_values if metric.summary == "sum" else compute_values
    )


def _run_sign_flip_test(terms: Array, repeat_error: StandardError) -> float:
    """Return the probability that the sum of `terms`, (folds,), with random signs is as far from 0 as their sum."""
    observed = abs(terms.sum())
    if not observed:
        return 1.0
    # Hoeffding's upper bound resolves the probabilities that are too small to sample.
    upper_bound = 2 * math.exp(-(observed**2) / (2 * (terms**2).sum()))
    if upper_bound < 1 / _PERMUTATION_COUNT and not repeat_error.error:
        return upper_bound
    random = np.random.default_rng(0)
    random_bytes = random.integers(256, size=(_PERMUTATION_COUNT, len(terms) // 8 + 1), dtype=np.uint8)
    is_flipped = np.unpackbits(random_bytes, axis=1, count=len(terms))
    sums = terms.sum() - 2 * np.einsum("pf,f->p", is_flipped, terms)
    if repeat_error.error:
        sums += repeat_error.error * random.standard_t(repeat_error.degrees_of_freedom, _PERMUTATION_COUNT)
    # The factor keeps ties from being lost to rounding.
    return (1 + int(np.count_nonzero(np.abs(sums) >= observed * (1 - 1e-9)))) / (1 + _PERMUTATION_COUNT)
