"""Running a mechanism many times on both sides of a pair, and holding its outputs as arrays."""

import copy
from array import array
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from numbers import Number
from typing import Any

import numpy as np
from hypothesis.errors import HypothesisException

from accounting.testing.outputs import FAR, NAN, Contents, Form, split

AnyMechanism = Callable[[Any, np.random.Generator], Any]
_KEPT_BITS = 40
_IMMUTABLE = (Number, str, bytes, type(None))


@dataclass(frozen=True)
class Runs:
    """The outputs of one side. Row i of `exact` has run i's numbers, and NaN past the last."""

    forms: np.ndarray
    exact: np.ndarray
    contents: Sequence[Contents]
    """What each form holds, by its number in `forms`."""

    def __len__(self) -> int:
        return len(self.forms)

    def __getitem__(self, rows: slice) -> "Runs":
        return Runs(self.forms[rows], self.exact[rows], self.contents)

    def __add__(self, more: "Runs") -> "Runs":
        width = max(self.exact.shape[1], more.exact.shape[1])
        exact = np.concatenate([widened(runs.exact, width) for runs in (self, more)])
        return Runs(np.concatenate([self.forms, more.forms]), exact, self.contents)

    @cached_property
    def numbers(self) -> np.ndarray:
        """Rounded to 12 digits, so that floating-point artefacts in the last bits decide nothing."""
        fraction, exponent = np.frexp(self.exact)
        rounded = np.ldexp(np.round(fraction * 2.0**_KEPT_BITS), exponent - _KEPT_BITS) + 0.0
        return np.where(np.abs(self.exact) >= FAR, self.exact, rounded)

    @cached_property
    def distinct_forms(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The forms that occur, which of them each run has, and how often each occurs."""
        return np.unique(self.forms, return_inverse=True, return_counts=True)

    def by_form(self, read: Callable[[Contents], float]) -> np.ndarray:
        forms, inverse, _ = self.distinct_forms
        return np.array([read(self.contents[form]) for form in forms.tolist()])[inverse]


def widened(numbers: np.ndarray, width: int) -> np.ndarray:
    """Cut, or filled with NaN, to this many columns."""
    if numbers.shape[1] >= width:
        return numbers[:, :width]
    return np.pad(numbers, ((0, 0), (0, width - numbers.shape[1])), constant_values=np.nan)


class Runner:
    """Runs a mechanism on each input, with a generator for each. An exception counts as an output."""

    def __init__(self, mechanism: AnyMechanism, inputs: Sequence[Any], seed: int = 0) -> None:
        self.mechanism = mechanism
        self.inputs = inputs
        self.forms: list[Form] = []
        self.error: Exception | None = None
        """The first that the mechanism raised."""
        self._copiers = [_copier(data) for data in inputs]
        self._generators = np.random.default_rng(seed).spawn(len(inputs))
        self._form_numbers: dict[Form, int] = {}
        self._contents: list[Contents] = []

    def draw(self, count: int) -> list[Runs]:
        """New runs on each input. The inputs take turns, so that a mechanism that drifts treats them alike."""
        sides = [
            (copier, rng, array("q"), array("q"), array("d"))
            for copier, rng in zip(self._copiers, self._generators, strict=True)
        ]
        with np.errstate(all="ignore"):
            for _ in range(count):
                for copier, rng, forms, ends, numbers in sides:
                    forms.append(self._number_of(split(self._call(copier(), rng), numbers)))
                    ends.append(len(numbers))
        return [Runs(np.array(forms), _rows(numbers, ends), self._contents) for *_, forms, ends, numbers in sides]

    def rejected(self) -> list[bool]:
        """For each input, whether the mechanism raises on it time after time."""
        with np.errstate(all="ignore"):
            return [
                all(isinstance(self._call(copier(), rng), Exception) for _ in range(20))
                for copier, rng in zip(self._copiers, self._generators, strict=True)
            ]

    def _call(self, data: Any, rng: np.random.Generator) -> Any:
        try:
            output = self.mechanism(data, rng)
            return list(output) if isinstance(output, Iterator) else output
        except (HypothesisException, MemoryError):
            raise
        except Exception as error:
            self.error = self.error or error
            return error

    def _number_of(self, form: Form) -> int:
        number = self._form_numbers.setdefault(form, len(self.forms))
        if number == len(self.forms):
            self.forms.append(form)
            self._contents.append(Contents().add(form))
        return number


def _rows(numbers: array, ends: array) -> np.ndarray:
    values, sizes = np.array(numbers).clip(-FAR, FAR), np.diff(ends, prepend=0)
    values[np.isnan(values)] = NAN
    rows = np.full((len(sizes), max(sizes.max(), 1)), np.nan)
    rows[np.arange(rows.shape[1]) < sizes[:, None]] = values
    return rows


def _copier(data: Any) -> Callable[[], Any]:
    """Each call gets its own copy, since a mechanism may change its input."""
    if isinstance(data, _IMMUTABLE):
        return lambda: data
    if isinstance(data, np.ndarray) and data.dtype != object:
        return data.copy
    if isinstance(data, list | set) and all(isinstance(item, _IMMUTABLE) for item in data):
        return data.copy
    if isinstance(data, dict) and all(isinstance(item, _IMMUTABLE) for item in data.values()):
        return data.copy
    return partial(copy.deepcopy, data)
