"""The likelihood-ratio attack (Carlini et al., 2022), on logit margins."""

import numpy as np
from numpy.typing import ArrayLike

from attacks.membership.shadows import checked

_SHADOWS_FOR_OWN_VARIANCE = 64
_LEAST_DEVIATION = 1e-6


def lira(target: ArrayLike, shadows: ArrayLike, members: ArrayLike) -> np.ndarray:
    """Membership scores by the likelihood-ratio attack (Carlini et al., 2022): ln N(s; IN) − ln N(s; OUT).

    A Gaussian is fitted to each candidate's signals s in the shadows that trained on it (IN), and one to the others
    (OUT). The shadows must repeat the target's whole recipe, noise included, or the attack is weak with no sign of it.

    Args:
        target: The attacked model's `logit_margin`, [candidates].
        shadows: The shadow models', [shadows, candidates].
        members: Whether each shadow trained on each candidate. A candidate needs two shadows IN and two OUT.

    >>> shadows, members = [[5, 5], [7, 7], [0, 0], [2, 2]], [[1, 1], [1, 1], [0, 0], [0, 0]]
    >>> lira([6, 1], shadows, members).tolist()
    [12.5, -12.5]
    """
    target, shadows, members = checked(target, shadows, members, least_in=2, least_out=2)

    def log_density(used: np.ndarray) -> np.ndarray:
        centre, deviation = _fit(shadows, used)
        return -0.5 * ((target - centre) / deviation) ** 2 - np.log(deviation)

    return log_density(members) - log_density(~members)


def lira_offline(target: ArrayLike, shadows: ArrayLike, members: ArrayLike) -> np.ndarray:
    """Membership scores by LiRA's one-sided test (Carlini et al., 2022): (s − centre)/deviation over the OUT shadows.

    The arguments are those of `lira`, but no shadow need have trained on a candidate.
    """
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
