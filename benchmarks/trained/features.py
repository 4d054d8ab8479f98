"""Hand-made features that replace a frozen model, so that the examples train in seconds."""

import numpy as np


def compute_features(domains):
    """Return shape (domains, 39): residue composition, secondary structure composition of each third, log length."""
    return np.array([_describe_domain(d.sequence, d.extras["secondary_structure"]) for d in domains], "float32")


def _describe_domain(sequence, structure):
    thirds = [structure[index * len(structure) // 3 : (index + 1) * len(structure) // 3] for index in range(3)]
    structure_features = [value for third in thirds for value in _compute_root_frequencies(third, "HEGTSL")]
    return [*_compute_root_frequencies(sequence, "ACDEFGHIKLMNPQRSTVWY"), *structure_features, np.log(len(sequence))]


def _compute_root_frequencies(text, letters):
    return [(text.count(letter) / max(1, len(text))) ** 0.5 for letter in letters]
