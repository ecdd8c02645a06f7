"""The noise of the audited code: is it there, whatever the batch, and is it fresh?"""

from dataclasses import dataclass
from itertools import combinations

import numpy as np

from accounting import statistics
from accounting.statistics import ROUNDING
from attacks.audit.probe.declared import SMALL_BATCH, Declared
from attacks.audit.probe.subject import LEVEL, Subject, UndecidedError, Unit
from attacks.audit.verdict import Check, Finding

_RUNS, _LEAST_RUNS, STEPS_COMPARED = 24, 6, 12
_SAME_NOISE = 0.98


@dataclass(frozen=True)
class Noise:
    """For each coordinate, its tensor's deviation and an upper limit on it: infinite where rounding hides the noise."""

    deviation: np.ndarray
    upper: np.ndarray


def measure_noise(subject: Subject, declared: Declared, check: Check) -> Noise | None:
    """None if the noise is refuted."""
    batches = _batches(subject, declared)
    times = _RUNS * (3 if declared.replaced else 1)
    groups = {
        name: subject.runs(batch, max(_LEAST_RUNS, times * SMALL_BATCH // max(SMALL_BATCH, len(batch))))
        for name, batch in batches.items()
    }
    for name, outputs in groups.items():
        if not np.isfinite(outputs).all():
            raise UndecidedError(f"With {name} the output is not finite. Every batch must give a noisy result.")
    if finding := _missing_noise(subject, declared, groups, next(reversed(batches.values()))):
        check.findings.append(finding)
        return None
    residuals = {name: (o - o.mean(0)) * np.sqrt(len(o) / (len(o) - 1)) for name, o in groups.items()}
    pooled = np.concatenate(list(residuals.values()))
    noise = _by_tensor(subject, groups, check)
    standard = pooled / noise.deviation
    if finding := _shared_by_tensors(subject, standard, noise) or _shared_by_steps(subject, declared, noise):
        check.findings.append(finding)
        return None
    usable = np.isfinite(noise.upper)
    scaled = [rows[:, usable] / noise.deviation[usable] for rows in residuals.values()]
    shaped = np.concatenate([rows / np.sqrt(np.mean(rows**2)) for rows in scaled])
    if distance := statistics.distance_from_normal(shaped[:: -(-len(shaped) // _RUNS)], LEVEL):
        raise UndecidedError(
            f"The noise is not Gaussian with one scale for each tensor (distance {distance:.3f}), so the declared "
            "noise multiplier can't be measured. Test it with accounting.testing."
        )
    if finding := _varying_scale(dict(zip(residuals, scaled, strict=True))):
        check.findings.append(finding)
        return None
    check.summary = f"The noise has one scale in {len(groups)} kinds of batch, and is fresh across tensors and steps."
    check.limits.append(f"Noise was compared across the first {STEPS_COMPARED} steps only.")
    return noise


def _batches(subject: Subject, declared: Declared) -> dict[str, list[Unit]]:
    size, units = declared.batch, f"{subject.unit_name}(s)"
    sizes = [size] if declared.replaced else sorted({subject.least_size, 1, 2, size, size + 1, 2 * size})
    ordinary = subject.ordinary(max(sizes))
    others = ordinary[: declared.base_sizes(subject)[-1]]
    _, planted = declared.neighbours(others, subject.canaries[-1])
    return {f"{n:,} {units}": ordinary[:n] for n in sizes} | {f"a canary among {len(planted):,} {units}": planted}


def _missing_noise(
    subject: Subject, declared: Declared, groups: dict[str, np.ndarray], batch: list[Unit]
) -> Finding | None:
    """Coordinate by coordinate, since a pooled variance hides a small tensor. One that never moves is harmless."""
    outputs = np.concatenate(list(groups.values()))
    movement = np.ptp(outputs, axis=0)
    if not movement.any():
        raise UndecidedError("Nothing responds to the data. A step must update the model in place.")
    moves = movement > 1e3 * subject.resolution(outputs)
    # Sound code moves a coordinate by at most 4·B/Z deviations over these batches.
    share = min(1e-4, declared.noise_multiplier / (400 * declared.batch))
    for name, rows in groups.items():
        if (silent := moves & (rows.std(0) < share * movement)).any():
            tensor, session = subject.tensor_at(int(np.argmax(silent))), subject.session()
            varies = (session(batch) != session(batch))[silent].any()
            is_constant = all((rows[:, silent] == rows[0, silent]).all() for rows in groups.values())
            cause = "no noise, or the same noise every time"
            if varies and is_constant:
                cause = "predictable noise: it is the same after every fresh start, as from a constant seed"
            elif np.ptp(rows[:, silent], axis=0).all():
                cause = "next to no noise beside what the data moves them by, as when clipping is missing"
            text = f"With {name}, {silent.sum():,} of {len(silent):,} values, the first in {tensor!r}, have {cause}."
            return Finding(text, subject=tensor, size=float(silent.mean()))
    return None


def _by_tensor(subject: Subject, groups: dict[str, np.ndarray], check: Check) -> Noise:
    outputs = np.concatenate(list(groups.values()))
    squares = np.sum([len(rows) * rows.var(0) for rows in groups.values()], axis=0)
    resolution = np.median([subject.resolution(rows) for rows in groups.values()], axis=0)
    moving, freedom = np.ptp(outputs, axis=0) > 0, len(outputs) - len(groups)
    deviation, upper = np.full((2, len(moving)), np.inf)
    for name, part in subject.tensors.items():
        if moves := int(moving[part].sum()):
            scale = np.sqrt(squares[part].sum() / (moves * freedom))
            if scale < 4 * resolution[part].max():
                check.limits.append(f"The noise of {name!r} is lost in float32 rounding, so that tensor was left out.")
                continue
            limit = statistics.deviation_limits(squares[part].sum(), moves * freedom, LEVEL)[1]
            deviation[part], upper[part] = np.where(moving[part], [[scale], [limit]], np.inf)
    if np.isfinite(upper).sum() < 0.9 * moving.sum():
        raise UndecidedError("The update is too small to measure in float32. Raise the step's learning rate.")
    return Noise(deviation, upper)


def _shared_by_tensors(subject: Subject, standard: np.ndarray, noise: Noise) -> Finding | None:
    parts = {name: standard[:, part] for name, part in subject.tensors.items() if np.isfinite(noise.upper[part]).any()}
    for (first, ours), (second, theirs) in combinations(parts.items(), 2):
        length = min(ours.shape[1], theirs.shape[1])
        ours, theirs = _unit_rows(ours[:, :length]), _unit_rows(theirs[:, :length])
        correlation = float((ours * theirs).sum(1).mean())
        if abs(correlation) > statistics.correlation_limit(ours.size * (1 - 1 / _LEAST_RUNS), LEVEL):
            text = f"The noise of {first!r} and of {second!r} has correlation {correlation:.2f}."
            return Finding(text, subject=second, size=correlation)
    for name, rows in parts.items():
        if rows.shape[1] >= 100 and (
            repeat := statistics.repeated_within_rows(_unit_rows(rows[::2]) * rows.shape[1] ** 0.5, LEVEL / 100)
        ):
            text = f"The noise of {name!r} has correlation {repeat[1]:.2f} between values {repeat[0]} apart."
            return Finding(text, subject=name, size=repeat[1])
    return None


def _shared_by_steps(subject: Subject, declared: Declared, noise: Noise) -> Finding | None:
    """A second sequence of steps, with other seeds, cancels the signal."""
    batch = subject.ordinary(declared.base_sizes(subject)[-1])
    sequences = []
    for _ in range(2):
        session = subject.session()
        sequences.append(np.array([session(batch) for _ in range(STEPS_COMPARED)]))
    steps = (sequences[0] - sequences[1]) / noise.deviation
    for name, part in subject.tensors.items():
        usable = np.isfinite(noise.upper[part])
        alike = statistics.correlated_rows(steps[:, part][:, usable], LEVEL) if usable.sum() >= 32 else None
        if alike and abs(alike[2]) > _SAME_NOISE:
            text = (
                f"Steps {alike[0] + 1} and {alike[1] + 1} add the same noise to {name!r} (correlation {alike[2]:.2f})."
            )
            return Finding(text, subject=name, size=alike[2])
    if alike := statistics.correlated_rows(steps[:, np.isfinite(noise.upper)], LEVEL):
        raise UndecidedError(
            f"The noise of steps {alike[0] + 1} and {alike[1] + 1} has correlation {alike[2]:.2f}. That may be by "
            "design, as with momentum or a matrix mechanism. Audit the step with plain SGD."
        )
    return None


def _varying_scale(groups: dict[str, np.ndarray]) -> Finding | None:
    freedom = np.array([(len(rows) - 1) * rows.shape[1] for rows in groups.values()])
    variances = np.array([np.mean(rows**2) for rows in groups.values()])
    lows, highs = statistics.deviation_limits(variances * freedom, freedom, LEVEL)
    if lows.max() <= highs.min() * (1 + ROUNDING):
        return None
    most, least = np.argmax(lows), np.argmin(highs)
    ratio, names = float(np.sqrt(variances[most] / variances[least])), list(groups)
    text = f"The noise is {ratio:.3g} times as large with {names[most]} as with {names[least]}"
    return Finding(f"{text}, so its scale reveals the data.", size=ratio)


def _unit_rows(rows: np.ndarray) -> np.ndarray:
    """So that a batch with far more noise than the others can't pass for a correlation."""
    return rows / np.maximum(np.linalg.norm(rows, axis=1, keepdims=True), 1e-300)
