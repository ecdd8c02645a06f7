"""The worst case of a noisy sum on a sample: a pair of mixtures of shifted noise (Ganesh, 2024).

One dimension is the worst for Gaussian noise on vectors clipped in L2, and for Laplace noise on vectors clipped in L1.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import ArrayLike
from scipy import special

from accounting.events import Event
from accounting.pricing.composition import MOST_STEPS, Bins, Composition, intervals
from accounting.validation import InvalidValueError

__all__ = [
    "LEAST_NOISE",
    "MOST_ROWS",
    "MOST_STEPS",
    "Mixture",
    "MixturePair",
    "Profile",
    "binomial_logs",
    "least_noise",
    "log_cdf",
    "noise_reach",
    "worst_pairs",
]

LEAST_NOISE = 0.05
MOST_ROWS = 1000
_LEAST_LAPLACE_NOISE = 0.005
_OUTPUTS = 4000


def least_noise(event: Event) -> float:
    """The least noise multiplier that can be priced. One step's loss is then about 200."""
    return _LEAST_LAPLACE_NOISE if event.laplace else LEAST_NOISE


def noise_reach(laplace: bool) -> float:
    """The number of scales beyond which noise has a chance below 1e-20."""
    return 46.0 if laplace else 9.5


def log_cdf(x: np.ndarray, laplace: bool) -> np.ndarray:
    """ln of the chance that noise of scale 1 is at most x."""
    if laplace:
        return np.where(x < 0, x - math.log(2), np.log1p(-np.exp(-np.abs(x)) / 2))
    return special.log_ndtr(x)


def binomial_logs(rows: int, rate: float) -> np.ndarray:
    """ln of the chance that 0, 1, … of these rows are in a Poisson sample."""
    sampled = np.arange(rows + 1.0)
    choices = special.gammaln(rows + 1) - special.gammaln(sampled + 1) - special.gammaln(rows - sampled + 1)
    return choices + special.xlogy(sampled, rate) + special.xlog1py(rows - sampled, -rate)


@dataclass(frozen=True)
class Mixture:
    """Gaussian or Laplace noise around one of several means, which is drawn at random."""

    means: np.ndarray
    log_weights: np.ndarray
    scale: float
    laplace: bool

    @classmethod
    def of_counts(cls, event: Event, log_chances: ArrayLike = (0.0,), shift: float = 1) -> "Mixture":
        """The event's noise around `shift` times a count, which is 0, 1, … with these chances."""
        if event.skellam:
            raise InvalidValueError("events", "must have Gaussian or Laplace noise: only RDP prices Skellam noise")
        logs = np.asarray(log_chances, dtype=np.float64)
        likely = logs > -70
        likely[np.argmax(logs) : np.argmax(logs) + 2] = True
        return cls(shift * np.flatnonzero(likely), logs[likely], event.noise_multiplier, event.laplace)

    def mirrored(self) -> "Mixture":
        return replace(self, means=-self.means)

    def log_density(self, x: np.ndarray) -> np.ndarray:
        """Up to a constant that depends on the noise alone."""
        distances = np.abs(self._standardised(x))
        return np.logaddexp.reduce(self.log_weights[:, None] - (distances if self.laplace else distances**2 / 2))

    def log_masses(self, edges: np.ndarray) -> np.ndarray:
        """Of the bins between these edges, and of the two beyond them, each from its nearer tail."""
        bounds = self._standardised(np.r_[-np.inf, edges, np.inf])
        low, high = bounds[:, :-1], bounds[:, 1:]
        inner, outer = log_cdf(np.where(low > 0, [-low, -high], [high, low]), self.laplace)
        with np.errstate(divide="ignore"):
            shares = inner + np.log(-np.expm1(np.minimum(outer - inner, 0)))
        return np.logaddexp.reduce(self.log_weights[:, None] + shares)

    def _standardised(self, x: np.ndarray) -> np.ndarray:
        return (x - self.means[:, None]) / self.scale


@dataclass(frozen=True)
class MixturePair:
    """Two mixtures whose loss ln(P/Q) rises with the output, from `start` on."""

    p: Mixture
    q: Mixture
    start: float = -math.inf

    def finest_interval(self, steps: int) -> tuple[float, float]:
        x = self.outputs()
        # Laplace noise puts much of its mass on single losses, which a coarse grid would smear.
        return intervals(self._loss(x), self.p.log_masses(x)[:-1], steps, 256 if self.p.laplace else 16)

    def binned(self, interval: float) -> Bins:
        x = self.outputs()
        loss = np.maximum.accumulate(self._loss(x))
        levels = np.arange(math.floor(loss[0] / interval), math.floor(loss[-1] / interval) + 2)
        above = np.searchsorted(loss, levels * interval).clip(1, len(x) - 1)
        low, high = x[above - 1], x[above]
        for _ in range(26):
            middle = (low + high) / 2
            passed = self._loss(middle) >= levels * interval
            low, high = np.where(passed, low, middle), np.where(passed, middle, high)
        low[-1] = x[-1]
        return Bins(int(levels[0]), self.p.log_masses(low), self.q.log_masses(low))

    def outputs(self) -> np.ndarray:
        """A grid over all that P can give, fine wherever the loss changes."""
        reach = noise_reach(self.p.laplace) * self.p.scale
        low, high = max(self.start, self.p.means.min() - reach), self.p.means.max() + reach
        if not self.p.laplace:
            return np.linspace(low, high, _OUTPUTS)
        means = np.r_[self.p.means, self.q.means].clip(low, high)
        return np.unique(np.r_[low, np.linspace(means.min(), means.max(), _OUTPUTS), high])

    def _loss(self, x: np.ndarray) -> np.ndarray:
        return self.p.log_density(x) - self.q.log_density(x)


class Profile(Composition):
    """The privacy of Gaussian and Laplace events on Poisson samples, with noise relative to one row's clip norm.

    It needs at least `least_noise`, and at most MOST_STEPS steps.
    """

    def __init__(self, events: Sequence[Event], *, rows: int = 1, replaced: bool = False) -> None:
        directions = zip(*(worst_pairs(event, rows, replaced) for event in events), strict=True)
        super().__init__(directions, [event.steps for event in events])


def worst_pairs(event: Event, rows: int, replaced: bool) -> list[MixturePair]:
    """Removing and adding the rows differ, and each is composed by itself. Replacing them is symmetric."""
    present, absent = Mixture.of_counts(event, binomial_logs(rows, event.sample_rate)), Mixture.of_counts(event)
    if replaced:
        return [MixturePair(present, present.mirrored())]
    return [MixturePair(present, absent), MixturePair(absent, present.mirrored())]
