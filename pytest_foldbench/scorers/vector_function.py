"""Call the user's function for vectors, in batches of similar length, with the cache and the spot check."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from ..core.arrays import Array
from ..core.exceptions import FoldbenchError
from ..core.library import Library
from ..core.messages import format_names
from ..io.progress import create_progress_bar
from ..io.vectors.arrays import convert_to_array, get_frame_ids, is_sparse
from ..io.vectors.cache import VectorCache
from ..io.vectors.extraction import Pooling, select_vectors, stack_vectors
from .base import ScoreRequest, split_into_batches
from .spot_check import (
    RANDOMNESS_HINT,
    annotate_spot_check_errors,
    compute_relative_changes,
    compute_sample_size,
    compute_vector_gaps,
    make_spot_check_error,
    sort_for_sampling,
)

VectorsByPosition = dict[int, Array]
# The spot check tolerates bfloat16 rounding, and so a small change to a more precise model. Cached vectors are
# therefore recomputed if they differ by this multiple of their own run's rounding, and by more than float32 rounding.
_ROUNDING_FACTOR = 5
_FLOAT32_ROUNDING = 2e-5
# Kernels process residues in blocks of a power of two, so faults occur at multiples of it.
_MAX_BLOCK_LENGTH = 128
_RARE_LETTER_FREQUENCY = 0.002
# The number of vectors from which the typical distance between two domains is estimated.
_REFERENCE_COUNT = 200
_BATCH_HINT = (
    "The likely cause is padding or batch statistics. Leave the padding out of the pooling, "
    "and normalise by fixed statistics (for a model, `model.eval()`)"
)
_CACHE_HINT = "The likely cause is a change to the model's weights or settings. Give it a new `key`, or delete {}"


@dataclass(kw_only=True)
class VectorFunction:
    """The user's function of a batch of domains, bound to a library. `positions` and `batch` index that library."""

    function: Callable[..., Any]
    library: Library
    batch_size: int
    pooling: Pooling
    spot_check: bool
    # Takes vectors and their positions, raises if they are invalid, and returns them in the form that the spot check
    # compares. It may modify the vectors.
    normalize: Callable[[Array, Array], Array]
    cache_directory: Path | None = None

    def compute_vectors(self, request: ScoreRequest, positions: Array, notes: list[str]) -> Array:
        """Return an array of shape (positions, dimensions), and append notes on the cache to `notes`."""
        if not self.cache_directory:
            return self._stack_vectors(self._embed_positions(request, positions, None), positions)
        # Verify the cache first, so that a changed model can't add its vectors to those of the old one.
        cache = VectorCache(self.cache_directory, self.library, self.function)
        with cache.track_calls():
            cached = self._load_verified_vectors(cache, positions)
            computed = self._embed_positions(request, positions[~np.isin(positions, list(cached))], cache)
        if cached:
            request.monitor.is_complete = False
            notes.append(f"{len(cached):,} of {len(positions):,} vectors came from the cache")
        if computed and cache.outdated_runs:
            notes.append("vectors in the cache were computed again, since the model now gives slightly different ones")
        elif cache.has_other_code and not cached:
            notes.append("vectors in the cache were computed again, since the method's code has changed")
        if cache.corrupt_file_count:
            notes.append(f"{cache.corrupt_file_count:,} damaged files in {cache.directory} have been replaced")
        return self._stack_vectors(cached | computed, positions)

    def _load_verified_vectors(self, cache: VectorCache, positions: Array) -> VectorsByPosition:
        """Verify each run in the cache separately, finished or not, since each may have had another model."""
        runs = cache.load_runs(positions)
        for name, run in runs.items() if self.spot_check else ():
            probes = select_probe_batches(self.library, np.array(list(run.vectors)), self.batch_size)
            hint = _CACHE_HINT.format(cache.directory)
            change = self._verify_vectors(run.vectors, self._embed_again(probes), "from the one in the cache", hint)
            if change > max(_ROUNDING_FACTOR * run.rounding, _FLOAT32_ROUNDING):
                cache.outdated_runs.add(name)
                return self._load_verified_vectors(cache, positions)  # an older run may have the same domains
        return {position: vector for run in runs.values() for position, vector in run.vectors.items()}

    def _embed_positions(self, request: ScoreRequest, positions: Array, cache: VectorCache | None) -> VectorsByPosition:
        """Embed `positions`, save each batch to `cache`, and run the spot check."""
        if not len(positions):
            return {}
        batches = _split_by_length(self.library, positions, self.batch_size)
        # The probes come first, so that every batch file records the rounding, even if the run is killed.
        probe_batches = (
            select_probe_batches(self.library, positions, self.batch_size) if cache and self.spot_check else []
        )
        probes = [(batch, self.normalize(self._embed_batch(batch), batch)) for batch in probe_batches]
        probed = {position: vector for batch, rows in probes for position, vector in zip(batch, rows, strict=True)}
        computed: VectorsByPosition = {}
        with request.monitor.measure_stage(), create_progress_bar("embedding", len(positions)) as progress:
            for batch in batches:
                vectors = self._embed_batch(batch, cache)
                normalized = self.normalize(vectors.copy(), batch)  # raises before a NaN is cached
                computed.update(zip(batch.tolist(), vectors, strict=True))
                if cache:
                    cache.save_batch(batch, vectors, _measure_rounding(batch, normalized, probed))
                progress.update(len(batch))
        if self.spot_check:
            may_be_random = request.is_repeated and not cache
            singletons = self._embed_again(_select_singleton_batches(self.library, batches, may_be_random))
            try:
                self._verify_vectors(computed, singletons, "alone and in its batch", _BATCH_HINT, may_be_random)
                self._verify_vectors(computed, probes, "from batch to batch", _BATCH_HINT)
            except FoldbenchError:
                if cache:
                    cache.delete_written_files()
                raise
        return computed

    def _verify_vectors(
        self,
        vectors: VectorsByPosition,
        samples: Iterable[tuple[Array, Array]],
        comparison: str,
        hint: str,
        may_be_random: bool = False,
    ) -> float:
        """Raise if `samples` differ from `vectors` by more than rounding. Return the largest relative difference.

        Each sample is a batch and its normalized vectors. `comparison` and `hint` are for a repeatable difference.
        """

        def get_normalized_vectors(positions: Array) -> Array:
            return self.normalize(self._stack_vectors(vectors, positions), positions)

        references = get_normalized_vectors(sort_for_sampling(self.library, np.array(list(vectors)))[:_REFERENCE_COUNT])
        max_change = 0.0
        for batch, actual in samples:
            expected = get_normalized_vectors(batch)
            gaps = compute_vector_gaps(expected, actual, references)
            if gaps[worst := gaps.argmax()] > 1:
                subject = f"the vector of {self.library.ids[batch[worst]]!r}"
                [(_, repeated)] = self._embed_again([batch])
                is_invalid = actual.shape != expected.shape or np.isnan(repeated).any()
                if is_invalid or compute_vector_gaps(actual, repeated, references)[worst] <= min(1, gaps[worst] / 5):
                    raise make_spot_check_error(f"{subject} differs {comparison}", hint)
                if not may_be_random:
                    raise make_spot_check_error(
                        f"{subject} differs from call to call", f"{RANDOMNESS_HINT} and no cache"
                    )
            max_change = max(max_change, compute_relative_changes(expected, actual).max())
        return max_change

    def _embed_again(self, batches: Iterable[Array]) -> Iterator[tuple[Array, Array]]:
        """Yield each batch with its normalized vectors, which are NaN if they are invalid."""
        for batch in batches:
            with annotate_spot_check_errors():
                vectors = self._embed_batch(batch)
            try:
                vectors = self.normalize(vectors, batch)
            except FoldbenchError:  # the original vectors were valid, so these differ from them
                vectors = np.full(vectors.shape, np.nan)
            yield batch, vectors

    def _embed_batch(self, batch: Array, cache: VectorCache | None = None) -> Array:
        """Return a new array of shape (batch, dimensions), since a model may reuse its output buffer."""
        domains = self.library.get_domains(batch)
        name = f"the batch of {format_names(self.library.ids[position] for position in batch)}"
        try:
            output: Any = self.function(cache.track_domains(domains) if cache else list(domains))
            output = list(output) if isinstance(output, Iterator) else output
        except Exception as error:
            error.add_note(f"foldbench: raised while embedding {name}")
            raise
        output = output.toarray() if is_sparse(output) else output
        if len(batch) == 1 and not isinstance(output, Mapping):
            rows = output if isinstance(output, list | tuple) else convert_to_array(name, output)
            if np.iterable(rows) and len(rows) != 1:  # `squeeze()` removes the batch axis of a batch of one
                output = [output]
        return select_vectors(name, output, get_frame_ids(output, "index"), self.pooling, self.library, batch)

    def _stack_vectors(self, vectors: VectorsByPosition, positions: Array) -> Array:
        rows = [vectors[position] for position in positions.tolist()]
        return stack_vectors("the function", rows, self.library, positions)


def _measure_rounding(batch: Array, vectors: Array, probed: VectorsByPosition) -> float:
    """Return the largest relative difference between the `vectors` of `batch` and those in `probed`."""
    changes = (
        compute_relative_changes(vectors[row][None], probed[position][None])[0]
        for row, position in enumerate(batch.tolist())
        if position in probed
    )
    return float(max(changes, default=0))


def _split_by_length(library: Library, positions: Array, batch_size: int) -> list[Array]:
    """Return batches that need little padding. The longest come first, so that an out-of-memory error occurs early."""
    order = library.sort_by_id_hash(positions)
    if library.lengths is not None:
        order = order[np.argsort(-library.lengths[order], kind="stable")]
    return split_into_batches(order, batch_size)


def _select_singleton_batches(library: Library, batches: list[Array], may_be_random: bool) -> Array:
    """Return positions of shape (sample, 1): the longest, the shortest and the most padded domain, then others."""
    order, lengths = sort_for_sampling(library, np.concatenate(batches)).tolist(), library.lengths
    required = order[:2]
    if lengths is not None:
        required.append(int(min(batches, key=lambda batch: lengths[batch[-1]] / max(1, lengths[batch[0]]))[-1]))
    count = compute_sample_size(len(order), len(set(required)), may_be_random=may_be_random)
    return np.array(list(dict.fromkeys(required + order))[:count])[:, None]


def select_probe_batches(library: Library, positions: Array, batch_size: int) -> list[Array]:
    """Return the batches that verify a cache: the longest domain alone, then a sample of mixed lengths.

    The sample has the shortest domain, a length that is a multiple of the largest power of two, every residue letter,
    and domains of up to median length. Its padded size is about 1% of the residues of `positions`.
    """
    order = sort_for_sampling(library, positions).tolist()
    count = compute_sample_size(len(order), 3) // 2 + 1
    lengths, sequences = library.lengths, library.sequences
    if lengths is None or sequences is None:
        return split_into_batches(np.array(order[: count + 1]), batch_size)
    longest = order[0]
    alignments = np.gcd(lengths[order], _MAX_BLOCK_LENGTH)
    aligned = order[np.lexsort((lengths[order], -alignments))[0]]
    sample = [*order[1:2], aligned]
    residues = np.frombuffer("".join(sequences[position] for position in order).encode(errors="replace"), np.uint8)
    letter_counts = np.bincount(residues)
    for code in sorted(np.flatnonzero(letter_counts), key=letter_counts.__getitem__):
        letter, is_rare = chr(code), letter_counts[code] < _RARE_LETTER_FREQUENCY * len(residues)
        if is_rare or not any(letter in sequences[position] for position in sample):
            # A fault on a letter has the largest effect on the domain with the largest fraction of it.
            fractions = [sequences[position].count(letter) / (len(sequences[position]) or 1) for position in order]
            sample.append(order[np.argmax(fractions)])
    sample += np.array(order)[lengths[order] <= np.median(lengths[order])][:count].tolist()
    sample = [position for position in dict.fromkeys(sample) if position != longest]
    return [np.array([longest]), *split_into_batches(np.array(sample), batch_size)]
