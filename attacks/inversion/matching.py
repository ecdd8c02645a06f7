"""Searching for the inputs whose message points the way that an observed one does."""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.nn.attention import SDPBackend, sdpa_kernel


@dataclass(frozen=True)
class Reconstruction:
    """The result of a search for the inputs behind some messages, with one row for each target.

    Attributes:
        inputs: The best that were found.
        matching_loss: 1 − the cosine between their message and the observed one.
        met_nan: Whether the objective was ever NaN or infinite, or its slope NaN.
    """

    inputs: Tensor
    matching_loss: Tensor
    met_nan: Tensor


def match_by_cosine(
    simulate: Callable[[Tensor], Tensor],
    observed: Tensor,
    start: Tensor,
    bounds: tuple[Tensor | float, Tensor | float],
    steps: int = 1000,
    total_variation: float = 0.0,
    learning_rate: float = 0.3,
) -> Reconstruction:
    """Search for the inputs whose message points the way that an observed one does, for many targets at once.

    It minimises 1 − cos(simulate(inputs), observed) + λ·TV by Adam on the gradient's sign (Geiping et al., 2020).

    Args:
        simulate: Maps inputs to their messages. It must be differentiable, target by target.
        observed: The messages, [targets, size].
        start: The first guess, [targets, …].
        bounds: The least and the greatest value of an input.
        steps: The number of Adam's steps.
        total_variation: λ, which favours smooth images.
        learning_rate: Adam's first step size. It falls tenfold after 3/8, 5/8 and 7/8 of the steps.
    """
    mismatch = cosine_mismatch(simulate, observed, start.dtype)
    return minimise(mismatch, start, bounds, steps, total_variation, learning_rate)


def cosine_mismatch(
    simulate: Callable[[Tensor], Tensor], observed: Tensor, dtype: torch.dtype
) -> Callable[[Tensor], Tensor]:
    """The function of inputs of this `dtype` that gives 1 − cos(simulate(inputs), observed) for each target."""
    # Small updates would underflow in the cosine, and scale does not matter to it.
    observed = nn.functional.normalize(observed.double(), eps=1e-300).to(dtype)

    def mismatch(x: Tensor) -> Tensor:
        simulated = simulate(x)
        return 1 - (simulated * observed).sum(1) / simulated.norm(dim=1).clamp(min=1e-20)

    return mismatch


def minimise(
    mismatch: Callable[[Tensor], Tensor],
    start: Tensor,
    bounds: tuple[Tensor | float, Tensor | float],
    steps: int = 1000,
    total_variation: float = 0.0,
    learning_rate: float = 0.3,
    slows_after: tuple[float, ...] = (3 / 8, 5 / 8, 7 / 8),
) -> Reconstruction:
    """The search of `match_by_cosine`, for any `mismatch` that maps inputs to one number for each target.

    The step size falls tenfold after each share of the steps in `slows_after`.
    """
    low, high = (torch.as_tensor(bound, dtype=start.dtype, device=start.device) for bound in bounds)
    inputs = start.detach().clamp(low, high).contiguous().requires_grad_()
    optimiser = torch.optim.Adam([inputs], lr=learning_rate, fused=True)
    best, met_nan = inputs.detach().clone(), start.new_zeros(len(start), dtype=torch.bool)
    best_objective, best_mismatch = (start.new_full((len(start),), torch.inf) for _ in range(2))
    for step in range(steps + 1):
        with torch.enable_grad(), sdpa_kernel(SDPBackend.MATH):  # fused attention has no second derivative
            matching = mismatch(inputs)
            objective = matching + total_variation * _total_variation(inputs) if total_variation else matching
            (slope,) = torch.autograd.grad(objective.sum(), inputs)
        with torch.no_grad():
            better = objective < best_objective
            best = torch.where(better.view(-1, *[1] * (best.dim() - 1)), inputs, best)
            best_objective = torch.where(better, objective, best_objective)
            best_mismatch = torch.where(better, matching, best_mismatch)
            met_nan |= ~objective.isfinite() | slope.isnan().reshape(len(slope), -1).any(1)
            inputs.grad = slope.nan_to_num(0).sign().contiguous()
            optimiser.param_groups[0]["lr"] = learning_rate * 0.1 ** sum(step >= steps * share for share in slows_after)
            optimiser.step()
            inputs.clamp_(low, high)
    return Reconstruction(best, best_mismatch, met_nan)


def _total_variation(images: Tensor) -> Tensor:
    return images.diff(dim=-1).abs().flatten(1).mean(1) + images.diff(dim=-2).abs().flatten(1).mean(1)
