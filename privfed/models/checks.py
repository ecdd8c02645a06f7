"""Refusing models that would break a guarantee without an error."""

import copy
from contextlib import nullcontext

import torch
from torch import Tensor, nn
from torch.nn.modules.batchnorm import _BatchNorm

from privfed.errors import ModelError
from privfed.models.adapted import Adapted, kept_tensors
from privfed.models.building import layer_title, seeded_torch
from privfed.models.faults import blamed_on_model, check_finite
from privfed.models.mixing import Passage, are_close, watch, why_mixed
from privfed.models.networks.network import Network
from privfed.models.norms import batch_norms, norms_at_rest, running_statistics
from privfed.tasks import Task

_FIX = "Use nn.GroupNorm or nn.LayerNorm instead"
_TRIAL_RECORDS = 64
_SHARED = 2  # a middle record, since a recurrent layer that runs across a batch leaves the first alone
_DIVERGED = 100  # a weight this large was reached by too long a step


def check_model(module: nn.Module, input_shape: tuple[int, ...], classes: int, is_private: bool = True) -> None:
    """By type, which names the usual layers, and then by behaviour, which finds hand-written ones.

    Unless training `is_private`, torch's batch norms pass.
    """
    norms = batch_norms(module)
    for name, layer in module.named_modules():
        if name in norms and is_private:
            raise ModelError(f"model: {why_not_private(name, layer)}")
        if name not in norms and getattr(layer, "track_running_stats", False):
            raise ModelError(
                f"model: layer {layer_title(name, layer)} keeps running statistics, which breaks DP. {_FIX}"
            )
        if getattr(layer, "max_norm", None) is not None and isinstance(layer, nn.Embedding | nn.EmbeddingBag):
            raise ModelError(
                f"model: layer {layer_title(name, layer)} rewrites the rows that it reads, which breaks DP. "
                "Remove max_norm"
            )
    if norms:
        _check_evaluation(module)
    if not any(parameter.requires_grad for parameter in module.parameters()):
        raise ModelError("model: it has no parameter to train")
    with seeded_torch(0):
        batch = torch.randn(5, *input_shape)
        neighbour = 1 + 3 * torch.randn_like(batch)
    neighbour[_SHARED] = batch[_SHARED]
    first, second = _passages(module, batch, classes), _passages(module, neighbour, classes)
    if not are_close(first[-1].values[_SHARED], second[-1].values[_SHARED]):
        raise ModelError(f"model: {why_mixed(first, second, len(batch))}")
    if norms:
        _passages(module, batch, classes, moves_norms=True)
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


def why_not_private(name: str, norm: nn.Module) -> str:
    """The refusal of a batch norm under DP, with the fix."""
    fault = "mixes the records of a batch" if isinstance(norm, _BatchNorm) else "keeps running statistics"
    return f"layer {layer_title(name, norm)} {fault}, which breaks DP. {_FIX}, or set privacy to none alone"


def _check_evaluation(module: nn.Module) -> None:
    for name, norm in batch_norms(copy.deepcopy(module).eval()).items():
        if norm.training or norm.running_mean is None or not norm.track_running_stats:
            fix = "Let eval() reach it" if norm.training else "Remove track_running_stats=False"
            raise ModelError(
                f"model: layer {layer_title(name, norm)} uses a batch's own statistics in evaluation, so a test "
                f"row's prediction would depend on the other test rows. {fix}"
            )


def _passages(module: nn.Module, batch: Tensor, classes: int, moves_norms: bool = False) -> list[Passage]:
    """What enters and leaves each layer of a copy in training mode. The logits come last.

    Batch norms are at rest unless it `moves_norms`, so that any other layer that mixes records shows.
    """
    module = copy.deepcopy(module).train()
    passages = watch(module)
    buffers = {name: buffer.clone() for name, buffer in module.named_buffers()}
    norms = nullcontext() if moves_norms else norms_at_rest(module)
    with blamed_on_model(f"on inputs shaped {tuple(batch.shape)} it"), seeded_torch(0), torch.no_grad(), norms:
        logits = module(batch.clone())
    if not isinstance(logits, Tensor) or logits.shape != (len(batch), classes):
        found = tuple(logits.shape) if isinstance(logits, Tensor) else type(logits).__name__
        raise ModelError(f"model: it must return logits shaped {(len(batch), classes)} for this data, not {found}")
    moving = {*running_statistics(module), *(f"{name}.num_batches_tracked" for name in batch_norms(module))}
    for name, buffer in module.named_buffers():
        if name not in moving and (name not in buffers or not torch.equal(buffer, buffers[name])):
            raise ModelError(f"model: buffer {name!r} keeps statistics of the data, which breaks DP. {_FIX}")
    return passages


def _check_memory(module: nn.Module, first: Tensor, second: Tensor) -> None:
    """A state that is carried from call to call, such as a recurrent layer's, passes one record on to another."""
    outputs = []
    for earlier in (first, second):
        own = copy.deepcopy(module).train()
        with blamed_on_model(), seeded_torch(0), torch.no_grad(), norms_at_rest(own):
            own(earlier.clone())
            outputs.append(own(first.clone()))
    if all(isinstance(output, Tensor) for output in outputs) and not are_close(*outputs):
        kept = [f"{path}.{name}".lstrip(".") for path, layer in own.named_modules() for name in kept_tensors(layer)]
        holder = f"attribute {kept[0]!r}" if kept else "it"
        raise ModelError(f"model: {holder} carries a state from one batch to the next, which breaks DP. Start afresh")
