"""Training a cell on all the private records, and scoring what comes out."""

import time
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from privfed.data.dataset import Dataset
from privfed.data.partitions import entanglement
from privfed.engine.channel import Subscription
from privfed.engine.holdings import Holding
from privfed.engine.progress import Watcher
from privfed.engine.simulation import Outcome, run_stack
from privfed.experiment.cells import PlannedCell, records_of
from privfed.experiment.curves import Tracker
from privfed.experiment.glances import Figures
from privfed.experiment.scoring import Score, Scoring
from privfed.experiment.shared_records import SharedRecords
from reports.results import CurvePoint, Folds, GroupUtility, Synthetic


@dataclass(frozen=True)
class Utility:
    """What a cell's trained models achieve on the test rows.

    Attributes:
        scores: Each of the task's metrics that the test rows can show.
        groups: The headline metric for each group.
        client_scores: The same for each client.
        client_accuracy: Each client's accuracy. It is empty for a task without classes, as `classes_held` is.
        from_clients: The name of each message that a client sent, and of its payload.
        curve: The run by round, if that was asked for. `curve_note` says what a reader should know of it.
    """

    scores: dict[str, Score]
    groups: list[GroupUtility]
    client_scores: list[Score | None]
    client_accuracy: np.ndarray
    classes_held: np.ndarray
    inter_client_accuracy: float | None
    personal_models: bool
    bytes_sent: int
    seconds: float
    synthetic: Synthetic | None
    entanglement: float
    from_clients: list[tuple[str, str]]
    curve: list[CurvePoint]
    curve_note: str | None
    folds: Folds | None

    @property
    def accuracy(self) -> float:
        return self.scores["accuracy"][0]


def train_cell(
    cell: PlannedCell,
    dataset: Dataset,
    holding: Holding,
    heard: Sequence[Subscription] = (),
    watcher: Watcher | None = None,
) -> Outcome:
    """One federation's run, which must have made the releases that its ε stands for."""
    (outcome,) = run_stack(cell.recipe(), records_of(dataset), [holding], heard, watcher=watcher)
    if any(plan.events for plan in cell.plans) and not any(ledger.events for ledger in outcome.ledgers):
        raise RuntimeError("the method planned noisy releases and made none, so its ε would mean nothing")
    return outcome


def measure_utility(
    cell: PlannedCell, dataset: Dataset, show_records: bool = False, run: str = "utility", by_round: bool = False
) -> Utility:
    """Train the cell once. `run` names its secret streams. With `by_round` it is scored on the way too."""
    holding = Holding(dataset.splits.private, cell.partition.owners, cell.secrets(run))
    shared, tracker, started = SharedRecords(cell), Tracker(cell, dataset), time.perf_counter()
    outcome = train_cell(cell, dataset, holding, shared.subscriptions, tracker if by_round else None)
    seconds, scoring = time.perf_counter() - started - tracker.seconds, Scoring(cell, dataset, outcome)
    accuracies = scoring.by_client("accuracy") if dataset.classes else []
    scores = {metric: score for metric in cell.facts.task.metrics if (score := scoring.overall(metric))}
    client_accuracy = np.array([score[0] for score in accuracies if score])
    own = float(client_accuracy.mean()) if outcome.personal and len(client_accuracy) else None
    final = Figures(scores[cell.metric][0] if cell.metric in scores else None, own)
    curve, curve_note = tracker.curve(outcome, final) if by_round else ([], None)
    return Utility(
        scores=scores,
        groups=scoring.by_group(),
        client_scores=accuracies if cell.metric == "accuracy" else scoring.by_client(cell.metric),
        client_accuracy=client_accuracy,
        classes_held=(scoring.held > 0).sum(1) if dataset.classes else np.empty(0),
        inter_client_accuracy=scoring.inter_client_accuracy() if dataset.classes else None,
        personal_models=outcome.personal,
        bytes_sent=outcome.bytes_sent,
        seconds=seconds,
        synthetic=shared.shown(dataset, show_records),
        entanglement=entanglement(cell.partition, dataset.strata[dataset.splits.private]),
        from_clients=[(name, kind.__name__) for name, kind in outcome.from_clients],
        folds=scoring.folds(),
        curve=curve,
        curve_note=curve_note,
    )
