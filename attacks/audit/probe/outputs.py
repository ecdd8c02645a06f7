"""The audit from outputs alone, for noise that can't be watched. It needs the output to be signal plus noise."""

import math

import numpy as np

from attacks.audit.probe import noise_tests
from attacks.audit.probe.noise import measure_noise, noisy_parts
from attacks.audit.probe.outcome import Effort, Outcome
from attacks.audit.probe.pairs import Pair, Pairs
from attacks.audit.probe.sensitivity import Gauge, copies_needed, is_paired, limits, measure_sensitivity
from attacks.audit.probe.subject import LEVEL, Subject
from attacks.audit.probe.watch import MOST_COMPARED, Watch
from attacks.audit.verdict import Finding

_WINDOWS, _MOST_COPIES, _LEAST_VALUES, _HEAD = (1, 8, 64), 64, 16, 256


def audit_outputs(outcome: Outcome, pairs: Pairs, effort: Effort) -> None:
    if (deviation := measure_noise(outcome, pairs, effort)) is None:
        return
    paired = is_paired(outcome.subject, outcome.declared, deviation, pairs.usual)
    outcome.sensitivity.evidence["paired"] = paired
    measure_sensitivity(outcome, pairs, effort, deviation, paired)
    if effort.thorough and not outcome.is_refuted:
        _watch(outcome, pairs, effort, deviation, paired)


def _watch(outcome: Outcome, pairs: Pairs, effort: Effort, deviation: np.ndarray, paired: bool) -> None:
    """Less noise alone refutes nothing, since a learning-rate schedule shrinks the signal with it."""
    subject, watch = outcome.subject, Watch(outcome, pairs, effort)
    copies = 1 if paired else min(_MOST_COPIES, copies_needed(outcome.declared))
    meters: dict[str, _StepMeter] = {}
    for single, steps in watch.sessions():
        pair, seed = single.with_copies(copies), subject.new_seed()
        if pair.place not in meters:
            meters[pair.place] = _StepMeter(outcome, pair, deviation)
        meter, session = meters[pair.place], subject.session(seed)
        planted = np.nan_to_num([session(pair.planted).astype(np.float32) for _ in steps])
        session = subject.session(seed)
        without = np.nan_to_num([session(pair.without).astype(np.float32) for _ in planted])
        if len(without) > 1 and outcome.refute_noise(_reused(subject, without, deviation)):
            return
        watch.note_scale(*(float(np.linalg.norm(output)) for output in without[[0, -1]]))
        watch.enter(single, *meter.read(planted, without))
    watch.finish()


def _reused(subject: Subject, outputs: np.ndarray, deviation: np.ndarray) -> Finding | None:
    """Steps start from the same weights and batch, so two with the same noise have outputs in exact proportion."""
    for name, rows in noisy_parts(subject, outputs[:MOST_COMPARED], deviation).items():
        if rows.shape[1] >= 32:
            rows = noise_tests.unit_rows(rows[:, :_HEAD].astype(np.float64))
            first, second = np.nonzero(np.triu(rows @ rows.T, 1) > 1 - 1e-9)
            if len(first):
                text = f"Steps {first[0] + 1:,} and {second[0] + 1:,} add the same noise to {name!r}."
                return Finding(text, subject=name, size=1)
    return None


class _StepMeter:
    """Measures signal and noise in single steps. What lies along the mean outputs and the weights is no noise."""

    def __init__(self, outcome: Outcome, pair: Pair, deviation: np.ndarray) -> None:
        subject, self._copies, self._declared = outcome.subject, pair.copies, outcome.declared
        seeds = [subject.new_seed() for _ in range(subject.affordable(32, 4))]
        planted, without = (
            np.mean([subject.outputs([b], s)[0] for s in seeds], 0) for b in (pair.planted, pair.without)
        )
        usable, self._bases = np.isfinite(deviation), []
        for part in subject.tensors.values():
            spanned = np.array([without[part], (planted - without)[part], subject.offset[part]]) * usable[part]
            if usable[part].sum() < _LEAST_VALUES:
                usable[part] = False
            else:
                self._bases.append((part, np.linalg.qr(spanned[spanned.any(1)].T)[0]))
        starts = np.array([part.start for part in subject.tensors.values()])
        self._usable = usable
        self._gauge = Gauge.along(planted - without, np.where(usable, deviation, np.inf), starts, self._declared)
        self._freedom = np.maximum(self._gauge.by_tensor(usable.astype(float)) - 3, 1)

    def noise(self, outputs: np.ndarray) -> np.ndarray:
        left = outputs * self._usable
        for part, basis in self._bases:
            left[:, part] -= left[:, part] @ basis @ basis.T
        return left

    def read(self, planted: np.ndarray, without: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Each step's least ratio, from it alone or from a window of steps around it, and its signal's length."""
        gauge, shifts = self._gauge, (planted - without) / self._copies
        variances, errors = (gauge.by_tensor(self.noise(rows) ** 2) / self._freedom for rows in (without, shifts))
        ratios, level = np.zeros(len(shifts)), LEVEL / self._declared.steps
        for size in _WINDOWS:
            for first in range(0, len(shifts) - size + 1, size):
                window = slice(first, first + size)
                mean, error = shifts[window].mean(0), errors[window].mean(0) / size
                value, freedom = gauge.read(mean[None], variances[window].mean(0), size * self._freedom)
                if value[0] > 1:
                    blur = math.sqrt(gauge.by_tensor(gauge.weights**2) @ error) / max(gauge.weights @ mean, 1e-300)
                    least = limits(value[0], value[0] * blur, freedom + 1, freedom, level)[0]
                    ratios[window] = np.maximum(ratios[window], least)
        return ratios, np.abs(shifts @ gauge.weights)
