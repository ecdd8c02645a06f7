"""Which shadow model trains on which candidate."""

import numpy as np
from numpy.typing import ArrayLike


def paired_halves(models: int, candidates: int, generator: np.random.Generator) -> np.ndarray:
    """A mask [models, candidates] of who trains on what, in which each pair of models splits the candidates.

    Every candidate is in exactly half of the models, and non-members are drawn just as members are.

    Args:
        models: The number of models, which must be even.
        candidates: The number of records.
        generator: The source of the fair coins that split them.

    >>> paired_halves(4, 3, np.random.default_rng(0)).sum(0).tolist()
    [2, 2, 2]
    """
    if models < 2 or models % 2:
        raise ValueError(f"models come in pairs, so their number must be even and at least 2, not {models}")
    coins = np.stack([generator.random(candidates) < 0.5 for _ in range(models // 2)])
    return np.stack([coins, ~coins], axis=1).reshape(models, candidates)


def checked(
    target: ArrayLike, shadows: ArrayLike, members: ArrayLike, *, least_in: int, least_out: int
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    target, shadows = np.asarray(target, dtype=np.float64), np.asarray(shadows, dtype=np.float64)
    members = np.asarray(members, dtype=bool)
    if shadows.ndim != 2 or members.shape != shadows.shape or target.shape[-1:] != shadows.shape[1:]:
        raise ValueError(
            f"expected target [candidates] with shadows and members [shadows, candidates], "
            f"and found {target.shape}, {shadows.shape} and {members.shape}"
        )
    if not (np.isfinite(target).all() and np.isfinite(shadows).all()):
        raise ValueError("a signal is NaN or infinite, so a model has diverged")
    if members.sum(0).min() < least_in or (~members).sum(0).min() < least_out:
        raise ValueError(
            f"too few shadows: each candidate must be in at least {least_in} and out of at least {least_out}"
        )
    return target, shadows, members
