import json
import subprocess
import sys
from pathlib import Path
from xml.etree import ElementTree

import pytest

from pytest_foldbench.reports.charts import CHART_KINDS

from support import HITS, MARKUP_NAME, ROOT, format_table_text, make_blast_rows, require_program

STORED = ROOT / "tests" / "stored"


@pytest.fixture
def stored_reports(cli):
    """In r.json, `blast` has E-values and `plain` has none. Both have a time, which untimed.json lacks."""
    Path("blast.m8").write_text(format_table_text(make_blast_rows()))
    Path("plain.tsv").write_text(format_table_text(HITS))
    arguments = ["score", "blast.m8", "plain.tsv", "--library", "tiny.tsv"]
    assert cli(*arguments, "--seconds=3", "--seconds=40", report="r.json").status == 0
    assert cli(*arguments, report="untimed.json").status == 0


def read_svg_texts(path):
    return list(ElementTree.parse(path).getroot().itertext())


@pytest.mark.parametrize("kind", CHART_KINDS)
def test_each_kind_as_each_type_of_file(cli, stored_reports, kind):
    assert cli("plot", kind, "r.json", *["--by=class"] * (kind == "groups"), "-o", "f.svg", "-o", "f.pdf").status == 0
    assert "blast" in read_svg_texts("f.svg")
    assert Path("f.pdf").read_bytes().startswith(b"%PDF")


def test_a_figure_is_as_wide_as_a_column(cli, stored_reports):
    cli("plot", "ranks", "r.json", "-o", "f.svg", "-o", "f.png")
    # 85 mm are 241 points, and 2,008 dots at 600 to the inch.
    assert ElementTree.parse("f.svg").getroot().get("width") == "241pt"
    assert int.from_bytes(Path("f.png").read_bytes()[16:20], "big") == pytest.approx(2008, abs=1)
    cli("plot", "ranks", "r.json", "-o", "f.svg", "--width", "127")
    assert ElementTree.parse("f.svg").getroot().get("width") == "360pt"


def test_a_method_that_lacks_what_a_figure_needs_is_left_out_with_a_note(cli, stored_reports):
    assert (
        "Left out, with no wrong pair with an E-value: 'plain'" in cli("plot", "evalues", "r.json", "-o", "f.svg").err
    )
    assert "plain" not in read_svg_texts("f.svg")


def test_a_method_keeps_its_color_when_others_are_left_out(cli, stored_reports):
    def get_legend_colors(*args):
        cli("plot", "sensitivity", "r.json", *args, "-o", "f.svg")
        samples = ElementTree.parse("f.svg").iterfind(".//*[@class='mark-symbol role-legend-symbol']/*")
        return [sample.get("stroke") for sample in samples]

    assert get_legend_colors("--method=plain=Another name") == get_legend_colors("--method=blast", "--method=plain")[1:]


def test_history_has_the_files_in_their_order(cli, stored_reports):
    cli("plot", "history", "untimed.json", "r.json", "--metric", "top_hits", "-o", "f.svg")
    assert [text for text in read_svg_texts("f.svg") if text in ("r", "untimed", "T")] == ["untimed", "r", "T"]


@pytest.mark.parametrize("name", [MARKUP_NAME, "__proto__", "'] + datum[\"", "\x1b[31m"])
def test_users_text_stays_text(cli, stored_reports, name):
    assert cli("plot", "coverage", "r.json", f"--method=plain={name}", "-o", "f.svg").status == 0
    assert name.replace("\x1b", r"\x1b") in read_svg_texts("f.svg")


def test_a_missing_extra_is_named(cli, stored_reports, monkeypatch):
    monkeypatch.setitem(sys.modules, "vl_convert", None)
    assert "pytest-foldbench[plot]" in cli("plot", "ranks", "r.json", "-o", "f.svg").err
    assert cli("table", "r.json").status == 0


def test_a_method_that_was_not_measured_is_named(cli, stored_reports):
    report = json.loads(Path("r.json").read_text())
    report["results"][0] |= {"status": "error", "metrics": None}
    Path("r.json").write_text(json.dumps(report))
    assert "Left out: blast, whose status in r is error" in cli("plot", "ranks", "r.json", "-o", "f.svg").err


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["speed", "untimed.json"], "there is no CPU time for 'blast', 'plain'"),
        (["speed", STORED / "format-1/report.json"], "there is no CPU time"),
        (["coverage", STORED / "format-1/report.json"], "there is no pooled curve"),
        (["precision-recall", STORED / "format-2/baseline.json"], "there is no pooled curve"),
        (["history", "r.json", "untimed.json", "--metric=cpu_seconds"], "there is no cpu_seconds for 'untimed'"),
        (["ranks", "r.json", "--metric=auc"], "has no metric to choose"),
        (["ranks", "r.json", "--width=3.3"], "the width is in millimetres"),
        (["ranks", "r.json", "-o", "f.jpg"], "must end in .svg, .pdf or .png"),
        (["pie", "r.json"], "unknown kind of figure 'pie'"),
    ],
)
def test_invalid_arguments_give_an_error_and_no_file(cli, stored_reports, arguments, message):
    run = cli("plot", *arguments, "-o", "f.svg")
    assert run.status == 2
    assert message in run.err
    assert not Path("f.svg").exists()


def test_history_over_a_range_of_commits_has_a_step_for_each(cli):
    def run_git(*arguments):
        identity = ["-c", "user.name=test", "-c", "user.email=test@example.invalid"]
        return subprocess.check_output([require_program("git"), *identity, *arguments], text=True).strip()

    run_git("init", "-q")
    baseline, commits = Path("foldbench-baselines/scope82/fold/m.json"), []
    baseline.parent.mkdir(parents=True)
    for index in range(3):
        baseline.write_text((STORED / "format-2/baseline.json").read_text() + "\n" * index)
        run_git("add", str(baseline))
        run_git("commit", "-qm", "Update the baseline")
        commits.append(run_git("rev-parse", "--short", "HEAD"))
    assert cli("plot", "history", f"{commits[0]}..HEAD", "-o", "f.svg").status == 0
    assert [text for text in read_svg_texts("f.svg") if text in commits] == commits[1:]
    assert "| m (HEAD~1) " in cli("table", "HEAD~1", "HEAD").out.replace("`", "")
