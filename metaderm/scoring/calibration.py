"""Temperature scaling (Guo et al., 2017)."""

import numpy as np

from metaderm.scoring.metrics import true_probability


def best_temperature(probabilities: np.ndarray, target: np.ndarray) -> float:
    """The divisor of the logits under which the true ways are likeliest, between 0.02 and 50."""
    from scipy.optimize import minimize_scalar  # slow to import, and only validation runs need it

    real = target >= 0
    gaps = np.log(probabilities[real].clip(1e-300)) - np.log(
        true_probability(probabilities, target)[real].clip(1e-300)
    )

    def loss(exponent: float) -> float:
        return float(np.logaddexp.reduce(gaps / np.exp(exponent), axis=1).mean())

    return round(float(np.exp(minimize_scalar(loss, bounds=(-np.log(50), np.log(50))).x)), 3)
