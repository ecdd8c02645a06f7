"""Inversion attacks on a cell, in an easy case for the attacker: a client with one record takes one step.

The method itself makes the update, with the cell's clipping and noise, and the attack reads it off the channel.
"""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from accounting.streams import Streams
from attacks import inversion
from privfed.data.dataset import Dataset
from privfed.devices import offloaded
from privfed.engine.channel import SERVER, Kind, Messages, Observer, ObserverName
from privfed.engine.recipe import Holding, Intervention, Recipe
from privfed.engine.simulation import run_stack, stack_capacity
from privfed.experiment.cells import PlannedCell, records_of
from privfed.models.networks.network import Network
from privfed.threats.reconstruction.reconstructions import Judge, victims
from reports.results import Attack

_VICTIM_CLIENT = 0
_DENSE_STEPS, _OTHER_STEPS, _TOTAL_VARIATION = 200, 1000, 1e-4


@dataclass(frozen=True)
class Inversions:
    attacks: list[Attack]
    notes: list[str]


def run_inversions(cell: PlannedCell, dataset: Dataset, show_records: bool) -> Inversions:
    recipe, rows = cell.recipe(), victims(dataset)
    judge, network = Judge(dataset, rows, show_records), recipe.network
    views = _observed_updates(cell, recipe, dataset, rows)
    if not views:
        return Inversions([], ["It sends no update, so gradient inversion does not apply. That is no sign of privacy."])
    attacks, notes = [], []
    has_linear_input = _starts_with_linear_layer(network, dataset.input_shape)
    if "analytic" in cell.attacks and not has_linear_input:
        notes.append("Analytic inversion needs a linear first layer, so it was not run.")
    for observer, updates in views.items():
        gradients = network.unflatten(-updates.nan_to_num(0))
        tensors = list(gradients.values())
        seen: dict[str, Any] = {"observer": observer, "covered": cell.covers(observer)}
        output_layer = next((t for t in reversed(tensors) if t.shape[1] == cell.facts.classes), None)
        if output_layer is None:
            return Inversions([], ["The model's output layer is not trained, so inversion was not run."])
        labels = torch.cat([inversion.recover_labels(gradient.reshape(len(gradient), -1)) for gradient in output_layer])
        if "labels" in cell.attacks:
            attacks.append(Attack(name="labels", family="labels", **seen, **judge.labels(labels.numpy())))
        if "analytic" in cell.attacks and has_linear_input:
            inputs = inversion.invert_linear_layer(tensors[0], tensors[1]).view(-1, *dataset.input_shape)
            attacks.append(Attack(name="analytic", family="reconstruction", **seen, **judge.inputs(inputs.numpy())))
        if "cosine" in cell.attacks:
            try:
                found = _match_gradients(cell, dataset, network, gradients, labels)
            except RuntimeError as error:
                notes.append(f"Cosine inversion could not differentiate this model twice: {str(error)[:200]}")
                continue
            note = "the objective turned NaN, and the best finite iterate was kept" if found.met_nan.any() else None
            scores = judge.inputs(found.inputs[:, 0].numpy())
            attacks.append(Attack(name="cosine", family="reconstruction", note=note, **seen, **scores))
    return Inversions(attacks, list(dict.fromkeys(notes)))


def _observed_updates(
    cell: PlannedCell, recipe: Recipe, dataset: Dataset, rows: np.ndarray
) -> dict[ObserverName, Tensor]:
    """The victim's first update, [victims, size]; and for a participant, the change in the weights that it receives.

    The second is the view that a client-level guarantee covers. It is also run without DP, as that attack's control.
    """
    seen: dict[ObserverName, list[Tensor]] = {"server": [], "participant": []}
    intervention = Intervention(
        tuple(rows.tolist()), (_VICTIM_CLIENT,), rounds=2 if cell.attacks_aggregate else 1, local_steps=1
    )
    shape, size = (recipe.network.size,), stack_capacity(recipe)
    for first in range(0, len(rows), size):
        owner = np.array([_VICTIM_CLIENT])
        holdings = [Holding(row[None], owner, cell.secrets("victim", int(row))) for row in rows[first : first + size]]
        uploads: list[Tensor] = []
        received: list[Tensor] = []

        def on_server(messages: Messages, uploads: list[Tensor] = uploads) -> None:
            if (messages.kind, messages.round, messages.payload.shape[1:]) == (Kind.UPDATE, 0, shape):
                uploads.append(messages.payload[messages.senders == _VICTIM_CLIENT])

        def on_participant(messages: Messages, received: list[Tensor] = received) -> None:
            if (messages.kind, messages.payload.shape[1:]) == (Kind.WEIGHTS, shape):
                received.append(messages.payload[messages.senders == SERVER])

        listeners = [(Observer("server"), on_server), (Observer("participant", _VICTIM_CLIENT), on_participant)]
        run_stack(recipe, records_of(dataset), holdings, listeners, intervention)
        if not uploads and not (cell.attacks_aggregate and received):
            break
        seen["server"] += uploads[:1]
        if len(received) >= 2:
            seen["participant"].append(received[1] - received[0])
    return {name: torch.cat(parts) for name, parts in seen.items() if sum(map(len, parts)) == len(rows)}


def _starts_with_linear_layer(network: Network, input_shape: tuple[int, ...]) -> bool:
    weight, bias, *_ = [*network.shapes.values(), torch.Size(), torch.Size()]
    return weight[1:] == (math.prod(input_shape),) and bias == weight[:1]


def _match_gradients(
    cell: PlannedCell, dataset: Dataset, network: Network, gradients: dict[str, Tensor], labels: Tensor
) -> inversion.Reconstruction:
    shape = (len(labels), 1, *dataset.input_shape)
    start = Streams.from_seed(cell.seed).public("inversion").standard_normal(shape, dtype=np.float32)
    low, high = dataset.encoding.bounds
    return offloaded(
        inversion.invert_by_cosine,
        network.module,
        gradients,
        labels[:, None],
        torch.from_numpy(start),
        (torch.from_numpy(low), torch.from_numpy(high)),
        steps=_DENSE_STEPS if network.is_linear_chain else _OTHER_STEPS,
        total_variation=_TOTAL_VARIATION if len(dataset.input_shape) == 3 and min(dataset.input_shape[1:]) > 1 else 0.0,
    )
