"""Ways to turn a membership signal into a score, by comparing it with the same signal in shadow federations."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from attacks import membership


@dataclass(frozen=True)
class Calibration:
    """A way to turn a target federation's signals into membership scores.

    Attributes:
        score: Takes the target's signals [candidates, …], the shadows' [shadows, candidates, …], and which candidates
            each shadow held. It returns a score for each candidate, which is higher for members.
        least_shadows: How many it needs.
        takes_population: Whether the signals go on after the candidates, with one for each of `view.population`.
    """

    score: Callable[[np.ndarray, np.ndarray, np.ndarray], np.ndarray]
    least_shadows: int
    takes_population: bool = False


def _as_it_is(target: np.ndarray, shadows: np.ndarray, members: np.ndarray) -> np.ndarray:
    return target


def _over_the_mean(target: np.ndarray, shadows: np.ndarray, members: np.ndarray) -> np.ndarray:
    return target / np.maximum(shadows.mean(0), 1e-30)


def _likelihood_ratio(target: np.ndarray, shadows: np.ndarray, members: np.ndarray) -> np.ndarray:
    return (membership.vector_lira if target.ndim == 2 else membership.lira)(target, shadows, members)


UNCALIBRATED = Calibration(_as_it_is, 0)
"""The signal is the score."""
RATIO = Calibration(_over_the_mean, 2)
"""A positive signal over its mean in the shadows (Zarifzadeh et al., 2024)."""
LIRA = Calibration(_likelihood_ratio, 4)
"""The likelihood ratio of a signal or a vector of them, under normal laws fitted in and out (Carlini et al., 2022)."""
