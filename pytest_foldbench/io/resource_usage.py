"""Measuring a method's wall time, CPU time and memory, in this process and its descendants."""

import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any, NamedTuple

# Memory is sampled often at first, for short programs, and then at growing intervals, to limit the overhead.
_MIN_INTERVAL_SECONDS, _MAX_INTERVAL_SECONDS = 0.005, 0.5


class Cost(NamedTuple):
    """The resources that one stage used. Memory is relative to the start of the stage."""

    seconds: float = 0
    cpu_seconds: float = 0
    peak_bytes: int = 0
    retained_bytes: int = 0

    def add_stage(self, later: Cost) -> Cost:
        """Return the cost of this stage followed by `later`, which starts with the memory that this one retains."""
        peak_bytes = max(self.peak_bytes, self.retained_bytes + later.peak_bytes)
        return Cost(
            self.seconds + later.seconds,
            self.cpu_seconds + later.cpu_seconds,
            peak_bytes,
            self.retained_bytes + later.retained_bytes,
        )

    def subtract_stage(self, inner: Cost) -> Cost:
        """Return this cost without that of `inner`, a stage that ran within it."""
        inner_values = inner.seconds, inner.cpu_seconds, inner.retained_bytes, inner.retained_bytes
        return Cost._make(max(0, outer - value) for outer, value in zip(self, inner_values, strict=True))

    def to_report_fields(self) -> dict[str, float]:
        """Return the cost under the names of COST_METRICS."""
        return {
            "seconds": round(self.seconds, 4),
            "cpu_seconds": round(self.cpu_seconds, 4),
            "peak_memory_mb": round(self.peak_bytes / 2**20, 1),
        }


class ResourceMonitor:
    """Sums the cost of the stages that are the method's own work, as opposed to reading and ranking its scores."""

    def __init__(self, cost: Cost | None = None) -> None:
        self.cost = cost
        # False once some of the work has come from a cache, so that the cost is too low to report.
        self.is_complete = True

    @contextmanager
    def measure_stage(self) -> Iterator[None]:
        """Add the cost of the `with` block to `cost`, unless it raises."""
        before, has_ended = _read_usage(), threading.Event()
        samples = [before.memory]

        def sample_memory() -> None:
            interval = _MIN_INTERVAL_SECONDS
            while not has_ended.wait(interval):
                samples.append(_read_usage().memory)
                interval = min(1.3 * interval, _MAX_INTERVAL_SECONDS)

        sampler = threading.Thread(target=sample_memory, name="foldbench-resource-monitor", daemon=True)
        sampler.start()
        start = time.perf_counter()
        try:
            yield
        finally:
            seconds = time.perf_counter() - start
            has_ended.set()
            sampler.join()
        after = _read_usage()
        # A short peak can fall between two samples, but the system records the maximum resident set size.
        if after.max_rss > before.max_rss:
            samples.append(after.max_rss)
        # A child inherits its parent's maximum, so only a higher one is its own.
        if after.child_max_rss > max(before.child_max_rss, 1.05 * after.max_rss):
            samples.append(before.memory + after.child_max_rss)
        peak_bytes, retained_bytes = max(*samples, after.memory) - before.memory, max(0, after.memory - before.memory)
        cost = Cost(seconds, max(0, after.cpu_seconds - before.cpu_seconds), peak_bytes, retained_bytes)
        self.cost = (self.cost or Cost()).add_stage(cost)


class _Usage(NamedTuple):
    cpu_seconds: float
    memory: int
    # The maximum resident set size of this process, and of any one child that has exited.
    max_rss: int
    child_max_rss: int


def _read_usage() -> _Usage:
    """Return the present totals of this process and its descendants."""
    import psutil

    process = psutil.Process()
    own_memory = process.memory_info()
    cpu_seconds, memory = time.process_time(), own_memory.rss
    for child in process.children(recursive=True):
        with suppress(psutil.Error):  # it may have exited meanwhile
            child_memory: Any = child.memory_info()
            # Between fork and exec, a child reports its parent's memory as its own.
            memory += child_memory.rss if child_memory.vms != own_memory.vms else 0
            cpu_seconds += sum(child.cpu_times()[:4])
    if sys.platform == "win32":
        return _Usage(cpu_seconds, memory, 0, 0)
    import resource

    own, exited = resource.getrusage(resource.RUSAGE_SELF), resource.getrusage(resource.RUSAGE_CHILDREN)
    unit = 1 if sys.platform == "darwin" else 1024
    return _Usage(
        cpu_seconds + exited.ru_utime + exited.ru_stime, memory, own.ru_maxrss * unit, exited.ru_maxrss * unit
    )
