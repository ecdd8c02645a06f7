"""ε from the privacy loss distribution, by dp-accounting, inside the limits where it is quick and right."""

import math
from collections.abc import Sequence
from functools import reduce
from typing import Any

from accounting.gaussian import gaussian_epsilon
from accounting.plan import Event

LEAST_NOISE = 0.3
LARGEST_RDP_EPSILON = 200
LEAST_DELTA = 1e-12
MOST_STEPS = 10**7
MOST_EVENTS = 16
LIMITS = (
    f"PLD needs a noise multiplier of at least {LEAST_NOISE}, an RDP ε of at most {LARGEST_RDP_EPSILON}, "
    f"δ of at least {LEAST_DELTA} and at most {MOST_STEPS:,} steps"
)
# The library fails on absurd values. Rounding towards less privacy keeps the answer an upper bound.
_MOST_NOISE, _LEAST_RATE = 1e6, 1e-12


def pld_epsilon(events: Sequence[Event], delta: float, rdp_epsilon: float) -> float | None:
    """An upper bound on ε for merged events with noise, exact without sampling. None outside the limits."""
    if all(event.sample_rate == 1 for event in events):
        return gaussian_epsilon(math.hypot(*(math.sqrt(e.steps) / e.noise_multiplier for e in events)), delta)
    if (
        min(event.noise_multiplier for event in events) < LEAST_NOISE
        or rdp_epsilon > LARGEST_RDP_EPSILON
        or delta < LEAST_DELTA
        or sum(event.steps for event in events) > MOST_STEPS
        or len(events) > MOST_EVENTS
    ):
        return None
    interval = _grid_interval(events)
    composed = reduce(lambda a, b: a.compose(b), (_distribution(event, interval) for event in events))
    epsilon = float(composed.get_epsilon_for_delta(delta))
    return epsilon if 0 <= epsilon < math.inf else None


def _grid_interval(events: Sequence[Event]) -> float:
    """A twentieth of one step's spread in privacy loss. A coarser grid is quicker, and only ever raises ε."""
    spread = min(event.sample_rate / event.noise_multiplier for event in events)
    finest = 1e-4 / min(1.0, *(event.noise_multiplier for event in events))
    return min(max(spread / 20, finest), 2e-3)


def _distribution(event: Event, interval: float) -> Any:
    from dp_accounting.pld import privacy_loss_distribution  # takes most of a second to import

    rate, noise = max(event.sample_rate, _LEAST_RATE), min(event.noise_multiplier, _MOST_NOISE)
    step = privacy_loss_distribution.from_gaussian_mechanism(
        noise, sampling_prob=rate, value_discretization_interval=interval
    )
    largest_loss = math.log1p(rate * math.expm1(10 / noise))
    if event.steps <= 10**5 or largest_loss > 2000 * interval:
        return step.self_compose(event.steps)
    # A small distribution is stored sparsely, and composing it computes size**steps as an integer. This makes it dense.
    bundles, rest = divmod(event.steps, 16)
    composed = step.self_compose(16, tail_mass_truncation=0).self_compose(bundles)
    return composed.compose(step.self_compose(rest)) if rest else composed
