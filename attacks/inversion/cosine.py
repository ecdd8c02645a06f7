"""Gradient matching by cosine and total variation (Geiping et al., 2020)."""

import copy
from collections.abc import Callable, Mapping

import torch
from torch import Tensor, func, nn

from attacks.inversion.matching import Reconstruction, cosine_mismatch, minimise
from attacks.inversion.surrogate import guide_relus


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
    losses: Callable[[Tensor, Tensor], Tensor] | None = None,
) -> Reconstruction:
    """Reconstruct batches from a classifier's gradients by cosine matching (Geiping et al., 2020), many at once.

    A failure shows nothing unless the same attack succeeds on an undefended gradient. `bounds`, `steps`,
    `total_variation` and `learning_rate` are those of `match_by_cosine`.

    Args:
        model: The classifier, with the weights at which the gradients of its loss were taken.
        gradients: By parameter name, each [targets, *shape]. Repeat a target to restart it.
        labels: [targets, batch].
        start: The first guess, [targets, batch, *input shape], usually standard normal noise.
        local_steps: The number of SGD steps along which the gradients were summed.
        local_rate: The size of those steps.
        local_batch: Their batch size, for consecutive batches in a cycle. By default each step takes all records.
        losses: `losses(outputs, y)` replaces cross-entropy, and gives each record's. All have a leading axis of 1.
    """
    mismatch = gradient_mismatch(model, gradients, labels, start.dtype, local_steps, local_rate, local_batch, losses)
    return minimise(mismatch, start, bounds, steps, total_variation, learning_rate)


def gradient_mismatch(
    model: nn.Module,
    gradients: Mapping[str, Tensor],
    labels: Tensor,
    dtype: torch.dtype,
    local_steps: int = 1,
    local_rate: float = 0.0,
    local_batch: int | None = None,
    losses: Callable[[Tensor, Tensor], Tensor] | None = None,
) -> Callable[[Tensor], Tensor]:
    """What `invert_by_cosine` minimises: for each target, 1 − the cosine of its gradient with that of some inputs."""
    model = copy.deepcopy(model).eval().requires_grad_(False)
    guide_relus(model)
    known = dict(model.named_parameters())
    for name, gradient in gradients.items():
        if name not in known or gradient.shape != (len(labels), *known[name].shape):
            raise ValueError(
                f"gradient {name!r} is shaped {tuple(gradient.shape)}, which fits no parameter of the model"
            )
    weights: dict[str, Tensor] = {name: known[name] for name in gradients}
    observed = torch.cat([gradient.flatten(1) for gradient in gradients.values()], dim=1)

    def loss(weights: dict[str, Tensor], x: Tensor, y: Tensor) -> Tensor:
        outputs = func.functional_call(model, weights, (x,))
        return nn.functional.cross_entropy(outputs, y) if losses is None else losses(outputs[None], y[None]).mean()

    def summed_gradients(x: Tensor, y: Tensor) -> dict[str, Tensor]:
        size = local_batch or len(y)
        total = func.grad(loss)(weights, x[:size], y[:size])
        for step in range(1, local_steps):
            rows = (step * size + torch.arange(size, device=x.device)) % len(y)
            gradient = func.grad(loss)(
                {name: weights[name] - local_rate * total[name] for name in weights}, x[rows], y[rows]
            )
            total = {name: total[name] + gradient[name] for name in weights}
        return total

    def simulate(x: Tensor) -> Tensor:
        dummy = func.vmap(summed_gradients)(x, labels)
        return torch.cat([dummy[name].flatten(1) for name in gradients], dim=1)

    return cosine_mismatch(simulate, observed, dtype)
