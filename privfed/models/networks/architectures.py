"""From a module or a model's name to the network that evaluates it."""

import torch
from torch import nn

from accounting.streams import Streams
from privfed.devices import on_current_device
from privfed.models.adapted import Adapted
from privfed.models.building import build_model
from privfed.models.networks.convolutional import ConvolutionalNetwork
from privfed.models.networks.dense import DenseNetwork
from privfed.models.networks.generic import GenericNetwork
from privfed.models.networks.network import Network
from privfed.tasks import Task
from privfed.user_code import is_reference

STUDY_MODEL = "model"


def network_for(module: nn.Module, task: Task) -> Network:
    """The fastest network that can evaluate this module."""
    return _in_place(on_current_device(module), task)


def named_network(model: str, input_shape: tuple[int, ...], task: Task, streams: Streams) -> Network:
    """That of a built-in model or of FILE.py:FACTORY, with initial weights from the public streams."""
    seed = int(streams.public("initialisation").integers(2**32))
    with torch.device("cpu"):  # a seed gives other weights on a GPU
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
