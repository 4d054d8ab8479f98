"""Decoys, the lenient protocols, length matching, group weights and training sets, through `evaluate`."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import pytest_foldbench as foldbench
from pytest_foldbench import FoldbenchError, Library, evaluate

import reference
from support import HITS, LABELS, get_shared_path, make_tiny_library, require_program

LABEL = st.tuples(st.just("a"), *[st.sampled_from("12")] * 3).map(".".join)
# 32 and 33 share a bin, and 31 and 34 are in the adjacent ones.
LENGTH = st.sampled_from([31, 32, 33, 34])


@settings(derandomize=True, database=None, deadline=None, max_examples=40)
@given(st.data(), st.lists(LABEL, max_size=7), st.sampled_from(list(reference.ROLES)))
def test_length_matched_auc_equals_the_definition(data, extra_labels, protocol):
    all_labels = ["a.1.1.1", "a.1.1.1", "a.1.1.2", "a.1.2.1", "b.9.1.1", *extra_labels]
    labels = {f"d{index}": label for index, label in enumerate(all_labels)}
    lengths = {id: data.draw(LENGTH) for id in labels}
    rng = np.random.default_rng(data.draw(st.integers(0, 999)))
    matrix = rng.choice([-np.inf, 0, 1, 2], (len(labels), len(labels)))
    matrix[0, 1] = 1
    scores = {(f"d{row}", f"d{column}"): score for (row, column), score in np.ndenumerate(matrix) if score >= 0}
    _, records = reference.compute_metrics_and_records(labels, scores, protocol, lengths=lengths)
    library = make_tiny_library(labels, sequences=["A" * length for length in lengths.values()])
    rows = [(*pair, score) for pair, score in scores.items()]
    for scorer in (
        foldbench.matrix(matrix, lower_is_better=False),
        foldbench.hits(rows, symmetric=False, lower_is_better=False),
    ):
        actual = {query.id: query.length_matched_auc for query in evaluate(scorer, library, protocol).queries}
        assert actual == pytest.approx({id: record["length_matched_auc"] for id, record in records.items()})


def test_length_matched_auc_in_bins_around_the_window_length(monkeypatch):
    """Bins of 63, 64, 65 and 129 targets, and folds with a few and with many relatives in each."""
    monkeypatch.setattr("pytest_foldbench.ranking.length_matching._TILE_WINDOW_COUNT", 5)
    rng = np.random.default_rng(0)
    bin_lengths = np.repeat([10, 20, 40, 80], [63, 64, 65, 129]).tolist()
    lengths = {f"d{index}": length for index, length in enumerate(bin_lengths)}
    labels = {id: f"a.{rng.choice([0, rng.integers(1, 20)], p=[0.2, 0.8])}.1.1" for id in lengths}
    ids, queries = list(labels), list(labels)[::20]
    matrix = rng.choice([-np.inf, *range(30)], (len(ids), len(ids)))
    scores = {(ids[row], ids[column]): score for (row, column), score in np.ndenumerate(matrix) if score >= 0}
    _, records = reference.compute_metrics_and_records(labels, scores, queries=queries, lengths=lengths)
    library = make_tiny_library(labels, sequences=["A" * length for length in bin_lengths], queries=queries)
    rows = [(*pair, score) for pair, score in scores.items() if pair[0] in queries]
    for scorer in (foldbench.matrix(matrix, lower_is_better=False), foldbench.hits(rows, lower_is_better=False)):
        actual = {query.id: query.length_matched_auc for query in evaluate(scorer, library).queries}
        assert actual == pytest.approx({id: record["length_matched_auc"] for id, record in records.items()})


def test_length_alone_has_a_length_matched_auc_near_chance():
    library = Library.load("scope1500")
    ratios = np.minimum.outer(library.lengths, library.lengths) / np.maximum.outer(library.lengths, library.lengths)
    metrics = evaluate(foldbench.matrix(ratios), library).metrics
    assert metrics["adjusted_rank"] == pytest.approx(186.2, abs=0.05)
    assert metrics["length_matched_auc"] == pytest.approx(0.510424, abs=5e-7)


def test_roc5_and_length_matched_auc_of_the_foldseek_table():
    table, library = get_shared_path("data/ca925.foldseek.m8.gz"), get_shared_path("data/ca925.fa")
    metrics = evaluate(foldbench.hits(table), library).metrics
    assert (metrics["roc5"], metrics["length_matched_auc"]) == pytest.approx((0.616325, 0.917842), abs=5e-7)


def test_length_matched_auc_needs_targets_with_sequences():
    assert "length_matched_auc" not in evaluate(foldbench.hits(HITS), make_tiny_library()).metrics
    library = Library("toy", "xy", ["a.1.1.1", "b.1.1.1"], sequences=["AC", "DE"])
    assert "length_matched_auc" not in evaluate(foldbench.classifier(np.eye(2), ["a.1", "b.1"]), library).metrics


@pytest.mark.parametrize(("protocol", "relative_count"), [("lenient-fold", 2), ("lenient-superfamily", 1)])
def test_lenient_protocols_leave_out_related_folds(protocol, relative_count):
    labels = {"q": "c.2.1.1", "r": "c.2.1.2", "s": "c.2.2.1", "rossmann": "c.30.1.1", "propeller": "b.66.1.1"}
    rows = [("q", "rossmann", 9), ("q", "r", 5), ("q", "propeller", 3)]
    library = make_tiny_library(labels, queries=["q"])
    [query] = evaluate(foldbench.hits(rows, lower_is_better=False), library, protocol).queries
    assert (query.relatives, query.wrong_targets, query.top_hit, query.top_wrong) == (
        relative_count,
        1,
        "r",
        "propeller",
    )


def test_only_decoys_are_wrong_under_the_decoy_protocol():
    library = make_tiny_library(sequences=["ACDEFGHIKL"] * 6, queries=["a1"]).with_decoys(count=2)
    decoy = library.ids[-1]
    # b1 is of another fold, and a3 of another superfamily.
    scores = {"b1": 9, "a3": 8, decoy: 7, "a2": 6}
    for scorer in (
        foldbench.pairwise(lambda query, target: scores.get(target.id), lower_is_better=False),
        foldbench.hits([("a1", *hit) for hit in scores.items()], lower_is_better=False),
    ):
        [query] = evaluate(scorer, library, "decoy").queries
        assert (query.relatives, query.wrong_targets, query.first_rank, query.top_wrong) == (1, 2, 2, decoy)
        assert query.length_matched_auc == 0.5
        [query] = evaluate(scorer, library, "superfamily").queries
        assert (query.wrong_targets, query.first_rank) == (5, 3)


def test_decoy_protocol_raises_without_decoys():
    with pytest.raises(FoldbenchError, match=r"needs decoys.*with_decoys"):
        evaluate(foldbench.hits(HITS), make_tiny_library(), "decoy")


@pytest.mark.integration
def test_decoys_reveal_evalues_that_are_too_small(tmp_path):
    program = require_program("ssearch36")
    library = Library.load("scope82").with_decoys()
    wrapper = tmp_path / "ssearch36"
    wrapper.write_text(f"#!/bin/sh\n{program} \"$@\" | awk -v OFS='\\t' '{{$11 /= 100; print}}'\n")
    wrapper.chmod(0o755)
    calibrated, inflated = (
        evaluate(foldbench.programs.ssearch(executable=executable), library, "decoy").metrics
        for executable in (program, wrapper)
    )
    # An E-value of 1 promises at most about one wrong target per query.
    assert calibrated["wrong_e1"] <= 1.5 * calibrated["queries"]
    assert inflated["wrong_e1"] > 10 * inflated["queries"]


@pytest.mark.parametrize(
    ("summary", "weights", "expected"),
    [
        ("mean", [1, 1, 1, 1, 1], (2 + 3.5 + 3 + 1 + 2) / 5),
        ("fold-mean", [1 / 3, 1 / 3, 1 / 3, 1 / 2, 1 / 2], ((2 + 3.5 + 3) / 3 + (1 + 2) / 2) / 2),
        ("superfamily-mean", [1 / 2, 1 / 2, 1, 1 / 2, 1 / 2], ((2 + 3.5) / 2 + 3 + (1 + 2) / 2) / 3),
    ],
)
def test_summaries_weight_groups_equally(summary, weights, expected):
    columns = evaluate(foldbench.hits(HITS), make_tiny_library()).columns
    metric = replace(foldbench.Metric("rank", lambda q: q.mean_rank), summary=summary)
    assert metric.summarise(columns) == pytest.approx(expected)
    assert metric.compute_weights(columns).tolist() == weights


def test_evaluate_reports_the_overlap_with_a_training_set(tmp_path):
    library = make_tiny_library(sequences=[letter * 40 for letter in "ACDEFG"])
    training_set = Library("training", ["t"], [LABELS["a1"]], sequences=["W" * 40])
    result = evaluate(foldbench.hits(HITS), library, trained_on=training_set)
    assert [query.seen for query in result.queries] == ["family", "superfamily", "fold", "nothing", "nothing"]
    (tmp_path / "training.fa").write_text(f">unlabelled\n{'C' * 40}\n")
    result = evaluate(foldbench.hits(HITS), library, trained_on=tmp_path / "training.fa")
    assert [query.seen for query in result.queries] == ["nothing", "sequence", "nothing", "nothing", "nothing"]
