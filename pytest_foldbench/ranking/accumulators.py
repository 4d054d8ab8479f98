"""Accumulators, which reduce each block to a small part and combine the parts of all blocks."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from fractions import Fraction
from typing import Any, NamedTuple

import numpy as np

from ..core.arrays import Array, invert_indices, searchsorted_runs, take_ranges
from ..core.metrics import ERRORS_PER_QUERY
from .blocks import EVALUE_GRID, NO_LEVEL, Block
from .sorting import SortedBlock

# The pooled curve ends at this many wrong pairs per query.
_MAX_WRONG_PER_QUERY = 100
# It has up to this many points spread over the wrong pairs, and as many over the relatives.
_CURVE_POINT_COUNT = 150
_SAMPLE_STEP = 16


class Accumulator[AnyBlock: (Block, SortedBlock), Total](ABC):
    """The total must not depend on how the queries are split into blocks, or on the order of the parts."""

    @abstractmethod
    def compute_part(self, block: AnyBlock) -> Any:
        """Run on any thread or worker. The part must share no memory with the block's scores."""

    @abstractmethod
    def merge_part(self, part: Any) -> None:
        """Run in the calling thread."""

    @abstractmethod
    def compute_total(self) -> Total: ...


class QueryAccumulator[AnyBlock: (Block, SortedBlock), Rows: tuple[Array, ...]](
    Accumulator[AnyBlock, Callable[[Array], Rows]]
):
    """Concatenates the results of `measure_block`: named tuples of arrays, each with a row for each query.

    The total is a function that returns the rows of the given queries.
    """

    def __init__(self, measure_block: Callable[[AnyBlock], Rows]) -> None:
        self._measure_block: Callable[[AnyBlock], Rows] = measure_block
        self._parts: list[tuple[Array, Rows]] = []

    def compute_part(self, block: AnyBlock) -> tuple[Array, Rows]:
        return block.queries, self._measure_block(block)

    def merge_part(self, part: tuple[Array, Rows]) -> None:
        self._parts.append(part)

    def compute_total(self) -> Callable[[Array], Rows]:
        block_queries, parts = zip(*self._parts, strict=True)
        all_queries = np.concatenate(block_queries)
        columns = list(map(np.concatenate, zip(*parts, strict=True)))
        row_of = invert_indices(all_queries, all_queries.max() + 1)
        return lambda queries: type(parts[0])(*(column.take(row_of[queries], axis=0) for column in columns))


class RowSampler(Accumulator[Block, dict[int, Array]]):
    """Copies the unsorted rows of `queries`, for the spot check."""

    def __init__(self, queries: Array) -> None:
        self._queries = set(queries.tolist())
        self._rows: dict[int, Array] = {}

    def compute_part(self, block: Block) -> dict[int, Array]:
        queries = block.queries.tolist()
        return {query: block.scores[row].copy() for row, query in enumerate(queries) if query in self._queries}

    def merge_part(self, part: dict[int, Array]) -> None:
        self._rows |= part

    def compute_total(self) -> dict[int, Array]:
        return self._rows


class EValueCurveAccumulator(Accumulator[SortedBlock, dict[str, Array]]):
    """Counts the wrong pairs per query at each E-value of the grid. `is_counted` has shape (domains,)."""

    def __init__(self, is_counted: Array) -> None:
        self._is_counted = is_counted
        self._wrong_counts = np.zeros(NO_LEVEL + 1, np.int64)

    def compute_part(self, block: SortedBlock) -> Array:
        assert block.wrong_levels is not None
        return np.bincount(block.wrong_levels[self._is_counted[block.queries]].ravel(), minlength=NO_LEVEL + 1)

    def merge_part(self, part: Array) -> None:
        self._wrong_counts += part

    def compute_total(self) -> dict[str, Array]:
        wrong_per_query = np.cumsum(self._wrong_counts[:-1]) / self._is_counted.sum()
        return {"evalue": EVALUE_GRID.copy(), "wrong_per_query": wrong_per_query}


class PooledScores(NamedTuple):
    """The best reported scores of all queries together, ascending. `relative_count` includes unreported pairs."""

    wrong: Array
    relatives: Array
    query_count: int
    relative_count: int

    def compute_sepq(self) -> dict[str, float]:
        """Return the sensitivity at each of ERRORS_PER_QUERY, by metric name."""
        found_counts = self._count_above_wrong(self.relatives, compute_sepq_error_counts(self.query_count)).tolist()
        return {f"sepq_{x}": n / self.relative_count for x, n in zip(ERRORS_PER_QUERY, found_counts, strict=True)}

    def find_trusted_score(self) -> Array:
        """Return the lowest score of a relative at which the precision is 99% or more, of shape (1,) or (0,)."""
        error_counts = np.arange(min(len(self.wrong), len(self.relatives) // 99) + 1)
        found_counts = self._count_above_wrong(self.relatives, error_counts)
        is_precise = 99 * self._count_above_wrong(self.wrong, error_counts) <= found_counts
        return self.relatives[len(self.relatives) - found_counts[is_precise].max() :][:1]

    def compute_curve(self) -> dict[str, Array]:
        """Return the exact sensitivity, errors per query and precision at a few hundred scores, best first."""
        spaced_counts = np.geomspace(1, len(self.wrong) + 1, _CURVE_POINT_COUNT).astype(int)
        error_counts = np.concatenate([[0], spaced_counts, compute_sepq_error_counts(self.query_count)])
        spaced_relatives = np.linspace(0, len(self.relatives) - 1, min(_CURVE_POINT_COUNT, len(self.relatives)))
        candidates = [self.relatives[spaced_relatives.astype(int)], self.find_trusted_score()]
        # For each error count, add the last wrong pair and the last relative before it is exceeded.
        for scores in (self.wrong, self.relatives):
            counts = self._count_above_wrong(scores, error_counts)
            candidates.append(scores[len(scores) - counts[counts > 0]])
        thresholds = np.sort(np.concatenate(candidates))[::-1]
        thresholds = thresholds[np.append(True, thresholds[1:] != thresholds[:-1])[: len(thresholds)]]
        found, wrong = (len(scores) - scores.searchsorted(thresholds) for scores in (self.relatives, self.wrong))
        return create_curve(thresholds, found, wrong, self.relative_count, self.query_count)

    def _count_above_wrong(self, scores: Array, error_counts: Array) -> Array:
        """Return, for each k of `error_counts`, how many of the ascending `scores` exceed the (k + 1)-th best wrong."""
        counts = np.full(len(error_counts), len(scores))
        exists = error_counts < len(self.wrong)
        counts[exists] -= scores.searchsorted(self.wrong[::-1][error_counts[exists]], "right")
        return counts


def compute_sepq_error_counts(query_count: int) -> Array:
    """Return the number of wrong pairs that each of ERRORS_PER_QUERY allows."""
    return np.array([math.floor(Fraction(rate) * query_count) for rate in ERRORS_PER_QUERY])


def create_curve(scores: Array, found: Array, wrong: Array, relative_count: int, query_count: int) -> dict[str, Array]:
    """Return `Result.curve`. `found` and `wrong` count the pairs at or above each of `scores`."""
    return {
        "score": scores,
        "found": found / relative_count,
        "wrong_per_query": wrong / query_count,
        "precision": found / (found + wrong),
    }


class _LowerBound:
    """A score that at least `count` of the wrong pairs seen so far reach, so that lower scores can be discarded.

    Each process has its own. Threads share one without a lock, since a lost update only leaves it lower.
    """

    def __init__(self, count: int) -> None:
        # An array, since numpy would round a scalar to the precision of the scores that it is compared with.
        self.score = np.array([-np.inf], np.float32)
        self._sample_count = math.ceil(count / _SAMPLE_STEP)
        self._samples: Sequence[Array] = []

    def add_rows(self, ascending_rows: Array, rows: Array) -> None:
        """Sample every 16th score from the top of each of `rows`. A sample represents itself and the 15 above it."""
        new_samples = ascending_rows[:, ::-1][:, _SAMPLE_STEP - 1 :: _SAMPLE_STEP][rows]
        samples = [*self._samples, new_samples[new_samples > self.score]]
        if sum(map(len, samples)) > 1.2 * self._sample_count:
            samples = [_select_highest(np.concatenate(samples), self._sample_count)]
            self.score = samples[0][:1]
        self._samples = samples


class PoolAccumulator(Accumulator[SortedBlock, PooledScores]):
    """Pools the pairs of the queries that `is_pooled`, of shape (domains,), marks. Relatives are at `distances`."""

    def __init__(self, is_pooled: Array, distances: range, relative_count: int) -> None:
        self._is_pooled, self._distances, self._relative_count = is_pooled, distances, relative_count
        self._query_count = int(is_pooled.sum())
        self._wrong_count = _MAX_WRONG_PER_QUERY * self._query_count + 1
        self._lower_bound = _LowerBound(self._wrong_count)
        self._cutoff = self._lower_bound.score
        self._wrong: list[Array] = []
        self._relatives: list[Array] = []
        self._stored_count = 0

    def compute_part(self, block: SortedBlock) -> tuple[Array, Array, Array]:
        """Return the lower bound so far, and the block's wrong scores and relatives' scores above it."""
        bound, width, wrong_scores = self._lower_bound.score, block.wrong_scores.shape[1], block.wrong_scores
        is_pooled = self._is_pooled[block.queries]
        rows = np.flatnonzero(is_pooled)
        first_columns = searchsorted_runs(wrong_scores.reshape(-1), rows * width, width, bound, "right")
        wrong = take_ranges(wrong_scores.reshape(-1), rows * width + first_columns, width - first_columns)
        self._lower_bound.add_rows(wrong_scores[:, first_columns.min(initial=width) :], rows)
        relatives, _ = block.select_relatives(block.neighbour_scores, self._distances, is_pooled)
        return bound, wrong, relatives[relatives > bound]

    def merge_part(self, part: tuple[Array, Array, Array]) -> None:
        bound, wrong, relatives = part
        self._cutoff = np.maximum(self._cutoff, bound)
        self._wrong.append(wrong)
        self._relatives.append(relatives)
        self._stored_count += len(wrong)
        if self._stored_count > max(2 * self._wrong_count, 4_000_000):
            self._discard_below_cutoff()

    def compute_total(self) -> PooledScores:
        self._discard_below_cutoff()
        wrong, relatives = self._wrong[0], np.concatenate(self._relatives)
        wrong.sort()
        relatives.sort()
        return PooledScores(
            wrong=wrong, relatives=relatives, query_count=self._query_count, relative_count=self._relative_count
        )

    def _discard_below_cutoff(self) -> None:
        """Keep only the scores above the first wrong pair past the curve's end."""
        wrong = np.concatenate([scores.compress(scores > self._cutoff) for scores in self._wrong])
        if len(wrong) >= self._wrong_count:
            wrong = _select_highest(wrong, self._wrong_count)
            self._cutoff = wrong[:1].copy()
            wrong = wrong[wrong > self._cutoff]
        self._wrong, self._stored_count = [wrong], len(wrong)
        self._relatives = [scores[scores > self._cutoff] for scores in self._relatives]


def _select_highest(scores: Array, count: int) -> Array:
    """Return the `count` highest of `scores`, with the lowest of them first. Reorders `scores`."""
    scores.partition(len(scores) - count)
    return scores[len(scores) - count :]
