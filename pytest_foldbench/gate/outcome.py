"""The records that baselines and reports are made of: `Entry`, and `Outcome`, which adds the comparison."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Literal

from ..core.metrics import BUILT_IN_METRICS, Metric
from ..core.result import Result
from .breakdown import Breakdown, compute_breakdown
from .changes import Change, ChangedQueries

Status = Literal[
    "ok",
    "improved",
    "updated",
    "measured",
    "skipped",
    "regressed",
    "changed",
    "no-baseline",
    "not-comparable",
    "stale",
    "not-reached",
    "error",
]


@dataclass(frozen=True, eq=False)
class Entry:
    """A result with its method's name and settings. A baseline holds one, and a report several."""

    method: str
    library: str
    protocol: str
    status: Status = "measured"
    # Why the build fails. Empty if it passes, which `skipped`, `stale` and `improved` may or may not.
    failures: list[str] = field(default_factory=list)
    result: Result | None = None
    # The tolerances that the user stated. `in_force` adds the defaults, and is empty if nothing was gated.
    tolerances: dict[str, Any] = field(default_factory=dict)
    in_force: dict[str, Any] = field(default_factory=dict)
    limits: dict[str, int | float] = field(default_factory=dict)
    # The method's file, relative to the rootdir.
    defined_in: str | None = None
    optional: bool = False
    notes: list[str] = field(default_factory=list)
    # Whether an update would record the result or, if there is none, remove the baseline as stale.
    is_recordable: bool = False

    @property
    def key(self) -> tuple[str, str, str]:
        return self.library, self.protocol, self.method


@dataclass(frozen=True, eq=False)
class Outcome(Entry):
    """An entry with its comparison to the baseline, as `decide_outcome` returns it."""

    baseline: Result | None = None
    # The registry's metrics, for reports.
    metric_definitions: Mapping[str, Metric] = field(default_factory=lambda: BUILT_IN_METRICS)
    changes: list[Change] = field(default_factory=list)
    changed_queries: ChangedQueries | None = None
    # Unlike notes, these are printed even for a passing run.
    warnings: list[str] = field(default_factory=list)
    # Pairs of a purpose and a shell command that the user could run next.
    commands: list[tuple[str, str]] = field(default_factory=list)

    @property
    def has_changed(self) -> bool:
        return any(change.now != change.before for change in self.changes)

    @property
    def is_worse(self) -> bool:
        """Whether a metric is worse than the gate allows. An update can still record the result."""
        return any(change.verdict == "worse" for change in self.changes)

    @cached_property
    def breakdown(self) -> Breakdown | None:
        """Where the change from the baseline is, or None without a result and a baseline."""
        if not (self.result and self.baseline):
            return None
        worse_metrics = (change.metric for change in self.changes if change.verdict == "worse")
        # An xdist controller collects nothing, so it lacks the metrics of a conftest.py in a subdirectory.
        metric = next((name for name in worse_metrics if name in self.metric_definitions), "adjusted_rank")
        return compute_breakdown(self.baseline, self.result, self.metric_definitions[metric], has_failed=self.is_worse)
