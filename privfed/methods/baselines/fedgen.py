"""FedGen (Zhu et al., 2021) for clients that share only a head, after HtFLlib. The private forms are ours."""

from functools import partial
from typing import Any, ClassVar

import numpy as np
import torch
from pydantic import Field
from torch import Tensor
from torch.nn import functional

from privfed.engine.federation import Federation
from privfed.engine.messages import ClassCounts, Head, HeadUpdate, Opaque
from privfed.engine.recipe import Models
from privfed.engine.schedule import ClientSums, RecordSums, Schedule
from privfed.methods.base import Count, Positive, Values, Weight
from privfed.methods.class_outputs import ClassMeans
from privfed.methods.parts.generator import Generator
from privfed.methods.parts.histogram import HISTOGRAM, noisy_histogram
from privfed.methods.parts.personal import PersonalModels
from privfed.methods.parts.shared_part import SharedPartMethod, SharedPartSettings, first_head
from privfed.methods.prototypes.algorithm import with_one

HEAD_UPDATE = "head update"


class FedGenSettings(SharedPartSettings):
    """FedGen's settings."""

    noise_width: Count = 32
    generator_width: Count = 64
    generator_steps: Count = 10
    generator_rate: Positive = 0.01
    generator_batch: int = Field(32, ge=2, le=10**5)
    generated_weight: Weight = 1.0
    histogram_share: float = Field(0.02, gt=0, lt=1)


class FedGen(SharedPartMethod):
    """FedGen: the server averages the heads, and trains a generator of features on which clients train theirs too.

    Reference: Zhu et al., "Data-Free Knowledge Distillation for Heterogeneous Federated Learning", 2021.
    """

    Settings = FedGenSettings
    settings: FedGenSettings
    sends = "class counts, heads, a generator"
    needs_classes = True
    takes_batch_norm = True
    ablations: ClassVar = {"no generator": {"generated_weight": 0}}

    def defaults(self, chosen: Any) -> Values:
        """The clients' defaults, and in the `paper` preset HtFLlib's generator."""
        paper = {"generator_width": 512, "generator_steps": 100, "generator_rate": 0.1, "generator_batch": 10}
        return super().defaults(chosen) | (paper if chosen.preset == "paper" else {})

    def schedule(self) -> Schedule:
        """Class counts once, and each round local steps and the mean change of the head."""
        own, classes, share = self.settings, self.facts.classes, self.settings.histogram_share
        each_round = self.sgd(1 - share), ClientSums(HEAD_UPDATE, 1, 1 - share, classes * (own.feature_width + 1))
        counts = RecordSums(HISTOGRAM, share=share), ClientSums(HISTOGRAM, 1, share, classes)
        return Schedule(own.rounds, each_round, own.participation, counts)

    def class_outputs(self) -> ClassMeans:
        """What an attacker can read from a head's change."""
        return self.means_in_head_update()

    def run(self, federation: Federation) -> Models:
        """Each round: send the head and the generator, train, average the heads, and train the generator."""
        settings, classes = self.settings, self.facts.classes
        models = PersonalModels(federation, settings.architectures, settings.feature_width)
        generator = Generator(classes, settings.noise_width, settings.generator_width, settings.feature_width)
        head, counts = Head.of(first_head(federation, models), classes), self._pooled_counts(federation)
        known_counts = federation.per_client(counts)
        weights = federation.for_server(generator.initial_weights(federation.public_generator("generator")))
        federation.everyone().broadcast("pooled counts", ClassCounts(counts))
        federation.track(lambda: self.with_shared(federation, models, head.flat()))
        for cohort in federation.rounds():
            start, draws = Head(cohort.broadcast("head", head)).flat(), federation.round_generator("generated")
            models.replace_last(cohort, start)
            copies = cohort.broadcast("generator", Opaque(weights))
            features, y = generator.sample(copies, known_counts[cohort], settings.generator_batch, draws)
            for group in models.groups(cohort):
                correction = partial(self._on_generated, features[group.places], y[group.places])
                models.store(group, self.fit(federation, group, correction if federation.round else None))
            update = HeadUpdate.of(models.last(cohort, start.shape[1]) - start, classes)
            step = cohort.aggregate(HEAD_UPDATE, update, settings.clip, by_size=True)
            head = Head(head.vectors + settings.server_rate * step)
            weights = self._trained(generator, weights, head.vectors, counts, draws)
        federation.everyone().broadcast("head", head)
        return self.with_shared(federation, models, head.flat())

    def _pooled_counts(self, federation: Federation) -> Tensor:
        """In proportion to each class's records, [federations, classes]. No class falls below the noise."""
        if self.facts.level == "client":
            with federation.sample_clients(1.0) as cohort:
                counts = cohort.data.class_counts.to(cohort.nominal_sizes.dtype)
                shares = cohort.aggregate(HISTOGRAM, ClassCounts(counts / counts.sum(1, keepdim=True).clamp(min=1)), 1)
        else:
            cohort = federation.everyone()
            shares = cohort.mean(cohort.upload(HISTOGRAM, ClassCounts(noisy_histogram(cohort))))
        return shares.clamp(min=float(np.linalg.norm(federation.noise_multipliers(HISTOGRAM))) / self.facts.clients)

    def _on_generated(self, features: Tensor, y: Tensor, weights: Tensor) -> Tensor:
        """The gradient of the head's loss on generated features, which reads no record."""
        size = self.facts.classes * (features.shape[2] + 1)
        own = weights[:, -size:].detach().requires_grad_()
        (gradient,) = torch.autograd.grad(self._loss(Head.of(own, self.facts.classes).vectors, features, y), own)
        return functional.pad(self.settings.generated_weight * gradient, (weights.shape[1] - size, 0))

    def _trained(
        self, generator: Generator, weights: Tensor, head: Tensor, counts: Tensor, draws: np.random.Generator
    ) -> Tensor:
        """The generator after a new Adam's steps. The mean head's logits are the mean of all the heads' logits."""
        settings, weights = self.settings, weights.clone().requires_grad_()
        optimiser = torch.optim.Adam([weights], settings.generator_rate, fused=True)
        for _ in range(settings.generator_steps):
            loss = self._loss(head, *generator.sample(weights, counts, settings.generator_batch, draws))
            (weights.grad,) = torch.autograd.grad(loss, weights)
            optimiser.step()
        return weights.detach()

    def _loss(self, head: Tensor, features: Tensor, y: Tensor) -> Tensor:
        """The sum over heads of each one's mean loss."""
        return self.facts.task.losses(with_one(features) @ head.mT, y).mean(1).sum()
