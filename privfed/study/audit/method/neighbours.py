"""Small neighbouring data sets, made after partitioning, and what the mechanism is handed on each."""

import copy
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import lru_cache

import numpy as np
import torch
from torch import Tensor
from torch.nn.modules.dropout import _DropoutNd

from accounting.tape import Entry, Tape
from privfed.engine.architectures import network_for
from privfed.engine.recipe import Holding, Probe, Records
from privfed.study.audit.method.target import Target

PROBES = (
    "a typical record",
    "a mislabelled record",
    "a record of the rarest class",
    "a huge record",
    "a NaN record",
    "an infinite record",
    "a record of 1e30",
)
_ROWS_EACH, _OTHER_CLIENTS, _SKETCH = 14, 6, 256
_STORED_VALUES = 2**24


@dataclass(frozen=True)
class Handed:
    """One release's input. Vectors are kept as sketches, which keep distances to within a few percent."""

    name: str
    round: int | None
    clip: float
    units: np.ndarray
    norms: Tensor | None
    sketches: Tensor | None
    total_sketch: Tensor
    total: Tensor | None


@dataclass
class Run:
    """`planted` are the ids of the probe's units."""

    planted: np.ndarray
    tapes: tuple[Tape, ...] = ()
    handed: dict[tuple[int, int], Handed] = field(default_factory=dict)
    stored: int = 0

    def inspect(self, party: int, position: int, entry: Entry) -> None:
        rows, total = entry.contributions, entry.before_noise
        norms = None if rows is None else torch.linalg.vector_norm(rows, dim=1, dtype=torch.float64)
        self.stored += total.numel()
        self.handed[party, position] = Handed(
            entry.name,
            entry.round,
            entry.clip,
            entry.units,
            norms,
            None if rows is None else _sketch(rows),
            _sketch(total[None])[0],
            total.clone() if self.stored <= _STORED_VALUES else None,
        )


@dataclass(frozen=True)
class Neighbourhood:
    """A few records in each client, and the probe in every sample. At client level the probe is the largest client.

    At record level every client gets a probe at once, since each has its own mechanism.
    """

    target: Target
    settings: dict[str, float]
    rounds: int | None
    exact: bool = False

    def run(self, probe_name: str | None, following: Run | None = None, shaken: bool = False) -> Run:
        """`shaken` changes only what should not matter: the global generator, and the records' last bits."""
        target, facts = self.target, self.target.cell.facts
        rows, owners = target.few_rows(_ROWS_EACH)
        records, first = target.records, len(target.records.y)
        probe = Probe(rounds=self.rounds, local_steps=2, global_seed=int(shaken))
        hosts, planted = np.arange(facts.clients), first + np.arange(facts.clients)
        if target.is_client_level:
            planted = np.array([np.argmax(facts.sizes)])
            others = np.setdiff1d(hosts, planted)[:_OTHER_CLIENTS]
            present = np.r_[others, planted] if probe_name else others
            rows, owners = rows[np.isin(owners, others)], owners[np.isin(owners, others)]
            absent = tuple(np.setdiff1d(hosts, present).tolist())
            probe = replace(probe, clients=tuple(np.r_[others[::2], planted].tolist()), absent=absent)
            hosts = np.repeat(planted, 2 * _ROWS_EACH)
        probe = replace(probe, records=(*rows[::4].tolist(), *range(first, first + len(hosts))))
        if probe_name:
            x, y = _probe_record(target, probe_name)
            x, y = x.expand(len(hosts), *x.shape), y.expand(len(hosts))
            records = replace(records, x=torch.cat([records.x, x]), y=torch.cat([records.y, y]))
            rows, owners = np.r_[rows, first + np.arange(len(hosts))], np.r_[owners, hosts]
        if shaken:
            records = replace(records, x=records.x.double() * (1 + 1e-14))
        found = Run(planted)
        found.tapes = target.tapes(found.inspect, following.tapes if following else (), contributions=True)
        self._execute(Holding(rows, owners, target.holding("neighbours").streams, found.tapes), probe, records)
        return found

    def _execute(self, holding: Holding, probe: Probe, records: Records) -> None:
        cell = self.target.cell
        recipe = replace(cell, given={**cell.given, **self.settings}).recipe()
        module, dtype = copy.deepcopy(recipe.network.module), torch.float64 if self.exact else torch.float32
        for layer in module.modules():
            if isinstance(layer, _DropoutNd):
                layer.p = 0  # one more record would shift every other's mask
        recipe = replace(recipe, network=network_for(module.to(dtype)))
        with _default_dtype(dtype):
            self.target.run([holding], probe, replace(records, x=records.x.to(dtype)), recipe=recipe)


def _probe_record(target: Target, name: str) -> tuple[Tensor, Tensor]:
    records, private = target.records, target.dataset.splits.private
    counts = np.bincount(target.dataset.y[private], minlength=target.cell.facts.classes)
    x, y = records.x[private[-1]], records.y[private[-1]]
    if name == "a mislabelled record":
        return x, (y + 1) % len(counts)
    if name == "a record of the rarest class":
        return x, torch.tensor(counts.argmin())
    values = {
        "a huge record": 1e4,
        "a NaN record": torch.nan,
        "an infinite record": torch.inf,
        "a record of 1e30": 1e30,
    }
    return (values[name] * (1 + x.abs()), (y + 1) % len(counts)) if name in values else (x, y)


def _sketch(rows: Tensor) -> Tensor:
    size = rows.shape[1]
    padded = torch.nn.functional.pad(rows * _signs(size), (0, -size % _SKETCH))
    return padded.view(len(rows), padded.shape[1] // _SKETCH, _SKETCH).sum(1).double()


@lru_cache(maxsize=8)
def _signs(size: int) -> Tensor:
    return torch.from_numpy(np.random.default_rng(0).choice(np.array([-1, 1], np.float32), size))


@contextmanager
def _default_dtype(dtype: torch.dtype) -> Iterator[None]:
    before = torch.get_default_dtype()
    torch.set_default_dtype(dtype)
    try:
        yield
    finally:
        torch.set_default_dtype(before)
