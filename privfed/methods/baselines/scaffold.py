"""SCAFFOLD (Karimireddy et al., 2020)."""

from typing import Any, ClassVar

import numpy as np
import torch
from torch import Tensor

from privfed.engine.cohort import Cohort, clip_rows
from privfed.engine.federation import Federation
from privfed.engine.messages import Gradient, ModelWeights, Opaque
from privfed.engine.recipe import Models
from privfed.engine.schedule import cohort_size
from privfed.methods.base import Levels
from privfed.methods.baselines.fedavg import FedAvg
from privfed.methods.parts.defaults import tidy
from privfed.methods.parts.server_step import Server
from privfed.methods.parts.sgd import UPDATE
from privfed.models.networks.network import Network


class Scaffold(FedAvg):
    """FedAvg with control variates c and cₖ, which correct each client's drift: v ← v − η·(g − cₖ + c).

    cₖ is advanced from the client's own steps. Setting it from a gradient of raw data, as the algorithm's other
    form does, would bypass the mechanism.
    """

    levels: ClassVar[Levels] = ("none", "record")
    sends = "weights, updates, control variates"
    takes_batch_norm = True
    not_summed = "a client's control variate comes from its own step, which the pooled noise does not protect"

    def default_step_sizes(self, values: dict[str, Any]) -> dict[str, float]:
        sizes = super().default_step_sizes(values)
        if self.facts.level == "none" and values["participation"] < 1:
            # A variate is 1/participation rounds old when it is used, and long steps then diverge.
            sizes["learning_rate"] = tidy(sizes["learning_rate"] * values["participation"] / 2)
        return sizes

    def run(self, federation: Federation) -> Models:
        network = federation.network
        server = Server(self.settings, federation.initial_weights(), self.settings.rounds, network.statistics)
        variate = torch.zeros_like(server.weights)
        own_variates = federation.per_client(variate)
        federation.track(lambda: Models(server.model))
        for cohort in federation.rounds():
            paths = self.sgd.rate_in(federation.round) * self.sgd.reach(self.step_counts)
            update, change = self._train(cohort, network, server.weights, variate, own_variates[cohort], paths)
            step, variate_step, own_change = self._aggregate(cohort, update, change, float(np.median(paths)))
            server.step(step, self.settings.server_learning_rate)
            variate = variate + variate_step
            own_variates[cohort] += own_change
        return Models(server.model)

    def _train(
        self, cohort: Cohort, network: Network, weights: Tensor, variate: Tensor, own: Tensor, paths: np.ndarray
    ) -> tuple[Tensor, Tensor]:
        """`paths` say how far a constant gradient would move each client, so update / path is its mean gradient."""
        start = cohort.broadcast("weights", ModelWeights(weights))
        shared = cohort.broadcast("control", Opaque(variate))
        drift = shared - own
        update = cohort.hand_over(UPDATE, cohort.update(start, self.sgd, lambda _: drift))
        change = -shared - network.without_statistics(update) / cohort.each(paths)[:, None]
        return update, cohort.hand_over("control change", Gradient(change, start))

    def _aggregate(self, cohort: Cohort, update: Tensor, change: Tensor, path: float) -> tuple[Tensor, Tensor, Tensor]:
        share = cohort_size(self.facts.clients, self.settings.participation) / self.facts.clients
        return cohort.mean(update), share * cohort.mean(change), change


class ClientScaffold(Scaffold):
    """SCAFFOLD at client level. Both parts are clipped as one: with noise on the update alone, c would publish it."""

    levels = ("client",)

    @property
    def update_size(self) -> int:
        return 2 * self.facts.parameters

    not_summed = ""

    def _aggregate(self, cohort: Cohort, update: Tensor, change: Tensor, path: float) -> tuple[Tensor, Tensor, Tensor]:
        joined = torch.cat([update, path * change], dim=1)
        step, scaled_change = cohort.noisy_mean(UPDATE, joined, self.settings.clip).chunk(2, dim=1)
        own_change = clip_rows(joined, self.settings.clip).chunk(2, dim=1)[1] / path
        return step, self.settings.participation * scaled_change / path, own_change
