"""TM-align through tmtools, on the PDB files of the library's extra `structure`."""

from functools import cache

import numpy as np
from tmtools import tm_align

import pytest_foldbench as foldbench


@cache
def read_alpha_carbons(path):
    """Return the first model's coordinates, shape (residues, 3), with the first of any alternate locations."""
    lines = path.read_text().partition("ENDMDL")[0].splitlines()
    atoms = [line for line in lines if line.startswith("ATOM") and line[12:17] in (" CA  ", " CA A")]
    return np.array([[float(line[start : start + 8]) for start in (30, 38, 46)] for line in atoms])


def compute_tm_score(query, target):
    one, other = read_alpha_carbons(query.extras["structure"]), read_alpha_carbons(target.extras["structure"])
    # The alignment goes by coordinates alone, so any sequences of the right lengths will do.
    alignment = tm_align(one, other, "A" * len(one), "A" * len(other))
    return (alignment.tm_norm_chain1 + alignment.tm_norm_chain2) / 2


# No update can move a limit. On this sample, length alone reaches 3.6.
@foldbench.method(limits={"adjusted_rank": 2})
def tmalign():
    return foldbench.pairwise(compute_tm_score, symmetric=True)
