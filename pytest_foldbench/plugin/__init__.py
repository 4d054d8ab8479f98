"""The pytest entry point: the options, and the guard on the exit status.

pytest loads this module on every start, so it imports the rest only if an option enables the plugin.
"""

import sys
from argparse import Namespace
from collections.abc import Generator
from typing import TYPE_CHECKING, Any

import pytest

from .. import hookspecs

if TYPE_CHECKING:
    from .session import SessionReporter

_REPORTER: pytest.StashKey[SessionReporter | None] = pytest.StashKey()
_SETTINGS = ("library", "protocol", "baselines", "report", "reference", "workers", "threads", "scheduler")
# With any of these options, pytest runs no test.
_DRY_RUN_OPTIONS = "cacheshow collectonly help markers setuponly setupplan show_fixtures_per_test showfixtures version"
_NO_VERDICT = "foldbench: the run was ended before the gate gave its verdict, as by sys.exit() or pytest.exit()"


def pytest_addhooks(pluginmanager: pytest.PytestPluginManager) -> None:
    pluginmanager.add_hookspecs(hookspecs)


def pytest_addoption(parser: pytest.Parser) -> None:
    add_option = parser.getgroup("foldbench", "fold recognition and homology search").addoption
    add_option("--foldbench", action="store_true", help="run the methods, and fail if one is worse than its baseline")
    add_option("--foldbench-update", action="store_true", help="run the methods, and write their baselines")
    add_option(
        "--foldbench-library",
        action="append",
        metavar="SPEC",
        help="a name or a path; repeatable (default: scope1500)",
    )
    add_option("--foldbench-protocol", action="append", metavar="NAME", help="repeatable (default: fold)")
    add_option("--foldbench-baselines", metavar="DIR", help="default: foldbench-baselines in the rootdir")
    add_option("--foldbench-report", action="append", metavar="PATH", help=".json, .md, .html or .tsv; repeatable")
    add_option(
        "--foldbench-reference",
        action="append",
        metavar="NAME",
        help="show this reference result, or 'all', beside the methods; repeatable",
    )
    add_option("--foldbench-query", metavar="ID", help="print this query's ranked list; gives no verdict")
    add_option("--foldbench-workers", metavar="N", help="score on this many processes, or 'auto'")
    add_option("--foldbench-threads", type=int, metavar="N", help="threads for ranking, and {threads} for programs")
    add_option("--foldbench-scheduler", metavar="ADDRESS", help="score on a Dask cluster")
    parser.addini("foldbench_libraries", "libraries to run the methods on", "args")
    parser.addini("foldbench_protocols", "protocols to measure under", "args")
    parser.addini("foldbench_baselines", "the directory of baselines")
    parser.addini("foldbench_tolerances", "lines such as 'adjusted_rank = 2%'", "linelist")
    parser.addini("foldbench_z_threshold", "the Z-score above which a top hit counts as confident", default="3.0")
    parser.addini("foldbench_exact", "fail if any query differs from its baseline", "bool", default=False)
    parser.addini("foldbench_ratchet", "fail an improved method until its baseline is updated", "bool", default=False)


def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line("markers", "foldbench: a method that pytest-foldbench measures")
    if _is_enabled(config.option):
        from .session import activate_plugin

        config.stash[_REPORTER] = activate_plugin(config, _is_dry_run(config.option))
        return
    # A run with only a setting would look like a passed gate. In addopts, the same settings are harmless defaults.
    typed_options = {str(argument).partition("=")[0] for argument in config.invocation_params.args}
    for name in _SETTINGS:
        if f"--foldbench-{name}" in typed_options:
            raise pytest.UsageError(f"--foldbench-{name} measures nothing by itself. Add --foldbench")


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_load_initial_conftests(early_config: pytest.Config) -> Generator[None, Any, Any]:
    try:
        return (yield)
    except SystemExit as error:
        if error.code or not _is_enabled(early_config.known_args_namespace):
            raise
        raise pytest.UsageError(f"{_NO_VERDICT} in a conftest.py") from None


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_cmdline_main(config: pytest.Config) -> Generator[None, Any, Any]:
    """Exit with 0 only if the gate has passed, however a hook or a conftest.py ends the run."""
    if not _is_enabled(config.option) or _is_dry_run(config.option) or hasattr(config, "workerinput"):
        return (yield)
    try:
        exit_code = yield
    except SystemExit as error:
        if error.code:
            raise
        exit_code = pytest.ExitCode.OK
    reporter = config.stash.get(_REPORTER, None)
    if reporter and reporter.exit_code is not None:
        return exit_code or reporter.exit_code
    if not exit_code:
        print(_NO_VERDICT, file=sys.stderr)
    return exit_code or pytest.ExitCode.TESTS_FAILED


def _is_enabled(options: Namespace) -> bool:
    return options.foldbench or options.foldbench_update or options.foldbench_query is not None


def _is_dry_run(options: Namespace) -> bool:
    return any(getattr(options, name, None) for name in _DRY_RUN_OPTIONS.split())
