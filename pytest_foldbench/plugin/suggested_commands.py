"""The commands that an outcome suggests. Each repeats the user's own options, for one item only."""

import os
import shlex
from collections.abc import Iterator

import pytest

from ..gate.outcome import Outcome
from .case import CASE
from .settings import format_path

# These options select items or name outputs of the original run, so a suggested command omits them.
_MODE_FLAGS = ("--foldbench", "--foldbench-update")
_DROPPED_FLAGS = (*_MODE_FLAGS, "--lf", "--last-failed", "--ff", "--sw", "--stepwise", "-q", "-x", "--")
_OUTPUT_OPTIONS = ("--foldbench-report", "--foldbench-reference", "--junitxml", "--junit-xml")
_DROPPED_OPTIONS = (*_OUTPUT_OPTIONS, "--foldbench-query", "-n", "--numprocesses")
_CONFIG_FILES = ("pytest.ini", ".pytest.ini", "pytest.toml", "pyproject.toml", "tox.ini", "setup.cfg", "setup.py")
_PURPOSES = {
    "regressed": "To accept the change",
    "changed": "To accept the change",
    "improved": "To record the gain",
    "no-baseline": "To record it",
    "not-comparable": "To record a new baseline",
    "error": "To record a new baseline",
}


def suggest_commands(item: pytest.Item, outcome: Outcome) -> Iterator[tuple[str, str]]:
    """Yield pairs of a purpose and a shell command."""
    case = item.stash[CASE]
    settings = case.settings
    if outcome.status in ("regressed", "changed") and outcome.breakdown and outcome.breakdown.queries:
        worst = outcome.breakdown.queries[0].id
        yield "To see the worst query's ranked list", _format_command(item, f"--foldbench-query={worst}")
    if outcome.status == "no-baseline":
        new = settings.baselines.get_path(*outcome.key)
        for old in case.rename_candidates.get(new, [])[:3]:
            paths = (format_path(item.config, path) for path in (old, new))
            purpose = f"If {settings.baselines.parse_key(old)[2]!r} was renamed to this, move its baseline"
            yield purpose, shlex.join(["mv", *paths])
    if outcome.is_recordable and outcome.status in _PURPOSES:
        yield _PURPOSES[outcome.status], _format_command(item, "--foldbench-update")
        for report in [path for path in settings.report_paths if path.suffix.lower() == ".json"][:1]:
            arguments = ["foldbench", "accept", format_path(item.config, report), f"--method={outcome.method}"]
            yield "Or, without running it again", shlex.join(arguments)


def _format_command(item: pytest.Item, option: str) -> str:
    """Return the pytest command that runs only `item`, with `option` and the user's own options."""
    config = item.config
    invocation_directory = config.invocation_params.dir
    node = f"{os.path.relpath(item.path, invocation_directory)}::{item.nodeid.partition('::')[2]}"
    arguments = _get_user_options(config)
    # pytest takes its configuration from near the named file, which may not be the one in force.
    parents = [directory for directory in item.path.parents if directory.is_relative_to(config.rootpath)][:-1]
    if not config.option.inifilename and any(
        (directory / name).exists() for directory in parents for name in _CONFIG_FILES
    ):
        arguments += ["-c", os.path.relpath(config.inipath, invocation_directory) if config.inipath else os.devnull]
        arguments.append(f"--rootdir={os.path.relpath(config.rootpath, invocation_directory)}")
    # The node id precedes the options, since the last of them could take it as its value.
    return shlex.join(["pytest", option, node, *arguments])


def _can_take_value(argument: str) -> bool:
    return argument.startswith("-") and "=" not in argument and argument not in _DROPPED_FLAGS


def _get_user_options(config: pytest.Config) -> list[str]:
    """Return the typed options. They may change what the method does, so an update must repeat them."""
    arguments = list(map(str, config.invocation_params.args))
    for path in config.option.file_or_dir or []:
        # The same text can also be an option's value, as in `tests --cov tests`.
        indices = [index for index, argument in enumerate(arguments) if argument == path]
        positional = [index for index in indices if index == 0 or not _can_take_value(arguments[index - 1])]
        if indices:
            del arguments[(positional or indices)[-1]]
    kept, remaining = [], iter(arguments)
    for argument in remaining:
        if argument in _DROPPED_OPTIONS:
            next(remaining, None)
        elif (
            argument not in _DROPPED_FLAGS
            and argument.partition("=")[0] not in _DROPPED_OPTIONS
            and not argument.startswith("-n")
        ):
            kept.append(argument)
    return kept
