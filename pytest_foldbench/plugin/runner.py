"""Running a benchmark case, and attaching its facts to pytest's reports. Skips, xfail and reruns hide no failure."""

import inspect
from collections.abc import Generator
from contextlib import closing, nullcontext
from dataclasses import replace
from functools import cache
from typing import Any

import msgspec
import numpy as np
import pytest

from ..core.exceptions import FoldbenchError, trim_traceback
from ..core.fields import QueryColumns
from ..core.messages import escape_controls
from ..core.result import Result
from ..evaluation.evaluator import Evaluator, add_length_control, add_training_overlap
from ..evaluation.listing import is_query, list_ranked_hits
from ..gate.decision import BaselineFile, EventKind, Facts, assess_entry, decide_outcome
from ..gate.outcome import Entry
from ..registry import get_active_registry
from ..reports import terminal
from . import private_api
from .audit import BaselineItem
from .case import CASE, BenchmarkCase
from .collectors import CollectionLog, parse_method_names
from .exit_guard import abort_on_native_exit
from .fixtures import FixtureCosts, TeardownTracker, iterate_repeats
from .settings import Settings, resolve_path
from .suggested_commands import suggest_commands

# The report attributes that hold a list of `Facts`, and the lines that `--foldbench-query` prints.
FACTS = "foldbench_facts"
LISTING = "foldbench_listing"
_LISTING = pytest.StashKey[list[str]]()


class CaseRunner:
    """Measures each case, records its facts, and fails its item if the outcome has failures."""

    def __init__(self, settings: Settings, log: CollectionLog, costs: FixtureCosts, teardowns: TeardownTracker) -> None:
        self.settings, self.log, self.costs, self.teardowns = settings, log, costs, teardowns
        self._fixtures_set_up: set[object] = set()
        self._create_evaluator = cache(
            lambda library, protocols: Evaluator(library.library, protocols, get_active_registry())
        )

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_protocol(self, item: pytest.Item) -> Generator[None, Any, Any]:
        """Only a method is guarded against C's `exit(0)`. Ordinary tests may fork children that end that way."""
        with abort_on_native_exit() if CASE in item.stash else nullcontext():
            return (yield)

    def pytest_runtest_setup(self, item: pytest.Item) -> None:
        """Runs after skip marks and before fixtures, so that a mistake shows before a slow set-up."""
        if case := item.stash.get(CASE, None):
            self._raise_on_failure(case.facts)  # on a rerun, the first verdict stands
            case.facts = list(map(Facts, case.create_validated_entries()))
            evaluator, query = self._get_evaluator(case), self.settings.query
            if query is not None and not is_query(evaluator, query):
                pytest.skip(f"{query!r} is not a query of {evaluator.library.name}")

    @pytest.hookimpl(tryfirst=True)
    def pytest_fixture_setup(self, fixturedef: pytest.FixtureDef[Any]) -> None:
        self._fixtures_set_up.add(_unwrap_function(fixturedef.func))

    def run_case(self, request: pytest.FixtureRequest) -> None:
        """The body of a method's test item: measure it, record the facts, and fail if its outcome does."""
        __tracebackhide__ = True
        item, settings = request.node, self.settings
        case = item.stash[CASE]
        self.teardowns.record_usage(request)
        evaluator = self._get_evaluator(case)
        if _unwrap_function(case.method.function) not in self._fixtures_set_up:
            raise FoldbenchError(f"another fixture is named {case.method.name!r} too, and hides the method. Rename one")
        try:
            if settings.query is not None:
                scorer = request.getfixturevalue(case.method.name)
                lists = list_ranked_hits(scorer, evaluator, settings.query, 0 if case.method.repeats else None)
                item.stash[_LISTING] = list(terminal.render_query_listing(case.name, evaluator, settings.query, lists))
                return
            results = self._measure_repeats(request, case, evaluator)
        except Exception as error:
            raise trim_traceback(error)  # noqa: B904
        case.validate_gated_metrics(results)
        add_length_control(results, evaluator, settings.executor)
        measured = [
            self._collect_facts(case, replace(facts.entry, result=result))
            for facts, result in zip(case.facts, results, strict=True)
        ]
        if not all(decide_outcome(facts, settings.policy).is_recordable for facts in measured):
            measured = [facts.with_event(EventKind.OTHER_PROTOCOL_FAILED) for facts in measured]
        outcomes = [decide_outcome(facts, settings.policy) for facts in measured]
        case.facts = [
            replace(facts, commands=tuple(suggest_commands(item, outcome)))
            for facts, outcome in zip(measured, outcomes, strict=True)
        ]
        for outcome, result in zip(outcomes, results, strict=True):
            values = {"status": outcome.status, **result.metrics}
            item.user_properties += [
                (f"foldbench.{outcome.protocol}.{name}", value) for name, value in values.items() if value is not None
            ]
        self._raise_on_failure(case.facts)

    def _collect_facts(self, case: BenchmarkCase, entry: Entry) -> Facts:
        """Read the baseline of a measured entry, and check the result against it."""
        settings = self.settings
        candidates = case.rename_candidates.get(settings.baselines.get_path(*entry.key), [])
        try:
            file, baselines = settings.baselines.read_for_comparison(entry, candidates, settings.is_update)
            self._validate_owner(case, file)
        except FoldbenchError as error:
            return Facts(entry, self._locate_baseline(entry)).with_event(EventKind.RAISED, str(error))
        if baselines and not file.exists:
            note = f"it is compared with the baseline of {baselines[0].method}, which it seems to replace"
            entry = replace(entry, notes=[note])
        return Facts(entry, file, assess_entry(entry, baselines, settings.policy, case.is_exact))

    def _measure_repeats(
        self, request: pytest.FixtureRequest, case: BenchmarkCase, evaluator: Evaluator
    ) -> list[Result]:
        """Return a result for each protocol, over all the repeats."""
        settings, repeats, runs = self.settings, case.method.repeats, list[list[Result]]()
        with closing(iterate_repeats(request, case.method.name, repeats or 1)) as scorers:
            for scorer in scorers:
                setup = self.costs.get_total(request)
                repeat = len(runs) if repeats else None
                runs.append(evaluator.evaluate(scorer, settings.executor, settings.z_threshold, setup, repeat))
                del scorer  # so that one repeat's model is gone before the next is made
        if (training := case.training_set) is not None:
            runs = [[add_training_overlap(result, evaluator.library, training) for result in run] for run in runs]
        return list(map(Result.from_repeats, zip(*runs, strict=True)))

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_runtest_makereport(self, item: pytest.Item, call: pytest.CallInfo[None]) -> Generator[None, Any, Any]:
        report = yield
        if isinstance(item, BaselineItem):
            all_facts = [item.facts]
        elif case := item.stash.get(CASE, None):
            # Once there is a failure, an exception before teardown is only the gate's own report of it.
            if call.excinfo and (call.when == "teardown" or not self._has_failure(case.facts)):
                self._record_exception(case, call.excinfo.value, report)
            all_facts = case.facts
        else:
            return report
        if call.excinfo and self._has_failure(all_facts):
            # An exception that xfail has turned into a skip keeps its traceback.
            if report.skipped and not (call.excinfo.errisinstance(Exception) and private_api.is_xfailed(report)):
                report.longrepr = self._format_failures(all_facts)
            private_api.force_failure(report)
        if call.when != "teardown" or call.excinfo:
            setattr(report, FACTS, all_facts)
        if call.when == "call" and _LISTING in item.stash:
            setattr(report, LISTING, item.stash[_LISTING])
        return report

    @pytest.hookimpl(wrapper=True)
    def pytest_report_to_serializable(self) -> Generator[None, Any, Any]:
        """Encode the facts in an xdist worker."""
        data = yield
        if data and FACTS in data:
            data[FACTS] = msgspec.json.encode(data[FACTS], enc_hook=_encode_numpy).decode()
        return data

    @pytest.hookimpl(wrapper=True)
    def pytest_report_from_serializable(self) -> Generator[None, Any, Any]:
        report = yield
        if hasattr(report, FACTS):
            setattr(
                report, FACTS, msgspec.json.decode(getattr(report, FACTS), type=list[Facts], dec_hook=_decode_numpy)
            )
        return report

    def _record_exception(self, case: BenchmarkCase, error: BaseException, report: pytest.TestReport) -> None:
        """Add a skip or an error to the facts of each of the case's protocols."""
        if isinstance(error, pytest.skip.Exception | pytest.xfail.Exception) and report.when != "teardown":
            kind, message = EventKind.SKIPPED, str(error.msg)
        elif isinstance(error, FoldbenchError):
            kind, message = EventKind.RAISED, str(error)
            report.longrepr = "\n".join(
                map(escape_controls, f"{case.name} on {case.library.name}: {error}".split("\n"))
            )
        else:
            kind = EventKind.RAISED
            message = "\n".join([f"{type(error).__name__}: {error}", *getattr(error, "__notes__", [])])
        case.facts = [
            replace(facts, baseline=facts.baseline or self._locate_baseline(facts.entry)).with_event(kind, message)
            for facts in case.facts or map(Facts, case.create_entries())
        ]

    def _locate_baseline(self, entry: Entry) -> BaselineFile | None:
        """None with `--foldbench-query`, which gates nothing."""
        path = self.settings.baselines.get_path(*entry.key)
        return BaselineFile(str(path), path.exists()) if self.settings.query is None else None

    def _has_failure(self, all_facts: list[Facts]) -> bool:
        return any(decide_outcome(facts, self.settings.policy).failures for facts in all_facts)

    def _format_failures(self, all_facts: list[Facts]) -> str:
        outcomes = [decide_outcome(facts, self.settings.policy) for facts in all_facts]
        return "\n\n".join("\n".join(terminal.render_failure(outcome)) for outcome in outcomes if outcome.failures)

    def _raise_on_failure(self, all_facts: list[Facts]) -> None:
        if text := self._format_failures(all_facts):
            pytest.fail(text, pytrace=False)

    def _validate_owner(self, case: BenchmarkCase, baseline: BaselineFile) -> None:
        """Raise if an uncollected file owns the baseline and defines the name. Discovery checks the other files."""
        file = resolve_path(self.settings.config.rootpath, baseline.defined_in or case.defined_in)
        is_own = baseline.defined_in in (None, case.defined_in) or file == case.method.file
        if is_own or self.log.is_fully_collected(file):
            return
        defined_names, _ = parse_method_names(file)
        if case.method.name in defined_names:
            raise FoldbenchError(
                f"its baseline is that of a method of the same name in {baseline.defined_in}. Rename one"
            )

    def _get_evaluator(self, case: BenchmarkCase) -> Evaluator:
        return self._create_evaluator(case.library, tuple(map(get_active_registry().get_protocol, case.protocols)))


def _unwrap_function(function: Any) -> object:
    return inspect.unwrap(getattr(function, "__func__", function))


def _encode_numpy(value: Any) -> Any:
    return (value.dtype.str, value.tolist()) if isinstance(value, np.ndarray) else value.item()


def _decode_numpy(kind: Any, value: Any) -> Any:
    """JSON encodes NaN as null, which numpy converts back to NaN."""
    if kind is QueryColumns:
        return QueryColumns({name: _decode_numpy(np.ndarray, column) for name, column in value.items()})
    dtype, items = value
    return np.array(items, dtype)
