"""Encode entries as JSON, with a line for each key, each metric and each query, so that diffs are readable."""

import json
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from itertools import repeat
from typing import Any

import msgspec
import numpy as np
from msgspec import UNSET, Raw, Struct

from ...core.arrays import Array
from ...core.fields import FIELDS, Field, QueryColumns
from ...core.result import Result
from ...gate.changes import Change, Contrast
from ...gate.outcome import Entry, Outcome
from . import schema

# Columns are transposed to rows in batches that fit the CPU cache.
_BATCH_ROW_COUNT = 1000
_KEYS_WITH_ONE_ITEM_PER_LINE = ("metrics", "fold_names", "between_methods")
_KEYS_WITH_NESTED_RECORDS = ("results", "repeats")


def encode_baseline(entry: Entry) -> str:
    """Encode a baseline. It has no cost or date, so equal measures give equal bytes."""
    result = entry.result
    assert result
    fields, queries = _encode_query_arrays(result.by_id)
    record = schema.BaselineRecord(
        **_get_settings(entry),
        source={key: result.facts[key] for key in ["ranked_by"] if key in result.facts},
        metrics=result.metrics,
        fields=fields,
        queries=queries,
        repeats=_build_repeats(result, include_costs=False) or UNSET,
    )
    return _encode_document(record).decode()


def encode_report(
    outcomes: Iterable[Outcome],
    contrasts: Iterable[Contrast] = (),
    problems: Sequence[str] = (),
    not_reached: Sequence[str] = (),
    baselines: str | None = None,
) -> bytes:
    """Encode a JSON report. docs/reports.md describes its keys."""
    between_methods = [
        schema.ContrastRecord(
            method=contrast.method,
            against=contrast.against,
            library=contrast.library,
            protocol=contrast.protocol,
            changes=_build_changes(contrast.changes, include_verdict=False),
        )
        for contrast in contrasts
    ]
    record = schema.ReportRecord(
        format=schema.FORMAT,
        problems=list(problems),
        not_reached=list(not_reached),
        baselines=baselines,
        between_methods=between_methods,
        results=list(map(_build_result, outcomes)),
    )
    return _encode_document(record)


def _get_settings(entry: Entry) -> dict[str, Any]:
    """Return the fields of `SettingsRecord`, as keywords for the records that extend it."""
    result = entry.result
    record = schema.SettingsRecord(
        method=entry.method,
        library=entry.library,
        protocol=entry.protocol,
        defined_in=entry.defined_in,
        optional=entry.optional,
        fingerprint=result.fingerprint if result else None,
        scheme=result.scheme if result else None,
        tolerances=dict(entry.in_force),
        stated_tolerances=dict(entry.tolerances),
        limits=dict(entry.limits),
        z_threshold=result.z_threshold if result else None,
    )
    return msgspec.structs.asdict(record)


def _build_result(outcome: Outcome) -> schema.ResultRecord:
    """Return the record of one outcome in a report."""
    result = outcome.result
    record = schema.ResultRecord(
        **_get_settings(outcome),
        status=outcome.status,
        failures=list(outcome.failures),
        recordable=outcome.is_recordable,
        notes=list(dict.fromkeys([*(result.notes if result else []), *outcome.warnings, *outcome.notes])),
        result_notes=result.notes if result else [],
        metrics=None,
        baseline=outcome.baseline and outcome.baseline.metrics,
        changes=_build_changes(outcome.changes, include_verdict=True),
        changed_queries=_copy_attributes(outcome.changed_queries, schema.ChangedQueriesRecord),
        queries=Raw(b"[]"),
        fold_names={},
        repeats=[],
    )
    if result is None:
        return record
    curves = {
        name: {key: curve[key].tolist() for key in schema.CURVE_KEYS[name]} if curve else None
        for name, curve in [("curve", result.curve), ("evalue_curve", result.evalue_curve)]
    }
    return msgspec.structs.replace(
        record,
        **_get_costs(result),
        source=result.facts,
        metrics=result.metrics,
        sd={name: result.get_sd(name) for name in result.metrics} if result.repeats else None,
        length_alone=result.control,
        accuracy_by_level=msgspec.convert(result.accuracy_by_level, dict[str, schema.AccuracyRecord]),
        trusted_score=result.trusted_score,
        by_overlap={
            overlap: result.select_queries(mask, outcome.metric_definitions).metrics
            for overlap, mask in result.overlap_masks.items()
        },
        where=_copy_attributes(outcome.breakdown, schema.BreakdownRecord),
        **curves,
        queries=_encode_query_objects(result.columns),
        fold_names=result.fold_names,
        repeats=_build_repeats(result, include_costs=True),
    )


def _copy_attributes(value: object, record_type: type[Struct]) -> Struct | None:
    """Return a record with the same-named attributes of `value`. A renamed attribute raises, and changes no key."""
    return None if value is None else msgspec.convert(value, record_type, from_attributes=True)


def _get_costs(result: Result) -> dict[str, Any]:
    return {"seconds": result.seconds, "cpu_seconds": result.cpu_seconds, "peak_memory_mb": result.peak_memory_mb}


def _build_repeats(result: Result, include_costs: bool) -> list[schema.RepeatRecord]:
    """Return a record for each repeat. The median run's queries are at the top level, so it omits them."""
    records = []
    for run in result.repeats:
        record = schema.RepeatRecord(metrics=run.metrics, **(_get_costs(run) if include_costs else {}))
        if run is not Result.select_median_run(result.repeats):
            record.fields, record.queries = _encode_query_arrays(run.by_id)
        records.append(record)
    return records


def _build_changes(changes: Iterable[Change], include_verdict: bool) -> dict[str, schema.ChangeRecord]:
    return {
        change.metric: schema.ChangeRecord(
            change=change.now - change.before,
            interval=change.interval,
            relative_interval=change.relative_interval,
            verdict=change.verdict if include_verdict else UNSET,
        )
        for change in changes
    }


def _encode_query_objects(columns: QueryColumns) -> Raw:
    """Encode a `QueryRecord` for each query, with every measured field."""

    def get_values(field: Field, rows: slice) -> Iterable[Any]:
        if field.columns[0] not in columns:
            return repeat(UNSET)
        lists = [field.to_list(columns[name][rows]) for name in field.columns]
        return zip(*lists, strict=True) if field.is_per_level else lists[0]

    fields = [FIELDS[name] for name in schema.QueryRecord.__struct_fields__]
    return _encode_rows(
        columns, lambda rows: map(schema.QueryRecord, *(get_values(field, rows) for field in fields), strict=False)
    )


def _encode_query_arrays(columns: QueryColumns) -> tuple[list[str], Raw]:
    """Return the keys of the columns that can't be derived, and an array of their values for each query."""
    stored = {
        key: (field, columns[name])
        for key, (field, name) in schema.QUERY_COLUMNS.items()
        if name in columns and not (field.formula or field.is_for_reports)
    }
    return list(stored), _encode_rows(
        columns, lambda rows: zip(*(_to_compact_values(f, column[rows]) for f, column in stored.values()), strict=True)
    )


def _to_compact_values(field: Field, column: Array) -> list[Any]:
    """Return the column with booleans and integral floats as integers, whose JSON is shorter."""
    if field.kind is bool:
        return column.astype(int).tolist()
    values = field.to_list(column)
    if field.kind is float:
        for index in np.flatnonzero(column == np.floor(column)).tolist():
            values[index] = int(values[index])
    return values


def _encode_rows(columns: QueryColumns, get_rows: Callable[[slice], Iterable[Any]]) -> Raw:
    """Encode a JSON array with one row on each line."""
    encoder, text = msgspec.json.Encoder(), bytearray(b"[\n")
    for start in range(0, len(columns["id"]), _BATCH_ROW_COUNT):
        text += encoder.encode_lines(get_rows(slice(start, start + _BATCH_ROW_COUNT))).replace(b"\n", b",\n")
    text[-2:] = b"]"
    return Raw(text)


def _get_items(record: Struct) -> dict[str, Any]:
    """Return the keys and values to write: all but those that are `UNSET` or an empty `Raw`."""
    items = zip(record.__struct_encode_fields__, msgspec.structs.astuple(record), strict=True)
    return {key: value for key, value in items if value is not UNSET and (value or not isinstance(value, Raw))}


_encode_value = json.JSONEncoder(ensure_ascii=False, allow_nan=False, default=_get_items).encode


def _encode_document(record: Struct) -> bytes:
    parts = [*_encode_object({"format": schema.FORMAT, **_get_items(record)}, indent=""), "\n"]
    return b"".join([part.encode(errors="replace") if isinstance(part, str) else part for part in parts])


def _encode_object(items: Mapping[str, Any], indent: str) -> Iterator[str | memoryview]:
    """Yield the text in parts, so that the queries of a large report are copied only once."""
    item_indent = f"\n{indent}  "
    for key_index, (key, value) in enumerate(items.items()):
        yield f"{',' if key_index else '{'}\n{indent} {_encode_value(key)}: "
        if isinstance(value, Raw):
            yield memoryview(value)[:-1]
            yield "]" if len(value) == len("[]") else f"\n{indent} ]"
        elif value and key in _KEYS_WITH_NESTED_RECORDS:
            for index, record in enumerate(value):
                yield f"{',' if index else '['}{item_indent}"
                yield from _encode_object(_get_items(record), f"{indent}  ")
            yield f"\n{indent} ]"
        elif value and key in _KEYS_WITH_ONE_ITEM_PER_LINE:
            if isinstance(value, Mapping):
                brackets, lines = "{}", [f"{_encode_value(k)}: {_encode_value(v)}" for k, v in value.items()]
            else:
                brackets, lines = "[]", list(map(_encode_value, value))
            yield f"{brackets[0]}{item_indent}{f',{item_indent}'.join(lines)}\n{indent} {brackets[1]}"
        else:
            yield _encode_value(value)
    yield f"\n{indent}}}"
