"""The noise as the outputs show it: is it there whatever the batch, is it of the declared kind, and is it fresh?"""

from dataclasses import replace

import numpy as np

from attacks.audit.probe import noise_tests
from attacks.audit.probe.outcome import Effort, Outcome
from attacks.audit.probe.pairs import Pairs
from attacks.audit.probe.sensitivity import is_paired
from attacks.audit.probe.subject import Batch, Subject, UndecidedError
from attacks.audit.verdict import Finding

_RUNS, _LEAST_RUNS, _SMALL_BATCH, _STEPS_COMPARED = 32, 8, 64, 12
_SAME_NOISE = 0.9
_AFTERWARDS = "Something that is not linear follows the noise, such as Adam, clipping or a selection"


def measure_noise(outcome: Outcome, pairs: Pairs, effort: Effort) -> np.ndarray | None:
    """Each coordinate's deviation, which is its tensor's, or infinite where it can't be seen. None if it is refuted."""
    subject, declared = outcome.subject, outcome.declared
    batches = _batches(subject, pairs, effort)
    most = subject.affordable(_RUNS if effort.thorough else _LEAST_RUNS, _LEAST_RUNS)
    groups = {
        name: subject.runs(batch, max(_LEAST_RUNS, most * _SMALL_BATCH // max(_SMALL_BATCH, len(batch))))
        for name, batch in batches.items()
    }
    for name, outputs in groups.items():
        if not np.isfinite(outputs).all():
            raise UndecidedError(f"With {name} the output is not finite. Every batch must give a noisy result.")
    if outcome.refute_noise(_missing_noise(outcome, groups, pairs.usual.planted)):
        return None
    deviation = _deviation(outcome, groups)
    usable = np.isfinite(deviation)
    residuals = {name: (rows - rows.mean(0)) / deviation for name, rows in groups.items()}
    parts = noisy_parts(subject, np.concatenate(list(residuals.values())), deviation)
    shared = noise_tests.shared_by_tensors(parts)
    if shared and abs(shared.size or 0) > _SAME_NOISE:
        outcome.refute_noise(shared)
        return None
    if shared:
        raise UndecidedError(f"{shared.text} That may come from smoothing or a projection after the noise.")
    _require_affine(subject, groups, deviation)
    planted, without = list(groups.values())[:2]
    finding = (
        _repeated_starts(planted, without, deviation)
        or noise_tests.on_a_lattice(planted[:, usable], without[:, usable])
        or _wrong_shape(outcome, pairs, deviation, [rows[:, usable] for rows in residuals.values()])
        or noise_tests.varying_scale({name: rows[:, usable] for name, rows in residuals.items()})
        or _shared_by_steps(subject, pairs, deviation, min(declared.steps, _STEPS_COMPARED))
    )
    if outcome.refute_noise(finding):
        return None
    outcome.noise.summary = f"The outputs' noise has one scale in {len(groups)} kinds of batch, and is fresh."
    return deviation


def _batches(subject: Subject, pairs: Pairs, effort: Effort) -> dict[str, Batch]:
    """The first two are neighbours."""
    units, usual = f"{subject.unit_name}(s)", pairs.usual
    large = replace(usual, canary=subject.canaries[-1]).planted
    batches = {f"a canary among {len(large):,} {units}": usual.planted, "that canary's neighbour": usual.without}
    batches[f"a large canary among {len(large):,} {units}"] = large
    sizes = [len(large)] if usual.replaced else [*pairs.sizes[:3], *(pairs.sizes[3:] if effort.thorough else ())]
    return batches | {f"{size:,} {units}": subject.ordinary(size) for size in sizes}


def _missing_noise(outcome: Outcome, groups: dict[str, np.ndarray], batch: Batch) -> Finding | None:
    """Coordinate by coordinate, since a pooled variance hides a small tensor. One that never moves is harmless."""
    subject, declared = outcome.subject, outcome.declared
    outputs = np.concatenate(list(groups.values()))
    movement = np.ptp(outputs, axis=0)
    if not movement.any():
        raise UndecidedError("Nothing responds to the data. The code must use the batch that it is given.")
    moves = movement > 1e3 * subject.resolution(outputs)
    # Sound code moves a coordinate by at most 4·B/Z deviations over these batches.
    share = min(1e-4, declared.training.noise_multiplier / (400 * declared.batch))
    for name, rows in groups.items():
        if not (silent := moves & (rows.std(0) < share * movement)).any():
            continue
        is_constant = all((rows[:, silent] == rows[0, silent]).all() for rows in groups.values())
        # A selection or a sign also leaves values that never change, but on few levels, and only with some batches.
        levels = np.unique(np.round(np.abs(outputs[:, silent]) / np.abs(outputs[:, silent]).max(0), 3))
        if len(levels) < 3 or not (is_constant or np.ptp(rows[:, silent], axis=0).all()):
            raise UndecidedError(
                f"With {name}, some values are the same in every run. {_AFTERWARDS}, or it is missing."
            )
        first, second = subject.outputs([batch, batch])
        cause = "next to no noise beside what the data moves them by, as when clipping is missing"
        if is_constant:
            cause = noise_tests.PREDICTABLE if (first != second)[silent].any() else "no noise, or the same every time"
        tensor = subject.tensor_at(int(np.argmax(silent)))
        text = f"With {name}, {silent.sum():,} of {len(silent):,} values, the first in {tensor!r}, have {cause}"
        return Finding(f"{text}{subject.setting}.", subject=tensor, size=float(silent.mean()))
    return None


def _deviation(outcome: Outcome, groups: dict[str, np.ndarray]) -> np.ndarray:
    subject, outputs = outcome.subject, np.concatenate(list(groups.values()))
    squares = np.sum([len(rows) * rows.var(0) for rows in groups.values()], axis=0)
    resolution = np.median([subject.resolution(rows) for rows in groups.values()], axis=0)
    moving, freedom = np.ptp(outputs, axis=0) > 0, len(outputs) - len(groups)
    deviation = np.full(len(moving), np.inf)
    for name, part in subject.tensors.items():
        if moves := int(moving[part].sum()):
            scale = np.sqrt(squares[part].sum() / (moves * freedom))
            if scale < 4 * resolution[part].max():
                outcome.noise.limits.append(f"The noise of {name!r} is lost in float32 rounding, so it was left out.")
            else:
                deviation[part] = np.where(moving[part], scale, np.inf)
    if np.isfinite(deviation).sum() < 0.9 * moving.sum():
        raise UndecidedError("The update is too small to measure in float32. Raise the step's learning rate.")
    return deviation


def _require_affine(subject: Subject, groups: dict[str, np.ndarray], deviation: np.ndarray) -> None:
    """Only if the output is the signal plus the noise does its spread show the noise's scale."""
    for rows in groups.values():
        for part in (slice(None), *subject.tensors.values()):
            spread = np.sqrt(rows[:, part].var(0).mean())
            if rows[:, part].shape[1] >= 100 and np.linalg.norm(rows[:, part], axis=1).std() < 0.02 * spread:
                raise UndecidedError(f"The output has the same length in every run. {_AFTERWARDS}.")
        ordered = np.sort(np.abs(rows[0] / deviation)[np.isfinite(deviation)])
        if ordered[len(ordered) // 20] == 0 or ordered[-len(ordered) // 50] > 0.9999 * ordered[-1] > 0:
            raise UndecidedError(f"Many of the output's values are equal. {_AFTERWARDS}.")


def _repeated_starts(planted: np.ndarray, without: np.ndarray, deviation: np.ndarray) -> Finding | None:
    """Two starts with the same noise, as from a clock or a small range of seeds."""
    for rows in (planted, without):
        values = rows[:, np.isfinite(deviation)]
        if len(np.unique(values, axis=0)) < len(values):
            return Finding(f"The output has {noise_tests.PREDICTABLE}.", size=1)
    return None


def _wrong_shape(outcome: Outcome, pairs: Pairs, deviation: np.ndarray, residuals: list[np.ndarray]) -> Finding | None:
    """Each run is scaled by itself, since a scale may be drawn at random."""
    declared, most = outcome.declared, max(map(len, residuals))
    rows = np.concatenate([group for group in residuals if len(group) == most])
    standard = noise_tests.unit_rows(rows) * rows.shape[1] ** 0.5
    if finding := noise_tests.cut_tail(standard):
        # A bound that comes after the noise is harmless. Only one on the noise itself leaves the canary's shift whole.
        if is_paired(outcome.subject, declared, deviation, pairs.usual):
            return finding
        raise UndecidedError(f"The output's values are bounded. {_AFTERWARDS}, or the noise has no tail.")
    if (distance := noise_tests.distance_from_kind(standard, declared.is_laplace, most)) is None:
        return None
    if noise_tests.distance_from_kind(standard, not declared.is_laplace, most) is None:
        return noise_tests.wrong_kind(declared)
    raise UndecidedError(
        f"The noise is not {'Laplace' if declared.is_laplace else 'Gaussian'} with one scale for each tensor (distance "
        f"{distance:.3f}), so the declared noise multiplier can't be measured. Test it with accounting.testing."
    )


def _shared_by_steps(subject: Subject, pairs: Pairs, deviation: np.ndarray, steps: int) -> Finding | None:
    """A second sequence of steps, with other seeds, cancels the signal."""
    first, second = (subject.outputs([pairs.usual.without] * steps) for _ in range(2))
    return noise_tests.shared_by_steps(noisy_parts(subject, (first - second) / deviation, deviation), range(steps))


def noisy_parts(subject: Subject, rows: np.ndarray, deviation: np.ndarray) -> dict[str, np.ndarray]:
    usable = np.isfinite(deviation)
    return {name: rows[:, part][:, usable[part]] for name, part in subject.tensors.items() if usable[part].any()}
