"""The loop over clients and records, for a module that can't be stacked."""

import copy
from collections.abc import Sequence
from functools import partial

import torch
from torch import Tensor, nn
from torch.func import functional_call

from accounting.mechanisms.clipping import Contributions
from accounting.mechanisms.sampling import BlockLimits
from privfed.models.networks.features import with_features
from privfed.models.networks.network import Network, Outputs, RecordLoss, weight_tensors
from privfed.models.networks.parts import ByTensor, Rows
from privfed.tasks import Task

_GRADIENT_VALUES_AT_ONCE = 2**24


class Functional:
    """A module as a function of its `weight_tensors`, in order, and its input."""

    def __init__(self, module: nn.Module) -> None:
        places = {id(tensor): place for place, tensor in enumerate(weight_tensors(module).values())}
        self._module = module
        # Each slot once: torch's own tying does not put back the weights of a layer that is registered twice.
        self._slots = {
            name: places[id(tensor)]
            for path, layer in module.named_modules()
            for named in (layer.named_parameters, layer.named_buffers)
            for name, tensor in named(path, recurse=False, remove_duplicate=False)
            if id(tensor) in places
        }

    def __call__(self, tensors: Sequence[Tensor], x: Tensor) -> Tensor:
        named = {name: tensors[place] for name, place in self._slots.items()}
        return functional_call(self._module, named, x.clone(), tie_weights=False)  # it may work in place


class GenericNetwork(Network):
    """Any module, by plain autograd on one lane, or one record, at a time. `why` says what kept it from a stack."""

    def __init__(self, module: nn.Module, task: Task, why: str = "it was not tried") -> None:
        super().__init__(module, task)
        self.limits = BlockLimits(max(1, min(128, _GRADIENT_VALUES_AT_ONCE // self.size)), lanes=1)
        self.why_not_stacked = why
        self._working = copy.deepcopy(module)
        self._run = Functional(self._working)

    @torch.no_grad()
    def logits(self, weights: Tensor, x: Tensor) -> Tensor:
        self._working.eval()
        outputs = []
        for own, records in zip(weights, x, strict=True):
            self._load(own)
            outputs.append(self._working(records.clone()))
        return torch.stack(outputs)

    def _outputs(self, tensors: list[Tensor], x: Tensor) -> Outputs:
        self._working.eval()
        lanes = []
        for records, *own in zip(x, *tensors, strict=True):
            lanes.append(with_features(self._working, partial(self._run, own, records)))
        return Outputs(*(torch.cat(parts) for parts in zip(*lanes, strict=True)))

    @torch.enable_grad()
    def record_gradients(self, weights: Tensor, x: Tensor, y: Tensor, loss: RecordLoss | None = None) -> Contributions:
        rows, module = weights.new_zeros(*y.shape, self.size), self._working.train(not self.has_batch_norm)
        for lane, own_weights in enumerate(weights):
            parameters = self._load(own_weights)
            for place, record in enumerate(x[lane]):
                own = with_features(module, partial(module, record[None].clone()))
                # The loss expects the whole block, so this record stands in every place, and its own is picked.
                outputs = Outputs(*(part.expand(*y.shape, -1) for part in own))
                losses = self.task.losses(outputs.logits, y) if loss is None else loss(outputs)
                rows[lane, place, self.statistics :] = _gradient(losses[lane, place], parameters)
        return ByTensor([[Rows(rows)]], [self.size], rows.new_zeros(y.shape))

    @torch.enable_grad()
    def gradient_sum(self, weights: Tensor, x: Tensor, y: Tensor, factors: Tensor) -> Tensor:
        self._working.train()
        sums = []
        for lane, own in enumerate(weights):
            parameters = self._load(own)
            losses = self.task.losses(self._working(x[lane].clone())[None], y[lane, None])
            sums.append(_gradient((losses * factors[lane]).sum(), parameters))
        return torch.stack(sums)

    @torch.no_grad()
    def _load(self, weights: Tensor) -> list[nn.Parameter]:
        for tensor, values in zip(weight_tensors(self._working).values(), self.split(weights), strict=True):
            tensor.copy_(values)
        return [parameter for parameter in self._working.parameters() if parameter.requires_grad]


def _gradient(loss: Tensor, parameters: list[nn.Parameter]) -> Tensor:
    if not loss.requires_grad:  # a branch of the model that uses no weight
        return torch.cat([torch.zeros_like(parameter).flatten() for parameter in parameters])
    gradients = torch.autograd.grad(loss, parameters, materialize_grads=True)
    return torch.cat([gradient.to_dense().flatten() for gradient in gradients])
