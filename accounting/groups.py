"""ε for a group of units, such as the rows of one person."""

import math
from collections.abc import Collection

import numpy as np

from accounting.plan import Plan, merge
from accounting.rdp import rdp_epsilon
from accounting.training import MOST_ROWS, poisson_range

_MOST_PLANS_FOR_PLD = 16


def group_epsilon(
    plans: Collection[Plan], delta: float, units: int, *, replaced: bool = False, one_party: bool = True
) -> float:
    """An upper bound for adding or removing `units` units, or for replacing them, among parties with disjoint data.

    Sampled Gaussian releases of `one_party` are priced tightly. Anything else gets the bound that holds for every
    mechanism, which is much larger, and infinite where it has no solution.
    """
    runs = {merge(plan.events) for plan in plans}
    general = _chained(runs, delta, units * (1 + replaced))
    is_gaussian = not any(event.pure for events in runs for event in events)
    if not (one_party and is_gaussian and units <= MOST_ROWS and len(runs) <= _MOST_PLANS_FOR_PLD):
        return general
    return min(general, max(poisson_range(events, delta, units, replaced).upper for events in runs))


def _chained(runs: Collection[tuple], delta: float, steps: int) -> float:
    """(ε, δ′) for one unit is (k·ε, δ′·Σᵢ e^(iε)) for k of them, with i from 0 to k − 1."""
    for exponent in np.r_[0, np.geomspace(0.5, 600, 120)]:
        smaller = delta * math.exp(-exponent)
        epsilon = max(rdp_epsilon(events, smaller) for events in runs) if smaller else math.inf
        if epsilon < math.inf and np.logaddexp.reduce(epsilon * np.arange(steps)) <= exponent:
            return steps * epsilon
    return math.inf
