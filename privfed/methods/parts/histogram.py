"""A client's class counts as one record-level release."""

from torch import Tensor

from privfed.engine.cohort import Cohort

HISTOGRAM = "label histogram"


def noisy_histogram(cohort: Cohort) -> Tensor:
    """The release `HISTOGRAM`, [clients, classes], with sensitivity 1."""
    return cohort.noisy_sum(HISTOGRAM, lambda b: b.x.new_ones(*b.y.shape, 1), clip=1, size=1, by_class=True)[..., 0]
