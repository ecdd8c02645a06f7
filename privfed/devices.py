"""Where computing happens: on one thread of the CPU, or on a GPU.

Records, weights, messages and noise stay on the CPU, and networks and searches are sent over for each call. So a
method never sees a device, and a seed gives the same noise and batches on any.
"""

import copy
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, is_dataclass, replace
from typing import Any, TypeVar

import torch
from torch import Tensor, nn

from privfed.errors import InputError, unknown

DEVICES = ("auto", "cpu", "cuda")
Value = TypeVar("Value")


@dataclass(frozen=True)
class Device:
    """A GPU that computing is sent to.

    With `takes_all`, it also gets small linear chains, which the CPU finishes sooner than they could be sent.
    """

    name: str
    takes_all: bool = True

    def send(self, tensor: Tensor) -> Tensor:
        return tensor.to(self.name)

    def fetch(self, tensor: Tensor) -> Tensor:
        return tensor.cpu()

    def there(self, value: Value) -> Value:
        return _mapped(self.send, value)

    def back(self, value: Value) -> Value:
        return _mapped(self.fetch, value)


_CURRENT: ContextVar[Device | None] = ContextVar("device", default=None)


def resolve_device(name: str) -> str:
    """Without a GPU, auto is cpu."""
    if name not in DEVICES:
        raise unknown("device", name, DEVICES)
    if name == "cpu" or torch.cuda.is_available():
        return name
    if name == "cuda":
        raise InputError("device: torch finds no CUDA GPU. Install a CUDA build of torch, or use --device cpu")
    return "cpu"


def device_named(name: str) -> Device | None:
    """None is the CPU."""
    return None if resolve_device(name) == "cpu" else Device("cuda", takes_all=name == "cuda")


def current_device() -> Device | None:
    """The GPU that `computing_on` has chosen, or None for the CPU."""
    return _CURRENT.get()


@contextmanager
def computing_on(device: Device | None) -> Iterator[None]:
    """For the networks that are built, and the searches that are run, inside the block."""
    token = _CURRENT.set(device)
    try:
        if device is None:
            yield
        else:
            # TF32 keeps three digits, so a clipped gradient could exceed its bound.
            with torch.backends.cudnn.flags(enabled=True, deterministic=True, allow_tf32=False):
                yield
    finally:
        _CURRENT.reset(token)


@contextmanager
def one_thread() -> Iterator[None]:
    """Inside the block torch uses one thread, so that sums round alike on any number of cores."""
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        yield
    finally:
        torch.set_num_threads(threads)


def offloaded(function: Callable[..., Value], *arguments: Any, **options: Any) -> Value:
    """Call it with copies of its tensors and modules on the current device, and fetch its result."""
    if (device := current_device()) is None:
        return function(*arguments, **options)
    return device.back(function(*device.there(arguments), **device.there(options)))


def _mapped(move: Callable[[Tensor], Tensor], value: Any) -> Any:
    if isinstance(value, Tensor):
        return move(value)
    if isinstance(value, nn.Module):
        return copy.deepcopy(value)._apply(move)
    if isinstance(value, dict):
        return {key: _mapped(move, item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        items = [_mapped(move, item) for item in value]
        return value._make(items) if hasattr(value, "_make") else type(value)(items)
    if is_dataclass(value) and not isinstance(value, type):
        return replace(value, **_mapped(move, vars(value)))
    return value
