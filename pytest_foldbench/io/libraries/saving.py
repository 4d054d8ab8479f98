"""Formatting a library as files that load again as the same library."""

import copy
import csv
import io
import json
import os
import tempfile
from collections.abc import Iterable, Sequence
from pathlib import Path

from ...core.domain import LazyExtra
from ...core.exceptions import FoldbenchError
from ...core.library import Library
from .fasta import format_fasta
from .loading import load_library


def format_library_files(library: Library, path: Path) -> dict[Path, str]:
    """Return the text of each file: one FASTA file or label table, or for a `.toml` path a spec and its parts."""
    is_spec = path.suffix.lower() == ".toml"
    format_files = _format_spec if is_spec else _format_single_file
    # Extras in other files are saved as references, so checking them would only trigger a download.
    contents = copy.copy(library)
    contents.extras = {
        key: list(values) for key, values in library.extras.items() if is_spec and not _get_origin(values)
    }
    with tempfile.TemporaryDirectory() as directory:
        trial_path = Path(directory, "library.toml" if is_spec else "library.txt")
        problem = _find_round_trip_problem(contents, trial_path, format_files(contents, trial_path))
    if problem and not is_spec:
        raise FoldbenchError(f"one file can't hold {library.name}. Give --output a name that ends in .toml")
    if problem:
        raise FoldbenchError(
            f"{library.name} would not load again from {path}: {problem.replace(directory + os.sep, '')}. "
            "Use ids without whitespace or a leading # or >, and sequences and extras without whitespace"
        )
    return format_files(library, path)


def _find_round_trip_problem(library: Library, path: Path, files: dict[Path, str]) -> str | None:
    """Write `files`, load `path`, and return how the result differs from `library`, or None."""
    for file, text in files.items():
        file.write_text(text, encoding="utf-8", errors="replace")
    try:
        loaded = load_library(path, {})
    except FoldbenchError as error:
        return str(error).partition(". ")[0]
    is_equal = (loaded.digest, loaded.extras) == (library.digest, library.extras)
    return None if is_equal else "its ids, labels, sequences or extras would change"


def _format_single_file(library: Library, path: Path) -> dict[Path, str]:
    """Labels such as `a.1.1.2` identify their scheme. With any others, the file states it."""
    rows = zip(library.ids, library.labels, strict=True)
    is_evident = library.scheme.name == "scop" and library.labels[0][:1].isalpha()
    attribute = "" if is_evident else f" scheme={library.scheme.name}"
    if library.sequences:
        return {path: _format_fasta((f"{id} {label}{attribute}" for id, label in rows), library.sequences)}
    return {path: ("" if is_evident else f"#{attribute}\nid\tlabel\n") + _format_table(rows)}


def _format_spec(library: Library, path: Path) -> dict[Path, str]:
    """Return the text of the TOML spec at `path`, and of the files beside it that it names."""
    files: dict[Path, str] = {}

    def add_part(key: str, suffix: str, text: str) -> str:
        file = path.with_name(f"{path.stem}.{suffix}")
        files[file] = text
        return _format_key(key, file.name)

    ids = library.ids
    table = _format_table(
        [("id", "label"), *((id, label or "-") for id, label in zip(ids, library.labels, strict=True))]
    )
    lines = [_format_key("scheme", library.scheme.name), add_part("labels", "labels.tsv", table)]
    if "" in library.labels:
        lines.append(_format_key("missing_label", "-"))
    if library.sequences:
        lines.append(add_part("sequences", "fa", _format_fasta(ids, library.sequences)))
    for role, positions in (("queries", library.query_positions), ("targets", library.target_positions)):
        if len(positions) < len(library):
            lines.append(add_part(role, f"{role}.txt", _format_table([ids[i]] for i in positions.tolist())))
    if folds := sorted(library.fold_names.keys() & set(library.folds)):
        # In the layout of SCOPe's dir.des.
        names = _format_table(("0", "cf", fold, "-", library.fold_names[fold]) for fold in folds)
        lines.append(add_part("names", "names.tsv", names))
    extras = []
    for number, (name, values) in enumerate(library.extras.items(), 1):
        origin = _get_origin(values)
        if isinstance(origin, str):  # the named library still supplies it, so that nothing is downloaded now
            lines = list(dict.fromkeys([_format_key("base", origin), *lines]))
        elif origin:
            relative_path = os.path.relpath(origin.parent.resolve() / origin.name, path.resolve().parent)
            extras.append(_format_key(name, relative_path))
        else:
            extras.append(add_part(name, f"extra{number}.fa", _format_fasta(ids, values)))
    return {**files, path: "".join([*lines, "[extras]\n", *extras])}


def _get_origin(extra: Sequence[object]) -> str | Path | None:
    """Return the named library, archive or directory that holds `extra`, or None for strings in memory."""
    if isinstance(extra, LazyExtra):
        return extra.origin
    return extra[0].parent if isinstance(extra[0], Path) else None


def _format_fasta(headers: Iterable[str], texts: Sequence[str]) -> str:
    return format_fasta(zip(headers, texts, strict=True))


def _format_table(rows: Iterable[Sequence[str]]) -> str:
    stream = io.StringIO()
    csv.writer(stream, delimiter="\t", lineterminator="\n").writerows(rows)
    return stream.getvalue()


def _format_key(key: str, value: str) -> str:
    """Return the TOML line `key = "value"`."""
    # A JSON string is a TOML string too.
    written_key = key if key.isascii() and key.isidentifier() else json.dumps(key, ensure_ascii=False)
    return f"{written_key} = {json.dumps(value, ensure_ascii=False)}\n"
