"""Training a cell on all the private records, and scoring what comes out."""

import time
from dataclasses import dataclass

import numpy as np

from privfed.data.dataset import Dataset
from privfed.data.partitions import entanglement
from privfed.engine.holdings import Holding
from privfed.engine.simulation import Outcome, run_stack
from privfed.errors import DivergedError
from privfed.experiment.cells import PlannedCell, records_of
from privfed.experiment.shared_records import SharedRecords
from reports.results import Synthetic


@dataclass(frozen=True)
class Utility:
    """What a cell's trained models achieve on the test rows. `metrics` are the task's, as means over the models."""

    metrics: dict[str, float]
    client_accuracy: np.ndarray
    classes_held: np.ndarray
    personal_models: bool
    bytes_sent: int
    seconds: float
    inter_client_accuracy: float | None
    synthetic: Synthetic | None
    entanglement: float
    from_clients: list[tuple[str, str]]  # each message's name, and its payload's

    @property
    def accuracy(self) -> float:
        return self.metrics["accuracy"]

    @property
    def balanced_accuracy(self) -> float:
        return self.metrics["balanced_accuracy"]


def measure_utility(cell: PlannedCell, dataset: Dataset, show_records: bool = False, run: str = "utility") -> Utility:
    """Train the cell once. `run` names its secret streams."""
    recipe, records, test = cell.recipe(), records_of(dataset), dataset.splits.test
    holding = Holding(dataset.splits.private, cell.partition.owners, cell.secrets(run))
    shared, started = SharedRecords(cell), time.perf_counter()
    (outcome,) = run_stack(recipe, records, [holding], shared.subscriptions)
    seconds = time.perf_counter() - started
    _check_noise_was_added(cell, outcome)
    task, x, y = cell.facts.task, records.x[test], records.y[test]
    scores, metrics = np.empty((len(outcome.weights), len(test))), []
    for model, row in enumerate(scores):
        outputs = outcome.predict(model, x)
        if not outputs.isfinite().all():
            raise DivergedError
        row[:] = task.record_scores(outputs, y)
        metrics.append(task.metrics(outputs, y))

    strata = task.strata(dataset.y)
    tested, private = np.unique(strata[test]), strata[dataset.splits.private]
    by_stratum = np.stack([scores[:, strata[test] == stratum].mean(1) for stratum in tested], axis=1)
    held = np.zeros((cell.facts.clients, strata.max() + 1))
    np.add.at(held, (cell.partition.owners, private), 1)
    by_client = _by_class_mix(held[:, tested], by_stratum, scores.mean(1))
    inter_client = None
    if dataset.clients is not None:
        by_client, inter_client = _on_clients_test_rows(by_client, scores, cell, dataset)
    return Utility(
        {name: float(np.mean([own[name] for own in metrics])) for name in metrics[0]},
        by_client,
        (held > 0).sum(1),
        outcome.personal,
        outcome.bytes_sent,
        seconds,
        inter_client,
        shared.shown(dataset, show_records),
        entanglement(cell.partition, private),
        [(name, kind.__name__) for name, kind in outcome.from_clients],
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
