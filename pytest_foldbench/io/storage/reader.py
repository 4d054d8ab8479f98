"""Decode and validate a baseline or a JSON report of any format."""

import math
import mmap
import re
import struct
from collections.abc import Buffer, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import chain
from pathlib import Path
from typing import Any, NamedTuple, get_args

import msgspec
import numpy as np

from ...core import input_limits
from ...core.arrays import Array
from ...core.exceptions import FoldbenchError
from ...core.fields import FIELDS, Field, QueryColumns
from ...core.metrics import METRICS
from ...core.result import Result
from ...gate.outcome import Entry
from ..files import read_chunks
from . import schema

# The gate and the reports need these in a file of any format.
_REQUIRED_METRICS = ("adjusted_rank", "top_hits", "sensitivity", "queries", "unanswered", "chance_adjusted_rank")
_QUERY_FIELDS = {field.name: field for field in msgspec.structs.fields(schema.QueryRecord)}
# Rows are transposed to columns in batches that fit the CPU cache.
_BATCH_BYTES = 400_000
_QUERY_OBJECT_START = re.compile(rb',\n\{"id"')


class UnsupportedFormatError(FoldbenchError):
    """The file is from a later release. It must never be overwritten or removed."""


class CorruptFileError(FoldbenchError):
    """The file is not a complete and consistent baseline or report."""


class Document(NamedTuple):
    """The contents of a baseline or a JSON report."""

    is_report: bool
    entries: list[Entry]  # a baseline has one
    # The errors of the run as a whole.
    problems: list[str]
    # For the report of a pytest run, its baseline directory, relative to the rootdir.
    baselines: str | None


class _FirstObject(msgspec.Struct, array_like=True):
    """Decodes the first item of a JSON array and skips the others."""

    item: dict[str, msgspec.Raw] = {}


def read_document(path: Path) -> Document:
    """Read a baseline or a JSON report. Raise `CorruptFileError` or `UnsupportedFormatError` if it can't be used."""
    return decode_document(_map_json_file(path) or _read_text(path), str(path))


def _map_json_file(path: Path) -> mmap.mmap | None:
    """Map a regular, uncompressed JSON file, which saves copying a large report. Return None for any other."""
    with suppress(OSError, ValueError):
        if path.is_file() and path.stat().st_size <= input_limits.RESULT_FILE_BYTES:
            with path.open("rb") as file:
                return mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) if file.read(2) == b"{\n" else None
    return None


def _read_text(path: Path) -> bytearray:
    text = bytearray()  # grows in place; joining the chunks would double the peak memory
    for chunk in read_chunks(path, input_limits.RESULT_FILE_BYTES, max_line_bytes=input_limits.RESULT_FILE_BYTES):
        text += chunk
    return text


def decode_document(text: Buffer, name: str) -> Document:
    """Like `read_document`, for a file's contents. `name` is for error messages."""
    try:
        report = _decode_top_level(text, name)
        records = [msgspec.json.decode(text, type=schema.ResultRecord)] if report.results is None else report.results
        for record in records:
            for version in range(report.format, schema.FORMAT):
                schema.MIGRATIONS[version](record)
        entries = list(map(_build_entry, records))
    except (msgspec.DecodeError, ValueError, TypeError, LookupError, OverflowError, RecursionError) as error:
        cause = f"it lacks {error}" if type(error) is KeyError else str(error)[:200]
        if re.search(rb"\n=======\r?\n", text):
            cause = "it holds a merge conflict"
        raise CorruptFileError(f"{name} is damaged: {cause}") from None
    return Document(report.results is not None, entries, report.problems, report.baselines)


def _decode_top_level(text: Buffer, name: str) -> schema.ReportRecord:
    """A file of a newer format may or may not decode, so check its version in both cases."""
    try:
        report = msgspec.json.decode(text, type=schema.ReportRecord)
    except msgspec.ValidationError:
        _validate_version(msgspec.json.decode(text, type=schema.VersionRecord).format, name)
        raise
    _validate_version(report.format, name)
    return report


def _validate_version(version: int, name: str) -> None:
    if version > schema.FORMAT:
        raise UnsupportedFormatError(
            f"{name} has format {version}, and this release reads up to {schema.FORMAT}. Upgrade pytest-foldbench"
        )


def _build_entry(record: schema.ResultRecord) -> Entry:
    """Convert a migrated record. Like the functions below, it raises what `decode_document` reports as damage."""
    if record.stated_tolerances is None:
        raise KeyError("stated_tolerances")
    # Only a report can list a method that has no result.
    result = None if record.status and record.metrics is None else _build_result(record)
    return Entry(
        method=record.method,
        library=record.library,
        protocol=record.protocol,
        status=record.status or "measured",
        failures=record.failures,
        result=result,
        tolerances=record.stated_tolerances,
        in_force=record.tolerances,
        limits=record.limits or {},
        defined_in=record.defined_in,
        optional=record.optional,
        notes=[note for note in record.notes if not (result and note in result.notes)],
        is_recordable=record.recordable,
    )


def _build_result(record: schema.ResultRecord) -> Result:
    """Convert the measures in `record`, with its repeats, and verify its metrics against its queries."""
    if record.fingerprint is None or record.z_threshold is None:
        raise ValueError("it lacks its fingerprint or its z_threshold")
    result = Result(
        library=record.library,
        protocol=record.protocol,
        fingerprint=record.fingerprint,
        metrics=record.metrics or {},
        columns=_decode_queries(record, record.scheme),
        fold_names=record.fold_names or {},
        z_threshold=record.z_threshold,
        scheme=record.scheme,
        control=record.length_alone,
        facts=record.source or {},
        notes=record.notes if record.result_notes is None else record.result_notes,
        curve=_build_curve("curve", record.curve),
        trusted_score=record.trusted_score,
        evalue_curve=_build_curve("evalue_curve", record.evalue_curve),
        **_get_costs(record),
    )
    result.repeats = [
        replace(
            result,
            metrics=run.metrics or {},
            columns=_decode_queries(run, record.scheme) if run.queries else result.columns,
            **_get_costs(run),
        )
        for run in record.repeats or []
    ]
    _validate_metrics(result)
    return result


def _get_costs(record: schema.ResultRecord | schema.RepeatRecord) -> dict[str, Any]:
    costs = {"seconds": record.seconds, "cpu_seconds": record.cpu_seconds, "peak_memory_mb": record.peak_memory_mb}
    return {name: None if value is msgspec.UNSET else value for name, value in costs.items()}


def _build_curve(name: str, curve: Mapping[str, list[float]] | None) -> dict[str, Array]:
    """Convert the stored curve `name` to arrays. A missing curve is empty."""
    if not curve:
        return {}
    if not curve.keys() >= set(schema.CURVE_KEYS[name]) or len(set(map(len, curve.values()))) > 1:
        raise ValueError(f"its {name} is incomplete")
    return {key: np.array(values) for key, values in curve.items()}


def _decode_queries(record: schema.ResultRecord | schema.RepeatRecord, scheme: str | None) -> QueryColumns:
    """Return the validated columns of a record's queries, with the fields that can be derived from them."""
    if record.fields:
        measured = _decode_query_arrays(record.queries, record.fields)
    else:
        measured = _decode_query_objects(record.queries, skip_derived=scheme is not None)
    if not measured:
        raise ValueError("it lists no query")
    query_count = len(measured["id"])
    z_scores = {name: np.full(query_count, np.nan) for name in ("top_z", "top_z_without_self")}
    with np.errstate(all="ignore"):
        columns = QueryColumns.from_measured(z_scores | measured, scheme)
    for name, field in _QUERY_FIELDS.items():
        if field.default is msgspec.NODEFAULT and FIELDS[name].columns[0] not in columns:
            raise KeyError(field.encode_name)
    if len(set(columns["id"].tolist())) < query_count:
        raise ValueError("it lists a query twice")
    if not (columns["relatives"].all() and columns["adjusted_rank"].min() >= 1 and all(columns["fold"].tolist())):
        raise ValueError("a query has no relative, no fold or a rank under 1")
    return columns


def _decode_query_objects(text: msgspec.Raw, skip_derived: bool) -> dict[str, Array]:
    """Return an array of shape (queries,) or (queries, 3) for each field of a report's `QueryRecord` objects.

    With `skip_derived`, omit the numbers that have a formula: computing them is faster than parsing them.
    """
    batches = _split_array(memoryview(text))
    first_batch = next(batches)
    keys = msgspec.json.decode(first_batch, type=_FirstObject).item
    names = [
        name for name in _QUERY_FIELDS if not (skip_derived and FIELDS[name].formula and FIELDS[name].kind is not str)
    ]
    # A key that the first object has is required in all, and one that it lacks must not have a value in any.
    present = [name for name in names if _QUERY_FIELDS[name].encode_name in keys]
    row_type = msgspec.defstruct(
        "Query",
        [
            *((name, _QUERY_FIELDS[name].type) for name in present),
            *((n, None, None) for n in names if n not in present),
        ],
        rename={name: _QUERY_FIELDS[name].encode_name for name in names},
        gc=False,
    )
    decode = msgspec.json.Decoder(list[row_type]).decode  # type: ignore[valid-type]
    parts: dict[str, list[Array]] = {name: [] for name in present}
    for rows in map(decode, chain([first_batch], batches)):
        cells = list(chain.from_iterable(map(msgspec.structs.astuple, rows)))
        for index, name in enumerate(present):
            values = cells[index :: len(names)]
            if FIELDS[name].is_per_level:
                parts[name].append(_build_array(FIELDS[name], list(chain.from_iterable(values))).reshape(len(rows), -1))
            else:
                parts[name].append(_build_array(FIELDS[name], values))
    return {name: np.concatenate(arrays) for name, arrays in parts.items()}


def _split_array(text: memoryview) -> Iterator[bytes]:
    """Split a JSON array of queries into short arrays, at line starts. A JSON string can't contain a line break."""
    prefix, start = b"", 0
    while match := _QUERY_OBJECT_START.search(text, start + _BATCH_BYTES):
        yield b"".join([prefix, text[start : match.start()], b"]"])
        prefix, start = b"[", match.start() + 1
    yield b"".join([prefix, text[start:]]) or b"[]"


def _build_array(field: Field, values: Sequence[Any]) -> Array:
    """Return an array of shape (len(values),), with NaN for a missing number."""
    if field.kind is str or field.may_be_none:
        return np.fromiter(values, object if field.kind is str else float, len(values))
    # `struct` converts Python numbers twice as fast as numpy does.
    return np.frombuffer(bytearray(struct.pack(f"{len(values)}{np.dtype(field.kind).char}", *values)), field.kind)


def _decode_query_arrays(text: msgspec.Raw, keys: Sequence[str]) -> dict[str, Array]:
    """Like `_decode_query_objects`, for arrays with the values of `keys`. Ignore keys that a later release added."""
    rows = msgspec.json.decode(text, type=list[tuple[tuple(map(_get_cell_type, keys))]])  # type: ignore[misc]
    columns = QueryColumns()
    for key, values in zip(keys, zip(*rows, strict=True), strict=False):
        if key in schema.QUERY_COLUMNS:
            field, name = schema.QUERY_COLUMNS[key]
            columns[name] = _build_array(field, values)
    return {field.name: columns[field.name] for field in columns.fields}


def _get_cell_type(key: str) -> Any:
    """Return the type that msgspec validates the values of the column `key` against."""
    if key not in schema.QUERY_COLUMNS:
        return Any
    field, _ = schema.QUERY_COLUMNS[key]
    value_type = _QUERY_FIELDS[field.name].type
    return get_args(value_type)[0] if field.is_per_level else schema.Count if value_type is bool else value_type


def _validate_metrics(result: Result) -> None:
    """Recompute the metrics: a merge can take them from one side and the queries from the other."""
    for run in result.runs:
        if missing := [name for name in _REQUIRED_METRICS if run.metrics.get(name) is None]:
            raise KeyError(missing[0])
        if run.columns is not result.columns and not np.array_equal(run.by_id["id"], result.by_id["id"]):
            raise ValueError("its repeats list different queries")
        computed = {m.name: m.approximate_value(run.columns, run.z_threshold) for m in METRICS if m.name in run.metrics}
        _require_equal(run.metrics, computed, "queries")
    if result.repeats:
        _require_equal(result.metrics, Result.from_repeats(result.repeats).metrics, "repeats")


def _require_equal(stored: Mapping[str, Any], computed: Mapping[str, Any], source: str) -> None:
    """Raise if a `stored` metric differs from the one `computed` from `source` by more than rounding."""
    for name, value in computed.items():
        if value is not None and (stored[name] is None or not math.isclose(stored[name], value, rel_tol=1e-9)):
            raise ValueError(f"it gives {name} as {stored[name]}, but its {source} add up to {value}")
