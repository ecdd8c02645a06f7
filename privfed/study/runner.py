"""The main job: plan, train, attack, and write the run's folder."""

import os
from collections import Counter, defaultdict
from collections.abc import Callable
from pathlib import Path

import joblib

import reports
from privfed.data.dataset import Dataset
from privfed.errors import InputError
from privfed.study.assembly import describe_data, finished_cell, versions
from privfed.study.cells import PlannedCell
from privfed.study.controls import mark_controls
from privfed.study.files import check_writable
from privfed.study.jobs import Product, jobs_for, one_thread, run_jobs
from privfed.study.planning import load_dataset, plan_cells
from privfed.study.study import Study
from reports.folder import RESULTS, save, write_file
from reports.results import Cell

_MOST_DEFAULT_WORKERS = 8


def run(
    study: Study | None = None,
    out: str | os.PathLike[str] | None = None,
    *,
    workers: int | None = None,
    progress: Callable[[float], None] | None = None,
) -> reports.Results:
    """Run a study, and with `out` write its results and report there. `progress` hears the share that is done.

    Bad settings or files raise InputError before any training. A cell that fails later is marked in the results.
    """
    study = Study() if study is None else study
    if workers is not None and workers < 1:
        raise InputError(f"workers must be at least 1, not {workers}")
    folder = None if out is None else Path(out)
    if folder is not None:
        check_folder(folder)
    dataset = load_dataset(study)
    with one_thread():
        planned = plan_cells(study, dataset)
    workers = workers or min(joblib.cpu_count(), _MOST_DEFAULT_WORKERS)
    cells = _run_cells(study, dataset, planned, workers, progress or (lambda _: None))
    mark_controls(cells)
    results = reports.Results(
        study=study.resolved(),
        versions=versions(),
        data=describe_data(study, dataset),
        cells=[cell for cell, plan in zip(cells, planned, strict=True) if not plan.is_reference],
        references=[cell for cell, plan in zip(cells, planned, strict=True) if plan.is_reference],
    )
    if folder is not None:
        save(results, folder)
        write_file(folder / "study.toml", study.to_toml().encode())
        reports.render(results, folder)
    return results


def _run_cells(
    study: Study, dataset: Dataset, planned: list[PlannedCell], workers: int, progress: Callable[[float], None]
) -> list[Cell]:
    jobs = [job for index, cell in enumerate(planned) for job in jobs_for(index, cell, study)]
    expected, total, done = Counter(job.cell for job in jobs), sum(job.weight for job in jobs), 0.0
    cells = {index: finished_cell(cell, dataset, []) for index, cell in enumerate(planned) if cell.unsupported}
    products: dict[int, dict[int, Product]] = defaultdict(dict)
    progress(0.0)
    for position, product in run_jobs(jobs, dataset, workers):
        index = jobs[position].cell
        products[index][position] = product
        if len(products[index]) == expected[index]:
            cells[index] = finished_cell(
                planned[index], dataset, [part for _, part in sorted(products.pop(index).items())]
            )
        done += jobs[position].weight
        progress(done / total)
    return [cells[index] for index in range(len(planned))]


def check_folder(folder: Path) -> None:
    """An earlier run's folder is replaced; anything else that holds files is left alone."""
    check_writable(folder)
    if folder.exists() and any(folder.iterdir()):
        try:
            reports.load(folder / RESULTS)
        except reports.ReportError:
            raise InputError(
                f"out: {folder} holds files, and no {RESULTS} that this version wrote. Choose a new or empty folder"
            ) from None
