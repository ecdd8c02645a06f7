"""Group normalisation for images with channels last, where torch's own is several times slower on the CPU."""

from typing import Any

import torch
from torch import Tensor


class _GroupNorm(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, weights: Tensor, biases: Tensor, groups: int, eps: float) -> Tensor:
        centred = x - _group_means(x.sum((2, 3)), groups, x)
        scales = _group_means((centred * centred).sum((2, 3)), groups, x).add_(eps).rsqrt_()
        normalised = centred.mul_(scales)
        ctx.save_for_backward(normalised, weights, scales)
        ctx.groups = groups
        return (normalised * weights[..., None, None]).add_(biases[..., None, None])

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        normalised, weights, scales = ctx.saved_tensors
        on_weights, on_biases = (gradient * normalised).sum((2, 3)), gradient.sum((2, 3))
        along, across = (_group_means(own * weights, ctx.groups, gradient) * scales for own in (on_weights, on_biases))
        on_x = (normalised * -along).sub_(across).addcmul_(gradient, weights[..., None, None] * scales)
        return on_x, on_weights, on_biases, None, None


def group_norm(x: Tensor, weights: Tensor, biases: Tensor, groups: int, eps: float) -> Tensor:
    """`weights` and `biases` are [records, channels], so their gradients are each record's. It has no second one."""
    return _GroupNorm.apply(x, weights, biases, groups, eps)


def _group_means(sums: Tensor, groups: int, like: Tensor) -> Tensor:
    """From sums over pixels, [records, channels], to each channel's group's mean, [records, channels, 1, 1]."""
    grouped = sums.view(len(sums), groups, -1)
    return (grouped.mean(2, keepdim=True).expand_as(grouped) / like.shape[2:].numel()).reshape(*sums.shape, 1, 1)
