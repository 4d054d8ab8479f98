"""Local alignment of Foldseek's 3Di strings, which reach the method as an extra of the library."""

from pathlib import Path

import pyopal
from scoring_matrices import ScoringMatrix

import pytest_foldbench as foldbench

MATRIX = Path(__file__).parent / "../../../shared/data/mat3di.out"


# No update can move a limit. On this sample, length alone reaches about 140.
@foldbench.method(limits={"adjusted_rank": 100})
def three_di(foldbench_library):
    with open(MATRIX) as file:
        aligner = pyopal.Aligner(ScoringMatrix.from_file(file), gap_open=10, gap_extend=1)
    # Extras keep their letter case, and this file marks some residues by it.
    strings = [domain.extras["three_di"].upper() for domain in foldbench_library.targets]
    database = pyopal.Database(strings, alphabet=aligner.alphabet)

    def score_targets(query, targets):
        hits = aligner.align(query.extras["three_di"].upper(), database, algorithm="sw")
        # Long targets score high by chance alone.
        return [hit.score / len(string) ** 0.5 for hit, string in zip(hits, strings, strict=True)]

    return foldbench.per_query(score_targets)
