"""The user's own model for the audit of a step, with the records that it takes."""

import copy
from collections.abc import Iterator

import torch
from torch import Tensor, nn

from attacks.audit.probe.models import OWN, ProbeModel
from privfed.errors import InputError
from privfed.models.building import build_model
from privfed.models.catalogue import MODELS
from privfed.user_code import is_reference, load_object

MOST_PARAMETERS = 5_000_000
_CLASSES, _POSITIONS, _SIDES = 10, 8, (8, 28, 32, 16, 64)
_USUAL_SHAPES = ((1, 8, 8), (16,), (1, 28, 28), (3, 32, 32), (_POSITIONS, 16))


def own_model(reference: str, input_shape: str | list[int] | None) -> ProbeModel:
    """Without a shape, the first that the model accepts is taken: its first layer's, or a usual one."""
    if is_reference(reference):
        load_object("model", reference)
    elif reference not in MODELS:
        raise InputError(f"model: {reference!r} is unknown. Choose from {', '.join(MODELS)}, or give FILE.py:FACTORY")
    given, problem = _parsed(input_shape), None
    for built_for in [given] if given else _USUAL_SHAPES:
        try:
            module = build_model(reference, built_for, _CLASSES, seed=0)
        except InputError as error:
            problem = problem or str(error)
            continue
        _check_size(module)
        for shape in [given] if given else [built_for, *_shapes_for(module)]:
            for vocabulary in (*_vocabularies(module)[:1], None):
                try:
                    return ProbeModel(OWN, module.train(), shape, _classes(module, shape, vocabulary), vocabulary)
                except InputError as error:
                    problem = str(error)  # it took the records, so this says more than any other failure
                except Exception as error:
                    problem = problem or f"model: it fails on records shaped {shape}: {' '.join(str(error).split())}"
    raise InputError(f"{str(problem).rstrip('.')}. Give one record's shape as --input-shape, such as 1,28,28")


def _parsed(input_shape: str | list[int] | None) -> tuple[int, ...] | None:
    if not isinstance(input_shape, str):
        return tuple(input_shape) if input_shape else None
    sides = [side.strip() for side in input_shape.strip("()[], ").replace("x", ",").split(",")]
    if not all(side.isdecimal() and int(side) > 0 for side in sides):
        raise InputError(f"input_shape: write whole numbers with commas, such as 1,28,28, not {input_shape!r}")
    return tuple(map(int, sides))


def _check_size(module: nn.Module) -> None:
    if not any(parameter.requires_grad for parameter in module.parameters()):
        raise InputError("model: it has no parameter to train")
    if (size := sum(parameter.numel() for parameter in module.parameters())) > MOST_PARAMETERS:
        raise InputError(
            f"model: it has {size:,} parameters, and the audit takes {MOST_PARAMETERS:,}. "
            "Audit a narrower model with the same kinds of layer"
        )


def _vocabularies(module: nn.Module) -> list[int]:
    return [layer.num_embeddings for layer in module.modules() if isinstance(layer, nn.Embedding | nn.EmbeddingBag)]


def _shapes_for(module: nn.Module) -> Iterator[tuple[int, ...]]:
    for layer in module.modules():
        if isinstance(layer, nn.Embedding | nn.EmbeddingBag):
            yield from ((_POSITIONS,), (16,), ())
        elif isinstance(layer, nn.Conv1d | nn.Conv2d | nn.Conv3d):
            yield from ((layer.in_channels, *[side] * len(layer.kernel_size)) for side in _SIDES)
        elif isinstance(width := getattr(layer, "in_features", getattr(layer, "input_size", None)), int):
            yield from ((width,), (_POSITIONS, width))


def _classes(module: nn.Module, shape: tuple[int, ...], vocabulary: int | None) -> int:
    records = torch.zeros(3, *shape, dtype=torch.int64 if vocabulary else torch.float32)
    with torch.no_grad():
        logits = copy.deepcopy(module).eval()(records)
    if not isinstance(logits, Tensor) or logits.ndim != 2 or len(logits) != 3 or logits.shape[1] < 2:
        found = tuple(logits.shape) if isinstance(logits, Tensor) else type(logits).__name__
        raise InputError(f"model: for 3 records shaped {shape} it must return 3 rows of at least 2 logits, not {found}")
    return logits.shape[1]
