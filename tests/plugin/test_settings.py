"""Options and ini keys."""

import pytest

from support import LABELS, format_table_text, make_method_source

NATURAL = """
foldbench_libraries = "scope82"
foldbench_protocols = "family"
foldbench_z_threshold = 5
foldbench_tolerances = { adjusted_rank = "2%", top_hits = 4 }
foldbench_ratchet = true
"""


AS_STRINGS = """
foldbench_libraries = ["scope82"]
foldbench_protocols = ["family"]
foldbench_z_threshold = "5.0"
foldbench_tolerances = ["adjusted_rank = 2%", "top_hits = 4"]
"""


@pytest.mark.parametrize("keys", [NATURAL, AS_STRINGS], ids=["natural", "strings"])
@pytest.mark.parametrize(("file", "table"), [("pyproject.toml", "[tool.pytest]"), ("pytest.toml", "[pytest]")])
def test_keys_are_read_from_native_toml(project, file, table, keys):
    (project.path / file).write_text(table + keys)
    project.write_module(make_method_source())
    run = project.run_update("-v")
    run.stdout.fnmatch_lines(["*scope82, family*", "*Z>5 right/wrong*"])
    assert run.results[0]["tolerances"]["adjusted_rank"] == "2%"
    assert run.results[0]["tolerances"]["top_hits"] == 4


@pytest.mark.parametrize("line", ["foldbench_z_threshold = true", "foldbench_libraries = 5", "foldbench_ratchet = []"])
def test_key_of_the_wrong_type_is_a_usage_error(project, line):
    (project.path / "pytest.toml").write_text(f"[pytest]\n{line}")
    run = project.run_gate()
    assert run.ret == pytest.ExitCode.USAGE_ERROR
    assert line.split()[0] in run.text


@pytest.mark.parametrize(
    ("ini", "option", "message"),
    [
        ("foldbench_z_threshold = high", "-q", "foldbench_z_threshold"),
        ("foldbench_ratchet = maybe", "-q", "maybe"),
        ("foldbench_tolerances = top_hits 5", "-q", "METRIC=X"),
        ("", "--foldbench-threads=0", "threads must be"),
        ("", "--foldbench-reference=blastx", "unknown reference 'blastx'"),
        ("", "--foldbench-workers=0", "workers must be"),
        ("", "--foldbench-report=x.pdf", "must end in"),
    ],
)
def test_invalid_setting_is_a_usage_error(project, ini, option, message):
    project.write_ini(ini)
    run = project.run_gate(option)
    assert run.ret == pytest.ExitCode.USAGE_ERROR
    assert message in run.text


def test_setting_without_foldbench_is_a_usage_error(project):
    project.write_module("def test_ordinary(): pass")
    assert project.pytester.runpytest("--foldbench-library=scope82").ret == pytest.ExitCode.USAGE_ERROR


@pytest.mark.parametrize("option", ["--foldbench-update", "--foldbench-query=d1bgxt2"])
def test_update_or_query_in_addopts_is_a_usage_error(project, option):
    project.write_module(make_method_source())
    project.write_ini(f"addopts = {option}")
    assert project.run_gate().ret == pytest.ExitCode.USAGE_ERROR
    project.write_ini()
    project.monkeypatch.setenv("PYTEST_ADDOPTS", option, prepend=" ")
    assert project.run_gate().ret == pytest.ExitCode.USAGE_ERROR
    assert project.read_baselines() == {}


def test_z_threshold_applies_to_verbose_rows(project):
    project.write_ini("foldbench_z_threshold = 5")
    project.write_module(make_method_source())
    run = project.run_update("-v")
    # With k ones among 82 scores, a one has Z = sqrt((82 - k) / k): above 5 for the folds of 3 and of 2.
    run.stdout.fnmatch_lines(["*Z>5 right/wrong*", "m *10/0*", "Queries of m", "d1* 7 * 1.00 *right*3.04"])


def test_options_replace_ini_keys_and_filter_method_lists(project):
    for path in ("ini.tsv", "sub/own.tsv", "sub/typed.tsv"):
        (project.path / path).parent.mkdir(exist_ok=True)
        (project.path / path).write_text(format_table_text(LABELS.items()))
    project.write_ini("foldbench_protocols = family", "foldbench_baselines = stored", libraries="ini.tsv")
    body = "return foldbench.pairwise(lambda q, t: 1)"
    own = make_method_source("own", "libraries=['own.tsv', 'scope82'], protocols=['fold', 'superfamily']", body)
    project.write_module(make_method_source("plain", body=body), own, file="sub/test_a.py")
    project.monkeypatch.chdir(project.path / "sub")

    def get_measured_keys(*args):
        run = project.run_update(*args)
        assert run.ret == 0
        return {"/".join(r[key] for key in ("method", "library", "protocol")) for r in run.results}

    assert get_measured_keys() == {"plain/ini/family"} | {
        f"own/{x}/{p}" for x in ("own", "scope82") for p in ("fold", "superfamily")
    }
    assert get_measured_keys("--foldbench-library=typed.tsv") == {"plain/typed/family"}
    assert get_measured_keys("--foldbench-library=own.tsv", "--foldbench-protocol=fold") == {
        "plain/own/fold",
        "own/own/fold",
    }
    assert (project.path / "stored/scope82/superfamily/own.json").exists()


def test_different_libraries_with_one_name_fail(project):
    (project.path / "x.tsv").write_text(format_table_text(LABELS.items()))
    (project.path / "x.csv").write_text(format_table_text(list(LABELS.items())[1:], ","))
    project.write_ini(libraries="x.tsv x.csv")
    project.write_module(make_method_source(body="return foldbench.pairwise(lambda q, t: 1)"))
    run = project.run_update()
    assert run.ret == 1
    assert "both named 'x'" in run.text
    assert project.read_baselines() == {}


def test_threads_option_fills_the_placeholder(project):
    steps = ["sh", "-c", "echo {threads} > threads.txt; echo d1vm6d2 d1vm6d2 9"]
    project.write_module(make_method_source(body=f"return foldbench.command({steps}, cwd='.')"))
    project.run_update("--foldbench-threads=7")
    assert (project.path / "threads.txt").read_text() == "7\n"


def test_references_are_shown_but_not_gated_or_stored(project):
    project.write_ini(libraries="scope1500")
    project.write_module(make_method_source(body="return graded(library='scope1500')"))
    run = project.run_update("--foldbench-reference=blastp")
    assert (run.ret, run.statuses) == (0, {"m": "updated"})
    assert list(project.read_baselines()) == ["scope1500/fold/m.json"]
    assert any("blastp" in line for line in run.stdout.get_lines_after("*= foldbench: *"))


def test_reference_on_another_library_is_an_error(project):
    project.write_module(make_method_source())
    run = project.run_update("--foldbench-reference=all")
    assert run.ret == 1
    assert "scope82 has no reference results" in run.text
