"""Whether a user's module can be stacked, found by trying it beside plain autograd."""

import copy
from typing import Self

import torch
from torch import Tensor, nn

from privfed.errors import ModelError
from privfed.models.building import seeded_torch
from privfed.models.faults import blamed_on_model
from privfed.models.networks.generic import GenericNetwork
from privfed.models.networks.network import Network
from privfed.models.networks.stacked import StackedNetwork
from privfed.tasks import Task

_LANES, _RECORDS = 2, 2
_TOLERANCE = 2e-3


class _WithoutDropout(nn.Module):
    """A module that stays in evaluation mode, so that two ways to run it can be compared."""

    def __init__(self, module: nn.Module) -> None:
        super().__init__()
        self.module = module.eval()

    def forward(self, x: Tensor) -> Tensor:
        return self.module(x)

    def train(self, mode: bool = True) -> Self:
        return self


def why_not_stacked(module: nn.Module, task: Task, input_shape: tuple[int, ...]) -> str | None:
    """None if it can be. It is tried on made-up records, so every worker decides alike and no private one has a say."""
    module = copy.deepcopy(module).cpu()
    try:
        with torch.device("cpu"), seeded_torch(0), blamed_on_model():
            return _difference(module, task, input_shape)
    except ModelError as error:
        return "under torch.func " + str(error).removeprefix("model: ").partition(". ")[0].rstrip(".")


def _difference(module: nn.Module, task: Task, input_shape: tuple[int, ...]) -> str | None:
    stacked = StackedNetwork(module, task)
    start = stacked.initial_weights
    weights = start + 0.01 * torch.randn(_LANES, stacked.size, dtype=start.dtype)
    x, factors = torch.randn(_LANES, _RECORDS, *input_shape).to(start), 1 + torch.rand(_LANES, _RECORDS).to(start)
    y = torch.zeros(_LANES, _RECORDS, dtype=torch.int64)

    def results(network: Network) -> list[Tensor]:
        gradients = network.record_gradients(weights, x, y)
        sums = gradients.weighted_sum(factors), network.gradient_sum(weights, x, y, factors)
        return [gradients.norms(), *sums, network.logits(weights, x), network.forward(weights, x).logits]

    results(stacked)  # in training mode it need only run
    steady = _WithoutDropout(module)
    loop = GenericNetwork(steady, task)
    expected = results(loop)
    if not torch.equal(loop.logits(weights, x), expected[3]) and expected[3].isfinite().all():
        return None  # it is random in evaluation too, so there is nothing to compare
    pairs = zip(results(StackedNetwork(steady, task)), expected, strict=True)
    agree = all((ours - theirs).norm() <= _TOLERANCE * theirs.norm() + 1e-12 for ours, theirs in pairs)
    return None if agree else "under torch.func its gradients differ from those of plain autograd"
