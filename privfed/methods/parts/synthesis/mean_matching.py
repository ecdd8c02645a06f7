"""Distribution matching: each class's synthetic records get the mean embedding of its real ones."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from accounting import Stage
from privfed.engine.cohort import Cohort
from privfed.engine.facts import PublicFacts
from privfed.engine.federation import Federation
from privfed.engine.record_sample import Batch
from privfed.methods.parts import budget
from privfed.methods.parts.histogram import HISTOGRAM, noisy_histogram
from privfed.methods.parts.norms import within_norm
from privfed.methods.parts.synthesis.augmentation import Augmentation
from privfed.methods.parts.synthesis.sets import SyntheticSets
from privfed.methods.parts.synthesis.settings import MeanMatchingSettings
from privfed.models.networks.network import Network

CLASS_MEANS = "class means"
_PUBLIC_RECORDS = 32


def private_stages(facts: PublicFacts, settings: MeanMatchingSettings, steps: int, share: float) -> tuple[Stage, ...]:
    """`share` of the budget is for the histogram and the matching together."""
    stages = [budget.stage(facts, CLASS_MEANS, settings.sample_rate, steps, share * (1 - settings.histogram_share))]
    if settings.histogram_share:
        stages.insert(0, budget.stage(facts, HISTOGRAM, 1, 1, share * settings.histogram_share))
    return tuple(stages)


@dataclass(frozen=True)
class ClassSizes:
    """Released or nominal, [clients, classes]. A class that is not `present` keeps its slots and gets no weight."""

    sizes: Tensor
    present: Tensor

    @classmethod
    def release(cls, federation: Federation, settings: MeanMatchingSettings) -> "ClassSizes":
        """For every client. Without a histogram, each is taken to hold all classes equally."""
        everyone, classes = federation.everyone(), federation.facts.classes
        if not settings.histogram_share:
            nominal = (
                torch.from_numpy(everyone.sizes / classes).to(federation.records.x.dtype)[:, None].expand(-1, classes)
            )
            return cls(nominal, torch.ones_like(nominal, dtype=torch.bool))
        counts = noisy_histogram(everyone)
        noise = torch.from_numpy(federation.noise_multipliers(HISTOGRAM)[everyone.clients])
        return cls(counts.clamp(min=1), counts > 3 * noise[:, None])

    @property
    def weights(self) -> Tensor:
        return self.sizes * self.present

    def of(self, cohort: Cohort) -> "ClassSizes":
        return ClassSizes(self.sizes[cohort.lanes], self.present[cohort.lanes])


@dataclass(frozen=True)
class MeanMatching:
    """With `sizes`, the real means are released through the mechanism, and both sides are clipped.

    The clip norm is `feature_clip` times the median length of public records' embeddings.
    """

    federation: Federation
    cohort: Cohort
    settings: MeanMatchingSettings
    network: Network
    with_logits: bool
    sizes: ClassSizes | None

    def losses(self, sets: SyntheticSets, weights: Tensor) -> Tensor:
        """Σ_c ‖mean h(real of c) − mean h(synthetic of c)‖² for each client. `weights` may be one lane for all."""
        settings, federation = self.settings, self.federation
        augment = Augmentation.draw(settings.augmentation, self._generator, federation.facts.classes)

        def embed_real(batch: Batch) -> Tensor:
            return self._embed(weights if len(weights) == 1 else weights[batch.clients], augment(batch.x, batch.y))

        ours = self._embed(weights, augment(sets.records, sets.y))
        if self.sizes is None:
            real = self.cohort.data.of_each_class(settings.real_per_class)
            means = real.sums(embed_real, ours.shape[2], by_class=True) / real.class_counts.clamp(min=1)[..., None]
        else:
            public = federation.public_records(_PUBLIC_RECORDS).x.expand(
                len(weights), -1, *federation.facts.input_shape
            )
            scales = (
                self._embed(weights, public)
                .norm(dim=2)
                .median(1)
                .values.clamp(min=1e-12)
                .expand(len(ours))[:, None, None]
            )
            with self.cohort.sample_records(settings.sample_rate) as sample:
                sums = sample.noisy_sum(
                    CLASS_MEANS,
                    lambda batch: embed_real(batch) / scales[batch.clients],
                    clip=settings.feature_clip,
                    size=ours.shape[2],
                    by_class=True,
                    network=self.network,
                )
            means = scales * sums / (settings.sample_rate * self.sizes.sizes[..., None])
            ours = scales * within_norm(ours / scales, settings.feature_clip)
        targets = means.gather(1, sets.labels[..., None].expand(-1, -1, means.shape[2]))
        gaps = ours.unflatten(1, sets.x.shape[1:3]).mean(2) - targets
        return (gaps.square().sum(2) * sets.held).sum(1)

    @cached_property
    def _generator(self) -> np.random.Generator:
        return self.federation.round_generator("augmentation")

    def _embed(self, weights: Tensor, x: Tensor) -> Tensor:
        outputs = self.network.forward(weights, x)
        return torch.cat(outputs, dim=2) if self.with_logits else outputs.features
