"""The diagnosis names a injected fault, and names nothing in noise."""

from dataclasses import replace
from itertools import permutations

import numpy as np
import polars as pl
import pytest
from gate.result_builders import evaluate_pairs

import pytest_foldbench as foldbench
from pytest_foldbench.core.fields import QueryColumns
from pytest_foldbench.core.metrics import BUILT_IN_METRICS
from pytest_foldbench.gate.assessment import assess_result
from pytest_foldbench.gate.breakdown import compute_breakdown
from pytest_foldbench.gate.diagnosis import check_evalue_calibration
from pytest_foldbench.reports.run_tables import build_breakdown_tables

from support import HITS, format_table_text, make_tiny_library

LARGE, SMALL = map(foldbench.Library.load, ("scope1500", "scope82"))


def get_relative_mask(library):
    return library.group_codes[-1][:, None] == library.group_codes[-1]


def draw_noise(seed, library=LARGE, columns=None):
    return np.random.default_rng(seed).standard_normal((len(library), columns or len(library)), dtype="f4")


def evaluate_scores(scores, library=LARGE):
    return foldbench.evaluate(foldbench.matrix(scores, lower_is_better=False), library)


def get_summary(before, now, metric_name="adjusted_rank"):
    return compute_breakdown(before, now, BUILT_IN_METRICS[metric_name]).summary


def has_named_cause(text):
    return any(cause in text for cause in ("concentrated", "One wrong target", "favours", "weak hits"))


BASELINE_SCORES = draw_noise(0) + np.float32(3) * get_relative_mask(LARGE)


@pytest.fixture(scope="module")
def baseline():
    return evaluate_scores(BASELINE_SCORES)


def evaluate_corrupted(queries, jitter=0.0):
    """Leave `queries` at chance, and add noise of size `jitter` to all scores."""
    return evaluate_scores(np.where(queries[:, None], draw_noise(1), BASELINE_SCORES) + jitter * draw_noise(2))


@pytest.mark.parametrize("jitter", [0, 0.02])
@pytest.mark.parametrize("metric_name", ["adjusted_rank", "top_hits", "sensitivity"])
@pytest.mark.parametrize(
    ("queries", "expected"),
    [
        (LARGE.folds == "a.1", "the queries of fold a.1 (Globin-like):"),
        (np.char.startswith(LARGE.labels, "b."), "the queries of class b:"),
        (LARGE.lengths > 250, "long queries, of 25"),
    ],
    ids=["fold", "class", "long"],
)
def test_a_injected_fault_is_named(baseline, queries, expected, metric_name, jitter):
    assert f"concentrated in {expected}" in get_summary(baseline, evaluate_corrupted(queries, jitter), metric_name)


@pytest.mark.parametrize(
    ("queries", "expected"),
    [
        (LARGE.lengths >= 201, "long queries, of 201 residues or more"),
        (LARGE.lengths <= 80, "short queries, of under 81 residues"),
    ],
)
def test_a_sharp_cut_in_length_is_named(baseline, queries, expected):
    assert f"concentrated in {expected}:" in get_summary(baseline, evaluate_corrupted(queries))


def test_a_fault_is_named_on_a_small_library():
    scores = draw_noise(0, SMALL) + 3 * get_relative_mask(SMALL)
    broken = np.where((SMALL.folds == "d.81")[:, None], draw_noise(1, SMALL), scores)
    assert "concentrated in the queries of fold d.81 " in get_summary(
        evaluate_scores(scores, SMALL), evaluate_scores(broken, SMALL)
    )


def test_many_small_losses_outweigh_one_unlucky_fold(baseline):
    scores = BASELINE_SCORES - np.float32(0.1) * (get_relative_mask(LARGE) & (LARGE.lengths < 60)[:, None])
    scores[LARGE.folds == LARGE.folds[LARGE.lengths.argmin()]] *= -1
    assert "concentrated in short queries" in get_summary(baseline, evaluate_scores(scores))


def test_one_target_that_tops_every_list_is_named(baseline):
    now = evaluate_scores(BASELINE_SCORES + 10 * (np.arange(1500) == 7))
    assert f"One wrong target, {LARGE.ids[7]}, has become" in get_summary(baseline, now)


def test_the_first_of_many_tied_targets_is_not_blamed(baseline):
    assert "One wrong target" not in get_summary(baseline, evaluate_scores(BASELINE_SCORES > -3))


def test_one_query_in_twenty_at_random_is_scattered(baseline):
    queries = np.random.default_rng(0).random(1500) < 0.05
    assert "no fold, class or length stands out" in get_summary(baseline, evaluate_corrupted(queries, 0.02))


def test_a_few_queries_with_nothing_to_lose_do_not_make_the_rest_a_cause():
    before, now = (
        np.where((LARGE.lengths > 55)[:, None], scores, -np.inf)
        for scores in (BASELINE_SCORES, BASELINE_SCORES + draw_noise(1))
    )
    assert not has_named_cause(get_summary(evaluate_scores(before), evaluate_scores(now)))


def draw_retrained_scores(seed, library):
    """Draw each fold's position anew, so whole folds gain or lose."""
    folds = np.unique(library.folds, return_inverse=True)[1]
    vectors = draw_noise(seed, library, 32)[folds] + draw_noise(seed + 100, library, 32)
    return vectors @ vectors.T


NOISES = {
    "redrawn": lambda seed, library: draw_noise(seed, library) + 2 * get_relative_mask(library),
    "symmetric": lambda seed, library: (draw := draw_noise(seed, library)) + draw.T + 5 * get_relative_mask(library),
    "slight": lambda seed, library: (
        draw_noise(99, library) + 3 * get_relative_mask(library) + 0.05 * draw_noise(seed, library)
    ),
    "retrained": draw_retrained_scores,
}


@pytest.mark.parametrize(
    ("library", "kind"), [*((SMALL, kind) for kind in NOISES), (LARGE, "slight"), (LARGE, "retrained")]
)
def test_noise_is_given_a_cause_in_at_most_5_percent(library, kind):
    results = [evaluate_scores(NOISES[kind](seed, library), library) for seed in range(15 if library is SMALL else 8)]
    summaries = [get_summary(*pair) for pair in permutations(results, 2)]
    assert sum(map(has_named_cause, summaries)) <= 0.05 * len(summaries)


def with_ranks(result, ranks):
    return replace(result, columns=QueryColumns(result.columns, adjusted_rank=np.array(ranks, float)))


def evaluate_tiny(hits=HITS):
    return foldbench.evaluate(foldbench.hits(hits, lower_is_better=False), make_tiny_library())


def test_gains_outweigh_losses_just_if_the_metric_has_improved():
    # The mean rises from 45.2 to 60.6, though the product of the ranks falls.
    before = with_ranks(evaluate_tiny(), [100, 100, 8, 9, 9])
    assert "outweigh" not in get_summary(before, with_ranks(before, [150, 150, 1, 1, 1]))
    # The mean falls to 20.6, though the product rises.
    before = with_ranks(evaluate_tiny(), [200, 1, 1, 1, 1])
    assert "outweigh" in get_summary(before, with_ranks(before, [83, 5, 5, 5, 5]))


def test_gains_in_rank_do_not_outweigh_a_loss_in_another_metric():
    before = with_ranks(evaluate_tiny(), [200, 1, 1, 1, 1])
    assert "outweigh" not in get_summary(before, with_ranks(before, [83, 5, 5, 5, 5]), "sepq_1")


@pytest.fixture(scope="module")
def truncated_results():
    """A weak method's table, before and after the lower part of its rows is dropped. No pair moves up."""
    scores = draw_noise(0) + np.float32(1.2) * get_relative_mask(LARGE)
    return [evaluate_scores(np.where(scores > min_score, scores, -np.inf)) for min_score in (2.5, 3)]


def test_worse_and_better_count_the_adjusted_rank_whatever_metric_leads(truncated_results):
    old, new = (result.columns["adjusted_rank"] for result in truncated_results)
    for metric_name in ("adjusted_rank", "sensitivity"):
        assert f"{sum(new > old)} of 1278 queries got worse and {sum(new < old)} better" in get_summary(
            *truncated_results, metric_name
        )
        classes = compute_breakdown(*truncated_results, BUILT_IN_METRICS[metric_name]).classes
        assert sum(group.worse for group in classes) == sum(new > old)
        assert sum(group.better for group in classes) == sum(new < old)


def test_a_fold_that_gained_on_the_whole_is_not_among_those_that_lost_most():
    before = with_ranks(evaluate_tiny(), [2, 9, 9, 2, 2])
    now = with_ranks(before, [4, 1, 1, 4, 4])
    folds = build_breakdown_tables(compute_breakdown(before, now, BUILT_IN_METRICS["adjusted_rank"]), now, 5)[1]
    assert [row[0] for row in folds.rows] == ["a.10"]


@pytest.mark.parametrize(("metric_name", "sign"), [("adjusted_rank", 1), ("unanswered", 1), ("sensitivity", -1)])
def test_every_row_under_lost_most_shows_a_loss(truncated_results, metric_name, sign):
    for report_table in build_breakdown_tables(
        compute_breakdown(*truncated_results, BUILT_IN_METRICS[metric_name]), truncated_results[1], 20
    )[:2]:
        assert "lost most" in report_table.title
        for row in report_table.rows:
            before, now = map(float, next(cell for cell in row if " -> " in cell).split(" -> "))
            assert sign * (now - before) > 0


def test_wrong_pairs_with_good_evalues_are_counted():
    before, now = (
        foldbench.evaluate(
            foldbench.hits(pl.DataFrame(rows, ["query", "target", "evalue"], orient="row")), make_tiny_library()
        )
        for rows in ([(q, t, 100 / score * scale) for q, t, score in HITS] for scale in (1, 1e-6))
    )
    breakdown = compute_breakdown(before, now, BUILT_IN_METRICS["wrong_e0.001"])
    assert {query.id: query.value for query in breakdown.queries} == {
        "a1": (0, 1),
        "a2": (0, 2),
        "b1": (0, 1),
        "b2": (0, 1),
    }


def test_a_cost_has_no_breakdown(baseline):
    assert compute_breakdown(baseline, baseline, BUILT_IN_METRICS["cpu_seconds"]).folds == []


def test_a_baseline_needs_only_the_columns_that_every_format_stores(truncated_results):
    stored = """id label fold structural_class length relatives wrong_targets adjusted_rank top_correct sensitivity
        auc answered top_wrong top_wrong_fold relatives_at found_at outranked_at"""
    before = replace(
        truncated_results[0],
        columns=QueryColumns({name: truncated_results[0].columns[name] for name in stored.split()}),
    )
    assert compute_breakdown(before, truncated_results[1], BUILT_IN_METRICS["top5_hits"]).metric == "adjusted_rank"


def test_the_breakdown_worked_by_hand(cli, tmp_path):
    for name, hits in [("old", HITS), ("new", [*HITS[:-4], *HITS[-2:], ("a1", "c1", 61)])]:
        (tmp_path / f"{name}.tsv").write_text(format_table_text(hits))
        cli("score", f"{name}.tsv", "--library=tiny.tsv", "--higher-is-better", report=f"{name}.json")
    breakdown = cli("compare", "old.json", "new.json", report="diff.json").results[0]["where"]
    # b1 has lost its hits, so its relative ties with 4 wrong targets; c1 now beats both of a1's relatives.
    assert [(q["id"], q["adjusted_rank"][1], q["top_wrong"]) for q in breakdown["queries"]] == [
        ("b1", 3, None),
        ("a1", 2, "c1"),
    ]
    assert [(f["name"], f["worse"], f["top_hits"]) for f in breakdown["folds"]] == [
        ("a.10", 1, [1, 0]),
        ("a.1", 1, [1, 0]),
    ]
    assert [(d["level"], d["relatives"], d["found"]) for d in breakdown["distances"]] == [
        ("family", 2, [1, 0]), ("superfamily", 2, [1, 0]), ("fold", 4, [0, 0]),
    ]  # fmt: skip
    assert breakdown["distances"][0]["wrong_above"] == [0.5, 1.5]
    assert breakdown["confusions"][0] == {"fold": "a.1", "wrong_fold": "c.3", "queries": 1, "before": 0}
    assert "1 that had hits now have none" in breakdown["summary"]


def test_a_stricter_cut_off_is_named_as_fewer_weak_hits():
    """Every query keeps its hits down to its best wrong one, so T and sensitivity can't change."""
    scores = draw_noise(0) + np.float32(2) * get_relative_mask(LARGE)
    best_wrong = np.where(get_relative_mask(LARGE), -np.inf, scores).max(axis=1, keepdims=True)
    before, now = (evaluate_scores(np.where(scores >= best_wrong - gap, scores, -np.inf)) for gap in (1.5, 0.5))
    assert get_summary(before, now).startswith("It reports fewer weak hits; T and sensitivity are unchanged")
    [warning] = assess_result(now, before, BUILT_IN_METRICS).warnings
    assert warning.startswith("it reports more weak hits; T and sensitivity are unchanged")


def test_a_few_skipped_queries_are_named_and_are_no_cut_off(baseline):
    skipped = np.isin(LARGE.ids, baseline.columns["id"][baseline.columns["top_correct"]][:300:100])
    now = evaluate_scores(np.where(skipped[:, None], -np.inf, BASELINE_SCORES))
    assert assess_result(baseline, now, BUILT_IN_METRICS).findings
    breakdown = compute_breakdown(baseline, now, BUILT_IN_METRICS["adjusted_rank"])
    assert {query.id for query in breakdown.queries} == set(np.array(LARGE.ids)[skipped])
    assert "3 that had hits now have none" in breakdown.summary
    assert "weak hits" not in breakdown.summary


@pytest.mark.parametrize(("weight", "direction"), [(0.8, "longer"), (-0.8, "shorter")])
def test_a_score_that_depends_on_the_targets_length_is_named(baseline, weight, direction):
    summary = get_summary(baseline, evaluate_scores(BASELINE_SCORES + weight * np.log(LARGE.lengths, dtype="f4")))
    assert summary.startswith(f"It favours {direction} targets")
    assert "stands out" not in summary


def test_noise_that_removes_a_preference_for_long_targets_is_not_named_as_one_for_short_targets():
    before = evaluate_scores(BASELINE_SCORES + np.log(LARGE.lengths, dtype="f4"))
    assert "favours" not in get_summary(before, evaluate_scores(draw_noise(1)))


@pytest.mark.parametrize(("wrong_count", "has_note"), [(16, False), (17, True)])
def test_evalues_that_are_too_small_get_a_note_without_a_baseline(wrong_count, has_note):
    """2,000 queries are expected to have 2 wrong pairs at E <= 0.001, and 3 x 2 + 10 pass."""
    result = evaluate_pairs(evalue=lambda query, is_relative: 0 if is_relative else 1e-4 if query < wrong_count else 5)
    note = "its E-values are too small: 17 wrong pairs have E <= 0.001, where 2.0 are expected"
    assert check_evalue_calibration(result) == (note if has_note else None)


def test_a_gain_from_length_alone_is_named():
    """Relatives have similar lengths, so a penalty on the difference in length helps a weak method."""
    scores, log_lengths = draw_noise(0) + np.float32(0.5) * get_relative_mask(LARGE), np.log(LARGE.lengths, dtype="f4")
    before, by_length, by_signal = (
        evaluate_scores(scores + bonus)
        for bonus in (0, -np.abs(log_lengths[:, None] - log_lengths), np.float32(0.5) * get_relative_mask(LARGE))
    )
    assessments = [assess_result(before, now, BUILT_IN_METRICS) for now in (by_length, by_signal)]
    assert [assessment.changes[0].verdict for assessment in assessments] == ["better", "better"]
    assert "is a gain from length" in assessments[0].warnings[0]
    assert assessments[1].warnings == ()
