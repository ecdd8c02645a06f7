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
    """The server's weights w, with momentum: v ← β·v + change, and w ← w + v.

    The first `statistics` of them are batch norms' running statistics. Those take each change as it is, since a longer
    step could make a variance negative.
    """

    def __init__(self, settings: StepSettings, weights: Tensor, steps: int, statistics: int = 0) -> None:
        self.weights, self._momentum, self._statistics = weights, settings.server_momentum, statistics
        self._velocity, self._mean = torch.zeros_like(weights), weights
        self._averaged = math.ceil(settings.averaged_share * steps) - steps

    def step(self, change: Tensor, rate: float = 1.0) -> Tensor:
        """Apply a round's change, times `rate`, and return w."""
        scaled = rate * change
        self._velocity = scaled.add(self._velocity, alpha=self._momentum) if self._momentum else scaled
        self._velocity[..., : self._statistics] = change[..., : self._statistics]
        self.weights, self._averaged = self.weights + self._velocity, self._averaged + 1
        self._mean = self._mean.lerp(self.weights, 1 / self._averaged) if self._averaged > 1 else self.weights
        return self.weights

    @property
    def model(self) -> Tensor:
        """The mean of w over the last `averaged_share` of the steps."""
        return self._mean
