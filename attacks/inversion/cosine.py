"""Gradient matching by cosine and total variation (Geiping et al., 2020)."""

import copy
from collections.abc import Mapping
from dataclasses import dataclass

import torch
from torch import Tensor, func, nn

from attacks.inversion.surrogate import guide_relus


@dataclass(frozen=True)
class Reconstruction:
    """For each target: the best `inputs` found, their 1 − cosine, and whether the objective ever turned NaN."""

    inputs: Tensor
    matching_loss: Tensor
    met_nan: Tensor


def invert_by_cosine(
    model: nn.Module,
    gradients: Mapping[str, Tensor],
    labels: Tensor,
    start: Tensor,
    bounds: tuple[Tensor | float, Tensor | float],
    steps: int = 1000,
    total_variation: float = 0.0,
    learning_rate: float = 0.3,
    local_steps: int = 1,
    local_rate: float = 0.0,
    local_batch: int | None = None,
) -> Reconstruction:
    """Minimise 1 − cos(dummy gradient, observed gradient) + λ·TV, for many targets at once.

    `gradients` maps parameter names to [targets, *shape], `labels` is [targets, batch], and `start` is
    [targets, batch, *input shape], usually standard normal noise. A failure shows nothing unless the same attack
    succeeds on an undefended gradient. With `local_steps`, the gradients are summed along that many SGD steps at
    `local_rate`, on consecutive batches of `local_batch` in a cycle, or on all records. Repeat a target to restart it.
    """
    model = copy.deepcopy(model).eval().requires_grad_(False)
    guide_relus(model)
    known = dict(model.named_parameters())
    for name, gradient in gradients.items():
        if name not in known or gradient.shape != (len(start), *known[name].shape):
            raise ValueError(
                f"gradient {name!r} is shaped {tuple(gradient.shape)}, which fits no parameter of the model"
            )
    weights: dict[str, Tensor] = {name: known[name] for name in gradients}
    # Small updates would underflow in the cosine, and scale does not matter to it.
    observed = torch.cat([gradient.flatten(1) for gradient in gradients.values()], dim=1)
    observed = nn.functional.normalize(observed.double(), eps=1e-300).to(start.dtype)
    low, high = (torch.as_tensor(bound, dtype=start.dtype) for bound in bounds)

    def loss(weights: dict[str, Tensor], x: Tensor, y: Tensor) -> Tensor:
        return nn.functional.cross_entropy(func.functional_call(model, weights, (x,)), y)

    def summed_gradients(x: Tensor, y: Tensor) -> dict[str, Tensor]:
        size = local_batch or len(y)
        total = func.grad(loss)(weights, x[:size], y[:size])
        for step in range(1, local_steps):
            rows = (step * size + torch.arange(size)) % len(y)
            gradient = func.grad(loss)(
                {name: weights[name] - local_rate * total[name] for name in weights}, x[rows], y[rows]
            )
            total = {name: total[name] + gradient[name] for name in weights}
        return total

    def mismatch(x: Tensor) -> Tensor:
        dummy = func.vmap(summed_gradients)(x, labels)
        flat = torch.cat([dummy[name].flatten(1) for name in gradients], dim=1)
        return 1 - (flat * observed).sum(1) / flat.norm(dim=1).clamp(min=1e-20)

    inputs = start.detach().clamp(low, high).requires_grad_()
    optimiser = torch.optim.Adam([inputs], lr=learning_rate)
    best, met_nan = inputs.detach().clone(), torch.zeros(len(start), dtype=torch.bool)
    best_objective, best_mismatch = (torch.full((len(start),), torch.inf, dtype=start.dtype) for _ in range(2))
    for step in range(steps + 1):
        with torch.enable_grad():
            matching = mismatch(inputs)
            objective = matching + total_variation * _total_variation(inputs) if total_variation else matching
            (slope,) = torch.autograd.grad(objective.sum(), inputs)
        with torch.no_grad():
            better = objective < best_objective
            best[better], best_objective[better], best_mismatch[better] = (
                inputs[better],
                objective[better],
                matching[better],
            )
            met_nan |= ~objective.isfinite()
            inputs.grad = slope.nan_to_num(0).sign()
            optimiser.param_groups[0]["lr"] = learning_rate * 0.1 ** sum(step >= steps * k / 8 for k in (3, 5, 7))
            optimiser.step()
            inputs.clamp_(low, high)
    return Reconstruction(best, best_mismatch, met_nan)


def _total_variation(images: Tensor) -> Tensor:
    return images.diff(dim=-1).abs().flatten(1).mean(1) + images.diff(dim=-2).abs().flatten(1).mean(1)
