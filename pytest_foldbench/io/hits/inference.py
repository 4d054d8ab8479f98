"""Inference of a table's schema from its first rows. A rule applies only with evidence; otherwise it raises.

1. Column names: from `columns`, from the header, or from a known layout that the rows match.
2. E-value column: the one named so, unless its values or the format show TM-scores.
3. Id columns: the two that hold the library's ids, or one if the file is named after the query.
4. Score column: the one that `score` or the format selects, or the only candidate.
5. Direction: `lower_is_better`, or else the score's name.

An error here continues a sentence that starts with the table's name.
"""

import re
from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple

from ...core.exceptions import FoldbenchError
from ...core.messages import quote_value
from ..delimited import (
    MISSING_VALUES,
    SPACES,
    Row,
    TableSample,
    detect_decimal_mark,
    is_number,
    normalize_column_name,
    parse_number,
)
from ..ids import IdResolver
from ..text_matrix import is_header_of_ids
from .formats import ReportFormat, TableFormat
from .layouts import BLAST, EvalueEvidence, explain_blast_mismatch, has_alignment_columns
from .schema import GENERATED_NAME, ORDER, TM_HINT, Format, ReadOptions, TableSchema, canonicalize_name, find_column

# These patterns match canonical names.
_ROLE_NAMES = {
    "query": re.compile("query.*"),
    "target": re.compile("(target|subject|hit|template|lookup|neighbou?r).*"),
}
_LOWER_IS_BETTER = re.compile(r"evalue|pvalue|rmsd|rank|order|.*dist(ance)?")
_HIGHER_IS_BETTER = re.compile(r"bits|(aln|q|t)?tmscore|tm[12]|lddt|prob|zscore|.*similarity|aq")
# The columns that BLAST, DIAMOND, MMseqs2, Foldseek and Reseek write: scores, and descriptions of the alignment.
_PROGRAM_SCORES = r"bits|evalue|pvalue|(aln|q|t)tmscore|lddt|prob|rmsd|aq|raw"
_PROGRAM_COLUMNS = re.compile(rf"{_PROGRAM_SCORES}|(?!.*score).*(len|cov|ident|pctid|match|gap|pos|rank).*")
_SCORE_NAMES = re.compile(rf"{_PROGRAM_SCORES}|.*(score|similarity|dist|distance)")
# For a column of US-align's table, the one with the same measure in the reverse direction.
_REVERSE_NAMES = {"tm1": "tm2", "tm2": "tm1", "id1": "id2", "id2": "id1"}
# The name given to a column of row numbers.
_INDEX_NAME = "#"
_ID_SAMPLE_SIZE = 30


class _Columns(NamedTuple):
    """The result of rule 1: a name for each column, and what the source of the names says about the score."""

    names: tuple[str, ...]
    default_score: str | None = None
    is_from_program: bool = False
    # Prepended to the hint of an error about the score column.
    hint: str = ""


def sample_hit_table(lines: Iterable[str], ids: IdResolver, size: int) -> TableSample:
    """Find the separator, the header and the first `size` rows of a hit table."""
    return TableSample(lines, partial(_is_hit_row, ids), _is_header_comment, size)


def infer_text_schema(
    sample: TableSample, format: TableFormat, options: ReadOptions, ids: IdResolver, file_name: str
) -> TableSchema | None:
    """Infer the schema of delimited text. Return None if it has a header and no rows."""
    rows = [line.split() for line in sample.lines] if format.has_description else _get_rows(sample, ids)
    if not rows:
        return None
    if format.has_description:
        columns = _get_layout_columns(rows, format, 0)
        columns = _get_stated_columns(options, len(columns.names)) or columns
    else:
        columns = (
            _get_stated_columns(options, sample.width)
            or _get_header_columns(sample)
            or _get_layout_columns(_trim_rows(sample), format, sample.index_column_count, sample.width)
        )
    if format.default_score:
        columns = columns._replace(default_score=format.default_score)
    schema = replace(
        _select_columns(columns, rows, options, ids, file_name),
        format_name=format.name,
        is_from_program=columns.is_from_program,
        has_description=format.has_description,
    )
    if format.has_description:
        return schema
    if not (options.columns or isinstance(options.score, int)) and _is_header_shifted(sample, schema):
        raise FoldbenchError(f"{sample.describe_header_mismatch()}, or name them all in `columns` (--columns)")
    numbers = (row[index] for row in rows for index in schema.number_columns.values() if index < len(row))
    return replace(
        schema,
        separator=sample.separator,
        header=tuple(sample.header),
        decimal_mark=detect_decimal_mark(numbers),
        is_quoted=_is_quoted(sample, schema),
    )


def infer_frame_schema(
    names: tuple[str, ...], rows: Sequence[Row], options: ReadOptions, ids: IdResolver
) -> TableSchema:
    """Infer the schema of a data frame from its column names and its first rows as text."""
    return _select_columns(_get_stated_columns(options, len(names)) or _Columns(names), rows, options, ids, None)


def create_format_schema(format: Format, options: ReadOptions) -> TableSchema:
    """Return the schema of a report format or a plugin's format, which needs no inference."""
    schema = TableSchema(
        format_name=format.name, ranked_by=f"{format.name}'s own score", lower_is_better=format.lower_is_better
    )
    score = None if options.score is None else canonicalize_name(str(options.score))
    if score is not None:
        if score not in format.scores:
            hint = f", or use one of: {', '.join(format.scores)}" if format.scores else ""
            raise FoldbenchError(f"has format {format.name}, with no score {options.score!r}. Leave `score` out{hint}")
        schema = replace(schema, ranked_by=score, lower_is_better=format.scores[score])
    if options.columns:
        raise FoldbenchError(f"has format {format.name}, whose columns are fixed. Leave `columns` (--columns) out")
    if isinstance(format, ReportFormat):
        names, score = format.names, score or format.default_score
        schema = replace(
            schema,
            names=names,
            query=None,
            target=names.index("target"),
            score=names.index(score),
            evalue=find_column(names, "evalue"),
            is_rank_only=score == "rank",
        )
    return apply_direction_options(schema, options)


def apply_direction_options(schema: TableSchema, options: ReadOptions) -> TableSchema:
    """Apply `lower_is_better` and `evalues`. A score named `evalue` is none if higher is stated to be better."""
    evalue = None if schema.evalue == schema.score else schema.evalue
    if options.evalues and (schema.ranked_by in ("bits", ORDER) or evalue is not None):
        raise FoldbenchError(
            f"is ranked by {schema.ranked_by}, which are no E-values. Leave out evalues=True (--evalues): a column "
            'of E-values counts anyway. To rank by that column, set score="evalue" (--score evalue)'
        )
    lower_is_better = schema.lower_is_better if options.lower_is_better is None else options.lower_is_better
    score_is_evalue = options.evalues or (schema.ranked_by == "evalue" and bool(lower_is_better))
    return replace(schema, evalue=evalue, lower_is_better=lower_is_better, score_is_evalue=score_is_evalue)


def _is_hit_row(ids: IdResolver, lines: Sequence[Row], index: int) -> bool:
    """Return whether a line has a known id, or has numbers in the columns where the last line has them."""
    cells = lines[index]
    filled = [cell for cell in cells if cell]
    if any(cell in ids.positions for cell in filled[:4]):
        return True
    if len(filled) < 2:
        return len(lines[-1]) == 1 and ids.can_resolve(filled[0])
    if any(" " not in cell and ids.can_resolve(cell) for cell in filled[:4]):
        return True
    numeric = [column for column, cell in enumerate(lines[-1]) if is_number(cell)]
    return 2 * sum(is_number(cells[column]) for column in numeric if column < len(cells)) > len(numeric)


def _is_header_comment(cells: Row, is_space_separated: bool) -> bool:
    """Return whether a comment names columns, unlike "query vs target" or a command line with -q and -t."""
    query, target = (find_column(tuple(cells), role) for role in ("query", "target"))
    if query is None or not is_space_separated:
        return query is not None
    return target is not None and abs(query - target) == 1 and not any(cell.startswith("-") for cell in cells)


def _get_rows(sample: TableSample, ids: IdResolver) -> list[Row]:
    """Return the sampled rows, after raising for the kinds of file that are mistaken for hit tables."""
    if sample.lines[0].startswith("BLASTP ") or any(comment.startswith("# HMMER ") for comment in sample.comments):
        raise FoldbenchError("is an alignment report. Write a table, with -outfmt 6 or --tblout")
    rows, header = sample.rows, tuple(sample.header_row)
    if len(rows) > 1 and is_header_of_ids(rows[0], ids) and all(map(is_number, rows[1][1:])):
        raise FoldbenchError("is a matrix of scores. Read it with foldbench.matrix (--format matrix)")
    is_header = header and (sample.separator != SPACES or find_column(header, "query") is not None)
    if not rows and (len(sample.lines) > 2 or not is_header):
        raise FoldbenchError(
            f"is not a hit table: no row has the library's ids or a score, as in {quote_value(sample.lines[0])}. "
            "Each row needs a query, a target and a score"
        )
    return rows


def _trim_rows(sample: TableSample) -> list[Row]:
    """Return the complete rows that have a number, without the index column and DIAMOND's rows for no hit."""
    rows = (row[sample.index_column_count : sample.width] for row in sample.rows if len(row) >= sample.width)
    return [row for row in rows if row[1:2] != ["*"] and any(map(is_number, row))]


def _is_quoted(sample: TableSample, schema: TableSchema) -> bool:
    """Return whether quotes delimit cells. In a program's table, a stray quote would swallow the following rows."""
    id_end = max(schema.query or 0, schema.target) + 1
    lines = (line.split(sample.separator.strip(" ") or None) for line in sample.lines if '"' in line)
    return sample.separator in ",;" or any(cell.startswith('"') for cells in lines for cell in cells[:id_end])


# Rule 1: column names.


def _get_stated_columns(options: ReadOptions, width: int) -> _Columns | None:
    """Return the names in the option `columns`, or None without it."""
    if options.columns and len(options.columns) != width:
        raise FoldbenchError(f"has {width} columns, but `columns` names {len(options.columns)}")
    return _Columns(tuple(options.columns)) if options.columns else None


def _get_header_columns(sample: TableSample) -> _Columns | None:
    """Return the names in the header, or None if there is none or its names are generated, as `V1` is."""
    if all(map(GENERATED_NAME.fullmatch, sample.header)):
        return None
    names = _pad_names(sample.header[sample.index_column_count :], sample.index_column_count, sample.width)
    has_fields_comment = any("Fields:" in comment for comment in sample.comments)
    return _Columns(names, is_from_program=has_fields_comment and not sample.header_row)


def _is_header_shifted(sample: TableSample, schema: TableSchema) -> bool:
    """Return whether the name that selected the score, among several columns, may stand above another one."""
    header = sample.header
    if sample.width <= 3 or not any(
        _get_role(name) or _SCORE_NAMES.fullmatch(canonicalize_name(name)) for name in header
    ):
        return False
    # A short header lacks its last name, or for R its first, if the ids then stand below their names.
    id_names = [schema.names[index] for index in (schema.query, schema.target) if index is not None]
    is_short = len(sample.header_row or header) < sample.width and not sample.index_column_count
    return any(header[sample.width :]) or (is_short and not all(map(_get_role, id_names)))


def _get_layout_columns(rows: Sequence[Row], format: TableFormat, start: int, width: int | None = None) -> _Columns:
    """Name the columns from `start` to `width`. Without a matching layout, all names are empty."""
    layout = next((layout for layout in format.layouts if rows and layout.matches(rows)), None)
    if layout is None and (layout := format.default_layout):
        if width and len(layout.names) > width - start:
            raise FoldbenchError(
                f"has {width} columns, and format {format.name} has {len(layout.names)}. Check `format` (--format)"
            )
        if rows and (contradiction := layout.find_contradiction(rows)):
            raise FoldbenchError(contradiction)
    if layout is None:
        hint = explain_blast_mismatch(rows) if has_alignment_columns(rows) else ""
        return _Columns(_pad_names((), start, width), hint=hint)
    default_score = "tmscore" if "tmscore" in layout.names else None
    return _Columns(_pad_names(layout.names, start, width), default_score, is_from_program=True)


def _pad_names(names: Sequence[str], start: int, width: int | None) -> tuple[str, ...]:
    return (*[_INDEX_NAME] * start, *names, *[""] * (width or 0))[:width]


# Rules 2 to 5.


def _select_columns(
    columns: _Columns, rows: Sequence[Row], options: ReadOptions, ids: IdResolver, file_name: str | None
) -> TableSchema:
    """Apply rules 2 to 5 to the named `columns` and the sampled `rows`."""
    rows = [row for row in rows if len(row) >= len(columns.names)]
    if _has_tm_scores_as_evalues(columns, rows, options):
        names = tuple("tmscore" if canonicalize_name(name) == "evalue" else name for name in columns.names)
        columns = columns._replace(names=names, default_score="tmscore")
    names = columns.names
    query, target = _select_id_columns(names, rows[:_ID_SAMPLE_SIZE], options, ids, file_name)
    others = [index for index, name in enumerate(names) if index not in (query, target) and name != _INDEX_NAME]
    score = _select_score_column(columns, rows, others, options.score)

    ranked_by = ORDER if score is None else canonicalize_name(names[score]) or f"column {score + 1}"
    lower_is_better = None
    if _LOWER_IS_BETTER.fullmatch(ranked_by) and (ranked_by != ORDER or score is None):
        lower_is_better = True
    elif _HIGHER_IS_BETTER.fullmatch(ranked_by) or (ranked_by == "score" and columns.is_from_program):
        lower_is_better = False
    schema = TableSchema(
        names=names,
        query=query,
        target=target,
        score=score,
        evalue=find_column(names, "evalue"),
        reverse_score=_find_reverse_score(names, score),
        ranked_by=ranked_by,
        lower_is_better=lower_is_better,
        is_rank_only=score is None,
    )
    if {query, target} & {schema.evalue, schema.reverse_score} - {None}:
        raise FoldbenchError("has fewer than two columns of ids. It needs a query, a target and a score")
    return apply_direction_options(schema, options)


def _has_tm_scores_as_evalues(columns: _Columns, rows: Sequence[Row], options: ReadOptions) -> bool:
    """Return whether the column named `evalue` holds TM-scores, as in Foldseek's TM-align mode."""
    names = columns.names
    query, target, evalue, bits = (find_column(names, name) for name in ("query", "target", "evalue", "bits"))
    if evalue is None or options.format == "foldseek-tm":
        return evalue is not None
    tm_scores = (index for index, name in enumerate(names) if canonicalize_name(name).endswith("tmscore"))
    other = next(tm_scores, None) if bits is None else bits
    is_tested = columns.is_from_program and names[: len(BLAST.names)] == BLAST.names
    if query is None or target is None or other is None or is_tested:
        return False
    evidence = EvalueEvidence(rows, query=query, target=target, evalue=evalue, bits=other)
    if evidence.are_correlated() and not evidence.can_be_tm_scores():
        renamed = TableSchema(names=names, query=query, target=target).format_columns(evalue_name="-")
        raise FoldbenchError(
            f"has a column {names[evalue]!r} that rises with {names[other]!r}, so it holds no E-values. "
            f'To ignore it, set columns="{renamed}" (--columns); {TM_HINT}'
        )
    return evidence.are_correlated() or (other == bits and evidence.are_tm_scores())


def _get_role(name: str) -> str | None:
    """Return "query" or "target" if an id column with this name is one of the two."""
    return next((role for role, pattern in _ROLE_NAMES.items() if pattern.fullmatch(canonicalize_name(name))), None)


class _IdEvidence(NamedTuple):
    """The evidence that a column holds ids, strongest first. Lengths and counts can equal numeric ids."""

    has_known_ids: bool
    has_id_name: bool
    has_role_prefix: bool
    is_text: bool
    lacks_score_name: bool
    # False if an earlier column has the same cells, as when a program prints an id twice.
    is_distinct: bool


def _select_id_columns(
    names: tuple[str, ...], rows: Sequence[Row], options: ReadOptions, ids: IdResolver, file_name: str | None
) -> tuple[int | None, int]:
    """Return the query and target columns. Their names, or else their order, say which is the query."""
    cells = {index: [row[index] for row in rows] for index, name in enumerate(names) if name != _INDEX_NAME}
    named_query = find_column(names, "query")
    named_target = find_column(names, "target" if find_column(names, "target") is not None else "targets")
    evidence = {}
    for index, column in cells.items():
        is_text = not all(map(is_number, column))
        evidence[index] = _IdEvidence(
            has_known_ids=any(map(ids.can_resolve, column)) if is_text else set(column) <= ids.positions.keys(),
            has_id_name=index in (named_query, named_target),
            has_role_prefix=_get_role(names[index]) is not None,
            is_text=is_text,
            lacks_score_name=not any(
                p.fullmatch(canonicalize_name(names[index])) for p in (_SCORE_NAMES, _LOWER_IS_BETTER)
            ),
            is_distinct=all(column != cells[other] for other in cells if other < index),
        )
    first, *rest = sorted(evidence, key=evidence.__getitem__, reverse=True)

    has_second_id = bool(rest) and (evidence[rest[0]].has_known_ids or _get_role(names[rest[0]]) == "query")
    if file_name and named_query is None and not has_second_id:
        has_other_text = bool(rest) and evidence[rest[0]].is_text
        if _is_list_of_targets(cells[first], has_other_text, options, ids, file_name):
            return None, first
    if options.columns and (named_query is None or named_target is None):
        raise FoldbenchError("needs a `query` and a `target` among its `columns`")
    if not rest:
        raise FoldbenchError("is not a hit table: it has one column. It needs a query, a target and a score")

    second = rest[0]
    tied = [index for index in cells if evidence[index] >= evidence[second]]
    # Without a header, numeric ids are taken to precede the counts that look like them.
    is_ambiguous = evidence[second].is_text or not GENERATED_NAME.fullmatch(names[second])
    if len(tied) > 2 and evidence[second].has_known_ids and evidence[second].is_distinct and is_ambiguous:
        listed = ", ".join(str(index + 1) for index in tied)
        raise FoldbenchError(f"has ids in columns {listed}. Name the query and the target in `columns` (--columns)")
    left, right = sorted([first, second])
    left_role, right_role = _get_role(names[left]), _get_role(names[right])
    is_target_first = left_role == "target" or (right_role == "query" and left_role != "query")
    return (right, left) if is_target_first else (left, right)


def _is_list_of_targets(
    cells: Row, has_other_text: bool, options: ReadOptions, ids: IdResolver, file_name: str
) -> bool:
    """Return whether the only id column holds targets. The alternative is a query whose targets are all external."""
    if len(cells) > 1 and len(set(cells)) == 1:
        return False
    if options.score == ORDER:
        return True
    if not ids.can_resolve(file_name):
        return False
    return not (has_other_text and set(map(ids.find_position, cells)) == {ids.find_position(file_name)})


def _select_score_column(
    columns: _Columns, rows: Sequence[Row], others: list[int], score: int | str | None
) -> int | None:
    """Return one of the columns `others`, or None for `score="order"`."""
    names = columns.names
    if score is not None:
        name = "tmscore" if columns.default_score == "tmscore" and canonicalize_name(str(score)) == "evalue" else score
        index = name - 1 if isinstance(name, int) else find_column(names, canonicalize_name(name))
        if index in others or (index is None and score == ORDER):
            return index
    cells = (row[index] for row in rows for index in others)
    if not others or (rows and not any(is_number(cell) or cell.lower() in MISSING_VALUES for cell in cells)):
        raise FoldbenchError(
            'has no score column. If each query\'s hits are listed best first, set score="order" (--score order); '
            "otherwise write the table again with a bit score or E-value"
        )
    if score is not None:
        problem = f"has no score column {quote_value(score)}"
    elif columns.default_score and (index := find_column(names, columns.default_score)) is not None:
        return index
    elif len(candidates := others if len(others) == 1 else _find_score_candidates(columns, rows, others)) == 1:
        return candidates[0]
    elif candidates:
        problem, others = "has several columns that could be its score", candidates
    elif any(names[index] for index in others):
        problem = "has no column known as a score"
    else:
        problem = "has no header and no known layout"
    choices = [f"{index + 1} ({names[index]})" if names[index] else str(index + 1) for index in others]
    listed = ", ".join(choices[:20]) + (", ... (for a matrix, use foldbench.matrix)" if choices[20:] else "")
    raise FoldbenchError(
        f"{problem}. {columns.hint}Set `score` (--score) to one of: {listed}; or name all its `columns` (--columns)"
    )


def _find_score_candidates(columns: _Columns, rows: Sequence[Row], others: list[int]) -> list[int]:
    """Return the columns that could be the method's score. Of a known program's columns, only one is a candidate."""
    names = tuple(map(canonicalize_name, columns.names))
    scores = [index for index in others if _SCORE_NAMES.fullmatch(names[index])]
    if "score" in names:  # beside a score, a bare `e` could be anything
        scores = [index for index in scores if columns.names[index].lower() != "e"]
    standard = [index for name in ("bits", "evalue", "pvalue") for index in scores if names[index] == name]
    if not standard:
        return scores
    is_blast = columns.is_from_program or "qseqid" in columns.names

    def is_custom_score(index: int) -> bool:
        if _PROGRAM_COLUMNS.fullmatch(names[index]) or (is_blast and names[index] == "score"):  # BLAST's raw score
            return False
        return index in scores or bool(names[index] and any(parse_number(row[index]) % 1 > 0 for row in rows))

    return sorted([standard[0], *filter(is_custom_score, others)])


def _find_reverse_score(names: tuple[str, ...], score: int | None) -> int | None:
    """Return the column with the score of the reverse direction, if the table is US-align's."""
    normalized = list(map(normalize_column_name, names))
    if score is None or not {"tm1", "tm2", "pdbchain1"} <= set(normalized):
        return None
    reverse_name = _REVERSE_NAMES.get(normalized[score])
    return normalized.index(reverse_name) if reverse_name in normalized else score
