"""What the probe needs of the code under audit, and how it calls it."""

import random
import sys
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import count
from typing import Any

import numpy as np

LEVEL = 1e-7
"""Of each statistical test. There are under 10,000 of them."""

Unit = Any
Batch = Sequence[Unit]
Session = Callable[[Batch], np.ndarray]


class UndecidedError(Exception):
    """The probe can't go on, and has refuted nothing. The message says what a verdict would take."""


@dataclass(frozen=True)
class Canary:
    """A record or client that is made to reach the sensitivity, and the way that it should move the output."""

    name: str
    unit: Unit
    opposite: Unit
    direction: np.ndarray


class Subject(ABC):
    """Its output is one flat float64 vector, of which `tensors` name the parts.

    `canaries` are in rising order of size. `offset` is what the output may be shifted along whatever the data.
    """

    unit_name: str
    least_size: int
    tensors: dict[str, slice]
    canaries: list[Canary]
    offset: np.ndarray

    def __init__(self, seed: int) -> None:
        self.generator = np.random.default_rng(seed)
        self._seeds = count(int(self.generator.integers(2**30)))

    @abstractmethod
    def ordinary(self, size: int) -> list[Unit]: ...

    @abstractmethod
    def bad_units(self) -> dict[str, Unit]: ...

    @abstractmethod
    def resolution(self, outputs: np.ndarray) -> np.ndarray:
        """The rounding step of each coordinate of these outputs."""

    @abstractmethod
    def _start(self) -> Session: ...

    def new_seed(self) -> int:
        return next(self._seeds)

    def session(self, seed: int | None = None) -> Session:
        """A fresh start of the code, whose every call begins from the same state of the model."""
        seed_globals(self.new_seed() if seed is None else seed)
        return self._start()

    def runs(self, batch: Batch, times: int) -> np.ndarray:
        """The first output of each of several fresh starts, [times, coordinates]."""
        return np.array([self.session()(batch) for _ in range(times)])

    def tensor_at(self, coordinate: int) -> str:
        return next(name for name, part in self.tensors.items() if coordinate < part.stop)

    def by_tensor(self, vector: np.ndarray) -> np.ndarray:
        """One unit vector for each tensor, [tensors, coordinates], along that tensor's part of `vector`."""
        rows = np.zeros((len(self.tensors), len(vector)))
        for row, part in zip(rows, self.tensors.values(), strict=True):
            row[part] = vector[part] / max(float(np.linalg.norm(vector[part])), 1e-300)
        return rows


BAD_VALUES = (np.nan, np.inf, -np.inf, 1e19, 1e30, 3e38)


def slices(sizes: dict[str, int]) -> dict[str, slice]:
    ends = np.cumsum(list(sizes.values())).tolist()
    return {name: slice(end - size, end) for (name, size), end in zip(sizes.items(), ends, strict=True)}


def seed_globals(seed: int) -> None:
    random.seed(seed)
    np.random.seed(seed)
    if torch := sys.modules.get("torch"):
        torch.manual_seed(seed)


@contextmanager
def borrowed_globals() -> Iterator[None]:
    """The caller's generators come back as they were, or its own DP noise would start from our seeds."""
    torch = sys.modules.get("torch")
    python, numpy = random.getstate(), np.random.get_state()
    try:
        if torch:
            with torch.random.fork_rng():
                yield
        else:
            yield
    finally:
        random.setstate(python)
        np.random.set_state(numpy)
