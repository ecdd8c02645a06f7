"""The settings, defaults and local training of methods whose clients keep models of their own."""

from collections.abc import Callable
from dataclasses import replace
from typing import ClassVar, Literal

from pydantic import Field
from torch import Tensor

from accounting.guarantee import Covered
from privfed.engine.batches import Batch, Loss
from privfed.engine.facts import PublicFacts
from privfed.engine.federation import Federation
from privfed.engine.local_data import LocalData
from privfed.methods.base import Count, Method, Positive, Rate, Settings, Values
from privfed.methods.parts import defaults
from privfed.methods.parts.norms import within_norm
from privfed.methods.parts.personal import Group
from privfed.models.networks.architectures import STUDY_MODEL

Correction = Callable[[Tensor], Tensor]
"""The gradient of a part of the loss that reads no record, from the clients' weights."""

_LARGEST_GRADIENT = 100.0


class PersonalSettings(Settings):
    """The settings of clients' own models. These values are placeholders: the preset sets those that are left out."""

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


class PersonalMethod(Method):
    """A method whose clients keep their own models, which may differ in architecture."""

    Settings: ClassVar[type[PersonalSettings]] = PersonalSettings
    settings: PersonalSettings
    cost = 3

    def other_models(self) -> tuple[str, ...]:
        return tuple(set(self.settings.architectures) - {STUDY_MODEL})

    def covers(self) -> tuple[Covered, ...]:
        return self.facts.privacy.covers_with_personal_models

    def notes(self) -> list[str]:
        own = "A client's data is hidden from the other clients' models, and not from its own."
        return [own] if self.covers() == ("releases",) else []

    def train(
        self, federation: Federation, group: Group, data: LocalData, losses: Loss, correction: Correction | None = None
    ) -> Tensor:
        """Epochs of plain SGD. A last partial batch is dropped, unless it is the only one."""
        settings, weights = self.settings, group.weights.clone()
        for _ in federation.steps(settings.local_epochs):
            for step, (batch, _numbers) in enumerate(data.epoch(settings.batch_size)):
                is_kept = (batch.mask.sum(1, keepdim=True) == settings.batch_size) | (step == 0)
                if not is_kept.any():
                    continue
                offsets = None if correction is None else correction(weights)
                for kept in replace(batch, mask=batch.mask & is_kept).split(group.network.limits.lanes):
                    gradient = batch_gradient(group, weights, kept, losses, moves_statistics=True)
                    if offsets is not None:
                        gradient += offsets[kept.clients] * kept.mask.any(1, keepdim=True)
                    weights.index_add_(
                        0, kept.clients, within_norm(gradient, _LARGEST_GRADIENT), alpha=-settings.learning_rate
                    )
        return weights


def plain_defaults(facts: PublicFacts, chosen: PersonalSettings, small: Values | None = None) -> Values:
    """The values of the chosen preset, for clients that train without noise or else with these `small` ones."""
    values: Values = {
        **{"feature_width": 64, "rounds": 20, "participation": defaults.participation(facts.clients)},
        "local_epochs": 4 if facts.mean_size < 32 else 1,
        "learning_rate": defaults.tidy(defaults.plain_learning_rate(facts) / 2),
        "batch_size": max(1, min(min(facts.sizes) * 4 // 5, max(32, round(facts.mean_size / 25)))),
        **(small or {}),
    }
    if chosen.preset == "paper":
        models = ["convnet-medium", "convnet", "alexnet", "mlp-wide"] if facts.has_images else ["mlp", "mlp-wide"]
        values |= {"architectures": models, "feature_width": 512, "rounds": 2000, "participation": 1.0}
        values |= {"learning_rate": 0.01, "batch_size": 10, "local_epochs": 1}
        values |= {"pooled_head": True} if "pooled_head" in type(chosen).model_fields else {}
    return values


def private_defaults(facts: PublicFacts, chosen: PersonalSettings) -> Values:
    """The same for clients that train by DP-SGD."""
    effort = defaults.private_effort(facts)
    small: Values = {"sample_rate": effort.sample_rate, "local_steps": 2 * effort.local_steps}
    given: Values = small | {"rounds": 20, "clip": 1.0} | chosen.model_dump(exclude_unset=True)
    step = defaults.noisy_step(facts, facts.mean_size, given["rounds"] * given["local_steps"], longest=3.0)
    return plain_defaults(facts, chosen, small | {"learning_rate": defaults.tidy(step / given["clip"])})


def batch_gradient(group: Group, weights: Tensor, batch: Batch, losses: Loss, moves_statistics: bool = False) -> Tensor:
    """The gradient of the mean loss, for the clients of the batch. It may move running statistics in `weights`."""
    factors = batch.mask.to(weights.dtype) / batch.mask.sum(1, keepdim=True).clamp(min=1)
    own = weights.index_select(0, batch.clients)
    network = group.network.in_training(batch.mask, (weights, batch.clients) if moves_statistics else None)
    return network.gradient_of(own, batch.x, lambda outputs: losses(batch, outputs) * factors)
