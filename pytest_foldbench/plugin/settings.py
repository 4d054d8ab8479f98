"""The options and ini keys of one run, and the libraries and protocols that they select."""

import math
import os
import shlex
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import msgspec
import pytest

from ..core.exceptions import FoldbenchError, validate_name
from ..core.library import Library, StrPath
from ..core.messages import quote_value
from ..datasets.references import list_references
from ..evaluation.executors import Executor
from ..gate.decision import Policy
from ..gate.thresholds import parse_tolerance_lines
from ..io.files import read_toml
from ..io.libraries import loading
from ..io.libraries.loading import load_training_set
from ..io.outputs import DEFAULT_BASELINE_DIRECTORY
from ..io.storage.baselines import BaselineStore
from ..registry import get_active_registry
from ..reports.report import validate_report_paths


@dataclass(eq=False)
class LazyLibrary:
    """A library that is named at collection, and loaded when a method first needs it."""

    # As the user wrote it.
    text: str
    spec: StrPath | Library

    @cached_property
    def name(self) -> str:
        try:
            return loading.get_library_name(self.spec, get_active_registry().libraries)
        except FoldbenchError:  # loading it raises the error again
            return Path(self.text).stem

    @cached_property
    def library(self) -> Library:
        return Library.load(self._loadable_spec)

    @cached_property
    def training_set(self) -> Library:
        """As `library`, but a FASTA file needs no labels."""
        return load_training_set(self._loadable_spec, get_active_registry().libraries)

    @property
    def _loadable_spec(self) -> StrPath | Library:
        """A bare word that names no file is passed as a name, so that the error lists the known libraries."""
        is_unknown_name = isinstance(self.spec, Path) and not self.spec.exists() and self.spec.name == self.text
        return self.text if is_unknown_name and not os.path.exists(self.text) else self.spec

    def __repr__(self) -> str:
        return self.name


@dataclass(eq=False)
class Selection:
    """The project's libraries and protocols. Those of the command line replace those of the ini file."""

    invocation_directory: Path
    ini_directory: Path
    option_specs: list[str]
    ini_specs: list[str]
    option_protocols: list[str]
    ini_protocols: list[str]
    # The names of the protocols that the collected methods list for themselves.
    method_protocols: set[str] = field(default_factory=set)
    _libraries: dict[object, LazyLibrary] = field(default_factory=dict)

    def resolve_library(self, spec: StrPath | Library, directory: Path) -> LazyLibrary:
        """Return one object for each library, however `spec` is written, so that it is loaded once."""
        text = spec.name if isinstance(spec, Library) else str(spec)
        if not isinstance(spec, Library) and not loading.is_library_name(spec, get_active_registry().libraries):
            spec = resolve_path(directory, text)
        return self._libraries.setdefault(spec, LazyLibrary(text, spec))

    @property
    def option_libraries(self) -> list[LazyLibrary]:
        return [self.resolve_library(spec, self.invocation_directory) for spec in self.option_specs]

    @property
    def ini_libraries(self) -> list[LazyLibrary]:
        return [self.resolve_library(spec, self.ini_directory) for spec in self.ini_specs]

    @property
    def project_libraries(self) -> list[LazyLibrary]:
        return list(dict.fromkeys(self.option_libraries or self.ini_libraries))

    @property
    def library_names(self) -> set[str]:
        """Of every library that the configuration or a collected method names."""
        return {library.name for library in (*self.ini_libraries, *self.option_libraries, *self._libraries.values())}


@dataclass(frozen=True, eq=False)
class Settings:
    """The validated options and ini keys, as `read_settings` returns them."""

    config: pytest.Config
    selection: Selection
    baselines: BaselineStore
    executor: Executor
    report_paths: list[Path]
    reference_names: list[str]
    tolerances: dict[str, str]
    z_threshold: float
    query: str | None
    is_update: bool
    is_exact: bool
    has_ratchet: bool
    is_dry_run: bool

    @property
    def policy(self) -> Policy:
        """Not cached, since collection loads further conftest.py files, which may add metrics."""
        return Policy(get_active_registry().metrics, is_update=self.is_update, has_ratchet=self.has_ratchet)

    @cached_property
    def baseline_keys(self) -> list[tuple[str, str, str]]:
        """The library, the protocol and the method of each stored baseline."""
        return list(map(self.baselines.parse_key, self.baselines.list_files()))


def read_settings(config: pytest.Config, is_dry_run: bool) -> Settings:
    """Return the validated options and ini keys, or raise `FoldbenchError`."""
    option, invocation_directory = config.option, config.invocation_params.dir
    ini_directory = config.inipath.parent if config.inipath else config.rootpath
    try:
        has_ratchet, ini_baselines = config.getini("foldbench_ratchet"), config.getini("foldbench_baselines")
        is_exact = config.getini("foldbench_exact")
        tolerances = parse_tolerance_lines(_read_ini_lines(config, "foldbench_tolerances"))
        selection = Selection(
            invocation_directory,
            ini_directory,
            option_specs=option.foldbench_library or [],
            ini_specs=_read_ini_words(config, "foldbench_libraries") or ["scope1500"],
            option_protocols=option.foldbench_protocol or [],
            ini_protocols=_read_ini_words(config, "foldbench_protocols") or ["fold"],
        )
    except (TypeError, ValueError) as error:
        raise FoldbenchError(f"a foldbench key in {config.inipath} is not valid: {error}") from None
    default_directory = ini_directory / ini_baselines if ini_baselines else config.rootpath / DEFAULT_BASELINE_DIRECTORY
    settings = Settings(
        config,
        selection,
        BaselineStore(resolve_path(invocation_directory, option.foldbench_baselines or default_directory)),
        Executor(
            option.foldbench_workers,
            option.foldbench_scheduler,
            get_xdist_worker_count(config),
            threads=option.foldbench_threads,
        ),
        report_paths=[invocation_directory / path for path in option.foldbench_report or []],
        reference_names=option.foldbench_reference or [],
        tolerances=tolerances,
        z_threshold=_read_z_threshold(config),
        query=option.foldbench_query,
        is_update=option.foldbench_update and option.foldbench_query is None,
        is_exact=is_exact,
        has_ratchet=has_ratchet,
        is_dry_run=is_dry_run,
    )
    if not is_xdist_worker(config):
        validate_report_paths(settings.report_paths, settings.baselines.directory)
        _validate_addopts(config)
        _validate_reference_names(settings.reference_names)
    return settings


def is_xdist_worker(config: pytest.Config) -> bool:
    return hasattr(config, "workerinput")


def get_xdist_worker_count(config: pytest.Config) -> int:
    return getattr(config, "workerinput", {}).get("workercount", 1)


def has_only_node_ids(config: pytest.Config) -> bool:
    """Whether every path argument names an item with `::`. Such a run ignores all other baselines."""
    return all("::" in argument for argument in config.args)


def resolve_path(directory: Path, path: StrPath) -> Path:
    """Return an absolute, normalized path. Symbolic links are kept, as pytest keeps them."""
    return Path(os.path.abspath(directory / path))


def resolve_arguments(config: pytest.Config) -> list[Path]:
    """Return the path of each of pytest's arguments. With `--pyargs`, one may name a module or a package."""

    def locate_argument(argument: str) -> str:
        with suppress(AttributeError, ImportError, ValueError):  # it is a path
            if config.option.pyargs and (spec := find_spec(argument)):
                return next(iter(spec.submodule_search_locations or ()), spec.origin or argument)
        return argument

    return [resolve_path(config.invocation_params.dir, locate_argument(argument)) for argument in config.args]


def format_path(config: pytest.Config, path: Path) -> str:
    """Relative to the directory in which pytest was started, if `path` is inside it."""
    directory = config.invocation_params.dir
    return str(path.relative_to(directory) if path.is_relative_to(directory) else path)


def _validate_addopts(config: pytest.Config) -> None:
    """Raise if an update or a query comes from addopts, where it would disable the gate for every run."""
    addopts = [*config.getini("addopts"), *shlex.split(os.environ.get("PYTEST_ADDOPTS", ""))]
    arguments = list(map(str, config.invocation_params.args))
    for name, is_set in (
        ("--foldbench-update", config.option.foldbench_update),
        ("--foldbench-query", config.option.foldbench_query is not None),
    ):
        is_typed = any(argument.partition("=")[0] == name or argument.startswith("@") for argument in arguments)
        if is_set and (not is_typed or any(argument.partition("=")[0] == name for argument in addopts)):
            raise FoldbenchError(
                f"{name} in addopts or PYTEST_ADDOPTS would let every regression pass. "
                "Remove it there, and pass it on the command line"
            )


def _validate_reference_names(names: list[str]) -> None:
    """Raise on a name that no library has, before any method runs."""
    for name in names:
        known = {"all"}.union(*map(list_references, get_active_registry().libraries))
        validate_name("reference", name, sorted(known))


def _read_z_threshold(config: pytest.Config) -> float:
    value = _read_ini_value(config, "foldbench_z_threshold")
    try:
        threshold = float(str(value))
    except ValueError:
        threshold = math.nan
    if not math.isfinite(threshold):
        raise FoldbenchError(f"foldbench_z_threshold must be a number such as 3.0, not {quote_value(value)}")
    return threshold


def _read_ini_words(config: pytest.Config, key: str) -> list[str]:
    value = _read_ini_value(config, key)
    return shlex.split(value) if isinstance(value, str) else _validate_strings(key, value)


def _read_ini_lines(config: pytest.Config, key: str) -> list[str]:
    """Return an ini key's lines. In TOML it may also be a list, or a table of `name = value`."""
    value = _read_ini_value(config, key)
    if isinstance(value, dict):
        return [f"{name} = {item}" for name, item in value.items()]
    return value.splitlines() if isinstance(value, str) else _validate_strings(key, value)


def _validate_strings(key: str, value: object) -> list[str]:
    try:
        return msgspec.convert(value, list[str])
    except msgspec.ValidationError:
        raise FoldbenchError(f"{key} must be a list of strings, not {quote_value(value)}") from None


def _read_ini_value(config: pytest.Config, key: str) -> Any:
    """In `[tool.pytest]` and pytest.toml, pytest allows each key one type. Any other is read from the file here."""
    try:
        return config.getini(key)
    except TypeError, pytest.UsageError:
        assert config.inipath
        document = read_toml(config.inipath)
        return (document["pytest"] if config.inipath.name.endswith("pytest.toml") else document["tool"]["pytest"])[key]
