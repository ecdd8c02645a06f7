"""Each client's synthetic records, and the optimiser of their values."""

from dataclasses import dataclass, replace

import torch
from torch import Tensor

from privfed.engine.cohort import Cohort
from privfed.engine.federation import Federation
from privfed.engine.messages import Labels, SyntheticSet
from privfed.methods.parts.synthesis.settings import SynthesisSettings

SYNTHETIC_SET = "synthetic set"
# A set that already matches has a gradient of rounding errors, which Adam would otherwise blow up to full steps.
_ROUNDING = 1e-6


@dataclass(frozen=True)
class SyntheticSets:
    """Each client's synthetic records `x`, [clients, classes, ipc, …], and their `labels`, [clients, classes].

    Classes that are not `held` are padding.
    """

    x: Tensor
    labels: Tensor
    held: Tensor

    @classmethod
    def of_every_class(cls, x: Tensor) -> "SyntheticSets":
        """With slots for every public class, so that the shape reveals nothing."""
        return cls(x, torch.arange(x.shape[1]).expand(x.shape[:2]), torch.ones(x.shape[:2], dtype=torch.bool))

    @classmethod
    def of_held_classes(cls, cohort: Cohort, noise: Tensor, init: str, least: int = 1) -> "SyntheticSets":
        """For the classes of which a client has at least `least` records, from `noise` or from random real ones."""
        enough = cohort.data.class_counts >= least
        labels = (~enough).byte().argsort(dim=1, stable=True)[:, : max([1, *enough.sum(1).tolist()])]
        x = cohort.data.examples(labels, noise.shape[1]) if init == "real" else noise[labels]
        return cls(x, labels, enough.gather(1, labels))

    @property
    def records(self) -> Tensor:
        """[clients, slots, …]."""
        return self.x.flatten(1, 2)

    @property
    def y(self) -> Tensor:
        return self.labels.repeat_interleave(self.x.shape[2], 1)

    @property
    def mask(self) -> Tensor:
        return self.held.repeat_interleave(self.x.shape[2], 1)

    @property
    def slots(self) -> Tensor:
        """Each record's place in a set that has every class."""
        return self.y * self.x.shape[2] + torch.arange(self.x.shape[2]).repeat(self.x.shape[1])

    def detached(self) -> "SyntheticSets":
        return replace(self, x=self.x.detach())

    def upload(self, cohort: Cohort) -> "SyntheticSets":
        """Send the records and their labels, without the padding."""
        cohort.upload_held(SYNTHETIC_SET, SyntheticSet(self.records), self.mask)
        cohort.upload_held("labels", Labels(self.y.int()), self.mask)
        return self


def starting_noise(federation: Federation, ipc: int) -> Tensor:
    """N(0, 1) in every slot, [classes, ipc, …]. It is public, and the same for every client."""
    shape = (federation.facts.classes, ipc, *federation.facts.input_shape)
    return federation.tensor(federation.public_generator("images").standard_normal(shape))


class ImageOptimiser:
    """SGD with momentum 0.5, or Adam with a rate that falls to zero over `steps`, which needs no tuning by scale."""

    def __init__(self, sets: SyntheticSets, settings: SynthesisSettings, steps: int) -> None:
        self._x, self._rate, self._steps, self._taken = sets.x.requires_grad_(), settings.image_rate, steps, 0
        self._anneals = settings.image_optimizer == "adam"
        self._optimiser = (
            torch.optim.Adam([self._x], self._rate, betas=(0.5, 0.99), eps=10 * _ROUNDING, fused=True)
            if self._anneals
            else torch.optim.SGD([self._x], self._rate, momentum=0.5)
        )

    def step(self, losses: Tensor, frozen: Tensor | None = None) -> None:
        """`frozen` clients keep their records as they are."""
        self._x.grad = torch.autograd.grad(losses.sum(), self._x)[0].contiguous()
        if self._anneals:
            self._optimiser.param_groups[0]["lr"] = self._rate * (1 - self._taken / self._steps)
            self._x.grad = self._x.grad.hardshrink(_ROUNDING)
        kept = None if frozen is None or not frozen.any() else self._x.detach()[frozen]
        self._optimiser.step()
        self._taken += 1
        if kept is not None:
            self._x.detach()[frozen] = kept


def mean_factors(mask: Tensor, like: Tensor) -> Tensor:
    """Factors that turn a sum over each client's records into their weighted mean."""
    weights = mask.to(like.dtype)
    return weights / weights.sum(1, keepdim=True).clamp(min=1e-30)
