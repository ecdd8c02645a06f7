"""The server's matching of clients' prompts into a parallel (merged) and an orthogonal (distinct) set."""

from collections.abc import Iterable

import numpy as np
from scipy.optimize import linear_sum_assignment
from scipy.spatial.distance import cdist


def aligned(uploads: Iterable[np.ndarray], distance: float) -> tuple[np.ndarray, np.ndarray]:
    """Rows are [prompt, count, label]. Return the pool, and for each of its rows whether it is parallel.

    For each label, the Hungarian assignment pairs the pool with the next client. Pairs closer than `distance` merge
    into their mean by counts, and the rest are appended.
    """
    pools: dict[float, np.ndarray] = {}
    for upload in uploads:
        for label in np.unique(upload[:, -1]):
            rows = np.unique(np.c_[upload, np.zeros(len(upload))][upload[:, -1] == label], axis=0)
            pool = pools.get(label, rows[:0])
            gaps = np.nan_to_num(cdist(pool[:, :-3], rows[:, :-3]), nan=np.inf)
            old, new = linear_sum_assignment(np.minimum(gaps, distance))
            old, new = (side[gaps[old, new] < distance] for side in (old, new))
            counts = pool[old, -3:-2] + rows[new, -3:-2]
            pool[old, :-3] += rows[new, -3:-2] / counts * (rows[new, :-3] - pool[old, :-3])
            pool[old, -3:-2], pool[old, -1] = counts, 1
            pools[label] = np.concatenate([pool, np.delete(rows, new, axis=0)])
    joined = np.concatenate([pools[label] for label in sorted(pools)]) if pools else np.empty((0, 3))
    return joined[:, :-1], joined[:, -1] > 0
