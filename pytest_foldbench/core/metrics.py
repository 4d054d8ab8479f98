"""Metrics: summaries of the per-query fields. To add one, declare it in METRICS."""

import math
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from dataclasses import KW_ONLY, dataclass, replace
from operator import attrgetter
from statistics import fmean
from typing import Any, Literal

import numpy as np

from .arrays import Array
from .exceptions import FoldbenchError, make_unknown_name_error, validate_name
from .fields import FieldView, NotMeasuredError
from .labels import LEVELS
from .protocols import Protocol

DEFAULT_Z_THRESHOLD = 3.0
# The numbers of wrong pairs per query at which the pooled sensitivity (SEPQ) is reported.
ERRORS_PER_QUERY = ("0.1", "1", "10")
# The field whose groups each summary weights equally, if any.
_SUMMARY_GROUPS = {"mean": None, "sum": None, "fold-mean": "fold", "superfamily-mean": "superfamily"}


@dataclass(frozen=True)
class Metric:
    """A summary of all queries, to report and to gate. Add one through the hook ``pytest_foldbench_metrics``.

    Parameters
    ----------
    name : str
        Used in tables, baselines and thresholds.
    per_query : callable
        Gets the fields of `Query` as read-only arrays of shape (queries,), such as ``q.adjusted_rank``, and returns
        a value for each query. A field that ends in ``_at`` has shape (queries, 3). A missing number is NaN.
    better : "higher" or "lower", optional
        With a direction, the metric can be gated.
    summary : "mean", "sum", "fold-mean" or "superfamily-mean"
        How the values are combined. The last two are the mean over folds, or superfamilies, of each group's mean.
    tolerance : str or float, optional
        With a tolerance, such as ``"3%"`` or ``5``, the metric is gated by default.
    is_share : bool
        True if it lies between 0 and 1. A tolerance that could never be exceeded is then an error.
    label : str, optional
        Its name in messages.
    applies : callable, optional
        Gets a `Protocol`, and returns whether the metric is measured under it.

    Examples
    --------
    >>> import pytest_foldbench as foldbench
    >>> top20 = foldbench.Metric("top20_hits", lambda q: q.first_rank <= 20, summary="sum", better="higher")
    >>> result = foldbench.evaluate(foldbench.pairwise(lambda query, target: 0), "scope82")
    >>> top20.summarise(result.columns)
    0
    """

    name: str
    per_query: Callable[[Any], Any] | None
    _: KW_ONLY
    better: Literal["higher", "lower"] | None = None
    summary: Literal["mean", "sum", "fold-mean", "superfamily-mean"] = "mean"
    tolerance: str | float | None = None
    is_share: bool = False
    label: str | None = None
    applies: Callable[[Protocol], bool] = lambda protocol: True

    def __post_init__(self) -> None:
        if self.better not in ("higher", "lower", None):
            raise make_unknown_name_error("direction", self.better, ["higher", "lower"])
        if self.tolerance is not None and self.better is None:
            raise FoldbenchError(
                f'metric {self.name!r} has a tolerance. Say which way is `better`: "higher" or "lower"'
            )
        validate_name("summary", self.summary, _SUMMARY_GROUPS)

    def compute_values(self, columns: Mapping[str, Array], z_threshold: float = DEFAULT_Z_THRESHOLD) -> Array | None:
        """Return the value of each query, of shape (queries,), or None if `columns` don't define it."""
        try:
            return self._call_per_query(columns, z_threshold)
        except NotMeasuredError:
            return None

    def compute_weights(self, columns: Mapping[str, Array]) -> Array:
        """Return each query's weight in the summary, of shape (queries,): 1, or 1 over the size of its group."""
        groups = self._get_groups(columns)
        if groups is None:
            return np.ones(len(columns["id"]))
        return 1 / np.array(list(map(Counter(groups).__getitem__, groups)))

    def summarise(self, columns: Mapping[str, Array], z_threshold: float = DEFAULT_Z_THRESHOLD) -> float | None:
        """Return the metric of a result's `columns`. Raise AttributeError if it needs a field that they lack."""
        values = self._call_per_query(columns, z_threshold)
        if values is None:
            return None
        if not np.isfinite(values).all():
            query = columns["id"][np.isfinite(values).argmin()]
            raise FoldbenchError(f"metric {self.name!r} is not finite for query {query!r}. Give it a number")
        # `fsum` and `fmean` round once, so the order of the queries has no effect.
        if self.summary == "sum":
            return int(values.sum()) if values.dtype.kind in "biu" else math.fsum(values.tolist())
        if (groups := self._get_groups(columns)) is None:
            return fmean(values.tolist())
        values_by_group = defaultdict[str, list[float]](list)
        for group, value in zip(groups, values.tolist(), strict=True):
            values_by_group[group].append(value)
        return fmean(map(fmean, values_by_group.values()))

    def approximate_value(self, columns: Mapping[str, Array], z_threshold: float = DEFAULT_Z_THRESHOLD) -> float | None:
        """Return `summarise` up to rounding errors, several times as fast. None if `columns` don't define it."""
        values = self.compute_values(columns, z_threshold)
        if values is None:
            return None
        if self.summary == "sum":
            return values.sum().item()
        return np.average(values, weights=None if self.summary == "mean" else self.compute_weights(columns)).item()

    def is_query_count(self, columns: Mapping[str, Array]) -> bool:
        """Return whether the metric counts queries, and so can't exceed their number."""
        values = self.compute_values(columns) if self.summary == "sum" else None
        return values is not None and values.dtype == bool

    def get_bounds(self, columns: Mapping[str, Array] | None = None) -> tuple[float, float]:
        """Return the known range of the metric, on the queries of `columns` if they are given."""
        if self.is_share:
            return 0, 1
        return (0, len(columns["id"])) if columns and self.is_query_count(columns) else (-math.inf, math.inf)

    @property
    def applies_to_all_protocols(self) -> bool:
        """False for a metric of some protocols only, such as SEPQ."""
        return self.applies(Protocol("fold"))

    def compute_worsening(self, before: Any, now: Any) -> Any:
        """Return how much worse `now` is than `before`; negative if it is better."""
        return now - before if self.better == "lower" else before - now

    def _call_per_query(self, columns: Mapping[str, Array], z_threshold: float) -> Array | None:
        """Return `per_query` of `columns`, of shape (queries,), or None. Raise for any other shape."""
        values = self.per_query and self.per_query(FieldView(columns, z_threshold=z_threshold))
        if values is not None and np.shape(values) != columns["id"].shape:
            raise FoldbenchError(f"metric {self.name!r} must give one value per query, not {np.shape(values)}")
        return None if values is None else np.asarray(values)

    def _get_groups(self, columns: Mapping[str, Array]) -> list[str] | None:
        """Return each query's group for the summary. A label that lacks the level is a group of its own."""
        field = _SUMMARY_GROUPS[self.summary]
        if field is None:
            return None
        groups = getattr(FieldView(columns), field).tolist()
        return [group or label for group, label in zip(groups, columns["label"].tolist(), strict=True)]


@dataclass(frozen=True, kw_only=True)
class BuiltInMetric(Metric):
    """A metric with the further properties that thresholds and reports use."""

    # Its definition in the HTML report, as the rest of a sentence that starts with its label.
    description: str = ""
    # Its abbreviation in headers.
    short_label: str = ""
    minimum: float = 0
    maximum: float = math.inf
    # As `per_query`, for the highest value that each query can have.
    maximum_per_query: Callable[[Any], Any] | None = None
    # Whether reporting more pairs improves it, even with arbitrary scores.
    rewards_long_lists: bool = False

    def get_bounds(self, columns: Mapping[str, Array] | None = None) -> tuple[float, float]:
        highest = replace(self, per_query=self.maximum_per_query).approximate_value(columns) if columns else None
        return self.minimum, min(self.maximum, super().get_bounds(columns)[1]) if highest is None else highest


def summarize_metrics(metrics: Iterable[Metric], columns: Mapping[str, Array], z_threshold: float) -> dict[str, Any]:
    """Return the value of each of `metrics` by name, omitting those that need a field which `columns` lack."""
    summaries = {}
    for metric in metrics:
        with suppress(NotMeasuredError):
            if metric.per_query:
                summaries[metric.name] = metric.summarise(columns, z_threshold)
    return summaries


def compute_sum3(metrics: Mapping[str, float]) -> float:
    """Return Reseek's weighted sum of the three SEPQ values in `metrics`."""
    return 2 * metrics["sepq_0.1"] + 1.5 * metrics["sepq_1"] + metrics["sepq_10"]


def _define_fraction(name: str, per_query: Any, description: str, **options: Any) -> BuiltInMetric:
    return BuiltInMetric(name, per_query, better="higher", is_share=True, description=description, **options)


def _define_count(name: str, per_query: Any, better: Any, description: str, **options: Any) -> BuiltInMetric:
    return BuiltInMetric(name, per_query, better=better, summary="sum", description=description, **options)


def _define_rank(name: str, description: str, **options: Any) -> BuiltInMetric:
    return BuiltInMetric(
        name,
        lambda q: q.adjusted_rank,
        better="lower",
        description=description,
        minimum=1,
        maximum_per_query=lambda q: 1 + 2 * (q.wrong_targets + q.wrong_outside) / (q.relatives + 1),
        rewards_long_lists=True,
        **options,
    )


def _has_confident_top_hit(q: Any, is_correct: bool) -> Array | None:
    # The margin keeps a Z of exactly the threshold from counting through a rounding error.
    return None if np.isnan(q.top_z).all() else (q.top_z > q.z_threshold + 1e-10) & (q.top_correct == is_correct)


def _define_foldseek_sensitivity(distance: int) -> BuiltInMetric:
    """Return Foldseek's sensitivity for the relatives at `distance`, an index into LEVELS."""
    # Beyond the family, Foldseek's published scorer divides by one more than the number of relatives.
    return _define_fraction(
        f"sensitivity_{LEVELS[distance]}",
        lambda q: q.found_at[:, distance] / (q.relatives_at[:, distance] + (distance > 0)),
        f"is Foldseek's sensitivity for the relatives that share the {LEVELS[distance]} and no finer level.",
        applies=lambda protocol: protocol.by_distance,
    )


CHANCE_METRIC = BuiltInMetric(
    "chance_adjusted_rank", lambda q: (q.relatives + q.wrong_targets + 1) / (q.relatives + 1), minimum=1
)
# These can be gated, but vary between runs, so they are attributes of a result and not in its `metrics`.
COST_METRICS = ("seconds", "cpu_seconds", "peak_memory_mb")
SEPQ_BITS_NOTE = "SEPQ pools bit scores here; published figures pool E-values"
METRICS = (
    _define_rank(
        "adjusted_rank",
        "is the mean rank of a query's relatives, scaled so that 1 is perfect.",
        tolerance="1%",
        label="adjusted rank",
        short_label="adj. rank",
    ),
    _define_count(
        "top_hits",
        lambda q: q.top_correct,
        "higher",
        "counts the queries whose top hit is a relative.",
        tolerance="3%",
        label="T",
    ),
    _define_fraction(
        "sensitivity",
        lambda q: q.sensitivity,
        "is the fraction of relatives above every wrong target.",
        tolerance="3%",
        short_label="sens.",
    ),
    BuiltInMetric("queries", lambda q: q.relatives > 0, summary="sum"),
    _define_count("top5_hits", lambda q: q.top5_correct, "higher", "counts the queries with a relative in the top 5."),
    _define_count(
        "top10_hits", lambda q: q.first_rank <= 10, "higher", "counts the queries with a relative in the top 10."
    ),
    _define_fraction("auc", lambda q: q.auc, "is the area under the ROC curve.", rewards_long_lists=True),
    _define_fraction("average_precision", lambda q: q.average_precision, "is the mean precision at the relatives."),
    _define_fraction(
        "reciprocal_rank", lambda q: np.nan_to_num(1 / q.first_rank), "is 1 over the rank of the best relative."
    ),
    _define_fraction("reported", lambda q: q.reported, "is the fraction of relatives that the method lists at all."),
    _define_rank("fold_balanced_adjusted_rank", "gives each fold the same weight.", summary="fold-mean"),
    CHANCE_METRIC,
    BuiltInMetric("z_correct", lambda q: _has_confident_top_hit(q, True), summary="sum"),
    BuiltInMetric("z_wrong", lambda q: _has_confident_top_hit(q, False), summary="sum"),
    _define_count(
        "unanswered",
        lambda q: ~q.answered,
        "lower",
        "counts the queries with no hit but themselves. They stay in every mean.",
    ),
    _define_fraction(
        "roc5", lambda q: q.roc5, "is the fraction of relatives above the k-th wrong target, averaged over k = 1 to 5."
    ),
    _define_fraction(
        "length_matched_auc",
        lambda q: q.length_matched_auc,
        "compares each relative only with wrong targets of its length; 0.5 is chance.",
    ),
    _define_count(
        "found_e0.001",
        lambda q: q.found_e0_001,
        "higher",
        "counts the relatives with an E-value of at most 0.001.",
        tolerance="3%",
        maximum_per_query=lambda q: q.relatives,
    ),
    *(
        _define_count(
            f"wrong_e{evalue}",
            attrgetter(f"wrong_e{evalue}".replace(".", "_")),
            "lower",
            f"counts the wrong targets with an E-value of at most {evalue}.",
        )
        for evalue in ("0.001", "0.1", "1")
    ),
    *map(_define_foldseek_sensitivity, range(len(LEVELS))),
    # These come from the pool of all pairs, not from values per query.
    *(
        _define_fraction(
            f"sepq_{rate}",
            None,
            f"is the fraction of relatives found at {rate} errors per query, with all pairs in one ranking.",
            applies=attrgetter("pooled"),
        )
        for rate in ERRORS_PER_QUERY
    ),
    BuiltInMetric(
        "sum3",
        None,
        better="higher",
        applies=attrgetter("pooled"),
        description="is 2 x sepq_0.1 + 1.5 x sepq_1 + sepq_10.",
        maximum=4.5,
    ),
    BuiltInMetric("seconds", None, better="lower"),
    BuiltInMetric("cpu_seconds", None, better="lower", short_label="CPU"),
    BuiltInMetric("peak_memory_mb", None, better="lower"),
)
BUILT_IN_METRICS = {metric.name: metric for metric in METRICS}
# The metrics that every table shows.
HEADLINE_METRICS = tuple(metric.name for metric in METRICS[:3])
