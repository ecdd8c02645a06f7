"""A range for ε, and the upper bounds that hold for every sampler."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Literal, NamedTuple

import numpy as np

from accounting.events import Event
from accounting.pricing.accountant import compose
from accounting.pricing.composition import MOST_STEPS
from accounting.pricing.gaussian import gaussian_epsilon
from accounting.pricing.mixtures import least_noise
from accounting.pricing.pld import within_range

Neighbours = Literal["add-remove", "replace-one", "zero-out"]
# The group rule tries δ′ = δ·e^(−x) for each of these.
CHAIN_EXPONENTS = np.r_[0, np.geomspace(0.5, 600, 120)]
EXTREME = "no amplification is granted at these extreme settings"


class EpsilonRange(NamedTuple):
    """The true ε is from `lower` to `upper`. Only `upper` is a guarantee, and `reason` says how it was found."""

    lower: float
    upper: float
    reason: str
    rdp: float | None = None


NO_NOISE = EpsilonRange(math.inf, math.inf, "no noise is added", math.inf)


def unsampled_epsilon(events: Sequence[Event], delta: float, sensitivity: float = 1) -> float:
    """An upper bound that ignores the sampling, where neighbours move every sum by `sensitivity` clip norms."""
    if any(event.noise_multiplier < 1e-100 for event in events):
        return math.inf
    if all(event.is_gaussian for event in events):
        mu = math.hypot(*(math.sqrt(event.steps) / event.noise_multiplier for event in events))
        return gaussian_epsilon(sensitivity * mu, delta)
    rdp, pld = compose([event.unsampled(sensitivity) for event in events], delta)
    return rdp if pld is None else pld


def chained_epsilon(epsilon_at: Callable[[float], float], delta: float, units: int) -> float:
    """The group rule: (ε, δ′) for one unit is (k·ε, δ′·Σᵢ e^(iε)) for k of them, with i from 0 to k − 1."""
    for exponent in CHAIN_EXPONENTS:
        smaller = delta * math.exp(-exponent)
        epsilon = epsilon_at(smaller) if smaller else math.inf
        if epsilon < math.inf and np.logaddexp.reduce(epsilon * np.arange(units)) <= exponent:
            return units * epsilon
    return math.inf


def can_be_priced(events: Sequence[Event]) -> bool:
    """Whether the loss distributions of these events are within reach, once they are `within_range`."""
    has_noise = all(event.noise_multiplier >= least_noise(event) for event in events)
    return has_noise and sum(event.steps for event in events) <= MOST_STEPS


def eased(event: Event) -> Event | None:
    """The event with as much more noise, and as many fewer steps, as bring it within reach. That can only lower ε.

    None if its ε is too small to compute.
    """
    noise = max(event.noise_multiplier, least_noise(event))
    easier = replace(event, noise_multiplier=noise, steps=min(event.steps, MOST_STEPS))
    return easier if easier == within_range(easier) else None
