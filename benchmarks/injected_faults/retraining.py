"""The false alarm rate of five repeats, and their detection rate for a loss of three SD, on retrained models."""

from typing import NamedTuple

import numpy as np

import pytest_foldbench as foldbench
from pytest_foldbench.core.metrics import BUILT_IN_METRICS
from pytest_foldbench.gate.assessment import assess_result

from .models import Network, compute_cosines

_LOSS_SIGNS = {"adjusted_rank": 1, "top_hits": -1, "sensitivity": -1}


class Rates(NamedTuple):
    false_alarm_rate: float
    detection_rate: float
    # In SDs between seeds, of the metric that lost most.
    loss: float


def simulate_retraining(library, random, model_count, draw_count):
    """Each draw takes five of `model_count` trained models for the baseline, and five others for the new run."""
    network = Network(library)
    trained = [network.train_model(seed) for seed in random.integers(2**32, size=model_count)]
    noise = random.standard_normal(network.inputs.shape, "f4")

    def evaluate_models(size):
        scores = (compute_cosines(model(network.inputs + size * noise)) for model in trained)
        return [foldbench.evaluate(foldbench.matrix(matrix, lower_is_better=False), library) for matrix in scores]

    def compute_loss(results):
        old, new = map(foldbench.Result.from_repeats, (intact, results))
        return max(
            sign * (new.metrics[name] - old.metrics[name]) / old.get_sd(name) for name, sign in _LOSS_SIGNS.items()
        )

    def compute_failure_rate(results):
        failures = 0
        for _ in range(draw_count):
            indices = random.choice(model_count, 10, replace=False)
            baseline = foldbench.Result.from_repeats([intact[number] for number in indices[:5]])
            result = foldbench.Result.from_repeats([results[n] for n in indices[5:]])
            failures += bool(assess_result(baseline, result, BUILT_IN_METRICS).findings)
        return failures / draw_count

    # The loss comes from one error in the inputs, which all models share. It grows about as the square of its size.
    intact, size = evaluate_models(0), 0.2
    for _ in range(8):
        loss = compute_loss(degraded := evaluate_models(size))
        if 2.9 <= loss <= 3:
            break
        size *= np.sqrt(2.95 / max(loss, 0.5))
    return Rates(compute_failure_rate(intact), compute_failure_rate(degraded), loss)
