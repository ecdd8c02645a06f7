"""Cutting cells into jobs, and running them on worker processes.

The cuts depend on the study alone and each job uses one thread, so the number of workers changes no result.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial

import joblib
import torch

from privfed.data.dataset import Dataset
from privfed.methods.registry import find_method
from privfed.study.attack_names import BATCH_ATTACKS, EAVESDROPPING_ATTACKS, INVERSION_ATTACKS, WARM_UP, WHOLE_CLIENT
from privfed.study.audit.method.checks import brief_audit
from privfed.study.batch_inversion import run_batch_inversions
from privfed.study.cells import PlannedCell
from privfed.study.eavesdropping import eavesdrop
from privfed.study.inversion import Inversions, run_inversions
from privfed.study.membership import TrainedModels, model_count, train_models
from privfed.study.study import Study
from privfed.study.utility import DivergedError, Utility, measure_utility
from privfed.study.warm_up import invert_warm_up
from reports import Audit

_RECORDS_TIMES_WEIGHTS_IN_A_JOB = 4e9
_MOST_MODELS_IN_A_JOB = 66


@dataclass(frozen=True)
class Failure:
    reason: str


Product = Utility | TrainedModels | Inversions | Audit | Failure


@dataclass(frozen=True)
class Job:
    """`weight` is its rough share of the run's time."""

    cell: int
    work: Callable[[Dataset], Product]
    weight: float


def jobs_for(index: int, cell: PlannedCell, study: Study) -> list[Job]:
    if cell.unsupported:
        return []
    jobs = [Job(index, partial(measure_utility, cell, show_records=study.shows_records), 2)]
    affordable = _RECORDS_TIMES_WEIGHTS_IN_A_JOB / (sum(cell.facts.sizes) * cell.facts.parameters)
    size = int(min(_MOST_MODELS_IN_A_JOB, max(2, affordable)))
    for by_client in (False, True):
        models = model_count([name for name in cell.attacks if (name == WHOLE_CLIENT) == by_client], study.shadows)
        for first in range(0, models, size):
            numbers = range(first, min(first + size, models))
            jobs.append(Job(index, partial(train_models, cell, models=numbers, by_client=by_client), len(numbers)))
    inversions = {
        run_inversions: INVERSION_ATTACKS,
        run_batch_inversions: BATCH_ATTACKS,
        invert_warm_up: (WARM_UP,),
        eavesdrop: EAVESDROPPING_ATTACKS,
    }
    for work, names in inversions.items():
        if set(cell.attacks) & set(names):
            jobs.append(Job(index, partial(work, cell, show_records=study.shows_records), 2))
    if cell.facts.epsilon in study.audited_epsilons and cell.seed == study.seed:
        jobs.append(Job(index, partial(brief_audit, cell), 8))
    return [replace(job, weight=job.weight * find_method(cell.method).cost) for job in jobs]


def run_jobs(jobs: Sequence[Job], dataset: Dataset, workers: int) -> Iterator[tuple[int, Product]]:
    """Each job's position and product, as it finishes. Workers map the data set from one shared file."""
    pool = joblib.Parallel(
        min(workers, max(1, len(jobs))), return_as="generator_unordered", mmap_mode="c", batch_size=1
    )
    yield from pool(joblib.delayed(_run)(position, job.work, dataset) for position, job in enumerate(jobs))


@contextmanager
def one_thread() -> Iterator[None]:
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        yield
    finally:
        torch.set_num_threads(threads)


def _run(position: int, work: Callable[[Dataset], Product], dataset: Dataset) -> tuple[int, Product]:
    try:
        with one_thread():
            return position, work(dataset)
    except DivergedError as error:
        return position, Failure(str(error))
    except Exception as error:  # one cell's failure must not lose the others
        return position, Failure(f"{type(error).__name__}: {error}")
