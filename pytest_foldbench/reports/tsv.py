"""The TSV report: a row for each query of each result, for pandas, R and spreadsheets."""

import io

import polars as pl

from ..core.arrays import Array
from ..core.fields import Field
from ..core.messages import escape_controls
from ..core.result import Result
from ..io.storage.schema import QUERY_COLUMNS
from .report import Report

_BASELINE_COLUMNS = {f"baseline_{key}": QUERY_COLUMNS[key] for key in ("adjusted_rank", "top_correct", "sensitivity")}
# No column ever moves, so those that format 1 lacked follow the baseline's.
_FORMAT_1_KEYS = list(QUERY_COLUMNS)[: list(QUERY_COLUMNS).index("first_rank")]
_COLUMN_ORDER = list(dict.fromkeys([*_FORMAT_1_KEYS, *_BASELINE_COLUMNS, *QUERY_COLUMNS]))
_NEEDS_QUOTES = r'(?i)^[\d.]|"|^(na|nan|null|true|false)$'


def render_report(report: Report) -> bytes:
    output = io.BytesIO()
    output.write("\t".join(["method", "library", "protocol", *_COLUMN_ORDER]).encode() + b"\n")
    for outcome in report.outcomes:
        if outcome.result:
            names = {"method": outcome.method, "library": outcome.library, "protocol": outcome.protocol}
            frame = _join_baseline(outcome.result, outcome.baseline).select(
                *(pl.lit(escape_controls(name)).alias(key) for key, name in names.items()), pl.all()
            )
            frame = frame.with_columns(
                _escape_text(pl.col(pl.String)), pl.col(pl.Boolean).cast(pl.String).str.to_uppercase()
            )
            frame.write_csv(output, separator="\t", include_header=False, quote_style="never")
    return output.getvalue()


def _join_baseline(result: Result, baseline: Result | None) -> pl.DataFrame:
    """Return the queries of `result` with their baseline's measures, in `_COLUMN_ORDER`."""
    frame = _build_frame(result, QUERY_COLUMNS)
    if baseline:
        baseline_frame = _build_frame(baseline, {"id": QUERY_COLUMNS["id"], **_BASELINE_COLUMNS})
        frame = frame.join(baseline_frame.unique("id"), "id", "left", maintain_order="left")
    return frame.select(key if key in frame else pl.lit(None).alias(key) for key in _COLUMN_ORDER)


def _build_frame(result: Result, columns: dict[str, tuple[Field, str]]) -> pl.DataFrame:
    measured = {key: (field, name) for key, (field, name) in columns.items() if name in result.columns}
    return pl.DataFrame({key: _build_series(field, result.columns[name]) for key, (field, name) in measured.items()})


def _build_series(field: Field, column: Array) -> pl.Series:
    """Convert a column, with null for a missing number and without control characters."""
    if field.kind is not str:
        return pl.Series(column, nan_to_null=True).cast(field.kind)
    texts = column.tolist()
    is_printable = "".join(filter(None, texts)).isprintable()
    return pl.Series(texts if is_printable else [text and escape_controls(text) for text in texts], dtype=pl.String)


def _escape_text(cell: pl.Expr) -> pl.Expr:
    """Prefix what a spreadsheet would run as a formula, and quote what a reader would parse as a number or null."""
    cell = pl.when(cell.str.contains(r"^\s*[=+@-]")).then(cell.str.replace("^", "'")).otherwise(cell)
    quoted = cell.str.replace_all('"', '""', literal=True).str.replace("^(.*)$", '"$1"')
    return pl.when(cell.str.contains(_NEEDS_QUOTES)).then(quoted).otherwise(cell)
