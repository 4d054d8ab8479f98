"""What batches by length and the cache save with ESM-2: `python -m benchmarks.speed.esm_cache [LIBRARY]`.

It takes CPU time on one thread, so that other work on the machine hardly matters. Loading the model is left out.
"""

import sys
import tempfile
import time

import torch
from tabulate import tabulate

import pytest_foldbench as foldbench

from benchmarks.trained.method_esm import MODEL, load_esm

BATCH_SIZE = 32


def main(name="scope1500"):
    torch.set_num_threads(1)
    library, embed, rows = foldbench.Library.load(name), load_esm(), []
    embed(library.domains[:2])  # the first call sets torch up

    def make_unsorted_scorer():
        """The library as it comes, which for the named libraries is in no order of length."""
        batches = (library.domains[start : start + BATCH_SIZE] for start in range(0, len(library), BATCH_SIZE))
        return foldbench.embeddings([residues.mean(dim=0) for batch in batches for residues in embed(batch)])

    with tempfile.TemporaryDirectory() as directory:

        def make_cached_scorer():
            return foldbench.embeddings(embed, pool="mean", batch_size=BATCH_SIZE, cache=directory, key=MODEL)

        for case, scorer in [
            ("unsorted batches", make_unsorted_scorer),
            ("cold cache", make_cached_scorer),
            ("warm cache", make_cached_scorer),
        ]:
            start = time.process_time()
            metrics = foldbench.evaluate(scorer(), library).metrics
            seconds = time.process_time() - start
            speed = (rows[0][1] if rows else seconds) / seconds
            rows.append([case, seconds, speed, metrics["adjusted_rank"], metrics["top_hits"]])
    print(tabulate(rows, ["", "CPU seconds", "times as fast", "adjusted rank", "T"], floatfmt=".2f"))


if __name__ == "__main__":
    main(*sys.argv[1:])
