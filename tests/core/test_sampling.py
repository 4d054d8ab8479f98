"""Samples that keep a protocol's queries."""

import pytest

from pytest_foldbench import FoldbenchError, Library, Protocol
from pytest_foldbench.core.subsets import sample_positions

DEEP = Library.load("scope-deep")
FOLDSEEK, FAMILY = Protocol("foldseek", by_distance=True), Protocol("family", same="family")


def count_queries(positions, shared_parts):
    """How many domains have, for each of these numbers, a relative that shares just so many parts of its label."""
    labels = [DEEP.labels[position].split(".") for position in positions]
    return sum(
        shared_parts <= {max(n for n in range(5) if one[:n] == other[:n]) for other in labels if other is not one}
        for one in labels
    )


@pytest.mark.parametrize(("protocol", "shared_parts", "min_count"), [(FOLDSEEK, {2, 3, 4}, 40), (FAMILY, {4}, 70)])
def test_a_sample_keeps_the_queries_of_its_protocol(protocol, shared_parts, min_count):
    positions = sample_positions(DEEP, 100, 6, 0, protocol)
    assert len(set(positions)) == 100
    assert max(list(DEEP.folds[positions]).count(fold) for fold in DEEP.folds[positions]) == 6
    assert count_queries(positions, shared_parts) >= min_count
    assert count_queries(sample_positions(DEEP, 100, 6, 0), shared_parts) < min_count


def test_a_cap_that_leaves_no_query_is_refused():
    with pytest.raises(FoldbenchError, match=r"no query of protocol 'foldseek' .* Raise --per-fold"):
        sample_positions(DEEP, 100, 3, 0, FOLDSEEK)
