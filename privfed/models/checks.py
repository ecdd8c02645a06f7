"""Refusing models that would break a guarantee without an error."""

import copy

import torch
from torch import Tensor, nn
from torch.nn.modules.batchnorm import _BatchNorm

from privfed.errors import ModelError
from privfed.models.adapted import Adapted, kept_tensors
from privfed.models.building import layer_title, seeded_torch
from privfed.models.faults import blamed_on_model, check_finite
from privfed.models.networks.network import Network
from privfed.tasks import Task

_FIX = "Use nn.GroupNorm or nn.LayerNorm instead"
_TRIAL_RECORDS = 64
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
        neighbour = torch.cat([batch[:1], 1 + 3 * torch.randn(4, *input_shape)])
    first, second = _outputs(module, batch, classes), _outputs(module, neighbour, classes)
    if not _are_close(first[-1][1], second[-1][1]):
        pairs = zip(first, second, strict=False)
        title = next((title for (title, ours), (_, theirs) in pairs if not _are_close(ours, theirs)), first[-1][0])
        raise ModelError(f"model: layer {title} mixes the records of a batch, which breaks DP. {_FIX}")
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


def _outputs(module: nn.Module, batch: Tensor, classes: int) -> list[tuple[str, Tensor]]:
    """The first record's output from each layer, in the order computed, from a copy in training mode."""
    module = copy.deepcopy(module).train()
    outputs: list[tuple[str, Tensor]] = []
    for name, layer in module.named_modules():

        def keep(layer: nn.Module, _: object, output: object, name: str = name) -> None:
            if isinstance(output, Tensor) and output.shape[:1] == batch.shape[:1]:
                outputs.append((layer_title(name, layer), output[0].clone()))

        layer.register_forward_hook(keep)
    buffers = {name: buffer.clone() for name, buffer in module.named_buffers()}
    with blamed_on_model(f"on inputs shaped {tuple(batch.shape)} it"), seeded_torch(0), torch.no_grad():
        logits = module(batch.clone())
    if not isinstance(logits, Tensor) or logits.shape != (len(batch), classes):
        found = tuple(logits.shape) if isinstance(logits, Tensor) else type(logits).__name__
        raise ModelError(f"model: it must return logits shaped {(len(batch), classes)} for this data, not {found}")
    for name, buffer in module.named_buffers():
        if name not in buffers or not torch.equal(buffer, buffers[name]):
            raise ModelError(f"model: buffer {name!r} keeps statistics of the data, which breaks DP. {_FIX}")
    return outputs


def _check_memory(module: nn.Module, first: Tensor, second: Tensor) -> None:
    """A state that is carried from call to call, such as a recurrent layer's, passes one record on to another."""
    outputs = []
    for earlier in (first, second):
        own = copy.deepcopy(module).train()
        with blamed_on_model(), seeded_torch(0), torch.no_grad():
            own(earlier.clone())
            outputs.append(own(first.clone()))
    if all(isinstance(output, Tensor) for output in outputs) and not _are_close(*outputs):
        kept = [f"{path}.{name}".lstrip(".") for path, layer in own.named_modules() for name in kept_tensors(layer)]
        holder = f"attribute {kept[0]!r}" if kept else "it"
        raise ModelError(f"model: {holder} carries a state from one batch to the next, which breaks DP. Start afresh")


def _are_close(first: Tensor, second: Tensor) -> bool:
    return torch.allclose(first, second, rtol=1e-4, atol=1e-6, equal_nan=True)
