"""What is public about a federation, and so may shape its settings."""

from dataclasses import dataclass

from privfed.engine.privacy import Level, Privacy
from privfed.tasks import Task


@dataclass(frozen=True)
class PublicFacts:
    """What everyone knows about a federation. It is fixed before the run, and the same for neighbours and shadows.

    Attributes:
        privacy: The kind of privacy, and `epsilon` and `delta` its target.
        sizes: The clients' nominal numbers of records.
        task: What the model learns.
        input_shape: That of one record.
        parameters: The number of the model's weights.
        curvature: The largest curvature of the loss at the initial weights, measured on the public split.
    """

    privacy: Privacy
    epsilon: float
    delta: float
    sizes: tuple[int, ...]
    task: Task
    input_shape: tuple[int, ...]
    parameters: int
    curvature: float

    @property
    def level(self) -> Level:
        return self.privacy.level

    @property
    def classes(self) -> int:
        return self.task.classes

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
        return self.clients > 30 or self.mean_size < 2 * self.task.output_size
