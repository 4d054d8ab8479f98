"""Libraries with decoys."""

import pickle

import pytest

from pytest_foldbench import FoldbenchError, Library
from pytest_foldbench.core.domain import LazyExtra
from pytest_foldbench.io.libraries.saving import format_library_files

SEQUENCES = {"x": "ACDEFGHIKL", "y": "MNPQRSTVWY", "z": "ACDEFMNPQRST"}


def build_library(ids="xyz", **options):
    sequences = [SEQUENCES[id] for id in ids]
    options.setdefault("extras", {"3di": [sequence.lower() for sequence in sequences]})
    return Library("toy", ids, ["a.1.1.1"] * len(ids), sequences=sequences, **options)


def read_lower_case(ids):
    return [SEQUENCES[id].lower() for id in ids]


def test_decoys_are_permuted_targets_and_never_queries():
    library = build_library(targets=["x", "y"]).with_decoys()
    decoys = library.domains[3:]
    assert sorted("".join(sorted(decoy.sequence)) for decoy in decoys) == [SEQUENCES["x"], SEQUENCES["y"]]
    assert not {decoy.sequence for decoy in decoys} & set(SEQUENCES.values())
    assert [decoy.extras["3di"] for decoy in decoys] == [decoy.sequence.lower() for decoy in decoys]
    assert [domain.id for domain in library.queries] == ["x", "y", "z"]
    assert [domain.id for domain in library.targets] == ["x", "y", "decoy1", "decoy2"]
    assert (library.group_codes[:, 3:] >= 0).all()
    assert (library.group_codes[:, 3:] != library.group_codes[:, :1]).all()


def test_decoys_depend_on_the_seed_and_not_on_the_order():
    assert build_library().with_decoys().digest == build_library("zxy").with_decoys().digest
    assert build_library().with_decoys().digest != build_library().with_decoys(seed=1).digest


def test_more_decoys_than_targets_are_all_different():
    assert len(set(build_library().with_decoys(count=10).sequences)) == 13


def test_a_lazy_extra_is_permuted_on_access():
    library = build_library(extras={"3di": LazyExtra(read_lower_case, "xyz", "toy")}).with_decoys()
    extra = pickle.loads(pickle.dumps(library.extras["3di"]))
    assert list(extra) == [sequence.lower() for sequence in library.sequences]


def test_a_spec_adds_decoys_and_they_survive_saving(tmp_path):
    (tmp_path / "mine.toml").write_text('base = "scope82"\n[decoys]\nkind = "reversed"\ncount = 5')
    library = Library.load(tmp_path / "mine.toml")
    assert (library.name, len(library), len(library.queries)) == ("mine", 87, 82)
    assert {sequence[::-1] for sequence in library.sequences[82:]} < set(library.sequences[:82])
    for file, text in format_library_files(library, tmp_path / "saved.toml").items():
        file.write_text(text)
    assert Library.load(tmp_path / "saved.toml").digest == library.digest


@pytest.mark.parametrize(
    ("action", "message"),
    [
        (lambda path: Library("toy", ["x"], ["globin"]).with_decoys(), "need sequences"),
        (lambda path: build_library(extras={"structure": [path] * 3}).with_decoys(), "'structure', which holds files"),
        (lambda path: build_library().with_decoys("random"), "shuffled, reversed"),
        (lambda path: build_library().with_decoys("reversed", count=4), "from 1 to 3, got 4"),
        (lambda path: build_library().with_decoys(count=0), "got 0"),
        (lambda path: build_library().with_decoys().with_decoys(), "has decoys already"),
        (lambda path: build_library().with_decoys().split(), "Split it first"),
    ],
)
def test_invalid_input_is_refused(tmp_path, action, message):
    with pytest.raises(FoldbenchError, match=message):
        action(tmp_path)
