"""The robust membership inference attack (Zarifzadeh, Liu and Shokri, 2024), on true-label probabilities.

`population` holds the target's signals for records that no model trained on, and `shadow_population` the shadows'.
"""

import numpy as np
from numpy.typing import ArrayLike

from attacks.membership.metrics import auc
from attacks.membership.shadows import checked

_DEFAULT_A = 0.3
_LEAST_PROBABILITY = 1e-300


def rmia(
    target: ArrayLike,
    shadows: ArrayLike,
    members: ArrayLike,
    population: ArrayLike,
    shadow_population: ArrayLike,
    gamma: float = 1.0,
) -> np.ndarray:
    """Membership scores by the robust membership inference attack (Zarifzadeh, Liu and Shokri, 2024).

    A candidate x scores the share of population records u with ratio(x)/ratio(u) > γ, where a record's ratio is its
    signal in the target over its mean signal in the shadows.

    Args:
        target: The attacked model's `label_probability`, [candidates].
        shadows: The shadow models', [shadows, candidates].
        members: Whether each shadow trained on each candidate. A candidate needs one that did and one that did not.
        population: The target's signals for records that no model trained on, [records].
        shadow_population: The shadows' signals for those, [shadows, records].
        gamma: γ.
    """
    target, shadows, members = checked(target, shadows, members, least_in=1, least_out=1)
    expected = (shadows.mean(0, where=members) + shadows.mean(0, where=~members)) / 2
    return _share_beaten(_ratio(target, expected), _ratio(population, np.mean(np.asarray(shadow_population), 0)), gamma)


def rmia_offline(
    target: ArrayLike,
    shadows: ArrayLike,
    members: ArrayLike,
    population: ArrayLike,
    shadow_population: ArrayLike,
    gamma: float = 1.0,
    a: float | None = None,
) -> np.ndarray:
    """Membership scores by RMIA (Zarifzadeh et al., 2024) from only the shadows that did not train on a candidate.

    The mean signal is estimated from theirs as ((1 + a)·P_out + (1 − a))/2. Without `a`, that is tuned by attacking
    the first shadow, and never with the target's membership. The other arguments are those of `rmia`.
    """
    target, shadows, members = checked(target, shadows, members, least_in=0, least_out=1)
    a = _tuned_a(shadows, members) if a is None else a
    expected = _offline_mean(shadows.mean(0, where=~members), a)
    expected_in_population = _offline_mean(np.mean(np.asarray(shadow_population), 0), a)
    return _share_beaten(_ratio(target, expected), _ratio(population, expected_in_population), gamma)


def _offline_mean(out: np.ndarray, a: float) -> np.ndarray:
    return ((1 + a) * out + (1 - a)) / 2


def _ratio(probability: ArrayLike, expected: np.ndarray) -> np.ndarray:
    return np.asarray(probability, dtype=np.float64) / np.maximum(expected, _LEAST_PROBABILITY)


def _tuned_a(shadows: np.ndarray, members: np.ndarray) -> float:
    # The first shadow's twin is left out too, since it is OUT exactly where the first is IN.
    others_out = ~members[2:]
    if not others_out.any(axis=0).all() or members[0].all() or not members[0].any():
        return _DEFAULT_A
    out = shadows[2:].mean(0, where=others_out)
    return float(max(np.linspace(0, 1, 11), key=lambda a: auc(_ratio(shadows[0], _offline_mean(out, a)), members[0])))


def _share_beaten(ratios: np.ndarray, population_ratios: np.ndarray, gamma: float) -> np.ndarray:
    """A small population would tie the top candidates and hide them at low FPR, so the ratio breaks ties."""
    beaten = np.searchsorted(np.sort(population_ratios, axis=None) * gamma, ratios, side="left")
    return (beaten + ratios / (1 + ratios)) / (population_ratios.size + 1)
