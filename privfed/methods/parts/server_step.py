"""What a server does with each round's mean change. It reads only what was released, so it costs no privacy."""

import math

import torch
from torch import Tensor

from privfed.methods.base import Settings, Share


class StepSettings(Settings):
    """The settings of a `Server`."""

    server_momentum: Share = 0.0
    averaged_share: Share = 0.0


class Server:
    """The server's weights w, with momentum: v ← β·v + change, and w ← w + v."""

    def __init__(self, settings: StepSettings, weights: Tensor, steps: int) -> None:
        self.weights, self._momentum = weights, settings.server_momentum
        self._velocity, self._mean = torch.zeros_like(weights), weights
        self._averaged = math.ceil(settings.averaged_share * steps) - steps

    def step(self, change: Tensor) -> Tensor:
        """Apply a round's change, and return w."""
        self._velocity = change.add(self._velocity, alpha=self._momentum) if self._momentum else change
        self.weights, self._averaged = self.weights + self._velocity, self._averaged + 1
        self._mean = self._mean.lerp(self.weights, 1 / self._averaged) if self._averaged > 1 else self.weights
        return self.weights

    @property
    def model(self) -> Tensor:
        """The mean of w over the last `averaged_share` of the steps."""
        return self._mean
