"""Cutting a text file into segments of rows for the parser, and the checks that the file is one complete table."""

import re
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, pairwise
from pathlib import Path
from typing import NamedTuple

import numpy as np

from ...core import input_limits
from ...core.exceptions import FoldbenchError
from ...core.messages import quote_value
from ..delimited import Row, TableSample, is_blank_row, split_row
from ..files import read_chunks
from . import psiblast
from .formats import ReportFormat
from .schema import TableSchema, canonicalize_name

# A comment at the top of a program's table, and the prefix of the line that the program ends the table with.
_CLOSING_LINES = {
    re.compile(r"# \w*BLAST\w* \d[\d.]*\+"): "# BLAST processed",
    re.compile(r"# *-{19,} +-{10} +-{5}"): "# [ok]",
}
_TAIL_BYTES = 4096


class Segment(NamedTuple):
    """Consecutive lines of a file, each with its newline."""

    path: Path
    # The number of lines in the file before `data`.
    line_offset: int
    data: bytes
    # The query of every row, if the schema has no query column.
    query: str | None = None
    # (rank, target) for the targets that a report's list truncates.
    long_names: Sequence[tuple[bytes, bytes]] = ()

    def locate_line(self, line_index: int) -> str:
        return f"{self.path}, line {self.line_offset + line_index + 1}"


def count_lines(data: bytes) -> int:
    """Count the newlines, ten times as fast as `bytes.count`."""
    return int(np.count_nonzero(np.frombuffer(data, np.uint8) == ord("\n")))


def split_cells(schema: TableSchema, line: str) -> Row:
    return line.split() if schema.has_description else split_row(line, schema.separator)


def read_segments(path: Path) -> Iterator[Segment]:
    """Yield the file's decompressed contents, in segments of a few megabytes."""
    line_offset, previous = 0, b""
    for chunk in read_chunks(path, input_limits.HIT_TABLE_BYTES):
        line_offset += count_lines(previous) if previous else 0
        yield Segment(path, line_offset, previous := chunk)


def _split_sections(segments: Iterable[Segment], prefix: bytes) -> Iterator[Segment]:
    """Regroup a file's lines so that each line with `prefix` starts a segment. The first segment is the preamble."""
    section, parts = None, []
    for segment in segments:
        section = section or segment
        # HH-suite separates the reports of a database by NUL bytes.
        data = segment.data.replace(b"\0", b"").replace(b"\r", b"")
        first, *others = (b"\n" + data).split(b"\n" + prefix)
        parts.append((first + b"\n" * bool(others))[1:])
        for index, other in enumerate(others, 1):
            section = section._replace(data=b"".join(parts))
            yield section
            section = Segment(segment.path, section.line_offset + count_lines(section.data), b"")
            parts = [prefix, other, b"\n" * (index < len(others))]
    if section:
        yield section._replace(data=b"".join(parts))


def find_hit_lists(format: ReportFormat, segments: Iterable[Segment]) -> Iterator[Segment]:
    """Yield the rows of each query's hit list."""
    for section in _split_sections(segments, format.section_prefix):
        data, end = b"\n" + section.data.removesuffix(b"\n") + b"\n", 0
        heading = format.query_pattern.match(data, 1)
        query = heading[1].decode(errors="replace").strip() if heading else ""
        while header := format.list_start.search(data, end):
            start = header.end()
            end = footer.start() if (footer := format.list_end.search(data, start)) else len(data) - 1
            line_index = data.count(b"\n", 0, start)
            if not (rows := data[start + 1 : end + 1]).strip():
                continue
            if not query:
                raise FoldbenchError(
                    f"{section.locate_line(line_index)} follows no line {format.section_prefix.decode().strip()!r} "
                    "that names the query. Write the report again"
                )
            long_names = format.long_name_pattern.findall(data, end) if format.long_name_pattern else ()
            yield Segment(section.path, section.line_offset + line_index, rows, query, long_names)


def comment_out_remarks(segment: Segment) -> Segment:
    """Replace PSI-BLAST's remarks and blank lines by comments, which keeps the line numbers."""
    if psiblast.CONVERGED not in segment.data:
        return segment
    return segment._replace(data=segment.data.replace(psiblast.CONVERGED, b"#").replace(b"\n\n", b"\n#\n"))


def select_last_commented_rounds(segments: Iterable[Segment]) -> Iterator[Segment]:
    """Yield each round that is followed by a round 1, or by the end of the file."""
    for section, following in pairwise(chain(_split_sections(segments, psiblast.ROUND_PREFIX), [None])):
        if section and (following is None or following.data.split(maxsplit=3)[2:3] == [b"1"]):
            yield section


def align_to_queries(segments: Iterable[Segment], schema: TableSchema) -> Iterator[Segment]:
    """Regroup a file's lines so that consecutive rows of one query are in one segment."""

    def get_query(line: bytes) -> list[str]:
        return split_cells(schema, line.decode(errors="replace"))[schema.query :][:1]

    pending = None
    for segment in segments:
        if pending:
            data, end, last_query = pending.data, len(pending.data), None
            while end:
                start = data.rfind(b"\n", 0, end - 1) + 1
                if (line := data[start:end]).strip() and not line.startswith(b"#"):
                    last_query = last_query or get_query(line)
                    if get_query(line) != last_query:
                        yield pending._replace(data=data[:end])
                        break
                end = start
            segment = Segment(segment.path, pending.line_offset + count_lines(data[:end]), data[end:] + segment.data)
        pending = segment
    if pending:
        yield pending


def validate_segments(
    segments: Iterable[Segment], schema: TableSchema, sample: TableSample | None, assume_complete: bool
) -> Iterator[Segment]:
    """Yield a file's segments, each with a final newline. Raise if the file is truncated, or joins different tables."""
    comments, tail = sample.comments if sample else [], b""
    for segment in segments:
        if sample and comments and not sample.header_row and not schema.has_description:
            _validate_comment_headers(segment, sample)
        if not segment.data.endswith(b"\n"):
            if not assume_complete:
                _validate_last_line(segment, schema)
            segment = segment._replace(data=segment.data + b"\n")
        if comments:
            tail = (tail + segment.data[-_TAIL_BYTES:])[-_TAIL_BYTES:]
        yield segment
    if not sample or not comments or assume_complete or _can_be_hmmer_3_0(sample, schema):
        return
    for opening, closing in _CLOSING_LINES.items():
        if any(map(opening.match, comments[:10])) and not _has_closing_line(tail, opening, closing):
            raise FoldbenchError(
                f"{segment.path} may be truncated: it lacks the closing line `{closing}`. Run the search again. If "
                "its writer omits that line, as pyhmmer and HMMER 3.0 do, set assume_complete=True (--assume-complete)"
            )


def _validate_last_line(segment: Segment, schema: TableSchema) -> None:
    """Raise if a last line without a newline has too few cells, or if its last cell is a prefix of a typical score."""
    *earlier, line = segment.data.decode(errors="replace").split("\n")
    if is_blank_row(line) or line.startswith(("#", psiblast.CONVERGED.decode())):
        return
    cells = split_cells(schema, line)
    is_truncated = len(cells) < len(schema.names)
    if schema.score == len(cells) - 1:
        rows = [split_cells(schema, other) for other in earlier[-2000:]] + [cells]
        *shapes, last_shape = [re.sub(r"\d", "9", row[-1]) for row in rows if len(row) == len(cells)]
        is_prefix = any(shape.startswith(last_shape) and shape != last_shape for shape in shapes)
        # Programs end every line, so their tables need less evidence.
        is_truncated |= is_prefix and (schema.is_from_program or (last_shape not in shapes and len(shapes) >= 20))
    if is_truncated:
        raise FoldbenchError(
            f"{segment.locate_line(len(earlier))} has no newline and looks truncated: {quote_value(line)}. "
            "Write the file again; if the line is complete, add a newline"
        )


def _can_be_hmmer_3_0(sample: TableSample, schema: TableSchema) -> bool:
    """Return whether the table is like HMMER 3.0's example, which has no closing line: one query, and long names."""
    has_long_names = schema.has_description and any(comment.startswith("# -----") for comment in sample.comments[2:3])
    return has_long_names and len({tuple(line.split()[schema.query :][:1]) for line in sample.lines}) == 1


def _has_closing_line(tail: bytes, opening: re.Pattern[str], closing: str) -> bool:
    """Return whether a line with the prefix `closing` follows the last row and the last opening comment."""
    for line in reversed(tail.decode(errors="replace").splitlines()):
        line = line.strip('" \t,;')
        if line.startswith(closing):
            return True
        if line and (not line.startswith("#") or opening.match(line)):
            break
    return False


def _validate_comment_headers(segment: Segment, sample: TableSample) -> None:
    """Raise for a comment that names other columns than the first. The parser would skip it unnoticed."""
    if fields := next((comment for comment in sample.comments if comment.startswith("# Fields:")), None):
        if segment.data.count(b"# Fields:") != segment.data.count(fields.encode()):
            raise FoldbenchError(f"{segment.path} joins tables with different `# Fields`. Keep them in separate files")
    elif b"#" in segment.data:
        for comment in sorted(set(re.findall(rb"\n(#.*)", b"\n" + segment.data))):
            names = list(map(canonicalize_name, sample.parse_header(comment.decode(errors="replace"))))
            if names and sample.header and names != list(map(canonicalize_name, sample.header)):
                raise FoldbenchError(f"{segment.path} joins tables with different headers. Keep them in separate files")
