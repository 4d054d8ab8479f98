"""Decoys: shuffled or reversed copies of domains. Hashes replace random numbers, so no release changes them."""

import hashlib
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from . import input_limits
from .domain import LazyExtra, hash_id
from .exceptions import FoldbenchError, validate_name
from .messages import quote_value

DECOY_KINDS = ("shuffled", "reversed")


class DecoyGenerator:
    """Creates `count` decoys from the domains `source_ids`. The result doesn't depend on their order."""

    def __init__(self, source_ids: Sequence[str], kind: str, count: int | None, seed: int) -> None:
        validate_name("kind of decoy", kind, DECOY_KINDS)
        if not isinstance(seed, int | np.integer):
            raise FoldbenchError(f"seed must be an integer, got {quote_value(seed)}")
        count = len(source_ids) if count is None else count
        max_count = len(source_ids) if kind == "reversed" else input_limits.DOMAINS - len(source_ids)
        if not isinstance(count, int | np.integer) or not 1 <= count <= max_count:
            raise FoldbenchError(f"count of {kind} decoys must be an integer from 1 to {max_count:,}, got {count!r}")
        self._kind, self._seed = kind, seed
        order = sorted(source_ids, key=lambda id: hash_id(f"{seed} {id}"))
        # The id of each decoy, and that of its source.
        self.sources = {f"decoy{index + 1}": order[index % len(order)] for index in range(count)}

    def extend_column(self, name: str, values: Sequence[Any], ids: Sequence[str]) -> Sequence[Any]:
        """Return `values`, which has a string for each of `ids`, followed by a permuted copy for each decoy."""
        if isinstance(values, LazyExtra) and not isinstance(values.origin, Path):
            return LazyExtra(partial(self._read_lazily, name, values.read), [*ids, *self.sources], None)
        return self._get_values(name, dict(zip(ids, values, strict=True)), [*ids, *self.sources])

    def _read_lazily(self, name: str, read: Callable[[Sequence[str]], Sequence[Any]], ids: Sequence[str]) -> list[str]:
        source_ids = list(dict.fromkeys(self.sources.get(id, id) for id in ids))
        return self._get_values(name, dict(zip(source_ids, read(source_ids), strict=True)), ids)

    def _get_values(self, name: str, originals: Mapping[str, Any], ids: Sequence[str]) -> list[str]:
        """Return the string of each of `ids`: a domain's own from `originals`, or a decoy's permuted copy."""
        if not all(isinstance(value, str) for value in originals.values()):
            raise FoldbenchError(f"decoys can't be made of the extra {name!r}, which holds files. Remove that extra")
        return [
            self._permute_string(originals[self.sources[id]], id) if id in self.sources else originals[id] for id in ids
        ]

    def _permute_string(self, text: str, decoy_id: str) -> str:
        """Strings of equal length get the same permutation, so a decoy's extras stay aligned with its sequence."""
        if self._kind == "reversed":
            return text[::-1]
        stream = hashlib.shake_128(hash_id(f"{self._seed} {decoy_id} {self.sources[decoy_id]}"))
        order = np.frombuffer(stream.digest(8 * len(text)), "<u8").argsort(kind="stable")
        return np.frombuffer(text.encode("utf-32-le"), "<u4")[order].tobytes().decode("utf-32-le")
