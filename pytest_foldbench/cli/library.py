"""`foldbench library info`, `export`, `sample`, `split` and `overlap`."""

import shutil
import sys
import tempfile
from argparse import Namespace
from collections import Counter
from pathlib import Path

import numpy as np

from ..core import number_format
from ..core.exceptions import FoldbenchError
from ..core.labels import LEVELS
from ..core.library import Library
from ..core.messages import escape_controls, format_names
from ..core.subsets import OVERLAP_LEVELS, compute_overlap, sample_positions
from ..io.files import strip_compression_suffix
from ..io.libraries.extras import get_file_suffix
from ..io.libraries.fasta import format_fasta
from ..io.libraries.loading import load_training_set
from ..io.libraries.saving import format_library_files
from ..io.outputs import validate_output_paths, write_files_atomically
from ..ranking.label_index import summarize_protocols
from ..registry import get_active_registry
from ..reports.table import Table, truncate_text
from .arguments import load_library


def run_command(options: Namespace) -> int:
    library = load_library(options.spec, options)
    actions = {
        "info": _print_info,
        "export": _export_library,
        "sample": _write_sample,
        "split": _write_split,
        "overlap": _report_overlap,
    }
    actions[options.action](library, options)
    return 0


def _write_sample(library: Library, options: Namespace) -> None:
    protocol = get_active_registry().get_protocol(options.protocol) if options.protocol else None
    positions = sample_positions(library, options.size, options.per_fold, options.seed, protocol)
    sample = library.select_domains(positions, f"a sample of {library.name}", "Raise --size, or name a --protocol")
    _write_outputs({options.output: format_library_files(sample, options.output)}, library.files)


def _write_split(library: Library, options: Namespace) -> None:
    output = options.output
    paths = [output.parent / f"{output.stem}-{side}{output.suffix or '.toml'}" for side in ("train", "test")]
    parts = dict(zip(paths, library.split(options.by, options.test, options.seed), strict=True))
    _write_outputs({path: format_library_files(side, path) for path, side in parts.items()}, library.files)
    for path, side in parts.items():
        print(escape_controls(f"{path}: {len(side)} domains"))


def _report_overlap(library: Library, options: Namespace) -> None:
    """Print the overlap with `options.other`. With `options.output`, also write the library without it."""
    by_label = options.by != "sequence"
    other = (
        Library.load(options.other) if by_label else load_training_set(options.other, get_active_registry().libraries)
    )
    closest = compute_overlap(library, other, by_label)
    levels = [level for level, codes in zip(LEVELS, other.group_codes, strict=True) if by_label and codes.max() >= 0]
    kinds = ["sequence", *levels, "nothing"]
    counts = {kind: int((closest == OVERLAP_LEVELS.index(kind)).sum()) for kind in kinds}
    rows = [[kind, str(count), f"{count / len(library):.1%}"] for kind, count in counts.items()]
    title = f"The most that each domain of {library.name} shares with {other.name}"
    print("\n".join(Table(title, ["shared<", "domains", "share"], rows).to_lines()))
    if options.output:
        remainder = library.without(other, options.by)
        _write_outputs(
            {options.output: format_library_files(remainder, options.output)}, [*library.files, *other.files]
        )
        print(escape_controls(f"{options.output}: {len(remainder)} domains"))


def _write_outputs(outputs: dict[Path, dict[Path, str]], inputs: list[Path]) -> None:
    """Each output is one file, or a spec with its parts. `-` is standard output."""
    for output, files in outputs.items():
        if output == Path("-"):
            sys.stdout.write(files[output])
            return
        validate_output_paths(files, inputs)
        if strip_compression_suffix(output) != output:
            raise FoldbenchError(f"{output} would be plain text. Leave out {output.suffix}, and compress it afterwards")
        if not output.exists() and (existing := [str(file) for file in files if file.exists()]):
            raise FoldbenchError(f"the parts of {output} would overwrite {', '.join(existing)}. Choose another name")
    write_files_atomically({file: text for files in outputs.values() for file, text in files.items()})


def _print_info(library: Library, options: Namespace) -> None:
    groups = [np.count_nonzero(np.bincount(codes[codes >= 0])) for codes in library.group_codes]
    plurals = "folds", "superfamilies", "families"
    lengths = library.lengths
    lines = [
        f"{library.name}: {len(library)} domains ({len(library.query_positions)} queries, "
        f"{len(library.target_positions)} targets), {library.scheme.name} labels",
        ", ".join(f"{count} {plural}" for count, plural in zip(groups[::-1], plurals, strict=True) if count),
        "no sequences"
        if lengths is None
        else f"{lengths.min()} to {lengths.max()} residues, median {np.median(lengths):g}",
        f"extras: {', '.join(library.extras) or 'none'}",
    ]
    largest = sorted(Counter(filter(None, library.folds)).items(), key=lambda item: (-item[1], item[0]))[:10]
    folds = [[fold, str(size), truncate_text(library.fold_names.get(fold, ""), 70)] for fold, size in largest]
    lines = [
        *map(escape_controls, lines),
        "",
        *Table("", ["protocol<", "recognisable queries", "chance adj. rank"], _build_protocol_rows(library)).to_lines(),
        "",
        *Table("Largest folds", ["fold<", "domains", "name<"], folds).drop_empty_columns().to_lines(),
    ]
    print("\n".join(lines))


def _build_protocol_rows(library: Library) -> list[list[str]]:
    """Return each registered protocol's number of recognisable queries and its adjusted rank by chance."""
    protocols = get_active_registry().protocols
    rows = {name: [name, "none", ""] for name in protocols}
    for name, (query_count, chance) in summarize_protocols(library, protocols.values()).items():
        rows[name] = [name, str(query_count), number_format.format_value("adjusted_rank", chance)]
    return list(rows.values())


def _export_library(library: Library, options: Namespace) -> None:
    """Write the sequences or one extra without labels, in an order that doesn't reveal them."""
    values = library.get_column(options.extra)
    sides = {"queries": library.query_positions, "targets": library.target_positions, None: np.arange(len(library))}
    selected = {library.ids[i]: values[i] for i in library.sort_by_id_hash(sides[options.only]).tolist()}
    if isinstance(values[0], str):
        _write_outputs({options.output: {options.output: format_fasta(selected.items())}}, library.files)
    else:
        _copy_to_directory({id: Path(file) for id, file in selected.items()}, options.output)


def _copy_to_directory(files: dict[str, Path], directory: Path) -> None:
    """Copy `files`, and don't link them, because the directory is for another machine. It appears atomically."""
    if directory == Path("-"):
        raise FoldbenchError("that extra has a file for each domain. Name a directory for them with --output")
    if invalid_ids := [id for id in files if Path(id).name != id or id.startswith(".")]:
        raise FoldbenchError(f"{format_names(invalid_ids)} can't be a file's name. Give the domains other ids")
    try:
        if directory.exists() and (not directory.is_dir() or any(directory.iterdir())):
            raise FoldbenchError(f"{directory} exists already. Name a new or an empty directory")
        target = directory.resolve()
        target.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(prefix=".", dir=target.parent) as temporary_directory:
            (partial := Path(temporary_directory) / "files").mkdir()
            for id, file in files.items():
                with open(file, "rb") as source, open(partial / f"{id}{get_file_suffix(file, id)}", "xb") as copy:
                    shutil.copyfileobj(source, copy)
            partial.replace(target)
    except OSError as error:
        raise FoldbenchError(f"can't write {directory}: {error.strerror or error} ({error.filename})") from None
