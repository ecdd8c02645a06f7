"""Truncated Poisson batches: a Poisson sample above a cap is thinned at random to the cap (Ganesh, 2025).

While the other rows leave room, a step is Poisson's. Otherwise the row can only enter in another's place, which is
priced as replacing a row at half the noise. The tests hold this to dp-accounting, which has no curve and takes seconds.
"""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy import special

from accounting.events import Event, merge
from accounting.pricing.composition import Composition
from accounting.pricing.curves import EPSILONS, Curve, unsampled_curve
from accounting.pricing.mixtures import worst_pairs
from accounting.pricing.pairs import EitherPair
from accounting.pricing.pld import within_range
from accounting.pricing.samplers.poisson import poisson_lower
from accounting.pricing.samplers.ranges import EXTREME, EpsilonRange, can_be_priced, unsampled_epsilon


@dataclass(frozen=True)
class Truncated:
    """Gaussian releases on batches of at most `cap` of `records` rows, for adding, removing or replacing one."""

    event: Event
    records: int
    cap: int
    replaced: bool

    def epsilon_range(self, delta: float) -> EpsilonRange:
        figures = {EXTREME: unsampled_epsilon([self.event], delta, 2)}
        if self._composition is not None:
            figures["PLD, for truncated Poisson batches"] = self._composition.upper_epsilon(delta)
        reason = min(figures, key=lambda why: figures[why])
        # If all other rows contribute nothing, the steps are Poisson's at the rate that thinning leaves.
        with_room = self.event.sample_rate * (1 - self._chance_full)
        thinned = merge([replace(self.event, sample_rate=min(1.0, with_room + self._chance_displacing))])
        lower = poisson_lower(list(thinned), delta, 1, self.replaced)
        return EpsilonRange(min(lower, figures[reason]), figures[reason], reason)

    def curve(self) -> Curve:
        curve = unsampled_curve([self.event], 2)
        return curve if self._composition is None else np.minimum(curve, self._composition.upper_deltas(EPSILONS))

    @property
    def _chance_full(self) -> float:
        """That the other rows fill the batch."""
        return _at_least(self.cap, self.records - 1, self.event.sample_rate)

    @property
    def _chance_displacing(self) -> float:
        """That they do, and the row is in the batch all the same."""
        return _at_least(self.cap + 1, self.records, self.event.sample_rate) * self.cap / self.records

    @cached_property
    def _composition(self) -> Composition | None:
        full = max(self._chance_full, 1e-300)
        rate = min(1.0, self._chance_displacing / full)
        displacing = within_range(Event(rate, self.event.noise_multiplier / 2, self.event.steps))
        if not can_be_priced([displacing]):
            return None
        (rare,), usual = worst_pairs(displacing, 1, True), worst_pairs(within_range(self.event), 1, self.replaced)
        return Composition([[EitherPair(pair, rare, full)] for pair in usual], [self.event.steps], coarseness=0.25)


def _at_least(count: int, rows: int, rate: float) -> float:
    return float(special.betainc(count, rows - count + 1, rate)) if count <= rows else 0.0
