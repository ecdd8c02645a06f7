"""Poisson sampling: each row joins each batch by its own coin. Zeroing a row out is then the same as removing it."""

import math
from functools import lru_cache

from accounting.events import Event
from accounting.pricing.accountant import compose
from accounting.pricing.mixtures import Profile
from accounting.pricing.pld import MOST_EVENTS, within_range
from accounting.pricing.samplers.ranges import EXTREME, NO_NOISE, EpsilonRange, can_be_priced, eased, unsampled_epsilon


@lru_cache(maxsize=256)
def poisson_range(events: tuple[Event, ...], delta: float, rows: int = 1, replaced: bool = False) -> EpsilonRange:
    """For merged events. Those whose noise is not known raise the upper bound alone."""
    if not events:
        return EpsilonRange(0.0, 0.0, "nothing is released", 0.0)
    known = [event for event in events if event.has_known_noise]
    hidden = math.prod((1 - e.sample_rate) ** (rows * e.steps) for e in known if e.noise_multiplier == 0)
    if 1 - hidden > delta:
        return NO_NOISE
    found = poisson_upper(events, delta, rows, replaced)
    if found.lower == found.upper:
        return found
    return found._replace(lower=min(found.upper, poisson_lower(known, delta, rows, replaced)))


def poisson_upper(events: tuple[Event, ...], delta: float, rows: int, replaced: bool) -> EpsilonRange:
    """The upper bound of `poisson_range` for events with noise, without the time that a lower bound takes."""
    known = [event for event in events if event.has_known_noise]
    is_plain = rows == 1 and not replaced
    rdp, pld = compose(events, delta) if is_plain else (None, None)
    upper = unsampled_epsilon(events, delta, rows * (1 + replaced)) if len(known) == len(events) else math.inf
    if all(event.sample_rate == 1 and event.is_gaussian for event in events):
        return EpsilonRange(upper, upper, "exact, for Gaussian noise without sampling", rdp)
    if pld is None and len(known) == len(events) <= MOST_EVENTS and can_be_priced(events):
        pld = _profile(tuple(map(within_range, events)), rows, replaced).upper_epsilon(delta)
    sampling = "without sampling" if all(event.sample_rate == 1 for event in events) else "for Poisson sampling"
    figures = {EXTREME: upper, f"RDP, {sampling}": rdp, f"PLD, {sampling}": pld}
    upper, _, reason = min((f, -rank, why) for rank, (why, f) in enumerate(figures.items()) if f is not None)
    return EpsilonRange(0.0, upper, reason, rdp)


def poisson_lower(events: list[Event], delta: float, rows: int, replaced: bool) -> float:
    """A lower bound, from the longest events. Leaving the others out can only lower ε."""
    kept = sorted(filter(None, map(eased, events)), key=lambda event: -event.steps)[:MOST_EVENTS]
    return _profile(tuple(kept), rows, replaced).lower_epsilon(delta) if kept else 0.0


@lru_cache(maxsize=1)
def _profile(events: tuple[Event, ...], rows: int, replaced: bool) -> Profile:
    """Both bounds usually need the same one."""
    return Profile(events, rows=rows, replaced=replaced)
