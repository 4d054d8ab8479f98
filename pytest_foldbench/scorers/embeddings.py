"""`embeddings`: a vector per domain, compared by cosine, dot product, Euclidean or Hamming distance."""

import os
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from ..core.arrays import Array, invert_indices
from ..core.exceptions import FoldbenchError, validate_name
from ..core.library import StrPath
from ..core.messages import quote_value
from ..io.vectors.arrays import Ids, format_row_order_error, is_data_frame, parse_row_ids
from ..io.vectors.cache import get_key_directory
from ..io.vectors.extraction import Pooling, load_vectors
from ..io.vectors.files import validate_dimension_names
from ..ranking.blocks import Block, ColumnMap, DenseBlock
from .base import (
    Execution,
    ScoreChecks,
    Scorer,
    ScoreRequest,
    ScoreSource,
    compute_block_height,
    split_into_batches,
    validate_batch_size,
    validate_flag,
)
from .similarity import (
    Kernel,
    VectorSet,
    convert_to_signs,
    factor_out_scale,
    is_like_packed_bits,
    limit_blas_threads,
    normalize_batch,
    normalize_vectors,
    sort_canonically,
    validate_vectors,
)
from .vector_function import VectorFunction

SIMILARITIES = ("cosine", "dot", "euclidean", "hamming")
# BLAS needs a few hundred rows per product to reach its speed, which is more than one ranked block has.
_PRODUCT_ROW_COUNT = 384
_MAX_PRODUCT_CELL_COUNT = 40_000_000


def embeddings(
    source: Any,
    ids: Ids | None = None,
    similarity: str = "cosine",
    batch_size: int = 256,
    query_source: Any = None,
    *,
    query_ids: Ids | None = None,
    pool: str | None = None,
    trim: tuple[int, int] | None = None,
    layer: int | str | None = None,
    cache: StrPath | None = None,
    key: str | None = None,
    lower_is_better: bool | None = None,
    spot_check: bool = True,
) -> Scorer:
    """Score a method by a vector for each domain. The most similar target ranks first.

    Parameters
    ----------
    source : array, path, mapping or callable
        An array or tensor of shape (domains, dimensions); `{id: vector}`; a `.npy`, `.npz`, `.h5`, `.safetensors`,
        `.pt`, CSV or Parquet file; a directory with a file for each domain; or a function that takes a list of domains
        and returns their vectors. The function runs in the calling process, so it can use a GPU.
    ids : list of str or path, optional
        The id of each row, as a list, a file of ids or a FASTA file. `"library"` states library order, without which
        a file that has no ids and scores like chance is an error.
    similarity : {"cosine", "dot", "euclidean", "hamming"}
        How vectors are compared. For the two distances, the nearest target ranks first. "hamming" takes binary
        vectors, or bits packed into uint8 or int8.
    batch_size : int
        The maximum number of domains in one call of a function. They are of similar length, and the longest come first.
    query_source : array, path, mapping or callable, optional
        The queries' own vectors, if they differ from the targets'.
    query_ids : list of str or path, optional
        The same as `ids`, for the rows of `query_source`. The default is `ids`, if the row counts are equal.
    pool : {"mean"}, optional
        How to make one vector of a domain's array of shape (residues, dimensions).
    trim : (int, int), optional
        With `pool`: the numbers of special tokens to remove from the start and the end of each array.
    layer : int or str, optional
        Which of a domain's several layers to take: its name in a mapping, or its index on an array's first axis.
    cache : path, optional
        A directory that stores a function's vectors, so that a later run computes only those that are missing.
    key : str, optional
        With `cache`: a name for the model's weights and settings. A change to your own code needs no new key.
    lower_is_better : bool, optional
        States the direction, if it isn't the similarity's own.
    spot_check : bool
        Whether to call a function again on about 1% of the domains. A vector that differs by more than rounding, from
        its first result or from the cache, is an error.

    Returns
    -------
    Scorer
        To return from a method fixture, or to pass to `evaluate`.

    Examples
    --------
    >>> import pytest_foldbench as foldbench
    >>> def composition(domains):
    ...     return [[domain.sequence.count(residue) for residue in "ACDEFGHIKLMNPQRSTVWY"] for domain in domains]
    >>> foldbench.evaluate(foldbench.embeddings(composition), "scope82").metrics["queries"]
    27
    """
    validate_flag("spot_check", spot_check)
    validate_batch_size(batch_size)
    validate_name("similarity", similarity, SIMILARITIES)
    if query_ids is not None and query_source is None:
        raise FoldbenchError("`query_ids` names the rows of `query_source` (--query-embeddings), which is not set")
    if cache is not None or key is not None:
        if not (callable(source) or callable(query_source)):
            raise FoldbenchError(
                "`cache` and `key` apply to a function, and these vectors are precomputed. Leave them out"
            )
        if not isinstance(cache, str | os.PathLike):
            raise FoldbenchError(f"`cache` must be the path of a directory, not {quote_value(cache)}")
        if not isinstance(key, str) or not key:
            raise FoldbenchError(
                f'`cache` needs a `key` that names the model, such as "esm2-8M", not {quote_value(key)}'
            )
    return Embeddings(
        source=source,
        ids=parse_row_ids(ids),
        query_source=query_source,
        query_ids=parse_row_ids(query_ids),
        similarity=similarity,
        batch_size=batch_size,
        pooling=Pooling(pool=pool, layer=layer, trim=trim),
        cache_root=None if cache is None else Path(cache).expanduser().absolute(),
        key=key or "",
        lower_is_better=similarity in ("euclidean", "hamming") if lower_is_better is None else lower_is_better,
        spot_check=spot_check,
    )


@dataclass(kw_only=True)
class Embeddings(Scorer):
    """What `embeddings` returns. The fields are its validated parameters."""

    source: Any
    ids: list[str] | None
    query_source: Any
    query_ids: list[str] | None
    similarity: str
    batch_size: int
    pooling: Pooling
    cache_root: Path | None
    key: str
    lower_is_better: bool | None
    spot_check: bool

    def create_source(self, request: ScoreRequest) -> ScoreSource:
        library, lower_is_better, notes = request.library, self.lower_is_better, list[str]()
        queries, targets, scale, checks = self._load_vector_sets(request, notes)
        kernel = Kernel(self.similarity, targets.vectors, scale)
        columns, row_by_position = (
            ColumnMap(targets.positions, len(library)),
            invert_indices(queries.positions, len(library)),
        )
        query_vectors, first_equal = queries.vectors, targets.first_equal
        duplicates = np.flatnonzero(first_equal != np.arange(len(first_equal)))
        is_requested = np.zeros(len(library), bool)
        is_requested[request.queries] = True
        block_height = compute_block_height(library)

        def score_batch(batch: Array) -> Iterator[Block]:
            vectors = query_vectors[row_by_position[batch]]
            products = kernel.compute_products(vectors)
            for start in range(0, len(batch), block_height):
                rows = slice(start, start + block_height)
                if is_requested[batch[rows]].any():
                    scores = kernel.convert_products(products[rows], vectors[rows])
                    # BLAS may round two equal columns differently, and identical vectors must tie.
                    scores[:, duplicates] = scores[:, first_equal[duplicates]]
                    yield DenseBlock(
                        batch[rows], np.negative(scores, out=scores) if lower_is_better else scores, columns
                    )

        # The batches don't depend on the requested queries, since BLAS rounds differently for another batch size.
        batch_size = max(block_height, min(_PRODUCT_ROW_COUNT, _MAX_PRODUCT_CELL_COUNT // len(first_equal)))
        batches = [batch for batch in split_into_batches(queries.positions, batch_size) if is_requested[batch].any()]
        execution = Execution(use_workers=True, context=limit_blas_threads)
        return ScoreSource(batches, score_batch, lower_is_better, notes=notes, execution=execution, checks=checks)

    def _load_vector_sets(
        self, request: ScoreRequest, notes: list[str]
    ) -> tuple[VectorSet, VectorSet, float | None, ScoreChecks]:
        """Return the queries, the targets, the `scale` for `Kernel`, and the checks on the order of the rows."""
        library = request.library
        queries, targets = library.query_positions, library.target_positions
        if self.query_source is None:
            positions = np.union1d(queries, targets)
            vectors, has_ids = self._load_source(request, positions, notes, is_query_source=False)
            query_rows, target_rows, has_query_ids = (
                positions.searchsorted(queries),
                positions.searchsorted(targets),
                True,
            )
        else:
            query_vectors, has_query_ids = self._load_source(request, queries, notes, is_query_source=True)
            vectors, has_ids = self._load_source(request, targets, notes, is_query_source=False)
            if query_vectors.shape[1] != vectors.shape[1]:
                raise FoldbenchError(
                    f"the queries' vectors have {query_vectors.shape[1]} dimensions, and the targets' "
                    f"{vectors.shape[1]}. Make them equally long"
                )
            positions, vectors = np.concatenate([queries, targets]), np.concatenate([query_vectors, vectors])
            query_rows, target_rows = np.split(np.arange(len(positions)), [len(queries)])

        if self.similarity == "hamming":
            vectors = convert_to_signs(vectors)
        elif is_like_packed_bits(vectors):
            raise FoldbenchError(
                f"the {vectors.dtype} vectors use all byte values about evenly, as packed bits do. Set "
                'similarity="hamming" (--similarity hamming); if they are numbers, convert them to float32'
            )
        elif vectors.dtype == np.uint8 and vectors.max() > 127:
            notes.append('the uint8 vectors were read as numbers; for packed bits, set similarity="hamming"')
        validate_vectors(self.similarity, library, vectors, positions)
        integers = factor_out_scale(vectors, per_row=self.similarity == "cosine")
        vectors, scale = integers or (normalize_vectors(self.similarity, vectors), None)

        target_set = sort_canonically(library, targets, vectors, target_rows)
        is_same_set = np.array_equal(query_rows, target_rows)
        query_set = target_set if is_same_set else sort_canonically(library, queries, vectors, query_rows)
        positional = ({} if has_ids else {"ids": self.source}) | (
            {} if has_query_ids else {"query_ids": self.query_source}
        )
        paths = [source for source in positional.values() if isinstance(source, str | os.PathLike)]
        chance_error = format_row_order_error(paths[0], list(positional)) if paths else None
        return query_set, target_set, scale, ScoreChecks(is_positional=bool(positional), chance_error=chance_error)

    def _load_source(
        self, request: ScoreRequest, positions: Array, notes: list[str], is_query_source: bool
    ) -> tuple[Array, bool]:
        """Return an array of shape (positions, dimensions), and whether ids gave the order of the source's rows."""
        source = self.query_source if is_query_source else self.source
        if not callable(source):
            if is_data_frame(source):
                hint = ", or make it the index if it holds the ids"
                validate_dimension_names("the data frame", list(map(str, source.columns)), hint)
            ids, target_ids = (self.query_ids, self.ids) if is_query_source else (self.ids, None)
            return load_vectors(source, ids, self.pooling, request.library, positions, target_ids=target_ids)
        # Each repeat has its own model, even under one key.
        settings = (
            self.pooling.pool,
            self.pooling.layer,
            *(self.pooling.trim or ()),
            is_query_source,
            request.repeat or 0,
        )
        function = VectorFunction(
            function=source,
            library=request.library,
            batch_size=self.batch_size,
            pooling=self.pooling,
            spot_check=self.spot_check,
            normalize=partial(normalize_batch, self.similarity, request.library),
            cache_directory=self.cache_root and get_key_directory(self.cache_root, self.key, *settings),
        )
        return function.compute_vectors(request, positions, notes), True
