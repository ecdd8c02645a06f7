"""The watch over every step of the declared run, for noise that dips or fades and a signal that grows."""

import itertools
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from accounting.guarantee import format_epsilon
from attacks.audit.probe.outcome import Deadline, Effort, Outcome, Shift
from attacks.audit.probe.pairs import Pair, Pairs, Place
from attacks.audit.verdict import Finding

MOST_COMPARED = 1500
"""The steps of one session among which reused noise is sought."""

_LEAST_STEPS, _LEAST_WATCHED, _MOST_VALUES = 120, 400, 3e7
_LEAST_SECONDS, _FADED = 10, 0.9


class Watch:
    """Says which sessions to run, and judges what they measured. A short run is started again and again."""

    def __init__(self, outcome: Outcome, pairs: Pairs, effort: Effort) -> None:
        self._outcome, self._effort = outcome, effort
        self._pair = replace(pairs.usual, canary=outcome.subject.even_canary())
        self._runs: list[tuple[Pair, np.ndarray, np.ndarray]] = []
        self._has_faded = False

    def sessions(self) -> Iterator[tuple[Pair, Iterator[int]]]:
        """A pair, and the steps to give its canary to. Half of the time is left for the session without it."""
        declared, effort = self._outcome.declared, self._effort
        seconds = max(effort.watch_seconds, _LEAST_SECONDS)
        wanted, latest, end = Deadline(effort.watch_seconds / 2), Deadline(seconds / 2), Deadline(seconds)
        most = min(declared.steps, max(16, int(_MOST_VALUES / len(self._outcome.subject.offset))))

        def steps() -> Iterator[int]:
            for step in range(most):
                if step >= 2 and (latest.passed or (step >= _LEAST_STEPS and wanted.passed)):
                    return
                yield step

        # Under add/remove, another place would move the others' coins.
        places: list[Place] = ["last", "first"] if declared.replaced else ["last"]
        for place in itertools.cycle(places):
            yield replace(self._pair, place=place), steps()
            is_cut_short = len(self._runs[0][1]) < declared.steps
            if is_cut_short or (end if declared.steps <= 2 else latest).passed or self._watched >= _LEAST_WATCHED:
                return

    def enter(self, pair: Pair, ratios: np.ndarray, moved: np.ndarray) -> None:
        """For each step of a session: the least that its shift is over the allowance, and its signal's length."""
        self._runs.append((pair, ratios, moved))

    def note_scale(self, first: float, last: float) -> None:
        self._has_faded |= last < _FADED * first

    def finish(self) -> None:
        noise, steps, longest = self._outcome.noise, self._outcome.declared.steps, len(self._runs[0][1])
        noise.evidence["steps_watched"] = self._watched
        pair, ratios, moved = max(self._runs, key=lambda run: run[1].max())
        if self._outcome.declared.is_excessive(ratios.max()):
            self._refute(pair, ratios, moved)
            return
        noise.summary += f" It is enough in each of {self._watched:,} steps."
        if self._has_faded:
            noise.warnings.append("The update's scale falls over the steps, as with a learning-rate schedule or Adam.")
        if longest < steps:
            noise.limits.append(
                f"Only the first {longest:,} of the {steps:,} steps were watched, so a later fault would be missed. "
                "--watch-seconds gives more time."
            )
        noise.limits.append(f"A fault that strikes at random in under {3 / self._watched:.1%} of steps may be missed.")

    @property
    def _watched(self) -> int:
        return sum(len(ratios) for _, ratios, _ in self._runs)

    def _refute(self, pair: Pair, ratios: np.ndarray, moved: np.ndarray) -> None:
        outcome, step = self._outcome, int(np.argmax(ratios))
        ratio, usual = float(ratios[step]), float(np.median([run[2][0] for run in self._runs]))
        outcome.worst = Shift.exact(pair, ratio)
        excessive = [run[run > 1 + min(ratio - 1, 0.02) / 2] for _, run, _ in self._runs]
        count = f"{sum(map(len, excessive)):,} of the {self._watched:,} steps that were watched are over the allowance."
        where = f"step {step + 1}"
        if moved[step] > ratio**0.5 * usual:
            text = f"If {pair.name} is in every step, then by step {step + 1:,} it moves the output"
            text = f"{text} {outcome.too_far(ratio)} {count}"
            outcome.sensitivity.findings.append(Finding(text, subject=where, size=ratio))
            return
        text = (
            f"Step {step + 1:,} has at most {1 / ratio:.1%} of the noise it needs: its signal did not shrink. {count}"
        )
        least = self._priced(np.sort(ratios[ratios > 1])[::-1], float(np.mean([len(run) > 0 for run in excessive])))
        if least > outcome.declared.priced(1).upper:
            outcome.noise.evidence["epsilon_at_measured_noise"] = least
            text += f" At that frequency, they alone make ε at least {format_epsilon(least, down=True)}."
        outcome.noise.findings.append(Finding(text, subject=where, size=ratio))

    def _priced(self, ratios: np.ndarray, frequency: float) -> float:
        """The mixture that was seen: these steps, in this share of the runs. Leaving out the rest can only lower ε."""
        counts = {1, -(-len(ratios) // 2), len(ratios)}
        return max(self._outcome.declared.priced(ratios[count - 1], count, frequency).lower for count in counts)
