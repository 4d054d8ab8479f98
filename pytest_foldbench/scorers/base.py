"""The interface between scorers and the evaluator, and helpers that all scorers share."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import KW_ONLY, dataclass, field
from typing import Any, NamedTuple

import numpy as np

from ..core.arrays import BLOCK_CELLS, Array, get_exact_float_dtype, get_scratch_buffer, split_by_total
from ..core.exceptions import FoldbenchError
from ..core.library import Library
from ..core.messages import quote_value
from ..core.protocols import Protocol
from ..core.registry import Registry
from ..io.resource_usage import ResourceMonitor
from ..ranking.blocks import Block, ColumnMap, DenseBlock, SparseBlock

# A function of a batch of query indices.
Task = Callable[[Array], Any]


@dataclass(frozen=True, kw_only=True)
class ScoreRequest:
    """What the evaluator asks of a scorer. `queries` are the indices of the queries to score, in library order."""

    library: Library
    registry: Registry
    queries: Array
    thread_count: int
    # Whether some protocol compares scores across queries, and whether another one then doesn't.
    pools_queries: bool
    needs_unpooled: bool
    # Runs a task on each batch, here or on workers, and yields the results in order. Its cost is recorded.
    run_user_code: Callable[[Task, Sequence[Array]], Iterable[Any]]
    # Whether the user's code runs in other processes.
    is_remote: bool
    # The number of the repeat from 0, if the method has `repeats=`.
    repeat: int | None
    # Records the cost of the method's other work.
    monitor: ResourceMonitor

    @property
    def is_repeated(self) -> bool:
        """Whether the method has `repeats=`, and so may be random."""
        return self.repeat is not None


class SpotCheck(NamedTuple):
    """After the run, `verify` gets the row of scores of each of `queries`, by the query's index."""

    queries: Array
    verify: Callable[[dict[int, Array]], None]


class Execution(NamedTuple):
    """Where `ScoreSource.score_batch` may run."""

    use_threads: bool = True
    # False for precomputed scores, which are faster to rank than to send to another process.
    use_workers: bool = False
    # Entered around the scoring of all batches.
    context: Callable[[], AbstractContextManager[Any]] = nullcontext


# The user's Python code may not be thread-safe, and must stay reachable by --pdb.
USER_CODE = Execution(use_threads=False, use_workers=True)


class ScoreChecks(NamedTuple):
    """Settings of the checks that run after all queries are ranked."""

    # True if the scorer has already verified that some pair is reported.
    has_hits: bool = False
    spot_check: SpotCheck | None = None
    # Why the direction was inferred, if the user didn't state it: "it is ranked by evalue".
    direction_reason: str | None = None
    # Appended to the error about a reversed direction: 'for TM-scores, set format="foldseek-tm"'.
    direction_hint: str | None = None
    # True if it is an error unless the scores show that higher is better. A few neighbours per query rarely reveal a
    # reversed ranking.
    requires_direction_evidence: bool = False
    # True if scores are matched to domains by position alone. A result at chance then gets a note.
    is_positional: bool = False
    # The error to raise instead of that note.
    chance_error: str | None = None


@dataclass
class ScoreSource:
    """A scorer bound to a library. `score_batch` returns the blocks of one of `batches`, higher being better."""

    batches: Sequence[Array]
    score_batch: Callable[[Array], Iterable[Block]]
    # The direction of the method's own scores; None if nothing states it.
    lower_is_better: bool | None
    _: KW_ONLY
    # True if the blocks have E-values: their `evalue_levels`, or else their negated scores.
    has_evalues: bool = False
    # True if scores only order each query's own hits, and so can't be pooled across queries.
    is_rank_only: bool = False
    # Reported targets outside the library. Their indices continue the library's.
    external_ids: Sequence[str] = ()
    facts: dict[str, Any] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)
    # If `ScoreRequest.needs_unpooled` is set and pooling changed the scores: the source for the other protocols.
    unpooled: ScoreSource | None = None
    execution: Execution = field(default_factory=Execution)
    checks: ScoreChecks = field(default_factory=ScoreChecks)

    @property
    def is_direction_inferred(self) -> bool:
        return self.lower_is_better is None or self.checks.direction_reason is not None


class Scorer(ABC):
    """What a method fixture returns. It can be used any number of times, on any library.

    Create one with `pairwise`, `per_query`, `matrix`, `embeddings`, `classifier`, `hits`, `command` or `programs`. The
    class is public for type annotations and `isinstance`; its methods are not.

    Examples
    --------
    >>> import pytest_foldbench as foldbench
    >>> isinstance(foldbench.pairwise(lambda query, target: 0), foldbench.Scorer)
    True
    """

    def __post_init__(self) -> None:
        validate_flag("lower_is_better", getattr(self, "lower_is_better", None))

    def adapt_library(self, library: Library, protocols: Sequence[Protocol]) -> tuple[Library, Sequence[Protocol]]:
        """Return the library and protocols to rank with. A new library must keep the indices of the given domains."""
        return library, protocols

    @abstractmethod
    def create_source(self, request: ScoreRequest) -> ScoreSource:
        """Bind the scorer to the library of `request`."""


def validate_flag(name: str, value: object) -> None:
    if not (value is None or isinstance(value, bool | np.bool_)):
        raise FoldbenchError(f"{name} must be True or False, got {quote_value(value)}")


def validate_batch_size(batch_size: object) -> None:
    if not isinstance(batch_size, int | np.integer) or batch_size < 1:
        raise FoldbenchError(f"batch_size must be an integer >= 1, got {quote_value(batch_size)}")


def resolve_direction(lower_is_better: bool | None, evalues: bool) -> bool | None:
    """Return `lower_is_better`, which `evalues=True` implies."""
    validate_flag("lower_is_better", lower_is_better)
    validate_flag("evalues", evalues)
    if evalues and lower_is_better is not None and not lower_is_better:
        raise FoldbenchError("evalues=True contradicts lower_is_better=False: a lower E-value is better. Remove one")
    return True if evalues else lower_is_better


def split_into_batches(queries: Array, batch_size: int) -> list[Array]:
    return [queries[start : start + batch_size] for start in range(0, len(queries), batch_size)]


def split_by_hit_count(queries: Array, hit_counts: Array) -> list[Array]:
    """Return batches whose `hit_counts` are within a factor of two, since a block is padded to its widest row."""
    order = np.argsort(hit_counts, kind="stable")
    queries, widths = queries[order], np.maximum(hit_counts[order], 32)
    size_classes = np.split(np.arange(len(queries)), np.flatnonzero(np.diff(np.log2(widths).astype(int))) + 1)
    return [queries[rows][span] for rows in size_classes for span in split_by_total(widths[rows], BLOCK_CELLS // 16)]


def compute_block_height(library: Library) -> int:
    """Return the number of rows of a dense block. A small library gets smaller blocks, to occupy all threads."""
    target_count = len(library.target_positions)
    cell_count = np.clip(len(library.query_positions) * target_count // 4, BLOCK_CELLS // 8, BLOCK_CELLS)
    return math.ceil(cell_count / target_count)


def create_dense_block(
    queries: Array, row_groups: Sequence[Array], columns: ColumnMap, lower_is_better: bool | None
) -> DenseBlock:
    """Copy `row_groups`, each of shape (rows, targets), into one block in which higher is better."""
    dtype = np.result_type(*map(get_exact_float_dtype, row_groups))
    scores = get_scratch_buffer("block", (len(queries), len(columns.targets)), dtype)
    np.concatenate(row_groups, out=scores, casting="unsafe")
    if lower_is_better:  # after the conversion, since unsigned integers would wrap around
        np.negative(scores, out=scores)
    return DenseBlock(queries, scores, columns)


def create_sparse_block(
    queries: Array, hit_counts: Array, targets: Array, scores: Array, lower_is_better: bool | None
) -> SparseBlock:
    """Copy hits into a block in which higher is better. `targets` and `scores` have a run for each query.

    A target of -1 is no hit.
    """
    is_hit = np.arange(hit_counts.max(initial=1)) < hit_counts[:, None]
    scores = scores.astype(get_exact_float_dtype(scores))
    block = SparseBlock(queries, np.full(is_hit.shape, -np.inf, scores.dtype), np.zeros(is_hit.shape, np.intp))
    block.scores[is_hit] = np.where(targets < 0, -np.inf, -scores if lower_is_better else scores)
    block.targets[is_hit] = np.maximum(targets, 0)
    return block
