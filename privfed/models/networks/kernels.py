"""Convolutions whose groups are the lanes, and each record's gradient in their kernels."""

from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional
from torch.nn.grad import conv2d_weight

from privfed.models.networks.parts import ChannelsLast, Part, Products, Rows, products_are_smaller

_FEW_CHANNELS = 4


@dataclass(frozen=True)
class Geometry:
    """How a kernel moves over an image, as `conv2d` takes it."""

    stride: tuple[int, ...]
    padding: tuple[int, ...]
    dilation: tuple[int, ...]
    groups: int


def as_groups(x: Tensor) -> Tensor:
    """From [lanes, …, channels, height, width] to [images, lanes × channels, height, width]."""
    return x.flatten(1, -4).transpose(0, 1).flatten(1, 2)


def as_lanes(images: Tensor, leading: tuple[int, ...]) -> Tensor:
    """The reverse of `as_groups`, for the axes (lanes, …) that it merged."""
    return images.unflatten(1, (leading[0], -1)).transpose(0, 1).unflatten(1, leading[1:])


def laid_out(images: Tensor) -> Tensor:
    """With channels last on the CPU, which is much the faster there. `contiguous` would skip one-channel images."""
    return images.to(memory_format=torch.channels_last) if images.is_cpu else images


def convolve(images: Tensor, kernels: Tensor, biases: Tensor | None, geometry: Geometry) -> Tensor:
    """`images` are as groups, and `kernels` and `biases` have one row for each lane."""
    return functional.conv2d(
        laid_out(images),
        laid_out(kernels.flatten(0, 1)),
        None if biases is None else biases.flatten(),
        geometry.stride,
        geometry.padding,
        geometry.dilation,
        len(kernels) * geometry.groups,
    )


def kernel_gradients(images: Tensor, gradient: Tensor, shape: torch.Size, geometry: Geometry, records: int) -> Part:
    """From a convolution's input and its output's gradient, both as groups. `shape` is that of all lanes' kernels."""
    lanes, outputs, channels, height, width = shape
    groups, taps = geometry.groups, height * width
    is_small = groups == 1 and products_are_smaller(
        len(images) // records * gradient.shape[2:].numel(), channels * taps, outputs
    )
    if not is_small and images.is_cpu and taps > 1 and groups * channels >= _FEW_CHANNELS:
        return Rows(
            _by_convolution(images, gradient, shape, geometry, records).view(records, lanes, -1).transpose(0, 1)
        )
    # [records, lanes, groups, a record's images, rows, columns, channels, kernel rows, kernel columns]
    windows = _by_record(_windows(images, (height, width), geometry), records, lanes, groups)
    on_outputs = _by_record(gradient, records, lanes, groups).flatten(3, 5)
    if is_small:
        patches = windows[:, :, 0].transpose(0, 1).movedim(5, -1).flatten(5).flatten(2, 4)
        return ChannelsLast(Products(patches, on_outputs[:, :, 0].transpose(0, 1).contiguous()), taps, channels)
    patches = windows.permute(0, 1, 2, 6, 7, 8, 3, 4, 5).flatten(6).flatten(3, 5)
    if channels * taps < outputs:  # a product is fastest with its longer side last
        return Rows((patches @ on_outputs).mT.flatten(2).transpose(0, 1))
    return Rows((on_outputs.mT @ patches.mT).flatten(2).transpose(0, 1))


def _by_convolution(images: Tensor, gradient: Tensor, shape: torch.Size, geometry: Geometry, records: int) -> Tensor:
    """Records become groups too. On the CPU that is faster than a product with copied patches."""
    images, gradient = (own.unflatten(0, (records, -1)).transpose(0, 1).flatten(1, 2) for own in (images, gradient))
    count, steps = records * shape[0], (geometry.stride, geometry.padding, geometry.dilation)
    return conv2d_weight(images, (count * shape[1], *shape[2:]), gradient, *steps, count * geometry.groups).contiguous()


def _windows(images: Tensor, kernel: tuple[int, int], geometry: Geometry) -> Tensor:
    """A view, [images, channels, rows, columns, kernel rows, kernel columns]."""
    top, left = geometry.padding
    windows = functional.pad(images, (left, left, top, top)) if top or left else images
    for axis, side, stride, dilation in zip((2, 3), kernel, geometry.stride, geometry.dilation, strict=True):
        windows = windows.unfold(axis, dilation * (side - 1) + 1, stride)[..., ::dilation]
    return windows


def _by_record(images: Tensor, records: int, lanes: int, groups: int) -> Tensor:
    """From images as groups to [records, lanes, groups, a record's images, rows, columns, channels, …]."""
    split = images.unflatten(1, (lanes, groups, -1)).unflatten(0, (records, -1))
    return split.movedim((1, 4), (3, 6))
