"""Refusing a model that is too large to train for even one client."""

import math
import os
from collections.abc import Iterator
from contextlib import contextmanager

import torch
from torch import nn
from torch.nn.modules.module import register_module_parameter_registration_hook

from privfed.errors import ModelError

# The module and its working copy, the server's and the client's weights, a gradient, its sum, the noise and a message.
_COPIES_OF_TRAINED = 8
_COPIES_OF_FROZEN = 2
_FIX = "Use a smaller model, fewer trained layers, or smaller inputs"


def memory_of(device: torch.device) -> float:
    """All its bytes, free or not, so that other work has no say in what is refused. Infinite if that is unknown."""
    if device.type == "cuda":
        return torch.cuda.get_device_properties(device).total_memory
    return os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") if hasattr(os, "sysconf") else math.inf


def check_room(module: nn.Module, for_a_record: int, device: torch.device) -> None:
    """Raise a `ModelError` unless the device can hold one client's weights, and one record's float32 values."""
    sizes = [
        (own.numel(), _COPIES_OF_TRAINED if own.requires_grad else _COPIES_OF_FROZEN) for own in module.parameters()
    ]
    needed, total = 4 * (sum(size * copies for size, copies in sizes) + for_a_record), memory_of(device)
    if needed > total:
        place, otherwise = ("GPU", ", or --device cpu") if device.type == "cuda" else ("machine", "")
        raise ModelError(
            f"model: with {sum(size for size, _ in sizes):,} weights it needs at least {needed / 1e9:,.1f} GB to train "
            f"on one record of one client, and the {place} has {total / 1e9:,.1f} GB. {_FIX}{otherwise}"
        )


@contextmanager
def built_within_memory() -> Iterator[None]:
    """Inside it, building stops at the first weight that can't fit, before the system would kill the process."""
    total, sizes = memory_of(torch.device("cpu")), {}
    too_large = ModelError(f"model: its weights are too many for this machine's {total / 1e9:,.1f} GB. {_FIX}")

    def count(layer: nn.Module, name: str, parameter: nn.Parameter) -> None:
        # A layer registers a weight before it fills it, and until then the weight takes no memory.
        if not nn.parameter.is_lazy(parameter):
            sizes[parameter.data_ptr()] = parameter.nbytes
        if _COPIES_OF_FROZEN * sum(sizes.values()) > total:
            raise too_large

    with register_module_parameter_registration_hook(count):
        try:
            yield
        except RuntimeError as error:
            if "DefaultCPUAllocator" not in str(error):
                raise
            raise too_large from error
