"""The target of a regression: its scaling, and the bins that stand in for classes when rows are dealt out."""

from dataclasses import dataclass

import numpy as np

from privfed.data.encoding import MOST_DEVIATIONS, NumberEncoding
from privfed.data.public_rows import PublicRows
from privfed.data.source import Categories, Numbers

STRATA = 5


@dataclass(frozen=True)
class TargetEncoding:
    """A target as (value − `centre`) / `scale`, from declared bounds or the public split. Training sees ±`reach`."""

    name: str
    centre: float
    scale: float
    reach: float = MOST_DEVIATIONS

    @classmethod
    def fit(cls, target: Numbers, public: PublicRows) -> "TargetEncoding":
        fitted = NumberEncoding.fit(target, public)
        return cls(fitted.name, fitted.centre, fitted.scale, fitted.reach)

    def encode(self, values: np.ndarray, test: np.ndarray) -> np.ndarray:
        """The `test` rows are not clamped, since that would hide part of a model's error."""
        largest = float(np.finfo(np.float32).max)
        with np.errstate(over="ignore"):
            scaled = ((values - self.centre) / self.scale).clip(-largest, largest)
        y = scaled.clip(-self.reach, self.reach)
        y[test] = scaled[test]
        return y.astype(np.float32)

    def decode(self, y: np.ndarray) -> np.ndarray:
        """Targets or predictions in the user's units."""
        return np.asarray(y, dtype=np.float64) * self.scale + self.centre


def binned(values: np.ndarray, sample: np.ndarray) -> np.ndarray:
    """Each value's bin, out of at most `STRATA` that hold equal shares of the `sample`."""
    edges = np.unique(np.quantile(sample, np.arange(1, STRATA) / STRATA, method="lower"))
    return np.searchsorted(edges, values).astype(np.int64)


def as_strata(target: Numbers) -> Categories:
    """The labels of a regression's source: nameless bins, which only spread the target evenly over the splits."""
    return Categories(target.name, binned(target.values, target.values), ())
