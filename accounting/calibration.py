"""The least noise that keeps a plan within a target ε, by RDP."""

import math
from functools import lru_cache

from accounting.plan import Plan
from accounting.pricing.rdp import rdp_epsilon
from accounting.validation import InvalidValueError, check_delta, check_positive

_LEAST_FACTOR, _MOST_FACTOR = 1e-3, 1e9
_DIGITS = 5


def calibrate(sample_rate: float, steps: int, epsilon: float, delta: float = 1e-5) -> float:
    """The least noise multiplier, rounded up, at which DP-SGD stays within a target ε by RDP.

    Args:
        sample_rate: The chance that a unit is in one Poisson sample.
        steps: The number of Gaussian releases.
        epsilon: The target.
        delta: The δ at which the target holds.

    >>> round(calibrate(sample_rate=0.25, steps=80, epsilon=1), 2)
    9.24
    """
    plan = Plan.repeated("step", sample_rate=sample_rate, steps=steps)
    calibrated = calibrate_plan(plan, epsilon, delta)
    return calibrated.stages[0].noise_multiplier if plan.events else 0.0


def calibrate_plan(plan: Plan, epsilon: float, delta: float = 1e-5) -> Plan:
    """A copy of a plan with the least noise that keeps it within a target ε by RDP.

    Args:
        plan: Its noise multipliers are all scaled by one factor, so they set only the releases' proportions.
        epsilon: The target. One that no noise can reach raises `InvalidValueError`.
        delta: The δ at which the target holds.
    """
    epsilon, delta = check_positive("epsilon", epsilon), check_delta(delta)
    return plan.scaled(_least_factor(plan, epsilon, delta)) if plan.events else plan


@lru_cache(maxsize=4096)
def _least_factor(plan: Plan, target: float, delta: float) -> float:
    # Plain RDP, without the rule that ε is 0 when sampling is rarer than δ: that rule would allow no noise at all.
    def cost(factor: float) -> float:
        return rdp_epsilon(plan.scaled(factor).events, delta)

    low, high = _LEAST_FACTOR, _MOST_FACTOR
    if cost(high) > target:
        raise InvalidValueError(
            "epsilon",
            f"{target:g} can't be reached at delta {delta:g}: no amount of noise gives an RDP ε below "
            f"{cost(high):.3g}. Raise epsilon or delta",
        )
    while high / low > 1 + 10**-_DIGITS:
        middle = math.sqrt(low * high)
        low, high = (low, middle) if cost(middle) <= target else (middle, high)
    factor = _round_up(high)
    return factor if cost(factor) <= target else high


def _round_up(value: float) -> float:
    places = _DIGITS - 1 - math.floor(math.log10(value))
    return round(math.ceil(value * 10**places) / 10**places, places)
