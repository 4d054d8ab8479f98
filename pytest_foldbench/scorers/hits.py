"""`hits`: a table of the pairs that a method reports."""

import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from ..core.arrays import Array
from ..core.exceptions import FoldbenchError, validate_name
from ..core.messages import quote_value
from ..io.hits.schema import TM_HINT, ReadOptions, TableSchema, canonicalize_name
from ..io.ids import IdResolver
from ..ranking.blocks import SparseBlock
from .base import ScoreChecks, Scorer, ScoreRequest, ScoreSource, resolve_direction, split_by_hit_count, validate_flag

if TYPE_CHECKING:
    from ..io.hits.id_index import IdMapping
    from ..io.hits.table import HitTable, HitTableBuilder

UNKNOWN_POLICIES = ("error", "skip", "wrong")


def hits(
    source: Any,
    format: str | None = None,
    score: int | str | None = None,
    unknown: str = "error",
    symmetric: bool | None = None,
    *,
    columns: Sequence[str] | str | None = None,
    lower_is_better: bool | None = None,
    evalues: bool = False,
    assume_complete: bool = False,
) -> Scorer:
    """Score a method by the table of hits that it reports.

    The best row of a pair counts, and a pair without a row ranks below every reported one.

    Parameters
    ----------
    source : path, list of paths, data frame or iterable
        A text or Parquet file, a directory of them, a polars or pandas data frame, or rows of
        `(query, target, score)`. Named tuples are read by their fields.
    format : str, optional
        The name of the files' format, if it isn't detected.
    score : str or int, optional
        The column to rank by: its name, or its number from 1. `"order"` ranks each query's rows as listed.
    unknown : {"error", "skip", "wrong"}
        What to do with an id outside the library: raise, skip the row, or count the target as wrong.
    symmetric : bool, optional
        True takes each row for both directions.
    columns : str or sequence of str, optional
        A name for each column, such as `"target,query,bits"`, in place of any that the table has.
    lower_is_better : bool, optional
        The direction of the scores. Unless it is stated, it is checked against the labels.
    evalues : bool
        True says that the scores are E-values, so lower is better and the E-value metrics apply.
    assume_complete : bool
        True turns off the checks for a truncated file, for a writer that omits the closing line, as pyhmmer does.

    Returns
    -------
    Scorer
        For a method to return, or for `evaluate`.

    Examples
    --------
    >>> import pytest_foldbench as foldbench
    >>> library = foldbench.Library("toy", ["x", "y", "z"], ["globin", "globin", "barrel"])
    >>> rows = [("x", "y", 9.5), ("x", "z", 1.0), ("y", "x", 8.0)]
    >>> foldbench.evaluate(foldbench.hits(rows), library).metrics["top_hits"]
    2
    """
    options = TableOptions(
        format=format,
        score=score,
        unknown=unknown,
        symmetric=symmetric,
        columns=columns,
        lower_is_better=lower_is_better,
        evalues=evalues,
        assume_complete=assume_complete,
    )
    if isinstance(source, str | os.PathLike):
        return HitTableScorer([source], options)
    if hasattr(source, "itertuples") or hasattr(source, "collect_schema"):  # pandas or polars
        return HitTableScorer(source, options)
    if not isinstance(source, Iterable) or isinstance(source, Mapping):
        raise FoldbenchError(f"hits needs a path or (query, target, score) rows, not {quote_value(source)}")
    rows = list(source)  # a scorer can be used more than once
    field_names = getattr(rows[0], "_fields", ()) if rows else ()
    has_id_fields = {"query", "target"} <= set(map(canonicalize_name, field_names))
    return HitTableScorer(rows, options, field_names if has_id_fields else None)


@dataclass(kw_only=True)
class TableOptions(ReadOptions):
    """The parameters of `hits` other than its source, validated."""

    unknown: str = "error"
    symmetric: bool | None = None

    def __post_init__(self) -> None:
        validate_name("value of `unknown`:", self.unknown, UNKNOWN_POLICIES)
        if isinstance(self.score, bool) or not isinstance(self.score, int | str | None):
            raise FoldbenchError(f"`score` must be a column's name or its number from 1, got {quote_value(self.score)}")
        validate_flag("symmetric", self.symmetric)
        validate_flag("assume_complete", self.assume_complete)
        self.lower_is_better = resolve_direction(self.lower_is_better, self.evalues)
        if isinstance(self.columns, str):
            self.columns = self.columns.replace(",", " ").split()
        if isinstance(self.score, str) and self.score.isdecimal():
            self.score = int(self.score)


@dataclass
class HitTableScorer(Scorer):
    """What `hits` returns. `command` uses it to read a program's output."""

    # A list of paths, a list of rows, or a data frame.
    source: Any
    options: TableOptions
    # The fields of the rows, if they are named tuples.
    field_names: Sequence[str] | None = None

    def create_source(self, request: ScoreRequest, aliases: Mapping[str, int] | None = None) -> ScoreSource:
        """Read the table. `aliases` maps the ids that a program was given to library positions."""
        # These import polars, which other scorers don't need.
        from ..io.hits.id_index import IdIndex
        from ..io.hits.reader import HitReader
        from ..io.hits.table import HitTableBuilder

        library, options, source = request.library, self.options, self.source
        resolver = IdResolver({**library.positions, **aliases} if aliases else library.positions)
        reader = HitReader(request.registry.formats, resolver, options)
        if isinstance(source, list) and source and all(isinstance(path, str | os.PathLike) for path in source):
            name = str(source[0]) + (f" (with {len(source) - 1:,} more)" if len(source) > 1 else "")
            tasks = reader.read_paths(list(map(Path, source)))
        else:
            name = "the list of hits" if isinstance(source, list) else "the data frame"
            tasks = reader.read_table(name, source, self.field_names)
        builder = HitTableBuilder(
            library,
            IdIndex(library.ids, resolver),
            unknown=options.unknown,
            symmetric=options.symmetric,
            keep_evalues=request.pools_queries and options.score is None,
        )
        table = builder.build_table(tasks, min(request.thread_count, 3))
        schema = reader.schema or TableSchema()
        if table is None and aliases and len(request.queries) == 1 and not builder.mapping.external_ids:
            # A program may find nothing for the one query whose hits are to be listed.
            block = SparseBlock(request.queries, np.full((1, 1), -np.inf), request.queries[None])
            return ScoreSource([request.queries], lambda _: [block], schema.lower_is_better)
        table = self._validate_table(name, table, schema, builder, request)

        notes = _format_cap_notes(table.lengths - table.duplicate_counts, len(library.target_positions))
        if not aliases or options.unknown != "error":  # aliases are ours, and of no interest to the user
            notes += _format_id_notes(builder.mapping)
        if reader.has_rounds:
            notes.append("of PSI-BLAST's rounds, only each query's last was read")
        counts = builder.row_counts
        source = ScoreSource(
            split_by_hit_count(request.queries, table.lengths[request.queries]),
            lambda queries: [table.get_block(queries)],
            schema.lower_is_better,
            has_evalues=schema.score_is_evalue or table.evalues is not None,
            is_rank_only=schema.is_rank_only,
            external_ids=builder.mapping.external_ids if options.unknown == "wrong" else (),
            facts={
                "rows_read": counts["read"],
                "rows_repeated": int(table.duplicate_counts.sum()) // (2 if builder.is_bidirectional else 1),
                "rows_skipped": counts["read"] - counts["used"],
                "ranked_by": schema.ranked_by,
                "read_as": reader.format_options(),
            },
            notes=notes,
            checks=_create_checks(
                schema.ranked_by, options.lower_is_better is None and schema.lower_is_better is not None
            ),
        )
        if not table.has_evalue_scores:
            return source
        # Unlike bit scores, E-values are comparable between queries.
        return replace(
            source,
            score_batch=lambda queries: [table.get_block(queries, by_evalue=True)],
            lower_is_better=True,
            is_rank_only=False,
            facts=source.facts | {"ranked_by": "evalue", "read_as": reader.format_options(by_evalue=True)},
            unpooled=source if request.needs_unpooled else None,
            checks=_create_checks("evalue", is_direction_inferred=True),
        )

    def _validate_table(
        self, name: str, table: HitTable | None, schema: TableSchema, builder: HitTableBuilder, request: ScoreRequest
    ) -> HitTable:
        """Raise for the errors that only the whole table shows."""
        options, library_name, mapping = self.options, request.library.name, builder.mapping
        if mapping.conflicts and options.unknown == "error":
            one, other = map(quote_value, min(mapping.conflicts.items()))
            raise FoldbenchError(
                f"{name} has both {one} and {other}, which can't be one domain of {library_name}. If such ids are "
                'decoys, set `unknown` (--unknown) to "wrong" or "skip"; if not, spell them alike'
            )
        set_swapped_columns = f'set columns="{schema.format_columns(swap_ids=True)}" (--columns)'
        if builder.has_swapped_ids() and not options.columns:
            hint = "exchange the search's queries and targets" if schema.query is None else set_swapped_columns
            raise FoldbenchError(
                f"{name} has query and target swapped: its targets are the queries of {library_name}. "
                f"To fix that, {hint}; if a row stands for both directions, set symmetric=True (--symmetric)"
            )
        if table is None:
            example = f" It has ids such as {quote_value(min(mapping.external_ids))}." if mapping.external_ids else ""
            raise FoldbenchError(
                f"{name} holds no hit between two domains of {library_name}.{example} "
                "Check that the search ran, on this library"
            )
        if request.pools_queries and schema.is_rank_only and not table.has_evalue_scores:
            raise FoldbenchError(
                f"{name} only ranks each query's hits, and SEPQ pools the scores of all queries. "
                "Rank by a column of scores (--score), or use another protocol"
            )
        if schema.query is not None and builder.is_grouped_by_target():
            query, target = schema.query + 1, schema.target + 1
            raise FoldbenchError(
                f"{name} has no header, and its rows are grouped by column {target}, not by column {query}. If column "
                f'{target} is the query, {set_swapped_columns}; if not, set columns="{schema.format_columns()}"'
            )
        if options.symmetric is None and not builder.is_bidirectional and builder.is_triangular(table):
            raise FoldbenchError(
                f"{name} holds no pair in both directions. If it is one triangle of a symmetric table, "
                "set symmetric=True (--symmetric); if not, symmetric=False (--no-symmetric)"
            )
        return table


def _create_checks(ranked_by: str, is_direction_inferred: bool) -> ScoreChecks:
    """Return the settings of the direction check for a table that is ranked by the column `ranked_by`."""
    return ScoreChecks(
        has_hits=True,
        direction_reason=f"it is ranked by {ranked_by}" if is_direction_inferred else None,
        direction_hint=TM_HINT if ranked_by == "evalue" else None,
    )


def _format_id_notes(mapping: IdMapping) -> list[str]:
    """Return notes on the ids that were stripped of decorations, or were kept apart from a domain."""
    notes = []
    if mapping.stripped:
        written, id = min(mapping.stripped.items())
        subject = "1 id was" if len(mapping.stripped) == 1 else f"{len(mapping.stripped):,} ids were"
        notes.append(f"{subject} stripped of decorations, such as {written} to {id}")
    if mapping.conflicts:
        one, other = min(mapping.conflicts.items())
        notes.append(f"ids such as {one} were taken as unknown, since the table also has {other}")
    return notes


def _format_cap_notes(hit_counts: Array, target_count: int) -> list[str]:
    """Return a note if far more queries have the maximum number of hits than one hit fewer."""
    maximum = int(hit_counts.max())
    capped_count = int((hit_counts == maximum).sum())
    if 2 <= maximum < target_count - 1 and capped_count >= max(5, 3 * int((hit_counts == maximum - 1).sum())):
        return [f"{capped_count:,} queries stop at exactly {maximum:,} hits: the program may have a cap on hits"]
    return []
