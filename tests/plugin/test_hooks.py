import os
import subprocess
import sys

import pytest

from support import HITS, LABELS, WITHOUT_OTHER_PLUGINS, format_table_text, make_method_source

PLUGIN = f"""
import pluggy
import pytest_foldbench as foldbench

def pytest_foldbench_libraries():
    return {{"lab-set": lambda: foldbench.Library("x", {list(LABELS)}, {list(LABELS.values())})}}

def read_arrows(lines):
    for line in lines:
        pair, cost = line.split("=")
        yield *pair.split("->"), float(cost)

def pytest_foldbench_formats():
    return [foldbench.Format("arrows", read_arrows, lower_is_better=True, endings=[".arrows"])]

@pluggy.HookimplMarker("pytest")(wrapper=True)
def pytest_foldbench_protocols():
    return [[foldbench.Protocol("lenient", related_folds=[("a.1", "a.10")])], *(yield)]

def pytest_foldbench_metrics():
    return [foldbench.Metric("perfect", lambda q: q.adjusted_rank == 1, summary="sum", better="higher", tolerance=0)]
"""
PYPROJECT = """
[build-system]
requires = ["hatchling"]
build-backend = "hatchling.build"
[project]
name = "lab_plugin"
version = "1"
entry-points.pytest11.lab = "lab_plugin"
"""


def format_arrows(hits):
    return "".join(f"{query}->{target}={-score}\n" for query, target, score in hits)


@pytest.fixture(scope="module")
def installed(tmp_path_factory):
    source, target = tmp_path_factory.mktemp("source"), tmp_path_factory.mktemp("site")
    (source / "pyproject.toml").write_text(PYPROJECT)
    (source / "lab_plugin").mkdir()
    (source / "lab_plugin" / "__init__.py").write_text(PLUGIN)
    install = ["install", "--quiet", "--no-index", "--no-build-isolation", "--target", target, source]
    subprocess.run([sys.executable, "-m", "pip", *install], check=True)
    return target


def test_installed_plugin_works_in_pytest_and_cli(project, installed):
    project.use_all_plugins()
    project.monkeypatch.setenv("PYTEST_ADDOPTS", WITHOUT_OTHER_PLUGINS)
    project.monkeypatch.setenv("PYTHONPATH", str(installed), prepend=os.pathsep)
    project.write_ini("foldbench_tolerances =", "  adjusted_rank = off", libraries="lab-set")
    project.write_module(make_method_source(body="return foldbench.hits('hits.arrows')"))
    run = project.pytester.run
    (project.path / "hits.arrows").write_text(format_arrows(HITS))
    assert run(sys.executable, "-m", "pytest", "--foldbench-update").ret == 0
    (project.path / "hits.arrows").write_text(format_arrows([*HITS, ("b1", "c1", 61)]))
    run(sys.executable, "-m", "pytest", "--foldbench").stdout.fnmatch_lines(
        ["  perfect went from 1 to 0 (*95% interval*"]
    )

    foldbench = sys.executable, "-m", "pytest_foldbench"
    scored = run(
        *foldbench,
        "score",
        "hits.arrows",
        "--library=lab-set",
        "--protocol=lenient",
        "--protocol=fold",
        "--report=new.json",
    )
    # With a.10 left out, a1's relatives are first and second.
    scored.stdout.fnmatch_lines(
        ["*lab-set, fold*", "method*perfect", "hits * 0", "*lab-set, lenient*", "method*perfect", "hits * 1"]
    )
    compare = *foldbench, "compare", "foldbench-baselines", "new.json"
    run(*compare).stdout.fnmatch_lines(["  perfect went from 1 to 0*"])

    project.monkeypatch.delenv("PYTHONPATH")
    assert "'perfect', which no installed plugin adds" in run(*compare).stderr.str()
    assert run(*compare, "--tolerance", "perfect=off").ret == 0


def test_metric_cannot_modify_query_fields(project):
    project.write_module("""
        def pytest_foldbench_metrics():
            return [foldbench.Metric("excess", lambda q: np.subtract(q.adjusted_rank, 1, out=q.adjusted_rank))]
    """, make_method_source(), file="conftest.py")  # fmt: skip
    assert "read-only" in project.run_update().text
    assert project.read_baselines() == {}


def test_conftest_in_a_subdirectory_can_implement_the_hooks(either):
    """An xdist controller doesn't load that conftest.py, and must still report a regression in its metric."""
    options = f"libraries=['lab-set'], tolerances={dict.fromkeys(['adjusted_rank', 'T', 'sensitivity'], 'off')}"
    for hits, run_pytest in [(HITS, either.record_baselines), ([*HITS, ("b1", "c1", 61)], either.run_gate)]:
        source = make_method_source(options=options, body=f"return foldbench.hits({hits})")
        either.write_module(PLUGIN, source, file="sub/conftest.py")
        run = run_pytest()
    [result] = run.results
    assert (result["status"], result["baseline"]["perfect"], result["metrics"]["perfect"]) == ("regressed", 1, 0)


def test_new_gated_metric_needs_a_new_baseline(project):
    project.write_module(make_method_source())
    project.run_update()
    project.pytester.makeconftest(PLUGIN)
    run = project.run_gate()
    assert run.ret == 1
    assert run.statuses == {"m": "not-comparable"}


def test_built_in_name_cannot_be_reused(project):
    (project.path / "x.tsv").write_text(format_table_text(LABELS.items()))
    project.write_module(
        "def pytest_foldbench_libraries(): return {'scope82': 'x.tsv'}", make_method_source(), file="conftest.py"
    )
    run = project.run_update()
    assert run.ret != 0
    assert "reuses the name 'scope82'" in run.text
    assert project.read_baselines() == {}


def test_hook_wrapper_can_add_a_metric(project):
    project.write_module("""
        @pytest.hookimpl(wrapper=True)
        def pytest_foldbench_metrics():
            return [[foldbench.Metric("ones", lambda q: q.adjusted_rank == 1, summary="sum")], *(yield)]
    """, make_method_source(), file="conftest.py")  # fmt: skip
    assert project.run_update().results[0]["metrics"]["ones"] == 27


@pytest.mark.parametrize("threshold", ["limits={'scope82:reseek:mine': 5}", "tolerances={'mine': 1}"])
def test_threshold_on_an_unmeasured_metric_of_one_protocol_fails(project, threshold):
    project.pytester.makeconftest("""
        import pytest_foldbench as foldbench

        def pytest_foldbench_metrics():
            options = {"summary": "sum", "better": "higher", "applies": lambda protocol: protocol.pooled}
            return [foldbench.Metric("mine", lambda q: q.found_e0_001, **options)]
    """)
    project.write_module(make_method_source(options=f"protocols=['fold', 'reseek'], {threshold}"))
    run = project.run_update()
    assert run.ret == 1
    assert "for mine, which it lacks" in run.text
