"""SCAFFOLD (Karimireddy et al., 2020)."""

from typing import Any

import torch
from torch import Tensor

from privfed.engine.channel import Kind
from privfed.engine.cohort import Cohort, clip_rows
from privfed.engine.federation import Federation
from privfed.engine.recipe import Models
from privfed.engine.selection import cohort_size
from privfed.methods.baselines.fedavg import FedAvg
from privfed.methods.parts.defaults import tidy
from privfed.methods.parts.server_step import Server
from privfed.methods.parts.sgd import UPDATE


class Scaffold(FedAvg):
    """Control variates c and cₖ correct each client's drift: v ← v − η·(g − cₖ + c).

    cₖ is advanced from the client's own steps. Setting it from a gradient of raw data, as the algorithm's other
    form does, would bypass the mechanism.
    """

    sends = "weights, updates, control variates"

    def default_step_sizes(self, values: dict[str, Any]) -> dict[str, float]:
        sizes = super().default_step_sizes(values)
        if self.facts.level == "none" and values["participation"] < 1:
            # A control variate is 1/participation rounds old when it is used, and long steps then diverge.
            sizes["learning_rate"] = tidy(sizes["learning_rate"] * values["participation"] / 2)
        return sizes

    def run(self, federation: Federation) -> Models:
        weights = federation.initial_weights()
        server = Server(self.settings, weights, self.settings.rounds)
        control = torch.zeros_like(weights)
        client_controls = federation.client_state(control)
        for cohort in federation.rounds(self.settings.rounds, self.settings.participation):
            update, control_change = self._train(cohort, weights, control, client_controls[cohort.lanes])
            aggregate = self._aggregate_with_noise if self.facts.level == "client" else self._aggregate
            step, control_step, own_change = aggregate(cohort, update, control_change)
            weights = server.step(self.settings.server_learning_rate * step)
            control = control + control_step
            client_controls[cohort.lanes] += own_change
        return Models(server.model)

    @property
    def _path_length(self) -> float:
        return self.settings.local_steps * self.settings.learning_rate

    def _train(self, cohort: Cohort, weights: Tensor, control: Tensor, own: Tensor) -> tuple[Tensor, Tensor]:
        start = cohort.broadcast("weights", Kind.WEIGHTS, weights)
        shared = cohort.broadcast("control", Kind.STATISTICS, control)
        drift = shared - own
        update = cohort.train(start, self.sgd, lambda _: drift) - start
        control_change = -shared - update / self._path_length
        return cohort.upload(UPDATE, Kind.UPDATE, update), cohort.upload("control change", Kind.UPDATE, control_change)

    def _aggregate(self, cohort: Cohort, update: Tensor, control_change: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        share = cohort_size(self.facts.clients, self.settings.participation) / self.facts.clients
        return cohort.mean(update), share * cohort.mean(control_change), control_change

    def _aggregate_with_noise(
        self, cohort: Cohort, update: Tensor, control_change: Tensor
    ) -> tuple[Tensor, Tensor, Tensor]:
        """Both parts are clipped as one vector: with noise on the update alone, c would publish it."""
        joined = torch.cat([update, self._path_length * control_change], dim=1)
        step, scaled_change = cohort.noisy_mean(UPDATE, joined, self.settings.clip).chunk(2, dim=1)
        own_change = clip_rows(joined, self.settings.clip).chunk(2, dim=1)[1] / self._path_length
        return step, self.settings.participation * scaled_change / self._path_length, own_change
