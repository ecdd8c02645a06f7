"""FedProto (Tan et al., 2022) and FedDistill (Jeong et al., 2018), after HtFLlib. The private forms are ours."""

import math
from functools import partial
from typing import Any, ClassVar, Literal

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from accounting import Plan
from privfed.engine.channel import Kind
from privfed.engine.cohort import GRADIENT, Cohort
from privfed.engine.federation import Federation
from privfed.engine.recipe import Models
from privfed.engine.record_sample import Batch
from privfed.methods.base import Positive, Weight
from privfed.methods.guided.base import GuidedMethod, GuidedSettings
from privfed.methods.parts import budget
from privfed.methods.parts.norms import within_norm
from privfed.methods.parts.personal import Group, PersonalModels
from privfed.models.networks.network import Outputs

CLASS_MEANS = "class means"
_NEVER = -1e4


class ClassMeanSettings(GuidedSettings):
    pull_weight: Weight = 1.0
    output_clip: Positive = 5.0


class FedProtoSettings(ClassMeanSettings):
    predict_by: Literal["prototype", "head"] = "prototype"


class ClassMeanMethod(GuidedMethod):
    """Clients send each class's mean output, and are pulled towards the mean of those."""

    Settings: ClassVar[type[ClassMeanSettings]] = ClassMeanSettings
    settings: ClassMeanSettings
    sends = "class means"

    def defaults(self, chosen: Any) -> dict[str, Any]:
        return super().defaults(chosen) | {"guide_share": 0.3} | ({"clip": 2.0} if self.facts.level == "client" else {})

    def plans(self) -> list[Plan]:
        facts, settings = self.facts, self.settings
        if facts.level == "client":
            return [Plan.repeated(CLASS_MEANS, sample_rate=settings.participation, steps=settings.rounds)]
        rate, turns = settings.sample_rate, self.rounds_taken
        training = budget.stage(facts, GRADIENT, rate, turns * settings.local_steps, 1 - settings.guide_share)
        return [Plan((training, budget.stage(facts, CLASS_MEANS, rate, turns, settings.guide_share)))] * facts.clients

    def run(self, federation: Federation) -> Models:
        settings, models = self.settings, PersonalModels(federation, self.settings.architectures)
        # The last column is 1 where a class has a vector.
        table = federation.records.x.new_zeros(federation.count, self.facts.classes, self.width + 1)
        for cohort in federation.rounds(settings.rounds, settings.participation):
            copies = cohort.broadcast("class vectors", Kind.CLASS_VECTORS, table)
            rows = torch.zeros_like(copies)
            for group in models.groups(cohort):
                work = self._private_round if self.facts.level == "record" else self._plain_round
                own = copies[group.places]
                weights, rows[group.places] = work(federation, group, partial(self.losses, own[..., :-1], own[..., -1]))
                models.store(group, weights)
            table = self._aggregate(federation, cohort, rows, table)
        self.finish(federation, models, table)
        return models.result()

    def finish(self, federation: Federation, models: PersonalModels, table: Tensor) -> None:
        """The last change to the models."""

    def _plain_round(self, federation: Federation, group: Group, losses: Any) -> tuple[Tensor, Tensor]:
        """Rows of [mean output, 1] for the classes that it met during its epochs."""
        totals = group.weights.new_zeros(len(group.weights), self.facts.classes, self.width + 1)

        def gathering(batch: Batch, outputs: Outputs) -> Tensor:
            belongs = (batch.y[:, None] == torch.arange(self.facts.classes)[:, None]) & batch.mask[:, None]
            totals.index_add_(0, batch.clients, belongs.to(totals.dtype) @ _with_one(self.guided(outputs).detach()))
            return losses(batch, outputs)

        return self.train(federation, group, group.cohort.data, gathering), totals / totals[..., -1:].clamp(min=1)

    def _private_round(self, federation: Federation, group: Group, losses: Any) -> tuple[Tensor, Tensor]:
        """Noisy sums of [clipped output, 1], on a fresh batch and the trained model."""
        settings, weights = self.settings, group.weights
        for _ in federation.steps(settings.local_steps):
            weights = self.private_step(group, weights, losses)

        def rows(batch: Batch) -> Tensor:
            return _with_one(self._bounded(self.guided(group.network.forward(weights[batch.clients], batch.x))))

        with group.cohort.sample_records(settings.sample_rate) as sample:
            return weights, sample.noisy_sum(
                CLASS_MEANS, rows, clip=math.sqrt(2), size=self.width + 1, by_class=True, network=group.network
            )

    def _aggregate(self, federation: Federation, cohort: Cohort, rows: Tensor, table: Tensor) -> Tensor:
        settings, level = self.settings, self.facts.level
        if level == "none":
            cohort.upload_rows(CLASS_MEANS, Kind.CLASS_VECTORS, rows[..., :-1], rows[..., -1] > 0)
            totals = cohort.total(rows)
            return totals / totals[..., -1:].clamp(min=1)
        multipliers = federation.noise_multipliers(CLASS_MEANS)
        if level == "record":
            totals, previous = (
                cohort.total(cohort.upload(CLASS_MEANS, Kind.CLASS_VECTORS, rows)),
                torch.zeros_like(table),
            )
            noise = math.sqrt(2) * float(np.linalg.norm(multipliers[cohort.clients[cohort.federations == 0]]))
        else:
            rows = torch.cat([self._bounded(rows[..., :-1]), rows[..., -1:]], 2)
            means = cohort.noisy_mean(CLASS_MEANS, cohort.upload(CLASS_MEANS, Kind.CLASS_VECTORS, rows), settings.clip)
            totals, previous = means * settings.participation * self.facts.clients, table
            noise = settings.clip * float(multipliers[0])
        vectors = settings.output_clip * totals[..., :-1] / totals[..., -1:].clamp(min=1)
        return torch.where(totals[..., -1:] > 3 * noise, _with_one(vectors), previous)

    def _bounded(self, outputs: Tensor) -> Tensor:
        return within_norm(outputs / self.settings.output_clip, 1)


class FedProto(ClassMeanMethod):
    """The vectors are mean features, and a record gets the class of the nearest one."""

    Settings = FedProtoSettings
    settings: FedProtoSettings
    guides_features = True

    def defaults(self, chosen: Any) -> dict[str, Any]:
        if chosen.preset == "paper":
            return super().defaults(chosen) | {"pull_weight": 10.0}
        # The nearest noisy prototype is right far less often than the head is.
        return super().defaults(chosen) | {"predict_by": "prototype" if self.facts.level == "none" else "head"}

    def pull(self, guided: Tensor, targets: Tensor) -> Tensor:
        return self.settings.pull_weight * (guided - targets).square().mean(2)

    def finish(self, federation: Federation, models: PersonalModels, table: Tensor) -> None:
        """The nearest prototype is a linear rule, so it replaces the head. Without any prototype, the head stays."""
        if self.settings.predict_by == "head":
            return
        everyone = federation.everyone()
        copies = everyone.broadcast("class vectors", Kind.CLASS_VECTORS, table)
        for group in models.groups(everyone):
            prototypes, known = copies[group.places, :, :-1], copies[group.places, :, -1] > 0
            weights, classes = group.weights.clone(), self.facts.classes
            matrix, bias = [weights, *group.network.split(weights)][-2:]
            if matrix.dim() != 3 or matrix.shape[1] != classes or bias.shape[1:] != (classes,):
                raise ValueError('prototypes replace a last linear layer with a bias. Set predict_by = "head"')
            pooling = functional.adaptive_avg_pool1d(torch.eye(matrix.shape[2], dtype=matrix.dtype), self.width)
            matrix.copy_(2 * prototypes @ pooling.T)
            bias.copy_(torch.where(known, -prototypes.square().sum(2), _NEVER))
            models.store(group, torch.where(known.any(1, keepdim=True), weights, group.weights))


class FedDistill(ClassMeanMethod):
    """The vectors are mean logits, whose softmax is a second target."""

    guides_features = False

    def pull(self, guided: Tensor, targets: Tensor) -> Tensor:
        return -self.settings.pull_weight * (targets.softmax(2) * guided.log_softmax(2)).sum(2)


def _with_one(values: Tensor) -> Tensor:
    return functional.pad(values, (0, 1), value=1.0)
