"""What CRFed's clients measure, and how they train on what they are told."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
import torch
from torch import Tensor

from privfed.engine.batches import Batch
from privfed.engine.cohort import Cohort
from privfed.engine.federation import Federation
from privfed.engine.messages import Opaque, Update
from privfed.engine.optimiser import Optimiser
from privfed.engine.schedule import LocalSGD
from privfed.methods.crfed.indicator import bounded_statistics, class_ratios, confidence, indicator, kde_weights
from privfed.methods.crfed.presets import CrFedSettings

STATISTICS = "indicator statistics"


@dataclass(frozen=True)
class Clients:
    """A round's clients, with their copies of θ as `start` and of τ as `thresholds`."""

    federation: Federation
    cohort: Cohort
    settings: CrFedSettings
    start: Tensor
    thresholds: Tensor

    def subset(self, keep: Tensor) -> Self:
        """Those that the mask keeps."""
        return replace(self, cohort=self.cohort.subset(keep), start=self.start[keep], thresholds=self.thresholds[keep])

    def report(self) -> Tensor:
        """Send each one's mean of I*, Σ σ*·l, Σ σ* and number of records, and return them, [clients, 4]."""
        losses, sigma, values = self._measured
        sums = self._sums(torch.stack([values, sigma * losses, sigma, torch.ones_like(sigma)], 1))
        return self.cohort.upload(
            STATISTICS, Opaque(torch.cat([sums[:, :1] / sums[:, 3:].clamp(min=1), sums[:, 1:]], 1))
        )

    def bounded_means(self) -> Tensor:
        """Each one's means of `bounded_statistics`."""
        return self._sums(bounded_statistics(*self._measured)) / self.cohort.data.counts.clamp(min=1)[:, None]

    def sampling_weights(self, targets: Tensor | None) -> Tensor:
        """One for each record. They couple a client's records, so they are never used at record level."""
        data, (_, sigma, values) = self.cohort.data, self._measured
        emphasis, cells = self._emphasis(sigma), (data.owners, data.labels)
        if self.settings.harmoniser == "direct":
            return emphasis
        if self.settings.harmoniser == "kde":
            parts = zip(values.split(data.counts.tolist()), emphasis.split(data.counts.tolist()), strict=True)
            return torch.cat([emphasis[:0], *(kde_weights(*part) for part in parts)])
        counts = data.class_counts.to(sigma.dtype)
        means = torch.zeros_like(counts).index_put_(cells, emphasis, accumulate=True) / counts
        return emphasis / means[cells] * (1 if targets is None else class_ratios(targets, counts)[cells])

    def update(self, sgd: LocalSGD, factors: Tensor, targets: Tensor | None) -> Update:
        """The change that local SGD makes. `factors` scale each one's learning rate."""
        federation, weights, gradient = self.federation, self.start.clone(), self._gradient(sgd, targets)
        if sgd.is_plain:
            rate = sgd.rate_in(federation.round)
            for _ in federation.steps(sgd.steps):
                weights.addcmul_(factors[:, None], gradient(weights, np.arange(len(weights))), value=-rate)
        else:
            optimiser = Optimiser(weights, sgd, federation.round, factors)
            for among in self.cohort.steps_of(sgd):
                optimiser.step(federation.tensor(among), gradient(weights, among))
        return self.cohort.as_update(weights - self.start, self.start, sgd)

    def _gradient(self, sgd: LocalSGD, targets: Tensor | None) -> Callable[[Tensor, np.ndarray], Tensor]:
        """From weights to some clients' gradients on a fresh batch, which is drawn with replacement."""
        cohort, network = self.cohort, self.federation.network
        if not self.settings.resamples:
            return lambda weights, among: cohort.mean_gradient(weights, sgd.sample_rates, sgd.clip, among=among)
        expected = np.array(sgd.sample_rates) * self.federation.facts.sizes
        chances, sizes = self.sampling_weights(targets), np.maximum(1, expected.round()).astype(int)[cohort.clients]

        def gradient(weights: Tensor, among: np.ndarray) -> Tensor:
            batches = cohort.data.resampled(chances, sizes * np.bincount(among, minlength=len(sizes)))
            return batches.mean_gradient(network, weights)[self.federation.tensor(among)]

        return gradient

    def _emphasis(self, sigma: Tensor) -> Tensor:
        return sigma ** {"easy-first": 1, "hard-first": -1, "off": 0}[self.settings.indicator]

    def _losses(self, batch: Batch) -> Tensor:
        return self.federation.network.losses(self.start.index_select(0, batch.clients), batch.x, batch.y)

    def _measure(self, batch: Batch) -> tuple[Tensor, Tensor, Tensor]:
        return self._from_losses(self._losses(batch), self.thresholds[batch.clients, None])

    @cached_property
    def _measured(self) -> tuple[Tensor, Tensor, Tensor]:
        return self._from_losses(self.cohort.data.each(self._losses), self.thresholds[self.cohort.data.owners])

    def _from_losses(self, losses: Tensor, thresholds: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        sigma = confidence(losses - thresholds, self.settings.regulariser)
        return losses, sigma, indicator(losses - thresholds, sigma, self.settings.regulariser)

    def _sums(self, values: Tensor) -> Tensor:
        return values.new_zeros(len(self.cohort), values.shape[1]).index_add_(0, self.cohort.data.owners, values)
