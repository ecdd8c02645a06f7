"""Where computing happens: on one thread of the CPU, or on a GPU.

On a GPU, records, weights, messages and noise all stay there. The CPU keeps the plans, ledgers, coins and byte counts,
so a seed gives the same batches on any device.
"""

import copy
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, is_dataclass, replace
from typing import Any, TypeVar

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from privfed.errors import InputError, unknown

DEVICES = ("auto", "cpu", "cuda")
Value = TypeVar("Value")
_MOST_HALVINGS = 10
_ASSUMED_BYTES = 2**33
_WRITERS = ("__setitem__", "__iadd__", "__isub__", "__imul__", "__itruediv__", "__iand__", "__ior__")


@dataclass
class Device:
    """A GPU, by its name in torch.

    Attributes:
        halvings: How often its share of the free memory has been halved, after running out.
        strays: How many calls had tensors on both sides, which `computing_on` then brought together.
    """

    name: str
    halvings: int = 0
    strays: int = 0

    def there(self, value: Value) -> Value:
        """A copy of tensors, modules or containers of them, on this device."""
        return _mapped(lambda tensor: tensor.to(self.name), value)

    def back(self, value: Value) -> Value:
        """The same, on the CPU."""
        return _mapped(Tensor.cpu, value)


_CURRENT: ContextVar[Device | None] = ContextVar("device", default=None)


class _Together(TorchFunctionMode):
    """Lets code that was written for the CPU run beside a device's tensors, by copying where the two meet."""

    def __init__(self, device: Device) -> None:
        super().__init__()
        self._device = device

    def __torch_function__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if function in (Tensor.numpy, Tensor.__array__) and not args[0].is_cpu:
            self._device.strays += 1
            return function(args[0].cpu(), *args[1:], **kwargs)
        try:
            return function(*args, **kwargs)
        except RuntimeError as error:
            sides: set[bool] = set()
            _on_tensors(lambda tensor: sides.add(tensor.is_cpu), (args, kwargs))
            if len(sides) < 2 or isinstance(error, torch.cuda.OutOfMemoryError):
                raise
        self._device.strays += 1
        name = function.__name__
        written = args[0] if name in _WRITERS or (name.endswith("_") and not name.endswith("__")) else kwargs.get("out")
        place = written.device if isinstance(written, Tensor) else self._device.name
        args, kwargs = _on_tensors(lambda tensor: tensor.to(place), (args, kwargs))
        return function(*args, **kwargs)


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
    return None if resolve_device(name) == "cpu" else Device("cuda")


def current_device() -> Device | None:
    """The GPU that `computing_on` has chosen, or None for the CPU."""
    return _CURRENT.get()


@contextmanager
def computing_on(device: Device | None) -> Iterator[None]:
    """For the networks that are built and the records that are taken inside the block."""
    token = _CURRENT.set(device)
    try:
        if device is None:
            yield
        else:
            # TF32 keeps three digits, so a clipped gradient could exceed its bound.
            with torch.backends.cudnn.flags(enabled=True, deterministic=True, allow_tf32=False), _Together(device):
                yield
    finally:
        _CURRENT.reset(token)


def on_current_device(value: Value) -> Value:
    """Tensors, modules or containers of them, where computing happens."""
    return value if (device := current_device()) is None else device.there(value)


def values_that_fit(device: torch.device) -> int:
    """How many float32 values the device has room for now. It is halved after each time that memory ran out."""
    free = _ASSUMED_BYTES
    if device.type == "cuda":
        free = (
            torch.cuda.mem_get_info(device)[0]
            + torch.cuda.memory_reserved(device)
            - torch.cuda.memory_allocated(device)
        )
    return free // 4 >> getattr(current_device(), "halvings", 0)


def within_memory(work: Callable[[], Value]) -> Value:
    """Call `work`, and again with half the `values_that_fit` whenever the device runs out of memory."""
    while True:
        try:
            return work()
        except torch.cuda.OutOfMemoryError:
            if (device := current_device()) is None or device.halvings >= _MOST_HALVINGS:
                raise
        device.halvings += 1
        torch.cuda.empty_cache()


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


def _on_tensors(change: Callable[[Tensor], Any], value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _on_tensors(change, item) for key, item in value.items()}
    if type(value) in (list, tuple):
        return type(value)(_on_tensors(change, item) for item in value)
    return change(value) if isinstance(value, Tensor) else value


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
