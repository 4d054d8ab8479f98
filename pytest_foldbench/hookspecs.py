"""Hooks through which a conftest.py or an installed package adds to foldbench."""

# pluggy calls inspect.signature, which would otherwise evaluate the names that only type checkers import.
from __future__ import annotations

from typing import TYPE_CHECKING

import pluggy

if TYPE_CHECKING:
    from collections.abc import Callable, Iterable, Mapping

    from .core.library import Library, StrPath
    from .core.metrics import Metric
    from .core.protocols import Protocol
    from .io.hits.schema import Format

hookspec = pluggy.HookspecMarker("pytest")


@hookspec
def pytest_foldbench_libraries() -> Mapping[str, StrPath | Callable[[], Library | StrPath]] | None:
    """Give libraries names, for use wherever a library is named.

    Returns
    -------
    dict
        For each name, a path, or a function that returns a path or a `Library` and is called on first use.

    Examples
    --------
    >>> import pytest_foldbench as foldbench
    >>> def pytest_foldbench_libraries():
    ...     return {"toy": lambda: foldbench.Library("toy", "pqr", ["a.1.1.1", "a.1.1.2", "b.1.1.1"])}
    """


@hookspec
def pytest_foldbench_formats() -> Iterable[Format] | None:
    """Add formats of hit tables.

    Returns
    -------
    list of Format
        A file has one if the user names it, or by the format's `endings` or `recognise`.

    Examples
    --------
    >>> import pytest_foldbench as foldbench
    >>> def read_arrows(lines):
    ...     for query, _, target, score in map(str.split, lines):
    ...         yield query, target, float(score)
    >>> def pytest_foldbench_formats():
    ...     return [foldbench.Format("arrows", read_arrows, endings=[".arrows"])]
    """


@hookspec
def pytest_foldbench_protocols() -> Iterable[Protocol] | None:
    """Add protocols, which say what counts as a relative and as a wrong target.

    Returns
    -------
    list of Protocol
        Each can then be chosen by its name.

    Examples
    --------
    >>> import pytest_foldbench as foldbench
    >>> def pytest_foldbench_protocols():
    ...     return [foldbench.Protocol("lenient", related_folds=[foldbench.ROSSMANN_LIKE])]
    """


@hookspec
def pytest_foldbench_metrics() -> Iterable[Metric] | None:
    """Add metrics to every result.

    Returns
    -------
    list of Metric
        One that has a tolerance is gated by default.

    Examples
    --------
    >>> import pytest_foldbench as foldbench
    >>> def pytest_foldbench_metrics():
    ...     return [foldbench.Metric("perfect", lambda q: q.adjusted_rank == 1, summary="sum", better="higher")]
    """
