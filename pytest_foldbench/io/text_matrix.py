"""Score matrices and class tables saved as text, with ids above the columns, before the rows, both or neither."""

import io
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import chain, islice
from pathlib import Path
from typing import NamedTuple

import numpy as np
import polars as pl

from ..core import input_limits
from ..core.arrays import Array
from ..core.exceptions import FoldbenchError
from ..core.messages import quote_value
from .delimited import (
    MISSING_VALUES,
    SPACES,
    Row,
    TableSample,
    describe_invalid_number,
    detect_decimal_mark,
    is_blank_row,
    is_comment,
    is_missing,
    is_number,
    normalize_column_name,
    parse_numbers,
    split_row,
)
from .files import decode_lines, read_chunks
from .ids import IdResolver

_SAMPLE_LINE_COUNT = 8
_BLOCK_CELL_COUNT = 500_000
# Both match a `normalize_column_name`.
_ID_COLUMN_NAME = re.compile(r"(query|domain|protein|sequence|seq|s)?(ids?|names?)?|entry|identifier|accession")
_INDEX_COLUMN_NAME = re.compile(r"|unnamed0|index")


class TextMatrix(NamedTuple):
    """`scores` has shape (rows, columns). Ids are None if the file has none."""

    scores: Array
    column_ids: list[str] | None
    row_ids: list[str] | None


def is_header_of_ids(cells: Row, ids: IdResolver) -> bool:
    """Return whether a line has three or more distinct known ids, and no number that isn't an id."""
    names = [cell for cell in cells[1:] if cell]
    if len(names) < 3 or len(set(names)) < len(names) or any(is_number(n) and n not in ids.positions for n in names):
        return False
    return sum(map(ids.can_resolve, names[:50])) >= 3


def is_text_matrix(path: Path, ids: IdResolver, widths: Iterable[int]) -> bool:
    """Return whether the file's rows are numeric, and either have a header of ids or one of `widths` columns."""
    head = io.BytesIO(next(read_chunks(path, input_limits.HIT_TABLE_BYTES), b""))
    sample = _sample_lines((line.decode(errors="replace").rstrip("\r\n") for line in head), ids)
    if not sample.rows:
        return False
    if sample.preamble and is_header_of_ids(sample.preamble[-1], ids):
        return True
    start = _count_label_columns(sample, ids)
    has_targets = all(len(row) > 1 and row[1] in ids.positions for row in sample.rows)
    is_numeric = all(_are_scores(row[max(1, start) :]) for row in sample.rows)
    return is_numeric and not has_targets and sample.width - start in widths


def read_text_matrix(path: Path, ids: IdResolver) -> TextMatrix:
    """Read a table of numbers. A missing value becomes NaN. `ids` holds the valid row and column names."""
    lines = enumerate(decode_lines(read_chunks(path, input_limits.HIT_TABLE_BYTES)), 1)
    head = list(islice(((number, line) for number, line in lines if not is_blank_row(line)), 100))
    sample = _sample_lines((line for _, line in head), ids)
    if not sample.rows:
        raise FoldbenchError(f"{path} is not a matrix: none of its first lines is a row of numbers. Is it a hit table?")
    start = _count_label_columns(sample, ids)
    width = max(sample.width, len(sample.header_row)) - start
    decimal_mark = detect_decimal_mark(cell for row in sample.rows for cell in row[start:])
    parser = _BlockParser(path, sample.separator, decimal_mark, start, width, _find_column_names(sample, ids, width))
    rows = (
        (number, line)
        for number, line in chain(head[sample.data_line_offset :], lines)
        if not (is_blank_row(line) or is_comment(line))
    )
    blocks, row_ids = [], []
    while block := list(islice(rows, max(1, _BLOCK_CELL_COUNT // width))):
        names, scores = parser.parse_block(block)
        row_ids += names
        blocks.append(scores)
    return TextMatrix(np.concatenate(blocks), _drop_numbering(parser.header, ids), _drop_numbering(row_ids, ids))


def _sample_lines(lines: Iterable[str], ids: IdResolver) -> TableSample:
    return TableSample(lines, partial(_is_row, ids), lambda cells, _: is_header_of_ids(cells, ids), _SAMPLE_LINE_COUNT)


def _find_column_names(sample: TableSample, ids: IdResolver, width: int) -> Row:
    """Return the names of the last `width` columns. A line of ids may be a comment, or stand above further headers."""
    comments = (split_row(line.lstrip("# "), sample.separator) for line in sample.comments)
    lines = (cells for cells in [sample.header, *sample.preamble, *comments] if len(cells) - width in (0, 1, 2))
    return next((cells for cells in lines if is_header_of_ids(cells, ids)), sample.header)[-width:]


def _is_row(ids: IdResolver, lines: Sequence[Row], index: int) -> bool:
    """Return whether `lines[index]` is a row of scores, and not a title or a header."""
    cells = lines[index]
    # A majority suffices, so that a corrupt cell is reported by the parser and doesn't turn its row into a header.
    number_count = sum(is_number(cell) or cell.lower() in MISSING_VALUES for cell in cells[1:50])
    is_numeric = any(map(is_number, cells[1:])) and 2 * number_count > len(cells[1:50])
    return is_numeric and not is_header_of_ids(cells, ids) and not _is_numeric_header(cells, lines[index + 1 :], ids)


def _is_numeric_header(cells: Row, following: Sequence[Row], ids: IdResolver) -> bool:
    """Return whether a numeric line names the columns, as `id,1,0` does for the classes 1 and 0."""
    corner, *names = cells
    if not following:
        return False
    if corner and corner not in ids.positions and _ID_COLUMN_NAME.fullmatch(normalize_column_name(corner) or "-"):
        return True
    if is_number(corner):
        names = cells
    elif ids.can_resolve(corner):
        return False
    elif len(names) > 2 and _ID_COLUMN_NAME.fullmatch(normalize_column_name(names[0]) or "-"):
        names = names[1:]
    if len(set(names)) < len(names) or not set(names) <= ids.positions.keys():
        return False
    # One-hot rows consist of class names too.
    return not corner or any(cell not in ids.positions for row in following for cell in row[-len(names) :])


def _are_scores(cells: Row) -> bool:
    return any(map(is_number, cells)) and all(is_number(cell) or cell.lower() in MISSING_VALUES for cell in cells[:50])


def _count_label_columns(sample: TableSample, ids: IdResolver) -> int:
    """Count the columns before the scores: a data frame's index, the row ids, both or neither."""
    names = list(map(normalize_column_name, sample.header[:2])) if len(sample.header) >= sample.width else []
    first, second = ([row[index] for row in sample.rows if len(row) > index] for index in (0, 1))
    has_index = bool(names and _INDEX_COLUMN_NAME.fullmatch(names[0]))
    if has_index and sample.width > 2 and all(map(str.isdigit, first)):
        is_named = _ID_COLUMN_NAME.fullmatch(names[1]) and sample.header[1] not in ids.positions
        if is_named or (not _are_scores(second) and any(map(ids.can_resolve, second))):
            return 2
    is_named = bool(names and _ID_COLUMN_NAME.fullmatch(names[0]) and sample.header[0] not in ids.positions)
    are_ids = len(set(first)) == len(first) > 2 and set(first) <= ids.positions.keys()
    return int(has_index or is_named or are_ids or not _are_scores(first))


def _drop_numbering(names: list[str], ids: IdResolver) -> list[str] | None:
    """Return None for the default labels of R and pandas (0, 1, ... or V1, V2, ...), and `names` otherwise."""
    numbers = [name.lstrip("VX") for name in names]
    is_numbering = any(numbers == list(map(str, range(start, start + len(names)))) for start in (0, 1))
    return None if not names or (is_numbering and not set(names) <= ids.positions.keys()) else names


@dataclass(frozen=True)
class _BlockParser:
    """Parses `width` score columns from the index `start` on. The column before them holds the row ids."""

    path: Path
    separator: str
    decimal_mark: str
    start: int
    width: int
    header: list[str]

    def parse_block(self, lines: list[tuple[int, str]]) -> tuple[list[str], Array]:
        """Return the row ids and the scores, of shape (len(lines), width), of (line number, text) pairs."""
        rows, end = self._split_lines([line for _, line in lines]), self.start + self.width
        is_ragged = (rows.list.len() < end) | (rows.list.slice(end).list.join("").str.strip_chars() != "")
        if is_ragged.any():
            index = int(is_ragged.arg_true()[0])
            raise FoldbenchError(
                f"{self.path}, line {lines[index][0]} has {len(rows[index]) - self.start} scores, not {self.width}. "
                "Write the whole matrix, with both triangles"
            )
        cells = rows.list.slice(self.start, self.width).explode()
        scores = parse_numbers(cells, self.decimal_mark)
        if scores.has_nulls() and len(invalid := (scores.is_null() & ~is_missing(cells)).arg_true()):
            row, column = divmod(invalid[0], self.width)
            name = f" ({quote_value(self.header[column])})" if len(self.header) == self.width else ""
            raise FoldbenchError(
                f"{self.path}, line {lines[row][0]}: column {self.start + column + 1}{name} has "
                + describe_invalid_number(cells[invalid[0]], ", or remove the column if it holds no scores")
            )
        names = rows.list.get(self.start - 1).str.strip_chars(' \t"').to_list() if self.start else []
        return names, scores.to_numpy().reshape(-1, self.width)

    def _split_lines(self, lines: list[str]) -> pl.Series:
        """Return a series with each line's list of cells."""
        texts = pl.Series(lines)
        if self.separator == SPACES:
            return texts.str.extract_all(r"\S+")
        # The csv module is slow, and needed only if a quoted cell contains the separator.
        if texts.str.contains(f'(^|[{self.separator}])"[^"]*[{self.separator}]').any():
            return pl.Series([split_row(line, self.separator) for line in lines])
        return texts.str.split(self.separator)
