"""Training a cell on all the private records, and scoring what comes out."""

import time
from dataclasses import dataclass

import numpy as np

from privfed.data.dataset import Dataset
from privfed.engine.recipe import Holding
from privfed.engine.simulation import Outcome, predict, run_stack
from privfed.study.cells import PlannedCell, records_of


class DivergedError(RuntimeError):
    """Training gave weights or outputs that are not finite."""

    def __init__(self) -> None:
        super().__init__("training diverged. Lower learning_rate in the study file's [settings]")


@dataclass(frozen=True)
class Utility:
    accuracy: float
    balanced_accuracy: float
    client_accuracy: np.ndarray
    classes_held: np.ndarray
    personal_models: bool
    bytes_sent: int
    seconds: float


def measure_utility(cell: PlannedCell, dataset: Dataset) -> Utility:
    recipe, records, test = cell.recipe(), records_of(dataset), dataset.splits.test
    holding = Holding(dataset.splits.private, cell.partition.owners, cell.secrets("utility"))
    started = time.perf_counter()
    (outcome,) = run_stack(recipe, records, [holding])
    seconds = time.perf_counter() - started
    _check_noise_was_added(cell, outcome)
    x, correct = records.x[test], np.empty((len(outcome.weights), len(test)), dtype=bool)
    for row, weights in zip(correct, outcome.weights, strict=True):
        logits = predict(recipe.network, weights, x)
        if not logits.isfinite().all():
            raise DivergedError
        row[:] = (logits.argmax(1) == records.y[test]).numpy()

    labels, classes = dataset.y[test], len(dataset.classes)
    tested = np.flatnonzero(np.bincount(labels, minlength=classes))
    recall = np.stack([correct[:, labels == label].mean(1) for label in tested], axis=1)
    held = np.zeros((cell.facts.clients, classes))
    np.add.at(held, (cell.partition.owners, dataset.y[dataset.splits.private]), 1)
    by_client = _by_class_mix(held[:, tested], recall, correct.mean(1))
    if dataset.clients is not None:
        _use_own_test_rows(by_client, correct, cell, dataset)
    return Utility(
        float(correct.mean()),
        float(recall.mean()),
        by_client,
        (held > 0).sum(1),
        outcome.personal,
        outcome.bytes_sent,
        seconds,
    )


def _check_noise_was_added(cell: PlannedCell, outcome: Outcome) -> None:
    if any(plan.events for plan in cell.plans) and not any(ledger.events for ledger in outcome.ledgers):
        raise RuntimeError("the method planned noisy releases and made none, so its ε would mean nothing")


def _by_class_mix(held: np.ndarray, recall: np.ndarray, overall: np.ndarray) -> np.ndarray:
    """Accuracy on the test set weighted to each client's classes. Splitting the test set would leave too few rows."""
    totals = held.sum(1)
    return np.where(totals > 0, (held * recall).sum(1) / np.maximum(totals, 1), overall)


def _use_own_test_rows(by_client: np.ndarray, correct: np.ndarray, cell: PlannedCell, dataset: Dataset) -> None:
    assert dataset.clients is not None
    owners = dataset.clients.codes[dataset.splits.test]
    codes = {name: code for code, name in enumerate(dataset.clients.names)}
    for client, name in enumerate(cell.partition.names):
        if (own := owners == codes[name]).any():
            by_client[client] = correct[client if len(correct) > 1 else 0, own].mean()
