"""Guesses at private records that need no message and no knowledge of the victim, only public records."""

import numpy as np

from accounting.streams import Streams
from privfed.data.dataset import Dataset
from privfed.data.encoding import NumberEncoding, TableEncoding


def typical_records(dataset: Dataset, trials: int, count: int, told: np.ndarray | None = None) -> np.ndarray:
    """Typical public records, [trials, count, …].

    They are those of the strata that the attacker is `told`, [trials, count]. Otherwise a batch has the public split's
    mix of strata, and a lone record is typical of the whole split.
    """
    x, strata = dataset.x[dataset.splits.public], dataset.strata[dataset.splits.public]
    if told is None:
        mix = np.quantile(strata, (np.arange(count) + 0.5) / count, method="lower") if count > 1 else [-1]
        told = np.tile(mix, (trials, 1))
    wanted, places = np.unique(told, return_inverse=True)
    typical = [_typical(dataset, x[strata == own] if (strata == own).any() else x) for own in wanted]
    return np.stack(typical)[places.reshape(trials, count)]


def drawn_records(dataset: Dataset, trials: int, count: int, told: np.ndarray | None = None) -> np.ndarray:
    """Public records drawn at random, [trials, count, …], from the strata that the attacker is `told`, if any."""
    order = Streams.from_seed(0).public("baseline").permutation(dataset.splits.public)
    rows = np.resize(order, (trials, count))
    for stratum in np.intersect1d(() if told is None else told, dataset.strata[order]):
        rows[told == stratum] = np.resize(order[dataset.strata[order] == stratum], np.sum(told == stratum))
    return dataset.x[rows]


def _typical(dataset: Dataset, x: np.ndarray) -> np.ndarray:
    """The mean. A table's numbers count only if they are nearly exact, so each is the one that is right most often."""
    typical = x.mean(0)
    if isinstance(dataset.encoding, TableEncoding):
        start = 0
        for column in dataset.encoding.columns:
            if isinstance(column, NumberEncoding):
                values = x[:, start : start + column.width]
                options = np.vstack([values.mean(0), np.quantile(values, np.linspace(0, 1, 41), 0, method="lower")])
                typical[start : start + column.width] = max(options, key=lambda own: column.agrees(values, own).sum())
            start += column.width
    return typical
