"""Seeded libraries, scores and hit tables of any size."""

import numpy as np
import polars as pl

import pytest_foldbench as foldbench


class Workload:
    def __init__(self, size, directory, scope40_labels):
        self.size, self.directory, self.random = size, directory, np.random.default_rng(size)
        if size in (82, 1500):
            self.library = foldbench.Library.load(f"scope{size}")
        elif size == 11_211 and scope40_labels:
            self.library = foldbench.Library.load(scope40_labels)
        else:
            # About as skewed as SCOPe: a few folds of hundreds, and many of one.
            weights = 1 / (np.arange(size // 9) + 8)
            folds = self.random.choice(len(weights), size, p=weights / weights.sum())
            labels = [
                f"a.{fold}.{a}.{b}" for fold, (a, b) in zip(folds, self.random.integers(1, 4, (size, 2)), strict=True)
            ]
            self.library = foldbench.Library("synthetic", [f"d{n:06}" for n in range(size)], labels)
        self.folds = np.unique(self.library.folds, return_inverse=True)[1]
        self.labels = directory / "labels.tsv"
        self.labels.write_text(
            "".join(f"{i}\t{x}\n" for i, x in zip(self.library.ids, self.library.labels, strict=True))
        )

    def select_queries(self, query_count, labels=None):
        """The library, with only its first domains as queries."""
        library = self.library
        return foldbench.Library(library.name, library.ids, labels or library.labels, queries=library.ids[:query_count])

    def make_library_with_sequences(self, query_count=None):
        """The library with random sequences, whose lengths are about as spread as SCOPe's."""
        library = self.library
        residues = "".join(self.random.choice(list("ACDEFGHIKLMNPQRSTVWY"), self.size + 2000))
        lengths = self.random.lognormal(5, 0.6, self.size).clip(20, 1500).astype(int)
        sequences = [residues[start : start + length] for start, length in enumerate(lengths.tolist())]
        queries = library.ids[:query_count]
        return foldbench.Library(library.name, library.ids, library.labels, sequences=sequences, queries=queries)

    def write_spec(self, queries):
        """Write the result of `select_queries` as a TOML spec."""
        (self.directory / "queries.txt").write_text("\n".join(self.library.ids[:queries]))
        (self.directory / "subset.toml").write_text('labels = "labels.tsv"\nqueries = "queries.txt"\n')
        return self.directory / "subset.toml"

    def make_scores(self, queries):
        scores = self.random.standard_normal((queries, self.size), np.float32)
        scores += self.folds[:queries, None] == self.folds
        return scores

    def make_vectors(self):
        centres = self.random.standard_normal((self.folds.max() + 1, 128), np.float32)
        return self.random.standard_normal((self.size, 128), np.float32) + 0.4 * centres[self.folds]

    def iter_hit_frames(self, per_query):
        """Frames of 12 columns, grouped by query and best first, as a search program writes them."""
        ids, random = pl.Series(self.library.ids), self.random
        for queries in np.array_split(random.permutation(self.size), self.size * per_query // 2_000_000 + 1):
            targets = np.array([random.choice(self.size, per_query, replace=False) for _ in queries])
            bits = np.round(
                random.gumbel(22, 4, targets.shape) + 12 * (self.folds[targets] == self.folds[queries, None]), 1
            )
            order = np.argsort(-bits, axis=1)
            targets, bits = (np.take_along_axis(column, order, axis=1).ravel() for column in (targets, bits))
            yield pl.DataFrame(
                {
                    "query": ids.gather(np.repeat(queries, per_query)),
                    "target": ids.gather(targets),
                    "identity": np.round(random.uniform(15, 60, len(bits)), 1),
                    "length": random.integers(100, 200, len(bits)),
                    **{
                        f"count{n}": random.integers(1, bound, len(bits)) for n, bound in enumerate([90, 9, *[200] * 4])
                    },
                    "evalue": np.round(1e7 * 2**-bits, 3),
                    "bits": bits,
                }
            )

    def write_table(self, name, frames, separator="\t"):
        with open(self.directory / name, "wb") as file:
            for frame in frames:
                frame.write_csv(file, separator=separator, include_header=False)
        return self.directory / name
