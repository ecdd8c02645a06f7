"""The price of a list of events, as ε at a given δ."""

import math
from collections.abc import Iterable, Sequence
from functools import lru_cache
from typing import NamedTuple

from accounting.events import Event, merge
from accounting.pricing.pld import pld_epsilon
from accounting.pricing.rdp import rdp_epsilon
from accounting.validation import check_delta


class Epsilon(NamedTuple):
    """The privacy cost of some releases, as two upper bounds on ε at one δ.

    Attributes:
        rdp: The headline, by Rényi differential privacy (Mironov, 2017). Calibration uses it.
        pld: The tighter figure, by the privacy loss distribution, or None where that can't be computed.
    """

    rdp: float
    pld: float | None


def epsilon(sample_rate: float, noise_multiplier: float, steps: int, delta: float = 1e-5) -> Epsilon:
    """The ε of DP-SGD (Abadi et al., 2016): Gaussian releases on Poisson samples, under add/remove neighbours.

    It does not hold for shuffled or fixed-size batches, in which one row displaces another.
    `accounting.pricing.training.Training` prices those.

    Args:
        sample_rate: The chance that a unit is in one sample.
        noise_multiplier: The noise's standard deviation over the clip norm.
        steps: The number of releases.
        delta: The δ at which ε is given.

    >>> cost = epsilon(sample_rate=0.01, noise_multiplier=4, steps=10_000)
    >>> round(cost.rdp, 2), round(cost.pld, 2)
    (1.04, 0.95)
    """
    return compose([Event(sample_rate, noise_multiplier, steps)], delta)


def compose(events: Iterable[Event], delta: float = 1e-5) -> Epsilon:
    """The ε of several events on the same data, in any order. It is usually far below the sum of their own.

    Args:
        events: The releases to price, such as a plan's `events`.
        delta: The δ at which ε is given.

    >>> compose([Event(0.01, 4, 6000), Event(0.01, 4, 4000)]) == epsilon(0.01, 4, 10_000)
    True
    """
    return _compose(merge(events), check_delta(delta))


def headline_epsilon(events: Iterable[Event], delta: float) -> float:
    """The RDP figure of `compose`, without the time that PLD takes."""
    merged, delta = merge(events), check_delta(delta)
    return 0.0 if _chance_of_being_sampled(merged) <= delta else rdp_epsilon(merged, delta)


@lru_cache(maxsize=256)
def _compose(events: tuple[Event, ...], delta: float) -> Epsilon:
    rdp = headline_epsilon(events, delta)
    if rdp in (0, math.inf):
        return Epsilon(rdp, rdp)
    pld = pld_epsilon(events, delta, rdp)
    # Both are upper bounds, and PLD's grid can be the looser one when ε is tiny.
    return Epsilon(rdp, None if pld is None else min(pld, rdp))


def _chance_of_being_sampled(events: Sequence[Event]) -> float:
    if any(event.sample_rate == 1 for event in events):
        return 1.0
    return -math.expm1(sum(event.steps * math.log1p(-event.sample_rate) for event in events))
