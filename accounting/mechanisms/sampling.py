"""Drawing a sample of records or clients, for many parties at once."""

from collections.abc import Sequence

import numpy as np

from accounting.samplers import POISSON, Sampler, splitmix64
from accounting.units import WHOLE, Block, BlockLimits, UnitLists

__all__ = ["WHOLE", "Block", "BlockLimits", "UnitLists", "draw_sample", "poisson_sample", "splitmix64"]


def draw_sample(
    sampler: Sampler, units: UnitLists, rates: np.ndarray, keys: np.ndarray, draws: np.ndarray, always: Sequence[int]
) -> UnitLists:
    """The units that the sampler chooses, and those in `always`. That voids the price, and is for an audit's probes."""
    keep = sampler.chooses(units, rates, keys, draws)
    if len(always):
        keep = keep | np.isin(units.ids, always)
    return units.where(keep)


def poisson_sample(
    units: UnitLists, rates: np.ndarray, keys: np.ndarray, draws: np.ndarray, always: Sequence[int] = ()
) -> UnitLists:
    """Keep each unit with its lane's rate, for draw number `draws` of the lane's stream `keys`."""
    return draw_sample(POISSON, units, rates, keys, draws, always)
