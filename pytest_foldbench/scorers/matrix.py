"""`matrix`: precomputed scores with a row per query, dense or sparse."""

import os
from collections.abc import Callable
from dataclasses import dataclass, replace
from itertools import pairwise
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from ..core.arrays import Array, concatenate_ranges, invert_indices
from ..core.exceptions import FoldbenchError
from ..core.library import Library
from ..io.ids import IdResolver
from ..io.vectors.arrays import (
    Ids,
    convert_to_array,
    format_row_order_error,
    get_frame_ids,
    is_array_file,
    is_sparse,
    load_array,
    match_rows,
    parse_row_ids,
    reconcile_ids,
)
from ..io.vectors.files import load_sparse_matrix, read_table
from ..ranking.blocks import Block, ColumnMap, convert_scores, get_worst_score
from .base import (
    ScoreChecks,
    Scorer,
    ScoreRequest,
    ScoreSource,
    compute_block_height,
    create_dense_block,
    create_sparse_block,
    resolve_direction,
    split_by_hit_count,
    split_into_batches,
)

# With scores in fewer rows or columns, a matrix can be triangular by chance.
_MIN_TRIANGLE_SIZE = 15


def matrix(
    scores: Any,
    ids: Ids | None = None,
    query_ids: Ids | None = None,
    *,
    lower_is_better: bool | None = None,
    evalues: bool = False,
) -> Scorer:
    """Score a method by a matrix with a row for each query and a column for each target.

    Parameters
    ----------
    scores : array_like of shape (queries, targets), data frame, scipy sparse matrix or path
        A cell that a sparse matrix doesn't store is no hit. A `.npy` file is memory-mapped, and a `.npz` file is that
        of `scipy.sparse.save_npz`. A text file may have ids above its columns and before its rows. Without any ids,
        rows and columns are in library order.
    ids : sequence of str or path, optional
        The ids of the columns, and of the rows too unless `query_ids` is given. `"library"` states library order,
        without which a file that has no ids and scores like chance is an error.
    query_ids : sequence of str or path, optional
        The ids of the rows, or `"library"`.
    lower_is_better : bool, optional
        The direction of the scores. Unless it is stated, higher is better, and that is checked against the labels.
        A sparse matrix requires it unless its self hits or the labels show that higher is better.
    evalues : bool
        Whether the scores are E-values, so that lower is better and the E-value metrics apply.

    Returns
    -------
    Scorer
        For a method to return, or for `evaluate`.

    Examples
    --------
    >>> import pytest_foldbench as foldbench
    >>> library = foldbench.Library("toy", ["x", "y", "z"], ["globin", "globin", "barrel"])
    >>> scores = [[9, 5, 1], [5, 9, 2], [1, 2, 9]]
    >>> foldbench.evaluate(foldbench.matrix(scores), library).metrics["top_hits"]
    2
    """
    lower_is_better = resolve_direction(lower_is_better, evalues)
    scorer = Matrix(
        scores=scores,
        ids=parse_row_ids(ids),
        query_ids=parse_row_ids(query_ids),
        lower_is_better=lower_is_better,
        evalues=evalues,
    )
    return scorer.with_source_ids(
        get_frame_ids(scores, "columns", scorer.ids), get_frame_ids(scores, "index", scorer.query_ids)
    )


class CsrMatrix(NamedTuple):
    """The attributes of a scipy CSR matrix that are used here. `neighbors` builds one without scipy."""

    data: Array
    indices: Array
    indptr: Array
    shape: tuple[int, int]


@dataclass(kw_only=True)
class Matrix(Scorer):
    """What `matrix` returns. The first fields are its validated parameters."""

    scores: Any
    ids: list[str] | None
    query_ids: list[str] | None
    lower_is_better: bool | None
    evalues: bool = False
    # The file from which `scores` were loaded.
    path: Path | None = None
    direction_reason: str | None = None
    # If the source has ids on one axis only, the parameter that would give those of the other.
    assumed_ids: str | None = None

    def create_source(self, request: ScoreRequest) -> ScoreSource:
        library, scores, name = request.library, self.scores, str(self.path or "the matrix")
        if isinstance(scores, str | os.PathLike):
            return self._load_file(Path(scores), library).create_source(request)
        if is_sparse(scores):
            scores = scores.tocsr(copy=True)
            scores.sum_duplicates()
        elif not isinstance(scores, CsrMatrix):
            scores = convert_to_array(name, scores)
        is_dense = isinstance(scores, np.ndarray)
        dtype = scores.dtype if is_dense else scores.data.dtype
        if dtype.kind not in "biufO":
            raise FoldbenchError(f"{name} holds {'text' if dtype.kind in 'SU' else dtype}. Give numbers")
        row_of, column_of = self._match_axes(name, scores.shape, library, request.queries)
        if np.array_equal(row_of, column_of) and _is_triangular(scores, row_of[request.queries]):
            raise FoldbenchError(f"{name} has scores in one triangle only. Mirror them into the other")

        queries = request.queries[np.argsort(row_of[request.queries])]
        if is_dense:
            batches = split_into_batches(queries, compute_block_height(library))
            read_block = self._make_dense_reader(scores, library, row_of, column_of)
        else:
            batches = split_by_hit_count(queries, np.diff(scores.indptr)[row_of[queries]])
            read_block = self._make_sparse_reader(scores, library, row_of, column_of)

        def score_batch(batch: Array) -> list[Block]:
            block = read_block(batch)
            if self.evalues and (block.scores > 0).any():  # the block's scores are negated
                raise FoldbenchError(
                    f"{name} has negative values, so they are not E-values. Replace evalues=True (--evalues) by "
                    "lower_is_better=True (--lower-is-better)"
                )
            return [block]

        # The direction of constant scores, as in a connectivity graph, doesn't affect the ranking.
        is_unknown = not is_dense and self.lower_is_better is None and (scores.data != scores.data[:1]).any()
        missing = "ids" if self.ids is None else self.assumed_ids
        checks = ScoreChecks(
            is_positional=bool(missing),
            chance_error=format_row_order_error(self.path, [missing], bool(self.ids))
            if missing and self.path
            else None,
            direction_reason=self.direction_reason,
            requires_direction_evidence=is_unknown,
        )
        return ScoreSource(batches, score_batch, self.lower_is_better, has_evalues=self.evalues, checks=checks)

    def with_source_ids(self, column_ids: list[str] | None, row_ids: list[str] | None) -> Matrix:
        """Return this scorer with the ids of a data frame or a file. One axis of a square one may stand for both."""
        assumed_ids = "query_ids" if column_ids and self.ids is None and row_ids is None else None
        if row_ids and column_ids is None and self.query_ids is None and len(row_ids) == self.scores.shape[1]:
            column_ids, assumed_ids = row_ids, "ids"
        return replace(self, ids=column_ids, query_ids=row_ids, assumed_ids=assumed_ids)

    def _load_file(self, path: Path, library: Library) -> Matrix:
        """Return this scorer with the scores and any ids of the file at `path`."""
        if is_array_file(path):
            is_npz = path.suffix.lower() == ".npz"
            return replace(self, scores=load_sparse_matrix(path) if is_npz else load_array(path), path=path)
        scores, column_ids, row_ids = read_table(path, IdResolver(library.positions))
        column_ids = reconcile_ids(column_ids, self.ids, f"the header of {path}")
        loaded = replace(self, scores=scores, path=path, query_ids=None if row_ids else self.query_ids)
        return loaded.with_source_ids(column_ids, reconcile_ids(row_ids, self.query_ids, f"the first column of {path}"))

    def _match_axes(self, name: str, shape: tuple[int, ...], library: Library, queries: Array) -> tuple[Array, Array]:
        """Return each domain's row and column, or -1, both of shape (domains,)."""
        row_ids = self.ids if self.query_ids is None else self.query_ids
        if not row_ids and not self.ids and shape == (len(library), len(library)):
            return np.arange(len(library)), np.arange(len(library))
        expected_shape = len(row_ids or library.query_positions), len(self.ids or library.target_positions)
        if shape != expected_shape:
            raise FoldbenchError(
                f"{name} has shape {shape}, but {'the ids call' if row_ids else f'{library.name} calls'} for "
                f"{expected_shape}: a row per query and a column per target. `ids` and `query_ids` can name others, "
                "and foldbench.embeddings takes vectors"
            )

        def match_axis(ids: list[str] | None, default_order: Array, required: Array) -> Array:
            return match_rows(name, ids, library, required) if ids else invert_indices(default_order, len(library))

        targets = library.target_positions
        return match_axis(row_ids, library.query_positions, queries), match_axis(self.ids, targets, targets)

    def _make_dense_reader(
        self, scores: Any, library: Library, row_of: Array, column_of: Array
    ) -> Callable[[Array], Block]:
        """Return a function from query positions, in row order, to their block."""
        targets = library.target_positions[np.argsort(column_of[library.target_positions])]
        columns = ColumnMap(targets, len(library))
        is_masked = np.ma.isMaskedArray(scores)

        def read_block(queries: Array) -> Block:
            array = scores
            if self.path and isinstance(scores, np.memmap):
                # A mapping per block releases its pages afterwards, so that memory use is that of one block.
                order: Any = "C" if scores.flags.c_contiguous else "F"
                array = np.memmap(str(scores.filename), scores.dtype, "r", scores.offset, scores.shape, order)
            # Slice runs of consecutive rows, since indexing by an array would copy them once more.
            rows = row_of[queries]
            bounds = [0, *(np.flatnonzero(np.diff(rows) != 1) + 1).tolist(), len(rows)]
            slices = [array[rows[start] : rows[start] + stop - start] for start, stop in pairwise(bounds)]
            if len(targets) < scores.shape[1]:
                slices = [part.take(column_of[targets], axis=1) for part in slices]
            if is_masked or scores.dtype.kind == "O":

                def format_pair(cell: int) -> str:
                    row, column = divmod(cell, len(targets))
                    return f"{library.ids[queries[row]]!r} against {library.ids[targets[column]]!r}"

                concatenate: Any = np.ma.concatenate if is_masked else np.concatenate
                cells = convert_scores(concatenate(slices).ravel(), get_worst_score(self.lower_is_better), format_pair)
                slices = [cells.reshape(len(rows), -1)]
            return create_dense_block(queries, slices, columns, self.lower_is_better)

        return read_block

    def _make_sparse_reader(
        self, scores: CsrMatrix, library: Library, row_of: Array, column_of: Array
    ) -> Callable[[Array], Block]:
        """Return a function from query positions to their block. Columns that are not targets are ignored."""
        targets = library.target_positions
        target_of = np.full(scores.shape[1], -1)
        target_of[column_of[targets]] = targets

        def read_block(queries: Array) -> Block:
            starts = scores.indptr[row_of[queries]]
            hit_counts = scores.indptr[row_of[queries] + 1] - starts
            cells = concatenate_ranges(starts, hit_counts)
            hit_targets = target_of[scores.indices[cells]]
            return create_sparse_block(queries, hit_counts, hit_targets, scores.data[cells], self.lower_is_better)

        return read_block


def _is_triangular(scores: Any, query_rows: Array) -> bool:
    """Return whether one side of the diagonal is constant or absent, while the other has scores between queries."""
    size = scores.shape[0]
    if size != scores.shape[1] or np.ma.isMaskedArray(scores) or isinstance(scores, CsrMatrix):
        return False
    is_query = invert_indices(query_rows, size) >= 0
    if is_sparse(scores):
        rows, columns = scores.tocoo().coords
        is_used = is_query[rows] & is_query[columns] & (rows != columns)
        is_one_sided = not (rows < columns).any() or not (rows > columns).any()
        return is_one_sided and min(len(np.unique(axis[is_used])) for axis in (rows, columns)) >= _MIN_TRIANGLE_SIZE
    for step in (1, -1):  # reversing both axes swaps the triangles
        array, is_used = np.asarray(scores)[::step, ::step], is_query[::step]
        filler = array[-1, 0]
        if all((array[row, :row] == filler).all() for row in reversed(range(size))):
            row_count, has_score = 0, np.zeros(size, bool)
            for row in np.flatnonzero(is_used).tolist():
                is_filled = (array[row, row + 1 :] != filler) & is_used[row + 1 :]
                row_count += bool(is_filled.any())
                has_score[row + 1 :] |= is_filled
            if min(row_count, int(has_score.sum())) >= _MIN_TRIANGLE_SIZE:
                return True
    return False
