"""Inverting the class vectors of the first rounds, while a client's model is still the public initial one."""

import copy
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor, func, nn

from attacks.inversion import match_by_cosine
from attacks.inversion.surrogate import guide_relus
from privfed.data.dataset import Dataset
from privfed.devices import offloaded
from privfed.engine.holdings import Intervention
from privfed.engine.messages import ByClass
from privfed.engine.recipe import Recipe
from privfed.experiment.cells import PlannedCell
from privfed.methods.base import WarmUp, Weights
from privfed.models.networks.architectures import STUDY_MODEL, named_network, pooled_network
from privfed.models.networks.features import with_features
from privfed.models.networks.network import Outputs
from privfed.threats.attack import Attack, Findings, Heard, Match
from privfed.threats.games.victims import Victims, VictimsBatch
from privfed.threats.guesses import GuessedRecords
from privfed.threats.scoring.reconstructions import Judge, class_means

_MOST_ROUNDS, _STEPS, _STEP_SIZE = 3, 400, 0.1


@dataclass(frozen=True)
class _InWarmUp(VictimsBatch):
    """The victim holds one record for each role of the method's `warm_up`, and each role is scored apart."""

    warm_up: Any = None

    def play(self, match: Match, dataset: Dataset, part: None) -> Findings:
        if (warm_up := match.cell.algorithm().warm_up()) is None:
            return Findings(reasons={(WarmUpInversion.name, "server"): "The method has no warm-up to replay."})
        return VictimsBatch.play(replace(self, records=len(warm_up.roles), warm_up=warm_up), match, dataset, part)

    def recipe(self, cell: PlannedCell, dataset: Dataset) -> Recipe:
        return replace(cell, given={**cell.settings, **self.warm_up.settings}).recipe()

    def run_name(self, trial: int, rows: list[int], clients: int) -> tuple[str | int, ...]:
        return "warm-up", *rows

    def cut(self, match: Match) -> Intervention:
        return Intervention(rounds=min(self.warm_up.rounds, _MOST_ROUNDS))

    def scored(self, name: str, guess: Any, match: Match, dataset: Dataset, rows: np.ndarray) -> Iterator[dict]:
        judge = Judge(dataset, match.show_records, self.gives_labels)
        for place, role in enumerate(self.warm_up.roles):
            scores = judge.batches(guess.x[:, place, None].numpy(), rows[:, place, None])
            yield {"name": f"{name}-{role}", "family": "extraction", **scores}


class WarmUpInversion(Attack):
    """A victim's records, by matching the class vectors that it sends in warm-up, from the public class means."""

    name, game, reads, by_default = "warm-up", _InWarmUp(gives_labels=True), (ByClass,), False
    view: Victims

    def start(self) -> None:
        self._heard: list[Heard] = []

    def observe(self, heard: Heard) -> None:
        self._heard.append(heard)

    def finish(self) -> GuessedRecords:
        view, warm_up, y = self.view, self.view.method.warm_up(), self.view.labels
        assert warm_up is not None
        assert y is not None
        network, rounds = view.network, min(warm_up.rounds, _MOST_ROUNDS)
        if warm_up.architecture != STUDY_MODEL:
            network = named_network(warm_up.architecture, view.facts.input_shape, view.facts.task, view.streams)
        if warm_up.feature_width is not None:
            network = pooled_network(network, warm_up.feature_width, view.facts.input_shape, view.streams)
        told = [heard for heard in view.told if isinstance(heard.payload, ByClass)]
        received, sent = self._by_class(told, rounds), self._by_class(self._heard, rounds)
        means = class_means(view.public.x.numpy(), view.public.y.numpy(), y.flatten().numpy())
        start = torch.from_numpy(means).unflatten(0, y.shape)
        found = offloaded(_match, warm_up, network.module, received, sent, y, start, view.bounds)
        note = f"{rounds} round(s) of a client with {view.records} records, with their true labels"
        return GuessedRecords(found, note=note)

    def _by_class(self, messages: list[Heard], rounds: int) -> Tensor:
        """[trials, rounds, classes, width]."""
        classes = self.view.facts.classes
        table = torch.zeros(self.view.federations, rounds, classes, messages[0].payload.vectors.shape[2])
        for heard in (heard for heard in messages if heard.round < rounds):
            for trial, _, sent in heard.rows():
                table[trial, heard.round].index_add_(0, sent.classes(classes)[0], sent.vectors[0])
        return table


def _match(
    warm_up: WarmUp,
    module: nn.Module,
    received: Tensor,
    sent: Tensor,
    y: Tensor,
    start: Tensor,
    bounds: tuple[Tensor, Tensor],
) -> Tensor:
    weights = {name: parameter.detach() for name, parameter in module.named_parameters() if parameter.requires_grad}
    module = copy.deepcopy(module).eval().requires_grad_(False)
    guide_relus(module)

    def forward(own: Weights, x: Tensor) -> Outputs:
        return with_features(module, partial(func.functional_call, module, own, (x,)))

    all_rounds = func.vmap(func.vmap(partial(warm_up.message, forward, weights), (0, None, None)))

    def simulate(x: Tensor) -> Tensor:
        return all_rounds(received, x, y).flatten(1)

    return match_by_cosine(simulate, sent.flatten(1), start, bounds, _STEPS, 0, _STEP_SIZE).inputs
