"""The command line's arguments. They are separate from the commands, so that `--help` imports nothing heavy."""

import re
from argparse import Action, ArgumentParser, ArgumentTypeError, BooleanOptionalAction, Namespace
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol

if TYPE_CHECKING:
    from ..core.library import Library

_SPEC_HELP = "a name such as scope1500, a FASTA file, a label table or a TOML file"


class _VersionAction(Action):
    def __call__(self, parser: ArgumentParser, *_: object, **__: object) -> None:
        from importlib.metadata import version

        print("foldbench", version("pytest-foldbench"))
        parser.exit()


def build_parser() -> ArgumentParser:
    parser = ArgumentParser(
        prog="foldbench", description="Score and compare fold-recognition and homology search results."
    )
    parser.add_argument("--version", action=_VersionAction, nargs=0, help="print the version")
    # A command is implemented by the module of its name, unless it sets another.
    parser.set_defaults(module=None)
    commands = parser.add_subparsers(dest="command", required=True)
    _add_score_arguments(commands)
    _add_compare_arguments(commands)
    _add_accept_arguments(commands)
    _add_table_and_plot_arguments(commands)
    _add_library_arguments(commands)
    return parser


class _Commands(Protocol):
    """What argparse's `add_subparsers` returns."""

    def add_parser(self, name: str, **options: Any) -> ArgumentParser: ...


def _add_label_options(command: ArgumentParser) -> None:
    command.add_argument("--labels", type=Path, metavar="F", help="a label file for the FASTA file")
    command.add_argument("--scheme", metavar="S", help="how the labels nest: scop, cath, ecod, levels or flat")
    command.add_argument("--id-column", metavar="COLUMN", help="of the label table: a name, or a number from 1")
    command.add_argument("--label-columns", metavar="COLUMNS", help="one, or levels such as fold,superfamily,family")
    command.add_argument(
        "--missing-label", action="append", metavar="TEXT", help="repeatable; a missing level, such as No_clan"
    )


def load_library(spec: str, options: Namespace) -> Library:
    """Load `spec` with the options that `_add_label_options` defines."""
    from ..core.library import Library  # lazy: it imports numpy, which `--help` doesn't need

    names = "labels", "scheme", "id_column", "label_columns", "missing_label"
    return Library.load(spec, **{name: getattr(options, name) for name in names})


def _add_output_options(command: ArgumentParser) -> None:
    command.add_argument(
        "--report",
        action="append",
        default=[],
        type=Path,
        metavar="F",
        help="repeatable; .json, .md, .html or .tsv",
    )
    command.add_argument(
        "-v", "--verbose", action="store_true", help="also print every table, and a row for each query"
    )


def _add_accept_arguments(commands: _Commands) -> None:
    accept = commands.add_parser("accept", help="write the baselines that an update would have, from a run's report")
    accept.add_argument("report", type=Path, metavar="REPORT", help="the .json report of a pytest run")
    accept.add_argument("--method", action="append", default=[], metavar="NAME", help="only this one; repeatable")
    accept.add_argument("--baselines", type=Path, metavar="DIR", help="by default, the directory that the run used")


def _add_compare_arguments(commands: _Commands) -> None:
    compare = commands.add_parser(
        "compare", help="compare reports, baselines, directories or git revisions; exit 1 on a regression"
    )
    compare.add_argument("old", metavar="OLD", help="a path or a git revision; or, without NEW, a range A..B")
    compare.add_argument("new", nargs="?", metavar="NEW", help="a path or a git revision")
    compare.add_argument(
        "--tolerance", action="append", default=[], metavar="METRIC=X", help="such as adjusted_rank=2%%"
    )
    compare.add_argument("--exact", action="store_true", help="fail if any query differs, even for the better")
    compare.add_argument("--allow-removed", action="store_true", help="pass although NEW lacks a result of OLD")
    _add_output_options(compare)


def _add_library_arguments(commands: _Commands) -> None:
    actions = commands.add_parser(
        "library", help="describe, export, sample, split or compare a library"
    ).add_subparsers(dest="action", required=True)
    info = actions.add_parser("info", help="sizes, recognisable queries, chance level and largest folds")
    export = actions.add_parser("export", help="a FASTA file without labels, for running a program elsewhere")
    sample = actions.add_parser("sample", help="a seeded subset with a cap on each fold, for quick CI")
    split = actions.add_parser("split", help="a training set and a test set that share no group and no sequence")
    overlap = actions.add_parser("overlap", help="what a library shares with another, and what is left without that")
    for action in (info, export, sample, split, overlap):
        action.add_argument("spec", metavar="SPEC", help=_SPEC_HELP)
        _add_label_options(action)
    for action in (export, sample):
        action.add_argument("-o", "--output", type=Path, default="-", metavar="F", help="standard output by default")
    export.add_argument("--only", choices=["queries", "targets"], help="all domains by default")
    export.add_argument("--extra", metavar="NAME", help="this extra's strings, or a directory of its files")
    sample.add_argument("--size", type=int, default=1500, metavar="N", help="domains; 1500 by default")
    sample.add_argument("--per-fold", type=int, default=6, metavar="N", help="the most from one fold; 6 by default")
    sample.add_argument("--protocol", metavar="P", help="draw this protocol's queries, with their relatives")
    for action in (sample, split):
        action.add_argument("--seed", type=int, default=0, metavar="N", help="0 by default")
    levels = ["family", "superfamily", "fold"]
    split.add_argument("--by", choices=levels, default="superfamily", help="what stays whole; superfamily by default")
    split.add_argument("--test", type=float, default=0.2, metavar="X", help="the test set's fraction; 0.2 by default")
    split.add_argument(
        "-o", "--output", type=Path, required=True, metavar="F", help="x.toml gives x-train.toml and x-test.toml"
    )
    overlap.add_argument("other", metavar="OTHER", help="the library to compare SPEC with")
    overlap.add_argument("-o", "--output", type=Path, metavar="F", help="write SPEC without what it shares with OTHER")
    overlap.add_argument(
        "--by", choices=["sequence", *levels], default="superfamily", help="what -o drops; superfamily by default"
    )


class Input(NamedTuple):
    """One method's file or directory."""

    path: Path
    is_embeddings: bool


def _parse_ids(text: str) -> Path | str:
    return text if text == "library" else Path(text)


def _parse_trim(text: str) -> tuple[int, int]:
    if not (match := re.fullmatch(r"(\d+), ?(\d+)", text)):
        raise ArgumentTypeError(f"must be two integers >= 0, such as 1,1, got {text!r}")
    return int(match[1]), int(match[2])


def _parse_layer(text: str) -> int | str:
    return int(text) if re.fullmatch(r"-?\d+", text) else text


def _add_score_arguments(commands: _Commands) -> None:
    score = commands.add_parser("score", help="measure hit tables, score matrices or embeddings")
    # Both kinds go into one list, so that they keep their order.
    score.add_argument(
        "inputs",
        nargs="*",
        action="extend",
        type=lambda path: Input(Path(path), False),
        metavar="FILE",
        help="one method each; a directory, or - for a pipe",
    )
    score.add_argument(
        "--embeddings",
        dest="inputs",
        action="append",
        type=lambda path: Input(Path(path), True),
        metavar="PATH",
        help="repeatable; a vector for each domain: .npy, .npz, .h5, .safetensors, .pt or a directory",
    )
    score.add_argument("--library", required=True, metavar="SPEC", help=_SPEC_HELP)
    _add_label_options(score)
    score.add_argument("--protocol", action="append", metavar="P", help="repeatable; fold by default")
    score.add_argument(
        "--reference",
        action="append",
        default=[],
        metavar="NAME",
        help="repeatable; a reference result to show, or all",
    )
    score.add_argument("--format", metavar="F", help="the table's format, or matrix, if it isn't recognised")
    score.add_argument("--score", metavar="COLUMN", help="the column to rank by: a name, a number from 1, or order")
    score.add_argument("--columns", metavar="NAMES", help="of a table without a header, such as target,query,bits")
    direction = score.add_mutually_exclusive_group()
    direction.add_argument("--lower-is-better", action="store_true", default=None)
    direction.add_argument("--higher-is-better", action="store_false", default=None, dest="lower_is_better")
    score.add_argument(
        "--evalues", action="store_true", default=None, help="the scores are E-values, so lower is better"
    )
    score.add_argument("--unknown", choices=["error", "skip", "wrong"], help="targets outside the library")
    score.add_argument("--symmetric", action=BooleanOptionalAction, help="each row stands for both directions")
    score.add_argument(
        "--assume-complete", action="store_true", default=None, help="accept a table without its closing line"
    )
    score.add_argument(
        "--ids",
        type=_parse_ids,
        metavar="F",
        help="the ids of a matrix's columns and rows, or of embeddings; library for the library's order",
    )
    score.add_argument(
        "--query-ids", type=_parse_ids, metavar="F", help="the ids of a matrix's rows, or of --query-embeddings"
    )
    score.add_argument("--query-embeddings", type=Path, metavar="PATH", help="the queries' vectors, if they differ")
    score.add_argument(
        "--similarity", metavar="S", help="of embeddings: cosine (the default), dot, euclidean or hamming"
    )
    score.add_argument("--pool", metavar="mean", help="pool the vectors of a domain's residues into one")
    score.add_argument(
        "--trim", type=_parse_trim, metavar="START,END", help="the special tokens to remove before pooling, such as 1,1"
    )
    score.add_argument("--layer", type=_parse_layer, metavar="N", help="the embeddings' layer: an index or a name")
    score.add_argument("--query", metavar="ID", help="print this query's ranked list in place of the table")
    score.add_argument(
        "--seconds", type=float, action="append", metavar="S", help="the time that the method took; one for each file"
    )
    score.add_argument("--cpu-seconds", type=float, action="append", metavar="S", help="its CPU time, if it differs")
    _add_output_options(score)


_KINDS = "ranks, sensitivity, coverage, precision-recall, evalues, speed, history or groups"


def _add_table_and_plot_arguments(commands: _Commands) -> None:
    table = commands.add_parser("table", help="a table of stored results for a paper, with intervals")
    _add_selection_options(table, "repeatable; .md, .csv or .tex. The table is also printed", needs_output=False)
    table.add_argument("--metric", action="append", default=[], metavar="M", help="repeatable; a column")
    table.add_argument("--sort-by", metavar="M", help="a metric; the first by default")
    table.add_argument("--against", metavar="METHOD", help="add paired differences from it, with p-values")

    plot = commands.add_parser("plot", help="a figure of stored results for a paper")
    plot.add_argument("kind", metavar="KIND", help=_KINDS)
    _add_selection_options(plot, "repeatable; .svg, .pdf or .png", needs_output=True)
    plot.add_argument("--metric", metavar="M", help="for speed, history and groups; sensitivity by default")
    plot.add_argument("--width", type=float, metavar="MM", help="85 by default, or 178 for three panels")


def _add_selection_options(command: ArgumentParser, outputs: str, needs_output: bool) -> None:
    command.set_defaults(module="presentation")
    command.add_argument(
        "files", nargs="+", metavar="FILE", help="a JSON report, a baseline, a directory, a git revision or A..B"
    )
    command.add_argument(
        "-o", "--output", action="append", default=[], required=needs_output, type=Path, metavar="F", help=outputs
    )
    command.add_argument(
        "--reference", action="append", default=[], metavar="NAME", help="repeatable; add a known method, or all"
    )
    command.add_argument("--by", metavar="G", help="class, length, seen, identity, or a file of ids and group names")
    command.add_argument("--weight-by", metavar="LEVEL", help="fold or superfamily: give each the same weight")
    command.add_argument("--library", metavar="NAME", help="needed if the files hold several")
    command.add_argument("--protocol", metavar="P", help="needed if the files hold several")
    command.add_argument(
        "--method", action="append", default=[], metavar="NAME[=LABEL]", help="repeatable; all methods by default"
    )
