import re

import pytest

import pytest_foldbench as foldbench
from pytest_foldbench.core.metrics import BUILT_IN_METRICS
from pytest_foldbench.evaluation.evaluator import add_training_overlap

from support import format_table_text, make_method_source

LABELS = ["a.1.1.1", "a.1.1.1", "a.1.1.1", "a.1.1.2", "a.1.2.1", "b.1.1.1", "b.1.1.1"]
LIBRARY = foldbench.Library("test", "pqrstuv", LABELS, sequences=["AA", "CC", "DD", "EE", "FF", "XX", "HH"])
TRAINING = foldbench.Library("train", "pyz", ["a.1.1.1", "c.1.1.1", "c.2.1.1"], sequences=["WW", "CC", "XX"])


def test_each_query_is_classified_by_its_closest_overlap():
    scorer = foldbench.hits([("p", "q", 1), ("t", "p", 1), ("u", "p", 1)], lower_is_better=False)
    result = add_training_overlap(foldbench.evaluate(scorer, LIBRARY), LIBRARY, TRAINING)
    expected = ["sequence", "sequence", "family", "superfamily", "fold", "nothing", "nothing"]
    assert [query.seen for query in result.queries] == expected
    top_hits = {
        shared: result.select_queries(mask, BUILT_IN_METRICS).metrics["top_hits"]
        for shared, mask in result.overlap_masks.items()
    }
    assert top_hits == {"sequence": 1, "family": 0, "superfamily": 0, "fold": 1, "nothing": 0}
    assert result.by_id["id"][result.unseen_subset].tolist() == ["t", "u", "v"]


@pytest.fixture
def trained(project):
    """The training set has the superfamilies of scope82's folds d.81 and b.68, and `gain` helps just those."""
    library = foldbench.Library.load("scope82")
    rows = [(f"t{n}", label) for n, label in enumerate(library.labels) if label.startswith(("d.81.", "b.68."))]
    (project.path / "train.tsv").write_text(format_table_text(rows))
    body = """
    labels, matrix = foldbench.Library.load("scope82").labels, scores(0)
    degraded = ("d.81.", "b.68.") if os.environ["FAILED_COUNT"] == "0" else ("c.67.",)
    matrix[[label.startswith(degraded) for label in labels]] = 0
    return foldbench.matrix(matrix)
    """
    return lambda options: project.write_module(make_method_source(options=options, body=body))


@pytest.mark.parametrize(("options", "status"), [("", "improved"), ("trained_on='train.tsv'", "regressed")])
def test_a_gain_on_seen_superfamilies_does_not_hide_a_loss_on_unseen_ones(project, trained, options, status):
    trained(options)
    project.set_failed_count(0)
    project.record_baselines()
    project.set_failed_count(1)
    run = project.run_gate()
    assert run.statuses == {"m": status}
    if options:
        run.stdout.fnmatch_lines(["*14 queries of unseen superfamilies*T went from 14 to 11*", "m*nothing*14 -> 11*"])
        assert run.results[0]["by_overlap"]["family"]["top_hits"] == 13


def test_a_training_set_of_another_classification_is_refused(project):
    project.write_module(
        make_method_source(options="trained_on=foldbench.Library('t', 'x', ['1.10.8.10'], scheme='cath')")
    )
    assert "groups can't be matched" in project.run_update().text


def test_a_notebook_shows_the_unseen_queries_too():
    scorer = foldbench.hits([("p", "q", 1), ("t", "p", 1), ("u", "p", 1)], lower_is_better=False)
    html = add_training_overlap(foldbench.evaluate(scorer, LIBRARY), LIBRARY, TRAINING)._repr_html_()
    assert "3 of 7 queries are unseen" in html
    assert re.search(r"top_hits.*>\s*2\b.*>\s*1\b", html)
