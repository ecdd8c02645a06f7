"""The loop over clients for a module with batch norms, whose training step needs a client's batch whole."""

import copy
from dataclasses import replace
from functools import partial
from typing import Self

import torch
from torch import Tensor, nn
from torch.nn.modules.batchnorm import _BatchNorm

from accounting.mechanisms.sampling import BlockLimits
from privfed.models.building import seeded_torch
from privfed.models.networks.features import with_features
from privfed.models.networks.generic import GenericNetwork
from privfed.models.networks.limits import block_limits
from privfed.models.networks.network import Outputs
from privfed.models.norms import batch_norms, running_statistics
from privfed.tasks import Task

_TRIAL_RECORDS = 2


class BatchNormNetwork(GenericNetwork):
    """A module with batch norms, run by torch's own layers on one lane at a time. It is never for DP.

    Its running statistics are the first `statistics` values of the weights, and their gradient is zero. Only
    `in_training` and `gradient_sum` use a batch's statistics. All else, a record's gradient too, uses the running ones.
    """

    has_batch_norm = True

    def __init__(self, module: nn.Module, task: Task, activations: int | None = None, least_rows: int = 2) -> None:
        super().__init__(module, task, "its batch norms need each client's batch whole")
        limits = block_limits(self.size, activations, self.initial_weights.device)
        self.limits = replace(limits, units=max(limits.units, least_rows), lanes=1)
        self.least_rows, self._buffers = least_rows, len(running_statistics(module))
        self._mask: Tensor | None = None
        self._into: tuple[Tensor, Tensor] | None = None

    @property
    def batch_limits(self) -> BlockLimits:
        return BlockLimits(lanes=1)

    def in_training(self, mask: Tensor, into: tuple[Tensor, Tensor] | None = None) -> Self:
        training = copy.copy(self)
        training._mask, training._into = mask, into
        return training

    @torch.enable_grad()
    def gradient_sum(self, weights: Tensor, x: Tensor, y: Tensor, factors: Tensor) -> Tensor:
        """Rows whose factor is 0 are taken for padding, unless `in_training` has said which are."""
        training = self.in_training(factors != 0) if self._mask is None else self
        return training.gradient_of(weights, x, lambda outputs: self.task.losses(outputs.logits, y) * factors)

    def _outputs(self, tensors: list[Tensor], x: Tensor) -> Outputs:
        lanes = []
        for lane, (records, *own) in enumerate(zip(x, *tensors, strict=True)):
            # torch moves these in place, and can't differentiate by them.
            own[: self._buffers] = [tensor.detach().clone() for tensor in own[: self._buffers]]
            lanes.append(self._evaluated(own, records) if self._mask is None else self._trained(own, records, lane))
        return Outputs(*(torch.cat(parts) for parts in zip(*lanes, strict=True)))

    def _evaluated(self, tensors: list[Tensor], x: Tensor) -> Outputs:
        return with_features(self._working.eval(), partial(self._run, tensors, x))

    def _trained(self, tensors: list[Tensor], x: Tensor, lane: int) -> Outputs:
        """The module never sees padding, whose outputs are zero."""
        assert self._mask is not None
        rows = self._mask[lane].nonzero()[:, 0]
        if len(rows) < self.least_rows:
            with torch.no_grad():
                return self._evaluated(tensors, x)
        found = with_features(self._working.train(), partial(self._run, tensors, x[rows]))
        if self._into is not None:
            weights, lanes = self._into
            moved = torch.cat([tensor.flatten() for tensor in tensors[: self._buffers]])
            weights[lanes[lane, None], : self.statistics] = moved
        return Outputs(*(part.new_zeros(1, len(x), part.shape[2]).index_copy(1, rows, part) for part in found))


def least_rows_of(module: nn.Module, input_shape: tuple[int, ...]) -> int:
    """2 if one record gives some batch norm a single value for each channel, which has no variance, and else 1."""
    module, values = copy.deepcopy(module).cpu().eval(), []
    for layer in batch_norms(module).values():
        if isinstance(layer, _BatchNorm):
            layer.register_forward_hook(lambda _, __, output: values.append(output[:, 0].numel()))
    with torch.device("cpu"), torch.no_grad(), seeded_torch(0):
        module(torch.zeros(_TRIAL_RECORDS, *input_shape))
    return 2 if any(count <= _TRIAL_RECORDS for count in values) else 1
