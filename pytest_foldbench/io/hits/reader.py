"""Reading of hit tables: each source gets a schema, and is cut into tasks that parse one batch each."""

import io
import os
import re
import shlex
import string
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from itertools import batched, chain, islice
from pathlib import Path
from typing import Any

from ...core.exceptions import FoldbenchError, make_unknown_name_error, prefix_errors
from ..delimited import TableSample
from ..files import decode_lines, is_parquet, list_directory, strip_compression_suffix
from ..ids import IdResolver
from . import inference, psiblast
from .formats import BuiltInFormat, ReportFormat, TableFormat
from .parsing import Frame, HitBatch, parse_frame, parse_report, parse_text, parse_tuples
from .schema import ORDER, Format, ReadOptions, TableSchema
from .segments import (
    Segment,
    align_to_queries,
    comment_out_remarks,
    find_hit_lists,
    read_segments,
    select_last_commented_rounds,
    validate_segments,
)

ParseTask = Callable[[], HitBatch]

BATCH_BYTES = 3 << 20
BATCH_ROWS = 200_000
_SAMPLE_ROWS = 300
# Once this many files have had a schema, a further file needs only its first rows to confirm it.
_CONFIRMED_FILE_COUNT = 20
_TWO_CELLS_AND_REST = re.compile(rb"([^\s,;]{1,200})[\t ,;]+([^\s,;]{1,200})(.{1,1000})\n")
_ALPHANUMERIC = (string.ascii_letters + string.digits).encode()


class HitReader:
    """Turns the sources of one method into parse tasks, which can run on several threads."""

    def __init__(self, formats: Mapping[str, Format], ids: IdResolver, options: ReadOptions) -> None:
        if options.format is not None and options.format not in formats:
            raise make_unknown_name_error("format", options.format, formats)
        self._formats, self._ids, self._options = formats, ids, options
        # The schema of the first source with rows.
        self.schema: TableSchema | None = None
        # A file with PSI-BLAST's rounds under the key True, and one without under False.
        self._paths_by_has_rounds: dict[bool, Path] = {}
        self._file_counts: Counter[TableSchema] = Counter()
        self._schemas_by_shape: dict[tuple[str, bytes] | None, TableSchema] = {}
        self._format_schemas: dict[str, TableSchema] = {}
        # Plugins' formats take precedence over the built-in ones.
        self._endings = [(end, name) for name in reversed(list(formats)) for end in formats[name].endings]
        # For each schema, the parts that await a batch and their total size. Small files share a batch.
        self._pending: dict[TableSchema, tuple[list[Any], float]] = {}

    @property
    def has_rounds(self) -> bool:
        """Whether some file was read as PSI-BLAST's rounds."""
        return True in self._paths_by_has_rounds

    def read_paths(self, paths: Sequence[Path]) -> Iterator[ParseTask]:
        """Read files, and directories recursively."""
        for path in chain.from_iterable(map(_list_files, paths)):
            yield from self._read_frame(Frame.from_parquet(path)) if is_parquet(path) else self._read_file(path)
        for schema, (parts, _) in self._pending.items():
            yield self._create_task(schema, parts)

    def read_table(self, source: str, table: Any, field_names: Sequence[str] | None) -> Iterator[ParseTask]:
        """Read a data frame, a list of rows with `field_names`, or a list of `(query, target, score)` tuples."""
        names = self._options.columns or field_names
        if names or not isinstance(table, list):
            yield from self._read_frame(Frame.from_table(source, table, names or ()))
            return
        if self._options.format is not None:
            raise FoldbenchError(f"`format` is for files. Leave it out for {source}")
        if self._options.score is not None:
            raise FoldbenchError(f"`score` selects a column by name, and {source} has none. Name them with `columns`")
        self.schema = inference.apply_direction_options(TableSchema(), self._options)
        for start in range(0, len(table), BATCH_ROWS):
            yield partial(parse_tuples, self.schema, [(source, table[start : start + BATCH_ROWS])])

    def format_options(self, by_evalue: bool = False) -> str:
        """Format the options of `foldbench score` that state the first source's schema."""
        schema = self.schema or TableSchema()
        format_name = "psiblast" if self._paths_by_has_rounds.keys() == {True} else schema.format_name
        options = ["--format", format_name] if format_name else []
        score = self._options.score
        if format_name is None or isinstance(self._formats[format_name], TableFormat):
            options.append(f"--columns={schema.format_columns()}")
            score = ORDER if schema.score is None else schema.score + 1
        if by_evalue or score is not None:
            options += ["--score", "evalue" if by_evalue else str(score)]
        direction = "--lower-is-better" if by_evalue or schema.lower_is_better else "--higher-is-better"
        return shlex.join([*options, "--evalues" if self._options.evalues else direction])

    def _read_frame(self, frame: Frame) -> Iterator[ParseTask]:
        """Infer the schema of a data frame, and yield a task for each slice of its rows."""
        if self._options.format not in (None, "foldseek-tm"):
            raise FoldbenchError(f"`format` is for text files. Leave it out for {frame.source}, and set `score`")
        if frame.row_count:
            rows = frame.sample_rows(_SAMPLE_ROWS)
            with prefix_errors(frame.source):
                schema = inference.infer_frame_schema(frame.names, rows, self._options, self._ids)
                self._register_schema(schema)
            for start in range(0, frame.row_count, BATCH_ROWS):
                yield partial(parse_frame, schema, frame, slice(start, start + BATCH_ROWS))

    def _read_file(self, path: Path) -> Iterator[ParseTask]:
        """Infer the schema of a text file, add its rows to the pending batches, and yield the full ones."""
        segments = read_segments(path)
        for head in segments:  # leading segments without rows are skipped
            with prefix_errors(str(path)):
                schema, sample = self._infer_schema(head)
            if schema is None:
                continue
            format = self._formats[schema.format_name or "table"]
            if not isinstance(format, TableFormat | ReportFormat):
                hits = self._call_plugin(format, schema, chain([head], segments), path)
                for rows in batched(hits, BATCH_ROWS, strict=False):
                    yield from self._add_part(schema, (str(path), rows), len(rows) / BATCH_ROWS)
                return
            if isinstance(format, TableFormat):
                schema, parts = self._split_table(schema, sample, head, segments)
            else:
                parts = find_hit_lists(format, chain([head], segments))
            for part in parts:
                yield from self._add_part(schema, part, len(part.data) / BATCH_BYTES)

    def _add_part(self, schema: TableSchema, part: Any, batch_fraction: float) -> Iterator[ParseTask]:
        """Add a segment or some tuples to the pending batch of `schema`, and yield its task once it is full."""
        parts, total = self._pending.pop(schema, ([], 0))
        parts.append(part)
        if total + batch_fraction < 1:
            self._pending[schema] = parts, total + batch_fraction
        else:
            yield self._create_task(schema, parts)

    def _create_task(self, schema: TableSchema, parts: list[Any]) -> ParseTask:
        """Return the task that parses `parts`, which are segments or a plugin's tuples."""
        format = self._formats[schema.format_name or "table"]
        if isinstance(format, ReportFormat):
            return partial(parse_report, format, schema, parts)
        return partial(parse_text if isinstance(format, TableFormat) else parse_tuples, schema, parts)

    def _call_plugin(
        self, format: Format, schema: TableSchema, segments: Iterable[Segment], path: Path
    ) -> Iterator[Any]:
        """Yield the tuples that a plugin's `format` reads from the file at `path`."""
        assert format.read
        keywords = {} if self._options.score is None else {"score": schema.ranked_by}
        try:
            yield from format.read(decode_lines(segment.data for segment in segments), **keywords)
        except ValueError as error:
            raise FoldbenchError(f"{path} can't be read as {format.name}: {error}") from None

    def _infer_schema(self, head: Segment) -> tuple[TableSchema | None, TableSample | None]:
        """Return the file's schema, or None if `head` has no rows. The sample is None if `head` starts with a row.

        Inference takes milliseconds, so a directory with a file for each query reuses a confirmed schema.
        """
        name = strip_compression_suffix(head.path).name.lower()
        stated = self._options.format or next((key for end, key in self._endings if name.endswith(end)), None)
        if stated and not isinstance(self._formats[stated], TableFormat):
            return self._get_format_schema(stated), None
        shape = self._get_first_row_shape(head)
        if shape in self._schemas_by_shape:
            return self._schemas_by_shape[shape], None
        if shape is None and self._file_counts.total() >= _CONFIRMED_FILE_COUNT:
            with suppress(FoldbenchError):
                schema, sample = self._infer_from_sample(head, 2)
                if schema and self._file_counts[schema] >= _CONFIRMED_FILE_COUNT:
                    return schema, sample
        schema, sample = self._infer_from_sample(head, _SAMPLE_ROWS)
        if schema:
            self._register_schema(schema)
            self._file_counts[schema] += 1
            if (
                shape
                and schema.query is not None
                and self._file_counts[schema] >= _CONFIRMED_FILE_COUNT
                and not schema.header
            ):
                self._schemas_by_shape[shape] = schema
        return schema, sample

    def _get_format_schema(self, format_name: str) -> TableSchema:
        """Return the schema of a report format or a plugin's format, which is the same for all files."""
        if format_name not in self._format_schemas:
            schema = inference.create_format_schema(self._formats[format_name], self._options)
            self._register_schema(schema)
            self._format_schemas[format_name] = schema
        return self._format_schemas[format_name]

    def _get_first_row_shape(self, head: Segment) -> tuple[str, bytes] | None:
        """For a file that starts with two known ids, return its suffix and the punctuation of the rest of that row."""
        row = _TWO_CELLS_AND_REST.match(head.data)
        if row and all(cell.decode(errors="replace") in self._ids.positions for cell in row.group(1, 2)):
            return head.path.suffix, row[3].translate(None, _ALPHANUMERIC)
        return None

    def _infer_from_sample(self, head: Segment, size: int) -> tuple[TableSchema | None, TableSample]:
        """Return the schema that the first `size` rows of `head` give, or None without rows, and the sample."""
        # PSI-BLAST's remark is no row, and in a short file it would outvote the separator.
        lines = (
            "" if line.startswith(psiblast.CONVERGED) else line.decode(errors="replace").rstrip("\r\n")
            for line in io.BytesIO(b"" if head.data.isspace() else head.data)
        )
        sample = inference.sample_hit_table(lines, self._ids, size)
        if not sample.lines:
            return None, sample
        format = self._formats[self._options.format or self._detect_format(sample)]
        if isinstance(format, TableFormat):
            query = _get_query(head, self._ids)
            return inference.infer_text_schema(sample, format, self._options, self._ids, query), sample
        return self._get_format_schema(format.name), sample

    def _detect_format(self, sample: TableSample) -> str:
        """Return the name of the last registered format that recognises `sample`, or else "table"."""
        for name, format in reversed(list(self._formats.items())):
            pattern = format.comment_pattern if isinstance(format, BuiltInFormat) else None
            has_comment = pattern and any(re.match(pattern, comment) for comment in sample.comments)
            if has_comment or (format.recognise and format.recognise(sample.lines)):
                return name
        return "table"

    def _register_schema(self, schema: TableSchema) -> None:
        """Raise unless the source is ranked like the first."""
        first = self.schema = self.schema or schema
        if (schema.ranked_by, schema.lower_is_better) != (first.ranked_by, first.lower_is_better):
            raise FoldbenchError(
                f"ranks by {schema.ranked_by}, and earlier files by {first.ranked_by}. "
                "Give one kind of table, or a `score` that all of them have"
            )

    def _detect_rounds(self, head: Segment, sample: TableSample | None, schema: TableSchema) -> bool:
        """Return whether a file has PSI-BLAST's rounds. Without `format`, raise if only some files show that."""
        has_rounds = self._options.format == "psiblast" or psiblast.has_marker(head.data)
        paths = self._paths_by_has_rounds
        paths.setdefault(has_rounds, head.path)
        if self._options.format is None and len(paths) == 2:
            raise FoldbenchError(
                f"{paths[True]} is PSI-BLAST's output, and {paths[False]} has no marker of it. If PSI-BLAST wrote "
                'all the files, set format="psiblast" (--format psiblast); if not, format="blast"'
            )
        if self._options.format is None and sample and not has_rounds:
            with prefix_errors(str(head.path)):
                psiblast.validate_single_round(sample, schema)
        return has_rounds

    def _split_table(
        self, schema: TableSchema, sample: TableSample | None, head: Segment, rest: Iterable[Segment]
    ) -> tuple[TableSchema, Iterator[Segment]]:
        """Return the segments of a table's rows, and the schema to parse them with."""
        has_rounds = self._detect_rounds(head, sample, schema)
        has_round_comments = has_rounds and b"\n" + psiblast.ROUND_PREFIX in head.data
        if sample and not schema.has_description:
            start = sum(map(len, islice(io.BytesIO(head.data), sample.data_line_offset)))
            head = head._replace(line_offset=head.line_offset + sample.data_line_offset, data=head.data[start:])
        segments = validate_segments(chain([head], rest), schema, sample, self._options.assume_complete)
        if schema.query is None:
            query = _get_query(head, self._ids)
            return schema, (segment._replace(query=query) for segment in segments)
        if not has_rounds:
            return schema, segments
        segments = map(comment_out_remarks, segments)
        if has_round_comments:
            return schema, select_last_commented_rounds(segments)
        return replace(schema, has_rounds=True), align_to_queries(segments, schema)


def _list_files(path: Path) -> list[Path]:
    return [file for entry in list_directory(path) for file in _list_files(entry)] if os.path.isdir(path) else [path]


def _get_query(segment: Segment, ids: IdResolver) -> str:
    """Return the id that a file would be named after: its name without the extension, unless that is part of an id."""
    name = strip_compression_suffix(segment.path)
    return name.name if name.name in ids.positions else name.stem
