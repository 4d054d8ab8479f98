"""The inputs of retrieval methods: nearest neighbours, sparse matrices, binary vectors and exact ties."""

from fractions import Fraction

import numpy as np
import pytest
import scipy.sparse

from pytest_foldbench import FoldbenchError, Library, embeddings, evaluate, matrix, neighbors

IDS = [f"p{index}" for index in range(60)]
LABELS = [f"fold{index // 4}" for index in range(60)]
LIBRARY = Library("toy", IDS, LABELS)
GENERATOR = np.random.default_rng(0)
VECTORS = (GENERATOR.normal(size=(15, 24)).repeat(4, axis=0) + GENERATOR.normal(size=(60, 24))).astype("float32")
BITS = VECTORS > 0
ORDER = GENERATOR.permutation(60)
SHUFFLED_IDS = [IDS[index] for index in ORDER]
PRODUCTS = VECTORS @ VECTORS.T
INDICES = np.argsort(-PRODUCTS, axis=1)[:, :5]
SCORES = np.take_along_axis(PRODUCTS, INDICES, axis=1)


def get_ranks(scorer, library=LIBRARY):
    result = evaluate(scorer, library)
    return [(query.id, query.adjusted_rank, query.first_rank, query.sensitivity, query.auc) for query in result.queries]


def make_dense_scorer(indices, scores, **options):
    """The literal definition: a full matrix with None for each pair that isn't a neighbour."""
    cells = np.full((60, 60), None)
    for (row, column), index in np.ndenumerate(indices):
        if index != -1:
            cells[row, index] = float(scores[row, column])
    return matrix(cells, **options)


@pytest.mark.parametrize("metric", ["METRIC_L2", "METRIC_INNER_PRODUCT"])
def test_a_faiss_result_equals_the_dense_matrix(metric, tmp_path):
    faiss = pytest.importorskip("faiss")
    index = faiss.index_factory(24, "IVF6,Flat", getattr(faiss, metric))
    index.train(VECTORS[ORDER])
    index.add(VECTORS[ORDER])
    scores, indices = index.search(VECTORS[ORDER], 20)
    assert (indices == -1).any()
    expected = get_ranks(make_dense_scorer(indices, scores, ids=SHUFFLED_IDS, lower_is_better=metric == "METRIC_L2"))
    assert get_ranks(neighbors(indices, scores, SHUFFLED_IDS)) == expected

    np.save(tmp_path / "indices.npy", indices)
    np.save(tmp_path / "scores.npy", scores)
    assert get_ranks(neighbors(tmp_path / "indices.npy", tmp_path / "scores.npy", SHUFFLED_IDS)) == expected
    with pytest.raises(FoldbenchError, match=r"indices\.npy has no ids"):
        get_ranks(neighbors(tmp_path / "indices.npy", tmp_path / "scores.npy"))


def test_indices_refer_to_the_targets_and_rows_to_the_queries():
    library = Library("split", IDS, LABELS, queries=IDS[::2], targets=IDS[1::2])
    products = PRODUCTS[::2, 1::2]
    indices = np.argsort(-products, axis=1)
    scores = np.take_along_axis(products, indices, axis=1)
    expected = get_ranks(matrix(PRODUCTS), library)
    assert get_ranks(neighbors(indices, scores), library) == expected
    assert get_ranks(neighbors(indices[::-1], scores[::-1], IDS[1::2], IDS[::2][::-1]), library) == expected


def test_neighbours_outside_the_library_are_ignored():
    library = Library("subset", IDS[:40], LABELS[:40])
    expected = get_ranks(make_dense_scorer(INDICES, SCORES, ids=IDS), library)
    assert get_ranks(neighbors(INDICES, SCORES, IDS), library) == expected


@pytest.mark.parametrize(
    ("indices", "scores", "message"),
    [
        (INDICES + 1, SCORES, "the value 60, outside the range from -1 to 59.*1-based, subtract 1"),
        (INDICES + 9, SCORES, r"to 59\. Give the ids"),
        (np.array(IDS)[INDICES], SCORES, "indices holds strings.*index in `ids`"),
        (np.array(IDS, object)[INDICES], SCORES, "indices holds strings.*index in `ids`"),
        (INDICES - 2, SCORES, "the value -2"),
        (INDICES, SCORES[:, :4], r"shape \(60, 5\), and scores \(60, 4\)"),
        (INDICES[:50], SCORES[:50], "50 rows, not 60.*`query_ids`"),
        (SCORES, INDICES, "Pass the indices first"),
        (INDICES // 4, SCORES, "repeated index"),
        (INDICES, SCORES * np.nan, "NaN"),
        (INDICES[:, ::-1], SCORES[:, ::-1], "the scores ascend in every row"),
    ],
)
def test_invalid_neighbours_are_refused(indices, scores, message):
    with pytest.raises(FoldbenchError, match=message):
        evaluate(neighbors(indices, scores), LIBRARY)


@pytest.mark.parametrize("sparse_type", [scipy.sparse.coo_array, scipy.sparse.csr_matrix, scipy.sparse.csc_array])
def test_an_absent_cell_of_a_sparse_matrix_is_no_hit_and_a_stored_zero_is_a_hit(sparse_type, tmp_path):
    distances = np.rint(SCORES[:, 1:2] - SCORES).clip(0).astype("uint8")
    is_kept = np.arange(5) < np.arange(60)[:, None] % 6
    sparse = sparse_type((distances[is_kept], (is_kept.nonzero()[0], INDICES[is_kept])), shape=(60, 60))
    scipy.sparse.save_npz(tmp_path / "sparse.npz", sparse)
    expected = get_ranks(make_dense_scorer(np.where(is_kept, INDICES, -1), distances, lower_is_better=True))
    assert get_ranks(matrix(sparse, lower_is_better=True)) == expected
    assert get_ranks(matrix(tmp_path / "sparse.npz", "library", lower_is_better=True)) == expected


def build_knn_graph(indices, values):
    rows = np.arange(60).repeat(indices.shape[1])
    return scipy.sparse.csr_array((values.ravel(), (rows, indices.ravel())), shape=(60, 60))


# Each query's neighbours are two domains of other folds, so the labels don't indicate a direction.
UNRELATED_INDICES = (np.arange(60)[:, None] + [4, 8]) % 60
UNSORTED_SCORES = np.random.default_rng(1).uniform(1, 2, (60, 2))


@pytest.mark.parametrize(
    "create_scorer", [neighbors, lambda indices, scores, **options: matrix(build_knn_graph(indices, scores), **options)]
)
def test_sparse_scores_without_evidence_require_a_direction(create_scorer):
    with pytest.raises(FoldbenchError, match=r"direction.*lower_is_better=True.*lower_is_better=False"):
        get_ranks(create_scorer(UNRELATED_INDICES, UNSORTED_SCORES))
    expected = get_ranks(make_dense_scorer(UNRELATED_INDICES, UNSORTED_SCORES, lower_is_better=True))
    assert get_ranks(create_scorer(UNRELATED_INDICES, UNSORTED_SCORES, lower_is_better=True)) == expected


@pytest.mark.parametrize(
    ("indices", "scores"),
    [
        (INDICES[:, 1:], SCORES[:, 1:]),
        (np.c_[UNRELATED_INDICES, np.arange(60)], np.c_[UNSORTED_SCORES, np.full(60, 3)]),
        (UNRELATED_INDICES, np.ones((60, 2))),
    ],
    ids=["relatives score higher", "self hits score highest", "constant scores"],
)
def test_a_sparse_matrix_with_evidence_requires_no_direction(indices, scores):
    expected = get_ranks(make_dense_scorer(indices, scores, lower_is_better=False))
    assert get_ranks(matrix(build_knn_graph(indices, scores))) == expected


def test_descending_neighbours_require_no_direction():
    scores = -np.sort(-UNSORTED_SCORES)
    expected = get_ranks(make_dense_scorer(UNRELATED_INDICES, scores, lower_is_better=False))
    assert get_ranks(neighbors(UNRELATED_INDICES, scores)) == expected


def test_a_triangular_sparse_matrix_is_refused():
    with pytest.raises(FoldbenchError, match="one triangle only"):
        evaluate(matrix(scipy.sparse.csr_array(np.triu(PRODUCTS))), LIBRARY)


@pytest.mark.parametrize("convert", [np.asarray, scipy.sparse.csr_array])
def test_a_negative_evalue_is_refused(convert):
    with pytest.raises(FoldbenchError, match="negative values, so they are not E-values"):
        evaluate(matrix(convert(-PRODUCTS), evalues=True), LIBRARY)


def test_an_absent_cell_of_sparse_vectors_is_zero():
    assert get_ranks(embeddings(scipy.sparse.csr_array(VECTORS * BITS))) == get_ranks(embeddings(VECTORS * BITS))


PACKED = np.packbits(BITS, axis=1)
BINARY_SOURCES = {
    "bool": BITS,
    "0 and 1": BITS.astype("uint8"),
    "signs": np.where(BITS, 1, -1).astype("int8"),
    "packed uint8": PACKED,
    "packed int8": (PACKED.astype(int) - 128).astype("int8"),
    "packed by id": dict(zip(IDS, PACKED, strict=True)),
    "packed by a function": lambda domains: PACKED[[IDS.index(domain.id) for domain in domains]],
}


@pytest.mark.parametrize("name", BINARY_SOURCES)
def test_hamming_counts_the_differing_bits(name):
    expected = evaluate(matrix((BITS[:, None] != BITS).sum(axis=2), lower_is_better=True), LIBRARY)
    assert evaluate(embeddings(BINARY_SOURCES[name], similarity="hamming"), LIBRARY).queries == expected.queries


@pytest.mark.parametrize("vectors", [VECTORS, PACKED.astype(int), np.rint(VECTORS).clip(-1, 1).astype("int8")])
def test_hamming_refuses_vectors_that_are_not_binary(vectors):
    with pytest.raises(FoldbenchError, match="needs binary vectors"):
        evaluate(embeddings(vectors, similarity="hamming"), LIBRARY)


def test_bytes_that_could_be_sparse_packed_bits_get_a_note():
    sparse = np.packbits(VECTORS > 2, axis=1) | 1
    assert 'similarity="hamming"' in evaluate(embeddings(sparse), LIBRARY).notes[0]


@pytest.mark.parametrize("similarity", ["cosine", "dot", "euclidean"])
@pytest.mark.parametrize("scale", [1, np.float32(24**-0.5)])
def test_sign_vectors_tie_exactly(similarity, scale):
    signs = np.where(BITS, 1, -1).astype("float32")
    expected = get_ranks(matrix(signs @ signs.T))
    assert get_ranks(embeddings(signs * scale, similarity=similarity)) == expected
    assert get_ranks(embeddings(signs[:, ::-1] * scale, similarity=similarity)) == expected


def test_the_cosine_of_integer_vectors_equals_rational_arithmetic():
    vectors = np.rint(VECTORS[:, :6]).astype(int) * GENERATOR.integers(1, 8, (60, 1))
    products = (vectors @ vectors.T).tolist()
    signed_squares = [
        [float(Fraction(product * abs(product), products[i][i] * products[j][j])) for j, product in enumerate(row)]
        for i, row in enumerate(products)
    ]
    assert get_ranks(embeddings(vectors)) == get_ranks(matrix(signed_squares))


def test_hamming_reads_vectors_of_minus_one_and_zero():
    distances = (BITS[:, None] != BITS).sum(axis=2)
    expected = get_ranks(matrix(distances, lower_is_better=True))
    assert get_ranks(embeddings(BITS - 1, similarity="hamming")) == expected


@pytest.mark.parametrize("offset, dtype", [(0, np.uint8), (-128, np.int8)])
def test_packed_bits_under_cosine_are_an_error_and_quantised_vectors_are_not(offset, dtype):
    packed = (np.packbits(BITS, axis=1).astype(int) + offset).astype(dtype)
    with pytest.raises(FoldbenchError, match='similarity="hamming"'):
        evaluate(embeddings(packed), LIBRARY)
    quantised = (255 * (VECTORS - VECTORS.min()) / np.ptp(VECTORS)).round() + offset
    assert get_ranks(embeddings(quantised.astype(dtype))) == get_ranks(embeddings(quantised))
