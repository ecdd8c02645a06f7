"""What an attacker sees of an epoch in which each row is in at most one batch.

Each attack reduces the batches that it watches to one number, whose law is known exactly. The number ignores their
order, so it does not matter which of them holds the row. Shifts are in clip norms, against a batch without the row.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Literal

import numpy as np

from accounting.events import Event
from accounting.pricing.composition import Composition
from accounting.pricing.mixtures import log_cdf, noise_reach
from accounting.pricing.pairs import DiscretePair
from accounting.pricing.samplers.mean_ratio import Ratios, least_relative_noise, mean_ratio

MOST_BATCHES = 10**7
MOST_NOISE = 1e4
_CELLS = 4000


def batches_in_an_epoch(rate: float) -> tuple[int, int]:
    """1/rate, rounded down and up. Both are the same if it is whole."""
    exact = 1 / max(rate, 1e-18)
    if math.isclose(exact, round(exact), rel_tol=1e-9):
        return round(exact), round(exact)
    return math.floor(exact), math.ceil(exact)


@dataclass(frozen=True)
class View:
    """ln of the chance of each value of the number, in rising order: on either neighbour, and if the row is unseen."""

    present: np.ndarray
    absent: np.ndarray
    unseen: np.ndarray

    @classmethod
    def of_ratios(cls, ratios: Ratios) -> "View":
        log_chances = np.log(ratios.chances)
        return cls(log_chances + np.log(ratios.values), log_chances, log_chances)

    def pair(self, seen: float = 1.0) -> DiscretePair:
        """The two laws, if the row is in a watched batch with chance `seen`. Scores never fall as the number rises."""
        missed = math.log1p(-seen) + self.unseen if seen < 1 else -math.inf
        log_p, log_q = (np.logaddexp(math.log(min(seen, 1)) + law, missed) for law in (self.present, self.absent))
        return DiscretePair(log_p, log_q, np.minimum.accumulate((log_p - log_q)[::-1])[::-1])


@dataclass(frozen=True)
class Attack:
    """Each of `rows` rows shifts its batch by `present` on one neighbour, and by `absent` on the other.

    `ratio` is the best test of one row against no shift. `largest` takes the largest batch (Chua et al., 2024), and
    for several rows needs `absent` to be 0. `total` adds the batches up, and needs Gaussian noise.
    """

    number: Literal["ratio", "largest", "total"]
    present: int
    absent: int = 0
    rows: int = 1

    def view(self, event: Event, batches: int) -> View:
        noise, laplace = event.noise_multiplier, event.laplace
        if self.number == "ratio":
            relative = max(noise / self.present, least_relative_noise(laplace))
            return View.of_ratios(mean_ratio(batches, relative, laplace, False))
        if self.number == "total":
            shifts = (self.rows * self.present, self.rows * self.absent)
            return _largest(1, 1, *shifts, noise * math.sqrt(batches), laplace)
        return _largest(batches, self.rows, self.present, self.absent, noise, laplace)


def attacked_epsilon(releases: Sequence[tuple[DiscretePair, int]], delta: float) -> float:
    """The lower bound from pairs that are each seen a number of times."""
    pairs, times = zip(*releases, strict=True)
    return Composition([pairs], times).lower_epsilon(delta)


@lru_cache(maxsize=64)
def _largest(batches: int, rows: int, present: int, absent: int, noise: float, laplace: bool) -> View:
    """Rows that are spread evenly over the batches give the smallest maximum, as the noise is log-concave."""
    each, fuller = divmod(rows, batches)
    highest = present * math.ceil(rows / batches)
    noise = max(noise, (highest - min(absent, 0)) / (500 if laplace else 25))  # or the far tail underflows
    reach = noise_reach(laplace) * noise
    edges = np.r_[np.linspace(-reach, highest + reach, _CELLS), np.inf]

    def log_chances(shift: int) -> np.ndarray:
        below = fuller * log_cdf((edges - shift * (each + 1)) / noise, laplace)
        below = below + (batches - fuller) * log_cdf((edges - shift * each) / noise, laplace)
        return below + np.log(-np.expm1(np.r_[-np.inf, below[:-1]] - below))

    return View(log_chances(present), log_chances(absent), log_chances(0))
