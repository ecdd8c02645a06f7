"""One release of a secure sum of whole numbers: from the units' clipped vectors to what the server decodes."""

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
from accounting.units import Block
from accounting.validation import InvalidValueError


class IntegerSum:
    """Each lane's sum of rounded vectors and noise.

    Its real tensors have the padded size and the vectors' own units, with the rotation undone.

    Args:
        process: The planned noise.
        clip: The clip norm.
        multipliers: Each lane's noise multiplier.
        like: The release, [lanes, size].

    Attributes:
        totals: [lanes, padded size], before the modulus.
        deviations: What each lane's noise must have, in whole steps.
    """

    def __init__(self, process: Skellam, clip: float, multipliers: Sequence[float], like: Tensor) -> None:
        self._process, self._like, self._rotation = process, like, _rotation(process.dimension)
        self._steps = np.array([process.steps(multiplier) for multiplier in multipliers])
        self._scales = self._steps[:, None] / clip
        self.deviations = self._steps * np.array(multipliers)
        self.totals = np.zeros((len(like), process.dimension))

    def add(self, contributed: Contributed, block: Block, factors: Tensor, seeds: Sequence[list[int]]) -> np.ndarray:
        """Add a block's vectors, and return them as they were rounded: [lanes, units, padded size].

        A unit's coins come from its lane's entry of `seeds` and its own id, so that no other unit changes them.
        """
        vectors, size = contributed.contributions, self._process.size
        if not isinstance(vectors, Vectors) or contributed.groups is not None or vectors.rows.shape[2] != size:
            raise InvalidValueError("contributions", f"must be plain rows of {size:,} values, to be rounded")
        whole = np.zeros((*block.mask.shape, self._process.dimension))
        clipped = (vectors.rows * factors[..., None]).cpu().numpy()
        for row, (lane, count) in enumerate(zip(block.lanes.tolist(), block.mask.sum(1).tolist(), strict=True)):
            whole[row, :count, :size] = clipped[row, :count]
            rotated = self._rotation.apply(whole[row, :count]) * self._scales[lane]
            for place, unit in enumerate(block.units[row, :count].tolist()):
                coins = np.random.default_rng([*seeds[lane], unit % 2**64])
                whole[row, place] = rounded(rotated[place], self._steps[lane], coins)
        self.totals[block.lanes] += whole.sum(1)
        return whole

    def real(self, whole: np.ndarray, lanes: np.ndarray | slice = slice(None)) -> Tensor:
        """Whole numbers [lanes, …, padded size] as real ones."""
        undone = self._rotation.undo(whole.reshape(-1, whole.shape[-1])).reshape(len(whole), -1) / self._scales[lanes]
        return torch.from_numpy(undone.reshape(whole.shape)).to(self._like)

    def restore(self, lane: int, real: Tensor) -> None:
        """Put what a tape returns in place of a lane's total."""
        self.totals[lane] = np.rint(self._rotation.apply(real.cpu().numpy()[None])[0] * self._scales[lane])

    def decoded(self) -> Tensor:
        """What the server gets, [lanes, size]. Sums modulo 2^bits are the same wherever the modulus is taken."""
        return self.real(centred(self.totals.astype(np.int64), self._process.bits))[:, : self._process.size]


@lru_cache(maxsize=8)
def _rotation(dimension: int) -> Rotation:
    """Its signs are public and cost only accuracy, so every run has the same."""
    return Rotation(dimension, np.random.default_rng(dimension))
