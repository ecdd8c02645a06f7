"""The price of a list of events, as ε at a given δ."""

import math
from collections.abc import Iterable, Sequence
from functools import lru_cache
from typing import NamedTuple

from accounting.plan import Event, merge
from accounting.pricing.pld import pld_epsilon
from accounting.pricing.rdp import rdp_epsilon
from accounting.validation import check_delta


class Epsilon(NamedTuple):
    """Two upper bounds on ε. `rdp` is the headline; `pld` is tighter, and None where it can't be computed."""

    rdp: float
    pld: float | None


def epsilon(sample_rate: float, noise_multiplier: float, steps: int, delta: float = 1e-5) -> Epsilon:
    """ε of `steps` Gaussian releases on Poisson samples, under add/remove neighbours.

    It does not hold for shuffled or fixed-size batches, in which one row displaces another.
    `accounting.pricing.training.Training` prices those.
    """
    return compose([Event(sample_rate, noise_multiplier, steps)], delta)


def compose(events: Iterable[Event], delta: float = 1e-5) -> Epsilon:
    """ε of all these events on the same data, in any order."""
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
