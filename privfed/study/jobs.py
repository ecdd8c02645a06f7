"""The jobs that a cell needs. They depend on the study alone, so the number of workers changes no result."""

from dataclasses import replace
from functools import partial

from privfed.auditing.replay.checks import brief_audit
from privfed.data.dataset import Dataset
from privfed.devices import computing_on
from privfed.execution.jobs import Failure, Job
from privfed.experiment.cells import PlannedCell
from privfed.experiment.utility import Utility, measure_utility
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

Product = Utility | TrainedModels | Inversions | Audit | Trial | Failure


def jobs_for(cell: PlannedCell, study: Study) -> list[Job]:
    """The jobs that measure a cell's utility and attack it. An unsupported cell has none."""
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
    """The job that audits a cell."""
    return Job(partial(_audit_on_cpu, cell), 8 * find_method(cell.method).cost)


def _audit_on_cpu(cell: PlannedCell, dataset: Dataset) -> Audit:
    """Replays must agree to the bit, which some GPU kernels don't."""
    with computing_on(None):
        return brief_audit(cell, dataset)
