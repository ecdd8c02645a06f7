"""The mechanism that the audited code is said to be."""

import math
from dataclasses import dataclass, replace

import numpy as np

from accounting.pricing.training import EpsilonRange, Training
from accounting.statistics import ROUNDING

FINEST_EXCESS = 0.005
_LARGEST_BATCH = 4096


@dataclass(frozen=True)
class Declared:
    """A training run, with its clip norm and expected batch, and the ε that is claimed for it if there is one."""

    training: Training
    clip: float
    expected_batch: float
    delta: float
    epsilon: float | None = None

    @property
    def replaced(self) -> bool:
        """Whether neighbours' batches have one size, which is then public. Only `batch` units are passed.

        A unit and its opposite are two steps apart under zero-out, so those neighbours are tested in the same way.
        """
        run = self.training
        return run.neighbours != "add-remove" or (run.sampler == "fixed-size" and run.sample_rate < 1)

    @property
    def batch(self) -> int:
        size = max(1, round(self.expected_batch))
        return size if self.replaced else min(size, _LARGEST_BATCH)

    @property
    def steps(self) -> int:
        return max(1, self.training.steps)

    @property
    def is_laplace(self) -> bool:
        return self.training.noise == "laplace"

    @property
    def order(self) -> int:
        """Of the norm that is clipped."""
        return 1 if self.is_laplace else 2

    @property
    def allowance(self) -> float:
        """How far one unit may move a sum, in scales of the noise."""
        return (2 if self.replaced else 1) / self.training.noise_multiplier

    def ratio(self, shift: np.ndarray) -> float:
        """The length of a shift, which is in scales of the noise, over the allowance."""
        return float(np.linalg.norm(shift.ravel(), self.order)) / self.allowance

    def is_excessive(self, ratio: float) -> bool:
        """The slack for rounding shrinks where using it up would break the claimed ε."""
        if ratio > 1 + ROUNDING:
            return True
        if ratio <= 1 + FINEST_EXCESS or self.epsilon is None:
            return False
        return self.priced(math.floor(1000 * ratio) / 1000).lower > self.epsilon >= self.priced(1).lower

    def priced(self, ratio: float, steps: int | None = None, frequency: float = 1.0) -> EpsilonRange:
        """ε if a unit moved `steps` sums `ratio` times as far as declared, in this share of all runs."""
        run = replace(self.training, noise_multiplier=self.training.noise_multiplier / min(ratio, 1e9))
        return replace(run, steps=steps or run.steps).epsilon_range(min(0.5, self.delta / frequency))
