"""The Gaussian noise of `stream.fill_with_noise`, drawn on a device. A seed gives the same values, up to rounding.

A rare word is refined as on the CPU, but with no wait: the rarest of each 1,024 is, and from one spare number. So
about one value in 10⁹ differs from the CPU's, and the tail ends at 10 deviations, beyond which lies a mass of 10⁻²³.
"""

import math
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from accounting.noise import aes
from accounting.noise.stream import RARE_WORDS, NoiseStream, rare_share
from accounting.placement import sent

_SEARCHED_TOGETHER = 1024
_VALUES_AT_ONCE = 2**27
_VALUES_AT_ONCE_IN_TORCH = 2**23


class DeviceNoise:
    """Some parties' noise streams, with their keys on a device."""

    def __init__(self, streams: Sequence[NoiseStream], device: torch.device) -> None:
        self._streams, self._device, self._encrypt = streams, device, aes.encryption_on(device)
        self._keys = self._sent(aes.round_keys([stream.key for stream in streams]))
        self._table = self._sent(aes.tables())

    def fill(self, out: Tensor, deviations: np.ndarray) -> None:
        """Overwrite each row of `out` with Gaussian noise from its own stream alone."""
        blocks = -(-out.shape[1] // 4)
        starts = self._sent(np.array([stream.skip(blocks) for stream in self._streams], dtype=np.int64))[:, None]
        scales = self._sent(deviations).to(out.dtype)[:, None]
        most = _VALUES_AT_ONCE_IN_TORCH if self._encrypt is aes.encrypt_in_torch else _VALUES_AT_ONCE
        step = max(1, most // max(1, out.shape[1]))
        for first in range(0, len(out) if blocks else 0, step):
            rows = slice(first, first + step)
            self._fill_rows(out[rows], self._keys[rows], starts[rows], scales[rows], blocks)

    def _fill_rows(self, out: Tensor, keys: Tensor, starts: Tensor, scales: Tensor, blocks: int) -> None:
        numbers = starts + torch.arange(blocks, device=self._device)
        sizes, angles = self._encrypt(keys, self._table, numbers, False).view(len(out), 2, -1).float().unbind(1)
        radii = self._logs(sizes.abs(), keys, starts).mul_(-2).sqrt_() * scales
        angles, pairs = angles * (math.pi * 2.0**-31), 2 * blocks
        for turn, half in ((torch.cos, out[:, :pairs]), (torch.sin, out[:, pairs:])):
            width = half.shape[1]
            torch.mul(radii[:, :width], turn(angles[:, :width]), out=half)

    def _logs(self, sizes: Tensor, keys: Tensor, starts: Tensor) -> Tensor:
        """ln u for u = size/2³¹, with a finer u where the size is near either end."""
        padding = -sizes.shape[1] % _SEARCHED_TOGETHER
        margins = torch.nn.functional.pad(torch.minimum(sizes, 2**31 - sizes), (0, padding), value=2.0**31)
        least, places = margins.view(len(sizes), -1, _SEARCHED_TOGETHER).min(2)
        places = places + torch.arange(0, margins.shape[1], _SEARCHED_TOGETHER, device=self._device)
        spare = self._encrypt(keys, self._table, 4 * starts + places, True).long() & (2**32 - 1)
        fresh = rare_share() * 2.0**-52 * ((spare[..., 1] << 20 | spare[..., 0] >> 12).double() + 0.5)
        logs = sizes.add_(0.25).mul_(2.0**-31).log_().clamp_(max=-(2.0**-33))
        coarse = logs.gather(1, places)
        refined = torch.where(coarse < -1, fresh.log(), (-fresh).log1p()).float()
        return logs.scatter_(1, places, torch.where(least < RARE_WORDS, refined, coarse))

    def _sent(self, array: np.ndarray) -> Tensor:
        return sent(torch.from_numpy(array), self._device)
