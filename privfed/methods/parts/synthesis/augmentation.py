"""Paired differentiable augmentation: one draw is applied to the real and the synthetic batch alike."""

import math
from dataclasses import dataclass
from typing import Literal

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

Strength = Literal["none", "gentle", "full"]
FAMILIES: dict[Strength, tuple[str, ...]] = {
    "none": (),
    "gentle": ("light", "shift"),  # mirroring and cut-outs damage tiny digits
    "full": ("colour", "shift", "cut-out", "mirror", "scale", "rotate"),
}


@dataclass(frozen=True)
class Augmentation:
    """One family and its parameters for each group. `numbers` are uniform, [groups, 3]."""

    families: tuple[str, ...] = ()
    numbers: np.ndarray | None = None

    @classmethod
    def draw(cls, strength: Strength, generator: np.random.Generator, groups: int = 1) -> "Augmentation":
        """From a public stream, and blind to the data, even to a batch's size."""
        if strength == "none":
            return cls()
        return cls(tuple(generator.choice(FAMILIES[strength], groups).tolist()), generator.random((groups, 3)))

    def __call__(self, x: Tensor, groups: Tensor | None = None) -> Tensor:
        """`x` is [lanes, records, channels, height, width], and `groups` gives each record's."""
        if self.numbers is None or not x.numel():
            return x
        images = x.flatten(0, 1)
        if groups is None:
            return transform(images, self.families[0], self.numbers[0]).view_as(x)
        result = torch.empty_like(images)
        for group in groups.unique().tolist():
            rows = (groups.flatten() == group).nonzero()[:, 0]
            result.index_copy_(0, rows, transform(images[rows], self.families[group], self.numbers[group]))
        return result.view_as(x)


def transform(images: Tensor, family: str, numbers: np.ndarray) -> Tensor:
    (first, second, third), (height, width) = numbers.tolist(), images.shape[-2:]
    if family in ("colour", "light"):
        images = images + (first - 0.5)
        if family == "colour":
            grey = images.mean(1, keepdim=True)
            images = grey + (images - grey) * (2 * second)
        mean = images.mean((1, 2, 3), keepdim=True)
        return mean + (images - mean) * (third + 0.5)
    if family == "shift":
        down, right = (_whole_shift(number, side) for number, side in ((first, height), (second, width)))
        return functional.pad(images, (right, -right, down, -down))
    if family == "cut-out":
        kept, top, left = (
            images.new_ones(height, width),
            int(first * height) - height // 4,
            int(second * width) - width // 4,
        )
        kept[max(0, top) : top + height // 2, max(0, left) : left + width // 2] = 0
        return images * kept
    if family == "mirror":
        return images.flip(3) if first < 0.5 else images
    if family == "scale":
        across, down_by = (1 / 1.2 + number * (1.2 - 1 / 1.2) for number in (first, second))
        return _warp(images, [[across, 0, 0], [0, down_by, 0]])
    angle = math.radians(30 * first - 15)
    return _warp(images, [[math.cos(angle), -math.sin(angle), 0], [math.sin(angle), math.cos(angle), 0]])


def _whole_shift(number: float, side: int) -> int:
    most = int(side / 8 + 0.5)
    return int(number * (2 * most + 1)) - most


def _warp(images: Tensor, matrix: list[list[float]]) -> Tensor:
    """All images as the channels of one, since they share the grid."""
    channels = images.flatten(0, 1)[None]
    grid = functional.affine_grid(images.new_tensor([matrix]), list(channels.shape), align_corners=False)
    return functional.grid_sample(channels, grid, align_corners=False).view_as(images)
