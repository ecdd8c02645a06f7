"""Reconstructing several records from one update: a batch, several local steps, or a malicious server's imprint."""

from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from accounting.streams import Streams
from attacks import inversion
from privfed.data.dataset import Dataset
from privfed.devices import offloaded
from privfed.engine.channel import Kind, Messages, Observer
from privfed.engine.recipe import Holding, Intervention, Recipe
from privfed.engine.simulation import predict, run_stack
from privfed.experiment.cells import PlannedCell, records_of
from privfed.models.networks.architectures import network_for
from privfed.threats.reconstruction.inversion import Inversions
from privfed.threats.reconstruction.reconstructions import Judge
from reports.results import Attack

_BATCH, _STEPS, _IMPRINTED, _BINS, _SUMMED_CLIENTS = 8, 4, 16, 128, 4
_TRIALS, _IMPRINT_TRIALS, _RESTARTS, _DENSE_STEPS, _OTHER_STEPS, _MOST_PUBLIC = 2, 8, 2, 1000, 2000, 10_000


def run_batch_inversions(cell: PlannedCell, dataset: Dataset, show_records: bool) -> Inversions:
    recipe, attacks = cell.recipe(), []
    order = Streams.from_seed(0).public("batch victims").permutation(dataset.splits.private)

    def add(name: str, rows: np.ndarray, found: Tensor, note: str) -> None:
        scores = Judge(dataset, rows.ravel(), show_records).batches(found.numpy())
        attacks.append(
            Attack(
                name=name, observer="server", family="extraction", covered=cell.covers("server"), note=note, **scores
            )
        )

    for name, size, steps in (("batch", _BATCH, 1), ("multi-step", _STEPS, _STEPS)):
        rows = np.resize(order, (_TRIALS, size))
        if name in cell.attacks and (updates := _updates(cell, recipe, dataset, rows, steps)) is not None:
            given = "from recovered labels" if steps == 1 else f"in each of {steps} steps, with their true labels"
            add(name, rows, _match(cell, recipe, dataset, updates, rows, steps), f"{size} records, {given}")
    if "imprint" in cell.attacks:
        public = records_of(dataset).x[dataset.splits.public[:_MOST_PUBLIC]]
        network, rows = (
            network_for(inversion.imprint_model(public, cell.facts.classes, _BINS)),
            np.resize(order, (_IMPRINT_TRIALS, _IMPRINTED)),
        )
        for name, clients in (("imprint", 1), ("imprint-sum", min(_SUMMED_CLIENTS, cell.facts.clients))):
            if (updates := _updates(cell, replace(recipe, network=network), dataset, rows, 1, clients)) is not None:
                weights, biases, *_ = network.split(updates)
                found = torch.stack(
                    [inversion.read_imprint(w, b, _IMPRINTED) for w, b in zip(weights, biases, strict=True)]
                )
                note = f"a malicious server's model, {_BINS} bins, {_IMPRINTED} records in {clients} client(s)"
                add(name, rows, found.view(*rows.shape, *dataset.input_shape), note)
    return Inversions(attacks, [] if attacks else ["It sends no update that a batch attack could invert."])


def _updates(
    cell: PlannedCell, recipe: Recipe, dataset: Dataset, rows: np.ndarray, steps: int, clients: int = 1
) -> Tensor | None:
    """For each trial, the sum of the victims' first updates, which the method itself makes from all of their rows."""
    if "local_steps" in cell.settings:
        algorithm = (
            replace(cell, given={**cell.given, "local_steps": steps, "learning_rate": cell.settings["learning_rate"]})
            .recipe()
            .algorithm
        )
        recipe = replace(recipe, algorithm=algorithm)
    sums = []
    for trial, own in enumerate(rows):
        heard: list[Messages] = []
        holding = Holding(own, np.arange(len(own)) % clients, cell.secrets("batch", trial, steps, clients))
        intervention = Intervention(tuple(own.tolist()), tuple(range(clients)), rounds=1, local_steps=steps)
        run_stack(
            recipe,
            records_of(dataset),
            [holding],
            [(Observer("server", kinds=(Kind.UPDATE,)), heard.append)],
            intervention,
        )
        if not heard or heard[0].payload.shape[1:] != (recipe.network.size,):
            return None
        sums.append(heard[0].payload[torch.from_numpy(heard[0].senders < clients)].sum(0).nan_to_num(0))
    return torch.stack(sums)


def _match(
    cell: PlannedCell, recipe: Recipe, dataset: Dataset, updates: Tensor, rows: np.ndarray, steps: int
) -> Tensor:
    """All trials and restarts run as one batch. Each trial keeps the restart that matches best."""
    network, records, rate = recipe.network, records_of(dataset), cell.settings.get("learning_rate", 1.0)
    gradients, labels = network.unflatten(-updates / rate), records.y[torch.from_numpy(rows)]
    last = next(reversed(gradients.values()))
    if steps == 1 and last.shape[1] == cell.facts.classes:
        public = (
            predict(network, network.initial_weights, records.x[dataset.splits.public[:_MOST_PUBLIC]])
            .softmax(1)
            .mean(0)
        )
        has_true_scale = cell.facts.level != "record" and last.dim() == 2
        labels = torch.stack(
            [
                inversion.recover_labels(
                    g.flatten(1) if g.dim() > 1 else g, rows.shape[1], public if has_true_scale else None
                )
                for g in last
            ]
        )
    start = (
        Streams.from_seed(cell.seed)
        .public("inversion")
        .standard_normal((len(rows) * _RESTARTS, rows.shape[1], *dataset.input_shape), dtype=np.float32)
    )
    low, high = dataset.encoding.bounds
    options: dict[str, Any] = {
        "local_steps": steps,
        "local_rate": rate,
        "total_variation": 1e-4 * cell.facts.has_images,
    }
    found = offloaded(
        inversion.invert_by_cosine,
        network.module,
        {name: gradient.repeat_interleave(_RESTARTS, 0) for name, gradient in gradients.items()},
        labels.repeat_interleave(_RESTARTS, 0),
        torch.from_numpy(start),
        (torch.from_numpy(low), torch.from_numpy(high)),
        _DENSE_STEPS if network.is_linear_chain else _OTHER_STEPS,
        **options,
    )
    return found.inputs[found.matching_loss.view(-1, _RESTARTS).argmin(1) + _RESTARTS * torch.arange(len(rows))]
