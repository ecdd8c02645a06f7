"""A small network that makes up features for a class."""

import math
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

_BATCH_NORM_EPSILON = 1e-5


@dataclass(frozen=True)
class Generator:
    """From uniform `noise` values and a one-hot class, through `hidden` units with batch norm and ReLU, to `width`.

    Its weights are flat, [copies, size]. It reads no record, so its batch norm is no danger to DP.
    """

    classes: int
    noise: int
    hidden: int
    width: int

    def initial_weights(self, draws: np.random.Generator) -> Tensor:
        """Drawn as PyTorch draws them. The first layer has no bias, which the batch norm would cancel."""
        inputs, last = self.noise + self.classes, (self.hidden + 1) * self.width
        first = draws.uniform(-1, 1, inputs * self.hidden) / math.sqrt(inputs)
        parts = first, np.ones(self.hidden), np.zeros(self.hidden), draws.uniform(-1, 1, last) / math.sqrt(self.hidden)
        return _tensor(np.concatenate(parts))

    def sample(self, weights: Tensor, counts: Tensor, size: int, draws: np.random.Generator) -> tuple[Tensor, Tensor]:
        """Features, [copies, size, width], and their classes, in proportion to `counts` [copies, classes]."""
        uniform, edges = _tensor(draws.random((size, self.noise + 1))), counts.cumsum(1)[:, None]
        y = (uniform[:, :1] * edges[..., -1:] >= edges[..., :-1]).sum(2)
        one_hot = (y[..., None] == torch.arange(self.classes)).to(weights.dtype)
        inputs = torch.cat([uniform[:, 1:].expand(len(weights), -1, -1), one_hot], 2)
        rows = inputs.shape[2] + 2
        first = weights[:, : rows * self.hidden].unflatten(1, (rows, self.hidden))
        last = weights[:, rows * self.hidden :].unflatten(1, (self.hidden + 1, self.width))
        hidden = inputs @ first[:, :-2]
        centred = hidden - hidden.mean(1, keepdim=True)
        normalised = centred * (centred.square().mean(1, keepdim=True) + _BATCH_NORM_EPSILON).rsqrt()
        return (normalised * first[:, -2:-1] + first[:, -1:]).relu() @ last[:, :-1] + last[:, -1:], y


def _tensor(values: np.ndarray) -> Tensor:
    return torch.as_tensor(values, dtype=torch.get_default_dtype())
