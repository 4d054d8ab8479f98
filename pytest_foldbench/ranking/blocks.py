"""The input of the ranking: blocks of scores, and the conversion of a method's values to their cells.

A block has a row for each query: for all targets (dense), or for the reported ones (sparse). Ranking overwrites it.
"""

import numbers
import struct
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cache
from typing import Any

import numpy as np

from ..core.arrays import Array, get_exact_float_dtype, invert_indices, take_ranges
from ..core.exceptions import FoldbenchError
from ..core.messages import quote_value
from .label_index import DISTANCE_COUNT, LabelIndex

# Only counts at these E-values are reported, so each E-value is stored as a one-byte *level*: an index into the grid.
# The points are parsed from text, so that 0.001 here equals a table's 0.001 exactly.
EVALUE_GRID = np.array([float(f"{mantissa}e{exponent}") for exponent in range(-10, 4) for mantissa in (1, 2, 3, 5)])
# The level of an E-value above the grid, and of a pair without one.
NO_LEVEL = len(EVALUE_GRID)
_LEVEL_BOUNDS = np.append(EVALUE_GRID, np.inf)


class ColumnMap:
    """The target of each column of a dense block, and the column of each domain (-1 for none)."""

    def __init__(self, targets: Array, domain_count: int) -> None:
        self.targets = targets
        self.column_of = invert_indices(targets, domain_count)


@dataclass
class DenseBlock:
    """`queries` has shape (rows,), and `scores` (rows, targets)."""

    queries: Array
    scores: Array
    columns: ColumnMap

    def get_cell_targets(self, cells: Array) -> Array:
        return self.columns.targets[cells % self.scores.shape[1]]

    def get_row_targets(self, rows: Array) -> Array:
        """Return the targets of `rows`, in a shape that broadcasts to `scores[rows]`."""
        return self.columns.targets[None, :]

    def select_targets(self, is_target: Array) -> DenseBlock:
        """Return a copy without the targets that `is_target`, of shape (domains,), excludes."""
        kept = np.flatnonzero(is_target[self.columns.targets])
        columns = ColumnMap(self.columns.targets[kept], len(is_target))
        return DenseBlock(self.queries, self.scores.take(kept, axis=1), columns)

    def find_self_cells(self) -> Array:
        """Return the cells of the queries' pairs with themselves."""
        columns = self.columns.column_of[self.queries]
        rows = np.flatnonzero(columns >= 0)
        return rows * self.scores.shape[1] + columns[rows]

    def find_neighbour_cells(self, index: LabelIndex) -> tuple[Array, Array]:
        """Return the neighbours' cells, by row and then by distance, and their counts (rows, DISTANCE_COUNT)."""
        starts, lengths = index.get_neighbour_ranges(self.queries)
        # Look up the columns of the neighbours or of all targets, whichever are fewer.
        if lengths.sum() < len(index.targets):
            cells = self.columns.column_of.take(take_ranges(index.targets, starts.ravel(), lengths.ravel()))
        else:
            cells = take_ranges(self.columns.column_of.take(index.targets), starts.ravel(), lengths.ravel())
        counts = lengths.sum(axis=2)
        cells += np.repeat(np.arange(0, self.scores.size, self.scores.shape[1]), counts.sum(axis=1))
        return cells, counts


@dataclass
class SparseBlock:
    """The methods are those of `DenseBlock`. `scores` and the arrays after it have shape (rows, hits).

    Rows with fewer hits are padded with -inf, and the other arrays are ignored there.
    """

    queries: Array
    scores: Array
    targets: Array
    # The level of each pair's smallest E-value, if there are E-values besides the scores.
    evalue_levels: Array | None = None

    def get_cell_targets(self, cells: Array) -> Array:
        return self.targets.take(cells)

    def get_row_targets(self, rows: Array) -> Array:
        return self.targets[rows]

    def select_targets(self, is_target: Array) -> SparseBlock:
        is_kept = np.append(is_target, True).take(self.targets, mode="clip")
        return replace(self, scores=np.where(is_kept, self.scores, -np.inf))

    def find_self_cells(self) -> Array:
        cells = np.flatnonzero(self.targets == self.queries[:, None].astype(self.targets.dtype))
        return cells[self.scores.take(cells) != -np.inf]

    def find_neighbour_cells(self, index: LabelIndex) -> tuple[Array, Array]:
        widest_codes = index.codes[index.wrong_distance - 1]
        cells = np.flatnonzero(widest_codes.take(self.targets, mode="clip") == widest_codes[self.queries, None])
        cells = cells[self.targets.take(cells) < len(widest_codes)]
        rows, targets = cells // self.scores.shape[1], self.targets.take(cells)
        runs, run_count = rows * DISTANCE_COUNT, len(self.queries) * DISTANCE_COUNT
        for codes in index.codes[: index.wrong_distance - 1]:
            runs += codes[targets] != codes[self.queries][rows]
        order = np.argsort(runs.astype(np.min_scalar_type(run_count)), kind="stable")  # a radix sort for small types
        return cells[order], np.bincount(runs, minlength=run_count).reshape(-1, DISTANCE_COUNT)


Block = DenseBlock | SparseBlock


def compute_evalue_levels(evalues: Array) -> Array:
    """Return `EVALUE_GRID.searchsorted(evalues)` as uint8, several times as fast. NaN gets NO_LEVEL."""
    # The float32 nearest to 0.001 is slightly larger, and must still count as 0.001.
    is_float32 = evalues.dtype == np.float32
    evalues = evalues.astype(float) * (1 - 2.0**-24) if is_float32 else np.ascontiguousarray(evalues, float)
    levels = _build_level_table().take(evalues.view(np.int64) >> 48)
    levels += evalues > _LEVEL_BOUNDS.take(levels)
    return levels


@cache
@np.errstate(invalid="ignore")
def _build_level_table() -> Array:
    """Return the lowest E-value level for each value of a float64's top 16 bits, which span one grid point or none."""
    return EVALUE_GRID.searchsorted((np.arange(1 << 16, dtype=np.uint64) << 48).view(float)).astype(np.uint8)


def get_worst_score(lower_is_better: bool | None) -> float:
    """Return the infinity that means "no hit" in the method's own direction."""
    return np.inf if lower_is_better else -np.inf


def is_padding(scores: Array) -> Array:
    """Return a mask of the `scores` (higher is better) that equal the lowest finite float32, -3.4028235e38.

    Vector indexes pad missing hits with it. The bounds allow for rounding to two or more significant digits.
    """
    lower_bound = np.finfo(np.float32).min if scores.dtype == np.float32 else -3.403e38
    with np.errstate(invalid="ignore"):
        return (scores <= -3.4e38) & (scores >= lower_bound)


def mask_padding(scores: Array) -> bool:
    """Replace the padding in `scores` by -inf, in place, and return whether there was any."""
    mask = is_padding(scores)
    if has_padding := bool(mask.any()):
        scores[mask] = -np.inf
    return has_padding


def convert_scores(values: Sequence[Any] | Array, worst_score: float, describe_pair: Callable[[int], str]) -> Array:
    """Return `values`, of shape (pairs,), as an array that loses no digit. None and masked values get `worst_score`.

    `describe_pair` gets the index of a value that is not a number, for the error.
    """
    if isinstance(values, np.ndarray):
        if values.dtype.kind in "biuf" and not np.ma.isMaskedArray(values):
            return values.astype(get_exact_float_dtype(values))
        values = values.tolist()
    try:
        # Several times as fast as np.array, and it doesn't parse strings.
        scores = np.frombuffer(struct.pack(f"{len(values)}d", *values))
    except struct.error:
        values = [worst_score if value is None else value for value in values]
        _validate_numbers(values, describe_pair)
        scores = np.array(values, dtype=float)
    large = np.flatnonzero(np.abs(scores) >= 2**53)
    if any(isinstance(values[index], numbers.Integral) for index in large[np.isfinite(scores[large])].tolist()):
        return np.array([int(v) if isinstance(v, numbers.Integral) else float(v) for v in values], dtype=object)
    return scores


def _validate_numbers(values: Sequence[Any], describe_pair: Callable[[int], str]) -> None:
    for index, value in enumerate(values):
        try:
            struct.pack("d", value)
        except struct.error:
            raise FoldbenchError(
                f"the score of {describe_pair(index)} is {quote_value(value)}. Return a number, or None for no hit"
            ) from None
