"""Events: all that an accountant needs to know of some releases in order to price them."""

import math
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass

from accounting.validation import check_count, check_non_negative, check_rate


@dataclass(frozen=True, order=True)
class Event:
    """Some like releases, as an accountant sees them: each on a fresh Poisson sample, under add/remove neighbours.

    Attributes:
        sample_rate: The chance that a unit is in one sample.
        noise_multiplier: The noise's standard deviation, or its Laplace scale, over the clip norm.
        steps: The number of releases.
        pure: Whether they are any releases that are (1/noise_multiplier, 0)-DP before sampling, and not Gaussian.
        laplace: Whether they add Laplace noise to a sum that is clipped in L1. That implies `pure`, and costs less.
    """

    sample_rate: float
    noise_multiplier: float
    steps: int = 1
    pure: bool = False
    laplace: bool = False

    def __post_init__(self) -> None:
        object.__setattr__(self, "sample_rate", check_rate("sample_rate", self.sample_rate))
        object.__setattr__(self, "noise_multiplier", check_non_negative("noise_multiplier", self.noise_multiplier))
        object.__setattr__(self, "steps", check_count("steps", self.steps))
        object.__setattr__(self, "pure", self.pure or self.laplace)

    @property
    def has_known_noise(self) -> bool:
        """Whether the worst case is known: that of Gaussian or of Laplace noise on a sum."""
        return self.laplace or not self.pure

    @property
    def pure_epsilon(self) -> float:
        """ln(1 + q·(e^ε − 1)): what one pure release costs after sampling."""
        if self.noise_multiplier == 0:
            return math.inf
        epsilon, rate = 1 / self.noise_multiplier, self.sample_rate
        return math.log1p(rate * math.expm1(epsilon)) if epsilon < 700 else epsilon


def merge(events: Iterable[Event]) -> tuple[Event, ...]:
    """The same events in one canonical order, with equal ones joined and empty ones left out."""
    steps: Counter[tuple[float, float, bool, bool]] = Counter()
    for event in events:
        if event.sample_rate > 0 and event.steps > 0:
            steps[event.sample_rate, event.noise_multiplier, event.pure, event.laplace] += event.steps
    ordered = sorted(steps.items())
    return tuple(Event(rate, noise, count, pure, laplace) for (rate, noise, pure, laplace), count in ordered)
