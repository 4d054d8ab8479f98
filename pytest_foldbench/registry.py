"""Building the `Registry` through pluggy, from the built-in entries, installed plugins and conftest.py files."""

import re
import sys
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from functools import cache, partial
from importlib import import_module
from importlib.util import find_spec, resolve_name
from pathlib import Path
from types import MappingProxyType
from typing import Any

import pluggy

from . import hookspecs
from .core.exceptions import FoldbenchError
from .core.registry import Registry

_BUILT_INS_NAME = "foldbench-built-ins"
# The two ways in which a plugin's module can provide a hook without naming it.
_STAR_IMPORT = re.compile(r"(?m)^\s*from\s+([\w.]+)\s+import\s+\*")
_PYTEST_PLUGINS = re.compile(r"""(?m)^pytest_plugins\b[^=\n]*=\s*([\[(][^\])]*|["'].*)""")
# The plugin managers of the running pytest sessions, the innermost last.
_pytest_managers: list[pluggy.PluginManager] = []
# `_load_entries` reverses pluggy's call order, so these come first in lists and tables.
_built_in_hook = pluggy.HookimplMarker("pytest")(trylast=True)


def get_active_registry() -> Registry:
    """Return the registry of the running pytest session, or else that of the installed plugins.

    Only entry points call this. All other code takes the registry, or one of its mappings, as a parameter.
    """
    return Registry(partial(_load_entries, _pytest_managers[-1] if _pytest_managers else _get_standalone_manager()))


@contextmanager
def use_plugin_manager(manager: pluggy.PluginManager) -> Iterator[None]:
    """Make pytest's `manager`, which also has the conftest.py files, the source of the active registry."""
    manager.register(_BuiltIns(), _BUILT_INS_NAME)
    _pytest_managers.append(manager)
    try:
        yield
    finally:
        _pytest_managers.remove(manager)


class _BuiltIns:
    """The package's own entries, as a plugin. Each kind is imported on first use."""

    @_built_in_hook
    def pytest_foldbench_libraries(self) -> Mapping[str, Any]:
        from .datasets.libraries import BUNDLED_LIBRARIES, DOWNLOADED_LIBRARIES

        return {**BUNDLED_LIBRARIES, **DOWNLOADED_LIBRARIES}

    @_built_in_hook
    def pytest_foldbench_formats(self) -> Iterable[Any]:
        from .io.hits.formats import FORMATS

        return FORMATS

    @_built_in_hook
    def pytest_foldbench_protocols(self) -> Iterable[Any]:
        from .core.protocols import PROTOCOLS

        return PROTOCOLS

    @_built_in_hook
    def pytest_foldbench_metrics(self) -> Iterable[Any]:
        from .core.metrics import METRICS

        return METRICS


def _load_entries(manager: pluggy.PluginManager, kind: str) -> Mapping[str, Any]:
    """Call the hook `pytest_foldbench_<kind>`, and return its entries by name."""

    def list_entries(returned: Any) -> Iterable[tuple[str, Any]]:
        return returned.items() if kind == "libraries" else ((entry.name, entry) for entry in returned)

    hook = getattr(manager.hook, f"pytest_foldbench_{kind}")
    try:
        # pluggy calls the newest plugin first.
        named_entries = [pair for returned in reversed(hook()) for pair in list_entries(returned or {})]
    except (AttributeError, TypeError) as error:
        message = f"{_describe_hook(hook)} failed: {error}. docs/extending.md shows what to return"
        raise FoldbenchError(message) from error
    entries: dict[str, Any] = {}
    for name, entry in named_entries:
        if entries.setdefault(name, entry) != entry:
            raise FoldbenchError(f"{_describe_hook(hook)} reuses the name {name!r}. Rename it")
    return MappingProxyType(entries)


def _describe_hook(hook: pluggy.HookCaller) -> str:
    plugins = [impl.plugin_name for impl in hook.get_hookimpls() if impl.plugin_name != _BUILT_INS_NAME]
    return f"{hook.name} in {' or '.join(plugins)}"


class _StandaloneManager(pluggy.PluginManager):
    """Finds hooks as pytest does: by name, without a marker, and also in the modules of `pytest_plugins`."""

    def parse_hookimpl_opts(self, plugin: object, name: str) -> Any:
        return (super().parse_hookimpl_opts(plugin, name) or {}) if name.startswith("pytest_foldbench_") else None

    def register_with_dependencies(self, plugin: object, name: str) -> None:
        """Register `plugin` once, and then the modules that its `pytest_plugins` lists."""
        if not (self.is_registered(plugin) or self.has_plugin(name)):
            self.register(plugin, name)
            listed = getattr(plugin, "pytest_plugins", ())
            for module in listed.split(",") if isinstance(listed, str) else listed:
                self.register_with_dependencies(import_module(module), module)


@cache
def _get_standalone_manager() -> pluggy.PluginManager:
    """Load only the pytest plugins that mention foldbench. Loading all would import pytest and its whole ecosystem."""
    from importlib.metadata import entry_points

    manager = _StandaloneManager("pytest")
    manager.add_hookspecs(hookspecs)
    manager.register(_BuiltIns(), _BUILT_INS_NAME)
    for entry in entry_points(group="pytest11"):
        if entry.module.partition(".")[0] == __package__:
            continue
        metadata = (entry.dist and entry.dist.read_text("METADATA")) or ""
        if "foldbench" in metadata or _has_foldbench_in_source(entry.module, set()):
            manager.register_with_dependencies(entry.load(), entry.name)
    return manager


def _has_foldbench_in_source(module: str, visited: set[str]) -> bool:
    """Search the source of `module`, and of the modules whose hooks it provides, without importing any."""
    if module in visited or not (path := _find_source(module)):
        return False
    visited.add(module)
    source = path.read_text("latin-1")
    package = module if path.name == "__init__.py" else module.rpartition(".")[0]
    providers = [resolve_name(name, package) for name in _STAR_IMPORT.findall(source)]
    providers += re.findall(r"\w[\w.]*", " ".join(_PYTEST_PLUGINS.findall(source)))
    return "foldbench" in source or any(_has_foldbench_in_source(provider, visited) for provider in providers)


def _find_source(module: str) -> Path | None:
    """`find_spec` of a submodule would import its parent packages, so only the top-level name is looked up."""
    top_level, *submodules = module.split(".")
    spec = sys.modules[top_level].__spec__ if top_level in sys.modules else find_spec(top_level)
    if spec is None:
        return None
    stems = [Path(directory, *submodules) for directory in spec.submodule_search_locations or ()]
    candidates = [path for stem in stems for path in (stem / "__init__.py", stem.with_suffix(".py"))]
    return next(filter(Path.is_file, candidates if stems else [Path(spec.origin or "")]), None)
