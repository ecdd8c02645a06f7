"""The exact privacy profile of Gaussian releases without sampling (μ-Gaussian DP)."""

import math
from collections.abc import Callable

from scipy import special


def gaussian_delta(mu: float, epsilon: float) -> float:
    """δ(ε) = Φ(μ/2 − ε/μ) − e^ε·Φ(−μ/2 − ε/μ)."""
    if mu <= 0:
        return 0.0
    first = float(special.log_ndtr(mu / 2 - epsilon / mu))
    second = epsilon + float(special.log_ndtr(-mu / 2 - epsilon / mu))
    return -math.exp(first) * math.expm1(min(0.0, second - first)) if first > -math.inf else 0.0


def gaussian_epsilon(mu: float, delta: float) -> float:
    """The smallest ε at which μ-Gaussian DP has at most this δ."""
    if gaussian_delta(mu, 0.0) <= delta:
        return 0.0
    # Here the first term of δ(ε) alone is δ. At a huge μ it is the answer, and the second term is rounding noise.
    enough = mu * (mu / 2 - float(special.ndtri(delta)))
    if mu > 1e6:
        return enough
    return _first_true(lambda epsilon: gaussian_delta(mu, epsilon) <= delta, enough)


def gaussian_mu(epsilon: float, delta: float) -> float:
    """The μ whose profile passes through (ε, δ)."""
    return _first_true(lambda mu: gaussian_delta(mu, epsilon) >= delta, 20 + 2 * math.sqrt(epsilon))


def _first_true(holds: Callable[[float], bool], high: float) -> float:
    low = 0.0
    for _ in range(100):
        middle = (low + high) / 2
        low, high = (low, middle) if holds(middle) else (middle, high)
    return high
