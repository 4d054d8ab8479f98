"""Label files (delimited tables, and the classifications of SCOPe, SCOP2, CATH and ECOD) and lists of ids."""

import re
import sys
from collections.abc import Container, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import batched, chain, islice
from pathlib import Path

from ...core import input_limits
from ...core.exceptions import FoldbenchError, prefix_errors
from ...core.labels import LINEAGE, SPREADSHEET_ERROR, is_dotted
from ...core.messages import format_names, quote_value
from ..delimited import (
    SPACES,
    Row,
    TableSample,
    is_blank_row,
    is_comment,
    join_multiline_rows,
    normalize_column_name,
    split_row,
)
from ..files import read_lines
from .fasta import SCHEME_ATTRIBUTE, read_fasta
from .label_columns import (
    ID_NAMES,
    Column,
    LabelColumns,
    has_id_and_label_names,
    infer_label_columns,
    sample_label_table,
)

# Each item starts with its line number.
Rows = Iterable[tuple[int, Row]]
Entries = Iterable[tuple[int, str, str]]

# A summary line, such as `Total,6`, `Total domains: 6`, `(6 rows)` or `[6 rows x 2 columns]`.
_FOOTER = re.compile(
    r'[\W_]*(?:(?:(?:grand|sub)\W?)?(?:total|sum|count)s?(?:[ _][a-z]+)*[\s,;:="|]+\d[\d\s,;"|]*[a-z]*'
    r"|\d[\d,]* (?:rows|records|entries|domains|sequences)(?: x \d+ columns| in total)?)\W*",
    re.IGNORECASE,
)
# A row that would otherwise be skipped as a comment.
_ERROR_ROW = re.compile(rf'"?({SPREADSHEET_ERROR.pattern})"?[\t,;]')
_NUMERIC = re.compile(r"\d[\W\d]*")
_MAX_FOOTER_LINES = 5
_TOP_LINES = 300
_CATH_NAME = re.compile(r"(\d+(?:\.\d+)*)\s+\w+\s+:(.*)")
_DES_LEVELS = {"cl", "cf", "sf", "fa", "dm", "sp", "px"}


@dataclass
class LabelFile:
    """Labels by id, names by fold, and the scheme if the file identifies it."""

    labels: dict[str, str] = field(default_factory=dict)
    names: dict[str, str] = field(default_factory=dict)
    scheme: str | None = None


def read_label_file(
    path: Path,
    id_column: Column | None = None,
    label_columns: Sequence[Column] = (),
    scheme: str | None = None,
    missing: frozenset[str] = frozenset(),
    max_rows: int = input_limits.LABEL_ROWS,
) -> LabelFile:
    """Read a label file of any supported layout. `scheme` and `missing` say how several `label_columns` are joined."""
    lines: Iterator[tuple[int, str]] = chain.from_iterable(_read_line_batches(path))
    top = list(islice(lines, _TOP_LINES))
    if any(LINEAGE.search(line) for _, line in top[-3:]):  # its commas are not column separators
        lines = ((n, LINEAGE.sub(lambda label: label[0].replace(",", "/"), line)) for n, line in chain(top, lines))
        top = list(islice(lines, _TOP_LINES))
    named = [column for column in (id_column, *label_columns) if isinstance(column, str)]
    sample = sample_label_table((line for _, line in top), named)
    if not sample.lines or (
        len(sample.lines) == 1 and has_id_and_label_names(split_row(sample.lines[0], sample.separator))
    ):
        raise FoldbenchError(f"{path} holds no labels. It needs rows such as: d1dlwa_<TAB>a.1.1.1")

    def split_rows(start: int) -> Rows:
        separator = sample.separator
        return (
            (number, split_row(line, separator))
            for number, line in chain(top[start:], lines)
            if "#" not in line or not is_comment(line)
        )

    content = LabelFile()
    entries: Entries = ()
    last_row = [] if id_column or label_columns else split_row(sample.lines[-1], sample.separator)
    if _CATH_NAME.fullmatch(sample.lines[0]):
        matches = (_CATH_NAME.fullmatch(line) for _, line in chain(top, lines))
        content.names = {match[1]: match[2].strip() for match in matches if match}
    elif len(last_row) >= 5 and last_row[0].isdigit() and last_row[1] in _DES_LEVELS:
        entries = _parse_scop_descriptions(_validate_width(split_rows(0), 5, path), content.names)
    elif len(last_row) >= 11 and all(cell.isdigit() for cell in last_row[1:10]):
        content.scheme = "cath"
        entries = ((number, row[0], ".".join(row[1:5])) for number, row in _validate_width(split_rows(0), 5, path))
    else:
        with prefix_errors(f"{path}:"):
            columns = infer_label_columns(sample, id_column, label_columns, scheme)
        content.scheme = "ecod" if "ecoddomainid" in map(normalize_column_name, sample.header) else columns.scheme
        entries = _parse_columns(path, split_rows(sample.data_line_offset), columns, sample, missing, content.names)
    content.labels = _collect_labels(path, entries, max_rows)
    stated_schemes = (match[1] for match in map(SCHEME_ATTRIBUTE.fullmatch, sample.comments) if match)
    content.scheme = next(stated_schemes, content.scheme)
    _remove_unrecognised_footer(path, content.labels, scheme or content.scheme)
    return content


def _read_line_batches(path: Path) -> Iterator[list[tuple[int, str]]]:
    """Yield the numbered lines, except for blank rows and a footer. Batches avoid a generator step per line."""
    pending: list[tuple[int, str]] = []
    for batch in batched(join_multiline_rows(read_lines(path)), _TOP_LINES, strict=False):
        for number, line in batch:
            if "#" in line and (match := _ERROR_ROW.match(line)):
                raise FoldbenchError(
                    f"{path}, line {number} starts with the spreadsheet error {match[1]}. Correct or remove the row"
                )
        yield pending[:-_MAX_FOOTER_LINES]
        pending = pending[-_MAX_FOOTER_LINES:] + [numbered for numbered in batch if not is_blank_row(numbered[1])]
    while pending and _FOOTER.fullmatch(pending[-1][1]):
        pending.pop()
    yield pending


def _collect_labels(path: Path, entries: Entries, max_rows: int) -> dict[str, str]:
    """Return the labels by id. Raise for a missing or repeated id, or past `max_rows`."""
    labels: dict[str, str] = {}
    for number, id, label in entries:
        if not id:
            raise FoldbenchError(f"{path}, line {number}: the row has no id. Add it or remove the row")
        if id in labels:
            raise FoldbenchError(f"{path}, line {number}: repeated id {quote_value(id)}. Keep one row")
        if len(labels) >= max_rows:
            raise FoldbenchError(f"{path} is over the limit of {max_rows:,} domains")
        labels[id] = label
    return labels


def _remove_unrecognised_footer(path: Path, labels: dict[str, str], scheme: str | None) -> None:
    """Handle a last row whose label is a number or a date, below labels that all have letters.

    It is a footer if the number counts the other rows, as in `Summe;6`. Otherwise it is ambiguous without a `scheme`.
    """
    id, label = next(reversed(labels.items()), ("", ""))
    is_outlier = _NUMERIC.fullmatch(label) and not any(
        map(_NUMERIC.fullmatch, islice(labels.values(), len(labels) - 1))
    )
    if len(labels) < 3 or not is_outlier:
        return
    if label == str(len(labels) - 1):
        del labels[id]
    elif scheme is None:
        raise FoldbenchError(
            f"{path}: the last row, {quote_value(f'{id} {label}')}, looks like a footer. "
            "Remove it; if it is a domain, set `scheme` (--scheme)"
        )


def _validate_width(rows: Rows, min_width: int, path: Path) -> Rows:
    """Yield `rows`, and raise for one with fewer than `min_width` cells."""
    for number, cells in rows:
        if len(cells) < min_width:
            raise FoldbenchError(f"{path}, line {number}: the row is cut short. Complete or remove it")
        yield number, cells


def _parse_scop_descriptions(rows: Rows, fold_names: dict[str, str]) -> Entries:
    """Yield the domains of a `dir.des` file, and add its folds to `fold_names`."""
    for number, (_, level, sccs, sid, name, *_) in rows:
        if level == "px":
            yield number, sid, sccs
        elif level == "cf":
            fold_names[sccs] = name


def _parse_columns(
    path: Path,
    rows: Rows,
    columns: LabelColumns,
    sample: TableSample,
    missing: frozenset[str],
    fold_names: dict[str, str],
) -> Entries:
    """Yield the domains of a delimited table, and add the names of ECOD's X-groups to `fold_names`."""
    header = sample.header
    # Text can contain these separators, and an unquoted one shifts the following cells.
    max_width = max(len(header), sample.width) if sample.separator in (",", ";") else sys.maxsize
    names = list(map(normalize_column_name, header))
    name_index = names.index("xname") if "xname" in names else None
    max_index, headers = max(columns.id, *columns.labels), (header, header[1:] if header[:1] == [""] else header)
    for number, cells in rows:
        if cells in headers:
            continue
        if cells[0].replace("_", "").isalpha() and has_id_and_label_names(cells):
            raise FoldbenchError(
                f"{path}, line {number} is a header, unlike any at the top. Are two tables joined? "
                "Give them the same columns, and remove it"
            )
        if len(cells) <= max_index:
            cells = [*cells, *[""] * max_index]
        label = columns.get_label(cells, missing)
        if len(cells) > max_width and any(cells[max_width:]) and not is_dotted(label):
            raise FoldbenchError(
                f"{path}, line {number} has {len(cells)} cells, not {max_width}. Put a cell that contains "
                f"{sample.separator!r} in double quotes"
            )
        if name_index is not None and name_index < len(cells) and cells[name_index] != "NO_X_NAME":
            fold_names[label.partition(".")[0]] = cells[name_index]
        yield number, cells[columns.id], label


_ID_LIST_SAMPLE_LINES = 200
_ID_LIST_HEADER = re.compile(rf"{'|'.join(ID_NAMES)}|x|queries|targets|(query|target|domain|protein)?(id|name)s?")


def read_ids(path: Path, known: Container[str] = ()) -> list[str]:
    """Return the ids in the file. `known`, the library's ids, identifies the id column and the end of a title."""
    lines = (
        line for _, line in join_multiline_rows(read_lines(path)) if not is_blank_row(line) and not is_comment(line)
    )
    top = list(islice(lines, _ID_LIST_SAMPLE_LINES))
    if top and top[0].startswith(">"):
        return [record.id for record in read_fasta(path)]

    def is_row(rows: Sequence[Row], index: int) -> bool:
        cells, below = rows[index], rows[index + 1 :]
        if any(cell in known for cell in cells):
            return True
        is_title = cells[1:] and not cells[0].isdigit() and below and len(below[-1]) == 1
        is_title = is_title or (" " in cells[0] and below and " " not in below[-1][0])
        # R calls a column without a name "x".
        is_header = any(
            _ID_LIST_HEADER.fullmatch(normalize_column_name(cell))
            for cell in cells[: 2 if known or not cells[0] else 1]
        ) and (cells != ["x"] or '"x"' in top[0])
        return not (is_title or is_header)

    sample = TableSample(top, is_row, lambda *_: False)
    if not sample.rows:
        return [line for line in top if line in known]
    separator = SPACES if sample.separator == "|" else sample.separator
    cells = [cell for row in sample.rows for cell in row[sample.index_column_count :] if cell]
    # A second column of labels would repeat, even if they were ids too.
    if len(sample.rows) < len(cells) == len(set(cells)) and all(cell in known for cell in cells):
        raise FoldbenchError(f"{path} has several ids on a line: {format_names(cells)}. Write one on each")
    columns = range(sample.index_column_count, sample.width if separator == sample.separator else 1)
    column = max(
        columns,
        key=lambda index: len({row[index] for row in sample.rows if row[index:] and row[index] in known}),
        default=0,
    )
    start = 0 if top[0] in known else sample.data_line_offset  # a known id `0` is not pandas' header
    rows = islice(chain(top[start:], lines), input_limits.DOMAINS + 1)
    # Repeats share one string, so that a small compressed file can't fill the memory.
    ids = [sys.intern("".join(split_row(line, separator)[column : column + 1])) for line in rows]
    if len(ids) > input_limits.DOMAINS:
        raise FoldbenchError(f"{path} is over the limit of {input_limits.DOMAINS:,} ids")
    return ids
