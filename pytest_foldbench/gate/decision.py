"""The decision: from recorded facts and a policy to an outcome, for pytest, `foldbench compare` and `accept`.

Callers only record what happened. `decide_outcome` is the one function that sets a status. It is pure and cheap, so a
caller that learns of a later event, such as a failed teardown, adds it to the facts and decides again.
"""

from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, replace
from enum import Enum, auto
from functools import partial
from typing import NamedTuple

from ..core.metrics import Metric
from .assessment import Assessment, FindingKind, assess_result
from .outcome import Entry, Outcome, Status
from .thresholds import list_gated_metrics


class EventKind(Enum):
    """What happened to a method on one library under one protocol, apart from being measured."""

    RAISED = auto()  # in set-up, scoring or reading the baseline
    SKIPPED = auto()
    TEARDOWN_FAILED = auto()  # a fixture that it used raised, possibly during a later item
    CRASHED = auto()  # its process died, or its item never finished
    INTERRUPTED = auto()  # the run was interrupted during its item
    NOT_COLLECTED = auto()  # it has a baseline and no item, and the user didn't deselect it
    REMOVED = auto()  # it has a baseline, and no longer exists
    REMOVED_OR_MOVED = auto()  # the same, but it may live on in another file or under a name that isn't recorded
    OTHER_PROTOCOL_FAILED = auto()  # a method is recorded under all of its protocols or under none
    RUN_ABORTED = auto()  # the run as a whole was interrupted, which the caller reports as a failure of its own
    WRITE_FAILED = auto()  # the update could not write the baselines


@dataclass(frozen=True)
class Event:
    kind: EventKind
    message: str = ""


@dataclass(frozen=True)
class BaselineFile:
    """The state of the file that holds, or would hold, a method's baseline."""

    path: str
    exists: bool = True
    # Why it can't be parsed.
    damage: str | None = None
    # For a damaged file in an update: the committed versions, such as HEAD, that were compared with instead.
    committed_versions: tuple[str, ...] = ()
    # The declaration that it records, if it was read.
    method: str | None = None
    defined_in: str | None = None
    is_optional: bool = False


@dataclass(frozen=True, eq=False)
class Facts:
    """All that is known about one method on one library under one protocol."""

    # Its names, thresholds and notes, and its result if it was measured. The entry's own status is not read.
    entry: Entry
    # None if the caller requires no baseline, as `compare` doesn't for a new method.
    baseline: BaselineFile | None = None
    # The result, checked against the thresholds and the baseline.
    assessment: Assessment | None = None
    events: tuple[Event, ...] = ()
    # Pairs of a purpose and a shell command that the user could run next.
    commands: tuple[tuple[str, str], ...] = ()
    # For a removed method: the missing baseline files of the methods that it may have been renamed to.
    successor_paths: tuple[str, ...] = ()

    def with_event(self, kind: EventKind, message: str = "") -> Facts:
        return replace(self, events=(*self.events, Event(kind, message)))


@dataclass(frozen=True)
class Policy:
    """What the user asked of the run."""

    # The registry's metrics, which the outcome passes on to reports.
    metrics: Mapping[str, Metric]
    is_update: bool = False
    # Fail an improvement until it is recorded.
    has_ratchet: bool = False
    allows_removed: bool = False


class _Failure(NamedTuple):
    cause: EventKind | FindingKind | _BaselineFault
    message: str


class _BaselineFault(Enum):
    """A cause of failure that lies in the baseline file, and not in an event or the result."""

    MISSING = auto()
    DAMAGED = auto()
    STILL_OPTIONAL = auto()
    GAIN_NOT_RECORDED = auto()


# Every cause of a failure with its status. Events precede all other causes, in this order.
_STATUS_BY_CAUSE: dict[EventKind | FindingKind | _BaselineFault, Status] = {
    EventKind.RAISED: "error",
    EventKind.TEARDOWN_FAILED: "error",
    EventKind.CRASHED: "error",
    EventKind.WRITE_FAILED: "error",
    EventKind.OTHER_PROTOCOL_FAILED: "error",
    EventKind.SKIPPED: "skipped",
    EventKind.INTERRUPTED: "not-reached",
    EventKind.NOT_COLLECTED: "not-reached",
    EventKind.REMOVED_OR_MOVED: "stale",
    EventKind.REMOVED: "stale",
    FindingKind.INVALID_THRESHOLD: "error",
    FindingKind.LIMIT: "regressed",
    FindingKind.UNRECORDABLE: "error",
    FindingKind.INCOMPARABLE: "not-comparable",
    FindingKind.REGRESSION: "regressed",
    FindingKind.CHANGED: "changed",
    _BaselineFault.MISSING: "no-baseline",
    _BaselineFault.DAMAGED: "error",
    _BaselineFault.STILL_OPTIONAL: "not-comparable",
    _BaselineFault.GAIN_NOT_RECORDED: "improved",
}
# pytest doesn't report these under the method's own item, so the summary repeats them as notes.
_LATE_EVENTS = (EventKind.TEARDOWN_FAILED, EventKind.CRASHED, EventKind.INTERRUPTED)


def assess_entry(entry: Entry, baselines: Collection[Entry], policy: Policy, is_exact: bool = False) -> Assessment:
    """Check a measured entry against each of `baselines`, and return the assessment with the most regressions.

    `baselines` is empty for a new method, and has one entry for each parent after a merge conflict.
    """
    assert entry.result
    assess = partial(
        assess_result, result=entry.result, metrics=policy.metrics, tolerances=entry.tolerances, limits=entry.limits
    )
    assessments = [
        assess(baseline.result, gated_before=list_gated_metrics(baseline.in_force), exact=is_exact)
        for baseline in baselines
    ]
    if not assessments:
        return assess(None)
    worst = max(assessments, key=lambda item: sum(finding.kind is FindingKind.REGRESSION for finding in item.findings))
    # After an update, the notes must describe the new baseline and not the one that it replaces.
    return replace(worst, notes=assess(None).notes) if policy.is_update and worst.is_recordable else worst


def decide_outcome(facts: Facts, policy: Policy) -> Outcome:
    """Return the status, the failures, and whether an update may record the result or remove the baseline.

    The outcome fails the build if it has failures, and the first of them gives its status.
    """
    entry, assessment = facts.entry, facts.assessment
    kinds = {event.kind for event in facts.events}
    is_valid = assessment.is_recordable if assessment else EventKind.REMOVED in kinds
    # Any event prevents recording, except for the removal that is to be recorded.
    is_recordable = is_valid and kinds <= {EventKind.REMOVED}
    # An update accepts the differences from the baseline, even if a later event keeps it from being written.
    accepts_changes = policy.is_update and is_valid and EventKind.SKIPPED not in kinds

    failures = list(_find_event_failures(facts, policy, accepts_changes))
    has_event_failure = bool(failures)
    if assessment and not accepts_changes:
        failures += _find_result_failures(facts, assessment, policy)

    status: Status
    if failures:
        is_cut_short = failures[0].cause is EventKind.INTERRUPTED and entry.result is not None
        status = "error" if is_cut_short else _STATUS_BY_CAUSE[failures[0].cause]
    elif EventKind.SKIPPED in kinds:
        status = "skipped"
    elif policy.is_update and is_recordable:
        status = "updated"
    elif EventKind.REMOVED in kinds:
        status = "stale"
    elif assessment and assessment.baseline and not policy.is_update:
        status = "improved" if assessment.is_improved else "ok"
    else:
        status = "measured"

    # A command that was offered for a measured result is obsolete once that result has become an error.
    keeps_commands = not (accepts_changes or (assessment and has_event_failure))
    return Outcome(
        entry.method,
        entry.library,
        entry.protocol,
        status,
        [failure.message for failure in failures],
        entry.result,
        tolerances=entry.tolerances,
        in_force=dict(assessment.in_force) if assessment else entry.in_force,
        limits=entry.limits,
        defined_in=entry.defined_in,
        optional=entry.optional,
        notes=list(_collect_notes(facts, policy, accepts_changes)),
        is_recordable=is_recordable,
        baseline=assessment.baseline if assessment else None,
        metric_definitions=policy.metrics,
        changes=list(assessment.changes) if assessment else [],
        changed_queries=assessment.changed_queries if assessment else None,
        warnings=list(_collect_warnings(facts, is_updated=status == "updated")),
        commands=list(facts.commands) if keeps_commands else [],
    )


def _find_event_failures(facts: Facts, policy: Policy, accepts_changes: bool) -> Iterator[_Failure]:
    """Yield a failure for each event that `policy` doesn't allow, in order of precedence."""
    precedence = list(_STATUS_BY_CAUSE)
    events = [event for event in dict.fromkeys(facts.events) if event.kind in _STATUS_BY_CAUSE]
    for event in sorted(events, key=lambda event: precedence.index(event.kind)):
        match event.kind:
            case EventKind.SKIPPED:
                if not _is_skip_allowed(facts):
                    yield _Failure(
                        event.kind,
                        f"it has a baseline but was skipped ({event.message}). "
                        "Make it run, deselect it, or declare it optional=True and update it where it runs",
                    )
            case EventKind.REMOVED:
                if not (accepts_changes or policy.allows_removed):
                    yield _Failure(event.kind, event.message)
            case EventKind.OTHER_PROTOCOL_FAILED:
                if accepts_changes:
                    yield _Failure(event.kind, "not recorded, since the method failed under another protocol")
            case _:
                yield _Failure(event.kind, event.message)


def _is_skip_allowed(facts: Facts) -> bool:
    return facts.entry.optional or not (facts.baseline and facts.baseline.exists)


def _find_result_failures(facts: Facts, assessment: Assessment, policy: Policy) -> list[_Failure]:
    """Return the failures of a measured result: its findings, and any fault of its baseline file."""
    failures = [_Failure(finding.kind, finding.message) for finding in assessment.findings]
    baseline = facts.baseline
    if policy.is_update:
        return failures
    if baseline and not baseline.exists:
        # Without a baseline, any comparison was with a guessed predecessor, which must not give the status.
        index = 0 if assessment.is_recordable else len(failures)
        failures.insert(index, _Failure(_BaselineFault.MISSING, f"there is no baseline at {baseline.path}"))
    elif baseline and baseline.damage:
        failures.append(_Failure(_BaselineFault.DAMAGED, f"{baseline.damage}. An update repairs it"))
    elif baseline and baseline.is_optional and not facts.entry.optional:
        # If its whole module is skipped later, only the baseline says whether the method is optional.
        failures.append(_Failure(_BaselineFault.STILL_OPTIONAL, "the baseline still says that the method is optional"))
    elif policy.has_ratchet and assessment.is_improved:
        message = "foldbench_ratchet is on, so the gain must be recorded"
        failures.append(_Failure(_BaselineFault.GAIN_NOT_RECORDED, message))
    return failures


def _collect_warnings(facts: Facts, is_updated: bool) -> Iterator[str]:
    """Yield what is printed even for a passing run, such as the findings that an update accepts."""
    if facts.assessment is None:
        return
    if is_updated and facts.baseline and facts.baseline.damage:
        if versions := " and ".join(facts.baseline.committed_versions):
            yield f"its baseline was damaged, so it was compared with the committed one in {versions}"
        else:
            yield "its baseline was damaged and git has no intact version, so nothing was compared"
    if is_updated:
        yield from (f"accepted: {finding.message}" for finding in facts.assessment.findings)
    yield from facts.assessment.warnings


def _collect_notes(facts: Facts, policy: Policy, accepts_changes: bool) -> Iterator[str]:
    """Yield the details for verbose output and reports."""
    entry, baseline = facts.entry, facts.baseline
    for event in facts.events:
        if event.kind in _LATE_EVENTS:
            yield event.message
        elif event.kind is EventKind.SKIPPED and _is_skip_allowed(facts):
            yield f"skipped: {event.message}"
    if accepts_changes and any(event.kind is not EventKind.REMOVED for event in facts.events):
        yield "the baseline was not updated"
        return
    if accepts_changes:
        yield from (f"{event.message}; the stale baseline is removed" for event in facts.events)
    yield from entry.notes
    yield from facts.assessment.notes if facts.assessment else ()
    if facts.assessment and baseline and baseline.method and not policy.is_update:
        if baseline.method != entry.method:
            yield f"it was renamed from {baseline.method}; an update records that"
        elif baseline.defined_in != entry.defined_in:
            yield f"it has moved from {baseline.defined_in}; an update records that"
        elif entry.optional and not baseline.is_optional:
            yield "it has become optional; an update records that"
