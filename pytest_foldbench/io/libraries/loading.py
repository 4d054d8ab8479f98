"""Loading a library from its spec: a name, a FASTA file, a label table, or a TOML file that names its parts."""

import copy
import os
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import Any

import msgspec

from ...core import input_limits
from ...core.domain import select_values
from ...core.exceptions import FoldbenchError, make_unknown_name_error, prefix_errors
from ...core.labels import MissingLabel, is_missing_label, parse_missing_label
from ...core.library import Library, StrPath
from ...core.messages import format_names, quote_value
from ..files import read_toml, strip_compression_suffix
from ..ids import IdResolver
from .extras import read_extra
from .fasta import Record, has_header_labels, is_fasta, parse_header_labels, read_sequences
from .label_columns import Column
from .label_files import LabelFile, read_ids, read_label_file

# The registry's libraries: for each name a library or a path, or a function that returns one.
NamedLibraries = Mapping[str, Any]


class DecoySpec(msgspec.Struct, forbid_unknown_fields=True):
    """The table `[decoys]`: the arguments of `Library.with_decoys`."""

    kind: str = "shuffled"
    count: int | None = None
    seed: int = 0


class LibrarySpec(msgspec.Struct):
    """The keys of a TOML spec. A plain FASTA file or label table is a spec with fewer keys."""

    name: str
    base: str | None = None
    scheme: str | None = None
    unlabelled: str = "error"
    sequences: Path | None = None
    labels: Path | None = None
    names: Path | None = None
    queries: Path | None = None
    targets: Path | None = None
    id_column: Column | None = None
    label_columns: Column | list[Column] | None = None
    missing_label: str | list[str] | None = None
    extras: dict[str, Path] = {}
    decoys: DecoySpec | None = None


def load_library(
    spec: StrPath | Library,
    named: NamedLibraries,
    *,
    labels: StrPath | None = None,
    scheme: str | None = None,
    id_column: Column | None = None,
    label_columns: Column | Sequence[Column] | None = None,
    missing_label: MissingLabel = None,
) -> Library:
    """Implement `Library.load`. The options override those of a TOML spec."""
    options: dict[str, Any] = {
        "labels": Path(labels) if labels else None,
        "scheme": scheme or None,
        "id_column": id_column,
        "label_columns": label_columns,
        "missing_label": missing_label,
    }
    options = {key: value for key, value in options.items() if value is not None}
    if isinstance(spec, Library) or is_library_name(spec, named):
        if options:
            raise FoldbenchError(
                f"{get_library_name(spec, named)} has labels of its own. Remove `{'`, `'.join(options)}`"
            )
        return spec if isinstance(spec, Library) else _load_named_library(str(spec), named)
    parts = _read_spec(spec, named)
    if labels and not parts.sequences and not _is_toml(Path(spec)):
        raise FoldbenchError(f"`labels` goes with a FASTA file, and {spec} is not one. Give just one table")
    parts = msgspec.structs.replace(parts, **options)
    library = _build_library(parts, _load_named_library(parts.base, named) if parts.base else None, Path(spec))
    paths = spec, parts.sequences, parts.labels, parts.names, parts.queries, parts.targets, *parts.extras.values()
    library.files = [Path(path) for path in paths if path]
    return library


def load_training_set(spec: StrPath | Library, named: NamedLibraries) -> Library:
    """Call `load_library`, but also accept a FASTA file without labels, whose domains get the empty label."""
    if isinstance(spec, str | os.PathLike) and not is_library_name(spec, named) and not _is_toml(path := Path(spec)):
        records = read_sequences(path) if _read_spec(path, named).sequences else None
        if records and not has_header_labels(records):
            ids, sequences = [record.id for record in records], [record.text for record in records]
            library = Library(
                get_library_name(path, named), ids, [""] * len(ids), sequences=sequences, missing_label=""
            )
            library.files = [path]
            return library
    return load_library(spec, named)


def is_library_name(spec: object, named: NamedLibraries) -> bool:
    """Return whether `spec` is the name of a registered library."""
    return isinstance(spec, str) and spec in named


def get_library_name(spec: StrPath | Library, named: NamedLibraries) -> str:
    """Return the name of the library that `spec` denotes, without reading its domains."""
    if isinstance(spec, Library):
        return spec.name
    if is_library_name(spec, named):
        return str(spec)
    path = Path(spec)
    return _read_toml_spec(path, named).name if _is_toml(path) else strip_compression_suffix(path).stem


def _load_named_library(name: str, named: NamedLibraries) -> Library:
    """Return a copy of the registered library `name`, under that name."""
    source = named[name]() if callable(named[name]) else named[name]
    library = copy.copy(source if isinstance(source, Library) else load_library(Path(source), named))
    library.name = name
    return library


def _is_toml(path: Path) -> bool:
    return path.suffix.lower() == ".toml"


def _read_spec(spec: object, named: NamedLibraries) -> LibrarySpec:
    """Return the spec in a TOML file, or the one that a plain FASTA file or label table stands for."""
    if not isinstance(spec, str | os.PathLike) or not os.path.exists(spec):
        raise FoldbenchError(
            f"unknown library {quote_value(str(spec)) if len(str(spec)) < 70 else spec}: there is no such file. "
            f"Give a FASTA file, a label table, a TOML file or one of: {', '.join(named)}"
        )
    path = Path(spec)
    if not path.is_file():
        raise FoldbenchError(f"{path} is not a file. A library is a FASTA file, a label table or a TOML file")
    if _is_toml(path):
        return _read_toml_spec(path, named)
    name = get_library_name(path, named)
    return LibrarySpec(name, sequences=path) if is_fasta(path) else LibrarySpec(name, labels=path)


def _read_toml_spec(path: Path, named: NamedLibraries) -> LibrarySpec:
    """Return the validated spec, with its paths resolved against the file's directory."""

    def resolve_path(_type: type, value: object) -> Path:
        if not isinstance(value, str) or not value or "\0" in value:
            raise TypeError(f"Expected a path in quotes, got {quote_value(value)}")
        return path.parent / value.replace("\\", "/")

    document = {"name": path.stem} | {key.lower(): value for key, value in read_toml(path).items()}
    try:
        spec = msgspec.convert(document, LibrarySpec, dec_hook=resolve_path)
    except msgspec.ValidationError as error:
        raise FoldbenchError(f"{path}: {error}") from None
    keys = LibrarySpec.__struct_fields__
    if unknown_keys := [key for key in document if key not in keys]:
        raise FoldbenchError(f"{path}: {make_unknown_name_error('key', unknown_keys[0], keys)}")
    if misplaced_keys := [key for key in spec.extras if key in keys]:
        raise FoldbenchError(f"{path}: `{misplaced_keys[0]}` is below [extras], so it names an extra. Move it above")
    spec.unlabelled = spec.unlabelled.lower()
    if spec.unlabelled not in ("skip", "error"):
        raise FoldbenchError(f'{path}: `unlabelled` must be "skip" or "error", got {quote_value(spec.unlabelled)}')
    if not spec.name or "\0" in spec.name:
        raise FoldbenchError(f"{path}: `name` must be usable as a directory name, got {quote_value(spec.name)}")
    if not (spec.sequences or spec.labels or spec.base):
        raise FoldbenchError(f"{path} names neither `sequences` nor `labels` nor a `base`. Add one")
    if spec.base is not None and spec.base not in named:
        raise FoldbenchError(f"{path}: {make_unknown_name_error('base', spec.base, named)}")
    return spec


def _build_library(spec: LibrarySpec, base: Library | None, path: Path) -> Library:
    """Read the parts that `spec` names, and take the others from `base`."""
    missing = parse_missing_label(spec.missing_label)
    records = read_sequences(spec.sequences) if spec.sequences else None
    table = _read_labels(spec, records, base, missing)
    if base and not spec.labels:
        missing |= {""}
    skipped_ids = _find_skipped_ids(spec, table.labels, missing)
    labels = {id: label for id, label in table.labels.items() if id not in skipped_ids} if skipped_ids else table.labels
    ids = list(labels)
    arguments: dict[str, Any] = {
        "scheme": spec.scheme or table.scheme,
        "sequences": records and [record.text for record in records if record.id not in skipped_ids],
        "extras": {name: read_extra(name, file, ids) for name, file in spec.extras.items()},
        "queries": spec.queries and _read_listed_ids(spec.queries, list(table.labels), skipped_ids),
        "targets": spec.targets and _read_listed_ids(spec.targets, list(table.labels), skipped_ids),
        "fold_names": read_label_file(spec.names).names if spec.names else table.names,
    }
    if base:
        rows, _ = IdResolver(base.positions).match_rows(ids, spec.sequences)
        positions = sorted(rows, key=rows.__getitem__)
        inherited = {
            "sequences": base.sequences and select_values(base.sequences, positions),
            "queries": [ids[rows[i]] for i in base.query_positions.tolist() if i in rows],
            "targets": [ids[rows[i]] for i in base.target_positions.tolist() if i in rows],
        }
        arguments |= {key: value for key, value in inherited.items() if arguments[key] is None}
        arguments["extras"] = {key: select_values(v, positions) for key, v in base.extras.items()} | arguments["extras"]
    with prefix_errors(f"{spec.labels or spec.sequences or path}:"):
        library = Library(spec.name, ids, labels.values(), missing_label=missing, **arguments)
        if spec.decoys:
            library = library.with_decoys(spec.decoys.kind.lower(), spec.decoys.count, spec.decoys.seed)
            library.name = spec.name
    return library


def _read_labels(
    spec: LibrarySpec, records: list[Record] | None, base: Library | None, missing: frozenset[str]
) -> LabelFile:
    """Return the label of each domain in library order, with "" for a domain that has none."""
    if spec.labels:
        id_column = None if spec.id_column is None else _parse_column("id_column", spec.id_column)
        max_rows = input_limits.LABEL_ROWS if records or base else input_limits.DOMAINS
        columns = _parse_label_columns(spec.label_columns)
        table = read_label_file(spec.labels, id_column, columns, spec.scheme, missing, max_rows)
        if not table.labels:
            raise FoldbenchError(
                f"{spec.labels} holds names of folds but no domain's label. "
                "Give it as `names` in a TOML file, beside a list of domains as `labels`"
            )
    elif spec.id_column or spec.label_columns:
        raise FoldbenchError(
            f"{spec.sequences or spec.name}: `id_column` and `label_columns` need a label table. Add one (--labels)"
        )
    elif base:
        table = LabelFile(dict(zip(base.ids, base.labels, strict=True)), base.fold_names, base.scheme.name)
    else:
        return LabelFile(*parse_header_labels(spec.sequences, records or [], spec.scheme))
    ids = [record.id for record in records] if records else list(base.ids) if base else None
    if base and ids:
        found_rows = set(IdResolver(base.positions).match_rows(ids, spec.sequences)[0].values())
        if unknown_ids := [id for row, id in enumerate(ids) if row not in found_rows]:
            raise FoldbenchError(
                f"{spec.sequences} has {format_names(unknown_ids)}, not in {base.name}. Remove them, or `base`"
            )
    if ids:
        table.labels = _match_labels(ids, table.labels)
    return table


def _match_labels(ids: list[str], table: Mapping[str, str]) -> dict[str, str]:
    """A row that matches one of `ids` exactly labels no other id: `x_r` could be a decoy of `x`."""
    exact_ids = set(ids)
    unclaimed = ["" if id in exact_ids else label for id, label in table.items()]
    resolver = IdResolver({id: row for row, id in enumerate(table)})
    return {id: table.get(id) or ("" if (row := resolver.find_position(id)) is None else unclaimed[row]) for id in ids}


def _find_skipped_ids(spec: LibrarySpec, labels: Mapping[str, str], missing: frozenset[str]) -> dict[str, None]:
    """Return the ids that `unlabelled = "skip"` removes. Without that setting, raise for an undeclared empty label."""
    is_skipping = spec.unlabelled == "skip"
    absent = (
        {label for label in set(labels.values()) if is_missing_label(label, missing)} if is_skipping else {""} - missing
    )
    ids = dict.fromkeys(id for id, label in labels.items() if label in absent)
    if ids and (not is_skipping or len(ids) == len(labels)):
        raise FoldbenchError(
            f"{spec.labels or spec.sequences} has no label for {format_names(ids)}. Name a label file "
            'that has them (--labels, or `labels` in a TOML spec), or set unlabelled = "skip" in such a spec'
        )
    return ids


def _read_listed_ids(path: Path, ids: list[str], skipped_ids: Collection[str]) -> list[str]:
    """Return the library's spelling of each id that the file lists, except for `skipped_ids`."""
    resolver = IdResolver({id: position for position, id in enumerate(ids)})
    positions = {text: resolver.find_position(text) for text in read_ids(path, resolver.positions)}
    if unknown_ids := [text for text, position in positions.items() if position is None]:
        raise FoldbenchError(f"{path} lists {format_names(unknown_ids)}, not in the library. Add or unlist them")
    return [ids[i] for i in positions.values() if i is not None and ids[i] not in skipped_ids]


def _parse_label_columns(value: object) -> list[Column]:
    """Convert the option `label_columns`, which is one column, a list or a comma-separated string."""
    if value is None:
        return []
    columns = value.split(",") if isinstance(value, str) else value if isinstance(value, list | tuple) else [value]
    return [_parse_column("label_columns", column) for column in columns]


def _parse_column(option: str, column: object) -> Column:
    """Return a column's name, or its number from 1, which may be given as a string."""
    if isinstance(column, str) and column.strip().isdecimal():
        column = int(column)
    if (isinstance(column, str) and column.strip()) or (type(column) is int and column > 0):
        return column
    raise FoldbenchError(f"`{option}` must be a column's name or its number from 1, got {quote_value(column)}")
