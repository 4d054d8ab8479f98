"""`foldbench score`."""

import math
from argparse import Namespace
from collections.abc import Collection, Sequence
from enum import StrEnum
from pathlib import Path

from ..core.exceptions import FoldbenchError
from ..core.library import Library
from ..core.messages import escape_controls
from ..core.metrics import DEFAULT_Z_THRESHOLD
from ..evaluation.evaluator import Evaluator, add_length_control
from ..evaluation.executors import Executor
from ..evaluation.listing import is_query, list_ranked_hits
from ..gate.decision import Facts, Policy, decide_outcome
from ..gate.outcome import Entry, Outcome
from ..io.files import is_parquet, strip_compression_suffix
from ..io.ids import IdResolver
from ..io.outputs import validate_output_paths
from ..io.vectors.arrays import is_array_file, parse_row_ids
from ..io.vectors.files import READERS
from ..registry import get_active_registry
from ..reports import terminal
from ..reports.report import Report, validate_report_paths
from ..reports.selection import select_references
from ..scorers.base import Scorer
from .arguments import Input, load_library


class InputKind(StrEnum):
    TABLE = "hit tables"
    MATRIX = "matrices"
    EMBEDDINGS = "--embeddings PATH"


# For each option, the kinds of input that use it.
_OPTION_KINDS = {
    **dict.fromkeys(["score", "columns", "unknown", "symmetric", "assume_complete"], (InputKind.TABLE,)),
    **dict.fromkeys(["similarity", "pool", "trim", "layer", "query_embeddings"], (InputKind.EMBEDDINGS,)),
    **dict.fromkeys(["ids", "query_ids"], (InputKind.MATRIX, InputKind.EMBEDDINGS)),
    "evalues": (InputKind.TABLE, InputKind.MATRIX),
}


def run_command(options: Namespace) -> int:
    """Evaluate each input as one method and print the report, or one query's ranked lists."""
    _validate_options(options)
    validate_report_paths(options.report)
    paths = [argument.path for argument in options.inputs]
    registry = get_active_registry()
    protocols = [registry.get_protocol(name) for name in dict.fromkeys(options.protocol or ["fold"])]
    evaluator, executor = Evaluator(load_library(options.library, options), protocols, registry), Executor()
    inputs = [*paths, *evaluator.library.files, options.ids, options.query_ids, options.query_embeddings]
    validate_output_paths(options.report, inputs)
    if options.query and not is_query(evaluator, options.query):
        raise FoldbenchError(f"--query {options.query!r} is not a query of {evaluator.library.name}. Check the id")
    kinds = [_detect_kind(argument, options, evaluator.library) for argument in options.inputs]
    _validate_options_are_used(options, kinds)

    outcomes = []
    for index, (name, path, kind) in enumerate(zip(_derive_method_names(paths), paths, kinds, strict=True)):
        try:
            scorer = _create_scorer(path, kind, options)
            if options.query:
                lists = list_ranked_hits(scorer, evaluator, options.query)
                print("\n".join(terminal.render_query_listing(name, evaluator, options.query, lists)))
                continue
            results = evaluator.evaluate(scorer, executor, DEFAULT_Z_THRESHOLD)
        except FoldbenchError as error:
            raise FoldbenchError(str(error) if str(path) in str(error) else f"{path}: {error}") from None
        add_length_control(results, evaluator, executor)
        for result in results:
            result.seconds = options.seconds[index] if options.seconds else None
            result.cpu_seconds = options.cpu_seconds[index] if options.cpu_seconds else result.seconds
            entry = Entry(name, result.library, result.protocol, result=result)
            outcomes.append(decide_outcome(Facts(entry), Policy(registry.metrics)))
    if outcomes:
        references = select_references(options.reference, [outcome.result for outcome in outcomes if outcome.result])
        report = Report(outcomes, references=references)
        report.write_files(options.report)
        print(*terminal.render_report(report, options.verbose), sep="\n")
    if options.verbose:
        _print_schemas(outcomes)
    return 0


def _print_schemas(outcomes: Sequence[Outcome]) -> None:
    """Print the options that state how each hit table was read."""
    lines = (
        f"{outcome.method} was read as: {outcome.result.facts['read_as']}"
        for outcome in outcomes
        if outcome.result and "read_as" in outcome.result.facts
    )
    for line in dict.fromkeys(lines):
        print(escape_controls(line))


def _validate_options(options: Namespace) -> None:
    """Raise for the errors that need no file to be read."""
    if not options.inputs:
        raise FoldbenchError("there is nothing to score. Give a hit table, a matrix or --embeddings PATH")
    durations = {"--seconds": options.seconds, "--cpu-seconds": options.cpu_seconds}
    for option, values in {"--report": options.report, "--reference": options.reference, **durations}.items():
        if options.query and values:
            raise FoldbenchError(f"--query prints one list and writes no report. Remove {option}")
    for option, values in durations.items():
        if values and not all(0 < value < math.inf for value in values):
            raise FoldbenchError(f"{option} must be a positive number")
        if values and len(values) != len(options.inputs):
            raise FoldbenchError(f"give {option} once for each of the {len(options.inputs)} files, in their order")


def _validate_options_are_used(options: Namespace, kinds: Collection[InputKind]) -> None:
    """Raise for an option that none of `kinds` uses."""
    format_kind = InputKind.MATRIX if options.format == "matrix" else InputKind.TABLE
    for name, expected in (_OPTION_KINDS | {"format": (format_kind,)}).items():
        value = getattr(options, name)
        if value is not None and not any(kind in kinds for kind in expected):
            option = ("--no-" if value is False else "--") + name.replace("_", "-")
            raise FoldbenchError(f"{option} is for {' and '.join(expected)}, and none is given. Remove the option")


def _detect_kind(argument: Input, options: Namespace, library: Library) -> InputKind:
    """Tell a hit table from a matrix by the options, the suffix, or else the file's first rows."""
    path = argument.path
    if argument.is_embeddings:
        return InputKind.EMBEDDINGS
    if path.suffix.lower() in READERS.keys() - {".npy", ".npz"}:
        raise FoldbenchError(f"{path} is no hit table or matrix. If it holds vectors, write --embeddings before it")
    if is_array_file(path) or options.format == "matrix":
        return InputKind.MATRIX
    # A pipe can be read only once, so it can't be sampled.
    if options.format or options.columns or is_parquet(path) or not path.is_file():
        return InputKind.TABLE
    from ..io.text_matrix import is_text_matrix  # imports polars

    # With --score, only a header of ids makes the file a matrix.
    widths = [] if options.score else [len(parse_row_ids(options.ids) or library), len(library.target_positions)]
    return InputKind.MATRIX if is_text_matrix(path, IdResolver(library.positions), widths) else InputKind.TABLE


def _create_scorer(path: Path, kind: InputKind, options: Namespace) -> Scorer:
    """Return the scorer for one input, with those of `options` that apply to its `kind`."""
    names = [name for name, kinds in _OPTION_KINDS.items() if kind in kinds]
    keywords = {name: value for name in (*names, "lower_is_better") if (value := getattr(options, name)) is not None}
    # Each scorer is imported only if it is used, which shortens the start.
    match kind:
        case InputKind.TABLE:
            from ..scorers.hits import hits

            return hits(path, options.format, **keywords)
        case InputKind.MATRIX:
            from ..scorers.matrix import matrix

            return matrix(path, **keywords)
        case InputKind.EMBEDDINGS:
            from ..scorers.embeddings import embeddings

            query_source = keywords.pop("query_embeddings", None)
            return embeddings(path, query_source=query_source, **keywords)


def _derive_method_names(paths: Sequence[Path]) -> list[str]:
    """Return the files' stems, names or whole paths, whichever is the first to be unique."""
    stems = ["stdin" if str(path) == "-" else strip_compression_suffix(path.absolute()).stem for path in paths]
    for names in (stems, [path.name for path in paths], list(map(str, paths))):
        if len(set(names)) == len(names):
            return names
    raise FoldbenchError("a file is given twice. Give each once")
