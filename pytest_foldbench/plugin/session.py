"""Activating the plugin, and ending the session: the outcomes, baselines, reports, summary and exit status."""

import os
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import pytest

from .. import registry
from ..core.exceptions import FoldbenchError
from ..core.messages import escape_controls, format_names
from ..gate.decision import EventKind, Facts, decide_outcome
from ..gate.outcome import Outcome
from ..gate.thresholds import OFF
from ..io.progress import duplicate_terminal
from ..registry import get_active_registry
from ..reports import terminal
from ..reports.report import Report
from ..reports.selection import select_references
from . import collectors, fixtures
from .audit import BaselineAudit, has_filters, is_optional
from .discovery import Discovery
from .runner import FACTS, LISTING, CaseRunner
from .settings import Settings, format_path, get_xdist_worker_count, has_only_node_ids, is_xdist_worker, read_settings


def activate_plugin(config: pytest.Config, is_dry_run: bool) -> SessionReporter | None:
    """Register the hooks of a run. Returns the reporter, which an xdist worker doesn't have."""
    stack = ExitStack()
    config.add_cleanup(stack.close)
    stack.enter_context(registry.use_plugin_manager(config.pluginmanager))
    stack.enter_context(duplicate_terminal())
    try:
        settings = read_settings(config, is_dry_run)
        if settings.is_update and not (is_xdist_worker(config) or is_dry_run):
            stack.enter_context(settings.baselines.lock_directory())
    except FoldbenchError as error:
        raise pytest.UsageError(f"foldbench: {error}") from None
    if get_xdist_worker_count(config) > 1:
        from threadpoolctl import threadpool_limits

        stack.enter_context(threadpool_limits(settings.executor.thread_count))
    # Failures suggest updates of one node id. The paths in addopts must not widen such an update.
    typed_paths = [argument for argument in config.args if argument in map(str, config.invocation_params.args)]
    if settings.is_update and typed_paths and all("::" in argument for argument in typed_paths):
        config.args[:] = typed_paths

    log, costs, teardowns = collectors.CollectionLog(config), fixtures.FixtureCosts(), fixtures.TeardownTracker()
    runner = CaseRunner(settings, log, costs, teardowns)
    discovery = Discovery(settings, runner.run_case)
    reporter = None if is_xdist_worker(config) else SessionReporter(settings)
    plugins = {
        "collectors": collectors,
        "fixtures": fixtures,
        "discovery": discovery,
        "log": log,
        "audit": BaselineAudit(settings, discovery, log),
        "runner": runner,
        "costs": costs,
        "teardowns": teardowns,
        "reporter": reporter,
    }
    for name, plugin in plugins.items():
        if plugin:
            config.pluginmanager.register(plugin, f"foldbench-{name}")
    return reporter


class SessionReporter:
    """Gathers the facts from pytest's reports, and acts on their outcomes when the session ends."""

    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self.report = Report([])
        # None until the session has finished.
        self.exit_code: pytest.ExitCode | None = None
        # By node id.
        self._facts: dict[str, list[Facts]] = {}
        # Node id, kind and message of the events that an item's own reports don't carry.
        self._late_events: list[tuple[str, EventKind, str]] = []
        self._finished: set[str] = set()
        self._listings: dict[str, list[str]] = {}
        self._problems: list[str] = []
        self._has_collection_error = False
        self._interruption: BaseException | None = None

    def pytest_report_header(self) -> str:
        return escape_controls(
            f"foldbench baselines: {format_path(self.settings.config, self.settings.baselines.directory)}"
        )

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        node = report.nodeid
        # Under reruns, the first failure stands. The facts of a teardown only add an error.
        has_failed = any(decide_outcome(facts, self.settings.policy).failures for facts in self._facts.get(node, []))
        if hasattr(report, FACTS) and (report.when == "teardown" or not has_failed):
            self._facts[node] = getattr(report, FACTS)
        if hasattr(report, LISTING):
            self._listings[node] = getattr(report, LISTING)
        for node_id, message in getattr(report, fixtures.TEARDOWN_ERRORS, []):
            self._late_events.append((node_id, EventKind.TEARDOWN_FAILED, message))
        if report.when == "teardown":
            self._finished.add(node)
        elif report.when not in ("setup", "call"):  # xdist's report of a crash
            self._late_events.append((node, EventKind.CRASHED, "its test process crashed"))
            self._finished.add(node)

    def pytest_collectreport(self, report: pytest.CollectReport) -> None:
        if report.failed:
            self._problems.append(f"{report.nodeid} could not be collected")
            self._has_collection_error = True

    def pytest_keyboard_interrupt(self, excinfo: pytest.ExceptionInfo[BaseException]) -> None:
        self._interruption = excinfo.value

    @pytest.hookimpl(trylast=True)
    def pytest_sessionfinish(self, session: pytest.Session) -> None:
        settings = self.settings
        if settings.is_dry_run or session.exitstatus == pytest.ExitCode.USAGE_ERROR:
            return
        all_facts = self._keep_predecessors(self._collect_facts(session))
        if settings.query is None:
            self.report = self._create_report(self._decide_outcomes(self._update_baselines(session, all_facts)))
        else:
            self.report = self._create_query_report(self._decide_outcomes(all_facts))
        has_results = self._listings or any(outcome.result for outcome in self.report.outcomes)
        is_empty = not (has_results or self.report.has_failed or getattr(session.config.option, "lf", False))
        if is_empty:
            message = "no method was measured. Declare one with @foldbench.method, or check the selection"
            self.report.problems.append(message)
        if settings.query is None:
            self._save_report(session)
        failure_code = pytest.ExitCode.NO_TESTS_COLLECTED if is_empty else pytest.ExitCode.TESTS_FAILED
        self.exit_code = failure_code if self.report.has_failed else pytest.ExitCode.OK
        session.exitstatus = session.exitstatus or self.exit_code

    def pytest_terminal_summary(self, terminalreporter: Any) -> None:
        settings, write = self.settings, terminalreporter.line
        if settings.query is not None and not settings.is_dry_run:
            terminalreporter.section("foldbench: one query")
            for node in sorted(self._listings):
                write("\n".join(self._listings[node]))
            write("This run gives no verdict, and writes no baseline or report.", bold=True)
        else:
            for section in self.report.sections:
                terminalreporter.section(escape_controls(f"foldbench: {section.title}"))
                failed = tuple(f" {outcome.status.upper()}" for outcome in section.outcomes if outcome.failures)
                for line in terminal.render_section(section, per_query=settings.config.option.verbose > 0):
                    write(line, red=line.endswith(failed))
        if self.report.not_reached:
            write(
                f"foldbench: this run did not reach the baselines {format_names(self.report.not_reached)}", yellow=True
            )
        for problem in self.report.problems:
            write(escape_controls(f"foldbench: {problem}"), red=True, bold=True)

    def _create_report(self, outcomes: list[Outcome]) -> Report:
        """Return the report of `outcomes`, with the references and the problems of the run as a whole."""
        settings = self.settings
        self._problems += self._check_option_names(outcomes)
        not_reached = self._find_unreached_baselines(outcomes)
        if not (self._problems or not_reached or has_filters(settings)):
            self._problems += self._check_project_tolerances(outcomes)
        references = []
        try:
            results = [outcome.result for outcome in outcomes if outcome.result]
            references = select_references(settings.reference_names, results)
        except FoldbenchError as error:
            self._problems.append(str(error))
        directory = Path(os.path.relpath(settings.baselines.directory, settings.config.rootpath)).as_posix()
        return Report(outcomes, list(dict.fromkeys(self._problems)), not_reached, directory, references=references)

    def _create_query_report(self, outcomes: list[Outcome]) -> Report:
        """`--foldbench-query` gates nothing, so only errors are reported."""
        failed = [outcome for outcome in outcomes if outcome.failures]
        if not (self._listings or failed):
            query = self.settings.query
            self._problems.append(f"no selected method has the query {query!r} in its library. Check the id")
        return Report(failed, list(dict.fromkeys(self._problems)))

    def _save_report(self, session: pytest.Session) -> None:
        """Write the report files. A failure to do so fails the run."""
        try:
            self.report.write_files(self.settings.report_paths)
        except FoldbenchError as error:
            self.report.problems.append(str(error))
        except KeyboardInterrupt:
            self.report.problems.append("the run was cut short by an interruption, so no report was written")
            session.exitstatus = pytest.ExitCode.INTERRUPTED

    def _decide_outcomes(self, all_facts: list[Facts]) -> list[Outcome]:
        return [decide_outcome(facts, self.settings.policy) for facts in all_facts]

    def _collect_facts(self, session: pytest.Session) -> list[Facts]:
        """Return the facts that the items reported, with the late events and with how the run ended."""
        # xdist stops at --maxfail with an interruption of its own kind, but lets its workers finish cleanly.
        is_by_user = type(self._interruption) in (KeyboardInterrupt, pytest.exit.Exception)
        is_at_maxfail = 0 < (session.config.option.maxfail or 0) <= session.testsfailed and not is_by_user
        is_interrupted = self._interruption is not None and not is_at_maxfail
        unfinished_kind = EventKind.INTERRUPTED if is_interrupted else EventKind.CRASHED
        unfinished = [(node, unfinished_kind, "it did not finish") for node in self._facts.keys() - self._finished]
        for node, kind, message in [*self._late_events, *unfinished]:
            if node in self._facts:
                self._facts[node] = [facts.with_event(kind, message) for facts in self._facts[node]]
            else:
                self._problems.append(f"{node}: {message}")
        all_facts = [facts for group in self._facts.values() for facts in group]
        if is_interrupted or session.exitstatus == pytest.ExitCode.INTERNAL_ERROR:
            cause = "an interruption" if is_interrupted else "an internal error"
            cause = "a file that could not be collected" if self._has_collection_error else cause
            return self._record_abort(all_facts, cause)
        if session.shouldfail or session.shouldstop or session.exitstatus == pytest.ExitCode.INTERRUPTED:
            self._problems.append("the run stopped at a failure, so further methods may not have run")
        return all_facts

    def _record_abort(self, all_facts: list[Facts], cause: str) -> list[Facts]:
        """Record the abort as a problem, and return the facts with an event that prevents any update."""
        consequence = ", so no baseline was written" if self.settings.is_update else ""
        self._problems.append(f"the run was cut short by {cause}{consequence}")
        return [facts.with_event(EventKind.RUN_ABORTED) for facts in all_facts]

    def _keep_predecessors(self, all_facts: list[Facts]) -> list[Facts]:
        """Keep a stale baseline while a possible successor can't be recorded, which could then hide a loss."""
        baselines, kept = self.settings.baselines, []
        outcomes = self._decide_outcomes(all_facts)
        recordable = {str(baselines.get_path(*outcome.key)) for outcome in outcomes if outcome.is_recordable}
        for facts in all_facts:
            if unrecorded := [path for path in facts.successor_paths if path not in recordable]:
                name = baselines.parse_key(Path(unrecorded[0]))[2]
                file = format_path(self.settings.config, Path(facts.baseline.path if facts.baseline else ""))
                message = (
                    f"it may have been renamed to {name!r}, which this run can't record. "
                    f"If so, update again once {name!r} runs; if not, delete {file}"
                )
                facts = facts.with_event(EventKind.REMOVED_OR_MOVED, message)
                if self.settings.is_update:
                    self._problems.append(f"the baseline {'/'.join(facts.entry.key)} was kept: {message}")
            kept.append(facts)
        return kept

    def _find_unreached_baselines(self, outcomes: list[Outcome]) -> list[str]:
        """Return the baselines without an outcome. In a run without filters, any that isn't optional is a problem."""
        baselines = self.settings.baselines
        decided = {baselines.get_path(*outcome.key) for outcome in outcomes}
        names = {
            path: path.relative_to(baselines.directory).as_posix()
            for path in baselines.list_files()
            if path not in decided
        }
        # The audit has covered collection, but a hook can still keep a collected item from running.
        if not (self._problems or has_filters(self.settings)) and (
            missed := [name for path, name in names.items() if not is_optional(self.settings, path)]
        ):
            self._problems.append(f"a hook or a plugin kept the methods of {format_names(missed)} from running")
        return list(names.values())

    def _check_option_names(self, outcomes: list[Outcome]) -> list[str]:
        """Return a problem for each unknown library or protocol option, which would silently select no method."""
        if has_only_node_ids(self.settings.config):
            return []
        libraries = {*get_active_registry().libraries, *(outcome.library for outcome in outcomes)}
        protocols = {*get_active_registry().protocols, *(outcome.protocol for outcome in outcomes)}
        unknown = [
            f"library={library.text}"
            for library in self.settings.selection.option_libraries
            if library.name not in libraries and not os.path.exists(str(library.spec))
        ]
        unknown += [f"protocol={name}" for name in self.settings.selection.option_protocols if name not in protocols]
        return [f"--foldbench-{option} is unknown, and selected no method. Check the name" for option in unknown]

    def _check_project_tolerances(self, outcomes: list[Outcome]) -> list[str]:
        """If every method was measured, return a problem for each bare metric in the ini file that none of them has."""
        if not (outcomes and all(outcome.result for outcome in outcomes)):
            return []
        measured = {name for outcome in outcomes for name in outcome.in_force}
        return [
            f"foldbench_tolerances names {key!r}, which no method measures. It needs another protocol or E-values. "
            "Remove it, or narrow its key to a library and a protocol"
            for key, setting in self.settings.tolerances.items()
            if key in self.settings.policy.metrics.keys() - measured and setting.lower() != OFF
        ]

    def _update_baselines(self, session: pytest.Session, all_facts: list[Facts]) -> list[Facts]:
        """Write and remove the baselines that are decided as updated. Returns the facts, with any write error."""
        outcomes = zip(all_facts, self._decide_outcomes(all_facts), strict=True)
        updated = {facts: outcome for facts, outcome in outcomes if outcome.status == "updated"}
        if not updated:
            return all_facts
        stale = [Path(facts.baseline.path) for facts in updated if facts.baseline and not facts.entry.result]
        try:
            self.settings.baselines.update_files([outcome for outcome in updated.values() if outcome.result], stale)
        except KeyboardInterrupt:
            session.exitstatus = pytest.ExitCode.INTERRUPTED
            return self._record_abort(all_facts, "an interruption")
        except FoldbenchError as error:
            self._problems.append(f"{error}. Fix that and update again")
            message = f"the baseline was not updated: {error}"
            return [
                facts.with_event(EventKind.WRITE_FAILED, message) if facts in updated else facts for facts in all_facts
            ]
        return all_facts
