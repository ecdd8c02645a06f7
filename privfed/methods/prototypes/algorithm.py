"""FedProto and FedDistill without DP."""

from collections.abc import Callable
from functools import partial
from typing import Any, ClassVar

import torch
from torch import Tensor
from torch.nn import functional

from privfed.engine.batches import Batch, Loss
from privfed.engine.cohort import Cohort
from privfed.engine.federation import Federation
from privfed.engine.messages import ByClass
from privfed.engine.recipe import Models
from privfed.engine.schedule import Schedule
from privfed.errors import ModelError
from privfed.methods.base import Values
from privfed.methods.class_outputs import ClassMeans
from privfed.methods.parts.guided import GuidedMethod
from privfed.methods.parts.personal import Group, PersonalModels
from privfed.methods.parts.personal_training import plain_defaults
from privfed.methods.prototypes import presets
from privfed.methods.prototypes.presets import ClassMeanSettings, FedProtoSettings
from privfed.models.networks.network import Network, Outputs

CLASS_MEANS = "class means"
_NEVER = -1e4
_NO_HEAD = (
    "FedProto's prototypes replace the head, which must be a plain linear layer with a trained weight and bias for "
    'each class. Set pooled_head = true, or predict_by = "head"'
)

NextTable = Callable[[Cohort, Tensor, Tensor], Tensor]
"""The server's next table, from a round's cohort, their rows and its last table."""


class ClassMeanMethod(GuidedMethod):
    """A method whose clients send each class's mean output, and are pulled towards the mean of those."""

    Settings: ClassVar[type[ClassMeanSettings]] = ClassMeanSettings
    settings: ClassMeanSettings
    sends = "class means"

    def defaults(self, chosen: Any) -> Values:
        return plain_defaults(self.facts, chosen)

    def schedule(self) -> Schedule:
        return Schedule(self.settings.rounds, participation=self.settings.participation)

    def class_outputs(self) -> ClassMeans:
        return ClassMeans(
            part=self.guided,
            untrained=lambda records: {"batch_size": records, "learning_rate": 1e-12},
            architectures=self.settings.architectures,
            feature_width=self.head_width,
            learning_rate=self.settings.learning_rate,
        )

    def run(self, federation: Federation) -> Models:
        models = PersonalModels(federation, self.settings.architectures, self.head_width)
        # The last column is 1 where a class has a vector.
        table = federation.for_server(torch.zeros(self.facts.classes, self.width + 1))
        federation.track(lambda: self.predictors(federation, models, table))
        next_table = self.server(federation)
        for cohort in federation.rounds():
            copies = cohort.broadcast("class vectors", ByClass(table))
            rows = torch.zeros_like(copies)
            for group in models.groups(cohort):
                own = copies[group.places]
                losses = partial(self.losses, own[..., :-1], own[..., -1])
                weights, rows[group.places] = self.local_round(federation, group, losses)
                models.store(group, weights)
            table = next_table(cohort, rows, table)
        self.finish(federation, table)
        return self.predictors(federation, models, table)

    def finish(self, federation: Federation, table: Tensor) -> None:
        """What the server sends after the last round."""

    def predictors(self, federation: Federation, models: PersonalModels, table: Tensor) -> Models:
        """The models that clients predict with. Those that they train are left as they are."""
        return models.result()

    def server(self, federation: Federation) -> NextTable:
        """The server of one run. Override it for one that remembers more than its last table."""
        return partial(self.aggregate, federation)

    def local_round(self, federation: Federation, group: Group, losses: Loss) -> tuple[Tensor, Tensor]:
        """The clients' new weights, and rows of [mean output, 1] for the classes that they met during their epochs."""
        totals = group.weights.new_zeros(len(group.weights), self.facts.classes, self.width + 1)

        def gathering(batch: Batch, outputs: Outputs) -> Tensor:
            belongs = (batch.y[:, None] == torch.arange(self.facts.classes)[:, None]) & batch.mask[:, None]
            totals.index_add_(0, batch.clients, belongs.to(totals.dtype) @ with_one(self.guided(outputs).detach()))
            return losses(batch, outputs)

        return self.train(federation, group, group.cohort.data, gathering), totals / totals[..., -1:].clamp(min=1)

    def aggregate(self, federation: Federation, cohort: Cohort, rows: Tensor, table: Tensor) -> Tensor:
        """The server's next table, from the clients' rows."""
        cohort.upload_held(CLASS_MEANS, ByClass(rows[..., :-1]).labelled(self.facts.classes), rows[..., -1] > 0)
        totals = cohort.total(rows)
        return totals / totals[..., -1:].clamp(min=1)


class FedProto(ClassMeanMethod):
    """FedProto: the vectors are mean features, and a record gets the class of the nearest one.

    Reference: Tan et al., "FedProto: Federated Prototype Learning across Heterogeneous Clients", 2022.
    """

    Settings = FedProtoSettings
    settings: FedProtoSettings
    guides_features = True
    takes_batch_norm = True

    def defaults(self, chosen: Any) -> Values:
        return super().defaults(chosen) | presets.fedproto(chosen, is_noisy=self.facts.privacy.unit is not None)

    def replaced_heads(self) -> tuple[tuple[str, ...], str]:
        reads_own = self.settings.predict_by == "prototype" and not self.settings.pooled_head
        return tuple(self.settings.architectures) if reads_own else (), _NO_HEAD

    def pull(self, guided: Tensor, targets: Tensor) -> Tensor:
        return self.settings.pull_weight * (guided - targets).square().mean(2)

    def finish(self, federation: Federation, table: Tensor) -> None:
        if self.settings.predict_by == "prototype":
            federation.everyone().broadcast("class vectors", ByClass(table))

    def predictors(self, federation: Federation, models: PersonalModels, table: Tensor) -> Models:
        """The nearest prototype is a linear rule, so it replaces the head. Without any prototype, the head stays."""
        if self.settings.predict_by == "head":
            return models.result()
        everyone, models = federation.everyone(), models.copy()
        copies = federation.per_client(table)[everyone]
        for group in models.groups(everyone):
            prototypes, known = copies[group.places, :, :-1], copies[group.places, :, -1] > 0
            weights = group.weights.clone()
            matrix, bias = (group.network.unflatten(weights)[name] for name in self._head(group.network))
            pooling = functional.adaptive_avg_pool1d(torch.eye(matrix.shape[2], dtype=matrix.dtype), self.width)
            matrix.copy_(2 * prototypes @ pooling.T)
            bias.copy_(torch.where(known, -prototypes.square().sum(2), _NEVER))
            models.store(group, torch.where(known.any(1, keepdim=True), weights, group.weights))
        return models.result()

    def _head(self, network: Network) -> tuple[str, str]:
        if (names := network.linear_head(self.facts.input_shape)) is None:
            raise ModelError(f"model: {_NO_HEAD}")
        return names


class FedDistill(ClassMeanMethod):
    """FedDistill: the vectors are mean logits, whose softmax is a second target.

    Reference: Jeong et al., "Communication-Efficient On-Device Machine Learning: Federated Distillation and
    Augmentation under Non-IID Private Data", 2018.
    """

    guides_features = False
    takes_batch_norm = True

    def pull(self, guided: Tensor, targets: Tensor) -> Tensor:
        return -self.settings.pull_weight * (targets.softmax(2) * guided.log_softmax(2)).sum(2)


def with_one(values: Tensor) -> Tensor:
    """Each vector with a 1 appended, which counts it in a sum."""
    return functional.pad(values, (0, 1), value=1.0)
