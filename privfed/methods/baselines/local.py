"""Not taking part: the lower reference."""

from typing import Any

from accounting import Plan
from accounting.guarantee import Covered
from privfed.engine.cohort import GRADIENT
from privfed.engine.facts import Level
from privfed.engine.federation import Federation
from privfed.engine.recipe import Models
from privfed.methods.parts.sgd import SgdMethod


class Local(SgdMethod):
    """Each client trains alone and sends nothing."""

    sends = "nothing"
    averages_clients = False

    @property
    def noise_level(self) -> Level:
        return "none" if self.facts.level == "client" else self.facts.level

    def default_schedule(self) -> dict[str, Any]:
        return {**super().default_schedule(), "participation": 1.0}

    def plans(self) -> list[Plan]:
        if self.facts.level == "client":
            return [Plan()]
        steps = self.settings.rounds * self.settings.local_steps
        return [Plan.repeated(GRADIENT, sample_rate=rate, steps=steps) for rate in self.sgd.sample_rates]

    def covers(self) -> tuple[Covered, ...]:
        return ("messages",) if self.facts.level == "client" else ("messages", "personal-models")

    def trusted(self) -> tuple[str, ...]:
        return ()

    def notes(self) -> list[str]:
        untouched = ["Nothing is sent, so no noise is added: these models are not private."]
        return super().notes() + (untouched if self.facts.level == "client" else [])

    def run(self, federation: Federation) -> Models:
        clients, sgd = federation.everyone(), self.sgd
        weights = federation.client_state(federation.initial_weights())
        for _ in federation.round_numbers(self.settings.rounds):
            weights = clients.train(weights, sgd)
        return Models(weights, personal=True)
