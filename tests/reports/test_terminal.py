"""The terminal report: short for a passing run, and never wider than 100 columns."""

from dataclasses import replace

import pytest

import pytest_foldbench as foldbench
from pytest_foldbench.gate.changes import ChangedQueries
from pytest_foldbench.gate.outcome import Outcome
from pytest_foldbench.reports import terminal
from pytest_foldbench.reports.report import Report

from support import HITS, format_table_text, make_blast_rows, make_tiny_library

THRESHOLDS = {"adjusted_rank": "1%", "top_hits": "3%", "sensitivity": "3%", "unanswered": "0.2%", "found_e0.001": "3%"}
THRESHOLDS |= {"wrong_e0.001": "1.5x + 10", "wrong_e0.1": "1.5x + 10"}


@pytest.fixture
def passed(tmp_path):
    """The outcome of a search program that equals its baseline."""
    (tmp_path / "hits.m8").write_text(format_table_text(make_blast_rows()))
    result = foldbench.evaluate(foldbench.hits(tmp_path / "hits.m8"), make_tiny_library())
    result = replace(result, control=result.metrics, cpu_seconds=12.5)
    details = {"baseline": result, "in_force": THRESHOLDS, "changed_queries": ChangedQueries(0, 0, 0)}
    return Outcome("m", "tiny", "fold", "ok", result=result, **details)


def render_lines(*outcomes, verbose=False, references=()):
    [section] = Report(list(outcomes), references=list(references)).sections
    return list(terminal.render_section(section, verbose))


def override_metrics(outcome, method, **metrics):
    return replace(outcome, method=method, result=replace(outcome.result, metrics=outcome.result.metrics | metrics))


def test_a_passing_run_has_one_table_a_legend_and_the_thresholds(passed):
    lines = render_lines(passed)
    assert [line.split()[0] for line in lines[:7]] == [
        "method",
        "-" * 14,
        "m",
        "(length",
        "(chance)",
        "Lower",
        "thresholds:",
    ]
    assert len(lines) == 8
    assert max(map(len, lines)) <= 100
    assert "identical" in lines[2]
    assert "m: 11 rows read" in "\n".join(render_lines(passed, verbose=True))


def test_changed_queries_and_warnings_are_shown_within_100_columns(passed):
    outcome = replace(
        passed, method="x" * 40, changed_queries=ChangedQueries(10000, 730, 10738), warnings=["a warning"]
    )
    lines = render_lines(outcome)
    assert lines[2] == "x" * 40
    assert "10738 (10000 worse, 730 better)" in lines[3]
    assert lines[-1] == f"{'x' * 40}: a warning"
    assert max(map(len, lines)) <= 100


@pytest.mark.parametrize(("reported", "expected"), [(0.9, ["long", "short"]), (0.3, ["short", "long"])])
def test_methods_that_differ_in_reported_are_sorted_by_sensitivity(passed, reported, expected):
    long = override_metrics(passed, "long", adjusted_rank=1.5, sensitivity=0.2, reported=1.0)
    short = override_metrics(passed, "short", adjusted_rank=2.5, sensitivity=0.3, reported=reported)
    assert [line.split()[0] for line in render_lines(long, short)[2:4]] == expected


def test_miscalibrated_evalues_get_a_note_without_a_baseline(passed):
    outcome = replace(override_metrics(passed, "m", **{"wrong_e0.001": 122}), baseline=None, status="measured")
    assert "122 wrong pairs" in " ".join(render_lines(outcome))
    assert "122 wrong pairs" in foldbench.compare({"m": outcome.result}).table()


def test_only_comparable_references_are_shown(passed):
    same = replace(passed.result, metrics={"top_hits": 4, "queries": 5}, facts={"reference": "published"})
    other = foldbench.evaluate(foldbench.hits(HITS), make_tiny_library(), "superfamily")
    lines = render_lines(passed, references=[("dali", same), ("other", other)])
    assert lines[2].split() == ["dali", "4", "reference"]
    assert lines[-1] == "references: dali (published)"
