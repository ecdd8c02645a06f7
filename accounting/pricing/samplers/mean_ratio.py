"""The likelihood ratio of an epoch in which a row is in one batch, drawn uniformly: the mean of the batches' ratios.

Its law is built by doubling, on a grid. Splitting each value between its two neighbours, with its mean kept, gives a
pair that dominates the true one. Merging the values in each cell discards information, and so gives an attack.
"""

from functools import lru_cache
from typing import NamedTuple

import numpy as np

from accounting.pricing.mixtures import Mixture

_SPLIT_POINTS = 1000
_MERGED_POINTS = 500
_GAUSSIAN_REACH = 11
_NEGLIGIBLE = 1e-30


class Ratios(NamedTuple):
    """The values that the likelihood ratio takes, in order, and their chances without the row."""

    values: np.ndarray
    chances: np.ndarray


def least_relative_noise(laplace: bool) -> float:
    """The least noise, over the row's shift, at which the ratios stay within the range of floating-point numbers."""
    return 0.01 if laplace else 0.1


@lru_cache(maxsize=256)
def mean_ratio(batches: int, noise: float, laplace: bool, dominating: bool) -> Ratios:
    """For a row that shifts its batch by 1."""
    points = _SPLIT_POINTS if dominating else _MERGED_POINTS
    if batches == 1:
        ratios, grid = _one_batch(noise, laplace, points)
    else:
        part = 1 if batches % 2 else batches // 2
        first, second = (mean_ratio(count, noise, laplace, dominating) for count in (part, batches - part))
        means = np.add.outer(first.values * part, second.values * (batches - part)) / batches
        ratios = Ratios(means.ravel(), np.outer(first.chances, second.chances).ravel())
        grid = _grid(ratios, points)
    values, chances = _split(ratios, grid) if dominating else _merged(ratios, grid)
    possible = chances > 1e-290
    return Ratios(values[possible], chances[possible] / chances.sum())


def _one_batch(noise: float, laplace: bool, points: int) -> tuple[Ratios, np.ndarray]:
    """The outputs in cells, and the ratios at the cells' edges."""
    reach = 0 if laplace else _GAUSSIAN_REACH * noise
    edges = np.linspace(-reach, 1 + reach, points)
    present, absent = (Mixture(np.array([mean]), np.zeros(1), noise, laplace) for mean in (1.0, 0.0))
    log_chances = absent.log_masses(edges)
    ratios = Ratios(np.exp(present.log_masses(edges) - log_chances), np.exp(log_chances))
    return ratios, np.exp(present.log_density(edges) - absent.log_density(edges))


def _grid(ratios: Ratios, points: int) -> np.ndarray:
    """Fine around the usual values, and coarser towards the last that either law can give."""
    logs = np.log(ratios.values)
    centre = ratios.chances @ logs
    spread = 3 * np.sqrt(ratios.chances @ (logs - centre) ** 2)
    likely = logs[ratios.chances * (1 + ratios.values) > _NEGLIGIBLE]
    low, high = np.arcsinh((np.array([likely.min(), likely.max()]) - centre) / spread)
    return np.exp(centre + spread * np.sinh(np.linspace(low, high, points)))


def _split(ratios: Ratios, grid: np.ndarray) -> Ratios:
    values = ratios.values.clip(grid[0], grid[-1])
    above = np.searchsorted(grid, values).clip(1, len(grid) - 1)
    low, high = grid[above - 1], grid[above]
    density = ratios.chances / (high - low)
    raised, lowered = density * (values - low), density * (high - values)
    return Ratios(grid, np.bincount(above, raised, len(grid)) + np.bincount(above - 1, lowered, len(grid)))


def _merged(ratios: Ratios, grid: np.ndarray) -> Ratios:
    cells = np.searchsorted(grid, ratios.values)
    chances, with_row = np.bincount(cells, ratios.chances), np.bincount(cells, ratios.chances * ratios.values)
    return Ratios(with_row / np.maximum(chances, 1e-300), chances)
