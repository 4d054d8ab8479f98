"""Methods without Python: each table of a foldbench.toml becomes a method, as if it had been decorated."""

import inspect
import itertools
import os
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

import msgspec
import pytest

from ..core.exceptions import FoldbenchError, make_unknown_name_error, prefix_errors
from ..core.messages import quote_value
from ..io.files import read_toml
from ..io.libraries.loading import LibrarySpec
from ..scorers import programs
from ..scorers.base import Scorer
from ..scorers.classifier import classifier
from ..scorers.command import command
from ..scorers.embeddings import embeddings
from ..scorers.hits import hits
from ..scorers.matrix import matrix
from ..scorers.neighbors import neighbors
from .method import method

TOML_NAME = "foldbench.toml"
# For the key that gives a table's kind, the functions whose keywords the table may have.
_KINDS: dict[str, list[Callable[..., Scorer]]] = {
    "steps": [command, hits],
    "program": [command, hits],
    "hits": [hits],
    "matrix": [matrix],
    "neighbors": [neighbors],
    "embeddings": [embeddings],
    "classifier": [classifier],
}
_ONLY_IN_PYTHON = {"name", "scope", "ids"}
# The placeholders of `command`, which a parameter must not hide.
_RESERVED_NAMES = {"queries", "targets", "output", "tmp", "threads", "target_count"}
_PATH_KEYS = {*_KINDS.keys() - {"steps", "program"}, "scores", "classes", "ids", "query_ids", "query_source", "cwd"}
_Scalar = str | int | float
# For each type, its description and its keys. The scorer validates the values of all other keys.
_TYPES: list[tuple[Any, str, str]] = [
    (list[list[_Scalar]], 'a list of lists of arguments, such as [["search", "{queries}", "{targets}"]]', "steps"),
    (list[_Scalar], "a list of arguments", "args version"),
    (str, "a string", "program executable matrix embeddings query_source cwd format unknown similarity"),
    (str, "a string", "neighbors scores classifier level pool trained_on"),
    (str | list[str], "a string or a list of strings", "hits libraries protocols marks columns"),
    (str | list[str | int], "a path or a list of ids", "ids query_ids classes"),
    (
        list[_Scalar | bool | dict[str, _Scalar | bool]] | dict[str, list[_Scalar | bool]],
        "a list of values, a list of tables, or a table of lists",
        "params",
    ),
    (str | int, "a name or a number", "score layer"),
    (bool, "true or false", "optional exact assume_complete symmetric lower_is_better spot_check evalues"),
    (
        dict[str, _Scalar],
        "a table of strings and numbers (quote a key that has a dot)",
        "tolerances limits env",
    ),
]


def read_method_tables(file: Path) -> dict[str, Any]:
    """Return the tables `[methods.NAME]` by name."""
    document = read_toml(file)
    if document.keys() <= set(LibrarySpec.__struct_fields__):
        return {}  # it is empty, or a library's spec that happens to have this name
    tables = document.get("methods")
    if len(document) > 1 or not isinstance(tables, dict):
        key = min(document.keys() - {"methods"}, default="methods")
        raise FoldbenchError(f"{file}: unexpected key {quote_value(key)}. Give each method a table, [methods.NAME]")
    return tables


def create_fixture(file: Path, name: str, table: Any) -> Any:
    """Validate the table `[methods.NAME]`, and return the fixture that `@foldbench.method` would."""
    location = f"{file}, method {quote_value(name)}"
    with prefix_errors(f"{location}:"):
        kind = _validate_keys(table)
        method_options = {key: value for key, value in table.items() if key in _get_keywords(method) - _ONLY_IN_PYTHON}
        scorer_options = {key: value for key, value in table.items() if key not in method_options}
        _validate_types(method_options)
        parameter_sets = _expand_parameters(table["params"], scorer_options) if "params" in table else [{}]
        for parameters in parameter_sets:
            _validate_scorer_options(kind, _substitute_parameters(scorer_options, parameters))
    if "params" in table:
        ids = ["-".join(map(_format_parameter, parameters.values())) for parameters in parameter_sets]
        method_options |= {"params": parameter_sets, "ids": ids}

    def create_scorer(request: pytest.FixtureRequest) -> Scorer:
        options = _substitute_parameters(scorer_options, getattr(request, "param", {}))
        with prefix_errors(f"{location}:"):
            return _create_scorer(kind, options, file.parent)

    # pytest and `Method.file` both read the location from the function's code object.
    create_scorer.__code__ = create_scorer.__code__.replace(co_filename=str(file), co_firstlineno=1)
    return method(create_scorer, name=name, **method_options)


def _expand_parameters(params: list[Any] | dict[str, list[Any]], options: dict[str, Any]) -> list[dict[str, Any]]:
    """Return the placeholders' values for each item. Raise unless `options` uses every placeholder."""
    if isinstance(params, dict):
        parameter_sets = [dict(zip(params, values, strict=True)) for values in itertools.product(*params.values())]
    else:
        parameter_sets = [item if isinstance(item, dict) else {"param": item} for item in params]
    if not (parameter_sets and all(parameter_sets)):
        raise FoldbenchError("`params` has no values. Add one, or remove the key")
    names = list(parameter_sets[0])
    if any(parameters.keys() != set(names) for parameters in parameter_sets):
        raise FoldbenchError("the tables in `params` must all have the same keys")
    for name in names:
        if name in _RESERVED_NAMES:
            raise FoldbenchError(f"{{{name}}} is a built-in placeholder. Rename that key of `params`")
        if _substitute_parameters(options, {name: ""}) == options:
            raise FoldbenchError(f"`params` defines {{{name}}}, which no argument, path or option of the scorer uses")
    parameter_sets = [{name: parameters[name] for name in names} for parameters in parameter_sets]
    if len(set(map(repr, parameter_sets))) < len(parameter_sets):
        raise FoldbenchError("`params` has a duplicate value. Remove it")
    return parameter_sets


def _substitute_parameters(value: Any, parameters: dict[str, Any]) -> Any:
    """Replace `{name}` in all strings. A string that is only a placeholder takes the parameter's type."""
    match value:
        case dict():
            return {key: _substitute_parameters(item, parameters) for key, item in value.items()}
        case list():
            return [_substitute_parameters(item, parameters) for item in value]
        case str() if parameters:
            # `${name}` is a shell variable.
            pattern = re.compile(rf"(?<!\$)\{{({'|'.join(map(re.escape, parameters))})\}}")
            if placeholder := pattern.fullmatch(value):
                return parameters[placeholder[1]]
            return pattern.sub(lambda placeholder: _format_parameter(parameters[placeholder[1]]), value)
    return value


def _format_parameter(value: object) -> str:
    return str(value).lower() if isinstance(value, bool) else str(value)


def _validate_keys(table: Any) -> str:
    """Raise on an unknown key, and otherwise return the key that gives the table's kind."""
    kinds = [kind for kind in _KINDS if isinstance(table, dict) and kind in table]
    if len(kinds) != 1:
        raise FoldbenchError(f"it must be a table with exactly one of the keys {', '.join(_KINDS)}")
    [kind] = kinds
    known = {kind, *(_get_keywords(method) - _ONLY_IN_PYTHON)}.union(*map(_get_keywords, _KINDS[kind]))
    known |= {"args", "executable"} if kind == "program" else set()
    if unknown_keys := table.keys() - known:
        raise make_unknown_name_error("key", min(unknown_keys), sorted(known))
    return kind


def _validate_types(table: dict[str, Any]) -> None:
    """Raise if a value of `table` doesn't have the type that `_TYPES` gives its key."""
    for expected, description, keys in _TYPES:
        for key in sorted(table.keys() & keys.split()):
            try:
                msgspec.convert(table[key], expected)
            except msgspec.ValidationError:
                raise FoldbenchError(f"`{key}` must be {description}, not {quote_value(table[key])}") from None


def _validate_scorer_options(kind: str, table: dict[str, Any]) -> None:
    """Raise for a wrong type, a missing required key or an unknown program."""
    _validate_types(table)
    if kind == "classifier" and "classes" not in table:
        raise FoldbenchError("`classifier` needs `classes`: a list, or the path of one")
    if kind == "neighbors" and "scores" not in table:
        raise FoldbenchError("`neighbors` needs `scores`: the path of a .npy file of the same shape")
    if kind == "program" and table[kind] not in programs.__all__:
        raise FoldbenchError(
            f"{make_unknown_name_error('`program`', table[kind], programs.__all__)}. Any other is run with `steps`"
        )


def _get_keywords(function: Callable[..., Any]) -> set[str]:
    """Return the names of the parameters, except the first and any `**kwargs`."""
    _, *parameters = inspect.signature(function).parameters.values()
    return {parameter.name for parameter in parameters if parameter.kind != parameter.VAR_KEYWORD}


def _create_scorer(kind: str, table: dict[str, Any], directory: Path) -> Scorer:
    """Return the scorer that a validated `table` describes. Its paths are relative to `directory`."""

    def resolve_existing_path(key: str, path: str) -> Path:
        if not os.path.exists(directory / path):
            raise FoldbenchError(
                f"`{key}` names {directory / path}, which doesn't exist. Paths are relative to this file"
            )
        return directory / path

    options = dict(table)
    for key in options.keys() & _PATH_KEYS:
        is_library_order = key in ("ids", "query_ids") and options[key] == "library"
        if isinstance(options[key], str) and not is_library_order:
            options[key] = resolve_existing_path(key, options[key])
    if "/" in options.get("executable", ""):  # a bare name is looked up on PATH
        options["executable"] = resolve_existing_path("executable", options["executable"])
    source = options.pop(kind)
    if kind == "steps":
        return command(*source, **{"cwd": directory, **options})
    if kind == "program":
        arguments = options.pop("args", [])
        return getattr(programs, source)(*arguments, **{"cwd": directory, **options})
    if isinstance(source, list):
        source = [resolve_existing_path(kind, path) for path in source]
    return _KINDS[kind][0](source, **options)
