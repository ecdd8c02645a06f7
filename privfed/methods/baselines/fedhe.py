"""FedHe (Chan and Ngai, 2021). The private forms are ours."""

import math
from typing import Any

import torch
from torch import Tensor

from privfed.engine.batches import Loss
from privfed.engine.cohort import Cohort
from privfed.engine.federation import Federation
from privfed.engine.local_data import LocalData
from privfed.methods.base import Count, Values, Weight, Whole
from privfed.methods.parts.personal import Group
from privfed.methods.parts.personal_training import Correction
from privfed.methods.prototypes.algorithm import ClassMeanMethod, NextTable
from privfed.methods.prototypes.presets import ClassMeanSettings
from privfed.methods.prototypes.private import ClientClassMeans, RecordClassMeans


class FedHeSettings(ClassMeanSettings):
    """FedDistill's settings, and those of the server's running mean."""

    pull_weight: Weight = 0.5
    warmup_rounds: Whole = 0
    reset_every: Count = 10


class FedHe(ClassMeanMethod):
    """FedHe: clients send each class's mean logits, and are pulled towards the running mean of all that were sent.

    Reference: Chan and Ngai, "FedHe: Heterogeneous Models and Communication-Efficient Federated Learning", 2021.
    """

    Settings = FedHeSettings
    settings: FedHeSettings
    guides_features = False
    takes_batch_norm = True

    def defaults(self, chosen: Any) -> Values:
        """The authors' schedule in the `paper` preset. Otherwise a round without noise is an epoch."""
        values = super().defaults(chosen)
        if chosen.preset == "paper":
            values |= {"rounds": 50_000, "participation": 0.1, "local_steps": 3, "batch_size": 50}
            return values | {"pull_weight": 1.0, "warmup_rounds": 10, "reset_every": 100, "pooled_head": False}
        batch_size = (values | chosen.model_dump(exclude_unset=True))["batch_size"]
        return {"local_steps": math.ceil(max(self.facts.sizes) / batch_size)} | values

    def pull(self, guided: Tensor, targets: Tensor) -> Tensor:
        """α times the mean squared difference of the logits."""
        return self.settings.pull_weight * (guided - targets).square().mean(2)

    def train(
        self, federation: Federation, group: Group, data: LocalData, losses: Loss, correction: Correction | None = None
    ) -> Tensor:
        """SGD on a fresh draw of `local_steps` batches."""
        drawn = data.at_most(self.settings.local_steps * self.settings.batch_size)
        return super().train(federation, group, drawn, losses, correction)

    def server(self, federation: Federation) -> NextTable:
        """A running mean for each class. After a reset, all that came before counts as one upload."""
        totals = federation.for_server(torch.zeros(self.facts.classes, self.width + 1))

        def next_table(cohort: Cohort, rows: Tensor, table: Tensor) -> Tensor:
            fresh, done = self.aggregate(federation, cohort, rows, torch.zeros_like(table)), federation.round + 1
            # Under DP only the round's noisy mean may be used, so that counts as one upload.
            totals.add_(fresh if self.facts.privacy.unit else cohort.total(rows))
            means = totals / totals[..., -1:].clamp(min=1)
            if done % self.settings.reset_every == 0:
                totals.copy_(means)
            return means * (done >= self.settings.warmup_rounds)

        return next_table


class RecordFedHe(FedHe, RecordClassMeans):
    """FedHe at record level: DP-SGD, and noisy sums of logits by class."""


class ClientFedHe(FedHe, ClientClassMeans):
    """FedHe at client level: each round's means are one noisy sum."""


FORMS = (FedHe, RecordFedHe, ClientFedHe)
