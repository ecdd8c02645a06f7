"""A model from its name or its factory, with seeded weights."""

import inspect
from collections.abc import Iterator
from contextlib import contextmanager

import torch
from torch import nn

from privfed.errors import InputError, unknown
from privfed.models.catalogue import MODELS
from privfed.user_code import is_reference, load_object


@contextmanager
def seeded_torch(seed: int) -> Iterator[None]:
    """Layers draw from torch's global generator, so borrow it and hand it back unchanged."""
    gpus = [torch.cuda.current_device()] if torch.cuda.is_initialized() else []
    with torch.random.fork_rng(devices=gpus):
        torch.default_generator.manual_seed(seed)
        if gpus:
            torch.cuda.manual_seed(seed)
        yield


def build_model(model: str, input_shape: tuple[int, ...], classes: int, seed: int) -> nn.Module:
    """`model` is a name, or FILE.py:FACTORY, where the factory takes (input_shape, classes) or nothing."""
    with seeded_torch(seed):
        if is_reference(model):
            return _from_factory(model, input_shape, classes)
        if model not in MODELS:
            raise unknown("model", model, [*MODELS, "FILE.py:FACTORY"])
        return MODELS[model](input_shape, classes)


def _from_factory(reference: str, input_shape: tuple[int, ...], classes: int) -> nn.Module:
    factory = load_object("model", reference)
    try:
        parameters = inspect.signature(factory).parameters
        module = factory(input_shape, classes) if len(parameters) >= 2 else factory()
    except Exception as error:
        raise InputError(
            f"model: the factory must take (input_shape, classes) or nothing. It raised {type(error).__name__}: {error}"
        ) from error
    if not isinstance(module, nn.Module):
        raise InputError(f"model: the factory must return a torch.nn.Module, not {type(module).__name__}")
    if any(map(nn.parameter.is_lazy, module.parameters())):
        try:
            module(torch.zeros(2, *input_shape))
        except Exception as error:
            raise InputError(f"model: it fails on inputs shaped {(2, *input_shape)}: {error}") from error
    return module.float()
