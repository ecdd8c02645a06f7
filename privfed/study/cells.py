"""Computing a study's cells and their audits, or finding them in the store."""

import logging
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

from privfed.data.dataset import Dataset
from privfed.execution.jobs import Execute, Failure
from privfed.execution.pending import Pending, complete
from privfed.execution.store import Store
from privfed.experiment.cells import PlannedCell
from privfed.study.assembly import finished_cell
from privfed.study.duration import Waiting
from privfed.study.jobs import audit_job, jobs_for
from privfed.study.study import Study
from reports import Audit
from reports.results import Cell

_LOG = logging.getLogger("privfed")


def run_cells(
    study: Study,
    dataset: Dataset,
    planned: Sequence[PlannedCell],
    store: Store,
    execute: Execute,
    progress: Callable[[float], None],
    announce: Callable[[str, Waiting], None] = lambda *_: None,
) -> list[Cell]:
    """Audits are stored apart, because which ε is audited can change when one is added."""
    pairs = [(_pending_cell(study, dataset, cell, store), _pending_audit(study, cell, store)) for cell in planned]
    if found := sum(own.result is not None for own, _ in pairs):
        _LOG.info(f"{found} of {len(pairs)} cells are kept from an earlier run.")
    parts = [(cell, part) for cell, pair in zip(planned, pairs, strict=True) for part in pair if part is not None]
    announce("The study", [(cell, job) for cell, part in parts if part.result is None for job in part.jobs])
    complete([part for _, part in parts], store, execute, progress)
    return [
        _joined(study, cell, dataset, own.result, audit and audit.result)
        for cell, (own, audit) in zip(planned, pairs, strict=True)
    ]


def _pending_cell(study: Study, dataset: Dataset, cell: PlannedCell, store: Store) -> Pending:
    attack_options = (study.shadows, study.attack_settings) if cell.attacks else None
    name = store.name("cell", cell, attack_options)
    return Pending(name, jobs_for(cell, study), store.load(name, Cell), partial(finished_cell, study, cell, dataset))


def _pending_audit(study: Study, cell: PlannedCell, store: Store) -> Pending | None:
    if cell.unsupported or cell.target_epsilon not in study.audited_epsilons or cell.seed != study.seed:
        return None
    name = store.name("audit", replace(cell, attacks=(), attacks_aggregate=False))
    return Pending(name, [audit_job(cell)], store.load(name, Audit))


def _joined(study: Study, planned: PlannedCell, dataset: Dataset, cell: object, audit: object) -> Cell:
    if failure := next((part for part in (cell, audit) if isinstance(part, Failure)), None):
        return finished_cell(study, planned, dataset, [failure])
    assert isinstance(cell, Cell)
    cell.audit = audit if isinstance(audit, Audit) else None
    return cell
