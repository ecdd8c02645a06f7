"""A ReLU that tells gradient matching which way its switch lies."""

from typing import Any

import torch
from torch import Tensor, nn

_RELATIVE_WIDTH = 0.5


class _ReLU(torch.autograd.Function):
    generate_vmap_rule = True

    @staticmethod
    def forward(x: Tensor) -> Tensor:
        return x.relu()

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Tensor], output: Tensor) -> None:
        ctx.save_for_backward(*inputs)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> Tensor:
        (x,) = ctx.saved_tensors
        soft = torch.sigmoid(x / (_RELATIVE_WIDTH * x.detach().std(correction=0).clamp(min=1e-12)))
        return gradient * ((x > 0) + (soft - soft.detach()))


class GuidingReLU(nn.Module):
    """ReLU in value and slope, with a sigmoid's second derivative.

    A true ReLU has none, so the search can't feel that a unit is on where it should be off, and stalls.
    """

    def forward(self, x: Tensor) -> Tensor:
        return _ReLU.apply(x)


def guide_relus(model: nn.Module) -> None:
    for parent in list(model.modules()):
        for name, child in parent.named_children():
            if type(child) is nn.ReLU:
                setattr(parent, name, GuidingReLU())
