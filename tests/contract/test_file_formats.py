"""The files that users store or parse: baseline bytes, JSON keys and TSV columns.

The files in expected/ were written by a release, and are never regenerated. An addition is declared in the `ADDED_`
constants here.
"""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from support import WITHOUT_OTHER_PLUGINS

# Under xdist's --dist loadgroup, one worker then runs the project once.
pytestmark = pytest.mark.xdist_group("file_formats")

EXPECTED = Path(__file__).parent / "expected"
# Metrics and tolerances that baselines have gained.
ADDED_METRICS = ["length_matched_auc", "roc5", "sum3"]
# Columns that the query rows of baselines have gained.
ADDED_BASELINE_FIELDS = ["length_matched_auc", "roc5", "hits_reported", "top_wrong_length"]
# Key paths that the JSON report has gained, written as in expected/report-keys.txt.
ADDED_REPORT_KEYS = [
    "results[].changed_queries",
    "results[].changed_queries.better",
    "results[].changed_queries.total",
    "results[].changed_queries.worse",
    "results[].result_notes",
    "results[].source.read_as",
    "results[].queries[].superfamily",
    *(f"results[].queries[].{name}" for name in ADDED_BASELINE_FIELDS),
    *(f"results[].metrics.{name}" for name in ADDED_METRICS),
]
# New columns follow the pinned ones.
ADDED_TSV_COLUMNS = ["superfamily", *ADDED_BASELINE_FIELDS]

METHODS = """
import os
import zlib

import numpy as np

import pytest_foldbench as foldbench

LIBRARY = foldbench.Library.load("scope82")


def make_scores(seed):
    "Integers from a checksum, which no version of numpy changes."
    folds = np.array([label.rsplit(".", 2)[0] for label in LIBRARY.labels])
    noise = [[zlib.crc32(f"{seed} {query} {target}".encode()) % 997 for target in LIBRARY.ids] for query in LIBRARY.ids]
    return np.array(noise) + int(os.environ["SIGNAL"]) * (folds[:, None] == folds)


@foldbench.method(tolerances={"top_hits": 2}, limits={"auc": 0.5})
def plain():
    return foldbench.matrix(make_scores(0), ids=LIBRARY.ids, lower_is_better=False)


@foldbench.method(optional=True, protocols=["fold", "foldseek", "reseek"])
def evalues(tmp_path):
    rows = [
        f"{query}\\t{target}\\t{2.0 ** ((1000 - score) // 20):.3e}\\t{score}\\n"
        for query, scores in zip(LIBRARY.ids, make_scores(1).tolist())
        for target, score in zip(LIBRARY.ids, scores)
        if score > 800
    ]
    (tmp_path / "hits.tsv").write_text("".join(["query\\ttarget\\tevalue\\tbits\\n", *rows]))
    return foldbench.hits(tmp_path / "hits.tsv", score="bits")


@foldbench.method(repeats=3)
def repeats(foldbench_repeat):
    return foldbench.matrix(make_scores(2 + foldbench_repeat), ids=LIBRARY.ids, lower_is_better=False)


@foldbench.method(trained_on=foldbench.Library("training", LIBRARY.ids[::6], LIBRARY.labels[::6]))
def trained():
    return foldbench.matrix(make_scores(5), ids=LIBRARY.ids, lower_is_better=False)
"""


@pytest.fixture(scope="module")
def project_directory(tmp_path_factory):
    """A project after an update, and after a run with worse scores that wrote report.json and report.tsv."""
    directory = tmp_path_factory.mktemp("project")
    (directory / "pytest.ini").write_text("[pytest]\nfoldbench_libraries = scope82\n")
    (directory / "test_methods.py").write_text(METHODS)
    reports = ["--foldbench-report=report.json", "--foldbench-report=report.tsv"]
    for signal, arguments, exit_code in [("600", ["--foldbench-update"], 0), ("250", ["--foldbench", *reports], 1)]:
        command = [sys.executable, "-m", "pytest", *WITHOUT_OTHER_PLUGINS.split(), *arguments]
        process = subprocess.run(command, cwd=directory, env=os.environ | {"SIGNAL": signal}, capture_output=True)
        assert process.returncode == exit_code, process.stdout.decode()
    return directory


def remove_additions(text):
    """Return a baseline's text without the declared additions. All other bytes stay."""
    for name in ADDED_METRICS:
        text = re.sub(rf',\s+"{name}": [^,\n}}]+', "", text)
    lines, fields = [], []
    for line in text.split("\n"):
        if line.lstrip().startswith('"fields": '):
            fields = json.loads(line.partition(":")[2].removesuffix(","))
            line = re.sub(r', "(\w+)"', lambda match: "" if match[1] in ADDED_BASELINE_FIELDS else match[0], line)
        elif row := re.fullmatch(r"\[(.*)(\],?)", line):
            cells = zip(fields, row[1].split(","), strict=True)
            line = f"[{','.join(cell for field, cell in cells if field not in ADDED_BASELINE_FIELDS)}{row[2]}"
        lines.append(line)
    return "\n".join(lines)


@pytest.mark.parametrize(
    "name", ["fold/plain", "fold/evalues", "foldseek/evalues", "reseek/evalues", "fold/repeats", "fold/trained"]
)
def test_baseline_bytes_are_unchanged(project_directory, name):
    actual = (project_directory / "foldbench-baselines" / "scope82" / f"{name}.json").read_bytes().decode()
    assert remove_additions(actual) == (EXPECTED / "baselines" / f"{name}.json").read_bytes().decode()


def collect_key_paths(value, path=""):
    """Return paths such as `results[].where.folds[].name`. `*` stands for a fold, a metric, a level or an overlap."""
    if isinstance(value, list):
        return {found for item in value for found in collect_key_paths(item, f"{path}[]")}
    if not isinstance(value, dict):
        return set()
    wildcard_parents = r"(fold_names|changes|tolerances|limits|\.sd|\.baseline|length_alone|\]\.repeats\[\]\.metrics)$"
    is_wildcard = re.search(wildcard_parents + r"|by_overlap\.\w+$", path)
    children = [(f"{path}.{'*' if is_wildcard else key}".lstrip("."), child) for key, child in value.items()]
    return {found for key, child in children for found in (key, *collect_key_paths(child, key))}


def test_json_report_keys_are_unchanged(project_directory):
    actual = collect_key_paths(json.loads((project_directory / "report.json").read_text()))
    expected = [*(EXPECTED / "report-keys.txt").read_text().split(), *ADDED_REPORT_KEYS]
    assert sorted(actual) == sorted(expected)


def test_metric_tables_of_the_json_report_are_keyed_by_metric(project_directory):
    results = json.loads((project_directory / "report.json").read_text())["results"]
    result = next(result for result in results if result["method"] == "repeats")
    for metrics in (result["baseline"], result["sd"], result["repeats"][0]["metrics"]):
        assert list(metrics) == list(result["metrics"])
    assert {"adjusted_rank", "top_hits", "sensitivity"} <= result["changes"].keys() & result["length_alone"].keys()


def test_tsv_columns_are_unchanged(project_directory):
    actual = (project_directory / "report.tsv").read_text().partition("\n")[0].split("\t")
    assert actual == [*(EXPECTED / "tsv-columns.txt").read_text().split(), *ADDED_TSV_COLUMNS]
