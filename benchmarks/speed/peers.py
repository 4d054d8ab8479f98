"""What people use instead. Each computes one measure, where foldbench computes them all.

As a script: python peers.py pytrec_eval|ranx LABELS TABLE
"""

import sys
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor

import numpy as np


def _compute_adjusted_rank(ranks, relatives):
    count = np.count_nonzero(relatives)
    return ranks[relatives].mean() / ((count + 1) / 2) if count else np.nan


def run_rankdata_loop(scores, query_folds, folds):
    from scipy.stats import rankdata

    return [
        _compute_adjusted_rank(rankdata(-row), folds == fold) for row, fold in zip(scores, query_folds, strict=True)
    ]


def run_argsort_loop(scores, query_folds, folds):
    """It breaks ties arbitrarily, so its ranks are wrong where scores tie."""
    ranks = np.arange(len(folds), 0, -1)
    return [
        _compute_adjusted_rank(ranks, folds[np.argsort(row)] == fold)
        for row, fold in zip(scores, query_folds, strict=True)
    ]


def run_sklearn_loop(scores, query_folds, folds):
    from sklearn.metrics import roc_auc_score

    return [roc_auc_score(folds == fold, row) for row, fold in zip(scores, query_folds, strict=True)]


def run_sklearn_cosine(vectors, folds, queries):
    from sklearn.metrics.pairwise import cosine_similarity

    return run_argsort_loop(cosine_similarity(vectors[:queries], vectors), folds[:queries], folds)


def multiply_in_blocks(vectors, rows=512):
    """The lower bound for embeddings: the products alone, on all cores, into one reused buffer."""
    out = np.empty((min(rows, len(vectors)), len(vectors)), vectors.dtype)
    for top in range(0, len(vectors), rows):
        block = vectors[top : top + rows]
        np.matmul(block, vectors.T, out=out[: len(block)])


def sort_rows(scores, row_count=64):
    """The lower bound for matrices: `np.sort` of the rows alone, on two threads."""
    with ThreadPoolExecutor(2) as pool:
        for _ in pool.map(lambda top: np.sort(scores[top : top + row_count]).shape, range(0, len(scores), row_count)):
            pass


def _read_run(labels, table):
    members, run = defaultdict(dict), defaultdict(dict)
    with open(labels) as lines:
        for id, label in map(str.split, lines):
            members[tuple(label.split(".")[:2])][id] = 1
    with open(table) as lines:
        for cells in map(str.split, lines):
            run[cells[0]][cells[1]] = float(cells[11])
    return {id: fold for fold in members.values() for id in fold}, run


if __name__ == "__main__":
    relevant, run = _read_run(*sys.argv[2:])
    if sys.argv[1] == "pytrec_eval":
        import pytrec_eval

        print(len(pytrec_eval.RelevanceEvaluator(relevant, {"recip_rank"}).evaluate(run)))
    else:
        import warnings

        import ranx

        warnings.simplefilter("ignore")
        print(ranx.evaluate(ranx.Qrels(relevant), ranx.Run(run), "mrr"))
