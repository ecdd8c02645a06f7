"""Methods whose clients keep their own models, and share only the last weights of them."""

from typing import Any, ClassVar

import torch
from torch import Tensor

from privfed.engine.batches import Batch
from privfed.engine.federation import Federation
from privfed.engine.recipe import Models
from privfed.engine.schedule import LocalSGD
from privfed.errors import UnsupportedError
from privfed.methods.base import Values, Weight
from privfed.methods.class_outputs import ClassMeans
from privfed.methods.parts import defaults
from privfed.methods.parts.personal import Group, PersonalModels
from privfed.methods.parts.personal_training import (
    Correction,
    PersonalMethod,
    PersonalSettings,
    plain_defaults,
    private_defaults,
)
from privfed.models.networks.network import Outputs


class SharedPartSettings(PersonalSettings):
    """The settings of the clients' models, and the rate at which the server changes the shared part."""

    server_rate: Weight = 1.0


class SharedPartMethod(PersonalMethod):
    """A method whose server keeps the last weights of every client's model, such as the head, and no others."""

    Settings: ClassVar[type[SharedPartSettings]] = SharedPartSettings
    settings: SharedPartSettings

    def defaults(self, chosen: Any) -> Values:
        """Those of the clients' training, and at client level of the server's noisy step."""
        if self.facts.level == "record":
            return private_defaults(self.facts, chosen)
        values = plain_defaults(self.facts, chosen)
        if self.facts.level == "client":
            values |= {"clip": 0.25} | chosen.model_dump(exclude_unset=True)
            values["server_rate"] = defaults.server_step_sizes(self.facts, values)["server_learning_rate"]
        return values

    def check(self) -> None:
        """Refuse noise that is pooled over the clients' steps."""
        if self.facts.privacy.pools_steps:
            raise UnsupportedError("its clients keep weights that no sum over clients would hide")

    def feature_models(self) -> tuple[str, ...]:
        """Those whose features must come to suit the shared part."""
        return tuple(self.settings.architectures)

    def sgd(self, share: float | None = None) -> LocalSGD:
        """A round's steps at record level, with their `share` of the budget."""
        own = self.settings
        return LocalSGD(own.local_steps, own.learning_rate, own.sample_rate, own.clip, share)

    def losses(self, batch: Batch, outputs: Outputs) -> Tensor:
        """Each record's loss."""
        return self.facts.task.losses(outputs.logits, batch.y)

    def fit(self, federation: Federation, group: Group, correction: Correction | None = None) -> Tensor:
        """The group's weights after a round: of DP-SGD at record level, and otherwise of epochs of SGD."""
        if self.facts.level == "record":
            return group.cohort.train(group.weights, self.sgd(), correction, loss=self.losses, network=group.network)
        return self.train(federation, group, group.cohort.data, self.losses, correction)

    def means_in_head_update(self) -> ClassMeans:
        """For `class_outputs`, where clients send a `HeadUpdate`.

        At a client with one class, the change of that class's weights over that of its bias is a mean of features.
        """
        return ClassMeans(
            part=lambda outputs: outputs.features,
            untrained=lambda records: {"batch_size": records},
            architectures=self.settings.architectures,
            feature_width=self.settings.feature_width,
            learning_rate=self.settings.learning_rate,
            as_means=lambda sent: torch.where(sent[..., -1:] > 0, sent[..., :-1] / sent[..., -1:], 0),
        )

    def with_shared(self, federation: Federation, models: PersonalModels, shared: Tensor) -> Models:
        """The models that clients predict with: their own, which end in the server's `shared` weights."""
        everyone, models = federation.everyone(), models.copy()
        models.replace_last(everyone, everyone.spread(shared))
        return models.result()


def first_head(federation: Federation, models: PersonalModels) -> Tensor:
    """The server's head at the start, which is the first client's, [federations, size]."""
    network = models.networks[0]
    matrix, bias = network.split(network.initial_weights)[-2:]
    return federation.for_server(network.initial_weights[-matrix.numel() - bias.numel() :])
