"""The results that a run still needs, each made of jobs and stored as soon as its last job ends."""

import logging
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial

from pydantic import BaseModel

from privfed.data.dataset import Dataset
from privfed.execution.jobs import Failure, Job, Product, Work, audit_job, jobs_for
from privfed.execution.store import Store
from privfed.experiment.cells import PlannedCell
from privfed.study.assembly import finished_cell
from privfed.study.study import Study
from reports import Audit
from reports.results import Cell

Execute = Callable[[Sequence[Work]], Iterator[tuple[int, Product]]]
_LOG = logging.getLogger("privfed")


@dataclass
class Task:
    """A failure is not stored, so that the next run tries again."""

    name: str
    jobs: list[Job]
    finish: Callable[[Sequence[Product]], BaseModel | Failure]
    result: BaseModel | Failure | None


def run_cells(
    study: Study,
    dataset: Dataset,
    planned: Sequence[PlannedCell],
    store: Store,
    execute: Execute,
    progress: Callable[[float], None],
) -> list[Cell]:
    """Audits are stored apart, because which ε is audited can change when one is added."""
    pairs = [(_cell_task(study, dataset, cell, store), _audit_task(study, cell, store)) for cell in planned]
    if found := sum(task.result is not None for task, _ in pairs):
        _LOG.info(f"{found} of {len(pairs)} cells are kept from an earlier run.")
    complete([task for pair in pairs for task in pair if task is not None], store, execute, progress)
    return [
        _joined(cell, dataset, own.result, audit and audit.result)
        for cell, (own, audit) in zip(planned, pairs, strict=True)
    ]


def complete(tasks: Sequence[Task], store: Store, execute: Execute, progress: Callable[[float], None]) -> None:
    def finish(task: Task, products: Sequence[Product]) -> None:
        failure = next((product for product in products if isinstance(product, Failure)), None)
        try:
            result = failure or task.finish(products)
        except Exception as error:  # one cell's failure must not lose the others
            result = Failure.of(error)
        task.result = result if isinstance(result, Failure) else store.save(task.name, result)

    for task in tasks:
        if task.result is None and not task.jobs:
            finish(task, [])
    jobs = [(task, job) for task in tasks if task.result is None for job in task.jobs]
    total, done = sum(job.weight for _, job in jobs), 0.0
    products: dict[int, dict[int, Product]] = defaultdict(dict)
    progress(0.0)
    for position, product in execute([job.work for _, job in jobs]) if jobs else ():
        task, job = jobs[position]
        products[id(task)][position] = product
        if len(products[id(task)]) == len(task.jobs):
            finish(task, [part for _, part in sorted(products.pop(id(task)).items())])
        done += job.weight
        progress(min(done / total, 0.999))
    progress(1.0)


def _cell_task(study: Study, dataset: Dataset, cell: PlannedCell, store: Store) -> Task:
    name = store.name("cell", cell, study.shadows if cell.attacks else 0, has_records=study.shows_records)
    return Task(name, jobs_for(cell, study), partial(finished_cell, cell, dataset), store.load(name, Cell))


def _audit_task(study: Study, cell: PlannedCell, store: Store) -> Task | None:
    if cell.unsupported or cell.facts.epsilon not in study.audited_epsilons or cell.seed != study.seed:
        return None
    name = store.name("audit", replace(cell, attacks=(), attacks_aggregate=False))
    return Task(name, [audit_job(cell)], _only_audit, store.load(name, Audit))


def _only_audit(products: Sequence[Product]) -> Audit:
    assert isinstance(products[0], Audit)
    return products[0]


def _joined(planned: PlannedCell, dataset: Dataset, cell: object, audit: object) -> Cell:
    if failure := next((part for part in (cell, audit) if isinstance(part, Failure)), None):
        return finished_cell(planned, dataset, [failure])
    assert isinstance(cell, Cell)
    cell.audit = audit if isinstance(audit, Audit) else None
    return cell
