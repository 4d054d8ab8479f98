"""The result of one method on one library under one protocol."""

import statistics
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import repeat
from typing import Any

import numpy as np

from .arrays import Array
from .fields import FIELDS, Query, QueryColumns
from .labels import SCHEMES
from .metrics import COST_METRICS, DEFAULT_Z_THRESHOLD, Metric, summarize_metrics
from .subsets import OVERLAP_LEVELS


@dataclass(eq=False)
class Result:
    """What `evaluate` returns. docs/measures.md defines the measures. A notebook shows it as a table.

    Attributes
    ----------
    metrics : dict
        The summaries by name, such as ``adjusted_rank`` and ``top_hits``.
    queries : list of Query
        A record for each query that counts, in library order.
    columns : dict of arrays, each of shape (queries,)
        The same, by field. ``pandas.DataFrame(result.columns)`` makes a table of it.
    curve : dict of arrays, each of shape (points,)
        The pairs of all queries in one ranking. For each falling ``score``: the fraction of all relatives ``found``,
        ``wrong_per_query`` and ``precision``. Empty if the scores only order each query's own list.
    trusted_score : float or None
        The worst score at which 99% of the pairs that score as well are relatives.
    evalue_curve : dict of arrays, each of shape (points,)
        For each ``evalue``, the ``wrong_per_query`` at or under it. Empty for a method without E-values.
    seconds, cpu_seconds, peak_memory_mb : float or None
        What the method cost.
    repeats : list of Result
        For a method with ``repeats=``, each of its runs. The metrics are then their means, and all else is that of
        the run with the median adjusted rank.

    Examples
    --------
    >>> import pytest_foldbench as foldbench
    >>> library = foldbench.Library("toy", "qrsx", ["a.1.1.1", "a.1.1.1", "a.1.2.1", "b.1.1.1"], queries=["q"])
    >>> result = foldbench.evaluate(foldbench.hits([("q", "r", 30), ("q", "x", 20), ("q", "s", 10)]), library)
    >>> result.metrics["sensitivity"], result.queries[0].top_hit, result.trusted_score
    (0.5, 'r', 30.0)
    >>> result.curve["found"].tolist()
    [0.5, 0.5, 1.0]
    """

    library: str
    protocol: str
    fingerprint: str
    metrics: dict[str, Any]
    columns: QueryColumns
    fold_names: dict[str, str] = field(default_factory=dict)
    z_threshold: float = DEFAULT_Z_THRESHOLD
    # How the labels nest. Files of format 1 don't say.
    scheme: str | None = None
    # The metrics of ranking by length alone, if they were measured.
    control: dict[str, Any] | None = None
    # Where the scores came from: rows read, the column they were ranked by, a program's version.
    facts: dict[str, Any] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)
    curve: dict[str, Array] = field(default_factory=dict)
    trusted_score: float | None = None
    evalue_curve: dict[str, Array] = field(default_factory=dict)
    seconds: float | None = None
    cpu_seconds: float | None = None
    peak_memory_mb: float | None = None
    repeats: list[Result] = field(default_factory=list)

    @classmethod
    def from_repeats(cls, runs: Sequence[Result]) -> Result:
        """Combine the runs of a method into one result, whose metrics and costs are their means."""
        if len(runs) == 1:
            return runs[0]

        def compute_mean(values: list[Any]) -> Any:
            return None if None in values else values[0] if len(set(values)) == 1 else statistics.fmean(values)

        median_run = cls.select_median_run(runs)
        metrics = {name: compute_mean([run.metrics.get(name) for run in runs]) for name in median_run.metrics}
        costs = {name: compute_mean([getattr(run, name) for run in runs]) for name in COST_METRICS}
        return replace(median_run, metrics=metrics, repeats=list(runs), **costs)

    @staticmethod
    def select_median_run(runs: Sequence[Result]) -> Result:
        """Return the run with the median adjusted rank."""
        return sorted(runs, key=lambda run: run.metrics["adjusted_rank"])[(len(runs) - 1) // 2]

    @cached_property
    def queries(self) -> list[Query]:
        plain = self.to_lists()
        return list(map(Query, *(plain.get(name, repeat(None)) for name in FIELDS), strict=False))

    @cached_property
    def by_id(self) -> QueryColumns:
        """The columns with the queries sorted by id, which aligns them with another result's."""
        ids = self.columns["id"].tolist()
        order = np.array(sorted(range(len(ids)), key=ids.__getitem__))
        return self.columns if (np.diff(order) == 1).all() else self.columns.select_rows(order)

    @cached_property
    def metric_inputs(self) -> QueryColumns:
        """`by_id` without the Z-scores if all are NaN, as in a baseline, so that no metric is computed from those."""
        has_z_scores = not np.isnan(self.by_id.get("top_z", np.nan)).all()
        return QueryColumns({k: v for k, v in self.by_id.items() if has_z_scores or not k.startswith("top_z")})

    @cached_property
    def folds(self) -> Array:
        """The folds of the queries, sorted."""
        return np.array(sorted(set(self.columns["fold"].tolist())), dtype=object)

    @cached_property
    def fold_indices(self) -> Array:
        """For each query of `by_id`, its fold's index in `folds`."""
        indices = {fold: index for index, fold in enumerate(self.folds.tolist())}
        return np.array(list(map(indices.__getitem__, self.by_id["fold"].tolist())))

    @property
    def unseen_mask(self) -> Array:
        """For each query of `by_id`, whether a training set is declared and lacks its superfamily."""
        if "training_distance" not in self.columns:
            return np.zeros(len(self.columns["id"]), bool)
        # Flat labels have no superfamily, so a query of a known fold may well be of a known one.
        return self.by_id["training_distance"] >= OVERLAP_LEVELS.index("nothing" if self.scheme == "flat" else "fold")

    @property
    def unseen_subset(self) -> Array | None:
        """`unseen_mask`, or None if it selects all queries or none."""
        mask = self.unseen_mask
        return mask if 0 < mask.sum() < len(mask) else None

    @property
    def overlap_masks(self) -> dict[str, Array]:
        """A mask of the queries of `by_id` for each level of overlap with the training set. Empty without one."""
        distances = self.by_id.get("training_distance", np.zeros(0))
        return {name: mask for index, name in enumerate(OVERLAP_LEVELS) if (mask := distances == index).any()}

    @property
    def accuracy_by_level(self) -> dict[str, dict[str, float]]:
        """For each level of the label: the `queries` that have a target there, those whose top hit is `right`
        there, and that as the `accuracy`. Empty under a protocol that leaves targets out."""
        if "top_levels" not in self.columns or self.scheme not in SCHEMES:
            return {}
        levels = {}
        for depth, name in enumerate(SCHEMES[self.scheme].level_names, 1):
            right = int((self.columns["top_levels"] >= depth).sum())
            if queries := int((self.columns["best_levels"] >= depth).sum()):
                levels[name] = {"queries": queries, "right": right, "accuracy": right / queries}
        return levels

    @property
    def runs(self) -> list[Result]:
        """Its repeats, or else itself."""
        return self.repeats or [self]

    def get_value(self, name: str) -> Any:
        """Return a metric or a cost, or None if it wasn't measured."""
        return getattr(self, name) if name in COST_METRICS else self.metrics.get(name)

    def get_sd(self, name: str) -> float:
        """Return the standard deviation of a metric over the repeats, or 0 for a single run."""
        values = [run.get_value(name) for run in self.repeats]
        return statistics.stdev(values) if values and None not in values else 0.0

    def get_query_values(self, metric: Metric) -> Array | None:
        """Return the metric's value for each query of `by_id`, averaged over the repeats, if it has such values."""
        values = [metric.compute_values(run.metric_inputs, self.z_threshold) for run in self.runs]
        known = [column for column in values if column is not None and np.isfinite(column).all()]
        return np.mean(known, axis=0, dtype=float) if len(known) == len(values) else None

    def select_queries(self, mask: Array, metrics: Mapping[str, Metric]) -> Result:
        """Return the result for the queries of `by_id` that `mask` selects, without the metrics that pool all pairs."""
        runs = []
        for run in self.runs:
            measured = {name: metric for name, metric in metrics.items() if name in run.metrics and metric.per_query}
            summaries = summarize_metrics(measured.values(), run.metric_inputs.select_rows(mask), run.z_threshold)
            subset = Result(
                library=run.library,
                protocol=run.protocol,
                fingerprint=run.fingerprint,
                metrics=dict.fromkeys(measured) | summaries,
                columns=run.by_id.select_rows(mask),
                fold_names=run.fold_names,
                z_threshold=run.z_threshold,
                scheme=run.scheme,
            )
            runs.append(subset)
        return Result.from_repeats(runs)

    def to_lists(self) -> dict[str, list[Any]]:
        """Return the measured fields as lists of built-in types, with None for a missing number."""
        return {declared.name: declared.to_list(self.columns[declared.name]) for declared in self.columns.fields}

    def format_fold(self, fold: str) -> str:
        """Return the fold with its name, if the library has one for it."""
        return f"{fold} ({self.fold_names[fold]})" if fold in self.fold_names else fold

    def __repr__(self) -> str:
        return f"<Result {self.library}, {self.protocol}: {self.metrics}>"

    def _repr_html_(self) -> str:
        from ..api.comparison import render_result_html

        return render_result_html(self)
