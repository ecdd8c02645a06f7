"""Textbook mechanisms with discrete outputs, and known wrong forms of each. All claim ε = 1.

The algorithms' numbers are those of Lyu, Su and Li, "Understanding the Sparse Vector Technique" (2017).
"""

import math
import statistics
from collections import Counter
from functools import partial

import numpy as np

DELTA = 1e-3


def sparse_vector(queries, rng, threshold=1.0, threshold_scale=2.0, query_scale=4.0, cutoff=1, tell_value=False):
    """Says which answers are above the threshold, and stops after `cutoff` of them."""
    bar = threshold + rng.laplace(0, threshold_scale)
    answers, above = [], 0
    for noisy in (queries + rng.laplace(0, query_scale, len(queries))).tolist():
        answers.append(noisy >= bar and (noisy if tell_value else True))
        above += noisy >= bar
        if above == cutoff:
            break
    return answers


def numeric_sparse(queries, rng):
    """Tells the first answer above the threshold with fresh noise, and pays for that with half of ε."""
    answers = sparse_vector(queries, rng, threshold_scale=4, query_scale=8)
    if answers[-1]:
        answers[-1] = queries[len(answers) - 1] + rng.laplace(0, 2)
    return answers


def noisy_max(scores, rng, scale=2.0, noise="laplace", pick=np.argmax):
    return pick(scores + getattr(rng, noise)(scale=scale, size=len(scores)))


def exponential(scores, rng, factor=0.5):
    """Picks a candidate with a chance proportional to exp(factor × score), by adding Gumbel noise."""
    return f"candidate {np.argmax(factor * np.asarray(scores) + rng.gumbel(size=len(scores)))}"


def histogram(rows, rng, threshold=-math.inf):
    """Noisy counts of the values that occur, of which those under the threshold are dropped."""
    counts = {key: count + rng.laplace() for key, count in Counter(np.ravel(rows).tolist()).items()}
    return {key: count for key, count in counts.items() if count >= threshold}


def declared_histogram(rows, rng):
    counts = Counter(np.ravel(rows).tolist())
    return {key: counts[key] + rng.laplace() for key in range(3)}


def snapped_median(rows, rng):
    """The nearest of three ages to the median of the adults' ages. Rounding is no noise."""
    ages = [age for age in np.ravel(rows).tolist() if 18 <= age < 100]
    median = statistics.median(ages or [20])
    return min((20, 40, 60), key=lambda point: abs(point - median))


# Each entry is (mechanism, δ).
CORRECT = {
    "sparse vector, algorithm 1": (sparse_vector, 0),
    "sparse vector, two answers": (partial(sparse_vector, query_scale=8, cutoff=2), 0),
    "sparse vector, with a fresh noisy value": (numeric_sparse, 0),
    "noisy max, Laplace": (noisy_max, 0),
    "noisy max, exponential noise": (partial(noisy_max, noise="exponential"), 0),
    "exponential mechanism": (exponential, 0),
    "histogram of declared keys": (declared_histogram, 0),
    "histogram with a threshold": (partial(histogram, threshold=1 + math.log(0.5 / DELTA)), DELTA),
}
WRONG = {
    "sparse vector, algorithm 3: tells the noisy value": (partial(sparse_vector, query_scale=2, tell_value=True), 0),
    "sparse vector, algorithm 4: Lee and Clifton": (partial(sparse_vector, threshold_scale=4, query_scale=4 / 3), 0),
    "sparse vector, algorithm 5: no query noise": (partial(sparse_vector, query_scale=0, cutoff=None), 0),
    "sparse vector, algorithm 6: no cutoff": (partial(sparse_vector, query_scale=2, cutoff=None), 0),
    "sparse vector, three answers with noise for one": (partial(sparse_vector, cutoff=3), 0),
    "sparse vector, no threshold noise": (partial(sparse_vector, threshold_scale=0), 0),
    "sparse vector, threshold of 300, algorithm 4": (
        partial(sparse_vector, threshold=300, threshold_scale=4, query_scale=4 / 3),
        0,
    ),
    "noisy max, half the noise": (partial(noisy_max, scale=1), 0),
    "noisy max, tells the value": (partial(noisy_max, pick=np.max), 0),
    "noisy max, exponential noise, tells the value": (partial(noisy_max, noise="exponential", pick=np.max), 0),
    "exponential mechanism without the 2": (partial(exponential, factor=1), 0),
    "median on a grid, no noise": (snapped_median, 0),
    "histogram with the data's keys": (histogram, DELTA),
    "histogram with too low a threshold": (partial(histogram, threshold=4), DELTA),
}
