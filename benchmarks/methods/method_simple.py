"""Two methods that need nothing but Python."""

from functools import cache

import pytest_foldbench as foldbench


@foldbench.method
def composition():
    """The square root of each residue's frequency, compared by distance."""

    def embed_domains(domains):
        return [[(d.sequence.count(r) / len(d.sequence)) ** 0.5 for r in "ACDEFGHIKLMNPQRSTVWY"] for d in domains]

    return foldbench.embeddings(embed_domains, similarity="euclidean")


@cache
def list_triplets(sequence):
    return {sequence[i : i + 3] for i in range(len(sequence) - 2)}


@foldbench.method
def shared_triplets():
    """The Jaccard index of the two sets of three-residue words."""

    def score_pair(query, target):
        first, second = list_triplets(query.sequence), list_triplets(target.sequence)
        shared = len(first & second)
        return shared / (len(first) + len(second) - shared)

    return foldbench.pairwise(score_pair, symmetric=True)
