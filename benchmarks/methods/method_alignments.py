"""Local alignment of sequences, of secondary structure, and the two together."""

import numpy as np
import parasail
import pytest

import pytest_foldbench as foldbench


def align_all_pairs(strings, matrix, gap_open, gap_extend):
    """Return the symmetric Smith-Waterman scores, of shape (strings, strings)."""
    scores = np.zeros((len(strings), len(strings)), int)
    for row, query in enumerate(strings):
        profile = parasail.profile_create_16(query, matrix)
        alignments = (parasail.sw_striped_profile_16(profile, target, gap_open, gap_extend) for target in strings[row:])
        scores[row, row:] = scores[row:, row] = [alignment.score for alignment in alignments]
    return scores


@pytest.fixture(scope="session")
def sequence_scores(foldbench_library):
    return align_all_pairs([domain.sequence for domain in foldbench_library], parasail.blosum62, 11, 1)


@pytest.fixture(scope="session")
def structure_scores(foldbench_library):
    """DSSP's eight states as helix, strand and coil. A score is divided by what the longer string could get."""
    three_states = str.maketrans("HGIEBTSL", "HHHEECCC")
    strings = [domain.extras["secondary_structure"].translate(three_states) for domain in foldbench_library]
    matrix = parasail.matrix_create("HEC", 0, 0)
    for cell, score in np.ndenumerate([[2, -6, -2], [-6, 4, -2], [-2, -2, 2]]):
        matrix.set_value(*cell, int(score))
    scores = align_all_pairs(strings, matrix, 4, 1)
    return scores / np.maximum.outer(scores.diagonal(), scores.diagonal())


@foldbench.method
def smith_waterman(sequence_scores):
    return foldbench.matrix(sequence_scores)


@foldbench.method
def ss_alignment(structure_scores):
    return foldbench.matrix(structure_scores)


@foldbench.method
def combined(sequence_scores, structure_scores):
    return foldbench.matrix(structure_scores + 0.2 * np.log1p(sequence_scores))
