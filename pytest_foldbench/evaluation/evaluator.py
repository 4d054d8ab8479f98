"""The evaluator, which turns a scorer into a result for each protocol, and the length-alone control."""

from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import replace
from functools import cache, cached_property, partial, reduce
from typing import Any

import numpy as np

from ..core.arrays import Array, get_scratch_buffer
from ..core.exceptions import FoldbenchError
from ..core.fields import QueryColumns
from ..core.labels import LEVELS
from ..core.library import Library
from ..core.messages import quote_value
from ..core.metrics import DEFAULT_Z_THRESHOLD, HEADLINE_METRICS
from ..core.protocols import Protocol
from ..core.registry import Registry
from ..core.result import Result
from ..core.subsets import compute_overlap
from ..io.resource_usage import Cost, ResourceMonitor
from ..ranking.accumulators import QueryAccumulator
from ..ranking.blocks import ColumnMap, DenseBlock
from ..ranking.label_index import LabelIndex, TargetPartition, find_recognisable_queries
from ..ranking.measures import count_ranks
from ..scorers.base import Scorer, ScoreRequest, ScoreSource, compute_block_height, split_into_batches
from .executors import Executor
from .job import ProtocolAccumulator, RankingJob
from .score_checks import check_decoy_hits, check_direction, check_row_order, count_wrong_hits

# The control ranks every pair. Above this many pairs, it would take noticeably longer than reading a hit table.
MAX_CONTROL_PAIRS = 250_000_000
_BY_FOLD = TargetPartition()


class Evaluator:
    """Evaluates scorers on `library`. One run of a scorer serves all `protocols`."""

    def __init__(self, library: Library, protocols: Sequence[Protocol], registry: Registry) -> None:
        self.library, self.protocols, self.registry = library, protocols, registry
        self._get_index = cache(partial(LabelIndex, library))
        self._get_queries = cache(lambda p: find_recognisable_queries(library, p, self.get_label_index(p)))
        # The control's headline metrics under each protocol, once they are computed.
        self.control_metrics: list[dict[str, Any]] | None = None
        # Raise for an unsupported protocol before any method runs. A classifier needs no relatives in the library,
        # so a protocol that one could use is validated later.
        for protocol in protocols:
            lacks_level = library.scheme.level_depths[LEVELS.index(protocol.same)] is None
            if protocol.other or protocol.by_distance or protocol.wrong == "decoy" or lacks_level:
                self._get_queries(protocol)

    @cached_property
    def queries(self) -> Array:
        """The indices of the queries that a method must score."""
        recognisable = reduce(np.union1d, map(self._get_queries, self.protocols))
        return self.library.query_positions if any(protocol.pooled for protocol in self.protocols) else recognisable

    def get_label_index(self, protocol: Protocol) -> LabelIndex:
        return self._get_index(TargetPartition.from_protocol(self.library, protocol))

    def adapt_to_scorer(self, scorer: object) -> Evaluator:
        """Return this evaluator, or a new one if `scorer` has its own targets, as a classifier has."""
        if not isinstance(scorer, Scorer):
            raise FoldbenchError(
                f"got {quote_value(scorer)} in place of a scorer. Return foldbench.pairwise(...), "
                "or .per_query, .matrix, .embeddings, .classifier, .hits or .command"
            )
        library, protocols = scorer.adapt_library(self.library, self.protocols)
        return self if library is self.library else Evaluator(library, protocols, self.registry)

    def evaluate(
        self,
        scorer: Scorer,
        executor: Executor,
        z_threshold: float,
        setup_cost: Cost | None = None,
        repeat: int | None = None,
    ) -> list[Result]:
        """Return a result for each protocol.

        `setup_cost` is the cost of creating the scorer. `repeat` counts from 0, for a method with `repeats=`.
        """
        evaluator, monitor = self.adapt_to_scorer(scorer), ResourceMonitor(setup_cost)
        results: dict[Protocol, Result] = {}
        for source, protocols in evaluator.create_sources(scorer, evaluator.queries, executor, monitor, repeat):
            accumulators = evaluator._rank_source(
                source, protocols, executor, monitor, isinstance(scorer, _LengthRatio)
            )
            for protocol, accumulator in zip(protocols, accumulators, strict=True):
                results[protocol] = accumulator.build_result(self.registry.metrics, z_threshold)
        costs: dict[str, Any] = monitor.cost.to_report_fields() if monitor.cost and monitor.is_complete else {}
        if executor.scheduler and costs:
            costs = {"seconds": costs["seconds"]}  # CPU time and memory were used on other machines
        return [replace(results[protocol], **costs) for protocol in evaluator.protocols]

    def create_sources(
        self, scorer: Scorer, queries: Array, executor: Executor, monitor: ResourceMonitor, repeat: int | None
    ) -> list[tuple[ScoreSource, Sequence[Protocol]]]:
        """Bind `scorer` to the library, and return each of its sources with the protocols that use it."""
        pooled = [protocol for protocol in self.protocols if protocol.pooled]
        unpooled = [protocol for protocol in self.protocols if not protocol.pooled]
        request = ScoreRequest(
            library=self.library,
            registry=self.registry,
            queries=queries,
            thread_count=executor.thread_count,
            pools_queries=bool(pooled),
            needs_unpooled=bool(pooled and unpooled),
            run_user_code=partial(executor.run_user_code, monitor=monitor),
            is_remote=executor.is_remote,
            repeat=repeat,
            monitor=monitor,
        )
        source = scorer.create_source(request)
        return [(source, pooled), (source.unpooled, unpooled)] if source.unpooled else [(source, self.protocols)]

    def _rank_source(
        self,
        source: ScoreSource,
        protocols: Sequence[Protocol],
        executor: Executor,
        monitor: ResourceMonitor,
        is_control: bool,
    ) -> list[ProtocolAccumulator]:
        """Rank all of `source`, check the scores, and return the filled accumulator of each protocol."""
        library, queries, checks, index = self.library, self.queries, source.checks, self._get_index(_BY_FOLD)

        # 1. Register the accumulators. A classifier's targets have no residues, and so no lengths to match.
        has_lengths = library.lengths is not None and library.lengths[index.targets].any()
        job = RankingJob(source, library, index, library.lengths if has_lengths and not is_control else None)
        accumulators = [
            ProtocolAccumulator(job, source, library, p, self.get_label_index(p), self._get_queries(p))
            for p in protocols
        ]
        by_fold = next((accumulator.counts for accumulator in accumulators if accumulator.partition == _BY_FOLD), None)
        is_positional = checks.is_positional or checks.chance_error
        if not by_fold and (source.is_direction_inferred or is_positional):
            by_fold = job.add_accumulator(_BY_FOLD, index, QueryAccumulator(partial(count_ranks, range(0))))
        wrong_hits = None
        if library.is_decoy[index.targets].any() and not is_control:
            wrong_hits = QueryAccumulator(partial(count_wrong_hits, library.is_decoy, library.group_codes[-1]))
            job.block_accumulators.append(wrong_hits)

        # 2. Score and rank every batch. Only the user's own code counts in the cost, and it never runs on threads.
        with source.execution.context(), nullcontext() if source.execution.use_threads else monitor.measure_stage():
            for parts in executor.run_batches(job, source.batches, source.execution):
                job.merge_parts(parts)

        # 3. Raise for scores that can't be what the user intended.
        counts = (by_fold or accumulators[0].counts).compute_total()(queries)
        if not (checks.has_hits or counts.reported.any() or counts.wrong_reported.any()):
            raise FoldbenchError("the method reported no hit for any query. Check that it returns its scores")
        if checks.spot_check:
            checks.spot_check.verify(job.sampler.compute_total())
        if wrong_hits:
            check_decoy_hits(library, queries, wrong_hits.compute_total()(queries))
        if source.is_direction_inferred:
            moments = job.target_sets[()].moments.compute_total()(queries)
            check_direction(source, counts, moments, library.group_codes[-1][queries])
        if is_positional:
            check_row_order(source, index, queries, counts)
        return accumulators


class _LengthRatio(Scorer):
    """Scores a pair by the shorter length over the longer."""

    def create_source(self, request: ScoreRequest) -> ScoreSource:
        library = request.library
        assert library.lengths is not None
        # float32 distinguishes all ratios within a row only for short sequences.
        lengths = np.maximum(library.lengths, 1).astype(np.float32 if library.lengths.max() < 2048 else float)
        columns = ColumnMap(library.target_positions, len(library))
        target_lengths = lengths[columns.targets]

        def score_batch(queries: Array) -> list[DenseBlock]:
            shape, query_lengths = (len(queries), len(target_lengths)), lengths[queries, None]
            ratios = np.minimum(query_lengths, target_lengths, out=get_scratch_buffer("block", shape, lengths.dtype))
            ratios /= np.maximum(query_lengths, target_lengths, out=get_scratch_buffer("longer", shape, lengths.dtype))
            return [DenseBlock(queries, ratios, columns)]

        batches = split_into_batches(request.queries, compute_block_height(library))
        return ScoreSource(batches, score_batch, lower_is_better=False, is_rank_only=True)


def add_length_control(results: Sequence[Result], evaluator: Evaluator, executor: Executor) -> None:
    """Set `control` on one method's `results`, one for each protocol, to the metrics of ranking by length alone.

    There is no control without sequences, above MAX_CONTROL_PAIRS, or for a classifier, whose classes have no length.
    """
    library = evaluator.library
    if library.lengths is None or results[0].fingerprint != library.compute_fingerprint(evaluator.protocols[0]):
        return
    if len(evaluator.queries) * len(library.target_positions) > MAX_CONTROL_PAIRS:
        return
    if evaluator.control_metrics is None:
        controls = evaluator.evaluate(_LengthRatio(), executor, DEFAULT_Z_THRESHOLD)
        evaluator.control_metrics = [{name: control.metrics[name] for name in HEADLINE_METRICS} for control in controls]
    for result, metrics in zip(results, evaluator.control_metrics, strict=True):
        result.control = metrics


def add_training_overlap(result: Result, library: Library, training: Library) -> Result:
    """Return a copy of the result of one run, with the fields `seen` and `training_distance`."""
    positions = list(map(library.positions.__getitem__, result.columns["id"].tolist()))
    measured = {declared.name: result.columns[declared.name] for declared in result.columns.fields}
    measured["training_distance"] = compute_overlap(library, training)[positions]
    lacks_superfamilies = training.group_codes[LEVELS.index("superfamily")].max() < 0
    notes = ["the training set's labels name no superfamily, so an unseen query may share one with it"]
    return replace(
        result,
        columns=QueryColumns.from_measured(measured, result.scheme),
        notes=result.notes + notes if lacks_superfamilies else result.notes,
    )
