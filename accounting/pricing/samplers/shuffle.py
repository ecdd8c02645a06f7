"""A shuffling loader: it cuts a uniformly random order of the rows into batches of one size.

A claim does not say whether the order is drawn anew for each epoch, nor whether the remainder is dropped, is a batch of
its own, or joins the last batch. Both bounds hold for each of these readings.
"""

import math
from dataclasses import dataclass, replace
from functools import lru_cache

import numpy as np

from accounting.events import Event
from accounting.pricing.composition import MOST_STEPS
from accounting.pricing.curves import Curve, unsampled_curve
from accounting.pricing.samplers.epochs import MOST_BATCHES, MOST_NOISE, Attack, attacked_epsilon, batches_in_an_epoch
from accounting.pricing.samplers.ranges import EpsilonRange, Neighbours, unsampled_epsilon


@lru_cache(maxsize=256)
def shuffle_range(event: Event, delta: float, rows: int, neighbours: Neighbours) -> EpsilonRange:
    epochs = _epochs_begun(event)
    reason = f"shuffling earns no amplification: a row is used in {epochs:,} epoch(s)"
    if neighbours == "add-remove":
        reason += ", and pushes another row out of its batch"
    upper = min(unsampled_epsilon(events, delta, moved) for events, moved in _dominating(event, rows, neighbours))
    return EpsilonRange(_lower(event, delta, rows, neighbours), upper, reason)


def shuffle_curve(event: Event, rows: int, neighbours: Neighbours) -> Curve:
    return np.min([unsampled_curve(events, moved) for events, moved in _dominating(event, rows, neighbours)], axis=0)


def _epochs_begun(event: Event) -> int:
    return -(-event.steps // batches_in_an_epoch(event.sample_rate)[0])


def _dominating(event: Event, rows: int, neighbours: Neighbours) -> list[tuple[list[Event], int]]:
    """Runs without sampling that are each no more private, with the clip norms by which their sums move."""
    once = replace(event, steps=_epochs_begun(event))
    if neighbours != "add-remove":
        return [([once], rows if neighbours == "zero-out" else 2 * rows)]
    # An added row moves its batch by two clip norms, and the row that it displaces moves the last batch by one.
    if event.laplace and rows > 1:
        by_epoch = ([once], 3 * rows)
    else:
        by_epoch = ([once, replace(once, noise_multiplier=once.noise_multiplier / 2)], rows)
    return [by_epoch, ([event], 2 * rows)]


@dataclass(frozen=True)
class _Reading:
    """One kind of loader. The attacker watches an epoch's first `watched` batches, which are full.

    With `last_shrinks`, the last of them is the one that loses a row when the data do. It is then of no use for
    finding the row, but its sum always differs by one clip norm.
    """

    event: Event
    watched: int
    last_shrinks: bool
    keeps_order: bool

    @property
    def usable(self) -> int:
        return self.watched - self.last_shrinks

    @property
    def missed(self) -> float:
        """The chance that a row is in none of an epoch's usable batches."""
        return max(0.0, 1 - self.usable * self.event.sample_rate)

    def lower_epsilon(self, attack: Attack, delta: float) -> float:
        event = self.event
        epochs, rest = divmod(event.steps, batches_in_an_epoch(event.sample_rate)[1])
        epochs, rest = min(epochs, MOST_STEPS), min(rest, self.usable)
        seen = 1 - attack.rows * self.missed
        releases = []
        if epochs:
            releases.append((attack.view(event, self.watched).pair(1 if self.keeps_order else seen), epochs))
        if epochs and self.last_shrinks:
            releases.append((Attack("largest", 1).view(event, 1).pair(), epochs))
        if rest:
            chance = rest / self.usable if self.keeps_order else rest * event.sample_rate
            releases.append((replace(attack, rows=1).view(event, rest).pair(chance), 1))
        if not self.keeps_order:
            return attacked_epsilon(releases, delta)
        # In one order the rows are seen in every epoch or in none, which is sampling them once.
        if_seen = attacked_epsilon(releases, delta / seen)
        return float(np.logaddexp(math.log1p(-seen), math.log(seen) + if_seen)) if seen < 1 else if_seen


def _lower(event: Event, delta: float, rows: int, neighbours: Neighbours) -> float:
    """The best attack on the reading that is hardest to attack."""
    if event.noise_multiplier > MOST_NOISE or event.sample_rate < 1e-12:
        return 0.0
    full, longest = batches_in_an_epoch(event.sample_rate)
    watched = min(full, MOST_BATCHES)
    can_shrink = neighbours == "add-remove" and watched > 1
    readings = [_Reading(event, watched, shrinks, False) for shrinks in {False, can_shrink}]
    if event.steps >= longest:
        readings += [replace(reading, keeps_order=True) for reading in readings if reading.missed > 1e-12]
    return min(
        max(reading.lower_epsilon(attack, delta) for attack in _attacks(reading, rows, neighbours))
        for reading in readings
    )


def _attacks(reading: _Reading, rows: int, neighbours: Neighbours) -> list[Attack]:
    """If every other row pulls the opposite way, the row shifts its batch by 2, and a zeroed one by 1."""
    shift = 1 if neighbours == "zero-out" else 2
    attacks = [Attack("ratio", shift), Attack("largest", 2, 2 - shift)]
    # Use only as many of the person's rows as are likely to be seen together.
    if rows * reading.missed > 0.5:
        rows = int(0.5 / reading.missed)
    if rows > 1:
        attacks.append(Attack("largest", shift, rows=rows))
    if rows > 1 and not reading.event.laplace:
        attacks.append(Attack("total", shift, rows=rows))
    return attacks
