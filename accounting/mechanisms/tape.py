"""Recording a mechanism's inputs and outputs, and replaying the outputs on other data."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from torch import Tensor

from accounting.noise.processes import Noise, NoiseProcess, as_process
from accounting.samplers import POISSON, Sampler


class ReplayError(RuntimeError):
    """A replayed run asked for other releases than the recorded one, so its course depends on private data."""


@dataclass(frozen=True)
class Entry:
    """One release, with flat tensors. It holds private values: `units`, `contributions` and `before_noise`.

    Releases from one sample have the same `draw`. Claimed noise is added to no sample, and has none. An output
    with several `slots` is as many units' own noisy vectors, end to end.
    """

    name: str
    sample_rate: float
    clip: float
    noise_multiplier: float
    units: np.ndarray
    contributions: Tensor | None
    before_noise: Tensor
    output: Tensor
    noise: Noise = "gaussian"
    draw: int | None = None
    round: int | None = None
    sampler: Sampler = POISSON
    slots: int = 1

    @property
    def process(self) -> NoiseProcess:
        """The noise process itself, where `noise` may be only its name."""
        return as_process(self.noise)

    @property
    def call(self) -> tuple[str, float, float, float, int]:
        """What must not depend on private data."""
        return self.name, self.sample_rate, self.clip, self.noise_multiplier, self.output.numel()


class Tape:
    """A record of a mechanism's releases, with their private inputs, which an audit can replay on other data.

    Args:
        contributions: Whether to keep each unit's clipped vector too.
        canaries: Coordinates at which to plant a unit. It is sampled, clipped and summed like the others, and shows
            only in the recorded output.

    Attributes:
        entries: One `Entry` for each release so far.
        round: What new entries are stamped with. The training code may keep it up to date.
        diverged: After a `ReplayError`, the name of the release.
    """

    def __init__(self, *, contributions: bool = False, canaries: Sequence[int] | np.ndarray = ()) -> None:
        self.canaries = np.asarray(canaries, dtype=np.int64)
        self.entries: list[Entry] = []
        self.keeps_contributions = contributions
        self.round: int | None = None
        self.diverged: str | None = None
        self._script: Sequence[Entry] | None = None

    def replay(self) -> "Tape":
        """A new tape, whose mechanism records its own inputs but returns this tape's outputs."""
        return Tape(contributions=self.keeps_contributions).following(self)

    def following(self, recorded: "Tape") -> "Tape":
        """This tape, set to return the outputs of a recorded one."""
        self._script = tuple(recorded.entries)
        return self

    def begin(self, population: np.ndarray) -> None:
        """Called as a release starts, with the ids of all the party's units. A subclass may take note."""

    def watches(self, units: np.ndarray) -> np.ndarray:
        """Which of a sample's units have a row in the entry's `contributions`. A subclass may choose fewer."""
        return np.ones(len(units), dtype=bool)

    def enter(self, entry: Entry) -> Tensor:
        """Record a release, and return the output that its caller gets."""
        if self._script is not None:
            position = len(self.entries)
            if position == len(self._script):
                self.diverged = entry.name
                raise ReplayError(f"release {entry.name!r} comes after the {position} releases that were recorded")
            recorded = self._script[position]
            if recorded.call != entry.call:
                self.diverged = entry.name
                raise ReplayError(
                    f"release {position} (name, rate, clip, noise, size) is {entry.call}, but was {recorded.call}"
                )
            entry = replace(entry, output=recorded.output)
        self.keep(replace(entry, round=self.round))
        return entry.output

    def keep(self, entry: Entry) -> None:
        """A subclass may store less, to save memory."""
        self.entries.append(entry)

    def check_finished(self) -> None:
        """Call after a replay: stopping early is a difference too."""
        if self._script is not None and len(self.entries) < len(self._script):
            self.diverged = self._script[len(self.entries)].name
            raise ReplayError(f"the replay made {len(self.entries)} of the {len(self._script)} recorded releases")
