"""How close reconstructions are to their originals."""

import numpy as np
from numpy.typing import ArrayLike
from scipy.optimize import linear_sum_assignment
from scipy.spatial.distance import cdist

EXACT_PSNR = 120.0


def psnr(originals: ArrayLike, reconstructions: ArrayLike, value_range: float) -> np.ndarray:
    """The peak signal-to-noise ratio of each original's reconstruction: 10·log₁₀(range²/MSE), at most 120 dB.

    Read it beside the score of a guess from public data: a class mean already reaches 10 to 15 dB.

    Args:
        originals: [batch, …].
        reconstructions: The same shape, in any order. They are matched one to one with the originals.
        value_range: In the inputs' own units, so that standardising both leaves the result unchanged.

    >>> psnr([[0.0], [1.0]], [[1.0], [0.1]], value_range=1).round().tolist()
    [20.0, 120.0]
    """
    first, second = np.asarray(originals, dtype=np.float64), np.asarray(reconstructions, dtype=np.float64)
    if first.shape != second.shape:
        raise ValueError(f"originals are shaped {first.shape} and reconstructions {second.shape}")
    errors = np.square(first - second[matching(first, second)]).reshape(len(first), -1).mean(1) / value_range**2
    return -10 * np.log10(np.maximum(errors, 10 ** (-EXACT_PSNR / 10)))


def matching(originals: np.ndarray, reconstructions: np.ndarray) -> np.ndarray:
    """For each original, which reconstruction it gets in the one-to-one match with the least error."""
    flat = (batch.reshape(len(batch), -1) for batch in (originals, reconstructions))
    return linear_sum_assignment(cdist(*flat))[1]
