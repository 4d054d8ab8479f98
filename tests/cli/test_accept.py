import pytest

from support import ROOT, make_method_source


@pytest.fixture
def accept(project, cli):
    project.monkeypatch.chdir(project.path)
    return lambda *args: cli("accept", project.path / "report.json", *args)


def test_accept_writes_the_same_bytes_as_an_update(either, accept):
    either.pytester.makeconftest(
        "import pytest_foldbench as f\ndef pytest_foldbench_metrics():\n"
        "    return [f.Metric('top3', lambda q: q.first_rank <= 3, better='higher', tolerance='1%')]"
    )
    noisy = (
        "return foldbench.matrix(np.exp(-scores() - np.random.default_rng(next(seeds)).random((82, 82))), evalues=True)"
    )
    kept = [
        "seeds = iter(range(9))",
        make_method_source(options="protocols=['fold', 'reseek']"),
        make_method_source("noisy", "repeats=3", noisy),
    ]
    either.write_module(*kept, make_method_source("gone"), make_method_source("damaged"))
    either.record_baselines()
    either.get_baseline_path("damaged").write_text("<<<<<<<")
    either.write_module(
        *kept,
        make_method_source("damaged"),
        make_method_source("new", "tolerances={'auc': 0.1}, limits={'top_hits': 3}"),
    )
    either.set_failed_count(9)
    before, run = either.read_baselines(), either.run_gate()
    assert run.ret == 1
    assert "  foldbench accept report.json --method=m" in run.outlines
    done = accept()
    assert done.status == 0
    assert "m.json: updated (worse)" in done.out
    accepted = either.read_baselines()
    for name, text in before.items():
        (either.baseline_directory / name).write_bytes(text)
    either.record_baselines()
    assert accepted == either.read_baselines()
    assert "scope82/fold/gone.json" not in accepted


@pytest.mark.parametrize(
    ("options", "body"),
    [("limits={'top_hits': 20}", "return graded()"), ("", "yield graded()\nraise KeyError"), ("", "raise KeyError")],
    ids=["past a limit", "raised in teardown", "raised"],
)
def test_unrecordable_result_is_rejected(project, accept, options, body):
    project.write_module(make_method_source())
    project.record_baselines()
    project.write_module(make_method_source(options=options, body=body))
    project.set_failed_count(9)
    before = project.read_baselines()
    project.run_gate()
    done = accept()
    assert done.status == 1
    assert "scope82/fold/m: not accepted" in done.out
    assert project.read_baselines() == before


def test_interrupted_run_is_rejected(project, accept):
    project.write_module(make_method_source(), make_method_source("other", body="pytest.exit('stop')"))
    project.run_gate()
    assert accept().status == 1
    assert project.read_baselines() == {}


def test_one_method_is_accepted_from_a_subdirectory(project, accept):
    project.write_module(make_method_source(), make_method_source("other"))
    project.run_gate()
    project.monkeypatch.chdir(project.pytester.mkdir("below"))
    assert accept("--method=other").status == 0
    assert list(project.read_baselines()) == ["scope82/fold/other.json"]
    assert "unknown method" in accept("--method=third").err


def test_baselines_option_is_required_outside_the_project(project, accept, tmp_path):
    project.write_module(make_method_source())
    project.run_gate()
    project.monkeypatch.chdir(tmp_path)
    assert "--baselines" in accept().err
    assert accept("--baselines=here").status == 0
    assert (tmp_path / "here/scope82/fold/m.json").exists()


def test_newer_format_is_not_overwritten(project, accept):
    project.write_module(make_method_source())
    project.run_gate()
    project.get_baseline_path().parent.mkdir(parents=True)
    project.get_baseline_path().write_text('{"format": 99}')
    assert "Upgrade" in accept().err
    assert project.get_baseline_path().read_text() == '{"format": 99}'


@pytest.mark.parametrize("name", ["format-1/report.json", "format-2/baseline.json"])
def test_file_that_is_not_a_pytest_report_is_an_error(cli, name):
    assert "is not the report of a pytest run" in cli("accept", ROOT / "tests/stored" / name).err


@pytest.mark.parametrize("arguments", [[], ["--method=new"]])
def test_loss_across_a_rename_is_reported_as_worse(project, accept, arguments):
    project.write_module(make_method_source("old"))
    project.record_baselines()
    project.write_module(make_method_source("new", body="return graded(9)"))
    project.run_gate()
    assert "new.json: updated (worse)" in accept(*arguments).out
    assert project.get_baseline_path("old").exists() == bool(arguments)


def test_stale_baseline_is_kept_if_its_successor_raised(project, accept):
    project.write_module(make_method_source("old"))
    project.record_baselines()
    project.write_module(make_method_source("new", body="raise KeyError"))
    project.run_gate()
    assert accept().status == 1
    assert project.get_baseline_path("old").exists()


def test_moved_baseline_is_compared_under_its_new_name(project, accept, cli):
    project.write_module(make_method_source("old"), make_method_source("other"))
    project.record_baselines()
    project.get_baseline_path("old").rename(project.get_baseline_path("new"))
    project.write_module(make_method_source("new", body="return graded(9)"), make_method_source("other"))
    project.run_gate()
    assert cli("compare", project.baseline_directory, "report.json", "--allow-removed").status == 1
