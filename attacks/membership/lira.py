"""The likelihood-ratio attack (Carlini et al., 2022), on logit margins."""

import numpy as np
from numpy.typing import ArrayLike

from attacks.membership.shadows import checked

_SHADOWS_FOR_OWN_VARIANCE = 64
_LEAST_DEVIATION = 1e-6


def lira(target: ArrayLike, shadows: ArrayLike, members: ArrayLike) -> np.ndarray:
    """ln N(s; IN) − ln N(s; OUT), with a Gaussian fitted to each candidate's IN and OUT shadows.

    The shadows must repeat the target's whole recipe, noise included, or the attack is weak without a sign of it.
    """
    target, shadows, members = checked(target, shadows, members, least_in=2, least_out=2)

    def log_density(used: np.ndarray) -> np.ndarray:
        centre, deviation = _fit(shadows, used)
        return -0.5 * ((target - centre) / deviation) ** 2 - np.log(deviation)

    return log_density(members) - log_density(~members)


def lira_offline(target: ArrayLike, shadows: ArrayLike, members: ArrayLike) -> np.ndarray:
    """(s − centre)/deviation over the OUT shadows alone: the paper's one-sided test."""
    target, shadows, members = checked(target, shadows, members, least_in=0, least_out=2)
    centre, deviation = _fit(shadows, ~members)
    return (target - centre) / deviation


def _fit(shadows: np.ndarray, used: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    signals = np.where(used, shadows, np.nan)
    centre = np.nanmedian(signals, axis=0)
    if len(shadows) >= _SHADOWS_FOR_OWN_VARIANCE:
        deviation = np.nanstd(signals, axis=0)
    else:
        deviation = np.sqrt(np.nanmean((signals - centre) ** 2))
    return centre, np.maximum(deviation, _LEAST_DEVIATION)
