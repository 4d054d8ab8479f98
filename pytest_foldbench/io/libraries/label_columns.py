"""Inferring a label table's layout: its first data row, its id column and its label columns."""

import re
from collections.abc import Iterable, Sequence
from functools import lru_cache, partial
from typing import NamedTuple

from ...core.exceptions import FoldbenchError
from ...core.labels import (
    LINEAGE,
    SCOP_LABEL,
    fill_missing_levels,
    get_comparison_key,
    is_dotted,
    is_placeholder,
    remove_repeats,
)
from ...core.messages import format_names, quote_value
from ..delimited import SPACES, Row, TableSample, normalize_column_name

# A column's name, or its number from 1.
Column = str | int

ID_NAMES = (
    *("ecoddomainid", "fadomid", "id", "sid", "domain", "domainid", "name", "seqid", "sequenceid", "identifier"),
    *("protein", "proteinid", "accession", "entry", "query", "target", "v1"),
)
_LABEL_NAMES = re.compile(
    r"fid|tid|labels?|sccs|scop(e|cla)?|cath(id)?|ecod|class(ification)?|(super)?family|fold(name)?|topology|cluster"
    r"|group|category|(v|x|col|column|field)2"
)
_HIERARCHY_NAMES = re.compile(r"fid|tid|v\d+|.*(cath|ecod|scop|sccs|label|class|family|fold).*|")
_FOLD_NAMES = re.compile(r".*fold.*|topology|t")
_WIDER_LEVELS = re.compile(r".*class.*|cls|c|a|arch.*")
# Further column names, which show that a line is a header but select no column.
_OTHER_NAMES = re.compile(r"pdb|uniprot|chain|acc|seq(uence)?|structure|(pfam|clan)s?|\w+[ _](id|acc|name|label)", re.I)


def sample_label_table(lines: Iterable[str], named: Sequence[str]) -> TableSample:
    """Analyse the top of a label table. A line with all the column names in `named` is the header."""
    expected_names = set(map(normalize_column_name, named))
    return TableSample(lines, partial(_is_data_row, expected_names), lambda cells, _: _is_header(expected_names, cells))


def has_id_and_label_names(cells: Row) -> bool:
    """Return whether `cells` has a usual name of an id column and one of a label column."""
    names = list(map(normalize_column_name, cells))
    return any(name in ID_NAMES for name in names) and any(map(_LABEL_NAMES.fullmatch, names))


class LabelColumns(NamedTuple):
    """The zero-based indices of the id column and of the label columns."""

    id: int
    labels: list[int]
    # True if all words after the id are the label, as in a space-separated row `p1 TIM barrel`.
    runs_to_line_end: bool = False
    # "levels" if each of several label columns holds a name; None if they join to a dotted label.
    scheme: str | None = None
    # The index in `labels` of the fold's column.
    fold: int = 0

    def get_label(self, cells: Row, missing: frozenset[str]) -> str:
        """Return the label of a row. `missing` holds the spellings of a missing level."""
        if len(self.labels) == 1:
            return " ".join(cells[1:]).strip() if self.runs_to_line_end else cells[self.labels[0]]
        return _join_levels(tuple([cells[index] for index in self.labels]), self.scheme, self.fold, missing)


def infer_label_columns(
    sample: TableSample, id_column: Column | None, label_columns: Sequence[Column], scheme: str | None
) -> LabelColumns:
    """Return the columns that the user named, and infer the others. Raise if the table is ambiguous."""
    width = max(map(len, sample.rows), default=0)
    rows = [[*cells, *[""] * (width - len(cells))] for cells in sample.rows]
    names = [*map(normalize_column_name, sample.header), *[""] * width][:width]
    columns = [i for i in range(width) if any(cells[i] for cells in rows)]
    if len(columns) < 2:
        raise FoldbenchError("the table has one column. It needs an id and a label on each row")
    _validate_header_width(sample, names, label_columns)
    nested = [i for i in columns if names[i] != "id" and any(_is_nested_label(cells[i], i) for cells in rows)]
    has_row_numbers = len(columns) > 2 and all(cells[0].isdigit() for cells in rows) and names[0] not in ID_NAMES
    if has_row_numbers:
        columns = columns[1:]

    labels = [_find_column(column, sample, width) for column in label_columns]
    id_candidates = [i for i in columns if i not in (labels or nested[-1:])]
    id = _find_column(id_column, sample, width) if id_column else _infer_id_column(rows, names, id_candidates)
    if not any(isinstance(column, str) for column in (id_column, *label_columns)):
        _validate_skipped_lines(sample, is_flat=not nested)
    if len(labels) > 1:
        scheme, fold = _infer_nesting(rows, names, labels, scheme)
        return LabelColumns(id=id, labels=labels, scheme=scheme, fold=fold)
    if not labels and sample.separator == SPACES and id == 0 and not nested and _has_spaced_labels(sample):
        return LabelColumns(id=id, labels=[1], runs_to_line_end=True)

    others = [i for i in columns if i != id]
    labels = labels or (others if len(others) == 1 else _infer_label_column(rows, names, others, nested))
    if len(labels) != 1:
        candidates = format_names((sample.header[i] if names[i] else rows[0][i] for i in others), 6)
        raise FoldbenchError(
            f"the label could be any of the columns {candidates}. Set `label_columns` (--label-columns) to its "
            "name or number, or to those of its levels, widest first"
        )
    return LabelColumns(id=id, labels=labels)


@lru_cache(maxsize=1 << 16)
def _join_levels(cells: tuple[str, ...], scheme: str | None, fold_index: int, missing: frozenset[str]) -> str:
    """Return one label for the `cells` of several level columns."""
    levels = list(map(remove_repeats, cells))
    present = [level for level in levels if level and get_comparison_key(level) not in missing]
    if not present or any(map(is_placeholder, present)):  # `Library` accepts or rejects it by `missing_label`
        return ".".join(levels) if present else max(levels)
    if scheme != "levels":
        return present[-1] if is_dotted(present[-1]) else ".".join(levels).rstrip(".")
    # Dots separate the levels, and the levels above the fold only tell folds apart.
    levels = [level.replace(".", "\N{MIDDLE DOT}") for level in fill_missing_levels(levels, missing)]
    if len(levels) <= fold_index:
        return max(cells[fold_index:])
    return ".".join(["/".join(levels[: fold_index + 1]), *levels[fold_index + 1 :]])


def _is_nested_label(cell: str, column: int) -> bool:
    """Return whether `cell` is a label of several levels, and can't be a decimal number or a versioned id."""
    if is_dotted(cell):
        return cell.count(".") > 1 or (column > 0 and SCOP_LABEL.fullmatch(cell) is not None)
    return LINEAGE.fullmatch(cell) is not None


def _is_header(named: set[str], cells: Row) -> bool:
    """Return whether `cells` have all the names in `named` or, without any, a usual name and no label."""
    names = set(map(normalize_column_name, cells))
    if named:
        return named <= names
    return any(name in ID_NAMES or _LABEL_NAMES.fullmatch(name) for name in names) and not any(map(is_dotted, cells))


def _is_data_row(named: set[str], rows: Sequence[Row], index: int) -> bool:
    """The evidence is a nested label, a header above, a label that recurs, or an id shaped like later ones."""
    cells, later_rows = rows[index], rows[index + 1 :]
    if any(map(_is_nested_label, cells, range(len(cells)), strict=True)):
        return True
    headers = [row for row in rows[: index + 3] if has_id_and_label_names(row) or (named and _is_header(named, row))]
    if cells in headers:
        return False
    id, others = _get_first_cell(cells), list(filter(None, cells))[1:]
    has_shared_label = others and any(others[-1] in row and row not in (cells, *headers) for row in later_rows)
    if has_shared_label or not later_rows or (headers and headers[-1] in rows[:index]):
        return True
    # A title can start like an id, as "SCOPe40 labels" does, so the length must match too.
    ids = list(map(_get_first_cell, later_rows))
    has_id_shape = _get_id_shape(id) in map(_get_id_shape, ids) and min(map(len, ids)) <= len(id) <= max(map(len, ids))
    return has_id_shape and not (headers or _is_header(named, cells))


def _get_first_cell(cells: Row) -> str:
    return next(filter(None, cells), " ")


def _get_id_shape(id: str) -> tuple[bool, ...]:
    return id[0].isupper(), id[0].isdigit(), id.isupper(), id.isdigit(), any(map(str.isdigit, id)), " " in id


def _validate_skipped_lines(sample: TableSample, is_flat: bool) -> None:
    """Raise if a line above the rows could be a domain: its id has their shape, or flat rows have its width."""
    widths = {sum(map(bool, row)) for row in sample.rows if is_flat}
    id_shapes = {_get_id_shape(row[0]) for row in sample.rows if _has_digits(row[:1])}
    has_integer_labels = all("".join(row[1:2]).isdigit() for row in sample.rows)
    for cells in reversed(sample.preamble):
        is_header = _is_header(set(), cells) or any(map(_OTHER_NAMES.fullmatch, cells))
        if is_header or "".join(cells).isdigit() or (has_integer_labels and not _has_digits(cells)):
            return
        if sum(map(bool, cells)) in widths or _get_id_shape(_get_first_cell(cells)) in id_shapes:
            raise FoldbenchError(
                f"{quote_value(' '.join(cells))} could be a header or a domain. If it is a header, give its names as "
                "`id_column` and `label_columns` (--id-column, --label-columns); if not, add the header: id, label"
            )


def _validate_header_width(sample: TableSample, names: list[str], label_columns: Sequence[Column]) -> None:
    """Raise if a name selects the label, and the header lacks one cell: perhaps the first, as for R's row names."""
    is_by_name = any(isinstance(column, str) for column in label_columns)
    is_by_name = is_by_name or (not label_columns and any(map(_LABEL_NAMES.fullmatch, names)))
    is_short = {sample.width, *map(len, sample.rows)} == {len(sample.header) + 1}
    if is_by_name and is_short and not (names[0] in ID_NAMES or _OTHER_NAMES.fullmatch(sample.header[0])):
        raise FoldbenchError(f"the table {sample.describe_header_mismatch()}, or give `label_columns` as numbers")


def _has_digits(cells: Row) -> bool:
    return any(map(str.isdigit, "".join(cells[:2])))


def _find_column(column: Column, sample: TableSample, width: int) -> int:
    """Return the zero-based index of the column with this name or number."""
    names = list(map(normalize_column_name, sample.header[:width]))
    if isinstance(column, int) and column <= width:
        return column - 1
    if isinstance(column, str) and normalize_column_name(column) in names:
        return names.index(normalize_column_name(column))
    raise FoldbenchError(
        f"the table has no column {quote_value(column)}. Give a name in its header, or a number from 1 to {width}"
    )


def _infer_id_column(rows: list[Row], names: list[str], columns: list[int]) -> int:
    """Return the column with a name in `ID_NAMES`, or else the first. A `name` column with repeats is skipped."""
    distinct = {index: len({cells[index] for cells in rows}) for index in columns} or {0: 0}
    named = [index for name in ID_NAMES for index in distinct if names[index] == name]
    return next(
        (index for index in named if names[index] != "name" or distinct[index] >= distinct[min(distinct)]),
        min(distinct),
    )


def _has_spaced_labels(sample: TableSample) -> bool:
    """Return whether all words after the id are the label. The evidence is a two-word header or a two-word row."""
    if sample.header_row or sample.header:
        return len(sample.header) == 2
    if sample.preamble and len(sample.preamble[-1]) == 2:
        return True
    labels = {tuple(row[1:]) for row in sample.rows}
    return any(len(label) == 1 for label in labels) and not any(label[:-1] in labels for label in labels if label[1:])


def _infer_label_column(rows: list[Row], names: list[str], others: list[int], nested: list[int]) -> list[int]:
    """Return the candidates among `others`. The label column is ambiguous unless there is exactly one."""
    scop = [index for index in nested if SCOP_LABEL.fullmatch(rows[-1][index])]
    nested = [index for index in nested if index in others and not (scop and LINEAGE.fullmatch(rows[-1][index]))]
    if trusted := [index for index in nested if index in scop or _HIERARCHY_NAMES.fullmatch(names[index])]:
        if not scop and "label" in names and names.index("label") not in nested:
            return []  # dotted numbers could be something else, such as EC numbers
        finest = max(trusted, key=lambda index: sum(cells[index].count(".") for cells in rows))
        label_pairs = (
            (row[finest], row[index])
            for row in rows
            for index in trusted
            if is_dotted(row[index]) and is_dotted(row[finest])
        )
        return [finest] if all(label.startswith(coarser) for label, coarser in label_pairs) else []
    for pattern in ("label", _FOLD_NAMES, _LABEL_NAMES):
        if named := [index for index in others if re.fullmatch(pattern, names[index])]:
            # Beside a column for a wider level, a fold's number may be unique only within that level.
            has_levels = any(_WIDER_LEVELS.fullmatch(names[index]) for index in others if index not in named)
            return [] if has_levels and rows[-1][named[0]].isdigit() else named
    return nested


def _infer_nesting(rows: list[Row], names: list[str], labels: list[int], scheme: str | None) -> tuple[str | None, int]:
    """Return `LabelColumns.scheme` and `LabelColumns.fold` for several label columns."""
    cells = [rows[-1][index] for index in labels]
    if (
        (scheme or "levels").lower() != "levels"
        or is_dotted(cells[-1])
        or (not scheme and SCOP_LABEL.fullmatch(".".join(cells)))
    ):
        return None, 0
    named = [level for level, index in enumerate(labels) if _FOLD_NAMES.fullmatch(names[index])]
    if not named and (len(labels) > 3 or _WIDER_LEVELS.fullmatch(names[labels[0]])):
        raise FoldbenchError(
            "can't tell which of `label_columns` is the fold. List the fold's column first, or set `scheme` (--scheme)"
        )
    return "levels", named[0] if named else 0
