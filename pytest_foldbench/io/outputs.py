"""Writing files without losing any: validation of output paths, and atomic replacement."""

import os
import shutil
import signal
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from urllib.parse import unquote

import msgspec

from ..core.exceptions import FoldbenchError
from .child_processes import replace_signal_handlers

DEFAULT_BASELINE_DIRECTORY = "foldbench-baselines"
TEMPORARY_SUFFIX = ".foldbench-partial"


class _BaselineHeader(msgspec.Struct):
    """The top-level keys that a baseline of any format has and a report lacks."""

    format: int
    library: str
    protocol: str


def validate_suffix(path: Path, suffixes: Collection[str]) -> str:
    """Return the lower-case suffix of `path`. Raise if it is not among `suffixes`."""
    if path.suffix.lower() not in suffixes:
        *others, last = suffixes
        raise FoldbenchError(f"{path} must end in {', '.join(others)} or {last}")
    return path.suffix.lower()


def validate_output_paths(
    outputs: Iterable[Path], inputs: Iterable[str | Path | None] = (), baseline_directory: Path | None = None
) -> None:
    """Raise if an output would replace an input or a baseline, or would be inside a baseline directory.

    Symbolic links are followed. Besides `baseline_directory`, any directory counts as a baseline directory if it has
    the default name or contains `<library>/<protocol>/<method>.json`.
    """
    input_paths = {Path(path).resolve() for path in inputs if path}
    configured_directory = baseline_directory and baseline_directory.resolve()
    for path in outputs:
        target = path.resolve()
        if path.exists() and any(map(target.is_relative_to, input_paths)):
            raise FoldbenchError(f"{path} is an input, and would be overwritten. Choose another name for the output")
        if _read_baseline_header(target):
            raise FoldbenchError(f"{path} is a baseline, and would be overwritten. Choose another name for the output")
        for directory in (target, *target.parents):
            if directory == configured_directory or _is_baseline_directory(directory):
                raise FoldbenchError(f"{path} is inside the baseline directory {directory}. Choose a path outside it")


def _is_baseline_directory(directory: Path) -> bool:
    """Only the first entry of each level is inspected, so that a large directory tree is never traversed."""
    if directory.name == DEFAULT_BASELINE_DIRECTORY:
        return True
    path = directory
    for pattern in ("[!.]*/", "[!.]*/", "[!.]*.json"):
        if (first_entry := min(path.glob(pattern), default=None)) is None:
            return False
        path = first_entry
    header = _read_baseline_header(path)
    directory_names = [unquote(name) for name in path.parts[-3:-1]]
    return header is not None and directory_names == [header.library, header.protocol]


def _read_baseline_header(path: Path) -> _BaselineHeader | None:
    """Return None if `path` is not a readable baseline."""
    with suppress(OSError, msgspec.DecodeError, UnicodeError, RecursionError):
        if path.suffix.lower() == ".json" and path.is_file():
            return msgspec.json.decode(path.read_text("utf-8-sig"), type=_BaselineHeader)
    return None


def write_files_atomically(texts: Mapping[Path, str | bytes], remove: Iterable[Path] = ()) -> None:
    """Write `texts` and delete the files in `remove` as one transaction.

    If this raises, even `KeyboardInterrupt`, no file has changed. Ctrl-C is ignored during the final renames.
    A kill leaves each file either old or new.
    """
    # Deletions come first: on a case-insensitive file system, `SW.json` in `remove` is `sw.json` in `texts`.
    staged: dict[Path, Path | None] = dict.fromkeys(remove)
    with ExitStack() as cleanup:
        for path, text in texts.items():
            content = text if isinstance(text, bytes) else text.encode(errors="replace")
            with _translate_os_error("write", path):
                if path.exists() and not path.is_file():  # a pipe or a device must not be replaced
                    path.write_bytes(content)
                    continue
                target = path.resolve()
                target.parent.mkdir(parents=True, exist_ok=True)
                staged[target] = temporary = _make_temporary_path(target, cleanup)
                with open(temporary, "wb") as file:
                    file.write(content)
                    file.flush()
                    os.fsync(file.fileno())
        with replace_signal_handlers(signal.getsignal(signal.SIGINT) or signal.default_int_handler, lambda *_: None):
            _commit_files(staged, cleanup)
            cleanup.close()


def _commit_files(staged: Mapping[Path, Path | None], cleanup: ExitStack) -> None:
    """Rename each temporary file to its key, or delete the key if it has None. Roll back on any exception."""
    with ExitStack() as rollback:
        for path, temporary in staged.items():
            with _translate_os_error("write" if temporary else "remove", path):
                if not path.exists(follow_symlinks=False):
                    rollback.callback(_delete_quietly, path)
                elif len(staged) > 1:
                    backup = _make_temporary_path(path, cleanup)
                    try:
                        os.link(path, backup, follow_symlinks=False)
                    except OSError:  # the file system has no hard links
                        shutil.copy2(path, backup, follow_symlinks=False)
                    rollback.callback(_restore_backup, backup, path)
                if temporary:
                    os.replace(temporary, path)
                else:
                    path.unlink(missing_ok=True)
        rollback.pop_all()


def _make_temporary_path(sibling: Path, cleanup: ExitStack) -> Path:
    """Return an unused hidden path beside `sibling`, whose file `cleanup` deletes."""
    path = sibling.with_name(f".{os.urandom(8).hex()}{TEMPORARY_SUFFIX}")
    cleanup.callback(_delete_quietly, path)
    return path


def _restore_backup(backup: Path, path: Path) -> None:
    with _translate_os_error("restore", path):
        if not (path.exists() and path.samefile(backup)):  # else it was never replaced
            os.replace(backup, path)


def _delete_quietly(path: Path) -> None:
    with suppress(OSError):
        path.unlink()


@contextmanager
def _translate_os_error(verb: str, path: Path) -> Iterator[None]:
    """Convert an OSError to a FoldbenchError that says "can't `verb` `path`"."""
    try:
        yield
    except OSError as error:
        raise FoldbenchError(f"can't {verb} {path}: {error.strerror or error}") from None
