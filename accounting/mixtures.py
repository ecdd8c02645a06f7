"""ε from both sides, for sampled Gaussian releases with any neighbours and several rows for one person.

The worst case of one release is a pair of Gaussian mixtures (Ganesh, 2024; Schuchardt et al., 2024). Its outputs
are binned by privacy loss. Splitting each bin between its edges gives a pair that dominates it (Doroshenko et al.,
2022), and so an upper bound. Adding up the bins' numbers is an attack, whose exact error rates give a lower bound.
dp-accounting's optimistic figure rounds every step's loss down instead, and so decays with the number of steps.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import reduce

import numpy as np
from scipy import fft, special

from accounting.plan import Event

MOST_STEPS = 10**7
LEAST_NOISE = 0.05
_REACH = 9.5
_TAIL = 1e-17
_BINS_IN_A_DEVIATION = 16
_MOST_BINS = 30_000


@dataclass(frozen=True)
class _Mixture:
    means: np.ndarray
    log_weights: np.ndarray
    deviation: float

    def log_density(self, x: np.ndarray) -> np.ndarray:
        return np.logaddexp.reduce(self.log_weights[:, None] - self._standardised(x) ** 2 / 2)

    def log_masses(self, edges: np.ndarray) -> np.ndarray:
        """Of the bins between these edges, and of the two beyond them, each from its nearer tail."""
        bounds = self._standardised(np.r_[-np.inf, edges, np.inf])
        low, high = bounds[:, :-1], bounds[:, 1:]
        inner, outer = special.log_ndtr(np.where(low > 0, [-low, -high], [high, low]))
        with np.errstate(divide="ignore"):
            shares = inner + np.log(-np.expm1(np.minimum(outer - inner, 0)))
        return np.logaddexp.reduce(self.log_weights[:, None] + shares)

    def _standardised(self, x: np.ndarray) -> np.ndarray:
        return (x - self.means[:, None]) / self.deviation


@dataclass(frozen=True)
class _Pair:
    """The loss ln(P/Q) rises with the output."""

    p: _Mixture
    q: _Mixture

    def loss(self, x: np.ndarray) -> np.ndarray:
        return self.p.log_density(x) - self.q.log_density(x)

    def outputs(self, count: int) -> np.ndarray:
        reach = _REACH * self.p.deviation
        return np.linspace(self.p.means.min() - reach, self.p.means.max() + reach, count)

    def finest_interval(self, steps: int) -> tuple[float, float]:
        """The width of a bin that is accurate, and the narrowest that is affordable."""
        x = self.outputs(4000)
        loss, weights = self.loss(x), special.softmax(self.p.log_density(x))
        deviation = math.sqrt(weights @ (loss - weights @ loss) ** 2)
        affordable = max(1e-12, (loss[-1] - loss[0]) / _MOST_BINS, deviation * math.sqrt(steps) / _MOST_BINS)
        return deviation / _BINS_IN_A_DEVIATION, affordable

    def binned(self, interval: float) -> tuple[int, np.ndarray, np.ndarray]:
        """The number of the first edge, and ln P and ln Q of each bin. Edge j lies where the loss is j × interval."""
        x = self.outputs(4000)
        loss = np.maximum.accumulate(self.loss(x))
        levels = np.arange(math.floor(loss[0] / interval), math.floor(loss[-1] / interval) + 2)
        above = np.searchsorted(loss, levels * interval).clip(1, len(x) - 1)
        low, high = x[above - 1], x[above]
        for _ in range(26):
            middle = (low + high) / 2
            passed = self.loss(middle) >= levels * interval
            low, high = np.where(passed, low, middle), np.where(passed, middle, high)
        return int(levels[0]), self.p.log_masses(low), self.q.log_masses(low)


@dataclass(frozen=True)
class _Masses:
    """A measure on the whole numbers from `first` on: e^log_scale × shares."""

    first: int
    shares: np.ndarray
    log_scale: float = 0.0

    @classmethod
    def of_logs(cls, first: int, logs: np.ndarray) -> "_Masses":
        total = float(special.logsumexp(logs))
        return cls(first, np.exp(logs - total), total)

    def repeated(self, times: int) -> "_Masses":
        """The measure of a sum of independent draws, on the window that Chernoff's bound says holds it."""
        size = len(self.shares)
        orders = np.geomspace(1 / math.sqrt(times), 3e4, 24)[:, None] / size
        offsets = np.flatnonzero(self.shares)
        logs = np.log(self.shares[offsets])
        reach = [
            np.min((times * special.logsumexp(logs + side * orders * offsets, 1) - math.log(_TAIL)) / orders[:, 0])
            for side in (-1, 1)
        ]
        low, high = max(0, math.floor(-reach[0])), min((size - 1) * times, math.ceil(reach[1]))
        length = fft.next_fast_len(max(size, high - low + 1), real=True)
        wrapped = fft.irfft(fft.rfft(self.shares, length) ** times, length)
        return _Masses(self.first * times + low, np.roll(wrapped, -low)[: high - low + 1], self.log_scale * times)

    def __mul__(self, other: "_Masses") -> "_Masses":
        size = len(self.shares) + len(other.shares) - 1
        length = fft.next_fast_len(size, real=True)
        shares = fft.irfft(fft.rfft(self.shares, length) * fft.rfft(other.shares, length), length)[:size]
        return _Masses(self.first + other.first, shares, self.log_scale + other.log_scale)

    @property
    def numbers(self) -> np.ndarray:
        return self.first + np.arange(len(self.shares), dtype=np.float64)

    def tails(self) -> np.ndarray:
        return np.cumsum(self.shares[::-1])[::-1] * math.exp(self.log_scale)

    def log_tilted_tails(self, interval: float) -> np.ndarray:
        """ln Σ mass(j)·e^(−j × interval) over each upper tail."""
        terms = np.log(np.maximum(self.shares, 1e-300)) - self.numbers * interval
        return np.logaddexp.accumulate(terms[::-1])[::-1] + self.log_scale


class Profile:
    """The privacy of these Gaussian events. Noise multipliers are relative to one row's clip norm.

    It needs a noise multiplier of at least LEAST_NOISE for each row, and at most MOST_STEPS steps.
    """

    def __init__(self, events: Sequence[Event], *, rows: int = 1, replaced: bool = False) -> None:
        self._steps = [event.steps for event in events]
        self._rounding = rounding_error(sum(self._steps))
        self._directions = []
        for pairs in zip(*(_pairs(event, rows, replaced) for event in events), strict=True):
            accurate, affordable = zip(*map(_Pair.finest_interval, pairs, self._steps), strict=True)
            interval = max(min(accurate), *affordable)
            self._directions.append((interval, [pair.binned(interval) for pair in pairs]))

    def lower_epsilon(self, delta: float) -> float:
        """The true ε is at least this."""
        best = 0.0
        for interval, events in self._directions:
            # The attack says "absent" if any output lies beyond the outer edges.
            members = self._composed([_Masses.of_logs(first, p[1:-1]) for first, p, _ in events])
            # Q's tail is far below the FFT's rounding, so it is composed after a tilt that makes it like P.
            others = self._composed(
                [_Masses.of_logs(first, q[1:-1] + (first + np.arange(len(q) - 2)) * interval) for first, _, q in events]
            )
            thresholds, ours, theirs = np.intersect1d(members.numbers, others.numbers, True, return_indices=True)
            caught = members.tails()[ours] - self._rounding - delta
            log_rounding = math.log(self._rounding) + others.log_scale - thresholds * interval
            log_false = np.logaddexp(others.log_tilted_tails(interval)[theirs], log_rounding)
            best = max(best, np.max(np.log(caught[caught > 0]) - log_false[caught > 0], initial=0.0))
        return float(best)

    def upper_epsilon(self, delta: float) -> float:
        """The true ε is at most this. It is infinite where δ is lost in rounding."""
        worst = 0.0
        for interval, masses, beyond in self._dominating():
            if beyond >= delta:
                return math.inf
            caught = masses.tails() + beyond - delta
            figures = np.log(caught[caught > 0]) - masses.log_tilted_tails(interval)[caught > 0]
            worst = max(worst, np.max(figures, initial=0.0))
        return float(worst)

    def most_caught(self, false_positive_rate: float) -> float:
        """The highest true-positive rate that any attack has at this false-positive rate."""
        rates = []
        for interval, masses, beyond in self._dominating():
            false = np.r_[0, np.exp(masses.log_tilted_tails(interval).clip(max=0))[::-1]]
            rates.append(np.interp(false_positive_rate, false, np.r_[0, masses.tails()[::-1]]) + beyond)
        return float(min(1.0, max(rates)))

    def _dominating(self) -> list[tuple[float, _Masses, float]]:
        """For each direction: the interval, P on the edges, and the chance of an infinite loss."""
        found = []
        for interval, events in self._directions:
            steps, beyond = [], self._rounding
            for (first, log_p, log_q), times in zip(events, self._steps, strict=True):
                p = np.exp(log_p)
                at_lower_edge = np.exp(log_q[1:-1] + (first + np.arange(len(p) - 2)) * interval)
                raised = ((p[1:-1] - at_lower_edge) / -math.expm1(-interval)).clip(0, p[1:-1])
                steps.append(_Masses(first, np.r_[p[1:-1] - raised, 0] + np.r_[0, raised]))
                beyond += times * (p[0] + p[-1])
            found.append((interval, self._composed(steps), beyond))
        return found

    def _composed(self, steps: list[_Masses]) -> _Masses:
        return reduce(_Masses.__mul__, (step.repeated(times) for step, times in zip(steps, self._steps, strict=True)))


def rounding_error(steps: int) -> float:
    """What the FFT may add to or take from a probability. Both bounds allow for it."""
    return 1e-14 + 2e-16 * steps


def _pairs(event: Event, rows: int, replaced: bool) -> list[_Pair]:
    """Removing and adding the rows differ, and each is composed by itself. Replacing them is symmetric."""
    rate, sampled = event.sample_rate, np.arange(rows + 1.0)
    choices = special.gammaln(rows + 1) - special.gammaln(sampled + 1) - special.gammaln(rows - sampled + 1)
    logs = choices + special.xlogy(sampled, rate) + special.xlog1py(rows - sampled, -rate)
    likely = logs > -70
    likely[np.argmax(logs) : np.argmax(logs) + 2] = True
    present, opposite = (_Mixture(side * sampled[likely], logs[likely], event.noise_multiplier) for side in (1, -1))
    absent = _Mixture(np.zeros(1), np.zeros(1), event.noise_multiplier)
    return [_Pair(present, opposite)] if replaced else [_Pair(present, absent), _Pair(absent, opposite)]
