"""A stack of federations, which a method drives as if it were one."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from accounting.mechanisms.sampling import UnitLists, poisson_sample, splitmix64
from accounting.mechanisms.stack import MechanismStack, Party
from privfed.engine.channel import SERVER, WORLD, Channel, Kind, Messages
from privfed.engine.cohort import Cohort
from privfed.engine.facts import PublicFacts
from privfed.engine.recipe import Holding, Intervention, Models, Recipe, Records
from privfed.engine.selection import schedule
from privfed.models.networks.architectures import STUDY_MODEL, named_network
from privfed.models.networks.network import Network


class Federation:
    """Client k of federation f is lane f × clients + k. The audit's controls replace `mechanism_type`."""

    mechanism_type = MechanismStack

    def __init__(
        self,
        recipe: Recipe,
        facts: PublicFacts,
        records: Records,
        holdings: Sequence[Holding],
        channel: Channel,
        intervention: Intervention,
        parties: list[list[Party]],
    ) -> None:
        self.recipe = recipe
        self.facts = facts
        self.network = recipe.network
        self._records = records
        self.channel = channel
        self.intervention = intervention
        self.count = len(holdings)
        self.round = 0
        self._holdings = holdings
        self._parties = parties
        self._public_generators: dict[str, np.random.Generator] = {}
        self._rows = UnitLists(
            np.concatenate([holding.rows[np.argsort(holding.owners, kind="stable")] for holding in holdings]),
            np.concatenate([np.bincount(holding.owners, minlength=facts.clients) for holding in holdings]),
        )
        self._batches_drawn = np.zeros(len(self._rows.counts), dtype=np.int64)

    @property
    def records(self) -> Records:
        """The whole data set, of all splits."""
        self.note_read("federation.records")
        return self._records

    @records.setter
    def records(self, records: Records) -> None:
        self._records = records

    @property
    def rows(self) -> UnitLists:
        """The ids of each lane's records."""
        self.note_read("federation.rows")
        return self._rows

    @rows.setter
    def rows(self, rows: UnitLists) -> None:
        self._rows = rows

    def note_read(self, way: str) -> None:
        """Tell an audit that raw records are being read."""
        if self.intervention.on_read is not None:
            self.intervention.on_read(way)

    def initial_weights(self) -> Tensor:
        return self.network.initial_weights.repeat(self.count, 1)

    def client_state(self, initial: Tensor) -> Tensor:
        """A value that every client keeps, starting as a public one. Index it with `cohort.lanes`."""
        return initial.repeat_interleave(self.facts.clients, dim=0)

    def everyone(self) -> Cohort:
        """All clients, for work that releases nothing at client level."""
        return Cohort(self, np.arange(self.count * self.facts.clients))

    def rounds(self, count: int, participation: float = 1.0) -> Iterator[Cohort]:
        """Each round's clients. At client level they are a secret Poisson sample, and the round must release."""
        clients = self.facts.clients
        first_lanes = np.arange(self.count) * clients
        public_turns = schedule(clients, participation, self.recipe.streams.public("selection"))
        for _ in self.round_numbers(count):
            if self.facts.level == "client":
                with self.sample_clients(participation) as cohort:
                    yield cohort
            else:
                chosen = np.union1d(next(public_turns), np.array(self.intervention.clients, dtype=np.int64))
                yield Cohort(self, (first_lanes[:, None] + chosen).ravel())

    @contextmanager
    def sample_clients(self, rate: float) -> Iterator[Cohort]:
        """A secret Poisson sample, for releases outside the rounds. Client level only."""
        with self._aggregators.sample(rate) as sample:
            lanes = np.repeat(np.arange(self.count) * self.facts.clients, sample.units.counts) + sample.units.ids
            yield Cohort(self, lanes, sample, expected_size=rate * self.facts.clients)

    def public_generator(self, purpose: str) -> np.random.Generator:
        """Randomness that every party and every federation of the stack shares. It is never for noise or sampling."""
        if purpose not in self._public_generators:
            self._public_generators[purpose] = self.recipe.streams.public(purpose)
        return self._public_generators[purpose]

    def round_generator(self, purpose: str) -> np.random.Generator:
        """Public too, and made afresh from the round's number, so that what earlier rounds drew can't shift it."""
        return self.recipe.streams.child("round", self.round).public(purpose)

    def public_records(self, most: int | None = None) -> Records:
        """A fixed random part of the public split."""
        return Records(*self.inputs(self._public_rows[:most]))

    def network_named(self, name: str) -> Network:
        """A built-in model for the same data, or for "model" the study's own."""
        if name == STUDY_MODEL:
            return self.network
        return named_network(name, self.facts.input_shape, self.facts.classes, self.recipe.streams)

    def noise_multipliers(self, name: str) -> np.ndarray:
        """That of a planned release after calibration, for each party that adds noise."""
        plans = self.recipe.plans
        return np.array([r.noise_multiplier for p in plans for s in p.stages for r in s.releases if r.name == name])

    def round_numbers(self, count: int) -> Iterator[int]:
        """Rounds in which no clients are sampled."""
        for _ in range(min(count, self.intervention.rounds or count)):
            for holding in self._holdings:
                for tape in holding.tapes:
                    tape.round = self.round
            yield self.round
            self.round += 1

    def steps(self, count: int) -> range:
        """The steps of an inner loop, which an audit or attack may cut short."""
        return range(min(count, self.intervention.local_steps or count))

    def pooled(self) -> "Federation":
        """Send every record to a curator, and return the federation whose only client is that curator."""
        for lane, rows in enumerate(self.rows.split()):
            federation, client = np.divmod([lane], self.facts.clients)
            for name, values in (("features", self.records.x), ("labels", self.records.y)):
                self.channel.send(
                    Messages(name, Kind.RECORDS, 0, federation, client, np.array([SERVER]), values[rows][None])
                )
        holdings = [replace(holding, owners=np.zeros_like(holding.owners)) for holding in self._holdings]
        facts = replace(self.facts, sizes=(sum(self.facts.sizes),))
        return Federation(self.recipe, facts, self.records, holdings, self.channel, self.intervention, self._parties)

    def publish(self, models: Models) -> None:
        per_federation = self.facts.clients if models.personal else 1
        federations, clients = np.divmod(np.arange(self.count * per_federation), per_federation)
        senders = clients if models.personal else np.full_like(clients, SERVER)
        world = np.full_like(clients, WORLD)
        self.channel.send(Messages("model", Kind.WEIGHTS, self.round, federations, senders, world, models.weights))

    def mechanisms(self, lanes: np.ndarray) -> MechanismStack:
        """The record-level mechanisms of these clients."""
        if self.facts.level != "record":
            raise RuntimeError(f"clients have no mechanism at privacy level {self.facts.level!r}")
        return self.mechanism_type([self._client_parties[lane] for lane in lanes], self.intervention.records)

    def plain_batches(self, lanes: np.ndarray, rows: UnitLists, rates: np.ndarray) -> UnitLists:
        """Poisson batches that no ledger hears of, for clients that train without noise."""
        batches = poisson_sample(
            rows, rates, self._batch_keys[lanes], self._batches_drawn[lanes], self.intervention.records
        )
        self._batches_drawn[lanes] += 1
        return batches

    def plain_coins(self, lanes: np.ndarray, rows: UnitLists) -> np.ndarray:
        """A fresh secret word for each of these rows, which depends on no other row."""
        keys = splitmix64(self._batch_keys[lanes], self._batches_drawn[lanes])
        self._batches_drawn[lanes] += 1
        return splitmix64(np.repeat(keys, rows.counts), rows.ids)

    def fixed_coins(self, lanes: np.ndarray, ids: np.ndarray) -> np.ndarray:
        return (splitmix64(~self._batch_keys[lanes, None], ids) >> np.uint64(11)) * 2.0**-53

    def inputs(self, rows: np.ndarray) -> tuple[Tensor, Tensor]:
        self.note_read("federation.inputs")
        index = torch.from_numpy(rows).flatten()
        x, y = self._records.x.index_select(0, index), self._records.y.index_select(0, index)
        return x.view(*rows.shape, *x.shape[1:]), y.view(rows.shape)

    @cached_property
    def _public_rows(self) -> np.ndarray:
        return self.recipe.streams.public("public records").permutation(self.records.public)

    @cached_property
    def _batch_keys(self) -> np.ndarray:
        keys = np.array([holding.streams.secret_word("batches") for holding in self._holdings], dtype=np.uint64)
        return splitmix64(keys[:, None], np.arange(self.facts.clients)).ravel()

    @cached_property
    def _client_parties(self) -> list[Party]:
        return self._enrol(self.facts.clients, self.rows.split())

    @cached_property
    def _aggregators(self) -> MechanismStack:
        present = np.setdiff1d(np.arange(self.facts.clients), self.intervention.absent)
        return self.mechanism_type(self._enrol(1, [present] * self.count), self.intervention.clients)

    def _enrol(self, per_federation: int, units: list[np.ndarray]) -> list[Party]:
        plans = self.recipe.plans
        if len(plans) != per_federation or any(self._parties):
            raise RuntimeError(f"the method planned for {len(plans)} parties that add noise, not for {per_federation}")
        for index, (holding, parties) in enumerate(zip(self._holdings, self._parties, strict=True)):
            for party, plan in enumerate(plans):
                streams = (holding.mechanism_streams or holding.streams).child("party", party)
                tape = holding.tapes[party] if holding.tapes else None
                parties.append(Party(plan, units[index * per_federation + party], streams, tape))
        return [party for parties in self._parties for party in parties]
