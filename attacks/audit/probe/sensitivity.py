"""How far one unit moves the output, in deviations of the noise. The learning rate, divisor and clip norm cancel."""

import math
from dataclasses import dataclass

import numpy as np
from scipy import special

from accounting.statistics import ROUNDING
from attacks.audit.probe.declared import Declared
from attacks.audit.probe.noise import Noise
from attacks.audit.probe.subject import LEVEL, Batch, Canary, Subject, Unit
from attacks.audit.verdict import Check, Finding

_MARGIN = float(-special.ndtri(LEVEL))
_RUNS, _MOST_RUNS, _COPIES_PER_MULTIPLIER, _MOST_COPIES = 24, 400, 300, 1024
_PAIRING, _GROWTH, _WIDE, _AMPLE = 1e-3, 1.05, 0.06, 1.1


@dataclass(frozen=True)
class Shift:
    """μ for one canary: an estimate, and a limit that the true one is above."""

    canary: str
    others: int
    estimate: float
    least: float


def measure_sensitivity(subject: Subject, declared: Declared, noise: Noise, check: Check) -> float | None:
    """The noise multiplier that the code really has, at most. None if no canary moves the output."""
    bases = [subject.ordinary(size) for size in declared.base_sizes(subject)]
    survivors = _surviving_bad_units(subject, declared, bases, check)
    is_paired = _paired(subject, declared, noise, *declared.neighbours(bases[-1], subject.canaries[0])) is not None
    shifts = []
    for canary in subject.canaries + survivors:
        for others in bases if canary.direction.any() else bases[:1]:
            pair = declared.neighbours(others, canary)
            if found := is_paired and _paired(subject, declared, noise, *pair):
                shifts.append(Shift(canary.name, len(pair[1]) - 1, *found))
            elif canary.direction.any() and (is_paired or canary is not subject.canaries[1]):
                shifts.append(_averaged(subject, declared, noise, others, canary, 1, _RUNS))
            elif not canary.direction.any():
                shifts.append(_averaged(subject, declared, noise, others, canary, 1, 1))
    precise = shifts if is_paired else _with_copies(subject, declared, noise, bases[0], check)
    return _judge(subject, declared, shifts, precise, is_paired, check)


def _surviving_bad_units(subject: Subject, declared: Declared, bases: list[list[Unit]], check: Check) -> list[Canary]:
    """Failing on them is only a warning, since stock Opacus does."""
    survivors, failed = [], []
    for name, unit in subject.bad_units().items():
        canary = Canary(f"a {subject.unit_name} with {name}", unit, bases[-1][0], np.zeros_like(subject.offset))
        try:
            outputs = [subject.session()(declared.neighbours(others, canary)[1]) for others in (bases[0], bases[-1])]
        except Exception:
            outputs = [np.array(np.nan)]
        if np.isfinite(outputs).all():
            survivors.append(canary)
        else:
            failed.append(name.split()[0])
    if failed:
        check.warnings.append(
            f"The claim holds only for {subject.unit_name}s of ordinary size. These values make the code raise or "
            f"give a result that is not finite, which reveals them: {', '.join(dict.fromkeys(failed))}."
        )
    return survivors


def _paired(
    subject: Subject, declared: Declared, noise: Noise, without: Batch, planted: Batch
) -> tuple[float, float] | None:
    """The same seed cancels the noise. Unless a second seed agrees, noise would be read as sensitivity."""
    seeds = subject.new_seed(), subject.new_seed()
    first, second = (subject.session(seed)(planted) - subject.session(seed)(without) for seed in seeds)
    length, disagreement = (float(np.linalg.norm(vector / noise.deviation)) for vector in (first, first - second))
    if not disagreement <= _PAIRING * max(length, 1 / declared.noise_multiplier):
        return None
    return length, float(np.linalg.norm(first / noise.upper)) - disagreement


def _averaged(
    subject: Subject, declared: Declared, noise: Noise, others: list[Unit], canary: Canary, copies: int, runs: int
) -> Shift:
    """Along directions that are fixed first, since the norm of a noisy mean is biased upwards.

    Sound code moves at most `copies` times as far for that many copies of the canary.
    """
    without, planted = declared.neighbours(others, canary, copies)

    def shift(times: int) -> np.ndarray:
        return subject.runs(planted, times).mean(0) - subject.runs(without, times).mean(0)

    candidates = (
        canary.direction,
        subject.by_tensor(canary.direction).sum(0),
        shift(max(1, runs // 4) if copies > 1 else 1),
    )
    directions = np.nan_to_num(np.array(candidates) / noise.deviation)
    directions /= np.maximum(np.linalg.norm(directions, axis=1, keepdims=True), 1e-300)
    moved = np.nan_to_num(shift(runs))
    estimate, least = (float(np.max(directions @ (moved / scale))) for scale in (noise.deviation, noise.upper))
    name = canary.name if copies == 1 else f"{canary.name} (each of {copies:,} copies)"
    return Shift(name, len(planted) - copies, estimate / copies, (least - _MARGIN * math.sqrt(2 / runs)) / copies)


def _with_copies(subject: Subject, declared: Declared, noise: Noise, others: list[Unit], check: Check) -> list[Shift]:
    wanted = _COPIES_PER_MULTIPLIER * declared.noise_multiplier / declared.clip_norms
    copies = len(others) if declared.replaced else int(min(_MOST_COPIES, max(16, wanted)))
    runs = int(min(_MOST_RUNS, max(2, 2 * (wanted / copies) ** 2)))
    shifts = [_averaged(subject, declared, noise, others, canary, copies, min(runs, 8)) for canary in subject.canaries]
    best = max(shifts, key=lambda shift: shift.least)
    if best.least * (1 - ROUNDING) > declared.clip_norms / declared.noise_multiplier:
        return shifts
    place = shifts.index(best)
    if runs > 8:
        shifts[place] = best = _averaged(subject, declared, noise, others, subject.canaries[place], copies, runs)
    if _MARGIN * math.sqrt(2 / runs) / copies > _WIDE * declared.clip_norms / declared.noise_multiplier:
        check.doubts.append("The noise can't be seeded, and averaging leaves a wide bound. Let the audit seed it.")
    elif copies >= 4:
        fewer = _averaged(subject, declared, noise, others, subject.canaries[place], copies // 4, min(runs, 8))
        if fewer.least > best.estimate * (1 + _WIDE):
            check.doubts.append(
                "The noise can't be seeded, and copies of a canary don't add up. Let the audit seed it."
            )
    return shifts


def _judge(
    subject: Subject, declared: Declared, shifts: list[Shift], precise: list[Shift], is_paired: bool, check: Check
) -> float | None:
    worst = max(shifts + precise, key=lambda shift: shift.least)
    if worst.least <= 0:
        check.doubts = ["Nothing responds to the canaries. The code must use the batch that it is given."]
        return None
    stated, most = declared.noise_multiplier, declared.clip_norms / worst.least
    measured = declared.clip_norms / worst.estimate
    check.summary = f"The noise multiplier measures {measured:.4g} and is at most {most:.4g}; {stated:g} is declared."
    check.evidence |= {"noise_multiplier": measured, "noise_multiplier_at_most": most, "paired": is_paired}
    check.limits.append(f"A shortfall of noise under {1 - (1 - ROUNDING) * measured / most:.0%} would pass.")
    large, largest = (
        max((shift for shift in precise if shift.canary.startswith(canary.name)), key=lambda shift: shift.least)
        for canary in subject.canaries[-2:]
    )
    if most < (1 - ROUNDING) * stated:
        company = f" beside {worst.others:,} other(s)" if worst.others else ""
        text = (
            f"{worst.canary.capitalize()}{company} moves the output {stated / measured:.3g} times as far as the noise "
            f"allows: the noise multiplier is {measured:.3g}, not {stated:g}."
        )
        check.findings.append(Finding(text, size=stated / measured))
    elif largest.least > _GROWTH * max(0, 2 * large.estimate - large.least):
        check.doubts.append("The sensitivity still grows with the largest canary. Check that --clip is right.")
    elif measured > _AMPLE * stated:
        check.warnings.append(f"There is {measured / stated:.3g} times the declared noise, which costs accuracy.")
    return most
