"""Refusing models that would break a guarantee without an error."""

import copy

import torch
from torch import Tensor, nn
from torch.nn.modules.batchnorm import _BatchNorm

from privfed.errors import InputError
from privfed.models.building import seeded_torch

_FIX = "Use nn.GroupNorm or nn.LayerNorm instead"


def check_model(module: nn.Module, input_shape: tuple[int, ...], classes: int) -> None:
    """By type, which names the usual layers, and then by behaviour, which finds hand-written ones."""
    for name, layer in module.named_modules():
        if isinstance(layer, _BatchNorm):
            raise InputError(
                f"model: layer {_title(name, layer)} mixes the records of a batch, which breaks DP. {_FIX}"
            )
        if getattr(layer, "track_running_stats", False):
            raise InputError(f"model: layer {_title(name, layer)} keeps running statistics, which breaks DP. {_FIX}")
    if not any(parameter.requires_grad for parameter in module.parameters()):
        raise InputError("model: it has no parameter to train")
    with seeded_torch(0):
        batch = torch.randn(5, *input_shape)
        neighbour = torch.cat([batch[:1], 1 + 3 * torch.randn(4, *input_shape)])
    first, second = _outputs(module, batch, classes), _outputs(module, neighbour, classes)
    for (title, ours), (_, theirs) in zip(first, second, strict=False):
        if not torch.allclose(ours, theirs, rtol=1e-4, atol=1e-6, equal_nan=True) and not torch.allclose(
            first[-1][1], second[-1][1], rtol=1e-4, atol=1e-6, equal_nan=True
        ):
            raise InputError(f"model: layer {title} mixes the records of a batch, which breaks DP. {_FIX}")


def _outputs(module: nn.Module, batch: Tensor, classes: int) -> list[tuple[str, Tensor]]:
    """The first record's output from each layer, in the order computed, from a copy in training mode."""
    module = copy.deepcopy(module).train()
    outputs: list[tuple[str, Tensor]] = []
    for name, layer in module.named_modules():

        def keep(layer: nn.Module, _: object, output: object, name: str = name) -> None:
            if isinstance(output, Tensor) and output.shape[:1] == batch.shape[:1]:
                outputs.append((_title(name, layer), output[0].clone()))

        layer.register_forward_hook(keep)
    buffers = {name: buffer.clone() for name, buffer in module.named_buffers()}
    try:
        with seeded_torch(0), torch.no_grad():
            logits = module(batch.clone())
    except Exception as error:
        raise InputError(f"model: it fails on inputs shaped {tuple(batch.shape)}: {error}") from error
    if not isinstance(logits, Tensor) or logits.shape != (len(batch), classes):
        found = tuple(logits.shape) if isinstance(logits, Tensor) else type(logits).__name__
        raise InputError(f"model: it must return logits shaped {(len(batch), classes)} for this data, not {found}")
    for name, buffer in module.named_buffers():
        if name not in buffers or not torch.equal(buffer, buffers[name]):
            raise InputError(f"model: buffer {name!r} keeps statistics of the data, which breaks DP. {_FIX}")
    return outputs


def _title(name: str, layer: nn.Module) -> str:
    return f"{name!r} ({type(layer).__name__})" if name else type(layer).__name__
