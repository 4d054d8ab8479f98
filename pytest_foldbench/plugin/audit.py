"""The baselines that no item of the run covers: stale, skipped with their file, or not collected.

Each becomes an item, so that it fails like any other, also under xdist, where only workers collect. A baseline is
exempt if it is optional, or if the user's arguments exclude its method.
"""

import os
import shlex
from collections import defaultdict
from dataclasses import dataclass, replace
from fnmatch import fnmatch
from functools import cached_property
from itertools import filterfalse
from pathlib import Path
from typing import Any

import pytest

from ..core.exceptions import FoldbenchError
from ..gate.decision import BaselineFile, Event, EventKind, Facts, Policy, decide_outcome
from ..gate.outcome import Entry
from ..io.storage.baselines import escape_file_name, find_rename_candidates
from ..io.storage.reader import CorruptFileError
from ..reports.terminal import render_failure
from . import private_api
from .case import CASE, get_protocol_name
from .collectors import CollectionLog, find_collectable_files, parse_method_names
from .discovery import Discovery, format_item_name, format_library_id
from .settings import Settings, format_path, has_only_node_ids, resolve_arguments, resolve_path

_FILTER_OPTIONS = ("keyword", "markexpr", "deselect", "ignore", "ignore_glob", "noconftest", "lf", "stepwise")


class BaselineItem(pytest.Item):
    """Reports the outcome of a baseline whose method has no item."""

    def __init__(self, *, facts: Facts, policy: Policy, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.facts, self.outcome = facts, decide_outcome(facts, policy)
        self.add_marker("foldbench")

    def runtest(self) -> None:
        if self.outcome.failures:
            pytest.fail("\n".join(render_failure(self.outcome)), pytrace=False)
        if self.outcome.status == "skipped":
            pytest.skip(self.outcome.notes[0])

    def reportinfo(self) -> tuple[Path, int, str]:
        return self.path, 0, f"baseline of {self.name}"


@dataclass(eq=False)
class BaselineAudit:
    """Adds a `BaselineItem` for each baseline that the run would otherwise miss."""

    settings: Settings
    discovery: Discovery
    log: CollectionLog

    @pytest.hookimpl(tryfirst=True)
    def pytest_collection_finish(self, session: pytest.Session) -> None:
        """Runs after all hooks that can drop items, so none can drop those that are added here."""
        if self.settings.query is not None:
            return
        baselines = self.settings.baselines
        cases = [item.stash[CASE] for item in session.items if CASE in item.stash]
        covered = {baselines.get_path(*entry.key) for case in cases for entry in case.create_entries()}
        classifier = _BaselineClassifier(self.settings, self.discovery, self.log, session)
        others = [path for path in baselines.list_files() if path not in covered]
        # A run of node ids touches no other baseline. The update command that a failure suggests relies on that.
        if has_only_node_ids(session.config):
            if not all(map(Path.exists, covered)):
                self._link_renames(list(filter(classifier.is_undeclared, others)))
            return
        items = [item for path in others if (item := classifier.create_item(path))]
        successors = self._link_renames([item.path for item in items if item.outcome.is_recordable])
        for item in items:
            item.facts = replace(item.facts, successor_paths=tuple(successors[item.path]))
        session.items += items

    def _link_renames(self, stale_paths: list[Path]) -> dict[Path, list[str]]:
        """Give each method without a baseline its rename candidates, and return the missing files for each of those."""
        successors = defaultdict(list)
        for case in (item.stash[CASE] for item in self.discovery.items if stale_paths):
            for path in filterfalse(Path.exists, case.list_baseline_paths()):
                case.rename_candidates[path] = find_rename_candidates(path, stale_paths)
                for stale_path in case.rename_candidates[path]:
                    successors[stale_path].append(str(path))
        return successors


def is_optional(settings: Settings, baseline_path: Path) -> bool:
    """Return whether the baseline says that its method is optional. An unreadable one doesn't."""
    try:
        return settings.baselines.read_entry(baseline_path).optional
    except FoldbenchError:
        return False


def has_filters(settings: Settings) -> bool:
    """Whether the user's arguments may have excluded any method."""
    config, selection = settings.config, settings.selection
    return (
        any(getattr(config.option, name, None) for name in _FILTER_OPTIONS)
        or bool(selection.option_specs or selection.option_protocols)
        or not _is_under_arguments(config, config.rootpath)
    )


@dataclass
class _BaselineClassifier:
    """Finds out why a baseline has no item. It is not a plugin, since registration would evaluate its properties."""

    settings: Settings
    discovery: Discovery
    log: CollectionLog
    session: pytest.Session

    def create_item(self, path: Path) -> BaselineItem | None:
        """Return None if the baseline at `path` is exempt."""
        config, items = self.settings.config, self._items_by_file_stem.get(path.stem)
        facts = self._classify_collected_method(path, items) if items else self._classify_missing_method(path)
        if facts is None:
            return None
        name = f"{facts.entry.method}[{facts.entry.library}-{facts.entry.protocol}]"
        node_id = f"{Path(os.path.relpath(path, config.rootpath)).as_posix()}::{name}"
        # The failure shows this node id, so users may pass it to --deselect. That doesn't exempt a stale baseline.
        is_deselected = node_id.startswith(tuple(config.option.deselect or ()))
        if is_deselected and facts.events[0].kind in (EventKind.NOT_COLLECTED, EventKind.SKIPPED):
            return None
        return BaselineItem.from_parent(
            self.session, name=name, nodeid=node_id, path=path, facts=facts, policy=self.settings.policy
        )

    def is_undeclared(self, path: Path) -> bool:
        """Whether the baseline's method is gone, judged by its file's source if it wasn't collected."""
        try:
            stored = self.settings.baselines.read_entry(path)
        except FoldbenchError:
            return False
        file, name = (
            resolve_path(self.settings.config.rootpath, stored.defined_in or ""),
            stored.method.partition("[")[0],
        )
        is_collected = any(item.stash[CASE].method.name == name for item in self.discovery.items)
        return path.stem not in self._items_by_file_stem and (
            is_collected or name not in set.union(*parse_method_names(file))
        )

    def _classify_collected_method(self, path: Path, items: list[pytest.Item]) -> Facts | None:
        """The method was collected as `items`, but doesn't run on this library under this protocol."""
        library, protocol, _ = self.settings.baselines.parse_key(path)
        on_library = [
            item for item in items if escape_file_name(item.stash[CASE].library.name) == path.parent.parent.name
        ]
        item = (on_library or items)[0]
        case = item.stash[CASE]
        entry = Entry(case.name, library, protocol, defined_in=case.defined_in)
        if self._is_excluded(entry, item) or is_optional(self.settings, path):
            return None
        if not on_library:
            cause = f"it no longer runs on {library}. Add that to foldbench_libraries, or to its own libraries"
        elif protocol not in map(get_protocol_name, case.declared_protocols):
            cause = f"it no longer runs under {protocol}. Add that to foldbench_protocols, or to its own protocols"
        else:
            cause = "a hook or a plugin dropped it. Let it run, deselect it with -k or -m, or declare it optional"
        return self._create_facts(entry, path, EventKind.NOT_COLLECTED, cause)

    def _classify_missing_method(self, path: Path) -> Facts | None:
        """No method of the baseline's name was collected."""
        baselines, log = self.settings.baselines, self.log
        library, protocol, method = baselines.parse_key(path)
        try:
            stored = baselines.read_entry(path)
        except FoldbenchError as error:
            message = f"{error}. An update of its method repairs it, and this run has none of that name"
            entry = Entry(method, library, protocol)
            return self._create_facts(entry, path, EventKind.RAISED, message, isinstance(error, CorruptFileError))
        if baselines.get_path(*stored.key) == path:  # the path truncates a long name
            library, protocol, method = stored.key
        entry = Entry(method, library, protocol, defined_in=stored.defined_in, optional=stored.optional)
        file = resolve_path(self.settings.config.rootpath, entry.defined_in or "")
        skip_reason = log.get_skip_reason(file)
        if method.partition("[")[0] in self.discovery.names_with_empty_parameters:
            skip_reason = "its list of parameters is empty"

        if not file.exists():
            return self._create_stale_facts(entry, path, f"{entry.defined_in} is gone")
        if skip_reason is None and log.is_fully_collected(file):
            return self._create_stale_facts(entry, path, f"{entry.defined_in} no longer has the method")
        if self._is_excluded(entry, None):
            return None
        if skip_reason is not None:
            return self._create_facts(entry, path, EventKind.SKIPPED, skip_reason, suggests_removal=False)
        if entry.optional:
            return None
        if any(map(file.is_relative_to, log.failed_paths)):
            cause = f"{entry.defined_in} could not be collected"
            return self._create_facts(entry, path, EventKind.NOT_COLLECTED, cause, suggests_removal=False)
        cause = (
            f"pytest did not collect {entry.defined_in}. Check collect_ignore, testpaths, norecursedirs and "
            "python_files, or exclude the file with --ignore"
        )
        return self._create_facts(entry, path, EventKind.NOT_COLLECTED, cause)

    def _create_stale_facts(self, entry: Entry, path: Path, cause: str) -> Facts:
        """Return the facts of a baseline whose method is gone from its file, and may have moved."""
        if file := self._find_possible_location(entry.method):
            cause += f". If it is now in {format_path(self.settings.config, file)}, update that file"
        return self._create_facts(entry, path, EventKind.REMOVED_OR_MOVED if file else EventKind.REMOVED, cause)

    def _create_facts(
        self, entry: Entry, path: Path, kind: EventKind, message: str, suggests_removal: bool = True
    ) -> Facts:
        """Return the facts of the baseline at `path`, with one event that says why it has no item."""
        if kind not in (EventKind.RAISED, EventKind.SKIPPED):
            message = f"it has a baseline, but {message}"
        facts = Facts(entry, BaselineFile(str(path)), events=(Event(kind, message),))
        command = shlex.join(["rm", format_path(self.settings.config, path)])
        return replace(facts, commands=(("To remove the baseline", command),)) if suggests_removal else facts

    def _find_possible_location(self, method: str) -> Path | None:
        """Return a file that this run didn't collect and that may define or import `method`."""
        name = method.partition("[")[0]
        if any(item.stash[CASE].method.name == name for item in self.discovery.items):
            return None  # only a parameter was removed
        files = (file for file, names in self._names_by_uncollected_file.items() if name in names)
        return next(files, min(self.log.failed_paths, default=None))

    def _is_excluded(self, entry: Entry, item: pytest.Item | None) -> bool:
        """Whether the user's arguments exclude this baseline. `item` is one of its method's, if any was collected."""
        config, selection = self.settings.config, self.settings.selection
        libraries = [library.name for library in selection.option_libraries]
        file = resolve_path(config.rootpath, entry.defined_in or "")
        if (
            entry.library not in (libraries or [entry.library])
            or entry.protocol not in (selection.option_protocols or [entry.protocol])
            or (item is None and file in self.log.bypassed_paths)
            or not _is_under_arguments(config, file)
            or _is_ignored(config, file)
        ):
            return True
        if item and item.stash[CASE].library.name == entry.library:
            is_dropped = item not in self.session.items
            return (is_dropped and private_api.is_selecting_by_history(config)) or private_api.is_deselected(item)
        # The marks of a method that wasn't collected are unknown, so -m can't exclude it.
        return private_api.is_deselected(_create_placeholder(self.session, entry, item), ignore_marks=item is None)

    @cached_property
    def _items_by_file_stem(self) -> dict[str, list[pytest.Item]]:
        """The collected items, by the name of their method's baseline file."""
        items = defaultdict(list)
        for item in self.discovery.items:
            items[escape_file_name(item.stash[CASE].name)].append(item)
        return items

    @cached_property
    def _names_by_uncollected_file(self) -> dict[Path, set[str]]:
        """The names that each file which this run didn't collect defines as methods, or imports."""
        config, parent = self.settings.config, self.settings.baselines.directory.parent
        # Baselines above the rootdir may have been recorded from another rootdir.
        root = parent if config.rootpath.is_relative_to(parent) and parent != parent.parent else config.rootpath
        files = [file for file in find_collectable_files(config, root) if not self.log.is_fully_collected(file)]
        return {file: set.union(*parse_method_names(file)) for file in files}


def _is_under_arguments(config: pytest.Config, file: Path) -> bool:
    """`testpaths` is configuration and excludes nothing. The working directory counts as an argument."""
    if config.args_source == config.ArgsSource.TESTPATHS:
        return True
    return any(map(file.is_relative_to, resolve_arguments(config)))


def _is_ignored(config: pytest.Config, file: Path) -> bool:
    """Return whether `--ignore`, `--ignore-glob` or `--noconftest` excludes `file`."""
    option, directory, paths = config.option, config.invocation_params.dir, [file, *file.parents]
    patterns = [str(resolve_path(directory, pattern)) for pattern in option.ignore_glob or []]
    return (
        any(resolve_path(directory, ignored) in paths for ignored in option.ignore or [])
        or any(fnmatch(str(path), pattern) for pattern in patterns for path in paths)
        or (option.noconftest and file.name == "conftest.py")
    )


class _PlaceholderItem(pytest.Item):
    def runtest(self) -> None:
        raise NotImplementedError


def _create_placeholder(session: pytest.Session, entry: Entry, sibling: pytest.Item | None) -> pytest.Item:
    """Return an item with the name that the method's would have. `sibling` is its item on another library."""
    method, _, ids = entry.method.removesuffix("]").partition("[")
    name = f"{format_item_name(method)}[{ids and f'{ids}-'}{format_library_id(entry.library)}]"
    parent = sibling.parent if sibling and sibling.parent else session
    node_id = f"{parent.nodeid if sibling else entry.defined_in}::{name}"
    item = _PlaceholderItem.from_parent(parent, name=name, nodeid=node_id)
    item.extra_keyword_matches.update(["foldbench", *Path(entry.defined_in or "").parts])
    item.own_markers += sibling.own_markers if sibling else []
    return item
