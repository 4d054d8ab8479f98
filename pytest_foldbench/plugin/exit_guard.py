"""Abort when a method ends the process with status 0, which would look like a passing run."""

import ctypes
import os
import platform
import signal
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any, NoReturn

# The tokens under which our exit handlers are registered with the C library.
_exit_handlers: list[Any] = []


@contextmanager
def abort_on_native_exit() -> Iterator[None]:
    """Turn `os._exit(0)` and C's `exit` into SIGABRT, for which pytest prints a traceback.

    The guard applies to this process only, not to those that Python forks from it.
    """
    real_exit, guarded_pid = os._exit, os.getpid()

    def guard_exit(status: int) -> NoReturn:
        # A module may have kept this function by `from os import _exit`, and call it after the guard has ended.
        if status == 0 and os.getpid() == guarded_pid and os._exit is not real_exit:
            os.abort()
        real_exit(status)

    os._exit = guard_exit
    try:
        with _abort_on_c_exit():
            yield
    finally:
        os._exit = real_exit


@contextmanager
def _abort_on_c_exit() -> Iterator[None]:
    """With glibc, register an exit handler that raises SIGABRT, for the duration of the block."""
    libc = _load_glibc()
    if libc is None or _exit_handlers:
        yield
        return
    _exit_handlers.append(token := ctypes.pointer(ctypes.c_int()))
    # The handler is C's `raise`, not Python: a thread that calls `exit` might wait for the GIL forever.
    libc["__cxa_atexit"](libc["raise"], ctypes.c_void_p(signal.SIGABRT), token)
    try:
        yield
    finally:
        _remove_exit_handlers(libc)


@cache
def _load_glibc() -> ctypes.CDLL | None:
    """Return glibc, or None with other C libraries, which can't unregister an exit handler."""
    if platform.libc_ver()[0] != "glibc":
        return None
    libc = ctypes.CDLL(None)
    os.register_at_fork(after_in_child=lambda: _remove_exit_handlers(libc))
    return libc


def _remove_exit_handlers(libc: ctypes.CDLL) -> None:
    while _exit_handlers:
        # Removing a handler runs it, so its signal is blocked first and then discarded.
        mask = signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGABRT])
        libc["__cxa_finalize"](_exit_handlers.pop())
        signal.sigtimedwait([signal.SIGABRT], 0)
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)
