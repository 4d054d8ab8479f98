"""The same numbers in-process, on workers, under xdist and on Dask."""

import importlib
import json
import os
import socket
import subprocess
import sys
import sysconfig
import threading
from contextlib import ExitStack, contextmanager

import dask.config
import distributed
import numpy as np
import pytest

from pytest_foldbench import FoldbenchError, evaluate, pairwise, per_query

from support import ROOT, make_method_source, make_tiny_library, wait_until

METHODS = """
import functools

@functools.cache
def count_letters(sequence):
    return np.bincount(np.frombuffer(sequence.encode(), np.uint8), minlength=91)[65:] / len(sequence)

def compute_similarity(query, target):
    return -abs(count_letters(query.sequence) - count_letters(target.sequence)).sum()

@foldbench.method(params=[False, True], protocols=["fold", "reseek"])
def pairs(request):
    offset = 3  # a closure
    return foldbench.pairwise(lambda q, t: compute_similarity(q, t) + offset, symmetric=request.param)

@foldbench.method(libraries=["scope1500"])
def vectors():
    table = np.random.default_rng(0).normal(size=(1500, 333)).astype("float32")
    return foldbench.embeddings(table, similarity="euclidean")

@foldbench.method
def ready():
    return graded(3)
"""
CRASHES_ONCE = """
def score(query, target):
    if query.id == "d1crwg2" and not os.path.exists({mark!r}):
        open({mark!r}, "w").close()
        os.kill(os.getpid(), 9)
    return len(set(query.sequence[:20]) & set(target.sequence[:20]))
"""


def get_measures(run):
    assert run.ret == 0
    return [(result["method"], result["metrics"], result["queries"]) for result in run.results]


@contextmanager
def start_cluster(directory, workers):
    """A real scheduler and worker processes, on loopback and in a directory where no test module can be imported."""
    directory.mkdir()
    file, command = directory / "scheduler.json", [sys.executable, "-m", "dask"]
    common = ["--scheduler-file", file, "--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]
    with ExitStack() as stack:
        for role in [["scheduler", "--port", "0"]] + [["worker", "--no-nanny", "--nthreads", "1"]] * workers:
            process = stack.enter_context(
                subprocess.Popen([*command, *role, *common], cwd=directory, stderr=subprocess.DEVNULL)
            )
            stack.callback(process.kill)
        wait_until(lambda: file.exists() and file.read_text().rstrip().endswith("}"))
        address = json.loads(file.read_text())["address"]
        with distributed.Client(address, set_as_default=False) as client:
            client.wait_for_workers(workers, timeout=60)
        yield f"--foldbench-scheduler={address}"


@pytest.mark.integration
def test_results_are_identical_on_all_executors(project, tmp_path):
    project.write_module(METHODS, file="conftest.py")
    expected = get_measures(project.run_update())
    assert get_measures(project.run_gate("--foldbench-workers=2")) == expected
    assert get_measures(project.run_gate("-n", "2", "--foldbench-workers=auto")) == expected
    with start_cluster(tmp_path / "dask", 1) as option:
        assert get_measures(project.run_gate(option)) == expected


def test_a_variable_set_on_a_users_module_reaches_its_functions(project):
    project.pytester.makepyfile(aligner="LETTERS = ''\ndef score(q, t): return len(set(q) & set(t) & set(LETTERS))")
    project.write_module("""
        import aligner

        def score(query, target):
            aligner.LETTERS = "CWHM"
            return aligner.score(query.sequence, target.sequence)
    """, make_method_source(body="return foldbench.pairwise(score)"))  # fmt: skip
    assert get_measures(project.run_update("--foldbench-workers=2")) == get_measures(project.run_update())


def test_a_closure_on_the_request_and_a_module_with_a_cached_property(project):
    project.pytester.makepyfile(helper="""
        import functools

        class Shared:
            @functools.cached_property
            def letters(self): return set("CWHM")
    """)  # fmt: skip
    project.write_module("""
        import helper

        @foldbench.method(params=[9])
        def m(request):
            start = lambda domain: set(domain.sequence[: request.param])
            return foldbench.pairwise(lambda q, t: len(start(q) & start(t) - helper.Shared().letters))
    """)
    assert get_measures(project.run_update("--foldbench-workers=2")) == get_measures(project.run_update())


def test_a_setting_that_is_not_sent_raises(project):
    project.pytester.makepyfile(late="BROKEN = False")
    project.pytester.syspathinsert()
    project.write_module("""
        import colorsys, functools

        @functools.cache
        def settings():
            return {"broken": False}

        def is_broken():
            import late
            return late.BROKEN or settings()["broken"] or hasattr(colorsys, "broken")

        @foldbench.method(params=["cached", "installed", "late"])
        def m(request, monkeypatch):
            import late
            if request.param == "cached":
                monkeypatch.setitem(settings(), "broken", True)
            elif request.param == "installed":
                monkeypatch.setattr(colorsys, "broken", True, raising=False)
            else:
                monkeypatch.setattr(late, "BROKEN", True)
            return foldbench.pairwise(lambda q, t: 0 if is_broken() else -abs(len(q.sequence) - len(t.sequence)))
    """)
    run = project.run_update("--foldbench-workers=2")
    assert [result["status"] for result in run.results] == ["error"] * 3
    assert "a setting that was not sent" in run.text
    assert "randomness" not in run.text


def test_a_generator_seeded_in_the_fixture_is_an_error_on_workers():
    generator = np.random.default_rng(0)
    with pytest.raises(FoldbenchError, match="randomness, such as"):
        evaluate(per_query(lambda query, targets: generator.random(len(targets))), "scope82", workers=2)


@pytest.mark.integration
def test_dependencies_on_pythonpath(tmp_path):
    """A Python with no packages of its own, as on a cluster with environment modules."""
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", tmp_path / "bare"], check=True)
    code = (
        "import pytest_foldbench as f; scorer = f.pairwise(lambda query, target: 1);"
        "print(f.evaluate(scorer, 'scope82', workers=2).metrics['queries'])"
    )
    env = {**os.environ, "PYTHONPATH": os.pathsep.join([str(ROOT), sysconfig.get_path("purelib")])}
    assert subprocess.check_output([tmp_path / "bare/bin/python", "-c", code], env=env, text=True) == "27\n"


def test_annotations_of_names_under_type_checking(project):
    project.write_module("""
        import abc, dataclasses, functools, typing
        if typing.TYPE_CHECKING:
            from pytest_foldbench import Domain

        @functools.cache
        def length(domain: Domain) -> int:
            return len(domain.sequence)

        class Base(abc.ABC):
            last: Domain
            @abc.abstractmethod
            def __call__(self, query: Domain, target: Domain) -> int: ...

        class Pair(typing.NamedTuple):
            query: Domain
            target: Domain

        @dataclasses.dataclass
        class Model(Base):
            reference: Domain | None = None
            def __call__(self, query: Domain, target: Domain) -> int:
                pair = Pair(query, target)
                return -abs(length(pair.query) - length(pair.target))
    """, make_method_source(body="return foldbench.pairwise(Model())"))  # fmt: skip
    assert get_measures(project.run_update("--foldbench-workers=2")) == get_measures(project.run_update())


def test_workers_are_other_processes_with_one_copy_of_the_method(project):
    project.write_module(f"""
        class Model:
            def __setstate__(self, state):
                open({str(project.path)!r} + f"/loaded-{{os.getpid()}}", "x").close()
            def __getstate__(self): return 1
            def __call__(self, query, target): return 1
    """, make_method_source(body="return foldbench.pairwise(Model())"))  # fmt: skip
    assert project.run_update("--foldbench-workers=2").ret == 0
    assert len(list(project.path.glob("loaded-*"))) in (1, 2)


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda q, t: os._exit(0), "a worker process died"),
        (lambda q, t: float("nan"), "is NaN"),
        (lambda q, t, lock=threading.Lock(): 1, "can't be sent to workers"),  # noqa: B008
    ],
    ids=["exit", "nan", "lock"],
)
def test_a_failure_on_a_worker_raises(function, message):
    with pytest.raises(FoldbenchError, match=message):
        evaluate(pairwise(function), make_tiny_library(queries=["a1"]), workers=2)


def test_a_failure_on_a_worker_does_not_affect_other_methods(project):
    project.write_module(
        make_method_source(body="return foldbench.pairwise(lambda q, t: {}['key'])"),
        make_method_source("other", body="return foldbench.pairwise(lambda q, t: 1)"),
    )
    run = project.run_update("--foldbench-workers=2")
    assert run.statuses == {"m": "error", "other": "updated"}
    assert "raised while scoring query 'd" in run.text
    assert 'test_methods.py", line' in run.text


@pytest.mark.integration
def test_a_cluster_survives_one_crashed_worker_but_not_all(project, tmp_path):
    source = CRASHES_ONCE.format(mark=str(tmp_path / "killed"))
    project.write_module(source, make_method_source(body="return foldbench.pairwise(score)"))
    with start_cluster(tmp_path / "dask", 2) as option:
        on_cluster = get_measures(project.run_update(option))
        with (
            dask.config.set({"foldbench.wait-for-workers": "1s"}),
            pytest.raises(FoldbenchError, match="has had no worker for 1 s"),
        ):
            evaluate(pairwise(lambda q, t: os._exit(1)), "scope82", scheduler=option.partition("=")[2])
    assert (tmp_path / "killed").exists()
    assert on_cluster == get_measures(project.run_gate())


def test_an_unreachable_scheduler_is_an_error(project):
    project.monkeypatch.setattr("pytest_foldbench.evaluation.executors._CONNECT_TIMEOUT_SECONDS", 0.2)
    project.write_module(make_method_source(body="return foldbench.pairwise(lambda q, t: 1)"))
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        run = project.run_update(f"--foldbench-scheduler=tcp://127.0.0.1:{closed.getsockname()[1]}")
    assert run.statuses == {"m": "error"}
    assert "can't reach the Dask scheduler" in run.text


def test_a_tls_scheduler_without_settings_is_an_error():
    with socket.socket() as closed, pytest.raises(FoldbenchError, match="needs TLS settings"):
        closed.bind(("127.0.0.1", 0))
        evaluate(pairwise(lambda q, t: 1), "scope82", scheduler=f"tls://127.0.0.1:{closed.getsockname()[1]}")


@pytest.mark.skipif(sys.version_info < (3, 15), reason="`lazy import` needs Python 3.15")
def test_lazy_imports_reach_workers(pytester):
    pytester.syspathinsert()
    pytester.makepyfile(
        lazy_weights="WEIGHT = 2",
        lazy_helper="lazy import not_installed\nlazy from lazy_weights import WEIGHT",
        lazy_method="""
            lazy import xml.dom.minidom
            lazy import xml.etree.ElementTree
            lazy import lazy_helper
            lazy import also_not_installed

            def score(query, target):
                assert xml.dom.minidom.Node and xml.etree.ElementTree.Element and (query.id or also_not_installed)
                return lazy_helper.WEIGHT * (query.id[0] == target.id[0])
        """,
    )
    assert (
        evaluate(pairwise(importlib.import_module("lazy_method").score), make_tiny_library(), workers=2).metrics[
            "top_hits"
        ]
        == 5
    )
