"""What was measured on one model, and its wording."""

import time
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from typing import TypeVar

import numpy as np

from attacks.audit.probe.declared import Declared
from attacks.audit.probe.pairs import Pair
from attacks.audit.probe.subject import Subject, UndecidedError
from attacks.audit.verdict import Check, Finding

T = TypeVar("T")
_NO_CLIPPING = 20


@dataclass(frozen=True)
class Effort:
    """Seconds for the neighbours and for the watch over all steps. Extra models get only the quicker checks."""

    seconds: float
    watch_seconds: float
    thorough: bool = True


class Deadline:
    def __init__(self, seconds: float) -> None:
        self._end = time.monotonic() + seconds

    @property
    def passed(self) -> bool:
        return time.monotonic() >= self._end


@dataclass(frozen=True)
class Shift:
    """How far a pair's canary moves the output, over what the noise allows: an estimate, and limits on the truth."""

    pair: Pair
    estimate: float
    least: float
    most: float

    @classmethod
    def exact(cls, pair: Pair, ratio: float) -> "Shift":
        return cls(pair, ratio, ratio, ratio)


@dataclass
class Outcome:
    """The two checks of one model, and the `place` where they were made. `worst` is the largest shift."""

    subject: Subject
    declared: Declared
    place: str
    noise: Check = field(default_factory=lambda: Check("noise"))
    sensitivity: Check = field(default_factory=lambda: Check("sensitivity"))
    worst: Shift | None = None
    unfit: list[Pair] = field(default_factory=list)
    """Fragile pairs on which the code raised, or gave a result that is not finite."""

    @property
    def is_refuted(self) -> bool:
        return bool(self.noise.findings or self.sensitivity.findings)

    def refute_noise(self, finding: Finding | None) -> bool:
        if finding is not None:
            self.noise.findings.append(finding)
        return finding is not None

    def enter(self, shift: Shift) -> bool:
        """Keep the shift if it is the worst yet, and say whether it refutes the mechanism."""
        is_excessive = self.declared.is_excessive(shift.least)
        if is_excessive or self.worst is None or shift.least > self.worst.least:
            self.worst = shift
        if is_excessive:
            pair = shift.pair
            what = f"the outputs of that step and the next {pair.after}" if pair.after else "the output"
            text = f"{pair.name[0].upper()}{pair.name[1:]} moves {what} {self.too_far(shift.estimate)}"
            self.sensitivity.findings.append(Finding(text, size=shift.estimate))
        return is_excessive

    def in_time(self, pairs: Iterable[Pair], effort: Effort) -> Iterator[Pair]:
        deadline, waiting = Deadline(effort.seconds), list(pairs)
        for done, pair in enumerate(waiting):
            if deadline.passed:
                self.sensitivity.limits.append(
                    f"There was time for only {done} of {len(waiting)} pairs of batches{self.subject.setting}."
                )
                return
            yield pair

    def attempt(self, pair: Pair, run: Callable[[], T], output: Callable[[T], np.ndarray]) -> T | None:
        """What `run` gives, or None if the pair is fragile and the code can't take it."""
        try:
            result = run()
        except Exception:
            if not pair.fragile:
                raise
            result = None
        if result is not None and np.isfinite(output(result)).all():
            return result
        if not pair.fragile:
            raise UndecidedError(f"With {pair.name} the output is not finite. It must be a noisy result.")
        self.unfit.append(pair)
        return None

    def too_far(self, ratio: float) -> str:
        stated = self.declared.training.noise_multiplier
        cause = ", as when clipping is missing" if ratio > _NO_CLIPPING else ""
        return (
            f"{ratio:.3g} times as far as the noise allows{self.subject.setting}: the noise multiplier is "
            f"{stated / ratio:.3g}, not {stated:g}{cause}."
        )
