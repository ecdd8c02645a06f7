"""The tape that an audit gives each mechanism, and what it keeps of each release's input."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import lru_cache

import numpy as np
import torch
from torch import Tensor

from accounting.mechanisms.tape import Entry, Tape
from privfed.auditing.replay.draws import Draws

STORED_VALUES = 2**25
_SKETCH = 256
_REPEATS_WATCHED = 2
_NOTHING = torch.zeros(())


@dataclass(frozen=True)
class Handed:
    """One release's input, in clip norms. Vectors are kept as sketches, which keep distances to within a few percent.

    `sketches` and `norms` are by the id of each watched unit, and add up all of its turns in the sample.
    """

    name: str
    round: int
    units: np.ndarray
    sketches: dict[int, np.ndarray]
    norms: dict[int, float]
    total_sketch: np.ndarray
    total: np.ndarray | None


class AuditTape(Tape):
    """A mechanism's tape in an audit.

    Stores each release's output, and if any units are `watched`, a sketch of its input. `inspect` sees all of it. Once
    its share of memory is full, the method gets public noise in place of each output, in the recorded run and in its
    replays alike. A sound method is private whatever the outputs are.
    """

    def __init__(
        self, party: int, room: int, draws: Draws, watched: np.ndarray | None, inspect: Callable[[Entry], None] | None
    ) -> None:
        super().__init__(contributions=watched is not None)
        self.handed: list[Handed] = []
        self.population = np.empty(0, np.int64)
        self._party, self._room, self._draws, self._inspect = party, room, draws, inspect
        self._watched = frozenset(() if watched is None else watched.tolist())
        self._chosen = np.empty(0, bool)

    @property
    def is_full(self) -> bool:
        return self._room < 0

    def begin(self, population: np.ndarray) -> None:
        self.population = population
        self._draws.begin_release()

    def watches(self, units: np.ndarray) -> np.ndarray:
        """Also a few of any units that the sample lists twice."""
        ids, watched = units.tolist(), self._watched
        if len(set(ids)) < len(ids):
            distinct, turns = np.unique(units, return_counts=True)
            watched = watched | set(distinct[np.argsort(-turns, kind="stable")[:_REPEATS_WATCHED]].tolist())
        self._chosen = np.fromiter(map(watched.__contains__, ids), bool, len(ids))
        return self._chosen

    def enter(self, entry: Entry) -> Tensor:
        self._draws.end_release()
        self._room -= entry.output.numel()
        output = super().enter(entry)
        if not self.is_full:
            return output
        generator = torch.Generator().manual_seed(len(self.entries) * 100_003 + self._party)
        return entry.clip * torch.randn(output.shape, generator=generator, dtype=torch.float32).to(output.dtype)

    def keep(self, entry: Entry) -> None:
        if self._inspect is not None:
            self._inspect(entry)
        if self.keeps_contributions:
            self.handed.append(self._handed(entry))
        output = _NOTHING.expand(entry.output.shape) if self.is_full else entry.output
        super().keep(replace(entry, contributions=None, before_noise=_NOTHING, output=output))

    @np.errstate(all="ignore")
    def _handed(self, entry: Entry) -> Handed:
        vectors: dict[int, np.ndarray] = {}
        if entry.contributions is not None:
            for unit, row in zip(entry.units[self._chosen].tolist(), entry.contributions.numpy(), strict=True):
                vectors[unit] = vectors[unit] + row if unit in vectors else row
        bound = entry.clip * entry.process.reach(entry.noise_multiplier)
        total = entry.before_noise.numpy() / bound
        rows = np.stack([*vectors.values(), entry.before_noise.numpy()]).astype(np.float64) / bound
        norms = np.abs(rows).sum(1) if entry.process.norm_order == 1 else np.sqrt(np.einsum("ij,ij->i", rows, rows))
        *sketches, total_sketch = _sketch(rows)
        return Handed(
            entry.name,
            round_number(entry),
            entry.units,
            dict(zip(vectors, sketches, strict=True)),
            dict(zip(vectors, norms.tolist(), strict=False)),
            total_sketch,
            None if self.is_full else total,
        )


def round_number(entry: Entry) -> int:
    """Findings count rounds from 1. What comes before the first round belongs to it."""
    return (entry.round or 0) + 1


def _sketch(rows: np.ndarray) -> np.ndarray:
    """It overwrites `rows`."""
    size = rows.shape[1]
    rows *= _signs(size)
    whole = size - size % _SKETCH
    sketches = rows[:, :whole].reshape(len(rows), whole // _SKETCH, _SKETCH).sum(1)
    sketches[:, : size - whole] += rows[:, whole:]
    return sketches


@lru_cache(maxsize=8)
def _signs(size: int) -> np.ndarray:
    return np.random.default_rng(0).choice([-1.0, 1.0], size)
