"""How a client trained, and repeating that on other records."""

import copy
from dataclasses import dataclass
from typing import Literal

import torch
from torch import Tensor, func, nn

from privfed.models.building import seeded_torch
from privfed.models.faults import blamed_on_model
from privfed.threats.recorded.batch_norm import norms_of
from reports.wording import counted

Weights = dict[str, Tensor]
Optimizer = Literal["sgd", "adam"]


@dataclass(frozen=True)
class Training:
    """A client's training on cross-entropy, from a fresh optimizer, with all its records in each step.

    Attributes:
        batch_norms: The BatchNorm layers that were in training mode.
    """

    optimizer: Optimizer
    steps: int
    rate: float
    momentum: float = 0.0
    batch_norms: tuple[str, ...] = ()

    def __str__(self) -> str:
        name = "Adam" if self.optimizer == "adam" else f"SGD with momentum {self.momentum:g}"
        return (
            f"{counted(self.steps, 'step')} of {'plain SGD' if self.optimizer == 'sgd' and not self.momentum else name}"
        )

    def prepared(self, module: nn.Module, drops_out: bool = False) -> nn.Module:
        """A copy of the model in the client's mode. An attacker can't repeat dropout, so only a control has it."""
        with blamed_on_model("copy.deepcopy of it"):
            module = copy.deepcopy(module)
        module.train(drops_out)
        for name, layer in norms_of(module).items():
            layer.train(name in self.batch_norms)
        return module

    def trained(self, module: nn.Module, names: list[str], x: Tensor, y: Tensor, drops_out: bool = False) -> Weights:
        """The model's state after training the parameters with these names, with no defence."""
        module = self.prepared(module, drops_out)
        parameters = [module.get_parameter(name).requires_grad_() for name in names]
        optimizer = (
            torch.optim.Adam(parameters, self.rate)
            if self.optimizer == "adam"
            else torch.optim.SGD(parameters, self.rate, self.momentum)
        )
        with seeded_torch(0), torch.enable_grad():
            for _ in range(self.steps):
                found = gradients(module, dict(zip(names, parameters, strict=True)), x, y)
                for parameter, gradient in zip(parameters, found.values(), strict=True):
                    parameter.grad = gradient
                optimizer.step()
        return module.state_dict()

    def descent(self, module: nn.Module, weights: Weights, x: Tensor, y: Tensor) -> Weights:
        """The change over the rate, differentiable in `x`. For Adam it is minus the first gradient."""
        velocity = total = gradients(module, weights, x, y, differentiable=True)
        for _ in range(1, self.steps if self.optimizer == "sgd" else 1):
            moved = {name: weights[name] - self.rate * total[name] for name in weights}
            found = gradients(module, moved, x, y, differentiable=True)
            velocity = {name: self.momentum * velocity[name] + found[name] for name in weights}
            total = {name: total[name] + velocity[name] for name in weights}
        return {name: -own for name, own in total.items()}


def gradients(module: nn.Module, weights: Weights, x: Tensor, y: Tensor, differentiable: bool = False) -> Weights:
    """Of the mean cross-entropy, by plain autograd, which recurrent layers need. The weights must require them."""
    loss = nn.functional.cross_entropy(func.functional_call(module, weights, (x,)), y)
    with blamed_on_model("its backward pass"):
        found = torch.autograd.grad(loss, list(weights.values()), create_graph=differentiable, materialize_grads=True)
    return dict(zip(weights, found, strict=True))


def flat(tensors: Weights) -> Tensor:
    """All their values as one vector."""
    return torch.cat([tensor.flatten() for tensor in tensors.values()])
