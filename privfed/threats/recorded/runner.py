"""`privfed.attack`: from a model and its weights before and after a client's update, to the report."""

import io
import math
import os
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
import torch

import reports
from privfed.devices import computing_on, device_named
from privfed.errors import InputError, unknown
from privfed.run_folder import CANDIDATES, RECONSTRUCTIONS, check_folder, held, note_on_records
from privfed.threats.recorded.assumptions import Stated, assumed_update, notes_on
from privfed.threats.recorded.faults import users_faults
from privfed.threats.recorded.files import CandidateRecords, read_candidates
from privfed.threats.recorded.findings import Findings
from privfed.threats.recorded.loading import Loaded, load
from privfed.threats.recorded.search import Search, rebuild
from privfed.threats.recorded.tables import layout_of
from privfed.version import versions
from reports.folder import save, write_file
from reports.results import Cell, Data, SkippedAttack
from reports.wording import attack_names, capital

File = str | os.PathLike[str]
_MOST_RECORDS, _MOST_LOCAL_STEPS, _DEFAULT_RANGE = 256, 64, (-3.0, 3.0)
_MOST_LISTED = 16
_OPTIMIZERS, _MODES = ("auto", "sgd", "adam"), ("auto", "train", "eval")
_SHOWS = {
    False: "The report and results.json list the labels read from the update.",
    True: "The report, its figures and results.json show records and labels too.",
}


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
    optimizer: str = "auto",
    momentum: float = 0.0,
    batch_norm: str = "auto",
    encoding: str | None = None,
    sheet: str | None = None,
) -> reports.Results:
    """Attack one client's update from a run of your own: rebuild its records, and score candidates for membership.

    This is `privfed attack`. The other arguments are that command's flags, which docs/attacks.md describes.

    Args:
        model: `FILE.py:FACTORY`, which is executed, or a built-in model's name.
        before: The weights that the client was sent, as safetensors or an `.npz`.
        after: The weights that it returned.
        out: A folder for the report, which will hold private data. Without it nothing is written.
        candidates: An `.npz` or a table of records that the client may hold. Unless its `member` says which it does
            hold, no attack can be scored.

    Returns:
        Results with one cell, whose `attacks` say what leaked.

    Raises:
        InputError: A file or a setting can't be used. The message names the cause and the fix.
    """
    study = {
        key: value if isinstance(value, int | float) else str(value)
        for key, value in locals().items()
        if value is not None
    }
    if out is not None:
        check_folder(Path(out))
    known = None if candidates is None else read_candidates(Path(candidates), encoding, sheet)
    records = records if records is not None else int(known.members.sum()) if known and known.members is not None else 1
    _check_numbers(local_steps, learning_rate, value_range, steps, records, seed, classes)
    _check_training(stated := Stated(records, local_steps, learning_rate, optimizer, momentum, batch_norm))
    shape = _shape(input_shape, known)
    with users_faults():
        loaded = load(model, Path(before), Path(after), shape, classes)
    if known and known.y.max() >= loaded.module.outputs:
        raise InputError(
            f"candidates: label {int(known.y.max())} is beyond the model's {loaded.module.outputs} classes"
        )
    bounds = value_range or (
        (float(known.x.min()), float(known.x.max())) if known and known.x.min() < known.x.max() else _DEFAULT_RANGE
    )
    search = Search(bounds, steps, seed, layout_of(known, bounds))
    cell = Cell(method="recorded update", privacy="none", seed=seed, clients=1, status="ok")
    with computing_on(device_named(device)), users_faults():
        update = assumed_update(loaded, known, shape, stated)
        scores = update.membership_scores(known.x, known.y) if known else {}
        found = rebuild(update, search) if records <= _MOST_RECORDS else None
        findings = Findings(update, known, search, found, loaded.doubts, show_records, loaded.is_rounded)
        cell.attacks = [*findings.memberships(scores), *findings.inversions()]
        nan_warning = findings.nan_warning
    skipped = found.skipped if found else {"cosine": f"An update on more than {_MOST_RECORDS} records is not inverted."}
    cell.skipped_attacks = [SkippedAttack(name=name, reason=reason) for name, reason in skipped.items()]
    cell.notes = list(
        dict.fromkeys(filter(None, [*notes_on(update, loaded, stated), nan_warning, *_notes(findings, loaded, cell)]))
    )
    data = Data(
        name=Path(after).name,
        classes=list(map(str, range(loaded.module.outputs))),
        input_shape=list(shape),
        public_rows=0,
        private_rows=records,
        test_rows=0,
        majority_accuracy=0,
        majority_balanced_accuracy=0,
    )
    if out is not None:
        data.assumptions = [note_on_records([RECONSTRUCTIONS, CANDIDATES]), _SHOWS[show_records]]
    results = reports.Results(kind="recorded", study=study, versions=versions(), data=data, cells=[cell])
    if out is not None:
        with held(Path(out)):
            arrays = {**found.records, "labels": found.labels} if found else {}
            _write(
                Path(out), results, arrays | {f"tokens of {name}": own for name, own in update.tokens.items()}, scores
            )
    return results


def _check_numbers(
    local_steps: int,
    rate: float | None,
    span: tuple[float, float] | None,
    steps: int,
    records: int,
    seed: int,
    classes: int | None,
) -> None:
    if not 1 <= local_steps <= _MOST_LOCAL_STEPS or min(steps, records) < 1 or not 0 <= seed < 2**62:
        raise InputError(
            f"local_steps must be from 1 to {_MOST_LOCAL_STEPS}, steps and records at least 1, and seed at least 0"
        )
    if (rate is None and local_steps > 1) or (rate is not None and not 0 < rate < math.inf):
        raise InputError("learning_rate: give the client's, above 0. It is needed to replay several local steps")
    if classes is not None and classes < 1:
        raise InputError(f"classes must be at least 1, not {classes}")
    if span is not None and not -math.inf < span[0] < span[1] < math.inf:
        raise InputError(f"value_range must be two finite numbers, the lower first, not {span}")


def _check_training(stated: Stated) -> None:
    if stated.optimizer not in _OPTIMIZERS:
        raise unknown("optimizer", stated.optimizer, _OPTIMIZERS)
    if stated.batch_norm not in _MODES:
        raise unknown("batch_norm", stated.batch_norm, _MODES)
    if not 0 <= stated.momentum < 1 or (stated.momentum and stated.optimizer == "adam"):
        raise InputError("momentum is SGD's, and must be at least 0 and below 1")


def _shape(input_shape: Sequence[int] | None, known: CandidateRecords | None) -> tuple[int, ...]:
    shape = tuple(input_shape or (known.x.shape[1:] if known else ()))
    if not shape or min(shape) < 1 or (known and known.x.shape[1:] != shape):
        raise InputError(
            "input_shape: give one record's shape, such as 1,28,28. It must be that of the candidates, if there are any"
        )
    return shape


def _notes(findings: Findings, loaded: Loaded, cell: Cell) -> Iterator[str]:
    update, known = findings.update, findings.candidates
    yield from filter(None, (attack.note for attack in cell.attacks))
    yield from (
        f"{capital(attack_names([skipped.name]))} was not run. {skipped.reason}" for skipped in cell.skipped_attacks
    )
    if known is not None and not any(attack.auc is not None for attack in cell.attacks):
        yield "Membership was not scored, which takes both members and other candidates, marked in 'member'."
    if known is not None and known.copies.any():
        yield f"{known.copies.sum():,} non-member(s) are the same record as a member, and are left out of the AUC."
    for name, rows in update.tokens.items():
        yield f"Only {len(rows):,} rows of {name!r} moved, which gives away the tokens in the client's records."
    if findings.found is not None and findings.found.is_exact:
        yield "SPEAR's records switch the first layer's units as the update shows, so they are almost surely exact."
    if findings.found is not None:
        labels, right = findings.found.labels.tolist(), None
        counts = ", ".join(f"{count} of class {label}" for label, count in sorted(Counter(labels).items()))
        if known is not None and known.members is not None:
            right = (Counter(labels) & Counter(known.y[known.members].tolist())).total()
        verb = "recovered" if right == len(labels) else "guessed"
        score = "" if right is None else f" Right: {right} of {len(labels)}."
        yield f"Labels {verb} from the update: {labels if len(labels) <= _MOST_LISTED else counts}.{score}"
    yield from (*loaded.notes, *loaded.doubts)


def _write(
    folder: Path, results: reports.Results, found: dict[str, torch.Tensor], scores: dict[str, np.ndarray]
) -> None:
    save(results, folder)
    archive = io.BytesIO()
    np.savez(archive, allow_pickle=False, **{name: x.numpy() for name, x in found.items()})
    write_file(folder / RECONSTRUCTIONS, archive.getvalue())
    rows = [
        ",".join([str(row), *(f"{value:.6g}" for value in values)])
        for row, values in enumerate(zip(*scores.values(), strict=True), 1)
    ]
    write_file(folder / CANDIDATES, "\n".join([",".join(["row", *scores]), *rows, ""]).encode())
    reports.render(results, folder)
