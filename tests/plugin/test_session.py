"""The exit status: a run that measures nothing, or that ends early, doesn't pass."""

import platform

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from support import make_method_source

HOOKS = ["configure", "sessionstart", "collection", "collection_modifyitems", "runtestloop", "sessionfinish"]


def test_run_without_a_measurement_exits_5(project):
    project.write_module("def test_ordinary(): pass")
    assert project.run_gate().ret == 5
    project.write_module(
        "def test_ordinary(): pass", make_method_source(), make_method_source("absent", "marks=pytest.mark.skip")
    )
    assert project.run_gate("-k", "ordinary or absent").ret == 5


@pytest.mark.parametrize(
    "option", ["--collect-only", "--setup-only", "--setup-plan", "--fixtures", "--markers", "--help"]
)
def test_dry_run_passes_and_writes_nothing(project, option):
    project.write_module(make_method_source())
    assert project.run_update(option).ret == 0
    assert project.read_baselines() == {}


def test_last_failed_may_measure_nothing(project):
    project.write_module("def test_ordinary(): assert 'FAILED_COUNT' in os.environ", make_method_source())
    project.run_update()
    project.set_failed_count(0)
    run = project.run_gate("--lf")
    assert run.ret == 0
    assert run.results == []


def test_exitfirst_and_last_failed_select_methods(project):
    project.write_module(
        make_method_source("one"), make_method_source("two"), make_method_source("three", body="return graded(0)")
    )
    project.write_module(make_method_source("four", body="return graded(0)"), file="test_other.py")
    project.run_update()
    project.set_failed_count(9)
    assert project.run_gate("-x").statuses == {"one": "regressed"}
    project.run_gate()
    assert project.run_gate("--lf").statuses == {"one": "regressed", "two": "regressed"}


@pytest.mark.parametrize("words", [("protocol=fold", "protocol=famly"), ("library=scope82", "library=scope150")])
def test_unknown_library_or_protocol_option_fails(project, words):
    project.write_module(make_method_source(options="libraries=['scope82'], protocols=['fold', 'family']"))
    project.run_update()
    run = project.run_gate(*(f"--foldbench-{word}" for word in words))
    assert run.ret == 1
    assert f"{words[1]} is unknown" in run.text


@pytest.mark.parametrize("statement", ["pytest.exit('done', returncode=0)", "sys.exit()"])
@pytest.mark.parametrize("hook", [*HOOKS, "terminal_summary"])
def test_exit_in_a_hook_fails(project, hook, statement):
    project.write_module(make_method_source())  # it has no baseline
    project.pytester.makeconftest(f"import sys, pytest\ndef pytest_{hook}(): {statement}")
    assert project.run_gate().ret != 0


def test_exit_in_a_hook_fails_under_xdist(project):
    project.write_module(make_method_source())
    project.pytester.makeconftest("import pytest\ndef pytest_sessionstart(): pytest.exit('done', returncode=0)")
    assert project.run_gate("-n", "1").ret != 0


@pytest.mark.parametrize("file", ["conftest.py", "sub/conftest.py", "sub/test_a.py"])
def test_exit_during_an_import_fails(project, file):
    project.write_module(make_method_source())
    project.write_module("import sys; sys.exit()", file=file)
    assert project.run_update().ret != 0
    assert project.read_baselines() == {}


def test_exit_in_a_method_fails(project):
    project.write_module(make_method_source(), make_method_source("late", body="pytest.exit('done', returncode=0)"))
    assert project.run_update().ret == 1
    assert project.read_baselines() == {}


def test_exit_passes_without_the_option(project):
    project.pytester.makeconftest("import pytest\ndef pytest_sessionstart(): pytest.exit('done', returncode=0)")
    assert project.pytester.runpytest().ret == 0


def test_hook_cannot_clear_the_exit_status(project):
    project.write_module(make_method_source())
    project.pytester.makeconftest("""
        import pytest

        @pytest.hookimpl(wrapper=True)
        def pytest_sessionfinish(session):
            yield
            session.exitstatus = 0
    """)
    assert project.run_gate().ret == 1


ACTIONS = st.sampled_from(
    ["pass", "pytest.skip()", "pytest.xfail()", "raise KeyError", "pytest.exit('', returncode=0)", "raise SystemExit"]
)


@settings(
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=15,
    suppress_health_check=[HealthCheck.function_scoped_fixture],  # each example rewrites the one test module
)
@given(st.tuples(*[st.just("pass") | ACTIONS] * 4), st.sampled_from(["()", "'xfail'"]), st.sampled_from(["-x", "-q"]))
def test_no_sequence_of_skips_errors_and_exits_passes_a_regression(project, actions, marks, option):
    if not project.read_baselines():
        project.write_module(make_method_source())
        project.record_baselines()
    before, setup, teardown, after = actions
    project.write_module(
        f"def test_before(): {before}",
        make_method_source(options=f"marks={marks}, scope='session'", body=f"{setup}\nyield graded(9)\n{teardown}"),
        f"def test_after(): {after}",
    )
    assert project.run_gate(option).ret != 0


def test_interrupted_update_reports_no_method_as_an_error(either):
    either.write_module(make_method_source("done"), make_method_source("late", body="pytest.exit('stop')"))
    run = either.run_update()
    assert run.ret == pytest.ExitCode.INTERRUPTED
    assert "cut short by an interruption, so no baseline was written" in run.text
    assert run.statuses["done"] == "measured"
    assert "ERROR" not in run.text
    assert either.read_baselines() == {}


def test_interrupted_gate_keeps_finished_outcomes(project):
    project.write_module(make_method_source("done"), make_method_source("late"))
    project.run_update()
    project.write_module(
        make_method_source("done"),
        make_method_source("late", body="return foldbench.pairwise(lambda q, t: pytest.exit('stop'))"),
    )
    assert project.run_gate().statuses == {"done": "ok", "late": "not-reached"}


def test_exitfirst_records_the_finished_methods(either):
    either.write_module(make_method_source("done"), make_method_source("bad", body="raise KeyError"))
    run = either.run_update("-x")
    assert "cut short" not in run.text
    assert list(either.read_baselines()) == ["scope82/fold/done.json"]


@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="needs glibc")
def test_child_of_an_ordinary_test_may_call_exit(project):
    project.write_module(make_method_source(), """
        def test_child():
            import ctypes
            if not (child := os.fork()):
                ctypes.PyDLL(None).exit(0)
            assert os.waitpid(child, 0)[1] == 0
    """)  # fmt: skip
    project.pytester.runpytest_subprocess("--foldbench-update").assert_outcomes(passed=2)


@pytest.mark.parametrize("metric", ["sepq_1", "wrong_e1"])
def test_project_tolerance_on_a_metric_that_no_method_has_fails(project, metric):
    project.write_module(make_method_source(), make_method_source("other"))
    project.record_baselines()
    project.write_ini(f"foldbench_tolerances = {metric} = 0")
    run = project.run_gate()
    assert run.ret == 1
    assert f"foldbench_tolerances names '{metric}', which no method measures" in run.text
    assert project.run_gate("-k", "other").ret == 0  # an excluded method may measure it
