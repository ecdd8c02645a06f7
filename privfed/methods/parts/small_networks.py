"""Little MLPs that a method trains for its own use, from public randomness alone."""

from collections.abc import Callable
from itertools import pairwise

import numpy as np
import torch
from torch import Tensor, nn

from privfed.devices import on_current_device
from privfed.models.building import seeded_torch
from privfed.models.networks.dense import DenseNetwork
from privfed.tasks import Classification


class SmallNetwork:
    """Some `copies` of a ReLU network, each trained by Adam. Inputs and outputs are [copies, rows, values]."""

    def __init__(self, widths: tuple[int, ...], copies: int = 1, rate: float = 3e-3) -> None:
        with seeded_torch(sum(widths)), torch.device("cpu"):
            layers = [part for sizes in pairwise(widths) for part in (nn.Linear(*sizes), nn.ReLU())]
        self.network = DenseNetwork(
            on_current_device(nn.Sequential(nn.Flatten(), *layers[:-1])), Classification(widths[-1])
        )
        self.weights = self.network.initial_weights.repeat(copies, 1)
        self._optimiser = torch.optim.Adam([self.weights], rate, fused=True)

    def __call__(self, x: Tensor, weights: Tensor | None = None) -> Tensor:
        return self.network.forward(self.weights if weights is None else weights, x).logits

    def step(self, x: Tensor, loss: Callable[[Tensor], Tensor]) -> None:
        """One step down `loss(outputs)`."""
        self.weights.grad = self.network.gradient_of(self.weights, x, lambda outputs: loss(outputs.logits))
        self._optimiser.step()


def normal(generator: np.random.Generator, *shape: int) -> Tensor:
    """Standard normal numbers from a public generator."""
    return torch.as_tensor(generator.standard_normal(shape, dtype=np.float32), dtype=torch.get_default_dtype())
