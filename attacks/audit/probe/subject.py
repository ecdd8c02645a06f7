"""What the audit needs of the code under audit, and how it calls it."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from itertools import count
from typing import Any

import numpy as np

from attacks.audit.probe.seeding import seed_generators, seed_globals

LEVEL = 1e-7
"""Of each statistical test. An audit makes under 10,000 of them."""

BAD_VALUES = (np.nan, np.inf, -np.inf, 1e19, 1e30, 3e38)
LADDER = (0.5, 1.04, 1.2, 1.5, 1.95, 2.9, 4.5, 9.0)
"""Lengths of canaries in clip norms. A wrong clipping formula may be right for every very long vector."""

Unit = Any
Batch = Sequence[Unit]
Session = Callable[[Batch], np.ndarray]


class UndecidedError(Exception):
    """The audit can't go on, and has refuted nothing. The message says what a verdict would take."""


@dataclass
class Code:
    """The audited function. One that comes from a file has that file's `generators`, and a way to import it again."""

    function: Callable[..., Any]
    generators: list[Any] = field(default_factory=list)
    reload: "Callable[[], Code] | None" = None


@dataclass(frozen=True, eq=False)
class Canary:
    """A record or client that is made to reach the sensitivity, and the way that it should move the output.

    `opposite` moves it the other way. A record may need the model to have `weights` of its own.
    """

    name: str
    unit: Unit
    opposite: Unit
    direction: np.ndarray
    weights: np.ndarray | None = None


class Subject(ABC):
    """The code, with inputs to give it. Its output is one flat float64 vector, of which `tensors` name the parts.

    `canaries` are in rising order of size, and the first is long in every tensor. `offset` is what the output may be
    shifted along whatever the data. With `reloads`, each fresh start imports the code's file again.
    """

    unit_name: str
    least_size: int
    tensors: dict[str, slice]
    canaries: list[Canary]
    offset: np.ndarray
    setting = ""
    """Where a finding was made, as the end of a sentence."""

    def __init__(self, code: Code, seed: int) -> None:
        self.code, self.reloads = code, False
        self.generator = np.random.default_rng(seed)
        self._seeds = count(int(self.generator.integers(2**30)))

    @abstractmethod
    def ordinary(self, size: int) -> list[Unit]: ...

    @abstractmethod
    def special_canaries(self) -> list[Canary]:
        """One for each label or size, for each tensor, and for each length on the LADDER."""

    @abstractmethod
    def short_canary(self) -> Canary:
        """One that is not clipped, against an opposite that is."""

    @abstractmethod
    def crowds(self, size: int) -> dict[str, tuple[list[Unit], list[Canary]]]:
        """Other units that are unlike the ordinary ones, with canaries for them. A rule may look at their spread."""

    @abstractmethod
    def bad_units(self) -> dict[str, Unit]: ...

    @abstractmethod
    def resolution(self, outputs: np.ndarray, weights: np.ndarray | None = None) -> np.ndarray:
        """The rounding step of each coordinate of these outputs."""

    @abstractmethod
    def _start(self, function: Callable[..., Any], weights: np.ndarray | None) -> Session: ...

    def even_canary(self) -> Canary:
        """One that lies mostly in the large tensors, whose noise can be measured best in a single step."""
        return self.canaries[0]

    def new_seed(self) -> int:
        return next(self._seeds)

    def session(self, seed: int | None = None, weights: np.ndarray | None = None) -> Session:
        """A fresh start of the code, whose every call begins from the same weights."""
        seed = self.new_seed() if seed is None else seed
        code = self.code
        if self.reloads and code.reload:
            seed_globals(seed + 2**31)
            code = code.reload()
        seed_generators(code.generators, seed)
        seed_globals(seed)
        return self._start(code.function, weights)

    def outputs(
        self, batches: Sequence[Batch], seed: int | None = None, weights: np.ndarray | None = None
    ) -> np.ndarray:
        """Of one fresh start, [batches, coordinates]."""
        session = self.session(seed, weights)
        return np.array([session(batch) for batch in batches])

    def runs(self, batch: Batch, times: int, weights: np.ndarray | None = None) -> np.ndarray:
        """The first output of each of several fresh starts, [times, coordinates]."""
        return np.array([self.session(weights=weights)(batch) for _ in range(times)])

    def tensor_at(self, coordinate: int) -> str:
        return next(name for name, part in self.tensors.items() if coordinate < part.stop)

    def by_tensor(self, vector: np.ndarray) -> np.ndarray:
        """The vector with each tensor's part scaled to length 1."""
        return np.concatenate([unit_vector(vector[part]) for part in self.tensors.values()])

    def affordable(self, runs: int, least: int) -> int:
        """Fewer runs for a model so large that each tells more, and takes much memory."""
        return int(np.clip(2e7 / len(self.offset), min(least, runs), runs))


def unit_vector(vector: np.ndarray) -> np.ndarray:
    return vector / max(float(np.linalg.norm(vector)), 1e-300)


def slices(sizes: dict[str, int]) -> dict[str, slice]:
    ends = np.cumsum(list(sizes.values())).tolist()
    return {name: slice(end - size, end) for (name, size), end in zip(sizes.items(), ends, strict=True)}
