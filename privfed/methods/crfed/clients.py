"""What CRFed's clients measure, and how they train on what they are told."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from accounting.mechanisms.clipping import Contributed
from privfed.engine.cohort import GRADIENT, Cohort, LocalSGD
from privfed.engine.federation import Federation
from privfed.engine.record_sample import Batch
from privfed.methods.crfed.indicator import bounded_statistics, class_ratios, confidence, indicator, kde_weights
from privfed.methods.crfed.settings import CrFedSettings
from privfed.models.networks.network import cross_entropy

STATISTICS = "indicator statistics"


@dataclass(frozen=True)
class Clients:
    """`start` and `thresholds` are each client's copies of θ and τ."""

    federation: Federation
    cohort: Cohort
    settings: CrFedSettings
    start: Tensor
    thresholds: Tensor

    def statistics(self) -> Tensor:
        """Without DP: the mean of I*, Σ σ*·l, Σ σ* and the number of records."""
        losses, sigma, values = self._measured
        sums = self._sums(torch.stack([values, sigma * losses, sigma, torch.ones_like(sigma)], 1))
        return torch.cat([sums[:, :1] / sums[:, 3:].clamp(min=1), sums[:, 1:]], 1)

    def bounded_means(self) -> Tensor:
        return self._sums(bounded_statistics(*self._measured)) / self.cohort.data.counts.clamp(min=1)[:, None]

    def noisy_statistics(self) -> Tensor:
        with self.cohort.sample_records(1) as sample:
            return sample.noisy_sum(STATISTICS, lambda b: bounded_statistics(*self._measure(b)), clip=3**0.5, size=3)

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

    def train(self, sgd: LocalSGD, factors: Tensor, targets: Tensor | None) -> Tensor:
        """SGD on batches that are drawn with replacement. `factors` scale the learning rate."""
        federation, cohort, weights = self.federation, self.cohort, self.start
        chances = self.sampling_weights(targets) if self.settings.resamples else None
        sizes = np.maximum(1, np.round(np.array(sgd.sample_rates)[cohort.clients] * cohort.sizes)).astype(int)
        for _ in federation.steps(sgd.steps):
            if chances is None:
                gradient = cohort.mean_gradient(weights, sgd.sample_rates, sgd.clip)
            else:
                gradient = cohort.data.resampled(chances, sizes).mean_gradient(federation.network, weights)
            weights = torch.addcmul(weights, factors[:, None], gradient, value=-sgd.learning_rate)
        return weights

    def train_privately(self, sgd: LocalSGD, factors: Tensor, ratios: Tensor, mean_sigma: Tensor) -> Tensor:
        """Uniform Poisson batches, with weights of min(w, 2)/2 after clipping, or clipping would erase them."""
        network, weights = self.federation.network, self.start
        expected = torch.from_numpy(np.array(sgd.sample_rates)[self.cohort.clients] * self.cohort.sizes).to(
            weights.dtype
        )

        def gradients(batch: Batch) -> Contributed:
            emphasis = self._emphasis(self._measure(batch)[1] / mean_sigma[batch.clients, None])
            own = network.record_gradients(weights[batch.clients], batch.x, batch.y)
            return Contributed(own, (ratios[batch.clients[:, None], batch.y] * emphasis).clamp(max=2) / 2)

        for _ in self.federation.steps(sgd.steps):
            with self.cohort.sample_records(sgd.sample_rates) as sample:
                total = sample.noisy_sum(GRADIENT, gradients, clip=sgd.clip, size=network.size)
            weights = torch.addcmul(weights, (2 * factors / expected)[:, None], total, value=-sgd.learning_rate)
        return weights

    def _emphasis(self, sigma: Tensor) -> Tensor:
        return sigma ** {"easy-first": 1, "hard-first": -1, "off": 0}[self.settings.indicator]

    def _losses(self, batch: Batch) -> Tensor:
        return cross_entropy(self.federation.network.logits(self.start[batch.clients], batch.x), batch.y)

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
