"""One architecture, evaluated under many flat weight vectors at once."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np
import torch
from torch import Tensor, nn

from accounting.mechanisms.clipping import Contributions
from accounting.mechanisms.sampling import BlockLimits
from privfed.devices import current_device
from privfed.errors import ModelError
from privfed.models.networks.order import Use, in_order_of_use, uses_of
from privfed.models.norms import running_statistics
from privfed.tasks import Task


class Outputs(NamedTuple):
    """What a network gives, [lanes, records, …]. The features are what the last linear layer to run reads."""

    features: Tensor
    logits: Tensor


RecordLoss = Callable[[Outputs], Tensor]
"""Each record's loss, [lanes, records], from its own outputs alone."""


class Network(ABC):
    """A model's architecture and its task, evaluated under many weight vectors at once.

    Weights are [lanes, size], inputs [lanes, records, …] and targets [lanes, records]. `why_not_stacked` is set if
    lanes and records go through a loop.

    Attributes:
        statistics: How many of the weights, from the first, are batch norms' running statistics. No optimiser may
            touch those.
        least_rows: The fewest rows of a batch that it trains on. A smaller one counts as empty.
    """

    is_linear_chain = False
    has_batch_norm = False
    least_rows = 1
    why_not_stacked: str | None = None

    def __init__(self, module: nn.Module, task: Task) -> None:
        self.module = module
        self.task = task
        if not any(parameter.requires_grad for parameter in module.parameters()):
            raise ModelError("model: it has no parameter to train")
        tensors = weight_tensors(module)
        self.shapes = {name: tensor.shape for name, tensor in tensors.items()}
        self.initial_weights = torch.cat([tensor.detach().flatten() for tensor in tensors.values()])
        self.statistics = sum(tensor.numel() for tensor in running_statistics(module).values())
        self.size = len(self.initial_weights)
        self._sizes = [shape.numel() for shape in self.shapes.values()]
        self._uses: dict[tuple[int, ...], list[Use]] = {}

    @property
    def limits(self) -> BlockLimits:
        """How much of a stack to hand over at a time. That halves whenever the device runs out of memory."""
        limits, since = self._limits, _halvings() - self._earlier_halvings
        if since <= 0:
            return limits
        return replace(limits, units=max(1, limits.units >> since), lanes=max(1, limits.lanes >> since))

    @limits.setter
    def limits(self, limits: BlockLimits) -> None:
        self._limits, self._earlier_halvings = limits, _halvings()

    @property
    def batch_limits(self) -> BlockLimits:
        """`limits` for the batches of training steps, which batch norms don't allow to be cut."""
        return self.limits

    def in_training(self, mask: Tensor, into: tuple[Tensor, Tensor] | None = None) -> Self:
        """The network for one training step. Without batch norms, that is this one.

        Args:
            mask: The real rows of each lane's whole batch, [lanes, records], by whose statistics it normalises.
            into: The clients' weights, and the lanes' rows in them. A pass moves the running statistics there.
        """
        return self

    def without_statistics(self, change: Tensor) -> Tensor:
        """A change of the weights, [..., size], with zero for the running statistics."""
        return nn.functional.pad(change[..., self.statistics :], (self.statistics, 0)) if self.statistics else change

    def split(self, weights: Tensor) -> list[Tensor]:
        """Views of [..., size] as the model's tensors [..., *shape]."""
        leading, pieces = weights.shape[:-1], weights.split_with_sizes(self._sizes, dim=-1)
        return [piece.view(leading + shape) for piece, shape in zip(pieces, self.shapes.values(), strict=True)]

    def unflatten(self, weights: Tensor) -> dict[str, Tensor]:
        return dict(zip(self.shapes, self.split(weights), strict=True))

    def in_order_of_use(self, weights: Tensor, input_shape: tuple[int, ...]) -> list[Tensor]:
        """The trained tensors of `split`, from the input layer's to the head's, however the model declares them."""
        return in_order_of_use(self.unflatten(weights), self._uses_on(input_shape))

    def linear_head(self, input_shape: tuple[int, ...]) -> tuple[str, str] | None:
        """The names of the last layer's weight and bias, if it is a plain linear one with a row for each output.

        Both must be trained, and used nowhere else.
        """
        uses = [use for use in self._uses_on(input_shape) if self.shapes.keys() & use.names]
        if not uses or uses[-1].function is not nn.functional.linear or not uses[-1].is_direct:
            return None
        own = [name for name in uses[-1].names if name in self.shapes and all(name not in u.names for u in uses[:-1])]
        is_head = len(own) == 2 and self.shapes[own[0]][:-1] == self.shapes[own[1]] == (self.task.output_size,)
        return (own[0], own[1]) if is_head else None

    def random_weights(self, generator: np.random.Generator) -> Tensor:
        """[1, size], drawn as PyTorch starts linear and convolutional layers. Other layers start as they did."""
        uniform = torch.from_numpy(generator.random((1, self.size), dtype=np.float32)).mul_(2).sub_(1)
        uniform = uniform.to(self.initial_weights.device)
        return torch.where(self._random_bounds > 0, uniform * self._random_bounds, self.initial_weights)

    def gradient_tensors(self, weights: Tensor, x: Tensor, y: Tensor, factors: Tensor) -> Sequence[Tensor]:
        """The gradient of Σ factor·loss for each of the model's tensors, differentiable in `x`."""
        tensors = [tensor.requires_grad_() for tensor in self.split(weights.detach())]
        loss = (self.task.losses(self.forward(tensors, x).logits, y) * factors).sum()
        return torch.autograd.grad(loss, tensors, create_graph=True, materialize_grads=True)

    def gradient_of(self, weights: Tensor, x: Tensor, loss: Callable[[Outputs], Tensor]) -> Tensor:
        """[lanes, size], for any loss that is a sum over lanes."""
        tensors = [tensor.requires_grad_() for tensor in self.split(weights.detach())]
        if not (total := loss(self.forward(tensors, x, first_order=True)).sum()).requires_grad and self.has_batch_norm:
            return torch.zeros_like(weights)  # every batch is too small
        gradients = torch.autograd.grad(total, tensors, materialize_grads=True)
        return torch.cat([gradient.reshape(len(weights), -1) for gradient in gradients], dim=1)

    def derivative_along(
        self, weights: Tensor, direction: Tensor, x: Tensor, part: Callable[[Outputs], Tensor]
    ) -> Tensor:
        """J·direction for each record, where J is the Jacobian of that part of its outputs in the weights."""
        tensors = [tensor.requires_grad_() for tensor in self.split(weights.detach())]
        outputs = part(self.forward(tensors, x))
        if not outputs.requires_grad:
            return torch.zeros_like(outputs)
        # The gradient of u·outputs is linear in u, so differentiating it again gives the product.
        weighting = torch.zeros_like(outputs, requires_grad=True)
        gradients = torch.autograd.grad(outputs, tensors, weighting, create_graph=True, allow_unused=True)
        pairs = zip(gradients, self.split(direction), strict=True)
        return torch.autograd.grad([(g * along).sum() for g, along in pairs if g is not None], weighting)[0]

    def losses(self, weights: Tensor, x: Tensor, y: Tensor) -> Tensor:
        """Each record's loss, [lanes, records], in evaluation mode."""
        return self.task.losses(self.logits(weights, x), y)

    def predict(self, weights: Tensor, x: Tensor) -> Tensor:
        """One model's logits on any number of records, [records, outputs]."""
        return torch.cat([self.logits(weights[None], part[None])[0] for part in x.split(self.limits.units)])

    def forward(self, weights: Tensor | Sequence[Tensor], x: Tensor, *, first_order: bool = False) -> Outputs:
        """Differentiable in both, in evaluation mode. Weights with one lane serve every lane of `x`.

        `first_order` allows faster layers, for outputs that are differentiated at most once.
        """
        outputs = self._first_order_outputs if first_order else self._outputs
        tensors = self.split(weights) if isinstance(weights, Tensor) else list(weights)
        if len(tensors[0]) == len(x):
            return outputs(tensors, x)
        return Outputs(*(part[0].unflatten(0, x.shape[:2]) for part in outputs(tensors, x.flatten(0, 1)[None])))

    def _first_order_outputs(self, tensors: list[Tensor], x: Tensor) -> Outputs:
        return self._outputs(tensors, x)

    def _uses_on(self, input_shape: tuple[int, ...]) -> list[Use]:
        if input_shape not in self._uses:
            try:
                self._uses[input_shape] = uses_of(self.module, input_shape)
            except RuntimeError:  # a later part of a model, which a method may send, can't read records
                self._uses[input_shape] = [Use(self.module, tuple(self.shapes), is_direct=False)]
        return self._uses[input_shape]

    @cached_property
    def _random_bounds(self) -> Tensor:
        bounds = torch.zeros_like(self.initial_weights)
        for name, part in self.unflatten(bounds).items():
            layer = self.module.get_submodule(name.rpartition(".")[0])
            if isinstance(layer, nn.Linear | nn.Conv1d | nn.Conv2d | nn.Conv3d):
                part.fill_(layer.weight.shape[1:].numel() ** -0.5)
        return bounds

    @abstractmethod
    def _outputs(self, tensors: list[Tensor], x: Tensor) -> Outputs: ...

    @abstractmethod
    def logits(self, weights: Tensor, x: Tensor) -> Tensor:
        """[lanes, records, outputs], in evaluation mode."""

    @abstractmethod
    def record_gradients(self, weights: Tensor, x: Tensor, y: Tensor, loss: RecordLoss | None = None) -> Contributions:
        """Each record's gradient, for a mechanism to clip. `loss` replaces the task's."""

    @abstractmethod
    def gradient_sum(self, weights: Tensor, x: Tensor, y: Tensor, factors: Tensor) -> Tensor:
        """Σ factor·gradient without clipping, [lanes, size]."""


def weight_tensors(module: nn.Module) -> dict[str, Tensor]:
    """What the flat weights hold, in order: any running statistics, and then the trained parameters."""
    trained = {name: parameter for name, parameter in module.named_parameters() if parameter.requires_grad}
    return running_statistics(module) | trained


def _halvings() -> int:
    return 0 if (device := current_device()) is None else device.halvings
