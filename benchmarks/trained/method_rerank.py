"""Retrieval with a binary faiss index, alone and with its candidates reranked by the full vectors."""

import faiss
import numpy as np
from features import compute_features

import pytest_foldbench as foldbench

LIBRARY = foldbench.Library.load("scope1500")
BIT_COUNT = 128
CANDIDATE_COUNT = 100


def embed_library():
    """Return standardised vectors of unit length, of shape (domains, dimensions), in library order."""
    vectors = compute_features(LIBRARY)
    vectors = (vectors - vectors.mean(axis=0)) / vectors.std(axis=0)
    return vectors / np.linalg.norm(vectors, axis=1, keepdims=True)


def retrieve_candidates(vectors):
    """Return Hamming distances and indices, both of shape (domains, CANDIDATE_COUNT)."""
    hyperplanes = np.random.default_rng(0).normal(size=(vectors.shape[1], BIT_COUNT))
    codes = np.packbits(vectors @ hyperplanes > 0, axis=1)
    index = faiss.IndexBinaryFlat(BIT_COUNT)
    index.add(codes)
    return index.search(codes, CANDIDATE_COUNT)


@foldbench.method(libraries=[LIBRARY])
def retrieval():
    distances, indices = retrieve_candidates(embed_library())
    return foldbench.neighbors(indices, distances, lower_is_better=True)


@foldbench.method(libraries=[LIBRARY])
def reranked():
    vectors = embed_library()
    _, indices = retrieve_candidates(vectors)
    # Any expensive score of a pair, such as an alignment, can replace this cosine.
    return foldbench.neighbors(indices, np.einsum("qd,qkd->qk", vectors, vectors[indices]), lower_is_better=False)
