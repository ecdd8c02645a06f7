"""From a module or a model's name to the network that evaluates it."""

import torch
from torch import nn

from accounting.streams import Streams
from privfed.engine.dense import DenseNetwork
from privfed.engine.generic import GenericNetwork
from privfed.engine.network import Network
from privfed.models.building import build_model

STUDY_MODEL = "model"


def network_for(module: nn.Module) -> Network:
    if isinstance(module, nn.Sequential) and DenseNetwork.fits(module):
        return DenseNetwork(module)
    return GenericNetwork(module)


def named_network(model: str, input_shape: tuple[int, ...], classes: int, streams: Streams) -> Network:
    seed = int(streams.public("initialisation").integers(2**32))
    return network_for(build_model(model, input_shape, classes, seed).to(torch.get_default_dtype()))
