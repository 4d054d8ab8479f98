"""Small libraries and projects that many tests share."""

import json
import os
import shlex
import shutil
import subprocess
import textwrap
import time
from pathlib import Path

import pytest

import pytest_foldbench as foldbench

ROOT = Path(__file__).parent.parent
# These plugins slow every start, and after an in-process xdist run pytest-rerunfailures can leave threads spinning.
WITHOUT_OTHER_PLUGINS = "-p no:randomly -p no:rerunfailures -p no:pytest_cov -p no:platformdirs -p no:hypothesispytest"

# By calculation:   a1: a2 > b1 > a3   ranks 1, 3      2 / 1.5      top right, half found
#                   a2: b1 > a1 = c1   ranks 2.5, 4.5  3.5 / 1.5    a3 unreported, tied with b2
#                   a3: nothing        ranks 3, 3      3 / 1.5
#                   b1: b2 > a1        rank 1          1            top right, all found
#                   b2: c1 > b1        rank 2          2
LABELS = {"a1": "a.1.1.1", "a2": "a.1.1.2", "a3": "a.1.2.1", "b1": "a.10.1.1", "b2": "a.10.1.1", "c1": "c.3.1.1"}
HITS = [
    ("a1", "a1", 99.5), ("a1", "a2", 50.5), ("a1", "b1", 40.0), ("a1", "a3", 30.0),
    ("a2", "b1", 45.0), ("a2", "a1", 20.0), ("a2", "c1", 20.0),
    ("b1", "b2", 60.0), ("b1", "a1", 10.0),
    ("b2", "c1", 33.3), ("b2", "b1", 12.5),
]  # fmt: skip
EXPECTED_METRICS = {
    "adjusted_rank": pytest.approx((2 / 1.5 + 3.5 / 1.5 + 2 + 1 + 2) / 5),
    "top_hits": 2,
    "sensitivity": pytest.approx(0.3),
    "queries": 5,
    "unanswered": 1,
}


def make_tiny_library(labels=LABELS, **options):
    return foldbench.Library("tiny", labels, labels.values(), **options)


def get_headline_metrics(metrics):
    return {name: metrics[name] for name in EXPECTED_METRICS}


def format_table_text(rows, separator="\t", ending="\n"):
    return "".join(separator.join(map(str, row)) + ending for row in rows)


def make_blast_rows(hits=HITS):
    return [(q, t, 35.5, 80, 3, 1, 1, 80, 2, 81, f"{2**-s:.3e}", s) for q, t, s in hits]


def require_available(is_available, description):
    if not is_available:
        (pytest.fail if os.environ.get("FOLDBENCH_REQUIRE_ALL") else pytest.skip)(f"needs {description}")


def require_program(name):
    require_available(shutil.which(name), f"the program {name} on PATH")
    return shutil.which(name)


def get_shared_path(name):
    path = ROOT.parent / "shared" / name
    require_available(path.exists(), f"../shared/{name}, which is other projects' data and not in this repository")
    return path


def wait_until(condition, timeout=60):
    deadline = time.monotonic() + timeout
    while not condition():
        assert time.monotonic() < deadline, f"the condition was still false after {timeout} s"
        time.sleep(0.01)


# `graded(n)` ranks perfectly, except that the first n queries with a relative get constant scores.
PRELUDE = """
import os
import numpy as np
import pytest
import pytest_foldbench as foldbench

def scores(failed_count=None, library="scope82"):
    library = foldbench.Library.load(library)
    folds = np.array([".".join(label.split(".")[:2]) for label in library.labels])
    same = (folds[:, None] == folds).astype(float)
    failed_count = int(os.environ.get("FAILED_COUNT", 0)) if failed_count is None else failed_count
    same[np.flatnonzero(same.sum(axis=1) > 1)[:failed_count]] = 0
    return same

def graded(failed_count=None, library="scope82"):
    return foldbench.matrix(scores(failed_count, library))
"""


def make_method_source(name="m", options="", body="return graded()"):
    return f"\n@foldbench.method({options})\ndef {name}():\n{textwrap.indent(textwrap.dedent(body), '    ')}\n"


class Project:
    """A user's project on scope82, run through pytester."""

    def __init__(self, pytester, monkeypatch, extra_args=()):
        self.pytester, self.monkeypatch, self.extra_args = pytester, monkeypatch, extra_args
        self.path = pytester.path
        self.baseline_directory = self.path / "foldbench-baselines"
        self._run = pytester.runpytest
        self.write_ini()

    def use_all_plugins(self):
        """Load every installed plugin in the following runs, and run each in a subprocess."""
        for name in ("PYTEST_ADDOPTS", "PYTEST_PLUGINS", "PYTEST_DISABLE_PLUGIN_AUTOLOAD"):
            self.monkeypatch.delenv(name)
        self._run = self.pytester.runpytest_subprocess

    def write_ini(self, *lines, libraries="scope82"):
        self.pytester.makeini("\n".join(["[pytest]", f"foldbench_libraries = {libraries}", *lines]))

    def write_module(self, *parts, file="test_methods.py"):
        (self.path / file).parent.mkdir(parents=True, exist_ok=True)
        (self.path / file).write_text(PRELUDE + "".join(map(textwrap.dedent, parts)))

    def set_failed_count(self, queries):
        """Set the number of queries that `graded()` leaves at chance."""
        self.monkeypatch.setenv("FAILED_COUNT", str(queries))

    def run_pytest(self, *args):
        report = self.path / "report.json"
        report.unlink(missing_ok=True)
        run = self._run(*args, *self.extra_args, f"--foldbench-report={report}")
        run.text = run.stdout.str() + run.stderr.str()
        run.results = json.loads(report.read_text())["results"] if report.exists() else []
        run.statuses = {result["method"]: result["status"] for result in run.results}
        return run

    def run_gate(self, *args):
        return self.run_pytest("--foldbench", *args)

    def run_update(self, *args):
        return self.run_pytest("--foldbench-update", *args)

    def record_baselines(self):
        """Write the baselines that a test starts from, without the cost of xdist."""
        assert self.pytester.runpytest("--foldbench-update").ret == 0

    def run_suggested_command(self, run, option):
        """Run the first command with this option that the output suggests."""
        line = next(line for line in run.outlines if line.replace("'", "").startswith(f"  pytest {option}"))
        return self.run_pytest(*shlex.split(line)[1:])

    def run_git(self, *args, check=True):
        identity = "-c", "user.name=test", "-c", "user.email=test@example.invalid"
        subprocess.run([require_program("git"), *identity, *args], cwd=self.path, check=check, capture_output=True)

    def commit_baselines(self, failed_query_count, tag):
        """Record the baselines with this many queries at chance, then commit and tag them."""
        self.set_failed_count(failed_query_count)
        self.record_baselines()
        for args in (["init"], ["add", self.baseline_directory], ["commit", "-m", tag], ["tag", tag]):
            self.run_git(*args)

    def get_baseline_path(self, name="m", library="scope82", protocol="fold"):
        return self.baseline_directory / library / protocol / f"{name}.json"

    def read_baselines(self):
        """Return the bytes of each baseline file, by relative path."""
        return {
            str(p.relative_to(self.baseline_directory)): p.read_bytes()
            for p in self.baseline_directory.rglob("*")
            if p.is_file()
        }


MARKUP_IDS = ["007", "</script><img/src=x>", "=1+1|`x`", "[a](b)_*c*_", "@all&amp;", "\x1b[31m"]
MARKUP_NAME = "../<b>|*x*:é"


def run_markup_project(project, *args):
    """A regression in which every id, label and name contains HTML, Markdown or terminal markup."""
    labels = ["<b>x</b>"] * 3 + ["~~y~~"] * 2 + ["=z"]
    library = f"foldbench.Library('odd', {MARKUP_IDS}, {labels})"
    body = f"return foldbench.matrix(np.equal.outer({labels}, {labels}) * (1 - int(os.environ['FAILED_COUNT'])))"
    project.write_module(make_method_source(options=f"name={MARKUP_NAME!r}, libraries=[{library}]", body=body))
    project.set_failed_count(0)
    assert project.run_update().ret == 0
    project.set_failed_count(1)
    return project.run_gate(*args)
