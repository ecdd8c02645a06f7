"""What is public about a federation, and so may shape its settings."""

from dataclasses import dataclass
from typing import Literal

Level = Literal["none", "record", "client"]


@dataclass(frozen=True)
class PublicFacts:
    """Fixed before the run, and never recomputed on neighbours or shadows.

    `sizes` are the clients' nominal sizes. `curvature` is the largest curvature of the loss at the initial weights,
    measured on the public split.
    """

    level: Level
    epsilon: float
    delta: float
    sizes: tuple[int, ...]
    classes: int
    input_shape: tuple[int, ...]
    parameters: int
    curvature: float

    @property
    def clients(self) -> int:
        return len(self.sizes)
