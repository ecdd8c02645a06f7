"""Finding where a model lets one record's values depend on the others in its batch."""

from collections.abc import Sequence
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from privfed.models.building import layer_title

BATCH_FIRST = "Give attention, recurrent and transformer layers batch_first=True, and [records, positions, features]"
_OWN_CODE = "Let no mean, softmax or reshape run across records. To normalise, use nn.GroupNorm or nn.LayerNorm"


class Passage(NamedTuple):
    """A tensor on its way into or out of a layer."""

    name: str
    layer: nn.Module
    is_input: bool
    values: Tensor


def watch(module: nn.Module) -> list[Passage]:
    """A list that the module's calls will fill, in the order computed."""
    passages: list[Passage] = []

    def keep(name: str, is_input: bool, layer: nn.Module, *given: Any) -> None:
        values = given[-1]
        while isinstance(values, tuple | list) and values:
            values = values[0]
        if isinstance(values, Tensor) and values.layout == torch.strided and not values.is_nested:
            passages.append(Passage(name, layer, is_input, values.clone()))

    for name, layer in module.named_modules():
        layer.register_forward_pre_hook(partial(keep, name, True))
        layer.register_forward_hook(partial(keep, name, False))
    return passages


def why_mixed(first: Sequence[Passage], second: Sequence[Passage], records: int) -> str:
    """The place and the remedy, from the passages of two batches that share one record and differ in its output."""
    pairs = zip(first, second, strict=False)
    at = next((ours for ours, theirs in pairs if _is_mixed(ours.values, theirs.values, records)), first[-1])
    place = f"{'the code before ' * at.is_input}layer {layer_title(at.name, at.layer)}"
    fix = BATCH_FIRST if hasattr(at.layer, "batch_first") and not at.is_input else _OWN_CODE
    return f"{place} mixes the records of a batch, which breaks DP. {fix}"


def are_close(first: Tensor, second: Tensor) -> bool:
    """Whether two tensors differ only by rounding."""
    return bool(_close(first, second).all())


def _is_mixed(first: Tensor, second: Tensor, records: int) -> bool:
    """Whether the shared record is no longer a slice that both have, along any axis that could hold the records."""
    if first.shape != second.shape or (same := _close(first, second)).all():
        return False
    axes = [axis for axis, size in enumerate(same.shape) if size % records == 0]
    return not any(part.all() for axis in axes for part in same.unbind(axis))


def _close(first: Tensor, second: Tensor) -> Tensor:
    return torch.isclose(first, second, rtol=1e-4, atol=1e-6, equal_nan=True)
