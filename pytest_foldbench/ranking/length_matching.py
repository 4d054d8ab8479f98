"""The length-matched AUC, which compares each relative only with the wrong targets of about its length."""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from ..core.arrays import (
    Array,
    compute_offsets,
    concatenate_ranges,
    get_scratch_buffer,
    make_mask,
    reduce_runs,
    searchsorted_runs,
    sort_runs,
    take_ranges,
)
from ..core.labels import LEVELS
from .blocks import Block, DenseBlock, SparseBlock
from .label_index import DISTANCE_COUNT, LabelIndex

_BINS_PER_OCTAVE = 16
# Up to this many keys in a segment, comparing each key with all of its values is faster than sorting them.
_MAX_COMPARED_KEYS = 8
# Values are compared in windows of as many as a uint64 has bits, and in tiles of windows that fit the CPU cache.
_WINDOW_LENGTH, _TILE_WINDOW_COUNT = 64, 2048


class LengthBins:
    """The targets of `index`, binned by `floor(16 * log2(length))`. `lengths` has shape (domains,)."""

    def __init__(self, lengths: Array, index: LabelIndex) -> None:
        self._index = index
        bins, self._bin_of = np.unique(np.floor(_BINS_PER_OCTAVE * np.log2(lengths.clip(1))), return_inverse=True)
        self._bin_count, target_bins = len(bins), self._bin_of[index.targets]
        self._targets_by_bin = index.targets[np.argsort(target_bins, kind="stable")]
        self._bin_sizes = np.bincount(target_bins, minlength=len(bins))

        # A group's histogram is the difference of two cumulative histograms over `index.targets`. To save memory,
        # those are stored only at the bounds of groups that contain a neighbour.
        self._has_neighbour = index.stops[1:] - index.starts[1:] > index.is_target
        bounds = np.stack([index.starts[1:], index.stops[1:]]) * self._has_neighbour
        row_of_bound = (
            np.cumsum(make_mask(np.concatenate([[0], bounds.ravel()]), len(index.targets) + 1), dtype=np.int32) - 1
        )
        self._start_rows, self._stop_rows = row_of_bound[bounds]
        cells = (row_of_bound[:-1] + 1).astype(np.intp) * len(bins) + target_bins
        histograms = np.bincount(cells, minlength=(int(row_of_bound[-1]) + 2) * len(bins)).reshape(-1, len(bins))
        self._cumulative_histograms = histograms.cumsum(axis=0, dtype=np.int32)

    def compute_auc_sums(self, block: Block, cells: Array, scores: Array, counts: Array) -> Array:
        """Return the sum of the neighbours' length-matched AUCs for each row and level, of shape (rows, len(LEVELS)).

        `cells` and `scores` are those of the reported neighbours, in runs of `counts` (rows, DISTANCE_COUNT). The
        neighbours and the self pairs must already be -inf in `block`.
        """
        neighbour_counts, wrong_counts = self._count_targets(block.queries)
        # A group is the neighbours of one row at one distance in one bin, and a segment all of that row and bin.
        group_cells = np.flatnonzero(neighbour_counts)
        runs, bins = np.divmod(group_cells, self._bin_count)
        segments = runs // DISTANCE_COUNT * self._bin_count + bins
        sizes, wrong_counts = neighbour_counts.take(group_cells), wrong_counts.take(segments)
        group_by_cell = get_scratch_buffer("group_by_cell", (neighbour_counts.size,), np.intp)
        group_by_cell[group_cells] = np.arange(len(group_cells))
        first_cells = np.repeat(np.arange(counts.size) * self._bin_count, counts.ravel())
        groups = group_by_cell[first_cells + self._bin_of[block.get_cell_targets(cells)]]

        if isinstance(block, DenseBlock):
            values, lengths = self._group_dense_scores(block)
        else:
            values, lengths = self._group_sparse_scores(block, segments)
        reported_losses = _count_losses(values, lengths, segments[groups], scores)
        losses = np.bincount(groups, reported_losses, len(sizes)).astype(float)
        # An unreported neighbour is below the reported wrong targets, and ties with the others.
        unreported_counts = sizes - np.bincount(groups, minlength=len(sizes))
        unreported = np.flatnonzero(unreported_counts)
        keys, used = np.full(len(unreported), -np.inf, scores.dtype), segments[unreported]
        unreported_losses = _count_losses(values, lengths, used, keys) - lengths[used] + wrong_counts[unreported]
        losses[unreported] += unreported_counts[unreported] * unreported_losses

        # Without wrong targets in its bin, a neighbour gets 0.5.
        sums = get_scratch_buffer("auc_sums", neighbour_counts.shape, float)
        sums.fill(0)
        sums.put(group_cells, sizes - np.divide(losses, wrong_counts, out=sizes * 1.0, where=wrong_counts > 0) / 2)
        return sums[:, : len(LEVELS)].sum(axis=2)

    def _count_targets(self, queries: Array) -> tuple[Array, Array]:
        """Return the numbers of neighbours, of shape (rows, DISTANCE_COUNT, bins), and wrong targets (rows, bins)."""
        index, histograms = self._index, self._cumulative_histograms
        rows, query_bins, is_target = np.arange(len(queries)), self._bin_of[queries], index.is_target[queries]
        within = histograms[self._stop_rows[:, queries].T] - histograms[self._start_rows[:, queries].T]
        within[rows, :, query_bins] -= self._has_neighbour[:, queries].T & is_target[:, None]
        wrong_counts = self._bin_sizes - within[:, index.wrong_distance - 1]
        wrong_counts[rows, query_bins] -= is_target
        within[:, 1:] -= within[:, :-1].copy()
        within[:, index.wrong_distance :] = 0
        return within, wrong_counts

    def _group_dense_scores(self, block: DenseBlock) -> tuple[Array, Array]:
        """Return the scores with a run for each segment and then a window of padding, and the runs' lengths."""
        values = get_scratch_buffer("by_bin", (block.scores.size + _WINDOW_LENGTH,), block.scores.dtype)
        values[-_WINDOW_LENGTH:], columns = 0, block.columns.column_of[self._targets_by_bin]
        block.scores.take(columns, axis=1, out=values[:-_WINDOW_LENGTH].reshape(block.scores.shape), mode="wrap")
        return values, np.tile(self._bin_sizes, len(block.queries))

    def _group_sparse_scores(self, block: SparseBlock, used_segments: Array) -> tuple[Array, Array]:
        """As `_group_dense_scores`, for the reported cells of `used_segments`. External targets have no length."""
        segment_count = len(block.queries) * self._bin_count
        segments = self._bin_of.take(block.targets, mode="clip")
        segments += np.arange(0, segment_count, self._bin_count)[:, None]
        is_used = make_mask(used_segments, segment_count).take(segments)
        cells = np.flatnonzero(is_used & (block.scores != -np.inf) & (block.targets < len(self._bin_of)))
        segments = segments.take(cells).astype(np.min_scalar_type(segment_count))
        values = block.scores.take(cells[np.argsort(segments, kind="stable")])
        return np.append(values, np.zeros(_WINDOW_LENGTH, values.dtype)), np.bincount(segments, minlength=segment_count)


def _count_losses(values: Array, lengths: Array, segments: Array, keys: Array) -> Array:
    """Return, for each key, twice the number of values in its segment that exceed it, with a tie counting half.

    `values` has a run of `lengths` for each segment. `segments`, `keys` and the result have shape (keys,).
    """
    starts, losses, key_lengths = compute_offsets(lengths), np.zeros(len(keys), np.int64), lengths[segments]
    is_sorted = (np.bincount(segments, minlength=len(lengths)) > _MAX_COMPARED_KEYS) & (lengths > 0)
    if len(compared := np.flatnonzero(~is_sorted[segments] & (key_lengths > 0))):
        losses[compared] = _compare_windows(values, starts[segments[compared]], key_lengths[compared], keys[compared])
    if len(searched := np.flatnonzero(is_sorted[segments])):
        values = take_ranges(values, starts[is_sorted], lengths[is_sorted])
        sort_runs(values, lengths[is_sorted])
        runs = values, compute_offsets(lengths * is_sorted)[segments[searched]], key_lengths[searched], keys[searched]
        losses[searched] = 2 * key_lengths[searched] - sum(searchsorted_runs(*runs, side) for side in ("left", "right"))
    return losses


def _compare_windows(values: Array, starts: Array, lengths: Array, keys: Array) -> Array:
    """Return `_count_losses` of each key among `values[start : start + length]`, which need not be sorted."""
    window_counts = -(-lengths // _WINDOW_LENGTH)
    offsets = _WINDOW_LENGTH * concatenate_ranges(np.zeros_like(starts), window_counts)
    window_starts, window_keys = np.repeat(starts, window_counts) + offsets, np.repeat(keys, window_counts)[:, None]
    # A bit for each comparison, with shape (2, windows).
    bits, all_windows = np.empty((2, len(offsets)), np.uint64), sliding_window_view(values, _WINDOW_LENGTH)
    for start in range(0, len(offsets), _TILE_WINDOW_COUNT):
        tile = slice(start, start + _TILE_WINDOW_COUNT)
        windows = all_windows[window_starts[tile]]
        bits[0, tile] = np.packbits(windows > window_keys[tile], bitorder="little").view("<u8")
        bits[1, tile] = np.packbits(windows >= window_keys[tile], bitorder="little").view("<u8")
    # Shift out the bits of the values past the end of the run.
    bits <<= np.maximum(offsets + _WINDOW_LENGTH - np.repeat(lengths, window_counts), 0).astype(np.uint64)
    return reduce_runs(np.add, np.add(*np.bitwise_count(bits)), window_counts, 0, np.int64)
