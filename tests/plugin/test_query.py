import pytest

from support import HITS, LABELS, format_table_text, make_method_source


@pytest.fixture
def tiny_project(project):
    (project.path / "tiny.tsv").write_text(format_table_text(LABELS.items()))
    project.write_ini(libraries="tiny.tsv")
    return project


@pytest.mark.parametrize("xdist", ["-n0", "-n1"])
def test_query_prints_its_ranked_list_and_writes_nothing(tiny_project, xdist):
    tiny_project.write_module(
        make_method_source(options="protocols=['superfamily']", body=f"return foldbench.hits({HITS})")
    )
    run = tiny_project.run_update("--foldbench-query=a1", xdist)
    assert run.ret == 0
    assert tiny_project.read_baselines() == {}
    rows = [
        "* a1 * 99.5 * query",
        "*1  a2 * a.1 * 50.5 * relative",
        "*2  b1 * a.10 * 40 * wrong",
        "* a3 * 30 * left out",
    ]
    run.stdout.fnmatch_lines([*rows, "*3.5  (2 more) * unreported * wrong"], consecutive=True)
    assert "gives no verdict" in run.text


def test_only_the_query_is_scored_and_scores_keep_their_sign(tiny_project):
    body = "return foldbench.per_query(lambda q, _: {'b1': [5, 5, 5, 5, 0, 5]}[q.id], lower_is_better=True)"
    tiny_project.write_module(make_method_source(body=body))
    # One score apart from five equal ones has Z = sqrt(5).
    tiny_project.run_gate("--foldbench-query=b1").stdout.fnmatch_lines(
        ["*1  b2 * 0 * 2.24  relative", "*3.5  a1 * 5  -0.45  wrong"]
    )


def test_query_without_hits_is_listed(tiny_project):
    tiny_project.write_module(make_method_source(body="return foldbench.command(['echo', 'b1 b1 9'])"))
    run = tiny_project.run_gate("--foldbench-query=b1")
    assert run.ret == 0
    assert "Ranks of the relatives of b1: 3" in run.text


def test_unknown_query_fails(tiny_project):
    tiny_project.write_module(make_method_source())
    run = tiny_project.run_gate("--foldbench-query=zz")
    assert run.ret == 1
    assert "no selected method has the query 'zz'" in run.text


def test_regression_suggests_its_worst_query(project):
    project.write_module(make_method_source())
    project.run_update()
    project.set_failed_count(9)
    failed = project.run_gate()
    worst = max(failed.results[0]["queries"], key=lambda query: query["adjusted_rank"])["adjusted_rank"]
    run = project.run_suggested_command(failed, "--foldbench-query")
    [query] = [q for q in failed.results[0]["queries"] if f"query {q['id']} " in run.text]
    assert run.ret == 0
    assert query["adjusted_rank"] == worst


def test_long_tie_is_one_row(project):
    project.write_ini(libraries="scope1500")
    project.write_module(make_method_source(body="return foldbench.matrix(np.zeros((1500, 1500)))"))
    run = project.run_gate("--foldbench-query=d3c1nc1")
    run.stdout.fnmatch_lines(["*750 * c.73 * relative", "*750  (1498 more) * wrong"])
    assert len(run.outlines) < 30
