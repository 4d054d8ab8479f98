"""The gate's statistics: the sign test, Student's t, the bootstrap over folds, and the tests on repeats."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache, lru_cache
from typing import NamedTuple

import numpy as np

from ..core.arrays import Array
from ..core.metrics import HEADLINE_METRICS, Metric
from ..core.number_format import format_value, get_metric_label
from ..core.result import Result

Interval = tuple[float, float]
RESAMPLE_COUNT = 2000
_SEED = 0
# With fewer folds, the resamples are too few and too close for percentiles, so Student's t interval is used.
_MIN_FOLDS_FOR_PERCENTILES = 7
# One-sided significance levels, each for all gated metrics together. The outlier tests share the baseline's SD,
# so their Bonferroni bound is loose; docs/gate.md has the measured false alarm rate of both together.
MEAN_ALPHA = 0.01
OUTLIER_ALPHA = 0.0025
# Caps the new SD in the pooled variance. It matters for a baseline of 2 or 3 repeats, whose outlier test has no power.
_MAX_SD_RATIO = 6


def compute_sign_test_p_value(loss_count: int, gain_count: int) -> float:
    """Return the probability of at least `loss_count` losses, if a change is a loss or a gain with equal odds."""
    total = loss_count + gain_count
    steps = np.arange(1, gain_count + 1)
    log_binomials = np.concatenate([[0], np.cumsum(np.log((total - steps + 1) / steps))])
    return float(np.exp(log_binomials - total * math.log(2)).sum())


class StandardError(NamedTuple):
    """The standard error of a statistic of repeats."""

    error: float
    degrees_of_freedom: int

    @classmethod
    def from_results(cls, before: Result, now: Result, metric: str, max_sd_ratio: float = math.inf) -> StandardError:
        """Return that of the difference of two means. The variance is pooled, so either side may be a single run.

        If `before` has repeats, the SD of `now` is capped at `max_sd_ratio` times theirs.
        """
        old_count, new_count = len(before.runs), len(now.runs)
        old_sd, new_sd = before.get_sd(metric), now.get_sd(metric)
        if before.repeats and max_sd_ratio < math.inf:
            new_sd = min(new_sd, max_sd_ratio * old_sd)
        degrees_of_freedom = old_count + new_count - 2
        variance = ((old_count - 1) * old_sd**2 + (new_count - 1) * new_sd**2) / max(1, degrees_of_freedom)
        return cls(math.sqrt(variance * (1 / old_count + 1 / new_count)), degrees_of_freedom)

    def get_critical_difference(self, tail_probability: float) -> float:
        """Return the difference that is exceeded, in one direction, with `tail_probability`."""
        return self.error and self.error * compute_t_quantile(tail_probability, self.degrees_of_freedom)


@cache
def compute_t_quantile(tail_probability: float, degrees_of_freedom: int) -> float:
    """Return the value that Student's t exceeds with `tail_probability`, which is at most 0.5."""
    # The angle atan(t / sqrt(df)) has a density proportional to cos ** (df - 1). Its integral is concave, so
    # Newton's method converges from 0 without overshooting.
    power, angle = degrees_of_freedom - 1, 0.0
    target_area = (1 - 2 * tail_probability) * _integrate_cosine_power(math.pi / 2, power)
    while (step := (target_area - _integrate_cosine_power(angle, power)) / math.cos(angle) ** power) > 1e-12:
        angle += step
    return math.sqrt(degrees_of_freedom) * math.tan(angle)


def _integrate_cosine_power(angle: float, power: int) -> float:
    """Integrate cos ** power from 0 to `angle`, by the reduction formula."""
    area = math.sin(angle) if power % 2 else angle
    for step in range(2 + power % 2, power + 1, 2):
        area = (math.cos(angle) ** (step - 1) * math.sin(angle) + (step - 1) * area) / step
    return area


def compute_change_intervals(
    before: Array, now: Array, folds: Array, weights: Array
) -> tuple[Interval | None, Interval | None]:
    """Return the 95% intervals of the absolute and the relative change, by a paired bootstrap over whole folds.

    The queries of a fold are correlated, so resampling single queries would give intervals that are far too narrow.
    The statistic is the weighted mean. The arrays have shape (queries,), and `folds` holds indices from 0. One fold
    gives no interval, and a resampled `before` of 0 gives no relative one.
    """
    fold_count = int(folds.max()) + 1
    if fold_count < 2:
        return None, None
    if not np.bincount(folds, weights * (now - before)).any():
        return (0.0, 0.0), (0.0, 0.0)
    old = _resample_mean(before, folds, weights)
    change = _resample_mean(now, folds, weights) - old
    relative = _compute_interval(change / old, fold_count) if old.min() > 0 else None
    return _compute_interval(change, fold_count), relative


def compute_result_interval(result: Result, metric: Metric) -> Interval | None:
    """Return the 95% interval of the metric itself. None for a single fold, or a metric without a value per query."""
    values, fold_count = result.get_query_values(metric), len(result.folds)
    if values is None or fold_count < 2:
        return None
    means = _resample_mean(scale_for_mean(values, metric), result.fold_indices, metric.compute_weights(result.by_id))
    low, high = _compute_interval(means, fold_count)
    return low, min(high, metric.get_bounds(result.columns if metric.summary == "sum" else None)[1])


def scale_for_mean(values: Array, metric: Metric) -> Array:
    """Return values whose weighted mean is the metric, so that a resample's sum is scaled to the real query count."""
    return values * len(values) if metric.summary == "sum" else values


def _resample_mean(values: Array, folds: Array, weights: Array) -> Array:
    """Return the weighted mean of `values` in each resample, with shape (resamples,)."""
    totals, sizes = np.bincount(folds, weights * values), np.bincount(folds, weights)
    return _sum_resampled_folds(totals.tobytes()) / _sum_resampled_folds(sizes.tobytes())


@lru_cache(maxsize=128)
def _sum_resampled_folds(fold_totals: bytes) -> Array:
    """Sum float64 totals of shape (folds,) over each resample. Cached, since a result is compared with several."""
    totals = np.frombuffer(fold_totals)
    # einsum, since the rounding of BLAS depends on its thread count.
    return np.einsum("rf,f->r", _draw_fold_counts(len(totals)), totals)


@lru_cache(maxsize=32)  # a table by class or by length has a fold count for each group
def _draw_fold_counts(fold_count: int) -> Array:
    """Return how often each fold is drawn in each resample, with shape (resamples, folds)."""
    random = np.random.default_rng(_SEED)
    counts = np.empty((RESAMPLE_COUNT, fold_count), np.uint8)
    for rows in np.array_split(counts, 100):
        cells = random.integers(fold_count, size=rows.shape) + fold_count * np.arange(len(rows))[:, None]
        rows[:] = np.bincount(cells.ravel(), minlength=rows.size).reshape(rows.shape)
    return counts


def _compute_interval(values: Array, fold_count: int) -> Interval:
    """Return the expanded percentile interval: with few folds, plain percentiles are as narrow as a z interval."""
    degrees_of_freedom = fold_count - 1
    t = compute_t_quantile(0.025, degrees_of_freedom)
    if fold_count < _MIN_FOLDS_FOR_PERCENTILES and np.ptp(values):
        margin = t * values.std() * math.sqrt(fold_count / degrees_of_freedom)
        return float(values.mean() - margin), float(values.mean() + margin)
    tail_probability = math.erfc(t * math.sqrt(fold_count / degrees_of_freedom / 2)) / 2
    tail_count, sorted_values = int(tail_probability * RESAMPLE_COUNT), np.sort(values)
    return float(sorted_values[tail_count]), float(sorted_values[-1 - tail_count])


@dataclass(frozen=True)
class RepeatTests:
    """Bonferroni-corrected t-tests of `result` against `baseline`. All margins are 0 if neither has repeats."""

    baseline: Result
    result: Result
    test_count: int

    @classmethod
    def from_results(
        cls, baseline: Result, result: Result, gated_metrics: Sequence[str], subset_count: int
    ) -> RepeatTests:
        """Divide the significance level among the metrics that vary and the `subset_count` gated sets of queries."""
        varying_count = sum(bool(baseline.get_sd(name) or result.get_sd(name)) for name in gated_metrics)
        return cls(baseline, result, max(1, varying_count) * subset_count)

    def get_mean_margin(self, name: str) -> float:
        """Return the largest difference between the two means of metric `name` that is not significant."""
        standard_error = StandardError.from_results(self.baseline, self.result, name, _MAX_SD_RATIO)
        return standard_error.get_critical_difference(MEAN_ALPHA / self.test_count)

    def get_outlier_margin(self, name: str) -> float:
        """Return the half-width of the baseline's prediction interval for one repeat. The new SD has no part in it."""
        count = len(self.baseline.runs)
        standard_error = StandardError(self.baseline.get_sd(name) * math.sqrt(1 + 1 / count), count - 1)
        return standard_error.get_critical_difference(OUTLIER_ALPHA / self.test_count / len(self.result.runs))

    def find_outlier(self, metric: Metric) -> int | None:
        """Return the index of the worst repeat if it is outside the prediction interval and the baseline's range."""
        if not (self.baseline.repeats and self.result.repeats):
            return None
        mean = self.baseline.get_value(metric.name)
        old_losses, new_losses = (
            [metric.compute_worsening(mean, run.get_value(metric.name)) for run in side.runs]
            for side in (self.baseline, self.result)
        )
        worst_loss = max(new_losses)
        is_outlier = worst_loss > max(self.get_outlier_margin(metric.name), *old_losses)
        return new_losses.index(worst_loss) if is_outlier else None

    def describe_power(self, gated_metrics: Sequence[str]) -> list[str]:
        """Return a note with the loss that the t-test detects with 80% power, for each headline metric that varies."""
        losses = []
        for name in HEADLINE_METRICS:
            if name in gated_metrics and (margin := self.get_mean_margin(name)):
                standard_error = StandardError.from_results(self.baseline, self.result, name)
                loss = margin + standard_error.get_critical_difference(0.2)
                losses.append(f"{format_value(name, loss)} in {get_metric_label(name)}")
        return [f"{len(self.result.runs)} repeats detect a loss of {', '.join(losses)}"] if losses else []


def check_repeats_at_chance(result: Result) -> str | None:
    """Return a message if some repeats rank at chance and another clearly doesn't, as after a diverged training."""
    # Under a random ranking, a query's AUC has variance 1 / 12 per relative. Symmetric scores and targets that rank
    # high for every query correlate the queries, which adds at most another 1 / 12.
    relative_counts = result.columns["relatives"]
    standard_error = math.sqrt((1 + 1 / relative_counts).sum() / 12) / len(relative_counts)
    aucs = [float(run.columns["auc"].mean()) for run in result.runs]
    best_auc = max(aucs)
    max_chance_auc = min(0.5 + max(3 * standard_error, 0.1 * (best_auc - 0.5)), best_auc - 4 * standard_error)
    indices = [index for index, auc in enumerate(aucs) if auc < max_chance_auc]
    if not indices or best_auc < 0.5 + 3 * standard_error:
        return None
    return (
        f"{len(indices)} of {len(aucs)} repeats rank at chance (foldbench_repeat={', '.join(map(str, indices))}: AUC "
        f"{aucs[indices[0]]:.2f}, best repeat {best_auc:.2f}). No update records this: fix the training of those seeds"
    )
