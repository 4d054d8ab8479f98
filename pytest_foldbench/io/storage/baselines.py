"""The baseline directory: `<library>/<protocol>/<method>.json`."""

import hashlib
import re
import tempfile
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from urllib.parse import quote, unquote

from ...core import input_limits
from ...core.exceptions import FoldbenchError
from ...gate.decision import BaselineFile
from ...gate.outcome import Entry
from ..outputs import TEMPORARY_SUFFIX, write_files_atomically
from .git import GitError, Repository
from .reader import CorruptFileError, Document, UnsupportedFormatError, decode_document, read_document
from .writer import encode_baseline

_MAX_FILE_NAME_LENGTH = 150
_WINDOWS_DEVICE_NAME = re.compile(r"(?i)(con|prn|aux|nul|com\d|lpt\d)(\..*)?")


def escape_file_name(name: str) -> str:
    """Return a file name that is valid on every platform. Different names give different file names."""
    text = quote(name, safe="[]=,+@()", errors="backslashreplace")
    if text.startswith((".", "-")) or _WINDOWS_DEVICE_NAME.fullmatch(text):
        text = f"%{ord(text[0]):02X}{text[1:]}"
    text = re.sub(r"\.$", "%2E", text)
    if len(text) > _MAX_FILE_NAME_LENGTH:
        text = f"{text[: _MAX_FILE_NAME_LENGTH - 17]}~{hashlib.sha256(text.encode()).hexdigest()[:16]}"
    return text


def rename_from_path(entry: Entry, path: Path) -> Entry:
    """Return `entry` with the method name in `path`: a renamed file contains the old name until its next update."""
    library, protocol, method = BaselineStore.parse_key(path.absolute())
    is_renamed = (library, protocol) == entry.key[:2] and path.stem != escape_file_name(entry.method)
    return replace(entry, method=method) if is_renamed else entry


def find_rename_candidates(path: Path, stale: Iterable[Path]) -> list[Path]:
    """Return the `stale` files in the directory of `path`: only those with its parameter id, if there are any."""
    siblings = [other for other in stale if other.parent == path.parent]
    return [other for other in siblings if other.stem.partition("[")[2] == path.stem.partition("[")[2]] or siblings


def _get_baseline_entry(document: Document, path: Path) -> Entry:
    """Return the one entry of a baseline. Raise if `document` is a report or is incomplete."""
    if document.is_report or document.entries[0].result is None or document.entries[0].defined_in is None:
        raise CorruptFileError(f"{path} is damaged: it lacks its metrics or its method's file")
    return document.entries[0]


class BaselineStore:
    """Reads and updates the baselines in one directory."""

    def __init__(self, directory: Path) -> None:
        self.directory = directory

    def get_path(self, library: str, protocol: str, method: str) -> Path:
        return (
            self.directory / escape_file_name(library) / escape_file_name(protocol) / f"{escape_file_name(method)}.json"
        )

    def list_files(self) -> list[Path]:
        return sorted(path for path in self.directory.glob("*/*/*.json") if not path.name.startswith("."))

    @staticmethod
    def parse_key(path: Path) -> tuple[str, str, str]:
        """Return (library, protocol, method). A name that `escape_file_name` truncated stays truncated."""
        return unquote(path.parent.parent.name), unquote(path.parent.name), unquote(path.stem)

    def read_entry(self, path: Path) -> Entry:
        """Raise `CorruptFileError` if the file is unreadable or is no baseline."""
        try:
            document = read_document(path)
        except UnsupportedFormatError, CorruptFileError:
            raise
        except FoldbenchError as error:
            raise CorruptFileError(str(error)) from None
        return _get_baseline_entry(document, path)

    def read_for_comparison(
        self, entry: Entry, rename_candidates: Sequence[Path], is_update: bool
    ) -> tuple[BaselineFile, list[Entry]]:
        """Return the state of the baseline file of `entry`, and the baselines to compare it with.

        A rename must not hide a loss, so a single one of `rename_candidates` replaces a missing file. In an update,
        the committed versions replace a damaged one.
        """
        path = self.get_path(*entry.key)
        file = BaselineFile(str(path), path.exists())
        sources = [path] if file.exists else rename_candidates
        if len(sources) != 1:
            return file, []
        try:
            stored = self.read_entry(sources[0])
        except CorruptFileError as error:
            committed = self.read_committed(sources[0]) if is_update else {}
            return replace(file, damage=str(error), committed_versions=tuple(committed)), list(committed.values())
        if file.exists:
            file = replace(file, method=stored.method, defined_in=stored.defined_in, is_optional=stored.optional)
        return file, [stored]

    def read_committed(self, path: Path) -> dict[str, Entry]:
        """Return the distinct intact versions that git has of a damaged baseline, by a label for messages.

        They are the version at HEAD, and the other side of a merge, rebase or stash in progress. If the damage is
        committed, the parents of that commit replace HEAD. Without git or a repository, the result is empty.
        """
        entries, labels_by_blob = {}, dict[str | None, str]()
        with suppress(GitError):
            repository = Repository(path.absolute().parent)
            name = repository.to_relative_path(path)

            def add_version(label: str, revision: str) -> None:
                blob = repository.find_object(f"{revision}:{name}")
                if blob and labels_by_blob.setdefault(blob, label) == label:
                    with suppress(CorruptFileError, UnsupportedFormatError):
                        document = decode_document(repository.read_blob(blob, input_limits.RESULT_FILE_BYTES), name)
                        entries[label] = _get_baseline_entry(document, path)

            add_version("HEAD", "HEAD")
            for parent in repository.list_parents_of_last_change(name) if labels_by_blob and not entries else ():
                add_version(parent[:7], parent)
            add_version("MERGE_HEAD", "MERGE_HEAD")
            add_version("the other side of the conflict", ":3")  # stage 3 of the index
        return entries

    def update_files(self, measured: Iterable[Entry], stale: Iterable[Path]) -> None:
        """Write the baselines of `measured` and delete `stale`. If this raises, no baseline has changed."""
        texts = {self.get_path(*entry.key): encode_baseline(entry) for entry in measured}
        # A killed update leaves temporary files behind.
        removed = [*stale, *self.directory.glob(f"*/*/.*{TEMPORARY_SUFFIX}")]
        try:
            write_files_atomically(texts, removed)
        finally:
            for directory in {path.parent for path in [*texts, *removed]}:
                with suppress(OSError):  # not empty
                    directory.rmdir()
                    directory.parent.rmdir()

    @contextmanager
    def lock_directory(self) -> Iterator[None]:
        """Exclude concurrent updates. The lock file is outside the directory, so `git status` never shows it."""
        from filelock import FileLock

        name = hashlib.sha256(bytes(self.directory.resolve())).hexdigest()[:16]
        lock = FileLock(Path(tempfile.gettempdir()) / f"foldbench-{name}.lock", timeout=0, mode=0o666)
        try:
            lock.acquire()
        except TimeoutError:
            raise FoldbenchError(f"another update of {self.directory} is running. Wait for it to finish") from None
        except OSError as error:
            raise FoldbenchError(f"can't lock {self.directory} with {lock.lock_file}: {error.strerror}") from None
        try:
            yield
        finally:
            lock.release()
