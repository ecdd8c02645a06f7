"""A user's model with the weights of their two files."""

from dataclasses import dataclass
from pathlib import Path

import torch
from torch import Tensor, nn

from privfed.errors import InputError, ModelError
from privfed.models.adapted import Adapted
from privfed.models.building import build_model
from privfed.threats.recorded.batch_norm import norms_of
from privfed.threats.recorded.files import read_tensors
from privfed.threats.recorded.names import fitted, in_order, lacks
from privfed.threats.recorded.resemblance import goes_against, is_rounded

_MOST_GUESSES, _MOST_LOST = 6, 0.5


@dataclass(frozen=True)
class Loaded:
    """A model with its weights from before the update.

    Attributes:
        after: The tensors that the client returned, by the model's names.
        change: After minus before, for each parameter that moved.
        notes: What was assumed on the way.
        doubts: Those assumptions that could make an attack fail.
        is_rounded: Whether the returned weights have only 16 bits.
    """

    module: Adapted
    after: dict[str, Tensor]
    change: dict[str, Tensor]
    notes: list[str]
    doubts: list[str]
    is_rounded: bool


def load(model: str, before: Path, after: Path, shape: tuple[int, ...], classes: int | None) -> Loaded:
    """Tensors that `before` lacks come from the factory, and those that `after` lacks are taken as unchanged."""
    sent, returned = read_tensors(before), read_tensors(after)
    module, classes = _built(model, before, sent, shape, classes)
    (first, outside), (second, _) = fitted(before, sent, module), fitted(after, returned, module)
    notes, doubts, parameters = [], [], dict(module.named_parameters())
    if outside:
        notes.append(f"{len(outside)} tensor(s) outside the model were left out, such as {outside[0]!r}.")
    if missing := [name for name in parameters if name not in first]:
        rebuilt = build_model(model, shape, classes, 1).state_dict()
        random = [name for name in missing if not torch.equal(parameters[name], rebuilt[name])]
        if trained := [name for name in random if parameters[name].requires_grad or name in second]:
            raise lacks(before, trained[0])
        notes.append(f"{len(missing)} tensor(s) that {before.name} lacks, such as {missing[0]!r}, are the factory's.")
        if random:
            doubts.append(f"The factory draws {random[0]!r} at random, so it may not be the client's. Let it load it.")
    if kept := [name for name in parameters if name in first and name not in second]:
        notes.append(f"{len(kept)} tensor(s) that {after.name} lacks, such as {kept[0]!r}, are taken as unchanged.")
    if (
        norms_of(module)
        and any("_module" in name.split(".") for name in sent)
        and not any("running_" in name for name in sent)
    ):
        doubts.append(
            "The files are from Opacus, whose ModuleValidator.fix turns BatchNorm into GroupNorm under the same names. "
            "If the client used it, do so in the factory."
        )
    starts = {name: first.get(name, own.detach().clone()) for name, own in parameters.items() if name in second}
    module.load_state_dict(first, strict=False)
    changes = {name: (second[name].double() - start.double()).float() for name, start in starts.items()}
    if not (moved := {name: change for name, change in changes.items() if change.any()}):
        raise InputError(f"{before.name} and {after.name} hold the same weights, so there is no update to attack")
    if goes_against(moved, {name: starts[name] for name in moved}, _MOST_LOST):
        doubts.append(
            f"{after.name} keeps little of the weights in {before.name}. If it holds a change or a gradient, give the "
            "weights with that applied, and check that both files are of one round."
        )
    rounded = is_rounded({name: second[name] for name in moved})
    return Loaded(_adapted(module, shape).eval().requires_grad_(False), second, moved, notes, doubts, rounded)


def _built(
    model: str, path: Path, tensors: dict[str, Tensor], shape: tuple[int, ...], classes: int | None
) -> tuple[nn.Module, int]:
    """A factory may ask for the number of classes, which is the length of one of the last tensors."""
    by_name = sorted(tensors, key=lambda name: (len(name.split(".")[0]), name))
    listed = in_order(tensors) or [tensors[name] for name in by_name]
    lengths = [len(tensor) for tensor in reversed(listed) if tensor.dim() and len(tensor)] or [1]
    errors = []
    for count in [classes] if classes else list(dict.fromkeys([lengths[0], *sorted(lengths)]))[:_MOST_GUESSES]:
        try:
            fitted(path, tensors, module := build_model(model, shape, count, 0))
        except InputError as error:
            errors.append(error)
        else:
            return module, count
    raise errors[0]


def _adapted(module: nn.Module, shape: tuple[int, ...]) -> Adapted:
    """Records are held as floats, and a model that starts with an embedding may take only whole numbers."""
    try:
        return Adapted(module, shape)
    except ModelError:
        if not any(isinstance(layer, nn.Embedding | nn.EmbeddingBag) for layer in module.modules()):
            raise
    module.register_forward_pre_hook(lambda _, inputs: inputs[0].long())
    return Adapted(module, shape)
