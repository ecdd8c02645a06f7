"""A malicious server's attack, which sends a model that copies records into its update."""

from dataclasses import dataclass, replace

import torch

from attacks import inversion
from privfed.data.dataset import Dataset
from privfed.engine.recipe import Recipe
from privfed.experiment.cells import PlannedCell, records_of
from privfed.models.networks.architectures import network_for
from privfed.threats.games.victims import VictimsBatch
from privfed.threats.guesses import GuessedRecords
from privfed.threats.reconstruction.first_update import OnFirstUpdate

_RECORDS, _BINS, _MOST_PUBLIC = 16, 128, 10_000


@dataclass(frozen=True)
class _WithImprintModel(VictimsBatch):
    sends_own_model = True

    def recipe(self, cell: PlannedCell, dataset: Dataset) -> Recipe:
        public, task = records_of(dataset).x[dataset.splits.public[:_MOST_PUBLIC]], cell.facts.task
        network = network_for(inversion.imprint_model(public, task.output_size, _BINS), task)
        return replace(super().recipe(cell, dataset), network=network)


class _ImprintThroughSum(OnFirstUpdate):
    """Records from the sum of four clients' updates, which is all that secure aggregation would show."""

    name, game = "imprint-sum", _WithImprintModel(_RECORDS, clients=4)

    def finish(self) -> GuessedRecords:
        view, clients = self.view, min(self.game.clients, self.view.facts.clients)
        weights, biases, *_ = view.network.split(self.update().delta)
        found = torch.stack([inversion.read_imprint(*own, view.records) for own in zip(weights, biases, strict=True)])
        note = f"a malicious server's model, {_BINS} bins, {view.records} records in {clients} client(s)"
        return GuessedRecords(found.view(len(found), view.records, *view.facts.input_shape), note=note)


class Imprint(_ImprintThroughSum):
    """Records from a first layer whose units sort them into bins (Fowl et al., 2022)."""

    name, game, by_default, companions = "imprint", _WithImprintModel(_RECORDS), False, (_ImprintThroughSum,)
