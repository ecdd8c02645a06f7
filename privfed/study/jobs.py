"""The jobs that a cell needs. They depend on the study alone, so the number of workers changes no result."""

from dataclasses import replace
from functools import partial

from privfed.auditing.replay.checks import brief_audit
from privfed.execution.jobs import Failure, Job
from privfed.experiment.cells import PlannedCell
from privfed.experiment.utility import Utility, measure_utility
from privfed.methods.registry import find_method
from privfed.study.duration import WEIGHT_OF_A_TRAINING
from privfed.study.study import Study
from privfed.threats.campaign import Campaign, Played
from reports import Audit
from reports.results import Trial

Product = Utility | Played | Audit | Trial | Failure


def campaign_for(cell: PlannedCell, study: Study) -> Campaign:
    """The attacks that the study asks for on this cell."""
    return Campaign(cell, study.shadows, study.shows_records, study.attack_settings)


def jobs_for(cell: PlannedCell, study: Study) -> list[Job]:
    """The jobs that measure a cell's utility and attack it. An unsupported cell has none."""
    if cell.unsupported:
        return []
    jobs = [Job(partial(measure_utility, cell, show_records=study.shows_records, by_round=True), WEIGHT_OF_A_TRAINING)]
    jobs += [Job(work, weight) for work, weight in campaign_for(cell, study).works()]
    return [replace(job, weight=job.weight * find_method(cell.method).cost) for job in jobs]


def audit_job(cell: PlannedCell) -> Job:
    """The job that audits a cell."""
    return Job(partial(brief_audit, cell), 8 * find_method(cell.method).cost)
