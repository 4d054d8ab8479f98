"""No output replaces a baseline or is written inside a baseline directory."""

import shutil
from pathlib import Path

import pytest

from pytest_foldbench import FoldbenchError
from pytest_foldbench.io.outputs import validate_output_paths

from support import HITS, ROOT, format_table_text, make_method_source

STORED_BASELINE = ROOT / "tests/stored/format-2/baseline.json"
BASELINE = Path("custom/scope82/fold/m.json")


@pytest.fixture
def baselines(cli):
    """The baseline directory `custom`, a copy of its baseline, and a symbolic link to each."""
    BASELINE.parent.mkdir(parents=True)
    shutil.copy(STORED_BASELINE, BASELINE)
    shutil.copy(STORED_BASELINE, "copy.json")
    Path("link.md").symlink_to("copy.json")
    Path("linked").symlink_to("custom")
    Path("hits.tsv").write_text(format_table_text(HITS))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (f"score hits.tsv --library tiny.tsv --report {BASELINE}", "is a baseline"),
        ("score hits.tsv --library tiny.tsv --report copy.json", "is a baseline"),
        ("score hits.tsv --library tiny.tsv --report link.md", "is a baseline"),
        ("score hits.tsv --library tiny.tsv --report custom/a/b/new.json", "inside the baseline directory"),
        ("score hits.tsv --library tiny.tsv --report foldbench-baselines/r.md", "inside the baseline directory"),
        ("compare custom custom --report copy.json", "is a baseline"),
        ("table copy.json -o linked/t.md", "inside the baseline directory"),
        ("plot ranks copy.json -o custom/scope82/f.svg", "inside the baseline directory"),
        ("library export scope82 -o copy.json", "is a baseline"),
    ],
)
def test_commands_refuse_the_output(cli, baselines, arguments, message):
    run = cli(*arguments.split())
    assert (run.status, message in run.err) == (2, True)
    assert [path for path in Path("custom").rglob("*") if path.is_file()] == [BASELINE]
    assert BASELINE.read_bytes() == Path("copy.json").read_bytes() == STORED_BASELINE.read_bytes()


def test_a_report_beside_baselines_can_be_replaced(cli, baselines):
    for _ in range(2):
        assert cli("score", "hits.tsv", "--library", "tiny.tsv", report="r.json").status == 0


def test_a_configured_directory_counts_before_it_exists(tmp_path):
    with pytest.raises(FoldbenchError, match="inside the baseline directory"):
        validate_output_paths([tmp_path / "new/r.md"], baseline_directory=tmp_path / "new")
    validate_output_paths([tmp_path / "new.md"], baseline_directory=tmp_path / "new")


def test_pytest_refuses_a_report_over_a_baseline(project):
    project.write_module(make_method_source())
    project.record_baselines()
    expected = project.read_baselines()
    assert project.run_gate(f"--foldbench-report={project.get_baseline_path()}").ret == pytest.ExitCode.USAGE_ERROR
    assert project.read_baselines() == expected
