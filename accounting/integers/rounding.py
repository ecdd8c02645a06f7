"""Conditional rounding (Kairouz, Liu and Steinke, 2021): whole numbers at random, with a bound on their norm."""

import math

import numpy as np


def rounded_norm(norm: float, dimension: int) -> float:
    """Δ₂, the most that `rounded` gives for a vector of this norm. One try meets it with a chance above 39%."""
    root = math.sqrt(dimension)
    return min(norm + root, math.sqrt(norm**2 + dimension / 4 + norm + root / 2))


def rounded(vector: np.ndarray, norm: float, coins: np.random.Generator) -> np.ndarray:
    """Round each value up or down at random, and start again until the norm is at most `rounded_norm`.

    It is for one unit's vector, and not for a sum: how often a sum is rounded again would depend on all its units.

    Args:
        vector: It is clipped to `norm` first, and counts as zero if it is not finite, so the tries always end.
        norm: The clip norm, in steps of 1.
        coins: The unit's own stream.
    """
    length = math.sqrt(vector @ vector)
    if not 0 < length < math.inf:
        return np.zeros(len(vector), np.int64)
    vector = vector * (norm / length) if length > norm else vector
    most = math.floor(rounded_norm(norm, len(vector)) ** 2)
    below = np.floor(vector)
    fractions, below = vector - below, below.astype(np.int64)
    while True:
        whole = below + (coins.random(len(vector)) < fractions)
        if int(whole @ whole) <= most:
            return whole
