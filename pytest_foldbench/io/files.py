"""Reading users' files, within the input limits."""

import codecs
import os
import re
import tomllib
from collections.abc import Generator, Iterable, Iterator
from itertools import compress
from pathlib import Path
from typing import Any

from ..core import input_limits
from ..core.arrays import get_scratch_buffer
from ..core.exceptions import FoldbenchError
from ..core.library import StrPath

COMPRESSION_SUFFIX_PATTERN = "gz|bz2|xz|zst"
_CHUNK_BYTES = 4 << 20


def read_chunks(path: Path, max_bytes: int, max_line_bytes: int = input_limits.LINE_BYTES) -> Generator[bytes]:
    """Yield chunks of about 4 MB that end at a line break, decompressed. `path` can be a pipe, or `-` for stdin."""
    from xopen import xopen

    def validate_size(size: int) -> None:
        if size > max_bytes:
            raise FoldbenchError(f"{path} is over the limit of {input_limits.format_size(max_bytes)}, decompressed")

    total_bytes, is_stdin = 0, str(path) == "-"
    try:
        with open(0 if is_stdin else path, "rb", closefd=not is_stdin) as raw, xopen(raw, "rb", threads=0) as stream:
            validate_size(os.fstat(raw.fileno()).st_size)
            while size := stream.readinto(buffer := get_scratch_buffer("chunk", (_CHUNK_BYTES,), "B").data):  # type: ignore[attr-defined]
                chunk = b"".join([buffer[:size], stream.readline(max_line_bytes)])
                if len(chunk) - chunk.rfind(b"\n", 0, size) - 1 > max_line_bytes:
                    raise FoldbenchError(
                        f"{path} has a line over the limit of {input_limits.format_size(max_line_bytes)}"
                    )
                if total_bytes == 0:
                    chunk = _strip_bom(path, chunk)
                total_bytes += len(chunk)
                validate_size(total_bytes)
                yield chunk if b"\n" in chunk else chunk.replace(b"\r", b"\n")
    except FoldbenchError, MemoryError:
        raise
    except OSError as error:
        raise make_read_error(path, error) from None
    except Exception as error:  # each decompressor has an error type of its own
        raise FoldbenchError(f"can't read {path}: {error}. Check that the file is complete") from None


def make_read_error(path: StrPath, error: OSError) -> FoldbenchError:
    """The message names the working directory if a relative `path` was not found."""
    location = f" (in {Path.cwd()})" if isinstance(error, FileNotFoundError) and not os.path.isabs(path) else ""
    return FoldbenchError(f"can't read {path}: {error.strerror or error}{location}")


def _strip_bom(path: Path, chunk: bytes) -> bytes:
    """Return the first chunk without its byte-order mark. Raise if it is binary."""
    if b"\0" in chunk[:1000].replace(b"\n\0Query", b""):  # HH-suite separates its reports by NUL
        raise FoldbenchError(f"{path} is not UTF-8 text (UTF-16 or a workbook?). Save it as UTF-8 text")
    return chunk.removeprefix(codecs.BOM_UTF8)


def decode_lines(chunks: Iterable[bytes]) -> Iterator[str]:
    for chunk in chunks:
        yield from chunk.decode(errors="replace").replace("\r\n", "\n").removesuffix("\n").split("\n")


def read_lines(path: Path) -> Iterator[tuple[int, str]]:
    """Yield (line number, line) for each non-blank line of a library's file."""
    first_number = 1
    for chunk in read_chunks(path, input_limits.LIBRARY_FILE_BYTES):
        if not chunk.isspace():
            # Concatenated files can each have a byte-order mark.
            text = chunk.decode(errors="replace").replace("\r\n", "\n").replace("\n\ufeff", "\n").lstrip("\ufeff")
            lines = text.split("\n")
            yield from compress(enumerate(lines, first_number), map(str.strip, lines))
        first_number += chunk.count(b"\n")


def read_toml(path: Path) -> dict[str, Any]:
    try:
        return tomllib.loads("\n".join(decode_lines(read_chunks(path, input_limits.SPEC_BYTES))))
    except (ValueError, RecursionError) as error:
        raise FoldbenchError(f"{path} is not valid TOML: {error}") from None


def list_directory(directory: Path) -> list[Path]:
    """Return the sorted entries, without hidden ones."""
    try:
        return [directory / name for name in sorted(os.listdir(directory)) if not name.startswith(".")]
    except OSError as error:
        raise make_read_error(directory, error) from None


def strip_compression_suffix(path: Path) -> Path:
    return path.with_suffix("") if re.fullmatch(COMPRESSION_SUFFIX_PATTERN, path.suffix[1:].lower()) else path


def is_parquet(path: Path) -> bool:
    return path.suffix.lower() in (".parquet", ".pq")
