"""Methods in foldbench.toml."""

import numpy as np
import pytest

from support import (
    EXPECTED_METRICS,
    HITS,
    LABELS,
    format_table_text,
    get_headline_metrics,
    make_method_source,
    require_program,
)

TWO_METHODS = '[methods.one]\nhits = "hits.tsv"\n[methods."the other"]\nhits = ["hits.tsv"]\n'


@pytest.fixture
def directory(project):
    """Not the working directory, so that every path must be relative to the file."""
    directory = project.path / "sub"
    directory.mkdir()
    (directory / "tiny.tsv").write_text(format_table_text(LABELS.items()))
    (directory / "hits.tsv").write_text(format_table_text([("query", "target", "score"), *HITS]))
    project.write_ini("markers = slow", libraries="sub/tiny.tsv")
    return directory


def test_each_kind_of_table_is_measured(project, directory):
    ids = list(reversed(LABELS))
    scores = np.full((6, 6), -np.inf)
    for query, target, score in HITS:
        scores[ids.index(query), ids.index(target)] = score
    np.save(directory / "scores.npy", scores)
    indices = np.argsort(-scores, axis=1)
    sorted_scores = np.take_along_axis(scores, indices, axis=1)
    np.save(directory / "indices.npy", np.where(np.isfinite(sorted_scores), indices, -1))
    np.save(directory / "sorted.npy", sorted_scores)
    np.save(directory / "library_order.npy", scores[::-1, ::-1])
    np.save(directory / "vectors.npy", np.eye(3)[["abc".index(id[0]) for id in ids]])
    (directory / "ids.txt").write_text("\n".join(ids))
    (directory / "search").write_text('#!/bin/sh\ncp "$TABLE" "$1"\n')
    (directory / "search").chmod(0o755)
    (directory / "foldbench.toml").write_text("""
        [methods.steps]
        steps = [["./search", "{output}"]]
        env = { TABLE = "hits.tsv" }
        timeout = 60
        [methods.hits]
        hits = "hits.tsv"
        score = "score"
        libraries = "tiny.tsv"
        tolerances = { top_hits = 2 }
        [methods.matrix]
        matrix = "scores.npy"
        ids = "ids.txt"
        [methods.in_order]
        matrix = "library_order.npy"
        ids = "library"
        [methods.neighbors]
        neighbors = "indices.npy"
        scores = "sorted.npy"
        ids = "ids.txt"
        lower_is_better = false
        [methods.vectors]
        embeddings = "vectors.npy"
        ids = "ids.txt"
        [methods.slow]
        hits = "absent.tsv"
        marks = ["slow"]
    """)
    run = project.run_update("-m", "not slow")
    results = {result["method"]: result for result in run.results}
    assert run.ret == 0
    for name in ("steps", "hits", "matrix", "in_order", "neighbors"):
        assert get_headline_metrics(results[name]["metrics"]) == EXPECTED_METRICS
    assert results["vectors"]["metrics"]["top_hits"] == 5
    assert results["hits"]["tolerances"]["top_hits"] == 2


@pytest.mark.integration
def test_program_takes_arguments_and_executable(project):
    (project.path / "sub/bin").mkdir(parents=True)
    (project.path / "sub/bin/mine").symlink_to(require_program("ssearch36"))
    toml = '[methods.toml]\nprogram = "ssearch"\nargs = ["-s", "BP62", "-f", -5]\nexecutable = "bin/mine"'
    (project.path / "sub/foldbench.toml").write_text(toml)
    project.write_module(make_method_source(body="return foldbench.programs.ssearch('-s', 'BP62', '-f', -5)"))
    first, second = project.run_update().results
    assert first["metrics"] == second["metrics"]


def test_suggested_update_and_stale_baseline_work(project, directory):
    (directory / "foldbench.toml").write_text(TWO_METHODS)
    assert project.run_suggested_command(project.run_gate("-k", "other"), "--foldbench-update").statuses == {
        "the other": "updated"
    }
    (directory / "foldbench.toml").write_text(TWO_METHODS.replace("the other", "new"))
    assert project.run_gate().statuses["the other"] == "stale"
    assert project.run_update().ret == 0
    assert sorted(project.read_baselines()) == ["tiny/fold/new.json", "tiny/fold/one.json"]


def test_method_moved_to_an_uncollected_toml_keeps_its_baseline(project, directory):
    project.write_module(make_method_source("one", body=f"return foldbench.hits({HITS})"))
    project.run_update()
    project.write_module()
    (directory / "foldbench.toml").write_text(TWO_METHODS)
    assert "If it is now in sub/foldbench.toml" in project.run_update("test_methods.py").text
    assert list(project.read_baselines()) == ["tiny/fold/one.json"]


def test_file_is_collected_above_testpaths_and_only_with_the_option(project, directory):
    project.write_ini("testpaths = sub", libraries="sub/tiny.tsv")
    (project.path / "foldbench.toml").write_text('[methods.one]\nhits = "sub/hits.tsv"')
    assert project.run_update().statuses == {"one": "updated"}
    assert project.pytester.runpytest(".").ret == pytest.ExitCode.NO_TESTS_COLLECTED


# The text of a file, and a part of the expected message.
INVALID_FILES = [
    ("[methods.m", "foldbench.toml is not valid TOML"),
    ("#" * (1 << 20) + "\n[methods.m]\nhits = 'x'", "over the limit of 1 MiB"),
    ("[method.m]\nhits = 'x'", "foldbench.toml: unexpected key 'method'"),
    ("[methods]\nhits = 'x'", "method 'hits': it must be a table"),
    ("[methods.m]\nhits = 'x'\nmatrix = 'y'", "method 'm': it must be a table with exactly one"),
    ("[methods.m]\nhits = 'x'\nlibrary = 'y'", "foldbench.toml, method 'm': unknown key 'library'"),
    ("[methods.m]\nsteps = [['x']]\nargs = []", "method 'm': unknown key 'args'"),
    ("[methods.m]\nsteps = ['x', 'y']", "method 'm': `steps` must be a list of lists"),
    ("[methods.m]\nhits = 'x'\noptional = 'no'", "method 'm': `optional` must be true or false"),
    ("[methods.m]\nprogram = 'mine'", "method 'm': unknown `program` 'mine'"),
    ("[methods.m]\nhits = '{param}'\nparams = 3", "`params` must be a list of values"),
    ("[methods.m]\nhits = '{param}'\nparams = []", "`params` has no values"),
    ("[methods.m]\nhits = '{param}'\nparams = [1, 1]", "`params` has a duplicate"),
    ("[methods.m]\nhits = '{gap}'\nparams = [1, 2]", "`params` defines {param}, which no"),
    ("[methods.m]\nhits = '{a}'\nparams = [{a = 1}, {b = 2}]", "must all have the same keys"),
    ("[methods.m]\nsteps = [['{tmp}']]\nparams = {tmp = [1]}", "{tmp} is a built-in placeholder"),
    ("[methods.a]\nembeddings = '.'\nsimilarity = 'y'", "foldbench.toml, method 'a': unknown similarity"),
    ("[methods.b]\nmatrix = 'absent.npy'", "foldbench.toml, method 'b': `matrix` names "),
    ("[methods.c]\nsteps = [['build/absent']]", "can't run 'build/absent'"),
]


def test_invalid_file_gets_a_short_error(project):
    for index, (text, _) in enumerate(INVALID_FILES):
        (project.pytester.mkdir(f"case{index}") / "foldbench.toml").write_text(text)
    run = project.run_update("--continue-on-collection-errors")
    assert run.ret == 1
    assert sum(run.parseoutcomes().get(word, 0) for word in ("errors", "failed")) == len(INVALID_FILES)
    assert [message for _, message in INVALID_FILES if message not in run.text] == []
    assert "pytest_foldbench/" not in run.text


def test_params_replace_placeholders_and_name_the_baselines(project, directory):
    rows = [("query", "target", "good", "bad"), *((query, target, score, -score) for query, target, score in HITS)]
    (directory / "two.tsv").write_text(format_table_text(rows))
    (directory / "foldbench.toml").write_text("""
        [methods.list]
        hits = "two.tsv"
        score = "{param}"
        lower_is_better = false
        params = ["good", "bad"]
        [methods.grid]
        steps = [["cat", "{name}.tsv"]]
        score = "bad"
        lower_is_better = "{ascending}"
        params = { name = ["two"], ascending = [true, false] }
        [methods.tables]
        hits = "two.tsv"
        score = "{column}"
        lower_is_better = "{ascending}"
        params = [{ column = "bad", ascending = true }, { ascending = false, column = "good" }]
        exact = true
    """)
    run = project.run_update()
    names = ["list[good]", "list[bad]", "grid[two-true]", "grid[two-false]", "tables[bad-true]", "tables[good-false]"]
    assert sorted(run.statuses) == sorted(names)
    is_as_given = {r["method"]: get_headline_metrics(r["metrics"]) == EXPECTED_METRICS for r in run.results}
    assert [is_as_given[name] for name in names] == [True, False, True, False, True, True]


@pytest.mark.parametrize("table", ["mehtods.a", "blast"])
def test_table_outside_methods_is_an_error(project, table):
    (project.path / "foldbench.toml").write_text(f'[{table}]\nprogram = "blastp"')
    assert "Give each method a table, [methods.NAME]" in project.run_update().text
