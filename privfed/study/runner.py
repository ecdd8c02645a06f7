"""A study from start to end: plan, train, attack, and write the run's folder."""

import logging
import os
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from pathlib import Path

import reports
from privfed.devices import DEVICES, computing_on, device_named, one_thread, resolve_device
from privfed.errors import InputError, unknown
from privfed.execution.bundles import bundles_of, pinned
from privfed.execution.jobs import Execute, Setting
from privfed.execution.local import default_workers, run_locally
from privfed.execution.ray_cluster import require_ray, run_on_ray
from privfed.execution.store import Store
from privfed.experiment.paths import own_models_in
from privfed.experiment.planning import load_dataset, plan_cells
from privfed.run_folder import check_folder, held, warnings_on_records
from privfed.study.assembly import describe_data
from privfed.study.cells import run_cells
from privfed.study.duration import announce
from privfed.study.machines import device_for, workers_on
from privfed.study.study import Study
from privfed.study.tuning import Tuner, with_choice
from privfed.study.withholding import without_private_names
from privfed.threats.registry import chosen_attacks
from privfed.threats.scoring.controls import mark_controls
from privfed.version import versions
from reports.folder import save, write_file

_EXECUTORS = ("local", "ray")


def run(
    study: Study | None = None,
    out: str | os.PathLike[str] | None = None,
    *,
    workers: int | None = None,
    executor: str = "local",
    ray_address: str | None = None,
    device: str = "auto",
    fresh: bool = False,
    progress: Callable[[float], None] | None = None,
) -> reports.Results:
    """Carry out a study: train each of its cells, attack and audit them, and return the results.

    Args:
        study: What to run. By default `Study()`, which compares six methods on the built-in digits.
        out: A folder for results.json and the report. It must be new, empty or an earlier run's, whose finished
            cells are then kept. Without it, nothing is written.
        workers: How many processes compute. By default one for each core, up to 8. It changes no result.
        executor: "local", or "ray" for a Ray cluster.
        ray_address: The HOST:PORT of that cluster. By default a Ray is started here.
        device: "auto", "cpu" or "cuda".
        fresh: Whether to compute again the cells that `out` holds.
        progress: Called with the share of the work that is done, from 0 to 1.

    Returns:
        Each cell's accuracy, guarantee, attacks and audit. A cell that failed in training is marked so.

    Raises:
        InputError: A setting or a file can't be used. Nothing has been trained.

    Example:
        >>> study = Study(methods="fedavg", model="linear", privacy="none", attacks="none", repeats=1)
        >>> (cell,) = run(study, workers=1).cells
        >>> cell.accuracy > 0.9
        True
    """
    study, folder = Study() if study is None else study, None if out is None else Path(out)
    _check_machines(workers, executor, ray_address, device)
    device = resolve_device(device) if executor == "local" else device
    if folder is not None:
        check_folder(folder)
    study = study.located()
    with computing_on(device_named(device if executor == "local" else "cpu")):
        dataset = load_dataset(study)
    dataset = dataset if study.shows_records else without_private_names(dataset, study)
    bundles = bundles_of([study.model, *study.methods, *study.attacks, *own_models_in(study.settings, study.grid)])
    with one_thread(), pinned(bundles), ExitStack() as stack:
        for kind, settings in chosen_attacks(study.attacks, study.attack_settings, study.shadows).items():
            kind.game.check(settings, dataset)
        planned = plan_cells(
            study, dataset, study.references, attacks=study.attacks, attacked_repeats=study.attacked_repeats
        )
        planned = [replace(cell, score_every=study.score_every) for cell in planned]
        for warning in dict.fromkeys(f"{cell.name}: {text}" for cell in planned for text in cell.warnings):
            logging.getLogger("privfed").warning(f"Warning: {warning}")
        if executor == "ray":
            workers, setting = workers or default_workers(), Setting(device, bundles)
            execute: Execute = partial(
                run_on_ray, dataset=dataset, setting=setting, workers=workers, address=ray_address
            )
        else:
            setting = Setting(device_for(device, planned), bundles)
            workers = workers or workers_on(setting.device)
            execute = partial(run_locally, dataset=dataset, setting=setting, workers=workers)
        tuner = Tuner(study, dataset, planned) if study.grid else None
        if folder is not None:
            stack.enter_context(held(folder))
        store = Store(folder, dataset, bundles, fresh, study.shows_records)
        here = setting if executor == "local" else replace(setting, device="cpu")
        estimate = partial(announce, study, dataset, here, workers)
        tunings = tuner.run(store, execute, progress or _ignore, estimate) if tuner else {}
        planned = [with_choice(study, cell, tunings.get(cell.key)) for cell in planned]
        cells = run_cells(study, dataset, planned, store, execute, progress or _ignore, estimate)
        for cell, plan in zip(cells, planned, strict=True):
            cell.tuning = None if plan.ablation else tunings.get(plan.key)
        mark_controls(cells)
        results = reports.Results(
            study=study.resolved(),
            versions=versions(),
            data=describe_data(study, dataset, cells),
            cells=[cell for cell, plan in zip(cells, planned, strict=True) if not plan.is_reference],
            references=[cell for cell, plan in zip(cells, planned, strict=True) if plan.is_reference],
        )
        if folder is not None:
            results.data.assumptions += warnings_on_records(folder)
            save(results, folder)
            write_file(folder / "study.toml", study.to_toml().encode())
            reports.render(results, folder)
            if not study.shows_records:
                store.forget_records()
    return results


def _ignore(share: float) -> None:
    pass


def _check_machines(workers: int | None, executor: str, ray_address: str | None, device: str) -> None:
    if workers is not None and workers < 1:
        raise InputError(f"workers must be at least 1, not {workers}")
    for field, value, known in (("executor", executor, _EXECUTORS), ("device", device, DEVICES)):
        if value not in known:
            raise unknown(field, value, known)
    if executor == "ray":
        require_ray()
    elif ray_address is not None:
        raise InputError("ray_address needs --executor ray")
