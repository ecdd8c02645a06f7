"""The units of many parties at once, and the blocks in which they are worked through.

A *lane* is one party's place in a stack. A *unit* is a record or a client, known by an id that it keeps.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True)
class Block:
    """Part of some lanes' units, padded to one width. `units` and `mask` are [lanes, width]."""

    lanes: np.ndarray
    units: np.ndarray
    mask: np.ndarray


@dataclass(frozen=True)
class BlockLimits:
    """About how many units and lanes a block may hold, and the multiple that its width is padded to."""

    units: int = 2**62
    lanes: int = 2**62
    width_multiple: int = 1


WHOLE = BlockLimits()


@dataclass(frozen=True)
class UnitLists:
    """A list of unit ids for each lane, stored end to end."""

    ids: np.ndarray
    counts: np.ndarray

    @classmethod
    def of(cls, lists: Sequence[np.ndarray]) -> "UnitLists":
        ids = np.concatenate([np.empty(0, np.int64), *lists])
        return cls(ids, np.array([len(units) for units in lists], dtype=np.int64))

    @property
    def starts(self) -> np.ndarray:
        return np.cumsum(self.counts) - self.counts

    def split(self) -> list[np.ndarray]:
        return np.split(self.ids, self.starts[1:])

    def select(self, lanes: np.ndarray) -> "UnitLists":
        counts = self.counts[lanes]
        shift = self.starts[lanes] - (np.cumsum(counts) - counts)
        return UnitLists(self.ids[np.repeat(shift, counts) + np.arange(counts.sum())], counts)

    def where(self, keep: np.ndarray) -> "UnitLists":
        kept = np.flatnonzero(keep)
        return UnitLists(self.ids[kept], np.diff(np.searchsorted(kept, np.cumsum(self.counts)), prepend=0))

    def blocks(self, limits: BlockLimits) -> Iterator[Block]:
        """Every unit exactly once, in blocks of lanes of like size. Empty lanes appear in none."""
        order = np.argsort(-self.counts, kind="stable")[: np.count_nonzero(self.counts)]
        starts = self.starts
        while len(order):
            longest = int(self.counts[order[0]])
            taken = min(limits.lanes, max(1, limits.units // longest))
            lanes, order = order[:taken], order[taken:]
            counts = self.counts[lanes, None]
            for first in range(0, longest, limits.units):
                width = min(limits.units, longest - first)
                slots = first + np.arange(min(limits.units, width + -width % limits.width_multiple))
                # Padding repeats the lane's last unit, so that no lane ever reads another's data.
                yield Block(lanes, self.ids[starts[lanes, None] + np.minimum(slots, counts - 1)], slots < counts)
