"""The libraries in the package."""

import hashlib

import numpy as np
import pytest

import pytest_foldbench as foldbench
from pytest_foldbench.datasets.libraries import load_identities

from support import ROOT


@pytest.mark.parametrize(
    ("name", "sha256"),
    [
        ("scope1500", "36184e5305d09bc6"),
        ("scope82", "4a052723186d95fa"),
        ("scope-deep", "158b9f4a86cf95a3"),
        ("scope-edge", "74a0e5d1871fd0ee"),
    ],
)
def test_bundled_files_match_their_checksums(name, sha256):
    """Users' baselines depend on every domain."""
    content = (ROOT / "pytest_foldbench" / "datasets" / "data" / f"{name}.tsv.gz").read_bytes()
    assert hashlib.sha256(content).hexdigest().startswith(sha256)


def test_scope_deep_has_600_queries_under_foldseek():
    result = foldbench.evaluate(foldbench.matrix(np.ones((2000, 2000))), "scope-deep", "foldseek")
    assert result.metrics["queries"] >= 600


@pytest.mark.parametrize(
    ("predicate", "min_count"),
    [
        *((lambda sequence, letter=letter: letter in sequence, 15) for letter in "XUOBZJ"),
        (lambda sequence: len(sequence) < 30, 20),
        (lambda sequence: len(sequence) > 1024, 10),
        (lambda sequence: len(sequence) % 64 == 0, 20),
    ],
)
def test_scope_edge_has_each_kind_of_sequence(predicate, min_count):
    assert sum(map(predicate, foldbench.Library.load("scope-edge").sequences)) >= min_count


def test_identities_depend_on_the_protocol():
    library = foldbench.Library.load("scope-edge")
    identities = load_identities("scope-edge", foldbench.Protocol("fold"))
    duplicates = [domain.id for domain in library if library.sequences.count(domain.sequence) > 1]
    assert len(duplicates) >= 20
    assert {identities[id] for id in duplicates} == {1}

    identities = load_identities("scope1500", foldbench.Protocol("remote-fold", other="superfamily"))
    result = foldbench.evaluate(foldbench.matrix(np.ones((1500, 1500))), "scope1500", "remote-fold")
    assert list(identities) == result.columns["id"].tolist()
    assert max(identities.values()) <= 0.4
    assert load_identities("scop40", foldbench.Protocol("fold")) is None
