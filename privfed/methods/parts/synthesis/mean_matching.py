"""Distribution matching: each class's synthetic records get the mean embedding of its real ones."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from privfed.engine.batches import Batch
from privfed.engine.cohort import Cohort, PerClient
from privfed.engine.federation import Federation
from privfed.engine.schedule import RecordSums
from privfed.methods.parts.histogram import HISTOGRAM, noisy_histogram
from privfed.methods.parts.norms import within_norm
from privfed.methods.parts.synthesis.augmentation import Augmentation
from privfed.methods.parts.synthesis.sets import SyntheticSets
from privfed.methods.parts.synthesis.settings import MeanMatchingSettings
from privfed.models.networks.network import Network

CLASS_MEANS = "class means"
_PUBLIC_RECORDS = 32

Embed = Callable[[Batch], Tensor]


@dataclass(frozen=True)
class MeanMatching:
    """The loss of distribution matching (Zhao and Bilen, 2023), on a network's features and maybe its logits."""

    federation: Federation
    cohort: Cohort
    settings: MeanMatchingSettings
    network: Network
    with_logits: bool

    def losses(self, sets: SyntheticSets, weights: Tensor) -> Tensor:
        """Σ_c ‖mean h(real of c) − mean h(synthetic of c)‖² for each client. `weights` may be one row for all."""
        augment = Augmentation.draw(self.settings.augmentation, self._generator, self.federation.facts.classes)

        def embed_real(batch: Batch) -> Tensor:
            return self._embed(weights if len(weights) == 1 else weights[batch.clients], augment(batch.x, batch.y))

        ours, means = self._sides(weights, self._embed(weights, augment(sets.records, sets.y)), embed_real)
        targets = means.gather(1, sets.labels[..., None].expand(-1, -1, means.shape[2]))
        gaps = ours.unflatten(1, sets.x.shape[1:3]).mean(2) - targets
        return (gaps.square().sum(2) * sets.held).sum(1)

    def _sides(self, weights: Tensor, ours: Tensor, embed_real: Embed) -> tuple[Tensor, Tensor]:
        """The synthetic records' embeddings, and the real ones' means by class."""
        real = self.cohort.data.of_each_class(self.settings.real_per_class)
        return ours, real.sums(embed_real, ours.shape[2], by_class=True) / real.class_counts.clamp(min=1)[..., None]

    @cached_property
    def _generator(self) -> np.random.Generator:
        return self.federation.round_generator("augmentation")

    def _embed(self, weights: Tensor, x: Tensor) -> Tensor:
        outputs = self.network.forward(weights, x, first_order=True)
        return torch.cat(outputs, dim=2) if self.with_logits else outputs.features


@dataclass(frozen=True)
class NoisyMeanMatching(MeanMatching):
    """Distribution matching at record level: the real sums are releases, divided by `sizes` [clients, classes].

    Both sides are clipped, to `feature_clip` times the median length of public records' embeddings.
    """

    sizes: Tensor

    def _sides(self, weights: Tensor, ours: Tensor, embed_real: Embed) -> tuple[Tensor, Tensor]:
        clip, public = self.settings.feature_clip, self.federation.public_records(_PUBLIC_RECORDS).x
        lengths = self._embed(weights, public.expand(len(weights), *public.shape)).norm(dim=2)
        scales = lengths.median(1).values.clamp(min=1e-12).expand(len(ours))[:, None, None]
        sums = self.cohort.noisy_sum(
            CLASS_MEANS,
            lambda batch: embed_real(batch) / scales[batch.clients],
            clip=clip,
            size=ours.shape[2],
            by_class=True,
            network=self.network,
        )
        means = scales * sums / (self.settings.sample_rate * self.sizes[..., None])
        return scales * within_norm(ours / scales, clip), means


def histogram_sums(settings: MeanMatchingSettings, share: float) -> tuple[RecordSums, ...]:
    """The release of `ClassSizes`, if there is one. `share` of the budget is for it and the matching together."""
    return (RecordSums(HISTOGRAM, share=share * settings.histogram_share),) if settings.histogram_share else ()


def matching_sums(settings: MeanMatchingSettings, share: float) -> RecordSums:
    """The releases of one synthesis, with what the histogram leaves of `share`."""
    return RecordSums(
        CLASS_MEANS, settings.sample_rate, settings.matching_steps, share * (1 - settings.histogram_share)
    )


@dataclass(frozen=True)
class ClassSizes:
    """Every client's released or nominal class sizes. A class that is not `present` has slots and no weight."""

    sizes: PerClient
    present: PerClient

    @classmethod
    def release(cls, federation: Federation, settings: MeanMatchingSettings) -> "ClassSizes":
        """Without a histogram, each client is taken to hold all classes equally."""
        everyone, classes = federation.everyone(), federation.facts.classes
        if not settings.histogram_share:
            nominal = (everyone.nominal_sizes / classes)[:, None].expand(-1, classes)
            return cls(PerClient(nominal), PerClient(torch.ones_like(nominal, dtype=torch.bool)))
        counts = noisy_histogram(everyone)
        return cls(
            PerClient(counts.clamp(min=1)), PerClient(counts > 3 * everyone.noise_multipliers(HISTOGRAM)[:, None])
        )

    @property
    def weights(self) -> Tensor:
        """The sizes of the classes that are present, [clients, classes]."""
        return self.sizes.values * self.present.values
