"""Running a group of cases in a child process, so that two versions of the package can be timed in one run."""

import math
import multiprocessing
import os
import sys
import tempfile
from contextlib import chdir, suppress
from pathlib import Path
from unittest import mock


class GroupProcess:
    """Steps through the cases of one group, with the package of `checkout` or else the installed one."""

    def __init__(self, group, size, labels, checkout=None):
        context = multiprocessing.get_context("spawn")
        self._connection, child_connection = context.Pipe()
        self._process = context.Process(target=serve_cases, args=(child_connection, group, size, labels, checkout))
        # The child's own subprocesses inherit PYTHONPATH.
        with mock.patch.dict(os.environ, {"PYTHONPATH": str(checkout)} if checkout else {}):
            self._process.start()
        child_connection.close()

    def prepare_next_case(self):
        """Return the next case's name and its peers' names, or None after the last case."""
        return self._send_request("next")

    def run_timer(self, peer=None):
        """Run foldbench's timer, or that of `peer`, once. Return the seconds."""
        return self._send_request("time", peer)

    def get_peak_megabytes(self):
        return self._send_request("memory")

    def close(self):
        with suppress(BrokenPipeError):  # the child has failed
            self._connection.send(("close", None))
        self._process.join()

    def _send_request(self, request, peer=None):
        self._connection.send((request, peer))
        return self._connection.recv()


class PreviousGroupProcess(GroupProcess):
    """A `GroupProcess` of an earlier version, which exits with a traceback at the first case that it can't run."""

    def _send_request(self, request, peer=None):
        with suppress(EOFError, ConnectionError):
            return super()._send_request(request, peer)
        return math.inf if request == "time" else None


def serve_cases(connection, group, size, labels, checkout):
    if checkout:
        sys.path.insert(0, str(checkout))
    from .groups import GROUPS
    from .inputs import Workload

    with tempfile.TemporaryDirectory() as directory, chdir(directory):
        cases, case = iter(GROUPS[group](Workload(size, Path(directory), labels))), None
        while (message := connection.recv())[0] != "close":
            match message:
                case "next", _:
                    case = next(cases, None)
                    connection.send(case and (case.name, list(case.peers or {})))
                case "time", peer:
                    connection.send(case.peers[peer]() if peer else case.timer())
                case "memory", _:
                    connection.send(getattr(case.timer, "megabytes", None))
