import pytest

from pytest_foldbench import FoldbenchError, Library

from support import LABELS, make_tiny_library


def collect_groups(library, parts):
    return {tuple(label.split(".")[:parts]) for label in library.labels}


@pytest.mark.parametrize(("by", "parts"), [("fold", 2), ("superfamily", 3), ("family", 4)])
def test_a_split_shares_no_group_and_loses_no_domain(by, parts):
    source = Library.load("scope-deep")
    train, test = source.split(by=by, test=0.3)
    assert not collect_groups(train, parts) & collect_groups(test, parts)
    assert sorted(train.ids + test.ids) == sorted(source.ids)
    assert len(test) == pytest.approx(600, abs=5)


def test_a_split_follows_its_seed_and_not_the_order():
    source = Library.load("scope82")
    reordered = Library("reordered", source.ids[::-1], source.labels[::-1], sequences=source.sequences[::-1])
    assert reordered.split(seed=1)[1].ids[::-1] == source.split(seed=1)[1].ids
    assert source.split(seed=2)[1].ids != source.split(seed=1)[1].ids


def test_each_part_has_a_name_of_its_own():
    source = Library.load("scope82")
    parts = [*source.split(), *source.split(seed=1), *source.split(test=0.5), *source.split(by="fold")]
    parts += [source.without(parts[1]), source.without(parts[1], by="fold"), source.without(parts[3]), source]
    assert len({part.name for part in parts}) == 12


def test_a_subset_keeps_sequences_extras_roles_and_fold_names():
    roles = {"queries": ["a1", "b1", "c1"], "targets": ["a2", "a3", "b2"]}
    source = make_tiny_library(
        sequences=list("ACDEFG"), extras={"e": list("uvwxyz")}, fold_names={"a.10": "Ten"}, **roles
    )
    rest = source.without(Library("other", ["q"], ["a.1.9.9"]), by="fold")
    assert [(d.id, d.sequence, d.extras["e"]) for d in rest] == [("b1", "E", "x"), ("b2", "F", "y"), ("c1", "G", "z")]
    assert [d.id for d in rest.queries] == ["b1", "c1"]
    assert [d.id for d in rest.targets] == ["b2"]
    assert rest.fold_names == {"a.10": "Ten"}


def test_groups_that_a_chain_of_sequences_joins_stay_together():
    labels = ["a", "b", "b", "c", "d", "e", "f", "g"]
    source = Library("x", range(8), labels, sequences=["AA", "aa", "CC", "CC", "F", "G", "D", "E"])
    tests = [set(source.split(by="fold", test=0.5, seed=seed)[1].ids) for seed in range(20)]
    assert {len(test & set("0123")) for test in tests} == {0, 4}


def test_unknown_sequences_join_nothing():
    assert len(make_tiny_library(sequences=["XX"] * 6).split(by="fold", test=0.5)[1]) == 3


@pytest.mark.parametrize(
    ("by", "left"), [("sequence", "a1 a2 a3 b2"), ("family", "a2 a3 b2"), ("superfamily", "a3 b2"), ("fold", "b2")]
)
def test_without_drops_ids_sequences_and_groups(by, left):
    other = Library("other", ["q", "c1", "r"], ["a.1.1.1", "g.1.1.1", "g.2.1.1"], sequences=["W", "Y", "e"])
    assert make_tiny_library(sequences=list("ACDEFG")).without(other, by=by).ids == tuple(left.split())


def test_shared_folds_are_matched_case_insensitively():
    assert Library("x", "ab", ["Globin", "TIM"]).without(Library("y", "c", ["globin"]), by="fold").ids == ("b",)


@pytest.mark.parametrize("scheme", ["cath", "scop"])
def test_other_classifications_are_compared_by_sequence_alone(scheme):
    other = Library("other", ["a1"], ["1.10.8.10"], scheme=scheme)
    with pytest.raises(FoldbenchError, match="can't be matched"):
        make_tiny_library().without(other)
    assert make_tiny_library().without(other, by="sequence").ids == tuple(LABELS)[1:]


def test_an_ecod_domain_without_a_family_is_one_of_its_own():
    library = Library("x", "abcd", ["1.1.1.0", "1.1.1.0", "1.1.1", "1.1.1.7"], scheme="ecod")
    assert len(library.split(by="family", test=0.25)[1]) == 1
    assert library.without(Library("y", "ef", ["1.1.1.0", "1.1.1.7"], scheme="ecod"), by="family").ids == tuple("abc")


@pytest.mark.parametrize(
    ("action", "message"),
    [
        (lambda: make_tiny_library().split(test=20), "between 0 and 1"),
        (lambda: make_tiny_library().split(test="0.2"), "between 0 and 1"),
        (lambda: make_tiny_library().split(test=0.01), "without a whole superfamily"),
        (lambda: make_tiny_library().split(test=0.99), "without a whole superfamily"),
        (lambda: make_tiny_library().split(seed=None), "must be an integer"),
        (lambda: make_tiny_library().split(by="class"), "unknown level"),
        (lambda: make_tiny_library(sequences=["A"] * 6).split(), "joins all"),
        (lambda: make_tiny_library(queries=["a1"]).split(), "none of the queries"),
        (lambda: Library("x", "ab", ["globin", "tim"]).split(), 'by="fold"'),
        (lambda: make_tiny_library().without(make_tiny_library()), "none would be left"),
    ],
)
def test_bad_input(action, message):
    with pytest.raises(FoldbenchError, match=message):
        action()
