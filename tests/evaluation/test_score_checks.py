"""Scores that run against their assumed direction raise, and no others do."""

import numpy as np
import pytest

import pytest_foldbench as foldbench
from pytest_foldbench import FoldbenchError, Library
from pytest_foldbench.scorers.base import Scorer

from support import HITS, get_shared_path, make_tiny_library

SCOPE82 = Library.load("scope82")
SAME_FOLD = SCOPE82.folds[:, None] == SCOPE82.folds
# Six folds, each of two superfamilies with three domains.
NESTED = make_tiny_library({f"d{n}": f"a.{n // 6}.{n // 3}.1" for n in range(36)})


class InferredDirection(Scorer):
    """A scorer whose direction was inferred, as from a column's name."""

    def __init__(self, scorer, **fields):
        self.scorer, self.fields = scorer, {"direction_reason": "its column is named evalue", **fields}

    def create_source(self, request):
        source = self.scorer.create_source(request)
        source.checks = source.checks._replace(**self.fields)
        return source


def raises_direction_error(scorer, library=SCOPE82):
    try:
        foldbench.evaluate(scorer, library)
    except FoldbenchError as error:
        assert "direction" in str(error)
        return True
    return False


def draw_noise(seed):
    """Symmetric, with an SD of 1."""
    scores = np.random.default_rng(seed).normal(size=SAME_FOLD.shape)
    return (scores + scores.T) / 2**0.5


def count_direction_errors(scores, draws):
    return sum(raises_direction_error(foldbench.matrix(scores(seed))) for seed in range(draws))


def fill_diagonal(scores, value):
    np.fill_diagonal(scores, value)
    return scores


def test_a_reversed_weak_method_raises_direction_error_on_a_small_library():
    # A shift of 0.85 SD is an AUC of 0.73.
    assert count_direction_errors(lambda seed: -draw_noise(seed) - 0.85 * SAME_FOLD, 40) >= 36


def test_self_hits_reveal_a_weaker_reversed_method():
    # A shift of 0.5 SD is an AUC of 0.64.
    assert count_direction_errors(lambda seed: fill_diagonal(9 - draw_noise(seed) - 0.5 * SAME_FOLD, 0), 40) >= 34


def test_a_distance_between_lengths_raises_direction_error():
    assert raises_direction_error(foldbench.matrix(abs(SCOPE82.lengths[:, None] - SCOPE82.lengths)))


@pytest.mark.parametrize(
    "scores",
    [
        draw_noise,
        lambda seed: draw_noise(seed) > 1,
        lambda seed: draw_noise(seed) + 0.3 * SAME_FOLD,
        lambda seed: fill_diagonal(9 + draw_noise(seed) + 0.3 * SAME_FOLD, 0),
        lambda seed: np.where(draw_noise(seed) > 1, draw_noise(seed), -np.inf),
    ],
    ids=["random", "two values", "weak", "weak with an empty diagonal", "sparse"],
)
def test_random_and_weak_methods_pass(scores):
    assert count_direction_errors(scores, 40) == 0


@pytest.mark.parametrize(
    "scores", [np.ones((82, 82)), 1 - np.eye(82), np.tile(SCOPE82.lengths, (82, 1)), -np.tile(SCOPE82.lengths, (82, 1))]
)
def test_scores_that_ignore_the_query_pass(scores):
    assert not raises_direction_error(foldbench.matrix(scores))


@pytest.mark.parametrize("rows", [HITS, [("a1", "b1", 9), ("a1", "a2", 5), ("b1", "c1", 7), ("b1", "b2", 3)]])
def test_a_few_handwritten_rows_pass(rows):
    assert not raises_direction_error(
        InferredDirection(foldbench.hits(rows, lower_is_better=False)), make_tiny_library()
    )


@pytest.mark.parametrize("is_distance", [True, False])
@pytest.mark.parametrize(
    "is_reported",
    [lambda q, t: q // 3 == t // 3, lambda q, t: q // 6 == t // 6 and q != t],
    ids=["self hits", "levels"],
)
def test_a_table_without_wrong_targets_is_checked(is_reported, is_distance):
    pairs = [(q, t) for q in range(36) for t in range(36) if is_reported(q, t)]
    rows = [(f"d{q}", f"d{t}", (q != t) + (q // 3 != t // 3) + (q + t) / 100) for q, t in pairs]
    assert (
        raises_direction_error(InferredDirection(foldbench.hits(rows, lower_is_better=not is_distance)), NESTED)
        == is_distance
    )


@pytest.mark.parametrize("lower_is_better", [True, False])
@pytest.mark.parametrize(
    ("case", "table", "library", "column"),
    [
        ("tm-in-evalue", "three.m8", "lib.toml", 3),
        ("foldseek-modes", "tm-align-no-self.m8.gz", "labels.tsv", 11),
        ("foldseek-modes", "lol-align-no-self.m8.gz", "labels.tsv", 11),
    ],
)
def test_similarities_in_the_evalue_column_raise(case, table, library, column, lower_is_better):
    path = get_shared_path(f"cases/{case}")
    scorer = InferredDirection(foldbench.hits(path / table, score=column, lower_is_better=lower_is_better))
    assert raises_direction_error(scorer, path / library) == lower_is_better


def test_error_names_the_reason_and_the_options():
    scorer = InferredDirection(
        foldbench.matrix(SAME_FOLD * 1.0, SCOPE82.ids, lower_is_better=True), direction_hint="for TM-scores, do so"
    )
    with pytest.raises(FoldbenchError) as raised:
        foldbench.evaluate(scorer, SCOPE82)
    assert str(raised.value) == (
        "the direction of the scores looks reversed. Lower was taken as better, since its column is named evalue, "
        "but then same-fold targets rank below the rest (mean AUC 0.00). If higher is better, set "
        "lower_is_better=False (--higher-is-better); for TM-scores, do so. "
        "If lower really is better, set lower_is_better=True (--lower-is-better)"
    )


def test_a_stated_direction_is_not_checked():
    assert not raises_direction_error(foldbench.matrix(-1.0 * SAME_FOLD, lower_is_better=False))


@pytest.mark.parametrize("protocol", ["fold", "remote-fold"])
def test_row_order_is_checked_on_the_fold_ranking(protocol):
    # Only superfamilies score well, so the method is at chance under `remote-fold`.
    superfamilies = SCOPE82.group_codes[1]
    scores = draw_noise(0) + 9 * (superfamilies[:, None] == superfamilies)
    order = np.random.default_rng(0).permutation(82)
    assert foldbench.evaluate(foldbench.matrix(scores), SCOPE82, protocol).notes == []
    [note] = foldbench.evaluate(foldbench.matrix(scores[np.ix_(order, order)]), SCOPE82, protocol).notes
    assert "`ids`" in note


WITH_DECOYS = SCOPE82.with_decoys()


def build_hit_rows(is_reported):
    return [(SCOPE82.ids[q], SCOPE82.ids[t], 1 + SAME_FOLD[q, t]) for q, t in np.argwhere(is_reported)]


@pytest.mark.parametrize("protocol", ["decoy", "fold"])
@pytest.mark.parametrize(
    "scorer",
    [
        foldbench.hits(build_hit_rows(SAME_FOLD | (draw_noise(0) > 1.5)), lower_is_better=False),
        foldbench.neighbors(np.argsort(-draw_noise(0) - 9 * SAME_FOLD)[:, :10], np.tile(-np.arange(10), (82, 1))),
        foldbench.matrix(np.c_[SAME_FOLD, np.full((82, 82), -np.inf)]),
    ],
    ids=["hits", "neighbors", "matrix"],
)
def test_a_search_without_the_decoys_raises(scorer, protocol):
    with pytest.raises(FoldbenchError, match=r"no decoy.*foldbench library export"):
        foldbench.evaluate(scorer, WITH_DECOYS, protocol)


@pytest.mark.parametrize(
    ("rows", "library"),
    [
        (build_hit_rows(SAME_FOLD), WITH_DECOYS),
        (build_hit_rows(SAME_FOLD | (draw_noise(0) > 2.7)), WITH_DECOYS),
        (
            build_hit_rows(SAME_FOLD | (SCOPE82.folds == max(SCOPE82.folds, key=list(SCOPE82.folds).count))[:, None]),
            WITH_DECOYS,
        ),
        (build_hit_rows(SAME_FOLD | (draw_noise(0) > 1.5)), SCOPE82.with_decoys(count=1)),
        ([*build_hit_rows(draw_noise(0) > -9), *((id, "decoy1", 0) for id in SCOPE82.ids)], WITH_DECOYS),
    ],
    ids=["no wrong hit", "few wrong hits", "wrong hits of one fold", "one decoy in the library", "a reported decoy"],
)
def test_a_plausible_number_of_decoy_hits_passes(rows, library):
    result = foldbench.evaluate(foldbench.hits(rows, lower_is_better=False), library, "decoy")
    assert result.metrics["adjusted_rank"] == 1
