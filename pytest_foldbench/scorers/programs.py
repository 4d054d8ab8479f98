"""Commands for common search programs, with their limits on the number of hits removed."""

import os
import re
import shutil
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, cast

from ..core.exceptions import FoldbenchError
from ..core.library import StrPath
from ..core.messages import quote_value
from .base import Scorer
from .command import CommandScorer, command

__all__ = ["blastp", "diamond", "foldseek", "jackhmmer", "mmseqs", "phmmer", "psiblast", "ssearch"]

_STANDARD_COLUMNS = "qseqid sseqid pident length mismatch gapopen qstart qend sstart send evalue bitscore"


@dataclass(frozen=True, kw_only=True)
class ProgramSpec:
    """How to run one program and read its table."""

    program: str
    # `...` is replaced by the defaults and the user's arguments.
    search_arguments: str
    # Option to value, with None for an option that takes no value.
    defaults: Mapping[str, object]
    version_flag: str
    # For each default, the options of other names that conflict with it.
    replaced_by: Mapping[str, Sequence[str]] = field(default_factory=dict)
    # A command line to run before the search.
    index_step: str | None = None
    # A pattern in the search's command line, to the format that it implies and that the table itself can't show.
    formats: Mapping[str, str] = field(default_factory=dict)
    # The options that change the table. Without them it has BLAST's 12 columns.
    table_flags: Sequence[str] = ()
    # See `CommandScorer`.
    empty_output_hint: str | None = None
    chain_list_glob: str | None = None

    def create_scorer(self, args: Sequence[object], executable: StrPath | None, options: Mapping[str, Any]) -> Scorer:
        """Return a `command` that runs the program with the user's `args`, and the defaults that they don't replace."""
        if not isinstance(executable, str | os.PathLike | None):
            raise FoldbenchError(f"`executable` must be the program's path, got {quote_value(executable)}")
        program, user_arguments = os.path.expanduser(executable or self.program), list(map(str, args))
        before, _, after = self.search_arguments.partition("...")
        steps = [[program, *before.split(), *self._select_defaults(user_arguments), *user_arguments, *after.split()]]
        if self.index_step:
            indexer, *arguments = self.index_step.split()
            indexer = program if indexer == self.program else _find_sibling(program, indexer, options.get("cwd"))
            steps.insert(0, [indexer, *arguments])

        command_line = " ".join(steps[-1])
        has_custom_table = "format" in options or _parse_option_names(user_arguments) & set(self.table_flags)
        has_standard_table = self.table_flags and not has_custom_table
        implied_options: dict[str, Any] = {
            "version": [program, self.version_flag],
            "symmetric": False,
            "format": next((name for pattern, name in self.formats.items() if re.search(pattern, command_line)), None),
            "columns": _STANDARD_COLUMNS.split() if has_standard_table else _parse_column_names(command_line),
        }
        scorer = cast(CommandScorer, command(*steps, **{**implied_options, **options}))
        return replace(scorer, empty_output_hint=self.empty_output_hint, chain_list_glob=self.chain_list_glob)

    def _select_defaults(self, user_arguments: Sequence[str]) -> list[str]:
        """Return the default arguments that don't conflict with `user_arguments`."""
        user_options, arguments = _parse_option_names(user_arguments), []
        for option, value in self.defaults.items():
            if user_options.isdisjoint([option, *self.replaced_by.get(option, ())]):
                arguments += [option] if value is None else [option, str(value)]
        return arguments


def _parse_option_names(arguments: Sequence[str]) -> set[str]:
    """Return the option names that `arguments` may set, allowing for attached values: `--evalue=1`, `-k25`."""
    return {name for argument in arguments for name in (argument.partition("=")[0], argument[:2])}


def _find_sibling(program: str, name: str, cwd: StrPath | None) -> str:
    """Return the executable `name` in the directory of `program`, or else `name`.

    One from another release might write a database that `program` can't read.
    """
    path = os.path.join(cwd or "", program) if os.path.dirname(program) else shutil.which(program)
    return (path and shutil.which(name, path=os.path.dirname(os.path.abspath(path)))) or name


def _parse_column_names(command_line: str) -> list[str] | None:
    """Return the output columns that `command_line` requests, since the table has no header to name them."""
    match = re.search(r" (?:-?-outfmt[ =](?:6|10)|-f 6|--format-output)[ =](\w[\w, ]*)", command_line)
    return re.split("[, ]+", re.sub(r"\bstd\b", _STANDARD_COLUMNS, match[1]).strip()) if match else None


BLASTP = ProgramSpec(
    program="blastp",
    search_arguments="-query {queries} -db {tmp}/db -out {output} ...",
    defaults={
        "-outfmt": 6,
        "-max_target_seqs": "{target_count}",
        "-max_hsps": 1,
        "-evalue": "1e9",
        "-num_threads": "{threads}",
    },
    version_flag="-version",
    replaced_by={"-max_target_seqs": ["-num_alignments", "-num_descriptions"]},
    index_step="makeblastdb -in {targets} -dbtype prot -out {tmp}/db",
    table_flags=["-outfmt"],
)
# Only -outfmt 7 marks where each round starts.
PSIBLAST = replace(
    BLASTP, program="psiblast", defaults={**BLASTP.defaults, "-outfmt": 7, "-num_iterations": 3}, table_flags=()
)

MMSEQS = ProgramSpec(
    program="mmseqs",
    search_arguments="easy-search {queries} {targets} {output} {tmp}/work ...",
    # Without --dbtype, it takes sequences rich in A, C, G and T for DNA.
    defaults={"-s": 7.5, "--max-seqs": "{target_count}", "-e": "inf", "--dbtype": 1, "--threads": "{threads}", "-v": 1},
    version_flag="version",
    table_flags=["--format-mode", "--format-output"],
)
FOLDSEEK = ProgramSpec(
    program="foldseek",
    search_arguments="easy-search {queries.structure} {targets.structure} {output} {tmp}/work ...",
    # It searches each chain separately, so it may have more targets than the library. Its lookup files list them.
    defaults={
        "-s": 9.5,
        "--max-seqs": 10_000_000,
        "-e": 10,
        "--remove-tmp-files": 0,
        "--threads": "{threads}",
        "-v": 1,
    },
    chain_list_glob="work/*/*.lookup",
    version_flag="version",
    # These modes put a similarity in the E-value's column.
    formats={r" --alignment-type[ =][13]\b": "foldseek-tm"},
)

_DIAMOND_MODES = "--faster --fast --mid-sensitive --sensitive --more-sensitive --very-sensitive --swipe"
DIAMOND = ProgramSpec(
    program="diamond",
    search_arguments="blastp -q {queries} -d {tmp}/db.dmnd -o {output} ...",
    defaults={"--ultra-sensitive": None, "-k": 0, "-e": "1e9", "--masking": 0, "--threads": "{threads}"},
    version_flag="version",
    replaced_by={
        "--ultra-sensitive": _DIAMOND_MODES.split(),
        "-e": ["--evalue", "--min-score"],
        "-k": ["--max-target-seqs", "--top"],
        "--threads": ["-p"],
    },
    index_step="diamond makedb --in {targets} -d {tmp}/db.dmnd --threads {threads}",
    table_flags=["--outfmt", "-f", "--header"],
)

PHMMER = ProgramSpec(
    program="phmmer",
    search_arguments="... --tblout {output} {queries} {targets}",
    defaults={"--max": None, "-E": "1e9", "--cpu": "{threads}", "--noali": None},
    version_flag="-h",
    replaced_by={"--max": ["--F1", "--F2", "--F3", "--nobias"], "-E": ["-T", "--cut_ga", "--cut_nc", "--cut_tc"]},
)
# Its table holds only the last round.
JACKHMMER = replace(PHMMER, program="jackhmmer")

SSEARCH = ProgramSpec(
    program="ssearch36",
    search_arguments="-q -p ... {queries} {targets}",
    # Without -z 3, statistics are fitted to the library and differ from run to run.
    defaults={"-m": 8, "-z": 3, "-E": "1e9 -1", "-T": "{threads}"},
    version_flag="-help",
    table_flags=["-m"],
    empty_output_hint=(
        "With the default `-z 3` it does so for gap costs that are not in its table for the matrix. Use other "
        'gap costs, or pass "-z", 1 for statistics that are fitted to the library, and differ from run to run'
    ),
)


def blastp(*args: object, executable: StrPath | None = None, **options: Any) -> Scorer:
    """NCBI BLAST+'s `blastp`, with `-max_hsps 1 -evalue 1e9`. `makeblastdb` is looked for beside it first.

    Parameters
    ----------
    *args : str or number
        Additional arguments for the program. They replace the defaults that they conflict with.
    executable : path, optional
        The program to run, instead of the `blastp` on PATH.
    **options
        The keywords of `command`, such as `timeout`.

    Returns
    -------
    Scorer
        To return from a method fixture, or to pass to `evaluate`.

    Examples
    --------
    >>> import pytest_foldbench as foldbench
    >>> scorer = foldbench.programs.blastp("-matrix", "BLOSUM45")
    """
    return BLASTP.create_scorer(args, executable, options)


def psiblast(*args: object, executable: StrPath | None = None, **options: Any) -> Scorer:
    """PSI-BLAST, with three rounds against the targets. Only each query's last round counts.

    Parameters
    ----------
    *args : str or number
        Additional arguments for the program. They replace the defaults that they conflict with.
    executable : path, optional
        The program to run, instead of the `psiblast` on PATH.
    **options
        The keywords of `command`, such as `timeout`.

    Returns
    -------
    Scorer
        To return from a method fixture, or to pass to `evaluate`.

    Examples
    --------
    >>> import pytest_foldbench as foldbench
    >>> scorer = foldbench.programs.psiblast("-num_iterations", 5)
    """
    return PSIBLAST.create_scorer(args, executable, options)


def mmseqs(*args: object, executable: StrPath | None = None, **options: Any) -> Scorer:
    """MMseqs2's `easy-search`, with `-s 7.5 -e inf`.

    Parameters
    ----------
    *args : str or number
        Additional arguments for the program. They replace the defaults that they conflict with.
    executable : path, optional
        The program to run, instead of the `mmseqs` on PATH.
    **options
        The keywords of `command`, such as `timeout`.

    Returns
    -------
    Scorer
        To return from a method fixture, or to pass to `evaluate`.

    Examples
    --------
    >>> import pytest_foldbench as foldbench
    >>> scorer = foldbench.programs.mmseqs("-s", 4, executable="build/src/mmseqs")
    """
    return MMSEQS.create_scorer(args, executable, options)


def foldseek(*args: object, executable: StrPath | None = None, **options: Any) -> Scorer:
    """Foldseek's `easy-search` of the library's extra `structure`, with `-s 9.5 -e 10`.

    Parameters
    ----------
    *args : str or number
        Additional arguments for the program. They replace the defaults that they conflict with.
    executable : path, optional
        The program to run, instead of the `foldseek` on PATH.
    **options
        The keywords of `command`, such as `timeout`.

    Returns
    -------
    Scorer
        To return from a method fixture, or to pass to `evaluate`.

    Examples
    --------
    >>> import pytest_foldbench as foldbench
    >>> scorer = foldbench.programs.foldseek("--alignment-type", 1)
    """
    return FOLDSEEK.create_scorer(args, executable, options)


def diamond(*args: object, executable: StrPath | None = None, **options: Any) -> Scorer:
    """DIAMOND's `blastp`, with `--ultra-sensitive -e 1e9 --masking 0`.

    Parameters
    ----------
    *args : str or number
        Additional arguments for the program. They replace the defaults that they conflict with.
    executable : path, optional
        The program to run, instead of the `diamond` on PATH.
    **options
        The keywords of `command`, such as `timeout`.

    Returns
    -------
    Scorer
        To return from a method fixture, or to pass to `evaluate`.

    Examples
    --------
    >>> import pytest_foldbench as foldbench
    >>> scorer = foldbench.programs.diamond("--sensitive")
    """
    return DIAMOND.create_scorer(args, executable, options)


def phmmer(*args: object, executable: StrPath | None = None, **options: Any) -> Scorer:
    """HMMER's `phmmer`, with its filters off: `--max -E 1e9`.

    Parameters
    ----------
    *args : str or number
        Additional arguments for the program. They replace the defaults that they conflict with.
    executable : path, optional
        The program to run, instead of the `phmmer` on PATH.
    **options
        The keywords of `command`, such as `timeout`.

    Returns
    -------
    Scorer
        To return from a method fixture, or to pass to `evaluate`.

    Examples
    --------
    >>> import pytest_foldbench as foldbench
    >>> scorer = foldbench.programs.phmmer("--mx", "BLOSUM45")
    """
    return PHMMER.create_scorer(args, executable, options)


def jackhmmer(*args: object, executable: StrPath | None = None, **options: Any) -> Scorer:
    """HMMER's `jackhmmer`, with `--max -E 1e9` and up to five rounds. Only each query's last round counts.

    Parameters
    ----------
    *args : str or number
        Additional arguments for the program. They replace the defaults that they conflict with.
    executable : path, optional
        The program to run, instead of the `jackhmmer` on PATH.
    **options
        The keywords of `command`, such as `timeout`.

    Returns
    -------
    Scorer
        To return from a method fixture, or to pass to `evaluate`.

    Examples
    --------
    >>> import pytest_foldbench as foldbench
    >>> scorer = foldbench.programs.jackhmmer("-N", 3)
    """
    return JACKHMMER.create_scorer(args, executable, options)


def ssearch(*args: object, executable: StrPath | None = None, **options: Any) -> Scorer:
    """Smith-Waterman by FASTA's `ssearch36`, with `-z 3` for statistics that are the same on every run.

    Parameters
    ----------
    *args : str or number
        Additional arguments for the program. They replace the defaults that they conflict with.
    executable : path, optional
        The program to run, instead of the `ssearch36` on PATH.
    **options
        The keywords of `command`, such as `timeout`.

    Returns
    -------
    Scorer
        To return from a method fixture, or to pass to `evaluate`.

    Examples
    --------
    >>> import pytest_foldbench as foldbench
    >>> scorer = foldbench.programs.ssearch("-s", "BP62")
    """
    return SSEARCH.create_scorer(args, executable, options)
