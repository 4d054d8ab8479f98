"""Checks that detect scores in the wrong direction, rows in the wrong order, or a search that omitted the decoys.

A working method ranks a query's targets by distance: the query itself, its family, superfamily and fold, and then the
rest. Each direction test asks whether one part of that order is reversed by more than chance explains. The tests use
only reported pairs, so they apply to sparse tables too.

All arrays have a row for each query, and `counts` are those of the protocol `fold`.
"""

from typing import NamedTuple

import numpy as np

from ..core.arrays import Array
from ..core.exceptions import FoldbenchError
from ..core.labels import LEVELS
from ..core.library import Library
from ..ranking.blocks import Block
from ..ranking.label_index import LabelIndex
from ..ranking.measures import RankCounts, sum_wrong_above
from ..ranking.moments import ScoreMoments
from ..scorers.base import ScoreSource

# The Z that is conclusive by itself, and the one that is conclusive together with other evidence.
_STRONG_Z = 3.0
_WEAK_Z = 1.6
# In standard errors between folds. A score that merely favours some targets, such as long ones, shifts entire folds.
_BETWEEN_FOLDS_Z = 2.5
# The queries of one fold are correlated, so a mean AUC within this of 0.5 counts as chance whatever its standard error.
_MIN_AUC_MARGIN = 0.05
# The absence of decoy hits is an error below this probability, if at least this fraction of the queries' folds have a
# wrong hit. Real similarities between folds pass strict cut-offs that no decoy passes, but they involve few folds.
_MIN_NO_DECOY_PROBABILITY = 1e-6
_MIN_WRONG_FOLD_FRACTION = 0.25
_DIRECTION_OPTIONS = {
    "lower": "lower_is_better=True (--lower-is-better)",
    "higher": "lower_is_better=False (--higher-is-better)",
}
_ROW_ORDER_NOTE = (
    "this is what scores in another order than the library's would give. If they are, pass `ids` or `query_ids`"
)


class _OrderStatistic(NamedTuple):
    """How often closer targets outrank more distant ones. Negative values mean that the order is reversed."""

    excess: float = 0.0  # the fraction of wins, minus its expectation by chance
    z: float = 0.0
    between_folds_z: float = 0.0

    @property
    def is_reversed(self) -> bool:
        return self.excess < -0.02 and self.z < -_STRONG_Z and self.between_folds_z < -_BETWEEN_FOLDS_Z


class WrongHits(NamedTuple):
    """Whether each query reports a decoy, and its number of hits on real targets of other folds."""

    has_decoy: Array
    real_count: Array


def count_wrong_hits(is_decoy: Array, folds: Array, block: Block) -> WrongHits:
    """`is_decoy` and the fold codes `folds` have shape (domains,). `real_count` is 0 if `block` has a decoy hit."""
    targets = block.get_row_targets(np.arange(len(block.queries)))
    is_hit = (block.scores != -np.inf) & (targets < len(folds))
    has_decoy = (is_hit & is_decoy.take(targets, mode="clip")).any(axis=1)
    if has_decoy.any():
        return WrongHits(has_decoy, np.zeros(len(has_decoy), int))
    target_folds = folds.take(targets, mode="clip")
    is_wrong = is_hit & (target_folds >= 0) & (target_folds != folds[block.queries, None])
    return WrongHits(has_decoy, is_wrong.sum(axis=1))


def check_decoy_hits(library: Library, queries: Array, hits: WrongHits) -> None:
    """Raise if no decoy is reported, although chance can't explain that among so many wrong hits."""
    folds, wrong_count = library.group_codes[-1][queries], int(hits.real_count.sum())
    fold_fraction = len(np.unique(folds[hits.real_count > 0])) / len(np.unique(folds))
    # The count is halved for symmetric scores, where each pair occurs twice.
    probability = (1 - library.is_decoy[library.target_positions].mean()) ** (wrong_count / 2)
    if (
        not hits.has_decoy.any()
        and probability < _MIN_NO_DECOY_PROBABILITY
        and fold_fraction >= _MIN_WRONG_FOLD_FRACTION
    ):
        raise FoldbenchError(
            f"the method reported {wrong_count:,} hits on real targets of other folds and no decoy, so its search "
            f"seems to omit the decoys of {library.name}. Search the library with its decoys, as "
            "`foldbench library export` writes it. If the search did include them, report more hits per query"
        )


def check_row_order(source: ScoreSource, index: LabelIndex, queries: Array, counts: RankCounts) -> None:
    """If the scores vary but perform no better than chance, raise the source's `chance_error` or else add a note."""
    pair_counts = index.count_relatives(queries, range(len(LEVELS))) * index.count_wrong_targets(queries)
    aucs = 1 - sum_wrong_above(index, queries, counts).sum(axis=1)[pair_counts > 0] / pair_counts[pair_counts > 0]
    if len(aucs) and aucs.std() > 0 and aucs.mean() - 0.5 < max(3 * aucs.std() / len(aucs) ** 0.5, _MIN_AUC_MARGIN):
        if source.checks.chance_error:
            raise FoldbenchError(source.checks.chance_error)
        source.notes.append(_ROW_ORDER_NOTE)


def check_direction(source: ScoreSource, counts: RankCounts, moments: ScoreMoments, folds: Array) -> None:
    """Raise if the ranking contradicts the direction that was assumed. `folds` are the queries' fold codes."""
    checks = source.checks
    order_hint = ". If the rows are not in the library's order, pass `ids` (--ids)" if checks.is_positional else ""
    evidence = _find_reversal_evidence(counts, moments, folds)
    if evidence is None:
        if checks.requires_direction_evidence and not _is_direction_supported(counts, moments, folds):
            raise FoldbenchError(
                "the direction of the sparse scores is unknown: neither self hits nor the labels show that higher is "
                f"better. Set {_DIRECTION_OPTIONS['lower']} for distances, or {_DIRECTION_OPTIONS['higher']} for "
                f"similarities{order_hint}"
            )
        return
    assumed, opposite = ("lower", "higher") if source.lower_is_better else ("higher", "lower")
    reason = f", since {checks.direction_reason}" if checks.direction_reason else ""
    hint = f"; {checks.direction_hint}" if checks.direction_hint else ""
    raise FoldbenchError(
        f"the direction of the scores looks reversed. {assumed.capitalize()} was taken as better{reason}, but then "
        f"{evidence}. If {opposite} is better, set {_DIRECTION_OPTIONS[opposite]}{hint}. "
        f"If {assumed} really is better, set {_DIRECTION_OPTIONS[assumed]}{order_hint}"
    )


def _is_direction_supported(counts: RankCounts, moments: ScoreMoments, folds: Array) -> bool:
    """Return whether most self hits rank first, or closer targets outrank distant ones by more than chance."""
    best_scores = np.maximum(counts.best_score.max(axis=1), counts.best_wrong_score)
    is_comparable = (moments.self_score != -np.inf) & (best_scores != -np.inf)
    self_scores, best_scores = moments.self_score[is_comparable], best_scores[is_comparable]
    return bool(
        np.sum(self_scores > best_scores) > np.sum(self_scores < best_scores)
        or _compare_relatives_with_wrong(counts, folds).z > _WEAK_Z
        or _compare_close_with_distant(counts, folds).z > _STRONG_Z
    )


def _find_reversal_evidence(counts: RankCounts, moments: ScoreMoments, folds: Array) -> str | None:
    """Return a description of the first test that finds the ranking reversed, or None."""
    relatives = _compare_relatives_with_wrong(counts, folds)
    # A small table can't reach _STRONG_Z, so it suffices there that nearly every comparison is reversed.
    if relatives.is_reversed or (relatives.excess < -0.4 and relatives.z < -_WEAK_Z):
        return f"same-fold targets rank below the rest (mean AUC {0.5 + relatives.excess:.2f})"
    # The other tests apply only if the wrong targets are too few, or the method too weak, for the first to decide.
    if relatives.z > _WEAK_Z:
        return None
    if _compare_close_with_distant(counts, folds).is_reversed:
        return "close relatives rank below distant ones"
    # A constant diagonal in a full matrix may be a placeholder, so it needs support from the first test.
    self_scores = moments.self_score
    may_be_placeholder = np.isfinite(moments.total).all() and len(set(self_scores[self_scores != -np.inf])) == 1
    if _are_self_hits_outranked(counts, self_scores) and (relatives.z < -_WEAK_Z or not may_be_placeholder):
        return "the queries' hits on themselves rank below their other hits"
    return None


def _compare_relatives_with_wrong(counts: RankCounts, folds: Array) -> _OrderStatistic:
    """Test each query's AUC, whose variance by chance is that of the rank-sum test."""
    relative_counts, wrong_counts = counts.reported.sum(axis=1), counts.wrong_reported
    rows = np.flatnonzero((relative_counts > 0) & (wrong_counts > 0))
    pair_counts = relative_counts[rows].astype(float) * wrong_counts[rows]
    aucs = 1 - counts.wrong_above.sum(axis=1)[rows] / pair_counts
    variances = (relative_counts[rows] + wrong_counts[rows] + 1) / (12 * pair_counts)
    return _combine_queries(aucs - 0.5, variances, folds[rows])


def _compare_close_with_distant(counts: RankCounts, folds: Array) -> _OrderStatistic:
    """Test whether each query's best relative is at the smallest reported distance. A tie counts as a win."""
    rows = np.flatnonzero(np.count_nonzero(counts.reported, axis=1) > 1)
    closest = (counts.reported[rows] > 0).argmax(axis=1)
    is_win = counts.best_score[rows, closest] == counts.best_score[rows].max(axis=1)
    chance = counts.reported[rows, closest] / counts.reported[rows].sum(axis=1)
    return _combine_queries(is_win - chance, chance * (1 - chance), folds[rows])


def _are_self_hits_outranked(counts: RankCounts, self_scores: Array) -> bool:
    """Return whether self hits nearly always rank below another hit, and more often than chance explains.

    Only the best score at each distance and among the wrong targets is known. Of these groups, the smallest is the
    easiest to outrank, so it is the one compared.
    """
    group_sizes = np.column_stack([counts.reported, counts.wrong_reported])
    rows = np.flatnonzero((self_scores != -np.inf) & group_sizes.any(axis=1))
    groups = np.where(group_sizes > 0, group_sizes, np.inf)[rows].argmin(axis=1)
    best_scores = np.column_stack([counts.best_score, counts.best_wrong_score])[rows, groups]
    if not len(rows) or np.mean(self_scores[rows] > best_scores) > 0.1:
        return False
    chance = 1 / (group_sizes[rows, groups] + 1)
    excess_wins = np.sum((self_scores[rows] >= best_scores) - chance)
    return bool(excess_wins <= -_STRONG_Z * np.sqrt(np.sum(chance * (1 - chance))))


def _combine_queries(excesses: Array, variances: Array, folds: Array) -> _OrderStatistic:
    """Combine each query's excess of wins, weighted by its standard deviation by chance."""
    if not len(excesses):
        return _OrderStatistic()
    weights = variances**-0.5
    total = float(weights @ excesses)
    mean = total / weights.sum()
    residuals = np.bincount(np.unique(folds, return_inverse=True)[1], weights * (excesses - mean))
    standard_error = float(np.sqrt(residuals @ residuals * len(residuals) / max(1, len(residuals) - 1)))
    # The factor 2 allows for symmetric scores, where each pair occurs twice.
    z = total / np.sqrt(2 * len(excesses))
    return _OrderStatistic(excess=mean, z=z, between_folds_z=total / max(standard_error, 1e-9))
