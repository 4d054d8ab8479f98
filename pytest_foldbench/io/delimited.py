"""Delimited text: its separator, title, header, rows and numbers. All kinds of table share it."""

import csv
import math
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cached_property, lru_cache
from typing import TYPE_CHECKING

from ..core.exceptions import FoldbenchError
from ..core.messages import quote_value

if TYPE_CHECKING:
    import polars as pl

Row = list[str]
# As a separator: any run of spaces and tabs.
SPACES = " "
_QUOTED_CELL = re.compile(r'(?<![^ \t,;])"[^"\t]*"')
# A line that ends inside a quoted cell, and a line that continues such a cell and may close it.
_OPEN_CELL = re.compile(r'(?:^|[\t,;|] *|" )"(?:[^"]|"")*+$')
_CELL_CONTINUATION = re.compile(r'(?:[^"]|"")*+(?:$|"(?: *(?:[\t,;|]|$)| "))')
# Excel allows 254 lines in a cell.
_MAX_ROW_LINES = 1000
# How pandas, R and spreadsheets write a missing value, in lower case.
MISSING_VALUES = ("", "na", "-")
_NUMBER = re.compile(r"[+-]?(?:(?:\d+(?:[.,]\d*)?|[.,]\d+)(?:e[+-]?\d+)?|inf|infinity|nan)", re.IGNORECASE)
# In `1,113` and `1.113`, the mark may be a thousands separator.
_AMBIGUOUS = r"^[+-]?[1-9][0-9]{0,2}[%s][0-9]{3}$"
_PADDING = ' \t\r"'


def is_blank_row(line: str) -> bool:
    """Return whether `line` has no cell with content. Spreadsheets save an empty row as its separators."""
    return not line.strip(' \t\r,;"\ufeff')


def is_comment(line: str) -> bool:
    return line.startswith(("#", '"#'))


def join_multiline_rows(lines: Iterable[tuple[int, str]]) -> Iterator[tuple[int, str]]:
    """Yield the numbered `lines`, with each line break inside a quoted cell replaced by a space.

    A quote that is not closed at the end of a cell is literal text, so the lines after it stay separate rows.
    """
    pending: list[tuple[int, str]] = []
    for numbered in _split_at_carriage_returns(lines):
        line = numbered[1]
        if pending:
            if len(pending) < _MAX_ROW_LINES and _CELL_CONTINUATION.match(line):
                pending.append(numbered)
                if line.count('"') % 2:
                    yield pending[0][0], " ".join(text for _, text in pending)
                    pending = []
                continue
            yield from pending
            pending = []
        if '"' in line and line.count('"') % 2 and not line.startswith("#") and _OPEN_CELL.search(line):
            pending = [numbered]
        else:
            yield numbered
    yield from pending


def _split_at_carriage_returns(lines: Iterable[tuple[int, str]]) -> Iterator[tuple[int, str]]:
    """Split the rows of a file that ends them with CR and has LF only inside quoted cells."""
    for numbered in lines:
        if "\r" in numbered[1] and '"' in numbered[1]:
            yield from ((numbered[0], line) for line in re.split(r"\r(?![\t,;])", numbered[1]) if line)
        else:
            yield numbered


def detect_separator(lines: Sequence[str]) -> str:
    """Return the separator that most of `lines` have outside quotes, so that titles and stray commas don't count."""
    lines = [_QUOTED_CELL.sub("x", line).rstrip() for line in lines]
    candidates = [separator for separator in "\t;," if 2 * sum(separator in line for line in lines) > len(lines)]
    if candidates == [";", ","] and not any(re.search(";(?! )|, ", line) for line in lines):
        return ","  # each semicolon is followed by a space, as in a description
    if candidates:
        return candidates[0]
    piped_count = sum("|" in line and len(line.split()) == 1 for line in lines)
    return "|" if 2 * piped_count > len(lines) else SPACES


def split_row(line: str, separator: str) -> Row:
    """Split a line into cells, without their quotes and surrounding whitespace."""
    if '"' not in line:
        return line.split() if separator == SPACES else [*map(str.strip, line.split(separator))]
    if separator == SPACES:
        line = line.replace("\t", " ").strip()
    try:
        cells = next(csv.reader([line.replace("\r", "")], delimiter=separator, skipinitialspace=True))
    except csv.Error as error:
        raise FoldbenchError(f"can't split the row that starts {line[:30]!r}: {error}") from None
    return [cell.strip() for cell in cells]


def normalize_column_name(name: str) -> str:
    """Return `name` in lower case, without spaces and punctuation."""
    return re.sub(r"[\W_]", "", name.lower())


@lru_cache(maxsize=4096)
def is_number(cell: str) -> bool:
    return _NUMBER.fullmatch(cell) is not None


@lru_cache(maxsize=4096)
def parse_number(cell: str) -> float:
    """Parse a sampled cell for inference, with either decimal mark. Return NaN if it is not a number."""
    return float(cell.replace(",", ".")) if is_number(cell) else math.nan


def detect_decimal_mark(cells: Iterable[str]) -> str:
    """Return "," if some cell has a comma that can't be a thousands separator, and "." otherwise."""
    has_comma = any("," in cell and is_number(cell) and not re.match(_AMBIGUOUS % ",", cell) for cell in cells)
    return "," if has_comma else "."


def parse_numbers(cells: pl.Series, decimal_mark: str) -> pl.Series:
    """Convert strings to Float64. The result is null where a cell is not a number, or is ambiguous."""
    numbers = cells.cast(float, strict=False)
    if decimal_mark == "." and not numbers.has_nulls():
        return numbers
    cells = cells.str.strip_chars(_PADDING)
    numbers = cells.str.replace(",", ".", literal=True).cast(float, strict=False)
    is_ambiguous = cells.str.contains(_AMBIGUOUS % ("." if decimal_mark == "," else ","))
    return numbers.set(is_ambiguous.fill_null(False), None)


def is_missing(cells: pl.Series) -> pl.Series:
    """Return a mask of the cells that state a missing value."""
    return cells.str.strip_chars(_PADDING).str.to_lowercase().is_in(MISSING_VALUES)


def describe_invalid_number(cell: str, hint: str = "") -> str:
    """Format a cell that `parse_numbers` rejected, with the fix. `hint` extends "Write a plain number"."""
    if re.match(_AMBIGUOUS % ".,", cell.strip(_PADDING)):
        return (
            f"{quote_value(cell)}, whose separator could mark decimals or thousands. "
            "Save the numbers with a decimal point and no thousands separator"
        )
    return f"{quote_value(cell)}. Write a plain number{hint}"


class TableSample:
    """The first `size` lines of a table, divided into a title, a header and rows.

    The first line for which `is_row(split_lines, index)` is true starts the rows. The line before it is the header if
    it has about as many cells. `is_header(cells, is_space_separated)` says whether a comment, or a line with another
    separator, is the header.
    """

    def __init__(
        self,
        lines: Iterable[str],
        is_row: Callable[[Sequence[Row], int], bool],
        is_header: Callable[[Row, bool], bool],
        size: int = 200,
    ) -> None:
        self._is_row, self._is_header = is_row, is_header
        self.comments: list[str] = []
        # The lines that are neither comments nor blank, and their indices in the input.
        self.lines: list[str] = []
        self._line_indices: list[int] = []
        for index, line in enumerate(lines):
            if is_comment(line):
                if len(self.comments) < size:
                    self.comments.append(line.strip('"'))
            elif not is_blank_row(line):
                self.lines.append(line)
                self._line_indices.append(index)
                if len(self.lines) == size:
                    break

    @cached_property
    def separator(self) -> str:
        return detect_separator(self.lines)

    @cached_property
    def rows(self) -> list[Row]:
        return self._split_lines[self._first_row_index :]

    @property
    def preamble(self) -> list[Row]:
        """The lines before the rows, other than comments: the title and the header."""
        return self._split_lines[: self._first_row_index]

    @property
    def data_line_offset(self) -> int:
        """The number of input lines before the first row."""
        return self._line_indices[self._first_row_index]

    @cached_property
    def width(self) -> int:
        """The most common number of cells in a row, without the empty columns that spreadsheets append."""
        widths = list(map(len, self.rows))
        width = max(dict.fromkeys(widths), key=widths.count, default=0)
        name_count = sum(map(bool, self.preamble[-1])) if self.preamble else 0
        while width > max(1, name_count) and not any(any(row[width - 1 : width]) for row in self.rows):
            width -= 1
        return width

    @cached_property
    def header(self) -> Row:
        """The column names, from a header row or a comment. Empty if there are none."""
        candidates = [*self.comments, *self.lines[: self._first_row_index][-1:]]
        header = self.header_row or next(filter(None, map(self.parse_header, candidates)), [])
        # R's write.table has no header cell for the row names, which are numbers, or unique and quoted.
        is_quoted = all(line.startswith('"') for line in self.lines[max(0, self._first_row_index - 1) :])
        are_unique = len({row[0] for row in self.rows}) == len(self.rows)
        has_row_names = (is_quoted and are_unique) or all(row[0].isdigit() or row == header for row in self.rows)
        if header and len(header) == self.width - 1 and has_row_names:
            return ["", *header]
        return header

    @cached_property
    def header_row(self) -> Row:
        """The header, if it is delimited like the rows."""
        cells = self.preamble[-1] if self.preamble else []
        expected_count = sum(map(bool, self.rows[0])) if self.rows else 2
        has_enough_names = sum(map(bool, cells)) >= max(min(2, expected_count), expected_count - 1)
        return cells if has_enough_names or (len(cells) == 2 and not cells[0]) else []

    @property
    def index_column_count(self) -> int:
        """1 if the first column holds row numbers, as R and pandas write them, and otherwise 0."""
        return int(bool(self.header) and not self.header[0] and all(row[0].isdigit() for row in self.rows[:2]))

    def parse_header(self, line: str) -> Row:
        """Return the column names in a comment or a title, or nothing unless it has one for each column."""
        _, has_fields, fields = line.partition("Fields:")
        for separator in [","] if has_fields else [self.separator, SPACES]:
            names = split_row(fields.strip() or line.lstrip("# "), separator)
            if len(names) == self.width and self._is_header(names, separator == SPACES):
                return names
        return []

    def describe_header_mismatch(self) -> str:
        """Return the start of the error for a header that has too few or too many names for the rows."""
        return (
            f"has {len(self.header)} names in its header, and {self.width} cells in its rows. "
            "Give each column one name, without spaces"
        )

    @cached_property
    def _split_lines(self) -> list[Row]:
        return [split_row(line, self.separator) for line in self.lines]

    @cached_property
    def _first_row_index(self) -> int:
        lines = self._split_lines
        for index, cells in enumerate(lines):
            if not _is_generated_header(cells, lines[index + 1 :]) and self._is_row(lines, index):
                return index
        return len(lines)


def _is_generated_header(cells: Row, following: Sequence[Row]) -> bool:
    """Return whether `cells` are pandas' default names 0, 1, ... Before a row of integers, one or two may be data."""
    names = [cell for cell in cells if cell]
    may_be_data = len(names) < 3 and bool(cells[0]) and (not following or "".join(following[0]).isdigit())
    return names == list(map(str, range(len(names)))) and not may_be_data
