"""A model's features, which are what its head reads."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.overrides import TorchFunctionMode

from privfed.models.networks.network import Outputs

_PRODUCTS = (functional.linear, torch.matmul, torch.mm, Tensor.matmul, Tensor.mm, Tensor.__matmul__)


def with_features(module: nn.Module, call: Callable[[], Tensor]) -> Outputs:
    """One lane's outputs.

    The features are what the last `nn.Linear` to run reads. If that is not as wide as the logits, they are what a
    later `F.linear` or matrix product of that width reads. A model with neither has its logits as features.
    """
    products = _Products()
    linear = (layer for layer in module.modules() if isinstance(layer, nn.Linear))
    hooks = [layer.register_forward_hook(products.after_layer, prepend=True) for layer in linear]
    try:
        with sdpa_kernel(SDPBackend.MATH), products:  # fused attention has no second derivative
            logits = call()
    finally:
        for hook in hooks:
            hook.remove()
    return Outputs(products.features(logits).reshape(1, len(logits), -1), logits[None])


class _Products(TorchFunctionMode):
    """Keeps the input and the output's width of the last linear layer, and of the matrix products after it."""

    def __init__(self) -> None:
        super().__init__()
        self._layer: tuple[Tensor, int] | None = None
        self._later: list[tuple[Tensor, torch.Size]] = []

    def after_layer(self, layer: nn.Linear, inputs: tuple[Tensor, ...], output: Tensor) -> None:
        if inputs:
            self._layer, self._later = (inputs[0], layer.out_features), []

    def features(self, logits: Tensor) -> Tensor:
        records, widths = len(logits), (1, 2) if logits.shape[-1] == 2 else logits.shape[-1:]  # one logit, two classes
        read, width = self._layer or (logits, None)
        heads = (x for x, shape in reversed(self._later) if shape in [(records, own) for own in widths])
        return read if width in widths else next(heads, read)

    def __torch_function__(
        self, function: Callable[..., Any], types: Any, args: Sequence[Any] = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        found = function(*args, **(kwargs or {}))
        if args and function in _PRODUCTS:
            self._later.append((args[0], found.shape))
        return found
