"""Two embeddings, and a small network that is really trained, in numpy alone."""

import numpy as np

import pytest_foldbench as foldbench

_RESIDUES = "ACDEFGHIKLMNPQRSTVWY"
_THREE_STATES = str.maketrans("HGIEBTSL", "HHHEECCC")
_GAPS = (1, 3, 6, 12, 24)


def embed_composition(library):
    """The square root of each residue's frequency, less its mean over the library."""
    roots = np.sqrt([[d.sequence.count(residue) / len(d.sequence) for residue in _RESIDUES] for d in library])
    return (roots - roots.mean(axis=0)).astype("f4")


def embed_structure(library):
    """How often two states of secondary structure stand at each of several distances, and the length."""
    rows = []
    for domain in library:
        states = np.array(list(map("HEC".index, domain.extras["secondary_structure"].translate(_THREE_STATES))))
        pairs = [np.bincount(3 * states[:-gap] + states[gap:], minlength=9) / len(states) for gap in _GAPS]
        rows.append([*np.sqrt(pairs).ravel(), np.log(len(states))])
    return (rows - np.mean(rows, axis=0)).astype("f4")


def compute_cosines(vectors):
    units = (vectors / np.linalg.norm(vectors.astype("f4"), axis=1, keepdims=True)).astype("f4")
    return units @ units.T


class Network:
    """One hidden layer, trained to classify the folds of another library. That layer is the embedding."""

    def __init__(self, library):
        training_library = foldbench.Library.load("scope1500" if library.name == "scope-deep" else "scope-deep")
        unseen = ~np.isin(training_library.ids, library.ids)
        self.inputs, self.examples = _compute_features(library), _compute_features(training_library)[unseen]
        self.labels = np.unique(training_library.folds[unseen], return_inverse=True)[1]

    def train_model(self, seed, steps=300, width=64, batch_size=64, learning_rate=0.5):
        """Return a function from inputs to embeddings. `seed` draws the initial weights and the batches."""
        random = np.random.default_rng(seed)
        first = random.standard_normal((self.examples.shape[1], width), "f4") * 0.05
        second = random.standard_normal((width, self.labels.max() + 1), "f4") * 0.05
        for batch_indices in random.integers(len(self.labels), size=(steps, batch_size)):
            hidden = np.tanh(self.examples[batch_indices] @ first)
            odds = np.exp(hidden @ second)
            errors = odds / odds.sum(axis=1, keepdims=True)
            errors[np.arange(batch_size), self.labels[batch_indices]] -= 1
            first -= learning_rate / batch_size * self.examples[batch_indices].T @ (errors @ second.T * (1 - hidden**2))
            second -= learning_rate / batch_size * hidden.T @ errors
        return lambda inputs: np.tanh(inputs @ first)


def _compute_features(library):
    features = np.hstack([embed_composition(library), embed_structure(library)])
    return features / features.std(axis=0)
