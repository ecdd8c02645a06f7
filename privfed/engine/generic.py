"""Any other module, one lane at a time, with per-record gradients from Opacus."""

import copy
import warnings
from collections.abc import Callable
from functools import cached_property, partial

import torch
from torch import Tensor, nn
from torch.func import functional_call
from torch.nn import functional

from accounting.clipping import Contributions, Vectors
from accounting.sampling import BlockLimits
from privfed.engine.network import Network, Outputs, RecordLoss
from privfed.errors import InputError
from privfed.models.building import seeded_torch

_GRADIENT_VALUES_AT_ONCE = 2**24


class GenericNetwork(Network):
    def __init__(self, module: nn.Module) -> None:
        super().__init__(module)
        self.limits = BlockLimits(max(1, min(128, _GRADIENT_VALUES_AT_ONCE // self.size)), lanes=1)
        self._plain = _working_copy(module)

    @cached_property
    def _hooked(self) -> nn.Module:
        from opacus import GradSampleModule  # takes seconds to import

        return GradSampleModule(_working_copy(self.module), loss_reduction="sum", strict=False).train()

    def logits(self, weights: Tensor, x: Tensor) -> Tensor:
        self._plain.eval()
        outputs = []
        with torch.no_grad():
            for lane_weights, records in zip(weights, x, strict=True):
                self._load(self._plain, lane_weights)
                outputs.append(self._plain(records.clone()))
        return torch.stack(outputs)

    def _outputs(self, tensors: list[Tensor], x: Tensor) -> Outputs:
        self._plain.eval()
        lanes = []
        for records, *own in zip(x, *tensors, strict=True):
            call = partial(functional_call, self._plain, dict(zip(self.shapes, own, strict=True)), records)
            lanes.append(with_features(self._plain, call))
        return Outputs(*(torch.cat(parts) for parts in zip(*lanes, strict=True)))

    def record_gradients(self, weights: Tensor, x: Tensor, y: Tensor, loss: RecordLoss | None = None) -> Contributions:
        assert loss is None or len(weights) == 1, "blocks have one lane"
        rows = weights.new_zeros(*y.shape, self.size)
        for lane in range(len(weights)):
            parameters = self._load(self._hooked, weights[lane])
            self._hooked.zero_grad(set_to_none=True)
            with warnings.catch_warnings(), torch.enable_grad():
                warnings.filterwarnings("ignore", "Full backward hook is firing")
                if loss is None:
                    functional.cross_entropy(self._hooked(x[lane]), y[lane], reduction="sum").backward()
                else:
                    loss(with_features(self._hooked, partial(self._hooked, x[lane]))).sum().backward()
            for parameter, target in zip(parameters, self.unflatten(rows[lane]).values(), strict=True):
                if (gradients := getattr(parameter, "grad_sample", None)) is not None:
                    target.copy_(gradients)
        return Vectors(rows)

    def gradient_sum(self, weights: Tensor, x: Tensor, y: Tensor, factors: Tensor) -> Tensor:
        self._plain.train()
        sums = []
        for lane in range(len(weights)):
            parameters = self._load(self._plain, weights[lane])
            with torch.enable_grad():
                loss = functional.cross_entropy(self._plain(x[lane]), y[lane], reduction="none") @ factors[lane]
            gradients = torch.autograd.grad(loss, parameters, materialize_grads=True)
            sums.append(torch.cat([gradient.flatten() for gradient in gradients]))
        return torch.stack(sums)

    def check_record_gradients(self, x: Tensor, y: Tensor) -> None:
        """Opacus gets some layers wrong without an error, so compare it with plain autograd on a few records."""
        batch = (self.initial_weights[None], x[None], y[None])
        factors = torch.linspace(1, 2, len(y))[None]
        fix = "Use standard layers that keep the batch as their first axis, or --privacy client"
        try:
            with seeded_torch(0):
                found = self.record_gradients(*batch).weighted_sum(factors)
        except Exception as error:
            raise InputError(f"model: Opacus can't compute its per-record gradients ({error}). {fix}") from error
        with seeded_torch(0):
            expected = self.gradient_sum(*batch, factors)
        for name, difference in self.unflatten(found - expected).items():
            if not difference.norm() <= 1e-3 * expected.norm():
                raise InputError(f"model: Opacus computes wrong per-record gradients for {name!r}. {fix}")

    def _load(self, module: nn.Module, weights: Tensor) -> list[nn.Parameter]:
        parameters = [parameter for parameter in module.parameters() if parameter.requires_grad]
        with torch.no_grad():
            for parameter, values in zip(parameters, self.unflatten(weights).values(), strict=True):
                parameter.copy_(values)
        return parameters


def with_features(module: nn.Module, call: Callable[[], Tensor]) -> Outputs:
    """One lane's outputs. A model with no linear layer has its logits as features."""
    read: list[Tensor] = []
    linear = (layer for layer in module.modules() if isinstance(layer, nn.Linear))
    hooks = [layer.register_forward_pre_hook(lambda _, inputs: read.append(inputs[0])) for layer in linear]
    try:
        logits = call()
    finally:
        for hook in hooks:
            hook.remove()
    return Outputs((read[-1] if read else logits).flatten(1)[None], logits[None])


def _working_copy(module: nn.Module) -> nn.Module:
    """Opacus's backward hooks fail on layers that work in place."""
    module = copy.deepcopy(module)
    for layer in module.modules():
        if getattr(layer, "inplace", False):
            layer.inplace = False  # type: ignore[assignment]
    return module
