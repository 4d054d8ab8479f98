"""The diagnosis of a change: which queries bear a loss, and which known causes fit it.

Hundreds of groups of queries are tested, and noise moves the queries of a fold together, since they are each other's
targets. So a group is named on two grounds only: the other queries are unchanged, or its loss far exceeds the noise
that the other folds show.
"""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import chain, product
from typing import NamedTuple

import numpy as np

from ..core.arrays import Array
from ..core.messages import format_names
from ..core.metrics import BUILT_IN_METRICS, Metric
from ..core.number_format import format_value, get_metric_label
from ..core.result import Result
from .changes import compute_mean_ranks
from .statistics import compute_sign_test_p_value

# An adjusted rank has clearly changed if it changed by this factor.
_CLEAR_RANK_FACTOR = 1.2
# A cause must account for this fraction of the loss, and be this many standard errors from chance.
_MIN_LOSS_FRACTION = 0.6
_MIN_Z_SCORE = 4.0
# The queries outside a group count as unchanged if they change at most this often, relative to those inside.
_MAX_OUTSIDE_RATE = 0.1
# In noise, a fold must lose this many times as much as any other fold loses or gains.
_MIN_FOLD_RATIO = 2.0
# A larger group localizes nothing: the few queries outside it may have had nothing to lose.
_MAX_GROUP_FRACTION = 0.8
_MIN_LOSS_COUNT = 3
_MIN_FOLDS_OF_DOMINANT_TARGET = 5


@dataclass(frozen=True)
class QueryLosses:
    """Each query's loss in `metric`. The arrays have shape (queries,), in id order. A gain is a negative loss."""

    metric: Metric
    before: Array
    now: Array
    # Each query's contribution to the metric's change.
    loss: Array
    # The loss on a logarithmic scale, where no single query dominates.
    log_loss: Array
    # For the adjusted rank, these two leave out slight changes.
    has_lost: Array
    has_gained: Array
    # The logarithm of the new adjusted rank over the old. Its sign alone defines a "worse" or "better" query.
    log_rank_ratio: Array
    has_clearly_changed: Array


def compute_query_losses(before: Result, now: Result, metric: Metric) -> QueryLosses:
    """Compute the losses in `metric`, or in the adjusted rank if `metric` has no value per query."""
    old, new = before.get_query_values(metric), now.get_query_values(metric)
    if old is None or new is None:
        return compute_query_losses(before, now, BUILT_IN_METRICS["adjusted_rank"])
    if metric.summary == "sum" and not (old % 1).any() and not (new % 1).any():
        old, new = old.astype(int), new.astype(int)
    change = metric.compute_worsening(old, new)
    loss = change * metric.compute_weights(now.by_id)

    log_rank_ratio = np.log(compute_mean_ranks(now) / compute_mean_ranks(before))
    is_clear = _find_clear_rank_changes(before, now, log_rank_ratio)
    log_loss, is_counted = np.sign(change) * np.log1p(np.abs(change)), change != 0
    if metric.better == "lower" and np.array_equal(new, compute_mean_ranks(now)):
        log_loss = log_rank_ratio
        # Slight changes count only if there are no others, or if they are most of the loss.
        if is_clear.any() and loss.sum() <= max(0, 2 * loss[is_clear].sum()):
            is_counted = is_clear
    has_lost, has_gained = is_counted & (change > 0), is_counted & (change < 0)
    return QueryLosses(metric, old, new, loss, log_loss, has_lost, has_gained, log_rank_ratio, is_counted | is_clear)


def _find_clear_rank_changes(before: Result, now: Result, log_rank_ratio: Array) -> Array:
    """Mark the queries whose sensitivity changed with their rank, or whose rank changed much and beat chance once.

    An unreported relative ranks below every reported wrong target. So a table with fewer rows slightly improves the
    ranks of most queries, although they find nothing more.
    """
    old, new = before.by_id, now.by_id
    is_large = (np.abs(log_rank_ratio) >= np.log(_CLEAR_RANK_FACTOR)) & (np.maximum(old["auc"], new["auc"]) > 0.5)
    return is_large | ((old["sensitivity"] - new["sensitivity"]) * log_rank_ratio > 0)


def diagnose_change(before: Result, now: Result, losses: QueryLosses, has_failed: bool) -> str:
    """Return a few sentences: the causes that fit, where the loss is, and how many queries got worse and better."""
    counts = (
        f"{np.count_nonzero(losses.log_rank_ratio > 0)} of {len(losses.loss)} queries got worse and "
        f"{np.count_nonzero(losses.log_rank_ratio < 0)} better in adjusted rank."
    )
    if unanswered_count := np.count_nonzero(before.by_id["answered"] & ~now.by_id["answered"]):
        counts += f" {unanswered_count} that had hits now have none."
    causes = (_describe_hit_count_change(before, now), _describe_wrong_target_lengths(before, now))
    sentences = [f"It {cause}." for cause in causes if cause]
    if np.count_nonzero(losses.has_lost) >= 2 and losses.loss.sum() > 0:
        fold_count = len(np.unique(now.fold_indices[losses.has_lost]))
        if location := _locate_loss(before, now, losses):
            sentences.append(location)
        elif fold_count > 1 and not sentences:
            sentences.append(f"The loss is scattered over {fold_count} folds, and no fold, class or length stands out.")
    elif np.count_nonzero(losses.has_lost) >= 2 and losses.loss.sum() < 0 and not has_failed:
        sentences.append("The gains outweigh the losses.")
    return " ".join([*sentences, f"In all, {counts}" if sentences else counts])


def _describe_hit_count_change(before: Result, now: Result) -> str | None:
    """Return a clause if the method reports fewer, or more, of the hits that rank below a wrong target."""
    old, new = before.by_id, now.by_id
    # Baselines of earlier releases count only the relatives among the hits, or nothing.
    field = next((name for name in ("hits_reported", "relatives_reported") if name in old and name in new), None)
    if field is None:
        return None
    differences = new[field] - old[field]
    sign = np.sign(differences.sum())
    is_weak = (differences * sign > 0) & (old["sensitivity"] == new["sensitivity"])
    drift = max(abs(now.metrics[n] - before.metrics[n]) / (before.metrics[n] or 1) for n in ("top_hits", "sensitivity"))
    # A cut-off applies to every query, and moves the counts one way.
    is_widespread = is_weak.sum() >= max(3, 0.9 * np.count_nonzero(differences), 0.02 * len(differences))
    if not is_widespread or drift > 0.03:
        return None
    return (
        f"reports {'more' if sign > 0 else 'fewer'} weak hits; T and sensitivity "
        f"{'hardly change' if drift else 'are unchanged'} "
        f"({field.replace('_', ' ')}: {old[field].sum()} -> {new[field].sum()})"
    )


def describe_rank_gain(before: Result, now: Result) -> Iterator[str]:
    """Yield a warning if a gain in adjusted rank comes from the number of hits or from the targets' lengths."""
    old, new = (side.metrics.get("length_matched_auc") for side in (before, now))
    if clause := _describe_hit_count_change(before, now):
        yield f"it {clause}"
    elif old is not None and new is not None and new - old <= max(0, now.metrics["auc"] - before.metrics["auc"]) / 4:
        yield (
            "the gain in adjusted rank is a gain from length: length_matched_auc, which compares targets of similar "
            f"length, went from {old:.3f} to {new:.3f}"
        )


def describe_unanswered_queries(before: Result, now: Result) -> Iterator[str]:
    """Yield a warning that names the queries that had a hit in every repeat and now have none in any."""
    old, new = (np.array([run.by_id["answered"] for run in side.runs]) for side in (before, now))
    if query_ids := now.by_id["id"][old.all(axis=0) & ~new.any(axis=0)].tolist():
        yield f"queries that had hits and now have none ({len(query_ids)}): {format_names(query_ids)}"


def check_evalue_calibration(result: Result) -> str | None:
    """Return a note if the wrong pairs at an E-value exceed 3 x the expected count + 10. It needs no baseline."""
    for evalue in (0.001, 0.1):
        name, expected_count = f"wrong_e{evalue}", evalue * result.metrics["queries"]
        if (result.metrics.get(name) or 0) > 3 * expected_count + 10:
            return (
                f"its E-values are too small: {format_value(name, result.metrics[name])} wrong pairs have "
                f"E <= {evalue}, where {expected_count:.1f} are expected"
            )
    return None


def _get_lengths_by_id(*results: Result) -> dict[str, float]:
    """Return the known lengths: those of the queries, and of their best wrong targets where a result stores them."""
    lengths: dict[str, float] = {}
    for result, (id_field, length_field) in product(results, [("id", "length"), ("top_wrong", "top_wrong_length")]):
        if (column := result.by_id.get(length_field)) is not None:
            is_known = ~np.isnan(column)
            lengths.update(zip(result.by_id[id_field][is_known].tolist(), column[is_known].tolist(), strict=True))
    return lengths


def _describe_wrong_target_lengths(before: Result, now: Result) -> str | None:
    """Return a clause if the best wrong targets have moved to one end of the library's range of lengths."""
    lengths = _get_lengths_by_id(before, now)
    has_changed = before.by_id["top_wrong"] != now.by_id["top_wrong"]
    pairs = zip(*(side.by_id["top_wrong"][has_changed].tolist() for side in (before, now)), strict=True)
    replaced = [(old, new) for old, new in pairs if old in lengths and new in lengths]
    # One target that wins many queries is one observation.
    predecessors = {new: old for old, new in replaced}
    if not predecessors:
        return None
    old_median, new_median = np.median([(lengths[old], lengths[new]) for old, new in replaced], axis=0)
    differences = np.array([lengths[new] - lengths[old] for new, old in predecessors.items()])
    sign = np.sign(new_median - old_median)
    same_count, opposite_count = int((differences * sign > 0).sum()), int((differences * sign < 0).sum())
    # Noise moves the lengths towards the library's median, so that direction is no evidence.
    is_extreme = np.mean(sign * np.array(list(lengths.values())) < sign * new_median) > 0.6
    if (
        not is_extreme
        or same_count < 3 * opposite_count
        or compute_sign_test_p_value(same_count, opposite_count) > 1e-3
    ):
        return None
    return (
        f"favours {'longer' if sign > 0 else 'shorter'} targets: the median length of the best wrong target went from "
        f"{old_median:.0f} to {new_median:.0f} residues, in the {len(replaced)} queries where that target changed"
    )


def _locate_loss(before: Result, now: Result, losses: QueryLosses) -> str | None:
    """Return a sentence on the one wrong target or the group of queries that bears the loss, if any does."""
    if sentence := _describe_dominant_target(before, now, losses):
        return sentence
    if group := _find_losing_group(now, losses):
        return f"The loss is {_describe_group(group, losses)}"
    # Ranks are finer than counts of hits, so they can show a group that the counts hide.
    if losses.metric.name != "adjusted_rank":
        rank_losses = compute_query_losses(before, now, BUILT_IN_METRICS["adjusted_rank"])
        if (group := _find_losing_group(now, rank_losses)) and losses.loss @ group.mask > 0:
            return f"In adjusted rank, the loss is {_describe_group(group, rank_losses)}"
    return None


def _describe_dominant_target(before: Result, now: Result, losses: QueryLosses) -> str | None:
    """Name one wrong target that has become the top hit of the queries of many folds."""
    old, new = before.by_id, now.by_id
    has_new_top = (losses.loss > 0) & (new["top_wrong"] != old["top_wrong"]) & ~new["top_correct"]
    has_new_top &= new["auc"] != 0.5  # a constant score gives 0.5
    for target, count in Counter(filter(None, new["top_wrong"][has_new_top])).most_common(1):
        mask = has_new_top & (new["top_wrong"] == target)
        old_max_count = max(Counter(filter(None, old["top_wrong"][~old["top_correct"]])).values(), default=0)
        if (
            np.count_nonzero(mask & losses.has_lost) >= _MIN_LOSS_FRACTION * np.count_nonzero(losses.has_lost)
            and len(np.unique(now.fold_indices[mask])) >= _MIN_FOLDS_OF_DOMINANT_TARGET
            and count >= 2 * old_max_count  # or else it only replaces another dominant target
            and target > new["id"][1]  # the smallest ids win every tie without being its cause
        ):
            sentence = f"One wrong target, {target}, has become the top hit of {count} queries."
            if target in (lengths := _get_lengths_by_id(now)):
                sentence += (
                    f" Its length is {lengths[target]:.0f}, and the median {np.median([*lengths.values()]):.0f}."
                )
            return sentence
    return None


class _QueryGroup(NamedTuple):
    """A candidate for the location of a loss. `mask` has shape (queries,)."""

    name: str
    mask: Array
    is_fold_set: bool = False


def _describe_group(group: _QueryGroup, losses: QueryLosses) -> str:
    """Return the end of the sentence "The loss is ..."."""
    name = losses.metric.name
    verb = "got worse" if name == "adjusted_rank" else f"lost in {get_metric_label(name)}"
    loss_count = np.count_nonzero(losses.loss[group.mask] > 0)
    return f"concentrated in {group.name}: {loss_count} of those {group.mask.sum()} {verb}."


def _find_losing_group(now: Result, losses: QueryLosses) -> _QueryGroup | None:
    """Return the folds, class or range of lengths that bears the loss, if one does."""
    candidates = chain(_iter_worst_fold_sets(now, losses), _iter_classes_and_lengths(now))
    groups = [group for group in candidates if _is_possible_cause(group, now, losses)]
    # Any change at all comes first: it finds a length cut-off exactly, although the harm just past it is slight.
    for has_changed in ((losses.loss != 0) | (losses.log_rank_ratio != 0), losses.has_clearly_changed):
        z_scores = [_compute_isolation_z_score(has_changed, group.mask) for group in groups]
        if max(z_scores, default=0) >= _MIN_Z_SCORE:
            return groups[np.argmax(z_scores)]
    groups = [group for group in groups if _is_beyond_noise(group, now, losses)]
    return max(groups, key=lambda group: np.corrcoef(group.mask, losses.log_loss)[0, 1], default=None)


def _iter_worst_fold_sets(now: Result, losses: QueryLosses) -> Iterator[_QueryGroup]:
    """Yield the worst fold and, in a library of many folds, the worst two and three."""
    worst = np.argsort(-_compute_fold_losses(now, losses), kind="stable")[: min(3, 1 + len(now.folds) // 20)]
    for count, fold in enumerate(worst, 1):
        members = now.fold_indices == fold
        if int(losses.has_lost[members].sum()) < max(2, 3 * int(losses.has_gained[members].sum())):
            return
        names = " and ".join(f"fold {now.format_fold(name)}" for name in now.folds[worst[:count]])
        yield _QueryGroup(f"the queries of {names}", np.isin(now.fold_indices, worst[:count]), is_fold_set=True)


def _iter_classes_and_lengths(now: Result) -> Iterator[_QueryGroup]:
    """Yield each structural class, and the queries on each side of up to 400 length cut-offs."""
    classes, lengths = now.by_id["structural_class"], now.by_id["length"]
    for name in sorted(set(classes) - {None}):
        yield _QueryGroup(f"the queries of class {name}", classes == name)
    distinct = np.unique(lengths[~np.isnan(lengths)])
    for cutoff in distinct[1 :: len(distinct) // 400 + 1]:
        yield _QueryGroup(f"long queries, of {cutoff:.0f} residues or more", lengths >= cutoff)
        yield _QueryGroup(f"short queries, of under {cutoff:.0f} residues", lengths < cutoff)


def _is_possible_cause(group: _QueryGroup, now: Result, losses: QueryLosses) -> bool:
    """Return whether `group` is not too large, and has a net loss that several queries share."""
    folds = now.fold_indices[losses.has_lost & group.mask]
    is_too_large = np.count_nonzero(group.mask) > _MAX_GROUP_FRACTION * len(group.mask)
    if is_too_large or len(folds) < _MIN_LOSS_COUNT or losses.loss @ group.mask <= 0:
        return False
    return group.is_fold_set or folds.min() != folds.max()


def _compute_isolation_z_score(has_changed: Array, mask: Array) -> float:
    """By the G-test, how much more often the queries of `mask` changed. 0 unless the others are almost unchanged."""
    changed = np.array([np.count_nonzero(has_changed & mask), np.count_nonzero(has_changed & ~mask)])
    sizes = np.array([np.count_nonzero(mask), np.count_nonzero(~mask)])
    inside_rate, outside_rate = changed / sizes
    if changed[0] < _MIN_LOSS_FRACTION * changed.sum() or outside_rate > _MAX_OUTSIDE_RATE * inside_rate:
        return 0.0
    observed = np.array([changed, sizes - changed])
    expected = np.outer(observed.sum(axis=1), sizes) / sizes.sum()
    return float(np.sqrt(2 * observed[observed > 0] @ np.log(observed[observed > 0] / expected[observed > 0])))


def _is_beyond_noise(group: _QueryGroup, now: Result, losses: QueryLosses) -> bool:
    """Return whether the loss of `group` far exceeds the variation between the other folds."""
    mask, log_loss = group.mask, losses.log_loss
    if group.is_fold_set:
        fold_losses = _compute_fold_losses(now, losses)
        in_group = np.bincount(now.fold_indices, mask) > 0
        # Few other folds estimate the noise poorly, so the ratio must then be larger.
        min_loss = _MIN_FOLD_RATIO * (1 + 5 / np.count_nonzero(~in_group)) * np.abs(fold_losses[~in_group]).max()
        bears_loss = losses.loss @ mask >= _MIN_LOSS_FRACTION * losses.loss.sum()
        return bool(bears_loss and fold_losses[in_group].min() > min_loss)
    if log_loss[~mask].mean() > (1 - _MIN_LOSS_FRACTION) * log_loss.mean() or log_loss.mean() <= 0:
        return False
    # The covariance of membership and loss, against its standard error with folds as clusters.
    covariances = np.bincount(now.fold_indices, (mask - mask.mean()) * (log_loss - log_loss.mean()))
    return bool(covariances.sum() > _MIN_Z_SCORE * np.sqrt(covariances @ covariances))


def _compute_fold_losses(now: Result, losses: QueryLosses) -> Array:
    """Return each fold's loss, scaled so that noise has the same variance in large and small folds."""
    return np.bincount(now.fold_indices, losses.log_loss) / np.sqrt(np.bincount(now.fold_indices))
