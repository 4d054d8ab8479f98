"""`command`: a scorer that runs a program on files that reveal no labels, and reads its hit table."""

import os
import re
import shlex
import signal
import subprocess
import time
from collections import Counter
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, fields
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np

from ..core.arrays import Array
from ..core.domain import hash_id
from ..core.exceptions import FoldbenchError, make_unknown_name_error
from ..core.library import StrPath
from ..core.messages import quote_value
from ..io.child_processes import (
    create_child_directory,
    defer_interrupts,
    register_process_group,
    translate_write_errors,
)
from ..io.libraries.extras import get_file_suffix
from ..io.libraries.fasta import format_fasta
from .base import Scorer, ScoreRequest, ScoreSource, split_into_batches
from .hits import HitTableScorer, TableOptions

Step = Sequence[StrPath | float]

# Programs truncate or rewrite other ids: at dots, pipes, slashes and known prefixes, such as MMseqs2's `uc`.
_SAFE_ID = re.compile(r"(?!uc|consensus_)[A-Za-z0-9]{1,20}_?")
# The second column of a list of chains: a safe id, followed by the program's suffix.
_LISTED_CHAIN = re.compile(r"(?m)^\d+\t(([A-Za-z0-9]+_?)[_.]\S+)")
_PLACEHOLDER = re.compile(r"(?<!\$)\{(output|tmp|threads|target_count|(?:queries|targets)(?:\.[^{}]+)?)\}")
_VERSION_TIMEOUT_SECONDS = 30

# Below this probability, chance doesn't explain that some targets have no hit.
_MIN_NO_HIT_PROBABILITY = 1e-6


def command(
    *steps: Step,
    timeout: float | None = None,
    env: Mapping[str, str] | None = None,
    cwd: StrPath | None = None,
    version: Step | None = None,
    **hit_options: Any,
) -> Scorer:
    """Create a scorer from a program, in any language, that writes a hit table.

    Parameters
    ----------
    *steps : list
        Lists of arguments, run in turn with no shell. `{queries}`, `{targets}`, `{queries.NAME}`, `{targets.NAME}`,
        `{output}`, `{tmp}`, `{threads}` and `{target_count}` are filled in. If no step has `{output}`, the table is
        what the last one prints.
    timeout : float, optional
        Seconds, for all steps together.
    env : mapping, optional
        Additional environment variables. Placeholders are filled in there too.
    cwd : path, optional
        The steps' working directory.
    version : list, optional
        Arguments that print the program's version, for the report.
    **hit_options
        The keywords of `hits`, which say how to read the table.

    Returns
    -------
    Scorer
        To return from a method fixture, or to pass to `evaluate`.

    Examples
    --------
    >>> import pytest_foldbench as foldbench
    >>> script = "/^>/ { id = substr($1, 2); if (NR == FNR) ids[id]; else for (other in ids) print id, other, 1 }"
    >>> scorer = foldbench.command(["awk", script, "{targets}", "{queries}"], timeout=60)
    >>> foldbench.evaluate(scorer, "scope82").facts["rows_read"]  # 27 queries and 82 targets
    2214
    """
    for step in [*steps, *([version] if version else [])] or [()]:
        if isinstance(step, str | bytes) or not isinstance(step, Sequence) or not step:
            raise FoldbenchError(
                'a step is a list of arguments, such as ["search", "{queries}", "{targets}"], '
                f"not {quote_value(step)}"
            )
    table_keywords = [field.name for field in fields(TableOptions)]
    if unknown_keywords := hit_options.keys() - table_keywords:
        keywords = ["timeout", "env", "cwd", "version", *table_keywords]
        error = make_unknown_name_error("keyword", min(unknown_keywords), keywords)
        raise FoldbenchError(f"{error}. Pass the program's own options as arguments")
    if not isinstance(timeout, int | float | None):
        raise FoldbenchError(f"`timeout` must be a number of seconds, got {quote_value(timeout)}")
    if cwd is not None and not os.path.isdir(cwd):
        raise FoldbenchError(f"`cwd` must be a directory, got {cwd}")
    return CommandScorer(
        steps=[list(map(str, step)) for step in steps],
        timeout=timeout,
        env=dict(env or {}),
        cwd=cwd,
        version_step=list(map(str, version or ())),
        table_options=TableOptions(**hit_options),
    )


@dataclass(kw_only=True)
class CommandScorer(Scorer):
    """What `command` returns. The first fields are its validated parameters."""

    steps: list[list[str]]
    timeout: float | None
    env: dict[str, str]
    cwd: StrPath | None
    version_step: list[str]
    table_options: TableOptions
    # The likely cause and its fix, if a known program writes an empty table.
    empty_output_hint: str | None = None
    # The files in {tmp} in which a known program lists the chains that it has split the structures into.
    chain_list_glob: str | None = None

    def create_source(self, request: ScoreRequest) -> ScoreSource:
        """Run the steps in a temporary directory, and read the table that they write."""
        with create_child_directory() as directory:
            with translate_write_errors("the program's input"):
                workspace = _Workspace(directory, request)
                steps = [list(map(workspace.expand_placeholders, step)) for step in self.steps]
                env = {"TMPDIR": "{tmp}", **self.env}
                env = {name: workspace.expand_placeholders(str(value)) for name, value in env.items()}
            deadline = None if self.timeout is None else time.monotonic() + self.timeout
            with request.monitor.measure_stage():
                for step in steps:
                    prints_table = step is steps[-1] and "output" not in workspace.used_placeholders
                    self._run_step(step, directory / ("output" if prints_table else "stdout"), env, deadline)
            source = self._read_table(request, workspace, Path(steps[-1][0]).name)
            _validate_database(source, request, workspace.used_placeholders)
            # With their placeholders, so that they are the same on every run.
            facts: dict[str, Any] = {"arguments": self.steps}
            if self.version_step:
                facts["program"] = self._read_version(directory, env)
        source.facts |= facts
        if source.unpooled:
            source.unpooled.facts |= facts
        return source

    def _read_table(self, request: ScoreRequest, workspace: _Workspace, program: str) -> ScoreSource:
        """Read the table that `program` wrote, with its ids mapped back to the library's."""
        path = workspace.directory / "output"
        if not path.exists():
            raise FoldbenchError(f"{program} wrote nothing to {{output}}.{_format_output_tail(workspace.directory)}")
        if self.empty_output_hint and not path.stat().st_size:
            raise FoldbenchError(f"{program} reported no hit. {self.empty_output_hint}")
        aliases = workspace.find_aliases(self.chain_list_glob)
        try:
            return HitTableScorer([path], self.table_options).create_source(request, aliases)
        except FoldbenchError as error:
            raise FoldbenchError(str(error).replace(str(path), f"the output of {program}")) from None

    def _run_step(self, step: list[str], stdout_path: Path, env: dict[str, str], deadline: float | None) -> None:
        """Run `step` until it exits or `deadline` passes, and then kill whatever it has started."""
        directory, command_line = stdout_path.parent, shlex.join(step)
        process = registration = None
        try:
            with defer_interrupts(), translate_write_errors("a temporary file"):
                process = self._start_process(step, stdout_path, env)
                registration = register_process_group(directory, process.pid)
            status = process.wait(None if deadline is None else max(0, deadline - time.monotonic()))
        except subprocess.TimeoutExpired:
            raise FoldbenchError(
                f"`{command_line}` timed out after {self.timeout} s. Raise `timeout`.{_format_output_tail(directory)}"
            ) from None
        except KeyboardInterrupt:
            raise KeyboardInterrupt(f"`{command_line}` was interrupted.{_format_output_tail(directory)}") from None
        finally:
            if process:
                with suppress(ProcessLookupError, PermissionError):
                    os.killpg(process.pid, signal.SIGKILL) if hasattr(os, "killpg") else process.kill()
                process.wait()
            if registration:
                registration.unlink()
        if status:
            outcome = f"exited with status {status}" if status > 0 else f"was ended by signal {-status}"
            raise FoldbenchError(f"`{command_line}` {outcome}.{_format_output_tail(directory)}")

    def _start_process(self, step: list[str], stdout_path: Path, env: dict[str, str]) -> subprocess.Popen[bytes]:
        """Start `step` in a session of its own, so that its descendants can be killed with it."""
        with (
            translate_write_errors("the program's output"),
            open(stdout_path, "wb") as stdout,
            open(stdout_path.with_name("stderr"), "wb") as stderr,
        ):
            try:
                return subprocess.Popen(
                    step,
                    stdin=subprocess.DEVNULL,
                    stdout=stdout,
                    stderr=stderr,
                    env=os.environ | env,
                    cwd=self.cwd,
                    start_new_session=True,
                )
            except OSError as error:
                raise FoldbenchError(
                    f"can't run {step[0]!r}: {error.strerror} ({error.filename}). Install it, or put it on PATH"
                ) from None

    def _read_version(self, directory: Path, env: dict[str, str]) -> str:
        """Return the first line of the version step's output that looks like a version, with the program's name."""
        with suppress(FoldbenchError):  # some programs print their version and then exit with an error
            self._run_step(self.version_step, directory / "stdout", env, time.monotonic() + _VERSION_TIMEOUT_SECONDS)
        text = _read_tail(directory / "stdout", 100_000) + _read_tail(directory / "stderr", 100_000)
        lines = [line for line in text.splitlines() if re.search(r"\d[.-]\d", line)] or text.splitlines()
        version = lines[0].strip("# \t").partition(";")[0][:100] if lines else "of unknown version"
        name = Path(self.version_step[0]).name
        return version if name.lower() in version.lower() else f"{name} {version}"


class _Workspace:
    """A program's input files. They have no labels, use safe ids, and are ordered by a hash of the id."""

    def __init__(self, directory: Path, request: ScoreRequest) -> None:
        self.directory, self._library = directory, request.library
        # The placeholders that any argument has used, without the name of an extra.
        self.used_placeholders: set[str] = set()
        self._safe_ids = _create_safe_ids(self._library.ids)
        self._indices_by_role = {"queries": request.queries, "targets": self._library.target_positions}
        (directory / "tmp").mkdir()
        self._placeholder_values = {
            "output": str(directory / "output"),
            "tmp": str(directory / "tmp"),
            "threads": str(request.thread_count),
            "target_count": str(len(self._library.target_positions)),
        }

    def expand_placeholders(self, argument: str) -> str:
        """Write the files that `argument` names, and return it with their paths. Other braces are kept."""
        if misspelt := re.search(r"(?<!\$)\{(query|target)\}", argument):
            raise FoldbenchError(f"{misspelt[0]} is not a placeholder. Write {{queries}} or {{targets}}")
        return _PLACEHOLDER.sub(lambda match: self._get_placeholder_value(match[1]), argument)

    def find_aliases(self, chain_list_glob: str | None) -> dict[str, int]:
        """Return the domain's index for each id that the program may report, including chains such as `s7_A`."""
        aliases = {id: index for index, id in enumerate(self._safe_ids)}
        for path in (self.directory / "tmp").glob(chain_list_glob) if chain_list_glob else ():
            for chain_id, id in _LISTED_CHAIN.findall(path.read_text(errors="replace")):
                if id in aliases:
                    aliases.setdefault(chain_id, aliases[id])
        return aliases

    def _get_placeholder_value(self, placeholder: str) -> str:
        """Return the text that replaces `{placeholder}`. An input file is written on first use."""
        name, _, extra_name = placeholder.partition(".")
        self.used_placeholders.add(name)
        if placeholder not in self._placeholder_values:
            self._placeholder_values[placeholder] = str(self._write_input(name, extra_name))
        return self._placeholder_values[placeholder]

    def _write_input(self, role: str, extra_name: str) -> Path:
        """Write the sequences or an extra of the queries or targets: a FASTA file, or a directory of symbolic links."""
        library, values = self._library, self._library.get_column(extra_name)
        indices = library.sort_by_id_hash(self._indices_by_role[role]).tolist()
        path = self.directory / (f"{role}-{list(library.extras).index(extra_name)}" if extra_name else role)
        if isinstance(values[0], str):
            path = path.with_suffix(".fa")
            path.write_text(format_fasta((self._safe_ids[i], str(values[i])) for i in indices), encoding="utf-8")
            return path
        path.mkdir()
        for index in indices:
            file = Path(values[index])
            (path / f"{self._safe_ids[index]}{get_file_suffix(file, library.ids[index])}").symlink_to(file.absolute())
        return path


def _validate_database(source: ScoreSource, request: ScoreRequest, used_placeholders: set[str]) -> None:
    """Raise if the program used {queries} as its database. It lacks wrong targets, which inflates every measure."""
    library, folds = request.library, request.library.group_codes[-1]
    omitted = np.setdiff1d(library.target_positions, request.queries)
    if "queries" not in used_placeholders or not len(omitted):
        return

    def find_targets(queries: Array, only_wrong: bool = False) -> Array:
        """Return a mask of shape (domains,) of the reported targets of `queries`."""
        is_reported = np.zeros(len(library), bool)
        for block in chain.from_iterable(map(source.score_batch, split_into_batches(queries, 256))):
            cells = np.flatnonzero(block.scores != -np.inf)
            targets, rows = block.get_cell_targets(cells), cells // block.scores.shape[1]
            is_kept = targets < len(library)
            if only_wrong:
                is_kept &= folds.take(targets, mode="clip") != folds[block.queries[rows]]
            is_reported[targets[is_kept]] = True
        return is_reported

    # If the omitted domains have hits of their own, they were searched as queries.
    is_swapped = find_targets(omitted).any()
    if (is_swapped or "targets" not in used_placeholders) and not find_targets(library.query_positions)[omitted].any():
        wrong_target_count = find_targets(request.queries, only_wrong=True).sum()
        probability = (1 - len(omitted) / len(library.target_positions)) ** wrong_target_count
        if is_swapped or probability < _MIN_NO_HIT_PROBABILITY:
            raise FoldbenchError(
                f"the program reported no hit on the {len(omitted):,} targets that are not in {{queries}}, so it seems "
                "to use that file as its database. Give it {targets} as the database, and {queries} as the queries"
            )


def _create_safe_ids(ids: Sequence[str]) -> list[str]:
    """Return each id if programs preserve it, or else a generated one. The results differ even when case is ignored."""
    lowercase_counts = Counter(id.lower() for id in ids)
    prefix = "s"
    while any(re.fullmatch(rf"{prefix}\d+", id) for id in lowercase_counts):
        prefix += "s"
    unsafe_ids = [id for id in ids if lowercase_counts[id.lower()] > 1 or not _SAFE_ID.fullmatch(id)]
    replacements = {id: f"{prefix}{number}" for number, id in enumerate(sorted(unsafe_ids, key=hash_id))}
    return [replacements.get(id, id) for id in ids]


def _read_tail(path: Path, byte_count: int) -> str:
    """Return the last `byte_count` bytes of a file as text."""
    with open(path, "rb") as file:
        file.seek(max(0, path.stat().st_size - byte_count))
        return file.read().decode(errors="replace")


def _format_output_tail(directory: Path) -> str:
    """Return the last lines of a step's stderr, or else of its stdout, to append to an error message."""
    for stream in ("stderr", "stdout"):  # MMseqs2 writes its errors to stdout
        if (directory / stream).exists() and (lines := _read_tail(directory / stream, 3000).strip().splitlines()):
            return "\n    ".join([f" The end of its {stream}:", *lines[-15:]])
    return ""
