"""What every table must show beside a method's figures, and the verdict on a difference."""

import csv
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import pytest_foldbench as foldbench
from pytest_foldbench.evaluation.evaluator import add_training_overlap
from pytest_foldbench.gate.outcome import Outcome
from pytest_foldbench.io.storage.writer import encode_baseline
from pytest_foldbench.reports import markdown, terminal
from pytest_foldbench.reports.report import Report

from support import HITS, LABELS, format_table_text, make_blast_rows, make_tiny_library

# Twelve folds of two domains each.
FOLDS = np.arange(24) // 2
LIBRARY = foldbench.Library("pairs", [f"d{index}" for index in range(24)], [f"a.{fold + 1}.1.1" for fold in FOLDS])


def evaluate_on_folds(solved_fold_count, training_folds=None):
    """The method ranks the relative first in the first `solved_fold_count` folds, and reports nothing in the others."""
    hits = [(f"d{index}", f"d{index ^ 1}", 9) for index in range(2 * solved_fold_count)]
    result = foldbench.evaluate(foldbench.hits(hits), LIBRARY)
    if training_folds is None:
        return result
    ids, labels = zip(*((f"t{fold}", f"a.{fold + 1}.1.1") for fold in training_folds), strict=True)
    return add_training_overlap(result, LIBRARY, foldbench.Library("training", ids, labels))


def write_baseline(result):
    entry = Outcome("m", result.library, result.protocol, result=result, defined_in="test_m.py")
    Path("baseline.json").write_text(encode_baseline(entry))


def test_a_stored_table_has_the_unseen_queries_in_every_format(cli):
    write_baseline(evaluate_on_folds(9, training_folds=range(9)))
    output = cli("table", "baseline.json", "-o", "t.csv", "-o", "t.tex").out
    rows = csv.DictReader(Path("t.csv").read_text().splitlines())
    assert [(row["method"], row["queries"], row["top_hits"]) for row in rows] == [
        ("m", "24", "18"),
        ("m (unseen)", "6", "0"),
    ]
    assert "| m (unseen) |" in output
    assert "6 of 24 queries" in output
    assert r"m (unseen) & 12.0 & 0 (0.0\%)" in Path("t.tex").read_text()


def test_the_summary_and_the_notebook_have_the_unseen_queries():
    result = evaluate_on_folds(9, training_folds=range(9))
    report = Report([Outcome("m", "pairs", "fold", "ok", result=result, baseline=evaluate_on_folds(10))])
    assert "| m (unseen) | 12.0 | 8.33 | +44.0% | 0 | 2 |" in markdown.render_report(report)
    assert any(line.startswith("m (unseen)") for line in terminal.render_section(report.sections[0], False))
    assert "m (unseen)" in foldbench.compare({"m": result})._repr_html_()


@pytest.mark.parametrize(
    ("training_folds", "expected"), [(range(12), "no query is unseen"), ([40, 41], "all queries are unseen")]
)
def test_a_training_set_that_covers_all_queries_or_none_is_named(training_folds, expected):
    assert expected in foldbench.compare({"m": evaluate_on_folds(12, training_folds)}).table()


def test_a_table_of_a_baseline_says_that_sepq_pools_bit_scores(cli):
    Path("hits.m8").write_text(format_table_text(make_blast_rows()))
    write_baseline(foldbench.evaluate(foldbench.hits("hits.m8", score="bits"), make_tiny_library(), "reseek"))
    assert "m: SEPQ pools bit scores" in cli("table", "baseline.json").out


def test_the_caption_has_notes_on_the_scores_but_not_on_the_run():
    notes = ["5 queries stop at exactly 2 hits", "4 of 6 vectors came from the cache"]
    text = foldbench.compare(
        {"m": replace(foldbench.evaluate(foldbench.hits(HITS), make_tiny_library()), notes=notes)}
    ).table()
    assert [note in text for note in notes] == [True, False]


@pytest.mark.parametrize("metric", ["adjusted_rank", "top_hits", "sensitivity"])
@pytest.mark.parametrize(
    ("solved", "other_solved", "expected"), [(12, 1, "better"), (1, 12, "worse"), (6, 5, "unclear"), (6, 6, "same")]
)
def test_the_verdict_on_a_difference_follows_its_interval(solved, other_solved, expected, metric):
    comparison = foldbench.compare({"m": evaluate_on_folds(solved), "other": evaluate_on_folds(other_solved)})
    assert comparison.difference("m", "other", metric).verdict == expected


@pytest.mark.parametrize(("label", "has_caveat"), [("a.1", True), ("a.1.9.1", False)])
def test_training_labels_without_a_superfamily_get_a_caveat(label, has_caveat):
    training = foldbench.Library("training", ["t"], [label], scheme="scop")
    result = foldbench.evaluate(foldbench.hits(HITS), make_tiny_library(), trained_on=training)
    assert ("an unseen query may share one" in foldbench.compare({"m": result}).table()) == has_caveat


def test_weights_by_superfamily_need_superfamilies():
    library = make_tiny_library({id: label[:3] for id, label in LABELS.items()}, scheme="flat")
    comparison = foldbench.compare({"m": foldbench.evaluate(foldbench.hits(HITS), library)})
    with pytest.raises(foldbench.FoldbenchError, match="name no superfamily"):
        comparison.table(weight_by="superfamily")


def test_groups_may_be_a_series_with_missing_values():
    comparison = foldbench.compare({"m": foldbench.evaluate(foldbench.hits(HITS), make_tiny_library())})
    groups = comparison.groups(pd.Series({"a1": "x", "a2": None, "b1": "x"}))
    assert {name: group.results["m"].metrics["queries"] for name, group in groups.items()} == {"x": 2}
