"""The points that figures are drawn from, and `foldbench.compare`."""

import gzip
from bisect import bisect_left, bisect_right
from collections import Counter, defaultdict
from types import SimpleNamespace

import numpy as np
import pytest

import pytest_foldbench as foldbench
from pytest_foldbench.core.result import Result
from pytest_foldbench.reports.vega import assign_line_styles

from support import HITS, get_shared_path, make_tiny_library


def get_points(view, line=0):
    [row] = (row for row in view["data"]["values"] if row["line"] == line)
    return list(zip(row["x"], row["y"], strict=True))


@pytest.fixture(scope="module")
def blast():
    """The BLAST table under `fold`, measured by the product, and pair by pair in plain Python."""
    labels, hits = get_shared_path("data/scope40-2.01.labels.tsv"), get_shared_path("data/scope40-2.01.blastp.m8.gz")
    fold = {id: label.rsplit(".", 2)[0] for id, label in map(str.split, labels.read_text().splitlines())}
    size = Counter(fold.values())
    relatives = {id: size[fold[id]] - 1 for id in fold if size[fold[id]] > 1}
    best = {}
    for query, target, *_, evalue, bits in map(str.split, gzip.decompress(hits.read_bytes()).decode().splitlines()):
        if query != target and query in relatives:
            old_bits, old_evalue = best.get((query, target), (0, np.inf))
            best[query, target] = max(old_bits, float(bits)), min(old_evalue, float(evalue))
    right, wrong, wrong_evalues = defaultdict(list), defaultdict(list), []
    for (query, target), (bits, evalue) in best.items():
        (right if fold[query] == fold[target] else wrong)[query].append(bits)
        wrong_evalues += [evalue] * (fold[query] != fold[target])
    comparison = foldbench.compare({"blastp": foldbench.evaluate(foldbench.hits(hits), labels)})
    return SimpleNamespace(
        plot=lambda kind: get_points(comparison.plot(kind).spec),
        domains=len(fold),
        relatives=relatives,
        right=right,
        wrong=wrong,
        wrong_evalues=sorted(wrong_evalues),
    )


def test_the_pooled_curves_equal_a_literal_computation(blast):
    right, wrong = (sorted(bits for row in kind.values() for bits in row) for kind in (blast.right, blast.wrong))
    counts = [(len(right) - bisect_left(right, s), len(wrong) - bisect_left(wrong, s)) for s in {*right, *wrong}]
    queries, relatives = len(blast.relatives), sum(blast.relatives.values())
    coverage, precision = blast.plot("coverage"), blast.plot("precision-recall")
    assert len(coverage) > 50
    assert set(coverage) <= {(errors / queries, found / relatives) for found, errors in counts}
    assert coverage[0] == (0, max(found for found, errors in counts if not errors) / relatives)
    assert coverage[-1] == (len(wrong) / queries, len(right) / relatives)
    assert len(precision) > 100
    assert set(precision[1:]) <= {(found / relatives, found / (found + errors)) for found, errors in counts}


def test_the_evalue_curve_equals_a_literal_computation(blast):
    drawn = dict(blast.plot("evalues"))
    assert drawn == {evalue: bisect_right(blast.wrong_evalues, evalue) / len(blast.relatives) for evalue in drawn}
    assert drawn[0.001] == 57 / 10738
    assert max(drawn) == 10


def test_the_curves_over_queries_equal_a_literal_computation(blast):
    ranks, sensitivities = [], []
    for query, count in blast.relatives.items():
        right, wrong = blast.right[query], blast.wrong[query]
        sensitivities.append(sum(bits > max(wrong, default=0) for bits in right) / count)
        above = sum((other > bits) + (other == bits) / 2 for bits in right for other in wrong)
        # An unreported relative is below the reported wrong targets, and tied with the others.
        above += (count - len(right)) * (len(wrong) + blast.domains - 1 - count) / 2
        ranks.append((count * (count + 1) + 2 * above) / (count * (count + 1)))
    ranks, sensitivities, queries = sorted(ranks), sorted(sensitivities), len(ranks)
    drawn = blast.plot("ranks")
    assert drawn[1:] == [(rank, bisect_right(ranks, rank) / queries) for rank, _ in drawn[1:]]
    assert drawn[-1] == (ranks[-1], 1)
    # Where it is thinned, the line stays within 0.5% of the queries of the complete curve.
    steps = dict(drawn)
    xs = sorted(steps)
    assert max(bisect_right(ranks, r) / queries - steps[xs[bisect_right(xs, r) - 1]] for r in ranks) < 0.005
    drawn = blast.plot("sensitivity")
    assert drawn[1:] == [((queries - bisect_left(sensitivities, value)) / queries, value) for _, value in drawn[1:]]
    assert drawn[-1] == (1, 0)


def test_under_foldseek_each_level_has_a_panel():
    labels = {"q": "a.1.1.1", "fam": "a.1.1.1", "sup": "a.1.1.2", "fold": "a.1.2.1", "x": "b.1.1.1"}
    hits = [("q", "fam", 9), ("q", "sup", 8), ("q", "x", 7), ("q", "fold", 6)]
    result = foldbench.evaluate(foldbench.hits(hits), make_tiny_library(labels, queries=["q"]), "foldseek")
    panels = foldbench.compare({"m": result}).plot("sensitivity").spec["hconcat"]
    # Past the family, Foldseek divides by one more than the number of relatives.
    assert {panel["title"]: get_points(panel)[-1][1] for panel in panels} == {
        "family": 1,
        "superfamily": 0.5,
        "fold": 0,
    }
    panels = foldbench.compare({"m": result}).plot("ranks").spec["hconcat"]
    assert [get_points(panel)[-1][0] for panel in panels] == [1, 1, 2]


def test_repeats_are_averaged_and_widen_the_interval():
    pairs = [("p", "q", 9), ("r", "s", 9), ("q", "p", 9), ("s", "r", 9)]
    library = foldbench.Library("toy", "pqrs", ["a.1.1.1", "a.1.1.1", "b.1.1.1", "b.1.1.1"])
    half, complete = (foldbench.evaluate(foldbench.hits(pairs[:count]), library) for count in (2, 4))
    comparison = foldbench.compare({"m": Result.from_repeats([half, half, half, complete])})
    assert get_points(comparison.plot("sensitivity").spec) == [(0, 1), (0.625, 1), (1, 0)]
    # Both folds are alike, so only the repeats count: an SD of 0.25, and Student's t of 3.182.
    assert comparison.interval("m", "sensitivity") == pytest.approx((0.625 - 3.182 * 0.125, 1), abs=1e-3)
    with pytest.warns(UserWarning, match="the run with the median adjusted rank"):
        comparison.plot("coverage")


def test_speed_and_history_have_a_point_for_each_result():
    old, new = (foldbench.evaluate(foldbench.hits(hits), make_tiny_library()) for hits in (HITS[:7], HITS))
    old.cpu_seconds, new.cpu_seconds = 2, 30
    comparison = foldbench.compare({"old": old, "new": new})
    assert get_points(comparison.plot("history", metric="top_hits").spec) == [(0, 1), (1, 2)]
    assert get_points(comparison.plot("speed").spec, line=1) == [(30, pytest.approx(0.3))]


def test_in_a_notebook():
    comparison = foldbench.compare({"<i>": foldbench.evaluate(foldbench.hits(HITS), make_tiny_library())})
    assert "&lt;i&gt;" in comparison._repr_html_()
    assert ">&lt;i&gt;</text>" in comparison.plot("ranks")._repr_svg_()


def test_results_that_are_not_comparable_are_refused():
    results = {name: foldbench.evaluate(foldbench.hits(HITS), make_tiny_library(), name) for name in ("fold", "family")}
    with pytest.raises(foldbench.FoldbenchError, match=r"'fold' \(tiny, fold\) and 'family' .* not comparable"):
        foldbench.compare(results)
    with pytest.raises(foldbench.FoldbenchError, match="takes a dict of names and results"):
        foldbench.compare(list(results.values()))


def test_no_two_methods_have_the_same_color():
    assert len({style.color for style in assign_line_styles(map(str, range(200))).values()}) == 200
