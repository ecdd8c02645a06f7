"""Federations that train side by side, and the lanes of their clients."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor

from accounting import OutsidePlanError, Plan, Release, Stage
from accounting.cycle import Cycle
from accounting.mechanisms.sampling import UnitLists, poisson_sample, splitmix64
from accounting.mechanisms.stack import MechanismStack, Party, StackedSample
from accounting.placement import sent
from accounting.samplers import Sampler
from privfed.engine.holdings import Holding, Intervention, Records
from privfed.engine.progress import Progress


class Stack:
    """Federations that train side by side, with their lanes, rows, secret coins, device and number type.

    Client k of federation f has lane f × clients + k. Rows, coins and plans are NumPy's, and `tensor` is the way from
    there to the device. `sizes` are the clients' nominal ones, and `plans` has one for each party that adds noise.
    """

    def __init__(
        self,
        records: Records,
        holdings: Sequence[Holding],
        sizes: Sequence[int],
        plans: Sequence[Plan],
        intervention: Intervention,
    ) -> None:
        self.records, self.intervention = records, intervention
        self.device, self.dtype = records.x.device, records.x.dtype
        self.count, self.clients, self.sizes = len(holdings), len(sizes), np.array(sizes)
        self.round, self.progress = 0, Progress()
        self.rows = UnitLists(
            np.concatenate([holding.rows[np.argsort(holding.owners, kind="stable")] for holding in holdings]),
            np.concatenate([np.bincount(holding.owners, minlength=self.clients) for holding in holdings]),
        )
        self.parties: list[list[Party]] = [[] for _ in holdings]
        self.mechanism_type = MechanismStack
        self.unsummed: object = None  # under pooled noise, the step that waits for its sum
        self._last_mechanisms: tuple[object, MechanismStack] | None = None
        self._holdings, self._plans = holdings, plans
        self._batches_drawn = np.zeros(len(self.rows.counts), dtype=np.int64)

    def tensor(self, values: ArrayLike, dtype: torch.dtype | None = None) -> Tensor:
        """The values on the stack's device. Real numbers get its number type, unless `dtype` names another."""
        found = values if isinstance(values, Tensor) else torch.from_numpy(np.require(values, requirements=["C", "W"]))
        return sent(found.to(dtype or (self.dtype if found.is_floating_point() else found.dtype)), self.device)

    def take(self, values: Tensor, rows: np.ndarray) -> Tensor:
        return values.index_select(0, self.tensor(rows))

    def inputs(self, rows: np.ndarray | Tensor) -> tuple[Tensor, Tensor]:
        """The inputs and targets of these rows, in their shape."""
        index = self.tensor(rows).flatten()
        self.progress.note_batch(len(index))
        x, y = self.records.x.index_select(0, index), self.records.y.index_select(0, index)
        return x.view(*rows.shape, *x.shape[1:]), y.view(rows.shape)

    def note_read(self, way: str) -> None:
        """Tell an audit that a method is reading raw records."""
        if self.intervention.on_read is not None:
            self.intervention.on_read(way)

    def round_numbers(self, count: int) -> Iterator[int]:
        self.progress.begin_rounds(count)
        for _ in range(min(count, self.intervention.rounds or count)):
            for holding in self._holdings:
                for tape in holding.tapes:
                    tape.round = self.round
            yield self.round
            self.round += 1
            self.progress.end_round()

    def steps(self, count: int) -> range:
        return range(min(count, self.intervention.local_steps or count))

    def lanes_of(self, clients: np.ndarray) -> "Lanes":
        """Those of the same clients in every federation."""
        return Lanes(self, (np.arange(self.count)[:, None] * self.clients + clients).ravel())

    @contextmanager
    def sample_clients(self, rate: float, sampler: Sampler | None = None) -> Iterator["Lanes"]:
        """Each aggregator's sample of its clients, which by default is a secret Poisson one."""
        with self._aggregators.sample(rate, sampler) as sample:
            numbers = np.repeat(np.arange(self.count) * self.clients, sample.units.counts) + sample.units.ids
            yield Lanes(self, numbers, sample, expected_count=rate * self.clients)

    def samples_by(self, cycle: Cycle) -> int:
        """How many samples of clients this cycle has given."""
        return self._aggregators.parties[0].ledger.samples_by(cycle, 1 / cycle.separation)

    def pooled(self) -> "Stack":
        """The same federations, each with one client that holds all its records."""
        holdings = [replace(holding, owners=np.zeros_like(holding.owners)) for holding in self._holdings]
        curators = Stack(self.records, holdings, [self.sizes.sum()], self._plans, self.intervention)
        curators.parties, curators.progress = self.parties, self.progress
        return curators

    def planned(self, name: str) -> list[tuple[Stage, Release]]:
        """A release and its stage, in the plan of each party that adds noise."""
        found = [(s, r) for plan in self._plans for s in plan.stages for r in s.releases if r.name == name]
        if not found:
            raise OutsidePlanError(f"release {name!r} is not in the plan. List it in the method's schedule")
        return found

    def mechanisms(self, lanes: np.ndarray) -> MechanismStack:
        """These clients' own mechanisms, whose units are their records."""
        wanted = self.mechanism_type, self.intervention.records, lanes.tobytes()
        if self._last_mechanisms is None or self._last_mechanisms[0] != wanted:
            parties = [self._client_parties[lane] for lane in lanes.tolist()]
            self._last_mechanisms = wanted, self.mechanism_type(parties, self.intervention.records)
        return self._last_mechanisms[1]

    def plain_batches(self, lanes: np.ndarray, rows: UnitLists, rates: np.ndarray) -> UnitLists:
        """Poisson batches that no ledger hears of, for clients that train without noise."""
        keys, draws = self._batch_keys[lanes], self._batches_drawn[lanes]
        self._batches_drawn[lanes] += 1
        return poisson_sample(rows, rates, keys, draws, self.intervention.records)

    def plain_coins(self, lanes: np.ndarray, rows: UnitLists) -> np.ndarray:
        """A fresh secret word for each of these rows, which depends on no other row."""
        keys = splitmix64(self._batch_keys[lanes], self._batches_drawn[lanes])
        self._batches_drawn[lanes] += 1
        return splitmix64(np.repeat(keys, rows.counts), rows.ids)

    def fixed_coins(self, lanes: np.ndarray, ids: np.ndarray) -> np.ndarray:
        """A secret uniform number for each of `ids` [lanes, records], which stays the same for the whole run."""
        return (splitmix64(~self._batch_keys[lanes, None], ids) >> np.uint64(11)) * 2.0**-53

    @cached_property
    def _batch_keys(self) -> np.ndarray:
        keys = np.array([holding.streams.secret_word("batches") for holding in self._holdings], dtype=np.uint64)
        return splitmix64(keys[:, None], np.arange(self.clients)).ravel()

    @cached_property
    def _client_parties(self) -> list[Party]:
        return self._enrol(self.clients, self.rows.split())

    @cached_property
    def _aggregators(self) -> MechanismStack:
        present = np.setdiff1d(np.arange(self.clients), self.intervention.absent)
        return self.mechanism_type(self._enrol(1, [present] * self.count), self.intervention.clients)

    def _enrol(self, per_federation: int, units: list[np.ndarray]) -> list[Party]:
        plans = self._plans
        if len(plans) != per_federation or any(self.parties):
            raise RuntimeError(f"the method planned for {len(plans)} parties that add noise, not for {per_federation}")
        for index, (holding, parties) in enumerate(zip(self._holdings, self.parties, strict=True)):
            for party, plan in enumerate(plans):
                streams = (holding.mechanism_streams or holding.streams).child("party", party)
                tape = holding.tapes[party] if holding.tapes else None
                parties.append(Party(plan, units[index * per_federation + party], streams, tape))
        return [party for parties in self.parties for party in parties]


@dataclass(frozen=True)
class Lanes:
    """Some of a stack's lanes, by their `numbers`.

    If the aggregators drew them, `sample` is open for releases, and holds `expected_count` clients on average.
    `whole` are the lanes that these are left of.
    """

    stack: Stack
    numbers: np.ndarray
    sample: StackedSample | None = None
    expected_count: float = 0
    whole: "Lanes | None" = None

    @cached_property
    def federations(self) -> np.ndarray:
        return self.numbers // self.stack.clients

    @cached_property
    def clients(self) -> np.ndarray:
        return self.numbers % self.stack.clients

    @cached_property
    def sizes(self) -> np.ndarray:
        """The nominal ones."""
        return self.stack.sizes[self.clients]

    @property
    def turnout(self) -> np.ndarray:
        """How many different clients each federation has among them."""
        return np.bincount(np.unique(self.numbers) // self.stack.clients, minlength=self.stack.count)

    @cached_property
    def rows(self) -> UnitLists:
        return self.stack.rows.select(self.numbers)

    @cached_property
    def mechanisms(self) -> MechanismStack:
        return self.stack.mechanisms(self.numbers)

    def each(self, values: ArrayLike) -> np.ndarray:
        """Each lane's value, from one for every client or one for all."""
        by_client = np.asarray(values)
        if by_client.size == 1:
            return np.full(len(self.numbers), by_client.item())
        return by_client[self.clients]
