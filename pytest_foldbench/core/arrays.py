"""Array helpers: scratch buffers, indices, and reducing, sorting and searching many runs at once.

A *run* is a consecutive slice of a flat array. A sequence of runs is described by their `lengths`, of shape (runs,).
"""

import math
import threading
from typing import Any, Literal

import numpy as np
import numpy.typing as npt

Array = npt.NDArray[Any]
# The number of scores ranked at a time: few enough to stay in the CPU cache, enough to amortise Python's overhead.
BLOCK_CELLS = 2_000_000
# From this mean length, copying slices is faster than indexing.
_MIN_MEAN_SLICE_LENGTH = 100
Side = Literal["left", "right"]
# From this length, a numpy call for each run is faster than vectorised code. Shorter calls contend for the GIL.
_MIN_LONG_RUN_LENGTH = 500
_scratch_buffers = threading.local()


def get_scratch_buffer(name: str, shape: tuple[int, ...], dtype: npt.DTypeLike) -> Array:
    """Return an uninitialised array that this thread reuses under `name`, which avoids the page faults of a new one."""
    size, buffer = math.prod(shape), getattr(_scratch_buffers, name, None)
    if buffer is None or buffer.dtype != dtype or buffer.size < size:
        buffer = np.empty(size, dtype)
        setattr(_scratch_buffers, name, buffer)
    return buffer[:size].reshape(shape)


def get_exact_float_dtype(scores: Array) -> npt.DTypeLike:
    """Return the dtype that is fastest to sort, has infinities, and represents all of `scores` exactly."""
    if scores.dtype.kind in "fO":
        return np.promote_types(scores.dtype, np.float32)
    if scores.itemsize <= 2:
        return np.float32
    max_magnitude = max(-int(scores.min(initial=0)), int(scores.max(initial=0)))
    return np.float32 if max_magnitude <= 2**24 else np.float64 if max_magnitude <= 2**53 else object


def invert_indices(indices: Array, size: int) -> Array:
    """Return `inverse`, of shape (size,), with `inverse[indices[i]] == i`, and -1 elsewhere."""
    inverse = np.full(size, -1)
    inverse[indices] = np.arange(len(indices))
    return inverse


def make_mask(indices: Array, size: int) -> Array:
    """Return a boolean array of shape (size,) that is True at `indices`."""
    mask = np.zeros(size, bool)
    mask[indices] = True
    return mask


def compute_offsets(lengths: Array) -> Array:
    """Return the start of each run, of shape (runs,)."""
    return np.cumsum(lengths) - lengths


def concatenate_ranges(starts: Array, lengths: Array) -> Array:
    """Return `arange(start, start + length)` for each pair, concatenated to shape (sum(lengths),)."""
    indices = np.repeat(starts - compute_offsets(lengths), lengths)
    indices += np.arange(len(indices))
    return indices


def take_ranges(values: Array, starts: Array, lengths: Array) -> Array:
    """Return `values[start : start + length]` for each pair, concatenated to shape (sum(lengths),)."""
    nonempty = np.flatnonzero(lengths)
    if lengths.sum() <= _MIN_MEAN_SLICE_LENGTH * len(nonempty):
        return values.take(concatenate_ranges(starts, lengths))
    bounds = zip(starts[nonempty].tolist(), (starts + lengths)[nonempty].tolist(), strict=True)
    return np.concatenate([values[start:stop] for start, stop in bounds])


def reduce_runs(operation: np.ufunc, values: Array, lengths: Array, empty: float, dtype: Any = None) -> Array:
    """Reduce each run of `values` with `operation`, to shape (runs,). A run of length 0 gives `empty`."""
    reduced = np.full(len(lengths), empty, dtype or values.dtype)
    nonempty = np.flatnonzero(lengths)
    reduced[nonempty] = operation.reduceat(values, compute_offsets(lengths)[nonempty], dtype=reduced.dtype)
    return reduced


def split_by_total(lengths: Array, total: int) -> list[slice]:
    """Split `lengths` into consecutive slices that each sum to about `total`."""
    starts = np.flatnonzero(np.diff(compute_offsets(lengths) // total, prepend=-1)).tolist()
    return list(map(slice, starts, [*starts[1:], len(lengths)], strict=False))


def searchsorted_runs(values: Array, starts: Array, lengths: Array | int, keys: Array, side: Side) -> Array:
    """Return `values[start : start + length].searchsorted(key, side)` for each start, length and key.

    `starts` and the result have shape (keys,), to which the others broadcast. Each run must be sorted and not empty.
    """
    is_before = np.less if side == "left" else np.less_equal
    positions = starts.copy()
    for _ in range(int(np.max(lengths, initial=1) - 1).bit_length()):
        half = lengths // 2
        # No index is out of range, and "wrap" is the fastest mode.
        positions += is_before(values.take(positions + half, mode="wrap"), keys) * half
        lengths = lengths - half
    return positions - starts + is_before(values.take(positions), keys)


def searchsorted_rows(table: Array, keys: Array, key_counts: Array, side: Side) -> Array:
    """Return `row.searchsorted(key, side)` for each key, of shape (keys,).

    `table` has sorted rows. `keys` has a run for each row, whose lengths are `key_counts`.
    """
    if not len(keys):
        return np.zeros(0, np.int32)
    positions, is_long = np.empty(len(keys), np.int32), key_counts >= _MIN_LONG_RUN_LENGTH
    for row, run in _get_run_slices(key_counts, is_long):
        positions[run] = table[row].searchsorted(keys[run], side)
    is_short = np.repeat(~is_long, key_counts)
    row_starts = np.repeat(np.arange(len(table)) * table.shape[1], key_counts * ~is_long)
    positions[is_short] = searchsorted_runs(table.reshape(-1), row_starts, table.shape[1], keys[is_short], side)
    return positions


def searchsorted_both_sides(table: Array, keys: Array, key_counts: Array) -> tuple[Array, Array]:
    """Return `searchsorted_rows` for the left and the right side. Only keys that tie are searched twice."""
    right = searchsorted_rows(table, keys, key_counts, "right")
    previous_cells = np.repeat(np.arange(len(table)) * table.shape[1] - 1, key_counts) + right
    is_tied = table.take(previous_cells, mode="wrap") == keys
    left, tied = right.copy(), np.flatnonzero(is_tied)
    left[tied] = searchsorted_rows(table, keys[tied], reduce_runs(np.add, is_tied, key_counts, 0, np.intp), "left")
    return left, right


def sort_runs(values: Array, lengths: Array, only_long: bool = False) -> None:
    """Sort each run of `values` in place, or only each long one."""
    is_long = lengths >= _MIN_LONG_RUN_LENGTH
    for _, run in _get_run_slices(lengths, is_long):
        values[run].sort()
    if only_long:
        return
    # The short runs become the rows of a table, padded on the right, which one call sorts.
    is_short, short_lengths = np.repeat(~is_long, lengths), lengths[~is_long & (lengths > 0)]
    short_values = values[is_short]
    is_used = np.arange(short_lengths.max(initial=0)) < short_lengths[:, None]
    table = np.full(is_used.shape, short_values.max(initial=0), values.dtype)
    table[is_used] = short_values
    table.sort(axis=1)
    values[is_short] = table[is_used]


def _get_run_slices(lengths: Array, is_selected: Array) -> list[tuple[int, slice]]:
    """Return the number and the slice of each selected run."""
    if not is_selected.any():
        return []
    runs = np.flatnonzero(is_selected)
    starts = compute_offsets(lengths)[runs]
    slices = map(slice, starts.tolist(), (starts + lengths[runs]).tolist(), strict=True)
    return list(zip(runs.tolist(), slices, strict=True))
