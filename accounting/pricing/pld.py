"""ε from the privacy loss distribution, inside the limits where it is quick and right.

dp-accounting takes seconds to import, so it is kept for what `mixtures` can't price: randomised response and tiny δ.
"""

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import reduce
from typing import Any

from accounting.events import Event
from accounting.pricing.composition import MOST_STEPS, rounding_error
from accounting.pricing.gaussian import gaussian_epsilon
from accounting.pricing.mixtures import Profile, least_noise

LEAST_NOISE = 0.3
LARGEST_RDP_EPSILON = 200
LEAST_DELTA = 1e-12
MOST_EVENTS = 16
LIMITS = (
    f"PLD needs a noise multiplier of at least {LEAST_NOISE}, an RDP ε of at most {LARGEST_RDP_EPSILON}, "
    f"δ of at least {LEAST_DELTA} and at most {MOST_STEPS:,} steps"
)


def pld_epsilon(events: Sequence[Event], delta: float, rdp_epsilon: float) -> float | None:
    """An upper bound on ε for merged events with noise, exact without sampling. None outside the limits."""
    if any(event.skellam for event in events):
        return None
    if all(event.sample_rate == 1 and event.is_gaussian for event in events):
        return gaussian_epsilon(math.hypot(*(math.sqrt(e.steps) / e.noise_multiplier for e in events)), delta)
    if (
        any(event.noise_multiplier < LEAST_NOISE and not event.pure for event in events)
        or rdp_epsilon > LARGEST_RDP_EPSILON
        or delta < LEAST_DELTA
        or sum(event.steps for event in events) > MOST_STEPS
        or len(events) > MOST_EVENTS
    ):
        return None
    events = [within_range(event) for event in events]
    are_mixtures = all(event.has_known_noise and event.noise_multiplier >= least_noise(event) for event in events)
    if not are_mixtures or delta < 1000 * rounding_error(sum(event.steps for event in events)):
        interval = _grid_interval(events)
        composed = reduce(lambda a, b: a.compose(b), (_distribution(event, interval) for event in events))
        epsilon = float(composed.get_epsilon_for_delta(delta))
    else:
        epsilon = Profile(events).upper_epsilon(delta)
    return epsilon if 0 <= epsilon < math.inf else None


def within_range(event: Event) -> Event:
    """The arithmetic fails on absurd values. Rounding towards less privacy keeps the answer an upper bound."""
    return replace(event, sample_rate=max(event.sample_rate, 1e-12), noise_multiplier=min(event.noise_multiplier, 1e6))


def _grid_interval(events: Sequence[Event]) -> float:
    """A twentieth of one step's spread in privacy loss. A coarser grid is quicker, and only ever raises ε."""
    spread = min(event.sample_rate / event.noise_multiplier for event in events)
    finest = 1e-4 / min(1.0, *(event.noise_multiplier for event in events))
    return min(max(spread / 20, finest), 2e-3)


def _distribution(event: Event, interval: float) -> Any:
    from dp_accounting.pld import common, privacy_loss_distribution

    rate, noise = event.sample_rate, event.noise_multiplier
    if event.laplace and noise >= LEAST_NOISE:
        step = privacy_loss_distribution.from_laplace_mechanism(
            noise, sampling_prob=rate, value_discretization_interval=interval
        )
    elif event.pure:
        # Not its randomised-response event, whose repeats the library does not count.
        worst = common.DifferentialPrivacyParameters(event.pure_epsilon, 0)
        step = privacy_loss_distribution.from_privacy_parameters(worst, value_discretization_interval=interval)
    else:
        step = privacy_loss_distribution.from_gaussian_mechanism(
            noise, sampling_prob=rate, value_discretization_interval=interval
        )
    if event.steps <= 10**5 or (not event.pure and math.log1p(rate * math.expm1(10 / noise)) > 2000 * interval):
        return step.self_compose(event.steps)
    # A small distribution is stored sparsely, and composing it computes size**steps as an integer. This makes it dense.
    bundles, rest = divmod(event.steps, 16)
    composed = step.self_compose(16, tail_mass_truncation=0).self_compose(bundles)
    return composed.compose(step.self_compose(rest)) if rest else composed
