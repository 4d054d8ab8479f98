"""The interfaces that users' code calls. An addition passes; a removal, a new order or another default fails."""

import argparse
import dataclasses
import inspect
from annotationlib import Format
from functools import reduce
from pathlib import Path

import pytest

import pytest_foldbench as foldbench
from pytest_foldbench.cli import main

EXPECTED = Path(__file__).parent / "expected"
NO_DEFAULT = ("None", "False", "[]", argparse.SUPPRESS)
ATTRIBUTES = {
    "Comparison": "results",
    "Difference": "before now interval relative_interval",
    "Domain": "id sequence extras",
    "Format": "name read lower_is_better endings recognise",
    "Library": "name ids labels sequences queries targets scheme extras fold_names",
    "Metric": "name per_query better summary tolerance",
    "Protocol": "name same other wrong related_folds by_distance pooled",
    "Result": """library protocol fingerprint scheme z_threshold metrics queries columns curve trusted_score
        evalue_curve accuracy_by_level fold_names notes seconds cpu_seconds peak_memory_mb repeats""",
}
QUERY_FIELDS = """
    id label fold structural_class length relatives wrong_targets mean_rank adjusted_rank top_correct top5_correct
    sensitivity auc answered top_hit top_wrong top_wrong_fold top_z top_z_without_self relatives_at found_at
    outranked_at first_rank average_precision reported relatives_reported top_relative wrong_outside found_e0_001
    wrong_e0_001 wrong_e0_1 wrong_e1 top_levels best_levels training_distance seen
""".split()  # noqa: SIM905


def read_expected(name):
    return (EXPECTED / name).read_text().splitlines()


def get_positional_names(signature):
    return [name for name, parameter in signature.parameters.items() if parameter.kind <= parameter.VAR_POSITIONAL]


@pytest.mark.parametrize("line", read_expected("signatures.txt"), ids=lambda line: line.partition("(")[0])
def test_signature_accepts_every_pinned_call(line):
    name, _, parameters = line.partition("(")
    expected = inspect.signature(eval(f"lambda {parameters[:-1]}: 0"))
    function = reduce(getattr, name.split("."), foldbench)
    actual = inspect.signature(function, annotation_format=Format.STRING)
    positional = get_positional_names(expected)
    assert get_positional_names(actual)[: len(positional)] == positional
    for key, parameter in expected.parameters.items():
        assert actual.parameters[key].default == parameter.default, key
        assert actual.parameters[key].kind in {parameter.kind, parameter.POSITIONAL_OR_KEYWORD}, key
    added = [parameter for key, parameter in actual.parameters.items() if key not in expected.parameters]
    assert [p for p in added if p.default is p.empty and p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)] == []


def test_pinned_names_are_exported():
    names = {line.partition("(")[0] for line in read_expected("signatures.txt")}
    others = {"FoldbenchError", "PROPELLERS", "Query", "ROSSMANN_LIKE", "Result", "Scorer"}
    assert {name.partition(".")[0] for name in names} | others <= set(foldbench.__all__)
    assert {name.partition(".")[2] for name in names if name.startswith("programs.")} <= set(foldbench.programs.__all__)
    assert list(foldbench.PROPELLERS) == ["b.66", "b.67", "b.68", "b.69", "b.70"]
    assert list(foldbench.ROSSMANN_LIKE) == ["c.2", "c.3", "c.4", "c.5", "c.27", "c.28", "c.30", "c.31"]


def test_documented_attributes_exist():
    library = foldbench.Library("toy", "pqrs", ["a.1.1.1", "a.1.1.1", "b.1.1.1", "b.1.1.1"], sequences="ACDE")
    scorer = foldbench.hits([("p", "q", 9), ("r", "s", 8)], lower_is_better=False)
    result = foldbench.evaluate(scorer, library)
    comparison = foldbench.compare({"x": result, "y": result})
    instances = {
        "Comparison": comparison,
        "Difference": comparison.difference("x", "y", "top_hits"),
        "Domain": next(iter(library)),
        "Format": foldbench.Format("arrows", list),
        "Library": library,
        "Metric": foldbench.Metric("first", lambda queries: queries.first_rank),
        "Protocol": foldbench.Protocol("plain"),
        "Result": result,
    }
    missing = [
        (kind, n) for kind, names in ATTRIBUTES.items() for n in names.split() if not hasattr(instances[kind], n)
    ]
    assert missing == []
    assert isinstance(scorer, foldbench.Scorer)
    assert isinstance(result, foldbench.Result)
    query = result.queries[0]
    assert [field.name for field in dataclasses.fields(query) if field.name in QUERY_FIELDS] == QUERY_FIELDS
    assert [query[name] for name in QUERY_FIELDS] == [getattr(query, name) for name in QUERY_FIELDS]


def describe_arguments(parser):
    """Yield a line for each argument of each command: its spellings, arity, choices and default."""
    positional_index = 0
    for action in parser._actions:
        if isinstance(action, argparse._SubParsersAction):
            for command in action.choices.values():
                yield from describe_arguments(command)
            continue
        positional_index += not action.option_strings
        arity = {0: "flag", None: "value"}.get(action.nargs, f"nargs={action.nargs}")
        for name in action.option_strings or [f"positional-{positional_index}"]:
            prefix = " ".join(["foldbench", *parser.prog.partition("foldbench")[2].split(), name])
            is_repeatable = isinstance(action, argparse._AppendAction)
            default = f" default={action.default}" if str(action.default) not in NO_DEFAULT else ""
            yield f"{prefix} {arity}{' repeatable' * is_repeatable}{' required' * action.required}{default}"
            yield from (f"{prefix} choice={choice}" for choice in action.choices or [])


def get_command_line_parser(monkeypatch):
    def raise_parser(parser, *_):
        raise SystemExit(parser)

    monkeypatch.setattr(argparse.ArgumentParser, "parse_known_args", raise_parser)
    monkeypatch.setattr(argparse.ArgumentParser, "parse_args", raise_parser)
    with pytest.raises(SystemExit) as raised:
        main([])
    return raised.value.code


def test_command_line_keeps_its_arguments(monkeypatch):
    actual = set(describe_arguments(get_command_line_parser(monkeypatch)))
    assert [line for line in read_expected("command-line.txt") if line not in actual] == []


def test_pytest_keeps_its_options_ini_keys_and_hooks(pytester):
    repeatable = [
        f"--foldbench-{name}={value}" for name in ("library", "protocol", "report", "reference") for value in "xy"
    ]
    single = [f"--foldbench-{name}=1" for name in ("baselines", "query", "workers", "scheduler", "threads")]
    option = pytester.parseconfig("--foldbench", "--foldbench-update", *repeatable, *single).option
    assert (option.foldbench, option.foldbench_update) == (True, True)
    assert option.foldbench_library == option.foldbench_protocol == option.foldbench_report == ["x", "y"]

    config = pytester.parseconfig()
    defaults = {"libraries": [], "protocols": [], "baselines": "", "tolerances": [], "z_threshold": "3.0"}
    defaults |= {"ratchet": False, "exact": False}
    assert {key: config.getini(f"foldbench_{key}") for key in defaults} == defaults
    for name in ("libraries", "formats", "protocols", "metrics"):
        assert getattr(config.hook, f"pytest_foldbench_{name}").spec.argnames == ()


@pytest.mark.parametrize("line", read_expected("fingerprints.txt"), ids=lambda line: line.rpartition(" ")[0])
def test_fingerprint_is_unchanged(line):
    """A new fingerprint would make every user's baseline `not-comparable`."""
    name, protocol, expected = line.split()
    library = foldbench.Library.load(name)
    scorer = foldbench.hits([(*library.ids[:2], 1)], lower_is_better=False)
    assert foldbench.evaluate(scorer, library, protocol).fingerprint == expected
