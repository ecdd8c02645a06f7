"""Choosing each cell's settings on a validation split. No test row is read, and no ε covers the scores."""

import logging
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from itertools import zip_longest

import numpy as np

from accounting import Plan
from accounting.pricing.accountant import headline_epsilon
from accounting.streams import Streams
from privfed.data.dataset import Dataset
from privfed.data.splits import Splits, for_validation
from privfed.errors import DivergedError, InputError
from privfed.execution.jobs import Execute, Job
from privfed.execution.pending import Pending, complete
from privfed.execution.store import Store
from privfed.experiment.cells import Key, PlannedCell
from privfed.experiment.experiment import MOST_CELLS
from privfed.experiment.planning import headline_of, plan_cells, replanned
from privfed.experiment.settings import check_tables
from privfed.experiment.utility import measure_utility
from privfed.methods.registry import find_method
from privfed.study.duration import WEIGHT_OF_A_TRAINING, Waiting
from privfed.study.grid import Candidate, candidates_for, in_plain_values
from privfed.study.study import Study
from privfed.user_code import short_name
from reports.metrics import METRICS
from reports.results import Trial, Tuning

_LOG = logging.getLogger("privfed")


class Tuner:
    """The search of a study's grid, which picks each cell's settings on a validation split.

    Making one plans every trial, so that a bad candidate is refused before any training.
    """

    def __init__(self, study: Study, dataset: Dataset, planned: Sequence[PlannedCell]) -> None:
        check_tables(study.grid, {short_name(name): find_method(name) for name in study.methods}, "grid")
        self._study, self._measure = study, study.tune_for or headline_of(study, dataset)[0]
        if study.tune_for and not dataset.classes:
            raise InputError(f"tune_for: a regression has no {study.tune_for}. Remove it, and set metric if you wish")
        self._splits = for_validation(
            dataset.splits,
            dataset.strata,
            dataset.persons,
            study.validation_share,
            Streams.from_seed(study.split_seed).public("validation"),
        )
        # The same numbers of clients as in the real run, although there are fewer rows.
        counts = {cell.facts.level: cell.facts.clients for cell in planned if not cell.is_reference}
        cells = plan_cells(
            study.model_copy(update={"repeats": 1}), replace(dataset, splits=self._splits), study.references, counts
        )
        cells = [cell for cell in cells if not (cell.ablation or cell.unsupported)]
        grids = [(cell, grid) for cell, grid in zip(cells, candidates_for(study, cells), strict=True) if len(grid) > 1]
        if sum(len(grid) for _, grid in grids) > MOST_CELLS:
            raise InputError(f"grid: it has more than the limit of {MOST_CELLS:,} trials. Lower tuning_budget")
        self._trials = [(candidate, _with_values(study, cell, candidate)) for cell, grid in grids for candidate in grid]
        self._numbers = [number for _, grid in grids for number in range(len(grid))]

    def run(
        self,
        store: Store,
        execute: Execute,
        progress: Callable[[float], None],
        announce: Callable[[str, Waiting], None] = lambda *_: None,
    ) -> dict[Key, Tuning]:
        _LOG.info(f"Tuning: {len(self._trials)} trials on a validation split.")
        needed = [self._pending(cell, n, store) for (_, cell), n in zip(self._trials, self._numbers, strict=True)]
        pairs = zip(self._trials, needed, strict=True)
        announce("Tuning", [(cell, own.jobs[0]) for (_, cell), own in pairs if own.result is None])
        complete(needed, store, execute, lambda share: progress(min(share, 0.999)))
        found: dict[Key, list[Trial]] = {}
        cells: dict[Key, list[PlannedCell]] = {}
        for (candidate, cell), pending in zip(self._trials, needed, strict=True):
            trial = (
                pending.result
                if isinstance(pending.result, Trial)
                else Trial(reason=getattr(pending.result, "reason", None))
            )
            found.setdefault(cell.key, []).append(trial.model_copy(update={"settings": candidate}))
            cells.setdefault(cell.key, []).append(cell)
        return {key: self._choice(trials, cells[key]) for key, trials in found.items()}

    def _pending(self, cell: PlannedCell, number: int, store: Store) -> Pending:
        # Trials with the same noise would not compose: their difference would have none.
        study, run = self._study, f"trial {number}" if cell.plans else "trial"
        name = store.name(
            "trial",
            replace(cell, attacks=(), attacks_aggregate=False),
            study.validation_share,
            study.split_seed,
            self._measure,
            run,
        )
        weight = WEIGHT_OF_A_TRAINING * find_method(cell.method).cost
        job = Job(partial(_try, cell, self._splits, self._measure, run), weight)
        return Pending(name, [job], store.load(name, Trial))

    def _choice(self, trials: list[Trial], cells: list[PlannedCell]) -> Tuning:
        sign = 1 if METRICS.get(self._measure, METRICS["accuracy"]).higher_is_better else -1
        best = int(np.argmax([-np.inf if trial.score is None else sign * trial.score for trial in trials]))
        rows = len(self._splits.test)
        return Tuning(measure=self._measure, validation_rows=rows, trials=trials, chosen=best, epsilon=_composed(cells))


def with_choice(study: Study, cell: PlannedCell, tuning: Tuning | None) -> PlannedCell:
    """The cell with the settings that its tuning chose, or unchanged if it was not tuned."""
    return cell if tuning is None else _with_values(study, cell, tuning.trials[tuning.chosen].settings)


def _composed(trials: Sequence[PlannedCell]) -> float | None:
    """The ε of all a cell's trials at the party where it is largest. They have the same clients, with the same rows."""
    parties = set(zip_longest(*(trial.plans for trial in trials), fillvalue=Plan()))
    spent = ([event for plan in plans for event in plan.events] for plans in parties)
    return max((headline_epsilon(events, trials[0].facts.delta) for events in spent), default=None)


def _with_values(study: Study, cell: PlannedCell, candidate: Candidate) -> PlannedCell:
    return replanned(study, cell, in_plain_values(candidate, cell.settings))


def _try(cell: PlannedCell, splits: Splits, measure: str, run: str, dataset: Dataset) -> Trial:
    try:
        utility = measure_utility(cell, replace(dataset, splits=splits), run=run)
    except DivergedError:
        return Trial(reason="training diverged")
    if measure == "own_accuracy":
        return Trial(score=float(utility.client_accuracy.mean()))
    if measure not in utility.scores:
        return Trial(reason=f"the validation rows can't show {METRICS[measure].label}")
    return Trial(score=utility.scores[measure][0])
