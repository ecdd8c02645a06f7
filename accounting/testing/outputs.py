"""Any output of a mechanism, taken apart into its numbers and its form: all that is left when they are blanked out."""

import dataclasses
import math
from array import array
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Set
from decimal import Decimal
from enum import Enum
from numbers import Real
from typing import Any

import numpy as np

Form = str | tuple[str, tuple[Any, ...], tuple[Any, ...]]
"""A label's repr, `BLANK` for a number, or a container's (kind, keys or shape, forms of its items)."""

BLANK = "<number>"
FAR = 1e100
"""Numbers are clipped to this size, so that their squares are finite. It also stands for infinity."""
NAN = 2 * FAR
"""Stands for a NaN in an output, which leaves NaN itself to mean that a run has no such number."""

_MOST_BOOLEANS = 64
_MOST_SHOWN = 24


def split(output: Any, numbers: array) -> Form:
    """Return the output's form, and append its numbers to `numbers`. Outputs that are equal have the same form."""
    if output is True or output is False or output is None:
        return repr(output)
    if isinstance(output, float):
        numbers.append(output)
        return BLANK
    if isinstance(output, list | tuple):
        return "list", (), tuple([split(item, numbers) for item in output])
    if isinstance(output, np.ndarray):
        return _split_array(output, numbers)
    if isinstance(output, np.generic) and not isinstance(output, np.floating):
        return split(output.item(), numbers)
    if isinstance(output, Enum | str | bytes):
        return repr(output)
    if isinstance(output, Real | Decimal):
        numbers.append(min(max(output, -FAR), FAR) if isinstance(output, int) else float(output))
        return BLANK
    if isinstance(output, Mapping):
        items = sorted(((_key(key), item) for key, item in output.items()), key=lambda entry: entry[0])
        return "dict", tuple(key for key, _ in items), tuple([split(item, numbers) for _, item in items])
    if isinstance(output, Set):
        if any(isinstance(item, float) and not item.is_integer() for item in output):
            return split(
                sorted(output, key=lambda item: (0, item) if isinstance(item, Real) else (1, _key(item))), numbers
            )
        return "set", tuple(sorted(map(_key, output))), ()
    if isinstance(output, BaseException):
        return "error", (type(output).__name__,), ()
    return _split_other(output, numbers)


def _split_array(output: np.ndarray, numbers: array) -> Form:
    plain = output.dtype.kind in "fiu" or (output.dtype.kind == "b" and output.size > _MOST_BOOLEANS)
    if not plain or output.ndim == 0 or isinstance(output, np.ma.MaskedArray):
        return split(output.tolist(), numbers)
    numbers.frombytes(output.astype(np.float64, copy=False).tobytes())
    return "array", output.shape, ()


def _split_other(output: Any, numbers: array) -> Form:
    if hasattr(output, "detach"):  # torch, which has types that NumPy lacks
        tensor = output.detach().cpu()
        return split((tensor.double() if tensor.is_floating_point() else tensor).numpy(), numbers)
    if hasattr(output, "to_dict"):  # pandas, whose index may hold the keys
        return split(output.to_dict(), numbers)
    if hasattr(output, "__array__"):
        return split(np.asarray(output), numbers)
    if isinstance(output, complex):
        return split([output.real, output.imag], numbers)
    if dataclasses.is_dataclass(output):
        return split({field.name: getattr(output, field.name) for field in dataclasses.fields(output)}, numbers)
    if isinstance(output, Iterable):
        return split(list(output), numbers)
    if type(output).__repr__ is not object.__repr__:
        return repr(output)
    raise TypeError(
        f"the mechanism returned a {type(output).__name__}, which can't be compared between runs. "
        "Return numbers, labels, or lists, sets and dicts of them"
    )


def _key(key: Any) -> str:
    if isinstance(key, np.generic):
        key = key.item()
    if isinstance(key, tuple):
        return f"({', '.join(map(_key, key))})"
    if isinstance(key, frozenset):
        return f"{{{', '.join(sorted(map(_key, key)))}}}"
    if isinstance(key, float) and key.is_integer():
        return repr(int(key))
    return repr(key)


@dataclasses.dataclass
class Contents:
    """What a form holds, under names that a failure can show."""

    truths: set[str] = dataclasses.field(default_factory=set)
    """Such as "output[2] is True"."""
    counts: Counter[str] = dataclasses.field(default_factory=Counter)
    """Such as "the size of output"."""
    places: dict[str, int] = dataclasses.field(default_factory=dict)
    """Where a number such as "output['a']" stands among the run's numbers."""

    def add(self, form: Form, path: str = "the output") -> "Contents":
        if form == BLANK:
            self.places[path] = len(self.places)
            return self
        if isinstance(form, str):
            self.truths.add(f"{path} is {form}")
            if path != "the output":
                self.counts[f"the count of {form} in the output"] += 1
            return self
        kind, keys, items = form
        if kind == "error":
            self.truths.add(f"the mechanism raises {keys[0]}")
            return self
        stem = path.removeprefix("the ")
        self.counts[f"the size of {path}"] = math.prod(keys) if kind == "array" else max(len(keys), len(items))
        if kind == "array":
            for index in np.ndindex(keys):
                self.places[f"{stem}[{', '.join(map(str, index))}]"] = len(self.places)
            return self
        self.truths.update(f"{key} is in {path}" for key in keys)
        for key, item in zip(keys or range(len(items)), items, strict=False):
            self.add(item, f"{stem}[{key}]")
        return self


def show_number(number: float) -> str:
    if math.isnan(number):
        return BLANK
    if number == NAN:
        return "nan"
    if abs(number) == FAR:
        return "inf" if number > 0 else "-inf"
    return f"{number:.0f}" if number.is_integer() and abs(number) < 1e15 else f"{number:.6g}"


def show(form: Form, numbers: Iterator[float]) -> str:
    """The output as Python would print it. A NaN among `numbers` leaves a blank."""
    if isinstance(form, str):
        return show_number(next(numbers)) if form == BLANK else form
    kind, keys, items = form
    if kind == "error":
        return f"a raised {keys[0]}"
    if kind == "array":
        parts = [show_number(next(numbers)) for _ in range(math.prod(keys))]
    elif kind == "set":
        parts = list(keys)
    elif kind == "dict":
        parts = [f"{key}: {show(item, numbers)}" for key, item in zip(keys, items, strict=True)]
    else:
        parts = [show(item, numbers) for item in items]
    if len(parts) > _MOST_SHOWN:
        parts[_MOST_SHOWN:] = [f"and {len(parts) - _MOST_SHOWN} more"]
    return ("{%s}" if kind in ("set", "dict") else "[%s]") % ", ".join(parts)
