"""Following noise through torch, by a function mode that sees every call."""

import weakref
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from . import in_numpy
from .releases import Watcher, active, replaced
from .tags import Tag

_DRAWS = {"randn", "randn_like", "normal", "normal_"}
_CASTS = {"to", "float", "double", "half", "bfloat16", "type", "type_as", "cpu", "cuda", "clone", "detach"}
_CASTS |= {"contiguous", "neg", "tensor", "as_tensor", "asarray"}
_MOVES = {"view", "reshape", "view_as", "reshape_as", "flatten", "ravel", "squeeze", "unsqueeze", "t", "transpose"}
_MOVES |= {"permute", "narrow", "split", "split_with_sizes", "chunk", "unbind", "__getitem__"}
_JOINS = {"cat", "concat", "concatenate", "stack"}
_SUMS = {"add", "add_", "sub", "sub_", "subtract", "__add__", "__radd__", "__iadd__", "__sub__", "__rsub__", "__isub__"}
_PRODUCTS = {"mul", "mul_", "multiply", "__mul__", "__rmul__", "__imul__"}
_QUOTIENTS = {"div", "div_", "divide", "true_divide", "__truediv__", "__itruediv__"}
_FOR_EACH = {f"_foreach_{name}{end}" for name in ("add", "sub", "mul", "div") for end in ("", "_")}
_FOLLOWED = _CASTS | _MOVES | _SUMS | _PRODUCTS | _QUOTIENTS | {"numpy"}

_from_numpy, _laplace_sample = torch.from_numpy, torch.distributions.Laplace.rsample


class Notes:
    """Notes on tensors, which end with them. An attribute would be saved and copied with its tensor."""

    def __init__(self) -> None:
        self._notes: dict[int, tuple[Any, Any]] = {}

    def get(self, value: Any) -> Any:
        return self._notes.get(id(value), (None, None))[1]

    def set(self, tensor: Tensor, note: Any) -> None:
        key, notes = id(tensor), self._notes
        if note is None:
            notes.pop(key, None)
        else:
            notes[key] = weakref.ref(tensor, lambda _: notes.pop(key, None)), note


_tags = Notes()


class NoiseMode(TorchFunctionMode):
    def __init__(self, watcher: Watcher) -> None:
        super().__init__()
        self._watcher = watcher

    def __torch_function__(self, function: Any, types: Any, arguments: Any = (), options: Any = None) -> Any:
        name, options = getattr(function, "__name__", ""), options or {}
        if options.get("generator") is not None:
            self._watcher.align(options["generator"])
        if name in _FOLLOWED:
            if name == "__getitem__" and not in_numpy.is_piece(*arguments):
                return function(*arguments, **options)
            if any(tags := [_tag_of(value) for value in arguments[:2]]):
                return _followed(name, function, arguments, options, tags)
        elif name in _DRAWS:
            return _drawn(name, function, arguments, options)
        elif name in _FOR_EACH and any(map(_tags.get, _members(arguments))):
            return self._for_each(name, arguments, options)
        elif name in _JOINS and arguments and all(map(_tags.get, arguments[0])):
            return _joined(function, arguments, options)
        return function(*arguments, **options)

    def _for_each(self, name: str, arguments: tuple[Any, ...], options: dict[str, Any]) -> list[Tensor]:
        method, (firsts, seconds) = getattr(Tensor, name.removeprefix("_foreach_")), arguments
        seconds = seconds if isinstance(seconds, list | tuple) else [seconds] * len(firsts)
        return [self.__torch_function__(method, (), pair, options) for pair in zip(firsts, seconds, strict=True)]


def _members(arguments: tuple[Any, ...]) -> list[Any]:
    return [member for argument in arguments if isinstance(argument, list | tuple) for member in argument]


def values_of(value: Any) -> np.ndarray:
    if not isinstance(value, Tensor):
        return np.asarray(value)
    return (value.float() if value.dtype == torch.bfloat16 else value).detach().cpu().numpy()


def _tag_of(value: Any) -> Tag | None:
    tag = _tags.get(value)
    if type(value) is in_numpy.NoiseNumber:
        return value.tag
    if tag is None:
        return in_numpy.tag_of(value) if type(value) is in_numpy.NoiseArray else None
    return tag if tag.describes(values_of(value)) else None


def _tagged(result: Any, kind: str, scale: Any) -> Any:
    if isinstance(result, Tensor) and result.is_floating_point():
        _tags.set(result, Tag.of(kind, scale, values_of(result)))
    return result


def _summed(signal: np.ndarray, tag: Tag, result: Tensor) -> Tensor:
    kept, pinned = in_numpy.follow_sum(signal, tag, values_of(result))
    _tags.set(result, kept)
    if pinned is not None:
        result.data.copy_(_from_numpy(pinned))
    return result


def is_plain(tensor: Tensor) -> bool:
    """Whether its values can be read: it is dense, on a real device, and not inside vmap or grad."""
    is_wrapped = getattr(getattr(torch._C, "_functorch", None), "is_functorch_wrapped_tensor", lambda _: False)
    return tensor.layout == torch.strided and not tensor.is_meta and not is_wrapped(tensor)


def _around(kind: str, centre: Any, scale: Any, result: Tensor, generator: Any = None) -> Tensor:
    """A draw around anything but the number 0 is itself a release."""
    watcher = active()
    if watcher is None or not is_plain(result):
        return result
    watcher.drew(values_of(result), generator or "torch")
    if not isinstance(centre, Tensor) and centre == 0:
        return _tagged(result, kind, values_of(scale))
    centre = values_of(centre)
    return _summed(centre, Tag.of(kind, values_of(scale), values_of(result) - centre), result)


def _drawn(name: str, function: Callable[..., Tensor], arguments: tuple[Any, ...], options: dict[str, Any]) -> Tensor:
    given = {"normal": arguments, "normal_": arguments[1:]}.get(name, ())
    named = {"mean": 0.0, "std": 1.0, **dict(zip(("mean", "std"), given, strict=False)), **options}
    return _around("gaussian", named["mean"], named["std"], function(*arguments, **options), options.get("generator"))


def _joined(function: Callable[..., Tensor], arguments: tuple[Any, ...], options: dict[str, Any]) -> Tensor:
    result = function(*arguments, **options)
    tags = [tag for part in arguments[0] if (tag := _tag_of(part))]
    if len(tags) < len(arguments[0]) or len({tag.kind for tag in tags}) != 1 or "out" in options:
        return result
    return _tagged(result, tags[0].kind, values_of(function([_scales(tag) for tag in tags], *arguments[1:], **options)))


def _scales(tag: Tag) -> Tensor:
    return _from_numpy(np.broadcast_to(tag.scale, tag.values.shape).copy())


def _followed(
    name: str, function: Callable[..., Any], arguments: tuple[Any, ...], options: dict[str, Any], tags: list[Tag | None]
) -> Any:
    if name in _SUMS | _PRODUCTS | _QUOTIENTS and len(arguments) == 2:
        return _arithmetic(name, function, arguments, options, tags)
    result, tag = function(*arguments, **options), tags[0]
    if tag is None:
        return result
    if name == "numpy":
        return in_numpy.tagged(result, tag)
    if name in _CASTS:
        return _tagged(result, tag.kind, tag.scale)
    if name in _MOVES and not any(isinstance(argument, torch.dtype) for argument in arguments):
        parts = result if isinstance(result, tuple | list) else [result]
        scales = [tag.scale] * len(parts)
        if tag.scale.ndim:
            moved = function(_scales(tag), *arguments[1:], **options)
            scales = [values_of(scale) for scale in (moved if isinstance(moved, tuple | list) else [moved])]
        for part, scale in zip(parts, scales, strict=True):
            _tagged(part, tag.kind, scale)
    return result


def _arithmetic(
    name: str, function: Callable[..., Any], arguments: tuple[Any, ...], options: dict[str, Any], tags: list[Tag | None]
) -> Any:
    first, second = tags
    plain = arguments[1] if first else arguments[0]
    if isinstance(plain, Tensor) and not is_plain(plain):
        return function(*arguments, **options)
    other = np.array(values_of(plain))
    result = function(*arguments, **options)
    if not isinstance(result, Tensor) or options.get("rounding_mode"):
        return result
    if name in _SUMS and (alpha := float(options.get("alpha", 1))) != 1:
        other, second = other * alpha if first else other, second and second.times(alpha)
    if first and second:
        _tags.set(result, first.plus(second, values_of(result)) if name in _SUMS else None)
        return result
    tag = first or second
    assert tag is not None
    if name in _SUMS:
        return _summed(other, tag, result)
    if name in _PRODUCTS:
        return _tagged(result, tag.kind, tag.scale * other)
    return _tagged(result, tag.kind, tag.scale / other) if first else result


def _watched_from_numpy(array: np.ndarray) -> Tensor:
    tensor = _from_numpy(array)
    if tag := in_numpy.tag_of(array):
        _tags.set(tensor, tag)
    return tensor


def _watched_laplace(distribution: torch.distributions.Laplace, sample_shape: Any = ()) -> Tensor:
    result = _laplace_sample(distribution, sample_shape)
    if active() is None:
        return result
    with torch._C.DisableTorchFunction():
        is_centred = result.numel() == 1 and not distribution.loc.any()
        return _around("laplace", 0 if is_centred else distribution.loc, distribution.scale, result)


@contextmanager
def intercepting_torch() -> Iterator[None]:
    """What the mode can't see by itself: arrays from NumPy, Laplace draws, and hooks of the backward pass."""
    run_backward = getattr(torch.autograd, "_engine_run_backward", None)

    def watched_backward(*arguments: Any, **options: Any) -> Any:
        assert run_backward is not None
        if (watcher := active()) is None:
            return run_backward(*arguments, **options)
        watcher.note_backward()
        with NoiseMode(watcher):
            return run_backward(*arguments, **options)

    with ExitStack() as stack:
        if torch.from_numpy is not _watched_from_numpy:
            stack.enter_context(replaced(torch, "from_numpy", _watched_from_numpy))
            stack.enter_context(replaced(torch.distributions.Laplace, "rsample", _watched_laplace))
            if run_backward is not None:
                stack.enter_context(replaced(torch.autograd, "_engine_run_backward", watched_backward))
        yield
