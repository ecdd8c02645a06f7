"""How far one unit moves the outputs, in scales of their noise. The learning rate, divisor and clip norm cancel."""

import itertools
import math
from dataclasses import dataclass
from functools import partial

import numpy as np
from scipy import special

from accounting.statistics import deviation_limits
from attacks.audit.probe.declared import Declared
from attacks.audit.probe.noise_tests import varying_scale
from attacks.audit.probe.outcome import Deadline, Effort, Outcome, Shift
from attacks.audit.probe.pairs import Pair, Pairs
from attacks.audit.probe.subject import LEVEL, Subject, unit_vector
from attacks.audit.verdict import Finding

LIKELY = 2e-3
"""The level of the limits that end the sampling for code that passes."""

_PAIRING, _PRECISE, _WIDE, _SECONDS_EACH = 1e-3, 1.05, 1.15, 1.5
_COPIES_PER_SCALE, _MOST_COPIES, _FIRST_RUNS, _MOST_SUSPECTS = 100, 512, 8, 6


@dataclass(frozen=True)
class Gauge:
    """A linear function of the output, with a part for each tensor. Any such gives a lower bound on the sensitivity."""

    weights: np.ndarray
    starts: np.ndarray
    declared: Declared

    @classmethod
    def along(cls, shift: np.ndarray, deviation: np.ndarray, starts: np.ndarray, declared: Declared) -> "Gauge":
        """The best one, if this is the canary's shift."""
        shift = np.nan_to_num(shift / deviation, posinf=0, neginf=0)
        if declared.is_laplace:
            return cls(np.sign(shift), starts, declared)
        return cls(unit_vector(shift) / deviation, starts, declared)

    def by_tensor(self, values: np.ndarray) -> np.ndarray:
        return np.add.reduceat(values, self.starts, axis=-1)

    def read(self, shifts: np.ndarray, variances: np.ndarray, freedom: np.ndarray) -> tuple[np.ndarray, float]:
        """Each shift over the allowance, given each tensor's variance, and the degrees of freedom of that divisor."""
        along, variances = self.by_tensor(shifts * self.weights), np.maximum(variances, 1e-200)
        if self.declared.is_laplace:
            # Its squares vary 2.5 times as much as a Gaussian's.
            along, freedom = along / np.sqrt(variances / 2), freedom / 2.5
            values, shares = along.sum(-1), np.abs(along.mean(0))
        else:
            shares = self.by_tensor(self.weights**2) * variances
            values = along.sum(-1) / max(math.sqrt(shares.sum()), 1e-200)
        shares = shares / max(shares.sum(), 1e-300)
        pooled = 1 / max(float(np.sum(shares**2 / np.maximum(freedom, 1e-9))), 1e-12)  # Satterthwaite
        return values / self.declared.allowance, max(pooled, 1.0)


def limits(mean: float, error: float, runs: float, freedom: float, level: float) -> tuple[float, float]:
    """On a ratio whose numerator has this standard error, and whose divisor is an estimated deviation."""
    margin = -special.stdtrit(runs - 1, level) * error
    low, high = deviation_limits(freedom, freedom, level)
    return float(max(0, mean - margin) / high), float((mean + margin) / max(low, 1e-9))


class Sampled:
    """Sessions on one pair, with fresh seeds, along directions that were fixed before them."""

    def __init__(self, subject: Subject, declared: Declared, deviation: np.ndarray, pair: Pair, pilots: int) -> None:
        self._subject, self._pair, steps = subject, pair, pair.after + 1
        firsts = [part.start for part in subject.tensors.values()]
        starts = (np.arange(steps)[:, None] * len(deviation) + firsts).ravel()
        known = [pair.canary.direction, subject.by_tensor(pair.canary.direction)]
        directions = [np.pad(direction, (0, pair.after * len(deviation))) for direction in known if direction.any()]
        directions.append(np.mean([np.subtract(*self._run()) for _ in range(pilots)], axis=0))
        self._usable = np.tile(np.isfinite(deviation), steps)
        self._gauges = [Gauge.along(d, np.tile(deviation, steps), starts, declared) for d in directions]
        self._shifts: list[np.ndarray] = []
        self._first: np.ndarray | None = None
        self._sums = np.zeros((2, 2, len(self._usable)))

    def more(self, runs: int) -> None:
        for _ in range(runs):
            outputs = np.nan_to_num(self._run())
            self._first = outputs if self._first is None else self._first
            self._sums += (outputs - self._first, (outputs - self._first) ** 2)
            self._shifts.append(((outputs[0] - outputs[1]) / self._pair.copies).astype(np.float32))

    @property
    def runs(self) -> int:
        return len(self._shifts)

    def shift(self, level: float) -> Shift:
        runs, gauge = self.runs, self._gauges[0]
        squares = gauge.by_tensor((self._sums[1] - self._sums[0] ** 2 / runs) * self._usable).mean(0)
        freedom = gauge.by_tensor(self._usable.astype(float)) * (runs - 1)
        shifts = []
        for gauge in self._gauges:
            values, pooled = gauge.read(np.array(self._shifts), squares / np.maximum(freedom, 1), freedom)
            mean, error = float(values.mean()), float(values.std(ddof=1)) / math.sqrt(runs)
            shifts.append(Shift(self._pair, mean, *limits(mean, error, runs, pooled, level)))
        return max(shifts, key=lambda shift: (shift.least, shift.estimate))

    def _run(self) -> np.ndarray:
        return paired_outputs(self._subject, self._pair)


def paired_outputs(subject: Subject, pair: Pair) -> np.ndarray:
    """With and without the canary under one seed, from its step on: [2, steps × coordinates]."""
    seed = subject.new_seed()
    return np.array([subject.outputs(side, seed, pair.canary.weights)[pair.before :].ravel() for side in pair.sessions])


def is_paired(subject: Subject, declared: Declared, deviation: np.ndarray, pair: Pair) -> bool:
    """Whether one seed gives both neighbours the same noise. One odd run, as when clients drop out, is let pass."""
    shifts = [np.subtract(*paired_outputs(subject, pair)) / deviation for _ in range(4)]
    tolerance = _PAIRING * max(float(np.linalg.norm(shifts[0])), declared.allowance)
    return [np.linalg.norm(a - b) <= tolerance for a, b in itertools.combinations(shifts, 2)].count(np.True_) >= 3


def copies_needed(declared: Declared) -> int:
    """To lift a canary's shift above noise that can't be paired. Sound code moves at most that many times as far."""
    return int(np.clip(_COPIES_PER_SCALE / declared.allowance, 16, _MOST_COPIES))


def measure_sensitivity(outcome: Outcome, pairs: Pairs, effort: Effort, deviation: np.ndarray, paired: bool) -> None:
    """Every pair gets a quick look, and the most suspect are sampled afresh until their interval decides."""
    subject, declared = outcome.subject, outcome.declared
    tried = [pairs.single_steps(effort.thorough)]
    if effort.thorough and declared.training.sample_rate < 1:
        tried.append(pairs.sessions())
    looks: list[tuple[float, Pair]] = []
    for pair in outcome.in_time(itertools.chain(*tried), effort):
        outputs = outcome.attempt(pair, partial(paired_outputs, subject, pair), np.asarray)
        if outputs is None:
            continue
        if paired:
            looks.append((declared.ratio((outputs[0] - outputs[1]) / np.tile(deviation, pair.after + 1)), pair))
            continue
        if pair.canary.direction.any() and not (pair.replaced and pair.place != "last"):
            copied = pair.with_copies(copies_needed(declared))
            looks.append((_look(subject, declared, deviation, copied, paired_outputs(subject, copied)), copied))
        looks.append((_look(subject, declared, deviation, pair, outputs), pair))
    basic = pairs.smallest if paired else pairs.smallest.with_copies(copies_needed(declared))
    suspects = [pair for look, pair in sorted(looks, key=lambda look: -look[0])[:_MOST_SUSPECTS] if look > 1.01]
    if any(outcome.refute_noise(_rescaled(subject, pair, deviation)) for pair in suspects if pair.crowd):
        return
    deadline = Deadline(effort.seconds)
    for pair in [*suspects[:1], basic, *suspects[1:]]:
        share = Deadline(min(_SECONDS_EACH, effort.seconds / 8))
        if _decide(outcome, Sampled(subject, declared, deviation, pair, 1 if paired else 4), share, deadline):
            return
    if outcome.worst and outcome.worst.most > _WIDE * max(1, outcome.worst.estimate) and effort.thorough:
        outcome.sensitivity.doubts.append("The noise can't be seeded or watched, and averaging leaves a wide bound.")


def _rescaled(subject: Subject, pair: Pair, deviation: np.ndarray) -> Finding | None:
    """The noise's own check takes ordinary batches, among which a scale that follows the data may be at its cap."""
    sides = np.array(
        [[subject.outputs(s, None, pair.canary.weights) for _ in range(_FIRST_RUNS)] for s in pair.sessions]
    )
    residuals = ((sides - sides.mean(1, keepdims=True)) / deviation)[..., np.isfinite(deviation)]
    findings = (varying_scale({pair.name: step[0], "its neighbour": step[1]}) for step in np.moveaxis(residuals, 2, 0))
    return next(filter(None, findings), None)


def _look(subject: Subject, declared: Declared, deviation: np.ndarray, pair: Pair, outputs: np.ndarray) -> float:
    """A rough lower limit from one unpaired difference: along the canary's gradient, or from its length alone."""
    usable = np.isfinite(deviation)
    shifts = ((outputs[0] - outputs[1]).reshape(pair.after + 1, -1) / deviation)[:, usable]
    values = shifts.size
    length = math.sqrt(max(0, np.sum(shifts**2) - 2 * values - 2.5 * math.sqrt(8 * values)))
    for direction in (pair.canary.direction, subject.by_tensor(pair.canary.direction)):
        white = (direction / deviation)[usable]
        weights = np.sign(white) / math.sqrt(len(white)) if declared.is_laplace else unit_vector(white)
        along = np.maximum(shifts @ weights - 2 * math.sqrt(2), 0)
        length = max(length, float(np.linalg.norm(along)) * (math.sqrt(2 * len(white)) if declared.is_laplace else 1))
    return length / pair.copies / declared.allowance


def _decide(outcome: Outcome, sampled: Sampled, share: Deadline, deadline: Deadline) -> bool:
    """True if the pair refutes the mechanism. A shift that looks excessive is never left to pass."""
    declared, most_runs = outcome.declared, outcome.subject.affordable(4096, 16)
    while True:
        sampled.more(max(_FIRST_RUNS, sampled.runs // 2))
        sure, likely = sampled.shift(LEVEL), sampled.shift(LIKELY)
        if declared.is_excessive(sure.least):
            return outcome.enter(sure)
        is_late = deadline.passed or sampled.runs >= most_runs
        if not declared.is_excessive(likely.least):
            if likely.most <= _PRECISE or is_late or (share.passed and not declared.is_excessive(likely.estimate)):
                return outcome.enter(likely)
        elif is_late:
            outcome.worst = likely
            outcome.sensitivity.doubts.append(
                f"With {likely.pair.name}, the output seems to move {likely.estimate:.3g} times as far as the noise "
                f"allows, but {sampled.runs:,} runs did not decide it. A larger --timeout allows more."
            )
            return False
