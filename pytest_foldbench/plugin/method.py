"""The `@foldbench.method` decorator."""

# Otherwise inspect.signature would evaluate the names that only type checkers import.
from __future__ import annotations

import inspect
import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

import pytest

if TYPE_CHECKING:
    from ..core.library import Library, StrPath
    from ..core.protocols import Protocol

_TAG = "_foldbench_method"


@dataclass(eq=False)
class Method:
    """The decorator's arguments. They are validated when the method runs, so that a mistake fails only that method."""

    function: Callable[..., Any]
    name: str
    libraries: list[StrPath | Library] | None
    protocols: list[str | Protocol] | None
    tolerances: Mapping[str, Any]
    limits: Mapping[str, Any]
    optional: bool
    marks: list[Any]
    exact: bool | None
    repeats: int | None
    trained_on: StrPath | Library | None

    @property
    def file(self) -> Path:
        return Path(os.path.abspath(inspect.getfile(inspect.unwrap(self.function))))

    @staticmethod
    def from_fixture(fixture: object) -> Method | None:
        declaration = inspect.getattr_static(fixture, _TAG, None)  # static, since a module may hold lazy proxies
        return declaration if isinstance(declaration, Method) else None


def method(
    function: Callable[..., Any] | None = None,
    *,
    name: str | None = None,
    libraries: Iterable[StrPath | Library] | StrPath | Library | None = None,
    protocols: Iterable[str | Protocol] | str | Protocol | None = None,
    tolerances: Mapping[str, str | float | None] | None = None,
    limits: Mapping[str, float] | None = None,
    optional: bool = False,
    exact: bool | None = None,
    repeats: int | None = None,
    trained_on: StrPath | Library | None = None,
    marks: Iterable[pytest.MarkDecorator] | pytest.MarkDecorator = (),
    scope: Literal["function", "class", "module", "package", "session"] = "function",
    params: Iterable[object] | None = None,
    ids: Sequence[object] | Callable[[Any], object] | None = None,
) -> Any:
    """Declare a fixture that returns a scorer. `pytest --foldbench` measures it and gates it.

    Use it bare or with keywords, in a test module, a test class or a conftest.py. Like any fixture, the function can
    request others, among them `foldbench_library`, and can `yield` its scorer and then clean up.

    Parameters
    ----------
    function : callable
        Returns or yields a scorer, such as that of `pairwise`, `embeddings` or `command`.
    name : str, optional
        The name in tables and baselines. The function's name by default.
    libraries : list of str, path or Library, optional
        Where to measure it, in place of the project's libraries. Paths are relative to the method's file.
    protocols : list of str or Protocol, optional
        How to measure it, in place of the project's protocols.
    tolerances : dict, optional
        For each metric, how much worse than its baseline it may get: `"2%"`, a number, or `"off"`.
        A key can be narrowed to `library:metric` or `library:protocol:metric`.
    limits : dict, optional
        For each metric, the worst value allowed, whatever the baseline. Keys are those of `tolerances`.
    optional : bool
        Whether the build passes if the method has a baseline but is skipped or not reached.
    exact : bool, optional
        For a deterministic method: fail if any query's stored measures differ from the baseline's. The default is the
        ini key `foldbench_exact`. It can't be combined with `repeats`.
    repeats : int, optional
        For a method with randomness: how often to run the fixture. It is gated on the mean, given the spread. The
        fixture `foldbench_repeat` counts from 0, for a seed. With 1, a single draw is taken as it is.
    trained_on : str, path or Library, optional
        The training set. Results are split by what each query shares with it, and the queries of superfamilies
        that it lacks are also gated on their own. A FASTA file without labels is matched by sequence.
    marks : mark or list of marks
        pytest marks for the method's items.
    scope : str
        As for `pytest.fixture`. With `"session"`, a model is loaded once for all libraries.
    params, ids : list, optional
        As for `pytest.fixture`. Each parameter has its own baseline, so each needs a name of its own.

    Returns
    -------
    fixture
        The fixture, or, without `function`, a decorator that makes it.

    Examples
    --------
    >>> import pytest_foldbench as foldbench
    >>> @foldbench.method(libraries=["scope82"], tolerances={"adjusted_rank": "2%"})
    ... def length():
    ...     return foldbench.pairwise(lambda query, target: -abs(len(query.sequence) - len(target.sequence)))
    """

    def create_fixture(function: Callable[..., Any]) -> Any:
        # Marks written under the decorator would be lost on a fixture, so they go to the method's items.
        all_marks = [*vars(function).pop("pytestmark", []), *(_to_list(marks) or [])]
        declaration = Method(
            function=function,
            name=str(name or function.__name__),
            libraries=_to_list(libraries),
            protocols=_to_list(protocols),
            tolerances=tolerances or {},
            limits=limits or {},
            optional=optional,
            marks=[getattr(pytest.mark, mark) if isinstance(mark, str) else mark for mark in all_marks],
            exact=exact,
            repeats=repeats,
            trained_on=trained_on,
        )
        fixture = pytest.fixture(function, name=declaration.name, scope=scope, params=params, ids=ids)
        setattr(fixture, _TAG, declaration)
        return fixture

    if function is not None and not callable(function):
        raise TypeError(f"foldbench.method takes keywords only, as in @foldbench.method(name={function!r})")
    return create_fixture(function) if function else create_fixture


def _to_list(value: Any) -> list[Any] | None:
    """Convert one value or an iterable to a list. None stays None."""
    if value is None:
        return None
    is_scalar = isinstance(value, str) or not isinstance(value, Iterable) or hasattr(value, "scheme")  # a Library
    return [value] if is_scalar else list(value)
