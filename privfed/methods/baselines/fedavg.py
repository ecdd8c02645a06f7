"""FedAvg (McMahan et al., 2017)."""

from collections.abc import Callable
from typing import Any, ClassVar

from torch import Tensor

from privfed.engine.channel import Kind
from privfed.engine.federation import Federation
from privfed.engine.recipe import Models
from privfed.methods.base import Positive
from privfed.methods.parts import defaults
from privfed.methods.parts.server_step import Server, StepSettings
from privfed.methods.parts.sgd import UPDATE, SgdMethod, SgdSettings


class FedAvgSettings(SgdSettings, StepSettings):
    server_learning_rate: Positive = 1.0


class FedAvg(SgdMethod):
    """Clients take SGD steps from the global weights, and the server adds the mean of their changes."""

    Settings: ClassVar[type[FedAvgSettings]] = FedAvgSettings
    settings: FedAvgSettings
    sends = "weights, updates"

    def default_step_sizes(self, values: dict[str, Any]) -> dict[str, float]:
        sizes = super().default_step_sizes(values)
        if self.facts.level == "client":
            step = defaults.noisy_step(self.facts, self.facts.clients, values["rounds"], longest=0.75)
            sizes["server_learning_rate"] = defaults.tidy(step / values["clip"])
        return sizes

    def run(self, federation: Federation) -> Models:
        settings, sgd = self.settings, self.sgd
        server = Server(settings, federation.initial_weights(), settings.rounds)
        for cohort in federation.rounds(settings.rounds, settings.participation):
            start = cohort.broadcast("weights", Kind.WEIGHTS, server.weights)
            trained = cohort.train(start, sgd, self.correction(start))
            updates = cohort.upload(UPDATE, Kind.UPDATE, trained.sub_(start))
            if self.facts.level == "client":
                change = cohort.noisy_mean(UPDATE, updates, settings.clip)
            else:
                change = cohort.mean(updates, by_size=True)
            server.step(settings.server_learning_rate * change)
        return Models(server.model)

    def correction(self, start: Tensor) -> Callable[[Tensor], Tensor] | None:
        """The gradient of any part of the local loss that reads no record."""
        return None
