"""The `foldbench` command: the same core as the plugin, with no test suite."""

import gc
import os
import sys
from collections.abc import Sequence
from importlib import import_module

from ..core.exceptions import FoldbenchError
from ..core.messages import escape_controls
from .arguments import build_parser


def run_as_process() -> int:
    """Run `main` with process-wide settings that suit a short-lived process. Return the exit status."""
    # Embeddings use one BLAS thread per block, and idle BLAS threads would spin during the imports.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    gc.set_threshold(200_000)
    sys.stdout.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    status = main()
    gc.freeze()  # skips the final garbage collection at exit
    return status


def main(arguments: Sequence[str] | None = None) -> int:
    """Run one command and return its exit status. Invalid input gives a message and 2, without a traceback."""
    options = build_parser().parse_args(arguments)
    try:
        status = import_module(f".{options.module or options.command}", __name__).run_command(options)
        sys.stdout.flush()
    except FoldbenchError as error:
        return _report_error(str(error), 2)
    except MemoryError:
        return _report_error("out of memory. Use a smaller input or a larger machine", 2)
    except KeyboardInterrupt:
        return _report_error("interrupted", 130)
    except OSError as error:
        # Flushing stdout at exit would raise the same error again.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141 if isinstance(error, BrokenPipeError) else _report_error(str(error), 2)
    return int(status)


def _report_error(message: str, status: int) -> int:
    print("foldbench:", "\n".join(map(escape_controls, message.split("\n"))), file=sys.stderr)
    return status
