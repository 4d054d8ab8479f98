"""The default gate on MMseqs2 and DIAMOND, on scope1500."""

from functools import cache

import numpy as np
import polars as pl
import pytest
from gate.result_builders import run_gate

import pytest_foldbench as foldbench
from pytest_foldbench.gate.diagnosis import check_evalue_calibration

from benchmarks.injected_faults.searches import Searches, scale_evalues, scale_evalues_per_query
from support import require_program

# Under xdist's --dist loadgroup, one worker then runs each program once.
pytestmark = [pytest.mark.integration, pytest.mark.xdist_group("real_programs")]


@pytest.fixture(scope="session")
def searches(tmp_path_factory):
    require_program("mmseqs")
    require_program("diamond")
    searches = Searches(foldbench.Library.load("scope1500"), tmp_path_factory.mktemp("searches"))
    searches.mmseqs, searches.diamond = cache(searches.mmseqs), cache(searches.diamond)
    return searches


def get_failure_text(searches, before, now):
    return "\n".join(run_gate(searches.evaluate_table(before), searches.evaluate_table(now)).failures)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda table: scale_evalues(table, 1e-6), "the E-values are too small"),
        (lambda table: scale_evalues(table, 100), "found_e0.001 went from"),
        (lambda table: scale_evalues_per_query(table, np.random.default_rng(0)), "the E-values are too small"),
    ],
    ids=["divided by a million", "100 times too large", "scaled for each query"],
)
def test_wrong_evalues_fail(searches, change, message):
    assert message in get_failure_text(searches, searches.mmseqs(), change(searches.mmseqs()))


def test_evalues_scaled_per_query_fail_although_few_wrong_hits_show_it(searches):
    for seed in range(3):
        changed = scale_evalues_per_query(searches.diamond(), np.random.default_rng(seed))
        assert (
            run_gate(searches.evaluate_table(searches.diamond()), searches.evaluate_table(changed)).status
            == "regressed"
        )


def test_two_hits_a_query_fail(searches):
    assert "queries lost sensitivity and 0 gained it" in get_failure_text(
        searches, searches.diamond(), searches.diamond("-k 2")
    )


def test_higher_gap_costs_fail(searches):
    changed = searches.mmseqs("--gap-open 20 --gap-extend 2")
    assert "found_e0.001 went from" in get_failure_text(searches, searches.mmseqs(), changed)


@pytest.mark.parametrize("were_right", [True, False])
def test_one_wrong_target_on_top_of_13_queries_fails(searches, were_right):
    table = searches.diamond()
    target = searches.library.ids[0]
    queries = [
        query.id
        for query in searches.evaluate_table(table).queries
        if query.top_correct == were_right and query.fold != searches.library.folds[0] and query.top_hit != target
    ]
    added = pl.DataFrame({"query": queries[:13], "target": target, "evalue": 1.0, "bits": 9999.0})
    assert f"'{target}', has become the top hit of 13 queries" in get_failure_text(
        searches, table, pl.concat([table, added])
    )


@pytest.mark.parametrize("flags", ["-e 100", "-e 10", "--threads 2"])
def test_harmless_flags_pass_in_both_directions(searches, flags):
    assert get_failure_text(searches, searches.mmseqs(), searches.mmseqs(flags)) == ""
    assert get_failure_text(searches, searches.mmseqs(flags), searches.mmseqs()) == ""


def test_shuffled_rows_pass(searches):
    table = searches.mmseqs()
    assert get_failure_text(searches, table, table.sample(fraction=1, shuffle=True, seed=0)) == ""


def test_a_stricter_evalue_cut_off_is_named_as_the_cause(searches):
    before, now = (searches.evaluate_table(searches.mmseqs(flags)) for flags in ("-e 100", "-e 10"))
    assert "It reports fewer weak hits; T and sensitivity " in run_gate(before, now).breakdown.summary


def test_adding_the_targets_length_to_the_score_is_named_as_the_cause(searches):
    table, lengths = searches.mmseqs(), dict(zip(searches.library.ids, searches.library.lengths.tolist(), strict=True))
    changed = table.select("query", "target", bits=pl.col("bits") + pl.col("target").replace_strict(lengths))
    outcome = run_gate(searches.evaluate_table(table.drop("evalue")), searches.evaluate_table(changed))
    assert outcome.status == "regressed"
    assert "It favours longer targets" in outcome.breakdown.summary


def test_only_inflated_evalues_get_the_note_on_calibration(searches):
    tables = searches.mmseqs(), searches.diamond(), scale_evalues(searches.mmseqs(), 1e-3)
    assert [bool(check_evalue_calibration(searches.evaluate_table(table))) for table in tables] == [False, False, True]
