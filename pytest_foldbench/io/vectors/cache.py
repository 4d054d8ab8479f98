"""A disk cache of a function's vectors, keyed by `key`, by the user's code and by each domain's content.

A run writes a manifest with the digests of its code, and then one file per batch. Files are written atomically and
by one run only, so a run can be killed at any time, and concurrent runs need no lock.
"""

import dataclasses
import hashlib
import io
import json
import mmap
import os
import pickle
import re
import time
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from ...core.arrays import Array
from ...core.domain import Domain
from ...core.library import Library
from ..files import make_read_error
from ..outputs import write_files_atomically
from .code_state import collect_dynamic_code, compute_code_state, record_mutations, release_unused_owners, take_snapshot
from .executed_code import SourceDigest, compute_source_digest, record_executed_code, select_dynamic_code

_BATCH_SUFFIX = ".batch.npz"
_MANIFEST_SUFFIX = ".code.json"
# A domain's fields are "id", "sequence", the list of its extras' names, and each extra under a prefix.
_EXTRA_NAMES_FIELD = "extras"
_EXTRA_PREFIX = "extras."


def get_key_directory(root: Path, key: str, *settings: object) -> Path:
    """Return the subdirectory for `key` and `settings`. The hash separates keys that a file system would confuse."""
    digest = hashlib.sha256(json.dumps([key, *map(str, settings)]).encode()).hexdigest()
    return root / f"{re.sub(r'[^A-Za-z0-9]+', '-', key)[:60]}-{digest[:12]}".lstrip("-")


@dataclasses.dataclass
class CachedRun:
    """The vectors that one earlier run contributes, by library position."""

    vectors: dict[int, Array] = dataclasses.field(default_factory=dict)
    # The largest relative difference that the run measured between two batches with the same domain.
    rounding: float = 0.0


class _BatchIndex(NamedTuple):
    """The metadata of a batch file. Each of `digests` covers the `fields` of one domain."""

    fields: list[str]
    ids: list[str]
    digests: list[str]
    rounding: float


class VectorCache:
    """One key's directory, opened for one run of `function` on one library."""

    def __init__(self, directory: Path, library: Library, function: Callable[..., Any]) -> None:
        self.directory = directory
        self.corrupt_file_count = 0
        self.has_other_code = False
        self.outdated_runs: set[str] = set()
        self._library, self._function = library, function
        release_unused_owners()
        self._code_state = compute_code_state(function)
        self._executed_code = collect_dynamic_code(self._code_state.snapshot)
        self._saved_code_count = -1
        self._tracker = _AccessTracker(library.extras)
        self._run = f"{time.time_ns():020}{os.urandom(4).hex()}"
        self._written_files: list[Path] = []
        self._get_field: Callable[[str, int], str | None] = cache(self._read_field)

    @contextmanager
    def track_calls(self) -> Iterator[None]:
        """Record the code that runs and the state that it mutates. Every call of the function must be inside."""
        try:
            with record_executed_code(self._executed_code):
                yield
        finally:
            dynamic_code = select_dynamic_code(self._executed_code, self._code_state.code)
            record_mutations(self._code_state.snapshot, take_snapshot(self._function), dynamic_code)

    def track_domains(self, domains: Iterable[Domain]) -> list[Domain]:
        """Return proxies that record which fields the function reads, since only those are part of the key."""
        return [_TrackedDomain(domain, self._tracker) for domain in domains]

    def load_runs(self, positions: Array) -> dict[str, CachedRun]:
        """Return the cached vectors of `positions` by run. Of several vectors for one domain, the newest is taken."""
        runs: dict[str, CachedRun] = defaultdict(CachedRun)
        matches: dict[int, tuple[bool, str, Array]] = {}

        @cache
        def group_by_digest(*fields: str) -> dict[str, list[int]]:
            groups = defaultdict(list)
            for position in positions.tolist():
                groups[self._compute_digest(fields, position)].append(position)
            return groups

        is_usable = cache(lambda run: run not in self.outdated_runs and self._has_same_code(run))
        for file in sorted(self.directory.glob(f"*{_BATCH_SUFFIX}")):
            run = file.name.partition("-")[0]
            if not is_usable(run) or not (batch := self._read_batch(file)):
                continue
            index, vectors = batch
            runs[run].rounding = max(runs[run].rounding, index.rounding)
            positions_by_digest = group_by_digest(*index.fields)
            for id, digest, vector in zip(index.ids, index.digests, vectors, strict=True):
                for position in positions_by_digest.get(digest, ()):
                    # Vectors of identical domains may differ by rounding. Prefer the domain's own, as a cold run has.
                    has_same_id = id == self._library.ids[position]
                    if position not in matches or has_same_id >= matches[position][0]:
                        matches[position] = has_same_id, run, vector.copy()
        for position, (_, run, vector) in matches.items():
            runs[run].vectors[position] = vector
        return {name: run for name, run in runs.items() if run.vectors}

    def save_batch(self, batch: Array, vectors: Array, rounding: float) -> None:
        """Write the `vectors`, of shape (batch, dimensions), of the library positions `batch`."""
        if self._saved_code_count != len(self._executed_code):  # any batch may be the first to run some code
            self._saved_code_count = len(self._executed_code)
            source = compute_source_digest(self._executed_code, self._code_state.code)
            manifest = self.directory / f"{self._run}{_MANIFEST_SUFFIX}"
            self._written_files.append(manifest)
            text = json.dumps({"state": self._code_state.digest, "source": source})
            write_files_atomically({manifest: text, self.directory / ".gitignore": "*\n"})
        fields, positions = self._tracker.get_read_fields(), batch.tolist()
        index = _BatchIndex(
            fields=fields,
            ids=[self._library.ids[position] for position in positions],
            digests=[self._compute_digest(fields, position) for position in positions],
            rounding=rounding,
        )
        content = io.BytesIO()
        np.savez(content, index=json.dumps(index).encode(), vectors=vectors)
        self._written_files.append(self.directory / f"{self._run}-{len(self._written_files):06}{_BATCH_SUFFIX}")
        write_files_atomically({self._written_files[-1]: content.getvalue()})

    def delete_written_files(self) -> None:
        """Delete the files that this run has written."""
        for file in self._written_files:
            file.unlink(missing_ok=True)

    def _has_same_code(self, run: str) -> bool:
        """Return whether the manifest of the earlier `run` has the digests of the present code."""
        try:
            manifest = json.loads((self.directory / f"{run}{_MANIFEST_SUFFIX}").read_bytes())
        except OSError, ValueError:
            return False
        is_same = manifest.get("state") == self._code_state.digest and SourceDigest(*manifest["source"]).is_current()
        self.has_other_code |= not is_same
        return is_same

    def _read_batch(self, file: Path) -> tuple[_BatchIndex, Array] | None:
        """Return None for a file that is missing or corrupt, and delete a corrupt one."""
        try:
            content = file.read_bytes()
        except FileNotFoundError:  # a concurrent run has rolled back
            return None
        except OSError as error:
            raise make_read_error(file, error) from None
        try:
            with np.load(io.BytesIO(content), allow_pickle=False) as batch:
                return _BatchIndex(*json.loads(batch["index"].item())), batch["vectors"]
        except Exception:  # zipfile, numpy and json raise many types for truncated or altered data
            self.corrupt_file_count += 1
            with suppress(OSError):
                file.unlink()
            return None

    def _compute_digest(self, fields: Iterable[str], position: int) -> str:
        contents = [(field, self._get_field(field, position)) for field in fields]
        return hashlib.sha256(json.dumps(contents).encode()).hexdigest()[:32]

    def _read_field(self, field: str, position: int) -> str | None:
        """Return a field's value as text. A file is represented by its name and SHA-256."""
        library = self._library
        if field == "sequence" and library.sequences:
            return library.sequences[position]
        if field == _EXTRA_NAMES_FIELD:
            return str(sorted(library.extras))
        if not field.startswith(_EXTRA_PREFIX):  # the id also replaces the sequence in a library without sequences
            return library.ids[position]
        if (name := field.removeprefix(_EXTRA_PREFIX)) not in library.extras:
            return None
        if isinstance(value := library.extras[name][position], str):
            return value
        if not isinstance(value, os.PathLike):  # `str` would abbreviate and round an array
            return hashlib.sha256(pickle.dumps(value)).hexdigest()
        try:
            return f"{Path(value).name} {hashlib.sha256(Path(value).read_bytes()).hexdigest()}"
        except OSError as error:
            raise make_read_error(Path(value), error) from None


class _AccessTracker:
    """Records which fields were read, in shared memory, so that forked processes such as a DataLoader's count."""

    def __init__(self, extra_names: Iterable[str]) -> None:
        fields = ["id", _EXTRA_NAMES_FIELD, *(_EXTRA_PREFIX + name for name in extra_names)]
        self._indices = {field: index for index, field in enumerate(fields)}
        self._is_read = mmap.mmap(-1, len(fields))

    def record_read(self, field: str) -> None:
        self._is_read[self._indices[field]] = 1

    def get_read_fields(self) -> list[str]:
        """Return the fields that were read so far, and always the sequence."""
        return sorted(["sequence", *(field for field, index in self._indices.items() if self._is_read[index])])


class _TrackedDomain(Domain):
    """A domain that records reads of its id and extras."""

    __slots__ = ("_domain", "_tracker")

    def __init__(self, domain: Domain, tracker: _AccessTracker) -> None:
        self._domain, self._tracker = domain, tracker
        self.extras = _TrackedExtras(domain.extras, tracker)

    def __getattr__(self, name: str) -> Any:
        if name == "id":
            self._tracker.record_read(name)
        return getattr(self._domain, name)

    def __reduce__(self) -> tuple[Any, ...]:
        """Reads of a pickled copy can't be tracked, so pickling reads every field."""
        return Domain, (self.id, getattr(self._domain, "sequence", None), dict(self.extras))


class _TrackedExtras(Mapping[str, Any]):
    """A domain's extras that record which values are read, and whether the names are."""

    def __init__(self, extras: Mapping[str, Any], tracker: _AccessTracker) -> None:
        self._extras, self._tracker = extras, tracker

    def __getitem__(self, name: str) -> Any:
        self._tracker.record_read(_EXTRA_PREFIX + name if name in self._extras else _EXTRA_NAMES_FIELD)
        return self._extras[name]

    def __contains__(self, name: object) -> bool:
        return name in list(self)  # Mapping's default would fetch the value, which may need a download

    def __iter__(self) -> Iterator[str]:
        self._tracker.record_read(_EXTRA_NAMES_FIELD)
        return iter(self._extras)

    def __len__(self) -> int:
        self._tracker.record_read(_EXTRA_NAMES_FIELD)
        return len(self._extras)

    def __reduce__(self) -> tuple[Any, ...]:
        return dict, (dict(self),)
