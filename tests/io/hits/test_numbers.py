"""Hit tables, matrices and class tables parse numbers alike."""

import numpy as np
import pandas as pd
import pytest

from pytest_foldbench import FoldbenchError, Library, classifier, evaluate, hits, matrix

from support import format_table_text

LIBRARY = Library("toy", ["p", "q", "r", "s"], ["0", "0", "1", "1"], scheme="flat")
CLASS_SCORES = pd.DataFrame({"id": LIBRARY.ids, "1": [0.1, 0.2, 0.7, 0.4], "0": [0.9, 0.8, 0.3, 0.6]})


@pytest.fixture
def path(tmp_path):
    return tmp_path / "scores.txt"


def evaluate_pair(path, kind, right, wrong, separator):
    """Return whether p's relative, with the score `right`, outranks a wrong target with the score `wrong`."""
    if kind == "hits":
        rows, scorer = [("p", "q", right), ("p", "r", wrong)], hits(path, lower_is_better=False)
    elif kind == "matrix":
        rows = [("", *LIBRARY.ids), ("p", 0, right, wrong, 0), *((id, 0, 0, 0, 0) for id in "qrs")]
        scorer = matrix(path, lower_is_better=False)
    else:
        rows = [("id", 0, 1), ("p", right, wrong), *((id, 0, 0) for id in "qrs")]
        scorer = classifier(path, ["0", "1"], lower_is_better=False)
    path.write_text(format_table_text(rows, separator))
    return evaluate(scorer, LIBRARY).metrics["top_hits"] == 1


@pytest.mark.parametrize("kind", ["hits", "matrix", "classes"])
@pytest.mark.parametrize(
    ("right", "wrong", "separator", "expected"),
    [
        ("1,113", "2,5", ";", False),
        ("1,113", "0,999", "\t", True),
        ("1.113", "998", "\t", False),
        ("1113", "9.98E+2", ",", True),
        ('"1,25"', '"1,2"', ",", True),
    ],
)
def test_decimal_marks(path, kind, right, wrong, separator, expected):
    assert evaluate_pair(path, kind, right, wrong, separator) is expected


@pytest.mark.parametrize("kind", ["hits", "matrix", "classes"])
@pytest.mark.parametrize(
    ("right", "wrong", "separator"),
    [("1,113", "998", "\t"), ("1,113", "99.5", ";"), ("1.113", "99,5", ";"), ('"1,113"', "998", ",")],
)
def test_thousands_separators_are_rejected(path, kind, right, wrong, separator):
    with pytest.raises(FoldbenchError, match=r"scores\.txt, line \d.*'1.113'.*thousands"):
        evaluate_pair(path, kind, right, wrong, separator)


@pytest.mark.parametrize(
    "text",
    [
        CLASS_SCORES.to_csv(index=False),
        CLASS_SCORES.to_csv(),
        CLASS_SCORES.iloc[::-1].to_csv(),
        CLASS_SCORES.set_index("id").rename_axis(None).to_csv(),
        CLASS_SCORES.rename(columns={"id": "structure"}).to_csv(index=False),
        CLASS_SCORES.drop(columns="id").to_csv(index=False),
        CLASS_SCORES.drop(columns="id").to_csv(),
        "id,1,0\np,0,1\nq,0,1\nr,1,0\ns,0,1\n",
    ],
)
def test_numeric_class_names_in_a_header_select_the_columns(path, text):
    path.write_text(text)
    result = evaluate(classifier(path, ["0", "1"], ids="library", lower_is_better=False), LIBRARY)
    assert [query.mean_rank for query in result.queries] == [1, 1, 1, 2]


def test_matrix_with_index_and_id_columns(cli, path):
    scores = pd.DataFrame(np.kron(np.eye(2), np.ones((2, 2))), columns=LIBRARY.ids)
    scores.insert(0, "query", LIBRARY.ids)
    scores.iloc[::-1].to_csv(path)
    (path.parent / "toy.tsv").write_text("p\ta.1.1.1\nq\ta.1.1.1\nr\tb.1.1.1\ns\tb.1.1.1\n")
    assert cli("score", path, "--library=toy.tsv", report="r.json").results[0]["metrics"]["top_hits"] == 4


def test_non_numeric_column_is_named(path):
    CLASS_SCORES.assign(predicted="x").to_csv(path, index=False)
    with pytest.raises(FoldbenchError, match=r"line 2: column 4 \('predicted'\) has 'x'"):
        evaluate(classifier(path, ["0", "1"]), LIBRARY)
