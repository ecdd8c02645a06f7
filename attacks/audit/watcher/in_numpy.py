"""Following noise through NumPy, by an array subclass that sees the arithmetic done with it."""

import random
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import numpy as np

from .releases import active, replaced
from .tags import Tag

_Generator, _RandomState, _default_rng = np.random.Generator, np.random.RandomState, np.random.default_rng


def is_piece(array: Any, index: Any) -> bool:
    """Whether an index cuts a piece from a vector. Rows that are picked from a matrix of draws are made-up data."""
    return isinstance(index, slice) and array.ndim == 1


def _rearranging(name: str) -> Callable[..., Any]:
    """A method that moves values or changes their precision. The tag's scales move with them."""

    def method(self: "NoiseArray", *arguments: Any, **options: Any) -> Any:
        result = getattr(np.asarray(self), name)(*arguments, **options)
        tag = tag_of(self) if name != "__getitem__" or is_piece(self, *arguments) else None
        if tag is None or not isinstance(result, np.ndarray) or result.dtype.kind != "f":
            return result
        is_moved = tag.scale.ndim and name != "astype"
        scale = getattr(tag.scale, name)(*arguments, **options) if is_moved else tag.scale
        return tagged(result, Tag.of(tag.kind, scale, result))

    return method


class NoiseArray(np.ndarray):
    """An array of noise. Whatever is done with it and is not followed gives a plain array."""

    tag: Tag | None = None

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **options: Any) -> Any:
        tags = [tag_of(value) for value in inputs]
        plain = [np.array(value) if isinstance(value, np.ndarray) else value for value in inputs]
        targets = options.get("out", ())
        is_followed = method == "__call__" and len(inputs) == 2 and options.keys() <= {"out"} and any(tags)
        if targets:
            options["out"] = tuple(_plain(target) for target in targets)
        result = getattr(ufunc, method)(*map(_plain, inputs), **options)
        tag = None
        if is_followed and isinstance(result, np.ndarray) and result.dtype.kind == "f":
            tag = _follow(ufunc, [np.asarray(value) for value in plain], tags, result)
        elif ufunc is np.negative and tags[0]:
            tag = tags[0].times(-1)
        return result if tag is None else tagged(result, tag)


for _name in ("astype", "reshape", "ravel", "flatten", "copy", "squeeze", "transpose", "swapaxes", "__getitem__"):
    setattr(NoiseArray, _name, _rearranging(_name))


class NoiseNumber(float):
    """One drawn number. The draw is a release of its centre, and adding it to something is a further one."""

    tag: Tag

    def __add__(self, other: Any) -> Any:
        return self._added(other, float(self) + other)

    def __radd__(self, other: Any) -> Any:
        return self._added(other, other + float(self))

    def __rsub__(self, other: Any) -> Any:
        return self._added(other, other - float(self))

    def __mul__(self, other: Any) -> Any:
        product = float(self) * other
        return _number(product, self.tag.times(other)) if isinstance(product, float) else product

    __rmul__ = __mul__

    def __truediv__(self, other: Any) -> Any:
        quotient = float(self) / other
        return _number(quotient, self.tag.times(1 / other)) if isinstance(quotient, float) else quotient

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **options: Any) -> Any:
        """NumPy's own numbers come this way when they stand on the left."""
        plain = [float(value) if isinstance(value, NoiseNumber) else value for value in inputs]
        other = np.array(plain[0] if inputs[-1] is self else plain[-1])[()]
        if "out" in options:
            options["out"] = tuple(map(_plain, options["out"]))
        result = getattr(ufunc, method)(*map(_plain, plain), **options)
        if method == "__call__" and ufunc in (np.add, np.subtract) and np.ndim(result) and (watcher := active()):
            pinned = watcher.release(other, self.tag, result)
            result[...] = result if pinned is None else pinned
        if method != "__call__" or not isinstance(result, np.floating):
            return result
        if ufunc is np.multiply:
            return _number(float(result), self.tag.times(other))
        return self._added(other, float(result)) if ufunc in (np.add, np.subtract) else result

    def _added(self, other: Any, total: Any) -> Any:
        watcher = active()
        if watcher is None or not isinstance(total, float | np.floating):
            return total
        pinned = watcher.release(np.asarray(other, dtype=np.float64), self.tag, np.asarray(total))
        return total if pinned is None else type(total)(pinned)


def tag_of(value: Any) -> Tag | None:
    tag = value.tag if isinstance(value, NoiseArray) and active() else None
    return tag if tag is not None and tag.describes(np.asarray(value)) else None


def tagged(values: np.ndarray, tag: Tag) -> NoiseArray:
    array = values.view(NoiseArray)
    array.tag = tag
    return array


def follow_sum(signal: np.ndarray, tag: Tag, result: np.ndarray) -> tuple[Tag | None, np.ndarray | None]:
    """For `result`, the sum of a signal and noise: its tag if it is still noise, and its stand-in in a replay."""
    watcher = active()
    if watcher is None:
        return None, None
    if watcher.is_only_noise(signal, result):
        return Tag.of(tag.kind, tag.scale, result), None
    return None, watcher.release(signal, tag, result)


def _follow(ufunc: np.ufunc, inputs: list[np.ndarray], tags: list[Tag | None], result: np.ndarray) -> Tag | None:
    first, second = tags
    if first and second:
        return first.plus(second, result) if ufunc in (np.add, np.subtract) else None
    tag, other = (first, inputs[1]) if first else (second, inputs[0])
    assert tag is not None
    if ufunc is np.multiply:
        return Tag.of(tag.kind, tag.scale * other, result)
    if ufunc is np.divide and first:
        return Tag.of(tag.kind, tag.scale / other, result)
    if ufunc not in (np.add, np.subtract):
        return None
    kept, pinned = follow_sum(other, tag, result)
    if pinned is not None:
        result[...] = pinned
    return kept


def _plain(value: Any) -> Any:
    return np.asarray(value) if isinstance(value, NoiseArray) else value


def _number(value: float, tag: Tag) -> NoiseNumber:
    number = NoiseNumber(value)
    number.tag = tag
    return number


def _drawn(kind: str, sampler: Any, values: Any, centre: Any = 0.0, scale: Any = 1.0) -> Any:
    watcher = active()
    if watcher is None:
        return values
    watcher.drew(np.asarray(values), getattr(sampler, "__self__", None))
    centre, result = np.asarray(centre), np.asarray(values)
    tag = Tag.of(kind, scale, result - centre if centre.any() else result)
    if not isinstance(values, np.ndarray):
        pinned = watcher.release(centre, tag, result)
        return _number(float(values if pinned is None else pinned), tag)
    kept, pinned = (tag, None) if centre.shape == () and centre == 0 else follow_sum(centre, tag, result)
    if kept is not None:
        return tagged(values, kept)
    return values if pinned is None else pinned


def _watched(name: str, sampler: Callable[..., Any]) -> Callable[..., Any]:
    def centred(loc: Any = 0.0, scale: Any = 1.0, size: Any = None) -> Any:
        return _drawn("laplace" if name == "laplace" else "gaussian", sampler, sampler(loc, scale, size), loc, scale)

    def standard(*arguments: Any, **options: Any) -> Any:
        return _drawn("gaussian", sampler, sampler(*arguments, **options))

    return centred if name in ("normal", "laplace") else standard


def _watched_in_python(sampler: Callable[..., float]) -> Callable[..., float]:
    return lambda mu=0.0, sigma=1.0: _drawn("gaussian", sampler, sampler(mu, sigma), mu, sigma)


class _StandIn(type):
    """Instances of NumPy's own class still pass for instances of the class that has taken its name."""

    def __instancecheck__(cls, instance: Any) -> bool:
        return isinstance(instance, cls.__mro__[1]) if len(cls.__mro__) == 3 else super().__instancecheck__(instance)


def _watched_class(original: type, names: tuple[str, ...]) -> Any:
    def method(name: str) -> Callable[..., Any]:
        sampler = getattr(original, name)
        return lambda self, *arguments, **options: _watched(name, sampler.__get__(self))(*arguments, **options)

    return _StandIn(original.__name__, (original,), {name: method(name) for name in names})


_SAMPLERS = ("normal", "laplace", "standard_normal")
WatchedGenerator = _watched_class(_Generator, _SAMPLERS)
WatchedRandomState = _watched_class(_RandomState, _SAMPLERS)


def _watched_rng(seed: Any = None) -> Any:
    return seed if isinstance(seed, _Generator) else WatchedGenerator(_default_rng(seed).bit_generator)


@contextmanager
def intercepting_numpy() -> Iterator[None]:
    """Generators are C types, so only those that are made in here are watched."""
    stand_ins = {"default_rng": _watched_rng, "Generator": WatchedGenerator, "RandomState": WatchedRandomState}
    with ExitStack() as stack:
        if np.random.default_rng is not _watched_rng:
            stand_ins |= {name: _watched(name, getattr(np.random, name)) for name in (*_SAMPLERS, "randn")}
            for name, stand_in in stand_ins.items():
                stack.enter_context(replaced(np.random, name, stand_in))
            for name in ("gauss", "normalvariate"):
                stack.enter_context(replaced(random, name, _watched_in_python(getattr(random, name))))
        yield
