"""Choosing each cell's settings on a validation split. No test row is read, and no ε covers the choice."""

import logging
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from accounting.streams import Streams
from privfed.data.dataset import Dataset
from privfed.data.splits import Splits, for_validation
from privfed.errors import InputError
from privfed.execution.jobs import Failure, Job, Product
from privfed.execution.store import Store
from privfed.experiment.cells import Key, PlannedCell
from privfed.experiment.planning import plan_cells, replanned
from privfed.experiment.utility import DivergedError, measure_utility
from privfed.methods.registry import find_method
from privfed.study.grid import candidates_for
from privfed.study.pending import Execute, Task, complete
from privfed.study.study import MOST_CELLS, Study
from reports.results import Trial, Tuning

_LOG = logging.getLogger("privfed")


class Tuner:
    """Making one plans every trial, so that a bad candidate is refused before any training."""

    def __init__(self, study: Study, dataset: Dataset, planned: Sequence[PlannedCell]) -> None:
        self._study = study
        self._splits = for_validation(
            dataset.splits,
            dataset.y,
            dataset.persons,
            study.validation_share,
            Streams.from_seed(study.split_seed).public("validation"),
        )
        # The same numbers of clients as in the real run, although there are fewer rows.
        counts = {cell.facts.level: cell.facts.clients for cell in planned if not cell.is_reference}
        cells = plan_cells(
            study.model_copy(update={"repeats": 1}), replace(dataset, splits=self._splits), counts=counts
        )
        cells = [cell for cell in cells if not (cell.control or cell.unsupported)]
        grids = [(cell, grid) for cell, grid in zip(cells, candidates_for(study, cells), strict=True) if len(grid) > 1]
        if sum(len(grid) for _, grid in grids) > MOST_CELLS:
            raise InputError(f"grid: it has more than the limit of {MOST_CELLS:,} trials. Lower tuning_budget")
        self._trials = [(candidate, replanned(study, cell, candidate)) for cell, grid in grids for candidate in grid]

    def run(self, store: Store, execute: Execute, progress: Callable[[float], None]) -> dict[Key, Tuning]:
        _LOG.info(f"Tuning: {len(self._trials)} trials on a validation split.")
        tasks = [self._task(cell, store) for _, cell in self._trials]
        complete(tasks, store, execute, lambda share: progress(min(share, 0.999)))
        found: dict[Key, list[Trial]] = {}
        for (candidate, cell), task in zip(self._trials, tasks, strict=True):
            trial = (
                task.result if isinstance(task.result, Trial) else Trial(reason=getattr(task.result, "reason", None))
            )
            found.setdefault(cell.key, []).append(trial.model_copy(update={"settings": candidate}))
        return {key: self._choice(trials) for key, trials in found.items()}

    def _task(self, cell: PlannedCell, store: Store) -> Task:
        study = self._study
        name = store.name(
            "trial",
            replace(cell, attacks=(), attacks_aggregate=False),
            study.validation_share,
            study.split_seed,
            study.tune_for,
        )
        job = Job(partial(_try, cell, self._splits, study.tune_for), find_method(cell.method).cost)
        return Task(name, [job], _only_trial, store.load(name, Trial))

    def _choice(self, trials: list[Trial]) -> Tuning:
        best = int(np.argmax([-1 if trial.score is None else trial.score for trial in trials]))
        return Tuning(measure=self._study.tune_for, validation_rows=len(self._splits.test), trials=trials, chosen=best)


def with_choice(study: Study, cell: PlannedCell, tuning: Tuning | None) -> PlannedCell:
    return cell if tuning is None else replanned(study, cell, tuning.trials[tuning.chosen].settings)


def _try(cell: PlannedCell, splits: Splits, measure: str, dataset: Dataset) -> Trial:
    try:
        utility = measure_utility(cell, replace(dataset, splits=splits), run="trial")
    except DivergedError:
        return Trial(reason="training diverged")
    return Trial(
        score=float(utility.client_accuracy.mean()) if measure == "own_accuracy" else getattr(utility, measure)
    )


def _only_trial(products: Sequence[Product]) -> Trial | Failure:
    assert isinstance(products[0], Trial)
    return products[0]
