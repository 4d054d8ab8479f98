"""Groups, weights and p-values, against literal computations."""

import csv
import itertools
from dataclasses import replace
from pathlib import Path
from statistics import fmean

import numpy as np
import pytest

import pytest_foldbench as foldbench
from pytest_foldbench.core.metrics import BUILT_IN_METRICS
from pytest_foldbench.datasets.libraries import load_identities
from pytest_foldbench.reports.estimates import Estimator, adjust_p_values

from support import HITS, format_table_text, make_tiny_library

SCOPE82 = foldbench.Library.load("scope82")
SCOPE82_FOLDS = np.array([label.rsplit(".", 2)[0] for label in SCOPE82.labels])


def evaluate_noisy(seed, signal=1.0):
    scores = signal * (SCOPE82_FOLDS[:, None] == SCOPE82_FOLDS) + np.random.default_rng(seed).normal(size=(82, 82))
    return foldbench.evaluate(foldbench.matrix(scores, SCOPE82.ids), SCOPE82)


@pytest.fixture(scope="module")
def comparison():
    return foldbench.compare({"weak": evaluate_noisy(1, 1.5), "strong": evaluate_noisy(2, 3)})


def read_rows(comparison, tmp_path, **options):
    return list(csv.DictReader(comparison.table(tmp_path / "t.csv", **options).splitlines()))


def group_values(queries, field, get_group):
    ordered = sorted(queries, key=get_group)
    return {group: [getattr(q, field) for q in members] for group, members in itertools.groupby(ordered, get_group)}


def test_groups_equal_a_literal_computation(comparison, tmp_path):
    queries = comparison.results["weak"].queries
    rows = {row["group"]: row for row in read_rows(comparison, tmp_path, by="class") if row["method"] == "weak"}
    ranks = group_values(queries, "adjusted_rank", lambda query: query.label[0])
    assert list(rows) == ["all", *ranks]
    for name, values in ranks.items():
        assert (int(rows[name]["queries"]), float(rows[name]["adjusted_rank"])) == (
            len(values),
            pytest.approx(fmean(values)),
        )
    for name, subset in comparison.groups("length").items():
        low, high = map(int, name.split("-"))
        assert subset.results["weak"].metrics["top_hits"] == sum(
            q.top_correct for q in queries if low <= q.length <= high
        )


@pytest.mark.parametrize(("level", "depth"), [("fold", 2), ("superfamily", 3)])
def test_weights_equal_a_literal_computation(comparison, tmp_path, level, depth):
    queries = comparison.results["weak"].queries
    [_, row] = read_rows(comparison, tmp_path, weight_by=level, against="strong")
    for column, field in (("sensitivity", "sensitivity"), ("top_hits_share", "top_correct")):
        groups = group_values(queries, field, lambda query: tuple(query.label.split(".")[:depth]))
        assert float(row[column]) == pytest.approx(fmean(map(fmean, groups.values())))
    assert float(row["top_hits_low"]) < float(row["top_hits"]) < float(row["top_hits_high"])
    change = comparison.difference("weak", "strong", "T", weight_by=level)
    assert float(row["top_hits_difference"]) == pytest.approx(change.now - change.before)


def test_a_p_value_equals_the_exact_permutation_test(comparison, tmp_path):
    weak, strong = (
        group_values(result.queries, "sensitivity", lambda q: q.fold) for result in comparison.results.values()
    )
    differences = np.array([sum(weak[fold]) - sum(strong[fold]) for fold in weak])
    sums = np.array(list(itertools.product((-1, 1), repeat=len(differences)))) @ differences
    expected = np.mean(np.abs(sums) >= abs(differences.sum()) - 1e-9)
    reference, row = read_rows(comparison, tmp_path, against="strong", metrics=["sensitivity"])
    assert float(row["sensitivity_p"]) == pytest.approx(expected, abs=4 * (expected / 10_000) ** 0.5)
    assert reference["sensitivity_p"] == ""


def test_holm_adjustment():
    assert adjust_p_values([0.04, 0.01, 0.03, 0.005, 0.6]) == pytest.approx([0.09, 0.04, 0.09, 0.025, 0.6])


def test_a_list_of_results_is_one_method_with_repeats():
    runs = [evaluate_noisy(seed) for seed in range(3)]
    result = foldbench.compare({"m": runs}).results["m"]
    assert result.metrics["sensitivity"] == pytest.approx(fmean(run.metrics["sensitivity"] for run in runs))
    assert len(result.repeats) == 3


def test_print_shows_the_table_and_the_directions(comparison):
    assert str(comparison).splitlines()[2].startswith("strong")
    assert "Lower is better: adjusted rank." in " ".join(str(comparison).split())


def test_the_speed_chart_joins_the_parameters_of_one_method(comparison):
    result = comparison.results["weak"]
    times = {"m[k=9]": 30, "other": 5, "m[k=3]": 2}
    spec = (
        foldbench.compare({name: replace(result, cpu_seconds=time) for name, time in times.items()}).plot("speed").spec
    )
    assert {row["line"]: (row["x"], row["label"]) for row in spec["data"]["values"]} == {
        0: ([2, 30], ["k=3", "k=9"]),
        1: ([5], [""]),
    }


def test_history_whiskers_are_paired(comparison):
    weak, strong = comparison.results.values()
    [row] = foldbench.compare({"a": weak, "b": weak, "c": strong}).plot("history").spec["data"]["values"]
    start, interval = weak.metrics["sensitivity"], comparison.difference("strong", "weak", "sensitivity").interval
    assert (row["low"], row["high"]) == tuple([start, start, start + bound] for bound in interval)


@pytest.fixture
def report(cli):
    Path("m.tsv").write_text(format_table_text(HITS))
    assert cli("score", "m.tsv", "--library", "tiny.tsv", report="r.json").status == 0


def test_compare_reads_reports(report):
    expected = foldbench.evaluate(foldbench.hits(HITS), make_tiny_library()).metrics
    assert foldbench.compare("r.json").results["m"].metrics == expected
    assert foldbench.compare({"renamed": Path("r.json")}).results["renamed"].metrics == expected


@pytest.mark.parametrize(
    "text",
    [
        "a1\tx y\nb1\tx y\na2\tz\n",
        "Groups\n\nid,group\r\na1,x y\r\nb1,x y\r\n,\r\na2,z\r\n",
        "group,id\nx y,a1\nX Y,b1\nz,a2\n",
        "a1;x y\nb1;x y\na2;z\na3;\n",
    ],
)
def test_a_groups_file(cli, report, text):
    Path("groups.txt").write_text(text)
    assert cli("table", "r.json", "--by", "groups.txt", "-o", "t.csv").status == 0
    rows = csv.DictReader(Path("t.csv").read_text().splitlines())
    assert [(row["group"], row["top_hits"]) for row in rows] == [("all", "2"), ("x y", "2"), ("z", "0")]


@pytest.mark.parametrize(
    ("text", "by", "message"),
    [
        ("a1\tx\na1\tx\n", "groups.txt", "line 2: 'a1' is listed twice"),
        ("a1\tx\nzz\tx\n", "groups.txt", "no queries of tiny: 'zz'"),
        ("zz\tx\na1\tx\n", "groups.txt", "no queries of tiny: 'zz'"),
        ("", "colour", "can't group by 'colour'"),
        ("", "seen", "no method has `trained_on`"),
        ("", "length", "has no sequences"),
        ("", "identity", "there are no identities for tiny"),
    ],
)
def test_invalid_groups_are_refused(cli, report, text, by, message):
    Path("groups.txt").write_text(text)
    run = cli("table", "r.json", "--by", by)
    assert (run.status, message in run.err) == (2, True)


def test_identity_groups_follow_the_closest_relative(comparison):
    identities = load_identities("scope82", foldbench.Protocol("fold"))
    groups = comparison.groups("identity")
    assert sum(group.results["weak"].metrics["queries"] for group in groups.values()) == 27
    for name, group in groups.items():
        low, high = (int(edge) / 100 for edge in name.removesuffix("%").split("-"))
        assert all(low < identities[query.id] <= high for query in group.results["weak"].queries)


def test_no_true_difference_is_rarely_significant():
    folds = np.repeat(np.arange(48), [2, 2, 3, 6] * 12)
    library = foldbench.Library("random", [f"d{index}" for index in range(len(folds))], [f"a.{f}.1.1" for f in folds])
    estimator, random = Estimator(BUILT_IN_METRICS), np.random.default_rng(0)

    def evaluate_random_method():
        """The queries of one fold share a signal strength, so they are correlated."""
        signal = random.gamma(2, size=48)[folds, None] * (folds[:, None] == folds)
        return foldbench.evaluate(foldbench.matrix(signal + random.normal(size=signal.shape), library.ids), library)

    results = [evaluate_random_method() for _ in range(80)]

    def has_significant_row():
        reference, *rows = (results[index] for index in random.choice(len(results), 21, replace=False))
        return min(adjust_p_values([estimator.compute_p_value(reference, row, "adjusted_rank") for row in rows])) < 0.05

    assert sum(has_significant_row() for _ in range(40)) <= 2


def test_a_plugin_metric_named_like_a_rank_is_not_clipped_at_1():
    metric = foldbench.Metric("log_adjusted_rank", lambda queries: np.log(queries.adjusted_rank), better="lower")
    runs = [evaluate_noisy(seed, 4) for seed in range(3)]
    runs = [replace(run, metrics=run.metrics | {metric.name: metric.summarise(run.columns)}) for run in runs]
    result = foldbench.compare({"m": runs}).results["m"]
    value, (low, high) = Estimator({metric.name: metric}).estimate_metric(result, metric.name)
    assert 0 <= low < value < high < 1
