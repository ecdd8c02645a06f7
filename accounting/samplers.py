"""Samplers: the ways of choosing which units take part in a release. A new one subclasses `Sampler`."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from typing import ClassVar

import numpy as np

from accounting.events import Event
from accounting.units import UnitLists
from accounting.validation import InvalidValueError

_GOLDEN = np.uint64(0x9E3779B97F4A7C15)
_COINS_IN_CACHE = 2**14


def splitmix64(keys: np.ndarray, positions: np.ndarray) -> np.ndarray:
    """The word at each position of the SplitMix64 stream (Steele, Lea and Flood, 2014) that each key starts."""
    words = (positions.astype(np.uint64) + np.uint64(1)) * _GOLDEN + keys
    words ^= words >> np.uint64(30)
    words *= np.uint64(0xBF58476D1CE4E5B9)
    words ^= words >> np.uint64(27)
    words *= np.uint64(0x94D049BB133111EB)
    words ^= words >> np.uint64(31)
    return words


class TurnRule(ABC):
    """A limit on when a unit may be sampled, with what one ledger remembers in order to enforce it."""

    @abstractmethod
    def admit(self, number: int, units: np.ndarray) -> None:
        """Take note of a sample, or refuse it by raising `OutsidePlanError`. The message must name no unit.

        Args:
            number: How many samples the stage has had before this one.
            units: The ids in the sample.
        """

    def resume(self, samples: int) -> None:
        """Go on after `samples` samples that this rule never saw. It is refused unless a subclass knows how."""
        raise InvalidValueError("state", f"can't be resumed: {type(self).__name__} has lost the earlier turns")


class Sampler(ABC):
    """A way of choosing the units of each sample, with what that does to the price.

    A subclass is a frozen dataclass, since it is part of a plan. It needs only `chooses`, and is then priced as if
    every unit were in every sample.

    Attributes:
        tosses_coins: Whether each unit joins each sample independently, at the stage's rate. An audit tests that.
        counts_by_stage: Whether `draws` counts only the samples of this sampler's stage, as a schedule needs.
            Coins must not, or two stages would share them.
    """

    tosses_coins: ClassVar[bool] = False
    counts_by_stage: ClassVar[bool] = False

    @abstractmethod
    def chooses(self, units: UnitLists, rates: np.ndarray, keys: np.ndarray, draws: np.ndarray) -> np.ndarray:
        """Whether each of `units.ids` is in its lane's sample.

        A unit's turns must not depend on which other units exist, or adding one could move a sum by more than the
        clip norm.

        Args:
            units: All the units of each lane.
            rates: Each lane's sample rate.
            keys: Each lane's secret 64-bit key, for `splitmix64`.
            draws: How many samples each lane's party has drawn before, in all its stages unless `counts_by_stage`.
        """

    def event(self, unsampled: Event, rate: float) -> Event:
        """The event that prices releases with independent noise on these samples.

        Args:
            unsampled: Their event if every unit were in every sample.
            rate: The stage's sample rate. An event may have a rate below 1 only for secret, independent coins.
        """
        return unsampled

    def start(self) -> TurnRule | None:
        """A fresh rule for one stage of one ledger, if the price relies on when units take their turns.

        An audit starts another, and holds the recorded samples to it.
        """
        return None


@dataclass(frozen=True)
class Poisson(Sampler):
    """Poisson sampling: each unit joins each sample by its own secret coin.

    A unit's coin is the word at its id, so adding or removing a unit changes no other's coin.
    """

    tosses_coins = True

    def chooses(self, units: UnitLists, rates: np.ndarray, keys: np.ndarray, draws: np.ndarray) -> np.ndarray:
        keys, limits = splitmix64(keys, draws), (rates * 2.0**53).astype(np.uint64)
        chosen, edges = np.empty(len(units.ids), dtype=bool), np.concatenate([[0], np.cumsum(units.counts)])
        step = max(1, _COINS_IN_CACHE * len(keys) // max(1, len(chosen)))
        for first in range(0, len(keys), step):
            lanes, own = slice(first, first + step), slice(edges[first], edges[min(first + step, len(keys))])
            coins = splitmix64(np.repeat(keys[lanes], units.counts[lanes]), units.ids[own])
            coins >>= np.uint64(11)
            np.less(coins, np.repeat(limits[lanes], units.counts[lanes]), out=chosen[own])
        return chosen

    def event(self, unsampled: Event, rate: float) -> Event:
        return replace(unsampled, sample_rate=rate)


POISSON = Poisson()
