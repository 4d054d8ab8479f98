"""The bundled reference results."""

import numpy as np
import pytest

import pytest_foldbench as foldbench
from pytest_foldbench import FoldbenchError, Library, Protocol, load_references
from pytest_foldbench.datasets import references

METHODS = ["blastp", "psiblast", "mmseqs", "diamond", "phmmer", "ssearch", "esm2-8m", "length", "composition"]


@pytest.mark.parametrize(
    ("library", "protocol"),
    [(library, protocol) for library, protocols in references.BUNDLED_PROTOCOLS.items() for protocol in protocols],
)
def test_each_reference_has_its_queries_curve_and_origin(library, protocol):
    results = load_references(library, protocol)
    assert list(results) == METHODS
    for result in results.values():
        assert result.metrics["adjusted_rank"] == pytest.approx(result.columns["adjusted_rank"].mean())
        assert len(result.curve["found"]) > 0
        assert result.facts["reference"]


def test_the_references_equal_figures_measured_elsewhere():
    results = load_references("scope1500")
    ranks = [round(results[name].metrics["adjusted_rank"], 1) for name in ("length", "composition", "esm2-8m")]
    assert ranks == [186.2, 157.1, 156.9]


def test_a_stored_result_has_every_measure_of_a_new_one():
    lengths = Library.load("scope1500").lengths
    ratios = np.minimum.outer(lengths, lengths) / np.maximum.outer(lengths, lengths)
    expected = foldbench.evaluate(foldbench.matrix(ratios), "scope1500")
    stored = load_references("scope1500")["length"]
    assert stored.metrics == pytest.approx(expected.metrics)
    assert list(stored.columns) == list(expected.columns)


@pytest.mark.parametrize(
    ("action", "message"),
    [
        (lambda: load_references("scope82"), "scope82 has no reference results.*scope1500"),
        (lambda: load_references("scope1500", "reseek"), "no result under protocol 'reseek'.*fold, superfamily"),
        (lambda: load_references(Library("scope1500", "xy", ["a", "a"])), "yours differ"),
        (lambda: load_references("scope1500", Protocol("fold", same="family")), "yours differ"),
        (lambda: references.load_reference_results("scope1500", "fold", ["blast"]), "'blast'.*blastp"),
    ],
)
def test_an_unavailable_reference_is_an_error(action, message):
    with pytest.raises(FoldbenchError, match=message):
        action()
