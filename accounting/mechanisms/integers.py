"""A release in whole numbers: rounding the units' clipped vectors, and opening a sum modulo 2^bits."""

from collections.abc import Sequence
from functools import lru_cache

import numpy as np
import torch
from torch import Tensor

from accounting.integers.modular import centred
from accounting.integers.rotation import Rotation
from accounting.integers.rounding import rounded
from accounting.integers.skellam import Skellam
from accounting.mechanisms.clipping import Contributed, Vectors
from accounting.placement import placed, sent
from accounting.units import Block
from accounting.validation import InvalidValueError


class Lattice:
    """The points that each lane's whole numbers stand for, once their scale and rotation are undone.

    A release holds such points, so that tapes, audits and attacks read it as they do any other. They are not yet
    wrapped, and so say at least as much as what is really sent.

    Args:
        process: The planned noise.
        clip: The clip norm.
        multipliers: Each lane's noise multiplier.

    Attributes:
        deviations: Those of each lane's planned noise, in whole steps.
    """

    def __init__(self, process: Skellam, clip: float, multipliers: Sequence[float]) -> None:
        self._process, self._clip, self._rotation = process, clip, _rotation(process.dimension)
        self._steps = np.array([process.steps(multiplier) for multiplier in multipliers])
        self._scales = self._steps[:, None] / clip
        self.deviations = self._steps * np.array(multipliers)

    def real(self, whole: np.ndarray, like: Tensor, lanes: np.ndarray | slice = slice(None)) -> Tensor:
        """The points for whole numbers [lanes, …], of which each lane has some vectors end to end."""
        points = self._rotation.undo(whole.reshape(-1, self._process.dimension)).reshape(len(whole), -1)
        points /= self._scales[lanes]
        return sent(torch.from_numpy(points.reshape(whole.shape)).to(like.dtype), like.device)

    def rounded(self, contributed: Contributed, block: Block, draws: Sequence[int]) -> Contributed:
        """A block's vectors, each clipped and then moved to a point nearby.

        A unit's coins follow from its id and the number of its lane's sample, in `draws`, so no other unit changes
        them. They need not be secret: the price holds for each way that they can fall.
        """
        vectors, size = contributed.contributions, self._process.dimension
        if not isinstance(vectors, Vectors) or vectors.rows.shape[2] != size:
            raise InvalidValueError("contributions", f"must be plain rows of {size:,} values, to be rounded")
        factors = contributed.factors(self._clip, placed(block, vectors.rows.device).mask)
        clipped = (vectors.rows * factors[..., None]).cpu().numpy()
        whole = np.zeros(clipped.shape)
        for row, (lane, count) in enumerate(zip(block.lanes.tolist(), block.mask.sum(1).tolist(), strict=True)):
            rotated = self._rotation.apply(clipped[row, :count]) * self._scales[lane]
            for place, unit in enumerate(block.units[row, :count].tolist()):
                coins = np.random.default_rng([draws[lane], unit % 2**64])
                whole[row, place] = rounded(rotated[place], self._steps[lane], coins)
        return _Rounded(vectors.with_rows(self.real(whole, vectors.rows, block.lanes)), None, contributed.groups)

    def opened(self, totals: Tensor) -> Tensor:
        """What a server decodes from each lane's sum of releases, [lanes, dimension], if it is taken modulo 2^bits."""
        whole = np.rint(self._rotation.apply(totals.cpu().numpy()) * self._scales).astype(np.int64)
        return self.real(centred(whole, self._process.bits), totals)


class _Rounded(Contributed):
    def factors(self, clip: float, mask: Tensor) -> Tensor:
        """Clipping again would move them off their points. The rounding has bounded their length."""
        return mask.to(self.contributions.norms().dtype)


@lru_cache(maxsize=8)
def _rotation(dimension: int) -> Rotation:
    """Its signs are public and decide only accuracy, so every run has the same."""
    return Rotation(dimension, np.random.default_rng(dimension))
