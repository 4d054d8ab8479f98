"""Running batches of queries: in the calling thread, on threads, on local processes or on a Dask cluster.

loky, Dask and cloudpickle are imported only when workers are used.
"""

import os
import time
from collections import deque
from collections.abc import Generator, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path
from typing import Any

from ..core.arrays import Array
from ..core.exceptions import FoldbenchError
from ..core.messages import quote_value
from ..io.child_processes import create_child_directory, register_process_group, translate_write_errors
from ..io.progress import create_progress_bar
from ..io.resource_usage import ResourceMonitor
from ..scorers.base import USER_CODE, Execution, Task

# Each thread holds a block. More threads than this only wait for memory and the GIL.
_MAX_THREAD_COUNT = 8
_THREAD_COUNT_VARIABLES = ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "VECLIB_MAXIMUM_THREADS")
_CONNECT_TIMEOUT_SECONDS = 10


class Executor:
    """Chooses where tasks run.

    `process_count` is the number of test processes that share this machine's cores and the `workers`. `threads`
    overrides this process's share of the cores, for ranking and for programs.
    """

    def __init__(
        self,
        workers: int | str | None = None,
        scheduler: str | None = None,
        process_count: int = 1,
        threads: int | None = None,
    ) -> None:
        if not (workers in (None, "auto") or (str(workers).isdecimal() and int(workers or 0) > 0)):
            raise FoldbenchError(f'workers must be an integer >= 1 or "auto", got {quote_value(workers)}')
        if threads is not None and threads < 1:
            raise FoldbenchError(f"threads must be an integer >= 1, got {threads}")
        if workers and scheduler:
            raise FoldbenchError("give workers or a scheduler, not both")
        core_count = max(1, (os.process_cpu_count() or 1) // process_count)
        self.thread_count = threads or core_count
        self.worker_count = core_count if workers == "auto" else max(1, int(workers or 1) // process_count)
        self.scheduler = scheduler
        self.is_remote = bool(scheduler) or self.worker_count > 1

    def run_user_code(self, task: Task, batches: Sequence[Array], monitor: ResourceMonitor) -> Iterator[Any]:
        """Run `task` here or on workers, and add its cost to `monitor`."""
        with monitor.measure_stage():
            yield from self.run_batches(task, batches, USER_CODE)

    def run_batches(self, task: Task, batches: Sequence[Array], execution: Execution) -> Iterator[Any]:
        """Yield `task(batch)` for each batch in order, and show the progress."""
        if execution.use_workers and self.scheduler:
            results = _run_on_cluster(task, batches, self.scheduler)
        elif execution.use_workers and self.is_remote:
            worker_count = min(self.worker_count, len(batches))
            results = _run_on_processes(task, batches, worker_count, max(1, self.thread_count // worker_count))
        elif execution.use_threads:
            results = _run_on_threads(task, batches, min(self.thread_count, _MAX_THREAD_COUNT))
        else:
            results = (task(batch) for batch in batches)
        with closing(results), create_progress_bar("scoring", sum(map(len, batches))) as progress:
            for batch, result in zip(batches, results, strict=True):
                progress.update(len(batch))
                yield result


def _run_on_threads(task: Task, batches: Sequence[Array], thread_count: int) -> Generator[Any]:
    pool = ThreadPoolExecutor(thread_count)
    try:
        yield from pool.map(task, batches)
    finally:
        pool.shutdown(cancel_futures=True)


def _run_on_processes(task: Task, batches: Sequence[Array], worker_count: int, threads_each: int) -> Generator[Any]:
    """Yield each batch's result in order, from local processes that each have `threads_each` BLAS threads."""
    from loky import BrokenProcessPool, ProcessPoolExecutor

    from .serialization import run_serialized_task, serialize_task, unwrap_result

    with create_child_directory() as directory:
        # Workers read a file concurrently, whereas their pipes would be written one after another.
        task_path = directory / "task"
        with translate_write_errors("the workers' copy of the method"):
            task_path.write_bytes(serialize_task(task))
        env = dict.fromkeys(_THREAD_COUNT_VARIABLES, str(threads_each))
        pool = ProcessPoolExecutor(worker_count, env=env, initializer=_initialize_worker, initargs=(directory,))
        try:
            futures = deque(pool.submit(run_serialized_task, str(directory), task_path, batch) for batch in batches)
            while futures:
                yield unwrap_result(futures.popleft().result())
        except BrokenProcessPool:
            raise FoldbenchError(
                "a worker process died: the method crashed it, or it ran out of memory. "
                "Run without workers to see which query causes it"
            ) from None
        finally:
            pool.shutdown(kill_workers=True)


def _initialize_worker(directory: Path) -> None:
    """Start a process group, so that programs which the method starts are killed with their worker."""
    if os.name == "posix":
        os.setpgid(0, 0)
        register_process_group(directory, os.getpid())


def _run_on_cluster(task: Task, batches: Sequence[Array], address: str) -> Generator[Any]:
    """Yield each batch's result in order, from the Dask cluster at `address`."""
    from .serialization import run_serialized_task, serialize_task, unwrap_result

    payload, token = serialize_task(task), os.urandom(16).hex()
    with _connect_to_scheduler(address) as client:
        # A task rather than scattered data, so that the scheduler can recreate it if the workers that hold it die.
        shared_payload = client.submit(bytes, payload, key=f"foldbench-method-{token}")
        tokens, payloads = [token] * len(batches), [shared_payload] * len(batches)
        futures = deque(client.map(run_serialized_task, tokens, payloads, batches, pure=False))
        while futures:
            yield unwrap_result(_wait_for_result(futures.popleft(), client, address))


def _connect_to_scheduler(address: str) -> Any:
    """Return a Dask client for `address`, or raise with the cause."""
    try:
        import distributed
    except ImportError:
        raise FoldbenchError('a scheduler needs Dask: pip install "pytest-foldbench[dask]"') from None
    try:
        # Dask's own error for missing certificates leaves a client that takes 20 seconds to close.
        uses_tls = address.startswith(("tls:", "wss:"))
        if uses_tls and not distributed.Security().get_connection_args("client")["ssl_context"]:
            raise FoldbenchError(
                f"the Dask scheduler at {address} needs TLS settings. Give Dask its certificates, under "
                "`distributed.comm.tls` in its configuration, or use a tcp:// address"
            )
        return distributed.Client(address, timeout=_CONNECT_TIMEOUT_SECONDS, set_as_default=False)
    except (OSError, RuntimeError, ValueError) as error:
        raise FoldbenchError(f"can't reach the Dask scheduler at {address}: {error}") from None


def _wait_for_result(future: Any, client: Any, address: str) -> Any:
    """Return the result of `future`. Raise if the cluster has no workers for too long, where Dask would block."""
    import dask.config
    import distributed

    timeout = dask.utils.parse_timedelta(dask.config.get("foldbench.wait-for-workers", "60s"))
    deadline = time.monotonic() + timeout
    while True:
        try:
            return future.result(timeout=1)
        except distributed.KilledWorker:
            raise FoldbenchError(
                "the method crashed every Dask worker that tried it. Run without a scheduler to see why"
            ) from None
        except distributed.TimeoutError:
            pass
        except Exception as error:  # the method's own exceptions are returned as results
            raise FoldbenchError(f"the Dask cluster at {address} failed: {error!r}") from None
        if client.status == "running" and client.scheduler_info().get("workers"):
            deadline = time.monotonic() + timeout
        elif time.monotonic() > deadline:
            raise FoldbenchError(
                f"the Dask cluster at {address} has had no worker for {timeout:g} s. Start one; "
                "if they died, the method may have crashed them"
            )
