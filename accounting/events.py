"""Events: all that an accountant needs to know of some releases in order to price them."""

import math
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, replace

from accounting.validation import InvalidValueError, check_count, check_non_negative, check_positive, check_rate


@dataclass(frozen=True, order=True)
class Event:
    """Some like releases, as an accountant sees them: each on a fresh Poisson sample, under add/remove neighbours.

    Attributes:
        sample_rate: The chance that a unit is in one sample.
        noise_multiplier: The noise's standard deviation, or its Laplace scale, over the clip norm.
        steps: The number of releases.
        pure: Whether they are any releases that are (1/noise_multiplier, 0)-DP before sampling, and not Gaussian.
        laplace: Whether they add Laplace noise to a sum that is clipped in L1. That implies `pure`, and costs less.
        skellam: For Skellam noise on whole numbers, the largest L2 and L1 norms of a unit's rounded vector. The noise
            multiplier is then over the first. Only its RDP is known, and it earns nothing by sampling.
    """

    sample_rate: float
    noise_multiplier: float
    steps: int = 1
    pure: bool = False
    laplace: bool = False
    skellam: tuple[float, ...] = ()

    def __post_init__(self) -> None:
        object.__setattr__(self, "sample_rate", check_rate("sample_rate", self.sample_rate))
        object.__setattr__(self, "noise_multiplier", check_non_negative("noise_multiplier", self.noise_multiplier))
        object.__setattr__(self, "steps", check_count("steps", self.steps))
        object.__setattr__(self, "pure", self.pure or self.laplace)
        object.__setattr__(self, "skellam", tuple(check_positive("skellam", norm) for norm in self.skellam))
        if self.skellam:
            if self.pure or len(self.skellam) != 2:
                raise InvalidValueError("skellam", "must be an L2 and an L1 norm, of releases that are not pure")
            object.__setattr__(self, "sample_rate", float(self.sample_rate > 0))

    @property
    def is_gaussian(self) -> bool:
        """Whether the noise is continuous and Gaussian."""
        return not (self.pure or self.skellam)

    @property
    def has_known_noise(self) -> bool:
        """Whether the worst case is known: that of Gaussian or of Laplace noise on a sum."""
        return self.laplace or self.is_gaussian

    @property
    def pure_epsilon(self) -> float:
        """ln(1 + q·(e^ε − 1)): what one pure release costs after sampling."""
        if self.noise_multiplier == 0:
            return math.inf
        epsilon, rate = 1 / self.noise_multiplier, self.sample_rate
        return math.log1p(rate * math.expm1(epsilon)) if epsilon < 700 else epsilon

    def unsampled(self, sensitivity: float = 1) -> "Event":
        """The event without its sampling, for neighbours that move every sum by `sensitivity` clip norms."""
        noise, norms = self.noise_multiplier / sensitivity, tuple(sensitivity * norm for norm in self.skellam)
        return replace(self, sample_rate=1, noise_multiplier=noise, skellam=norms)


def merge(events: Iterable[Event]) -> tuple[Event, ...]:
    """The same events in one canonical order, with equal ones joined and empty ones left out."""
    steps: Counter[tuple[float, float, bool, bool, tuple[float, ...]]] = Counter()
    for event in events:
        if event.sample_rate > 0 and event.steps > 0:
            steps[event.sample_rate, event.noise_multiplier, event.pure, event.laplace, event.skellam] += event.steps
    ordered = sorted(steps.items())
    return tuple(Event(key[0], key[1], count, *key[2:]) for key, count in ordered)
