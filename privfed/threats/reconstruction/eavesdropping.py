"""What the first round's messages give away as they are: records, and which classes each client holds."""

from collections.abc import Iterator
from itertools import groupby

import numpy as np
import torch
from torch import Tensor

from attacks.membership.metrics import auc
from privfed.data.dataset import Dataset
from privfed.engine.channel import Kind, Messages, Observer
from privfed.engine.recipe import Holding, Intervention, Recipe
from privfed.engine.simulation import predict, run_stack
from privfed.experiment.cells import PlannedCell, records_of
from privfed.models.networks.network import Network
from privfed.threats.membership.transcript.reader import by_class
from privfed.threats.reconstruction.inversion import Inversions
from privfed.threats.reconstruction.reconstructions import Judge
from reports.results import Attack

_SEARCHED, _SAMPLING_STEPS, _ROUNDS, _MOST_PUBLIC = 32, 25, 2, 1000


def eavesdrop(cell: PlannedCell, dataset: Dataset, show_records: bool) -> Inversions:
    recipe = cell.recipe()
    first: dict[tuple[str, int], Messages] = {}

    def keep(messages: Messages) -> None:
        """Each client's first message of each name, or its last logits, since untrained ones say nothing."""
        for row in np.flatnonzero(messages.senders >= 0).tolist():
            key = messages.name, int(messages.senders[row])
            if key not in first or (messages.kind == Kind.LOGITS and messages.round > first[key].round):
                first[key] = messages.copy_of(np.array([row]))

    holding = Holding(dataset.splits.private, cell.partition.owners, cell.secrets("eavesdropped"))
    run_stack(recipe, records_of(dataset), [holding], [(Observer("server"), keep)], Intervention(rounds=_ROUNDS))
    heard = [first[key] for key in sorted(first)]
    attacks: list[Attack] = []
    if "nearest-record" in cell.attacks:
        attacks += _nearest_records(cell, recipe, dataset, heard, show_records)
    if "classes" in cell.attacks:
        attacks += _classes(cell, recipe, dataset, heard)
    return Inversions(attacks, [])


def _nearest_records(
    cell: PlannedCell, recipe: Recipe, dataset: Dataset, heard: list[Messages], show_records: bool
) -> Iterator[Attack]:
    """Each shared or generated record is scored against the nearest record of the client that it came from."""
    x = records_of(dataset).x
    pairs: list[tuple[int, Tensor]] = []
    for messages in heard:
        sent, own = (
            _as_records(recipe, dataset, messages),
            dataset.splits.private[cell.partition.owners == messages.senders[0]],
        )
        if sent is not None and len(sent):
            sent = sent[:: -(-len(sent) // _SEARCHED)].nan_to_num(0, 0, 0)
            pairs += zip(own[torch.cdist(sent.flatten(1), x[own].flatten(1)).argmin(1).numpy()], sent, strict=True)
        if len(pairs) >= _SEARCHED:
            break
    if pairs:
        rows, found = zip(*pairs, strict=True)
        scores = Judge(dataset, np.array(rows), show_records).batches(torch.stack(found)[:, None].numpy())
        yield Attack(
            name="nearest-record", observer="server", family="extraction", covered=cell.covers("server"), **scores
        )


def _as_records(recipe: Recipe, dataset: Dataset, messages: Messages) -> Tensor | None:
    payload = messages.payload[0]
    if messages.kind in (Kind.SYNTHETIC_SET, Kind.RECORDS) and payload.shape[1:] == dataset.input_shape:
        return payload
    model = recipe.algorithm.prompt_model(records_of(dataset)) if messages.kind == Kind.EMBEDDINGS else None
    if model is None or payload.dim() != 2 or payload.shape[1] < len(model.start):
        return None
    noise = torch.randn(len(payload), model.latent_size, generator=torch.Generator().manual_seed(0))
    return model.sample(payload[:, : len(model.start)], noise, _SAMPLING_STEPS)


def _classes(cell: PlannedCell, recipe: Recipe, dataset: Dataset, heard: list[Messages]) -> Iterator[Attack]:
    """One result for each name of message. The guess without messages is the public split's mix of classes."""
    counts = np.zeros((cell.facts.clients, cell.facts.classes))
    np.add.at(counts, (cell.partition.owners, dataset.y[dataset.splits.private]), 1)
    public = np.bincount(dataset.y[dataset.splits.public], minlength=cell.facts.classes) / len(dataset.splits.public)
    known = records_of(dataset).x[dataset.splits.public[:_MOST_PUBLIC]]
    for name, group in groupby(heard, key=lambda messages: messages.name):
        found = {int(m.senders[0]): own for m in group if (own := _class_evidence(cell, recipe, known, m)) is not None}
        if found:
            evidence = torch.stack(list(found.values())).double().nan_to_num(0, 0, 0).numpy()
            true = counts[list(found)] / counts[list(found)].sum(1, keepdims=True)
            shares = (evidence.clip(min=0) + 1e-12) / (evidence.clip(min=0) + 1e-12).sum(1, keepdims=True)
            yield Attack(
                name=f"classes from {name}",
                observer="server",
                family="classes",
                covered=cell.covers("server"),
                presence_auc=None if true.all() else auc(evidence.ravel(), true.ravel() > 0),
                share_error=float(np.abs(shares - true).sum(1).mean() / 2),
                share_error_of_guess=float(np.abs(public - true).sum(1).mean() / 2),
            )


def _class_evidence(cell: PlannedCell, recipe: Recipe, public: Tensor, messages: Messages) -> Tensor | None:
    """For each class, a number that grows with its share of the sender's records."""
    payload, facts = messages.payload[0], recipe.algorithm.facts
    if messages.kind == Kind.UPDATE and payload.shape == (recipe.network.size,):
        return _evidence_in_update(cell, recipe.network, public, payload)
    if payload.dim() == 1 and messages.kind in (Kind.STATISTICS, Kind.RECORDS):
        if not payload.is_floating_point():
            return torch.bincount(payload.long().clamp(0, facts.classes - 1), minlength=facts.classes)
        return payload if "count" in messages.name and len(payload) == facts.classes else None
    if messages.kind == Kind.LOGITS and payload.shape[1:] == (facts.classes,):
        return payload.softmax(1).mean(0)
    if messages.kind in (Kind.CLASS_VECTORS, Kind.EMBEDDINGS) and (
        found := by_class(payload, messages.is_keyed, facts.classes)
    ):
        rows, labels = found
        sizes = rows[:, -1] if messages.kind == Kind.EMBEDDINGS else rows.norm(dim=1)
        return torch.zeros(facts.classes).index_add_(0, labels, sizes)
    return None


def _evidence_in_update(cell: PlannedCell, network: Network, public: Tensor, update: Tensor) -> Tensor | None:
    bias = network.split(update)[-1]
    if bias.shape != (cell.facts.classes,):
        return None
    if len(bias) > 2:
        # An absent class's bias only falls, and about as far as any other absent one's.
        return bias - bias.min()
    # With two classes neither need be absent. A step moves a bias by the class's share minus its mean prediction.
    steps = cell.settings.get("local_steps", 1)
    path = (network.initial_weights + update * step / steps for step in range(steps))
    predicted = torch.stack([predict(network, weights, public).softmax(1).mean(0) for weights in path]).mean(0)
    return predicted + bias / (cell.settings.get("learning_rate", 1.0) * steps)
