"""Results with known measures, for the tests of the gate."""

from functools import cache

import numpy as np

import pytest_foldbench as foldbench
from pytest_foldbench.core.metrics import BUILT_IN_METRICS
from pytest_foldbench.gate.assessment import assess_result
from pytest_foldbench.gate.decision import Facts, Policy, decide_outcome
from pytest_foldbench.gate.outcome import Entry

HEADLINE_OFF = dict.fromkeys(["adjusted_rank", "top_hits", "sensitivity"], "off")

PAIRS = foldbench.Library("pairs", range(2000), [f"a.{n // 2}.1.1" for n in range(2000)])


@cache
def evaluate_graded(degraded):
    """Perfect on scope82, but for the first queries, which are left at chance."""
    library = foldbench.Library.load("scope82")
    same = (library.folds[:, None] == library.folds).astype(float)
    same[np.flatnonzero(same.sum(axis=1) > 1)[:degraded]] = 0
    return foldbench.evaluate(foldbench.matrix(same), library)


@cache
def evaluate_pairs(missed=(), unanswered=(), evalue=lambda query, is_relative: 1e-9 if is_relative else 5):
    """2,000 queries with one relative and one wrong hit each. The `missed` queries have the wrong hit on top."""
    rows = [
        (query, target, evalue(query, is_relative), 50 + (is_relative != (query in missed)))
        for query in range(2000)
        if query not in unanswered
        for target, is_relative in [(query ^ 1, True), ((query + 2) % 2000, False)]
    ]
    return foldbench.evaluate(foldbench.hits(rows, columns="query,target,evalue,bits", lower_is_better=False), PAIRS)


def evaluate_ranks(ahead, top=None, unreported=()):
    """2,000 queries with one relative each. `ahead` says how many wrong targets outrank it, if any do."""
    rows = [(query, query ^ 1, 1) for query in range(2000) if query not in unreported]
    rows += [(query, (query + 2 * n) % 2000, 2) for query, count in ahead.items() for n in range(1, count + 1)]
    rows += [(query, target, 3) for query, target in (top or {}).items()]
    return foldbench.evaluate(foldbench.hits(rows, lower_is_better=False), PAIRS)


def outrank_queries(count, queries, first=0):
    return dict.fromkeys(range(first, first + queries), count)


# These keep the mean adjusted rank so high that its own tolerance stays out of the way.
WEAK_QUERIES = outrank_queries(900, 20, first=1000)


def run_gate(baseline, result, tolerances=None, limits=None):
    """Return the outcome that `foldbench compare` would give."""
    assessment = assess_result(baseline, result, BUILT_IN_METRICS, tolerances=tolerances, limits=limits)
    entry = Entry("method", result.library, result.protocol, result=result)
    return decide_outcome(Facts(entry, assessment=assessment), Policy(BUILT_IN_METRICS))
