"""`privfed.attack`: from a model and its weights before and after a client's update, to the report."""

import io
import math
import os
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import torch

import reports
from privfed.devices import computing_on, device_named
from privfed.errors import InputError
from privfed.models.building import build_model
from privfed.run_folder import check_folder, held
from privfed.threats.recorded.files import CandidateRecords, fitted, in_order, read_candidates, read_tensors
from privfed.threats.recorded.findings import Findings
from privfed.threats.recorded.update import Update
from privfed.version import versions
from reports.folder import save, write_file
from reports.results import Cell, Data

File = str | os.PathLike[str]
_MOST_RECORDS, _MOST_LOCAL_STEPS, _DEFAULT_RANGE = 256, 64, (-3.0, 3.0)


def attack(
    model: str,
    before: File,
    after: File,
    out: File | None = None,
    *,
    candidates: File | None = None,
    input_shape: Sequence[int] | None = None,
    classes: int | None = None,
    records: int | None = None,
    local_steps: int = 1,
    learning_rate: float | None = None,
    value_range: tuple[float, float] | None = None,
    steps: int = 1000,
    show_records: bool = False,
    seed: int = 0,
    device: str = "auto",
) -> reports.Results:
    """Invert one client's update, and score `candidates` for membership. docs/attacks.md describes the arguments."""
    study = {
        key: value if isinstance(value, int | float) else str(value)
        for key, value in locals().items()
        if value is not None
    }
    if out is not None:
        check_folder(Path(out))
    known = None if candidates is None else read_candidates(Path(candidates))
    records = records if records is not None else int(known.members.sum()) if known and known.members is not None else 1
    _check_numbers(local_steps, learning_rate, value_range, steps, records, seed)
    update = _load(
        model,
        Path(before),
        Path(after),
        known,
        input_shape,
        classes,
        min(records, _MOST_RECORDS),
        local_steps,
        learning_rate or 0.1,
    )
    bounds = value_range or (
        (float(known.x.min()), float(known.x.max())) if known and known.x.min() < known.x.max() else _DEFAULT_RANGE
    )
    findings, cell = (
        Findings(update, known, bounds, steps, seed, show_records),
        Cell(method="recorded update", privacy="none", seed=seed, clients=1, status="ok"),
    )
    with computing_on(device_named(device)):
        found = update.reconstructions(bounds, steps, seed) if records <= _MOST_RECORDS else {}
        scores = update.membership_scores(known.x, known.y) if known else {}
        cell.attacks = [*findings.memberships(scores), *(findings.inversions(found) if found else ())]
    cell.notes = (
        [f"Labels recovered from the update: {update.labels.tolist()}."]
        if found
        else [f"An update on more than {_MOST_RECORDS} records is not inverted."]
    )
    data = Data(
        name=Path(after).name,
        classes=list(map(str, range(update.classes))),
        input_shape=list(update.input_shape),
        public_rows=0,
        private_rows=records,
        test_rows=0,
        majority_accuracy=0,
        majority_balanced_accuracy=0,
    )
    results = reports.Results(kind="recorded", study=study, versions=versions(), data=data, cells=[cell])
    if out is not None:
        with held(Path(out)):
            _write(Path(out), results, {**found, "labels": update.labels}, scores)
    return results


def _check_numbers(
    local_steps: int, rate: float | None, span: tuple[float, float] | None, steps: int, records: int, seed: int
) -> None:
    if not 1 <= local_steps <= _MOST_LOCAL_STEPS or min(steps, records) < 1 or not 0 <= seed < 2**62:
        raise InputError(
            f"local_steps must be from 1 to {_MOST_LOCAL_STEPS}, steps and records at least 1, and seed at least 0"
        )
    if (rate is None and local_steps > 1) or (rate is not None and not 0 < rate < math.inf):
        raise InputError("learning_rate: give the client's, above 0. It is needed to replay several local steps")
    if span is not None and not -math.inf < span[0] < span[1] < math.inf:
        raise InputError(f"value_range must be two finite numbers, the lower first, not {span}")


def _load(
    model: str,
    before: Path,
    after: Path,
    known: CandidateRecords | None,
    input_shape: Sequence[int] | None,
    classes: int | None,
    records: int,
    local_steps: int,
    learning_rate: float,
) -> Update:
    shape = tuple(input_shape or (known.x.shape[1:] if known else ()))
    if not shape or min(shape) < 1 or (known and known.x.shape[1:] != shape):
        raise InputError(
            "input_shape: give one record's shape, such as 1,28,28. It must be that of the candidates, if there are any"
        )
    first, second = read_tensors(before), read_tensors(after)
    last = (
        in_order(first)
        or [first[name] for name in sorted(first, key=lambda name: (len(name.split(".")[0]), name))]
        or [torch.zeros(1)]
    )[-1]
    module = build_model(model, shape, classes or len(last.reshape(-1, *last.shape[1:])), 0).eval()
    first, second = fitted(before, first, module), fitted(after, second, module)
    module.load_state_dict(first, strict=False)
    try:
        _, classes = module(torch.zeros(1, *shape)).shape
    except Exception as error:
        raise InputError(f"model: it gives no logits for an input shaped {shape}: {error}") from error
    if known and known.y.max() >= classes:
        raise InputError(f"candidates: label {int(known.y.max())} is beyond the model's {classes} classes")
    changes = {name: (second[name].double() - first[name].double()).float() for name, _ in module.named_parameters()}
    if not (moved := {name: change for name, change in changes.items() if change.any()}):
        raise InputError(f"{before.name} and {after.name} hold the same weights, so there is no update to attack")
    return Update(module.requires_grad_(False), moved, shape, classes, records, local_steps, learning_rate)


def _write(
    folder: Path, results: reports.Results, found: dict[str, torch.Tensor], scores: dict[str, np.ndarray]
) -> None:
    save(results, folder)
    archive = io.BytesIO()
    np.savez(archive, allow_pickle=False, **{name: x.numpy() for name, x in found.items()})
    write_file(folder / "reconstructions.npz", archive.getvalue())
    rows = [
        ",".join([str(row), *(f"{value:.6g}" for value in values)])
        for row, values in enumerate(zip(*scores.values(), strict=True), 1)
    ]
    write_file(folder / "candidates.csv", "\n".join([",".join(["row", *scores]), *rows, ""]).encode())
    reports.render(results, folder)
