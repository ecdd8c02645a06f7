"""ε for a group of units, such as the rows of one person."""

from collections.abc import Collection

from accounting.plan import Plan, merge
from accounting.pricing.mixtures import MOST_ROWS
from accounting.pricing.rdp import rdp_epsilon
from accounting.pricing.samplers.poisson import poisson_range
from accounting.pricing.samplers.ranges import chained_epsilon

_MOST_PLANS_FOR_PLD = 16


def group_epsilon(
    plans: Collection[Plan], delta: float, units: int, *, replaced: bool = False, one_party: bool = True
) -> float:
    """An upper bound for adding or removing `units` units, or for replacing them, among parties with disjoint data.

    Gaussian and Laplace releases of `one_party` are priced tightly. Anything else gets the bound that holds for every
    mechanism, which is much larger, and infinite where it has no solution.
    """
    runs = {merge(plan.events) for plan in plans}
    general = chained_epsilon(lambda own: max(rdp_epsilon(run, own) for run in runs), delta, units * (1 + replaced))
    if not is_priced_tightly(plans, units, one_party):
        return general
    return min(general, max(poisson_range(events, delta, units, replaced).upper for events in runs))


def is_priced_tightly(plans: Collection[Plan], units: int, one_party: bool) -> bool:
    """Whether `group_epsilon` has more for this group than the bound that holds for every mechanism."""
    runs = {plan.events for plan in plans}
    has_known_noise = all(event.has_known_noise for events in runs for event in events)
    return one_party and has_known_noise and units <= MOST_ROWS and len(runs) <= _MOST_PLANS_FOR_PLD
