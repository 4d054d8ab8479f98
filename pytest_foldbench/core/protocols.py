"""Protocols: which targets are relatives, which are wrong, and which are left out."""

from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass

from .exceptions import FoldbenchError, validate_name
from .labels import LEVELS
from .messages import format_duplicates

# SCOP folds that are thought to share an ancestor, so a hit between two of them is not clearly wrong.
ROSSMANN_LIKE = ("c.2", "c.3", "c.4", "c.5", "c.27", "c.28", "c.30", "c.31")
PROPELLERS = ("b.66", "b.67", "b.68", "b.69", "b.70")
_WRONG_LEVELS = (*LEVELS, "decoy")


@dataclass(frozen=True)
class Protocol:
    """Which targets are a query's relatives, and which are wrong. All others are left out.

    Levels are ``"family"``, ``"superfamily"`` and ``"fold"``.

    Parameters
    ----------
    name : str
        Used in tables and in the paths of baselines.
    same, other : level
        A relative shares the query's `same`, but not its `other`, which is finer.
    wrong : level or "decoy"
        A wrong target differs from the query at this level. With ``"decoy"``, only the library's decoys are wrong.
    related_folds : sequence of sequences of str
        Groups of folds whose pairs are left out, such as `ROSSMANN_LIKE` and `PROPELLERS`.
    by_distance : bool
        Keep only the queries with relatives at all three levels, and add Foldseek's sensitivities.
    pooled : bool
        Run every query, with or without relatives, and add Reseek's SEPQ and `sum3`.

    Examples
    --------
    >>> import pytest_foldbench as foldbench
    >>> lenient = foldbench.Protocol("lenient", related_folds=[foldbench.ROSSMANN_LIKE, foldbench.PROPELLERS])
    >>> foldbench.evaluate(foldbench.pairwise(lambda query, target: 0), "scope82", lenient).protocol
    'lenient'
    """

    name: str
    _: KW_ONLY
    same: str = "fold"
    other: str | None = None
    wrong: str = "fold"
    related_folds: Sequence[Sequence[str]] = ()
    by_distance: bool = False
    pooled: bool = False

    def __post_init__(self) -> None:
        for level in (self.same, self.other or "fold"):
            validate_name("level", level, LEVELS)
        validate_name("level", self.wrong, _WRONG_LEVELS)
        if not self.distances or _WRONG_LEVELS.index(self.wrong) < LEVELS.index(self.same):
            raise FoldbenchError(
                f"protocol {self.name!r}: `other` must be finer than `same`, and `wrong` no finer than `same`"
            )
        if self.by_distance and len(self.distances) < len(LEVELS):
            raise FoldbenchError(f'protocol {self.name!r}: `by_distance` needs same="fold" and no `other`')
        if self.related_folds and self.wrong != "fold":
            raise FoldbenchError(f'protocol {self.name!r}: `related_folds` needs wrong="fold"')
        object.__setattr__(self, "related_folds", _normalize_related_folds(self.related_folds))

    @property
    def distances(self) -> range:
        """The distances of the relatives, as indices into LEVELS."""
        return range(LEVELS.index(self.other) + 1 if self.other else 0, LEVELS.index(self.same) + 1)

    @property
    def wrong_distance(self) -> int:
        """The smallest distance of a wrong target. Related folds, or all real domains beside decoys, are at 3."""
        return _WRONG_LEVELS.index(self.wrong) + 1 + bool(self.related_folds)

    @property
    def leaves_targets_out(self) -> bool:
        return len(self.distances) < self.wrong_distance

    @property
    def required_levels(self) -> Sequence[str]:
        """The levels that a domain's label must have."""
        return [level for level in LEVELS if self.by_distance or level in (self.same, self.other, self.wrong)]

    @property
    def definition(self) -> list[object]:
        """The input of the fingerprint. Stored baselines depend on this exact form."""
        return [self.same, self.other, self.wrong, self.related_folds, self.by_distance, self.pooled]


def _normalize_related_folds(groups: Sequence[Sequence[str]]) -> tuple[tuple[str, ...], ...]:
    """Return `groups` sorted and hashable. Raise unless they are disjoint groups of strings."""
    if any(isinstance(group, str) or not all(isinstance(fold, str) for fold in group) for group in groups):
        raise FoldbenchError('`related_folds` takes groups of folds as strings, as in [("c.2", "c.3")]')
    normalized = tuple(sorted(tuple(sorted(set(group))) for group in groups))
    if duplicates := format_duplicates(fold for group in normalized for fold in group):
        raise FoldbenchError(f"{duplicates} is in two groups of `related_folds`. Merge the groups")
    return normalized


PROTOCOLS = (
    Protocol("fold"),
    Protocol("superfamily", same="superfamily"),
    Protocol("family", same="family"),
    Protocol("remote-fold", other="superfamily"),
    Protocol("remote-superfamily", same="superfamily", other="family"),
    Protocol("strict-superfamily", same="superfamily", wrong="superfamily"),
    Protocol("lindahl-family", same="family", wrong="family"),
    Protocol("lindahl-superfamily", same="superfamily", other="family", wrong="superfamily"),
    Protocol("foldseek", by_distance=True),
    Protocol("reseek", same="superfamily", wrong="superfamily", pooled=True),
    Protocol("lenient-fold", related_folds=[ROSSMANN_LIKE, PROPELLERS]),
    Protocol("lenient-superfamily", same="superfamily", related_folds=[ROSSMANN_LIKE, PROPELLERS]),
    Protocol("decoy", same="superfamily", wrong="decoy"),
)
