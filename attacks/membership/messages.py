"""Membership scores from what clients send, and not from a trained model."""

import numpy as np
from numpy.typing import ArrayLike
from scipy import special
from scipy.spatial.distance import cdist

_CLIENTS_FOR_OWN_VARIANCE = 6


def fedmia(target: ArrayLike, others: ArrayLike, drop_outliers: bool = False) -> np.ndarray:
    """One round of FedMIA: Φ((M(target) − mean)/sd) over the other clients' measurements, [clients, candidates].

    M is minus a candidate's loss under a client's model (variant I), or the cosine between its gradient and the
    client's descent (variant II, which drops outliers). NaN marks a missing measurement. With few clients the
    variance is pooled over candidates. Average the scores over rounds.
    """
    target, others = np.asarray(target, dtype=np.float64), np.ma.masked_invalid(np.asarray(others, dtype=np.float64))
    if others.ndim != 2 or others.shape[1:] != target.shape:
        raise ValueError(f"expected target [candidates] and others [clients, candidates], not {others.shape}")
    if drop_outliers:
        others = np.ma.masked_where(others > others.mean(0) + 3 * others.std(0), others)
    variance = others.var(0).filled(0)
    variance = variance if len(others) >= _CLIENTS_FOR_OWN_VARIANCE else variance.mean()
    return np.nan_to_num(special.ndtr((target - others.mean(0).filled(np.nan)) / np.sqrt(variance + 1e-8)), nan=0.5)


def vector_lira(target: ArrayLike, shadows: ArrayLike, members: ArrayLike) -> np.ndarray:
    """LiRA where a candidate's signal is a vector, with one variance for each coordinate.

    `target` is [candidates, size], `shadows` [shadows, candidates, size] and `members` [shadows, candidates].
    """
    target, shadows = np.asarray(target, dtype=np.float64), np.asarray(shadows, dtype=np.float64)
    inside = np.asarray(members, dtype=bool)[..., None]
    if shadows.shape[1:] != target.shape or inside.all(0).any() or not inside.any(0).all():
        raise ValueError("each candidate needs a signal from a shadow that holds it and from one that does not")
    centres = [(shadows * used).sum(0) / used.sum(0) for used in (inside, ~inside)]
    variance = np.square(shadows - shadows.mean(0)).mean((0, 1)) + 1e-12
    return ((target - (centres[0] + centres[1]) / 2) * (centres[0] - centres[1]) / variance).sum(1)


def student_logits(anchors: ArrayLike, logits: ArrayLike, records: ArrayLike) -> np.ndarray:
    """What a kernel student, fitted to a model's logits on the anchors, predicts for flat records."""
    logits = np.asarray(logits, dtype=np.float64)
    among, across = cdist(anchors, anchors, "sqeuclidean"), cdist(records, anchors, "sqeuclidean")
    width = max(float(among.mean()), 1e-12)
    weights = np.linalg.solve(
        np.exp(-among / width) + 1e-3 * np.eye(len(among)), logits - logits.mean(1, keepdims=True)
    )
    return np.exp(-across / width) @ weights
