"""Reports escape user-supplied text and respect their size limits."""

import csv
import re
from xml.etree import ElementTree

import numpy as np
from markdown_it import MarkdownIt

import pytest_foldbench as foldbench
from pytest_foldbench.gate.outcome import Outcome
from pytest_foldbench.reports.report import Report

from support import HITS, MARKUP_IDS, MARKUP_NAME, make_method_source, make_tiny_library, run_markup_project


def test_markup_in_ids_and_names_is_escaped_in_every_report(project):
    run = run_markup_project(project, "--foldbench-report=r.md", "--foldbench-report=r.tsv", "-v")
    assert "\x1b" not in run.text
    assert all(id.replace("\x1b", "\\x1b") in run.text for id in MARKUP_IDS)
    baselines = [path for path in project.path.rglob("*.json") if path.name != "report.json"]
    assert [path.parent for path in baselines] == [project.baseline_directory / "odd/fold"]
    assert_markdown_is_escaped((project.path / "r.md").read_text())
    assert_tsv_is_escaped((project.path / "r.tsv").read_text())
    assert (
        project.run_suggested_command(run, "--foldbench-query").ret
        == project.run_suggested_command(run, "--foldbench-update").ret
        == 0
    )


def assert_markdown_is_escaped(text):
    html = MarkdownIt("commonmark").enable(["table", "strikethrough"]).render(text)
    page = ElementTree.fromstring(f"<body>{html}</body>")
    assert text.startswith("## ❌ foldbench: Failed")
    assert not {element.tag for element in page.iter()} & {"img", "a", "em", "s", "b", "script"}
    cells = {"".join(cell.itertext()) for cell in page.iter("td")}
    assert {MARKUP_NAME, *MARKUP_IDS[:5]} <= cells


def assert_tsv_is_escaped(text):
    rows = list(csv.DictReader(text.splitlines(), delimiter="\t"))
    assert [row["id"].removeprefix("'") for row in rows] == MARKUP_IDS[:5]
    assert not any(cell.startswith(("=", "@")) for row in rows for cell in row.values())
    assert '\t"007"\t' in text
    assert {row["baseline_top_correct"] for row in rows} == {"TRUE"}


def test_a_notebook_escapes_the_library_name():
    library = make_tiny_library()
    library.name = "<i>"
    html = foldbench.evaluate(foldbench.hits(HITS), library)._repr_html_()
    assert "<i>" not in html
    assert re.search(r"top_hits\s*</td><td[^>]*>\s*2<", html)


def test_markdown_stays_under_60_kb(tmp_path):
    result = foldbench.evaluate(foldbench.matrix(np.ones((82, 82))), "scope82")
    outcomes = [
        Outcome("é" * 200 + str(n), f"library{n // 9}", "fold", "error", ["é" * 5000], result) for n in range(300)
    ]
    Report(outcomes).write_files([tmp_path / "r.md"])
    text = (tmp_path / "r.md").read_bytes()
    assert len(text) < 60_000
    assert b"Failed: 300 of 300" in text.splitlines()[0]


def test_a_missing_extra_is_reported_before_any_method_runs(project):
    project.pytester.makeconftest("import sys; sys.modules['vl_convert'] = None")
    project.write_module(make_method_source(body="open('ran', 'w')"))
    run = project.run_gate("--foldbench-report=r.html")
    assert run.ret == 4
    assert "pytest-foldbench[html]" in run.text
    assert not (project.path / "ran").exists()
