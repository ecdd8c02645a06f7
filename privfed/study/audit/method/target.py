"""The run that is audited, and the tapes that record and replay it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from accounting.tape import Entry, Tape
from attacks.audit.probe.subject import borrowed_globals, seed_globals
from privfed.data.dataset import Dataset
from privfed.engine.channel import PEERS, SERVER, WORLD, Subscription
from privfed.engine.recipe import Holding, Probe, Recipe, Records
from privfed.engine.simulation import Outcome, run_stack
from privfed.study.cells import PlannedCell, records_of

_STORED_VALUES = 2**25
_NOTHING = torch.zeros(())
Inspect = Callable[[int, int, Entry], None]


class AuditTape(Tape):
    """Shows each release to `inspect` (party, position, entry), and stores its output alone.

    Once its share of memory is full, the method gets public noise in place of each output, in the recorded run and
    in its replays alike. A sound method is private whatever the outputs are.
    """

    def __init__(self, party: int, room: int, inspect: Inspect | None, contributions: bool) -> None:
        super().__init__(contributions=contributions)
        self._party, self._room, self._inspect = party, room, inspect

    @property
    def is_full(self) -> bool:
        return self._room < 0

    def enter(self, entry: Entry) -> Tensor:
        self._room -= entry.output.numel()
        output = super().enter(entry)
        if not self.is_full:
            return output
        generator = torch.Generator().manual_seed(len(self.entries) * 100_003 + self._party)
        return entry.clip * torch.randn(output.shape, generator=generator).to(output.dtype)

    def keep(self, entry: Entry) -> None:
        if self._inspect is not None:
            self._inspect(self._party, len(self.entries), entry)
        output = _NOTHING.expand(entry.output.shape) if self.is_full else entry.output
        super().keep(replace(entry, contributions=None, before_noise=_NOTHING, output=output))


@dataclass(frozen=True)
class Target:
    cell: PlannedCell
    dataset: Dataset

    @cached_property
    def recipe(self) -> Recipe:
        return self.cell.recipe()

    @property
    def records(self) -> Records:
        return records_of(self.dataset)

    @property
    def is_client_level(self) -> bool:
        return self.cell.facts.level == "client"

    def holding(self, *run: str | int) -> Holding:
        return Holding(self.dataset.splits.private, self.cell.partition.owners, self.cell.secrets("audit", *run))

    def few_rows(self, each: int) -> tuple[np.ndarray, np.ndarray]:
        """Each client's first rows, and their owners."""
        owners = self.cell.partition.owners
        order = np.argsort(owners, kind="stable")
        chosen = order[np.arange(len(order)) - np.searchsorted(owners[order], owners[order]) < each]
        return self.dataset.splits.private[chosen], owners[chosen]

    def tapes(
        self, inspect: Inspect | None = None, following: Sequence[Tape] = (), contributions: bool = False
    ) -> tuple[AuditTape, ...]:
        parties = len(self.cell.plans)
        tapes = tuple(AuditTape(party, _STORED_VALUES // parties, inspect, contributions) for party in range(parties))
        for tape, recorded in zip(tapes, following, strict=False):
            tape.following(recorded)
        return tapes

    def run(
        self,
        holdings: Sequence[Holding],
        probe: Probe,
        records: Records | None = None,
        subscriptions: Sequence[Subscription] = (),
        recipe: Recipe | None = None,
    ) -> Outcome:
        """The global generators are public here: what a method draws from them is no DP noise."""
        probe = replace(probe, global_seed=probe.global_seed or 0)
        with borrowed_globals():
            seed_globals(probe.global_seed or 0)
            outcomes = run_stack(recipe or self.recipe, records or self.records, holdings, subscriptions, probe)
        for tape in holdings[0].tapes:
            tape.check_finished()
        return outcomes[0]

    def client_name(self, client: int) -> str:
        return {SERVER: "the server", WORLD: "the public", PEERS: "its peers"}.get(
            client
        ) or f"client {self.cell.partition.names[client]}"

    def party_name(self, party: int) -> str:
        if self.is_client_level:
            return "the aggregator"
        return self.client_name(party) if len(self.cell.plans) == self.cell.facts.clients else "the curator"


def round_number(entry: Entry) -> int:
    """Findings count rounds from 1. What comes before the first round belongs to it."""
    return (entry.round or 0) + 1
