"""The curve bound: how much noise a sampled Gaussian mechanism can have had, given an attack's errors."""

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import cache
from typing import NamedTuple

from scipy import optimize

from accounting.events import Event, merge
from accounting.pricing.mixtures import LEAST_NOISE, MOST_STEPS, Profile
from accounting.pricing.pld import MOST_EVENTS, within_range
from accounting.validation import InvalidValueError, check_delta, check_rate

_MOST_FACTOR, _TOLERANCE = 1024.0, 1e-3


class CurveBound(NamedTuple):
    """The noise is at most `noise_factor` times the claimed one, and such a mechanism has at least this ε."""

    epsilon: float
    noise_factor: float

    @property
    def refutes(self) -> bool:
        return self.noise_factor < 1


def has_curve(events: Sequence[Event]) -> bool:
    return (
        0 < len(events) <= MOST_EVENTS
        and sum(event.steps for event in events) <= MOST_STEPS
        and all(e.is_gaussian and e.noise_multiplier > LEAST_NOISE and e == within_range(e) for e in events)
    )


def curve_bound(
    false_positive_limit: float, false_negative_limit: float, claimed: Sequence[Event], delta: float = 1e-5
) -> CurveBound:
    """The most noise that a sampled Gaussian mechanism can have had, given an attack's errors, and the ε of that.

    It tests "it is this mechanism". Unlike the Gaussian bound, it follows the curve that sampling gives.

    Args:
        false_positive_limit: An upper confidence limit on the attack's false-positive rate.
        false_negative_limit: The same for its false-negative rate.
        claimed: Gaussian events. Their rates and steps are trusted, and their noise is scaled by one factor.
        delta: The δ at which ε is given.
    """
    false_alarms, delta = check_rate("false_positive_limit", false_positive_limit), check_delta(delta)
    caught, events = 1 - check_rate("false_negative_limit", false_negative_limit), merge(claimed)
    if not has_curve(events):
        raise InvalidValueError("claimed", f"must be 1 to {MOST_EVENTS} Gaussian events with noise above {LEAST_NOISE}")

    @cache
    def profile(log_factor: float) -> Profile:
        return Profile([replace(e, noise_multiplier=e.noise_multiplier * math.exp(log_factor)) for e in events])

    @cache
    def room(log_factor: float) -> float:
        return profile(log_factor).most_caught(false_alarms) - caught

    if caught <= false_alarms:
        return CurveBound(0.0, math.inf)
    least = math.log(LEAST_NOISE / min(event.noise_multiplier for event in events))
    allowed, inner, stride = room(0.0) >= 0, 0.0, 0.1
    while (room(outer := max(least, inner + (stride if allowed else -stride))) >= 0) == allowed:
        if outer > math.log(_MOST_FACTOR):
            return CurveBound(0.0, math.inf)
        if outer == least:
            return CurveBound(profile(least).lower_epsilon(delta), math.exp(least))
        inner, stride = outer, 2 * stride
    root = optimize.brentq(room, inner, outer, xtol=_TOLERANCE) + _TOLERANCE
    return CurveBound(profile(root).lower_epsilon(delta), math.exp(root))
