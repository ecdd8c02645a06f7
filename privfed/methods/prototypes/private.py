"""Our private forms of FedProto and FedDistill."""

import math
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from privfed.engine.batches import Batch, Loss
from privfed.engine.cohort import Cohort
from privfed.engine.federation import Federation
from privfed.engine.messages import ByClass
from privfed.engine.schedule import ClientSums, LocalSGD, RecordSums, Schedule
from privfed.methods.base import Values
from privfed.methods.class_outputs import ClassMeans
from privfed.methods.parts.norms import within_norm
from privfed.methods.parts.personal import Group
from privfed.methods.parts.personal_training import private_defaults
from privfed.methods.prototypes.algorithm import CLASS_MEANS, ClassMeanMethod, FedDistill, FedProto, with_one

_ROW_LENGTH = math.sqrt(2)


class _NoisyMeans(ClassMeanMethod):
    def class_outputs(self) -> ClassMeans:
        clip = self.settings.output_clip
        return replace(
            super().class_outputs(),
            part=lambda outputs: clip * self._bounded(self.guided(outputs)),
            as_means=lambda sent: clip * sent[..., :-1] / sent[..., -1:].clamp(min=1),
        )

    def _bounded(self, outputs: Tensor) -> Tensor:
        return within_norm(outputs / self.settings.output_clip, 1)

    def _table(self, totals: Tensor, noise: float, otherwise: Tensor) -> Tensor:
        """The means of the classes whose count stands out of the noise."""
        vectors = self.settings.output_clip * totals[..., :-1] / totals[..., -1:].clamp(min=1)
        return torch.where(totals[..., -1:] > 3 * noise, with_one(vectors), otherwise)


class RecordClassMeans(_NoisyMeans):
    """The record-level form: DP-SGD, and then noisy sums of [clipped output, 1] by class, on a fresh batch."""

    levels = ("record",)

    def defaults(self, chosen: Any) -> Values:
        return private_defaults(self.facts, chosen)

    @property
    def sgd(self) -> LocalSGD:
        """A round's local steps."""
        own = self.settings
        return LocalSGD(own.local_steps, own.learning_rate, own.sample_rate, own.clip, share=1 - own.guide_share)

    def schedule(self) -> Schedule:
        means = RecordSums(CLASS_MEANS, self.settings.sample_rate, share=self.settings.guide_share)
        return replace(super().schedule(), each_round=(self.sgd, means))

    def local_round(self, federation: Federation, group: Group, losses: Loss) -> tuple[Tensor, Tensor]:
        cohort, network = group.cohort, group.network
        weights = cohort.train(group.weights, self.sgd, loss=losses, network=network)

        def rows(batch: Batch) -> Tensor:
            outputs = network.forward(weights[batch.clients], batch.x, first_order=True)
            return with_one(self._bounded(self.guided(outputs)))

        size = self.width + 1
        return weights, cohort.noisy_sum(CLASS_MEANS, rows, clip=_ROW_LENGTH, size=size, by_class=True, network=network)

    def aggregate(self, federation: Federation, cohort: Cohort, rows: Tensor, table: Tensor) -> Tensor:
        totals = cohort.total(cohort.upload(CLASS_MEANS, ByClass(rows)))
        noise = _ROW_LENGTH * float(np.linalg.norm(federation.noise_multipliers(CLASS_MEANS)[cohort.members]))
        return self._table(totals, noise, torch.zeros_like(table))


class ClientClassMeans(_NoisyMeans):
    """The client-level form: one noisy sum of all the clients' rows of [clipped mean, 1]."""

    levels = ("client",)

    def defaults(self, chosen: Any) -> Values:
        return super().defaults(chosen) | {"clip": 2.0}

    def schedule(self) -> Schedule:
        return replace(super().schedule(), each_round=(ClientSums(CLASS_MEANS),))

    def aggregate(self, federation: Federation, cohort: Cohort, rows: Tensor, table: Tensor) -> Tensor:
        settings, rows = self.settings, torch.cat([self._bounded(rows[..., :-1]), rows[..., -1:]], 2)
        totals = (
            cohort.aggregate(CLASS_MEANS, ByClass(rows), settings.clip) * settings.participation * self.facts.clients
        )
        return self._table(totals, settings.clip * float(federation.noise_multipliers(CLASS_MEANS)[0]), table)


class RecordFedProto(FedProto, RecordClassMeans):
    """FedProto at record level."""


class ClientFedProto(FedProto, ClientClassMeans):
    """FedProto at client level."""


class RecordFedDistill(FedDistill, RecordClassMeans):
    """FedDistill at record level."""


class ClientFedDistill(FedDistill, ClientClassMeans):
    """FedDistill at client level."""


FEDPROTO_FORMS = (FedProto, RecordFedProto, ClientFedProto)
FEDDISTILL_FORMS = (FedDistill, RecordFedDistill, ClientFedDistill)
