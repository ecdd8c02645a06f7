"""What the benchmarks of accuracy share: the repeats of one cell, without a study's references, attacks and page."""

from functools import partial
from statistics import fmean
from typing import Any

from privfed import Study
from privfed.devices import one_thread
from privfed.execution.jobs import Setting
from privfed.execution.local import default_workers, run_locally
from privfed.execution.store import Store
from privfed.experiment.planning import load_dataset, plan_cells
from privfed.study.cells import run_cells
from privfed.study.tuning import Tuner, with_choice
from reports.results import Cell


def runs(
    method: str, grid: dict[str, list[Any]] | None = None, workers: int | None = None, **fields: Any
) -> list[Cell]:
    usual = {"privacy": "none", "attacks": "none", "audit": False, "grid": {method: grid} if grid else {}}
    study = Study(methods=method, **{**usual, **fields})
    dataset = load_dataset(study)
    execute = partial(run_locally, dataset=dataset, setting=Setting("cpu", ()), workers=workers or default_workers())
    how = Store(None, dataset, ()), execute, lambda _: None
    with one_thread():
        planned = plan_cells(
            study, dataset, references=False, attacks=study.attacks, attacked_repeats=study.attacked_repeats
        )
        tunings = Tuner(study, dataset, planned).run(*how) if grid else {}
        cells = run_cells(study, dataset, [with_choice(study, cell, tunings.get(cell.key)) for cell in planned], *how)
    if failed := [cell.reason for cell in cells if cell.status != "ok"]:
        raise SystemExit(f"{method}: {failed[0]}")
    return [cell.model_copy(update={"tuning": tunings.get(own.key)}) for cell, own in zip(cells, planned, strict=True)]


def mean(cells: list[Cell], field: str) -> float:
    return fmean(getattr(cell, field) for cell in cells)


def show(title: str, cells: list[Cell]) -> None:
    inter = "" if cells[0].inter_client_accuracy is None else f"  inter {mean(cells, 'inter_client_accuracy'):.3f}"
    print(
        f"{title:<58} accuracy {mean(cells, 'accuracy'):.3f}  own {mean(cells, 'own_accuracy'):.3f}{inter}"
        f"  {mean(cells, 'bytes_sent') / 1e6:6.2f} MB  {mean(cells, 'seconds'):5.1f} s",
        flush=True,
    )
