"""A baseline that the run doesn't reach fails, unless the user excluded it or it is optional."""

import shlex
import shutil
import subprocess
from pathlib import Path

import pytest

from support import make_method_source

BOTH_BASELINES = ["scope82/fold/m.json", "scope82/fold/other.json"]


DROP = "def pytest_collection_modifyitems(config, items):\n    gone = [i for i in items if i.name.startswith('m[')]\n"


KEEP_OTHERS = "    items[:] = [i for i in items if i not in gone]\n"


# Ways to keep sub/test_m.py from running: a conftest.py, and a line of the ini file.
HIDING_SETUPS = {
    "collect_ignore": ("collect_ignore = ['sub/test_m.py']", ""),
    "collect_ignore_glob": ("collect_ignore_glob = ['sub*']", ""),
    "a hook that ignores": ("def pytest_ignore_collect(collection_path): return collection_path.name == 'sub'", ""),
    "a hook that drops": (DROP + KEEP_OTHERS, ""),
    "a hook that deselects": (DROP + KEEP_OTHERS + "    config.hook.pytest_deselected(items=gone)", ""),
    "a wrapper that drops": (
        "import pytest\n@pytest.hookimpl(wrapper=True, tryfirst=True)\n"
        "def pytest_collection_modifyitems(items):\n    yield\n    items[:] = [i for i in items if 'other' in i.name]",
        "",
    ),
    "testpaths": ("", "testpaths = test_other.py"),
    "norecursedirs": ("", "norecursedirs = sub"),
    "python_files": ("", "python_files = test_o*.py"),
}


def record_two_methods(project, options=""):
    project.write_module(make_method_source("other"), file="test_other.py")
    project.write_module(make_method_source(options=options), file="sub/test_m.py")
    project.record_baselines()


def hide_method(project, how):
    conftest, line = HIDING_SETUPS[how]
    (project.path / "conftest.py").write_text(conftest)
    project.write_ini(line, "markers = slow")


@pytest.mark.parametrize("how", HIDING_SETUPS)
def test_hidden_method_is_not_reached(project, how):
    record_two_methods(project)
    hide_method(project, how)
    run = project.run_gate("--foldbench-report=out.md")
    assert run.ret == 1
    assert run.statuses == {"m": "not-reached", "other": "ok"}
    assert "Failed" in (project.path / "out.md").read_text().splitlines()[0]


def test_uncovered_baselines_get_their_statuses_under_xdist(project):
    project.write_module(
        make_method_source("gone"),
        make_method_source("dropped"),
        make_method_source("moved_on", "protocols=['fold', 'family']"),
    )
    project.write_module(make_method_source("skipped"), file="test_skipped.py")
    record_two_methods(project)
    project.write_module(make_method_source("dropped"), make_method_source("moved_on", "protocols=['fold']"))
    project.write_module("pytest.importorskip('not_installed')", file="test_skipped.py")
    conftest = "collect_ignore = ['sub']\n" + DROP.replace("'m['", "'dropped'") + KEEP_OTHERS
    (project.path / "conftest.py").write_text(conftest)
    run = project.run_update("-n", "2")
    assert run.ret == 1
    assert {(r["method"], r["protocol"]): r["status"] for r in run.results} == {
        ("dropped", "fold"): "not-reached",
        ("gone", "fold"): "updated",
        ("m", "fold"): "not-reached",
        ("moved_on", "family"): "not-reached",
        ("moved_on", "fold"): "updated",
        ("other", "fold"): "updated",
        ("skipped", "fold"): "skipped",
    }
    assert not project.get_baseline_path("gone").exists()
    assert len(project.read_baselines()) == 6


@pytest.mark.parametrize("how", ["collect_ignore", "a hook that deselects"])
def test_filters_exempt_only_what_they_exclude(project, how):
    record_two_methods(project)
    hide_method(project, how)
    covering = [".", "-mnot slow", "-knot absent", "--ignore=elsewhere", "--deselect=x.py", "--foldbench-protocol=fold"]
    assert project.run_gate(*covering, "--foldbench-library=scope82").statuses["m"] == "not-reached"
    for word in ("test_other.py", "-kother", "--ignore=sub", "--ignore-glob=*_m.py", "--deselect=sub/test_m.py::m"):
        run = project.run_gate(word)
        assert run.ret == 0, word
        assert "did not reach the baselines 'scope82/fold/m.json'" in run.text


def test_mark_added_by_a_hook_can_deselect(project):
    record_two_methods(project)
    project.write_ini("markers = slow")
    project.pytester.makeconftest(DROP + "    gone[0].add_marker('slow')")
    run = project.run_gate("-m", "not slow")
    assert run.ret == 0
    run.assert_outcomes(passed=1, deselected=1)


@pytest.mark.parametrize("how", ["collect_ignore", "a hook that drops"])
def test_hidden_optional_method_is_only_listed(project, how):
    record_two_methods(project, "optional=True")
    hide_method(project, how)
    run = project.run_gate()
    assert run.ret == 0
    assert "did not reach the baselines 'scope82/fold/m.json'" in run.text


@pytest.mark.parametrize(
    ("recorded", "key", "narrowing"),
    [
        (["--foldbench-library=copy.tsv"], "foldbench_libraries", ["--foldbench-library=scope82", "-kscope82"]),
        (["--foldbench-protocol=family"], "foldbench_protocols", ["--foldbench-protocol=fold"]),
    ],
)
def test_unlisted_library_or_protocol_is_not_reached(project, recorded, key, narrowing):
    (project.path / "copy.tsv").write_text("p\ta.1.1.1\nq\ta.1.1.1\nr\tb.1.1.1\n")
    project.write_module(make_method_source(body="return foldbench.pairwise(lambda q, t: 1)"))
    project.run_update()
    assert project.run_update(*recorded).ret == 0
    before, run = project.read_baselines(), project.run_update()
    assert run.ret == 1
    assert f"Add that to {key}" in run.text
    assert project.read_baselines() == before
    for word in [*narrowing, "--deselect=foldbench-baselines/"]:
        assert project.run_gate(word).ret == 0
    Path(shlex.split(next(line for line in run.outlines if line.startswith("  rm ")))[1]).unlink()
    assert project.run_gate().ret == 0


def test_hook_that_bypasses_a_collected_method_fails(project):
    record_two_methods(project)
    project.pytester.makeconftest("def pytest_runtest_protocol(item): return item.name.startswith('m[') or None")
    run = project.run_gate()
    assert run.ret == 1
    assert "kept the methods of 'scope82/fold/m.json' from running" in run.text


def test_directory_skipped_by_its_conftest_fails(project):
    project.write_module(make_method_source("other"))
    project.write_module(make_method_source(), file="sub/test_sub.py")
    project.run_update()
    project.write_module("pytest.importorskip('not_installed')", file="sub/conftest.py")
    run = project.run_gate()
    assert run.ret == 1
    assert run.statuses["m"] == "skipped"


def test_mark_filter_does_not_exempt_a_skipped_module(project):
    project.write_ini("markers = quick")
    project.write_module(make_method_source("other", "marks=pytest.mark.quick"), file="test_other.py")
    project.write_module(make_method_source(options="marks='quick'"))
    project.run_update()
    project.write_module("pytest.importorskip('not_installed')")
    assert project.run_gate("-m", "quick").ret == 1
    assert project.run_gate("-m", "foldbench", "-k", "other").ret == 0


def test_skipped_module_can_be_deselected_by_node_id(project):
    project.write_module(make_method_source("other"), file="test_other.py")
    project.write_module(make_method_source(options="params='a'"))
    project.record_baselines()
    project.write_module("pytest.importorskip('not_installed')")
    expected = {"": 0, "::m": 0, "::m[a-scope82]": 0, "::m[b-scope82]": 1}
    assert {node: project.run_gate(f"--deselect=test_methods.py{node}").ret for node in expected} == expected


@pytest.mark.parametrize("optional", [False, True])
def test_empty_parameter_list_is_a_skip(project, optional):
    project.write_module(make_method_source(), make_method_source("device", f"params=['gpu'], optional={optional}"))
    project.run_update()
    before = project.read_baselines()
    project.write_module(make_method_source(), make_method_source("device", f"params=[], optional={optional}"))
    run = project.run_update()
    assert run.ret == int(not optional)
    assert run.statuses["device[gpu]"] == "skipped"
    assert project.read_baselines() == before


@pytest.mark.parametrize("name", ["test_it.py", "conftest.py"])
def test_stale_baseline_fails_until_an_update_removes_it(project, name):
    project.write_module(make_method_source("kept"))
    for removed in ("method", "parameter", "file"):
        project.write_module(make_method_source(f"no_{removed}", "params='a'"), file=f"{removed}/{name}")
    project.run_update("--import-mode=importlib")
    project.write_module(file=f"method/{name}")
    project.write_module(make_method_source("no_parameter", "params='b'"), file=f"parameter/{name}")
    (project.path / "file" / name).unlink()
    run = project.run_gate("-k", "kept", "--import-mode=importlib")
    assert run.ret == 1
    assert run.statuses == {"no_method[a]": "stale", "no_parameter[a]": "stale", "no_file[a]": "stale", "kept": "ok"}
    assert project.run_update("-k", "kept or no_parameter", "--import-mode=importlib").ret == 0
    assert sorted(project.read_baselines()) == ["scope82/fold/kept.json", "scope82/fold/no_parameter[b].json"]


def test_stale_file_with_any_name_is_removed(project):
    project.write_module(make_method_source())
    project.run_update()
    shutil.copy(project.get_baseline_path(), project.get_baseline_path("m copy"))
    assert project.run_update().ret == 0
    assert list(project.read_baselines()) == BOTH_BASELINES[:1]


def test_update_changes_only_the_baselines_that_ran(project):
    project.write_module(
        make_method_source("ran"),
        make_method_source("deselected"),
        "class TestC:\n @foldbench.method\n def inner(self): return graded()",
    )
    project.write_module(make_method_source("elsewhere"), file="test_elsewhere.py")
    project.write_module(make_method_source("broken"), file="test_broken.py")
    project.run_update("--foldbench-protocol=fold", "--foldbench-protocol=family")
    before = project.read_baselines()
    project.write_module("syntax error", file="test_broken.py")
    project.set_failed_count(9)
    project.run_update("-k", "ran", "--ignore=test_elsewhere.py", "--continue-on-collection-errors")
    after = project.read_baselines()
    assert [name for name in before if before[name] != after[name]] == ["scope82/fold/ran.json"]


def test_moved_method_is_not_stale(project):
    project.write_module(make_method_source(), file="test_old.py")
    project.run_update()
    (project.path / "test_old.py").rename(project.path / "test_new.py")
    assert project.run_gate().statuses == {"m": "ok"}


@pytest.mark.parametrize("top", ["", "pytest.importorskip('not_installed')", "import not_installed"])
@pytest.mark.parametrize("is_old_file_gone", [True, False])
def test_method_moved_to_an_uncollected_file_keeps_its_baseline(project, top, is_old_file_gone):
    project.write_module(make_method_source())
    project.write_module(make_method_source("other"), file="test_old.py")
    project.run_update()
    (project.path / "test_old.py").unlink() if is_old_file_gone else project.write_module(file="test_old.py")
    project.write_module(top, make_method_source("other"), file="test_new.py")
    run = project.run_update("--continue-on-collection-errors" if top else "--ignore=test_new.py")
    assert run.ret == 1
    assert "If it is now in test_new.py" in run.text
    assert sorted(project.read_baselines()) == BOTH_BASELINES


def test_collection_error_keeps_stale_baselines(either):
    either.write_module(make_method_source())
    either.write_module(make_method_source("other"), file="test_old.py")
    either.record_baselines()
    (either.path / "test_old.py").unlink()
    either.write_module("import not_installed", "class TestIt(not_installed.Base): pass", file="test_new.py")
    assert either.run_update("--continue-on-collection-errors").ret == 1
    assert sorted(either.read_baselines()) == BOTH_BASELINES


def test_plain_functions_and_star_imports_are_not_methods(project):
    project.write_module(make_method_source(), make_method_source("other"), file="test_old.py")
    project.run_update()
    project.write_module("from numpy import *\ndef m(a, b): pass\ndef other(): pass", file="test_old.py")
    project.write_module(make_method_source())
    assert project.run_update("test_methods.py").statuses == {"m": "updated"}
    (project.path / "test_old.py").rename(project.path / "test_left_out.py")
    assert project.run_update("test_methods.py").ret == 0
    assert list(project.read_baselines()) == BOTH_BASELINES[:1]


def test_rootdirs_can_share_a_baseline_directory(project):
    for name in ("m", "other"):
        project.write_module(make_method_source(name), file=f"{name}/test_{name}.py")
        project.run_update(f"--rootdir={name}", f"--foldbench-baselines={project.baseline_directory}", name)
    assert sorted(project.read_baselines()) == BOTH_BASELINES


def test_update_from_another_rootdir_removes_nothing(project):
    project.write_module(make_method_source(), file="tests/test_a.py")
    project.write_module(make_method_source("other"), file="tests/test_b.py")
    project.run_update()
    project.run_update("--rootdir=tests", f"--foldbench-baselines={project.baseline_directory}", "tests/test_a.py")
    assert sorted(project.read_baselines()) == BOTH_BASELINES


def test_noconftest_keeps_baselines(project):
    project.write_module(make_method_source())
    project.write_module(make_method_source("other"), file="conftest.py")
    project.run_update()
    assert project.run_update("--noconftest").ret == 0
    assert sorted(project.read_baselines()) == BOTH_BASELINES


def test_renamed_method_is_gated_after_the_suggested_move(project):
    project.write_module(make_method_source("old"), make_method_source("kept"))
    project.record_baselines()
    project.write_module(make_method_source("new", body="return graded(9)"), make_method_source("kept"))
    run = project.run_gate()
    assert run.statuses == {"new": "no-baseline", "old": "stale", "kept": "ok"}
    [command] = {line for line in run.outlines if line.startswith("  mv ")}
    subprocess.run(command, shell=True, check=True)
    assert project.run_gate().statuses == {"new": "regressed", "kept": "ok"}


def test_update_reports_a_loss_across_a_rename(project):
    project.write_module(make_method_source("old", "params=['x', 'y']"))
    project.record_baselines()
    project.write_module(make_method_source("new", "params=['x', 'y']", "return graded(9)"))
    run = project.run_update()
    run.stdout.fnmatch_lines(
        ["new[[]x[]]*updated (worse)", "new[[]y[]]: it is compared with the baseline of old[[]y[]]*"]
    )
    assert sorted(project.read_baselines()) == ["scope82/fold/new[x].json", "scope82/fold/new[y].json"]


@pytest.mark.parametrize(
    ("options", "body", "arguments"),
    [
        ("", "raise KeyError", []),
        ("limits={'top_hits': 27}", "return graded(9)", []),
        ("optional=True", "pytest.skip()", []),
        ("", "return graded()", ["-k", "kept"]),
    ],
)
def test_update_keeps_a_stale_baseline_until_its_successor_is_recorded(project, options, body, arguments):
    project.write_module(make_method_source("old"), make_method_source("kept"))
    project.record_baselines()
    project.write_module(make_method_source("new", options, body), make_method_source("kept"))
    run = project.run_update(*arguments)
    assert (run.ret, run.statuses["old"]) == (1, "stale")
    assert "it may have been renamed to 'new'" in run.text
    project.write_module(make_method_source("new", body="return graded(9)"), make_method_source("kept"))
    project.run_update().stdout.fnmatch_lines(["new *updated (worse)"])
    assert sorted(project.read_baselines()) == ["scope82/fold/kept.json", "scope82/fold/new.json"]


def test_update_of_one_protocol_keeps_the_stale_baseline_of_another(either):
    either.write_ini("foldbench_protocols = fold family")
    either.write_module(make_method_source("old"))
    either.record_baselines()
    either.write_module(make_method_source("new"))
    assert either.run_update("--foldbench-protocol=fold").ret == 1
    assert sorted(either.read_baselines()) == ["scope82/family/old.json", "scope82/fold/new.json"]


def test_suggested_update_reports_a_loss_across_a_rename(project):
    project.write_module(make_method_source("old"), make_method_source("kept"))
    project.write_module(make_method_source("other"), file="test_other.py")
    project.record_baselines()
    project.write_module(make_method_source("new", body="return graded(9)"), make_method_source("kept"))
    run = project.run_suggested_command(project.run_gate(), "--foldbench-update")
    run.stdout.fnmatch_lines(["new *updated (worse)", "new: it is compared with the baseline of old*"])
    assert project.get_baseline_path("old").exists()


def test_pyargs_excludes_only_other_packages(project):
    for package, name in [("first", "kept"), ("first", "m"), ("second", "other")]:
        project.write_module(file=f"src/{package}/__init__.py")
        project.write_module(make_method_source(name), file=f"src/{package}/test_{name}.py")
    project.record_baselines()
    project.write_module("pytest.importorskip('missing_module')", file="src/first/test_m.py")
    project.pytester.syspathinsert(project.path / "src")
    run = project.run_gate("--pyargs", "first")
    assert (run.ret, run.statuses) == (1, {"kept": "ok", "m": "skipped"})


@pytest.mark.parametrize("option", ["--lf", "--sw"])
@pytest.mark.parametrize("how", ["collect_ignore", "a hook that drops"])
def test_history_option_without_a_failure_excludes_nothing(project, option, how):
    record_two_methods(project)
    hide_method(project, how)
    assert project.run_gate(option).statuses == {"m": "not-reached", "other": "ok"}


def test_last_failed_repeats_the_failure_of_a_hidden_method(project):
    record_two_methods(project)
    hide_method(project, "collect_ignore")
    assert project.run_gate().ret == 1
    assert project.run_gate("--lf").ret == 1


def test_stepwise_excludes_the_methods_before_its_failure(project):
    project.write_module(make_method_source("first", body="return graded(0)"), make_method_source())
    project.record_baselines()
    project.set_failed_count(9)
    assert project.run_gate("--sw").statuses == {"first": "ok", "m": "regressed"}
    project.set_failed_count(0)
    run = project.run_gate("--sw")
    assert (run.ret, run.statuses) == (0, {"m": "ok"})
