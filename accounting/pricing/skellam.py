"""Rényi DP of Skellam noise on whole numbers (Agarwal, Kairouz and Liu, 2021, corollary 3.6)."""

import numpy as np


def skellam_rdp(orders: np.ndarray, variance: float, l2: float, l1: float) -> np.ndarray:
    """An upper bound on one release's RDP, in either direction.

    The theorem is for whole orders. RDP never falls with the order, so any other takes the next whole one's.

    Args:
        orders: Each above 1.
        variance: That of the noise on one value.
        l2: The most by which neighbours' sums differ, in the L2 norm.
        l1: The same, in the L1 norm.

    >>> round(float(skellam_rdp(np.array([8]), variance=25, l2=3, l1=3)[0]), 4)
    1.5012
    """
    if variance < 1e-100:
        return np.full(len(orders), np.inf)
    whole, variance = np.ceil(orders), min(variance, 1e100)
    excess = np.minimum(((2 * whole - 1) * l2**2 + 6 * l1) / (4 * variance**2), 3 * l1 / (2 * variance))
    return whole * l2**2 / (2 * variance) + excess
