"""How long a study will take, from its jobs' weights and a few timed rounds of FedAvg, or part of a step."""

import logging
import math
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from time import perf_counter
from typing import Any

import numpy as np

from privfed.data.dataset import Dataset
from privfed.engine.holdings import Holding, Intervention, Records
from privfed.engine.optimiser import step_counts
from privfed.engine.recipe import Recipe
from privfed.engine.schedule import LocalSGD, cohort_size
from privfed.engine.simulation import run_stack
from privfed.execution.jobs import Failure, Job, Setting, run_job
from privfed.experiment.cells import PlannedCell, records_of
from privfed.experiment.planning import replanned
from privfed.experiment.settings import settings_for
from privfed.methods.registry import find_method
from privfed.models.building import seeded_torch
from privfed.study.study import Study

Waiting = Sequence[tuple[PlannedCell, Job]]
WEIGHT_OF_A_TRAINING = 2
_LEAST_WEIGHT = 80
_LEAST_WEIGHT_TIMES_SIZE = 2e8
_SECONDS_OF_A_TRIAL = 0.15
_SECONDS_OF_A_LONG_ROUND = 1
_LONG_SECONDS = 30
_LOG = logging.getLogger("privfed")


def announce(study: Study, dataset: Dataset, setting: Setting, workers: int, what: str, waiting: Waiting) -> None:
    """Log the time that these jobs will take, if it is long. `what` names them. Few small ones get no trial."""
    weight = sum(job.weight for _, job in waiting)
    size = sum(job.weight * sum(cell.facts.sizes) * cell.facts.parameters for cell, job in waiting)
    if not _LOG.isEnabledFor(logging.INFO) or (weight < _LEAST_WEIGHT and size < _LEAST_WEIGHT_TIMES_SIZE):
        return
    seconds = estimated_seconds(study, dataset, setting, workers, waiting)
    if seconds is not None and seconds >= _LONG_SECONDS:
        _LOG.info(f"{what} will take roughly {_in_words(seconds)} with {workers} worker(s), by a short trial.")


def estimated_seconds(study: Study, dataset: Dataset, setting: Setting, workers: int, waiting: Waiting) -> float | None:
    """None if a trial fails, which the study's own cells will then report."""
    kinds = [(cell.facts.level, cell.facts.clients, *_workload(study, cell).items()) for cell, _ in waiting]
    alike = {kind: cell for kind, (cell, _) in zip(kinds, waiting, strict=True)}
    trials = {key: run_job(partial(_training_seconds, study, cell), dataset, setting) for key, cell in alike.items()}
    if any(isinstance(trial, Failure) for trial in trials.values()):
        return None
    each = [trials[kind] * job.weight / WEIGHT_OF_A_TRAINING for kind, (_, job) in zip(kinds, waiting, strict=True)]
    return max(sum(each) / workers, *each)


def _workload(study: Study, cell: PlannedCell) -> dict[str, Any]:
    """What the study's tables say of how much this cell's method trains, in settings that FedAvg has too."""
    given = settings_for(study.settings, cell.name, find_method(cell.method), cell.facts.level)
    length = "local_steps" if "local_steps" in given else "local_epochs"
    return {key: given[key] for key in ("rounds", "participation", "batch_size", length) if key in given}


def _training_seconds(study: Study, cell: PlannedCell, dataset: Dataset) -> float:
    """The time of FedAvg in this cell's place. A run of one round is timed apart, since it holds the setting up."""
    shared = study.model_copy(update={"settings": {key: own for key, own in study.settings.items() if key != "fedavg"}})
    cell = replanned(shared, replace(cell, method="fedavg", variant="sound", ablation=None), _workload(study, cell))
    recipe, records, rounds = cell.recipe(), records_of(dataset), cell.settings["rounds"]
    is_heavy = recipe.network.limits.lanes == 1
    if is_heavy and (seconds := _round_seconds_by_a_block(recipe, records)) > _SECONDS_OF_A_LONG_ROUND:
        return rounds * seconds
    holding = Holding(dataset.splits.private, cell.partition.owners, cell.secrets("timing"))

    def timed(count: int) -> float:
        started = perf_counter()
        (outcome,) = run_stack(recipe, records, [holding], intervention=Intervention(rounds=count))
        outcome.weights.cpu()  # a GPU may not have finished
        return perf_counter() - started

    timed(1)  # the first run also loads code
    first = timed(1)
    if rounds == 1:
        return first
    count = min(rounds, 2 + round(_SECONDS_OF_A_TRIAL / first))
    further = max(timed(count) - first, first / 2)
    return first + further * (rounds - 1) / (count - 1)


def _round_seconds_by_a_block(recipe: Recipe, records: Records) -> float:
    """For a model whose clients train one by one, where a few whole rounds may take longer than the study."""
    network, facts, schedule = recipe.network, recipe.algorithm.facts, recipe.algorithm.schedule()
    sgd = next(work for work in schedule.each_round if isinstance(work, LocalSGD))
    batch = float(np.mean(np.multiply(sgd.sample_rates, facts.sizes)))
    rows = records.public[np.arange(min(network.limits.units, math.ceil(batch))) % len(records.public)]
    weights, x, y = network.initial_weights[None], records.x[rows][None], records.y[rows][None]
    factors = weights.new_ones(y.shape)

    def timed() -> float:
        started = perf_counter()
        if facts.level == "record":
            gradients = network.record_gradients(weights, x, y)
            total = gradients.weighted_sum(factors / (1 + gradients.norms()))
        else:
            total = network.gradient_sum(weights, x, y, factors)
        total.cpu()  # a GPU may not have finished
        return perf_counter() - started

    with seeded_torch(0):
        block = min(timed(), timed())  # the first also loads code
    steps = float(step_counts(sgd, np.asarray(facts.sizes), facts.privacy.shuffles).mean())
    return block * max(1, batch / len(rows)) * steps * cohort_size(facts.clients, schedule.participation)


def _in_words(seconds: float) -> str:
    for unit, length in (("days", 86_400), ("hours", 3600), ("minutes", 60)):
        if seconds >= 1.5 * length:
            return f"{seconds / length:,.0f} {unit}"
    return "a minute"
