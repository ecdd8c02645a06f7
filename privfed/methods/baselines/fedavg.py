"""FedAvg (McMahan et al., 2017)."""

from collections.abc import Callable
from typing import Any, ClassVar

from torch import Tensor

from privfed.engine.batches import Importance
from privfed.engine.cohort import Cohort
from privfed.engine.federation import Federation
from privfed.engine.messages import ModelWeights
from privfed.engine.recipe import Models
from privfed.methods.base import Positive
from privfed.methods.parts import defaults
from privfed.methods.parts.server_step import Server, StepSettings
from privfed.methods.parts.sgd import UPDATE, SgdMethod, SgdSettings


class FedAvgSettings(SgdSettings, StepSettings):
    """The settings of the clients' steps and of the server's."""

    server_learning_rate: Positive = 1.0


class FedAvg(SgdMethod):
    """Federated averaging: clients take SGD steps from the global weights, and the server adds their mean change.

    At record level the steps are DP-SGD (Abadi et al., 2016), and at client level the mean is DP-FedAvg's (McMahan et
    al., 2018). A subclass inherits its settings, its defaults and its schedule.

    Reference: McMahan et al., "Communication-Efficient Learning of Deep Networks from Decentralized Data", 2017.
    """

    Settings: ClassVar[type[FedAvgSettings]] = FedAvgSettings
    settings: FedAvgSettings
    sends = "weights, updates"
    takes_batch_norm = True

    def default_step_sizes(self, values: dict[str, Any]) -> dict[str, float]:
        """The clients' learning rate, and the server's."""
        return super().default_step_sizes(values) | defaults.server_step_sizes(self.facts, values)

    def run(self, federation: Federation) -> Models:
        """Each round: broadcast, train, aggregate, step."""
        settings, sgd, importance = self.settings, self.sgd, self.importance(federation)
        server = Server(settings, federation.initial_weights(), settings.rounds, federation.network.statistics)
        federation.track(lambda: Models(server.model))
        for cohort in federation.rounds():
            start = cohort.broadcast("weights", ModelWeights(server.weights))
            update = cohort.update(start, sgd, self.correction(start), weigh=importance(cohort))
            server.step(cohort.aggregate(UPDATE, update, settings.clip, by_size=True), settings.server_learning_rate)
        return Models(server.model)

    def importance(self, federation: Federation) -> Callable[[Cohort], Importance | None]:
        """From a cohort to the weights of its records, if they differ. It is called once, before the rounds."""
        return lambda cohort: None

    def correction(self, start: Tensor) -> Callable[[Tensor], Tensor] | None:
        """The gradient of any part of the local loss that reads no record, as a function of the clients' weights."""
        return None
