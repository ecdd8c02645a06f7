"""The least noise that keeps a plan within a target: an ε by RDP, an ε for a person, or a risk."""

import math
from collections.abc import Callable, Iterable
from functools import lru_cache

import numpy as np

from accounting.plan import Plan
from accounting.pricing.curves import most_caught, poisson_curve
from accounting.pricing.groups import is_priced_tightly
from accounting.pricing.rdp import rdp_epsilon
from accounting.pricing.samplers.poisson import poisson_upper
from accounting.pricing.samplers.ranges import CHAIN_EXPONENTS
from accounting.validation import InvalidValueError, check_count, check_delta, check_positive, check_rate

_LEAST_FACTOR, _MOST_FACTOR = 1e-3, 1e9
_DIGITS = 5
_LEAST_FALSE_ALARMS = 1e-10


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


def calibrate_to_risk(plan: Plan, caught: float, false_alarms: float = 0.01, *, replaced: bool = False) -> Plan:
    """A copy of a plan with the least noise at which no attack finds more than a given share of the members.

    It needs far less noise than an ε that implies the same. It bounds one point of the curve, so state the ε too.

    Args:
        plan: Its noise multipliers are all scaled by one factor.
        caught: The target: the largest share of members that may be found.
        false_alarms: The share of outsiders that the attack may wrongly name.
        replaced: Whether a unit changes and stays, as a client does when one of its records is at stake.

    >>> plan = calibrate_to_risk(Plan.repeated("step", sample_rate=0.25, steps=80), caught=0.05)
    >>> round(plan.stages[0].noise_multiplier, 2)
    3.39
    """
    caught, false_alarms = check_rate("caught", caught), check_rate("false_alarms", false_alarms)
    if not _LEAST_FALSE_ALARMS <= false_alarms < 1:
        raise InvalidValueError("false_alarms", f"must be from {_LEAST_FALSE_ALARMS:g} to below 1, such as 0.01")
    if not false_alarms < caught < 1:
        raise InvalidValueError(
            "caught", f"must be below 1 and above {false_alarms:g}, which guessing finds at this rate of false alarms"
        )
    if not plan.events:
        return plan

    def gain(factor: float) -> float:
        curve = poisson_curve(plan.scaled(factor).events, 1, replaced)
        return float(most_caught(curve, np.array([false_alarms]))[0]) - false_alarms

    if gain(0) <= caught - false_alarms:
        raise InvalidValueError(
            "caught",
            f"{caught:g} is met with no noise at all, because units are so rarely sampled, and those that are would "
            f"be exposed. Give a target below {gain(0) + false_alarms:.3g}, or calibrate to an ε",
        )
    return plan.scaled(_solve("caught", gain, caught - false_alarms, 1.0))


def calibrate_for_person(
    plans: Iterable[Plan],
    epsilon: float,
    delta: float = 1e-5,
    *,
    units: int,
    replaced: bool = False,
    one_party: bool = True,
) -> tuple[Plan, ...]:
    """Copies of the parties' plans, each with the least noise at which a person with several units has a target ε.

    `Risk.of_plans` takes the same last three arguments, and gives that person's risk. No plan gets less noise than
    `calibrate_plan` gives it.

    Args:
        plans: One for each party, all together, since their number decides how tightly they can be priced.
        epsilon: The target for the person.
        delta: The δ at which the target holds.
        units: The most that one person has: rows at record level, and clients at client level.
        replaced: Whether those units change and stay, as clients do when a person leaves.
        one_party: Whether they are all at one party. If not, the rule for any mechanism applies, and needs more noise.

    >>> (plan,) = calibrate_for_person([Plan.repeated("step", sample_rate=0.25, steps=80)], 3, units=4)
    >>> round(plan.stages[0].noise_multiplier)
    13
    """
    plans, epsilon, delta = tuple(plans), check_positive("epsilon", epsilon), check_delta(delta)
    units = check_count("units", units, least=1)
    if is_priced_tightly(plans, units, one_party):
        return tuple(p.scaled(_person_factor(p, epsilon, delta, units, replaced)) if p.events else p for p in plans)
    # The group rule, backwards. Every plan takes the same δ′, and one that `chained_epsilon` will try.
    count = units * (1 + replaced)
    needed = float(np.logaddexp.reduce(epsilon / count * np.arange(count)))
    exponent = min((x for x in CHAIN_EXPONENTS.tolist() if x >= needed), default=math.inf)
    try:
        return tuple(calibrate_plan(plan, epsilon / count, delta * math.exp(-exponent)) for plan in plans)
    except InvalidValueError:
        is_rounded = any(event.skellam for plan in plans for event in plan.events)
        fix = "Raise bits or epsilon" if is_rounded else "Give each person fewer"
        raise InvalidValueError(
            "epsilon", f"{epsilon:g} can't be shown for a person with {units:,} units. {fix}"
        ) from None


@lru_cache(maxsize=1024)
def _person_factor(plan: Plan, target: float, delta: float, units: int, replaced: bool) -> float:
    def cost(factor: float) -> float:
        return poisson_upper(plan.scaled(factor).events, delta, units, replaced).upper

    for_one = _least_factor(plan, target, delta)
    return for_one if cost(for_one) <= target else _solve("epsilon", cost, target, for_one * units * (1 + replaced))


def _solve(field: str, cost: Callable[[float], float], target: float, guess: float) -> float:
    """The least factor whose cost is within the target, in few calls. Too little noise must cost more than that."""
    from scipy import optimize  # `privfed epsilon` starts sooner without it

    low = high = guess
    cost = lru_cache(cost)
    while cost(high) > target:
        low, high = high, 2 * high
        if high > _MOST_FACTOR:
            raise InvalidValueError(field, "can't be reached with any amount of noise. Raise it")
    while cost(low) <= target:
        low, high = low / 2, low
    root = optimize.brentq(lambda factor: min(cost(factor) / target, 1e3) - 1, low, high, rtol=10**-_DIGITS)
    factor, step = _round_up(root), 10.0**-_DIGITS
    while cost(factor) > target:
        factor, step = _round_up(factor * (1 + step)), 2 * step
    return factor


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
