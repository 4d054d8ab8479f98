"""Creating an item for each method, parameter and library."""

import enum
import os
import re
from collections import defaultdict
from collections.abc import Callable, Generator, Sequence
from functools import partial
from itertools import chain, repeat
from pathlib import Path
from typing import Any

import pytest

from ..io.storage.baselines import escape_file_name
from . import private_api
from .case import CASE, BenchmarkCase, get_libraries, get_protocol_name
from .method import Method
from .settings import LazyLibrary, Settings

LIBRARY_FIXTURE = "foldbench_library"
# A method that doesn't request the library gets it as a parameter of this other name. Under the fixture's name, a
# session-scoped method could fetch it with `getfixturevalue`, and would then keep the first library for all.
_LIBRARY_PARAMETER = "_foldbench_library"
_NUMBERED_IDS_ERROR = "pytest would number its parameters, and baselines need stable names. Pass unique ids="


class Discovery:
    """Turns each method's fixture into test items, and attaches a `BenchmarkCase` to each."""

    def __init__(self, settings: Settings, run_case: Callable[[pytest.FixtureRequest], None]) -> None:
        self.settings, self.run_case = settings, run_case
        # The items of all methods, selected or not.
        self.items: list[pytest.Item] = []
        # The names of methods with an empty list of parameters, which pytest skips.
        self.names_with_empty_parameters: set[str] = set()
        # The method whose items are being created.
        self._method: Method | None = None
        self._methods_with_numbered_ids: set[Method] = set()

    @pytest.hookimpl(tryfirst=True)
    def pytest_pycollect_makeitem(self, collector: pytest.Module | pytest.Class, name: str, obj: object) -> Any:
        method = Method.from_fixture(obj)
        if method is None:
            return None
        function = self._create_test_function(method, in_class=isinstance(collector, pytest.Class))
        name = format_item_name(method.name)
        self._method = method
        self.settings.selection.method_protocols.update(map(get_protocol_name, method.protocols or ()))
        try:
            with private_api.replace_attribute(collector, name, function):
                items = collector.ihook.pytest_pycollect_makeitem(collector=collector, name=name, obj=function)
        finally:
            self._method = None
        defined_in = Path(os.path.relpath(collector.path, collector.config.rootpath)).as_posix()
        for item in items:
            parameters, parameter_id = private_api.get_parameters(item)
            library = parameters.get(LIBRARY_FIXTURE) or parameters[_LIBRARY_PARAMETER]
            # The library's id comes last, with a number if two libraries have one name.
            ids = re.sub(rf"(^|-){re.escape(format_library_id(library.name))}_?\d*$", "", parameter_id)
            item.stash[CASE] = BenchmarkCase(
                method=method,
                name=f"{method.name}[{ids}]" if ids else method.name,
                library=library,
                settings=self.settings,
                defined_in=defined_in,
                collection_error=_NUMBERED_IDS_ERROR if method in self._methods_with_numbered_ids else None,
            )
        self.items += items
        return items

    @pytest.hookimpl(wrapper=True)
    def pytest_generate_tests(self, metafunc: pytest.Metafunc) -> Generator[None, Any, Any]:
        parametrize = metafunc.parametrize
        if self._method:
            private_api.watch_parametrize(metafunc, partial(self._check_parameters, self._method))
        result = yield
        is_requested = LIBRARY_FIXTURE in metafunc.fixturenames
        if self._method:
            libraries = get_libraries(self._method, self.settings)
        elif is_requested:
            libraries = self.settings.selection.project_libraries
        else:
            return result
        if not is_requested:
            metafunc.fixturenames.append(_LIBRARY_PARAMETER)
        # A session-wide parameter makes pytest group items by library, and so set methods up once for each.
        parametrize(
            LIBRARY_FIXTURE if is_requested else _LIBRARY_PARAMETER,
            libraries,
            ids=[format_library_id(library.name) for library in libraries],
            indirect=is_requested,
            scope="session" if is_requested else "function",
        )
        return result

    @pytest.hookimpl(wrapper=True)
    def pytest_collection_modifyitems(
        self, config: pytest.Config, items: list[pytest.Item]
    ) -> Generator[None, Any, Any]:
        removed = _resolve_name_collisions([item for item in items if CASE in item.stash])
        self.items = [item for item in self.items if item not in removed]
        deselected = [item for item in items if CASE in item.stash and not item.stash[CASE].is_selected]
        if deselected := [item for item in deselected if item not in removed]:
            config.hook.pytest_deselected(items=deselected)
        removed.update(deselected)
        items[:] = [item for item in items if item not in removed]
        return (yield)

    def _check_parameters(self, method: Method, names: Sequence[str], parameter_sets: list[Any], ids: Any) -> None:
        """Record an empty list, and ids that pytest would number, since the numbers shift when the list changes."""
        if not parameter_sets:
            self.names_with_empty_parameters.add(method.name)
        if ids is None or callable(ids) or isinstance(ids, Sequence):  # pytest has consumed any iterator
            resolved = _resolve_ids(self.settings.config, names, parameter_sets, ids)
            if None in resolved or len(set(resolved)) < len(resolved):
                self._methods_with_numbered_ids.add(method)

    def _create_test_function(self, method: Method, in_class: bool) -> Callable[..., None]:
        """Return the test function that pytest collects in place of the method's fixture."""
        run_case = self.run_case

        def run_method(request: pytest.FixtureRequest) -> None:
            __tracebackhide__ = True
            run_case(request)

        def run_class_method(self: object, request: pytest.FixtureRequest) -> None:
            __tracebackhide__ = True
            run_case(request)

        function: Any = run_class_method if in_class else run_method
        function.__test__, function.__doc__ = True, method.function.__doc__
        private_api.set_location(function, method.function)
        function.pytestmark = [pytest.mark.foldbench, pytest.mark.usefixtures(method.name), *method.marks]
        return function


def format_item_name(method: str) -> str:
    return re.sub(r"[\[\]:\s]", "_", method)  # these would break a node id


def format_library_id(name: str) -> str:
    return escape_file_name(name).replace("[", "%5B").replace("]", "%5D")


def _resolve_name_collisions(items: list[pytest.Item]) -> set[pytest.Item]:
    """Record an error in the cases whose names collide. Returns the extra items of methods that are imported twice."""
    by_name: dict[str, list[pytest.Item]] = defaultdict(list)
    libraries = defaultdict(set)
    # A method counts where it is defined, or else in the first file that imports it.
    for item in sorted(items, key=lambda item: (item.path != item.stash[CASE].method.file, item.path)):
        case = item.stash[CASE]
        name = format_item_name(case.method.name) + case.name.removeprefix(case.method.name)
        by_name[name.casefold()].append(item)
        libraries[case.library.name.casefold()].add(case.library)
    duplicates = set()
    for same_name_items in by_name.values():
        owners = {
            (item.stash[CASE].method, getattr(item, "cls", None), item.stash[CASE].name): item
            for item in same_name_items
        }
        first_items: dict[LazyLibrary, pytest.Item] = {}
        for item in same_name_items:
            case = item.stash[CASE]
            case.same_name_libraries = [
                other for other in libraries[case.library.name.casefold()] if other is not case.library
            ]
            if len(owners) > 1:
                node_ids = " and ".join(sorted(owner.nodeid for owner in owners.values()))
                case.collection_error = f"{node_ids} have one name, ignoring case. Rename one, with name= or ids="
            elif (first := first_items.setdefault(case.library, item)) is not item:
                duplicates.add(item)
                if first.path != case.method.file and (fixture := _find_differing_fixture(first, item)):
                    first.stash[CASE].collection_error = (
                        f"{first.nodeid} and {item.nodeid} get different fixtures named {fixture!r}, and would share "
                        "one baseline. Declare a method for each, or import it once"
                    )
    return duplicates


def _find_differing_fixture(first: pytest.Item, second: pytest.Item) -> str | None:
    """Return a fixture of the method that the two items resolve to different functions."""
    functions, others = (
        private_api.get_fixture_functions(item, item.stash[CASE].method.name) for item in (first, second)
    )
    return next((name for name, function in functions.items() if others.get(name, function) != function), None)


def _resolve_ids(config: pytest.Config, names: Sequence[str], sets: Sequence[Any], ids: Any) -> list[str | None]:
    """Return each parameter set's id before pytest makes it unique, or None if pytest would use an index."""

    def format_value_id(name: str, value: object) -> str | None:
        value_id = _format_value(ids(value)) if callable(ids) else None
        if value_id is None:
            value_id = config.hook.pytest_make_parametrize_id(config=config, val=value, argname=name)
        if value_id is None:
            value_id = "None" if value is None else _format_value(value)
        return value_id

    def format_set_id(param: Any, listed_id: object) -> str | None:
        if (set_id := listed_id if param.id is None else param.id) is not None:
            return str(set_id)
        parts = list(map(format_value_id, names, param.values, strict=False))
        return None if None in parts else "-".join(map(str, parts))

    listed_ids = chain(() if callable(ids) else ids or (), repeat(None))
    return list(map(format_set_id, sets, listed_ids, strict=False))


def _format_value(value: object) -> str | None:
    """Return the id that pytest derives from `value`, or None if it has no stable one."""
    if isinstance(value, str | bytes | int | float | complex | enum.Enum | re.Pattern):
        return str(value)
    name = getattr(value, "__name__", None)
    return name if isinstance(name, str) and name != "<lambda>" else None
