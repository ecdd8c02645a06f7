"""What a model's output says about one record, in float64."""

import numpy as np
from numpy.typing import ArrayLike
from scipy import special


def logit_margin(logits: ArrayLike, labels: ArrayLike) -> np.ndarray:
    """ln(p/(1 − p)) of the true label, from logits [..., records, classes]. It does not saturate as p does."""
    scores, labels = np.asarray(logits, dtype=np.float64), np.asarray(labels)
    if scores.ndim < 2 or labels.shape != scores.shape[-2:-1]:
        raise ValueError(f"logits {scores.shape} need one label for each record, and labels are {labels.shape}")
    if not np.isin(labels, np.arange(scores.shape[-1])).all():
        raise ValueError(f"labels must be class numbers from 0 to {scores.shape[-1] - 1}")
    is_true = np.arange(scores.shape[-1]) == labels[:, None]
    return np.where(is_true, scores, 0).sum(-1) - special.logsumexp(np.where(is_true, -np.inf, scores), axis=-1)


def label_probability(logits: ArrayLike, labels: ArrayLike, temperature: float = 2.0) -> np.ndarray:
    """The softmax probability of the true label, which is RMIA's signal."""
    return special.expit(logit_margin(np.asarray(logits, dtype=np.float64) / temperature, labels))


def loss_threshold(margins: ArrayLike) -> np.ndarray:
    """Minus the cross-entropy (Yeom et al., 2018). It needs no shadows, and mistakes easy records for members."""
    return special.log_expit(np.asarray(margins, dtype=np.float64))
