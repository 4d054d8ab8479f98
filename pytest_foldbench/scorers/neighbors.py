"""`neighbors`: the k nearest neighbours of each query, which are ranked as a sparse matrix."""

import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from ..core.arrays import Array
from ..core.exceptions import FoldbenchError
from ..core.library import Library
from ..io.vectors.arrays import Ids, convert_to_array, get_frame_ids, load_array, parse_row_ids, reconcile_ids
from .base import Scorer, ScoreRequest, ScoreSource
from .matrix import CsrMatrix, Matrix


def neighbors(
    indices: Any, scores: Any, ids: Ids | None = None, query_ids: Ids | None = None, lower_is_better: bool | None = None
) -> Scorer:
    """Score a method by each query's nearest neighbours, as a vector index such as faiss returns them.

    Parameters
    ----------
    indices : array_like of int or path of a `.npy` file, of shape (queries, k)
        The index of each neighbour among the targets. -1 is no hit.
    scores : array_like or path of a `.npy` file, of shape (queries, k)
        The similarity or the distance of each neighbour.
    ids : sequence of str or path, optional
        The id for each index, and for each row unless `query_ids` is given. The default is library order, which
        `"library"` states.
    query_ids : sequence of str or path, optional
        The id of each row, or `"library"`.
    lower_is_better : bool, optional
        The direction of the scores. Unless it is stated, lower is better if every row ascends, and higher if
        every row descends; either is checked against the labels. Unsorted rows are treated as by a sparse `matrix`.

    Returns
    -------
    Scorer
        For a method to return, or for `evaluate`.

    Examples
    --------
    >>> import pytest_foldbench as foldbench
    >>> library = foldbench.Library("toy", ["x", "y", "z"], ["globin", "globin", "barrel"])
    >>> indices, distances = [[0, 1], [1, 0], [2, -1]], [[0, 0.3], [0, 0.3], [0, 3.4e38]]
    >>> foldbench.evaluate(foldbench.neighbors(indices, distances), library).metrics["top_hits"]
    2
    """
    row_ids = parse_row_ids(query_ids)
    for frame in (indices, scores):
        labels = get_frame_ids(frame, "index")
        if labels and not all(map(str.isdigit, labels)):  # integers are left over from sorting or filtering the rows
            row_ids = reconcile_ids(labels, row_ids, "the data frame's index")
    return Neighbors(
        indices=indices,
        scores=scores,
        ids=parse_row_ids(ids),
        query_ids=row_ids,
        lower_is_better=lower_is_better,
    )


@dataclass(kw_only=True)
class Neighbors(Scorer):
    """What `neighbors` returns. It validates the two arrays, and is then ranked as a sparse `Matrix`."""

    indices: Any
    scores: Any
    ids: list[str] | None
    query_ids: list[str] | None
    lower_is_better: bool | None

    def create_source(self, request: ScoreRequest) -> ScoreSource:
        indices, scores = self._load_arrays()
        shape = self._infer_shape(request.library, indices)
        is_hit = indices != -1
        ordered = np.sort(np.where(np.isfinite(scores), indices.astype(np.int64, copy=False), -1), axis=1)
        is_duplicate = (ordered[:, 1:] == ordered[:, :-1]) & (ordered[:, 1:] >= 0)
        if len(rows := np.flatnonzero(is_duplicate.any(axis=1))):
            raise FoldbenchError(
                f"row {rows[0]} of indices has a repeated index. Pass the indices before the scores, and pad with -1"
            )
        is_pair, left, right = is_hit[:, :-1] & is_hit[:, 1:], scores[:, :-1], scores[:, 1:]
        has_increase, has_decrease = ((left < right) & is_pair).any(), ((left > right) & is_pair).any()
        is_inferred = self.lower_is_better is None and has_increase != has_decrease
        reason = f"the scores {'ascend' if has_increase else 'descend'} in every row"
        offsets = np.concatenate([[0], is_hit.sum(axis=1).cumsum()])
        return Matrix(
            scores=CsrMatrix(data=scores[is_hit], indices=indices[is_hit], indptr=offsets, shape=shape),
            ids=self.ids,
            query_ids=self.query_ids,
            lower_is_better=bool(has_increase) if is_inferred else self.lower_is_better,
            path=Path(self.indices) if isinstance(self.indices, str | os.PathLike) else None,
            direction_reason=reason if is_inferred else None,
        ).create_source(request)

    def _load_arrays(self) -> tuple[Array, Array]:
        """Return the validated indices and scores, both of shape (queries, k)."""
        indices, scores = (
            load_array(value) if isinstance(value, str | os.PathLike) else convert_to_array(name, value)
            for name, value in (("indices", self.indices), ("scores", self.scores))
        )
        if indices.ndim != 2 or indices.shape != scores.shape:
            raise FoldbenchError(
                f"indices has shape {indices.shape}, and scores {scores.shape}. Both must be (queries, k)"
            )
        if indices.size and isinstance(indices.flat[0], str | bytes):
            raise FoldbenchError(
                "indices holds strings, not integers. Replace each id by its index in `ids` or among the library's "
                "targets, or pass (query, target, score) rows to foldbench.hits"
            )
        if indices.dtype.kind not in "iu" or scores.dtype.kind not in "biuf":
            raise FoldbenchError(
                f"indices must be integers and scores numbers, got {indices.dtype} and {scores.dtype}. "
                "Pass the indices first; faiss returns them second"
            )
        return indices, scores

    def _infer_shape(self, library: Library, indices: Array) -> tuple[int, int]:
        """Return the shape of the equivalent matrix. Raise if `indices` doesn't fit it."""
        row_ids = self.ids if self.query_ids is None else self.query_ids
        row_count, column_count = len(row_ids or library.query_positions), len(self.ids or library.target_positions)
        if not row_ids and not self.ids and len(indices) == len(library) != row_count:
            row_count = column_count = len(library)
        if len(indices) != row_count:
            raise FoldbenchError(
                f"indices has {len(indices):,} rows, not {row_count:,}. Name its rows with `query_ids`"
            )
        if len(invalid := indices[(indices < -1) | (indices >= column_count)]):
            is_off_by_one = (invalid == column_count).all()
            raise FoldbenchError(
                f"indices has the value {invalid[0]}, outside the range from -1 to {column_count - 1}. "
                f"{'If the indices are 1-based, subtract 1. Otherwise, give' if is_off_by_one else 'Give'} "
                "the ids of all indexed vectors with `ids`"
            )
        return row_count, column_count
