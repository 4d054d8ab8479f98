"""pytest runs, comparisons and reports."""

import shutil
import time

import numpy as np

from .timing import FOLDBENCH, PLUGIN, Case, ProcessTimer, make_gate_timer, make_pytest_timer


def iter_pytest_cases(workload):
    library = workload.library.name if workload.size <= 1500 else workload.labels
    (workload.directory / "test_empty.py").write_text("def test_nothing():\n    pass\n")
    peers = {"an empty run": make_pytest_timer(workload.directory, "test_empty.py")}
    if workload.size == 82:
        yield Case("without --foldbench", make_pytest_timer(workload.directory, "test_empty.py", *PLUGIN), peers)
    if workload.size < 20_000:
        np.save(workload.directory / "scores.npy", workload.make_scores(workload.size))
        yield Case("a ready matrix", make_gate_timer(workload.directory, library, "matrix('scores.npy')"), peers)
    workload.write_table("hits.m8", workload.iter_hit_frames(min(workload.size, 100)))
    yield Case("a hit table", make_gate_timer(workload.directory, library, "hits('hits.m8')"), peers)

    (workload.directory / "foldbench.toml").write_text('[methods.mine]\nhits = "hits.m8"\n')
    args = "foldbench.toml", *PLUGIN, f"--foldbench-library={library}"
    yield Case(
        "an update from foldbench.toml", make_pytest_timer(workload.directory, *args, "--foldbench-update"), peers
    )
    workload.write_table("hits.m8", workload.iter_hit_frames(30))
    failing = make_pytest_timer(
        workload.directory, *args, "--foldbench", "--foldbench-report=failed.json", exit_statuses=[1]
    )
    yield Case("a failing run with a JSON report", failing, peers)
    yield Case("`foldbench accept`", ProcessTimer(FOLDBENCH, "accept", "failed.json", cwd=workload.directory))


def write_report(workload, name, library=None):
    """Write the JSON report of five methods with random scores."""
    paths = [
        workload.write_table(f"method{number}.m8", workload.iter_hit_frames(min(workload.size, 50)))
        for number in range(5)
    ]
    ProcessTimer(
        FOLDBENCH, "score", *paths, "--library", library or workload.labels, "--report", workload.directory / name
    )()


def make_command_case(workload, command):
    timer = ProcessTimer(
        FOLDBENCH, *command.split(), cwd=workload.directory, exit_statuses=[0, int(command.startswith("compare"))]
    )
    return Case(f"`foldbench {command}`", timer)


def iter_report_cases(workload):
    """Five methods, each of which has changed."""
    write_report(workload, "old.json")
    write_report(workload, "new.json")
    commands = [
        "compare old.json new.json",
        *(f"compare old.json new.json --report report.{suffix}" for suffix in ("json", "md", "tsv", "html")),
        "table new.json -o table.tex",
        "plot ranks new.json -o figure.svg",
        "plot coverage new.json -o figure.pdf",
    ]
    yield from (make_command_case(workload, command) for command in commands)
    if shutil.which("chromedriver"):
        yield Case("opening the HTML, until all is drawn", lambda: _time_page_load(workload.directory / "report.html"))


def _time_page_load(path):
    from .browser import start_chromium, wait_until_drawn

    with start_chromium(shutil.which("chromium"), shutil.which("chromedriver")) as browser:
        start = time.perf_counter()
        browser.get(path.as_uri())
        wait_until_drawn(browser)
        return time.perf_counter() - start
