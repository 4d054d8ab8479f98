"""Timers, and the comparison of several of them in alternating rounds.

A timer is a callable that runs a job once and returns its seconds.
"""

import math
import subprocess
import sys
import time
from pathlib import Path
from typing import NamedTuple

FOLDBENCH = Path(sys.executable).with_name("foldbench")
PLUGIN = "-p", "pytest_foldbench.plugin"
# A small launcher, since a process inherits its parent's peak memory as its own.
LAUNCHER = """
import os, subprocess, sys, time
start = time.perf_counter()
process = subprocess.Popen(sys.argv[1:], stdout=subprocess.DEVNULL)
_, status, usage = os.wait4(process.pid, 0)
print(time.perf_counter() - start, usage.ru_maxrss / 1024, os.waitstatus_to_exitcode(status))
"""
METHOD_SOURCE = """
import pytest_foldbench as foldbench

@foldbench.method({keywords})
def {name}():
    return foldbench.{scorer}
"""


class Case(NamedTuple):
    """One row of the output: foldbench's timer, and its peers' timers by name."""

    name: str
    timer: object
    peers: dict | None = None


class ProcessTimer:
    """Times a whole process, from start to exit, and records its peak memory."""

    def __init__(self, *args, cwd=None, exit_statuses=(0,)):
        self.args, self.cwd, self.exit_statuses, self.megabytes = list(map(str, args)), cwd, exit_statuses, 0

    def __call__(self):
        command = [sys.executable, "-S", "-c", LAUNCHER, *self.args]
        seconds, megabytes, status = subprocess.check_output(command, cwd=self.cwd).split()
        assert int(status) in self.exit_statuses, self.args
        self.megabytes = max(self.megabytes, float(megabytes))
        return float(seconds)


def make_pytest_timer(directory, *args, exit_statuses=(0,)):
    """Time pytest with only the plugins that `args` name, whatever else is installed."""
    command = "env", "PYTEST_DISABLE_PLUGIN_AUTOLOAD=1", sys.executable, "-m", "pytest"
    return ProcessTimer(*command, *args, cwd=directory, exit_statuses=exit_statuses)


def make_gate_timer(directory, library, scorer, keywords="", name="ready", options=()):
    """Record a method's baseline, and time its gate. `scorer` and `keywords` are Python source."""
    (directory / f"test_{name}.py").write_text(METHOD_SOURCE.format(keywords=keywords, name=name, scorer=scorer))
    args = f"test_{name}.py", *PLUGIN, f"--foldbench-library={library}", f"--foldbench-baselines={name}-baselines"
    make_pytest_timer(directory, *args, "--foldbench-update")()
    return make_pytest_timer(directory, *args, *options, "--foldbench")


def make_call_timer(function, *args, scale=1, **options):
    """Time a call in this process. `scale` extrapolates from a part of a slow peer's work."""

    def time_call():
        start = time.perf_counter()
        function(*args, **options)
        return (time.perf_counter() - start) * scale

    return time_call


def measure_best_times(timers, round_count, budget_seconds):
    """Return each timer's best time. The timers alternate, so that other load slows them alike."""
    best_seconds, spent_seconds = [math.inf] * len(timers), [0] * len(timers)
    for _ in range(round_count):
        for index, timer in enumerate(timers):
            if spent_seconds[index] < budget_seconds:
                start = time.perf_counter()
                best_seconds[index] = min(best_seconds[index], timer())
                spent_seconds[index] += time.perf_counter() - start
    return best_seconds


def format_duration(seconds):
    return f"{seconds:.3g} s" if seconds >= 1 else f"{seconds * 1000:.3g} ms"
