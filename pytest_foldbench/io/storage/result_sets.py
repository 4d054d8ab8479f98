"""The results that a command's argument names: a report, a baseline, a directory, or a git revision or range."""

import os
import re
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from ...core.exceptions import FoldbenchError
from ...core.metrics import COST_METRICS
from ...gate.outcome import Entry
from .baselines import rename_from_path
from .git import GitError, read_revisions
from .reader import Document, read_document

# REVISION, A..B, and either with :PATH. A colon inside braces belongs to the revision, as in `main@{10:00}`.
_REVISION_ARGUMENT = re.compile(r"(?P<revisions>(?:\{[^}]*\}|[^:])+)(?::(?P<path>.*))?", re.DOTALL)
# Standard input, an absolute path, a `.` or `..` component, or a JSON file. `..B` is a range.
_NOT_A_REVISION = re.compile(r"^-$|^/|(^|/)\.\.?(/|$)|\.json$")


class ResultSet(NamedTuple):
    """The results of one file, directory or commit."""

    # The argument as given or, in a range, the commit's abbreviated hash.
    name: str
    # By (library, protocol, method).
    entries: dict[tuple[str, str, str], Entry]
    # The errors of the runs as a whole.
    problems: list[str]
    is_revision: bool


def load_result_set(argument: str | Path, drop_cost_limits: bool = False) -> ResultSet:
    """Load a report, a baseline, a directory of them, or what is committed at `REVISION` or `REVISION:PATH`.

    An existing path takes precedence over a revision. With `drop_cost_limits`, baselines lose their limits on costs,
    which they don't store.
    """
    return _load_argument(str(argument), drop_cost_limits, allow_range=False, include_start=False)[0]


def load_result_sets(
    argument: str | Path, drop_cost_limits: bool = False, include_start: bool = False
) -> list[ResultSet]:
    """Like `load_result_set`, but `A..B` gives each commit that changed the baselines, oldest first.

    With `include_start`, the results at `A` come first, if it has any.
    """
    return _load_argument(str(argument), drop_cost_limits, allow_range=True, include_start=include_start)


def _load_argument(argument: str, drop_cost_limits: bool, allow_range: bool, include_start: bool) -> list[ResultSet]:
    """Return one result set for a path or a revision, and one for each commit of a range."""
    path, match = Path(argument), _REVISION_ARGUMENT.fullmatch(argument)
    if os.path.lexists(path) or not match or _NOT_A_REVISION.search(match["revisions"]):
        if path.suffix.lower() in (".tsv", ".md", ".html") and not path.is_dir():
            raise FoldbenchError(f"{path} is not JSON. Give a .json report, a baseline, or a directory of them")
        files = sorted(path.rglob("[!.]*.json")) if path.is_dir() else [path]
        documents = ((file, read_document(file)) for file in files)
        return [_merge_documents(argument, documents, drop_cost_limits, is_revision=False)]
    try:
        snapshots = list(read_revisions(match["revisions"], match["path"], allow_range, include_start))
    except GitError as error:
        raise FoldbenchError(f"can't read {argument}: no such file or directory in {Path.cwd()}, and {error}") from None
    return [
        _merge_documents(name or argument, documents, drop_cost_limits, is_revision=True)
        for name, documents in snapshots
    ]


def _merge_documents(
    name: str, documents: Iterable[tuple[Path, Document]], drop_cost_limits: bool, is_revision: bool
) -> ResultSet:
    """Collect the entries of several files. Raise if two have one key, or if there is no result."""
    result_set = ResultSet(name, {}, [], is_revision)
    for path, document in documents:
        result_set.problems.extend(f"{path}: {problem}" for problem in document.problems)
        for entry in document.entries:
            if entry.status in ("updated", "stale") and not (entry.result or entry.failures):
                continue  # the run knew that this method was removed
            if not document.is_report:
                entry = rename_from_path(entry, path)
                if drop_cost_limits:
                    entry = replace(entry, limits={k: v for k, v in entry.limits.items() if k not in COST_METRICS})
            if entry.key in result_set.entries:
                raise FoldbenchError(f"{name} holds {'/'.join(entry.key)} twice. Compare one file at a time")
            result_set.entries[entry.key] = entry
    if not any(entry.result or entry.failures for entry in result_set.entries.values()):
        raise FoldbenchError(f"{name} holds no result. Give a JSON report, a baseline, or a directory of them")
    return result_set
