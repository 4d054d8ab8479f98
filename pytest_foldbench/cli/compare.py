"""`foldbench compare`: apply the gate to stored results."""

from argparse import Namespace
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Any

from ..core.exceptions import FoldbenchError
from ..core.messages import escape_controls, format_names
from ..core.metrics import COST_METRICS
from ..gate.changes import is_comparable
from ..gate.decision import BaselineFile, Event, EventKind, Facts, Policy, assess_entry, decide_outcome
from ..gate.outcome import Entry, Outcome
from ..gate.thresholds import OFF, ThresholdResolver, list_gated_metrics, parse_tolerance_lines
from ..io.outputs import validate_output_paths
from ..io.storage.result_sets import ResultSet, load_result_set, load_result_sets
from ..registry import get_active_registry
from ..reports import terminal
from ..reports.report import Report, validate_report_paths

# By library, protocol and method.
type Entries = Mapping[tuple[str, str, str], Entry]

# The event behind a reported status, if the method was not measured. Any other status stands for an exception.
_EVENT_BY_STATUS = {"not-reached": EventKind.NOT_COLLECTED, "stale": EventKind.REMOVED_OR_MOVED}
_REMOVAL = Event(EventKind.REMOVED, "it is in OLD but not in NEW. If it was removed on purpose, add --allow-removed")


def run_command(options: Namespace) -> int:
    """Return 1 if NEW fails the gate against OLD, or the end of a range against its start."""
    validate_report_paths(options.report)
    validate_output_paths(options.report, [options.old, options.new])
    policy = Policy(get_active_registry().metrics, allows_removed=options.allow_removed)
    # As is usual for options, the last one for a key wins.
    tolerances = dict(item for line in options.tolerance for item in parse_tolerance_lines([line]).items())
    comparer = _Comparer(policy, tolerances, options.exact)
    if options.new is None:
        history = load_result_sets(options.old, include_start=True, drop_cost_limits=True)
        if len(history) < 2:
            raise FoldbenchError("give OLD and NEW, or one git range A..B in which the baselines changed")
        for line in _describe_commits(comparer, history):
            print(escape_controls(line))
        old, new = history[0], history[-1]
    else:
        # A baseline stores no cost, and the update that wrote it has checked its cost limits.
        old, new = load_result_set(options.old), load_result_set(options.new, drop_cost_limits=True)
    report = Report(comparer.compare_entries(old.entries, new.entries), new.problems)
    report.write_files(options.report)
    lines = terminal.render_report(report, options.verbose)
    print(*lines, *map(escape_controls, report.problems), report.verdict, sep="\n")
    return int(report.has_failed)


def _describe_commits(comparer: _Comparer, history: list[ResultSet]) -> Iterator[str]:
    """Yield a line for each commit and each method whose baseline it changed."""
    for previous, commit in pairwise(history):
        try:
            outcomes = comparer.compare_entries(previous.entries, commit.entries)
        except FoldbenchError as error:
            yield f"{commit.name}: {error}"
            continue
        for outcome in outcomes:
            counts = outcome.changed_queries
            if counts is None or counts.total or outcome.failures:
                details = f" ({counts.worse} queries worse, {counts.better} better)" if counts else ""
                yield f"{commit.name} {'/'.join(outcome.key)}: {outcome.status}{details}"


@dataclass(frozen=True)
class _Comparer:
    """Applies one policy and the command's options to pairs of stored result sets."""

    policy: Policy
    # Those of --tolerance.
    tolerances: Mapping[str, str]
    is_exact: bool

    def compare_entries(self, old: Entries, new: Entries) -> list[Outcome]:
        """Return an outcome for each entry of `new`, and for each result that only `old` has."""
        paired = _pair_entries(old, new)
        measured_keys = {key for key, entry in paired.items() if entry.result}
        if not measured_keys & new.keys():
            old_names = format_names("/".join(key) for key, entry in old.items() if entry.result) or "none"
            raise FoldbenchError(
                f"no result is in both: OLD has {old_names}, and NEW has {format_names(map('/'.join, new))}. "
                "Results are paired by library, protocol and method"
            )
        keys = [*old, *new]
        resolver = ThresholdResolver({key[0] for key in keys}, {key[1] for key in keys}, self.policy.metrics)
        resolver.validate_keys_match(
            {key: value for key, value in self.tolerances.items() if value.lower() != OFF},
            [(*key[:2], [*entry.result.metrics, *COST_METRICS]) for key, entry in new.items() if entry.result],
        )
        unknown_metrics = {
            name
            for entry in (*old.values(), *new.values())
            for name in (*entry.tolerances, *entry.limits, *(entry.result.metrics if entry.result else ()))
        } - self.policy.metrics.keys()
        all_facts = [
            self._assess_pair(paired.get(key), entry, resolver, unknown_metrics)
            if entry.result and entry.status != "error"
            else _restore_facts(entry, is_in_old=key in measured_keys)
            for key, entry in new.items()
        ]
        for library, protocol, method in sorted(measured_keys - new.keys()):
            all_facts.append(Facts(Entry(method, library, protocol), events=(_REMOVAL,)))
        return [decide_outcome(facts, self.policy) for facts in all_facts]

    def _assess_pair(
        self, old: Entry | None, new: Entry, resolver: ThresholdResolver, unknown_metrics: set[str]
    ) -> Facts:
        """Return the facts of the measured entry `new`, checked against `old` if that has a result."""
        assert new.result
        tolerance_layers, limits = self._merge_thresholds(old, new, unknown_metrics)
        baseline = old.result if old else None
        if old and baseline and not is_comparable(baseline, new.result):
            raise FoldbenchError(
                f"{'/'.join(old.key)} and {'/'.join(new.key)} are not comparable: they come from different "
                "libraries or protocols. Measure both on the same one"
            )
        if self.is_exact and (new.result.repeats or (baseline and baseline.repeats)):
            raise FoldbenchError(f"--exact is for deterministic methods, but {'/'.join(new.key)} has repeats. Omit it")
        notes = []
        if baseline is None:
            notes.append("OLD has no measure of it" if old else "not in OLD")
        elif old and old.method != new.method:
            notes.append(f"the baseline is {old.method}")
        tolerances = resolver.resolve_tolerances(tolerance_layers, new.library, new.protocol)
        limits = resolver.resolve_limits(limits, new.library, new.protocol)
        entry = Entry(
            new.method, new.library, new.protocol, result=new.result, tolerances=tolerances, limits=limits, notes=notes
        )
        # Of the metrics that OLD gated, `_merge_thresholds` has settled those that no plugin defines.
        gated_before = {k: v for k, v in old.in_force.items() if k not in unknown_metrics} if old else {}
        baselines = [replace(old, in_force=gated_before)] if old and baseline else []
        return Facts(entry, assessment=assess_entry(entry, baselines, self.policy, self.is_exact))

    def _merge_thresholds(
        self, old: Entry | None, new: Entry, unknown_metrics: set[str]
    ) -> tuple[list[dict[str, Any]], dict[str, Any]]:
        """Return the layers of tolerances, each overriding the one before, and the limits.

        Raises if they gate one of `unknown_metrics`, which are stored but defined by no installed plugin.
        """
        # OLD's settings apply only where NEW has none, not even a default. `foldbench score` sets no thresholds.
        inherited = {name: value for name, value in old.tolerances.items() if name not in new.in_force} if old else {}
        layers = [inherited | new.tolerances, dict(self.tolerances)]
        limits = old.limits if old and not new.in_force else new.limits
        waived = {name for name, value in self.tolerances.items() if value.lower() == OFF}
        gated = {*list_gated_metrics((old.in_force if old else {}) | new.in_force), *limits, *self.tolerances}
        if undefined := sorted((gated & unknown_metrics) - waived):
            raise FoldbenchError(
                f"{'/'.join(new.key)} gates the metric {undefined[0]!r}, which no installed plugin adds. Install it "
                f"(a conftest.py doesn't count here), or disable the metric with --tolerance {undefined[0]}=off"
            )

        def remove_unknown(thresholds: Mapping[str, Any]) -> dict[str, Any]:
            return {name: value for name, value in thresholds.items() if name not in unknown_metrics}

        return list(map(remove_unknown, layers)), remove_unknown(limits)


def _pair_entries(old: Entries, new: Entries) -> Entries:
    """Return `old` under the keys of `new`, if each side has only one entry or only one method."""
    if len(old) == len(new) == 1:
        return dict(zip(new, old.values(), strict=True))
    old_methods, new_methods = ({method for _, _, method in entries} for entries in (old, new))
    if len(old_methods) == len(new_methods) == 1:
        return {(library, protocol, min(new_methods)): entry for (library, protocol, _), entry in old.items()}
    return old


def _restore_facts(entry: Entry, is_in_old: bool) -> Facts:
    """Return the facts of a method that NEW did not measure, or that ended with an error."""
    if entry.status == "skipped":
        reason = "; ".join(note.removeprefix("skipped: ") for note in entry.notes) or "in NEW"
        baseline = BaselineFile("OLD", exists=is_in_old or bool(entry.failures))
        return Facts(replace(entry, notes=[]), baseline).with_event(EventKind.SKIPPED, reason)
    messages = entry.failures or (["it is in OLD but was not measured in NEW"] if is_in_old else [])
    kind = _EVENT_BY_STATUS.get(entry.status, EventKind.RAISED)
    return Facts(entry, events=tuple(Event(kind, message) for message in messages))
