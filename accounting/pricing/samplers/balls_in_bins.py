"""Balls-in-bins: in every epoch, each row picks one batch by a fresh coin of its own (Chua et al., 2025).

Rows don't displace each other, so zeroing a row out is the same as removing it. If 1/rate is not whole, the bounds hold
whether it is rounded down or up.
"""

from dataclasses import replace
from functools import lru_cache

import numpy as np

from accounting.events import Event
from accounting.pricing.composition import MOST_STEPS, Composition
from accounting.pricing.curves import EPSILONS, Curve, chained_curve, unsampled_curve
from accounting.pricing.samplers.epochs import (
    MOST_BATCHES,
    MOST_NOISE,
    Attack,
    View,
    attacked_epsilon,
    batches_in_an_epoch,
)
from accounting.pricing.samplers.mean_ratio import least_relative_noise, mean_ratio
from accounting.pricing.samplers.poisson import poisson_lower
from accounting.pricing.samplers.ranges import EpsilonRange, Neighbours, chained_epsilon, unsampled_epsilon


@lru_cache(maxsize=256)
def balls_in_bins_range(event: Event, delta: float, rows: int, neighbours: Neighbours) -> EpsilonRange:
    fewest, most = batches_in_an_epoch(event.sample_rate)
    replaced = neighbours == "replace-one"
    units, epochs = rows * (1 + replaced), -(-event.steps // fewest)
    unsampled = unsampled_epsilon([replace(event, steps=epochs)], delta, units)
    figures = {f"no amplification: a row is used in {epochs:,} epoch(s)": unsampled}
    batches = min(fewest, MOST_BATCHES)
    if _can_be_priced(event, batches):
        reason = "PLD, for balls-in-bins" if units == 1 else "PLD for balls-in-bins, and the group rule"
        figures[reason] = chained_epsilon(_dominating(event, batches).upper_epsilon, delta, units)
    reason = min(figures, key=lambda why: figures[why])
    return EpsilonRange(_lower(event, most, delta, rows, replaced), figures[reason], reason)


def balls_in_bins_curve(event: Event, rows: int, neighbours: Neighbours) -> Curve:
    fewest, units = batches_in_an_epoch(event.sample_rate)[0], rows * (1 + (neighbours == "replace-one"))
    curve = unsampled_curve([replace(event, steps=-(-event.steps // fewest))], units)
    if not _can_be_priced(event, batches := min(fewest, MOST_BATCHES)):
        return curve
    return np.minimum(curve, chained_curve(_dominating(event, batches).upper_deltas(EPSILONS), units))


def _can_be_priced(event: Event, batches: int) -> bool:
    return event.noise_multiplier >= least_relative_noise(event.laplace) and event.steps // batches <= MOST_STEPS


def _dominating(event: Event, batches: int) -> Composition:
    noise, pairs, times = min(event.noise_multiplier, MOST_NOISE), [], []
    for watched, epochs in _epochs(event.steps, batches):
        pairs.append(View.of_ratios(mean_ratio(watched, noise, event.laplace, True)).pair(watched / batches))
        times.append(epochs)
    return Composition([pairs, [pair.swapped() for pair in pairs]], times)


def _lower(event: Event, batches: int, delta: float, rows: int, replaced: bool) -> float:
    if event.noise_multiplier > MOST_NOISE or event.sample_rate < 1e-12:
        return 0.0

    def shown_by(attack: Attack, copies: int = 1) -> float:
        releases = []
        for length, epochs in _epochs(event.steps, batches):
            watched = min(length, MOST_BATCHES)
            view = (attack if watched == batches else replace(attack, rows=1)).view(event, watched)
            releases.append((view.pair(watched / batches), min(copies * epochs, MOST_STEPS)))
        # With Laplace noise, the row's absence shows more than its presence.
        swapped = [(pair.swapped(), times) for pair, times in releases]
        return max(attacked_epsilon(releases, delta), attacked_epsilon(swapped, delta))

    # Rows that each have a coordinate of their own are as many independent runs.
    bounds = [shown_by(Attack("ratio", 1), rows), shown_by(Attack("largest", 1, -replaced), rows)]
    if not event.laplace:
        bounds.append(shown_by(Attack("total", 1, -replaced, rows)))
    if rows > 1 or replaced:
        # The epochs' first batches are Poisson samples, and show what rows in one batch give away.
        firsts = replace(event, sample_rate=1 / batches, steps=-(-event.steps // batches))
        bounds.append(poisson_lower([firsts], delta, rows, replaced))
    return max(bounds)


def _epochs(steps: int, batches: int) -> list[tuple[int, int]]:
    """The number of batches in a whole epoch, and in a last part of one, each with how often it occurs."""
    whole, rest = divmod(steps, batches)
    return [(length, times) for length, times in ((batches, whole), (rest, 1)) if length and times]
