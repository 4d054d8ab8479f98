"""An index of the targets by label, which finds each query's neighbours without comparing labels pair by pair."""

from collections.abc import Iterable, Sequence
from contextlib import suppress
from itertools import chain
from typing import NamedTuple

import numpy as np

from ..core.arrays import Array, make_mask
from ..core.exceptions import FoldbenchError
from ..core.labels import LEVELS, SCOP_LABEL
from ..core.library import Library
from ..core.messages import quote_value
from ..core.metrics import CHANCE_METRIC
from ..core.protocols import Protocol

DISTANCE_COUNT = len(LEVELS) + 1


class TargetPartition(NamedTuple):
    """Which targets are wrong. Protocols with equal partitions share one `LabelIndex` and one sort of the scores."""

    # The smallest distance of a wrong target.
    wrong_distance: int = len(LEVELS)
    related_folds: Sequence[Sequence[str]] = ()
    only_decoys_are_wrong: bool = False
    # The levels that the protocol needs and some labels lack. Domains with such labels are excluded.
    required_levels: tuple[str, ...] = ()

    @classmethod
    def from_protocol(cls, library: Library, protocol: Protocol) -> TargetPartition:
        incomplete_levels = (
            level
            for level, codes in zip(LEVELS, library.group_codes, strict=True)
            if level in protocol.required_levels and not library.scheme.is_optional_level(level) and codes.min() < 0
        )
        return cls(
            wrong_distance=protocol.wrong_distance,
            related_folds=protocol.related_folds,
            only_decoys_are_wrong=protocol.wrong == "decoy",
            required_levels=tuple(incomplete_levels),
        )


class LabelIndex:
    """The targets sorted by label, so that each of a domain's groups is a range and the ranges nest.

    Attributes
    ----------
    codes : array of shape (DISTANCE_COUNT, domains)
        The number of each domain's group at each distance.
    is_excluded, is_target : arrays of shape (domains,)
    queries, targets : arrays of indices
        Those that aren't excluded. The queries are in library order, and the targets are sorted by label.
    starts, stops : arrays of shape (1 + DISTANCE_COUNT, domains)
        Ranges in `targets`. Row 0 is the domain itself, and row 1 + d its group at distance d.
    target_counts : array of shape (domains, DISTANCE_COUNT)
        The number of targets at exactly each distance.
    """

    def __init__(self, library: Library, partition: TargetPartition) -> None:
        self.wrong_distance = partition.wrong_distance
        self.codes = np.vstack([library.group_codes, _compute_related_fold_codes(library, partition)])
        self.is_excluded = (self.codes[[LEVELS.index(level) for level in partition.required_levels]] < 0).any(axis=0)
        self.is_target = make_mask(library.target_positions, len(library)) & ~self.is_excluded
        self.queries = library.query_positions[~self.is_excluded[library.query_positions]]
        by_label = np.lexsort(self.codes)
        self.targets = by_label[self.is_target[by_label]]

        targets_before = np.append(0, np.cumsum(self.is_target[by_label]))
        self.starts, self.stops = np.empty((2, 1 + DISTANCE_COUNT, len(library)), np.int32)
        for row, codes in enumerate([by_label, *self.codes[:, by_label]]):
            edges = np.concatenate([[0], np.flatnonzero(np.diff(codes)) + 1, [len(codes)]])
            self.starts[row, by_label] = np.repeat(targets_before[edges[:-1]], np.diff(edges))
            self.stops[row, by_label] = np.repeat(targets_before[edges[1:]], np.diff(edges))
        self.target_counts = np.diff(self.stops - self.starts, axis=0).T

    def get_neighbour_ranges(self, queries: Array) -> tuple[Array, Array]:
        """Return the starts and lengths of the neighbours in `targets`, each of shape (queries, DISTANCE_COUNT, 2).

        The targets at one distance form two ranges, one on each side of the closer targets.
        """
        starts, stops = self.starts[:, queries].T, self.stops[:, queries].T
        range_starts = np.stack([starts[:, 1:], stops[:, :-1]], axis=2, dtype=np.intp)
        lengths = np.stack([starts[:, :-1], stops[:, 1:]], axis=2) - range_starts
        lengths[:, self.wrong_distance :] = 0
        return range_starts, lengths

    def count_relatives(self, queries: Array, distances: range) -> Array:
        return self.target_counts[queries, distances.start : distances.stop].sum(axis=1)

    def count_other_targets(self, queries: Array) -> Array:
        """Return each query's number of targets besides itself."""
        return len(self.targets) - self.is_target[queries]

    def count_wrong_targets(self, queries: Array) -> Array:
        return self.count_other_targets(queries) - self.count_relatives(queries, range(self.wrong_distance))


def _compute_related_fold_codes(library: Library, partition: TargetPartition) -> Array:
    """Return the number of each domain's group at distance 3, of shape (domains,)."""
    if partition.only_decoys_are_wrong:
        return library.is_decoy.astype(np.int32)
    codes: Array = library.group_codes[-1].copy()
    if not partition.related_folds:
        return codes
    code_by_fold = {
        fold: code for code, folds in enumerate(partition.related_folds, len(library) + 1) for fold in folds
    }
    return np.fromiter(map(code_by_fold.get, library.folds.tolist(), codes.tolist(), strict=True), codes.dtype)


def find_recognisable_queries(library: Library, protocol: Protocol, index: LabelIndex) -> Array:
    """Return the indices of the queries that count under `protocol`. Raise if `library` doesn't support it."""
    _validate_protocol(library, protocol)
    queries = index.queries[index.count_relatives(index.queries, protocol.distances) > 0]
    if protocol.by_distance:
        queries = queries[index.target_counts[queries, : len(LEVELS)].all(axis=1)]
    if not len(queries):
        raise FoldbenchError(
            f"{library.name} has no recognisable query under protocol {protocol.name!r}: none has a relative. "
            "Check the labels and `scheme`, or use another protocol"
        )
    if not index.count_wrong_targets(queries).all():
        raise FoldbenchError(
            f"{library.name} has no wrong target under protocol {protocol.name!r}, so every ranking would be perfect. "
            f"Add domains of another {protocol.wrong}"
        )
    return queries


def summarize_protocols(library: Library, protocols: Iterable[Protocol]) -> dict[str, tuple[int, float | None]]:
    """Return the number of recognisable queries and their adjusted rank by chance, by protocol name.

    Protocols that `library` doesn't support are omitted.
    """
    protocols_by_partition: dict[TargetPartition, list[Protocol]] = {}
    for protocol in protocols:
        protocols_by_partition.setdefault(TargetPartition.from_protocol(library, protocol), []).append(protocol)
    summaries = {}
    for partition, members in protocols_by_partition.items():
        index = LabelIndex(library, partition)
        for protocol in members:
            with suppress(FoldbenchError):
                queries = find_recognisable_queries(library, protocol, index)
                columns = {
                    "id": queries,
                    "relatives": index.count_relatives(queries, protocol.distances),
                    "wrong_targets": index.count_wrong_targets(queries),
                }
                summaries[protocol.name] = len(queries), CHANCE_METRIC.approximate_value(columns)
        del index  # it is large, so free it before the next is built
    return summaries


def _validate_protocol(library: Library, protocol: Protocol) -> None:
    """Raise if `protocol` needs decoys or a level that `library` lacks entirely, or names an impossible fold."""
    if protocol.wrong == "decoy" and not library.is_decoy.any():
        raise FoldbenchError(
            f"protocol {protocol.name!r} needs decoys, and {library.name} has none. "
            "Use library.with_decoys(), or add [decoys] to its TOML spec"
        )
    for level in protocol.required_levels:
        if library.group_codes[LEVELS.index(level), ~library.is_decoy].max() < 0:
            raise FoldbenchError(
                f"protocol {protocol.name!r} needs the {level}, which the {library.scheme.name} labels of "
                f"{library.name} lack, such as {library.labels[0]!r} of {library.ids[0]!r}. Use another protocol"
            )
    if protocol.related_folds:
        _validate_related_folds(library, protocol)


def _validate_related_folds(library: Library, protocol: Protocol) -> None:
    """Raise if an entry of `related_folds` can't be a fold of the library's scheme. The library may lack the fold."""
    scheme, folds = library.scheme, set(library.folds[~library.is_decoy].tolist()) - {""}
    spellings = {fold.lower(): fold for fold in folds}
    # SCOPe's `c.2` is well-formed in other schemes too, so its style is compared with that of the library's folds.
    styles = {bool(SCOP_LABEL.fullmatch(fold)) for fold in folds}
    for entry in chain.from_iterable(protocol.related_folds):
        is_fold = scheme.get_group(scheme.normalize_label(entry) or "", LEVELS.index("fold")) == entry
        has_wrong_case = entry not in folds and entry.lower() in spellings
        if not is_fold or has_wrong_case or bool(SCOP_LABEL.fullmatch(entry)) not in styles:
            raise FoldbenchError(
                f"protocol {protocol.name!r}: {quote_value(entry)} in `related_folds` can't be a fold of "
                f"{library.name}, whose folds look like {quote_value(spellings.get(entry.lower(), min(folds)))}. "
                "Correct the entry, or use another protocol"
            )
