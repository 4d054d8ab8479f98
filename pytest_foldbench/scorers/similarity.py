"""Vector similarities, computed so that ties are exact and the row order does not affect the rounding."""

from contextlib import AbstractContextManager
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from ..core.arrays import Array, get_scratch_buffer
from ..core.exceptions import FoldbenchError
from ..core.library import Library
from ..core.messages import format_names
from ..io.vectors.extraction import get_float_dtype

# Dot products of integer vectors with squared norms up to this are exact in float32.
_MAX_EXACT_SQUARED_NORM = 2**24


def normalize_batch(similarity: str, library: Library, vectors: Array, positions: Array) -> Array:
    """Return the form that the spot check compares. Under cosine, it ignores padding that only scales a vector."""
    vectors = convert_to_signs(vectors) if similarity == "hamming" else vectors
    validate_vectors(similarity, library, vectors, positions)
    return normalize_vectors(similarity, vectors)


def validate_vectors(similarity: str, library: Library, vectors: Array, positions: Array) -> None:
    """Raise `FoldbenchError` for a vector that is not finite, or is all zeros under cosine."""
    largest, smallest = vectors.max(axis=1), vectors.min(axis=1)
    if len(invalid := positions[~(np.isfinite(largest) & np.isfinite(smallest))]):
        raise FoldbenchError(f"the vector of {format_names(library.ids[i] for i in invalid)} holds NaN or infinity")
    if similarity == "cosine" and len(invalid := positions[(largest == 0) & (smallest == 0)]):
        raise FoldbenchError(
            f"the vector of {format_names(library.ids[i] for i in invalid)} is all zeros, so it has no cosine. "
            'Give it a direction, or use similarity="dot"'
        )


def normalize_vectors(similarity: str, vectors: Array) -> Array:
    """Convert to float32 or float64, and to unit length under cosine. May modify `vectors`."""
    vectors = vectors.astype(get_float_dtype(vectors), copy=False)
    if similarity == "cosine":
        vectors /= np.maximum(vectors.max(axis=1), -vectors.min(axis=1))[:, None]  # prevents overflow and underflow
        vectors /= np.sqrt(_compute_squared_norms(vectors))[:, None]
    return vectors


def is_like_packed_bits(vectors: Array) -> bool:
    """Packed bits are near uniform over a byte, with an SD of 74. Quantised numbers are bell-shaped, and near 40."""
    if vectors.dtype.kind not in "iu" or vectors.itemsize > 1:
        return False
    sample = vectors[:: len(vectors) // 1000 + 1]
    return bool(sample.std() > 64 and len(np.unique(sample)) > min(128, sample.size / 4))


def convert_to_signs(vectors: Array) -> Array:
    """Convert binary vectors or packed bits to float32 values of -1 and 1, of shape (vectors, bits)."""
    smallest, largest = vectors.min(), vectors.max()
    if ((vectors == largest) | (vectors == min(smallest, 0))).all():
        bits: Array = vectors > smallest
    elif vectors.dtype.kind in "iu" and vectors.itemsize == 1 and int(largest) - int(smallest) > 2:
        bits = np.unpackbits(vectors.view(np.uint8), axis=1)
    else:
        raise FoldbenchError(
            f'similarity="hamming" needs binary vectors, got {vectors.dtype} values from {smallest} to {largest}. '
            "Give booleans, 0 and 1, -1 and 1, or bits packed into uint8"
        )
    return np.where(bits, np.float32(1), np.float32(-1))


def factor_out_scale(vectors: Array, per_row: bool) -> tuple[Array, float] | None:
    """Return small integers, as float32, and a scale whose product is `vectors`, or None if there are none.

    Counts, quantised vectors and sign vectors have many exact ties, which only integer arithmetic preserves.
    With `per_row`, each row may have its own scale, and the returned scale is meaningless.
    """
    for sample in (vectors[:8], vectors):  # the first rows reject ordinary floats quickly
        scale = np.ones((1, 1))
        if sample.dtype.kind == "f" and not (sample == np.rint(sample)).all():
            scale = np.abs(sample).max(axis=1 if per_row else None, keepdims=True)
            sample = sample / scale
            if not (sample == np.rint(sample)).all():
                return None
        if _compute_squared_norms(sample).max() > _MAX_EXACT_SQUARED_NORM:
            return None
    return sample.astype(np.float32, copy=False), float(scale[0, 0])


def _compute_squared_norms(vectors: Array) -> Array:
    return np.einsum("ij,ij->i", vectors, vectors, dtype=float, casting="unsafe")


class VectorSet(NamedTuple):
    """The queries or the targets, a row each."""

    positions: Array
    vectors: Array
    first_equal: Array  # the index of the first row that equals each row


def sort_canonically(library: Library, positions: Array, vectors: Array, rows: Array) -> VectorSet:
    """Sort `vectors[rows]` by their bytes and labels, so that neither ids nor file order affect the rounding."""
    vectors += 0.0  # -0.0 becomes 0.0, so that equal vectors have equal bytes
    keys = np.ascontiguousarray(vectors).view(np.dtype((np.void, vectors[0].nbytes)))[:, 0]
    labels = [library.labels[position] for position in positions.tolist()]
    label_order = np.array(sorted(range(len(labels)), key=labels.__getitem__))
    order = label_order[np.argsort(keys[rows[label_order]], kind="stable")]
    vectors = vectors[rows[order]]
    is_distinct = np.concatenate([[True], (vectors[1:] != vectors[:-1]).any(axis=1)])
    return VectorSet(positions[order], vectors, np.maximum.accumulate(np.arange(len(order)) * is_distinct))


class Kernel:
    """Computes a similarity as one matrix product and an elementwise conversion.

    `scale` is that of `factor_out_scale` if the vectors are integers, and None if they are normalized floats.
    """

    def __init__(self, similarity: str, targets: Array, scale: float | None) -> None:
        self._similarity, self._scale = similarity, scale
        self._origin = targets[0].astype(float)
        self._factor = self._make_distance_factor(targets, is_query=False) if similarity == "euclidean" else targets
        if similarity == "cosine" and scale is not None:
            self._squared_norms = _compute_squared_norms(targets)

    def compute_products(self, queries: Array) -> Array:
        """Return a scratch buffer of shape (queries, targets)."""
        if self._similarity == "euclidean":
            queries = self._make_distance_factor(queries, is_query=True)
        products = get_scratch_buffer("product", (len(queries), len(self._factor)), self._factor.dtype)
        with limit_blas_threads(), np.errstate(all="ignore"):
            return np.matmul(queries, self._factor.T, out=products)

    def convert_products(self, products: Array, queries: Array) -> Array:
        """Return the similarities or distances of these rows of products, which may be overwritten."""
        match self._similarity:
            case "hamming":
                np.subtract(queries.shape[1], products, out=products)
                products /= 2
            case "euclidean":
                np.sqrt(np.maximum(products, 0, out=products), out=products)
                if self._scale not in (None, 1):
                    products *= self._scale
            case "dot" if self._scale not in (None, 1):
                return np.multiply(products, self._scale**2, dtype=float)
            case "cosine" if self._scale is not None:
                # Both terms of this quotient are exact, so equal cosines give equal floats.
                squares = np.square(products, out=get_scratch_buffer("cosine", products.shape, float), dtype=float)
                for row, squared_norm in zip(squares, _compute_squared_norms(queries), strict=True):
                    row /= squared_norm * self._squared_norms
                return np.copysign(np.sqrt(squares, out=squares), products, out=squares)
        return products

    def _make_distance_factor(self, vectors: Array, is_query: bool) -> Array:
        """Return shape (vectors, dimensions + 2), such that queries times targets is -2 q.t + |q|^2 + |t|^2.

        The factor is in float64 and relative to one of the targets, to avoid cancellation between close points.
        """
        factor = np.ones((len(vectors), vectors.shape[1] + 2))
        centred = np.subtract(vectors, self._origin, out=factor[:, :-2])
        factor[:, -2 if is_query else -1] = _compute_squared_norms(centred)
        if is_query:
            centred *= -2
        return factor


def limit_blas_threads() -> AbstractContextManager[Any]:
    """Limit BLAS to one thread, since more would oversubscribe the cores and change the rounding.

    Some BLAS builds have a limit per process and others per thread, so the main thread and each worker thread enter it.
    """
    return _get_threadpool_controller().limit(limits=1, user_api="blas")


@cache
def _get_threadpool_controller() -> Any:
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController()
