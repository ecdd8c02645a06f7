"""What a model learns: its loss, the size of its output, its metrics and what it gives away about a record."""

from privfed.data.dataset import Dataset
from privfed.tasks.classification import Classification
from privfed.tasks.estimate import Estimate
from privfed.tasks.regression import Regression
from privfed.tasks.task import NeedsClassesError, Task

__all__ = ["Classification", "Estimate", "NeedsClassesError", "Regression", "Task", "task_of"]


def task_of(dataset: Dataset) -> Task:
    """The task that a data set's labels pose. Nothing in it comes from a private row."""
    if dataset.target is not None:
        return Regression(dataset.target.scale)
    return Classification.of(len(dataset.classes), dataset.y[dataset.splits.public])
