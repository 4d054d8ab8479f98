"""A result's cost is that of the method alone. Each method here uses a known amount of CPU time and memory."""

import sys

import pytest

import pytest_foldbench as foldbench

from support import HITS, format_table_text, make_method_source, make_tiny_library

# Busy-waits for `seconds` of CPU time, while holding 100 MB.
WORK = """
import time
def use_cpu(seconds):
    buffer, end = b"x" * (100 << 20), time.process_time() + seconds
    while time.process_time() < end:
        time.sleep(0)
"""


def test_cost_includes_a_program_and_its_descendants(tmp_path):
    (tmp_path / "hits.tsv").write_text(format_table_text(HITS))
    script = '"$0" -c "$1"; cat "$2"'
    scorer = foldbench.command(["sh", "-c", script, sys.executable, f"{WORK}use_cpu(0.4)", tmp_path / "hits.tsv"])
    result = foldbench.evaluate(scorer, make_tiny_library())
    assert result.cpu_seconds >= 0.39
    assert result.seconds >= 0.39
    assert 100 <= result.peak_memory_mb < 150


def test_precomputed_scores_have_no_cost():
    assert foldbench.evaluate(foldbench.hits(HITS), make_tiny_library()).cpu_seconds is None


@pytest.mark.parametrize(
    "scorer",
    [
        "foldbench.per_query(lambda q, t: use_cpu(0.015) or [1] * 82)",
        "foldbench.pairwise(lambda q, t: (q is t and use_cpu(0.015)) or 1, symmetric=True)",
        "foldbench.embeddings(lambda domains: use_cpu(0.015 * len(domains) / 3) or [[1, 2]] * len(domains))",
    ],
    ids=["per_query", "symmetric", "embeddings"],
)
def test_cost_includes_a_python_function(scorer):
    names = {"foldbench": foldbench}
    exec(WORK.replace("100 << 20", "1"), names)
    assert foldbench.evaluate(eval(scorer, names), "scope82").cpu_seconds >= 27 * 0.015


def test_shared_fixture_counts_for_every_method_and_its_limit(project):
    shared = "\n@pytest.fixture(scope='session')\ndef model():\n    use_cpu(0.3)\n"
    marks = "marks=pytest.mark.usefixtures('model')"
    project.write_module(
        WORK,
        shared,
        make_method_source("first", marks),
        make_method_source("second", f"{marks}, limits={{'cpu_seconds': 0.25}}"),
    )
    run = project.run_update()
    assert run.statuses == {"first": "updated", "second": "regressed"}
    assert min(result["cpu_seconds"] for result in run.results) >= 0.3
    assert min(result["peak_memory_mb"] for result in run.results) >= 90
    assert "seconds" not in project.get_baseline_path("first").read_text()
    run.stdout.fnmatch_lines(["method*CPU*status"])


def test_time_options_apply_to_the_files_in_order(cli, tmp_path):
    for name in ("a.tsv", "b.tsv"):
        (tmp_path / name).write_text(format_table_text(HITS))
    arguments = "score", "a.tsv", "b.tsv", "--library=tiny.tsv", "--seconds=2"
    results = cli(*arguments, "--seconds=3", "--cpu-seconds=8", "--cpu-seconds=9", report="r.json").results
    assert [(result["seconds"], result["cpu_seconds"]) for result in results] == [(2, 8), (3, 9)]
    assert "once for each" in cli(*arguments).err
    assert "positive number" in cli(*arguments, "--seconds=nan").err


def test_vectors_from_a_cache_give_no_cost(tmp_path):
    scorer = foldbench.embeddings(lambda domains: [[len(d.sequence), 99] for d in domains], cache=tmp_path, key="k")
    assert foldbench.evaluate(scorer, "scope82").cpu_seconds is not None
    assert foldbench.evaluate(scorer, "scope82").cpu_seconds is None


def test_a_fixture_that_is_fetched_later_counts_once_for_each_method(project):
    shared = "\n@pytest.fixture(scope='session')\ndef model():\n    use_cpu(0.3)\n"
    fetching = make_method_source("m", "params=[1, 2]", "request.getfixturevalue('model')\nreturn graded()")
    # Without the buffer, whose page faults can take as long as the loop.
    project.write_module(WORK.replace("100 << 20", "1"), shared, fetching.replace("m()", "m(request)"))
    for result in project.run_update().results:
        assert 0.3 <= result["cpu_seconds"] < 0.6


def test_tolerance_on_a_cost_raises_in_pytest(project):
    project.write_module(make_method_source(options="tolerances={'cpu_seconds': '50%'}"))
    assert "holds no cost. Give it a limit" in project.run_update().text
