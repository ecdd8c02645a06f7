"""CRFed without DP."""

from collections.abc import Callable
from typing import Any, ClassVar

import torch
from torch import Tensor

from privfed.engine.cohort import Cohort
from privfed.engine.federation import Federation
from privfed.engine.messages import ModelWeights, Opaque
from privfed.engine.recipe import Models
from privfed.engine.schedule import cohort_size
from privfed.methods.base import Levels, Values
from privfed.methods.baselines.fedavg import FedAvg
from privfed.methods.crfed import presets
from privfed.methods.crfed.clients import Clients
from privfed.methods.crfed.guidance import Guidance
from privfed.methods.crfed.indicator import adaptive_rates
from privfed.methods.crfed.presets import CrFedSettings
from privfed.methods.parts.server_step import Server
from privfed.methods.parts.sgd import UPDATE


class CrFed(FedAvg):
    """CRFed: FedAvg whose clients sample their records by a loss indicator and a target mix of classes.

    Reference: Chen et al., "Confusion-Resistant Federated Learning via Diffusion-Based Data Harmonization on Non-IID
    Data", 2024.
    """

    Settings = CrFedSettings
    settings: CrFedSettings
    levels: ClassVar[Levels] = ("none",)
    sends = "weights, thresholds, loss statistics, target distributions, updates"
    learns_from_public_data = True
    needs_classes = True
    cost = 4

    def defaults(self, chosen: Any) -> Values:
        return presets.plain(self.facts, chosen, super().defaults(chosen))

    def notes(self) -> list[str]:
        return [*super().notes(), "The harmoniser is our reconstruction."]

    def run(self, federation: Federation) -> Models:
        return super().run(federation) if self.settings.is_fedavg else self.run_guided(federation)

    def run_guided(self, federation: Federation, clients_type: Callable[..., Clients] = Clients) -> Models:
        """The rounds, in which the server hears each client's statistics and tells it how to train."""
        settings, guidance, weights = self.settings, Guidance(federation, self.settings), federation.initial_weights()
        thresholds, server = (
            weights.new_full((len(weights),), settings.threshold),
            Server(settings, weights, settings.rounds),
        )
        federation.track(lambda: Models(server.model))
        for cohort in federation.rounds():
            clients = clients_type(federation, cohort, settings, *self.send_model(cohort, server.weights, thresholds))
            told = clients.report()
            indicators = cohort.together(told[:, 0])
            targets = guidance.targets(cohort, server.weights, indicators, told[:, 0]) if settings.has_targets else None
            factors = adaptive_rates(indicators).flatten() if settings.adaptive_rate else torch.ones_like(told[:, 0])
            if (federation.round + 1) % settings.threshold_every == 0:
                thresholds = mean_loss(*cohort.total(told[:, 1:3]).T)
            if settings.selection == "indicator":
                chosen = self._selected(federation, indicators)
                clients, told, factors = clients.subset(chosen), told[chosen], factors[chosen]
                targets = None if targets is None else targets[chosen]
            change = self._mean_change(clients, factors, targets, sizes=told[:, 3:])
            server.step(settings.server_learning_rate * change)
        return Models(server.model)

    def send_model(self, cohort: Cohort, weights: Tensor, thresholds: Tensor) -> tuple[Tensor, Tensor]:
        """Broadcast θ and τ, and return the clients' copies."""
        return cohort.broadcast("weights", ModelWeights(weights)), cohort.broadcast("threshold", Opaque(thresholds))

    def _mean_change(self, clients: Clients, factors: Tensor, targets: Tensor | None, sizes: Tensor) -> Tensor:
        cohort = clients.cohort
        cohort.tell("rate", Opaque(factors * self.settings.learning_rate))
        if targets is not None:
            cohort.tell("target distribution", Opaque(targets))
        updates = cohort.upload(UPDATE, clients.update(self.sgd, factors, targets))
        return cohort.total(updates * sizes) / cohort.total(sizes).clamp(min=1)

    def _selected(self, federation: Federation, indicators: Tensor) -> Tensor:
        """A mask of clients, drawn without replacement in proportion to exp(−Ī)."""
        count = indicators.shape[1]
        scores = (
            federation.tensor(federation.round_generator("selection").gumbel(size=count), torch.float64) - indicators
        )
        places = scores.topk(cohort_size(count, self.settings.selected_share)).indices
        return torch.zeros_like(scores, dtype=torch.bool).scatter_(1, places, True).flatten()


def mean_loss(weighted_losses: Tensor, weights: Tensor) -> Tensor:
    """The next threshold τ, from Σ σ*·l and Σ σ*."""
    return (weighted_losses / weights.clamp(min=1e-9)).clamp(0, 5)
