"""The default rules, each at its boundary."""

import pytest
from gate.result_builders import (
    HEADLINE_OFF,
    WEAK_QUERIES,
    evaluate_pairs,
    evaluate_ranks,
    outrank_queries,
    run_gate,
)

import pytest_foldbench as foldbench


def has_failure(outcome, text):
    return any(text in failure for failure in outcome.failures)


@pytest.mark.parametrize(("lost", "gained", "fails"), [(7, 0, False), (8, 0, True), (16, 4, False), (17, 4, True)])
def test_one_way_losses(lost, gained, fails):
    outcome = run_gate(evaluate_pairs(missed=range(gained)), evaluate_pairs(missed=range(100, 100 + lost)))
    assert has_failure(outcome, "too one-sided for noise") == fails


@pytest.mark.parametrize(
    ("lost", "before", "fails"),
    [(2, {}, False), (3, {}, True), (3, {1000: 901}, False)],
    ids=["two losses", "three losses", "and one gain in rank"],
)
def test_no_query_gained(lost, before, fails):
    outcome = run_gate(evaluate_ranks(WEAK_QUERIES | before), evaluate_ranks(WEAK_QUERIES | outrank_queries(1, lost)))
    assert has_failure(outcome, "no query gained") == fails


@pytest.mark.parametrize(
    ("doubled", "halved", "status"), [(2, 0, "ok"), (3, 0, "regressed"), (6, 1, "ok"), (7, 1, "regressed")]
)
def test_losses_outweigh_gains(doubled, halved, status):
    """Ranks go between 2 and 4, so each query adds log(2) ** 2 = 0.48, and one gain allows 1 + 4 x 0.48 = 2.92."""
    others = WEAK_QUERIES | outrank_queries(1, 200)
    before, now = others | outrank_queries(3, halved, first=100), others | outrank_queries(3, doubled)
    outcome = run_gate(evaluate_ranks(before), evaluate_ranks(now))
    assert outcome.status == status
    assert has_failure(outcome, "losses outweigh gains") == (status == "regressed")


@pytest.mark.parametrize("is_format_1", [False, True])
def test_queries_that_only_stopped_reporting_relatives_do_not_count_as_losses(is_format_1):
    """Two queries go from rank 2 to about 1,000. The others, 500 of which have no hits, keep the mean within 1%."""
    before, now = (
        evaluate_ranks(outrank_queries(1, 2), unreported=[*range(1000, 1500), *unreported])
        for unreported in ([], [0, 1])
    )
    if is_format_1:
        del before.columns["relatives_reported"]
    assert run_gate(before, now).status == "ok"


def test_a_stated_tolerance_disables_the_rule_on_one_way_losses():
    assert run_gate(evaluate_pairs(), evaluate_pairs(missed=range(10)), {"sensitivity": "5%"}).status == "ok"


@pytest.mark.parametrize(
    ("before", "now", "fails"),
    [
        ({}, outrank_queries(3, 4), False),  # 0.2% of the queries
        ({}, outrank_queries(3, 5), True),  # from rank 1 to 4
        ({}, outrank_queries(2, 5), False),
        (outrank_queries(9, 5), outrank_queries(29, 5), False),  # from rank 10 to 30
        (outrank_queries(9, 5), outrank_queries(30, 5), True),
        (outrank_queries(3, 1, first=100), outrank_queries(3, 6), False),  # a query that rose as far allows two more
        (outrank_queries(3, 1, first=100), outrank_queries(3, 7), True),
    ],
)
def test_collapses(before, now, fails):
    outcome = run_gate(evaluate_ranks(WEAK_QUERIES | before), evaluate_ranks(WEAK_QUERIES | now))
    assert has_failure(outcome, "collapsed") == fails


def test_a_gain_elsewhere_does_not_hide_collapses():
    outcome = run_gate(evaluate_ranks(outrank_queries(1, 500, first=100)), evaluate_ranks(outrank_queries(3, 5)))
    assert outcome.failures[0].startswith("5 queries collapsed and 0 rose as far (4 allowed)")


def test_a_stated_tolerance_disables_the_rule_on_collapses():
    assert (
        run_gate(
            evaluate_ranks(WEAK_QUERIES), evaluate_ranks(WEAK_QUERIES | outrank_queries(3, 5)), {"adjusted_rank": "2%"}
        ).status
        == "ok"
    )


@pytest.mark.parametrize(("wrong_on_top", "fails"), [(4, False), (5, True)])
def test_a_right_top_hit_that_leaves_the_top_five_is_a_collapse(wrong_on_top, fails):
    """Two relatives of three stay unreported, so the adjusted rank hardly moves."""
    library = foldbench.Library("fours", range(400), [f"a.{n // 4}.1.1" for n in range(400)])
    rows = [(query, query ^ 1, 1) for query in range(400)]
    added = [(query, 100 + 10 * query + n, 2) for query in range(3) for n in range(wrong_on_top)]
    old, new = (foldbench.evaluate(foldbench.hits(r, lower_is_better=False), library) for r in (rows, rows + added))
    assert has_failure(run_gate(old, new), "collapsed") == fails


@pytest.mark.parametrize(
    ("takeover_count", "other_changes", "stated", "fails"),
    [
        (4, 0, {}, False),
        (5, 0, {}, True),
        (10, 9, {}, True),
        (10, 10, {}, False),
        (10, 0, {"top_hits": "5%"}, False),
    ],
)
def test_one_wrong_target_that_takes_over(takeover_count, other_changes, stated, fails):
    outranked = WEAK_QUERIES | outrank_queries(1, 20)
    top = dict.fromkeys(range(takeover_count), 500) | {10 + n: 600 + n for n in range(other_changes)}
    assert (
        has_failure(run_gate(evaluate_ranks(outranked), evaluate_ranks(outranked, top), stated), "one wrong target")
        == fails
    )


def test_a_baseline_of_format_1_is_enough_for_the_rules_on_queries():
    old = evaluate_ranks(WEAK_QUERIES)
    for name in ("first_rank", "average_precision", "reported", "relatives_reported", "top_relative", "wrong_outside"):
        del old.columns[name]
    assert "5 queries collapsed" in run_gate(old, evaluate_ranks(WEAK_QUERIES | outrank_queries(3, 5))).failures[0]


@pytest.mark.parametrize(("unanswered", "status"), [(range(50), "ok"), (range(54), "ok"), (range(55), "regressed")])
def test_only_unanswered_queries_that_were_right_count_as_unanswered(unanswered, status):
    stated = {**HEADLINE_OFF, "found_e0.001": "off"}
    assert run_gate(evaluate_pairs(missed=range(50)), evaluate_pairs(unanswered=unanswered), stated).status == status


@pytest.mark.parametrize(("unanswered", "status"), [(range(10), "ok"), (range(11), "regressed")])
def test_a_stated_tolerance_counts_every_unanswered_query(unanswered, status):
    assert (
        run_gate(
            evaluate_pairs(missed=range(50)),
            evaluate_pairs(unanswered=unanswered),
            {**HEADLINE_OFF, "unanswered": "0.5%"},
        ).status
        == status
    )


@pytest.mark.parametrize(
    ("before", "now", "evalue", "status"),
    [
        (20, 40, 1e-4, "ok"),  # 1.5 x 20 + 10
        (20, 41, 1e-4, "regressed"),
        (0, 200, 0.05, "ok"),  # an E-value of 0.1 predicts 200 wrong pairs
        (0, 201, 0.05, "regressed"),
    ],
)
def test_wrong_pairs_with_low_evalues(before, now, evalue, status):
    old, new = (
        evaluate_pairs(evalue=lambda q, right, n=n: 0 if right else evalue if q < n else 5) for n in (before, now)
    )
    assert run_gate(old, new).status == status


@pytest.mark.parametrize(("too_large", "status"), [(60, "ok"), (61, "regressed")])
def test_relatives_that_lose_their_low_evalue(too_large, status):
    now = evaluate_pairs(evalue=lambda query, is_relative: 1e-9 if is_relative and query >= too_large else 5)
    assert run_gate(evaluate_pairs(), now).status == status


@pytest.mark.parametrize(("shift", "status"), [(30, "ok"), (31, "regressed")])
def test_gains_do_not_offset_evalues_that_drift_while_the_ranking_stays(shift, status):
    """Of 1,000 queries with a low E-value, some lose it, and as many others gain it."""
    old, new = (
        evaluate_pairs(evalue=lambda q, right, n=n: 0 if right and n <= q < n + 1000 else 5) for n in (0, shift)
    )
    assert run_gate(old, new).status == status


@pytest.mark.parametrize("tolerances", [{"sensitivity": "2%"}, {"sensitivity": 0.01}])
def test_a_stricter_tolerance_disables_no_rule(tolerances):
    assert run_gate(evaluate_pairs(), evaluate_pairs(missed=range(10)), tolerances).status == "regressed"
