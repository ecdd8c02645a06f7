"""One client's update, and the attacks on it."""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
from torch import Tensor, func, nn

from attacks import inversion
from privfed.devices import offloaded
from privfed.tasks import Classification, Task

_RESTARTS, _VALUES_AT_ONCE = 2, 2**24


@dataclass(frozen=True)
class Update:
    """One client's recorded update, and how it was made.

    `module` holds the weights from before, and `change` is after minus before, for each parameter that moved.
    """

    module: nn.Module
    change: dict[str, Tensor]
    input_shape: tuple[int, ...]
    classes: int
    records: int
    local_steps: int
    learning_rate: float

    @property
    def task(self) -> Task:
        return Classification(self.classes)

    def reconstructions(self, bounds: tuple[float, float], steps: int, seed: int) -> dict[str, Tensor]:
        """By attack: [records, …]."""
        gradients, found = {name: -change for name, change in self.change.items()}, {}
        weight, bias, *_ = [*gradients.values(), torch.zeros(()), torch.zeros(())]
        if self.records == 1 and weight.shape[1:] == (math.prod(self.input_shape),) and bias.shape == weight.shape[:1]:
            found["analytic"] = inversion.invert_linear_layer(weight[None], bias[None]).view(1, *self.input_shape)
        start = torch.randn(_RESTARTS, self.records, *self.input_shape, generator=torch.Generator().manual_seed(seed))
        matched = offloaded(
            inversion.invert_by_cosine,
            self.module,
            {name: gradient.expand(_RESTARTS, *gradient.shape) for name, gradient in gradients.items()},
            self.labels.expand(_RESTARTS, -1),
            (bounds[0] + bounds[1]) / 2 + start * (bounds[1] - bounds[0]) / 4,
            bounds,
            steps,
            total_variation=1e-4 if len(self.input_shape) == 3 else 0.0,
            learning_rate=0.1 * (bounds[1] - bounds[0]),
            local_steps=self.local_steps,
            local_rate=self.learning_rate,
            losses=self.task.losses,
        )
        found["cosine"] = matched.inputs[matched.matching_loss.argmin()]
        return {name: x.nan_to_num(0).clamp(*bounds) for name, x in found.items()}

    @cached_property
    def labels(self) -> Tensor:
        last = next((-change for change in reversed(self.change.values()) if change.shape[:1] == (self.classes,)), None)
        if last is None:
            return torch.arange(self.records) % self.classes
        return inversion.recover_labels(last.reshape(self.classes, -1), self.records)

    def membership_scores(self, x: Tensor, y: Tensor) -> dict[str, np.ndarray]:
        """How far the update lowered each candidate's loss, and its cosine with the candidate's own descent."""
        before, direction = self._weights, torch.cat([change.flatten() for change in self.change.values()]).double()
        after = {name: before[name] + self.change[name] for name in before}
        drops, cosines = [], []
        for rows in torch.arange(len(y)).split(max(1, _VALUES_AT_ONCE // len(direction))):
            parts = x[rows, None], y[rows, None]
            gradients, losses = func.vmap(func.grad_and_value(self._loss), (None, 0, 0))(before, *parts)
            drops.append(losses - func.vmap(self._loss, (None, 0, 0))(after, *parts))
            flat = torch.cat([gradient.reshape(len(rows), -1) for gradient in gradients.values()], 1)
            cosines.append(-nn.functional.cosine_similarity(flat.double(), direction[None], eps=1e-100))
        return {
            "loss-drop": torch.cat(drops).nan_to_num(0).numpy(),
            "update-cosine": torch.cat(cosines).nan_to_num(0).numpy(),
        }

    def undefended(self, x: Tensor, y: Tensor) -> dict[str, Tensor]:
        """The change that plain SGD on these records would make, as a control."""
        weights = self._weights
        for _ in range(self.local_steps):
            gradients = func.grad(self._loss)(weights, x, y)
            weights = {name: weights[name] - self.learning_rate * gradients[name] for name in weights}
        return {name: weights[name] - self._weights[name] for name in weights}

    @cached_property
    def _weights(self) -> dict[str, Tensor]:
        return {name: self.module.get_parameter(name).detach() for name in self.change}

    def _loss(self, weights: dict[str, Tensor], x: Tensor, y: Tensor) -> Tensor:
        return self.task.losses(func.functional_call(self.module, weights, (x,))[None], y[None]).mean()
