import numpy as np
import pandas as pd
import polars as pl
import pytest
from sklearn.metrics import top_k_accuracy_score

from pytest_foldbench import FoldbenchError, Library, classifier, evaluate

from support import make_method_source, make_tiny_library

LIBRARY = Library.load("scope82")


def make_problem(library=LIBRARY, depth=2, class_count=40):
    """Return `class_count` classes, each domain's true class, and scores of shape (domains, classes) that favour it."""
    true_classes = np.array([".".join(label.split(".")[:depth]) for label in library.labels])
    classes = sorted(set(true_classes.tolist()))[:class_count]
    return (
        classes,
        true_classes,
        np.random.default_rng(0).normal(size=(len(true_classes), class_count))
        + 1.5 * (true_classes[:, None] == classes),
    )


CLASSES, TRUE_CLASSES, SCORES = make_problem()
EXPECTED = evaluate(classifier(SCORES, CLASSES), LIBRARY)


@pytest.mark.parametrize(("level", "depth"), [("fold", 2), ("superfamily", 3), ("family", 4)])
def test_top_k_equals_that_of_scikit_learn(level, depth):
    library = Library.load("scope1500")
    classes, true_classes, scores = make_problem(library, depth, 300)
    is_known = np.isin(true_classes, classes)
    result = evaluate(classifier(scores, classes, level), library)
    assert result.metrics["queries"] == is_known.sum()
    for k, name in {1: "top_hits", 5: "top5_hits", 10: "top10_hits"}.items():
        assert result.metrics[name] == top_k_accuracy_score(
            true_classes[is_known], scores[is_known], k=k, normalize=False
        )
    ranks = (scores[is_known] >= scores[true_classes[:, None] == classes][:, None]).sum(axis=1)
    assert result.metrics["adjusted_rank"] == pytest.approx(ranks.mean())
    assert f"{(~is_known).sum():,} of 1,500 domains are of none of them" in result.notes[0]


def test_every_source_gives_the_same(tmp_path):
    frame = pd.DataFrame(SCORES, LIBRARY.ids, CLASSES).iloc[::-1, ::-1]
    frame.to_csv(tmp_path / "scores.csv")
    edited_text = frame.rename(columns=str.upper).to_csv(sep=";")
    (tmp_path / "by_hand.csv").write_bytes(edited_text.replace("\n", ";\r\n").encode())
    np.save(tmp_path / "scores.npy", SCORES)
    by_id = dict(zip(LIBRARY.ids, SCORES, strict=True))
    sources = [
        frame,
        pl.DataFrame(SCORES[:, ::-1], CLASSES[::-1]),
        by_id,
        lambda domains: [by_id[domain.id] for domain in domains],
        lambda domains: frame.loc[[domain.id for domain in domains]],
        *tmp_path.iterdir(),
    ]
    for source in sources:
        assert evaluate(classifier(source, CLASSES), LIBRARY).queries == EXPECTED.queries
    assert evaluate(classifier(SCORES[::-1], CLASSES, ids=LIBRARY.ids[::-1]), LIBRARY).queries == EXPECTED.queries


def test_a_function_gets_the_domains_of_its_classes_with_their_extras():
    received = []

    def classify_domains(domains):
        received.extend(domains)
        return [[domain.extras["secondary_structure"].count("H"), -np.inf] for domain in domains]

    evaluate(classifier(classify_domains, CLASSES[:2]), LIBRARY)
    assert {domain.id for domain in received} == set(np.array(LIBRARY.ids)[np.isin(TRUE_CLASSES, CLASSES[:2])])


def test_the_classes_are_part_of_the_fingerprint_but_their_order_is_not():
    assert evaluate(classifier(SCORES[:, ::-1], CLASSES[::-1]), LIBRARY).fingerprint == EXPECTED.fingerprint
    assert evaluate(classifier(SCORES[:, 1:], CLASSES[1:]), LIBRARY).fingerprint != EXPECTED.fingerprint


def test_a_class_that_the_library_lacks_can_stay_among_the_choices():
    scores = np.column_stack([SCORES, np.full(82, 99)])
    metrics = evaluate(classifier(scores, [*CLASSES, "g.999"], unknown="wrong"), LIBRARY).metrics
    assert metrics["adjusted_rank"] == pytest.approx(EXPECTED.metrics["adjusted_rank"] + 1)


def test_a_tie_counts_against_the_method_and_a_class_may_be_named_like_a_domain():
    library = Library("x", ["0", "1", "2"], ["1", "0", "0"])
    assert evaluate(classifier([[0, 1], [1, 0], [1, 1]], [0, 1]), library).metrics["top_hits"] == 2


def test_the_library_needs_no_relatives_of_its_own():
    library = Library("x", "xyz", ["globin", "barrel", "sandwich"])
    assert evaluate(classifier(np.eye(3), library.labels), library).metrics["top_hits"] == 3


def test_losses_must_be_declared_as_lower_is_better():
    with pytest.raises(FoldbenchError, match="looks reversed"):
        evaluate(classifier(-SCORES, CLASSES), LIBRARY)
    assert evaluate(classifier(-SCORES, CLASSES, lower_is_better=True), LIBRARY).metrics == EXPECTED.metrics


TWO_CLASSES = ["a.1", "a.10"]


@pytest.mark.parametrize(
    ("source", "classes", "options", "message"),
    [
        (np.eye(6, 2), ["a.1", "b.7"], {}, "no domain of tiny is of the class 'b.7'.*unknown=\"wrong\""),
        (np.eye(6, 2), ["b.6", "b.7"], {"unknown": "wrong"}, "no domain of tiny is of the class 'b.6', 'b.7'"),
        (np.eye(6, 2), ["a.1.1", "a.1.2"], {}, "'a.1.1' is no fold, as 'a.1' is.*`level`"),
        (np.eye(6, 2), [0, 1], {}, "'0' is no fold"),
        (np.eye(6, 2), ["a.1", "A.1"], {}, "repeated class: 'a.1'"),
        (np.eye(6, 2), set(TWO_CLASSES), {}, "in the order of the columns"),
        (np.eye(6, 1), ["a.1"], {}, "two classes or more"),
        (np.eye(6, 2), TWO_CLASSES, {"level": "class"}, "unknown level"),
        (np.eye(6, 3), TWO_CLASSES, {}, "3 scores, for 2 classes"),
        (np.eye(4, 2), TWO_CLASSES, {}, r"shape \(4, 2\), for 6 domains"),
        (np.full((6, 2), np.nan), TWO_CLASSES, {}, "'a1'.* hold NaN"),
        (pd.DataFrame(np.eye(6, 2), columns=["a.1", "c.3"]), TWO_CLASSES, {}, "differ in 'a.10', 'c.3'"),
        (lambda domains: ["a.1"] * len(domains), TWO_CLASSES, {}, "got text"),
        (
            lambda domains: np.random.default_rng().random((len(domains), 3)) * 9,
            [*TWO_CLASSES, "c.3"],
            {},
            "spot check failed",
        ),
    ],
)
def test_bad_input_names_its_cause(source, classes, options, message):
    with pytest.raises(FoldbenchError, match=message):
        evaluate(classifier(source, classes, **options), make_tiny_library())


def test_a_protocol_that_means_something_else_is_refused():
    with pytest.raises(FoldbenchError, match=r"under protocol 'remote-fold'.*protocols=\[\"fold\"\]"):
        evaluate(classifier(SCORES, CLASSES), LIBRARY, "remote-fold")


def test_pytest_gates_it_beside_a_search_and_lists_a_query(project):
    np.save(project.path / "scores.npy", SCORES)
    (project.path / "foldbench.toml").write_text(f"[methods.head]\nclassifier = 'scores.npy'\nclasses = {CLASSES}")
    project.write_module(make_method_source("search"))
    run = project.run_update(*(f"--foldbench-report=report.{suffix}" for suffix in ("md", "html", "tsv")))
    results = {result["method"]: result for result in run.results}
    assert results["head"]["metrics"] == EXPECTED.metrics
    assert results["head"]["length_alone"] is None
    assert f"scope82, fold, {EXPECTED.metrics['queries']} queries" in run.text
    assert "scope82, fold, 27 queries" in run.text

    query = EXPECTED.queries[0]
    listing = project.run_gate("-k", "head", f"--foldbench-query={query.id}").text
    assert f"Ranks of the relatives of {query.id}: {query.first_rank}" in listing

    np.save(project.path / "scores.npy", SCORES - (TRUE_CLASSES[:, None] == CLASSES))
    assert project.run_gate().statuses == {"head": "regressed", "search": "ok"}


def test_default_column_labels_that_are_also_class_names_are_ambiguous():
    library = Library("digits", "abcdef", "001122")
    frame = pd.DataFrame(np.eye(3).repeat(2, axis=0), index=list(library.ids))
    assert evaluate(classifier(frame, ["0", "1", "2"]), library).metrics["top_hits"] == 6
    with pytest.raises(FoldbenchError, match="could be positions or the names of classes"):
        evaluate(classifier(frame, ["0", "2", "1"]), library)
    assert evaluate(classifier(frame.rename(columns=str), ["0", "2", "1"]), library).metrics["top_hits"] == 6
