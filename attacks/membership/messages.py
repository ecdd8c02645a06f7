"""Membership scores from what clients send, and not from a trained model."""

import numpy as np
from numpy.typing import ArrayLike
from scipy import special
from scipy.spatial.distance import cdist

_CLIENTS_FOR_OWN_VARIANCE = 6


def fedmia(target: ArrayLike, others: ArrayLike, drop_outliers: bool = False) -> np.ndarray:
    """Membership scores from one round's client updates, by FedMIA (Zhu et al., 2025): Φ((M − mean)/deviation).

    The measurement M is minus a candidate's loss under a client's model (variant I), or the cosine between its gradient
    and the client's descent (variant II). Average the scores over rounds.

    Args:
        target: M for the attacked client, [candidates].
        others: M for the other clients, [clients, candidates], which give the mean and the deviation. NaN marks a
            missing one. With few clients the variance is pooled over candidates.
        drop_outliers: Whether to leave out those over three deviations above the mean, as variant II does.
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
    """Membership scores by LiRA (Carlini et al., 2022) where a signal is a vector, with one variance a coordinate.

    Args:
        target: The attacked run's signals, [candidates, size].
        shadows: The shadow runs', [shadows, candidates, size].
        members: Whether each shadow trained on each candidate, [shadows, candidates].
    """
    target, shadows = np.asarray(target, dtype=np.float64), np.asarray(shadows, dtype=np.float64)
    inside = np.asarray(members, dtype=bool)[..., None]
    if shadows.shape[1:] != target.shape or inside.all(0).any() or not inside.any(0).all():
        raise ValueError("each candidate needs a signal from a shadow that holds it and from one that does not")
    centres = [(shadows * used).sum(0) / used.sum(0) for used in (inside, ~inside)]
    variance = np.square(shadows - shadows.mean(0)).mean((0, 1)) + 1e-12
    return ((target - (centres[0] + centres[1]) / 2) * (centres[0] - centres[1]) / variance).sum(1)


def student_logits(anchors: ArrayLike, logits: ArrayLike, records: ArrayLike) -> np.ndarray:
    """A stand-in for a hidden model's logits on some records, by kernel ridge regression on the logits that it shared.

    Args:
        anchors: The flat public inputs on which it shared them, [anchors, features].
        logits: What it shared, [anchors, classes].
        records: The flat records to predict for, [records, features].
    """
    logits = np.asarray(logits, dtype=np.float64)
    among, across = cdist(anchors, anchors, "sqeuclidean"), cdist(records, anchors, "sqeuclidean")
    width = max(float(among.mean()), 1e-12)
    weights = np.linalg.solve(
        np.exp(-among / width) + 1e-3 * np.eye(len(among)), logits - logits.mean(1, keepdims=True)
    )
    return np.exp(-across / width) @ weights
