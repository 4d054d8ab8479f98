"""Convert the user's arrays and tensors to numpy, and match their rows to a library by id."""

import os
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from ...core.arrays import Array
from ...core.exceptions import FoldbenchError
from ...core.library import Library, StrPath
from ...core.messages import format_duplicates, format_names, quote_value
from ..files import make_read_error
from ..ids import IdResolver
from ..libraries.label_files import read_ids

Ids = Iterable[str] | StrPath
# The value of `dtype.isbuiltin` for a type that another package registers, such as JAX's bfloat16.
_USER_DEFINED_DTYPE = 2


def to_numpy(value: Any) -> Array:
    """Convert a tensor of any framework and device, or nested lists. Floats that numpy lacks become float32."""
    array = value if type(value) is np.ndarray else np.asanyarray(_copy_to_host(value))
    return array.astype(np.float32) if array.dtype.isbuiltin == _USER_DEFINED_DTYPE else array


def _copy_to_host(value: Any) -> Any:
    """Return a value that `np.asanyarray` accepts, without importing any framework."""
    if isinstance(value, list | tuple):
        is_flat = not value or value[0] is None or np.isscalar(value[0])
        return value if is_flat else list(map(_copy_to_host, value))
    kind = type(value)  # a data frame instance also has an attribute for each column
    if hasattr(kind, "detach"):  # PyTorch and Paddle
        value = value.detach().cpu()
        return (value.float() if value.is_floating_point() and value.element_size() < 4 else value).numpy()
    if hasattr(kind, "__cuda_array_interface__") and hasattr(kind, "get"):  # CuPy
        return value.get()
    if hasattr(kind, "__dlpack__") and not hasattr(kind, "__array__"):
        is_on_cpu = value.__dlpack_device__()[0] == 1  # older producers reject the `device` argument
        return np.from_dlpack(value, device=None if is_on_cpu else "cpu")
    return value


def convert_to_array(name: str, value: Any) -> Array:
    """Call `to_numpy`, and raise an error that starts with `name` if the rows are ragged."""
    try:
        return to_numpy(value)
    except ValueError:
        raise FoldbenchError(f"the rows of {name} differ in length. Make them equally long") from None


def is_sparse(value: Any) -> bool:
    """Return whether `value` is a scipy sparse matrix or array."""
    return hasattr(type(value), "tocsr")


def is_data_frame(value: Any) -> bool:
    """Return whether `value` is a data frame, without importing pandas or polars."""
    return hasattr(type(value), "columns")


def is_array_file(path: StrPath) -> bool:
    return os.fspath(path).lower().endswith((".npy", ".npz"))


def load_array(path: StrPath) -> Array:
    """Memory-map a `.npy` file. Pickled objects are an error."""
    with translate_read_errors(path):
        return np.lib.format.open_memmap(path, mode="r")


@contextmanager
def translate_read_errors(path: StrPath) -> Iterator[None]:
    """Convert any exception from reading `path` to `FoldbenchError`, since each reader has its own exception types."""
    try:
        yield
    except FoldbenchError, MemoryError:
        raise
    except Exception as error:
        if isinstance(error, OSError) and error.errno:
            raise make_read_error(path, OSError(error.errno, os.strerror(error.errno))) from None
        reason = str(error).partition("\n")[0][:150].rstrip(".") or "it is truncated"
        raise FoldbenchError(
            f"can't read {path}: {reason}. It must be a complete file of numeric arrays, in the format that its "
            "suffix names, with any ids saved as ids.astype(str)"
        ) from None


def parse_ids(ids: Ids) -> list[str]:
    """Return the ids in an iterable, a `.npy` file, a text file or a FASTA file."""
    if isinstance(ids, str | os.PathLike):
        return parse_ids(load_array(ids)) if str(ids).lower().endswith(".npy") else read_ids(Path(ids))
    if isinstance(ids, set | frozenset) or not isinstance(ids, Iterable):
        raise FoldbenchError(f"ids must be a list in the order of the rows, or a file, not {quote_value(ids)}")
    return [id.decode() if isinstance(id, bytes) else str(id) for id in ids]


def parse_row_ids(ids: Ids | None) -> list[str] | None:
    """Parse `ids` or `query_ids`. Return None if the order is unstated, and an empty list for `"library"`."""
    if ids is None:
        return None
    if isinstance(ids, str) and ids == "library":
        return []
    if not (parsed := parse_ids(ids)):
        raise FoldbenchError('ids is empty. Give the id of each row, or "library" for rows in library order')
    return parsed


def format_row_order_error(path: StrPath, parameters: Sequence[str] = ("ids",), has_one_axis: bool = False) -> str:
    """Return the error for a file without ids that scores like chance. `parameters` are the missing ones."""
    names = " and ".join(f"`{name}` (--{name.replace('_', '-')})" for name in parameters)
    ids, order = ("ids on one axis only", "that axis's") if has_one_axis else ("no ids", "the library's")
    return (
        f"{path} has {ids} and scores no better than chance, as it would in another order than {order}. "
        f'Give the order with {names}. If it is the library\'s, set {parameters[0]}="library"'
    )


def get_frame_ids(frame: Any, axis: str, given_ids: list[str] | None = None) -> list[str] | None:
    """Return the labels of a data frame's `axis` ("index" or "columns"), or `given_ids` if it has default labels."""
    labels = getattr(frame, axis, None)
    labels = list(labels) if isinstance(labels, Iterable) else []
    has_text = any(isinstance(label, str) for label in labels)
    if labels == list(range(len(labels))) or (given_ids and not has_text):
        return given_ids
    return reconcile_ids(list(map(str, labels)), given_ids, f"the data frame's {axis}")


def reconcile_ids(stored_ids: list[str] | None, given_ids: list[str] | None, name: str) -> list[str] | None:
    """Return the ids stored with an array, or else those given as a parameter. Raise if both exist and differ."""
    if stored_ids and given_ids and stored_ids != given_ids:
        raise FoldbenchError(f"the given ids differ from those of {name}. Leave them out, or give a plain array")
    return stored_ids or given_ids


def validate_unique_ids(name: object, ids: list[str]) -> None:
    if len(set(ids)) < len(ids):
        raise FoldbenchError(f"repeated id in {name}: {format_duplicates(ids)}. Keep one of each")


def match_rows(name: str, ids: list[str], library: Library, required_positions: Array) -> Array:
    """Return each domain's index in `ids`, or -1, of shape (domains,). Ids outside the library are ignored."""
    validate_unique_ids(name, ids)
    row_by_position, unknown_ids = IdResolver(library.positions).match_rows(ids, name)
    rows = np.full(len(library), -1)
    rows[list(row_by_position)] = list(row_by_position.values())
    if missing_ids := [library.ids[position] for position in required_positions[rows[required_positions] < 0].tolist()]:
        detail = f", but the unknown id {format_names(unknown_ids)}" if unknown_ids else ""
        raise FoldbenchError(
            f"{name} has no entry for {format_names(missing_ids)}{detail}. It must cover {library.name}"
        )
    return rows
