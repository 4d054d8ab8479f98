"""Downloading a published file once, into a cache that holds only complete files."""

import filecmp
import os
import shutil
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from ..core.exceptions import FoldbenchError
from .progress import create_progress_bar

_RETRY_COUNT = 2
_TRANSIENT_STATUSES = (408, 429, 500, 502, 503, 504)
_BLOCKING_STATUSES = (401, 403, 406, 429)
_CHECKSUM_PROBLEM = "its checksum is not that of the published file"


@dataclass(frozen=True)
class RemoteFile:
    """A published file.

    Attributes
    ----------
    url : str
    sha256 : str, optional
    find_problem : callable
        Returns why a local copy is invalid, or None. Without `sha256`, it must detect truncation from the content.
    blocked_hint : str
        What the user can do if the host blocks scripts.
    """

    url: str
    sha256: str | None = None
    find_problem: Callable[[Path], str | None] = lambda path: None
    blocked_hint: str = ""


class _DownloadError(Exception):
    """A failed download. `is_blocked` is True if the host seems to refuse scripts."""

    def __init__(self, cause: str, *, is_blocked: bool = False) -> None:
        super().__init__(cause)
        self.is_blocked = is_blocked


class _TransientDownloadError(_DownloadError, ValueError):
    """Pooch retries after a `ValueError`."""


def get_cache_directory() -> Path:
    """Return `FOLDBENCH_CACHE`, or else the system's cache directory."""
    from platformdirs import user_cache_dir

    return Path(os.path.expanduser(os.environ.get("FOLDBENCH_CACHE") or user_cache_dir("foldbench"))).absolute()


def make_cache_error(subject: str, error: OSError) -> FoldbenchError:
    """Return the error for a failure to write `subject` to the cache."""
    return FoldbenchError(
        f"can't keep {subject} in {get_cache_directory()}: {error.strerror or error}. "
        "Name another directory in FOLDBENCH_CACHE"
    )


def fetch_file(remote: RemoteFile) -> Path:
    """Return the path of `remote` in the cache. It is validated on every use, since users may put files there."""
    from filelock import FileLock

    path = get_cache_directory() / remote.url.rpartition("/")[2]
    mirror = os.environ.get("FOLDBENCH_MIRROR")
    url = f"{mirror.rstrip('/')}/{path.name}" if mirror else remote.url
    prefix = ""
    try:
        if path.exists() and not _find_cache_problem(remote, path):
            return path
        path.parent.mkdir(parents=True, exist_ok=True)
        with FileLock(f"{path}.lock"):
            if path.exists():
                if not (problem := _find_cache_problem(remote, path)):  # downloaded by another run while waiting
                    return path
                path.unlink()
                prefix = f"the cached {path.name} was dropped ({problem}); "
            _download_with_retries(remote, url, path)
    except OSError as error:
        raise make_cache_error(path.name, error) from None
    except _DownloadError as error:
        hint = f". The host may be blocking scripts. {remote.blocked_hint}" if error.is_blocked else ""
        raise FoldbenchError(
            f"{prefix}can't download {url} ({error}){hint.rstrip('. ')}. Fetch it elsewhere and save it as {path}"
        ) from None
    return path


def _find_cache_problem(remote: RemoteFile, path: Path) -> str | None:
    """Return why the cached copy at `path` is invalid, or None."""
    import pooch

    is_modified = remote.sha256 and pooch.file_hash(str(path)) != remote.sha256
    return _CHECKSUM_PROBLEM if is_modified else remote.find_problem(path)


def _download_with_retries(remote: RemoteFile, url: str, path: Path) -> None:
    import pooch

    # The name is fixed, so that the next download removes what a killed one has left.
    directory = Path(f"{path}.partial")
    client = pooch.Pooch(directory, "", {path.name: remote.sha256}, {path.name: url}, retry_if_failed=_RETRY_COUNT)
    try:
        shutil.rmtree(directory, ignore_errors=True)
        os.replace(client.fetch(path.name, downloader=partial(_download_and_validate, remote)), path)
    except _DownloadError:
        raise
    except ValueError:
        raise _DownloadError(_CHECKSUM_PROBLEM) from None
    finally:
        shutil.rmtree(directory, ignore_errors=True)


def _download_and_validate(remote: RemoteFile, url: str, output_file: str, _client: object) -> None:
    """A pooch downloader. `find_problem` gets the file under its published name."""
    path = Path(output_file).with_name(url.rpartition("/")[2])
    content_length = _download_url(url, path)
    with path.open("rb") as file:
        if file.read(1000).lstrip().startswith(b"<"):
            raise _DownloadError("the response is a web page", is_blocked=True)
    if problem := remote.find_problem(path):
        raise _TransientDownloadError(problem)
    # Without Content-Length or SHA-256, download twice and compare to detect truncation.
    if not content_length and not remote.sha256:
        _download_url(url, Path(output_file))
        if not filecmp.cmp(path, output_file, shallow=False):
            raise _TransientDownloadError("two downloads of it differ")
    path.replace(output_file)


def _download_url(url: str, path: Path) -> int:
    """Download `url` to `path`, and return its Content-Length, or 0."""
    import pooch

    try:
        with create_progress_bar("downloading") as progress:
            pooch.HTTPDownloader(progressbar=progress, timeout=30, chunk_size=1 << 16)(url, path, None)
    except OSError as error:
        if not hasattr(error, "response"):  # the errors of `requests` have one, and a full disk has none
            raise
        if error.response is None:
            causes = {"ConnectionError": "no connection", "ChunkedEncodingError": "the connection broke"}
            raise _TransientDownloadError(causes.get(type(error).__name__, str(error))) from None
        status = error.response.status_code
        error_type = _TransientDownloadError if status in _TRANSIENT_STATUSES else _DownloadError
        raise error_type(f"HTTP status {status}", is_blocked=status in _BLOCKING_STATUSES) from None
    return int(progress.total or 0)
