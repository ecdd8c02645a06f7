"""Training a cell on all the private records, and scoring what comes out."""

import time
from dataclasses import dataclass

import numpy as np

from privfed.data.dataset import Dataset
from privfed.data.partitions import entanglement
from privfed.engine.recipe import Holding
from privfed.engine.simulation import Outcome, run_stack
from privfed.errors import DivergedError
from privfed.experiment.cells import PlannedCell, records_of
from privfed.experiment.shared_records import SharedRecords
from reports.results import Synthetic


@dataclass(frozen=True)
class Utility:
    accuracy: float
    balanced_accuracy: float
    client_accuracy: np.ndarray
    classes_held: np.ndarray
    personal_models: bool
    bytes_sent: int
    seconds: float
    inter_client_accuracy: float | None
    synthetic: Synthetic | None
    entanglement: float


def measure_utility(cell: PlannedCell, dataset: Dataset, show_records: bool = False, run: str = "utility") -> Utility:
    recipe, records, test = cell.recipe(), records_of(dataset), dataset.splits.test
    holding = Holding(dataset.splits.private, cell.partition.owners, cell.secrets(run))
    shared, started = SharedRecords(cell), time.perf_counter()
    (outcome,) = run_stack(recipe, records, [holding], shared.subscriptions)
    seconds = time.perf_counter() - started
    _check_noise_was_added(cell, outcome)
    x, correct = records.x[test], np.empty((len(outcome.weights), len(test)), dtype=bool)
    for model, row in enumerate(correct):
        logits = outcome.predict(model, x)
        if not logits.isfinite().all():
            raise DivergedError
        row[:] = (logits.argmax(1) == records.y[test]).numpy()

    labels, classes = dataset.y[test], len(dataset.classes)
    tested = np.flatnonzero(np.bincount(labels, minlength=classes))
    recall = np.stack([correct[:, labels == label].mean(1) for label in tested], axis=1)
    held = np.zeros((cell.facts.clients, classes))
    np.add.at(held, (cell.partition.owners, dataset.y[dataset.splits.private]), 1)
    by_client = _by_class_mix(held[:, tested], recall, correct.mean(1))
    inter_client = None
    if dataset.clients is not None:
        by_client, inter_client = _on_clients_test_rows(by_client, correct, cell, dataset)
    return Utility(
        float(correct.mean()),
        float(recall.mean()),
        by_client,
        (held > 0).sum(1),
        outcome.personal,
        outcome.bytes_sent,
        seconds,
        inter_client,
        shared.shown(dataset, show_records),
        entanglement(cell.partition, dataset.y[dataset.splits.private]),
    )


def _check_noise_was_added(cell: PlannedCell, outcome: Outcome) -> None:
    if any(plan.events for plan in cell.plans) and not any(ledger.events for ledger in outcome.ledgers):
        raise RuntimeError("the method planned noisy releases and made none, so its ε would mean nothing")


def _by_class_mix(held: np.ndarray, recall: np.ndarray, overall: np.ndarray) -> np.ndarray:
    """Accuracy on the test set weighted to each client's classes. Splitting the test set would leave too few rows."""
    totals = held.sum(1)
    return np.where(totals > 0, (held * recall).sum(1) / np.maximum(totals, 1), overall)


def _on_clients_test_rows(
    fallback: np.ndarray, correct: np.ndarray, cell: PlannedCell, dataset: Dataset
) -> tuple[np.ndarray, float | None]:
    """Each client's accuracy on its own test rows, and the mean of its model's accuracy on each other client's."""
    assert dataset.clients is not None
    owners, names = dataset.clients.codes[dataset.splits.test], dataset.clients.names
    code_of = {name: code for code, name in enumerate(names)}
    codes = [code_of[name] for name in cell.partition.names]
    known = owners >= 0  # a test file need not name clients
    sizes = np.bincount(owners[known], minlength=len(names))[codes]
    scores = np.array([np.bincount(owners[known], model[known], len(names))[codes] for model in correct]) / np.maximum(
        sizes, 1
    )
    own, tested = scores.diagonal() if len(scores) > 1 else scores[0], sizes > 0
    inter_client = float(np.mean((scores.sum(1) - own) / (tested.sum() - tested))) if tested.sum() > 1 else None
    return np.where(tested, own, fallback), inter_client
