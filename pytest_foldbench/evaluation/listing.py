"""The ranked list of all targets for one query."""

from dataclasses import dataclass

import numpy as np

from ..core.arrays import Array
from ..core.library import Library
from ..core.protocols import Protocol
from ..io.resource_usage import ResourceMonitor
from ..ranking.blocks import SparseBlock, mask_padding
from ..ranking.label_index import DISTANCE_COUNT, LabelIndex
from ..ranking.moments import compute_moments
from ..scorers.base import Scorer, ScoreSource
from .evaluator import Evaluator
from .executors import Executor
from .job import validate_no_nan


@dataclass
class RankedHit:
    """One target in a query's ranked list. `score` is None if the pair is unreported."""

    # Among relatives and wrong targets, with ties sharing their mean rank. None for other targets.
    rank: float | None
    target: str
    fold: str
    score: float | None
    z: float | None
    role: str  # "relative", "wrong", "left out" or "query"


def is_query(evaluator: Evaluator, query_id: str) -> bool:
    return evaluator.library.positions.get(query_id, -1) in evaluator.library.query_positions


def list_ranked_hits(
    scorer: Scorer, evaluator: Evaluator, query_id: str, repeat: int | None = None
) -> list[list[RankedHit]]:
    """Return, for each protocol, all targets of the query from best to worst."""
    evaluator = evaluator.adapt_to_scorer(scorer)
    library, lists = evaluator.library, {}
    query = library.positions[query_id]
    sources = evaluator.create_sources(scorer, np.array([query]), Executor(), ResourceMonitor(), repeat)
    for source, protocols in sources:
        targets, scores = _score_query(source, library, query)
        for protocol in protocols:
            roles = _assign_roles(evaluator.get_label_index(protocol), protocol, query, targets)
            lists[protocol] = _rank_hits(source, library, query, targets, scores, roles)
    return [lists[protocol] for protocol in evaluator.protocols]


def _score_query(source: ScoreSource, library: Library, query: int) -> tuple[Array, Array]:
    """Return the library's targets followed by the reported external ones, and their scores."""
    block = next(block for batch in source.batches for block in source.score_batch(batch) if query in block.queries)
    validate_no_nan(block, [*library.ids, *source.external_ids])
    mask_padding(block.scores)
    rows = np.flatnonzero(block.queries == query)
    is_reported = block.scores[rows[0]] > -np.inf
    reported = block.get_row_targets(rows)[0][is_reported]
    targets = np.union1d(library.target_positions, reported)
    scores = np.full(len(targets), -np.inf, block.scores.dtype)
    scores[targets.searchsorted(reported)] = block.scores[rows[0]][is_reported]
    return targets, scores


def _assign_roles(index: LabelIndex, protocol: Protocol, query: int, targets: Array) -> Array:
    """Return the `RankedHit.role` of each of `targets`, of shape (targets,)."""
    distances = (index.codes.take(targets, axis=1, mode="clip") != index.codes[:, [query]]).sum(axis=0)
    distances[targets >= len(index.is_target)] = DISTANCE_COUNT
    is_excluded = np.append(index.is_excluded, False).take(targets, mode="clip")
    conditions = [targets == query, is_excluded, np.isin(distances, protocol.distances)]
    return np.select(
        [*conditions, distances >= index.wrong_distance], ["query", "left out", "relative", "wrong"], "left out"
    )


def _rank_hits(
    source: ScoreSource, library: Library, query: int, targets: Array, scores: Array, roles: Array
) -> list[RankedHit]:
    """Return the hits in order. As for `top_hit`, ties list wrong targets first and then go by id."""
    is_target = np.array([query in targets])
    other_counts = len(library.target_positions) - is_target
    moments = compute_moments(
        SparseBlock(np.array([query]), scores[None].copy(), targets[None]), other_counts, len(library)
    )
    z_scores = moments.compute_z_scores(scores, other_counts, is_target)
    is_ranked = (roles == "relative") | (roles == "wrong")
    ascending = np.sort(scores[is_ranked])
    ranks = len(ascending) - (ascending.searchsorted(scores) + ascending.searchsorted(scores, "right") - 1) / 2

    ids, sign = [*library.ids, *source.external_ids], -1 if source.lower_is_better else 1
    folds = [f"{fold} {library.fold_names.get(fold, '')}".strip() for fold in library.folds]
    keyed_hits = []
    for row, (target, score) in enumerate(zip(targets.tolist(), scores.tolist(), strict=True)):
        hit = RankedHit(
            rank=float(ranks[row]) if is_ranked[row] else None,
            target=ids[target],
            fold=folds[target] if target < len(library) else "(outside the library)",
            score=None if score == -np.inf else sign * score,
            z=None if np.isnan(z_scores[row]) else float(z_scores[row]),
            role=str(roles[row]),
        )
        keyed_hits.append(((-score, hit.role != "wrong", hit.target), hit))
    return [hit for _, hit in sorted(keyed_hits, key=lambda pair: pair[0])]
