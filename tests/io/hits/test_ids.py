import pytest

import pytest_foldbench as foldbench
from pytest_foldbench.io.ids import IdResolver

POSITIONS = {"d1dy9.1": 0, "d1o7d.1": 1, "d1o7d.2": 2, "d1ldja1": 3}


def evaluate_two_chains(domain):
    """The domain's second chain beats the wrong target, and its first doesn't."""
    library = foldbench.Library("toy", [domain, "q", "x"], ["a.1.1.1", "a.1.1.1", "b.1.1.1"], queries=["q"])
    rows = [("q", f"{domain}_A", 1), ("q", f"{domain}_B", 9), ("q", "x", 5)]
    return foldbench.evaluate(foldbench.hits(rows, lower_is_better=False), library)


def test_multi_chain_domain_gets_its_best_chain():
    assert evaluate_two_chains("d1o7d.1").metrics["top_hits"] == 1


def test_two_chains_of_a_single_chain_domain_are_rejected():
    with pytest.raises(foldbench.FoldbenchError, match="can't be one domain"):
        evaluate_two_chains("d1o7da1")


@pytest.mark.parametrize(
    ("written", "expected"),
    [
        ("d1dy9_A", "d1dy9.1"),
        ("d1dy9", "d1dy9.1"),
        ("d1dy9_1", "d1dy9.1"),
        ("g1dy9_1", "d1dy9.1"),
        ("d1dy9_2", None),
        ("d1o7d_2", "d1o7d.2"),
        ("d1o7d_2 b_30_5_6 (C:,D:)", "d1o7d.2"),
        ("d1ldja1_a_4_5_34", "d1ldja1"),
        ("pdb/d1ldja1:A", "d1ldja1"),
        ("/data/pdb/d1ldja1", "d1ldja1"),
        ("pdb/d1dy9.1:A", "d1dy9.1"),
    ],
)
def test_ids_that_programs_rewrite(written, expected):
    assert IdResolver(POSITIONS).find_position(written) == POSITIONS.get(expected)


def test_ambiguous_id_names_the_fix():
    with pytest.raises(foldbench.FoldbenchError, match=r"'d1o7d_A' could be 'd1o7d.1', 'd1o7d.2'.*add \.pdb"):
        IdResolver(POSITIONS).find_position("d1o7d_A")
