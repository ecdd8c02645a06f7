"""What is known of an array that holds nothing but noise."""

from dataclasses import dataclass
from typing import Any

import numpy as np


@dataclass(frozen=True)
class Tag:
    """`scale` is a Gaussian's deviation or a Laplace scale: one number, or one for each value.

    `values` is a copy of the array. An array that no longer equals it was changed in a way that was not followed.
    """

    kind: str
    scale: np.ndarray
    values: np.ndarray

    @classmethod
    def of(cls, kind: str, scale: Any, values: np.ndarray) -> "Tag":
        scale = np.abs(np.asarray(scale, dtype=np.float64))
        if scale.ndim == 0:
            return cls(kind, np.asarray(scale), np.array(values))
        if scale.size and scale.min() == scale.max():
            return cls(kind, np.asarray(scale.flat[0]), np.array(values))
        return cls(kind, np.broadcast_to(scale, np.shape(values)), np.array(values))

    def describes(self, values: np.ndarray) -> bool:
        return np.array_equal(self.values, values)

    def times(self, factor: Any) -> "Tag":
        return Tag.of(self.kind, self.scale * factor, self.values * factor)

    def plus(self, other: "Tag", values: np.ndarray) -> "Tag | None":
        """The tag of a sum of two draws, which are taken to be independent. Laplace noise does not stay so."""
        if self.kind != "gaussian" or other.kind != "gaussian":
            return None
        return Tag.of(self.kind, np.hypot(self.scale, other.scale), values)
