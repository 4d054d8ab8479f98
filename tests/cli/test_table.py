import csv
import subprocess
from pathlib import Path

import pytest
from markdown_it import MarkdownIt

from support import EXPECTED_METRICS, HITS, ROOT, format_table_text, require_program

STORED = ROOT / "tests" / "stored"
# It finds every relative of a1, a2 and a3, but only below two wrong targets, and so has the better adjusted rank.
LONG_LISTS = [(q, t, 9 if t[0] == "b" else 5) for q in ("a1", "a2", "a3") for t in ("a1", "a2", "a3", "b1") if q != t]
LONG_LISTS += [("b1", "b2", 5), ("b2", "b1", 5), ("b2", "c1", 9)]
MARKUP = r"[1]*a_b & 50% $x^2$ #{~} \input{x} <b>|--" + '"é \N{GREEK SMALL LETTER ALPHA}中'


@pytest.fixture
def score_arguments(cli):
    """r.json has the methods `short` and `long`."""
    Path("short.tsv").write_text(format_table_text(HITS))
    Path("long.tsv").write_text(format_table_text(LONG_LISTS))
    arguments = ["score", "short.tsv", "long.tsv", "--library", "tiny.tsv", "--higher-is-better"]
    assert cli(*arguments, report="r.json").status == 0
    return arguments


def read_table_rows(cli, *args):
    run = cli("table", *args, "-o", "t.csv")
    assert run.status == 0, run.err
    return list(csv.DictReader(Path("t.csv").read_text("utf-8").splitlines()))


def test_values_shares_and_intervals(cli, score_arguments):
    [row] = read_table_rows(cli, "r.json", "--method", "short")
    assert float(row["adjusted_rank"]) == EXPECTED_METRICS["adjusted_rank"]
    assert row["top_hits"] == "2"
    assert row["top_hits_share"] == "0.4"
    # Of two folds, a resample draws the first twice, with 1 of 3 right, or the second, with 1 of 2, or both.
    # So T is 5/3, 5/2 or 2, with an SD of 0.3. The margin 12.7 * 0.3 * sqrt(2) exceeds T's range, which is 0 to 5.
    assert (float(row["top_hits_low"]), float(row["top_hits_high"])) == (0, 5)
    assert float(row["adjusted_rank_low"]) >= 1
    assert "| 2 (40.0%; 0 to 5) |" in cli("table", "r.json").out


def test_methods_that_report_very_different_shares_are_sorted_by_sensitivity(cli, score_arguments):
    rows = read_table_rows(cli, "r.json")
    assert [row["method"] for row in rows] == ["short", "long"]
    assert [float(row["reported"]) for row in rows] == [0.7, 1]
    assert "adjusted rank rewards reporting every pair" in cli("table", "r.json").out
    assert [row["method"] for row in read_table_rows(cli, "r.json", "--sort-by", "adjusted_rank")] == ["long", "short"]


def test_the_columns_can_be_chosen(cli, score_arguments):
    rows = read_table_rows(cli, "r.json", "--metric", "top5_hits")
    assert list(rows[0])[4:] == ["top5_hits", "top5_hits_low", "top5_hits_high", "top5_hits_share"]
    assert [row["method"] for row in rows] == ["long", "short"]


def test_one_method_in_two_files_is_named_after_them(cli, score_arguments):
    Path("s.json").write_text(Path("r.json").read_text())
    assert [row["method"] for row in read_table_rows(cli, "r.json", "s.json", "--method", "long=L")] == [
        "L (r)",
        "L (s)",
    ]


@pytest.mark.parametrize("name", ["format-1/report.json", "format-1/baseline.json", "format-2/baseline.json"])
def test_stored_files_of_every_format_make_a_table(cli, name):
    assert float(read_table_rows(cli, STORED / name)[0]["adjusted_rank"]) >= 1


@pytest.mark.integration
def test_the_latex_table_compiles_whatever_a_method_is_called(cli, score_arguments):
    metrics = [f"--metric={name}" for name in ("top_hits", "fold_balanced_adjusted_rank", "average_precision")]
    assert cli("table", "r.json", "--method=short", f"--method=long={MARKUP}", *metrics, "-o", "t.tex").status == 0
    Path("paper.tex").write_text(r"\documentclass{article}\begin{document}\input{t}\end{document}")
    process = subprocess.run([require_program("pdflatex"), "-halt-on-error", "paper"], capture_output=True, text=True)
    assert process.returncode == 0, process.stdout
    printed = subprocess.check_output([require_program("pdftotext"), "paper.pdf", "-"], text=True)
    assert "[1]*a" in printed
    assert "b & 50% $x" in printed
    assert r"\input{x} <b>|--" in printed
    assert "2 (40.0%)" in printed


def test_labels_are_escaped_in_markdown_and_csv(cli, score_arguments):
    page = MarkdownIt("commonmark").enable("table").render(cli("table", "r.json", "--method=long=<b>|*x*").out)
    assert "&lt;b&gt;|*x*" in page
    assert read_table_rows(cli, "r.json", "--method", "long==1+1,x")[0]["method"] == "'=1+1,x"


def test_libraries_and_protocols_are_never_mixed(cli, score_arguments):
    cli(*score_arguments, "--protocol", "superfamily", report="other.json")
    assert "'fold', 'superfamily'. Choose one with --protocol" in cli("table", "r.json", "other.json").err
    chosen = cli("table", "r.json", "other.json", "--protocol", "superfamily")
    assert "protocol superfamily, 4 queries" in chosen.out
    assert "Left out: r," in chosen.err
    Path("tiny.tsv").write_text(Path("tiny.tsv").read_text() + "d1\td.1.1.1\n")
    cli(*score_arguments, report="grown.json")
    assert "are not comparable" in cli("table", "r.json", "grown.json").err


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("r.json --metric speed", "unknown metric 'speed'"),
        ("r.json --metric sepq_1", "no result has sepq_1"),
        ("r.json --method absent", "unknown method 'absent'. Use one of: long, short"),
        ("r.json --method long=x --method short=x", "two methods would be shown as 'x'"),
        ("r.json --library scope82", "no result for the library 'scope82'. Use one of: tiny"),
        ("r.json ./r.json", "is given twice"),
        ("r.json -o t.xlsx", "must end in .md, .csv or .tex"),
        ("short.tsv", "is not JSON"),
    ],
)
def test_invalid_arguments_give_an_error(cli, score_arguments, arguments, message):
    run = cli("table", *arguments.split())
    assert run.status == 2
    assert message in run.err
