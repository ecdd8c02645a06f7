"""Refusing models that would break a guarantee without an error."""

import copy

import torch
from torch import Tensor, nn
from torch.nn.modules.batchnorm import _BatchNorm

from privfed.errors import ModelError
from privfed.models.adapted import Adapted, kept_tensors
from privfed.models.building import layer_title, seeded_torch
from privfed.models.faults import blamed_on_model, check_finite
from privfed.models.mixing import Passage, are_close, watch, why_mixed
from privfed.models.networks.network import Network
from privfed.tasks import Task

_FIX = "Use nn.GroupNorm or nn.LayerNorm instead"
_TRIAL_RECORDS = 64
_SHARED = 2  # a middle record, since a recurrent layer that runs across a batch leaves the first alone
_DIVERGED = 100  # a weight this large was reached by too long a step


def check_model(module: nn.Module, input_shape: tuple[int, ...], classes: int) -> None:
    """By type, which names the usual layers, and then by behaviour, which finds hand-written ones."""
    for name, layer in module.named_modules():
        if isinstance(layer, _BatchNorm):
            raise ModelError(
                f"model: layer {layer_title(name, layer)} mixes the records of a batch, which breaks DP. {_FIX}"
            )
        if getattr(layer, "track_running_stats", False):
            raise ModelError(
                f"model: layer {layer_title(name, layer)} keeps running statistics, which breaks DP. {_FIX}"
            )
        if getattr(layer, "max_norm", None) is not None and isinstance(layer, nn.Embedding | nn.EmbeddingBag):
            raise ModelError(
                f"model: layer {layer_title(name, layer)} rewrites the rows that it reads, which breaks DP. "
                "Remove max_norm"
            )
    if not any(parameter.requires_grad for parameter in module.parameters()):
        raise ModelError("model: it has no parameter to train")
    with seeded_torch(0):
        batch = torch.randn(5, *input_shape)
        neighbour = 1 + 3 * torch.randn_like(batch)
    neighbour[_SHARED] = batch[_SHARED]
    first, second = _passages(module, batch, classes), _passages(module, neighbour, classes)
    if not are_close(first[-1].values[_SHARED], second[-1].values[_SHARED]):
        raise ModelError(f"model: {why_mixed(first, second, len(batch))}")
    if isinstance(module, Adapted):
        _check_memory(module.inner, batch, neighbour)


def check_on_records(module: nn.Module, task: Task, x: Tensor, y: Tensor) -> None:
    """Refuse a model that raises, or gives outputs or gradients that are not finite, on these public records."""
    module, rows = copy.deepcopy(module), torch.arange(_TRIAL_RECORDS) % len(x)
    with seeded_torch(0):
        check_finite(module.eval(), x[:1])
        check_finite(module, x[rows])
        check_finite(module.train(), x[rows], lambda outputs: task.losses(outputs[None], y[rows][None]).sum())


def explain_nan(network: Network, weights: Tensor, x: Tensor) -> None:
    """Raise a `ModelError` if a user's model, and no divergence, is why outputs for `x` are not finite."""
    if isinstance(network.module, Adapted):
        module = copy.deepcopy(network.module).eval()
        if weights.abs().max() < _DIVERGED:
            module.load_state_dict(network.unflatten(weights[: network.size]), strict=False)
        for part in x.split(_TRIAL_RECORDS):
            check_finite(module, part.to(network.initial_weights))


def _passages(module: nn.Module, batch: Tensor, classes: int) -> list[Passage]:
    """What enters and leaves each layer of a copy in training mode. The logits come last."""
    module = copy.deepcopy(module).train()
    passages = watch(module)
    buffers = {name: buffer.clone() for name, buffer in module.named_buffers()}
    with blamed_on_model(f"on inputs shaped {tuple(batch.shape)} it"), seeded_torch(0), torch.no_grad():
        logits = module(batch.clone())
    if not isinstance(logits, Tensor) or logits.shape != (len(batch), classes):
        found = tuple(logits.shape) if isinstance(logits, Tensor) else type(logits).__name__
        raise ModelError(f"model: it must return logits shaped {(len(batch), classes)} for this data, not {found}")
    for name, buffer in module.named_buffers():
        if name not in buffers or not torch.equal(buffer, buffers[name]):
            raise ModelError(f"model: buffer {name!r} keeps statistics of the data, which breaks DP. {_FIX}")
    return passages


def _check_memory(module: nn.Module, first: Tensor, second: Tensor) -> None:
    """A state that is carried from call to call, such as a recurrent layer's, passes one record on to another."""
    outputs = []
    for earlier in (first, second):
        own = copy.deepcopy(module).train()
        with blamed_on_model(), seeded_torch(0), torch.no_grad():
            own(earlier.clone())
            outputs.append(own(first.clone()))
    if all(isinstance(output, Tensor) for output in outputs) and not are_close(*outputs):
        kept = [f"{path}.{name}".lstrip(".") for path, layer in own.named_modules() for name in kept_tensors(layer)]
        holder = f"attribute {kept[0]!r}" if kept else "it"
        raise ModelError(f"model: {holder} carries a state from one batch to the next, which breaks DP. Start afresh")
