"""Clean-up of child processes and their files, even if this process is killed."""

import os
import signal
import subprocess
import tempfile
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

from ..core.exceptions import FoldbenchError

# Waits for a line on stdin, or for the pipe to close, which happens however this process ends. It renames the directory
# of process groups before reading it, so a worker that is still starting fails to register, and exits.
_WATCHDOG_SCRIPT = """
read line
mv "$1/groups" "$1/ending" && for group in $(ls "$1/ending"); do kill -s KILL -- "-$group"; done
rm -rf "$1"
"""


@contextmanager
def create_child_directory() -> Iterator[Path]:
    """Yield a temporary directory for the files of child processes.

    Afterwards, even after `kill -9` of this process, it is removed and its registered process groups are killed.
    """
    # SIGTERM and SIGHUP don't reach children in sessions of their own, so they raise KeyboardInterrupt here.
    with replace_signal_handlers(signal.SIG_DFL, signal.default_int_handler), ExitStack() as stack:
        with translate_write_errors("a temporary directory"):
            directory = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="foldbench-")))
            (directory / "groups").mkdir()
        if os.name == "posix":
            watchdog = subprocess.Popen(
                ["/bin/sh", "-c", _WATCHDOG_SCRIPT, "foldbench-watchdog", directory],
                stdin=subprocess.PIPE,
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                env={"PATH": os.pathsep.join([os.defpath, *os.get_exec_path()])},
                start_new_session=True,
            )
            stack.callback(watchdog.communicate, b"\n")
        yield directory


def register_process_group(directory: Path, group: int) -> Path:
    """Have process `group` killed when `directory` is removed. Deleting the returned file cancels that."""
    entry = directory / "groups" / str(group)
    entry.touch()
    return entry


@contextmanager
def defer_interrupts() -> Iterator[None]:
    """Postpone KeyboardInterrupt to the end of the block, so that no child is started without being recorded."""
    received: list[int] = []
    with replace_signal_handlers(signal.default_int_handler, lambda number, _: received.append(number)):
        yield
    if received:
        raise KeyboardInterrupt


@contextmanager
def translate_write_errors(description: str) -> Iterator[None]:
    """Convert an OSError from writing a temporary file to a FoldbenchError that names TMPDIR."""
    try:
        yield
    except OSError as error:
        location = f" in {tempfile.tempdir}" if tempfile.tempdir else ""
        raise FoldbenchError(
            f"can't write {description}{location}: {error.strerror or error}. "
            "Free disk space, or set TMPDIR to another directory"
        ) from None


@contextmanager
def replace_signal_handlers(current: Any, replacement: Any) -> Iterator[None]:
    """In the main thread, use `replacement` for each of SIGINT, SIGTERM and SIGHUP whose handler is `current`."""
    names = ("SIGINT", "SIGTERM", "SIGHUP") if threading.current_thread() is threading.main_thread() else ()
    numbers = [n for name in names if (n := getattr(signal, name, None)) and signal.getsignal(n) == current]
    for number in numbers:
        signal.signal(number, replacement)
    try:
        yield
    finally:
        for number in numbers:
            signal.signal(number, current)
