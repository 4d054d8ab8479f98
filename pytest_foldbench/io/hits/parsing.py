"""Parsing of text, reports, data frames and tuples into batches of hits, as a `TableSchema` describes them."""

import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from operator import itemgetter
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from ...core.arrays import Array
from ...core.exceptions import FoldbenchError
from ...core.messages import quote_value
from ...ranking.blocks import convert_scores, get_worst_score
from ..delimited import (
    SPACES,
    Row,
    describe_invalid_number,
    is_blank_row,
    is_missing,
    join_multiline_rows,
    parse_numbers,
)
from . import psiblast
from .formats import ReportFormat
from .schema import TableSchema, canonicalize_name
from .segments import Segment, count_lines, split_cells

# The target that DIAMOND writes for a query without hits.
NO_HIT_ID = "*"


class HitBatch(NamedTuple):
    """Parsed rows. `ids` has the columns `query`, `target`, `query_hash` and `target_hash`."""

    schema: TableSchema
    ids: pl.DataFrame
    # An array of shape (rows,) for each of the schema's `number_columns`.
    numbers: dict[str, Array]
    # Formats the location of the row with an index, for an error.
    locate_row: Callable[[int], str]


def _collect_with_hashes(rows: pl.LazyFrame) -> pl.DataFrame:
    """Hash the ids during parsing, while they are in the CPU cache."""
    return rows.with_columns(pl.col("query", "target").hash().name.suffix("_hash")).collect(engine="streaming")


def _create_batch(schema: TableSchema, frame: pl.DataFrame, locate_row: Callable[[int], str]) -> HitBatch:
    return HitBatch(schema, frame, {role: frame[role].to_numpy() for role in schema.number_columns}, locate_row)


def _get_line_segments(segments: Sequence[Segment]) -> Array:
    """Return the index of each line's segment."""
    return np.repeat(np.arange(len(segments)), [count_lines(segment.data) for segment in segments])


def parse_text(schema: TableSchema, segments: Sequence[Segment]) -> HitBatch:
    """Parse delimited text with polars' CSV reader or, if it has irregular lines, line by line."""

    frame = None
    with suppress(pl.exceptions.PolarsError):
        frame = _select_hits(schema, _scan_csv(schema, segments))
        if schema.decimal_mark != ".":
            frame = frame.with_columns(parse_numbers(frame[role], ",") for role in schema.number_columns)
    if frame is None or any(frame.null_count().row(0)) or _may_have_joined_rows(schema, segments, len(frame)):
        frame = _parse_segments_by_line(schema, segments)
    rows = None
    if schema.has_rounds:
        rounds, last_rounds = psiblast.assign_rounds(
            frame.rename({"score": "evalue"} if schema.score_is_evalue else {})
        )
        rows = np.flatnonzero(rounds == last_rounds)

    def locate_row(row: int) -> str:
        # The CSV reader gives no line numbers, and skips no header.
        located = (
            frame if "location" in frame.columns else _parse_segments_by_line(replace(schema, header=()), segments)
        )
        row = row if rows is None else int(rows[row])
        return str(located["location"][row] if len(located) == len(frame) else segments[0].path)

    return _create_batch(schema, frame if rows is None else frame[rows], locate_row)


def _may_have_joined_rows(schema: TableSchema, segments: Sequence[Segment], row_count: int) -> bool:
    """Return whether lines are missing where there are quotes. The CSV reader joins those between two stray ones."""
    has_quotes = schema.is_quoted and any(b'"' in segment.data for segment in segments)
    return has_quotes and row_count < sum(count_lines(segment.data) for segment in segments)


def _parse_segments_by_line(schema: TableSchema, segments: Sequence[Segment]) -> pl.DataFrame:
    return _select_hits(schema, pl.concat(_parse_lines(schema, segment) for segment in segments).lazy())


def _select_hits(schema: TableSchema, rows: pl.LazyFrame) -> pl.DataFrame:
    """Collect `rows` with their ids' hashes, and with one row for each target."""
    if canonicalize_name(schema.names[schema.target]) == "targets":  # BLAST's `sallseqid` lists several
        rows = rows.with_columns(pl.col("target").str.split(";")).explode("target")
    return _collect_with_hashes(rows)


def _scan_csv(schema: TableSchema, segments: Sequence[Segment]) -> pl.LazyFrame:
    """Scan the schema's columns. An irregular line yields a null or a PolarsError."""
    data, width = b"".join(segment.data for segment in segments), len(schema.names)
    dtypes: dict[str, type[pl.DataType]] = {str(index): pl.String for index in range(width + 1)}
    if schema.decimal_mark == ".":  # the CSV reader then agrees with `parse_numbers`, or fails
        dtypes |= {str(index): pl.Float64 for index in schema.number_columns.values()}
    columns = {role: pl.col(str(index)) for role, index in schema.number_columns.items()}
    if not schema.has_description:  # a cell past the last column shows two lines that ran together
        columns["has_valid_width"] = pl.when(pl.col(str(width)).is_null()).then(True)
        if schema.separator == SPACES:  # an empty cell would shift the following ones
            columns["has_last_cell"] = pl.when(pl.col(str(width - 1)).is_not_null()).then(True)
    if schema.score is None:  # without a number to parse, a blank row would pass for a hit
        columns["is_not_blank"] = pl.when(pl.col(str(schema.target)).str.contains(r"\w")).then(True)
    rows = pl.scan_csv(
        _collapse_spaces(data) if schema.separator == SPACES else data,
        schema=dtypes,
        has_header=False,
        separator=schema.separator,
        comment_prefix="#" if b"#" in data else None,  # the search for comments doubles the time
        quote_char='"' if schema.is_quoted else None,
        missing_columns="insert",
        extra_columns="ignore",
        truncate_ragged_lines=True,
        glob=False,
    )
    if schema.query is not None:
        return rows.select(query=str(schema.query), target=str(schema.target), **columns)
    queries = pl.Series("query", [segment.query for segment in segments]).gather(_get_line_segments(segments))
    return rows.select(target=str(schema.target), **columns).collect().hstack([queries]).lazy()


def _collapse_spaces(data: bytes) -> bytes:
    """Replace each run of spaces and tabs by one space, or by none at the start of a line."""
    data = data.replace(b"\t", b" ")
    codes = np.frombuffer(data, np.uint8)
    is_kept = np.ones(len(codes), bool)
    is_kept[1:] = (codes[1:] != ord(" ")) | (codes[:-1] > ord(" "))
    return (data if is_kept.all() else codes[is_kept].tobytes()).lstrip(b" ")


def _parse_lines(schema: TableSchema, segment: Segment) -> pl.DataFrame:
    """Parse line by line, skipping blank rows and repeated headers. Raise with the location of an invalid line."""
    width, number_columns = len(schema.names), schema.number_columns
    min_width = max(schema.query or 0, schema.target, *number_columns.values()) + 1
    has_spaces = schema.separator == SPACES and not schema.has_description
    rows, lines = [], enumerate(segment.data.decode(errors="replace").split("\n"))
    for index, line in join_multiline_rows(lines) if schema.is_quoted else lines:
        if is_blank_row(line) or line.lstrip('\ufeff "').startswith("#"):
            continue
        cells, location = split_cells(schema, line.lstrip("\ufeff")), segment.locate_line(index)
        if schema.header in (tuple(cells), ("", *cells)):
            continue
        if cells[schema.target : schema.target + 1] == [NO_HIT_ID]:
            rows.append((location, cells[schema.query or 0], NO_HIT_ID, *["0"] * len(number_columns)))
            continue
        if len(cells) < (width if has_spaces else min_width) or (any(cells[width:]) and not schema.has_description):
            hint = "Is the line truncated? Fix or remove it"
            if psiblast.has_marker(line.encode()):
                hint = 'Set format="psiblast" (--format)'
            elif has_spaces:
                hint += ". If a cell is empty or has a space, separate the columns by tabs"
            raise FoldbenchError(f"{location} has {len(cells)} columns, not {width}: {quote_value(line)}. {hint}")
        query, target = segment.query if schema.query is None else cells[schema.query], cells[schema.target]
        if not (query and target):
            raise FoldbenchError(f"{location} lacks an id: {quote_value(line)}. Fix or remove it")
        rows.append((location, query, target, *(cells[column] for column in number_columns.values())))
    dtypes = dict.fromkeys(["location", "query", "target", *number_columns], pl.String)
    frame = pl.DataFrame(rows, schema=dtypes, orient="row")
    return _convert_numbers(schema, frame, lambda row: frame["location"][row])


def _convert_numbers(schema: TableSchema, frame: pl.DataFrame, locate_row: Callable[[int], str]) -> pl.DataFrame:
    """Convert the number columns from text. A missing value becomes NaN; only a self hit may lack its score."""
    for role in schema.number_columns:
        numbers = parse_numbers(frame[role], schema.decimal_mark)
        if numbers.has_nulls():
            is_optional = role != "score" or frame["query"] == frame["target"]
            if len(invalid := (numbers.is_null() & ~(is_missing(frame[role]) & is_optional)).arg_true()):
                row = frame.row(invalid[0], named=True)
                subject, hint = "the E-value" if role == "evalue" else role, ", or leave it empty"
                if role == "score":
                    subject = f"the score of {quote_value(row['query'])} against {quote_value(row['target'])}"
                    hint = ", or remove the row if there is no hit"
                raise FoldbenchError(
                    f"{locate_row(invalid[0])}: {subject} is {describe_invalid_number(row[role], hint)}"
                )
        frame = frame.with_columns(numbers.fill_null(np.nan))
    return frame


def parse_report(format: ReportFormat, schema: TableSchema, segments: Sequence[Segment]) -> HitBatch:
    """Parse the hit lists of a report format. Each segment is one query's list."""
    data = b"".join(segment.data for segment in segments).replace(b"\t", b" ")
    lines = pl.read_lines(data if data.isascii() else data.decode(errors="replace").encode()).to_series()
    line_segments = _get_line_segments(segments)
    line = pl.col("line")
    if format.tab_offset:
        line = line.str.slice(0, format.tab_offset) + "\t" + line.str.slice(format.tab_offset)
    used = {schema.names[index] for index in schema.number_columns.values()} | {"target", "rank"}
    # A capture group costs time, even if its value is never read.
    pattern = re.sub(r"\(\?<(\w+)>", lambda group: group[0] if group[1] in used else "(?:", format.row_pattern)
    frame = (
        pl.DataFrame({"line": lines, "segment": line_segments})
        .with_row_index()
        .filter(pl.col("line").str.strip_chars(" ") != "")
        .with_columns(groups=line.str.extract_groups(pattern))
        .unnest("groups")
    )

    def locate_row(row: int) -> str:
        index, segment = frame["index"][row], frame["segment"][row]
        return segments[segment].locate_line(index - int(line_segments.searchsorted(segment)))

    if frame["target"].has_nulls():
        row = frame["target"].is_null().arg_true()[0]
        raise FoldbenchError(
            f"{locate_row(row)} is no row of format {format.name}: {quote_value(frame['line'][row])}. "
            "Is the line truncated? Fix or remove it"
        )
    target = pl.col("target")
    long_names = {
        f"{index} {int(rank)}": name.decode(errors="replace")
        for index, segment in enumerate(segments)
        for rank, name in segment.long_names
    }
    if long_names:
        target = pl.format("{} {}", "segment", "rank").replace_strict(long_names, default=target)
    hits = frame.select(
        query=pl.Series([segment.query for segment in segments]).gather(frame["segment"]),
        target=target,
        **{role: schema.names[index] for role, index in schema.number_columns.items()},
    )
    hits = _convert_numbers(schema, hits, locate_row)
    if schema.is_rank_only:
        hits = hits.with_columns(-pl.col("score"))
    return _create_batch(schema, _collect_with_hashes(hits.lazy()), locate_row)


def parse_tuples(schema: TableSchema, lists: Sequence[tuple[str, list[Any]]]) -> HitBatch:
    """Parse `(query, target, score)` tuples. Each item of `lists` is the name of a source and its tuples."""
    queries: list[str] = []
    for source, hits in lists:
        try:
            queries += [str(query) for query, _, _ in hits]
        except TypeError, ValueError:
            invalid = next((hit for hit in hits if not hasattr(hit, "__len__") or len(hit) != 3), hits[0])
            raise FoldbenchError(
                f"{source}: a hit must be (query, target, score), not {quote_value(invalid)}"
            ) from None
    targets = [str(target) for _, hits in lists for _, target, _ in hits]
    scores = [score for _, hits in lists for _, _, score in hits]
    ends = np.cumsum([len(hits) for _, hits in lists])
    ids = _collect_with_hashes(pl.LazyFrame({"query": queries, "target": targets}))
    numbers = {"score": _convert_column(schema, "score", scores, ids)}
    return HitBatch(schema, ids, numbers, lambda row: lists[int(ends.searchsorted(row, "right"))][0])


class Frame(NamedTuple):
    """One interface to polars and pandas data frames, Parquet files and lists of rows."""

    source: str
    names: tuple[str, ...]
    row_count: int
    # Takes column indices and a slice of rows. Returns a polars series, a pandas series or a list for each column.
    get_columns: Callable[[Sequence[int], slice], list[Any]]

    @classmethod
    def from_table(cls, source: str, table: Any, names: Sequence[str]) -> Frame:
        """Wrap a data frame, or a list of rows whose columns are `names`."""
        if isinstance(table, pl.LazyFrame):
            table = table.collect()
        if not isinstance(table, list):
            names = list(map(str, table.columns))
        elif any(not hasattr(row, "__len__") or len(row) != len(names) for row in table):
            raise FoldbenchError(f"`columns` names {len(names)} columns, and {source} has another number")

        def get_column(index: int, rows: slice) -> Any:
            if isinstance(table, list):
                return list(map(itemgetter(index), table[rows]))
            return table.to_series(index)[rows] if isinstance(table, pl.DataFrame) else table.iloc[rows, index]

        return cls(source, tuple(names), len(table), lambda indices, rows: [get_column(i, rows) for i in indices])

    @classmethod
    def from_parquet(cls, path: Path) -> Frame:
        """Wrap a Parquet file, which is read one slice at a time."""

        def collect(query: Callable[[pl.LazyFrame], pl.LazyFrame]) -> pl.DataFrame:
            try:
                return query(pl.scan_parquet(path.absolute(), glob=False)).collect()
            except (pl.exceptions.PolarsError, OSError) as error:
                raise FoldbenchError(f"can't read {path}: {str(error).splitlines()[0]}. Is it truncated?") from None

        def get_columns(indices: Sequence[int], rows: slice) -> list[Any]:
            columns = [pl.nth(index).alias(str(number)) for number, index in enumerate(indices)]
            return collect(lambda table: table[rows].select(columns)).get_columns()

        names = collect(lambda table: table.head(0)).columns
        return cls(str(path), tuple(names), collect(lambda table: table.select(pl.len())).item(), get_columns)

    def sample_rows(self, count: int) -> list[Row]:
        """Return the first rows as text."""
        columns = self.get_columns(range(len(self.names)), slice(0, count))
        return [list(map(str, row)) for row in zip(*columns, strict=True)]


def parse_frame(schema: TableSchema, frame: Frame, rows: slice) -> HitBatch:
    """Parse a slice of a data frame."""
    assert schema.query is not None
    queries, targets, *columns = frame.get_columns([schema.query, schema.target, *schema.number_columns.values()], rows)
    ids = _collect_with_hashes(pl.LazyFrame({"query": _convert_ids(queries), "target": _convert_ids(targets)}))
    numbers = {
        role: _convert_column(schema, role, column, ids)
        for role, column in zip(schema.number_columns, columns, strict=True)
    }
    return HitBatch(schema, ids, numbers, lambda _: frame.source)


def _convert_ids(column: Any) -> pl.Series:
    """Convert a polars or pandas series, or a list, to a series of strings."""
    if isinstance(column, pl.Series) and not (column.dtype.is_nested() or column.dtype.is_object()):
        return column.cast(pl.String).fill_null("None")
    if hasattr(column, "factorize"):  # converts each distinct id of a pandas series only once
        codes, distinct = column.factorize(use_na_sentinel=False)
        return pl.Series(list(map(str, distinct.tolist())), dtype=pl.String).gather(codes)
    return pl.Series(list(map(str, column)), dtype=pl.String)


def _convert_column(schema: TableSchema, role: str, column: Any, ids: pl.DataFrame) -> Array:
    """Convert a series or list to numbers, with the worst value for None."""
    worst = get_worst_score(role == "evalue" or schema.lower_is_better)
    if isinstance(column, pl.Series) and (column.has_nulls() or not column.dtype.is_numeric()):
        column = column.fill_null(worst) if column.dtype.is_float() else column.to_list()
    values = column if isinstance(column, list) else column.to_numpy()
    return convert_scores(values, worst, lambda row: f"{ids['query'][row]!r} against {ids['target'][row]!r}")
