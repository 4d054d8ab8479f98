"""The decision: a table of facts with the statuses that they must give, and properties over sequences of events."""

import ast
from dataclasses import FrozenInstanceError, replace
from typing import get_args

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import pytest_foldbench as foldbench
from pytest_foldbench.core.metrics import BUILT_IN_METRICS
from pytest_foldbench.gate.assessment import Assessment, Finding, FindingKind
from pytest_foldbench.gate.changes import Change
from pytest_foldbench.gate.decision import BaselineFile, Event, EventKind, Facts, Policy, decide_outcome
from pytest_foldbench.gate.outcome import Entry, Status
from pytest_foldbench.reports.report import Report

from support import HITS, ROOT, make_tiny_library

RESULT = foldbench.evaluate(foldbench.hits(HITS, lower_is_better=False), make_tiny_library())
GATE, UPDATE = Policy(BUILT_IN_METRICS), Policy(BUILT_IN_METRICS, is_update=True)
RATCHET, ALLOW_REMOVED = Policy(BUILT_IN_METRICS, has_ratchet=True), Policy(BUILT_IN_METRICS, allows_removed=True)
PRESENT = BaselineFile("m.json", method="m", defined_in="test_m.py")
MISSING, DAMAGED = BaselineFile("m.json", exists=False), BaselineFile("m.json", damage="m.json is damaged")
OPTIONAL = replace(PRESENT, is_optional=True)
COMMANDS = (("To accept the change", "pytest --foldbench-update"),)


def create_facts(*kinds, baseline=PRESENT, optional=False):
    """The facts of a method without a result."""
    entry = Entry("m", "tiny", "fold", defined_in="test_m.py", optional=optional)
    return Facts(entry, baseline, events=tuple(Event(kind, kind.name) for kind in kinds), commands=COMMANDS)


def create_measured(*kinds, baseline=PRESENT, is_compared=None, is_better=False, optional=False):
    """The facts of a measured method. `kinds` are those of its findings and of its events."""
    facts = create_facts(*(kind for kind in kinds if isinstance(kind, EventKind)), baseline=baseline, optional=optional)
    is_compared = bool(baseline and baseline.method) if is_compared is None else is_compared
    assessment = Assessment(
        {},
        baseline=RESULT if is_compared else None,
        changes=(Change("top_hits", 1, 2, verdict="better"),) if is_better else (),
        findings=tuple(Finding(kind, kind.name) for kind in kinds if isinstance(kind, FindingKind)),
    )
    return replace(facts, entry=replace(facts.entry, result=RESULT), assessment=assessment)


def format_status(outcome):
    """In upper case if the outcome fails the build, as the terminal shows it."""
    return outcome.status.upper() if outcome.failures else outcome.status


E, F = EventKind, FindingKind
# The facts, their status in a gate run and in an update, and whether `accept` may record them.
TABLE = {
    "unchanged": (create_measured(), "ok", "updated", True),
    "better": (create_measured(is_better=True), "improved", "updated", True),
    "worse": (create_measured(F.REGRESSION), "REGRESSED", "updated", True),
    "worse and better": (create_measured(F.REGRESSION, is_better=True), "REGRESSED", "updated", True),
    "changed": (create_measured(F.CHANGED, is_better=True), "CHANGED", "updated", True),
    "worse and changed": (create_measured(F.REGRESSION, F.CHANGED), "REGRESSED", "updated", True),
    "other library": (create_measured(F.INCOMPARABLE, is_compared=False), "NOT-COMPARABLE", "updated", True),
    "past a limit": (create_measured(F.LIMIT), "REGRESSED", "REGRESSED", False),
    "invalid threshold": (create_measured(F.INVALID_THRESHOLD, F.REGRESSION), "ERROR", "ERROR", False),
    "a repeat at chance": (create_measured(F.UNRECORDABLE), "ERROR", "ERROR", False),
    "no baseline required": (create_measured(baseline=None), "measured", "updated", True),
    "no baseline": (create_measured(baseline=MISSING), "NO-BASELINE", "updated", True),
    "no baseline, optional": (create_measured(baseline=MISSING, optional=True), "NO-BASELINE", "updated", True),
    "no baseline, past a limit": (create_measured(F.LIMIT, baseline=MISSING), "REGRESSED", "REGRESSED", False),
    "worse than its predecessor": (
        create_measured(F.REGRESSION, baseline=MISSING, is_compared=True),
        *("NO-BASELINE", "updated", True),
    ),
    "damaged baseline": (create_measured(baseline=DAMAGED), "ERROR", "updated", True),
    "no longer optional": (create_measured(baseline=OPTIONAL), "NOT-COMPARABLE", "updated", True),
    "no longer optional, worse": (create_measured(F.REGRESSION, baseline=OPTIONAL), "REGRESSED", "updated", True),
    "newly optional": (create_measured(optional=True), "ok", "updated", True),
    "optional, worse": (create_measured(F.REGRESSION, baseline=OPTIONAL, optional=True), "REGRESSED", "updated", True),
    "raised": (create_facts(E.RAISED), "ERROR", "ERROR", False),
    "raised, optional": (create_facts(E.RAISED, optional=True), "ERROR", "ERROR", False),
    "raised, no baseline": (create_facts(E.RAISED, baseline=MISSING), "ERROR", "ERROR", False),
    "skipped": (create_facts(E.SKIPPED), "SKIPPED", "SKIPPED", False),
    "skipped, damaged baseline": (create_facts(E.SKIPPED, baseline=DAMAGED), "SKIPPED", "SKIPPED", False),
    "skipped, optional": (create_facts(E.SKIPPED, optional=True), "skipped", "skipped", False),
    "skipped, no baseline": (create_facts(E.SKIPPED, baseline=MISSING), "skipped", "skipped", False),
    "skipped, then raised": (create_facts(E.SKIPPED, E.RAISED, optional=True), "ERROR", "ERROR", False),
    "teardown failed": (create_measured(E.TEARDOWN_FAILED), "ERROR", "ERROR", False),
    "worse, teardown failed": (create_measured(F.REGRESSION, E.TEARDOWN_FAILED), "ERROR", "ERROR", False),
    "crashed": (create_facts(E.CRASHED), "ERROR", "ERROR", False),
    "crashed in teardown": (create_measured(E.CRASHED), "ERROR", "ERROR", False),
    "interrupted": (create_facts(E.INTERRUPTED, E.RUN_ABORTED), "NOT-REACHED", "NOT-REACHED", False),
    "interrupted in teardown": (create_measured(E.INTERRUPTED, E.RUN_ABORTED), "ERROR", "ERROR", False),
    "finished before an interruption": (create_measured(E.RUN_ABORTED), "ok", "measured", False),
    "worse before an interruption": (create_measured(F.REGRESSION, E.RUN_ABORTED), "REGRESSED", "measured", False),
    "failed under another protocol": (create_measured(E.OTHER_PROTOCOL_FAILED), "ok", "ERROR", False),
    "write failed": (create_measured(E.WRITE_FAILED), "ERROR", "ERROR", False),
    "not collected": (create_facts(E.NOT_COLLECTED), "NOT-REACHED", "NOT-REACHED", False),
    "removed": (create_facts(E.REMOVED), "STALE", "updated", True),
    "removed, optional": (create_facts(E.REMOVED, optional=True), "STALE", "updated", True),
    "removed before an interruption": (create_facts(E.REMOVED, E.RUN_ABORTED), "STALE", "stale", False),
    "removed, write failed": (create_facts(E.REMOVED, E.WRITE_FAILED), "ERROR", "ERROR", False),
    "removed or moved": (create_facts(E.REMOVED_OR_MOVED), "STALE", "STALE", False),
}


@pytest.mark.parametrize(("facts", "gate_status", "update_status", "is_recordable"), TABLE.values(), ids=TABLE)
def test_facts_give_status(facts, gate_status, update_status, is_recordable):
    outcomes = [decide_outcome(facts, policy) for policy in (GATE, UPDATE)]
    assert list(map(format_status, outcomes)) == [gate_status, update_status]
    assert [outcome.is_recordable for outcome in outcomes] == [is_recordable] * 2


def test_table_covers_every_kind_and_status():
    all_facts = [row[0] for row in TABLE.values()]
    assert {event.kind for facts in all_facts for event in facts.events} == set(EventKind)
    assert {item.kind for facts in all_facts if facts.assessment for item in facts.assessment.findings} == set(F)
    assert {status.lower() for row in TABLE.values() for status in row[1:3]} == set(get_args(Status))


@pytest.mark.parametrize(
    ("name", "policy", "expected"),
    [
        ("better", RATCHET, "IMPROVED"),
        ("better", replace(RATCHET, is_update=True), "updated"),
        ("unchanged", RATCHET, "ok"),
        ("removed", ALLOW_REMOVED, "stale"),
        ("removed or moved", ALLOW_REMOVED, "STALE"),
        ("not collected", ALLOW_REMOVED, "NOT-REACHED"),
    ],
)
def test_policy_gives_status(name, policy, expected):
    assert format_status(decide_outcome(TABLE[name][0], policy)) == expected


@pytest.mark.parametrize(
    ("facts", "policy", "expected"),
    [
        (create_measured(), GATE, []),
        (create_measured(optional=True), GATE, ["it has become optional; an update records that"]),
        (create_measured(optional=True), UPDATE, []),
        (create_measured(baseline=replace(PRESENT, method="n")), GATE, ["it was renamed from n"]),
        (create_measured(baseline=replace(PRESENT, defined_in="a.py")), GATE, ["it has moved from a.py"]),
        (create_measured(E.RUN_ABORTED), UPDATE, ["the baseline was not updated"]),
        (create_measured(E.TEARDOWN_FAILED), GATE, ["TEARDOWN_FAILED"]),
        (create_facts(E.SKIPPED, optional=True), GATE, ["skipped: SKIPPED"]),
        (create_facts(E.REMOVED), UPDATE, ["REMOVED; the stale baseline is removed"]),
    ],
)
def test_facts_give_notes(facts, policy, expected):
    notes = decide_outcome(facts, policy).notes
    assert all(note.startswith(prefix) for note, prefix in zip(notes, expected, strict=True))


def test_late_error_drops_suggested_commands():
    facts = create_measured(F.REGRESSION)
    assert decide_outcome(facts, GATE).commands == list(COMMANDS)
    assert decide_outcome(facts.with_event(E.TEARDOWN_FAILED), GATE).commands == []


def test_outcome_is_frozen():
    with pytest.raises(FrozenInstanceError):
        decide_outcome(create_measured(F.REGRESSION), GATE).status = "ok"


def test_only_decide_outcome_creates_outcomes_with_a_status():
    """An outcome is frozen, so a status can only be passed to the constructor or to `replace`."""
    modules = set()
    for path in (ROOT / "pytest_foldbench").rglob("*.py"):
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.Call) and (name := ast.unparse(node.func)) in ("Outcome", "replace"):
                has_keyword = any(keyword.arg == "status" for keyword in node.keywords)
                if has_keyword or (name == "Outcome" and len(node.args) > 3):
                    modules.add(path.name)
    assert modules == {"decision.py"}


ERRORS = [E.RAISED, E.TEARDOWN_FAILED, E.CRASHED, E.INTERRUPTED, E.WRITE_FAILED]
LATER_EVENTS = st.lists(st.sampled_from([*ERRORS, E.SKIPPED, E.RUN_ABORTED, E.OTHER_PROTOCOL_FAILED]), max_size=5)


@settings(derandomize=True, database=None, deadline=None, max_examples=400)
@given(st.sampled_from(list(TABLE)), st.sampled_from([GATE, UPDATE, RATCHET, ALLOW_REMOVED]), LATER_EVENTS)
def test_no_sequence_of_events_clears_a_failure(name, policy, kinds):
    facts = TABLE[name][0]
    previous = decide_outcome(facts, policy)
    for kind in kinds:
        facts = facts.with_event(kind, kind.name)
        outcome = decide_outcome(facts, policy)
        if previous.failures or kind in ERRORS:
            assert Report([outcome]).has_failed
        assert not outcome.is_recordable
        assert outcome.status != "updated"
        previous = outcome
