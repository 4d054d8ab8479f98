"""From sorted blocks to the measured fields of each query. core/fields.py derives the other fields from these."""

from typing import NamedTuple

import numpy as np

from ..core.arrays import Array, compute_offsets, reduce_runs, sort_runs
from ..core.labels import LEVELS
from ..core.library import Library
from ..core.protocols import Protocol
from .blocks import EVALUE_GRID
from .label_index import LabelIndex
from .moments import ScoreMoments
from .sorting import SortedBlock, TieBreaker

# The number of wrong targets that `roc5` considers.
_ROC_DEPTH = 5


class RankCounts(NamedTuple):
    """The counts behind a query's measures. They cover reported pairs only. For `best_*`, see `BestHits`."""

    # Shape (queries, DISTANCE_COUNT), about the neighbours at each distance:
    reported: Array
    found: Array  # those above every wrong target
    wrong_above: Array  # the sum over them of the wrong targets above, with a tie counting half
    wrong_before_best: Array  # the wrong targets above the best one or tied with it
    best_score: Array
    best_target: Array
    best_shared_levels: Array
    # Shape (queries,), summed over the relatives:
    precision_sum: Array
    roc_sum: Array
    length_matched_sum: Array  # this includes unreported relatives; NaN without sequences
    # Shape (queries,), about the wrong targets:
    wrong_reported: Array
    external_reported: Array
    best_wrong_score: Array
    best_wrong_target: Array
    best_wrong_shared_levels: Array


class EValueCounts(NamedTuple):
    """Each query's pairs at or below an E-value, named as the fields of `Query`."""

    found_e0_001: Array
    wrong_e0_001: Array
    wrong_e0_1: Array
    wrong_e1: Array


def count_ranks(distances: range, block: SortedBlock) -> RankCounts:
    """Reduce `block` to a row for each query. The neighbours at `distances` are relatives."""

    def reduce_by_distance(operation: np.ufunc, values: Array, empty: int = 0) -> Array:
        reduced = reduce_runs(operation, values, block.neighbour_counts.ravel(), empty, np.int64)
        return reduced.reshape(block.neighbour_counts.shape)

    wrong_before = block.wrong_above_or_tied
    relatives_wrong_before, relative_counts = block.select_relatives(wrong_before, distances)
    relative_scores, _ = block.select_relatives(block.neighbour_scores, distances)
    length_matched_sums = block.length_matched_sums
    if length_matched_sums is None:
        length_matched_sums = np.full(block.neighbour_counts.shape, np.nan)
    return RankCounts(
        reported=block.neighbour_counts,
        found=reduce_by_distance(np.add, wrong_before == 0),
        wrong_above=reduce_by_distance(np.add, block.wrong_above + wrong_before) / 2,
        wrong_before_best=reduce_by_distance(np.minimum, wrong_before, np.iinfo(np.int32).max),
        best_score=block.best_neighbours.score,
        best_target=block.best_neighbours.target,
        best_shared_levels=block.best_neighbours.shared_levels,
        precision_sum=_sum_precisions(relative_scores, relatives_wrong_before, relative_counts),
        roc_sum=reduce_runs(np.add, np.maximum(_ROC_DEPTH - relatives_wrong_before, 0), relative_counts, 0),
        length_matched_sum=length_matched_sums[:, distances].sum(axis=1),
        wrong_reported=block.wrong_counts,
        external_reported=block.external_counts,
        best_wrong_score=block.best_wrong.score,
        best_wrong_target=block.best_wrong.target,
        best_wrong_shared_levels=block.best_wrong.shared_levels,
    )


def _sum_precisions(scores: Array, wrong_before: Array, counts: Array) -> Array:
    """Return each query's sum of R / (R + W), where R relatives and W wrong targets score as well as a relative.

    `scores` and `wrong_before` (W) have a run for each query, whose lengths are `counts`.
    """
    # W never decreases as the score falls, so the two still correspond after separate sorts.
    scores, wrong_before = -scores, wrong_before.copy()
    sort_runs(scores, counts)
    sort_runs(wrong_before, counts)
    starts = compute_offsets(counts)
    is_last_of_tie = np.append(scores[1:] != scores[:-1], True)[: len(scores)]
    is_last_of_tie[(starts + counts - 1)[counts > 0]] = True
    # Tied relatives all have the rank of the last of them.
    ranks = np.arange(1, len(scores) + 1, dtype=np.int32)
    tied = np.flatnonzero(~is_last_of_tie)
    second_last = np.flatnonzero(is_last_of_tie[tied + 1])
    ranks[tied] = np.repeat(ranks[tied[second_last] + 1], np.diff(second_last, prepend=-1))
    ranks -= np.repeat(starts.astype(np.int32), counts)
    return reduce_runs(np.add, ranks / (ranks + wrong_before), counts, 0.0)


def count_by_evalue(distances: range, block: SortedBlock) -> EValueCounts:
    """Reduce the E-values of `block` to a row for each query. The neighbours at `distances` are relatives."""
    assert block.neighbour_levels is not None and block.wrong_levels is not None
    relative_levels, relative_counts = block.select_relatives(block.neighbour_levels, distances)
    max_levels = EVALUE_GRID.searchsorted([0.001, 0.1, 1]).tolist()
    # Few wrong pairs have an E-value of at most 1, so they are selected first.
    cells = np.flatnonzero(block.wrong_levels <= max_levels[-1])
    rows, levels = cells // block.wrong_levels.shape[1], block.wrong_levels.take(cells)
    wrong_counts = (np.bincount(rows[levels <= max_level], minlength=len(block.queries)) for max_level in max_levels)
    found_counts = reduce_runs(np.add, relative_levels <= max_levels[0], relative_counts, 0, np.intp)
    return EValueCounts(found_counts, *wrong_counts)


def sum_wrong_above(index: LabelIndex, queries: Array, counts: RankCounts) -> Array:
    """Return `counts.wrong_above` extended to unreported neighbours, of shape (queries, len(LEVELS)).

    An unreported neighbour is below every reported wrong target, and ties with the others.
    """
    wrong_counts = index.count_wrong_targets(queries) + counts.external_reported
    unreported_counts = index.target_counts[queries] - counts.reported
    wrong_above = counts.wrong_above + unreported_counts * ((counts.wrong_reported + wrong_counts) / 2)[:, None]
    return wrong_above[:, : len(LEVELS)]


def measure_queries(
    library: Library,
    protocol: Protocol,
    index: LabelIndex,
    tie_breaker: TieBreaker,
    queries: Array,
    counts: RankCounts,
    moments: ScoreMoments,
) -> dict[str, Array]:
    """Return the measured fields of `Query` by name. `counts` and `moments` have a row for each of `queries`."""
    distances, ids = protocol.distances, tie_breaker.ids
    is_relative = np.isin(np.arange(len(LEVELS)), distances)
    relatives_at = index.target_counts[queries, : len(LEVELS)] * is_relative
    found_at = counts.found[:, : len(LEVELS)] * is_relative
    relative_counts, reported_counts = relatives_at.sum(axis=1), counts.reported[:, distances].sum(axis=1)
    hit_counts = counts.reported.sum(axis=1) + counts.wrong_reported

    # The top hit is the best relative over all distances if that beats every wrong target, or else the best of those.
    best_score = counts.best_score[:, distances].max(axis=1)
    is_best = counts.best_score[:, distances] == best_score[:, None]
    best_priority = (tie_breaker.priority[counts.best_target[:, distances]] * is_best).max(axis=1)
    is_top_correct = found_at.any(axis=1)
    top_score = np.where(is_top_correct, best_score, counts.best_wrong_score)

    # External targets, and the index -1 for no target, have no fold and no length.
    top_wrong = np.where(counts.best_wrong_target < len(library), counts.best_wrong_target, -1)
    other_counts, is_target = index.count_other_targets(queries), index.is_target[queries]
    fields = {
        "id": ids[queries],
        "label": np.array(library.labels, dtype=object)[queries],
        "fold": library.folds[queries],
        "length": np.full(len(queries), np.nan) if library.lengths is None else library.lengths[queries],
        "wrong_targets": index.count_wrong_targets(queries),
        "wrong_outside": counts.external_reported,
        "relatives_at": relatives_at,
        "found_at": found_at,
        "outranked_at": sum_wrong_above(index, queries, counts) * is_relative,
        "relatives_reported": reported_counts,
        "hits_reported": hit_counts,
        "first_rank": np.where(reported_counts, 1 + counts.wrong_before_best[:, distances].min(axis=1), np.nan),
        "average_precision": counts.precision_sum / relative_counts,
        "roc5": counts.roc_sum / (_ROC_DEPTH * relative_counts),
        "answered": hit_counts > 0,
        "top_relative": ids[tie_breaker.target_by_priority[best_priority * is_top_correct]],
        "top_wrong": ids[counts.best_wrong_target],
        "top_wrong_fold": np.append(library.folds, [None])[top_wrong],
        "top_z": moments.compute_z_scores(top_score, other_counts, is_target),
        "top_z_without_self": moments.compute_z_scores(top_score, other_counts, np.zeros_like(is_target)),
    }
    if library.lengths is not None and not np.isnan(counts.length_matched_sum).any():
        fields["length_matched_auc"] = counts.length_matched_sum / relative_counts
        fields["top_wrong_length"] = np.append(library.lengths, np.nan)[top_wrong]
    if not protocol.leaves_targets_out:
        shared_levels = counts.best_shared_levels[:, distances].min(axis=1, where=is_best, initial=127)
        fields["top_levels"] = np.where(is_top_correct, shared_levels, counts.best_wrong_shared_levels)
        fields["best_levels"] = _count_max_shared_levels(library, index, queries)
    return fields


def _count_max_shared_levels(library: Library, index: LabelIndex, queries: Array) -> Array:
    """Return, for each query, the largest number of levels of its label that another target shares."""
    level_counts = np.zeros(len(queries), int)
    for codes in library.level_codes:
        # Shifted by one, since -1 is the code of a label that lacks the level.
        group_sizes = np.bincount(codes[index.targets] + 1, minlength=codes.max() + 2)
        level_counts += (codes[queries] >= 0) & (group_sizes[codes[queries] + 1] > index.is_target[queries])
    return level_counts
