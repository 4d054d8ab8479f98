"""Every use of pytest that its reference doesn't document. tests/plugin/test_private_api.py has a test for each."""

import types
from collections.abc import Callable, Generator, Iterable, Sequence
from contextlib import contextmanager
from copy import copy
from pathlib import Path
from typing import Any

import pytest

_PARAMETER_SET = type(pytest.param())


def finish_fixtures(request: pytest.FixtureRequest, names: Iterable[str]) -> list[str]:
    """Tear down these fixtures and their dependants, so that the running item can request them again.

    Returns the names of all that were torn down, in the order of their set-up.
    """
    active = request._fixture_defs
    for name in filter(active.__contains__, names):
        active[name].finish(request)  # type: ignore[arg-type]
    finished = [name for name, fixture in active.items() if fixture.cached_result is None]
    for name in finished:
        del active[name]
    return finished


def watch_finalizers(request: Any, on_error: Callable[[BaseException], None]) -> None:
    """Call `on_error` if a finalizer that is added to a fixture's `request` raises, or the code after its `yield`."""
    add_finalizer = request.addfinalizer

    def add_watched_finalizer(finalizer: Callable[[], object]) -> None:
        def run_finalizer() -> None:
            __tracebackhide__ = True
            try:
                finalizer()
            except BaseException as error:
                on_error(error)
                raise

        add_finalizer(run_finalizer)

    request.addfinalizer = add_watched_finalizer


def watch_parametrize(metafunc: pytest.Metafunc, on_call: Callable[[Sequence[str], list[Any], Any], None]) -> None:
    """Call `on_call` with the names, the `pytest.param` sets and the `ids` of each `metafunc.parametrize`.

    Fixtures, marks and hooks all add their parameters that way. `pytest_make_parametrize_id` is no substitute: it
    sees neither the ids that the user gave nor which of them collide.
    """
    parametrize = metafunc.parametrize

    def record_parametrize(
        argnames: Any, argvalues: Any, indirect: Any = False, ids: Any = None, scope: Any = None, **options: Any
    ) -> None:
        __tracebackhide__ = True
        argvalues = list(argvalues)
        parametrize(argnames, argvalues, indirect=indirect, ids=ids, scope=scope, **options)

        def to_parameter_set(values: Any) -> Any:
            if isinstance(values, _PARAMETER_SET):
                return values
            is_scalar = isinstance(argnames, str) and ("," not in argnames or not isinstance(values, Iterable))
            return pytest.param(values) if is_scalar else pytest.param(*values)

        names = argnames.replace(",", " ").split() if isinstance(argnames, str) else argnames
        on_call(names, list(map(to_parameter_set, argvalues)), ids)

    metafunc.parametrize = record_parametrize  # type: ignore[method-assign]


def get_parameters(item: Any) -> tuple[dict[str, Any], str]:
    """Return a parametrized item's values by name, and the id between its brackets."""
    return item.callspec.params, item.callspec.id


def get_fixture_functions(item: Any, root_name: str) -> dict[str, object]:
    """Return the function that `item` resolves the fixture `root_name` to, and each fixture that it depends on."""
    definitions, functions, names = item._fixtureinfo.name2fixturedefs, {}, [root_name]
    for name in names:
        if name in definitions and name not in functions:
            functions[name] = definitions[name][-1].func
            names += definitions[name][-1].argnames
    return functions


def set_location(function: Any, original: Callable[..., Any]) -> None:
    """Make pytest report the file and line of `original` for the test function `function`."""
    function.place_as = original


def create_namespace(collector: pytest.Module, name: str) -> types.ModuleType:
    """Give `collector` an empty module to collect from, in place of importing its file."""
    module = collector.obj = types.ModuleType(name)
    module.__file__ = str(collector.path)
    return module


@contextmanager
def replace_attribute(collector: pytest.Module | pytest.Class, name: str, value: object) -> Generator[None]:
    """Temporarily set `name` in the collected module or class, where pytest looks up an item's function."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(collector.obj, name, value, raising=False)
        yield


def is_doctest_module(collector: pytest.Collector) -> bool:
    return type(collector).__name__ == "DoctestModule"


def is_xfailed(report: pytest.TestReport) -> bool:
    return hasattr(report, "wasxfail")


def force_failure(report: pytest.TestReport) -> None:
    """Turn a skipped or xfailed report into a failure that counts towards the exit status."""
    report.outcome = "failed"
    vars(report).pop("wasxfail", None)


def is_deselected(item: pytest.Item, ignore_marks: bool = False) -> bool:
    """Whether `-k`, `-m` or `--deselect` excludes `item`. The hooks of other plugins are not called."""
    manager = item.config.pluginmanager
    other_plugins = [plugin for name, plugin in manager.list_name_plugin() if name not in ("main", "mark")]
    # This copy of the configuration doesn't add to the count of deselected items.
    config = copy(item.config)
    config.hook = types.SimpleNamespace(pytest_deselected=lambda items: None)  # type: ignore[assignment]
    if ignore_marks:
        config.option = copy(config.option)
        config.option.markexpr = ""
    items = [item]
    select_items = manager.subset_hook_caller("pytest_collection_modifyitems", other_plugins)
    select_items(session=item.session, config=config, items=items)
    return not items


def is_selecting_by_history(config: pytest.Config) -> bool:
    """Whether `--lf` or `--sw` drops items. Without an earlier failure, they run everything."""
    if getattr(config.option, "lf", False):
        return bool(config.cache.get("cache/lastfailed", {})) or config.option.last_failed_no_failures == "none"
    return getattr(config.option, "stepwise", False) and bool(config.cache.get("cache/stepwise", {}).get("last_failed"))


def get_loaded_conftest(config: pytest.Config, path: Path) -> object | None:
    """Return the module of the conftest.py at `path`, if pytest has loaded it."""
    return config.pluginmanager.get_plugin(str(path))
