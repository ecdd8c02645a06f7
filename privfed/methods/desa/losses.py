"""DeSA's losses, for each client of a stack."""

from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from privfed.tasks.classification import cross_entropy

_CONTRAST_TEMPERATURE = 0.07
_SHORTEST = 1e-12


def distillation_loss(logits: Tensor, y: Tensor, teacher: Tensor, temperature: float) -> Tensor:
    """0.1·CE + 0.9·τ²·(1/L)·KL(teacher ‖ student). The 1/L is the official code's, which averages over classes."""
    ours, theirs = ((values.mT / temperature).log_softmax(1) for values in (logits, teacher))
    divergence = functional.kl_div(ours, theirs, reduction="none", log_target=True).mean((1, 2))
    return 0.1 * cross_entropy(logits, y).mean(1) + 0.9 * temperature**2 * divergence


def contrastive_loss(features: Tensor, y: Tensor, mask: Tensor, anchors: Tensor, anchor_labels: Tensor) -> Tensor:
    """The mean supervised contrastive loss over a batch's rows and the anchors', whose features are constant."""
    real = functional.pad(mask, (0, anchors.shape[1]), value=True)
    return _Contrastive.apply(features, anchors.detach(), torch.cat([y, anchor_labels], 1), real)


class _Contrastive(torch.autograd.Function):
    """`contrastive_loss` with its gradient in closed form, which takes a third of autograd's time."""

    @staticmethod
    def forward(ctx: Any, features: Tensor, anchors: Tensor, labels: Tensor, real: Tensor) -> Tensor:
        units, own = torch.cat([features, anchors], 1), features.shape[1]
        lengths = units.norm(dim=2, keepdim=True).clamp_(min=_SHORTEST)
        likeness = torch.bmm(units.div_(lengths), units.mT).div_(_CONTRAST_TEMPERATURE)
        others = real[:, None].to(units.dtype) * (1 - torch.eye(real.shape[1], dtype=units.dtype, device=units.device))
        positives = (labels[:, :, None] == labels[:, None]) * others
        counts = positives.sum(2, keepdim=True)
        weights = (real[..., None] & (counts > 0)) / real.sum(1)[:, None, None].to(units.dtype)
        shares = positives.mul_(weights / counts.clamp(min=1))
        powers = others.mul_(likeness.exp())  # a likeness is at most 1/τ, so none overflows
        totals = powers.sum(2, keepdim=True).clamp_(min=_SHORTEST)
        slopes = powers.mul_(weights / totals).sub_(shares)
        on_units = torch.bmm(slopes[:, :own] + slopes[:, :, :own].mT, units)
        along = (on_units * units[:, :own]).sum(2, keepdim=True)
        on_units.addcmul_(units[:, :own], along, value=-1).div_(_CONTRAST_TEMPERATURE * lengths[:, :own])
        ctx.save_for_backward(on_units)
        return (weights * totals.log()).sum((1, 2)) - shares.mul_(likeness).sum((1, 2))

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        return ctx.saved_tensors[0] * gradient[:, None, None], None, None, None


def contrast_with_anchors(features: Tensor, y: Tensor, anchors: Tensor, anchor_labels: Tensor) -> Tensor:
    """Each record's loss against the anchors alone, [clients, records]. The ordinary loss would couple records."""
    units, theirs = functional.normalize(features, dim=2), functional.normalize(anchors.detach(), dim=2)
    positives = y[:, :, None] == anchor_labels[:, None]
    shares = positives / positives.sum(2, keepdim=True).clamp(min=1)
    return -((units @ theirs.mT / _CONTRAST_TEMPERATURE).log_softmax(2) * shares).sum(2)
