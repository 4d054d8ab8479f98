"""Measure how often the 95% interval covers the true change, by a simulation on real scores.

python -m benchmarks.interval_coverage

The folds of scope1500 are the population, so the true change between two methods is known. Each trial draws a
library of folds from it and asks for the interval: by folds, as the gate does, and by single queries.
"""

import numpy as np
import parasail
from tabulate import tabulate

import pytest_foldbench as foldbench
from pytest_foldbench.gate.statistics import compute_change_intervals

from .methods.method_alignments import align_all_pairs

TRIALS = 1000

library = foldbench.Library.load("scope1500")
sequences = [domain.sequence for domain in library]
before, now = (
    foldbench.evaluate(foldbench.matrix(align_all_pairs(sequences, matrix, 11, 1)), library).columns
    for matrix in (parasail.blosum62, parasail.pam30)
)
members = [np.flatnonzero(before["fold"] == fold) for fold in np.unique(before["fold"])]
random, rows = np.random.default_rng(0), []
for measure in ("adjusted_rank", "top_correct", "sensitivity"):
    old, new = before[measure].astype(float), now[measure].astype(float)
    truth = (new - old).mean()
    for folds in (len(members), 60, 7):
        covered = []
        for _ in range(TRIALS):
            drawn = [members[fold] for fold in random.integers(len(members), size=folds)]
            queries = np.concatenate(drawn)
            by_fold = np.repeat(np.arange(folds), list(map(len, drawn)))
            bounds = [
                compute_change_intervals(old[queries], new[queries], unit, np.ones(len(queries)))[0]
                for unit in (by_fold, np.arange(len(queries)))
            ]
            covered.append([low <= truth <= high for low, high in bounds])
        rows.append([measure, folds, *(f"{rate:.1%}" for rate in np.mean(covered, axis=0))])
print(tabulate(rows, ["measure", "folds", "resampling folds", "resampling queries"], tablefmt="github"))
