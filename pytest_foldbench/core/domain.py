"""The per-domain data that a method receives, including extras that are loaded on first access."""

import hashlib
import os
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import lru_cache
from itertools import repeat
from pathlib import Path
from typing import Any

from .exceptions import FoldbenchError

_MULTI_CHAIN_ID = re.compile(r"[dg]\d\w{3}\.\w")


def get_alternative_id(id: str) -> str:
    """Return `g1o7d.1` for `d1o7d.1` and vice versa, as ASTRAL and SCOPe write a multi-chain domain; or else `id`."""
    return {"d": "g", "g": "d"}[id[0]] + id[1:] if _MULTI_CHAIN_ID.fullmatch(id) else id


def hash_id(id: str) -> bytes:
    """Return a sort key for `id` that is independent of the labels, unlike the order of most files."""
    return hashlib.sha256(id.encode(errors="replace")).digest()


class Domain:
    """A domain as a method sees it, and so without its label.

    Attributes
    ----------
    id : str
    sequence : str
        In upper case. Reading it raises `FoldbenchError` if the library is only a label table.
    extras : mapping of str to str or Path
        The library's further data on this domain, such as a 3Di string or a structure file.

    Examples
    --------
    >>> import pytest_foldbench as foldbench
    >>> library = foldbench.Library("toy", ["x"], ["globin"], sequences=["acde"], extras={"dssp": ["LHHL"]})
    >>> [(domain.id, domain.sequence, domain.extras["dssp"]) for domain in library]
    [('x', 'ACDE', 'LHHL')]
    """

    __slots__ = ("extras", "id", "sequence")

    def __init__(self, id: str, sequence: str | None, extras: Mapping[str, str | Path]) -> None:
        self.id = id
        self.extras: Mapping[str, Any] = extras
        if sequence is not None:
            self.sequence = sequence

    def __repr__(self) -> str:
        return f"Domain({self.id!r})"


class DomainWithoutSequence(Domain):
    """Raises on access to `sequence`, because an empty string would silently give every pair the same score."""

    __slots__ = ()

    def __getattr__(self, name: str) -> Any:
        if name == "sequence":
            raise FoldbenchError(
                f"{self.id!r} has no sequence, because its library is a label table alone. "
                "Use a labelled FASTA file, or a TOML file that names `sequences`"
            )
        raise AttributeError(name)

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.id, None, self.extras)


class LazyExtra(Sequence[Any]):
    """The values `read(ids)`, computed on first access.

    `origin` is the named library or the archive that supplies them, or None if they are derived from other values.
    """

    def __init__(
        self, read: Callable[[Sequence[str]], Sequence[Any]], ids: Sequence[str], origin: str | Path | None
    ) -> None:
        self.read, self.ids, self.origin = read, ids, origin
        self._cache_key = os.urandom(16)
        self._values: list[Any] = []

    def load_values(self) -> list[Any]:
        """Return the values, and call `read` if this is the first access."""
        if not self._values:
            self._values[:] = self.read(self.ids)
        return self._values

    def __len__(self) -> int:
        return len(self.ids)

    def __getitem__(self, index: Any) -> Any:
        return self.load_values()[index]

    def __getstate__(self) -> tuple[Any, ...]:
        # The values are omitted: a worker on another machine has its own cache directory, and so other paths.
        return self.read, self.ids, self.origin, self._cache_key

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        self.read, self.ids, self.origin, self._cache_key = state
        self._values = _get_shared_values(self._cache_key)


@lru_cache(maxsize=16)
def _get_shared_values(cache_key: bytes) -> list[Any]:
    """Return the list that all unpickled copies of a `LazyExtra` share, so that each process reads it once."""
    return []


def select_values(extra: Sequence[Any], positions: Sequence[int]) -> Sequence[Any]:
    """Return the values of `extra` at `positions`, without loading a `LazyExtra`."""
    if isinstance(extra, LazyExtra):
        return LazyExtra(extra.read, [extra.ids[i] for i in positions], extra.origin)
    return [extra[i] for i in positions]


def create_domains(
    ids: Sequence[str], sequences: Sequence[str] | None, extras: Mapping[str, Sequence[Any]]
) -> tuple[Domain, ...]:
    """Return a `Domain` for each id. Extras are plain dictionaries unless one is lazy, because those pickle faster."""
    is_lazy = any(isinstance(values, LazyExtra) for values in extras.values())
    rows = (
        _ExtrasView(extras, i) if is_lazy else {name: values[i] for name, values in extras.items()}
        for i in range(len(ids))
    )
    domain_type = DomainWithoutSequence if sequences is None else Domain
    return tuple(map(domain_type, ids, sequences or repeat(None), rows, strict=False))


class _ExtrasView(Mapping[str, Any]):
    """One domain's extras. Listing or testing the names loads no value."""

    __slots__ = ("_extras", "_position")

    def __init__(self, extras: Mapping[str, Sequence[Any]], position: int) -> None:
        self._extras, self._position = extras, position

    def __getitem__(self, name: str) -> Any:
        return self._extras[name][self._position]

    def __contains__(self, name: object) -> bool:
        return name in self._extras

    def __iter__(self) -> Iterator[str]:
        return iter(self._extras)

    def __len__(self) -> int:
        return len(self._extras)

    def __repr__(self) -> str:
        return f"<extras: {', '.join(self)}>"
