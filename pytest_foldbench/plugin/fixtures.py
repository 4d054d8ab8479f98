"""The fixtures that methods can request, and the set-up cost and teardown errors of those that they use."""

from collections import defaultdict
from collections.abc import Generator
from functools import reduce
from typing import Any

import pytest

from ..core.exceptions import FoldbenchError
from ..core.library import Library
from ..io.resource_usage import Cost, ResourceMonitor
from . import private_api
from .case import CASE

# The report attribute that holds pairs of a node id and the message of a failed teardown.
TEARDOWN_ERRORS = "foldbench_teardown_errors"
_REPEAT_INDEX = pytest.StashKey[int]()
# Our fixtures and pytest's, such as loading the library, are no part of a method's cost.
_UNMEASURED_MODULES = ("pytest_foldbench.", "_pytest.")


@pytest.fixture(scope="session")
def foldbench_library(request: pytest.FixtureRequest) -> Library:
    """The library that the running method is measured on."""
    if not hasattr(request, "param"):
        raise FoldbenchError("foldbench_library must be an argument of the method, and can't be fetched later")
    return request.param.library


@pytest.fixture(scope="session")
def foldbench_repeat(request: pytest.FixtureRequest) -> int:
    """The number of the running repeat, from 0, to use as a seed. Without `repeats=` it is 0."""
    return request.config.stash.get(_REPEAT_INDEX, 0)


def iterate_repeats(request: pytest.FixtureRequest, name: str, repeat_count: int) -> Generator[Any]:
    """Yield the value of the fixture `name`, set up again for each repeat. The caller must close the generator."""
    if repeat_count == 1:
        yield request.getfixturevalue(name)
        return
    try:
        for index in range(repeat_count):
            request.config.stash[_REPEAT_INDEX] = index
            for fixture in private_api.finish_fixtures(request, [name, "foldbench_repeat"]) if index else []:
                request.getfixturevalue(fixture)
            yield request.getfixturevalue(name)
    finally:
        # Otherwise the next item would reuse the last repeat's fixtures of a wider scope.
        request.config.stash[_REPEAT_INDEX] = 0
        private_api.finish_fixtures(request, [name, "foldbench_repeat"])


class FixtureCosts:
    """Measures the set-up of each fixture, where a method often does its work.

    A fixture of a wider scope counts in full for every method that uses it, so the order of items doesn't matter.
    """

    def __init__(self) -> None:
        self._costs: dict[str, Cost] = {}
        # For each fixture that is being set up, the cost of those that it has requested so far.
        self._nested_costs: list[Cost] = []

    @pytest.hookimpl(wrapper=True, trylast=True)
    def pytest_fixture_setup(self, fixturedef: pytest.FixtureDef[Any], request: Any) -> Generator[None, Any, Any]:
        """Record the fixture's set-up cost, excluding that of the fixtures which it requests meanwhile."""
        is_for_ordinary_test = fixturedef.scope == "function" and CASE not in request.node.stash
        if is_for_ordinary_test or fixturedef.func.__module__.startswith(_UNMEASURED_MODULES):
            self._costs.pop(fixturedef.argname, None)
            return (yield)
        monitor = ResourceMonitor()
        self._nested_costs.append(Cost())
        try:
            with monitor.measure_stage():
                return (yield)
        finally:
            total = monitor.cost or Cost()
            self._costs[fixturedef.argname] = total.subtract_stage(self._nested_costs.pop())
            if self._nested_costs:
                self._nested_costs[-1] = self._nested_costs[-1].add_stage(total)

    def get_total(self, request: pytest.FixtureRequest) -> Cost:
        """Return the cost of all the fixtures of the running item."""
        return reduce(Cost.add_stage, (self._costs.get(name, Cost()) for name in request.fixturenames), Cost())


class TeardownTracker:
    """Attributes a failed teardown to the methods that used the fixture.

    A fixture of a wider scope is torn down during a later item, and pytest reports the error only under that item.
    """

    def __init__(self) -> None:
        # For each fixture name and each live instance of it, the node ids of the methods that used the instance.
        self._users: dict[str, dict[object, list[str]]] = defaultdict(dict)
        self._errors: list[tuple[str, str]] = []

    def record_usage(self, request: pytest.FixtureRequest) -> None:
        """Register the running item as a user of each of its fixtures."""
        for name in request.fixturenames:
            for node_ids in self._users[name].values():
                node_ids.append(request.node.nodeid)

    @pytest.hookimpl(wrapper=True)
    def pytest_fixture_setup(self, fixturedef: pytest.FixtureDef[Any], request: Any) -> Generator[None, Any, Any]:
        name = fixturedef.argname
        node_ids = self._users[name][request] = []

        def record_error(error: BaseException) -> None:
            message = f"the fixture {name} raised in teardown: {type(error).__name__}: {error}"
            self._errors += [(node_id, message) for node_id in node_ids]

        request.addfinalizer(lambda: self._users[name].pop(request, None))
        private_api.watch_finalizers(request, record_error)
        return (yield)

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_makereport(self) -> Generator[None, Any, Any]:
        report = yield
        if self._errors:
            setattr(report, TEARDOWN_ERRORS, self._errors)
            self._errors = []
        return report
