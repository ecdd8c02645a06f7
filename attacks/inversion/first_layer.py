"""Finding the layer that exact inversion reads."""

import copy

import torch
from torch import Tensor, nn


def rectified_first_layer(model: nn.Module, x: Tensor) -> str | None:
    """The name of a linear layer with a bias that takes the inputs as they are, and that a ReLU follows, if any.

    The model is tried on the records `x`, so a ReLU counts whether it is a module or a function.
    """
    model = copy.deepcopy(model).eval()
    names = {layer: name for name, layer in model.named_modules() if isinstance(layer, nn.Linear)}
    seen: list[tuple[str, Tensor]] = []

    def note(layer: nn.Linear, given: tuple[Tensor, ...], output: Tensor) -> Tensor:
        if layer.bias is None or not given or not torch.equal(given[0], x.flatten(1)):
            return output
        seen.append((names[layer], output.detach().requires_grad_()))
        return seen[-1][1].clone()  # the ReLU may work in place

    for layer in names:
        layer.register_forward_hook(note)
    with torch.enable_grad():
        total = model(x).sin().sum()  # a plain sum of probabilities would have no slope
        if not seen or not total.requires_grad:
            return None
        slopes = torch.autograd.grad(total, [output for _, output in seen], materialize_grads=True)
    pairs = zip(seen, slopes, strict=True)
    gated = (name for (name, own), slope in pairs if slope.any() and (own < 0).any() and not slope[own < 0].any())
    return next(gated, None)
