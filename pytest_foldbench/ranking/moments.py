"""The mean and standard deviation of each query's scores, for Z-scores."""

from typing import NamedTuple

import numpy as np

from ..core.arrays import Array, get_scratch_buffer
from .blocks import Block, SparseBlock, mask_padding

_TILE_CELL_COUNT = 200_000
# BLAS splits longer dot products between threads, and their rounding then depends on the thread count.
_MAX_DOT_LENGTH = 8192
# A row whose sum of squares is below this contains no padding.
_MIN_PADDING_SQUARE = 1e76


class ScoreMoments(NamedTuple):
    """Sums of `(score - pivot) / scale` over each query's targets except itself. All arrays have shape (rows,)."""

    self_score: Array
    pivot: Array
    scale: Array
    total: Array  # not finite if a score is infinite or unreported
    square_total: Array

    def compute_z_scores(self, scores: Array, other_counts: Array, include_self: Array) -> Array:
        """Return the Z-score of one score for each row; NaN where a pair is unreported or all scores are equal."""
        with np.errstate(all="ignore"):
            self_offset = np.where(include_self, self._normalize_scores(self.self_score), 0.0)
            count, total = other_counts + include_self, self.total + self_offset
            deviation = np.sqrt(count * (self.square_total + self_offset**2) - total**2)
            z_scores = (count * self._normalize_scores(scores) - total) / deviation
        return np.where(np.isfinite(z_scores), z_scores, np.nan)

    def _normalize_scores(self, scores: Array) -> Array:
        return (scores - self.pivot).astype(float) / self.scale


@np.errstate(all="ignore")
def compute_moments(block: Block, other_counts: Array, domain_count: int) -> ScoreMoments:
    """Return the moments of each row, and set the self pairs and the padding of `block` to -inf.

    `other_counts`, of shape (rows,), is each query's number of targets besides itself.
    """
    scores, self_cells = block.scores, block.find_self_cells()
    self_scores = np.full(len(scores), -np.inf, scores.dtype)
    self_scores[self_cells // scores.shape[1]] = scores.take(self_cells)
    self_scores[self_scores != self_scores] = -np.inf  # for a self pair, NaN means "no hit"
    mask_padding(self_scores)
    pivot, scale = np.zeros(len(scores), np.promote_types(scores.dtype, float)), np.ones(len(scores))
    total, square_total = np.full((2, len(scores)), np.nan)

    def get_included_mask(rows: Array) -> Array:
        return (scores[rows] != -np.inf) & (block.get_row_targets(rows) < domain_count)

    def sum_rows(values: Array) -> Array:
        """Sort sparse rows first, so that the order of a hit table doesn't affect the rounding."""
        return _sum_powers(np.sort(values) if isinstance(block, SparseBlock) else values)

    if isinstance(block, SparseBlock):
        mask_padding(scores)
        scores.put(self_cells, -np.inf)
        # Only a row that reports every target has Z-scores, and few tables have such rows.
        rows = np.arange(len(scores) if scores.shape[1] >= other_counts.min() else 0)
        rows = rows[get_included_mask(rows).sum(axis=1) == other_counts[rows]]
        total[rows], square_total[rows] = sum_rows(np.where(get_included_mask(rows), scores[rows], 0))
    else:
        scores.put(self_cells, 0)
        total[:], square_total[:] = sum_rows(scores)
        if not square_total.max() < _MIN_PADDING_SQUARE and mask_padding(scores):
            total[:], square_total[:] = sum_rows(scores)
        scores.put(self_cells, -np.inf)

    # Digits cancel if the mean is large beside the deviation, and the squares of E-values underflow.
    # Such rows are summed again, relative to their best score and scaled by their range.
    is_accurate = (total**2 / other_counts < 0.9999 * square_total) & (np.abs(np.log10(square_total)) < 200)
    if len(rows := np.flatnonzero(np.isfinite(total) & ~is_accurate)):
        is_included = get_included_mask(rows)
        pivot[rows] = np.where(is_included, scores[rows], -np.inf).max(axis=1)
        offsets = np.where(is_included, scores[rows] - pivot[rows, None], 0).astype(float, copy=False)
        # A power of two, so that the division is exact.
        scale[rows] = np.ldexp(0.5, np.frexp(offsets.min(axis=1))[1])
        offsets /= scale[rows, None]
        total[rows], square_total[rows] = sum_rows(offsets)
    return ScoreMoments(self_score=self_scores, pivot=pivot, scale=scale, total=total, square_total=square_total)


def _sum_powers(scores: Array) -> Array:
    """Return each row's sum and sum of squares in float64, of shape (2, rows), converting one tile at a time."""
    sums = np.zeros((2, len(scores)))
    tile_height, ones = max(1, _TILE_CELL_COUNT // scores.shape[1]), np.ones(min(scores.shape[1], _MAX_DOT_LENGTH))
    for top in range(0, len(scores), tile_height):
        rows = slice(top, top + tile_height)
        tile = scores[rows]
        if tile.dtype != float:
            tile = get_scratch_buffer("tile", tile.shape, float)
            tile[:] = scores[rows]
        for left in range(0, scores.shape[1], _MAX_DOT_LENGTH):
            part = tile[:, left : left + _MAX_DOT_LENGTH]
            sums[0, rows] += np.vecdot(part, ones[: part.shape[1]])
            sums[1, rows] += np.vecdot(part, part)
    return sums
