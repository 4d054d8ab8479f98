"""Reference results as rows of tables and lines of figures."""

import csv
from dataclasses import replace
from pathlib import Path
from xml.etree import ElementTree

import pytest

import pytest_foldbench as foldbench
from pytest_foldbench.core.fields import QueryColumns
from pytest_foldbench.datasets.references import load_reference_results
from pytest_foldbench.gate.outcome import Outcome
from pytest_foldbench.reports.report import Report

from support import HITS, make_tiny_library


@pytest.fixture(scope="module")
def result():
    """A result on scope1500 that equals the reference `length`."""
    return replace(load_reference_results("scope1500", "fold", ["length"])["length"], facts={})


def test_a_table_has_a_row_and_a_paired_difference_for_each_reference(cli, result):
    Report([Outcome("blastp", "scope1500", "fold", result=result)]).write_files([Path("r.json")])
    run = cli("table", "r.json", "--reference", "all", "--against", "blastp", "--metric=adjusted rank", "-o", "t.csv")
    rows = {row["method"]: row for row in csv.DictReader(Path("t.csv").read_text().splitlines())}
    assert len(rows) == 10
    assert (rows["blastp"]["source"], rows["blastp (reference)"]["source"].split()[0]) == ("", "blastp")
    # Length alone gives 186.2 on scope1500, and composition 157.1.
    assert float(rows["composition"]["adjusted_rank_difference"]) == pytest.approx(157.1 - 186.2, abs=0.1)
    assert (rows["length"]["adjusted_rank_difference"], rows["length"]["adjusted_rank_p"]) == ("0.0", "1.0")
    assert "References: " in run.out


@pytest.mark.parametrize(
    ("changes", "name", "message"),
    [
        ({}, "dali", "unknown reference"),
        ({"protocol": "family"}, "blastp", "no result under protocol 'family'"),
        ({"library": "mine"}, "all", "mine has no reference results"),
        ({"fingerprint": "other"}, "all", "is not comparable"),
    ],
)
def test_a_reference_that_does_not_apply_is_an_error(result, changes, name, message):
    with pytest.raises(foldbench.FoldbenchError, match=message):
        foldbench.compare({"m": replace(result, **changes)}, references=[name])


def test_a_published_reference_has_empty_cells_and_a_difference_in_top_hits():
    result = foldbench.evaluate(foldbench.hits(HITS), make_tiny_library())
    columns = {name: result.columns[name] for name in ("id", "label", "length", "relatives")}
    published = replace(
        result,
        metrics={"queries": 5, "top_hits": 5},
        columns=QueryColumns.from_measured(columns | {"top_correct": columns["relatives"] > 0}, "scop"),
        facts={"reference": "published"},
    )
    comparison = foldbench.compare({"dali": published, "m": result})
    text = comparison.table(against="dali", by="class", weight_by="fold")
    assert "An empty cell was not measured." in text
    assert comparison.difference("m", "dali", "T").now == 2
    with pytest.warns(UserWarning, match="Left out, with no adjusted_rank per query: 'dali'"):
        comparison.plot("ranks")


def test_a_notebook_shows_directions_intervals_and_controls(result):
    composition = load_reference_results("scope1500", "fold", ["composition"])["composition"]
    header, row, *_ = ElementTree.fromstring(f"<body>{composition._repr_html_()}</body>").iter("tr")
    cells = {name.text.strip(): (cell.text or "").strip() for name, cell in zip(header, row, strict=True)}
    low, high = map(float, cells.pop("95% interval").split(" to "))
    assert low < 157.1 < high
    assert list(cells.values()) == ["adjusted_rank", "157.1", "lower", "186.2", "410.8"]
    assert "length alone gives 186.2" in " ".join(str(foldbench.compare({"m": result})).split())
