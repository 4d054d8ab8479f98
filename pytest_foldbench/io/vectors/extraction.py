"""Extract one vector per domain from an array, a data frame, a mapping, a file or a directory.

A source is either a *table*, with a row per domain, or a mapping of ids to *entries*. A row or an entry may have
axes for layers and residues, which `Pooling` removes. `name` parameters describe the source in errors.
"""

import os
from collections.abc import Iterable, Iterator, Mapping, Sequence, Sized
from contextlib import contextmanager
from dataclasses import dataclass, replace
from itertools import filterfalse
from pathlib import Path
from typing import Any

import numpy as np

from ...core.arrays import Array, invert_indices
from ...core.exceptions import FoldbenchError, make_unknown_name_error
from ...core.library import Library
from ...core.messages import format_names, quote_value
from ..ids import IdResolver
from ..libraries.label_columns import ID_NAMES
from .arrays import convert_to_array, get_frame_ids, is_sparse, match_rows, parse_ids, reconcile_ids
from .files import (
    MAX_TABLE_ARRAYS,
    SAVED_INDEX_NAME,
    LazyArrays,
    is_table_file,
    open_vector_file,
    read_table,
    validate_dimension_names,
)

POOLS = ("mean",)
# The keys under which `esm-extract` saves a mapping of layers, in order of preference.
_ESM_KEYS = ("mean_representations", "representations", "bos_representations")
# More extra rows than this are padding.
_MAX_SPECIAL_TOKENS = 4


@dataclass(frozen=True)
class Pooling:
    """The parameters of `embeddings` that reduce an entry to a vector."""

    pool: str | None = None
    layer: int | str | None = None
    trim: Sequence[int] | None = None

    def __post_init__(self) -> None:
        if self.pool not in (None, *POOLS):
            raise make_unknown_name_error("pool", self.pool, POOLS)
        if isinstance(self.layer, bool) or not isinstance(self.layer, int | np.integer | str | None):
            raise FoldbenchError(f"layer must be a number or a name, not {quote_value(self.layer)}")
        if self.trim is None:
            return
        counts = self.trim if isinstance(self.trim, list | tuple) else ()
        if len(counts) != 2 or not all(np.issubdtype(type(count), np.integer) and count >= 0 for count in counts):
            raise FoldbenchError(
                f"trim must be (start_count, end_count), two integers >= 0, got {quote_value(self.trim)}"
            )
        if not self.pool:
            raise FoldbenchError('`trim` applies to per-residue arrays. Set pool="mean" (--pool mean), or remove it')

    def reduce_entries(self, name: str, entries: Iterable[Any], library: Library, positions: Array) -> Array:
        """Return an array of shape (positions, dimensions). Only one entry is held in memory at a time."""
        vectors, layer_counts, row_counts = [], set(), {}
        start_count, end_count = self.trim or (0, 0)
        axis_count = 2 if self.pool else 1
        for position, entry in zip(positions.tolist(), entries, strict=True):
            entry_name = f"{name}, {library.ids[position]!r}"
            entry, has_layer_axis = self._unwrap_mappings(entry_name, entry)
            array = _squeeze_batch_axes(_convert_to_numbers(entry_name, entry), axis_count + has_layer_axis)
            shape = array.shape
            if has_layer_axis:
                layer_counts.add(len(array))
                array = _squeeze_batch_axes(self._select_layer(entry_name, array), axis_count)
            if self.pool and array.ndim == 2:
                row_counts[position] = len(array)
                if len(array) <= start_count + end_count:
                    raise FoldbenchError(f"{entry_name}: trim={self.trim} leaves none of {len(array)} rows. Reduce it")
                residues = array[start_count : len(array) - end_count]
                array = residues.mean(axis=0, dtype=float).astype(get_float_dtype(array))
            if array.ndim != 1 or len(layer_counts) > 1:
                raise FoldbenchError(
                    f"{entry_name}: got an array of shape {shape}, not a vector. For a vector per residue, "
                    'set pool="mean" (--pool mean); for one per layer, set `layer` (--layer)'
                )
            vectors.append(np.array(array))  # a view would keep the entry in memory
        _validate_row_counts(name, row_counts, start_count + end_count, library)
        return stack_vectors(name, vectors, library, positions)

    def _unwrap_mappings(self, name: str, entry: Any) -> tuple[Any, bool]:
        """Return the array inside nested mappings, and whether `layer` remains to be applied to its first axis."""
        needs_layer = self.layer is not None
        while isinstance(entry, Mapping):
            keys = {str(key): key for key in entry}
            if needs_layer and str(self.layer) in keys:
                key, needs_layer = str(self.layer), False
            elif esm_keys := [key for key in _ESM_KEYS if key in keys]:
                key = esm_keys[0]
            elif len(keys) == 1 and not (needs_layer and min(keys).isdigit()):
                [key] = keys
            else:
                verb = f"has no layer {quote_value(self.layer)}, but" if needs_layer else "holds"
                raise FoldbenchError(
                    f"{name} {verb} {format_names(entry, 8) or 'nothing'}. Choose one with `layer` (--layer)"
                )
            entry = entry[keys[key]]
        return entry, needs_layer

    def _select_layer(self, name: str, layers: Array) -> Array:
        """Return `layers[self.layer]`, or raise with the valid range."""
        if layers.ndim < 2 + bool(self.pool):
            raise FoldbenchError(f"{name} has shape {layers.shape}, with no axis of layers. Leave out `layer`")
        if isinstance(self.layer, str | None) or not -len(layers) <= self.layer < len(layers):
            raise FoldbenchError(f"{name} has no layer {quote_value(self.layer)}. Choose from 0 to {len(layers) - 1}")
        return layers[self.layer]


def load_vectors(
    source: Any,
    ids: list[str] | None,
    pooling: Pooling,
    library: Library,
    positions: Array,
    *,
    row_orders: Sequence[Array] = (),
    name: str = "the embeddings",
    target_ids: list[str] | None = None,
) -> tuple[Array, bool]:
    """Return a new array of shape (positions, dimensions), and whether ids gave the order of the source's rows.

    A table without ids has a row for each of `positions`, of the library's domains, or of one of `row_orders`.
    For query vectors, `target_ids` are the default of `ids` if the table has as many rows.
    """
    name = str(source) if isinstance(source, str | os.PathLike) else name
    with _open_source(source, library) as (content, stored_ids):
        if isinstance(content, LazyArrays) and pooling.layer is not None:
            layer_group = content.select_group(str(pooling.layer))
            if len(layer_group) >= len(positions):
                content, pooling = layer_group, replace(pooling, layer=None)
        if isinstance(content, Mapping):
            content, stored_ids, pooling = _find_table(name, content, pooling, library)
        ids = get_frame_ids(content, "index", reconcile_ids(stored_ids, ids, name))
        has_target_count = not target_ids or not isinstance(content, Sized) or len(content) == len(target_ids)
        if ids is None and target_ids is not None and has_target_count and not isinstance(content, Mapping):
            ids, name = target_ids, f"{name} (read by `ids`, since `query_ids` is not set)"
        row_orders = [np.arange(len(library)), *row_orders]
        vectors = select_vectors(name, content, ids or None, pooling, library, positions, row_orders)
        return vectors, ids is not None or isinstance(content, Mapping)


@contextmanager
def _open_source(source: Any, library: Library) -> Iterator[tuple[Any, list[str] | None]]:
    """Yield the content of `source`, and the row ids if it is a CSV or Parquet file that has them."""
    if not isinstance(source, str | os.PathLike):
        yield source.toarray() if is_sparse(source) else source, None
    elif is_table_file(path := Path(source)):
        table, column_names, row_ids = read_table(path, IdResolver(library.positions))
        names = column_names or []
        validate_dimension_names(path, list(filterfalse(SAVED_INDEX_NAME.fullmatch, names)))
        if indices := [index for index, name in enumerate(names) if SAVED_INDEX_NAME.fullmatch(name)]:
            table = np.delete(table, indices, axis=1)
        yield table[:, 1:] if _has_row_numbers(table) else table, row_ids
    else:
        with open_vector_file(path) as content:
            yield content, None


def _has_row_numbers(table: Array) -> bool:
    """Return whether the first of several columns counts ten rows or more, as an index without a name does."""
    if table.ndim != 2 or len(table) < 10 or table.shape[1] < 3:
        return False
    return any(np.array_equal(table[:, 0], np.arange(len(table)) + start) for start in (0, 1))


def _find_table(
    name: str, source: Mapping[Any, Any], pooling: Pooling, library: Library
) -> tuple[Any, list[str] | None, Pooling]:
    """Return the only table in `source` or that of the chosen layer, its ids, and the pooling that remains to do.

    A mapping of ids to entries is returned unchanged.
    """
    table_keys = [key for key in source if str(key) == str(pooling.layer)] if pooling.layer is not None else []
    has_many_arrays = not table_keys and len(source) > MAX_TABLE_ARRAYS
    if has_many_arrays or any(map(IdResolver(library.positions).can_resolve, map(str, source))):
        return source, None, pooling
    id_keys = [key for id_name in ID_NAMES for key in source if str(key).lower().removesuffix("s") == id_name][:1]
    if table_keys:
        pooling = replace(pooling, layer=None)
    else:
        arrays = {key: convert_to_array(name, array) for key, array in source.items()}
        table_keys = [key for key, array in arrays.items() if array.ndim >= 2]
        id_keys = id_keys or [key for key, array in arrays.items() if array.dtype.kind in "SU" and array.ndim == 1]
        if len(table_keys) > 1 and len({arrays[key].shape for key in table_keys}) == 1:
            raise FoldbenchError(
                f"{name} holds {format_names(table_keys, 8)}, and no id. Choose one with `layer` (--layer)"
            )
        if len(table_keys) != 1:
            return source, None, pooling
        if len(id_keys) != 1 and len(arrays) > 1:
            raise FoldbenchError(
                f"{name} holds {format_names(arrays, 6)}. Keep only the vectors, and any ids under the name `ids`"
            )
        source = arrays
    ids = parse_ids(convert_to_array(name, source[id_keys[0]]).tolist()) if id_keys else None
    return source[table_keys[0]], ids, pooling


def select_vectors(
    name: str,
    source: Any,
    ids: list[str] | None,
    pooling: Pooling,
    library: Library,
    positions: Array,
    row_orders: Sequence[Array] = (),
) -> Array:
    """Return a new array of shape (positions, dimensions), in the source's dtype.

    A table without `ids` has a row for each of `positions`, or for each position in one of `row_orders`.
    """
    if isinstance(source, Mapping):
        keys = list(source)
        rows = match_rows(name, list(map(str, keys)), library, positions)[positions]
        return pooling.reduce_entries(name, (source[keys[row]] for row in rows.tolist()), library, positions)

    table: Any = source if isinstance(source, list | tuple) else convert_to_array(name, source)
    is_array = isinstance(table, np.ndarray)
    if is_array and not table.ndim:
        raise FoldbenchError(f"{name}: got {quote_value(table.item())}. Give one vector of numbers per domain")
    row_counts = [len(ids)] if ids else list(map(len, [*row_orders, positions]))
    if len(table) not in row_counts:
        raise FoldbenchError(
            f"{name}: got {f'shape {table.shape}' if is_array else f'{len(table):,} rows'}, for {row_counts[0]:,} "
            f"{'ids' if ids else 'domains'}. Give a row per domain, and `ids` if they are other domains"
        )
    if ids:
        rows = match_rows(name, ids, library, positions)[positions]
    elif len(table) == len(positions):
        rows = np.arange(len(positions))
    else:
        rows = invert_indices(row_orders[row_counts.index(len(table))], len(library))[positions]
    if is_array and table.ndim == 2 and table.dtype.kind in "biuf" and table.size and pooling.layer is None:
        return np.ascontiguousarray(table[rows])
    return pooling.reduce_entries(name, (table[row] for row in rows.tolist()), library, positions)


def get_float_dtype(array: Array) -> type:
    """Return float32 for floats of up to 32 bits, and float64 for any other dtype."""
    return np.float32 if array.dtype.kind == "f" and array.itemsize <= 4 else np.float64


def stack_vectors(name: str, vectors: list[Array], library: Library, positions: Array) -> Array:
    """Return an array of shape (positions, dimensions). Raise if the vectors differ in length."""
    for position, vector in zip(positions.tolist(), vectors, strict=True):
        if len(vector) != len(vectors[0]):
            raise FoldbenchError(
                f"{name}: the vectors differ in length, with {len(vectors[0])} dimensions for "
                f"{library.ids[positions[0]]!r} and {len(vector)} for {library.ids[position]!r}. Make them equally long"
            )
    return np.array(vectors)


def _convert_to_numbers(name: str, entry: Any) -> Array:
    """Return `entry` as a non-empty numeric array, or raise."""
    array = convert_to_array(name, entry)
    if array.dtype.kind not in "biuf" or not array.ndim or not array.size:
        kind = "text" if array.dtype.kind in "SU" else array.dtype
        raise FoldbenchError(f"{name}: got {kind} of shape {array.shape}. Give one vector of numbers per domain")
    return array


def _squeeze_batch_axes(array: Array, axis_count: int) -> Array:
    """Remove leading axes of length 1, as from a batch of one domain, down to `axis_count` axes."""
    while array.ndim > axis_count and len(array) == 1:
        array = array[0]
    return array


def _validate_row_counts(name: str, row_counts: dict[int, int], trim_count: int, library: Library) -> None:
    """Raise unless `trim` leaves one row per residue. Fewer rows are allowed, since models truncate long sequences.

    `row_counts` has the untrimmed row count of each per-residue array, by library position.
    """
    if not row_counts or library.lengths is None:
        return
    positions, rows = list(row_counts), np.array(list(row_counts.values()))
    lengths = library.lengths[positions]
    extra_counts = rows - lengths
    index = extra_counts.argmax()
    extra_count = int(extra_counts[index])
    finding = f"{name}: {library.ids[positions[index]]!r} has {rows[index]} rows for {lengths[index]} residues"
    is_constant = not np.ptp(extra_counts[rows < rows.max()] if np.ptp(rows) else extra_counts)
    if extra_count > trim_count and (not is_constant or extra_count > _MAX_SPECIAL_TOKENS):
        raise FoldbenchError(
            f"{finding}. A mean would take in the padding. Cut each array to its domain's length, or pool it yourself"
        )
    if extra_count > trim_count or (0 <= extra_count < trim_count and is_constant and np.ptp(rows)):
        hint = {
            0: "Remove `trim`",
            1: "Set `trim` by the special token's index: (0, 1) if it is last, as in ProtT5, or (1, 0) (--trim 1,0)",
            2: "To remove a start token and an end token, set trim=(1, 1) (--trim 1,1)",
        }.get(extra_count, f"Set trim=(start_count, end_count) (--trim) to remove the {extra_count} special tokens")
        raise FoldbenchError(f"{finding}{f', and `trim` removes {trim_count}' if trim_count else ''}. {hint}")
