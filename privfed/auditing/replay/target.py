"""The run that is audited: its method, its real rows, and the names that findings use."""

from collections.abc import Mapping
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import torch

from accounting.streams import Streams
from privfed.auditing.replay.fresh import fresh_imports
from privfed.auditing.replay.rows import Rows
from privfed.data.dataset import Dataset
from privfed.engine.channel import PEERS, SERVER, WORLD, ObserverName
from privfed.engine.holdings import Records
from privfed.engine.recipe import Recipe
from privfed.experiment.cells import PlannedCell, records_of
from privfed.user_code import is_reference

_FEWEST_SPARE_ROWS = 1200
_MOST_SPARE_ROWS = 5000


@dataclass(frozen=True)
class Target:
    """The cell that is audited, with its data.

    `asked` is a view to compare although the guarantee may not cover it. With `holds_entropy`, the system's entropy is
    replaced by a seeded stream while the method runs.
    """

    cell: PlannedCell
    dataset: Dataset
    asked: ObserverName | None = None
    holds_entropy: bool = False

    @property
    def is_client_level(self) -> bool:
        return self.cell.facts.level == "client"

    @property
    def clients(self) -> int:
        return self.cell.facts.clients

    @cached_property
    def rows(self) -> Rows:
        private = self.dataset.splits.private
        return Rows.of(private, self.cell.partition.owners, private, self.dataset.strata[private])

    @cached_property
    def label_values(self) -> np.ndarray:
        """The target that each label stands for: its class, or for a regression the farthest target of its stratum."""
        dataset = self.dataset
        if dataset.classes:
            return np.arange(len(dataset.classes))
        known = np.r_[dataset.splits.public, dataset.splits.private]
        by_stratum = (dataset.y[known][dataset.strata[known] == own] for own in range(dataset.strata.max() + 1))
        return np.array([max(values, key=abs, default=0) for values in by_stratum], dataset.y.dtype)

    @cached_property
    def spare_ids(self) -> np.ndarray:
        """For rows that the real data lacks. Every run has room for them, so that its size gives nothing away."""
        count = min(_MOST_SPARE_ROWS, max(_FEWEST_SPARE_ROWS, 4 * max(self.cell.facts.sizes)))
        return len(self.dataset.y) + np.arange(max(count, self.clients))

    def records(self, rows: Rows) -> Records:
        """A copy of the data set in which `rows` are all that is left of the private split."""
        real = records_of(self.dataset)
        x = torch.cat([real.x, real.x.new_zeros(len(self.spare_ids), *real.x.shape[1:])])
        y = torch.cat([real.y, real.y.new_zeros(len(self.spare_ids))])
        x[self.rows.ids], y[self.rows.ids] = 0, 0
        is_donors = self.dataset.strata[rows.donors] == rows.labels
        targets = np.where(is_donors, self.dataset.y[rows.donors], self.label_values[rows.labels])
        x[rows.ids], y[rows.ids] = rows.features(real.x), torch.from_numpy(targets)
        return Records(x, y, real.public)

    def streams(self, *run: str | int) -> Streams:
        return self.cell.secrets("audit", *run)

    def fresh_code(self) -> AbstractContextManager[None]:
        """A block in which `recipe` imports the user's files again."""
        return fresh_imports() if is_reference(self.cell.method) or self.cell.own_models else nullcontext()

    def recipe(self, settings: Mapping[str, float] | None = None) -> Recipe:
        """With a new instance of the method, and of its model."""
        return replace(self.cell, given={**self.cell.given, **(settings or {})}).recipe()

    def client_name(self, client: int) -> str:
        return {SERVER: "the server", WORLD: "the public", PEERS: "its peers"}.get(
            client
        ) or f"client {self.cell.partition.names[client]}"

    def party_name(self, party: int) -> str:
        if self.is_client_level:
            return "the aggregator"
        return self.client_name(party) if len(self.cell.plans) == self.clients else "the curator"
