"""A model from its name or its factory, with seeded weights."""

import inspect
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import torch
from torch import nn

from privfed.errors import ModelError, unknown
from privfed.models.catalogue import MODELS
from privfed.models.faults import blamed_on_model
from privfed.models.norms import norms_at_rest
from privfed.models.room import built_within_memory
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
        with built_within_memory():
            return MODELS[model](input_shape, classes)


def layer_title(name: str, layer: nn.Module) -> str:
    """A layer as messages name it."""
    own = getattr(layer, "inner", layer) if not name else layer
    kind = getattr(own, "original_name", type(own).__name__)
    return f"{name!r} ({kind})" if name else kind


def _from_factory(reference: str, input_shape: tuple[int, ...], classes: int) -> nn.Module:
    factory = load_object("model", reference)
    if isinstance(factory, nn.Module):
        raise ModelError("model: it names a module that is already built. Name its class, or a function that builds it")
    with blamed_on_model("the factory, which must take (input_shape, classes) or nothing,"), built_within_memory():
        module = _called(factory, input_shape, classes)
    if not isinstance(module, nn.Module):
        raise ModelError(f"model: the factory must return a torch.nn.Module, not {type(module).__name__}")
    # These wrappers only say how to run the module, which is privfed's to decide.
    module = module.module if isinstance(module, nn.DataParallel) else getattr(module, "_orig_mod", module)
    if any(map(nn.parameter.is_lazy, [*module.parameters(), *module.buffers()])):
        with blamed_on_model(f"on inputs shaped {(2, *input_shape)} it"), norms_at_rest(module):
            module(torch.zeros(2, *input_shape))
    return module.float().cpu()


def _called(factory: Callable[..., object], input_shape: tuple[int, ...], classes: int) -> object:
    """A class such as Net(channels=1, num_classes=10) takes no shape, and gets its defaults and the classes."""
    parameters = inspect.signature(factory).parameters.values()
    counts = {own.name: classes for own in parameters if own.name.endswith("classes")}
    required = [own.name for own in parameters if own.default is own.empty and own.kind is own.POSITIONAL_OR_KEYWORD]
    if len(parameters) < 2:
        return factory(**counts) if required else factory()
    try:
        return factory(input_shape, classes)
    except (TypeError, ValueError, AssertionError):
        if any(name not in counts for name in required):
            raise
        return factory(**counts)
