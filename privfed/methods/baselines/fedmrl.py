"""FedMRL (Yi et al., 2024), after HtFLlib. The private forms are ours."""

from dataclasses import replace
from typing import Any, ClassVar

from torch import Tensor

from privfed.engine.batches import Batch
from privfed.engine.federation import Federation
from privfed.engine.messages import PartUpdate, PartWeights
from privfed.engine.recipe import Models
from privfed.engine.schedule import ClientSums, Schedule
from privfed.errors import InputError
from privfed.methods.base import Count, Values
from privfed.methods.parts.personal import PersonalModels
from privfed.methods.parts.shared_part import SharedPartMethod, SharedPartSettings
from privfed.models.networks.architectures import STUDY_MODEL, fused_network
from privfed.models.networks.network import Outputs

SHARED_UPDATE = "shared update"


class FedMrlSettings(SharedPartSettings):
    """FedMRL's settings."""

    shared_model: str = STUDY_MODEL
    shared_width: Count = 1


class FedMrl(SharedPartMethod):
    """FedMRL: each client mixes its own model's features with those of a small shared model, which is averaged.

    Reference: Yi et al., "Federated Model Heterogeneous Matryoshka Representation Learning", 2024.
    """

    Settings = FedMrlSettings
    settings: FedMrlSettings
    sends = "a small shared model, its updates"
    cost = 6
    ablations: ClassVar = {"frozen shared model": {"server_rate": 0}}

    def defaults(self, chosen: Any) -> Values:
        """The clients' defaults, and a shared model with a quarter of their features."""
        values = super().defaults(chosen) | chosen.model_dump(exclude_unset=True)
        if chosen.preset == "paper":
            values["shared_model"] = "cnn" if self.facts.has_images else "mlp"
        return values | {"shared_width": max(1, values["feature_width"] // 4)}

    def check(self) -> None:
        """The shared head reads the first of the mixed features, so there must be enough of those."""
        super().check()
        if (width := self.settings.shared_width) > self.settings.feature_width:
            raise InputError(f"shared_width: {width} is more than feature_width. Lower it, or raise that")

    def other_models(self) -> tuple[str, ...]:
        """The clients' own, and the shared one."""
        return tuple({*super().other_models(), self.settings.shared_model} - {STUDY_MODEL})

    def feature_models(self) -> tuple[str, ...]:
        """Clients learn from each other only through the shared model's features."""
        return (self.settings.shared_model,)

    def schedule(self) -> Schedule:
        """Each round, local steps on all three parts under one clip, and the mean change of the shared model."""
        return Schedule(self.settings.rounds, (self.sgd(), ClientSums(SHARED_UPDATE)), self.settings.participation)

    def losses(self, batch: Batch, outputs: Outputs) -> Tensor:
        """The sum of both heads' losses."""
        own, shared = outputs.logits.chunk(2, dim=2)
        return self.facts.task.losses(own, batch.y) + self.facts.task.losses(shared, batch.y)

    def run(self, federation: Federation) -> Models:
        """Each round: send the shared model, train it with the private parts, and average it with equal weights."""
        settings, shape, streams = self.settings, self.facts.input_shape, federation.recipe.streams
        small = federation.network_named(settings.shared_model, settings.shared_width)
        own = [federation.network_named(name, settings.feature_width) for name in settings.architectures]
        models = PersonalModels(federation, [fused_network(n, small, shape, streams, both_heads=True) for n in own])
        predictors = tuple(fused_network(network, small, shape, streams) for network in own)
        shared = federation.for_server(small.initial_weights)

        def current() -> Models:
            return replace(self.with_shared(federation, models, shared), networks=predictors)

        federation.track(current)
        for cohort in federation.rounds():
            start = cohort.broadcast("shared model", PartWeights(shared, small))
            models.replace_last(cohort, start)
            for group in models.groups(cohort):
                models.store(group, self.fit(federation, group))
            update = PartUpdate(models.last(cohort, small.size) - start, start, small)
            shared = shared + settings.server_rate * cohort.aggregate(SHARED_UPDATE, update, settings.clip)
        federation.everyone().broadcast("shared model", PartWeights(shared, small))
        return current()
