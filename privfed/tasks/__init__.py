"""What a model learns: its loss, the size of its output, its metrics and what it gives away about a record."""

from privfed.data.dataset import Dataset
from privfed.tasks.classification import Classification
from privfed.tasks.task import Task

__all__ = ["Classification", "Task", "task_of"]


def task_of(dataset: Dataset) -> Task:
    """The task that a data set's labels pose."""
    return Classification(len(dataset.classes))
