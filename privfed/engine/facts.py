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

    @property
    def mean_size(self) -> float:
        return sum(self.sizes) / self.clients

    @property
    def has_images(self) -> bool:
        return len(self.input_shape) == 3

    @property
    def is_crowd(self) -> bool:
        """Many clients, or tiny ones. Each can do less, since the server has enough from all together."""
        return self.clients > 30 or self.mean_size < 2 * self.classes
