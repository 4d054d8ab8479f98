"""The update command that a failure suggests covers one item, with the user's options."""

import pytest

from support import make_method_source


def test_command_updates_one_item_with_the_user_options(project):
    project.pytester.makeconftest("def pytest_addoption(parser): parser.addoption('--failed', type=int, default=0)")
    source = "@foldbench.method(params=['a b', 'c'])\ndef m(pytestconfig): return graded(pytestconfig.option.failed)"
    project.write_module(source, make_method_source("gone"))
    project.run_update("--foldbench-baselines=elsewhere")
    project.write_module(source)
    project.run_suggested_command(
        project.run_gate("--failed", "9", "--foldbench-baselines=elsewhere", "test_methods.py"), "--foldbench-update"
    )
    after = project.run_gate("--failed", "9", "--foldbench-baselines=elsewhere")
    assert sorted(after.statuses.values()) == ["ok", "regressed", "stale"]


@pytest.mark.parametrize(
    ("addopts", "args"), [("tests", []), ("", ["tests", "--tag", "tests"]), ("", ["tests", "--tag"])]
)
def test_command_ignores_other_path_arguments(project, addopts, args):
    project.write_ini(f"addopts = {addopts}")
    project.pytester.makeconftest("def pytest_addoption(parser): parser.addoption('--tag', nargs='?')")
    project.write_module(make_method_source(), make_method_source("other"), file="tests/test_two.py")
    project.run_update()
    project.set_failed_count(9)
    assert project.run_suggested_command(project.run_gate(*args), "--foldbench-update").statuses == {"m": "updated"}


def test_command_keeps_the_mark_filter(project):
    project.write_ini("markers = slow", "addopts = -m 'not slow'")
    project.write_module(make_method_source(options="marks='slow'"), make_method_source("other", "marks='slow'"))
    assert list(
        project.run_suggested_command(project.run_gate("-m", "slow"), "--foldbench-update").statuses.values()
    ) == ["updated"]
