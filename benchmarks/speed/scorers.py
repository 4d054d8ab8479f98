"""The scorers, through Python."""

import numpy as np

import pytest_foldbench as foldbench

from . import peers
from .timing import FOLDBENCH, Case, ProcessTimer, make_call_timer


def iter_dense_cases(workload):
    queries = min(workload.size, 130_000_000 // workload.size)
    library, scores = workload.select_queries(queries), workload.make_scores(queries)
    huge = min(10_000, workload.size * 9 // 10)
    one_fold = workload.select_queries(queries, ["a.0.1.1"] * huge + list(library.labels[huge:]))
    cases = {
        "float32": (library, lambda: scores),
        "float32, with sequences": (workload.make_library_with_sequences(queries), lambda: scores),
        "float64": (library, lambda: scores.astype(float) * 1.1),
        "int32": (library, lambda: (scores * 8 + 30).astype(np.int32)),
        "heavy ties": (library, lambda: np.round(scores * 2)),
        f"one fold of {huge:,}": (one_fold, lambda: scores),
    }
    for name, (library, make) in cases.items():
        matrix, folds = make(), np.unique(library.folds, return_inverse=True)[1]

        def make_peer_timer(loop, cells, matrix=matrix, folds=folds):
            step = max(1, matrix.size // cells)
            rows = matrix[::step]
            return make_call_timer(loop, rows, folds[: len(matrix) : step], folds, scale=len(matrix) / len(rows))

        timer = make_call_timer(foldbench.evaluate, foldbench.matrix(matrix, lower_is_better=False), library)
        peer_timers = {
            "np.sort alone": make_call_timer(peers.sort_rows, matrix),
            "rankdata": make_peer_timer(peers.run_rankdata_loop, 12_000_000),
            "argsort": make_peer_timer(peers.run_argsort_loop, 200_000_000),
            "scikit-learn": make_peer_timer(peers.run_sklearn_loop, 300_000),
        }
        yield Case(name + (f", {queries:,} queries" if queries < workload.size else ""), timer, peer_timers)
    if queries == workload.size:
        np.save(workload.directory / "scores.npy", scores)
        yield Case(
            ".npy, command line",
            ProcessTimer(FOLDBENCH, "score", workload.directory / "scores.npy", "--library", workload.labels),
        )


def iter_embedding_cases(workload):
    vectors, query_count = workload.make_vectors(), min(workload.size, 30_000_000 // workload.size)
    peer_timers = {
        "the product alone": make_call_timer(peers.multiply_in_blocks, vectors),
        "scikit-learn and argsort": make_call_timer(
            peers.run_sklearn_cosine, vectors, workload.folds, query_count, scale=workload.size / query_count
        ),
    }
    yield Case(
        "128 dimensions",
        make_call_timer(foldbench.evaluate, foldbench.embeddings(vectors), workload.library),
        peer_timers,
    )
    fold_size = workload.size // 5
    one_fold = workload.select_queries(
        workload.size, ["a.0.1.1"] * fold_size + list(workload.library.labels[fold_size:])
    )
    timer = make_call_timer(foldbench.evaluate, foldbench.embeddings(vectors, lower_is_better=False), one_fold)
    yield Case(f"one fold of {fold_size:,}", timer, {"the product alone": peer_timers["the product alone"]})
    np.save(workload.directory / "vectors.npy", vectors)
    command = FOLDBENCH, "score", "--embeddings", workload.directory / "vectors.npy", "--library"
    yield Case("command line", ProcessTimer(*command, workload.labels))
    # Long vectors and few queries, so that copies of the vectors show in the memory.
    np.save(workload.directory / "vectors.npy", long := np.tile(vectors, 10))
    for similarity in ("cosine", "euclidean"):
        process = ProcessTimer(*command, workload.write_spec(200), "--similarity", similarity)
        yield Case(f"{similarity}, 200 queries, {long.nbytes / 2**20:.0f} MB of vectors", process)


def iter_function_cases(workload):
    library = workload.select_queries(3_000_000 // workload.size)
    queries = [
        library.domains[library.positions[query.id]]
        for query in foldbench.evaluate(foldbench.pairwise(lambda q, t: 1), library).queries
    ]
    targets, pairs = library.targets, len(queries) * workload.size
    value = dict(zip(library.ids, workload.random.random(workload.size).tolist(), strict=True))
    row = np.array(list(value.values()))

    def score_pair(query, target):
        return value[query.id] * value[target.id]

    def search_targets(query, targets):
        return row * value[query.id]

    def run_double_loop():
        for query in queries:
            for target in targets:
                score_pair(query, target)

    for name, scorer, bare in [
        ("pairwise", foldbench.pairwise(score_pair, lower_is_better=False), run_double_loop),
        (
            "per_query",
            foldbench.per_query(search_targets, lower_is_better=False),
            lambda: [search_targets(q, targets) for q in queries],
        ),
    ]:
        yield Case(
            f"{name}, {pairs:,} pairs",
            make_call_timer(foldbench.evaluate, scorer, library),
            {"the bare loop": make_call_timer(bare)},
        )

    ids = workload.library.ids
    sparse = foldbench.per_query(lambda query, targets: {ids[0]: 2, ids[1]: 1}, lower_is_better=False)
    yield Case("per_query, two hits for every query", make_call_timer(foldbench.evaluate, sparse, workload.library))


def iter_worker_cases(workload):
    if workload.size != 1500:
        return

    def score_pair(query, target):
        return sum(1 for a, b in zip(query.sequence, target.sequence, strict=False) for _ in range(steps) if a == b)

    # As many steps as make the method take about 20 s on this machine.
    steps, domains = 20, workload.library.domains[:100]
    for _ in range(5):
        seconds = make_call_timer(lambda: [score_pair(query, target) for query in domains for target in domains])()
        steps = max(1, round(steps * 20 / (seconds * 1278 * 1500 / 100**2)))
    timers = (
        make_call_timer(foldbench.evaluate, foldbench.pairwise(score_pair), workload.library, workers=n)
        for n in (2, None)
    )
    yield Case("plain Python on 2 workers", next(timers), {"in-process": next(timers)})
