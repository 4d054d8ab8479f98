"""The job that scores and ranks one batch of queries wherever it runs, and the accumulators of each protocol."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np

from ..core.arrays import Array, make_mask
from ..core.exceptions import FoldbenchError
from ..core.fields import QueryColumns
from ..core.library import Library
from ..core.metrics import SEPQ_BITS_NOTE, Metric, compute_sum3, summarize_metrics
from ..core.protocols import Protocol
from ..core.result import Result
from ..ranking.accumulators import (
    Accumulator,
    EValueCurveAccumulator,
    PoolAccumulator,
    PooledScores,
    QueryAccumulator,
    RowSampler,
)
from ..ranking.blocks import Block
from ..ranking.label_index import LabelIndex, TargetPartition
from ..ranking.length_matching import LengthBins
from ..ranking.measures import RankCounts, count_by_evalue, count_ranks, measure_queries
from ..ranking.moments import ScoreMoments, compute_moments
from ..ranking.sorting import SortedBlock, TieBreaker, sort_block
from ..scorers.base import ScoreSource


@dataclass
class _SortPass:
    """One sort of each block, and the accumulators that read its result."""

    index: LabelIndex
    length_bins: LengthBins | None
    accumulators: list[Accumulator[SortedBlock, Any]] = field(default_factory=list)


@dataclass
class _TargetSet:
    """The work on all targets, or on those whose labels have some required levels."""

    is_target: Array
    moments: QueryAccumulator[Block, ScoreMoments]
    passes: dict[TargetPartition, _SortPass] = field(default_factory=dict)


class RankingJob:
    """A call ranks a batch and returns each block's parts, which `merge_parts` then passes to the accumulators.

    `index` must be that of the default partition. Without `lengths`, there is no length-matched AUC.
    """

    def __init__(self, source: ScoreSource, library: Library, index: LabelIndex, lengths: Array | None) -> None:
        self._score_batch, self._has_evalues, self._lengths = source.score_batch, source.has_evalues, lengths
        self.tie_breaker = TieBreaker([*library.ids, *source.external_ids], library.level_codes)
        spot_check = source.checks.spot_check
        self.sampler = RowSampler(spot_check.queries if spot_check else np.zeros(0, int))
        # These read each block before it is sorted, when its self pairs and padding are already -inf.
        self.block_accumulators: list[Accumulator[Block, Any]] = [self.sampler]
        # By required levels.
        self.target_sets: dict[tuple[str, ...], _TargetSet] = {(): self._create_target_set(index)}

    def add_accumulator[Added: Accumulator[SortedBlock, Any]](
        self, partition: TargetPartition, index: LabelIndex, accumulator: Added
    ) -> Added:
        """Have `accumulator` read each block after it is sorted for `partition`, and return it."""
        passes = self.target_sets.setdefault(partition.required_levels, self._create_target_set(index)).passes
        if partition not in passes:
            passes[partition] = _SortPass(index, None if self._lengths is None else LengthBins(self._lengths, index))
        passes[partition].accumulators.append(accumulator)
        return accumulator

    def __call__(self, batch: Array) -> list[list[Any]]:
        return [list(self._compute_parts(block)) for block in self._score_batch(batch)]

    def merge_parts(self, parts_by_block: Iterable[list[Any]]) -> None:
        """Pass the result of one call to the accumulators, in the calling thread."""
        for parts in parts_by_block:
            for accumulator, part in zip(self._iter_accumulators(), parts, strict=True):
                accumulator.merge_part(part)

    def _create_target_set(self, index: LabelIndex) -> _TargetSet:
        moments = QueryAccumulator(partial(_compute_checked_moments, index, self.tie_breaker.ids))
        return _TargetSet(index.is_target, moments)

    def _iter_accumulators(self) -> Iterator[Accumulator[Any, Any]]:
        """Yield the accumulators in the order of `_compute_parts`."""
        for required_levels, target_set in reversed(self.target_sets.items()):
            yield target_set.moments
            if not required_levels:
                yield from self.block_accumulators
            for sort_pass in target_set.passes.values():
                yield from sort_pass.accumulators

    def _compute_parts(self, full_block: Block) -> Iterator[Any]:
        """Yield each accumulator's part of one block, in the order of `_iter_accumulators`."""
        # Sorting overwrites the scores, so every use of a block but the last gets a copy.
        for required_levels, target_set in reversed(self.target_sets.items()):
            block = full_block.select_targets(target_set.is_target) if required_levels else full_block
            yield target_set.moments.compute_part(block)
            if not required_levels:
                yield from (accumulator.compute_part(block) for accumulator in self.block_accumulators)
            for number, sort_pass in enumerate(target_set.passes.values(), 1):
                copy = block if number == len(target_set.passes) else replace(block, scores=block.scores.copy())
                ranked = sort_block(copy, sort_pass.index, self.tie_breaker, sort_pass.length_bins, self._has_evalues)
                yield from (accumulator.compute_part(ranked) for accumulator in sort_pass.accumulators)


def _compute_checked_moments(index: LabelIndex, ids: Array, block: Block) -> ScoreMoments:
    """Return `compute_moments`, whose sums reveal a NaN at no extra cost."""
    moments = compute_moments(block, index.count_other_targets(block.queries), len(index.is_target))
    if not np.isfinite(moments.total).all():
        validate_no_nan(block, ids)
    return moments


def validate_no_nan(block: Block, ids: Array | Sequence[str]) -> None:
    """Raise if a score of `block` is NaN, except for a self pair."""
    scores = block.scores
    if scores.dtype != object and not np.isnan(scores.max()):
        return
    is_nan = scores != scores
    is_nan.put(block.find_self_cells(), False)
    if len(cells := np.flatnonzero(is_nan)[:1]):
        query, target = block.queries[cells[0] // scores.shape[1]], block.get_cell_targets(cells)[0]
        raise FoldbenchError(
            f"the score of {ids[query]!r} against {ids[target]!r} is NaN. "
            "Give a number, or None or the worst infinity for no hit"
        )


class ProtocolAccumulator:
    """Adds one protocol's accumulators to `job`, and builds its result. `queries` are the recognisable ones."""

    def __init__(
        self,
        job: RankingJob,
        source: ScoreSource,
        library: Library,
        protocol: Protocol,
        index: LabelIndex,
        queries: Array,
    ) -> None:
        self._job, self._source, self._library, self._protocol = job, source, library, protocol
        self._index, self._queries = index, queries
        self.partition, distances = TargetPartition.from_protocol(library, protocol), protocol.distances
        self.counts: QueryAccumulator[SortedBlock, RankCounts] = QueryAccumulator(partial(count_ranks, distances))
        self._pool = self._evalue_counts = self._evalue_curve = None
        if not source.is_rank_only:
            is_pooled = make_mask(index.queries if protocol.pooled else queries, len(library))
            self._pool = PoolAccumulator(is_pooled, distances, int(index.count_relatives(queries, distances).sum()))
        if source.has_evalues:
            self._evalue_counts = QueryAccumulator(partial(count_by_evalue, distances))
            self._evalue_curve = EValueCurveAccumulator(make_mask(queries, len(library)))
        for accumulator in (self.counts, self._pool, self._evalue_counts, self._evalue_curve):
            if accumulator:
                job.add_accumulator(self.partition, index, accumulator)

    def build_result(self, metrics: Mapping[str, Metric], z_threshold: float) -> Result:
        """Return the result, once the parts of all batches have been merged."""
        library, protocol, columns = self._library, self._protocol, self._build_columns()
        named_folds = {*columns["fold"], *columns["top_wrong_fold"]} & library.fold_names.keys()
        result = Result(
            library=library.name,
            protocol=protocol.name,
            fingerprint=library.compute_fingerprint(protocol),
            metrics=summarize_metrics((m for m in metrics.values() if m.applies(protocol)), columns, z_threshold),
            columns=columns,
            fold_names={fold: library.fold_names[fold] for fold in sorted(named_folds)},
            z_threshold=z_threshold,
            scheme=library.scheme.name,
            facts=dict(self._source.facts),
            notes=list(self._source.notes),
            evalue_curve=self._evalue_curve.compute_total() if self._evalue_curve else {},
        )
        if excluded_count := int(self._index.is_excluded.sum()):
            result.facts["domains_left_out"] = excluded_count
            levels = " or ".join(self.partition.required_levels)
            result.notes.append(f"{excluded_count:,} of {len(library):,} domains left out: no {levels} in the label")
        if self._pool:
            self._add_pooled_measures(result, self._pool.compute_total())
        return result

    def _build_columns(self) -> QueryColumns:
        job, queries = self._job, self._queries
        counts = self.counts.compute_total()(queries)
        moments = job.target_sets[self.partition.required_levels].moments.compute_total()(queries)
        fields = measure_queries(self._library, self._protocol, self._index, job.tie_breaker, queries, counts, moments)
        if self._evalue_counts:
            fields |= self._evalue_counts.compute_total()(queries)._asdict()
        return QueryColumns.from_measured(fields, self._library.scheme.name)

    def _add_pooled_measures(self, result: Result, pooled: PooledScores) -> None:
        """Set the pooled curve and the trusted score of `result`, and SEPQ if the protocol has it."""

        def restore_direction(scores: Array) -> Array:
            """Return `scores` in the method's direction, with infinities clipped, since JSON has none."""
            return np.nan_to_num((0 - scores if self._source.lower_is_better else scores).astype(float))

        result.curve = pooled.compute_curve()
        result.curve["score"] = restore_direction(result.curve["score"])
        result.trusted_score = next(iter(restore_direction(pooled.find_trusted_score()).tolist()), None)
        if self._protocol.pooled:
            result.metrics |= pooled.compute_sepq()
            result.metrics["sum3"] = compute_sum3(result.metrics)
            if result.facts.get("ranked_by") == "bits":
                result.notes.append(SEPQ_BITS_NOTE)
