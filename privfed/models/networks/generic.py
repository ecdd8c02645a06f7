"""Any other module, one lane at a time, with per-record gradients from Opacus or, where it fails, from a loop."""

import copy
import warnings
from collections.abc import Callable
from functools import cached_property, partial

import torch
from torch import Tensor, nn
from torch.func import functional_call
from torch.nn.attention import SDPBackend, sdpa_kernel

from accounting.mechanisms.clipping import Contributions, Vectors
from accounting.mechanisms.sampling import BlockLimits
from privfed.errors import InputError
from privfed.models.building import seeded_torch
from privfed.models.networks.network import Network, Outputs, RecordLoss
from privfed.tasks import Task

_GRADIENT_VALUES_AT_ONCE = 2**24


class GenericNetwork(Network):
    """Any module, run one lane at a time."""

    def __init__(self, module: nn.Module, task: Task) -> None:
        super().__init__(module, task)
        self.limits = BlockLimits(max(1, min(128, _GRADIENT_VALUES_AT_ONCE // self.size)), lanes=1)
        self._plain = _working_copy(module)
        self._suits_opacus: bool | None = None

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
        if self._suits_opacus is None:
            # Decided on made-up records, so that every worker decides alike and no private record has a say.
            with seeded_torch(0):
                made_up = torch.randn(3, *x.shape[2:]).to(x)
            self._suits_opacus = self._opacus_fault(made_up, y.new_tensor([0, 1, 0])) is None
            self._suits_opacus &= not any(isinstance(layer, nn.Embedding) for layer in self.module.modules())
        return Vectors((self._by_opacus if self._suits_opacus else self._one_by_one)(weights, x, y, loss))

    def _by_opacus(self, weights: Tensor, x: Tensor, y: Tensor, loss: RecordLoss | None = None) -> Tensor:
        rows = weights.new_zeros(*y.shape, self.size)
        for lane in range(len(weights)):
            parameters = self._load(self._hooked, weights[lane])
            self._hooked.zero_grad(set_to_none=True)
            with warnings.catch_warnings(), torch.enable_grad():
                warnings.filterwarnings("ignore", "Full backward hook is firing|There is a performance drop")
                if loss is None:
                    self.task.losses(self._hooked(x[lane])[None], y[lane, None]).sum().backward()
                else:
                    loss(with_features(self._hooked, partial(self._hooked, x[lane]))).sum().backward()
            for parameter, target in zip(parameters, self.unflatten(rows[lane]).values(), strict=True):
                if (gradients := getattr(parameter, "grad_sample", None)) is not None:
                    target.copy_(gradients)
        return rows

    @torch.enable_grad()
    def _one_by_one(self, weights: Tensor, x: Tensor, y: Tensor, loss: RecordLoss | None) -> Tensor:
        """Slow, and right for any model, since each record goes through it alone."""
        rows, module = weights.new_zeros(*y.shape, self.size), self._plain.train()
        for lane in range(len(weights)):
            parameters = self._load(module, weights[lane])
            for place, record in enumerate(x[lane]):
                own = with_features(module, partial(module, record[None].clone()))
                # The loss expects the whole block, so this record stands in every place, and its own is picked.
                outputs = Outputs(*(part.expand(1, y.shape[1], -1) for part in own))
                losses = self.task.losses(outputs.logits, y[lane, None]) if loss is None else loss(outputs)
                gradients = torch.autograd.grad(losses[0, place], parameters, materialize_grads=True)
                rows[lane, place] = torch.cat([gradient.flatten() for gradient in gradients])
        return rows

    def gradient_sum(self, weights: Tensor, x: Tensor, y: Tensor, factors: Tensor) -> Tensor:
        self._plain.train()
        sums = []
        for lane in range(len(weights)):
            parameters = self._load(self._plain, weights[lane])
            with torch.enable_grad():
                loss = self.task.losses(self._plain(x[lane])[None], y[lane, None])[0] @ factors[lane]
            gradients = torch.autograd.grad(loss, parameters, materialize_grads=True)
            sums.append(torch.cat([gradient.flatten() for gradient in gradients]))
        return torch.stack(sums)

    def check_record_gradients(self, x: Tensor, y: Tensor) -> None:
        """Some of Opacus's faults show only on real inputs, such as an embedding's padding index."""
        fix = "Use standard layers that keep the batch as their first axis, or --privacy client"
        try:
            self.record_gradients(self.initial_weights[None], x[None], y[None])
        except Exception as error:
            raise InputError(f"model: its per-record gradients can't be computed ({error}). {fix}") from error
        if self._suits_opacus and (fault := self._opacus_fault(x, y)):
            raise InputError(f"model: {fault}. {fix}")

    def _opacus_fault(self, x: Tensor, y: Tensor) -> str | None:
        """Opacus gets some layers wrong without an error, so compare it with plain autograd on a few records."""
        batch = (self.initial_weights[None], x[None], y[None])
        factors = torch.linspace(1, 2, len(y)).to(x)[None]
        try:
            with seeded_torch(0):
                found = factors @ self._by_opacus(*batch)[0]
        except Exception as error:
            return f"Opacus can't compute its per-record gradients ({error})"
        with seeded_torch(0):
            expected = self.gradient_sum(*batch, factors)
        differences = self.unflatten(found - expected).items()
        wrong = (name for name, difference in differences if not difference.norm() <= 1e-3 * expected.norm())
        return next((f"Opacus computes wrong per-record gradients for {name!r}" for name in wrong), None)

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
        with sdpa_kernel(SDPBackend.MATH):  # fused attention has no second derivative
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
