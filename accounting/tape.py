"""Recording a mechanism's inputs and outputs, and replaying the outputs on other data."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from torch import Tensor


class ReplayError(RuntimeError):
    """A replayed run asked for other releases than the recorded one, so its course depends on private data."""


@dataclass(frozen=True)
class Entry:
    """One release, with flat tensors. It holds private values: `units`, `contributions` and `before_noise`."""

    name: str
    sample_rate: float
    clip: float
    noise_multiplier: float
    units: np.ndarray
    contributions: Tensor | None
    before_noise: Tensor
    output: Tensor

    @property
    def call(self) -> tuple[str, float, float, float, int]:
        """What must not depend on private data."""
        return self.name, self.sample_rate, self.clip, self.noise_multiplier, self.output.numel()


class Tape:
    """Given to a mechanism, it records each release. With `contributions`, also each unit's clipped vector."""

    def __init__(self, *, contributions: bool = False) -> None:
        self.entries: list[Entry] = []
        self.keeps_contributions = contributions
        self._script: Sequence[Entry] | None = None

    def replay(self) -> "Tape":
        """A new tape, whose mechanism records its own inputs but returns this tape's outputs."""
        tape = Tape(contributions=self.keeps_contributions)
        tape._script = tuple(self.entries)
        return tape

    def enter(self, entry: Entry) -> Tensor:
        """Record a release, and return the output that its caller gets."""
        if self._script is not None:
            position = len(self.entries)
            if position == len(self._script):
                raise ReplayError(f"release {entry.name!r} comes after the {position} releases that were recorded")
            recorded = self._script[position]
            if recorded.call != entry.call:
                raise ReplayError(
                    f"release {position} (name, rate, clip, noise, size) is {entry.call}, but was {recorded.call}"
                )
            entry = replace(entry, output=recorded.output)
        self.entries.append(entry)
        return entry.output

    def check_finished(self) -> None:
        """Call after a replay: stopping early is a difference too."""
        if self._script is not None and len(self.entries) < len(self._script):
            raise ReplayError(f"the replay made {len(self.entries)} of the {len(self._script)} recorded releases")
