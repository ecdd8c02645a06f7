"""Group normalisation with a weight and a bias for each image, so that their gradients are each record's."""

from typing import Any

import torch
from torch import Tensor

from privfed.models.networks.kernels import laid_out


class _GroupNorm(torch.autograd.Function):
    """With channels last, torch's own is several times slower on the CPU."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, weights: Tensor, biases: Tensor, groups: int, eps: float) -> Tensor:
        centred = x - _means(x, groups)
        output, scales = _normalised(centred, weights, biases, groups, eps)
        ctx.save_for_backward(centred, weights, scales)
        ctx.groups = groups
        return output

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        centred, weights, scales = ctx.saved_tensors
        return (
            *_backward(laid_out(gradient), centred, weights, scales, ctx.groups, torch.empty_like(centred)),
            None,
            None,
        )


class _PooledGroupNorm(torch.autograd.Function):
    """These layers' time goes into moving memory, so together they use three large tensors in place of seven."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, weights: Tensor, biases: Tensor, groups: int, eps: float) -> Tensor:
        centred = x.detach().sub_(_means(x, groups))
        output, scales = _normalised(centred, weights, biases, groups, eps)
        ctx.save_for_backward(centred, weights, scales, output.relu_())
        ctx.groups = groups
        rows = output[:, :, ::2] + output[:, :, 1::2]
        return (rows[..., ::2] + rows[..., 1::2]).div_(4)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        centred, weights, scales, output = ctx.saved_tensors
        rows = torch.empty_like(output[:, :, ::2])
        rows.unflatten(3, (-1, 2)).copy_((gradient / 4)[..., None])
        passed = torch.empty_like(output)
        pairs = (own.unflatten(2, (-1, 2)) for own in (output, passed))
        torch.ops.aten.threshold_backward.grad_input(rows[:, :, :, None], next(pairs), 0, grad_input=next(pairs))
        return *_backward(passed, centred, weights, scales, ctx.groups, output), None, None


def group_norm(x: Tensor, weights: Tensor, biases: Tensor, groups: int, eps: float) -> Tensor:
    """For images, with `weights` and `biases` of [images or 1, channels]. It has no second derivative."""
    return _GroupNorm.apply(x, weights, biases, groups, eps)


def pooled_group_norm(x: Tensor, weights: Tensor, biases: Tensor, groups: int, eps: float) -> Tensor:
    """The same, then ReLU and 2×2 average pooling. It overwrites `x`, whose sides must be even."""
    return _PooledGroupNorm.apply(x, weights, biases, groups, eps)


def _normalised(centred: Tensor, weights: Tensor, biases: Tensor, groups: int, eps: float) -> tuple[Tensor, Tensor]:
    """The output, and one over each channel's deviation."""
    scratch = centred * centred
    scales = (_means(scratch, groups)[..., 0, 0] + eps).rsqrt_()
    return torch.addcmul(_spread(biases), centred, _spread(weights * scales), out=scratch), scales


def _backward(
    gradient: Tensor, centred: Tensor, weights: Tensor, scales: Tensor, groups: int, scratch: Tensor
) -> tuple[Tensor, Tensor, Tensor]:
    """The gradients in the input, which is written to `scratch`, the weights and the biases."""
    on_weights, on_biases = torch.mul(gradient, centred, out=scratch).sum((2, 3)).mul_(scales), gradient.sum((2, 3))
    pixels = centred.shape[2:].numel()
    along, across = (_group_means(own * weights, groups, pixels) * -scales for own in (on_weights, on_biases))
    on_x = torch.addcmul(_spread(across), centred, _spread(along * scales), out=scratch)
    return on_x.addcmul_(gradient, _spread(weights * scales)), on_weights, on_biases


def _means(x: Tensor, groups: int) -> Tensor:
    return _spread(_group_means(x.sum((2, 3)), groups, x.shape[2:].numel()))


def _group_means(sums: Tensor, groups: int, pixels: int) -> Tensor:
    """From sums over pixels, [images, channels], to the mean of each channel's group."""
    if groups == sums.shape[1]:
        return sums / pixels
    grouped = sums.unflatten(1, (groups, -1))
    return (grouped.mean(2, keepdim=True) / pixels).expand_as(grouped).flatten(1)


def _spread(values: Tensor) -> Tensor:
    return values.contiguous()[..., None, None]
