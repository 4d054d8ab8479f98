"""Where a change is: by query, fold, class, length and the relatives' distance."""

from dataclasses import dataclass

import numpy as np

from ..core.arrays import Array
from ..core.labels import LEVELS
from ..core.metrics import Metric
from ..core.result import Result
from .diagnosis import QueryLosses, compute_query_losses, diagnose_change

_MAX_ROW_COUNT = 20
_LENGTH_BIN_COUNT = 5


@dataclass(frozen=True)
class GroupChange:
    """The change in a group of queries. Each pair holds the baseline's value and the new one."""

    name: str
    queries: int
    worse: int  # in adjusted rank
    better: int
    adjusted_rank: tuple[float, float]
    top_hits: tuple[int, int]
    value: tuple[float, float]  # of the breakdown's metric
    has_lost: bool  # in that metric


@dataclass(frozen=True)
class LevelChange:
    """The change for the relatives whose closest shared level is `level`."""

    level: str
    relatives: int
    wrong_above: tuple[float, float]  # the mean per relative, ties counting half
    found: tuple[int, int]  # the relatives above every wrong target


@dataclass(frozen=True)
class QueryChange:
    """The change in one query."""

    id: str
    fold: str
    length: int | None
    adjusted_rank: tuple[float, float]
    top_correct: tuple[bool, bool]
    answered: bool
    top_wrong: str | None
    top_wrong_fold: str | None
    value: tuple[float, float]  # of the breakdown's metric


@dataclass(frozen=True)
class Confusion:
    """How many queries of a fold have their top hit in a wrong fold."""

    fold: str
    wrong_fold: str
    queries: int
    before: int | None = None


@dataclass(frozen=True)
class Breakdown:
    """Losses are in terms of `metric`: the first that broke its tolerance, or else the adjusted rank."""

    metric: str
    summary: str
    queries: list[QueryChange]
    folds: list[GroupChange]  # those that changed, the greatest loss first
    classes: list[GroupChange]
    lengths: list[GroupChange]
    distances: list[LevelChange]
    top_hits_lost: list[str]
    top_hits_gained: list[str]
    confusions: list[Confusion]


def compute_breakdown(before: Result, now: Result, metric: Metric, has_failed: bool = False) -> Breakdown:
    """Break down the change between two comparable results, in terms of `metric`."""
    old, new = before.by_id, now.by_id
    losses = compute_query_losses(before, now, metric)
    # Equal losses are ordered by the loss in rank.
    rank_loss = new["adjusted_rank"] - old["adjusted_rank"]
    fold_order = np.lexsort((-np.bincount(now.fold_indices, rank_loss), -np.bincount(now.fold_indices, losses.loss)))
    query_order = np.lexsort((-rank_loss, -losses.loss))

    def summarize_masks(masks: dict[str, Array]) -> list[GroupChange]:
        return _summarize_groups(old, new, losses, list(masks), np.argmax([*masks.values()], axis=0)) if masks else []

    folds = _summarize_groups(old, new, losses, now.folds.tolist(), now.fold_indices)
    changed_counts = np.bincount(now.fold_indices, (losses.loss != 0) | (losses.log_rank_ratio != 0))
    return Breakdown(
        metric=losses.metric.name,
        summary=diagnose_change(before, now, losses, has_failed or metric.name != "adjusted_rank"),
        queries=[
            _build_query_change(old, new, losses, row)
            for row in query_order[losses.has_lost[query_order]][:_MAX_ROW_COUNT]
        ],
        folds=[folds[index] for index in fold_order.tolist() if changed_counts[index]],
        classes=summarize_masks(group_by_class(now)),
        lengths=summarize_masks(group_by_length(now)),
        distances=_summarize_levels(old, new),
        top_hits_lost=new["id"][old["top_correct"] & ~new["top_correct"]].tolist(),
        top_hits_gained=new["id"][new["top_correct"] & ~old["top_correct"]].tolist(),
        confusions=count_confusions(now, before),
    )


def count_confusions(now: Result, before: Result | None = None) -> list[Confusion]:
    """Return the most frequent confusions or, with a baseline, those that increased most."""
    sides = [now, before] if before else [now]
    # Each pair of folds is encoded as one integer, ordered by name.
    names = sorted(set(now.folds).union(*(side.by_id["top_wrong_fold"].tolist() for side in sides)) - {None})
    indices = {None: -1, **{name: index for index, name in enumerate(names)}}

    def encode_pairs(result: Result) -> Array:
        own = np.array([indices[fold] for fold in now.folds])[now.fold_indices]
        wrong = np.array(list(map(indices.__getitem__, result.by_id["top_wrong_fold"].tolist())))
        return np.sort((own * len(names) + wrong)[~result.by_id["top_correct"] & (wrong >= 0)])

    keys, counts = np.unique(encode_pairs(now), return_counts=True)
    old_pairs = encode_pairs(before) if before else keys[:0]
    old = old_pairs.searchsorted(keys, "right") - old_pairs.searchsorted(keys)
    rows = []
    for index in np.lexsort((-counts, old - counts))[:_MAX_ROW_COUNT]:
        fold, wrong_fold = divmod(keys[index], len(names))
        rows.append(Confusion(names[fold], names[wrong_fold], int(counts[index]), int(old[index]) if before else None))
    return rows


def _summarize_groups(
    old: dict[str, Array], new: dict[str, Array], losses: QueryLosses, names: list[str], indices: Array
) -> list[GroupChange]:
    """`indices` holds each query's index in `names`."""
    sizes = np.bincount(indices)

    def sum_values(values: Array) -> list[float]:
        return np.bincount(indices, values).astype(values.dtype).tolist()

    def compute_means(values: Array) -> list[float]:
        return (np.bincount(indices, values) / sizes).tolist()

    def count_flags(flags: Array) -> list[int]:
        return np.bincount(indices[flags], minlength=len(names)).tolist()

    summarize_values = sum_values if losses.metric.summary == "sum" else compute_means
    columns = (
        names,
        sizes.tolist(),
        count_flags(losses.log_rank_ratio > 0),
        count_flags(losses.log_rank_ratio < 0),
        zip(compute_means(old["adjusted_rank"]), compute_means(new["adjusted_rank"]), strict=True),
        zip(count_flags(old["top_correct"]), count_flags(new["top_correct"]), strict=True),
        zip(summarize_values(losses.before), summarize_values(losses.now), strict=True),
        (np.bincount(indices, losses.loss) > 1e-12).tolist(),  # above the sum's rounding error
    )
    return list(map(GroupChange, *columns, strict=True))


def _build_query_change(old: dict[str, Array], new: dict[str, Array], losses: QueryLosses, row: int) -> QueryChange:
    """Return the change in the query at index `row` of the baseline's columns `old` and of `new`."""
    length = new["length"][row]
    return QueryChange(
        new["id"][row],
        new["fold"][row],
        None if np.isnan(length) else int(length),
        (float(old["adjusted_rank"][row]), float(new["adjusted_rank"][row])),
        (bool(old["top_correct"][row]), bool(new["top_correct"][row])),
        bool(new["answered"][row]),
        new["top_wrong"][row],
        new["top_wrong_fold"][row],
        (losses.before[row].item(), losses.now[row].item()),
    )


def group_by_class(result: Result) -> dict[str, Array]:
    """Return a mask of the queries of `by_id` for each structural class. Empty if the labels have no classes."""
    classes = result.by_id["structural_class"]
    return {name: classes == name for name in sorted(set(classes.tolist()) - {None})}


def group_by_length(result: Result) -> dict[str, Array]:
    """Return a mask of the queries of `by_id` for each quintile of length. Empty without sequences."""
    lengths = result.by_id["length"]
    if np.isnan(lengths).any():
        return {}
    starts = np.unique(np.sort(lengths)[np.arange(_LENGTH_BIN_COUNT) * len(lengths) // _LENGTH_BIN_COUNT])
    ranges = zip(starts, [*(starts[1:] - 1), lengths.max()], strict=True)
    return {f"{start:.0f}-{end:.0f}": (lengths >= start) & (lengths <= end) for start, end in ranges}


def _summarize_levels(old: dict[str, Array], new: dict[str, Array]) -> list[LevelChange]:
    """Return the change for the relatives at each level that has any."""

    def sum_column(columns: dict[str, Array], name: str) -> list[int]:
        return columns[name].sum(axis=0).tolist()

    columns = [sum_column(side, name) for name in ("outranked_at", "found_at") for side in (old, new)]
    return [
        LevelChange(level, count, (above0 / count, above1 / count), (found0, found1))
        for level, count, above0, above1, found0, found1 in zip(
            LEVELS, sum_column(new, "relatives_at"), *columns, strict=True
        )
        if count
    ]
