"""FedGH (Yi et al., 2023), after HtFLlib. The private forms are ours."""

import math
from dataclasses import replace
from typing import Any, ClassVar

import torch
from pydantic import Field
from torch import Tensor

from privfed.engine.batches import Batch
from privfed.engine.cohort import Cohort
from privfed.engine.federation import Federation
from privfed.engine.messages import ByClass, Head, HeadUpdate
from privfed.engine.recipe import Models
from privfed.engine.schedule import ClientSums, RecordSums, Schedule
from privfed.methods.base import Count, Positive, Values
from privfed.methods.class_outputs import ClassMeans
from privfed.methods.parts.norms import within_norm
from privfed.methods.parts.personal import Group, PersonalModels
from privfed.methods.parts.shared_part import SharedPartMethod, SharedPartSettings, first_head
from privfed.methods.prototypes.algorithm import with_one

CLASS_MEANS, HEAD_STEP = "class means", "head step"
_ROW_LENGTH = math.sqrt(2)


class FedGhSettings(SharedPartSettings):
    """FedGH's settings."""

    server_epochs: Count = 1
    server_batch: Count = 10
    output_clip: Positive = 5.0
    means_share: float = Field(0.3, gt=0, lt=1)


class FedGh(SharedPartMethod):
    """FedGH: clients send each class's mean features, and the server trains on them the head that all use.

    Reference: Yi et al., "FedGH: Heterogeneous Federated Learning with Generalized Global Header", 2023.
    """

    Settings = FedGhSettings
    settings: FedGhSettings
    sends = "class means, a head"
    needs_classes = True
    takes_batch_norm = True
    ablations: ClassVar = {"frozen head": {"server_rate": 0}}

    def defaults(self, chosen: Any) -> Values:
        """At record level, few and long rounds, so that a single client's class means stand out of their noise."""
        if chosen.preset == "paper":
            return {"server_rate": 0.01} | super().defaults(chosen)
        if self.facts.level == "record":
            longer = {"rounds": 5, "local_steps": 4 * super().defaults(chosen)["local_steps"]}
            chosen = chosen.model_copy(update=longer | chosen.model_dump(exclude_unset=True))
        small = {"server_rate": 0.1, "server_epochs": 10}
        return small | super().defaults(chosen) | chosen.model_dump(exclude_unset=True)

    def schedule(self) -> Schedule:
        """Each round, local steps and the class means, or at client level the step that those give."""
        own, size = self.settings, self.facts.classes * (self.settings.feature_width + 1)
        work = self.sgd(1 - own.means_share), RecordSums(CLASS_MEANS, share=own.means_share)
        return Schedule(own.rounds, (*work, ClientSums(HEAD_STEP, size=size)), own.participation)

    def class_outputs(self) -> ClassMeans:
        """What an attacker can read from an upload. Clients train before they take their means."""
        means, clip = (
            replace(self.means_in_head_update(), untrained=lambda _: {"learning_rate": 1e-12}),
            self.settings.output_clip,
        )
        if self.facts.level == "record":
            return replace(
                means, part=lambda own: within_norm(own.features, clip), as_means=lambda sent: clip * _means(sent)
            )
        return means if self.facts.level == "client" else replace(means, as_means=lambda sent: sent)

    def run(self, federation: Federation) -> Models:
        """Each round: send the head, train, collect class means, and train the head."""
        settings, classes = self.settings, self.facts.classes
        models = PersonalModels(federation, settings.architectures, settings.feature_width)
        head = Head.of(first_head(federation, models), classes)
        federation.track(lambda: self.with_shared(federation, models, head.flat()))
        for cohort in federation.rounds():
            copies = cohort.broadcast("head", head)
            models.replace_last(cohort, Head(copies).flat())
            rows = torch.zeros_like(copies)
            for group in models.groups(cohort):
                models.store(group, weights := self.fit(federation, group))
                rows[group.places] = self._class_sums(group, weights)
            if self.facts.level == "client":
                step = HeadUpdate(_descent(copies, _means(rows), torch.arange(classes), rows[..., -1] > 0))
                head = Head(head.vectors + settings.server_rate * cohort.aggregate(HEAD_STEP, step, settings.clip))
            else:
                means, held = map(cohort.together, self._sent(cohort, rows))
                head = Head(self._trained(federation, head.vectors, means.flatten(1, 2), held.flatten(1)))
        federation.everyone().broadcast("head", head)
        return self.with_shared(federation, models, head.flat())

    def _class_sums(self, group: Group, weights: Tensor) -> Tensor:
        """Of [features, 1], by class. At record level the features are divided by `output_clip` and clipped."""
        is_noisy, size = self.facts.level == "record", self.settings.feature_width + 1

        def rows(batch: Batch) -> Tensor:
            features = group.network.forward(weights[batch.clients], batch.x, first_order=True).features
            return with_one(within_norm(features / self.settings.output_clip, 1) if is_noisy else features)

        return group.cohort.noisy_sum(
            CLASS_MEANS, rows, clip=_ROW_LENGTH, size=size, by_class=True, network=group.network
        )

    def _sent(self, cohort: Cohort, rows: Tensor) -> tuple[Tensor, Tensor]:
        """Upload the rows. The server gets each client's means, and whether its count of each class is above noise."""
        if self.facts.level == "record":
            noise = _ROW_LENGTH * cohort.noise_multipliers(CLASS_MEANS)[:, None]
            rows = cohort.upload(CLASS_MEANS, ByClass(rows))
            return self.settings.output_clip * within_norm(_means(rows), 1), rows[..., -1] > 3 * noise
        means, held = _means(rows), rows[..., -1] > 0
        cohort.upload_held(CLASS_MEANS, ByClass(means).labelled(self.facts.classes), held)
        return means, held

    def _trained(self, federation: Federation, head: Tensor, means: Tensor, held: Tensor) -> Tensor:
        """The head after epochs of SGD on the `held` ones of the pairs, [federations, clients × classes, …]."""
        settings, generator = self.settings, federation.round_generator("pairs")
        for _ in range(settings.server_epochs):
            shuffled = federation.tensor(generator.permutation(held.shape[1]))
            order = shuffled[(~held[:, shuffled]).int().argsort(dim=1, stable=True)]
            for first in range(0, int(held.sum(1).max()), settings.server_batch):
                pairs = order[:, first : first + settings.server_batch]
                batch = means.take_along_dim(pairs[..., None], 1), pairs % self.facts.classes, held.gather(1, pairs)
                head = head + settings.server_rate * _descent(head, *batch)
        return head


def _descent(head: Tensor, features: Tensor, y: Tensor, is_counted: Tensor) -> Tensor:
    """Minus the gradient in the head of the mean cross-entropy, over the pairs that are counted."""
    inputs, classes = with_one(features), torch.arange(head.shape[1])
    errors = (y[..., None] == classes).to(head.dtype) - (inputs @ head.mT).softmax(2)
    shares = is_counted.to(head.dtype) / is_counted.sum(1, keepdim=True).clamp(min=1)
    return (errors * shares[..., None]).mT @ inputs


def _means(rows: Tensor) -> Tensor:
    return rows[..., :-1] / rows[..., -1:].clamp(min=1)
