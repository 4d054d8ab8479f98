"""The exceptions that users see."""

import os
from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager

from .messages import quote_value

_PACKAGE_DIRECTORY = os.path.dirname(os.path.dirname(__file__)) + os.sep


class FoldbenchError(Exception):
    """Invalid input. The message names the location, the cause and the fix, and is shown without a traceback.

    Examples
    --------
    >>> import pytest_foldbench as foldbench
    >>> try:
    ...     foldbench.Protocol("mine", same="class")
    ... except foldbench.FoldbenchError as error:
    ...     print(error)
    unknown level 'class'. Use one of: family, superfamily, fold
    """


class WorkerError(Exception):
    """A method raised on a worker. The message is its traceback there."""


def make_unknown_name_error(kind: str, name: object, known_names: Iterable[str]) -> FoldbenchError:
    return FoldbenchError(
        f"unknown {kind} {quote_value(name)}. Use one of: {', '.join(known_names) or '(there is none)'}"
    )


def validate_name(kind: str, name: object, known_names: Collection[str]) -> None:
    """Raise unless `name` is one of `known_names`. `kind` says what it should name, such as "protocol"."""
    if not isinstance(name, str) or name not in known_names:
        raise make_unknown_name_error(kind, name, known_names)


@contextmanager
def prefix_errors(prefix: str) -> Iterator[None]:
    """Start the message of any FoldbenchError with `prefix`, such as the name of the file that is being read."""
    try:
        yield
    except FoldbenchError as error:
        raise FoldbenchError(f"{prefix} {error}") from None


def trim_traceback(error: BaseException) -> BaseException:
    """Remove this package's leading frames, so that the traceback starts in the user's code."""
    entry = error.__traceback__
    while entry and entry.tb_frame.f_code.co_filename.startswith(_PACKAGE_DIRECTORY):
        entry = entry.tb_next
    return error.with_traceback(entry) if entry or isinstance(error, WorkerError) else error
