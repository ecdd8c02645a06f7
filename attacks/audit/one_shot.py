"""The one-shot estimate of ε from canary clients (Andrew et al., 2024)."""

import math

import numpy as np
from scipy import optimize, special

from accounting.pricing.gaussian import gaussian_epsilon
from accounting.validation import check_count, check_delta, check_positive

_NORMAL_FROM = 1000
_REACH, _POINTS, _LARGEST = 12, 200_001, 700.0


def one_shot_estimate(mean: float, dimension: int, deviation: float | None = None, delta: float = 1e-5) -> float:
    """An estimate of ε from canary clients in one training run (Andrew et al., 2024). It can refute nothing.

    It compares an unseen canary's cosine with the model's change, and N(mean, deviation²) for those that took part.

    Args:
        mean: The mean cosine of the canaries that took part.
        dimension: The number of the model's weights.
        deviation: That of their cosines. It is 1/√dimension by default, since a fitted one biases ε upwards.
        delta: The δ at which ε is given.
    """
    unseen, delta = 1 / math.sqrt(check_count("dimension", dimension, least=4)), check_delta(delta)
    if deviation is None and dimension >= _NORMAL_FROM:
        return gaussian_epsilon(mean / unseen, delta)
    deviation = unseen if deviation is None else check_positive("deviation", deviation)
    reach = _REACH * max(unseen, deviation)
    cosines = np.linspace(min(0, mean) - reach, max(0, mean) + reach, _POINTS)
    if dimension >= _NORMAL_FROM:
        log_null = -((cosines / unseen) ** 2) / 2
    else:
        log_null = special.xlog1py((dimension - 3) / 2, -np.minimum(cosines**2, 1))
    null, seen = special.softmax(log_null), special.softmax(-(((cosines - mean) / deviation) ** 2) / 2)

    def excess(epsilon: float) -> float:
        return max(np.maximum(p - math.exp(epsilon) * q, 0).sum() for p, q in ((null, seen), (seen, null))) - delta

    if excess(0) <= 0:
        return 0.0
    return math.inf if excess(_LARGEST) > 0 else float(optimize.brentq(excess, 0, _LARGEST, xtol=1e-8))
