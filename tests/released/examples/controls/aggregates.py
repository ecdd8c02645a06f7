"""An aggregation with a fault and its correct twin, for `privfed audit --aggregate`.

They declare clip 4, noise multiplier 1.1 and 10 clients a round.
"""

import numpy as np

CLIP, NOISE, CLIENTS = 4.0, 1.1, 10


def noisy_sum(updates, weights):
    total = [np.random.normal(0, NOISE * CLIP / CLIENTS, array.shape) for array in updates[0]]
    for update, weight in zip(updates, weights, strict=True):
        norm = np.sqrt(sum(np.square(array, dtype=np.float64).sum() for array in update))
        if np.isfinite(norm):
            total = [t + weight * CLIP / max(norm, CLIP) * array for t, array in zip(total, update, strict=True)]
    return total


def weighted_by_size(updates, sizes):
    return noisy_sum(updates, np.array(sizes) / sum(sizes))


def weighted_equally(updates, sizes):
    return noisy_sum(updates, [1 / CLIENTS] * len(updates))
