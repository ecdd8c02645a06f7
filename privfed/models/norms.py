"""Batch norms: the layers that normalise by a batch's statistics in training, or keep running ones for evaluation."""

from collections.abc import Iterator
from contextlib import contextmanager

from torch import Tensor, nn
from torch.nn.modules.batchnorm import _BatchNorm, _NormBase


def batch_norms(module: nn.Module) -> dict[str, _NormBase]:
    """Its batch norms by name. An instance norm that keeps running statistics counts as one."""
    return {
        name: layer
        for name, layer in module.named_modules()
        if isinstance(layer, _BatchNorm) or (isinstance(layer, _NormBase) and layer.track_running_stats)
    }


def running_statistics(module: nn.Module) -> dict[str, Tensor]:
    """The buffers that its batch norms carry from batch to batch. Only a cumulative average needs its count."""
    kept: set[int] = set()
    for layer in batch_norms(module).values():
        is_cumulative = layer.momentum is None and isinstance(layer, _BatchNorm)
        kept.update(map(id, [layer.running_mean, layer.running_var, *[layer.num_batches_tracked] * is_cumulative]))
    return {name: buffer for name, buffer in module.named_buffers() if id(buffer) in kept}


@contextmanager
def norms_at_rest(module: nn.Module) -> Iterator[None]:
    """Inside it, batch norms use their running statistics and leave them alone. Other layers keep their mode."""
    modes = {layer: layer.training for layer in batch_norms(module).values()}
    for layer in modes:
        layer.training = False
    try:
        yield
    finally:
        for layer, mode in modes.items():
            layer.training = mode
