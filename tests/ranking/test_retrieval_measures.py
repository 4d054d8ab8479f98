"""Average precision, E-value counts and the pooled curve, against literal definitions and other programs."""

import numpy as np
import pandas as pd
import pytest

import pytest_foldbench as foldbench
from pytest_foldbench.ranking import accumulators
from pytest_foldbench.ranking.blocks import EVALUE_GRID, compute_evalue_levels
from pytest_foldbench.scorers import base

import reference
from support import HITS, get_shared_path, make_method_source, make_tiny_library


def draw_labels(rng, size, folds=8):
    drawn = rng.integers(1, [folds, 3, 3], (size, 3))
    return {f"d{n}": "a.{}.{}.{}".format(*parts) for n, parts in enumerate(drawn)}


def draw_scores(rng, labels, digits, unreported_fraction):
    return {
        (q, t): round(rng.normal(3 * (reference.get_fold(labels[q]) == reference.get_fold(labels[t]))), digits)
        for q in labels
        for t in labels
        if rng.random() >= unreported_fraction
    }


def create_dense_and_sparse_scorers(labels, scores, sign=1):
    matrix = np.array([[scores.get((q, t), -np.inf) for t in labels] for q in labels])
    yield foldbench.matrix(sign * matrix, lower_is_better=sign < 0)
    yield foldbench.hits([(*pair, sign * score) for pair, score in scores.items()], lower_is_better=sign < 0)


@pytest.mark.parametrize("digits", [0, 9], ids=["ties", "no ties"])
def test_average_precision_is_scikit_learns_on_full_rows(digits):
    from sklearn import metrics

    rng = np.random.default_rng(digits)
    labels = draw_labels(rng, 40)
    scores = draw_scores(rng, labels, digits, unreported_fraction=0)
    for method in create_dense_and_sparse_scorers(labels, scores):
        for query in foldbench.evaluate(method, make_tiny_library(labels)).queries:
            others = [target for target in labels if target != query.id]
            truth = [reference.get_fold(labels[target]) == query.fold for target in others]
            expected = metrics.average_precision_score(truth, [scores[query.id, target] for target in others])
            assert query.average_precision == pytest.approx(expected, rel=1e-13)


def test_average_precision_and_reciprocal_rank_are_trec_evals_without_ties():
    import pytrec_eval as trec

    rng = np.random.default_rng(0)
    labels = draw_labels(rng, 40)
    scores = draw_scores(rng, labels, 9, unreported_fraction=0.5)
    run = {q: {t: scores[q, t] for t in labels if t != q and (q, t) in scores} for q in labels}
    fold = {id: reference.get_fold(label) for id, label in labels.items()}
    truth = {q: {t: int(fold[t] == fold[q]) for t in labels if t != q} for q in labels}
    expected = trec.RelevanceEvaluator(truth, {"map", "recip_rank"}).evaluate(run)
    for method in create_dense_and_sparse_scorers(labels, scores):
        for query in foldbench.evaluate(method, make_tiny_library(labels)).queries:
            assert query.average_precision == pytest.approx(expected[query.id]["map"], rel=1e-13)
            assert (1 / query.first_rank if query.first_rank else 0) == expected[query.id]["recip_rank"]


@pytest.mark.parametrize("protocol", ["fold", "remote-superfamily", "foldseek", "reseek"])
@pytest.mark.parametrize(("digits", "unreported_fraction", "sign"), [(0, 0, 1), (1, 0.6, -1), (9, 0.1, 1)])
def test_the_pooled_curve_equals_the_definition(monkeypatch, protocol, digits, unreported_fraction, sign):
    # Small blocks and a shallow pool make a small input trigger the pruning.
    monkeypatch.setattr(base, "BLOCK_CELLS", 400)
    monkeypatch.setattr(accumulators, "_MAX_WRONG_PER_QUERY", 12)
    monkeypatch.setattr(accumulators, "_SAMPLE_STEP", 3)
    rng = np.random.default_rng(digits)
    labels = draw_labels(rng, 60) | {"alone": "b.1.1.1"}
    scores = draw_scores(rng, labels, digits, unreported_fraction)
    metrics, _, pooled = reference.compute_measures(labels, scores, protocol)
    relatives, wrong, queries = pooled
    cutoff = sorted(wrong, reverse=True)[12 * queries]
    for method in create_dense_and_sparse_scorers(labels, scores, sign):
        result = foldbench.evaluate(method, make_tiny_library(labels), protocol)
        thresholds = (sign * result.curve["score"]).tolist()
        assert thresholds == sorted(set(thresholds), reverse=True)
        assert thresholds[0] == max(relatives + wrong)
        assert thresholds[-1] == min(score for score in relatives + wrong if score > cutoff)
        points = zip(*(result.curve[name] for name in ("found", "wrong_per_query", "precision")), strict=True)
        assert list(points) == [reference.compute_curve_point(pooled, score) for score in thresholds]
        trusted = reference.find_trusted_score(pooled)
        assert result.trusted_score == (trusted and sign * trusted)
        for name in {"sepq_0.1", "sepq_1", "sepq_10"} & metrics.keys():
            assert result.metrics[name] == pytest.approx(metrics[name], rel=1e-13)
            assert result.metrics[name] in result.curve["found"]


def test_the_curve_reaches_100_wrong_pairs_per_query_in_a_few_hundred_points():
    library = foldbench.Library.load("scope1500")
    scores = np.random.default_rng(0).standard_normal((1500, 1500)) + 2 * (library.folds[:, None] == library.folds)
    curve = foldbench.evaluate(foldbench.matrix(scores), library).curve
    counted = (library.folds[:, None] == library.folds).sum(axis=1) > 1
    wrong = scores[counted][library.folds[counted, None] != library.folds]
    assert curve["wrong_per_query"][-1] == 100
    assert (wrong >= curve["score"][-1]).sum() == 100 * counted.sum()
    assert 100 < len(curve["score"]) < 500


def test_the_curve_does_not_depend_on_the_other_protocols_of_the_run(cli, tmp_path):
    (tmp_path / "hits.tsv").write_text("".join(f"{q}\t{t}\t{s}\n" for q, t, s in [*HITS, ("c1", "a1", 70)]))
    arguments = "score", "hits.tsv", "--library=tiny.tsv", "--higher-is-better", "--protocol=fold"
    [alone] = cli(*arguments, report="one.json").results
    together, _ = cli(*arguments, "--protocol=reseek", report="two.json").results
    assert alone["curve"] == together["curve"]


@pytest.mark.parametrize("protocol", ["fold", "lindahl-family", "remote-fold"])
def test_evalue_counts_equal_the_definition(protocol):
    rng = np.random.default_rng(1)
    labels = draw_labels(rng, 30, folds=5)
    choices = [0, 1e-30, 0.001, np.nextafter(0.001, 1), 0.1, 0.1001, 1, 1.0001, 50, 1e6]
    rows = [(q, t, rng.choice(choices), rng.random()) for q in labels for t in labels for _ in range(2)]
    rows = [row for row in rows if rng.random() < 0.4]
    bits, smallest = {}, {}
    for q, t, evalue, score in rows:
        bits[q, t], smallest[q, t] = max(score, bits.get((q, t), 0)), min(evalue, smallest.get((q, t), np.inf))
    negated = {pair: -evalue for pair, evalue in smallest.items()}
    matrix = np.array([[smallest.get((q, t), np.inf) for t in labels] for q in labels])
    for method, scores in [
        (foldbench.hits(rows, columns="query,target,evalue,bits", lower_is_better=False), bits),
        (foldbench.hits([row[:3] for row in rows], evalues=True), negated),
        (foldbench.matrix(matrix, evalues=True), negated),
    ]:
        metrics, records = reference.compute_metrics_and_records(labels, scores, protocol, evalues=smallest)
        result = foldbench.evaluate(method, make_tiny_library(labels), protocol)
        assert result.metrics == pytest.approx(metrics)
        for name in ("found_e0_001", "wrong_e0_001", "wrong_e0_1", "wrong_e1"):
            assert {q.id: q[name] for q in result.queries} == {id: record[name] for id, record in records.items()}
        curve = dict(zip(*result.evalue_curve.values(), strict=True))
        assert curve[0.1] == metrics["wrong_e0.1"] / metrics["queries"]


def test_a_method_without_evalues_has_no_such_metric():
    result = foldbench.evaluate(foldbench.hits(HITS), make_tiny_library())
    assert "found_e0.001" not in result.metrics
    assert result.queries[0].found_e0_001 is None


def test_evalue_levels_are_indices_into_the_grid():
    near = [np.nextafter(EVALUE_GRID, side) for side in (0, np.inf)]
    values = np.concatenate([EVALUE_GRID, *near, 10 ** np.random.default_rng(0).uniform(-14, 6, 9999), [0, np.inf]])
    assert compute_evalue_levels(values).tolist() == EVALUE_GRID.searchsorted(values).tolist()


def test_columns_convert_to_a_data_frame():
    result = foldbench.evaluate(foldbench.hits(HITS), make_tiny_library())
    frame = pd.DataFrame(result.columns).set_index("id")
    assert frame.loc["a1", "found_at_superfamily"] == 1
    assert frame["first_rank"].fillna(0).tolist() == [1, 3, 0, 1, 2]
    assert result.columns["found_at"][0].tolist() == [0, 1, 0]


def test_the_published_figures_of_the_blast_table():
    table, labels = get_shared_path("data/scope40-2.01.blastp.m8.gz"), get_shared_path("data/scope40-2.01.labels.tsv")
    metrics = foldbench.evaluate(foldbench.hits(table), labels).metrics
    expected = {"average_precision": 0.169149, "reciprocal_rank": 0.748304, "top10_hits": 8502}
    expected |= {"found_e0.001": 32608, "wrong_e0.001": 57, "wrong_e0.1": 1597, "wrong_e1": 12122}
    assert {name: metrics[name] for name in expected} == pytest.approx(expected, abs=5e-7)


def test_the_published_figures_of_the_foldseek_table():
    method = foldbench.hits(get_shared_path("data/ca925.foldseek.m8.gz"), score="evalue")
    metrics = foldbench.evaluate(method, get_shared_path("data/ca925.fa"), "reseek").metrics
    assert metrics["sum3"] == pytest.approx(2 * 0.205384 + 1.5 * 0.371386 + 0.617398, abs=3e-6)
    assert [metrics[f"sepq_{x}"] for x in (0.1, 1, 10)] == pytest.approx([0.205384, 0.371386, 0.617398], abs=5e-7)


def test_accuracy_at_each_of_caths_four_levels():
    labels = {
        "q": "1.10.8.10",
        "r": "1.10.8.10",
        "s": "1.10.8.20",
        "t": "1.10.9.10",
        "u": "1.10.9.10",
        "v": "1.20.5.10",
    }
    # q is right throughout, r down to the topology, s to the architecture, t to the class, and u has no hit.
    rows = [("q", "r", 2), ("r", "s", 2), ("r", "q", 2), ("s", "t", 2), ("t", "v", 2), ("t", "u", 1)]
    result = foldbench.evaluate(foldbench.hits(rows, lower_is_better=False), make_tiny_library(labels, scheme="cath"))
    counts = {name: (level["right"], level["queries"]) for name, level in result.accuracy_by_level.items()}
    assert counts == {"class": (4, 5), "architecture": (3, 5), "topology": (2, 5), "superfamily": (1, 4)}


def test_an_evalue_of_0_001_counts_as_a_float32_too():
    scores = np.where(np.equal.outer(make_tiny_library().folds, make_tiny_library().folds), 0.001, 5).astype(np.float32)
    assert (
        foldbench.evaluate(foldbench.matrix(scores, evalues=True), make_tiny_library()).metrics["found_e0.001"]
        == 3 * 2 + 2
    )


@pytest.mark.parametrize(
    ("rows", "columns", "cause"),
    [
        ([(q, t, -s) for q, t, s in HITS], None, "negative"),
        ([(q, t, 1, s) for q, t, s in HITS], "query,target,evalue,bits", "ranked by bits"),
    ],
)
def test_evalues_flag_raises_for_other_scores(rows, columns, cause):
    with pytest.raises(foldbench.FoldbenchError, match=cause):
        foldbench.evaluate(foldbench.hits(rows, columns=columns, evalues=True), make_tiny_library())


def test_tolerance_on_a_missing_evalue_metric_raises(project):
    project.write_module(make_method_source(options="tolerances={'wrong_e1': 0}"))
    assert "has a tolerance for wrong_e1, which it lacks" in project.run_update().text
