"""Cutting cells into jobs, and running one.

The cuts depend on the study alone and each job uses one thread, so the number of workers changes no result.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial

import torch

from privfed.auditing.replay.checks import brief_audit
from privfed.data.dataset import Dataset
from privfed.devices import computing_on, device_named
from privfed.execution.bundles import Bundle, pinned
from privfed.experiment.cells import PlannedCell
from privfed.experiment.utility import DivergedError, Utility, measure_utility
from privfed.methods.registry import find_method
from privfed.study.study import Study
from privfed.threats.attack_names import BATCH_ATTACKS, EAVESDROPPING_ATTACKS, INVERSION_ATTACKS, WARM_UP, WHOLE_CLIENT
from privfed.threats.reconstruction.batch_inversion import run_batch_inversions
from privfed.threats.reconstruction.eavesdropping import eavesdrop
from privfed.threats.reconstruction.inversion import Inversions, run_inversions
from privfed.threats.reconstruction.warm_up import invert_warm_up
from privfed.threats.shadows import TrainedModels, model_count, train_models
from reports import Audit
from reports.results import Trial

_RECORDS_TIMES_WEIGHTS_IN_A_JOB = 4e9
_MOST_MODELS_IN_A_JOB = 66
WORKER_DIED = "its worker process died again and again, perhaps for lack of memory. Try fewer --workers"


@dataclass(frozen=True)
class Failure:
    reason: str

    @classmethod
    def of(cls, error: BaseException) -> "Failure":
        return cls(str(error) if isinstance(error, DivergedError) else f"{type(error).__name__}: {error}")


Product = Utility | TrainedModels | Inversions | Audit | Trial | Failure
Work = Callable[[Dataset], Product]


@dataclass(frozen=True)
class Job:
    """`weight` is its rough share of the run's time."""

    work: Work
    weight: float


@dataclass(frozen=True)
class Setting:
    """What every job of a run shares, besides the data set."""

    device: str
    bundles: Sequence[Bundle]


def jobs_for(cell: PlannedCell, study: Study) -> list[Job]:
    if cell.unsupported:
        return []
    jobs = [Job(partial(measure_utility, cell, show_records=study.shows_records), 2)]
    affordable = _RECORDS_TIMES_WEIGHTS_IN_A_JOB / (sum(cell.facts.sizes) * cell.facts.parameters)
    size = int(min(_MOST_MODELS_IN_A_JOB, max(2, affordable)))
    for by_client in (False, True):
        models = model_count([name for name in cell.attacks if (name == WHOLE_CLIENT) == by_client], study.shadows)
        for first in range(0, models, size):
            numbers = range(first, min(first + size, models))
            jobs.append(Job(partial(train_models, cell, models=numbers, by_client=by_client), len(numbers)))
    inversions = {
        run_inversions: INVERSION_ATTACKS,
        run_batch_inversions: BATCH_ATTACKS,
        invert_warm_up: (WARM_UP,),
        eavesdrop: EAVESDROPPING_ATTACKS,
    }
    for work, names in inversions.items():
        if set(cell.attacks) & set(names):
            jobs.append(Job(partial(work, cell, show_records=study.shows_records), 2))
    return [replace(job, weight=job.weight * find_method(cell.method).cost) for job in jobs]


def audit_job(cell: PlannedCell) -> Job:
    return Job(partial(_audit_on_cpu, cell), 8 * find_method(cell.method).cost)


def _audit_on_cpu(cell: PlannedCell, dataset: Dataset) -> Audit:
    """Replays must agree to the bit, which some GPU kernels don't."""
    with computing_on(None):
        return brief_audit(cell, dataset)


@contextmanager
def one_thread() -> Iterator[None]:
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        yield
    finally:
        torch.set_num_threads(threads)


def run_job(work: Work, dataset: Dataset, setting: Setting) -> Product:
    try:
        with one_thread(), pinned(setting.bundles), computing_on(device_named(setting.device)):
            return work(dataset)
    except (Exception, SystemExit) as error:  # one cell's failure must not lose the others
        return Failure.of(error)
