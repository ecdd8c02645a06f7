"""The settings and the guided local training that FedL2G, FedProto and FedDistill share."""

from abc import abstractmethod
from collections.abc import Callable
from functools import partial
from typing import Any, ClassVar, Literal

import torch
from pydantic import Field
from torch import Tensor
from torch.nn import functional

from accounting.guarantee import Covered
from accounting.mechanisms.clipping import Contributed
from privfed.engine.cohort import GRADIENT
from privfed.engine.federation import Federation
from privfed.engine.local_data import LocalData
from privfed.engine.record_sample import Batch
from privfed.engine.selection import most_rounds_taken
from privfed.methods.base import Count, Method, Positive, Rate, Settings
from privfed.methods.parts import defaults
from privfed.methods.parts.norms import within_norm
from privfed.methods.parts.personal import Group
from privfed.models.networks.architectures import STUDY_MODEL
from privfed.models.networks.network import Outputs, cross_entropy

_LARGEST_GRADIENT = 100.0


class GuidedSettings(Settings):
    """The values here are placeholders: the preset sets those that the user leaves out."""

    preset: Literal["small", "paper"] = "small"
    architectures: list[str] = Field([STUDY_MODEL], min_length=1)
    feature_width: Count = 1
    rounds: Count = 1
    participation: Rate = 1.0
    learning_rate: Positive = 1.0
    batch_size: Count = 1
    local_epochs: Count = 1
    local_steps: Count = 1
    sample_rate: Rate = 1.0
    clip: Positive = 1.0
    guide_share: float = Field(0.1, gt=0, lt=1)


class GuidedMethod(Method):
    """`guides` are each client's copy of the class vectors, [clients, classes, width]."""

    Settings: ClassVar[type[GuidedSettings]] = GuidedSettings
    settings: GuidedSettings
    cost = 3

    @property
    @abstractmethod
    def guides_features(self) -> bool: ...

    @abstractmethod
    def pull(self, guided: Tensor, targets: Tensor) -> Tensor:
        """Each record's loss for its distance from its class's vector."""

    def defaults(self, chosen: GuidedSettings) -> dict[str, Any]:
        facts, given = self.facts, chosen.model_dump(exclude_unset=True)
        values: dict[str, Any] = {
            **{"feature_width": 64, "rounds": 20, "participation": defaults.participation(facts.clients)},
            "local_epochs": 4 if facts.mean_size < 32 else 1,
            "learning_rate": defaults.tidy(defaults.plain_learning_rate(facts) / 2),
            "batch_size": max(1, min(min(facts.sizes) * 4 // 5, max(32, round(facts.mean_size / 25)))),
        }
        if facts.level == "record":
            schedule = defaults.private_schedule(facts)
            steps = given.get("rounds", 20) * given.get("local_steps", 2 * schedule.local_steps)
            step = defaults.noisy_step(facts, facts.mean_size, steps, longest=3.0) / given.get("clip", 1.0)
            values |= {"sample_rate": schedule.sample_rate, "local_steps": 2 * schedule.local_steps}
            values |= {"learning_rate": defaults.tidy(step)}
        if chosen.preset == "paper":
            models = ["convnet-medium", "convnet", "alexnet", "mlp-wide"] if facts.has_images else ["mlp", "mlp-wide"]
            values |= {"architectures": models, "feature_width": 512, "rounds": 2000, "participation": 1.0}
            values |= {"learning_rate": 0.01, "batch_size": 10, "local_epochs": 1}
        return values

    def other_models(self) -> tuple[str, ...]:
        return tuple(set(self.settings.architectures) - {STUDY_MODEL})

    def covers(self) -> tuple[Covered, ...]:
        return ("releases",) if self.facts.level == "client" else ("messages", "personal-models")

    def notes(self) -> list[str]:
        own = "A client's data is hidden from the other clients' models, and not from its own."
        return [own] if self.facts.level == "client" else []

    @property
    def width(self) -> int:
        return self.settings.feature_width if self.guides_features else self.facts.classes

    @property
    def rounds_taken(self) -> int:
        return most_rounds_taken(self.settings.rounds, self.facts.clients, self.settings.participation)

    def guided(self, outputs: Outputs) -> Tensor:
        """g(x): the logits, or the features averaged down or repeated to the common width."""
        if not self.guides_features:
            return outputs.logits
        features = outputs.features
        return features if features.shape[2] == self.width else functional.adaptive_avg_pool1d(features, self.width)

    def losses(self, guides: Tensor, known: Tensor | None, batch: Batch, outputs: Outputs) -> Tensor:
        """Cross-entropy and the pull. A class whose vector is not `known` adds no pull."""
        pull = self.pull(self.guided(outputs), guides[batch.clients[:, None], batch.y])
        return cross_entropy(outputs.logits, batch.y) + (
            pull if known is None else pull * known[batch.clients[:, None], batch.y]
        )

    def train(
        self,
        federation: Federation,
        group: Group,
        data: LocalData,
        losses: Callable[[Batch, Outputs], Tensor],
    ) -> Tensor:
        """Epochs of plain SGD. A last partial batch is dropped, unless it is the only one."""
        settings, weights = self.settings, group.weights.clone()
        for _ in federation.steps(settings.local_epochs):
            for step, (batch, _numbers) in enumerate(data.epoch(settings.batch_size)):
                is_kept = (batch.mask.sum(1, keepdim=True) == settings.batch_size) | (step == 0)
                if is_kept.any():
                    kept = Batch(batch.clients, batch.x, batch.y, batch.mask & is_kept, batch.ids)
                    gradient = batch_gradient(group, weights, kept, losses)
                    weights.index_add_(
                        0, batch.clients, within_norm(gradient, _LARGEST_GRADIENT), alpha=-settings.learning_rate
                    )
        return weights

    def private_step(
        self,
        group: Group,
        weights: Tensor,
        losses: Callable[[Batch, Outputs], Tensor],
        studied: Callable[[Batch], Tensor] | None = None,
        studied_share: Tensor | float = 1.0,
    ) -> Tensor:
        """One DP-SGD step, on the records that are `studied`."""
        settings, network = self.settings, group.network

        def gradients(batch: Batch) -> Contributed:
            own = network.record_gradients(weights[batch.clients], batch.x, batch.y, partial(losses, batch))
            return Contributed(own, weights=None if studied is None else studied(batch))

        with group.cohort.sample_records(settings.sample_rate) as sample:
            total = sample.noisy_sum(GRADIENT, gradients, clip=settings.clip, size=network.size, network=network)
        expected = settings.sample_rate * studied_share * torch.from_numpy(group.cohort.sizes).to(total.dtype)
        return weights - settings.learning_rate * total / expected[:, None]


def batch_gradient(group: Group, weights: Tensor, batch: Batch, losses: Callable[[Batch, Outputs], Tensor]) -> Tensor:
    """Of the mean loss, for the clients of the batch."""
    factors = batch.mask.to(weights.dtype) / batch.mask.sum(1, keepdim=True).clamp(min=1)
    return group.network.gradient_of(weights[batch.clients], batch.x, lambda outputs: losses(batch, outputs) * factors)
