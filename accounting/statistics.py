"""Tests of noise, sampling and attack scores. A `level` is the chance of a false alarm.

The noise tests take standardised noise: independent standard normal values if all is well.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike
from scipy import fft, special

ROUNDING = 0.02
"""The slack that scales and correlations get, since the values are differences of floating-point numbers."""


def rate_upper_limit(events: ArrayLike, trials: ArrayLike, level: float) -> np.ndarray:
    """Clopper and Pearson's limit: the true rate exceeds it with probability at most `level`."""
    events, trials = np.asarray(events, dtype=np.float64), np.asarray(trials, dtype=np.float64)
    return np.where(events >= trials, 1.0, special.betaincinv(events + 1, np.maximum(trials - events, 1), 1 - level))


def epsilon_from_errors(false_positives: ArrayLike, false_negatives: ArrayLike, delta: float) -> np.ndarray:
    """The least ε that allows an attack with these error rates, which must be above 0."""
    positives, negatives = np.asarray(false_positives), np.asarray(false_negatives)
    ratio = np.maximum((1 - delta - negatives) / positives, (1 - delta - positives) / negatives)
    return np.log(np.maximum(ratio, 1))


@dataclass(frozen=True)
class Trials:
    """An attack's scores, in which larger means "member". It says "member" above a threshold."""

    members: np.ndarray
    others: np.ndarray

    def held_out(self, generator: np.random.Generator) -> tuple["Trials", "Trials"]:
        """A random quarter to make choices on, and the rest to test them on."""
        members, others = generator.permutation(self.members), generator.permutation(self.others)
        inside, outside = len(members) // 4, len(others) // 4
        return Trials(members[:inside], others[:outside]), Trials(members[inside:], others[outside:])

    def thresholds(self) -> np.ndarray:
        """Some worth trying: along both tails, and halfway between the two groups."""
        members, others = np.sort(self.members), np.sort(self.others)
        halfway = [members[0] / 2 + others[-1] / 2, members[len(members) // 2] / 2 + others[len(others) // 2] / 2]
        tails = [
            scores[np.geomspace(min(2, len(scores)), len(scores) / 2, 30).astype(int).clip(max=len(scores) - 1)]
            for scores in (others[::-1], np.nextafter(members, -np.inf))
        ]
        return np.concatenate([halfway, *tails])

    def errors(self, thresholds: ArrayLike) -> tuple[np.ndarray, np.ndarray]:
        """The numbers of false positives and of false negatives."""
        at = np.asarray(thresholds)
        passed = np.searchsorted(np.sort(self.others), at, "right")
        return len(self.others) - passed, np.searchsorted(np.sort(self.members), at, "right")

    def error_limits(self, thresholds: ArrayLike, level: float) -> tuple[np.ndarray, np.ndarray]:
        """Upper limits on the false-positive and the false-negative rate, each at half the level."""
        positives, negatives = self.errors(thresholds)
        return (
            rate_upper_limit(positives, len(self.others), level / 2),
            rate_upper_limit(negatives, len(self.members), level / 2),
        )


def held_out_epsilon(choose: Trials, test: Trials, delta: float, level: float) -> float:
    """A lower bound on ε that assumes only independent trials."""
    thresholds = choose.thresholds()
    best = thresholds[np.argmax(epsilon_from_errors(*choose.error_limits(thresholds, level), delta))]
    return float(epsilon_from_errors(*test.error_limits(best, level), delta))


def deviation_limits(squares: ArrayLike, count: ArrayLike, level: float) -> tuple[np.ndarray, np.ndarray]:
    """A lower and an upper limit on a normal deviation, each at `level`, from a sum of `count` squares."""
    squares, half = np.asarray(squares, dtype=np.float64), np.asarray(count) / 2
    most, least = 2 * special.gammainccinv(half, level), 2 * special.gammaincinv(half, level)
    return np.sqrt(squares / most), np.sqrt(squares / least)


def correlation_limit(products: ArrayLike, level: float) -> np.ndarray:
    """What the size of a mean of this many products of noise stays under (Laurent and Massart, 2000, lemma 1).

    It also holds when each value is in two products, as in an autocorrelation.
    """
    exponent = math.log(2 / level) / np.asarray(products, dtype=np.float64)
    return np.sqrt(2 * exponent) + 2 * exponent + ROUNDING


def correlated_rows(noise: np.ndarray, level: float) -> tuple[int, int, float] | None:
    """The two rows that are most alike and their correlation, if chance does not explain it."""
    count, size = noise.shape
    if count < 2:
        return None
    rows = noise / np.maximum(np.linalg.norm(noise, axis=1, keepdims=True), np.finfo(noise.dtype).tiny)
    correlations = np.triu(rows @ rows.T, 1)
    first, second = np.unravel_index(np.argmax(np.abs(correlations)), correlations.shape)
    found, pairs = float(correlations[first, second]), count * (count - 1) / 2
    # The squared cosine of independent normal vectors is Beta(½, (size − 1)/2).
    limit = math.sqrt(1 - special.betaincinv((size - 1) / 2, 0.5, level / pairs)) + ROUNDING if size > 1 else 1.0
    return (int(first), int(second), found) if abs(found) > limit else None


def repeated_within_rows(noise: np.ndarray, level: float) -> tuple[int, float] | None:
    """A distance at which the values of a row are correlated, as when two tensors share noise, and by how much."""
    count, size = noise.shape
    if size < 2:
        return None
    length = fft.next_fast_len(2 * size, real=True)
    power = sum(np.abs(fft.rfft(row.astype(np.float64), length)) ** 2 for row in noise)
    products = count * (size - np.arange(1, size))
    correlations = fft.irfft(power, length)[1:size] / products
    excess = np.abs(correlations) / correlation_limit(products, level / size)
    lag = int(np.argmax(excess))
    return (lag + 1, float(correlations[lag])) if excess[lag] > 1 else None


def distance_from_normal(noise: np.ndarray, level: float) -> float | None:
    """Kolmogorov's distance, if chance does not explain it (Dvoretzky, Kiefer and Wolfowitz)."""
    ordered = np.sort(noise.ravel())
    distance = float(np.abs(special.ndtr(ordered) - (np.arange(len(ordered)) + 0.5) / len(ordered)).max())
    return distance if distance > math.sqrt(math.log(2 / level) / (2 * len(ordered))) + ROUNDING / 4 else None


def binomial_spread(groups: Sequence[tuple[np.ndarray, int, float]], level: float) -> float | None:
    """For groups of (independent counts, trials, rate): their variance over the binomial's, if it is not 1.

    Chernoff's bound on the exact distribution decides, so that it holds for rare events too.
    """
    tilts = np.geomspace(1e-4, 30, 40) * np.array([[-1], [1]])
    log_bound, total, count = np.zeros(tilts.size), 0.0, 0
    for counts, trials, rate in groups:
        variance, possible = trials * rate * (1 - rate), np.arange(trials + 1.0)
        if variance == 0:
            continue
        logs = special.xlogy(possible, rate) + special.xlog1py(trials - possible, -rate)
        logs += special.gammaln(trials + 1) - special.gammaln(possible + 1) - special.gammaln(trials - possible + 1)
        likely = logs > -60
        squares = (possible[likely] - trials * rate) ** 2 / variance
        log_bound += len(counts) * special.logsumexp(logs[likely] + tilts.reshape(-1, 1) * squares, axis=1)
        total, count = total + float(((counts - trials * rate) ** 2).sum()) / variance, count + len(counts)
    return total / count if count and np.min(log_bound - tilts.ravel() * total) < math.log(level / 2) else None
