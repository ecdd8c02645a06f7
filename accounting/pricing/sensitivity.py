"""How far one unit can move a whole run whose noise is correlated between rounds.

A *strategy* is a matrix S. Round i releases its sum plus (S⁻¹Z)ᵢ, with Z independent and Gaussian, so the run is one
Gaussian release of S times the sums. Its sensitivity Δ is in clip norms, under zero-out neighbours.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache, lru_cache
from typing import NamedTuple

import numpy as np

from accounting.validation import InvalidValueError, check_count

MOST_ROUNDS = 10**7
_MOST_TREE_WORK = 1_000_000


class Squared(NamedTuple):
    """Δ² is from `least` to `most`. They are equal where it is known exactly."""

    least: float
    most: float


@dataclass(frozen=True)
class Turns:
    """When a unit may take part: in at most `most` of the rounds, any two of which are j − i ≥ `separation` apart."""

    rounds: int
    separation: int
    most: int | None = None

    def __post_init__(self) -> None:
        if check_count("steps", self.rounds) > MOST_ROUNDS:
            raise InvalidValueError("steps", f"must be at most {MOST_ROUNDS:,} under correlated noise")
        check_count("separation", self.separation, least=1)
        if self.most is not None:
            check_count("turns", self.most, least=1)

    @property
    def count(self) -> int:
        """The most turns that fit into the rounds."""
        fitting = -(-self.rounds // self.separation)
        return min(fitting, self.most or fitting)


def blt_column(decays: Sequence[float], weights: Sequence[float], rounds: int) -> np.ndarray:
    """The first column of a buffered linear Toeplitz strategy: c₀ = 1, and cⱼ = Σ weight·decay^(j − 1)."""
    column = np.zeros(rounds)
    column[:1] = 1
    for decay, weight in zip(decays, weights, strict=True):
        column[1:] += weight * decay ** np.arange(rounds - 1.0)
    return column


def toeplitz_sensitivity(column: np.ndarray, turns: Turns) -> Squared:
    """Δ² of the lower-triangular Toeplitz strategy with this first column, and zeros after it.

    The earliest turns are the worst if the column is neither negative nor rising (McMahan, Xu and Zhang, 2024), or
    so short that turns never overlap. Any other column is bounded by the least such one above it.
    """
    column = column[: turns.rounds]
    shown = _at_earliest_turns(column, turns)
    if len(column) <= turns.separation:
        return Squared(shown, shown)
    return Squared(shown, _at_earliest_turns(np.maximum.accumulate(np.abs(column)[::-1])[::-1], turns))


def _at_earliest_turns(column: np.ndarray, turns: Turns) -> float:
    if not turns.rounds:
        return 0.0
    width = min(turns.separation, turns.rounds)
    sums = np.pad(column, (0, turns.rounds - len(column) + -turns.rounds % width)).reshape(-1, width).cumsum(0)
    sums[turns.count :] -= sums[: -turns.count].copy()
    return float(np.square(sums.ravel()[: turns.rounds]).sum())


@lru_cache(maxsize=64)
def tree_sensitivity(turns: Turns) -> Squared:
    """Δ² of tree aggregation without restarts (Kairouz et al., 2021).

    It is the largest Σ (turns under a node)² over the complete dyadic blocks. If finding that would take more than
    seconds, the earliest turns bound it below, and packing each level by itself bounds it above.
    """
    earliest, least, most = np.arange(turns.count) * min(turns.separation, turns.rounds), 0, 0
    for height in range(int(turns.rounds).bit_length()):
        nodes = turns.rounds >> height
        least += int(np.square(np.bincount(earliest >> height)[:nodes]).sum())
        room = -(-(1 << height) // turns.separation)
        full, rest = divmod(min(turns.count, nodes * room), room)
        most += full * room**2 + rest**2
    if least < most and (exact := _searched(turns)) is not None:
        return Squared(exact, exact)
    return Squared(least, most)


class _TooSlowError(Exception):
    pass


# Ways to fill some rounds: the turns taken, the rounds that are still barred afterwards, and Σ (turns under a node)².
_Ways = list[tuple[int, int, int]]


def _searched(turns: Turns) -> int | None:
    work, allowed = 0, turns.count

    def followed(ways: _Ways, height: int) -> _Ways:
        nonlocal work
        best: dict[tuple[int, int], int] = {}
        for taken, barred, total in ways:
            onward = block(height, barred)
            if (work := work + len(onward)) > _MOST_TREE_WORK:
                raise _TooSlowError
            for more, left, added in onward:
                if taken + more <= allowed and best.get((taken + more, left), -1) < total + added:
                    best[taken + more, left] = total + added
        kept: _Ways = []
        for (taken, barred), total in sorted(best.items()):
            if not kept or kept[-1][0] < taken or kept[-1][2] < total:  # or another way is as good, and bars less
                kept.append((taken, barred, total))
        return kept

    @cache
    def block(height: int, barred: int) -> _Ways:
        if barred >= 1 << height:
            return [(0, barred - (1 << height), 0)]
        if height == 0:
            return [(0, 0, 0), (1, turns.separation - 1, 1)]
        halves = followed(block(height - 1, barred), height - 1)
        return [(taken, left, total + taken**2) for taken, left, total in halves]

    ways = [(0, 0, 0)]
    try:
        for height in reversed(range(int(turns.rounds).bit_length())):
            if turns.rounds >> height & 1:
                ways = followed(ways, height)
    except _TooSlowError:
        return None
    return max(total for _, _, total in ways)
