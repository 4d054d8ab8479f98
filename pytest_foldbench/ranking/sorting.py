"""Sorting a block: the neighbours' scores are removed, and then located among the sorted scores of wrong targets."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from ..core.arrays import Array, get_scratch_buffer, reduce_runs, searchsorted_both_sides, searchsorted_runs, sort_runs
from ..core.exceptions import FoldbenchError
from .blocks import NO_LEVEL, Block, SparseBlock, compute_evalue_levels
from .label_index import DISTANCE_COUNT, LabelIndex
from .length_matching import LengthBins


class BestHits(NamedTuple):
    """The best of each of several sets of hits. All arrays have one shape."""

    score: Array  # -inf for an empty set
    target: Array  # among ties, the one with the smallest id; -1 for an empty set
    shared_levels: Array  # among ties, the fewest levels of the label that one shares with the query


class TieBreaker:
    """Chooses among tied targets, independently of the library's order.

    `ids` are the library's, followed by the external ones. `level_codes` are the library's.
    """

    def __init__(self, ids: Sequence[str], level_codes: Array) -> None:
        descending = sorted(range(len(ids)), key=ids.__getitem__, reverse=True)
        # Index -1, for no target, has priority 0 and the id None. The smallest id has the highest priority.
        self.ids = np.array([*ids, None], dtype=object)
        self.target_by_priority = np.array([-1, *descending])
        self.priority = np.zeros(len(ids) + 1, np.min_scalar_type(len(ids)))
        self.priority[descending] = np.arange(1, len(ids) + 1)
        # External targets share no level. Their indices are clipped to the last column.
        self._level_codes = np.column_stack([level_codes, np.full(len(level_codes), -1, level_codes.dtype)])

    def select_best(self, queries: Array, scores: Array, targets: Array, tie_counts: Array) -> BestHits:
        """Choose from each run of tied `targets`. The other arguments have a value for each run."""
        query_codes = self._level_codes[:, queries].repeat(tie_counts, axis=1)
        is_shared = (self._level_codes.take(targets, axis=1, mode="clip") == query_codes) & (query_codes >= 0)
        return BestHits(
            score=scores,
            target=self.target_by_priority[reduce_runs(np.maximum, self.priority[targets], tie_counts, 0)],
            shared_levels=reduce_runs(np.minimum, is_shared.sum(axis=0, dtype=np.int8), tie_counts, 0),
        )


@dataclass(kw_only=True)
class SortedBlock:
    """What the accumulators need of a block. Only reported pairs are counted."""

    queries: Array
    # Shape (rows, width), ascending. Unreported pairs and neighbours are -inf.
    wrong_scores: Array
    # Shape (rows,):
    wrong_counts: Array
    external_counts: Array
    best_wrong: BestHits
    # Shape (rows, DISTANCE_COUNT):
    neighbour_counts: Array
    best_neighbours: BestHits
    # Shape (neighbours,), in runs of `neighbour_counts`, each in no particular order:
    neighbour_scores: Array
    wrong_above: Array
    wrong_above_or_tied: Array
    # With E-values, their levels: for each neighbour, and in the shape of `wrong_scores` but unsorted.
    neighbour_levels: Array | None
    wrong_levels: Array | None
    # With sequences, the result of `LengthBins.compute_auc_sums`.
    length_matched_sums: Array | None

    def select_relatives(self, values: Array, distances: range, rows: Array | None = None) -> tuple[Array, Array]:
        """Return those of `values`, of shape (neighbours,), that are at `distances`, and their count in each row.

        `rows` is a mask of the rows to keep.
        """
        is_kept = np.zeros(self.neighbour_counts.shape, bool)
        is_kept[slice(None) if rows is None else rows, distances.start : distances.stop] = True
        counts = (self.neighbour_counts * is_kept).sum(axis=1)
        if counts.sum() < len(values):
            values = values[np.repeat(is_kept.ravel(), self.neighbour_counts.ravel())]
        return values, counts


def sort_block(
    block: Block, index: LabelIndex, tie_breaker: TieBreaker, length_bins: LengthBins | None, has_evalues: bool
) -> SortedBlock:
    """Sort `block` in place. The scores of its self pairs must already be -inf."""
    scores = block.scores
    height, width = scores.shape

    # 1. Remove the neighbours, and keep those that are reported.
    cells, counts = block.find_neighbour_cells(index)
    neighbour_scores = scores.take(cells)
    if neighbour_scores.min(initial=0) == -np.inf:
        is_reported = neighbour_scores != -np.inf
        cells, neighbour_scores = cells[is_reported], neighbour_scores[is_reported]
        counts = reduce_runs(np.add, is_reported, counts.ravel(), 0, np.intp).reshape(counts.shape)
    neighbour_levels = wrong_levels = None
    if has_evalues:
        wrong_levels = _get_evalue_levels(block)
        neighbour_levels = wrong_levels.take(cells)
        wrong_levels.put(cells, NO_LEVEL)
    scores.reshape(-1)[cells] = -np.inf

    # 2. Compute whatever depends on the targets' identities, which sorting loses.
    domain_count, external_counts = len(index.is_target), np.zeros(height, np.intp)
    if isinstance(block, SparseBlock) and len(tie_breaker.ids) - 1 > domain_count:
        external_counts = ((block.targets >= domain_count) & (scores != -np.inf)).sum(axis=1)
    best_wrong = _find_best_wrong(block, tie_breaker)
    best_neighbours = _find_best_neighbours(block, tie_breaker, cells, neighbour_scores, counts.ravel())
    length_matched_sums = length_bins.compute_auc_sums(block, cells, neighbour_scores, counts) if length_bins else None

    # 3. Sort the wrong targets' scores, and locate the neighbours' scores among them.
    scores.sort(axis=1)
    sort_runs(neighbour_scores, counts.ravel(), only_long=True)  # sorted keys are found three times as fast
    below, at_or_below = searchsorted_both_sides(scores, neighbour_scores, counts.sum(axis=1))
    row_starts, no_hit = np.arange(height) * width, np.array([-np.inf], scores.dtype)
    unreported_counts = searchsorted_runs(scores.reshape(-1), row_starts, width, no_hit, "right")
    return SortedBlock(
        queries=block.queries,
        wrong_scores=scores,
        wrong_counts=width - unreported_counts,
        external_counts=external_counts,
        best_wrong=best_wrong,
        neighbour_counts=counts,
        best_neighbours=best_neighbours,
        neighbour_scores=neighbour_scores,
        wrong_above=np.subtract(width, at_or_below, out=at_or_below),
        wrong_above_or_tied=np.subtract(width, below, out=below),
        neighbour_levels=neighbour_levels,
        wrong_levels=wrong_levels,
        length_matched_sums=length_matched_sums,
    )


def _get_evalue_levels(block: Block) -> Array:
    """Return the level of each cell's E-value. A block without `evalue_levels` has negated E-values as its scores."""
    if isinstance(block, SparseBlock) and block.evalue_levels is not None:
        return np.where(block.scores == -np.inf, np.uint8(NO_LEVEL), block.evalue_levels)
    if (max_score := block.scores.max()) > 0:
        raise FoldbenchError(
            f"an E-value can't be negative, got {-max_score}. For logarithms of E-values, set lower_is_better=True "
            "(--lower-is-better) instead of evalues=True"
        )
    return compute_evalue_levels(-block.scores)


def _find_best_wrong(block: Block, tie_breaker: TieBreaker) -> BestHits:
    """Return the best hit of each row of `block`, whose neighbours have been removed."""
    scores = block.scores
    best_scores = scores.max(axis=1)
    is_best = np.equal(scores, best_scores[:, None], out=get_scratch_buffer("is_best", scores.shape, bool))
    is_best[best_scores == -np.inf] = False
    cells = np.flatnonzero(is_best)
    tie_counts = np.diff(cells.searchsorted(np.arange(len(scores) + 1) * scores.shape[1]))
    return tie_breaker.select_best(block.queries, best_scores, block.get_cell_targets(cells), tie_counts)


def _find_best_neighbours(
    block: Block, tie_breaker: TieBreaker, cells: Array, scores: Array, counts: Array
) -> BestHits:
    """Return the best neighbour for each row and distance. `cells` and `scores` are in runs of `counts`."""
    best_scores = reduce_runs(np.maximum, scores, counts, -np.inf)
    best = np.flatnonzero(scores == np.repeat(best_scores, counts))
    tie_counts = np.diff(best.searchsorted(np.cumsum(counts)), prepend=0)
    queries, targets = block.queries.repeat(DISTANCE_COUNT), block.get_cell_targets(cells[best])
    hits = tie_breaker.select_best(queries, best_scores, targets, tie_counts)
    return BestHits(*(column.reshape(-1, DISTANCE_COUNT) for column in hits))
