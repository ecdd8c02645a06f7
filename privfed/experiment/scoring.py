"""A run's trained models on the test rows: in all, for each group and for each client."""

from collections.abc import Iterable
from functools import cached_property

import numpy as np
import torch

from accounting.streams import Streams
from privfed.data.dataset import Dataset
from privfed.data.splits import first_rows
from privfed.engine.simulation import Outcome
from privfed.errors import DivergedError
from privfed.experiment.cells import PlannedCell
from privfed.models.checks import explain_nan
from privfed.tasks import Estimate, Task
from privfed.tasks.recalibration import Recalibration
from reports.results import Folds, GroupUtility

LEAST_ROWS = 5
_MOST_PUBLIC_ROWS = 5000
MOST_MODELS = 8
_FEWEST_FOLDS, _MOST_FOLDS, _LEAST_PERSONS_A_FOLD = 8, 20, 10
_ALL = slice(None)

Rows = np.ndarray | slice
Score = tuple[float, float]
"""A metric and its standard error."""


def recalibration_of(outcome: Outcome, model: int, task: Task, dataset: Dataset) -> Recalibration:
    """One model's, fitted on the public split."""
    public = dataset.splits.public
    rows = public[:: -(-len(public) // _MOST_PUBLIC_ROWS)]
    return task.recalibration(_outputs(outcome, model, dataset.x[rows]).astype(np.float64), dataset.y[rows])


class Scoring:
    """The scores of a run's models. With personal models, a figure for all is the mean over them.

    Metrics of probabilities take a fit for each model, so their mean is over at most 8, evenly spaced.
    """

    def __init__(self, cell: PlannedCell, dataset: Dataset, outcome: Outcome) -> None:
        self._cell, self._dataset, self._outcome, self._task = cell, dataset, outcome, cell.facts.task
        test = dataset.splits.test
        x, self._y = dataset.x[test], dataset.y[test]
        self._outputs = [_outputs(outcome, model, x) for model in range(len(outcome.weights))]
        self._persons = first_rows(None if dataset.persons is None else dataset.persons[test], len(test))
        self._recalibrations: dict[int, Recalibration] = {}

    def overall(self, metric: str, rows: Rows = _ALL) -> Score | None:
        """The metric on these test rows, or None where they can't show it."""
        return self._score(self._of_models(metric, rows), rows)

    def folds(self) -> Folds | None:
        """The headline metric's error by fold of the test rows, or None if they are too few to hide each person."""
        persons, places = np.unique(self._persons, return_inverse=True)
        count = min(_MOST_FOLDS, len(persons) // _LEAST_PERSONS_A_FOLD)
        if count < _FEWEST_FOLDS or not (found := [e for e in self._of_models(self._cell.metric, _ALL) if e]):
            return None
        mean, folds = Estimate.average(found), Streams.from_seed(0).public("folds").permutation(len(persons)) % count
        errors = np.bincount(folds[places], mean.influence)
        return Folds(errors=[float(f"{error:.4g}") for error in errors], least_error=mean.least_error)

    def by_group(self) -> list[GroupUtility]:
        """The headline metric for each value of each group column. A value that very few rows have is not named."""
        found = []
        for column in self._dataset.groups:
            for code in np.flatnonzero(np.bincount(column.codes[column.codes >= 0]) >= LEAST_ROWS):
                rows = np.flatnonzero(column.codes[self._dataset.splits.test] == code)
                group = GroupUtility(column=column.name, name=column.names[code], test_rows=len(rows))
                if len(rows) >= LEAST_ROWS and (score := self.overall(self._cell.metric, rows)):
                    group.score, group.score_error = score
                found.append(group)
        return found

    def by_client(self, metric: str) -> list[Score | None]:
        """Each client's model on its own test rows.

        Without enough of those it is on all test rows, which for accuracy are weighted to its mix of classes.
        """
        if len(self._outputs) == 1 and metric != "accuracy" and not any(map(len, self._own_rows)):
            return [self.overall(metric)] * self._cell.facts.clients
        return [self._of_client(metric, client) for client in range(self._cell.facts.clients)]

    def inter_client_accuracy(self) -> float | None:
        """The mean of each client's model's accuracy on each other client's test rows."""
        tested = np.array([len(rows) > 0 for rows in self._own_rows])
        if tested.sum() < 2:
            return None
        table = np.array([[hits[rows].sum() / max(1, len(rows)) for rows in self._own_rows] for hits in self._hits])
        own = table.diagonal() if len(table) > 1 else table[0]
        return float(np.mean((table.sum(1) - own) / (tested.sum() - tested)))

    @cached_property
    def held(self) -> np.ndarray:
        """How many private rows of each stratum each client has, [clients, strata]."""
        return rows_held(self._cell, self._dataset)

    def _of_models(self, metric: str, rows: Rows) -> Iterable[Estimate | None]:
        count = len(self._outputs)
        used = min(count, MOST_MODELS) if metric in self._task.recalibrated_metrics else count
        return (self._estimate(metric, model * count // used, rows) for model in range(used))

    def _of_client(self, metric: str, client: int) -> Score | None:
        model, own = client % len(self._outputs), self._own_rows[client]
        has_enough = len(own) >= (1 if metric == "accuracy" else LEAST_ROWS)
        if has_enough and (score := self._score([self._estimate(metric, model, own)], own)):
            return score
        if metric == "accuracy" and (mix := self.held[client, self._y] / np.bincount(self._y)[self._y]).any():
            shares, hits = mix / mix.sum(), self._hits[model]
            value = float(shares @ hits)
            return self._score([Estimate(value, shares * (hits - value))], _ALL)
        return self._score([self._estimate(metric, model, _ALL)], _ALL)

    def _estimate(self, metric: str, model: int, rows: Rows) -> Estimate | None:
        outputs = self._outputs[model][rows].astype(np.float64)
        if metric in self._task.recalibrated_metrics:
            if model not in self._recalibrations:
                self._recalibrations[model] = recalibration_of(self._outcome, model, self._task, self._dataset)
            outputs = self._recalibrations[model](outputs)
        return self._task.estimate(metric, outputs, self._y[rows])

    def _score(self, estimates: Iterable[Estimate | None], rows: Rows) -> Score | None:
        if not (found := [estimate for estimate in estimates if estimate is not None]):
            return None
        mean = Estimate.average(found)
        return mean.value, mean.standard_error(self._persons[rows])

    @cached_property
    def _hits(self) -> list[np.ndarray]:
        return [outputs.argmax(1) == self._y for outputs in self._outputs]

    @cached_property
    def _own_rows(self) -> list[np.ndarray]:
        return own_test_rows(self._cell, self._dataset)


def rows_held(cell: PlannedCell, dataset: Dataset) -> np.ndarray:
    """How many private rows of each stratum each client has, [clients, strata]."""
    counts = np.zeros((cell.facts.clients, dataset.strata.max() + 1))
    np.add.at(counts, (cell.partition.owners, dataset.strata[dataset.splits.private]), 1)
    return counts


def own_test_rows(cell: PlannedCell, dataset: Dataset) -> list[np.ndarray]:
    """Each client's places among the test rows. A test file need not name clients."""
    clients, names = dataset.clients, cell.partition.names
    if clients is None:
        return [np.empty(0, np.int64)] * len(names)
    owners, code_of = clients.codes[dataset.splits.test], {name: k for k, name in enumerate(clients.names)}
    return [np.flatnonzero(owners == code_of[name]) for name in names]


def _outputs(outcome: Outcome, model: int, x: np.ndarray) -> np.ndarray:
    outputs = outcome.predict(model, torch.from_numpy(x)).numpy()
    if not np.isfinite(outputs).all():
        explain_nan(outcome.networks[model % len(outcome.networks)], outcome.weights[model], torch.from_numpy(x))
        raise DivergedError
    return outputs
