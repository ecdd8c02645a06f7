"""From a module or a model's name to the network that evaluates it."""

import torch
from torch import nn

from accounting.streams import Streams
from privfed.devices import current_device
from privfed.models.adapted import Adapted
from privfed.models.building import build_model
from privfed.models.networks.convolutional import ConvolutionalNetwork
from privfed.models.networks.dense import DenseNetwork
from privfed.models.networks.generic import GenericNetwork
from privfed.models.networks.network import Network
from privfed.models.networks.offloaded import OffloadedNetwork
from privfed.tasks import Task
from privfed.user_code import is_reference

STUDY_MODEL = "model"
_WORTH_SENDING = 10**6


def network_for(module: nn.Module, task: Task) -> Network:
    """The fastest network that can evaluate this module."""
    network, device = _in_place(module, task), current_device()
    if device is None or (network.is_linear_chain and network.size < _WORTH_SENDING and not device.takes_all):
        return network
    return OffloadedNetwork(module, _in_place(device.there(module), task), device)


def named_network(model: str, input_shape: tuple[int, ...], task: Task, streams: Streams) -> Network:
    """That of a built-in model or of FILE.py:FACTORY, with initial weights from the public streams."""
    seed = int(streams.public("initialisation").integers(2**32))
    module = build_model(model, input_shape, task.output_size, seed).to(torch.get_default_dtype())
    if is_reference(model):
        module = Adapted(module, input_shape, task.output_size)
    return network_for(module, task)


def _in_place(module: nn.Module, task: Task) -> Network:
    chain = module.inner if isinstance(module, Adapted) and not module.changes_output else module
    if isinstance(chain, nn.Sequential) and DenseNetwork.fits(chain):
        return DenseNetwork(chain, task)
    if ConvolutionalNetwork.fits(chain):
        return ConvolutionalNetwork(chain, task)
    return GenericNetwork(module, task)
