"""A metric on a test set, with what it takes to say how far another test set would move it."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True)
class Estimate:
    """A metric's value on some records.

    Attributes:
        value: The metric.
        influence: To first order, the value's error is the sum of these, one for each record.
        least_error: A floor for results such as 5 of 5 right, whose records show no spread.

    >>> round(Estimate.mean(np.array([1.0, 3.0, 5.0, 7.0])).standard_error(), 3)
    1.118
    """

    value: float
    influence: np.ndarray
    least_error: float = 0.0

    @classmethod
    def mean(cls, values: np.ndarray) -> "Estimate":
        """The mean of one number for each record."""
        return cls(float(values.mean()), (values - values.mean()) / len(values))

    @classmethod
    def share(cls, hits: np.ndarray, among: np.ndarray) -> "Estimate":
        """The share of `hits` among the records of a mask."""
        count, value = int(among.sum()), float(hits[among].mean())
        return cls(value, among * (hits - value) / count, least_error_of_share(count))

    @classmethod
    def average(cls, parts: Sequence["Estimate"]) -> "Estimate":
        """The mean of several on the same records, such as one for each class or model."""
        value, floors = np.mean([part.value for part in parts]), [part.least_error for part in parts]
        influence = np.mean([part.influence for part in parts], axis=0)
        return cls(float(value), influence, float(np.linalg.norm(floors)) / len(parts))

    def standard_error(self, persons: np.ndarray | None = None) -> float:
        """That from sampling the records. The records of one of the `persons` are sampled together."""
        influence = self.influence if persons is None else np.bincount(persons, self.influence)
        return math.hypot(float(np.linalg.norm(influence)), self.least_error)


def least_error_of_share(count: int) -> float:
    """About Agresti and Coull's standard error when all or none of `count` records are hits."""
    return math.sqrt(2) / (count + 4)
