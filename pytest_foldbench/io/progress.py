"""A progress line with the remaining time, shown on a terminal and never in a log."""

import os
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, TextIO

_REFRESH_SECONDS = 0.5
_terminals: list[TextIO | None] = []


@contextmanager
def duplicate_terminal() -> Iterator[None]:
    """Duplicate the terminal's descriptor, so that progress still reaches it while pytest captures output."""
    terminal = next((os.fdopen(os.dup(fd), "w") for fd in (2, 1) if os.isatty(fd)), None)
    _terminals.append(terminal)
    try:
        yield
    finally:
        _terminals.pop()
        if terminal:
            terminal.close()


class _HiddenProgressBar:
    """The part of tqdm's interface that we and pooch use, without the 25 ms that importing tqdm takes."""

    def update(self, *_: object) -> None: ...

    def __enter__(self) -> _HiddenProgressBar:
        return self

    reset = close = __exit__ = update


def create_progress_bar(description: str, total: int = 1) -> Any:
    """Return a tqdm progress bar, for use as a context manager."""
    terminal = _terminals[-1] if _terminals else sys.stderr
    if not (terminal and terminal.isatty()) or os.environ.get("CI") or os.environ.get("TERM") == "dumb":
        return _HiddenProgressBar()
    from tqdm import tqdm

    class ProgressBar(tqdm):  # type: ignore[type-arg]
        # The defaults start a thread and multiprocessing's resource tracker, which would count in a method's cost.
        monitor_interval, _lock = 0, threading.RLock()

        def display(self, msg: str | None = None, pos: int | None = None) -> None:
            # Save the cursor and disable line wrapping, to preserve pytest's unfinished line.
            print(f"\x1b7\x1b[?7l{self if msg is None else msg}\x1b[K\x1b[?7h\x1b8", end="", file=terminal, flush=True)

    return ProgressBar(
        desc=description,
        total=total,
        file=terminal,
        bar_format=" {desc} {percentage:.0f}%, {remaining} left",
        leave=False,
        delay=_REFRESH_SECONDS,
        mininterval=_REFRESH_SECONDS,
        miniters=1,
        smoothing=0,
    )
