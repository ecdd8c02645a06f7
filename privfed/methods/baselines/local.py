"""Not taking part: the lower reference."""

from typing import Any, ClassVar

from accounting import Plan
from accounting.guarantee import Covered
from privfed.engine.federation import Federation
from privfed.engine.privacy import Level
from privfed.engine.recipe import Models
from privfed.engine.schedule import Schedule
from privfed.methods.base import Levels
from privfed.methods.parts.sgd import SgdMethod


class Local(SgdMethod):
    """Each client trains alone and sends nothing."""

    levels: ClassVar[Levels] = ("none", "record")
    sends = "nothing"
    not_summed = "it sends nothing"
    averages_clients = False
    takes_batch_norm = True

    def default_schedule(self) -> dict[str, Any]:
        return {**super().default_schedule(), "participation": 1.0}

    def schedule(self) -> Schedule:
        return Schedule(self.settings.rounds, (self.sgd,))

    def covers(self) -> tuple[Covered, ...]:
        return self.facts.privacy.covers_with_personal_models

    def run(self, federation: Federation) -> Models:
        clients, sgd = federation.everyone(), self.sgd
        weights = clients.spread(federation.initial_weights())
        federation.track(lambda: Models(weights, personal=True))
        for _ in federation.round_numbers(self.settings.rounds):
            weights = clients.train(weights, sgd)
        return Models(weights, personal=True)


class ClientLocal(Local):
    """Training alone at client level, where a client that sends nothing needs no noise."""

    levels = ("client",)

    @property
    def noise_level(self) -> Level:
        return "none"

    def plans(self) -> list[Plan]:
        return [Plan()]

    def covers(self) -> tuple[Covered, ...]:
        return ("messages",)

    def trusted(self) -> tuple[str, ...]:
        return ()

    def notes(self) -> list[str]:
        return [*super().notes(), "Nothing is sent, so no noise is added: these models are not private."]
