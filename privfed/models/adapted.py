"""A user's module as privfed needs it: one row of outputs for each record, and faults that name the user's line."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager, nullcontext
from typing import Any, Self

import torch
from torch import Tensor, nn

from privfed.errors import ModelError
from privfed.models.building import layer_title, seeded_torch
from privfed.models.faults import blamed_on_model
from privfed.models.mixing import BATCH_FIRST
from privfed.models.unfused import FUSED_LAYERS, Unfused

_TRIAL_RECORDS = 3
_RESHAPES = ("View", "Squeeze", "Unsqueeze", "Reshape", "Select", "Slice", "Alias", "Clone")
_LEAST_CHANCE = 1e-7


class Adapted(nn.Module):
    """A user's module that gives [records, outputs], under the same names of parameters, buffers and layers.

    The module may squeeze its output, return it in a tuple or a dict, or give one number z for two classes. That
    becomes the logits (0, z), whose cross-entropy is the binary one, and a final sigmoid is undone first. Whatever
    the module raises, `sys.exit` included, becomes a `ModelError` with the user's line. Recurrent layers and
    attention are written out, so that `torch.func` can run them and differentiate them twice.

    Args:
        module: The user's. It is shared, not copied, and is tried once on zeros.
        input_shape: One record's.
        outputs: The number of classes, or 1 for a regression. By default, the classes that the module gives.

    Attributes:
        inner: The user's module.
        outputs: The width of the output.
        has_one_logit: Whether the module gives one number for two classes.
        changes_output: Whether its output needed any adapting in that trial.

    Example:
        >>> model = Adapted(nn.Linear(6, 1), (6,))
        >>> model(torch.zeros(5, 6)).shape, list(model.state_dict())
        (torch.Size([5, 2]), ['weight', 'bias'])
    """

    inner: nn.Module

    def __init__(self, module: nn.Module, input_shape: tuple[int, ...], outputs: int | None = None) -> None:
        super().__init__()
        for name, layer in module.named_modules():
            if isinstance(layer, torch.jit.ScriptModule):
                raise ModelError(
                    f"model: layer {layer_title(name, layer)} is TorchScript, which hides its layers from the checks "
                    "for DP. Return the module as it is before torch.jit.script or torch.jit.trace"
                )
            if isinstance(layer, nn.Embedding | nn.EmbeddingBag):
                layer.sparse = False  # the same gradient, and noise would fill it in any case
            if isinstance(layer, nn.RNNBase):
                vars(layer)["flatten_parameters"] = _nothing  # it is for the fused form, and fails on a stack
        # Sharing the registers, in place of holding the module as a child, leaves every name without a prefix.
        shared = ("_parameters", "_buffers", "_non_persistent_buffers_set", "_modules")
        vars(self).update({name: vars(module)[name] for name in shared}, inner=module, training=module.training)
        self.input_shape = input_shape
        self._is_fused = any(isinstance(layer, FUSED_LAYERS) for layer in module.modules())
        found = self._tried(input_shape)
        try:
            self._key, chosen = _chosen(found, outputs)
        except ModelError as error:
            if all(getattr(layer, "batch_first", True) for layer in module.modules()):
                raise
            raise ModelError(f"{error}. {BATCH_FIRST}") from None
        self._width = chosen.numel() // _TRIAL_RECORDS
        self.outputs = outputs or max(2, self._width)
        self.has_one_logit = (self._width, self.outputs) == (1, 2)
        self.changes_output = self._key is not None or chosen.shape != (_TRIAL_RECORDS, self.outputs)
        self._gives_chance = self.has_one_logit and _ends_in_sigmoid(chosen)

    def forward(self, x: Tensor) -> Tensor:
        # Tensors that the module makes without naming a device belong beside its input.
        place = nullcontext() if x.is_cpu else x.device
        with blamed_on_model(), _attributes_restored(self.inner), place, Unfused() if self._is_fused else nullcontext():
            found = self.inner(x.clone())  # it may work in place
            found = found if self._key is None else found[self._key]
        if not _has_rows(found, len(x), self._width):
            raise _wrong_output(found, len(x), self.outputs)
        rows = found.reshape(len(x), self._width)
        if self._gives_chance:
            chance = rows.clamp(_LEAST_CHANCE, 1 - _LEAST_CHANCE)
            rows = chance.log() - (-chance).log1p()
        return torch.cat([torch.zeros_like(rows), rows], 1) if self.has_one_logit else rows

    def train(self, mode: bool = True) -> Self:
        self.training = mode
        self.inner.train(mode)
        return self

    def _tried(self, input_shape: tuple[int, ...]) -> Any:
        """In evaluation mode, so that no running statistic moves."""
        modes = {layer: layer.training for layer in self.inner.modules()}
        x = torch.zeros(_TRIAL_RECORDS, *input_shape, requires_grad=not any(p.requires_grad for p in self.parameters()))
        with blamed_on_model(f"on inputs shaped {tuple(x.shape)} it"), seeded_torch(0), torch.enable_grad():
            found = self.inner.eval()(x.clone())
        for layer, mode in modes.items():
            layer.training = mode
            vars(layer).update({name: tensor.detach() for name, tensor in kept_tensors(layer).items()})
        return found


def kept_tensors(layer: nn.Module) -> dict[str, Tensor]:
    """The tensors that a layer holds as plain attributes, and not as parameters or buffers."""
    return {name: value for name, value in vars(layer).items() if isinstance(value, Tensor)}


@contextmanager
def _attributes_restored(module: nn.Module) -> Iterator[None]:
    """A tensor that a call leaves on a layer, as weight normalisation does, would keep it from being copied."""
    before = {layer: dict(vars(layer)) for layer in module.modules()}
    try:
        yield
    finally:
        for layer, attributes in before.items():
            for name in kept_tensors(layer):
                vars(layer)[name] = attributes.get(name)
            if isinstance(layer, nn.RNNBase):  # it keeps a list of the weights that it last ran with
                vars(layer).update(attributes)


def _nothing() -> None:
    pass


def _chosen(found: Any, outputs: int | None) -> tuple[Any, Tensor]:
    """The logits among all that a module returned, and their key or position if it returned several things."""
    if isinstance(found, Mapping):
        parts = {"logits": found["logits"]} if "logits" in found else dict(found)
    else:
        parts = dict(enumerate(found)) if isinstance(found, tuple | list) else {None: found}
    if outputs is None:
        # Features that come with the logits are wider than they are.
        widths = sorted(part.numel() // _TRIAL_RECORDS for part in parts.values() if isinstance(part, Tensor))
    else:
        widths = [2, 1] if outputs == 2 else [outputs]
    for width in widths:
        fitting = [(key, part) for key, part in parts.items() if _has_rows(part, _TRIAL_RECORDS, width)]
        if len(fitting) > 1:
            raise ModelError(f"model: {len(fitting)} of the tensors that it returns could be the logits. Return one")
        if fitting:
            return fitting[0]
    raise _wrong_output(found, _TRIAL_RECORDS, outputs)


def _has_rows(found: Any, records: int, width: int) -> bool:
    """Whether it is [records, width], apart from axes of length one."""
    if not isinstance(found, Tensor) or not found.is_floating_point():
        return False
    return [side for side in found.shape if side != 1] == [side for side in (records, width) if side != 1]


def _wrong_output(found: Any, records: int, outputs: int | None) -> ModelError:
    wanted = f"logits shaped {(records, outputs)}" if outputs else "one row of logits for each record"
    if outputs == 1:
        wanted = f"one number for each record, shaped {(records, 1)},"
    given = type(found).__name__
    if isinstance(found, Tensor):
        given = str(tuple(found.shape) if found.is_floating_point() else found.dtype)
    return ModelError(f"model: it must return {wanted} for this data, not {given}")


def _ends_in_sigmoid(output: Tensor) -> bool:
    node = output.grad_fn
    while node is not None and node.name().startswith(_RESHAPES):
        node = node.next_functions[0][0]
    return node is not None and node.name().startswith("Sigmoid")
