"""Four kinds of method, each with its faults and harmless changes, as pairs of results for the gate to judge."""

import tempfile
from functools import cache
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

import numpy as np
import parasail

import pytest_foldbench as foldbench

from ..methods.method_alignments import align_all_pairs
from . import changes, models
from .searches import Searches, scale_evalues, scale_evalues_per_query

MMSEQS_FAULTS = [
    "--gap-open 20 --gap-extend 2",
    *(f"--max-accept {cap}" for cap in (2, 3, 5, 10, 20)),
    *("-e 1", "-e 0.001", "-c 0.5", "--min-seq-id 0.25", "--min-aln-len 30"),
]
DIAMOND_FAULTS = ["-k 2", "-k 3", "--query-cover 50"]


class Trial(NamedTuple):
    method: str
    is_fault: bool
    family: str
    name: str
    baseline: foldbench.Result
    result: foldbench.Result
    # The same run without the change, which shows whether the change did anything.
    unchanged: foldbench.Result

    @property
    def has_no_effect(self):
        """Whether every query has the ranks and the counts of E-values that it would have had anyway."""
        names = ("adjusted_rank", "sensitivity", "answered", "found_e0_001", "wrong_e0_001", "wrong_e0_1")
        pairs = zip(self.unchanged.runs, self.result.runs, strict=True)
        return all(np.array_equal(a.columns.get(name), b.columns.get(name)) for a, b in pairs for name in names)

    @property
    def costs_ten_top_hits(self):
        """Whether ten queries lost their top hit, and none gained sensitivity."""
        pairs = [(a.columns, b.columns) for a, b in zip(self.baseline.runs, self.result.runs, strict=True)]
        if any((new["sensitivity"] > old["sensitivity"]).any() for old, new in pairs):
            return False
        return any((old["top_correct"] & ~new["top_correct"]).sum() >= 10 for old, new in pairs)


def evaluate_runs(library, runs, change=changes.keep_scores):
    """`runs` has a matrix of scores for each repeat."""
    scorers = (foldbench.matrix(change(scores), lower_is_better=False) for scores in runs)
    return foldbench.Result.from_repeats([foldbench.evaluate(scorer, library) for scorer in scorers])


def generate_score_trials(method, library, scores, random):
    """Yield the trials that apply to any deterministic method."""
    evaluate_change = cache(lambda change: evaluate_runs(library, [scores], change))
    baseline = evaluate_change(changes.keep_scores)
    for family, name, change in changes.generate_faults(library, baseline, random):
        yield Trial(method, True, family, name, baseline, evaluate_runs(library, [scores], change), baseline)
    for family, name, before, now in changes.generate_harmless_changes(random):
        yield Trial(method, False, family, name, evaluate_change(before), evaluate_change(now), evaluate_change(before))


def generate_alignment_trials(library, random):
    sequences = [domain.sequence for domain in library]
    scores = align_all_pairs(sequences, parasail.blosum62, 11, 1).astype("f4")
    yield from generate_score_trials("Smith-Waterman", library, scores, random)
    # Karlin and Altschul's correction for length, which leaves hardly any ties.
    corrected = 0.267 * scores - np.log(np.outer(library.lengths, library.lengths), dtype="f4")
    yield from generate_score_trials("Smith-Waterman, by length", library, corrected, random)


def generate_embedding_trials(library, random):
    for embed in (models.embed_composition, models.embed_structure):
        vectors = embed(library)
        yield from generate_score_trials(
            embed.__name__.removeprefix("embed_"), library, models.compute_cosines(vectors), random
        )
        baseline = evaluate_runs(library, [models.compute_cosines(vectors)])
        for family, name, changed in [
            ("float16", "vectors", vectors.astype("f2")),
            ("rounding", "vectors to 4 decimals", vectors.round(4)),
            ("rescaling", "vectors", vectors * random.uniform(0.1, 10, (len(vectors), 1))),
        ]:
            result = evaluate_runs(library, [models.compute_cosines(changed)])
            yield Trial(embed.__name__.removeprefix("embed_"), False, family, name, baseline, result, baseline)
        for size, family, draws in changes.NOISE_LEVELS:
            drawn = (vectors * random.normal(1, size, vectors.shape) for _ in range(draws + 1))
            for before, now in pairwise(evaluate_runs(library, [models.compute_cosines(changed)]) for changed in drawn):
                yield Trial(
                    embed.__name__.removeprefix("embed_"), False, family, f"of {size} in vectors", before, now, before
                )


def generate_search_trials(library, random):
    with tempfile.TemporaryDirectory() as work_directory:
        searches = Searches(library, Path(work_directory))
        for method, run, flags in [
            ("MMseqs2", searches.mmseqs, MMSEQS_FAULTS),
            ("DIAMOND", searches.diamond, DIAMOND_FAULTS),
        ]:
            table = run()
            baseline = searches.evaluate_table(table)
            tables = [
                *((True, "flags", flag, run(flag)) for flag in flags),
                (True, "E-values", "divided by a million", scale_evalues(table, 1e-6)),
                (True, "E-values", "100 times too large", scale_evalues(table, 100)),
                (True, "E-values", "scaled for each query", scale_evalues_per_query(table, random)),
                *((False, "flags", flag, run(flag)) for flag in ("-e 100", "-e 10", "--threads 2")),
                (False, "shuffled rows", "all", table[random.permutation(len(table))]),
            ]
            for is_fault, family, name, changed in tables:
                yield Trial(method, is_fault, family, name, baseline, searches.evaluate_table(changed), baseline)
            yield from generate_score_trials(method, library, searches.to_matrix(table), random)


def generate_retraining_trials(library, random):
    """Five repeats on each side. The new run's models are the baseline's, or come from other seeds."""
    network = models.Network(library)

    def train_five_models():
        return [
            models.compute_cosines(network.train_model(seed)(network.inputs)) for seed in random.integers(2**32, size=5)
        ]

    first = train_five_models()
    baseline = evaluate_runs(library, first)
    for method, runs in [("the same seeds", first), ("other seeds", train_five_models())]:
        unchanged = evaluate_runs(library, runs)
        for family, name, change in changes.generate_faults(library, baseline, random):
            yield Trial(method, True, family, name, baseline, evaluate_runs(library, runs, change), unchanged)
    for family, name, before, now in changes.generate_harmless_changes(random):
        if before is changes.keep_scores:
            yield Trial("the same seeds", False, family, name, baseline, evaluate_runs(library, first, now), baseline)


KINDS = {
    "dense alignment": generate_alignment_trials,
    "embedding": generate_embedding_trials,
    "search program": generate_search_trials,
    "retrained model": generate_retraining_trials,
}
