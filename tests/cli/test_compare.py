import json

import numpy as np
import pytest

from support import HITS, LABELS, ROOT, format_table_text, make_method_source

WORSE = [*HITS, ("b1", "c1", 61), ("a1", "c1", 61)]


@pytest.fixture
def write_report(cli, tmp_path):
    """Writes a report with a method for each keyword."""

    def score_methods(report, library="tiny.tsv", **methods):
        for name, hits in methods.items():
            (tmp_path / f"{name}.tsv").write_text(format_table_text(hits))
        cli("score", *(f"{name}.tsv" for name in methods), "--library", library, "--higher-is-better", report=report)

    return score_methods


def test_single_results_are_paired_regardless_of_names(cli, write_report):
    write_report("old.json", main=HITS)
    write_report("new.json", branch=WORSE)
    run = cli("compare", "old.json", "new.json", report="diff.json")
    assert run.status == 1
    assert run.results[0]["where"]["top_hits_lost"] == ["a1", "b1"]
    assert "T went from 2 to 0" in run.out
    assert cli("compare", "new.json", "old.json", report="diff.json").results[0]["status"] == "improved"
    loose = ["--tolerance=adjusted_rank=50%", "--tolerance=top_hits=2", "--tolerance=sensitivity=off"]
    assert cli("compare", "old.json", "new.json", *loose).status == 0
    assert cli("compare", "old.json", "new.json", *loose, "--tolerance=top_hits=0", "--tolerance=T=off").status == 0
    assert [cli("compare", "old.json", "new.json", f"--tolerance=rank={x}").status for x in (1, "off")] == [2, 2]


def test_results_are_paired_by_name(cli, write_report):
    write_report("old.json", same=HITS, gone=HITS, fell=HITS)
    write_report("new.json", fell=WORSE, same=HITS, added=WORSE)
    run = cli("compare", "old.json", "new.json", report="diff.json")
    statuses = {result["method"]: result["status"] for result in run.results}
    assert statuses == {"same": "ok", "fell": "regressed", "gone": "stale", "added": "measured"}
    write_report("new.json", same=HITS, fell=HITS)
    assert [cli("compare", "old.json", "new.json", *flag).status for flag in ([], ["--allow-removed"])] == [1, 0]
    write_report("new.json", x=HITS, y=HITS)
    assert "no result is in both" in cli("compare", "old.json", "new.json").err


def test_different_libraries_are_an_error(cli, write_report, tmp_path):
    write_report("old.json", m=HITS)
    (tmp_path / "tiny.tsv").write_text(format_table_text({**LABELS, "c2": "c.1.1.1"}.items()))
    write_report("new.json", m=HITS)
    run = cli("compare", "old.json", "new.json")
    assert run.status == 2
    assert "different libraries" in run.err


def test_baseline_directory_supplies_its_thresholds(project, cli):
    project.monkeypatch.chdir(project.path)
    options = "tolerances={'adjusted_rank': 'off', 'sensitivity': 'off', 'top_hits': 5}"
    project.write_module(make_method_source(options=options), make_method_source("other", body="return graded(0)"))
    project.run_update()
    for failed_count, status in [(5, 0), (6, 1)]:
        project.set_failed_count(failed_count)
        assert (
            project.run_gate().ret
            == status
            == cli("compare", project.baseline_directory, project.path / "report.json").status
        )
    project.write_module(
        make_method_source(body="raise KeyError"), make_method_source("other", body="return graded(0)")
    )
    project.run_gate()
    assert cli("compare", project.baseline_directory, project.path / "report.json").status == 1


def test_write_update_report_an_aborted_run_fails(cli, write_report, tmp_path):
    write_report("old.json", m=HITS)
    report = json.loads((tmp_path / "old.json").read_text())
    (tmp_path / "new.json").write_text(json.dumps({**report, "problems": ["the run was cut short"]}))
    run = cli("compare", "old.json", "new.json")
    assert run.status == 1
    assert "cut short" in run.out


@pytest.mark.parametrize(
    "text", ["", "{}", '{"format": 1, "results": []}', '{"format": 1, "results": [3]}', '{"format": 9}']
)
def test_file_without_results_is_an_error(cli, tmp_path, text):
    (tmp_path / "x.json").write_text(text)
    run = cli("compare", "x.json", "x.json")
    assert run.status == 2
    assert "x.json" in run.err


FORMAT_1 = ROOT / "tests" / "stored" / "format-1"


def test_format_1_is_read_completely(cli):
    """Never rewrite these files: they stand for the ones that users have committed."""
    run = cli("compare", FORMAT_1 / "baseline.json", FORMAT_1 / "report.json", report="diff.json")
    [stored], [result] = json.loads((FORMAT_1 / "report.json").read_text())["results"], run.results
    assert run.status == 1
    assert result["baseline"] == json.loads((FORMAT_1 / "baseline.json").read_text())["metrics"]
    for field in (
        "method",
        "library",
        "protocol",
        "fingerprint",
        "limits",
        "metrics",
        "queries",
        "fold_names",
        "length_alone",
        "source",
        "seconds",
    ):
        assert result[field] == stored[field]


def test_format_1_baseline_still_gates(project):
    project.write_module(make_method_source())
    project.get_baseline_path().parent.mkdir(parents=True)
    project.get_baseline_path().write_bytes((FORMAT_1 / "baseline.json").read_bytes())
    project.set_failed_count(3)
    run = project.run_gate("-v")
    assert run.statuses == {"m": "ok"}
    assert "an update would add 'top10_hits', 'average_precision'" in run.text
    project.set_failed_count(9)
    assert project.run_gate().statuses == {"m": "regressed"}


@pytest.fixture
def write_update_report(project, cli):
    """Updates the project with these methods, and keeps the run's report."""
    project.monkeypatch.chdir(project.path)

    def update_methods(name, *methods):
        project.write_module(*methods)
        project.run_update()
        return (project.path / "report.json").rename(project.path / name)

    return update_methods


def test_teardown_error_in_new_fails(cli, write_update_report):
    old, new = (
        write_update_report("old.json", make_method_source()),
        write_update_report("new.json", make_method_source(body="yield graded()\nraise KeyError")),
    )
    assert cli("compare", old, new).status == 1


def test_method_that_failed_in_old_is_not_paired(cli, write_update_report):
    old = write_update_report("old.json", make_method_source(body="raise KeyError"), make_method_source("other"))
    assert (
        "OLD has 'scope82/fold/other', and NEW has"
        in cli("compare", old, write_update_report("new.json", make_method_source())).err
    )


def test_removed_method_needs_allow_removed(cli, write_update_report):
    old, new = (
        write_update_report("old.json", make_method_source(), make_method_source("other")),
        write_update_report("new.json", make_method_source()),
    )
    assert [cli("compare", old, new, *flag).status for flag in ([], ["--allow-removed"])] == [1, 0]


def test_scored_file_gets_the_limits_of_old(cli, write_update_report, project):
    off = dict.fromkeys(["adjusted_rank", "T", "sensitivity"], "off")
    write_update_report("old.json", make_method_source(options=f"limits={{'top_hits': 20}}, tolerances={off}"))
    np.save("constant.npy", np.zeros((82, 82)))
    cli("score", "constant.npy", "--library=scope82", "--report=new.json")
    assert "T 0 is past its limit of 20" in cli("compare", project.baseline_directory, "new.json").out
    assert cli("compare", project.baseline_directory, "new.json", "--report", project.get_baseline_path()).status == 2


def test_a_default_tolerance_that_new_has_restored_applies(cli, write_update_report):
    off = dict.fromkeys(["adjusted_rank", "T", "sensitivity"], "off")
    old = write_update_report("old.json", make_method_source(options=f"tolerances={off}"))
    new = write_update_report("new.json", make_method_source(body="return graded(9)"))
    run = cli("compare", old, new)
    assert run.status == 1
    assert "T went from 27 to 18" in run.out


def test_only_the_option_waives_a_limit_on_an_unknown_metric(cli, write_update_report, project):
    metric = "foldbench.Metric('mine', lambda q: q.sensitivity, better='higher')"
    project.pytester.makeconftest(
        f"import pytest_foldbench as foldbench\npytest_foldbench_metrics = lambda: [{metric}]"
    )
    source = make_method_source(options="tolerances={'mine': 'off'}, limits={'mine': 0.9}")
    path = write_update_report("old.json", source)
    assert "gates the metric 'mine'" in cli("compare", path, path).err
    assert cli("compare", path, path, "--tolerance=mine=off").status == 0


def test_a_stored_tolerance_of_an_unknown_metric_of_another_protocol_is_ignored(cli, write_report, tmp_path):
    write_report("old.json", m=HITS)
    report = json.loads((tmp_path / "old.json").read_text())
    report["results"][0]["stated_tolerances"] = {"mine": "2%"}
    (tmp_path / "old.json").write_text(json.dumps(report))
    assert cli("compare", "old.json", "old.json").status == 0


@pytest.mark.parametrize("metric", ["seconds", "peak_memory_mb"])
def test_cost_limit_applies_to_reports_and_not_to_baselines(cli, write_update_report, project, metric):
    path = write_update_report("old.json", make_method_source(options=f"limits={{{metric!r}: 100_000}}"))
    assert cli("compare", project.baseline_directory, project.baseline_directory).status == 0
    assert cli("compare", path, project.get_baseline_path()).status == 0
    report = json.loads(path.read_text())
    report["results"][0][metric] = 200_000
    path.write_text(json.dumps(report))
    assert "past its limit" in cli("compare", project.baseline_directory, path).out


@pytest.mark.parametrize("optional", [False, True])
def test_method_skipped_in_new_fails_unless_optional(cli, write_update_report, optional):
    old = write_update_report(
        "old.json", make_method_source(options=f"optional={optional}"), make_method_source("other")
    )
    new = write_update_report(
        "new.json", make_method_source(options=f"optional={optional}, marks='skip'"), make_method_source("other")
    )
    assert cli("compare", old, new).status == int(not optional)


@pytest.mark.parametrize("tolerance", ["=5", "sepq_1=0"])
def test_tolerance_that_matches_no_metric_is_an_error(cli, write_report, tolerance):
    write_report("old.json", m=HITS)
    assert cli("compare", "old.json", "old.json", f"--tolerance={tolerance}").status == 2


def test_exact_fails_on_any_changed_query(cli, write_report):
    write_report("old.json", m=WORSE)
    write_report("new.json", m=HITS)
    assert cli("compare", "old.json", "old.json", "--exact").status == 0
    assert cli("compare", "old.json", "new.json").status == 0
    run = cli("compare", "old.json", "new.json", "--exact", report="diff.json")
    assert (run.status, run.results[0]["status"]) == (1, "changed")


def test_exact_with_repeats_is_an_error(cli):
    path = ROOT / "tests/stored/format-2/baseline-with-repeats.json"
    run = cli("compare", path, path, "--exact")
    assert run.status == 2
    assert "has repeats" in run.err


def test_revisions_show_the_sum_of_accepted_losses(project, cli):
    project.monkeypatch.chdir(project.path)
    tolerances = {"adjusted_rank": "off", "sensitivity": "off", "top_hits": 2}
    project.write_module(
        make_method_source(options=f"tolerances={tolerances}"), make_method_source("same", body="return graded(0)")
    )
    for count in (0, 2, 4):
        project.commit_baselines(count, f"v{count}")
    assert [
        cli("compare", *pair).status for pair in [("v0", "v2"), ("v2", "HEAD"), ("v4", project.baseline_directory)]
    ] == [
        0,
        0,
        0,
    ]
    for arguments in (["v0", "HEAD"], ["v0..HEAD"]):
        run = cli("compare", *arguments)
        assert run.status == 1
        assert "T went from 27 to 23" in run.out
    steps = [line.split(" ", 1)[1] for line in run.out.splitlines() if "scope82/fold/" in line]
    assert steps == ["scope82/fold/m: ok (2 queries worse, 0 better)"] * 2
    assert [cli("compare", *arguments).status for arguments in (["v0"], ["v9", "HEAD"], ["v0..v2", "v4"])] == [2, 2, 2]
