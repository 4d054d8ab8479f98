"""`foldbench accept`: write the baselines that an update would have, from the report of a run."""

from argparse import Namespace
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from ..core.exceptions import FoldbenchError, make_unknown_name_error
from ..core.messages import escape_controls
from ..gate.decision import EventKind, Facts, Policy, assess_entry, decide_outcome
from ..gate.outcome import Entry, Outcome
from ..io.storage.baselines import BaselineStore, find_rename_candidates
from ..io.storage.reader import read_document
from ..registry import get_active_registry


def run_command(options: Namespace) -> int:
    """Return 1 if the run has a result that an update would not record."""
    document = read_document(options.report)
    if document.baselines is None:
        raise FoldbenchError(
            f"{options.report} is not the report of a pytest run with this release. "
            "Write one with pytest --foldbench --foldbench-report=report.json"
        )
    names = {entry.method for entry in document.entries}
    if unknown_names := set(options.method) - names:
        raise make_unknown_name_error(f"method in {options.report}:", min(unknown_names), sorted(names))
    entries = [entry for entry in document.entries if entry.method in (options.method or names)]
    candidates = [entry for entry in entries if entry.is_recordable]
    rejected = [entry for entry in entries if entry.failures and not entry.is_recordable]
    if candidates:
        baselines = BaselineStore(options.baselines or _find_baseline_directory(document.baselines, candidates))
        with baselines.lock_directory():
            rejected += _update_baselines(baselines, candidates, document.entries)
    for entry in rejected:
        print(escape_controls(f"{'/'.join(entry.key)}: not accepted ({entry.status}): {entry.failures[0]}"))
    for problem in document.problems:
        print(escape_controls(f"in that run, {problem}"))
    return int(bool(rejected or document.problems or not candidates))


def _find_baseline_directory(relative: str, entries: Sequence[Entry]) -> Path:
    """Find the local rootdir by the methods' files, since the report may come from another machine."""
    files = {entry.defined_in or "" for entry in entries if entry.result}
    for root in (Path.cwd(), *Path.cwd().parents):
        directory = (root / relative).resolve()
        if (
            directory.is_relative_to(root)
            and all((root / file).is_file() for file in files)
            and (files or directory.is_dir())
        ):
            return directory
    raise FoldbenchError(
        f"can't tell where that run's baselines, {relative}, are from here. Run this in pytest's rootdir, "
        "or name the directory with --baselines"
    )


def _update_baselines(store: BaselineStore, entries: Sequence[Entry], reported: Sequence[Entry]) -> list[Outcome]:
    """Decide again, against the baselines here, which may be newer than the run's. Returns the failed outcomes.

    `entries` are those of `reported` that are to be accepted.
    """
    policy = Policy(get_active_registry().metrics, is_update=True)
    paths = {entry: store.get_path(*entry.key) for entry in entries}
    stale_paths = [
        store.get_path(*entry.key) for entry in reported if entry.status in ("stale", "updated") and not entry.result
    ]
    outcomes = {entry: decide_outcome(_collect_facts(store, entry, stale_paths, policy), policy) for entry in entries}
    accepted = {entry: outcome for entry, outcome in outcomes.items() if outcome.status == "updated"}
    store.update_files(
        [entry for entry in accepted if entry.result], [paths[entry] for entry in entries if not entry.result]
    )
    for entry, outcome in accepted.items():
        action, details = "updated" if entry.result else "removed", outcome.warnings
        if outcome.is_worse:
            action = "updated (worse)"
        elif entry.status == "regressed":  # as in a metric of a conftest.py, which only the run could gate
            action, details = "updated (worse)", [f"accepted: {failure}" for failure in entry.failures]
        print(*map(escape_controls, [f"{paths[entry]}: {action}", *details]), sep="\n  ")
    return [outcome for outcome in outcomes.values() if outcome.failures]


def _collect_facts(store: BaselineStore, entry: Entry, stale_paths: list[Path], policy: Policy) -> Facts:
    """Check a reported entry against its baseline. Raises if that has a newer format, which must not be replaced."""
    candidates = find_rename_candidates(store.get_path(*entry.key), filter(Path.exists, stale_paths))
    file, baselines = store.read_for_comparison(entry, candidates, is_update=True)
    if entry.result is None:
        return Facts(entry, file).with_event(EventKind.REMOVED)
    # The run has checked the limits, and the metrics that no installed plugin defines.
    tolerances = {name: value for name, value in entry.tolerances.items() if name in policy.metrics}
    entry = replace(entry, tolerances=tolerances, limits={})
    return Facts(entry, file, assess_entry(entry, baselines, policy))
