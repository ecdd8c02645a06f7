"""Inverting the class vectors of the first rounds, while a client's model is still the public initial one."""

import copy
from dataclasses import replace
from functools import partial

import numpy as np
import torch
from torch import Tensor, func, nn

from accounting.streams import Streams
from attacks.inversion import match_by_cosine
from attacks.inversion.surrogate import guide_relus
from privfed.data.dataset import Dataset
from privfed.devices import offloaded
from privfed.engine.channel import Kind, Messages, Observer
from privfed.engine.recipe import Holding, Intervention, Recipe
from privfed.engine.simulation import run_stack
from privfed.experiment.cells import PlannedCell, build_network, records_of
from privfed.methods.base import WarmUp, Weights
from privfed.models.networks.architectures import STUDY_MODEL
from privfed.models.networks.generic import with_features
from privfed.models.networks.network import Outputs
from privfed.threats.membership.transcript.reader import by_class
from privfed.threats.reconstruction.inversion import Inversions
from privfed.threats.reconstruction.reconstructions import Judge, class_means
from reports.results import Attack

_VICTIMS, _MOST_ROUNDS, _STEPS, _STEP_SIZE = 8, 3, 400, 0.1


def invert_warm_up(cell: PlannedCell, dataset: Dataset, show_records: bool) -> Inversions:
    if (warm_up := cell.algorithm().warm_up()) is None:
        return Inversions([], [])
    recipe = replace(cell, given={**cell.settings, **warm_up.settings}).recipe()
    order = Streams.from_seed(0).public("batch victims").permutation(dataset.splits.private)
    rows, rounds = np.resize(order, (_VICTIMS, len(warm_up.roles))), min(warm_up.rounds, _MOST_ROUNDS)
    received, sent = map(
        torch.stack, zip(*(_exchange(cell, recipe, dataset, own, rounds) for own in rows), strict=True)
    )
    name = cell.model if warm_up.architecture == STUDY_MODEL else warm_up.architecture
    module, labels = build_network(name, dataset.input_shape, cell.facts.classes, cell.seed).module, dataset.y[rows]
    start = torch.from_numpy(class_means(dataset, labels.ravel())).unflatten(0, labels.shape)
    bounds = list(map(torch.from_numpy, dataset.encoding.bounds))
    found = offloaded(_match, warm_up, module, received, sent, torch.from_numpy(labels), start, bounds)
    attacks = [
        Attack(
            name=f"warm-up-{role}",
            observer="server",
            family="extraction",
            covered=cell.covers("server"),
            note=f"{rounds} round(s) of a client with {len(warm_up.roles)} records, with their true labels",
            **Judge(dataset, rows[:, place], show_records).batches(found[:, place, None].numpy()),
        )
        for place, role in enumerate(warm_up.roles)
    ]
    return Inversions(attacks, [])


def _exchange(
    cell: PlannedCell, recipe: Recipe, dataset: Dataset, rows: np.ndarray, rounds: int
) -> tuple[Tensor, Tensor]:
    """What client 0 receives and sends when it holds these rows, each [rounds, classes, width]."""
    received: list[Tensor] = []
    sent: list[Tensor] = []

    def hear(messages: Messages) -> None:
        received.extend(messages.payload[messages.receivers == 0])
        for payload in messages.payload[messages.senders == 0]:
            if found := by_class(payload.nan_to_num(0, 0, 0), messages.is_keyed, cell.facts.classes):
                sent.append(torch.zeros_like(received[-1]).index_add_(0, found[1], found[0]))

    holding = Holding(rows, np.zeros_like(rows), cell.secrets("warm-up", *rows.tolist()))
    listener = Observer("server", kinds=(Kind.CLASS_VECTORS,)), hear
    run_stack(recipe, records_of(dataset), [holding], [listener], Intervention(tuple(rows.tolist()), (0,), rounds))
    return torch.stack(received), torch.stack(sent)


def _match(
    warm_up: WarmUp, module: nn.Module, received: Tensor, sent: Tensor, y: Tensor, start: Tensor, bounds: list[Tensor]
) -> Tensor:
    weights = {name: parameter.detach() for name, parameter in module.named_parameters() if parameter.requires_grad}
    module = copy.deepcopy(module).eval().requires_grad_(False)
    guide_relus(module)

    def forward(own: Weights, x: Tensor) -> Outputs:
        return with_features(module, partial(func.functional_call, module, own, (x,)))

    all_rounds = func.vmap(func.vmap(partial(warm_up.message, forward, weights), (0, None, None)))

    def simulate(x: Tensor) -> Tensor:
        return all_rounds(received, x, y).flatten(1)

    return match_by_cosine(simulate, sent.flatten(1), start, (bounds[0], bounds[1]), _STEPS, 0, _STEP_SIZE).inputs
