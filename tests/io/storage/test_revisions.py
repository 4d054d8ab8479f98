"""Loading baselines from git revisions, with real repositories."""

import os
import subprocess

import pytest

import pytest_foldbench as foldbench
from pytest_foldbench.gate.outcome import Entry
from pytest_foldbench.io.storage.baselines import BaselineStore
from pytest_foldbench.io.storage.result_sets import load_result_set, load_result_sets
from pytest_foldbench.io.storage.writer import encode_baseline

BASELINE = "foldbench-baselines/toy/fold/m.json"


def run_git(*arguments, check=True):
    identity = ("-c", "user.name=test", "-c", "user.email=test@example.org")
    return subprocess.run(["git", *identity, *arguments], check=check, capture_output=True, text=True).stdout.strip()


def write_baseline(path, top_hits):
    """Write the baseline of a method that finds the relative of its first `top_hits` queries."""
    library = foldbench.Library("toy", "pqrs", ["a.1.1.1", "a.1.1.1", "b.1.1.1", "b.1.1.1"])
    rows = [(query, target, 9) for query, target in ["pq", "qp", "rs", "sr"][:top_hits]]
    result = foldbench.evaluate(foldbench.hits(rows, lower_is_better=False), library)
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(encode_baseline(Entry("m", "toy", "fold", result=result, defined_in="test_m.py")))


def commit_files(tag):
    run_git("add", "--all")
    run_git("commit", "--allow-empty", "--message", tag)
    run_git("tag", tag)


def get_top_hits(result_set):
    [entry] = result_set.entries.values()
    return entry.result.metrics["top_hits"]


@pytest.fixture
def repository(tmp_path, monkeypatch):
    """The tags are `empty`, then `v4`, `v3`, `unchanged` and `v2`, where the digit is T."""
    monkeypatch.setenv("GIT_CONFIG_GLOBAL", os.devnull)
    monkeypatch.setenv("GIT_CEILING_DIRECTORIES", str(tmp_path.parent))
    (root := tmp_path / "repository").mkdir()
    monkeypatch.chdir(root)
    run_git("init", "--initial-branch=main")
    commit_files("empty")
    for tag, top_hits in [("v4", 4), ("v3", 3), ("unchanged", 3), ("v2", 2)]:
        write_baseline(root / BASELINE, top_hits)
        commit_files(tag)
    return root


def test_revision_gives_its_committed_baselines(repository, monkeypatch):
    write_baseline(repository / BASELINE, 1)
    arguments = ["v4", "HEAD~1", "HEAD", "v3:foldbench-baselines", f"v4:{BASELINE}", "foldbench-baselines"]
    assert [get_top_hits(load_result_set(argument)) for argument in arguments] == [4, 3, 2, 3, 4, 1]
    (repository / "src").mkdir()
    monkeypatch.chdir(repository / "src")
    assert [get_top_hits(load_result_set(argument)) for argument in ("v4", "v3:../foldbench-baselines")] == [4, 3]


def test_range_gives_each_commit_that_changed_the_baselines(repository):
    result_sets = load_result_sets("v4..HEAD")
    assert [result_set.name for result_set in result_sets] == [run_git("rev-parse", "--short", t) for t in ("v3", "v2")]
    assert list(map(get_top_hits, result_sets)) == [3, 2]
    assert list(map(get_top_hits, load_result_sets("v4..", include_start=True))) == [4, 3, 2]
    assert list(map(get_top_hits, load_result_sets("empty..v3", include_start=True))) == [4, 3]


def test_existing_path_takes_precedence_over_a_revision(repository):
    write_baseline(repository / "v4", 1)
    assert get_top_hits(load_result_set("v4")) == 1


def test_directory_of_any_name_is_found_and_several_are_an_error(repository):
    run_git("mv", "foldbench-baselines", "stored")
    commit_files("moved")
    assert get_top_hits(load_result_set("moved")) == 2
    write_baseline(repository / "other/toy/fold/m.json", 1)
    commit_files("both")
    with pytest.raises(foldbench.FoldbenchError, match=r"Select a directory, as in both:other$"):
        load_result_set("both")
    assert get_top_hits(load_result_set("both:other")) == 1


def test_bad_revision_is_a_short_error(repository):
    messages = {
        "v9": "no such file or directory in .*, and git has no revision 'v9'",
        "--output=x": "git has no revision '--output=x'",
        "v4..--all": "git has no revision '--all'",
        "^v4": "git has no revision",
        "v4...v2": "git has no revision 'v4.'",
        "empty": "the revision empty has no baselines",
        "v2..v4": "no commit in v2..v4 changed foldbench-baselines",
        "v4:docs": "v4 has no report or baseline in docs",
        "../missing": r"can't read \.\./missing: No such file",
    }
    for argument, message in messages.items():
        with pytest.raises(foldbench.FoldbenchError, match=message):
            load_result_sets(argument)
    with pytest.raises(foldbench.FoldbenchError, match="one revision is required"):
        load_result_set("v4..v2")
    assert run_git("status", "--short") == ""


def test_missing_git_or_repository_is_a_short_error(repository, monkeypatch):
    monkeypatch.chdir(repository.parent)
    with pytest.raises(foldbench.FoldbenchError, match="not a git repository"):
        load_result_set("HEAD")
    monkeypatch.setenv("PATH", str(repository))
    with pytest.raises(foldbench.FoldbenchError, match="git is not on PATH"):
        load_result_set("HEAD")
    assert BaselineStore(repository).read_committed(repository / BASELINE) == {}


def test_shallow_clone_is_named_as_the_cause(repository, monkeypatch):
    run_git("clone", "--depth=1", repository.as_uri(), "../shallow")
    monkeypatch.chdir("../shallow")
    assert get_top_hits(load_result_set("HEAD")) == 2
    run_git("fetch", "--depth=1", "origin", "tag", "v4")
    for argument in ("HEAD~1", "v4..HEAD"):
        with pytest.raises(foldbench.FoldbenchError, match="shallow clone: run `git fetch --unshallow --tags`"):
            load_result_sets(argument)
    run_git("fetch", "--unshallow", "--tags")
    assert list(map(get_top_hits, load_result_sets("v4..HEAD"))) == [3, 2]


@pytest.mark.parametrize("operation", ["merge", "rebase", "committed merge"])
def test_conflicted_baseline_gives_both_committed_versions(repository, operation):
    run_git("switch", "--create", "side", "v4")
    write_baseline(repository / BASELINE, 1)
    commit_files("v1")
    run_git(operation.split()[-1], "main", check=False)
    assert "=======" in (repository / BASELINE).read_text()
    if operation == "committed merge":
        commit_files("damaged")
        commit_files("later")
    entries = BaselineStore(repository / "foldbench-baselines").read_committed(repository / BASELINE)
    top_hits = sorted(entry.result.metrics["top_hits"] for entry in entries.values())
    assert top_hits == [1, 2]
