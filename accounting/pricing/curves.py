"""A mechanism's whole privacy curve: an upper bound on δ at each of EPSILONS, for neighbours in either order.

Each (ε, δ) is a line that no attack's errors can cross, so the gaps in the grid can only overstate a risk. The smaller
of two bounds on one mechanism is a bound, and the larger of two parties' bounds holds for both.
"""

import math
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import lru_cache

import numpy as np
from scipy import special

from accounting.events import Event, merge
from accounting.pricing.composition import MOST_STEPS, Composition, Pair
from accounting.pricing.mixtures import MOST_ROWS, least_noise, worst_pairs
from accounting.pricing.pairs import DiscretePair
from accounting.pricing.pld import MOST_EVENTS, within_range
from accounting.pricing.rdp import ORDERS, total_rdp

Curve = np.ndarray

# Round numbers at most 1% apart, so that a pure ε such as 3 is met exactly.
_MANTISSAS = np.r_[100:200, 200:500:2, 500:1000:5]
EPSILONS = np.concatenate([[0.0], *(_MANTISSAS / 10**places for places in range(6, 0, -1))])
_MOST_PARTIES = 32
_MOST_COARSENESS = 6
_MOST_PURE_EPSILON = 25


def most_caught(curve: Curve, false_alarms: np.ndarray) -> np.ndarray:
    """The highest true-positive rate that the curve leaves possible at each false-positive rate."""
    rates = false_alarms[:, None]
    steep = np.exp(EPSILONS) * rates + curve
    flat = 1 - np.exp(-EPSILONS[1:]) * (1 - curve[1:] - rates)
    return np.minimum(steep.min(1), flat.min(1)).clip(max=1)


def pair_curve(epsilon: float, delta: float) -> Curve:
    """All that one (ε, δ) implies: the curve of randomised response (Kairouz, Oh and Viswanath, 2015)."""
    return delta - (1 - delta) * np.expm1(np.minimum(EPSILONS - epsilon, 0)) * special.expit(epsilon)


def gaussian_curve(mu: float) -> Curve:
    """The exact curve of μ-Gaussian DP."""
    if mu > 1e6:
        return np.ones_like(EPSILONS)
    if mu < 1e-6:  # the two terms would cancel, and δ(0) is below 0.4·μ
        return np.full_like(EPSILONS, 0.4 * mu)
    first, second = special.log_ndtr(mu / 2 - EPSILONS / mu), EPSILONS + special.log_ndtr(-mu / 2 - EPSILONS / mu)
    return -np.exp(first) * np.expm1(np.minimum(second - first, 0))


def rdp_curve(rdp: np.ndarray) -> Curve:
    """All that Rényi DP at each of ORDERS implies, by the conversion of `rdp_epsilon`."""
    logs = (ORDERS - 1) * (rdp + np.log1p(-1 / ORDERS) - EPSILONS[:, None]) - np.log(ORDERS)
    return np.exp(logs.min(1).clip(max=0))


def chained_curve(curve: Curve, units: int) -> Curve:
    """The group rule: (ε, δ) for one unit is (k·ε, δ·Σᵢ e^(iε)) for k of them, with i from 0 to k − 1."""
    if units == 1:
        return curve
    each = EPSILONS / units
    # δ is convex in e^ε, so its chords lie above it.
    deltas = np.interp(np.expm1(each), np.expm1(EPSILONS), curve)
    return np.minimum(1, deltas * units * special.exprel(EPSILONS) / special.exprel(each))


def unsampled_curve(events: Sequence[Event], sensitivity: float = 1) -> Curve:
    """A bound that ignores the sampling, where neighbours move every sum by `sensitivity` clip norms."""
    return poisson_curve(merge(event.unsampled(sensitivity) for event in events))


@lru_cache(maxsize=512)
def poisson_curve(events: tuple[Event, ...], rows: int = 1, replaced: bool = False, coarseness: float = 1) -> Curve:
    """The curve of merged events, for adding or removing `rows` units, or for replacing them."""
    units = rows * (1 + replaced)
    bounds = [_closed_form(events, units)]
    if any(event.sample_rate < 1 or event.pure for event in events) and not any(event.skellam for event in events):
        # A release with next to no noise is taken to give away whoever is in its sample.
        bare = [event for event in events if _is_bare(event, units)]
        exposed = _chance_of_being_sampled(bare, rows)
        rest = _composed([within_range(event) for event in events if event not in bare], rows, replaced, coarseness)
        bounds += [exposed + (1 - exposed) * rest, np.full_like(EPSILONS, _chance_of_being_sampled(events, rows))]
    curve = np.min(bounds, axis=0).clip(0, 1)
    curve.setflags(write=False)
    return curve


def worst_curve(parties: Iterable[Iterable[Event]], rows: int = 1, replaced: bool = False) -> Curve:
    """A curve that holds at each of several parties with disjoint data."""
    runs = _fewer({merge(events) for events in parties})
    coarseness = min(_MOST_COARSENESS, math.sqrt(len(runs)))
    return np.max([np.zeros_like(EPSILONS), *(poisson_curve(run, rows, replaced, coarseness) for run in runs)], axis=0)


def _closed_form(events: Sequence[Event], units: int) -> Curve:
    if any(event.noise_multiplier < 1e-100 for event in events):
        return np.ones_like(EPSILONS)
    if any(event.skellam for event in events):
        return chained_curve(rdp_curve(total_rdp(events)), units)
    if all(event.is_gaussian for event in events):
        return gaussian_curve(units * math.hypot(*(math.sqrt(e.steps) / e.noise_multiplier for e in events)))
    if all(event.pure for event in events):
        return pair_curve(units * sum(event.steps * event.pure_epsilon for event in events), 0)
    return np.ones_like(EPSILONS)


def _is_bare(event: Event, units: int) -> bool:
    if event.has_known_noise:
        return event.noise_multiplier < least_noise(event)
    return units * event.pure_epsilon > _MOST_PURE_EPSILON


def _chance_of_being_sampled(events: Sequence[Event], rows: int) -> float:
    return -math.expm1(sum(special.xlog1py(float(rows * event.steps), -event.sample_rate) for event in events))


def _composed(events: Sequence[Event], rows: int, replaced: bool, coarseness: float) -> Curve:
    if not events:
        return np.zeros_like(EPSILONS)
    steps = [event.steps for event in events]
    if len(events) > MOST_EVENTS or sum(steps) > MOST_STEPS:
        return chained_curve(rdp_curve(total_rdp(events)), rows * (1 + replaced))
    if rows > MOST_ROWS:
        return chained_curve(_composed(events, 1, replaced, coarseness), rows)
    directions = zip(*(_pairs(event, rows, replaced) for event in events), strict=True)
    return Composition(directions, steps, coarseness).upper_deltas(EPSILONS)


def _pairs(event: Event, rows: int, replaced: bool) -> Sequence[Pair]:
    if event.has_known_noise:
        return worst_pairs(event, rows, replaced)
    losses = max(1e-9, rows * (1 + replaced) * event.pure_epsilon) * np.array([-1.0, 1.0])
    return [DiscretePair(special.log_expit(losses), special.log_expit(-losses), losses)] * (1 if replaced else 2)


def _fewer(runs: set[tuple[Event, ...]]) -> list[tuple[Event, ...]]:
    """About _MOST_PARTIES runs that are no more private than these. The most alike are joined first."""
    by_shape = defaultdict(list)
    for run in sorted(runs):
        by_shape[tuple((event.pure, event.laplace, event.skellam) for event in run)].append(run)
    kept = []
    for alike in by_shape.values():
        most = max(1, _MOST_PARTIES // len(by_shape))
        if len(alike) <= most:
            kept += alike
            continue
        settings = np.array([[(e.sample_rate, e.noise_multiplier, e.steps) for e in run] for run in alike], float)
        logs = np.log(settings.reshape(len(alike), -1) + 1e-300)
        groups = [np.arange(len(alike))]
        while len(groups) < most:
            spreads = np.array([np.ptp(logs[group], axis=0) for group in groups])
            if spreads.max() < 1e-9:
                break
            widest, column = np.unravel_index(spreads.argmax(), spreads.shape)
            group = groups.pop(widest)
            is_low = logs[group, column] < logs[group, column].min() + spreads.max() / 2
            groups += [group[is_low], group[~is_low]]
        kept += [merge(map(_dearest, zip(*(alike[index] for index in group), strict=True))) for group in groups]
    return kept


def _dearest(events: Sequence[Event]) -> Event:
    return replace(
        events[0],
        sample_rate=max(event.sample_rate for event in events),
        noise_multiplier=min(event.noise_multiplier for event in events),
        steps=max(event.steps for event in events),
    )
