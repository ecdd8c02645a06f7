"""What the attacks on class means and on their derivatives share."""

import torch
from torch import Tensor

from privfed.engine.messages import ByClass, Head
from privfed.methods.base import Method
from privfed.methods.class_outputs import ClassMeans, ClassOutputs
from privfed.models.networks.architectures import STUDY_MODEL, named_network, pooled_network
from privfed.models.networks.network import Network
from privfed.threats.attack import NotApplicableError
from privfed.threats.view import View


def class_outputs_of(method: Method) -> ClassOutputs:
    """How the method's class vectors follow from records. Without that, these attacks do not apply."""
    if (outputs := method.class_outputs()) is None:
        raise NotApplicableError("The method declares no class vectors that are made of its models' outputs.")
    return outputs


def initial_network(view: View, outputs: ClassOutputs, name: str) -> Network:
    """One of the clients' architectures, with the public weights that they start from."""
    shape, width = view.facts.input_shape, outputs.feature_width
    network = view.network if name == STUDY_MODEL else named_network(name, shape, view.facts.task, view.streams)
    return network if width is None else pooled_network(network, width, shape, view.streams)


def outputs_under(network: Network, weights: Tensor, x: Tensor, outputs: ClassOutputs) -> Tensor:
    """Each record's part of a class's mean, [records, width]."""
    return torch.cat(
        [outputs.part(network.forward(weights[None], own[None]))[0] for own in x.split(network.limits.units)]
    )


def in_class_order(sent: ByClass, classes: int, outputs: ClassOutputs, from_server: bool) -> Tensor:
    """The vectors as [messages, classes, width], with zeros for the classes that are left out."""
    if from_server and isinstance(sent, Head):
        raise NotApplicableError("The server sends a head, and no class means.")
    vectors = outputs.as_means(sent.vectors) if isinstance(outputs, ClassMeans) and not from_server else sent.vectors
    places = sent.classes(classes)[..., None].expand_as(vectors)
    return vectors.new_zeros(len(vectors), classes, vectors.shape[2]).scatter_add_(1, places, vectors)


def of_width(vectors: Tensor, width: int) -> Tensor:
    """Without the last column in which a server may mark the classes that it knows."""
    if vectors.shape[-1] not in (width, width + 1):
        raise NotApplicableError(f"The vectors hold {vectors.shape[-1]} numbers, and the model's outputs {width}.")
    return vectors[..., :width]
