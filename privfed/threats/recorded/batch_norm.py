"""What the buffers of BatchNorm say about a client's training: its mode, its steps and its batches' statistics."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch
from torch import Tensor, nn
from torch.nn.modules.batchnorm import _BatchNorm

_LEAST_VARIANCE, _LEAST_DEVIATION, _MOST_ERROR = 1e-12, 3e-3, 0.25

Statistics = dict[str, Tensor]
"""By layer, the mean and the deviation of each channel of its input, [2, channels]."""


def norms_of(module: nn.Module) -> dict[str, _BatchNorm]:
    """Its BatchNorm layers, by name."""
    return {name: layer for name, layer in module.named_modules() if isinstance(layer, _BatchNorm)}


def counted_steps(module: nn.Module, after: dict[str, Tensor]) -> int:
    """How many batches the layers say that they saw in training mode, or 0."""
    counters = [(name, own) for name, own in module.named_buffers() if name.endswith("num_batches_tracked")]
    return max([0, *(round(float(after[name]) - float(own)) for name, own in counters if name in after)])


def counted_no_batch(module: nn.Module, after: dict[str, Tensor]) -> bool:
    """Whether the layers' counters were returned and stood still. If the statistics moved, it was then by noise."""
    return any(name.endswith("num_batches_tracked") for name in after) and not counted_steps(module, after)


def agreeing(shown: Statistics, replayed: Statistics) -> Statistics:
    """Those that a replay bears out in every channel. Undoing the moving average magnifies any noise on them."""
    return {
        name: shown[name]
        for name, own in replayed.items()
        if ((shown[name] - own).abs() < _MOST_ERROR * (own[1] + _LEAST_DEVIATION)).all()
    }


def batch_statistics(module: nn.Module, after: dict[str, Tensor], steps: int) -> Statistics:
    """The batches' own statistics, for each layer whose running ones moved, by undoing their moving average."""
    found, steps = {}, counted_steps(module, after) or steps
    for name, layer in norms_of(module).items():
        keys = [f"{name}.running_mean", f"{name}.running_var"]
        if not all(key in after for key in keys):
            continue
        old, new = torch.stack([module.get_buffer(key) for key in keys]), torch.stack([after[key] for key in keys])
        seen = float(module.get_buffer(f"{name}.num_batches_tracked"))
        kept = seen / (seen + steps) if layer.momentum is None else (1 - layer.momentum) ** steps
        if not torch.equal(old, new.to(old)) and kept < 1:
            mean, variance = (new.double() - kept * old.double()) / (1 - kept)
            found[name] = torch.stack([mean, variance.clamp(min=_LEAST_VARIANCE).sqrt()]).float()
    return found


@contextmanager
def noted_statistics(module: nn.Module) -> Iterator[dict[str, list[Tensor]]]:
    """By layer, the statistics of each batch that passes inside the block."""
    layers = {layer: name for name, layer in norms_of(module).items() if layer.training}
    noted: dict[str, list[Tensor]] = {}

    def note(layer: _BatchNorm, inputs: tuple[Tensor, ...]) -> None:
        variance, mean = torch.var_mean(inputs[0].transpose(0, 1).flatten(1), 1)
        noted.setdefault(layers[layer], []).append(torch.stack([mean, (variance + _LEAST_VARIANCE).sqrt()]))

    hooks = [layer.register_forward_pre_hook(note) for layer in layers]
    try:
        yield noted
    finally:
        for hook in hooks:
            hook.remove()
