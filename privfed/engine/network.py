"""One architecture, evaluated under many flat weight vectors at once."""

from abc import ABC, abstractmethod

import torch
from torch import Tensor, nn

from accounting.clipping import Contributions
from accounting.sampling import BlockLimits


class Network(ABC):
    """Weights are [lanes, size], inputs [lanes, records, …] and labels [lanes, records]. The loss is cross-entropy.

    `limits` say how much of a stack to hand over at a time.
    """

    limits: BlockLimits

    def __init__(self, module: nn.Module) -> None:
        self.module = module
        trained = {name: parameter for name, parameter in module.named_parameters() if parameter.requires_grad}
        self.shapes = {name: parameter.shape for name, parameter in trained.items()}
        self.initial_weights = torch.cat([parameter.detach().flatten() for parameter in trained.values()])
        self.size = len(self.initial_weights)
        self._sizes = [shape.numel() for shape in self.shapes.values()]

    def split(self, weights: Tensor) -> list[Tensor]:
        """Views of [..., size] as the model's tensors [..., *shape]."""
        leading, pieces = weights.shape[:-1], weights.split_with_sizes(self._sizes, dim=-1)
        return [piece.view(leading + shape) for piece, shape in zip(pieces, self.shapes.values(), strict=True)]

    def unflatten(self, weights: Tensor) -> dict[str, Tensor]:
        return dict(zip(self.shapes, self.split(weights), strict=True))

    @abstractmethod
    def logits(self, weights: Tensor, x: Tensor) -> Tensor:
        """[lanes, records, classes], in evaluation mode."""

    @abstractmethod
    def record_gradients(self, weights: Tensor, x: Tensor, y: Tensor) -> Contributions:
        """Each record's gradient, for a mechanism to clip."""

    @abstractmethod
    def gradient_sum(self, weights: Tensor, x: Tensor, y: Tensor, factors: Tensor) -> Tensor:
        """Σ factor·gradient without clipping, [lanes, size]."""
