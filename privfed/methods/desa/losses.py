"""DeSA's losses, for each client of a stack."""

import torch
from torch import Tensor
from torch.nn import functional

from privfed.tasks.classification import cross_entropy

_CONTRAST_TEMPERATURE = 0.07


def distillation_loss(logits: Tensor, y: Tensor, teacher: Tensor, temperature: float) -> Tensor:
    """0.1·CE + 0.9·τ²·(1/L)·KL(teacher ‖ student). The 1/L is the official code's, which averages over classes."""
    ours, theirs = ((values.mT / temperature).log_softmax(1) for values in (logits, teacher))
    divergence = functional.kl_div(ours, theirs, reduction="none", log_target=True).mean((1, 2))
    return 0.1 * cross_entropy(logits, y).mean(1) + 0.9 * temperature**2 * divergence


def contrastive_loss(features: Tensor, y: Tensor, mask: Tensor, anchors: Tensor, anchor_labels: Tensor) -> Tensor:
    """The mean supervised contrastive loss over a batch's rows and the anchors', whose features are constant."""
    rows, labels = torch.cat([features, anchors.detach()], 1), torch.cat([y, anchor_labels], 1)
    real = functional.pad(mask, (0, anchors.shape[1]), value=True)
    others = real[:, None] & ~torch.eye(real.shape[1], dtype=torch.bool)
    return (_contrast(rows, labels, rows, labels, others) * real).sum(1) / real.sum(1)


def contrast_with_anchors(features: Tensor, y: Tensor, anchors: Tensor, anchor_labels: Tensor) -> Tensor:
    """Each record's loss against the anchors alone, [clients, records]. The ordinary loss would couple records."""
    return _contrast(features, y, anchors.detach(), anchor_labels, None)


def _contrast(rows: Tensor, labels: Tensor, against: Tensor, their_labels: Tensor, counted: Tensor | None) -> Tensor:
    units = functional.normalize(rows, dim=2)
    likeness = units @ (units if against is rows else functional.normalize(against, dim=2)).mT / _CONTRAST_TEMPERATURE
    positives = labels[:, :, None] == their_labels[:, None]
    if counted is not None:
        positives, likeness = positives & counted, likeness.masked_fill(~counted, -80.0)
    shares = positives / positives.sum(2, keepdim=True).clamp(min=1)
    return -(likeness.log_softmax(2) * shares).sum(2)
