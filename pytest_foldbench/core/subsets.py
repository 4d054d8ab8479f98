"""Selecting domains by what they share: the overlap of two libraries, train/test splits, and samples.

Hashes replace random numbers, so a draw depends neither on the order of the domains nor on Python's version.
"""

import typing
from collections import Counter
from numbers import Real

import numpy as np

from .arrays import Array
from .domain import get_alternative_id, hash_id
from .exceptions import FoldbenchError, validate_name
from .labels import DECOY_LABEL, LEVELS, Scheme, get_comparison_key
from .messages import quote_value
from .protocols import Protocol

# From the most that a domain can share to the least. An id that both libraries have counts as the same sequence.
OVERLAP_LEVELS = ("sequence", *LEVELS, "nothing")
# The rest of a sample comes from folds of one domain, which can only be wrong targets.
_SAMPLE_FRACTION_WITH_RELATIVES = 0.85


class LabelledDomains(typing.Protocol):
    """The attributes of `Library` that this module reads. `Library` imports this module, so it can't be imported."""

    name: str
    ids: tuple[str, ...]
    labels: tuple[str, ...]
    sequences: tuple[str, ...] | None
    scheme: Scheme
    query_positions: Array
    target_positions: Array

    @property
    def positions(self) -> dict[str, int]: ...
    @property
    def group_codes(self) -> Array: ...
    @property
    def folds(self) -> Array: ...


def compute_overlap(library: LabelledDomains, other: LabelledDomains, by_label: bool = True) -> Array:
    """Return the index in `OVERLAP_LEVELS` of the most that each domain shares with `other`, shape (domains,)."""
    closest = np.full(len(library.ids), len(OVERLAP_LEVELS) - 1)
    if by_label:
        validate_same_scheme(library, other)
        get_group = library.scheme.get_group
        for level in reversed(range(len(LEVELS))):
            groups = {get_group(get_comparison_key(label), level) for label in set(other.labels)} - {None}
            labels = {label for label in set(library.labels) if get_group(get_comparison_key(label), level) in groups}
            closest[[label in labels for label in library.labels]] = OVERLAP_LEVELS.index(LEVELS[level])
    closest[[id in other.positions or get_alternative_id(id) in other.positions for id in library.ids]] = 0
    if library.sequences and other.sequences:
        known_sequences = set(filter(is_known_sequence, other.sequences))
        closest[[sequence in known_sequences for sequence in library.sequences]] = 0
    return closest


def is_known_sequence(sequence: str) -> bool:
    """Return False for a sequence of only X, which stands for an unknown one."""
    return bool(sequence.strip("X"))


def validate_same_scheme(library: LabelledDomains, other: LabelledDomains) -> None:
    """Raise unless equal labels mean the same group in both libraries. An unlabelled `other` needs sequences."""
    if not any(other.labels):
        if library.sequences is None:
            raise FoldbenchError(
                f"{other.name} has no labels and {library.name} has no sequences, so they can't be matched. "
                "Use a library with sequences"
            )
        return
    # The scheme "scop" also reads the numbers of SCOP2 and of early SCOP, which name other groups than SCOPe's letters.
    has_letters = [any(label[:1].isalpha() for label in side.labels) for side in (library, other)]
    if library.scheme != other.scheme or (library.scheme.name == "scop" and has_letters[0] != has_letters[1]):
        raise FoldbenchError(
            f"{library.name} has {library.scheme.name} labels and {other.name} {other.scheme.name} labels, such as "
            f"{quote_value(library.labels[0])} and {quote_value(other.labels[0])}, so their groups can't be matched. "
            "Label both under one classification"
        )


def select_unshared(library: LabelledDomains, other: LabelledDomains, by: str) -> list[int]:
    """Return the positions of the domains that share no id, no sequence and no group of level `by` with `other`."""
    if by != "sequence":
        _validate_level(by, library, other)
    is_kept = compute_overlap(library, other, by_label=by != "sequence") > OVERLAP_LEVELS.index(by)
    if not is_kept.any():
        raise FoldbenchError(
            f"every domain of {library.name} shares its {by} with {other.name}, so none would be left. "
            "Use a narrower level, or `split`"
        )
    return np.flatnonzero(is_kept).tolist()


def split_positions(library: LabelledDomains, by: str, test: float, seed: int) -> tuple[list[int], list[int]]:
    """Return the positions of the training set and of the test set. See `Library.split`."""
    if not isinstance(test, Real) or not 0 < test < 1:
        raise FoldbenchError(f"`test` must be a fraction between 0 and 1, such as 0.2, got {quote_value(test)}")
    if not isinstance(seed, int | np.integer):
        raise FoldbenchError(f"`seed` must be an integer, got {quote_value(seed)}")
    if DECOY_LABEL in library.labels:
        raise FoldbenchError(f"{library.name} has decoys. Split it first, and then add decoys to each part")
    _validate_level(by, library)
    clusters = _compute_clusters(library, LEVELS.index(by))
    sizes = Counter(clusters)
    if len(sizes) < 2:
        raise FoldbenchError(
            f"{library.name} can't be split: a {by} or a sequence joins all its domains. Use a narrower level"
        )
    # In random order, each cluster joins the test set if that brings the set closer to its requested size.
    test_clusters, remaining = set(), test * len(clusters)
    for cluster in sorted(sizes, key=lambda cluster: hash_id(f"{seed} {cluster}")):
        if sizes[cluster] < 2 * remaining:
            test_clusters.add(cluster)
            remaining -= sizes[cluster]
    if len(test_clusters) in (0, len(sizes)):
        raise FoldbenchError(
            f"test={test:g} leaves one part of {library.name} without a whole {by}. "
            "Use a fraction closer to 0.5, or a narrower level"
        )
    is_test = np.array([cluster in test_clusters for cluster in clusters])
    return np.flatnonzero(~is_test).tolist(), np.flatnonzero(is_test).tolist()


def _validate_level(by: str, *libraries: LabelledDomains) -> None:
    """Raise if a label lacks the level `by`: its domain could share that group undetected."""
    validate_name("level", by, LEVELS)
    for library in libraries:
        is_missing = library.group_codes[LEVELS.index(by)] < 0
        if is_missing.any() and not library.scheme.is_optional_level(by):
            position = int(is_missing.argmax())
            hint = 'Use a wider level, such as by="fold" (--by fold)'
            raise FoldbenchError(
                f"the label {quote_value(library.labels[position])} in {library.name} names no {by}. "
                + (hint if library.labels[position] else 'Set unlabelled = "skip" in a TOML spec')
            )


def _compute_clusters(library: LabelledDomains, level: int) -> list[str]:
    """Return each domain's cluster: its group, joined with the groups that share a domain or sequence with it."""
    group_of = {label: library.scheme.get_group(label, level) for label in set(library.labels)}
    groups = [group_of[label] or f"{label} {id}" for id, label in zip(library.ids, library.labels, strict=True)]
    # A union-find whose root is the alphabetically first group.
    parents = {group: group for group in groups}

    def find_root(group: str) -> str:
        while parents[group] != group:
            parents[group] = parents[parents[group]]
            group = parents[group]
        return group

    first_positions: dict[str, int] = {}
    for position, id in enumerate(library.ids):
        duplicates = {library.positions.get(get_alternative_id(id), position)}
        if library.sequences and is_known_sequence(sequence := library.sequences[position]):
            duplicates.add(first_positions.setdefault(sequence, position))
        for duplicate in duplicates - {position}:
            first, second = sorted([find_root(groups[position]), find_root(groups[duplicate])])
            parents[second] = first
    return list(map(find_root, groups))


def sample_positions(
    library: LabelledDomains, size: int, per_fold: int, seed: int, protocol: Protocol | None = None
) -> list[int]:
    """Return the positions of `size` domains, at most `per_fold` from a fold, sorted by `hash_id`.

    With a `protocol`, its queries are drawn first, together with the relatives that make them queries.
    """
    if size < 3 or per_fold < 2:
        raise FoldbenchError("a sample needs a size of at least 3, and at least 2 domains per fold")
    if DECOY_LABEL in library.labels:
        raise FoldbenchError(f"{library.name} has decoys. Sample it first, and then add decoys to the sample")
    members: dict[str, list[int]] = {}
    for position in sorted(range(len(library.ids)), key=lambda i: hash_id(f"{seed} {library.ids[i]}")):
        members.setdefault(library.folds[position], []).append(position)
    folds = [members[fold] for fold in sorted(members, key=lambda fold: hash_id(f"{seed} {fold}")) if fold]
    if (max_size := sum(min(len(fold), per_fold) for fold in folds)) < size:
        raise FoldbenchError(
            f"{library.name} has only {max_size:,} domains at {per_fold} per fold. Lower --size or raise --per-fold"
        )
    sampler = _QuerySampler(library, protocol) if protocol else None
    selected: list[int] = []
    unused_folds: list[list[int]] = []
    for fold in folds:
        preferred: list[int] = []
        if len(fold) > 1 and len(selected) < size * _SAMPLE_FRACTION_WITH_RELATIVES:
            preferred = sampler.select_queries(fold, min(per_fold, size - len(selected))) if sampler else fold
        if preferred:
            selected += list(dict.fromkeys(preferred + fold))[:per_fold]
        else:
            unused_folds.append(fold[:per_fold])
    if protocol and not selected:
        raise FoldbenchError(
            f"no query of protocol {protocol.name!r} in {library.name} fits into {min(size, per_fold)} domains "
            "of a fold. Raise --per-fold, or use another protocol"
        )
    selected += [position for fold in sorted(unused_folds, key=lambda fold: len(fold) > 1) for position in fold]
    return sorted(selected[:size], key=lambda i: hash_id(library.ids[i]))


class _QuerySampler:
    """Draws a protocol's queries from a fold. A distance is 0 within a family, 1 within a superfamily, and else 2."""

    def __init__(self, library: LabelledDomains, protocol: Protocol) -> None:
        self._codes = library.group_codes
        self._is_query = np.isin(np.arange(len(library.ids)), library.query_positions)
        self._is_target = np.isin(np.arange(len(library.ids)), library.target_positions)
        # A query needs one relative from each of these sets of distances.
        self._required = [[d] for d in protocol.distances] if protocol.by_distance else [list(protocol.distances)]

    def select_queries(self, fold: list[int], max_count: int) -> list[int]:
        """Return at most `max_count` of the positions in `fold`: queries, and the relatives that they require."""
        selected: list[int] = []
        members = np.array(fold)
        for query in members[self._is_query[members]].tolist():
            if len(selected) == max_count:
                break
            # Selected domains come first, so that queries share their relatives.
            others = np.concatenate([np.array(selected, int), members])
            others = others[self._is_target[others] & (others != query)]
            distances = (self._codes[:, others] != self._codes[:, [query]]).sum(axis=0)
            relatives = [others[np.isin(distances, required)][:1].tolist() for required in self._required]
            if all(relatives):
                extended = list(dict.fromkeys([*selected, query, *(found[0] for found in relatives)]))
                selected = extended if len(extended) <= max_count else selected
        return selected
