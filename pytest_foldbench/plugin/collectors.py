"""The files that declare methods: collectors for conftest.py and foldbench.toml, and what became of each file."""

import ast
import os
from collections.abc import Generator, Iterable, Iterator
from fnmatch import fnmatch
from pathlib import Path
from typing import Any

import pytest

from ..core.exceptions import FoldbenchError
from . import private_api
from .method import Method
from .settings import resolve_arguments, resolve_path
from .toml_methods import TOML_NAME, create_fixture, read_method_tables

_CONFTEST_NAME = "conftest.py"


class ConftestMethods(pytest.Module):
    """Collects the methods of a conftest.py and of its `pytest_plugins`. pytest already has its fixtures and hooks."""

    def collect(self) -> Iterator[pytest.Item | pytest.Collector]:
        conftest = private_api.get_loaded_conftest(self.config, self.path)
        private_api.create_namespace(self, getattr(conftest, "__name__", "conftest"))
        names = getattr(conftest, "pytest_plugins", [])
        plugins = map(self.config.pluginmanager.get_plugin, names.split(",") if isinstance(names, str) else names)
        for name, value in [pair for module in (conftest, *plugins) if module for pair in vars(module).items()]:
            if Method.from_fixture(value):
                yield from self.ihook.pytest_pycollect_makeitem(collector=self, name=name, obj=value)


class TomlMethods(pytest.Module):
    """Collects each table of a foldbench.toml as a method."""

    def collect(self) -> Iterable[pytest.Item | pytest.Collector]:
        module = private_api.create_namespace(self, "foldbench_toml")
        try:
            for name, table in read_method_tables(self.path).items():
                setattr(module, f"method {name}", create_fixture(self.path, name, table))
        except FoldbenchError as error:
            raise self.CollectError(str(error)) from None
        return super().collect()


@pytest.hookimpl(tryfirst=True)
def pytest_collection(session: pytest.Session) -> None:
    """Add the conftest.py and foldbench.toml files above the given directories, which pytest wouldn't collect."""
    config = session.config
    paths = resolve_arguments(config)
    directories = paths if config.args_source == config.ArgsSource.TESTPATHS else list(filter(os.path.isdir, paths))
    parents = sorted({parent for path in directories for parent in path.parents})
    parents = [parent for parent in parents if parent.is_relative_to(config.rootpath)]
    conftests = [parent / _CONFTEST_NAME for parent in parents]
    files = [file for file in conftests if private_api.get_loaded_conftest(config, file)]
    files += filter(Path.is_file, [parent / TOML_NAME for parent in parents])
    config.args[:0] = [str(file) for file in files if not any(map(file.is_relative_to, paths))]


@pytest.hookimpl(wrapper=True)
def pytest_collect_file(
    file_path: Path, parent: pytest.Collector
) -> Generator[None, list[pytest.Collector], list[pytest.Collector]]:
    collectors = yield
    if file_path.name == TOML_NAME:
        return [*collectors, TomlMethods.from_parent(parent, path=file_path)]
    if file_path.name != _CONFTEST_NAME or parent.config.option.noconftest:
        return collectors
    # pytest creates a plain Module for any Python file that is named as an argument.
    others = [collector for collector in collectors if type(collector) is not pytest.Module]
    return [*others, ConftestMethods.from_parent(parent, path=file_path)]


class CollectionLog:
    """Records which files pytest collected, skipped or failed to collect."""

    def __init__(self, config: pytest.Config) -> None:
        self.config = config
        self.failed_paths: set[Path] = set()
        # The files that --lf didn't import, since they had no failure.
        self.bypassed_paths: set[Path] = set()
        self._collected: set[Path] = set()
        self._inspected: set[Path] = set()
        self._skip_reasons: dict[Path, str] = {}

    @pytest.hookimpl(wrapper=True)
    def pytest_pycollect_makeitem(self, collector: pytest.Collector) -> Generator[None, Any, Any]:
        self._inspected.add(collector.path)
        return (yield)

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_make_collect_report(self, collector: pytest.Collector) -> Generator[None, Any, Any]:
        report = yield
        if report.skipped:
            self._skip_reasons[collector.path] = str(report.longrepr[2]).removeprefix("Skipped: ")
        elif report.failed:
            self.failed_paths.add(collector.path)
        elif isinstance(collector, pytest.Module):
            # --lf reports the files that it doesn't import as collected and empty.
            if getattr(self.config.option, "lf", False) and collector.path not in self._inspected:
                self.bypassed_paths.add(collector.path)
            elif not private_api.is_doctest_module(collector):
                self._collected.add(collector.path)
        return report

    def get_skip_reason(self, file: Path) -> str | None:
        return next((reason for path, reason in self._skip_reasons.items() if file.is_relative_to(path)), None)

    def is_fully_collected(self, file: Path) -> bool:
        """Whether every method that `file` defines has been found."""
        node_paths = [argument.partition("::")[0] for argument in self.config.args if "::" in argument]
        partial_files = {resolve_path(self.config.invocation_params.dir, path) for path in node_paths}
        return file in self._collected and file not in self.failed_paths and file not in partial_files


def find_collectable_files(config: pytest.Config, root: Path) -> Iterator[Path]:
    """Yield the files under `root` that can declare methods."""
    included, excluded = [_CONFTEST_NAME, TOML_NAME, *config.getini("python_files")], config.getini("norecursedirs")
    for directory, subdirectories, names in os.walk(root):
        is_environment = "pyvenv.cfg" in names or "conda-meta" in subdirectories
        subdirectories[:] = sorted(
            name for name in subdirectories if not (is_environment or _matches_pattern(directory, name, excluded))
        )
        yield from (Path(directory, name) for name in sorted(names) if _matches_pattern(directory, name, included))


def parse_method_names(file: Path) -> tuple[set[str], set[str]]:
    """Return the methods that `file` defines and the names that it imports, without running it."""
    try:
        if file.name == TOML_NAME:
            return set(read_method_tables(file)), set()
        nodes = list(ast.walk(ast.parse(file.read_bytes())))
    except FoldbenchError, OSError, SyntaxError, ValueError:
        nodes = []
    return (
        {name for node in nodes if isinstance(node, ast.FunctionDef) for name in _get_method_names(node)},
        {alias.name for node in nodes if isinstance(node, ast.ImportFrom) for alias in node.names},
    )


def _matches_pattern(directory: str, name: str, patterns: list[str]) -> bool:
    """As in pytest, a pattern with a slash matches the end of the path, and any other the name."""
    path = f"{directory}/{name}"
    return any(fnmatch(path, f"*/{pattern}") if "/" in pattern else fnmatch(name, pattern) for pattern in patterns)


def _get_method_names(function: ast.FunctionDef) -> Iterator[str]:
    """Yield the name that each `@method` decorator gives `function`."""
    for decorator in function.decorator_list:
        called, keywords = (decorator.func, decorator.keywords) if isinstance(decorator, ast.Call) else (decorator, [])
        if ast.unparse(called).rpartition(".")[2] == "method":
            name = next((keyword.value for keyword in keywords if keyword.arg == "name"), None)
            yield str(name.value) if isinstance(name, ast.Constant) else function.name
