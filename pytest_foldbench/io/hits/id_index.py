"""Encoding of id columns as integers, and the mapping of those integers to the library's domains."""

import threading
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import polars as pl

from ...core.arrays import Array
from ...core.domain import get_alternative_id
from ..ids import IdResolver
from .parsing import NO_HIT_ID

NO_HIT = -1
_PADDING = " \t\r\"'\ufeff"
# From this many new spellings on, a substring search first excludes those that contain no known id.
_PREFILTER_THRESHOLD = 5000


class IdMapping(NamedTuple):
    """The meaning of every spelling in a table."""

    # The library position of each code, shape (codes,). External ids get positions past the library's end.
    positions: Array
    external_ids: list[str]
    # For each spelling that was stripped of a decoration, the library's id.
    stripped: dict[str, str]
    # For each spelling that was not stripped because that would merge it with another, the other one.
    conflicts: dict[str, str]


class _HashTable:
    """Maps polars' 64-bit string hashes to codes, five times as fast as a cast to Enum."""

    def __init__(self, hashes: Array, codes: Array) -> None:
        self.hashes, firsts = np.unique(hashes, return_index=True)
        self.codes = codes[firsts].astype(np.int32)
        prefix_bits = min(len(hashes).bit_length() + 4, 22)
        self._shift = np.uint64(64 - prefix_bits)
        # For each prefix, the index of one hash that has it. The few collisions fall back on binary search.
        self._slots = np.zeros(1 << prefix_bits, np.int32)
        self._slots[self.hashes >> self._shift] = np.arange(len(self.hashes))

    def find_codes(self, hashes: Array) -> tuple[Array, Array]:
        """Return the code of each hash, and the indices of the hashes that are absent, whose codes are arbitrary."""
        slots = self._slots.take((hashes >> self._shift).view(np.int64)).astype(np.intp)
        misses = np.flatnonzero(self.hashes.take(slots) != hashes)
        slots[misses] = np.minimum(self.hashes.searchsorted(hashes[misses]), len(self.hashes) - 1)
        return self.codes.take(slots), misses[self.hashes[slots[misses]] != hashes[misses]]


class IdIndex:
    """Gives each spelling a code: a library id its position, and any other spelling a number past the library's end.

    Whether a decoration may be stripped depends on the whole table, so `create_mapping` decides that last.
    """

    def __init__(self, ids: Sequence[str], resolver: IdResolver) -> None:
        self._ids, self._resolver = ids, resolver
        known = resolver.positions
        codes = {NO_HIT_ID: NO_HIT, **{get_alternative_id(id): known[id] for id in known if "." in id}, **known}
        self._known = _HashTable(pl.Series(list(codes)).hash().to_numpy(), np.array(list(codes.values())))
        # The known ids and other spellings. It is rebuilt whenever `_misses`, as (hashes, codes), has outgrown it.
        self._table = self._known
        self._misses: list[tuple[Array, Array]] = []
        # The spelling of each code past the library's end. Between rebuilds, one spelling can get several codes.
        self._spellings = pl.Series(dtype=pl.String)
        # For each resolved code, the position of the domain that it names, or -1.
        self._resolved = np.arange(len(ids), dtype=np.int32)
        # The spellings that resolve to a domain, by code.
        self._decorated: dict[int, str] = {}
        # Serializes additions, since `encode_ids` runs on several threads. Readers see `_spellings` replaced whole.
        self._lock = threading.Lock()

    @property
    def code_count(self) -> int:
        return len(self._ids) + len(self._spellings)

    def encode_ids(self, ids: pl.DataFrame, column: str) -> Array:
        """Return the codes of a column of a `HitBatch`, shape (rows,)."""
        hashes = ids[f"{column}_hash"].to_numpy()
        # Programs write a query's rows consecutively, so one lookup serves a run of rows.
        is_run_start = np.append(True, hashes[1:] != hashes[:-1])
        starts = np.flatnonzero(is_run_start) if np.count_nonzero(is_run_start) < len(hashes) // 8 else None
        keys = hashes if starts is None else hashes[starts]
        codes, misses = self._table.find_codes(keys)
        if len(misses):
            new_hashes, firsts, inverse = np.unique(keys[misses], return_index=True, return_inverse=True)
            rows = misses[firsts] if starts is None else starts[misses[firsts]]
            with self._lock:
                codes[misses] = self._add_spellings(ids[column].gather(rows), new_hashes)[inverse]
        return codes if starts is None else np.repeat(codes, np.diff(starts, append=len(hashes)))

    def resolve_codes(self) -> Array:
        """Return for each code the position of the domain that it names, or -1. The shape is (code_count,)."""
        start = len(self._resolved)
        if len(spellings := self._spellings[start - len(self._ids) :]):
            self._resolved = np.append(self._resolved, np.full(len(spellings), -1, np.int32))
            candidates = self._find_candidates(spellings)
            for code, spelling in zip((candidates + start).tolist(), spellings.gather(candidates), strict=True):
                if (position := self._resolver.find_position(spelling)) is not None:
                    self._resolved[code], self._decorated[code] = position, spelling
        return self._resolved

    def create_mapping(self, queries: Array, targets: Array) -> IdMapping:
        """Decide which decorations are stripped. `queries` and `targets` are the codes of all rows."""
        domain_count, positions = len(self._ids), self.resolve_codes().copy()
        conflicts = self._find_conflicts(queries, targets) if self._decorated else {}
        stripped = {}
        for code, spelling in self._decorated.items():
            if spelling in conflicts:
                positions[code] = -1
            else:
                stripped[spelling] = self._ids[positions[code]]
        codes = np.flatnonzero(positions < 0)
        spellings = self._spellings.gather(codes - domain_count)
        order = spellings.arg_sort()
        spellings = spellings.gather(order)
        is_first = spellings.ne_missing(spellings.shift())
        positions[codes[order.to_numpy()]] = domain_count - 1 + is_first.cum_sum().to_numpy()
        return IdMapping(positions, spellings.filter(is_first).to_list(), stripped, conflicts)

    def _add_spellings(self, written: pl.Series, hashes: Array) -> Array:
        """Return codes for distinct spellings that the hash table lacks."""
        spellings = written.str.strip_chars(_PADDING)
        codes, new = self._known.find_codes(spellings.hash().to_numpy())
        codes[new] = np.arange(self.code_count, self.code_count + len(new))
        self._spellings = pl.concat([self._spellings, spellings.gather(new)])
        self._misses.append((hashes, codes))
        if sum(len(missed) for missed, _ in self._misses) > len(self._table.hashes):
            parts = zip((self._table.hashes, self._table.codes), *self._misses, strict=True)
            self._table, self._misses = _HashTable(*map(np.concatenate, parts)), []
        return codes

    def _find_candidates(self, spellings: pl.Series) -> Array:
        """Return the indices of the spellings that may name a domain."""
        if len(spellings) < max(_PREFILTER_THRESHOLD, len(self._ids) // 10):
            return np.arange(len(spellings))
        known = [*self._resolver.positions, *self._resolver.aliases]
        known += [get_alternative_id(id) for id in known if "." in id]
        is_candidate = spellings.str.contains("-", literal=True)  # as DALI's `1abc-A` is `1abcA`
        if is_candidate.any():
            is_candidate &= spellings.str.replace_all("-", "", literal=True).str.contains_any(known)
        return np.flatnonzero((is_candidate | spellings.str.contains_any(known)).to_numpy())

    def _find_conflicts(self, queries: Array, targets: Array) -> dict[str, str]:
        """Return the spellings that must stay apart from their domain, each with another spelling of that domain."""
        conflicts: dict[str, str] = {}
        distinguishing: set[str] = set()
        for id, spellings in self._group_by_domain(queries, targets):
            # Foldseek lists each chain separately, and a SCOPe id shows that its domain has several.
            if len(spellings) < 2 or (get_alternative_id(id) != id and id not in spellings):
                continue
            shortest_spelling, *others = spellings
            conflicts |= dict.fromkeys(others, shortest_spelling)
            if shortest_spelling == id or len(shortest_spelling) < len(others[0]):
                distinguishing.update(other.replace(id, "\0") for other in others)
            else:
                conflicts[shortest_spelling] = others[0]
        # If `x_r` is not `x`, then `y_r` is not `y` either.
        for code, spelling in self._decorated.items():
            if spelling.replace(id := self._ids[int(self._resolved[code])], "\0") in distinguishing:
                conflicts.setdefault(spelling, id)
        return conflicts

    def _group_by_domain(self, queries: Array, targets: Array) -> Iterator[tuple[str, list[str]]]:
        """Yield for each id column a domain's id and its spellings there: the plain id first, then by length."""
        occurs = np.zeros((2, self.code_count), bool)
        occurs[0, queries] = occurs[1, targets] = True
        occurs_anywhere = occurs.any(axis=0)
        for in_column in occurs:
            # Queries may all be file names while targets are plain ids, which is no conflict.
            has_plain_ids = in_column[: len(self._ids)].any()
            groups = defaultdict(set)
            for code, spelling in self._decorated.items():
                if in_column[code]:
                    groups[int(self._resolved[code])].add(spelling)
            for position, spellings in groups.items():
                plain = [self._ids[position]] if has_plain_ids and occurs_anywhere[position] else []
                yield self._ids[position], plain + sorted(spellings, key=lambda spelling: (len(spelling), spelling))
