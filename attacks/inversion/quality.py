"""How close reconstructions are to their originals."""

import numpy as np
from numpy.typing import ArrayLike
from scipy.optimize import linear_sum_assignment
from scipy.spatial.distance import cdist

EXACT_PSNR = 120.0


def psnr(originals: ArrayLike, reconstructions: ArrayLike, value_range: float) -> np.ndarray:
    """10·log₁₀(range²/MSE) for each original of a batch, against its best one-to-one match, at most 120 dB.

    `value_range` is in the inputs' own units, so standardising both leaves the result unchanged. Read it beside
    the score of a guess from public data: a class mean already reaches 10 to 15 dB.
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
