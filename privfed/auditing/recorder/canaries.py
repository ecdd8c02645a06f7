"""Canary records, made from a data set's own items whatever their structure."""

import copy
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch

_KINDS = ((12, True), (1, True), (-40, True), (300, True), (1, False), (4, True), (-4, False), (40, True))
"""What features are multiplied by, and whether the label is another record's."""
_LABELS = ("label", "labels", "target", "targets", "y")


def canary(pool: Sequence[Any], number: int, mildness: int, is_first: bool) -> Any:
    """They take turns, so that some have gradients far over any clip norm, and some are like real records.

    With `is_first` it is made from the pool's first item, so that its gradient may oppose that one's.
    """
    item = copy.deepcopy(pool[0 if is_first else number % len(pool)])
    factor, is_relabelled = _KINDS[number % len(_KINDS)]
    factor = 1 if mildness > 1 else factor
    if not isinstance(item, Mapping | list | tuple):
        return _scaled(item, factor)
    fields = dict(item) if isinstance(item, Mapping) else dict(enumerate(item))
    label = _label_key(fields)
    for key, value in fields.items():
        if key != label:
            fields[key] = _scaled(value, factor)
            if not mildness and number % 3 == 1:
                fields[key] = _longest(fields[key], [other[key] for other in pool])
        elif is_relabelled:
            others = (other[key] for other in pool if np.shape(other[key]) == np.shape(value))
            fields[key] = next((other for other in others if not np.array_equal(other, value)), value)
    if isinstance(item, Mapping):
        return fields
    return type(item)(*fields.values()) if hasattr(item, "_fields") else type(item)(fields.values())


def _label_key(fields: dict[Any, Any]) -> Any:
    named = [key for key in fields if str(key).lower() in _LABELS]
    if named or len(fields) < 2:
        return next(iter(named), None)
    return 1 if 1 in fields else list(fields)[-1]


def _scaled(value: Any, factor: int) -> Any:
    """Tokens can't be scaled, and one that is repeated has the longest gradient."""
    if isinstance(value, torch.Tensor) and value.dim():
        if value.is_floating_point():
            return value * factor
        return (
            torch.full_like(value, value.flatten()[value.numel() // 2].item())
            if factor < -4 and value.numel()
            else value
        )
    if isinstance(value, np.ndarray) and value.dtype.kind == "f":
        return value * value.dtype.type(factor)
    return value


def _longest(value: Any, others: list[Any]) -> Any:
    """Where records differ in length, a longer one changes how the others are padded."""
    is_sequence = isinstance(value, list) or (isinstance(value, torch.Tensor | np.ndarray) and value.ndim > 0)
    if not is_sequence or not len(value) or len(lengths := set(map(len, others))) == 1:
        return value
    places = [place % len(value) for place in range(2 * max(lengths))]
    return [value[place] for place in places] if isinstance(value, list) else value[places]
