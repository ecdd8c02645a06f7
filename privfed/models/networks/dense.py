"""The fast path for chains of linear layers, which needs no per-record gradients.

A record's gradient in a linear layer is the outer product of its output gradient g and its input a. So its squared
norm is ‖g‖²·(‖a‖² + 1) with the bias, and a weighted sum over records is one matrix product.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from accounting.mechanisms.sampling import BlockLimits
from privfed.models.networks.limits import device_limits
from privfed.models.networks.network import Network, Outputs, RecordLoss
from privfed.models.networks.parts import may_not_be_finite
from privfed.tasks import Task

_VALUES_IN_CACHE = 2**18
_TINY = torch.finfo(torch.float32).tiny


@dataclass(frozen=True)
class _Activation:
    """An activation and its derivative, both in place. `backward` takes the gradient and the activation's output."""

    apply: Callable[[Tensor], Tensor]
    backward: Callable[[Tensor, Tensor], Tensor]


_ATEN = torch.ops.aten
_ACTIVATIONS = {
    nn.ReLU: _Activation(
        torch.relu_, lambda g, output: _ATEN.threshold_backward.grad_input(g, output, 0, grad_input=g)
    ),
    nn.Tanh: _Activation(torch.tanh_, lambda g, output: _ATEN.tanh_backward.grad_input(g, output, grad_input=g)),
}


class DenseNetwork(Network):
    """A chain of linear layers, with all lanes in one batched product."""

    is_linear_chain = True

    def __init__(self, module: nn.Sequential, task: Task) -> None:
        super().__init__(module, task)
        layers = list(module)[1:]
        self._activations = [_ACTIVATIONS[type(layer)] for layer in layers[1::2]]
        widest = max(max(shape) for shape in self.shapes.values())
        # Matrix products are up to a third slower when the number of records is no multiple of 4.
        self.limits = BlockLimits(max(256, _VALUES_IN_CACHE // widest), max(1, _VALUES_IN_CACHE // self.size), 4)
        if not self.initial_weights.is_cpu:
            widths = sum(sum(shape) for shape in self.shapes.values())
            self.limits = device_limits(self.size, 3 * widths, self.initial_weights.device)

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
        return self._forward(self.split(weights), x)[-1]

    def record_gradients(
        self, weights: Tensor, x: Tensor, y: Tensor, loss: RecordLoss | None = None
    ) -> "OuterProducts":
        if loss is None:
            with torch.inference_mode():
                return OuterProducts(*self._backward(weights, x, y))
        return OuterProducts(*self._backward_of(loss, weights, x))

    def gradient_of(self, weights: Tensor, x: Tensor, loss: Callable[[Outputs], Tensor]) -> Tensor:
        if len(weights) != len(x):
            return super().gradient_of(weights, x, loss)
        return _sum_of_products(*self._backward_of(loss, weights, x))

    def _outputs(self, tensors: list[Tensor], x: Tensor) -> Outputs:
        return Outputs(*self._forward(tensors, x)[-2:])

    @torch.inference_mode()
    def gradient_sum(self, weights: Tensor, x: Tensor, y: Tensor, factors: Tensor) -> Tensor:
        inputs, gradients = self._backward(weights, x, y, factors)
        return _sum_of_products(inputs, gradients)

    def _forward(self, parameters: list[Tensor], x: Tensor) -> list[Tensor]:
        values = [x.flatten(2)]
        for activation, weight, bias in zip(self._activations, parameters[::2], parameters[1::2], strict=False):
            values.append(activation.apply(torch.bmm(values[-1], weight.mT).add_(bias[:, None])))
        # Logits are laid out class by class: with few classes, a softmax across records is much the faster.
        return [*values, torch.bmm(parameters[-2], values[-1].mT).add_(parameters[-1][..., None]).mT]

    def _backward(
        self, weights: Tensor, x: Tensor, y: Tensor, factors: Tensor | None = None
    ) -> tuple[list[Tensor], list[Tensor]]:
        """Each layer's inputs and output gradients, [lanes, records, features]."""
        parameters = self.split(weights)
        *inputs, logits = self._forward(parameters, x)
        error = self.task.loss_gradients(logits, y)
        return inputs, self._propagate(parameters, inputs, error if factors is None else error.mul_(factors[..., None]))

    def _backward_of(self, loss: RecordLoss, weights: Tensor, x: Tensor) -> tuple[list[Tensor], list[Tensor]]:
        """The same for any loss, of which autograd sees only the part beyond the outputs."""
        parameters = self.split(weights.detach())
        *inputs, logits = self._forward(parameters, x.detach())
        leaves = Outputs(inputs[-1].detach().requires_grad_(), logits.requires_grad_())
        on_features, on_logits = torch.autograd.grad(loss(leaves).sum(), leaves, allow_unused=True)
        on_logits = torch.zeros_like(logits) if on_logits is None else on_logits
        return inputs, self._propagate(parameters, inputs, on_logits, on_features)

    def _propagate(
        self, parameters: list[Tensor], inputs: list[Tensor], on_logits: Tensor, on_features: Tensor | None = None
    ) -> list[Tensor]:
        gradients = [on_logits]
        for index in reversed(range(len(self._activations))):
            upstream = torch.bmm(gradients[0], parameters[2 * index + 2])
            if on_features is not None and len(gradients) == 1:
                upstream += on_features
            gradients.insert(0, self._activations[index].backward(upstream, inputs[index + 1]))
        return gradients


class OuterProducts:
    """Per-record gradients, held as each layer's inputs and output gradients."""

    def __init__(self, inputs: list[Tensor], gradients: list[Tensor]) -> None:
        squares = torch.stack([_norms(values) for values in (*inputs, *gradients)]).square_()
        # A tiny g can square to 0 beside a huge input, so add what may have underflowed.
        underflow = _TINY * max(gradient.shape[2] for gradient in gradients)
        self._norms = squares[: len(inputs)].add_(1).mul_(squares[len(inputs) :].add_(underflow)).sum(0).sqrt_()
        if may_not_be_finite(self._norms):
            finite = self._norms.isfinite()[..., None]
            inputs, gradients = ([torch.where(finite, t, 0) for t in tensors] for tensors in (inputs, gradients))
        self._inputs, self._gradients = inputs, gradients

    def norms(self) -> Tensor:
        return self._norms

    @torch.inference_mode()
    def weighted_sum(self, weights: Tensor) -> Tensor:
        weights = weights[..., None]
        return _sum_of_products(self._inputs, [gradient * weights for gradient in self._gradients])


def _norms(values: Tensor) -> Tensor:
    """torch's norm is slow along any axis but the innermost."""
    return torch.linalg.vector_norm(values, dim=2) if values.stride(2) == 1 else (values * values).sum(2).sqrt_()


def _sum_of_products(inputs: Sequence[Tensor], gradients: Sequence[Tensor]) -> Tensor:
    pieces = []
    for layer_input, gradient in zip(inputs, gradients, strict=True):
        pieces += [torch.bmm(gradient.mT, layer_input).flatten(1), gradient.sum(1)]
    return torch.cat(pieces, dim=1)
