"""`pairwise` and `per_query`: scorers that call the user's Python function."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from ..core.arrays import Array, compute_offsets
from ..core.domain import Domain
from ..core.exceptions import FoldbenchError
from ..core.library import Library
from ..core.messages import quote_value
from ..io.vectors.arrays import get_frame_ids, to_numpy
from ..ranking.blocks import Block, ColumnMap, convert_scores, get_worst_score, is_padding
from .base import (
    USER_CODE,
    ScoreChecks,
    Scorer,
    ScoreRequest,
    ScoreSource,
    compute_block_height,
    create_dense_block,
    create_sparse_block,
    resolve_direction,
    split_into_batches,
    validate_flag,
)
from .spot_check import make_score_check

Search = Callable[[Domain, Sequence[Domain]], Any]
# Scores a query, by index, against some columns again.
Rescore = Callable[[int, Array], Array]
# A row that reports less than this fraction of the targets is ranked as a sparse block.
_MAX_SPARSE_FRACTION = 1 / 8


def pairwise(
    function: Callable[[Domain, Domain], Any],
    symmetric: bool = False,
    *,
    lower_is_better: bool | None = None,
    evalues: bool = False,
    spot_check: bool = True,
) -> Scorer:
    """Create a scorer from a function that scores one pair of domains.

    Parameters
    ----------
    function : callable
        `function(query, target)` returns a number, or None for no hit.
    symmetric : bool
        Whether one call serves both directions of a pair. A triangle of scores is then held in memory.
    lower_is_better : bool, optional
        Whether the scores are distances. By default higher is better, and that is checked against the labels.
    evalues : bool
        Whether the scores are E-values. Lower is then better, and the E-value metrics are reported.
    spot_check : bool
        Whether to compute up to 1% of the scores again. One that differs by more than rounding is an error.

    Returns
    -------
    Scorer
        To return from a method fixture, or to pass to `evaluate`.

    Examples
    --------
    >>> import pytest_foldbench as foldbench
    >>> def difference(query, target):
    ...     return abs(len(query.sequence) - len(target.sequence))
    >>> scorer = foldbench.pairwise(difference, symmetric=True, lower_is_better=True)
    >>> foldbench.evaluate(scorer, "scope82").metrics["queries"]
    27
    """
    _validate_arguments("pairwise", function, symmetric=symmetric, spot_check=spot_check)

    def score_targets(query: Domain, targets: Sequence[Domain]) -> list[Any]:
        return [function(query, target) for target in targets]

    scorer_type = SymmetricScorer if symmetric else FunctionScorer
    return scorer_type(
        score_targets, resolve_direction(lower_is_better, evalues), bool(evalues), spot_check, is_pairwise=True
    )


def per_query(
    function: Search, *, lower_is_better: bool | None = None, evalues: bool = False, spot_check: bool = True
) -> Scorer:
    """Create a scorer from a function that scores one query against all targets.

    Parameters
    ----------
    function : callable
        `function(query, targets)` returns the scores, of shape (targets,), or `{id: score}` for the targets that it
        reports. `targets` is in library order, includes the query, and is the same object on every call.
    lower_is_better : bool, optional
        Whether the scores are distances. By default higher is better, and that is checked against the labels.
    evalues : bool
        Whether the scores are E-values. Lower is then better, and the E-value metrics are reported.
    spot_check : bool
        Whether to compute up to 1% of the scores again. One that differs by more than rounding is an error.

    Returns
    -------
    Scorer
        To return from a method fixture, or to pass to `evaluate`.

    Examples
    --------
    >>> import pytest_foldbench as foldbench
    >>> def search(query, targets):
    ...     return {target.id: 1 for target in targets if target.sequence[0] == query.sequence[0]}
    >>> foldbench.evaluate(foldbench.per_query(search), "scope82").metrics["queries"]
    27
    """
    _validate_arguments("per_query", function, spot_check=spot_check)
    direction = resolve_direction(lower_is_better, evalues)
    return FunctionScorer(function, direction, bool(evalues), spot_check, is_pairwise=False)


def _validate_arguments(scorer_name: str, function: object, **flags: object) -> None:
    """Raise unless `function` is callable and each of `flags` is a boolean."""
    if not callable(function):
        raise FoldbenchError(f"{scorer_name} needs a function, got {quote_value(function)}")
    for name, value in flags.items():
        validate_flag(name, value)


class _SparseRow(NamedTuple):
    """The distinct columns that a query reported by id, and their scores."""

    columns: Array
    scores: Array


@dataclass
class FunctionScorer(Scorer):
    """Calls `search` once for each query. `per_query` and `pairwise` return it."""

    search: Search
    lower_is_better: bool | None
    evalues: bool
    spot_check: bool
    # Whether `search` accepts any subset of the targets.
    is_pairwise: bool

    def create_source(self, request: ScoreRequest) -> ScoreSource:
        library = request.library
        domains, targets, columns = library.domains, library.targets, ColumnMap(library.target_positions, len(library))
        column_by_id = dict(zip(library.ids, columns.column_of.tolist(), strict=True))

        def rescore_columns(query: int, selected: Array) -> Array:
            if self.is_pairwise:
                return self._score_row(domains[query], library.get_domains(columns.targets[selected]), {})
            return self._score_row(domains[query], targets, column_by_id)[selected]

        checks = self._create_checks(request, columns, rescore_columns)
        sampled_queries = set(checks.spot_check.queries.tolist() if checks.spot_check else ())
        max_hit_count = _MAX_SPARSE_FRACTION * len(targets)

        def score_batch(queries: Array) -> Iterator[Block]:
            dense_rows, sparse_rows = {}, {}
            for query in queries.tolist():
                row = self._call_search(domains[query], targets, column_by_id)
                # The spot check needs dense rows.
                if isinstance(row, _SparseRow) and len(row.columns) < max_hit_count and query not in sampled_queries:
                    sparse_rows[query] = row
                else:
                    dense_rows[query] = self._to_dense_row(row, len(targets))[None]
            if dense_rows:
                yield create_dense_block(
                    np.array(list(dense_rows)), [*dense_rows.values()], columns, self.lower_is_better
                )
            if sparse_rows:
                hit_columns, scores = map(np.concatenate, zip(*sparse_rows.values(), strict=True))
                hit_counts = np.array([len(row.columns) for row in sparse_rows.values()])
                queries = np.array(list(sparse_rows))
                yield create_sparse_block(
                    queries, hit_counts, columns.targets[hit_columns], scores, self.lower_is_better
                )

        return ScoreSource(
            _split_for_workers(library, library.sort_by_id_hash(request.queries)),
            score_batch,
            self.lower_is_better,
            has_evalues=self.evalues,
            execution=USER_CODE,
            checks=checks,
        )

    def _create_checks(
        self,
        request: ScoreRequest,
        columns: ColumnMap,
        rescore_columns: Rescore,
        rescore_swapped: Rescore | None = None,
    ) -> ScoreChecks:
        """Return the settings of the spot check, which calls `rescore_columns` on a sample."""
        if not self.spot_check:
            return ScoreChecks()
        spot_check = make_score_check(
            request,
            columns,
            rescore_columns,
            by_pair=self.is_pairwise,
            lower_is_better=self.lower_is_better,
            are_evalues=self.evalues,
            score_swapped=rescore_swapped,
        )
        return ScoreChecks(spot_check=spot_check)

    def _score_row(self, query: Domain, targets: Sequence[Domain], column_by_id: Mapping[str, int]) -> Array:
        """Return a score for each target, in the method's direction and with the worst infinity for no hit."""
        row = self._to_dense_row(self._call_search(query, targets, column_by_id), len(targets))
        return np.where(is_padding(-row if self.lower_is_better else row), get_worst_score(self.lower_is_better), row)

    def _to_dense_row(self, row: Array | _SparseRow, width: int) -> Array:
        """Return an array of shape (width,), with the worst infinity for the unreported columns."""
        if not isinstance(row, _SparseRow):
            return row
        scores = np.full(width, get_worst_score(self.lower_is_better), row.scores.dtype)
        scores[row.columns] = row.scores
        return scores

    def _call_search(
        self, query: Domain, targets: Sequence[Domain], column_by_id: Mapping[str, int]
    ) -> Array | _SparseRow:
        """Call the user's function, and validate and convert what it returns."""
        worst_score = get_worst_score(self.lower_is_better)
        try:
            returned = self.search(query, targets)
            returned = list(returned) if isinstance(returned, Iterator) else returned
        except Exception as error:
            error.add_note(f"foldbench: raised while scoring query {query.id!r}")
            raise
        if isinstance(returned, Mapping) or _is_labelled_series(returned):
            return _convert_mapping(returned, query, worst_score, column_by_id)
        values = _convert_sequence(returned, query, len(targets))
        return convert_scores(values, worst_score, lambda index: f"{query.id!r} against {targets[index].id!r}")


class SymmetricScorer(FunctionScorer):
    """Scores each unordered pair once, stores the upper triangle, and builds the blocks from it."""

    def create_source(self, request: ScoreRequest) -> ScoreSource:
        library = request.library
        # The first columns are the targets that are also scored as queries. Each of those starts at its own column,
        # since its pairs with earlier columns are scored from the other side.
        mirrored = library.sort_by_id_hash(np.intersect1d(request.queries, library.target_positions))
        columns = ColumnMap(np.append(mirrored, np.setdiff1d(library.target_positions, mirrored)), len(library))
        first_columns = np.maximum(columns.column_of, 0)
        domains, targets = library.domains, library.get_domains(columns.targets)

        def score_triangle_rows(batch: Array) -> Array:
            return np.concatenate([self._score_row(domains[q], targets[first_columns[q] :], {}) for q in batch])

        queries = np.append(mirrored, library.sort_by_id_hash(np.setdiff1d(request.queries, mirrored)))
        # Long and short rows alternate, so that all batches take about the same time.
        queries = np.stack([queries, queries[::-1]], axis=1).ravel()[: len(queries)]
        row_lengths = len(targets) - first_columns[queries]
        triangle, filled_count = np.empty(row_lengths.sum(), np.float64), 0
        for scores in request.run_user_code(score_triangle_rows, _split_for_workers(library, queries)):
            triangle = triangle.astype(np.promote_types(triangle.dtype, scores.dtype), copy=False)
            triangle[filled_count : filled_count + len(scores)] = scores
            filled_count += len(scores)
        # The index in `triangle` that each query's column 0 would have.
        row_origins = np.zeros(len(library), np.intp)
        row_origins[queries] = compute_offsets(row_lengths) - first_columns[queries]
        mirrored_origins = row_origins[mirrored]

        def score_batch(batch: Array) -> list[Block]:
            scores = np.empty((len(batch), len(targets)), triangle.dtype)
            for row, first, origin in zip(scores, first_columns[batch], row_origins[batch], strict=True):
                row[:first] = triangle.take(mirrored_origins[:first] + first)
                row[first:] = triangle[origin + first : origin + len(targets)]
            return [create_dense_block(batch, [scores], columns, self.lower_is_better)]

        def rescore_columns(query: int, selected: Array, swap: bool = False) -> Array:
            """Score each pair in the order in which it was first scored, or with `swap` in the opposite order."""
            scores = []
            for column in selected:
                pair = domains[query], targets[column]
                first, second = pair[::-1] if (column < first_columns[query]) != swap else pair
                scores.append(self._score_row(first, [second], {}))
            return np.concatenate(scores)

        return ScoreSource(
            split_into_batches(request.queries, compute_block_height(library)),
            score_batch,
            self.lower_is_better,
            has_evalues=self.evalues,
            checks=self._create_checks(request, columns, rescore_columns, partial(rescore_columns, swap=True)),
        )


def _split_for_workers(library: Library, queries: Array) -> list[Array]:
    """Return batches that are small enough for workers to finish together, and for progress to be smooth."""
    return split_into_batches(queries, min(max(1, len(queries) // 64), 40, compute_block_height(library)))


def _convert_sequence(returned: Any, query: Domain, target_count: int) -> Array | list[Any]:
    """Return `returned` as an array or a list. Raise unless it has one value for each target."""
    if hasattr(returned, "__array__"):
        values: Any = to_numpy(returned)
        if values.ndim != 1:
            raise FoldbenchError(
                f"query {query.id!r} got an array of shape {values.shape}. Return ({target_count},): a score per target"
            )
    elif isinstance(returned, str | bytes | set | frozenset) or not isinstance(returned, Iterable):
        raise FoldbenchError(
            f"query {query.id!r} got {quote_value(returned)}. Return a score per target, or {{id: score}}"
        )
    else:
        values = returned if isinstance(returned, list) else list(returned)
    if len(values) != target_count:
        raise FoldbenchError(
            f"query {query.id!r} got {len(values):,} scores for {target_count:,} targets. "
            "Return one for each target, the query itself included, or {id: score}"
        )
    return values


def _is_labelled_series(returned: Any) -> bool:
    return hasattr(returned, "items") and (not len(returned) or get_frame_ids(returned, "index") is not None)


def _convert_mapping(returned: Any, query: Domain, worst_score: float, column_by_id: Mapping[str, int]) -> _SparseRow:
    """Convert a mapping or a series from id to score. Domains of the library that aren't targets are dropped."""
    ids = list(map(str, returned.keys()))
    try:
        columns = np.fromiter(map(column_by_id.__getitem__, ids), np.intp, len(ids))
    except KeyError as error:
        raise FoldbenchError(
            f"query {query.id!r} got a score for the unknown id {quote_value(error.args[0])}. Use each target's `id`"
        ) from None
    values = [score for _, score in returned.items()]
    scores = convert_scores(values, worst_score, lambda index: f"{query.id!r} against {ids[index]!r}")
    if not isinstance(returned, Mapping):  # a series can repeat an id, whose best score then counts
        columns, inverse = np.unique(columns, return_inverse=True)
        all_scores, scores = scores, np.full(len(columns), worst_score, scores.dtype)
        (np.maximum if worst_score < 0 else np.minimum).at(scores, inverse, all_scores)
    is_target = columns >= 0
    return _SparseRow(columns[is_target], scores[is_target])
