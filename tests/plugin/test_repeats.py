import pytest

from support import make_method_source

LOGGED = """
def log(word):
    with open("log.txt", "a") as file:
        print(word, file=file)

@pytest.fixture(scope={scope!r})
def data():
    log("data")

@pytest.fixture(scope={scope!r})
def model(data, foldbench_repeat):
    log(f"train{{foldbench_repeat}}")
    yield foldbench_repeat
    log(f"free{{foldbench_repeat}}")

@foldbench.method(repeats=3, scope={scope!r}, params=["x", "y"])
def m(model):
    return graded(int(os.environ.get("FAILED_COUNT", 0)) + 2 * model)
"""


@pytest.mark.parametrize("scope", ["function", "session"])
def test_each_repeat_sets_up_what_depends_on_it_and_nothing_else(project, scope):
    project.write_module(LOGGED.format(scope=scope))
    run = project.run_update()
    each = ["train0", "free0", "train1", "free1", "train2", "free2"]
    assert (project.path / "log.txt").read_text().split() == ["data", *each, *["data"] * (scope == "function"), *each]
    for result in run.results:
        assert [repeat["metrics"]["top_hits"] for repeat in result["repeats"]] == [27, 25, 23]
        assert result["metrics"]["top_hits"] == 25
        assert result["sd"]["top_hits"] == 2
    assert len(project.read_baselines()) == 2
    run.stdout.fnmatch_lines(
        ["m[[]x[]]: the mean of 3 repeats, with an SD of: *T 2.0*", "*3 repeats detect a loss of*"]
    )


def test_a_loss_fails_only_past_the_spread(either):
    # The looser tolerance disables the rules that would pair each repeat with the baseline's of the same seed.
    either.write_module(
        LOGGED.format(scope="function").replace("repeats=3", "repeats=3, tolerances={'sensitivity': '5%'}")
    )
    either.record_baselines()
    for degraded_count, status in [(2, "ok"), (15, "regressed")]:
        either.set_failed_count(degraded_count)
        assert either.run_gate("-k", "m[x").statuses == {"m[x]": status}


def test_a_method_that_takes_no_seed_is_run_anew_too(project):
    project.write_module(
        "draws = iter(range(9))", make_method_source(options="repeats=2", body="return graded(next(draws))")
    )
    assert project.run_update().results[0]["metrics"]["top_hits"] == 26.5


@pytest.mark.parametrize(("options", "status"), [("", "error"), ("repeats=1", "updated")])
def test_randomness_is_an_error_unless_it_is_declared(project, options, status):
    body = "return foldbench.pairwise(lambda q, t: np.random.random(), lower_is_better=False)"
    project.write_module(make_method_source(options=options, body=body))
    assert project.run_update().statuses == {"m": status}


@pytest.mark.parametrize("body", ["assert next(draws) < 1\nreturn graded()", "yield graded()\nassert next(draws) < 1"])
def test_a_later_repeat_that_raises_records_nothing(project, body):
    project.write_module("draws = iter(range(9))", make_method_source(options="repeats=3", body=body))
    assert project.run_update().statuses == {"m": "error"}
    assert project.read_baselines() == {}


@pytest.mark.parametrize("repeats", [0, 2.5, "'5'", True])
def test_repeats_must_be_an_integer(project, repeats):
    project.write_module(make_method_source(options=f"repeats={repeats}"))
    assert "`repeats` must be an integer" in project.run_update().text
