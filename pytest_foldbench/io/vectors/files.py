"""Readers for .npy, .npz, HDF5, safetensors and PyTorch files, for directories of them, and for CSV and Parquet.

Arrays are read on demand, and no reader executes code from a file.
"""

import io
import math
import os
import pickle
import re
import zipfile
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from functools import lru_cache
from importlib import import_module
from pathlib import Path
from typing import Any

import numpy as np

from ...core import input_limits
from ...core.arrays import Array
from ...core.exceptions import FoldbenchError
from ...core.messages import format_names
from ..files import is_parquet, strip_compression_suffix
from ..ids import IdResolver
from .arrays import load_array, translate_read_errors, validate_unique_ids

# A file with more arrays than this has an entry per id, and not a table with its ids and other columns.
MAX_TABLE_ARRAYS = 10

# What pandas calls a saved index when it reads the file again.
SAVED_INDEX_NAME = re.compile(r"Unnamed: \d+(\.\d+)?")
_TEXT_SUFFIXES = (".csv", ".tsv", ".txt")


class LazyArrays(Mapping[str, Any]):
    """The named entries of a file. `read_entry` takes an index into `names`."""

    def __init__(self, path: Path, names: list[str], read_entry: Callable[[int], Any]) -> None:
        validate_unique_ids(path, names)
        self._path, self._read_entry = path, read_entry
        self._indices = {name: index for index, name in enumerate(names)}

    def __getitem__(self, name: str) -> Any:
        index = self._indices[name]
        try:
            return self._read_entry(index)
        except Exception:
            with translate_read_errors(self._path):  # entered only on failure, since this runs once per domain
                raise

    def __iter__(self) -> Iterator[str]:
        return iter(self._indices)

    def __len__(self) -> int:
        return len(self._indices)

    def select_group(self, group: str) -> LazyArrays:
        """Return the entries with the path component `group`, renamed without it: `x/6` and `6/x` become `x`."""
        names = [name for name in self if group in name.split("/") and name != group]
        new_names = ["/".join(part for part in name.split("/") if part != group) for name in names]
        return LazyArrays(self._path, new_names, lambda index: self[names[index]])


@contextmanager
def open_vector_file(path: Path) -> Iterator[Any]:
    """Yield the content of a file or directory: an array, or a mapping of names to arrays or further mappings."""
    with ExitStack() as exit_stack:
        with translate_read_errors(path):
            path.stat()  # report a missing file before a missing package
            reader = _open_directory if path.is_dir() else READERS.get(path.suffix.lower())
            if not reader:
                suffixes = ", ".join([*READERS, *_TEXT_SUFFIXES, ".parquet"])
                raise FoldbenchError(f"{path} is no known file of vectors. Give a directory, or one of: {suffixes}")
            content = reader(path, exit_stack)
        yield content


def _open_npz(path: Path, exit_stack: ExitStack) -> LazyArrays:
    """`np.load` parses each member's header with `ast.literal_eval`, which takes most of its time on small arrays."""
    archive = exit_stack.enter_context(zipfile.ZipFile(path))
    members = archive.infolist()
    _validate_size(path, sum(member.file_size for member in members))

    def read_entry(index: int) -> Array:
        data = archive.read(members[index])
        offset = data.index(b"\n", 12) + 1  # the header follows a prefix of up to 12 bytes, and ends with a newline
        shape, is_fortran_order, dtype = _parse_npy_header(data[:offset])
        return np.frombuffer(data, dtype, offset=offset).reshape(shape, order="F" if is_fortran_order else "C")

    return LazyArrays(path, [member.filename.removesuffix(".npy") for member in members], read_entry)


@lru_cache(maxsize=4096)
def _parse_npy_header(header: bytes) -> tuple[tuple[int, ...], bool, np.dtype]:
    """Return the shape, whether the order is Fortran's, and the dtype."""
    stream = io.BytesIO(header)
    is_version_1 = np.lib.format.read_magic(stream) == (1, 0)
    return (np.lib.format.read_array_header_1_0 if is_version_1 else np.lib.format.read_array_header_2_0)(stream)


def _open_hdf5(path: Path, exit_stack: ExitStack) -> LazyArrays:
    """Use h5py's low-level API, since creating a `Dataset` takes longer than reading a vector."""
    h5py = _import_optional("h5py", path)
    file = exit_stack.enter_context(h5py.File(path, "r"))
    # A slash in an id creates a group, so the id is the dataset's full path.
    links: list[bytes] = []
    file.id.links.visit(links.append)
    groups = {link.rpartition(b"/")[0] for link in links}
    links = [link for link in links if link not in groups]
    names = [link.decode() for link in links]
    # bio_embeddings names each dataset by a hash or a number, and stores the id in an attribute.
    if links and "original_id" in file[links[0]].attrs:
        ids = (file[link].attrs.get("original_id", link) for link in links)
        names = [id.decode() if isinstance(id, bytes) else str(id) for id in ids]

    # Querying a shape and a type takes as long as reading a vector. In a file with an entry per id, uncompressed float
    # datasets of equal size have the same shape, so the first of each size supplies it. HDF5 converts other dtypes.
    layouts: dict[int | None, tuple[tuple[int, ...], np.dtype, Any]] = {}
    file_id, has_entry_per_id = file.id, len(links) > MAX_TABLE_ARRAYS

    def read_entry(index: int) -> Array:
        dataset = h5py.h5d.open(file_id, links[index])
        byte_count = dataset.get_storage_size() if dataset.get_offset() else None  # chunked data has no offset
        if (layout := layouts.get(byte_count)) is None:
            shape, dtype = dataset.shape, dataset.dtype
            _validate_size(path, dtype.itemsize * math.prod(shape))
            if dtype.kind == "O":
                return np.array(h5py.Dataset(dataset).asstr()[()], str)
            layout = shape, dtype, (h5py.h5s.create_simple(shape), h5py.h5t.py_create(dtype))
            if byte_count and has_entry_per_id and dtype.kind == "f":
                layouts[byte_count] = layout
        shape, dtype, (memory_space, memory_type) = layout
        array = np.empty(shape, dtype)
        dataset.read(memory_space, h5py.h5s.ALL, array, memory_type)  # raises unless the element counts are equal
        return array

    return LazyArrays(path, names, read_entry)


def _open_safetensors(path: Path, exit_stack: ExitStack) -> LazyArrays:
    file = exit_stack.enter_context(_import_optional("safetensors", path).safe_open(path, framework="numpy"))
    names = file.keys()

    def read_entry(index: int) -> Any:
        if file.get_slice(names[index]).get_dtype() == "BF16":
            _import_optional("ml_dtypes", path)  # registers bfloat16 with numpy
        return file.get_tensor(names[index])

    return LazyArrays(path, names, read_entry)


def _open_torch(path: Path, _: ExitStack) -> Any:
    """Load a file of plain tensors, and refuse any that could run code."""
    torch = _import_optional("torch", path)
    if torch.__version__ < "2.10":  # TorchVersion compares numerically
        raise FoldbenchError(
            f"can't read {path} safely: before 2.10, torch.load can run code (CVE-2026-24747). Upgrade torch"
        )
    if not zipfile.is_zipfile(path):
        raise FoldbenchError(
            f"can't read {path}: it is truncated, or a bare pickle as PyTorch wrote before 1.6, which could run code. "
            "Give a complete file from a current torch.save"
        )
    try:
        return torch.load(path, map_location="cpu", weights_only=True, mmap=True)
    except pickle.UnpicklingError:
        raise FoldbenchError(
            f"{path} holds more than plain tensors, so loading it could run code. "
            "Save a tensor, or a dict of ids and tensors; convert numpy arrays to tensors first"
        ) from None


def _open_directory(directory: Path, exit_stack: ExitStack) -> LazyArrays:
    """Return an entry for each file of vectors under `directory`, named by its path without the suffix."""
    # `esm-extract` names a file by the full FASTA header, in which a slash creates a subdirectory.
    paths = (Path(parent, name) for parent, _, names in os.walk(directory) for name in names if name[0] != ".")
    files = sorted(path for path in paths if path.suffix.lower() in READERS)
    if not files:
        raise FoldbenchError(
            f"{directory} holds no file of vectors. Name each file by its domain's id and one of: {', '.join(READERS)}"
        )
    current_file = exit_stack.enter_context(ExitStack())

    def read_entry(index: int) -> Any:
        current_file.close()
        return current_file.enter_context(open_vector_file(files[index]))

    return LazyArrays(directory, [file.relative_to(directory).with_suffix("").as_posix() for file in files], read_entry)


READERS: dict[str, Callable[[Path, ExitStack], Any]] = {
    ".npy": lambda path, _: load_array(path),
    ".npz": _open_npz,
    ".h5": _open_hdf5,
    ".hdf5": _open_hdf5,
    ".safetensors": _open_safetensors,
    ".pt": _open_torch,
    ".pth": _open_torch,
}


def load_sparse_matrix(path: Path) -> Any:
    """Read a file that `scipy.sparse.save_npz` wrote."""
    with open_vector_file(path) as arrays:
        if "format" not in list(arrays):
            raise FoldbenchError(
                f"{path} is an archive, which can't be memory-mapped. Save a score matrix with numpy.save or "
                "scipy.sparse.save_npz; foldbench.embeddings takes vectors"
            )
    with translate_read_errors(path):
        return _import_optional("scipy", path).sparse.load_npz(path)


def is_table_file(path: Path) -> bool:
    """Return whether `path` is a CSV, TSV or Parquet file, by its suffix."""
    is_text = strip_compression_suffix(path).suffix.lower() in _TEXT_SUFFIXES
    return (is_text or is_parquet(path)) and not path.is_dir()


def read_table(path: Path, resolver: IdResolver) -> tuple[Array, list[str] | None, list[str] | None]:
    """Return the numbers of a text or Parquet table, of shape (rows, columns), its column names and its row ids."""
    if not is_parquet(path):
        from ..text_matrix import read_text_matrix  # imports polars

        table, names, ids = read_text_matrix(path, resolver)
        if names and not names[-1] and np.isnan(table[:, -1]).all():  # each line ends with a separator
            return table[:, :-1], names[:-1], ids
        return table, names, ids

    import polars as pl

    with translate_read_errors(path), path.open("rb") as file:
        frame = pl.read_parquet(file)
    id_columns = [
        column
        for column in frame
        if column.dtype == pl.String or column.name.lower() == "id"
        if any(resolver.can_resolve(str(value)) for value in column.head(1000))
    ]
    if not id_columns and pl.String in frame.dtypes:
        raise FoldbenchError(f"no text column of {path} has ids of the library. Write the ids as the library does")
    ids = list(map(str, id_columns[0])) if id_columns else None
    frame = frame.drop(*(column.name for column in id_columns), "__index_level_0__", strict=False)
    nested_columns = [column for column in frame if column.dtype.base_type() in (pl.List, pl.Array)]
    if len(nested_columns) > 1:
        raise FoldbenchError(
            f"{path} has the list columns {format_names(c.name for c in nested_columns)}. Keep only one"
        )
    if not nested_columns:
        frame = frame.select(pl.selectors.numeric() | pl.selectors.boolean())
        return frame.to_numpy(), frame.columns, ids
    [column] = nested_columns
    if column.dtype == pl.List:
        if column.list.len().n_unique() != 1:
            raise FoldbenchError(f"the lists in column {column.name!r} of {path} differ in length. Make them equal")
        column = column.list.to_array(column.list.len()[0])
    return column.to_numpy(), None, ids


def validate_dimension_names(source: object, names: list[str], hint: str = "") -> None:
    """Raise if most columns are numbered, as `dim_0`, `dim_1`, ..., and others, such as `length`, are not."""
    unnumbered = [name for name in names if not re.search(r"\d$", name) or SAVED_INDEX_NAME.fullmatch(name)]
    if 0 < len(unnumbered) < len(names) / 2:
        raise FoldbenchError(
            f"the column {format_names(unnumbered)} of {source} is not numbered like a dimension. Remove it{hint}"
        )


def _validate_size(path: Path, byte_count: int) -> None:
    if byte_count > input_limits.ARCHIVE_BYTES:
        limit = input_limits.format_size(input_limits.ARCHIVE_BYTES)
        raise FoldbenchError(f"{path} is over the limit of {limit}, decompressed")


def _import_optional(module: str, path: Path) -> Any:
    """Import `module`, or raise an error that says that reading `path` needs it."""
    try:
        return import_module(module)
    except ImportError:
        raise FoldbenchError(f"reading {path} needs the package {module}. Install it: pip install {module}") from None
