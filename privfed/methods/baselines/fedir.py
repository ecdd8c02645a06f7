"""FedIR (Hsu et al., 2020). The private forms are ours."""

import math
from collections.abc import Callable
from dataclasses import replace
from typing import Any, ClassVar, Literal

import torch
from pydantic import Field
from torch import Tensor

from privfed.engine.batches import Importance
from privfed.engine.cohort import Cohort, PerClient
from privfed.engine.federation import Federation
from privfed.engine.messages import ClassCounts
from privfed.engine.schedule import LocalSGD, RecordSums, Schedule
from privfed.methods.base import Levels
from privfed.methods.baselines.fedavg import FedAvg, FedAvgSettings
from privfed.methods.parts.defaults import tidy
from privfed.methods.parts.histogram import HISTOGRAM, noisy_histogram

_USUAL_CAP = 1.25
_RESCALINGS = 50


class FedIrSettings(FedAvgSettings):
    """FedAvg's settings, the target mix of classes, and two for record level."""

    target: Literal["public", "uniform"] = "public"
    weight_cap: float = Field(_USUAL_CAP, ge=1, le=1000)
    histogram_share: float = Field(0.02, gt=0, lt=1)


class FedIr(FedAvg):
    """FedIR: FedAvg whose clients weigh a record by its class's share of a target mix, over its share of their data.

    Reference: Hsu et al., "Federated Visual Classification with Real-World Data Distribution", 2020.
    """

    Settings = FedIrSettings
    settings: FedIrSettings
    levels: ClassVar[Levels] = ("none", "client")
    sends = "a target mix of classes, weights, updates"
    needs_classes = True
    takes_batch_norm = True

    def importance(self, federation: Federation) -> Callable[[Cohort], Importance]:
        """The server sends the target once. Each client works out its weights, and keeps them to itself."""
        everyone, counts = federation.everyone(), torch.ones(self.facts.classes)
        if self.settings.target == "public":  # starting from 1, a class that the public split lacks is still learnt
            counts += torch.bincount(federation.public_split().y, minlength=len(counts))
        targets = everyone.broadcast("target mix", ClassCounts(federation.for_server(counts / counts.sum())))
        weights = PerClient(self.class_weights(everyone, targets))
        return lambda cohort: Importance.by_class(weights[cohort], self.settings.weight_cap)

    def class_weights(self, everyone: Cohort, targets: Tensor) -> Tensor:
        """p(y)/p_k(y), [clients, classes]."""
        return importance_ratios(targets, everyone.data.class_counts.to(targets.dtype))


class RecordFedIr(FedIr):
    """FedIR at record level: a client's class shares come from one noisy histogram, and its weights are capped."""

    levels = ("record",)

    def default_step_sizes(self, values: dict[str, Any]) -> dict[str, float]:
        """The noise grows with the cap, so the steps shrink with it."""
        sizes, cap = super().default_step_sizes(values), values.get("weight_cap", _USUAL_CAP)
        return sizes | {"learning_rate": tidy(sizes["learning_rate"] / cap)}

    @property
    def sgd(self) -> LocalSGD:
        """FedAvg's steps, with what the histogram leaves of the budget."""
        return replace(super().sgd, share=1 - self.settings.histogram_share)

    def schedule(self) -> Schedule:
        """FedAvg's, after the histogram."""
        return replace(super().schedule(), besides=(RecordSums(HISTOGRAM, share=self.settings.histogram_share),))

    def class_weights(self, everyone: Cohort, targets: Tensor) -> Tensor:
        """The exact shares would let one record change the weights of all the others."""
        return importance_ratios(targets, noisy_histogram(everyone).clamp(min=1), self.settings.weight_cap)


def importance_ratios(targets: Tensor, counts: Tensor, cap: float = math.inf) -> Tensor:
    """min(c·targets/counts, cap), with the c that gives each client's records a mean weight of 1.

    >>> importance_ratios(torch.tensor([[0.5, 0.5]]), torch.tensor([[9.0, 1]]), cap=2)
    tensor([[0.8889, 2.0000]])
    """
    shares, ratios = counts / counts.sum(1, keepdim=True).clamp(min=1), targets / counts.clamp(min=1)
    for _ in range(_RESCALINGS):
        ratios = (ratios / (shares * ratios).sum(1, keepdim=True)).nan_to_num(1, 1).clamp(max=cap)
    return ratios


FORMS = (FedIr, RecordFedIr)
