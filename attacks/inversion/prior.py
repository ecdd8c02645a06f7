"""Rebuilding records from a message that holds fewer numbers than they do, with public records as the prior."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Self

import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

_MOST_SHARED, _MOST_OWN, _MOST_RECORDS, _MOST_VALUES = 256, 64, 1000, 2**24
_SHARED_SHARE, _OWN_SHARE = 0.45, 0.45
_STEP_SIZE, _FIRST_SPREAD = 0.2, 0.1


@dataclass(frozen=True)
class NormalPrior:
    """For each target, a normal law for the records of its class. Few public records suffice, as classes share most.

    Attributes:
        means: [targets, …].
        shared: The main directions in which any class varies, each as long as its deviation, [count, inputs].
        own: Those of the target's class, [targets, count, inputs].
        deviations: Each input's, beyond those directions, [inputs].
    """

    means: Tensor
    shared: Tensor
    own: Tensor
    deviations: Tensor

    @classmethod
    def of(cls, x: Tensor, y: Tensor, labels: Tensor) -> Self:
        """For targets with these `labels`, from public records in a random order. An unseen class gets their mean."""
        means = {
            label: (x[y == label] if (y == label).any() else x).mean(0) for label in {*y.tolist(), *labels.tolist()}
        }
        kept = max(2, min(_MOST_RECORDS, _MOST_VALUES // x[0].numel()))
        flat, y = (x[:kept] - torch.stack([means[label] for label in y[:kept].tolist()])).flatten(1), y[:kept]
        _, lengths, axes = torch.linalg.svd(flat, full_matrices=False)
        main = (lengths[:, None] * axes)[:_MOST_SHARED] / len(flat) ** 0.5
        own = (flat[y == label][:_MOST_OWN] for label in labels.tolist())
        padded = pad_sequence([rows * (_OWN_SHARE / max(1, len(rows))) ** 0.5 for rows in own], batch_first=True)
        rest = flat.square().mean(0) - (_SHARED_SHARE + _OWN_SHARE) * main.square().sum(0)
        centres = torch.stack([means[label] for label in labels.tolist()])
        return cls(centres, main * _SHARED_SHARE**0.5, padded, rest.clamp(min=0).sqrt())

    @property
    def sizes(self) -> list[int]:
        """How many standard normal draws stand for one record, in each of the three parts."""
        return [len(self.shared), self.own.shape[1], len(self.deviations)]

    def records(self, draws: Tensor) -> Tensor:
        """Those that `draws` [targets, records, sum(sizes)] stand for."""
        shared, own, rest = draws.split(self.sizes, 2)
        flat = shared @ self.shared + own @ self.own + rest * self.deviations
        return self.means[:, None] + flat.unflatten(2, self.means.shape[1:])


def most_likely_records(
    surprise: Callable[[Tensor], Tensor],
    prior: NormalPrior,
    count: int,
    bounds: tuple[Tensor, Tensor],
    steps: int = 100,
) -> Tensor:
    """The records that best explain a message, given the prior. What the message does not settle stays at the mean.

    Args:
        surprise: Minus the log-likelihood of each target's message, [targets], for records [targets, count, …].
        prior: What the records are like.
        count: How many are behind each message.
        bounds: The least and the greatest value of each input.
        steps: The number of Adam's steps.
    """
    start = torch.randn(len(prior.means), count, sum(prior.sizes), generator=torch.Generator().manual_seed(0))
    draws = (start * _FIRST_SPREAD * (count > 1)).to(prior.means).requires_grad_()  # or several would stay alike
    optimiser = torch.optim.Adam([draws], fused=True)
    variance = (prior.shared.square().sum(0) + prior.deviations.square()).mean().clamp(min=1e-12)
    for step in range(steps):
        with torch.enable_grad():
            x = prior.records(draws)
            objective = surprise(x).sum() + draws.square().sum() / 2 + (x - x.clamp(*bounds)).square().sum() / variance
            draws.grad = torch.autograd.grad(objective, draws)[0].nan_to_num(0, 0, 0)
        optimiser.param_groups[0]["lr"] = _STEP_SIZE * (1 - step / steps)
        optimiser.step()
    return prior.records(draws.detach()).clamp(*bounds)
