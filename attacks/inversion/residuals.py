"""Gradient matching for a model with one output, such as a regression's, whose targets are unknown."""

import math
from collections.abc import Mapping

import torch
from torch import Tensor, nn

from attacks.inversion.cosine import invert_by_cosine
from attacks.inversion.matching import Reconstruction

_LARGEST_RESIDUAL = 3.0


class _Scaled(nn.Module):
    """The model's output times a record's residual, which is given as one more input."""

    def __init__(self, model: nn.Module, shape: tuple[int, ...]) -> None:
        super().__init__()
        self.model, self.shape = model, shape

    def forward(self, joined: Tensor) -> Tensor:
        return self.model(joined[:, :-1].unflatten(1, self.shape)) * joined[:, -1:]


def invert_without_targets(
    model: nn.Module,
    gradients: Mapping[str, Tensor],
    signs: Tensor,
    start: Tensor,
    bounds: tuple[Tensor | float, Tensor | float],
    steps: int = 1000,
    total_variation: float = 0.0,
) -> Reconstruction:
    """Reconstruct batches from the gradients of a model with one output, whatever its loss and targets.

    Such a gradient is Σ rᵢ·∇f(xᵢ), with a residual rᵢ for each record, so the search is over the residuals too. For a
    lone record only the sign matters, and is kept: restart with the other. The arguments are `invert_by_cosine`'s.

    Args:
        signs: The first guess at the residuals, ±1, [targets, batch].
        total_variation: It applies to lone records.
    """
    if start.shape[1] == 1:
        return invert_by_cosine(model, gradients, signs, start, bounds, steps, total_variation, losses=_signed)
    shape = start.shape[2:]
    low, high = (
        torch.cat([torch.as_tensor(bound).to(start).expand(shape).reshape(math.prod(shape)), start.new_tensor([edge])])
        for bound, edge in zip(bounds, (-_LARGEST_RESIDUAL, _LARGEST_RESIDUAL), strict=True)
    )
    found = invert_by_cosine(
        _Scaled(model, shape),
        {f"model.{name}": gradient for name, gradient in gradients.items()},
        torch.ones_like(signs),
        torch.cat([start.flatten(2), signs[..., None]], 2),
        (low, high),
        steps,
        losses=_signed,
    )
    return Reconstruction(found.inputs[..., :-1].reshape(start.shape), found.matching_loss, found.met_nan)


def _signed(outputs: Tensor, signs: Tensor) -> Tensor:
    return outputs[..., 0] * signs
