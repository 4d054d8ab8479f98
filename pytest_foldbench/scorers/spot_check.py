"""The spot check: call the user's function again on a sample, and raise if its output has changed.

A *gap* is a difference between two outputs in units of what rounding explains, so a gap above 1 is a mismatch.
Rounding is measured against the magnitude of the values and against the spread between targets, since a change that
is small relative to that spread hardly alters a ranking.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from ..core.arrays import Array
from ..core.exceptions import FoldbenchError
from ..core.library import Library
from ..ranking.blocks import ColumnMap
from .base import ScoreRequest, SpotCheck

# The check runs in the calling process alone, so its sample is capped below 1% of a large run.
_MAX_DOMAINS = 32
_MAX_PAIRS = 2000
_MIN_PAIRS = 8
_SPREAD_FRACTION = 1 / 20
# bfloat16 has a relative error of up to 4e-3. These allow for two outputs that each have that error.
_VECTOR_ROUNDING = 0.012
_SCORE_ROUNDING = 0.025
# The largest of thousands of noisy differences is several times the typical one.
_NOISE_TAIL_FACTOR = 5
_MIN_DISTINCT_SCORES = 5
_MIN_BIT_COUNT = 16

RANDOMNESS_HINT = (
    "The likely cause is randomness, such as dropout or a random generator. Turn it off (for a model, "
    "`model.eval()`), or measure it with `@foldbench.method(repeats=5)`"
)
_WORKER_HINT = (
    "The likely cause is a setting that was not sent to the workers: one made in an installed package, in a "
    "functools.cache helper or in a module that is imported during the call. Let the function take the setting "
    "from a variable of the fixture, or run without workers"
)
_ASYMMETRY_HINT = "The method is not symmetric. Leave out symmetric=True"
_STATE_HINT = "The likely cause is randomness, or state that the method keeps from earlier calls. Remove it"
_OPT_OUT_HINT = "spot_check=False on the scorer turns this check off"

# Takes a query's position and column indices, and returns those scores in the method's own direction.
ScoreFunction = Callable[[int, Array], Array]


def compute_sample_size(total: int, minimum: int, maximum: int = _MAX_DOMAINS, may_be_random: bool = False) -> int:
    """Return 1% of `total`, clipped. A method that may be random is called twice per sample, so it gets 0.5%."""
    return int(np.clip(total // (200 if may_be_random else 100), minimum, maximum))


def sort_for_sampling(library: Library, positions: Array) -> Array:
    """Return the longest and the shortest domain, which expose truncation and padding, then the rest in hash order."""
    order = library.sort_by_id_hash(positions)
    if library.lengths is None:
        return order
    extremes = list(dict.fromkeys([library.lengths[order].argmax(), library.lengths[order].argmin()]))
    return np.concatenate([order[extremes], np.delete(order, extremes)])


@contextmanager
def annotate_spot_check_errors() -> Iterator[None]:
    """Add to any exception that it was raised during the spot check."""
    note = f"in the spot check, which calls the function again on a sample, in the calling process. {_OPT_OUT_HINT}"
    try:
        yield
    except FoldbenchError as error:
        raise FoldbenchError(f"{error}. That was {note}") from None
    except Exception as error:
        error.add_note(f"foldbench: that was {note}")
        raise


def make_spot_check_error(finding: str, hint: str) -> FoldbenchError:
    return FoldbenchError(f"the spot check failed: {finding}. {hint}. ({_OPT_OUT_HINT}.)")


def make_score_check(
    request: ScoreRequest,
    columns: ColumnMap,
    score: ScoreFunction,
    *,
    by_pair: bool,
    lower_is_better: bool | None,
    are_evalues: bool,
    score_swapped: ScoreFunction | None = None,
) -> SpotCheck | None:
    """Return the check for a function that scores pairs (`by_pair`) or a query's full row, or None if none applies.

    For a method that is declared symmetric, `score_swapped` scores each pair with query and target swapped.
    """
    if len(columns.targets) < 2 or (request.is_repeated and not request.is_remote):
        return None  # with `repeats` and no workers, only randomness could be found, and that is allowed
    library, sign = request.library, -1 if lower_is_better else 1
    queries = sort_for_sampling(library, request.queries)[:_MAX_DOMAINS]

    def verify_rows(sampled_rows: dict[int, Array]) -> None:
        # A query's score against itself is not ranked, and may be NaN.
        candidates = {query: np.flatnonzero(columns.targets != query) for query in queries.tolist()}
        rows = {query: sampled_rows[query].astype(float) for query in candidates}
        selected = (_select_pairs if by_pair else _select_rows)(request, rows, candidates)
        sample = _ScoreSample(
            library=library,
            columns=columns,
            selected=selected,
            rows=[rows[query][candidates[query]] for query in selected],
            original=[rows[query][indices] for query, indices in selected.items()],
            sign=sign,
            are_evalues=are_evalues,
        )
        sample.verify_scores(request, score, score_swapped)

    return SpotCheck(queries, verify_rows)


@dataclass(kw_only=True)
class _ScoreSample:
    """The sampled pairs. Each list of arrays has one array per query of `selected`, higher scores being better."""

    library: Library
    columns: ColumnMap
    selected: dict[int, Array]  # column indices by query position
    rows: list[Array]  # all of each query's scores in the run, which give the scale
    original: list[Array]  # the run's scores of the selected pairs
    sign: int
    are_evalues: bool

    def verify_scores(self, request: ScoreRequest, score: ScoreFunction, score_swapped: ScoreFunction | None) -> None:
        """Raise, with the likely cause, if `score` or `score_swapped` doesn't reproduce the original scores."""
        swapped = self._rescore_pairs(score_swapped) if score_swapped else None
        if swapped and self._compute_gap(self.original, swapped).size <= 1:
            return
        second = self._rescore_pairs(score)
        if self._compute_gap(self.original, second).size <= 1:
            if swapped and self._is_mostly_different(swapped):
                raise make_spot_check_error(f"{self._format_change(swapped)} the other way round", _ASYMMETRY_HINT)
            return
        third = self._rescore_pairs(score)
        is_noisy = not all(np.array_equal(*pair, equal_nan=True) for pair in zip(second, third, strict=True))
        if is_noisy and (request.is_repeated or self._compute_gap(self.original, second, is_noisy).size <= 1):
            return
        is_random = self._compute_gap(second, third).size > 1 / 3
        if request.is_remote and not is_random:
            finding = f"{self._format_change(second, ' on a worker')} in the calling process"
            raise make_spot_check_error(finding, _WORKER_HINT)
        hint = RANDOMNESS_HINT if is_random else _STATE_HINT
        raise make_spot_check_error(f"{self._format_change(second)} when asked again", hint)

    def _rescore_pairs(self, score: ScoreFunction) -> list[Array]:
        with annotate_spot_check_errors():
            return [self.sign * score(query, indices).astype(float) for query, indices in self.selected.items()]

    def _compute_gap(self, first: list[Array], second: list[Array], is_noisy: bool = False) -> _ScoreGap:
        return _compute_score_gap(list(map(_Probe, self.rows, first, second, strict=True)), self.are_evalues, is_noisy)

    def _is_mostly_different(self, scores: list[Array]) -> bool:
        """Use the median over queries, since a heuristic aligner may be asymmetric on a few pairs."""
        probes = map(_Probe, self.rows, self.original, scores, strict=True)
        return bool(np.median([_compute_score_gap([probe], self.are_evalues, True).size for probe in probes]) > 1)

    def _format_change(self, scores: list[Array], original_suffix: str = "") -> str:
        """Return "'q' against 't' scored X, and Y" for the pair that differs most."""
        _, probe_index, pair_index = self._compute_gap(self.original, scores)
        query = list(self.selected)[probe_index]
        target = self.columns.targets[self.selected[query][pair_index]]
        values = self.original[probe_index][pair_index], scores[probe_index][pair_index]
        before, after = ("no hit" if value == -np.inf else f"{self.sign * value:.6g}" for value in values)
        pair = f"{self.library.ids[query]!r} against {self.library.ids[target]!r}"
        return f"{pair} scored {before}{original_suffix}, and {after}"


def _select_rows(request: ScoreRequest, rows: dict[int, Array], candidates: dict[int, Array]) -> dict[int, Array]:
    """Return all candidate columns of a few queries, starting with a query that has hits."""
    # A worker's first row could match by starting from the same seed, so workers need two rows.
    count = compute_sample_size(len(request.queries), 1 + request.is_remote, may_be_random=request.is_repeated)
    first = max(rows, key=lambda query: bool((rows[query][candidates[query]] != -np.inf).any()))
    return {query: candidates[query] for query in list(dict.fromkeys([first, *rows]))[:count]}


def _select_pairs(request: ScoreRequest, rows: dict[int, Array], candidates: dict[int, Array]) -> dict[int, Array]:
    """Return a few columns of many queries: half are the best hits, which decide the metrics, and half are random."""
    query_count, target_count = len(request.queries), len(request.library.target_positions)
    symmetric_pair_count = query_count * target_count - min(query_count, target_count) ** 2 // 2
    count = compute_sample_size(symmetric_pair_count, _MIN_PAIRS, _MAX_PAIRS, request.is_repeated)
    queries = list(rows)[: count // 2]
    count_per_query, generator, selected = count // len(queries), np.random.default_rng(0), {}
    for query in queries:
        ranked = candidates[query][np.argsort(-rows[query][candidates[query]], kind="stable")]
        best, rest = ranked[: count_per_query // 2], ranked[count_per_query // 2 :]
        selected[query] = np.concatenate([best, generator.permutation(rest)[: count_per_query - len(best)]])
    return selected


class _Probe(NamedTuple):
    """Two outputs for some pairs of one query. Higher is better, and -inf is no hit."""

    row: Array  # all of the query's scores in the run, which give the scale
    first: Array
    second: Array


class _ScoreGap(NamedTuple):
    """The gap over all probes, and the pair that differs most."""

    size: float
    probe_index: int
    pair_index: int


def _compute_score_gap(probes: Sequence[_Probe], are_evalues: bool, is_noisy: bool) -> _ScoreGap:
    """`is_noisy` widens the tolerance of single scores, for a method that isn't exactly repeatable."""
    weakest = min(np.min(probe.row[np.isfinite(probe.row)], initial=np.inf) for probe in probes)
    gaps = [_compute_probe_gaps(probe, weakest, are_evalues, is_noisy) for probe in probes]
    single_gaps, mean_gaps = zip(*gaps, strict=True)
    is_hit = np.concatenate([(probe.first != -np.inf) | (probe.second != -np.inf) for probe in probes])
    # A wrong setting may change a few scores by much; noise changes many scores by a little.
    largest = np.concatenate(single_gaps).max()
    root_mean_square = np.sqrt(np.mean(np.concatenate(mean_gaps)[is_hit] ** 2)) if is_hit.any() else 0
    differences = [gap + (probe.first != probe.second) for gap, probe in zip(mean_gaps, probes, strict=True)]
    worst = int(np.argmax([difference.max() for difference in differences]))
    return _ScoreGap(float(max(largest, root_mean_square)), worst, int(differences[worst].argmax()))


def _compute_probe_gaps(probe: _Probe, weakest: float, are_evalues: bool, is_noisy: bool) -> tuple[Array, Array]:
    """Return each pair's gap by the tolerance for a single score, and by the stricter tolerance for their mean."""
    row, first, second = probe
    values = np.unique(np.concatenate([row, first, second]))
    values = values[np.isfinite(values)]
    # No hit counts as the worst hit, since rounding can move a score across a cut-off. A row with one value uses the
    # `weakest` hit of all rows. If that is equal too, there is no sign of a cut-off, and any change is a mismatch.
    if len(values) == 1 and np.isfinite(weakest):
        values = np.union1d(values, weakest)
    if len(values) < 2:
        gaps = np.where(first == second, 0, np.inf)
        return gaps, gaps
    row = row[np.isfinite(row)] if np.isfinite(row).any() else values
    first, second = np.clip(first, values[0], values[-1]), np.clip(second, values[0], values[-1])

    # Scores that span orders of magnitude, such as E-values, are compared by their logarithms. For any scores of one
    # sign, a factor of 1000 is a mismatch.
    magnitude_gaps = np.zeros(len(first))
    if values[0] >= 0 or values[-1] <= 0:
        log_row, log_first, log_second = (np.log10(np.maximum(np.abs(part), 1e-300)) for part in (row, first, second))
        magnitude_gaps = np.abs(log_first - log_second) / (3 + _SCORE_ROUNDING * np.abs(log_first))
        magnitude_gaps[(first == 0) | (second == 0)] = 0
        exponents = np.unique(log_row[row != 0])
        if are_evalues or (len(exponents) >= _MIN_DISTINCT_SCORES and _compute_interdecile_range(exponents) > 2):
            row, first, second = log_row, log_first, log_second

    # The spread is that of the distinct values, since a row of mostly zeros would otherwise have none.
    row = np.unique(row)
    spread = np.abs(row).max()
    if len(row) >= _MIN_DISTINCT_SCORES:
        spread = max(_compute_interdecile_range(row) / 2.5, 1e-4 * spread)
    changes, rounding = np.abs(first - second), _SCORE_ROUNDING * np.abs(first)
    median_distances = np.abs(first - np.median(row))
    tolerances = np.maximum(_SPREAD_FRACTION * spread, rounding)
    if is_noisy:
        tolerances += _NOISE_TAIL_FACTOR * _SPREAD_FRACTION * spread + _SCORE_ROUNDING * median_distances
    single_gaps = np.maximum(_compute_gap_ratios(changes, tolerances), magnitude_gaps)
    return single_gaps, _compute_gap_ratios(changes, _SPREAD_FRACTION * (spread + median_distances + rounding))


def compute_vector_gaps(first: Array, second: Array, references: Array) -> Array:
    """Return the gap of each row of `first` and `second`. `references` are other domains' vectors, for the scale."""
    if first.shape != second.shape:
        return np.full(len(first), np.inf)
    # A classifier may exclude a class by an infinite score, which has no finite distance.
    first, second, references = (
        np.where(np.isinf(array), 0, array).astype(float) for array in (first, second, references)
    )
    unit = np.abs(references).max() or 1.0  # prevents overflow and underflow of the squares
    first, second, references = first / unit, second / unit, references / unit
    spread = np.median(np.linalg.norm(references - np.roll(references, 1, axis=0), axis=1))
    tolerance = np.maximum(_SPREAD_FRACTION * spread, _VECTOR_ROUNDING * np.linalg.norm(first, axis=1))
    gaps = _compute_gap_ratios(np.linalg.norm(first - second, axis=1), tolerance)
    if first.shape[1] >= _MIN_BIT_COUNT and all(map(_is_sign_matrix, (first, second, references))):
        return np.minimum(gaps, _compute_bit_gaps(first, second, references))
    return gaps


def _is_sign_matrix(vectors: Array) -> bool:
    """Return whether all nonzero values of each row have the same magnitude."""
    magnitudes = np.abs(vectors)
    return bool(((magnitudes == 0) | (magnitudes == magnitudes.max(axis=1, keepdims=True))).all())


def _compute_bit_gaps(first: Array, second: Array, references: Array) -> Array:
    """Rounding before `sign()` flips bits. Tolerate their expected count plus three Poisson standard deviations."""
    signs = np.sign(references)
    expected_count = _SPREAD_FRACTION * np.median((signs != np.roll(signs, 1, axis=0)).sum(axis=1))
    flip_counts = (np.sign(first) != np.sign(second)).sum(axis=1)
    # Normalisation changes the magnitude only if bits have flipped.
    first_scale, second_scale = np.abs(first).max(axis=1), np.abs(second).max(axis=1)
    scale_gaps = _compute_gap_ratios(np.abs(first_scale - second_scale), first_scale * (flip_counts > 0) / 4)
    return np.maximum(_compute_gap_ratios(flip_counts, expected_count + 3 * np.sqrt(expected_count)), scale_gaps)


def compute_relative_changes(first: Array, second: Array) -> Array:
    """Return the distance between each row of `first` and of `second`, divided by the norm of the former."""
    if first.shape != second.shape:
        return np.full(len(first), np.inf)
    with np.errstate(all="ignore"):
        first, second = (np.asarray(vectors, float) / (np.abs(first).max() or 1.0) for vectors in (first, second))
        return _compute_gap_ratios(np.linalg.norm(first - second, axis=1), np.linalg.norm(first, axis=1))


def _compute_interdecile_range(values: Array) -> float:
    """For a normal distribution, this is 2.5 standard deviations."""
    return float(np.ptp(np.percentile(values, [10, 90])))


def _compute_gap_ratios(changes: Array, tolerances: Array | float) -> Array:
    """Return `changes / tolerances`, with 0 for 0 / 0 and infinity for a NaN change."""
    with np.errstate(all="ignore"):
        return np.where(changes == 0, 0, np.where(np.isnan(changes), np.inf, changes / tolerances))
