"""From a trained network to named tensors, and from those to a module that predicts alike."""

import math
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from accounting.streams import Streams
from privfed.errors import InputError
from privfed.experiment.cells import PlannedCell, build_network
from privfed.models.catalogue import MODELS
from privfed.models.networks.architectures import fused_network, pooled_network
from privfed.models.networks.fusion import Fused
from privfed.models.networks.network import Network
from privfed.models.networks.pooling import FeaturePooling
from privfed.tasks import Task

_RECORDS_AT_ONCE = 256


class Blueprint(NamedTuple):
    """How to build a network again: its model, and the width that its features are pooled to, if any.

    With `shared`, it is fused with that second network.
    """

    model: str
    feature_width: int | None = None
    shared: "Blueprint | None" = None


def architecture_of(network: Network, cell: PlannedCell) -> Blueprint:
    """What a network was built from. Clients' own models may differ."""
    used = list(dict.fromkeys([cell.model, *cell.algorithm().other_models()]))
    if isinstance(module := getattr(network.module, "inner", network.module), Fused):
        widths = module.width, module.shared_width
        blueprints = [Blueprint(own, widths[0], Blueprint(shared, widths[1])) for own in used for shared in used]
    else:
        pooled = [layer.width for layer in network.module.modules() if isinstance(layer, FeaturePooling)]
        blueprints = [Blueprint(name, pooled[-1] if pooled else None) for name in dict.fromkeys([*used, *MODELS])]
    for blueprint in blueprints:
        with suppress(InputError):
            candidate = _built(blueprint, cell.facts.input_shape, cell.facts.task)
            if (candidate.shapes, _layers(candidate)) == (network.shapes, _layers(network)):
                return blueprint
    raise InputError(f"method: {cell.name} trains a network that is neither the study's model nor a built-in one")


def tensors_of(network: Network, weights: Tensor) -> dict[str, Tensor]:
    """All that the network computes with: these trained weights, and its frozen parameters and buffers."""
    tensors = {**_tensors(network.module), **network.unflatten(weights[: network.size])}
    return {name: tensor.detach().cpu().contiguous().clone() for name, tensor in tensors.items()}


def check_of(network: Network, weights: Tensor, input_shape: tuple[int, ...]) -> list[float]:
    """The network's output for a made-up input."""
    return network.predict(weights[: network.size], _made_up(input_shape).to(weights.device))[0].tolist()


def restored(
    blueprint: Blueprint,
    input_shape: tuple[int, ...],
    task: Task,
    tensors: Mapping[str, Tensor],
    check: Sequence[float],
) -> nn.Module:
    """The module with these tensors, in evaluation mode. It must give the `check` that the trained one gave."""
    module = _built(blueprint, input_shape, task).module.eval()
    own = _tensors(module)
    shapes = [{(name, tensor.shape) for name, tensor in side.items()} for side in (own, tensors)]
    if odd := shapes[0] ^ shapes[1]:
        raise InputError(f"model: it does not fit the weights at {min(odd)[0]!r}. Give the model that was trained")
    with torch.no_grad():
        for name, tensor in own.items():
            tensor.copy_(tensors[name])
    if not agree(outputs_of(module, _made_up(input_shape).numpy())[0], check):
        raise InputError(
            "model: built again and given the same weights, it has other outputs. It must be the model that was "
            "trained, draw nothing at random in evaluation mode, and keep its tensors as parameters or buffers"
        )
    return module


@torch.no_grad()
def outputs_of(module: nn.Module, x: np.ndarray) -> np.ndarray:
    parts = torch.from_numpy(x).split(_RECORDS_AT_ONCE)
    return torch.cat([module(part.clone()) for part in parts]).double().numpy()


def agree(found: np.ndarray, check: Sequence[float]) -> bool:
    """Whether two computations differ by no more than the rounding of another machine."""
    return len(found) == len(check) and bool(np.abs(found - check).max() <= 0.01 * np.abs(check).max() + 1e-5)


def _built(blueprint: Blueprint, input_shape: tuple[int, ...], task: Task) -> Network:
    network, streams = build_network(blueprint.model, input_shape, task, 0), Streams.from_seed(0)
    if blueprint.feature_width is not None:
        network = pooled_network(network, blueprint.feature_width, input_shape, streams)
    if blueprint.shared is not None:
        network = fused_network(network, _built(blueprint.shared, input_shape, task), input_shape, streams)
    return network


def _tensors(module: nn.Module) -> dict[str, Tensor]:
    return {**dict(module.named_parameters()), **dict(module.named_buffers())}


def _layers(network: Network) -> list[str]:
    return [type(layer).__name__ for layer in network.module.modules()]


def _made_up(input_shape: tuple[int, ...]) -> Tensor:
    return torch.arange(1, math.prod(input_shape) + 1).float().sin().view(1, *input_shape)
