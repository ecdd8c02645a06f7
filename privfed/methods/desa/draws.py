"""The random values that DeSA's clients start from."""

from dataclasses import dataclass

import torch
from torch import Tensor

from privfed.engine.cohort import Cohort
from privfed.engine.federation import Federation
from privfed.methods.desa.presets import DesaSettings
from privfed.methods.parts.personal import PersonalModels
from privfed.methods.parts.synthesis.sets import starting_noise
from privfed.models.networks.network import Network


@dataclass(frozen=True)
class Draws:
    """Starting noise, random networks and initial weights: one draw for all clients, or one for each.

    All are public, so no guarantee rests on them, and a client's own don't depend on who else takes part.
    """

    federation: Federation
    settings: DesaSettings

    def noise(self, cohort: Cohort) -> Tensor:
        """What each client's set starts as, [clients, classes, ipc, …]."""
        federation, facts = self.federation, self.federation.facts
        if self.settings.shared_draws:
            return cohort.spread(federation.for_server(starting_noise(federation, self.settings.ipc)))
        shape = (facts.clients, facts.classes, self.settings.ipc, *facts.input_shape)
        return federation.tensor(federation.public_generator("images").standard_normal(shape)[cohort.clients])

    def networks(self, cohort: Cohort, network: Network) -> Tensor:
        """Fresh random weights for one step of matching: one row for all clients, or one for each."""
        if self.settings.shared_draws:
            return network.random_weights(self.federation.public_generator("networks"))
        return self._own_weights(cohort, network, "networks")

    def models(self) -> PersonalModels:
        """Every client's untrained model."""
        models = PersonalModels(self.federation, self.settings.architectures)
        if not self.settings.shared_draws:
            for group in models.groups(self.federation.everyone()):
                models.store(group, self._own_weights(group.cohort, group.network, "initial weights"))
        return models

    def _own_weights(self, cohort: Cohort, network: Network, purpose: str) -> Tensor:
        clients, generator = cohort.clients.tolist(), self.federation.public_generator
        drawn = {client: network.random_weights(generator(f"{purpose} {client}")) for client in set(clients)}
        return torch.cat([drawn[client] for client in clients])
