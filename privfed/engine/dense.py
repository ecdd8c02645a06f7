"""The fast path for chains of linear layers, which needs no per-record gradients.

A record's gradient in a linear layer is the outer product of its output gradient g and its input a. So its squared
norm is ‖g‖²·(‖a‖² + 1) with the bias, and a weighted sum over records is one matrix product.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from privfed.engine.network import Network

_VALUES_IN_CACHE = 2**17
_TINY = torch.finfo(torch.float32).tiny


@dataclass(frozen=True)
class _Activation:
    apply_in_place: Callable[[Tensor], Tensor]
    backward: Callable[[Tensor, Tensor], Tensor]


_ACTIVATIONS = {
    nn.ReLU: _Activation(torch.relu_, lambda gradient, output: torch.ops.aten.threshold_backward(gradient, output, 0)),
    nn.Tanh: _Activation(torch.tanh_, torch.ops.aten.tanh_backward),
}


class DenseNetwork(Network):
    """Activations are [lanes, features, records]: with few classes, a softmax across records is much the faster."""

    def __init__(self, module: nn.Sequential) -> None:
        super().__init__(module)
        layers = list(module)[1:]
        self._activations = [_ACTIVATIONS[type(layer)] for layer in layers[1::2]]
        widest = max(max(shape) for shape in self.shapes.values())
        self.most_units = max(256, _VALUES_IN_CACHE // widest)
        self.most_lanes = max(1, _VALUES_IN_CACHE // self.size)

    @staticmethod
    def fits(module: nn.Module) -> bool:
        """Exact types only, since a subclass or a hook may compute anything."""
        if type(module) is not nn.Sequential or len(module) % 2 or not len(module):
            return False
        first, *layers = module
        parameters = list(module.parameters())
        return (
            type(first) is nn.Flatten
            and (first.start_dim, first.end_dim) == (1, -1)
            and all(type(layer) is nn.Linear for layer in layers[::2])
            and all(type(layer) in _ACTIVATIONS for layer in layers[1::2])
            and len(parameters) == 2 * len(layers[::2])
            and all(parameter.requires_grad for parameter in parameters)
            and not any(layer._forward_hooks or layer._forward_pre_hooks for layer in module.modules())
        )

    def logits(self, weights: Tensor, x: Tensor) -> Tensor:
        return self._forward(list(self.unflatten(weights).values()), x)[-1].mT

    def record_gradients(self, weights: Tensor, x: Tensor, y: Tensor) -> "OuterProducts":
        return OuterProducts(*self._backward(weights, x, y))

    def gradient_sum(self, weights: Tensor, x: Tensor, y: Tensor, factors: Tensor) -> Tensor:
        return _weighted_sum(*self._backward(weights, x, y), factors)

    def _forward(self, parameters: list[Tensor], x: Tensor) -> list[Tensor]:
        values = [x.flatten(2).mT]
        for index, (weight, bias) in enumerate(zip(parameters[::2], parameters[1::2], strict=True)):
            output = torch.bmm(weight, values[-1]).add_(bias[..., None])
            values.append(self._activations[index].apply_in_place(output) if index < len(self._activations) else output)
        return values

    def _backward(self, weights: Tensor, x: Tensor, y: Tensor) -> tuple[list[Tensor], list[Tensor]]:
        parameters = list(self.unflatten(weights).values())
        *inputs, logits = self._forward(parameters, x)
        gradients = [logits.softmax(1).scatter_add_(1, y[:, None], logits.new_full((), -1).expand(y[:, None].shape))]
        for index in reversed(range(len(self._activations))):
            upstream = torch.bmm(parameters[2 * index + 2].mT, gradients[0])
            gradients.insert(0, self._activations[index].backward(upstream, inputs[index + 1]))
        return inputs, gradients


class OuterProducts:
    """Per-record gradients, held as each layer's inputs and output gradients."""

    def __init__(self, inputs: list[Tensor], gradients: list[Tensor]) -> None:
        # A tiny g can square to 0 beside a huge input, so add what may have underflowed.
        squares = [
            (_squared_norms(a) + 1) * (_squared_norms(g) + g.shape[1] * _TINY)
            for a, g in zip(inputs, gradients, strict=True)
        ]
        self._norms = torch.stack(squares).sum(0).sqrt()
        finite = self._norms.isfinite()[:, None]
        if not finite.all():
            inputs, gradients = ([torch.where(finite, t, 0) for t in tensors] for tensors in (inputs, gradients))
        self._inputs, self._gradients = inputs, gradients

    def norms(self) -> Tensor:
        return self._norms

    def weighted_sum(self, weights: Tensor) -> Tensor:
        return _weighted_sum(self._inputs, self._gradients, weights)


def _squared_norms(values: Tensor) -> Tensor:
    if values.stride(1) == 1:
        return torch.linalg.vector_norm(values.mT, dim=2).square()
    return (values * values).sum(1)


def _weighted_sum(inputs: Sequence[Tensor], gradients: Sequence[Tensor], weights: Tensor) -> Tensor:
    pieces = []
    for layer_input, gradient in zip(inputs, gradients, strict=True):
        scaled = gradient * weights[:, None]
        pieces += [torch.bmm(scaled, layer_input.mT).flatten(1), scaled.sum(2)]
    return torch.cat(pieces, dim=1)
