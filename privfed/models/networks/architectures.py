"""From a module or a model's name to the network that evaluates it."""

import copy
from typing import cast

import torch
from torch import nn

from accounting.streams import Streams
from privfed.devices import current_device, on_current_device
from privfed.models.adapted import Adapted
from privfed.models.building import build_model, seeded_torch
from privfed.models.networks.batch_norm import BatchNormNetwork, least_rows_of
from privfed.models.networks.convolutional import ConvolutionalNetwork
from privfed.models.networks.dense import DenseNetwork
from privfed.models.networks.fusion import Fused
from privfed.models.networks.generic import GenericNetwork
from privfed.models.networks.limits import COPIES, activations_of
from privfed.models.networks.network import Network
from privfed.models.networks.pooling import with_pooled_head
from privfed.models.networks.stacked import StackedNetwork
from privfed.models.networks.trial import why_not_stacked
from privfed.models.norms import batch_norms
from privfed.models.room import check_room
from privfed.tasks import Task
from privfed.user_code import is_reference

STUDY_MODEL = "model"


def network_for(module: nn.Module, task: Task, input_shape: tuple[int, ...] | None = None) -> Network:
    """The fastest network that can evaluate this module. With a record's shape, its blocks are sized better."""
    device = torch.device(getattr(current_device(), "name", "cpu"))
    check_room(module, 0, device)
    chain = module.inner if isinstance(module, Adapted) and not module.changes_output else module
    if isinstance(chain, nn.Sequential) and DenseNetwork.fits(chain):
        return DenseNetwork(on_current_device(chain), task)
    activations = None if input_shape is None else activations_of(module, input_shape)
    check_room(module, COPIES * (activations or 0), device)
    if batch_norms(module):
        least_rows = 2 if input_shape is None else least_rows_of(module, input_shape)
        return BatchNormNetwork(on_current_device(module), task, activations, least_rows)
    if isinstance(chain, nn.Sequential) and ConvolutionalNetwork.fits(chain):
        return ConvolutionalNetwork(on_current_device(chain), task, activations)
    if isinstance(module, Adapted) and (why := why_not_stacked(module, task, module.input_shape)):
        return GenericNetwork(on_current_device(module), task, why)
    return StackedNetwork(on_current_device(module), task, activations)


def named_network(model: str, input_shape: tuple[int, ...], task: Task, streams: Streams) -> Network:
    """That of a built-in model or of FILE.py:FACTORY, with initial weights from the public streams."""
    seed = int(streams.public("initialisation").integers(2**32))
    with torch.device("cpu"):  # a seed gives other weights on a GPU
        module = build_model(model, input_shape, task.output_size, seed).to(torch.get_default_dtype())
        if is_reference(model):
            module = Adapted(module, input_shape, task.output_size)
    return network_for(module, task, input_shape)


def pooled_network(network: Network, width: int, input_shape: tuple[int, ...], streams: Streams) -> Network:
    """The same model with a linear head that reads its features pooled to `width`. The head's weights come last."""
    seed, outputs = int(streams.public("pooled head").integers(2**32)), network.task.output_size
    with torch.device("cpu"), seeded_torch(seed):
        module: nn.Module = with_pooled_head(copy.deepcopy(network.module).cpu(), input_shape, width, outputs)
        if isinstance(network.module, Adapted):
            module = Adapted(module, input_shape, outputs)
    return network_for(module, network.task, input_shape)


def has_trained_features(network: Network, input_shape: tuple[int, ...]) -> bool:
    """Whether any trained weight shapes its features. Those of `linear` are the inputs themselves."""
    weights = network.initial_weights[None].clone().requires_grad_()
    with torch.enable_grad(), seeded_torch(0):
        return network.forward(weights, weights.new_zeros(1, 2, *input_shape)).features.requires_grad


def fused_network(
    own: Network, shared: Network, input_shape: tuple[int, ...], streams: Streams, both_heads: bool = False
) -> Network:
    """Two networks with pooled heads as one `Fused` model. The weights of `shared` come last."""
    seed, outputs = int(streams.public("fusion").integers(2**32)), own.task.output_size
    with torch.device("cpu"), seeded_torch(seed):
        modules = [copy.deepcopy(network.module).cpu() for network in (own, shared)]
        first, second = (cast(nn.Sequential, getattr(module, "inner", module)) for module in modules)
        module: nn.Module = Fused(first, second, both_heads)
        if any(isinstance(part, Adapted) for part in modules):
            module = Adapted(module, input_shape, outputs * (1 + both_heads))
    return network_for(module, own.task, input_shape)
