"""One test for each use of pytest's private API, so that a pytest release that breaks one names it."""

import pytest

from pytest_foldbench.plugin import private_api


@pytest.fixture
def events():
    return []


@pytest.fixture
def base(events):
    events.append("set up")
    yield
    events.append("torn down")


@pytest.fixture
def dependant(base):
    return object()


def test_finish_fixtures_allows_a_second_setup(request, dependant, events):
    assert private_api.finish_fixtures(request, ["base", "not_requested"]) == ["base", "dependant"]
    assert request.getfixturevalue("dependant") is not dependant
    assert events == ["set up", "torn down", "set up"]


@pytest.fixture
def failing_teardown(request, events):
    private_api.watch_finalizers(request, events.append)
    yield
    raise KeyError


def test_watch_finalizers_sees_the_code_after_yield(request, failing_teardown, events):
    with pytest.raises(KeyError) as raised:
        private_api.finish_fixtures(request, ["failing_teardown"])
    assert events == [raised.value]


@pytest.fixture
def collect(project):
    """Return a function that collects a module's source with an extra plugin, and returns the items."""

    def collect_items(source, *arguments, plugin=None):
        path = project.pytester.makepyfile(source)
        run = project.pytester.inline_run("--collect-only", path, *arguments, plugins=[plugin] if plugin else [])
        return [call.item for call in run.getcalls("pytest_itemcollected")]

    return collect_items


def test_watch_parametrize_sees_fixtures_and_marks(collect):
    calls = {}

    def record_call(names, parameter_sets, ids):
        calls[tuple(names)] = [parameter_set.values for parameter_set in parameter_sets], ids

    @pytest.hookimpl(wrapper=True)
    def pytest_generate_tests(metafunc):
        private_api.watch_parametrize(metafunc, record_call)
        return (yield)

    source = """
        import pytest
        @pytest.fixture(params=[(1, 2)], ids=["pair"])
        def a(): pass
        @pytest.mark.parametrize("b, c", [(3, 4), pytest.param(5, 6)])
        def test_it(a, b, c): pass
    """
    collect(source, plugin=type("Plugin", (), {"pytest_generate_tests": staticmethod(pytest_generate_tests)})())
    assert calls == {("a",): ([((1, 2),)], ("pair",)), ("b", "c"): ([(3, 4), (5, 6)], None)}


@pytest.mark.parametrize("number", [pytest.param(7, id="seven")])
def test_get_parameters_returns_values_and_id(request, number):
    assert private_api.get_parameters(request.node) == ({"number": 7}, "seven")


def test_set_location_changes_the_reported_line(collect):
    [item] = collect("def original(): pass\n\ndef test_it(): pass")
    private_api.set_location(item.function, item.module.original)
    assert item.reportinfo()[1] == 0


def test_create_namespace_replaces_the_import(request, tmp_path):
    collector = pytest.Module.from_parent(request.session, path=tmp_path / "missing.toml")
    private_api.create_namespace(collector, "virtual").test_it = lambda: None
    assert [item.name for item in collector.collect()] == ["test_it"]


def test_replace_attribute_supplies_the_function_of_an_item(request, tmp_path):
    collector = pytest.Module.from_parent(request.session, path=tmp_path / "missing.toml")
    module = private_api.create_namespace(collector, "virtual")
    module.test_it = "original"
    with private_api.replace_attribute(collector, "test_it", function := lambda: None):
        item = pytest.Function.from_parent(collector, name="test_it")
    assert (item.function, module.test_it) == (function, "original")


def test_is_doctest_module(collect):
    items = collect('""">>> 1\n1\n"""\ndef test_it(): pass', "--doctest-modules")
    assert [private_api.is_doctest_module(item.parent) for item in items] == [True, False]


def test_force_failure_overrides_xfail(project):
    project.pytester.makeconftest("""
        import pytest
        from pytest_foldbench.plugin import private_api

        @pytest.hookimpl(wrapper=True, tryfirst=True)
        def pytest_runtest_makereport():
            report = yield
            if private_api.is_xfailed(report):
                private_api.force_failure(report)
            return report
    """)
    project.pytester.makepyfile("import pytest\n@pytest.mark.xfail\ndef test_it(): raise KeyError")
    assert project.pytester.runpytest().ret == pytest.ExitCode.TESTS_FAILED


@pytest.mark.parametrize(
    ("option", "value", "ignore_marks", "expected"),
    [
        ("keyword", "is_deselected", False, False),
        ("keyword", "not is_deselected", True, True),
        ("markexpr", "skip", False, True),
        ("markexpr", "skip", True, False),
        ("deselect", ["tests/"], False, True),
    ],
)
def test_is_deselected_applies_the_filters(request, option, value, ignore_marks, expected):
    with pytest.MonkeyPatch.context() as patch:
        for name, setting in {"keyword": "", "markexpr": "", "deselect": None, option: value}.items():
            patch.setattr(request.config.option, name, setting)
        assert private_api.is_deselected(request.node, ignore_marks) == expected


def test_get_loaded_conftest(request):
    tests_directory = request.path.parent.parent
    assert hasattr(private_api.get_loaded_conftest(request.config, tests_directory / "conftest.py"), "project")
    assert private_api.get_loaded_conftest(request.config, tests_directory / "other" / "conftest.py") is None


def test_get_fixture_functions(request, dependant):
    functions = private_api.get_fixture_functions(request.node, "dependant")
    assert [function.__name__ for function in functions.values()] == ["dependant", "base", "events"]


@pytest.mark.parametrize("option", ["--lf", "--sw"])
def test_is_selecting_by_history_after_a_failure(pytester, option):
    pytester.makepyfile("""
        from pytest_foldbench.plugin.private_api import is_selecting_by_history
        def test_history(pytestconfig): assert is_selecting_by_history(pytestconfig)
    """)
    assert [pytester.runpytest(option).parseoutcomes().get("passed") for _ in range(2)] == [None, 1]
