"""The best that any membership attack can do against an (ε, δ) guarantee."""

import math

import numpy as np


def tpr_ceiling(fpr: np.ndarray, epsilon: float, delta: float, distance: int = 1) -> np.ndarray:
    """min(e^ε·FPR + δ, 1 − e^−ε·(1 − δ − FPR)), applied once for each step between the two data sets.

    Under a client-level guarantee, one record more or less replaces a client: a removal and an addition, so
    `distance` is 2. Using 1 there would draw a ceiling that a sound mechanism may exceed.
    """
    tpr = np.asarray(fpr, dtype=np.float64)
    if epsilon > 700:
        return np.ones_like(tpr)
    for _ in range(distance):
        tpr = np.minimum(math.exp(epsilon) * tpr + delta, 1 - math.exp(-epsilon) * (1 - delta - tpr)).clip(0, 1)
    return tpr


def auc_ceiling(epsilon: float, delta: float, distance: int = 1) -> float:
    """The area under `tpr_ceiling`, by the midpoint rule, which errs upwards on a concave curve."""
    points = 10_000
    return float(tpr_ceiling((np.arange(points) + 0.5) / points, epsilon, delta, distance).mean())
