"""What a model's output says about one record, in float64."""

import numpy as np
from numpy.typing import ArrayLike
from scipy import special


def logit_margin(logits: ArrayLike, labels: ArrayLike) -> np.ndarray:
    """A model's confidence in each record's true label, as ln(p/(1 − p)). It does not saturate as p does.

    It is LiRA's signal (Carlini et al., 2022).

    Args:
        logits: [..., records, classes].
        labels: [records], as class numbers.

    >>> logit_margin([[3, 1], [3, 1]], [0, 1]).tolist()
    [2.0, -2.0]
    """
    scores, labels = np.asarray(logits, dtype=np.float64), np.asarray(labels)
    if scores.ndim < 2 or labels.shape != scores.shape[-2:-1]:
        raise ValueError(f"logits {scores.shape} need one label for each record, and labels are {labels.shape}")
    if not np.isin(labels, np.arange(scores.shape[-1])).all():
        raise ValueError(f"labels must be class numbers from 0 to {scores.shape[-1] - 1}")
    is_true = np.arange(scores.shape[-1]) == labels[:, None]
    others = np.where(is_true, -np.inf, scores)
    # SciPy's logsumexp spends most of a small call on its arguments, and a study makes many.
    largest = np.nan_to_num(others.max(-1, keepdims=True), posinf=0, neginf=0)
    with np.errstate(divide="ignore", over="ignore"):
        rest = np.log(np.exp(others - largest).sum(-1)) + largest[..., 0]
    return np.where(is_true, scores, 0).sum(-1) - rest


def label_probability(logits: ArrayLike, labels: ArrayLike, temperature: float = 2.0) -> np.ndarray:
    """The softmax probability of each record's true label, which is RMIA's signal (Zarifzadeh et al., 2024).

    Args:
        logits: [..., records, classes].
        labels: [records], as class numbers.
        temperature: What the logits are divided by first.
    """
    return special.expit(logit_margin(np.asarray(logits, dtype=np.float64) / temperature, labels))


def loss_threshold(margins: ArrayLike) -> np.ndarray:
    """Membership scores by the loss attack (Yeom et al., 2018): minus each record's cross-entropy.

    It needs no shadows, and mistakes easy records for members.

    Args:
        margins: The target model's `logit_margin` for each candidate.
    """
    return special.log_expit(np.asarray(margins, dtype=np.float64))
