"""ε from both sides for a series of releases, each given as the pair of its outputs' laws on two neighbours.

A release's outputs are binned by privacy loss. Splitting each bin between its edges gives a pair that dominates it
(Doroshenko et al., 2022), and so an upper bound. Adding up the bins' numbers is an attack, whose exact error rates give
a lower bound. dp-accounting's optimistic figure rounds every step's loss down instead, and so decays with the steps.
"""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property, reduce
from typing import NamedTuple, Protocol

import numpy as np
from scipy import fft, special

MOST_STEPS = 10**7
_TAIL = 1e-17
_MOST_BINS = 30_000


class Bins(NamedTuple):
    """ln P and ln Q of the bins between edges, and of the two beyond them. Edge j lies at a loss of j × interval."""

    first_edge: int
    log_p: np.ndarray
    log_q: np.ndarray


class Pair(Protocol):
    """The laws P and Q of one release. The privacy loss of an output is ln(P/Q)."""

    def finest_interval(self, steps: int) -> tuple[float, float]:
        """The width of a bin that is accurate, and the narrowest that is affordable."""

    def binned(self, interval: float) -> Bins: ...


def intervals(loss: np.ndarray, log_p: np.ndarray, steps: int, bins_in_a_deviation: int) -> tuple[float, float]:
    """`Pair.finest_interval` for these losses and their chances."""
    weights = special.softmax(log_p)
    deviation = math.sqrt(weights @ (loss - weights @ loss) ** 2)
    affordable = max(1e-12, np.ptp(loss) / _MOST_BINS, deviation * math.sqrt(steps) / _MOST_BINS)
    return deviation / bins_in_a_deviation, affordable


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
        reach = []
        for side in (-1, 1):
            terms = logs + side * orders * offsets
            largest = terms.max(1)
            moments = largest + np.log(np.exp(terms - largest[:, None]).sum(1))  # a third of logsumexp's time
            reach.append(np.min((times * moments - math.log(_TAIL)) / orders[:, 0]))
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


class Composition:
    """The privacy of releases that are repeated `steps[i]` times each, at most MOST_STEPS in all.

    Each direction, such as adding a row or removing it, has one pair for each release. The worst direction counts.
    `coarseness` widens the bins, which is quicker and loosens both bounds.
    """

    def __init__(self, directions: Iterable[Sequence[Pair]], steps: Sequence[int], coarseness: float = 1) -> None:
        self._steps = steps
        self._rounding = rounding_error(sum(steps))
        self._directions = []
        for pairs in directions:
            widths = (pair.finest_interval(times) for pair, times in zip(pairs, steps, strict=True))
            accurate, affordable = zip(*widths, strict=True)
            interval = coarseness * max(min(accurate), *affordable)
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
        for interval, masses, beyond in self._dominating:
            if beyond >= delta:
                return math.inf
            caught = masses.tails() + beyond - delta
            figures = np.log(caught[caught > 0]) - masses.log_tilted_tails(interval)[caught > 0]
            worst = max(worst, np.max(figures, initial=0.0))
        return float(worst)

    def upper_deltas(self, epsilons: np.ndarray) -> np.ndarray:
        """The true δ at each ε is at most this."""
        worst = np.zeros_like(epsilons)
        for interval, masses, beyond in self._dominating:
            above = np.searchsorted(masses.numbers * interval, epsilons, "right")
            caught, log_false = np.r_[masses.tails(), 0], np.r_[masses.log_tilted_tails(interval), -np.inf]
            worst = np.maximum(worst, (caught[above] - np.exp(epsilons + log_false[above])).clip(0) + beyond)
        return worst.clip(max=1)

    def most_caught(self, false_positive_rate: float) -> float:
        """The highest true-positive rate that any attack has at this false-positive rate."""
        rates = []
        for interval, masses, beyond in self._dominating:
            false = np.r_[0, np.exp(masses.log_tilted_tails(interval).clip(max=0))[::-1]]
            rates.append(np.interp(false_positive_rate, false, np.r_[0, masses.tails()[::-1]]) + beyond)
        return float(min(1.0, max(rates)))

    @cached_property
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
