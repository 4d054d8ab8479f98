"""From a method's item to its outcome. The rules that give a status are tested in tests/gate/test_decision.py."""

import os
import pty
import re
import shutil
import subprocess
import sys
from pathlib import Path
from xml.etree import ElementTree

import pytest

import pytest_foldbench as foldbench

from support import LABELS, format_table_text, get_shared_path, make_method_source


def test_baseline_is_recorded_gated_and_updated(project):
    project.write_module(make_method_source(), make_method_source("other"))
    first = project.run_gate()
    assert first.ret == 1
    assert first.statuses["m"] == "no-baseline"
    assert project.read_baselines() == {}
    first.stdout.fnmatch_lines(["m  *1.00*27*1.000*NO-BASELINE", "(length alone)*", "(chance)*21.3"])
    assert project.run_update().statuses["m"] == "updated"
    passed = project.run_gate()
    assert passed.ret == 0
    assert passed.statuses["m"] == "ok"

    project.set_failed_count(9)
    before, failed = project.read_baselines(), project.run_gate()
    assert failed.ret == 1
    assert failed.statuses["m"] == "regressed"
    assert project.read_baselines() == before
    failed.stdout.fnmatch_lines(["*T went from 27 to 18 (-9, -33.3%, tolerance 3%*", "Queries that lost most"])
    assert "Folds that lost most" not in failed.text
    assert "m: Folds that lost most" in project.run_gate("-v").text
    assert max(len(line) for line in failed.outlines if "pytest" not in line and "plugins:" not in line) <= 100
    accepted = project.run_suggested_command(failed, "--foldbench-update")
    assert accepted.ret == 0
    assert len(accepted.results) == 1
    assert accepted.results[0]["baseline"]["top_hits"] == 27
    assert "updated (worse)" in accepted.text
    assert "accepted: T went from 27 to 18" in accepted.text
    assert sorted(project.run_gate().statuses.values()) == ["ok", "regressed"]


def test_baseline_is_deterministic_with_one_line_per_query(project):
    project.write_module(make_method_source())
    project.run_update()
    first = project.get_baseline_path().read_text()
    project.run_update()
    assert project.get_baseline_path().read_text() == first
    assert first.count('\n["d') == 27
    assert str(project.path) not in first


def test_xdist_gives_the_same_summary_and_files(project):
    project.write_module(
        make_method_source("one"), make_method_source("two", "protocols=['fold', 'superfamily']", "return graded(0)")
    )
    project.run_update()
    stored = project.read_baselines()
    assert project.run_update("-n", "2").ret == 0
    assert project.read_baselines() == stored
    project.set_failed_count(9)
    alone, distributed = project.run_gate(), project.run_gate("-n", "2")

    def get_summary(run):
        """With each time, such as 0.1s, blanked out."""
        return re.sub(r"\d\.\d+s\b", "time", run.text.split("= foldbench: ", 1)[1].split("short test summary")[0])

    def remove_costs(run):
        return [{**result, "seconds": 0, "cpu_seconds": 0, "peak_memory_mb": 0} for result in run.results]

    assert alone.ret == 1
    assert get_summary(alone) == get_summary(distributed)
    assert remove_costs(alone) == remove_costs(distributed)


def test_method_tolerance_overrides_project_tolerance(project):
    project.write_ini(
        "foldbench_tolerances =", *(f"  {name} = off" for name in ("adjusted_rank", "top_hits", "sensitivity"))
    )
    project.write_module(
        make_method_source(options="tolerances={'scope82:top_hits': 3}"), make_method_source("ungated")
    )
    project.run_update()
    project.set_failed_count(4)
    assert project.run_gate().statuses == {"m": "regressed", "ungated": "ok"}


def test_limit_blocks_the_update_of_all_protocols(project):
    project.write_module(
        make_method_source(options="protocols=['fold', 'family'], limits={'scope82:fold:top_hits': 20}")
    )
    project.set_failed_count(7)
    project.record_baselines()
    project.set_failed_count(8)
    before, run = project.read_baselines(), project.run_update()
    assert run.ret == 1
    assert project.read_baselines() == before
    assert "T 19 is past its limit of 20" in run.text
    assert "--foldbench-update" not in project.run_gate().text


def test_improvement_fails_only_with_the_ratchet(project):
    project.write_module(make_method_source())
    project.set_failed_count(9)
    project.run_update()
    project.set_failed_count(0)
    run = project.run_gate("-v")
    assert run.ret == 0
    assert run.statuses == {"m": "improved"}
    assert "To record the gain" in run.text
    project.write_ini("foldbench_ratchet = true")
    run = project.run_gate()
    assert run.ret == 1
    assert run.statuses == {"m": "improved"}
    project.run_suggested_command(run, "--foldbench-update")
    assert project.run_gate().ret == 0


def test_baseline_depends_on_labels_but_not_on_their_order(project):
    project.write_ini(libraries="tiny.tsv")
    project.write_module(make_method_source(body="return foldbench.pairwise(lambda q, t: q.id[0] == t.id[0])"))
    (project.path / "tiny.tsv").write_text(format_table_text(LABELS.items()))
    project.record_baselines()
    before = project.read_baselines()
    (project.path / "tiny.tsv").write_text(format_table_text(reversed(LABELS.items())))
    assert project.run_update().ret == 0
    assert project.read_baselines() == before
    (project.path / "tiny.tsv").write_text(format_table_text({**LABELS, "c1": "c.4.1.1"}.items()))
    run = project.run_gate()
    assert run.ret == 1
    assert run.statuses == {"m": "not-comparable"}


def test_update_repairs_damaged_and_outdated_baselines(project):
    project.write_module(
        make_method_source("edited"), make_method_source("conflicted"), make_method_source("required", "optional=True")
    )
    project.record_baselines()
    original = project.get_baseline_path("edited").read_text()
    project.get_baseline_path("edited").write_text(original.replace('"top_hits": 27', '"top_hits": 18'))
    project.get_baseline_path("conflicted").write_text("<<<<<<< HEAD\n{}\n=======\n{}\n>>>>>>> other\n")
    project.write_module(make_method_source("edited"), make_method_source("conflicted"), make_method_source("required"))
    run = project.run_gate()
    assert run.ret == 1
    assert run.statuses == {"edited": "error", "conflicted": "error", "required": "not-comparable"}
    assert "edited.json is damaged" in run.text
    assert "merge conflict. An update repairs it" in run.text
    run = project.run_update()
    assert run.ret == 0
    assert "so nothing was compared" in run.text
    assert project.get_baseline_path("edited").read_text() == original


def test_newer_format_is_never_overwritten_or_removed(project):
    project.write_module(make_method_source())
    project.get_baseline_path().parent.mkdir(parents=True)
    for name in ("m", "removed"):
        project.get_baseline_path(name).write_text('{"format": 99}')
    before, run = project.read_baselines(), project.run_update()
    assert run.ret == 1
    assert ["Upgrade" in result["failures"][0] for result in run.results] == [True, True]
    assert project.read_baselines() == before


UNUSED_THRESHOLD = "applies to no library and protocol"
# The decorator's keywords, the body, and a part of the expected message.
INVALID_METHODS = [
    ("", "return foldbench.matrix(np.full((82, 82), np.nan))", "is NaN"),
    ("", "return foldbench.matrix(np.ones((3, 3)))", "shape (3, 3)"),
    ("", "return foldbench.pairwise(lambda q, t: 'high')", "'high'"),
    ("", "return foldbench.per_query(lambda q, t: {'zz': 1})", "unknown id 'zz'"),
    ("", "return foldbench.embeddings([], similarity='x')", "unknown similarity"),
    ("", "pass", "got None in place of a scorer"),
    ("libraries=['scope83']", "pass", "unknown library 'scope83'"),
    ("protocols=['folds']", "pass", "unknown protocol 'folds'"),
    ("tolerances={'rank': '1%'}", "pass", "unknown metric"),
    ("tolerances={'z_wrong': 1}", "pass", "unknown metric"),
    ("tolerances={'top_hits': '-1%'}", "pass", "'-1%' of top_hits is not valid"),
    ("tolerances={'top_hits': float('nan')}", "pass", "not valid"),
    ("tolerances={'scope28:top_hits': 1}", "pass", "unknown library in the key"),
    ("tolerances={'sensitivity': 3}", "pass", 'can never fail: sensitivity lies between 0 and 1. Did you mean "3%"'),
    ("exact=True, repeats=2", "pass", "can't be combined with `repeats`"),
    ("exact='no'", "pass", "`exact` must be True or False, got 'no'"),
    ("limits={'top_hits': '5%'}", "pass", "must be a number"),
    ("limits={'sepq_1': 0.5}", "pass", f"'sepq_1' {UNUSED_THRESHOLD}"),
    ("libraries=['scope82'], limits={'scope1500:top_hits': 99}", "pass", UNUSED_THRESHOLD),
    ("protocols=['fold'], limits={'scope82:family:top_hits': 99}", "pass", UNUSED_THRESHOLD),
    ("protocols=['fold'], tolerances={'sepq_1': 0}", "pass", UNUSED_THRESHOLD),
    ("tolerances={'sepq_1': 0}", "pass", UNUSED_THRESHOLD),
    ("optional='False'", "pass", "`optional` must be True or False"),
    ("limits={'top_hits': 5}, protocols=['fold', 'family']", "pass", '"scope82:fold:top_hits"'),
]


def test_invalid_method_gets_a_short_error_and_others_run(project):
    invalid = {f"invalid{index}": row for index, row in enumerate(INVALID_METHODS)}
    project.write_module(*map(make_method_source, invalid), make_method_source("valid"))
    project.record_baselines()
    project.write_module(
        *(make_method_source(name, options, body) for name, (options, body, _) in invalid.items()),
        make_method_source("valid"),
    )
    before, run = project.read_baselines(), project.run_update()
    assert run.ret == 1
    assert project.read_baselines() == before
    assert {result["method"] for result in run.results if result["status"] == "error"} == set(invalid)
    assert run.statuses["valid"] == "updated"
    for name, (_, _, message) in invalid.items():
        assert any(line.startswith(f"{name} on scope8") and message in line for line in run.outlines), message
    assert "pytest_foldbench/" not in run.text


def test_exception_shows_user_traceback_and_query(project):
    project.write_module(
        "def broken(query, target):\n    return {}['key']\n",
        make_method_source(body="return foldbench.pairwise(broken)"),
    )
    run = project.run_gate()
    run.stdout.fnmatch_lines([">*return {}[[]'key'[]]", "E*KeyError*", "E*while scoring query 'd*'"])
    assert run.statuses == {"m": "error"}
    assert "pytest_foldbench/" not in run.text


SKIPPED_METHODS = {
    "by_mark": make_method_source("by_mark", "marks=pytest.mark.skip(reason='later'), {}"),
    "by_inner_mark": "@foldbench.method({})\n@pytest.mark.skip\ndef by_inner_mark(): pass",
    "in_fixture": make_method_source("in_fixture", "{}", "pytest.importorskip('not_installed')"),
    "in_scorer": make_method_source("in_scorer", "{}", "return foldbench.pairwise(lambda q, t: pytest.skip('no'))"),
    "by_xfail": make_method_source("by_xfail", "marks=pytest.mark.xfail(run=False), {}"),
    "with_module": "pytest.importorskip('not_installed')" + make_method_source("with_module", "{}"),
}


@pytest.mark.parametrize("optional", [False, True])
def test_skipped_method_with_a_baseline_fails_unless_optional(project, optional):
    project.write_module(make_method_source("other"), file="test_other.py")
    for name in SKIPPED_METHODS:
        project.write_module(make_method_source(name, f"optional={optional}"), file=f"test_{name}.py")
    project.record_baselines()
    for name, source in SKIPPED_METHODS.items():
        project.write_module(source.format(f"optional={optional}"), file=f"test_{name}.py")
    before, run = project.read_baselines(), project.run_gate()
    assert run.ret == int(not optional)
    assert run.statuses == {**dict.fromkeys(SKIPPED_METHODS, "skipped"), "other": "ok"}
    assert {result["method"] for result in run.results if result["failures"]} == set(
        () if optional else SKIPPED_METHODS
    )
    assert project.run_update().ret == run.ret
    assert project.read_baselines() == before
    assert project.run_gate("-k", "other").ret == 0


def test_xfail_hides_no_failure(project):
    bodies = {
        "worse": "return graded(9)",
        "setup": "raise KeyError",
        "call": "return foldbench.pairwise(lambda q, t: 1 / 0)",
    }
    project.write_module(*map(make_method_source, bodies))
    project.record_baselines()
    project.write_module(*(make_method_source(name, "marks=pytest.mark.xfail", body) for name, body in bodies.items()))
    run = project.run_gate()
    assert run.ret == 1
    run.assert_outcomes(failed=2, errors=1)


@pytest.mark.parametrize("arguments", [[], ["-n2", "--cov=.", "--randomly-seed=1"]], ids=["alone", "all plugins"])
def test_first_failure_stands_under_reruns(project, arguments):
    stable = make_method_source("stable", body="return graded(0)")
    project.write_module(make_method_source(), stable, make_method_source("removed"))
    project.record_baselines()
    project.write_module("attempts = iter([9, 0, 0])", make_method_source(body="return graded(next(attempts))"), stable)
    project.use_all_plugins()
    run = project.run_gate("--reruns=2", *arguments)
    assert run.ret == 1
    assert run.statuses == {"m": "regressed", "stable": "ok", "removed": "stale"}
    assert run.parseoutcomes()["passed"] == 1


def test_update_never_records_a_method_whose_teardown_raised(project):
    for scope in ("function", "module", "session"):
        project.write_module(
            make_method_source(f"own_{scope}", f"scope={scope!r}", "yield graded()\nraise KeyError"),
            f"@pytest.fixture(scope={scope!r})\ndef database(request): request.addfinalizer(lambda: 1 / 0)\n",
            f"@foldbench.method\ndef dependent_{scope}(database): return graded()\n",
            make_method_source(f"unrelated_{scope}"),
            "def test_last(): pass",
            file=f"test_{scope}.py",
        )
    run = project.run_update()
    assert run.ret == 1
    assert [name for name, status in run.statuses.items() if status != "error"] == [
        Path(path).stem for path in sorted(project.read_baselines())
    ]
    assert sorted(project.read_baselines()) == [
        f"scope82/fold/unrelated_{s}.json" for s in ("function", "module", "session")
    ]


def test_late_teardown_skip_and_xfail_fail_under_xdist(project):
    project.write_module(
        make_method_source("late"),
        make_method_source("skipped"),
        make_method_source("xfailed"),
        make_method_source("innocent"),
    )
    project.run_update()
    project.write_module(
        make_method_source("late", "scope='session'", "yield graded()\nraise KeyError"),
        make_method_source("skipped", "marks=pytest.mark.skip"),
        make_method_source("xfailed", "marks=pytest.mark.xfail", "return graded(9)"),
        make_method_source("innocent"),
        "def test_last(): pass",
    )
    run = project.run_gate("-n", "1")
    assert run.statuses == {"late": "error", "skipped": "skipped", "xfailed": "regressed", "innocent": "ok"}
    run.assert_outcomes(passed=3, failed=1, errors=2)


def test_method_cannot_take_the_baseline_of_another_file(project):
    project.write_module(make_method_source())
    project.run_update()
    before = project.read_baselines()
    project.write_module(make_method_source(body="return graded(9)"), file="test_twin.py")
    run = project.run_update("test_twin.py")
    assert run.ret == 1
    assert "same name in test_methods.py" in run.text
    assert project.read_baselines() == before


def test_gated_metric_without_its_plugin_fails(project):
    metric = "foldbench.Metric('mine', lambda q: q.auc, better='higher', tolerance=0)"
    project.write_module(f"def pytest_foldbench_metrics(): return [{metric}]", file="conftest.py")
    project.write_module(make_method_source())
    project.run_update()
    (project.path / "conftest.py").unlink()
    assert [run.ret for run in (project.run_gate(), project.run_update(), project.run_gate())] == [1, 0, 0]


def test_tolerance_may_name_the_protocol_of_another_method(project):
    project.write_ini("foldbench_tolerances = scope82:mine:top_hits = 5")
    project.write_module(make_method_source(), make_method_source("other", "protocols=[foldbench.Protocol('mine')]"))
    assert [result["tolerances"]["top_hits"] for result in project.run_update().results] == ["3%", 5]


def test_library_must_be_requested_as_an_argument(project):
    project.write_module("""
        @foldbench.method(scope="session")
        def m(request):
            return graded(library=request.getfixturevalue("foldbench_library"))
    """)
    assert "must be an argument" in project.run_update().text
    assert project.read_baselines() == {}


def test_plain_fixture_cannot_shadow_a_method(project):
    project.write_module(make_method_source("a", "name='kmer'"), "@pytest.fixture\ndef kmer(): return graded(5)")
    assert "hides the method" in project.run_update().text
    assert project.read_baselines() == {}


def test_junit_report_has_failure_and_metrics(project):
    project.write_module(make_method_source())
    project.record_baselines()
    project.set_failed_count(9)
    project.run_gate("--junitxml=junit.xml")
    case = ElementTree.parse(project.path / "junit.xml").find(".//testcase")
    assert "T went from 27 to 18" in case.find("failure").text
    assert {p.get("name"): p.get("value") for p in case.iter("property")}["foldbench.fold.top_hits"] == "18"


def test_pdb_stops_in_the_user_frame(project):
    project.write_module(make_method_source(body="return foldbench.pairwise(lambda query, target: 1 / 0)"))
    run = project.pytester.run(sys.executable, "-m", "pytest", "--foldbench", "--pdb", stdin=b"p [query]\nc\n")
    run.stdout.fnmatch_lines(["*[[]Domain('d*')[]]"])


@pytest.mark.parametrize("in_ci", ["", "true"])
def test_progress_is_shown_on_a_terminal_outside_ci(project, in_ci):
    project.write_module(
        "import time", make_method_source(body="return foldbench.pairwise(lambda q, t: time.sleep(0.0005) or 1)")
    )
    ours, theirs = pty.openpty()
    env = {**os.environ, "CI": in_ci, "TERM": "xterm"}
    subprocess.run(
        [sys.executable, "-m", "pytest", "--foldbench-update"], stdout=theirs, stderr=theirs, env=env, check=True
    )
    os.write(theirs, b"END")
    shown = b""
    while not shown.endswith(b"END"):
        shown += os.read(ours, 65536)
    os.close(ours), os.close(theirs)
    assert (b" left" in shown) == (not in_ci)


# Swaps the best relative and the best wrong target of one query, and nothing else.
SWAP_ONE_PAIR = """
matrix = scores(0) + np.arange(82) / 1000
if os.environ.get("FAILED_COUNT") == "1":
    query = np.flatnonzero(scores(0).sum(axis=1) > 3)[0]
    matrix[query, scores(0)[query] == 0] *= -1
    matrix[query, np.flatnonzero(scores(0)[query])[-1]] = -0.0005
return foldbench.matrix(matrix)
"""


def test_exact_mode_fails_on_a_change_within_the_tolerances(project):
    project.write_module(
        make_method_source("by_keyword", "exact=True", SWAP_ONE_PAIR),
        make_method_source("by_default", "", SWAP_ONE_PAIR),
        make_method_source("never", "exact=False", SWAP_ONE_PAIR),
        make_method_source("worse", "exact=True", "return graded(9 * int(os.environ.get('FAILED_COUNT', 0)))"),
    )
    project.record_baselines()
    assert project.run_gate().ret == 0
    project.set_failed_count(1)
    assert project.run_gate().statuses == {
        "by_keyword": "changed",
        "by_default": "ok",
        "never": "ok",
        "worse": "regressed",
    }
    project.write_ini("foldbench_exact = true")
    run = project.run_gate("-k", "not worse")
    assert run.ret == 1
    assert run.statuses == {"by_keyword": "changed", "by_default": "changed", "never": "ok"}
    assert project.run_suggested_command(run, "--foldbench-update").statuses == {"by_keyword": "updated"}


def test_project_wide_exact_mode_needs_an_exception_for_repeats(project):
    project.write_ini("foldbench_exact = true")
    project.write_module(
        make_method_source("random", "repeats=2"), make_method_source("exempt", "repeats=2, exact=False")
    )
    run = project.run_update()
    assert run.statuses == {"random": "error", "exempt": "updated"}
    assert "Set exact=False" in run.text


@pytest.mark.parametrize(("ours", "theirs"), [(0, 9), (9, 0)])
def test_update_of_a_conflict_reports_a_loss_against_either_parent(project, cli, ours, theirs):
    project.monkeypatch.chdir(project.path)
    project.write_module(make_method_source())
    project.commit_baselines(4, "base")
    project.commit_baselines(theirs, "theirs")
    project.run_git("checkout", "base")
    project.commit_baselines(ours, "ours")
    project.run_git("merge", "theirs", check=False)
    conflict = project.get_baseline_path().read_text()
    project.set_failed_count(9)
    assert project.run_gate().statuses == {"m": "error"}
    accepted = cli("accept", "report.json").out
    project.get_baseline_path().write_text(conflict)
    for text in (accepted, project.run_update().text):
        words = " ".join(text.split())
        assert "updated (worse)" in words
        assert "accepted: T went from 27 to 18" in words
        assert "compared with the committed one in HEAD and MERGE_HEAD" in words


def test_passing_run_prints_at_most_ten_lines(project):
    project.write_module(make_method_source(body="return graded(9)"))
    project.record_baselines()
    lines = project.pytester.runpytest("--foldbench").outlines
    start = next(index for index, line in enumerate(lines) if "= foldbench: " in line)
    own_lines = [line for line in lines[:start] if line.startswith("foldbench")] + lines[start:-1]
    assert len(own_lines) <= 10
    assert max(map(len, own_lines)) <= 100
    assert any("identical" in line for line in own_lines)


def test_unlabelled_training_fasta_is_matched_by_sequence(project):
    library = foldbench.Library.load("scope82")
    (project.path / "train.fa").write_text("".join(f">x{n}\n{domain.sequence}\n" for n, domain in enumerate(library)))
    project.write_module(make_method_source(options="trained_on='train.fa'"))
    [result] = project.run_update().results
    assert {name: metrics["queries"] for name, metrics in result["by_overlap"].items()} == {"sequence": 27}


def test_bug_on_unusual_residues_fails_on_the_edge_library(project):
    shutil.copytree(get_shared_path("cases/blind-library"), project.path, dirs_exist_ok=True)
    project.write_ini(libraries="scope-edge")
    project.record_baselines()
    project.monkeypatch.setenv("BUG", "1")
    assert set(project.run_gate().statuses.values()) == {"regressed"}
