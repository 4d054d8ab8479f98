"""The spot check raises, with the likely cause, for output that isn't reproducible, and tolerates rounding."""

import zlib
from dataclasses import replace

import numpy as np
import pytest

from pytest_foldbench import FoldbenchError, Library, embeddings, evaluate, pairwise, per_query
from pytest_foldbench.scorers.base import Scorer

SMALL, LARGE = Library.load("scope82"), Library.load("scope1500")
# A toy model: a vector for each residue, with a part in common, as a language model's have.
RESIDUES = np.random.default_rng(0).normal(size=(128, 64)) + 0.3


def embed_residues(domain):
    return RESIDUES[np.frombuffer(domain.sequence.encode(), np.uint8)]


def embed_by_mean(domains):
    return np.array([embed_residues(domain).mean(axis=0) for domain in domains])


def make_padded_embedder(padding):
    def embed_domains(domains):
        longest = max(len(domain.sequence) for domain in domains)
        return [(embed_residues(d).sum(axis=0) + (longest - len(d.sequence)) * padding) / longest for d in domains]

    return embed_domains


def make_dropout_embedder(seed):
    generator = np.random.default_rng(seed)
    return lambda domains: [(r * (generator.random(r.shape) > 0.1)).mean(axis=0) for r in map(embed_residues, domains)]


def hash_pair(query, target, salt=""):
    """Return a symmetric pseudo-random number, uniform in (0, 1]."""
    return (zlib.crc32(salt.join(sorted([query.id, target.id])).encode()) + 1) / 2**32


def compute_bit_score(query, target):
    return 20 - 4 * np.log(hash_pair(query, target)) + (200 if hash_pair(query, target, "strong") < 0.03 else 0)


SCALES = {
    "bits": (compute_bit_score, {"lower_is_better": False}),
    "tiny": (lambda q, t: 1e-30 * compute_bit_score(q, t), {"lower_is_better": False}),
    "evalues": (lambda q, t: 2 ** (26 - compute_bit_score(q, t)), {"evalues": True}),
    "unstated evalues": (lambda q, t: 2 ** (26 - compute_bit_score(q, t)), {"lower_is_better": True}),
    "sparse": (lambda q, t: score if (score := compute_bit_score(q, t)) > 30 else None, {"lower_is_better": False}),
}
KINDS = {
    "pairwise": pairwise,
    "symmetric": lambda function, **options: pairwise(function, symmetric=True, **options),
    "per_query": lambda function, **options: per_query(lambda q, ts: [function(q, t) for t in ts], **options),
    "by id": lambda function, **options: per_query(
        lambda q, ts: {t.id: score for t in ts if (score := function(q, t)) is not None}, **options
    ),
}


class ScorerWithRequest(Scorer):
    """A scorer under another request, such as that of a method with `repeats=`."""

    def __init__(self, scorer, **changes):
        self.scorer, self.changes = scorer, changes

    def create_source(self, request):
        return self.scorer.create_source(replace(request, **self.changes))


def make_changing_scorer(kind, before, after, **options):
    """The run gets one function and the check another, as when a setting doesn't reach the workers."""
    functions = [before]

    class Changing(Scorer):
        def create_source(self, request):
            source = KINDS[kind](lambda q, t: functions[-1](q, t), **options).create_source(
                replace(request, is_remote=True)
            )
            check = source.checks.spot_check
            changed_check = check._replace(verify=lambda rows: functions.append(after) or check.verify(rows))
            source.checks = source.checks._replace(spot_check=changed_check)
            return source

    return Changing()


@pytest.mark.parametrize("similarity", ["cosine", "dot", "euclidean"])
def test_pooling_over_the_padding_is_an_error(similarity):
    with pytest.raises(FoldbenchError, match=r"alone and in its batch\. The likely cause is padding"):
        evaluate(embeddings(make_padded_embedder(RESIDUES[0]), similarity=similarity), SMALL)


def test_padding_that_only_scales_a_vector_changes_no_cosine():
    assert (
        evaluate(embeddings(make_padded_embedder(0)), SMALL).metrics
        == evaluate(embeddings(embed_by_mean), SMALL).metrics
    )


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_batch_statistics_are_an_error():
    with pytest.raises(FoldbenchError, match="batch statistics"):
        evaluate(embeddings(lambda domains: embed_by_mean(domains) / embed_by_mean(domains).std(axis=0)), SMALL)


@pytest.mark.parametrize("seed", range(5))
def test_dropout_is_an_error(seed):
    with pytest.raises(FoldbenchError, match=r"randomness, such as dropout.*repeats="):
        evaluate(embeddings(make_dropout_embedder(seed)), SMALL)


def test_the_queries_own_function_is_checked_too():
    with pytest.raises(FoldbenchError, match="randomness"):
        evaluate(embeddings(embed_by_mean(SMALL), query_source=make_dropout_embedder(0)), SMALL)


@pytest.mark.parametrize("similarity", ["cosine", "dot", "euclidean"])
@pytest.mark.parametrize("common", [0, 30])
def test_rounding_of_vectors_passes(similarity, common):
    generator = np.random.default_rng(0)

    def embed_domains(domains):
        return ((embed_by_mean(domains) + common) * generator.normal(1, 4e-3, (len(domains), 64))).astype("float16")

    assert evaluate(embeddings(embed_domains, similarity=similarity, lower_is_better=False), LARGE).metrics["queries"]


def test_a_function_that_squeezes_a_batch_of_one_passes():
    assert evaluate(embeddings(lambda domains: embed_by_mean(domains).squeeze()), SMALL).metrics["queries"] == 27


def test_a_function_that_fails_alone_gets_a_note_on_the_check():
    with pytest.raises(ZeroDivisionError) as raised:
        evaluate(embeddings(lambda domains: embed_by_mean(domains) * (1 / (len(domains) - 1))), SMALL)
    assert "spot_check=False" in raised.value.__notes__[-1]


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("scale", SCALES)
def test_random_scores_are_an_error(kind, scale):
    (function, options), generator = SCALES[scale], np.random.default_rng(0)
    noisy = KINDS[kind](lambda q, t: (s := function(q, t)) and s * generator.lognormal(0, 0.5), **options)
    with pytest.raises(FoldbenchError, match=r"when asked again\. The likely cause is randomness, such as"):
        evaluate(noisy, SMALL)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("scale", SCALES)
def test_rounding_of_scores_passes(kind, scale):
    (function, options), generator = SCALES[scale], np.random.default_rng(0)
    noisy = KINDS[kind](lambda q, t: (s := function(q, t)) and s * generator.normal(1, 4e-3), **options)
    assert evaluate(noisy, SMALL).metrics["queries"] == 27


@pytest.mark.parametrize("kind", KINDS)
def test_rounding_across_a_cut_off_passes(kind):
    generator = np.random.default_rng(0)

    def score_pair(query, target):
        score = np.float16(generator.normal(1, 4e-3) * round(compute_bit_score(query, target)))
        return score if score > 22 else None

    assert evaluate(KINDS[kind](score_pair, lower_is_better=False), SMALL).metrics["queries"] == 27


@pytest.mark.parametrize("kind", KINDS)
def test_rounding_that_is_magnified_in_evalues_passes(kind):
    generator = np.random.default_rng(0)
    scorer = KINDS[kind](
        lambda q, t: 1e5 * np.exp(-0.27 * compute_bit_score(q, t) * generator.normal(1, 4e-3)), evalues=True
    )
    assert evaluate(scorer, SMALL).metrics["queries"] == 27


def test_noise_on_scores_with_a_large_common_part_is_an_error():
    generator = np.random.default_rng(0)
    with pytest.raises(FoldbenchError, match="randomness"):
        evaluate(pairwise(lambda q, t: 0.9 + 0.05 * hash_pair(q, t) + generator.normal(0, 0.005)), SMALL)


PARTIAL_CHANGES = {
    "the longest query": ("bits", lambda q, t, s: s / 2 if max(len(q.sequence), len(t.sequence)) >= LONGEST else s),
    "the best hits": ("bits", lambda q, t, s: min(s, 40)),
    "the best E-values": ("evalues", lambda q, t, s: max(s, 1e-3)),
    "the best unstated E-values": ("unstated evalues", lambda q, t, s: max(s, 1e-3)),
    "the cut-off": ("sparse", lambda q, t, s: s if s and s > 100 else None),
    "every hit": ("sparse", lambda q, t, s: None),
}
LONGEST = max(len(d.sequence) for d, fold in zip(SMALL, SMALL.folds, strict=True) if (SMALL.folds == fold).sum() > 1)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("part", PARTIAL_CHANGES)
def test_a_setting_that_changes_only_some_scores_is_an_error(kind, part):
    scale, change = PARTIAL_CHANGES[part]
    function, options = SCALES[scale]
    scorer = make_changing_scorer(kind, function, lambda q, t: change(q, t, function(q, t)), **options)
    with pytest.raises(FoldbenchError, match=r"on a worker, and .* a setting that was not sent"):
        evaluate(scorer, SMALL)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("is_remote", [False, True])
def test_random_scores_pass_with_repeats(kind, is_remote):
    generator = np.random.default_rng(0)
    scorer = KINDS[kind](lambda q, t: generator.random(), lower_is_better=False)
    assert evaluate(ScorerWithRequest(scorer, repeat=0, is_remote=is_remote), SMALL).metrics["queries"] == 27


def test_repeats_allow_dropout_but_not_padding():
    assert evaluate(ScorerWithRequest(embeddings(make_dropout_embedder(0)), repeat=0), SMALL).metrics["queries"] == 27
    with pytest.raises(FoldbenchError, match="padding"):
        evaluate(ScorerWithRequest(embeddings(make_padded_embedder(RESIDUES[0])), repeat=0), SMALL)


@pytest.mark.parametrize("kind", KINDS)
def test_the_check_of_scores_costs_at_most_a_hundredth_and_can_be_turned_off(kind):
    library = Library("part", LARGE.ids[:150], [f"f{n // 2}" for n in range(150)])
    calls = {True: [], False: []}
    for is_enabled, recorded_calls in calls.items():
        evaluate(
            KINDS[kind](
                lambda q, t, recorded_calls=recorded_calls: recorded_calls.append(0) or 1, spot_check=is_enabled
            ),
            library,
        )
    assert len(calls[False]) < len(calls[True]) <= 1.01 * len(calls[False])


@pytest.mark.parametrize(("is_enabled", "expected"), [(True, 15), (False, 0)])
def test_a_hundredth_of_the_domains_are_embedded_alone_the_shortest_and_longest_among_them(is_enabled, expected):
    batches = []
    evaluate(
        embeddings(lambda domains: batches.append(domains) or embed_by_mean(domains), spot_check=is_enabled), LARGE
    )
    alone = [len(batch[0].sequence) for batch in batches if len(batch) == 1]
    assert len(alone) == expected
    assert ({LARGE.lengths.min(), LARGE.lengths.max()} <= set(alone)) == is_enabled


@pytest.mark.parametrize("similarity", ["cosine", "dot"])
@pytest.mark.parametrize("off_value", [-1, 0])
def test_sign_vectors_may_differ_in_a_few_bits_but_not_by_padding(similarity, off_value):
    def embed_domains(domains, flip_count):
        compute_bit_score = embed_by_mean(domains) > embed_by_mean(SMALL).mean(axis=0)
        compute_bit_score[:, :flip_count] ^= len(domains) > 1
        return np.where(compute_bit_score, 1, off_value)

    assert evaluate(embeddings(lambda domains: embed_domains(domains, 3), similarity=similarity), SMALL).metrics[
        "queries"
    ]
    with pytest.raises(FoldbenchError, match="padding"):
        evaluate(embeddings(lambda domains: embed_domains(domains, 12), similarity=similarity), SMALL)
