"""Noise that is correlated between rounds, so that most of it cancels in the running sum that trains a model."""

import math
from dataclasses import dataclass
from functools import lru_cache

import numpy as np
from scipy import special

from accounting.cycle import Cycle
from accounting.events import Event
from accounting.noise.processes import Gaussian, NoiseState
from accounting.pricing.sensitivity import Turns, blt_column, toeplitz_sensitivity
from accounting.samplers import Sampler
from accounting.validation import InvalidValueError, check_rate

_PLACES = 7


@dataclass(frozen=True)
class Blt(Gaussian):
    """Buffered linear Toeplitz noise (McMahan, Xu and Zhang, 2024), for units that take turns in a `Cycle`.

    The noise is S⁻¹Z, where S is Toeplitz with c₀ = 1 and cⱼ = Σ weight·decay^(j − 1). The whole run is one Gaussian
    release, under zero-out neighbours, so who took part need not be secret. Whoever adds the noise is trusted.

    Attributes:
        decays: One for each buffer, from 0 to 1. A buffer is as large as the release.
        weights: One for each buffer. They are not negative, and add up to at most 1.

    >>> from accounting import Plan, calibrate_plan
    >>> plan = Plan.repeated("sum", sample_rate=1 / 20, steps=200, noise=Blt.fitted(200, 20), sampler=Cycle(20))
    >>> len(calibrate_plan(plan, epsilon=3).events)
    1
    """

    decays: tuple[float, ...]
    weights: tuple[float, ...]

    def __post_init__(self) -> None:
        for name in ("decays", "weights"):
            object.__setattr__(self, name, tuple(check_rate(name, value) for value in getattr(self, name)))
        if not self.decays or len(self.decays) != len(self.weights):
            raise InvalidValueError("weights", "must be as many as the decays: one for each buffer, and at least one")
        if math.fsum(self.weights) > 1:
            raise InvalidValueError("weights", f"must add up to at most 1, not {math.fsum(self.weights):g}")

    @classmethod
    def fitted(cls, rounds: int, separation: int) -> "Blt":
        """The two buffers that give the running sums the least error at any one ε, for `Cycle(separation)`."""
        return _fitted(Turns(rounds, separation))

    def sensitivity_squared(self, turns: Turns) -> float:
        """Δ², in clip norms, of a unit that has these turns."""
        return toeplitz_sensitivity(blt_column(self.decays, self.weights, turns.rounds), turns).most

    def mean_error(self, rounds: int) -> float:
        """The variance of the running sum's noise at a multiplier of 1, as a mean over the rounds."""
        from scipy import signal  # takes a second to import

        # S is a ratio of two polynomials in the delay, so its inverse is a short filter.
        below = np.poly(self.decays)
        others = (np.atleast_1d(np.poly(np.delete(self.decays, index))) for index in range(len(self.decays)))
        above = below + np.r_[0, np.array(self.weights) @ np.array(list(others))]
        return float(np.arange(rounds, 0, -1) @ signal.lfilter(below, above, np.ones(rounds)) ** 2 / rounds)

    def event(self, noise_multiplier: float, samples: int, sampler: Sampler, rate: float) -> Event:
        if not isinstance(sampler, Cycle):
            raise InvalidValueError("sampler", f"must be a Cycle under correlated noise, not {sampler!r}")
        if samples == 0:
            return Event(1, noise_multiplier, 0)
        return Event(1, noise_multiplier / math.sqrt(self.sensitivity_squared(Turns(samples, sampler.separation))))

    def start(self) -> "Buffers":
        return Buffers(self)


class Buffers(NoiseState):
    """The decaying sums of a `Blt`'s earlier noise."""

    def __init__(self, process: Blt) -> None:
        self._decays, self._weights = np.array(process.decays)[:, None], np.array(process.weights)
        self._sums = np.zeros_like(self._decays)

    def correlate(self, fresh: np.ndarray) -> np.ndarray:
        noise = fresh - self._weights @ self._sums
        self._sums = self._decays * self._sums + noise
        return noise

    def whiten(self, noise: np.ndarray) -> np.ndarray:
        fresh = noise + self._weights @ self._sums
        self._sums = self._decays * self._sums + noise
        return fresh

    def saved(self) -> list[list[float]]:
        return self._sums.tolist()

    def restore(self, saved: list[list[float]]) -> None:
        sums = np.array(saved, dtype=np.float64)
        if sums.ndim != 2 or len(sums) != len(self._decays) or not np.isfinite(sums).all():
            raise InvalidValueError("state", "does not hold this plan's noise buffers")
        self._sums = sums

    def resume(self, releases: int) -> None:
        """Start from empty buffers. That sets a block of S to zero, which can only lower Δ as no entry is negative."""
        self._sums = np.zeros_like(self._decays)


@lru_cache(maxsize=64)
def _fitted(turns: Turns) -> Blt:
    from scipy import optimize

    def process(point: np.ndarray) -> Blt:
        # Rounding the weights down keeps their sum below 1.
        weights = np.floor(special.softmax(np.r_[point[2:], 0])[:2] * 1e15) / 1e15
        return Blt(tuple(special.expit(point[:2]).tolist()), tuple(weights.tolist()))

    def log_error(point: np.ndarray) -> float:
        candidate = process(point)
        return math.log(candidate.sensitivity_squared(turns) * candidate.mean_error(turns.rounds))

    if turns.rounds < 2:
        return Blt((0.0, 0.0), (0.0, 0.0))
    memory = math.log(min(turns.separation, turns.rounds))
    starts = ([memory, 0, -1.5, -0.5], [memory + 1, memory / 2, -2.5, -1])
    fits = (optimize.minimize(log_error, start, method="L-BFGS-B", bounds=[(-15, 15)] * 4) for start in starts)
    best = process(min(fits, key=lambda fit: fit.fun).x)
    decays = tuple(round(decay, _PLACES) for decay in best.decays)
    return Blt(decays, tuple(math.floor(weight * 10**_PLACES) / 10**_PLACES for weight in best.weights))
