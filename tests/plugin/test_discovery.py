"""From the methods that a project declares to pytest items."""

import sys

import pytest

from support import LABELS, format_table_text, make_method_source

IN_CLASS = """
class TestGroup:
    @foldbench.method
    def in_class(self):
        return graded()
"""


def test_methods_are_found_in_modules_classes_and_conftests(either):
    either.write_ini("testpaths = tests/inner")
    either.write_module(
        make_method_source("at_the_top"), "def pytest_generate_tests(metafunc): pass", file="conftest.py"
    )
    either.write_module(make_method_source("on_the_way"), file="tests/conftest.py")
    either.write_module(make_method_source("beside"), file="tests/inner/conftest.py")
    either.write_module(
        make_method_source("in_module"), IN_CLASS, "def test_ordinary(): pass", file="tests/inner/test_a.py"
    )
    run = either.run_update()
    run.assert_outcomes(passed=6)
    assert set(run.statuses) == {"at_the_top", "on_the_way", "beside", "in_module", "in_class"}
    either.extra_args = ()
    either.run_gate("-m", "foldbench").assert_outcomes(passed=5)


def test_directory_argument_includes_parent_conftests(project):
    project.write_module(make_method_source(), file="conftest.py")
    project.write_module(make_method_source("inner", body="return graded(0)"), file="tests/test_inner.py")
    project.record_baselines()
    project.set_failed_count(9)
    assert project.run_gate("tests").statuses == {"m": "regressed", "inner": "ok"}
    run = project.run_gate("tests/test_inner.py")
    assert run.ret == 0
    assert "did not reach the baselines 'scope82/fold/m.json'" in run.text


def test_methods_are_found_in_conftest_plugins(project):
    project.write_module(make_method_source("shared"), file="shared_methods.py")
    project.pytester.makeconftest("pytest_plugins = ['shared_methods']")
    project.run_update()
    project.set_failed_count(9)
    assert project.run_suggested_command(project.run_gate(), "--foldbench-update").statuses == {"shared": "updated"}


def test_disabled_plugin_runs_no_method_and_imports_no_numpy(project):
    project.pytester.makeconftest("def pytest_foldbench_metrics(): return []")
    project.pytester.makepyfile("""
        import sys, pytest_foldbench as foldbench

        @foldbench.method
        def m(): raise RuntimeError

        def test_light():
            assert not {"numpy", "tabulate", "polars"} & set(sys.modules)
    """)
    project.monkeypatch.setenv("PYTEST_DISABLE_PLUGIN_AUTOLOAD", "1")
    project.pytester.runpytest_subprocess("-p", "pytest_foldbench.plugin").assert_outcomes(passed=1)


def test_evaluating_a_matrix_imports_no_pytest_or_polars(pytester):
    code = (
        "import sys, numpy, pytest_foldbench as f; f.evaluate(f.matrix(numpy.ones((82, 82))), 'scope82');"
        "print({'pytest', 'polars'} & set(sys.modules))"
    )
    assert pytester.run(sys.executable, "-c", code).outlines == ["set()"]


def test_method_supports_parameters_fixtures_and_yield(project):
    project.write_module("""
        @pytest.fixture(params=[0, 4])
        def failed_count(request): return request.param

        @foldbench.method(name="my-method", params=[{}, []], ids=["a", "b/c"])
        def whatever(failed_count, foldbench_library):
            assert foldbench_library.name == "scope82"
            yield graded(failed_count)
            print("torn down")
    """)
    run = project.run_update("-s")
    assert {r["method"]: r["metrics"]["top_hits"] for r in run.results} == {
        "my-method[a-0]": 27, "my-method[a-4]": 23, "my-method[b/c-0]": 27, "my-method[b/c-4]": 23,
    }  # fmt: skip
    assert run.text.count("torn down") == len(project.read_baselines()) == 4
    assert project.run_gate().ret == 0


def test_session_scope_is_set_up_once_per_requested_library(project):
    project.write_ini(libraries="scope82 tiny.tsv")
    (project.path / "tiny.tsv").write_text(format_table_text(LABELS.items()))
    project.write_module("""
        @foldbench.method(scope="session", params="xy")
        def model(request):
            print("<model>")
            return foldbench.pairwise(lambda q, t: 1)

        @foldbench.method(scope="session", protocols=["fold", "family"])
        def index(foldbench_library):
            print(f"<index {len(foldbench_library)}>")
            return foldbench.per_query(lambda q, targets: print("<call>") or [1] * len(targets), spot_check=False)
    """, file="conftest.py")  # fmt: skip
    run = project.run_update("-s")
    run.assert_outcomes(passed=6)
    assert [run.text.count(word) for word in ("<model>", "<index 82>", "<index 6>", "<call>")] == [2, 1, 1, 27 + 5]


def test_method_imported_twice_runs_once(project):
    project.write_module(make_method_source(), file="helpers.py")
    unrelated = "\nimport pytest\n@pytest.fixture(autouse=True)\ndef set_up(): pass"
    project.pytester.makepyfile(
        test_a="from helpers import m" + unrelated, test_b="from helpers import m, m as again" + unrelated
    )
    project.run_update().assert_outcomes(passed=1)
    project.run_gate("test_b.py").assert_outcomes(passed=1)


def test_method_imported_twice_with_different_fixtures_is_an_error(project):
    project.write_module("@foldbench.method\ndef m(count): return graded(count)", file="helpers.py")
    source = "import pytest\nfrom helpers import m\n@pytest.fixture\ndef count(): return {}"
    project.pytester.makepyfile(test_a=source.format(0), test_b=source.format(9))
    run = project.run_update()
    assert (run.ret, project.read_baselines()) == (1, {})
    assert "test_a.py::m[scope82] and test_b.py::m[scope82] get different fixtures named 'count'" in run.text


@pytest.mark.parametrize("other", ["m", "M"])
def test_two_methods_with_one_name_fail(project, other):
    project.write_module(make_method_source(), make_method_source("fine"), file="test_a.py")
    project.write_module(make_method_source(other), file="test_b.py")
    run = project.run_update()
    run.assert_outcomes(passed=1, errors=2)
    assert "have one name" in run.text
    assert list(project.read_baselines()) == ["scope82/fold/fine.json"]


def test_two_methods_with_one_node_id_fail(project):
    project.write_module(make_method_source("a", "name='sw fast'"), make_method_source("b", "name='sw_fast'"))
    assert project.run_update().ret == 1
    assert project.read_baselines() == {}


UNSTABLE_PARAMETERS = [
    "params=[{}, {1: 2}]",
    "params=[(1, 2)]",
    "params=[1, '1']",
    "params=[lambda: 1]",
    "params=[1, 2], ids='aa'",
    "params='aA'",
    "params=[1, 2], ids=lambda param: 'same'",
    "params=[pytest.param(1, id='x'), pytest.param(2, id='x')]",
]


def test_parameters_without_stable_ids_fail(project):
    project.write_module(
        *(make_method_source(f"m{index}", options) for index, options in enumerate(UNSTABLE_PARAMETERS))
    )
    run = project.run_update()
    assert run.ret == 1
    assert len({name.partition("[")[0] for name in run.statuses}) == len(UNSTABLE_PARAMETERS)
    assert all("ids=" in result["failures"][0] for result in run.results)
    assert project.read_baselines() == {}


def test_parameter_grid_needs_distinct_ids_only_for_combinations(project):
    marks = {
        "plain": "'k,gap', [(3, 11), (4, 11)]",
        "iterator": "['k', 'gap'], zip('ab', [None, None]), ids=iter('xyz')",
        "function": "'k,gap', [({}, 1), ({1: 1}, 1)], ids=lambda v: len(v) if v != 1 else None",
        "same_values": "'k,gap', [(3, 11), (3, 11)]",
        "same_ids": "'k,gap', [(3, 11), (4, 11)], ids=['x', 'x']",
    }
    template = "@foldbench.method\n@pytest.mark.parametrize({1})\ndef {0}(k, gap): return graded()\n"
    project.write_module(*(template.format(*pair) for pair in marks.items()))
    project.run_update().assert_outcomes(passed=6, errors=4)
    expected = ["function[0-1]", "function[1-1]", "iterator[x]", "iterator[y]", "plain[3-11]", "plain[4-11]"]
    assert sorted(project.read_baselines()) == [f"scope82/fold/{name}.json" for name in expected]


def test_numbered_parameters_of_another_fixture_fail(project):
    project.write_module("""
        @pytest.fixture(params=[3, 5], ids=lambda k: "kmer")
        def k(): pass

        @foldbench.method
        def m(k): return graded()
    """)
    assert "would number" in project.run_update().text
    assert project.read_baselines() == {}


def test_bound_method_and_shared_id_iterator_are_supported(project):
    project.write_module("""
        pytestmark = pytest.mark.parametrize("a", [{}, []], ids=(id for id in "pq"))

        class Model:
            def scorer(self, a): return graded()

        bound = foldbench.method(Model().scorer, name="bound")

        @foldbench.method
        def plain(a): return graded()
    """)
    assert project.run_update().statuses == dict.fromkeys(["bound[p]", "bound[q]", "plain[p]", "plain[q]"], "updated")


def test_marks_and_keywords_select_methods(project):
    project.write_ini("markers = slow")
    project.write_module(make_method_source("quick"), make_method_source("heavy", "marks=pytest.mark.slow"))
    assert list(project.run_update("-m", "not slow").statuses) == ["quick"]
    assert list(project.run_update("-k", "heavy").statuses) == ["heavy"]
    listed = project.run_gate("--collect-only", "-q")
    assert listed.ret == 0
    assert listed.outlines[0] == "test_methods.py::quick[scope82]"
