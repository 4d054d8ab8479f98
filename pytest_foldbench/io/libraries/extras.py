"""Reading a library's extras: a string for each domain from a FASTA file, or a file from a directory or archive."""

import json
import os
import re
import shutil
import tarfile
from collections.abc import Container, Iterable, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path

from ...core import input_limits
from ...core.domain import LazyExtra, get_alternative_id, hash_id
from ...core.exceptions import FoldbenchError
from ...core.messages import format_names, quote_value
from ..downloads import get_cache_directory, make_cache_error
from ..files import COMPRESSION_SUFFIX_PATTERN, list_directory, make_read_error
from ..ids import IdResolver
from ..outputs import write_files_atomically
from ..progress import create_progress_bar
from .fasta import read_fasta

_PDB_RECORD = re.compile(rb"(?:ATOM  |HETATM|MODEL )[ \d]{5}|(?:HEADER|TITLE|COMPND|REMARK|CRYST1|SEQRES|EXPDTA)\s")


class InvalidArchiveError(FoldbenchError):
    """The archive itself is at fault, and not the directory that it is extracted to."""


def read_extra(name: str, path: Path, ids: Sequence[str]) -> Sequence[str] | Sequence[Path]:
    """Return each domain's record in a FASTA file, or its file in a directory or a tar archive."""
    if os.path.isdir(path):
        return match_files(name, path, list_directory(path.resolve()), ids)
    if _is_archive(path):
        extra = LazyExtra(partial(_read_archive, name, path.absolute(), ids), ids, path.absolute())
        extra.load_values()  # report an invalid archive now, and not inside a method
        return extra
    if path.suffix.lower() == ".zip":
        raise FoldbenchError(f"{path} is a zip archive, not a tar archive. Extract it, and name the directory")
    records = read_fasta(path)
    if invalid_ids := [record.id for record in records if record.has_blanks]:
        raise FoldbenchError(
            f"{path}: the {name!r} of {format_names(invalid_ids)} has blanks, which FASTA drops. "
            "Write a letter for them, such as L"
        )
    if invalid_ids := [record.id for record in records if record.has_bare_comment]:
        raise FoldbenchError(
            f"{path}: a line of {format_names(invalid_ids)} starts with # or ;, as comments do. "
            "Remove it, or use other letters"
        )
    resolver = IdResolver({id: position for position, id in enumerate(ids)})
    rows, _ = resolver.match_rows([record.id for record in records], path)
    _validate_complete(name, path, ids, rows)
    return [records[rows[position]].text for position in range(len(ids))]


def match_files(name: str, source: Path, files: Iterable[Path], ids: Sequence[str]) -> list[Path]:
    """Return each domain's file among the `files` of the directory or archive `source`."""
    positions = {id: position for position, id in enumerate(ids)}
    matches: dict[int, Path] = {}
    for file in files:
        position = _find_domain(file.name, positions)
        if position is not None and (first := matches.setdefault(position, file)) != file:
            both = [os.path.relpath(path, os.path.commonpath([first, file])) for path in (first, file)]
            raise FoldbenchError(
                f"{source} has two files for one domain, {both[0]} and {both[1]}. "
                f"Give each kind of file {'an archive' if _is_archive(source) else 'a directory'} of its own"
            )
    _validate_complete(name, source, ids, matches)
    return [matches[position] for position in range(len(ids))]


def get_file_suffix(file: Path, id: str) -> str:
    """Return the format and compression suffixes of a domain's file, such as `.pdb.gz`. Earlier ones could be a label.

    A PDB file without a suffix gets `.pdb`, because programs such as Reseek select their input files by suffix.
    """
    stem = next((stem for stem in (id, get_alternative_id(id)) if file.name.startswith(stem)), file.stem)
    match = re.search(rf"(\.\d?[A-Za-z]\w+)?(\.({COMPRESSION_SUFFIX_PATTERN}))?$", file.name[len(stem) :])
    suffix = match[0] if match else ""
    return (
        f".pdb{suffix}"
        if re.fullmatch(rf"(\.({COMPRESSION_SUFFIX_PATTERN}))?", suffix) and _is_pdb_file(file)
        else suffix
    )


def _is_pdb_file(file: Path) -> bool:
    """Return whether the first non-blank line is a PDB record."""
    from xopen import xopen

    try:
        with xopen(file, "rb", threads=0) as stream:
            return _PDB_RECORD.match(stream.read(200).lstrip()) is not None
    except Exception:  # each decompressor has its own error type; the file's consumer reports the error
        return False


def _find_domain(file_name: str, positions: dict[str, int]) -> int | None:
    """Return the position of the longest id that starts `file_name`: `d1o7d.1.pdb` is `d1o7d.1`, not `d1o7d`."""
    stem = file_name
    while stem:
        for spelling in (stem, get_alternative_id(stem)):
            if spelling in positions:
                return positions[spelling]
        stem = stem.rpartition(".")[0]
    return None


def _validate_complete(name: str, path: Path, ids: Sequence[str], found_positions: Container[int]) -> None:
    if missing := [id for position, id in enumerate(ids) if position not in found_positions]:
        raise FoldbenchError(f"{path} has no {name!r} for {format_names(missing)}. Add them or remove those domains")


def _is_archive(path: Path) -> bool:
    return bool(re.search(rf"\.(tar(\.({COMPRESSION_SUFFIX_PATTERN}))?|tgz|tbz2?|txz)$", path.name.lower()))


def _read_archive(name: str, archive: Path, all_ids: Sequence[str], ids: Sequence[str]) -> list[Path]:
    """Files are matched against `all_ids`: a subset with `x` but not `x.1` would otherwise match both their files."""
    try:
        status = archive.stat()
    except OSError as error:
        raise make_read_error(archive, error) from None
    version = [status.st_size, status.st_mtime_ns, status.st_ctime_ns]
    files = extract_cached(archive, hash_id(str(archive.resolve())).hex()[:16], version)
    files_by_id = dict(zip(all_ids, match_files(name, archive, files, all_ids), strict=True))
    return [files_by_id[id] for id in ids]


def extract_cached(archive: Path, cache_key: str, version: list[int]) -> list[Path]:
    """Return the files of `archive`, and extract them into the cache unless it holds this `version`.

    The manifest is written last, so a partly extracted directory has none.
    """
    from filelock import FileLock

    directory = get_cache_directory() / "unpacked" / cache_key
    manifest = Path(f"{directory}.json")
    if (files := _read_manifest(manifest, directory, version)) is not None:
        return files
    try:
        directory.parent.mkdir(parents=True, exist_ok=True)
        with FileLock(f"{directory}.lock"):
            if (files := _read_manifest(manifest, directory, version)) is not None:  # written while waiting
                return files
            manifest.unlink(missing_ok=True)
            shutil.rmtree(directory, ignore_errors=True)
            try:
                sizes = _extract_files(archive, directory)
            except BaseException:
                shutil.rmtree(directory, ignore_errors=True)
                raise
            write_files_atomically({manifest: json.dumps({"version": version, "sizes": sizes})})
    except OSError as error:
        raise make_cache_error(f"the files of {archive.name}", error) from None
    return [directory / file for file in sizes]


def _read_manifest(manifest: Path, directory: Path, version: list[int]) -> list[Path] | None:
    """Return the listed files, or None if the version differs or a file was removed or truncated."""
    with suppress(OSError, ValueError):
        content = json.loads(manifest.read_bytes())
        sizes = content["sizes"]
        if content["version"] == version and all(os.path.getsize(f"{directory}/{f}") == sizes[f] for f in sizes):
            return [directory / file for file in sizes]
    return None


def _extract_files(archive: Path, directory: Path) -> dict[str, int]:
    """Extract `archive`, and return the size of each file by its relative path."""
    from xopen import xopen

    sizes: dict[str, int] = {}
    total_size = bytes_read = 0
    try:
        with (
            open(archive, "rb") as raw,
            xopen(raw, "rb", threads=0) as stream,
            tarfile.open(fileobj=stream, mode="r|") as tar,
            create_progress_bar("unpacking", archive.stat().st_size) as progress,
        ):
            for member_count, member in enumerate(tar, 1):
                total_size = max(total_size, member.offset_data) + member.size
                _validate_archive_size(archive, total_size, member_count)
                if member.isfile():
                    tar.extract(member, directory, set_attrs=False, filter="data")
                    sizes[os.path.normpath(member.name.lstrip("/"))] = member.size
                elif not member.isdir():
                    raise InvalidArchiveError(
                        f"{archive.name} holds {quote_value(member.name)}, a link or a special file. "
                        "Pack the files themselves, with tar --dereference --hard-dereference"
                    )
                progress.update(raw.tell() - bytes_read)
                bytes_read = raw.tell()
            # Read to the end, where a compressed file has its checksum.
            while padding := stream.read(1 << 20):
                total_size += len(padding)
                _validate_archive_size(archive, total_size, 0)
    except FoldbenchError, MemoryError:
        raise
    except tarfile.FilterError:
        raise InvalidArchiveError(
            f"{archive.name} holds {quote_value(member.name)}, which is outside its directory. Pack it without `..`"
        ) from None
    except Exception as error:  # each decompressor has its own error type
        if isinstance(error, OSError) and error.errno:
            raise make_read_error(archive, error) if error.filename == str(archive) else error from None
        raise InvalidArchiveError(f"can't unpack {archive.name}: {error}. Is it a complete tar archive?") from None
    return sizes


def _validate_archive_size(archive: Path, byte_count: int, member_count: int) -> None:
    if byte_count > input_limits.ARCHIVE_BYTES or member_count > input_limits.DOMAINS:
        raise InvalidArchiveError(
            f"{archive.name} is over the limit of {input_limits.format_size(input_limits.ARCHIVE_BYTES)} or "
            f"{input_limits.DOMAINS:,} files, unpacked. Extract it yourself, and name the directory"
        )
