"""The hit table in memory: rows validated, matched to a library and grouped by query. Memory is linear in the rows."""

from collections import Counter
from collections.abc import Iterable
from concurrent.futures import Executor, ThreadPoolExecutor
from functools import partial

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from ...core import input_limits
from ...core.arrays import (
    BLOCK_CELLS,
    Array,
    compute_offsets,
    concatenate_ranges,
    reduce_runs,
    split_by_total,
    take_ranges,
)
from ...core.exceptions import FoldbenchError
from ...core.library import Library
from ...core.messages import quote_value
from ...ranking.blocks import SparseBlock, compute_evalue_levels, is_padding
from .id_index import NO_HIT, IdIndex
from .parsing import HitBatch
from .reader import ParseTask

# The number of rows that are processed at a time, to stay in the CPU cache.
_SPAN_ROWS = BLOCK_CELLS // 16
# With fewer pairs, a table can lack the reverse of every pair by chance.
_MIN_TRIANGLE_PAIRS = 100
_MAX_REVERSE_SAMPLE = 100_000
# The rows to reserve at once for a large table, since growing an array copies it.
_MIN_LARGE_CAPACITY = 1 << 24


class _ColumnStore:
    """Named arrays whose first `size` elements are rows. Spare capacity is never touched, so it takes no memory."""

    def __init__(self) -> None:
        self.arrays: dict[str, Array] = {}
        self.size = 0

    def append_rows(self, columns: dict[str, Array]) -> None:
        """Append rows, promoting dtypes as needed. A column that some rows lack is dropped."""
        start, end = self.size, self.size + len(columns["target"])
        capacity = max(2 * end, _MIN_LARGE_CAPACITY if end > _SPAN_ROWS else 0)
        previous = self.arrays if start else {name: np.empty(0, values.dtype) for name, values in columns.items()}
        self.arrays = {}
        for name in previous.keys() & columns.keys():
            array = previous.pop(name)
            dtype = np.result_type(array, columns[name])
            if end > len(array) or dtype != array.dtype:
                rows, array = array[:start], np.empty(capacity, dtype)
                array[:start] = rows
            array[start:end] = columns[name]
            self.arrays[name] = array
        self.size = end

    def get_rows(self, rows: slice = slice(None)) -> dict[str, Array]:
        return {name: array[: self.size][rows] for name, array in self.arrays.items()}


class HitTable:
    """The rows of query `q` are `starts[q] : starts[q] + lengths[q]`. Higher scores are better."""

    def __init__(self, store: _ColumnStore, domain_count: int, lower_is_better: bool | None, pool: Executor) -> None:
        """Take over `store`. Without a column `score`, the row order is the score, in the given direction."""
        queries, run_lengths = _group_rows(store, domain_count, pool)
        run_starts = compute_offsets(run_lengths)
        self.starts, self.lengths, self.duplicate_counts = np.zeros((3, domain_count), np.intp)
        self.starts[queries], self.lengths[queries] = run_starts, run_lengths
        if "score" not in store.arrays:
            ranks = np.arange(1.0, store.size + 1) - np.repeat(run_starts, run_lengths)
            store.arrays["score"] = -ranks if lower_is_better else ranks
        self._size = store.size
        # Padding, so that every row of a block is a window of full width.
        store.append_rows({name: np.zeros(run_lengths.max(), array.dtype) for name, array in store.arrays.items()})
        self.targets, self.scores = store.arrays["target"], store.arrays["score"]
        # E-values as floats if they may become the score, and otherwise as uint8 levels.
        self.evalues = store.arrays.get("evalue")
        spans = split_by_total(run_lengths, _SPAN_ROWS)
        counts = pool.map(lambda span: self._merge_duplicates(run_starts[span.start], run_lengths[span]), spans)
        self.duplicate_counts[queries] = np.concatenate(list(counts))

    @property
    def has_evalue_scores(self) -> bool:
        """Whether `get_block` can rank by E-value."""
        if self.evalues is None or self.evalues.dtype == np.uint8:
            return False
        return not np.isnan(self.evalues[: self._size]).all()

    def get_block(self, queries: Array, by_evalue: bool = False) -> SparseBlock:
        """Return the hits of `queries` as arrays of shape (queries, most hits), with -inf scores as padding."""
        lengths = self.lengths[queries]
        width = int(lengths.max(initial=1))

        def gather_rows(values: Array) -> Array:
            return sliding_window_view(values, width)[self.starts[queries]]

        scores = gather_rows(self.scores)
        if lengths.min() < width:
            scores[np.arange(width) >= lengths[:, None]] = -np.inf
        levels = None if self.evalues is None else gather_rows(self.evalues)
        if levels is not None and levels.dtype != np.uint8:
            if by_evalue:  # a hit without an E-value ranks last
                scores = np.where(scores == -np.inf, -np.inf, np.fmax(-levels, np.finfo(levels.dtype).min))
            levels = compute_evalue_levels(levels)
        return SparseBlock(queries, scores, gather_rows(self.targets).astype(np.intp), levels)

    def contains_any(self, queries: Array, targets: Array) -> bool:
        """Return whether the table has one of the pairs `(queries[i], targets[i])`."""
        order = np.argsort(queries)
        distinct, firsts = np.unique(queries[order], return_index=True)
        return any(
            np.isin(expected, self.targets[self.starts[query] :][: self.lengths[query]]).any()
            for query, expected in zip(distinct.tolist(), np.split(targets[order], firsts[1:]), strict=True)
        )

    def is_triangular(self, is_target: Array) -> bool:
        """Return whether no pair occurs in both directions, although many could."""
        is_reversible, size = (self.lengths > 0) & is_target, 256
        # Test ever larger corners of the table. An ordinary table has such a pair in the first.
        while True:
            size = min(size, len(self.lengths))
            targets = take_ranges(self.targets, self.starts[:size], self.lengths[:size])
            queries = np.repeat(np.arange(size, dtype=np.int32), self.lengths[:size])
            rows = np.flatnonzero((targets < size) & (targets != queries))
            queries, targets = queries[rows].astype(np.int64), targets[rows].astype(np.int64)
            # The two directions of a pair differ only in the lowest bit.
            keys = (np.minimum(queries, targets) * size + np.maximum(queries, targets)) * 2 + (queries < targets)
            keys.sort()
            if ((keys[1:] ^ keys[:-1]) == 1).any():
                return False
            if size == len(self.lengths):
                return int((is_reversible[queries] & is_reversible[targets]).sum()) >= _MIN_TRIANGLE_PAIRS
            size *= 4

    def _merge_duplicates(self, start: int, lengths: Array) -> Array:
        """Give one row of each pair its best score and E-value, and the others -inf. Return their count per query."""
        rows = slice(start, start + lengths.sum())
        targets, scores = self.targets[rows], self.scores[rows]
        stride = int(targets.max()) + 1
        keys = np.repeat(
            np.arange(len(lengths), dtype=np.min_scalar_type(len(lengths) * stride + 2**16)) * stride, lengths
        )
        keys += targets
        sorted_keys = np.sort(keys)
        is_duplicate = np.append(False, sorted_keys[1:] == sorted_keys[:-1])
        if not is_duplicate.any():
            return np.zeros(len(lengths), np.intp)
        order, firsts = np.argsort(keys), np.flatnonzero(~is_duplicate)
        best_scores = np.maximum.reduceat(scores[order], firsts)
        scores[:] = -np.inf
        scores[order[firsts]] = best_scores
        if self.evalues is not None:
            self.evalues[rows][order[firsts]] = np.fmin.reduceat(self.evalues[rows][order], firsts)
        return reduce_runs(np.add, is_duplicate, lengths, 0, np.intp)


def _group_rows(store: _ColumnStore, domain_count: int, pool: Executor) -> tuple[Array, Array]:
    """Make each query's rows consecutive, in their order, and remove the column `query`.

    Return the queries in the order of their runs, and the runs' lengths.
    """
    row_queries = store.arrays.pop("query")[: store.size]
    if np.count_nonzero(row_queries[1:] != row_queries[:-1]) < domain_count:
        queries, lengths = _encode_runs(row_queries)
        if np.bincount(queries).max() == 1:
            return queries, lengths

    # A counting sort in two steps that stay in the CPU cache: sort each span, and then move its runs into position.
    def sort_span(span: slice) -> tuple[Array, Array]:
        # Sorting keys with the row index in their low bits is several times as fast as argsort.
        keys = np.sort(row_queries[span].astype(np.int64) << 32 | np.arange(len(row_queries[span])))
        for values in store.get_rows(span).values():
            values[:] = values.take(keys & 2**32 - 1)
        return _encode_runs((keys >> 32).astype(row_queries.dtype))

    def move_runs(name: str, grouped: Array, span: slice, starts: Array, runs: tuple[Array, Array]) -> None:
        grouped[concatenate_ranges(starts, runs[1])] = store.get_rows(span)[name]

    spans = [slice(start, start + _SPAN_ROWS) for start in range(0, store.size, _SPAN_ROWS)]
    span_runs, totals, offsets = list(pool.map(sort_span, spans)), np.zeros(domain_count, np.int32), []
    for queries, lengths in span_runs:
        offsets.append(totals[queries])
        totals[queries] += lengths
    query_starts = compute_offsets(totals)
    for (queries, _), starts in zip(span_runs, offsets, strict=True):
        starts += query_starts[queries]
    for name in store.arrays:
        grouped = np.empty_like(store.arrays[name])
        list(pool.map(partial(move_runs, name, grouped), spans, offsets, span_runs))
        store.arrays[name] = grouped
    return np.flatnonzero(totals), totals[totals > 0]


def _encode_runs(values: Array) -> tuple[Array, Array]:
    """Return the value and the length of each run of equal `values`."""
    starts = np.flatnonzero(np.append(True, values[1:] != values[:-1]))
    return values[starts], np.diff(starts, append=len(values)).astype(np.int32)


class HitTableBuilder:
    """Validates batches of rows and keeps the pairs that the library has a use for.

    `row_counts` has the keys `read` and `used`; `same_query` and `same_target` for rows that repeat the previous
    row's id; and `forward_only` and `reverse_only` for rows that fit the library's query and target sets one way only.
    """

    def __init__(
        self, library: Library, index: IdIndex, *, unknown: str, symmetric: bool | None, keep_evalues: bool
    ) -> None:
        self._library, self._index = library, index
        self._unknown, self._symmetric, self._keep_evalues = unknown, symmetric, keep_evalues
        self.row_counts: Counter[str] = Counter()
        self._forward, self._reverse = _ColumnStore(), _ColumnStore()
        self.is_bidirectional = bool(symmetric)
        # The last element stands for all external ids.
        self._is_query, self._is_target = np.zeros((2, len(library) + 1), bool)
        self._is_query[library.query_positions] = self._is_target[library.target_positions] = True
        self._is_target[-1] = unknown == "wrong"
        self._is_all_against_all = self._is_query[:-1].all() and self._is_target[:-1].all()
        # Reverse-only rows with their ids swapped, each array of shape (2, rows).
        self._reverse_sample = [np.zeros((2, 0), int)]
        self._lower_is_better: bool | None = None

    def build_table(self, tasks: Iterable[ParseTask], thread_count: int) -> HitTable | None:
        """Run `tasks` and set `mapping`. Return None if no row is a hit between two different domains."""

        def parse_and_encode(task: ParseTask) -> tuple[HitBatch, list[Array]]:
            batch = task()
            return batch, [self._index.encode_ids(batch.ids, role) for role in ("query", "target") if len(batch.ids)]

        with ThreadPoolExecutor(thread_count) as pool:
            for batch, codes in pool.map(parse_and_encode, tasks, buffersize=thread_count + 1):
                if codes:
                    self._add_batch(batch, *codes)
            return self._finish_table(pool)

    def _finish_table(self, pool: Executor) -> HitTable | None:
        """Map the ids of all rows to the library, keep the rows that it has a use for, and group them."""
        store, empty = self._forward, np.zeros(0, int)
        self.mapping = self._index.create_mapping(*(store.get_rows().get(name, empty) for name in ("query", "target")))
        self.row_counts["used"] = store.size
        if self._index.code_count > len(self._library) or self.is_bidirectional or not self._is_all_against_all:
            self._select_rows(store, is_reverse=False)
            self._select_rows(self._reverse, is_reverse=True)
            if self._reverse.size:
                store.append_rows(self._reverse.get_rows())
                self._reverse = _ColumnStore()
        for start in range(0, store.size, _SPAN_ROWS):
            rows = store.get_rows(slice(start, start + _SPAN_ROWS))
            is_hit = (rows["query"] != rows["target"]) & (rows["target"] < len(self._library))
            if (is_hit & (rows.get("score", 0) != -np.inf)).any():
                return HitTable(store, len(self._library), self._lower_is_better, pool)
        return None

    def has_swapped_ids(self) -> bool:
        """Return whether the table's queries are the library's targets, and its targets the library's queries."""
        return not self.is_bidirectional and self.row_counts["reverse_only"] >= 3 + 10 * self.row_counts["forward_only"]

    def is_grouped_by_target(self) -> bool:
        """Return whether consecutive rows share the target, not the query, and the library allows either reading."""
        counts = self.row_counts
        if self.is_bidirectional or counts["forward_only"] > counts["reverse_only"]:
            return False
        return counts["same_target"] >= max(3, counts["read"] / 3, 2 * counts["same_query"])

    def is_triangular(self, table: HitTable) -> bool:
        """Return whether the table is large, and has no pair in both directions."""
        queries, targets = np.concatenate(self._reverse_sample, axis=1)
        if len(queries) >= _MIN_TRIANGLE_PAIRS:
            return not table.contains_any(queries, targets)
        return table.is_triangular(self._is_target[:-1])

    def _add_batch(self, batch: HitBatch, queries: Array, targets: Array) -> None:
        """Validate a parsed batch whose ids have these codes, and store its hits with higher scores being better."""
        schema, counts = batch.schema, self.row_counts
        self._lower_is_better = schema.lower_is_better
        counts["read"] += len(queries)
        if counts["read"] > input_limits.HIT_ROWS:
            raise FoldbenchError(
                f"{batch.locate_row(0)}: the table is over the limit of {input_limits.HIT_ROWS:,} rows"
            )
        if schema.has_unnamed_ids:
            counts["same_query"] += int(np.count_nonzero(queries[1:] == queries[:-1]))
            counts["same_target"] += int(np.count_nonzero(targets[1:] == targets[:-1]))

        is_hit = np.minimum(queries, targets) != NO_HIT
        columns = {}
        for role in batch.numbers.keys() & {"score", "reverse_score"}:
            scores = -batch.numbers[role] if schema.lower_is_better else batch.numbers[role]
            if not (scores > -1e38).all():  # NaN, -inf or an index's padding
                is_hit &= ~is_padding(scores)
                scores = self._fill_self_hits(batch, scores, queries, targets, is_hit)
            columns[role] = scores
        if self._unknown == "error" and self._index.code_count > len(self._library):
            self._validate_ids(batch, queries, targets, is_hit)
        self._validate_evalues(batch, is_hit)

        dtype = np.min_scalar_type(self._index.code_count)
        columns |= {"query": queries.astype(dtype), "target": targets.astype(dtype)}
        if (evalues := batch.numbers.get("evalue")) is not None:
            columns["evalue"] = evalues if self._keep_evalues else compute_evalue_levels(evalues)
        if not is_hit.all():
            columns = {name: values[is_hit] for name, values in columns.items()}
        reverse_scores = columns.pop("reverse_score", None)
        self._forward.append_rows(columns)
        if self._symmetric or (self._symmetric is None and reverse_scores is not None):
            self.is_bidirectional = True
            columns |= {"query": columns["target"], "target": columns["query"]}
            self._reverse.append_rows(columns if reverse_scores is None else columns | {"score": reverse_scores})

    def _fill_self_hits(self, batch: HitBatch, scores: Array, queries: Array, targets: Array, is_hit: Array) -> Array:
        """Replace NaN by -inf for self hits, and raise for any other NaN."""
        is_nan = scores != scores
        if len(rows := np.flatnonzero(is_nan & is_hit & (batch.ids["query"] != batch.ids["target"]).to_numpy())):
            positions = self._index.resolve_codes()
            is_self_hit = (positions[queries[rows]] == positions[targets[rows]]) & (positions[queries[rows]] >= 0)
            if not is_self_hit.all():
                raise FoldbenchError(
                    f"{_describe_value(batch, int(rows[is_self_hit.argmin()]), 'score')} is NaN. "
                    "Write a number, or remove the row if there is no hit"
                )
        return np.where(is_nan, -np.inf, scores)

    def _validate_ids(self, batch: HitBatch, queries: Array, targets: Array, is_hit: Array) -> None:
        """Raise for an id that names no domain of the library."""
        is_unknown = self._index.resolve_codes() < 0
        unknown_queries = is_unknown.take(queries, mode="clip")
        unknown_targets = is_unknown.take(targets, mode="clip") & is_hit
        if not (is_invalid := unknown_queries | unknown_targets).any():
            return
        row = int(is_invalid.argmax())
        role, is_unknown = ("query", unknown_queries) if unknown_queries[row] else ("target", unknown_targets)
        hint = 'If the table covers more than the library, set `unknown` (--unknown) to "skip" or "wrong"'
        if is_unknown.all():
            hint = "Check the library and its release, or name the columns that hold the ids in `columns` (--columns)"
        raise FoldbenchError(
            f"{batch.locate_row(row)}: the {role} {quote_value(batch.ids[role][row])} is not in {self._library.name}, "
            f"whose ids look like {quote_value(self._library.ids[0])}. {hint}"
        )

    def _validate_evalues(self, batch: HitBatch, is_hit: Array) -> None:
        """Raise for a negative E-value."""
        schema = batch.schema
        evalues = batch.numbers.get("score" if schema.score_is_evalue else "evalue")
        if evalues is None or not (is_negative := (evalues < 0) & is_hit).any():
            return
        hint = f'set columns="{schema.format_columns(evalue_name="-")}" (--columns)'
        if schema.score_is_evalue:
            hint = "leave out evalues=True (--evalues)"
            if schema.ranked_by == "evalue":
                hint = f'set columns="{schema.format_columns(evalue_name="score")}" (--columns)'
            hint += " and, if lower is better, set lower_is_better=True (--lower-is-better)"
        row = int(is_negative.argmax())
        raise FoldbenchError(
            f"{_describe_value(batch, row, 'E-value')} is {evalues[row]:g}, and an E-value can't be negative. "
            f"If the values are logarithms or other scores, {hint}"
        )

    def _select_rows(self, store: _ColumnStore, is_reverse: bool) -> None:
        """Replace codes by positions and keep the rows whose query and target the library has, in place."""
        kept_count = 0
        for start in range(0, store.size, _SPAN_ROWS):
            rows = store.get_rows(slice(start, start + _SPAN_ROWS))
            queries, targets = (self.mapping.positions.take(rows[name]) for name in ("query", "target"))
            is_kept = self._match_roles(queries, targets)
            if is_reverse:
                is_kept &= queries != targets
            else:
                self._count_roles(queries, targets, is_kept)
            end = kept_count + int(np.count_nonzero(is_kept))
            for name, values in (rows | {"query": queries, "target": targets}).items():
                store.arrays[name][kept_count:end] = values[is_kept]
            kept_count = end
        store.size = kept_count

    def _match_roles(self, queries: Array, targets: Array) -> Array:
        """Return a mask of the pairs whose first position is a query and whose second is a target."""
        return np.logical_and(self._is_query.take(queries, mode="clip"), self._is_target.take(targets, mode="clip"))

    def _count_roles(self, queries: Array, targets: Array, is_forward: Array) -> None:
        """Update `row_counts` for rows with these positions, of which `is_forward` fit the library as written."""
        is_reverse = is_forward
        if self.is_bidirectional or not self._is_all_against_all:
            is_reverse = self._match_roles(targets, queries)
            is_known = np.maximum(queries, targets) < len(self._library)
            is_reverse_only = is_reverse & ~is_forward & is_known
            self.row_counts["reverse_only"] += int(is_reverse_only.sum())
            self.row_counts["forward_only"] += int((is_forward & ~is_reverse & is_known).sum())
            if sum(pairs.shape[1] for pairs in self._reverse_sample) < _MAX_REVERSE_SAMPLE:
                self._reverse_sample.append(np.stack([targets, queries])[:, is_reverse_only])
        is_used = is_forward | is_reverse if self.is_bidirectional else is_forward
        self.row_counts["used"] -= int(np.count_nonzero(~is_used))


def _describe_value(batch: HitBatch, row: int, name: str) -> str:
    return f"{batch.locate_row(row)}: the {name} of {batch.ids['query'][row]!r} against {batch.ids['target'][row]!r}"
