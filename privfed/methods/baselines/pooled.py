"""One trusted curator with all the data: the upper reference."""

from dataclasses import replace
from typing import Any

from accounting import Plan
from accounting.guarantee import Covered
from privfed.engine.cohort import LocalSGD
from privfed.engine.federation import Federation
from privfed.engine.recipe import Models
from privfed.methods.parts import defaults
from privfed.methods.parts.server_step import Server, StepSettings
from privfed.methods.parts.sgd import UPDATE, SgdMethod, SgdSettings


class PooledSettings(SgdSettings, StepSettings):
    """The curator is the server, so momentum and averaging apply to each of its steps."""


class Pooled(SgdMethod):
    """A trusted curator trains one model on the union of the clients' records."""

    Settings = PooledSettings
    settings: PooledSettings
    sends = "raw records"
    plain_batch = 5 * defaults.CLIENT_BATCH

    @property
    def trainer_sizes(self) -> tuple[int, ...]:
        return self.facts.sizes if self.facts.level == "client" else (sum(self.facts.sizes),)

    def default_schedule(self) -> dict[str, Any]:
        whole_gradients = {"rounds": 80, "local_steps": 1, "sample_rate": 1.0, "clip": 1.0}
        return {**super().default_schedule(), **(whole_gradients if self.facts.level == "client" else {})}

    def default_step_sizes(self, values: dict[str, Any]) -> dict[str, float]:
        if self.facts.level != "client":
            return super().default_step_sizes(values)
        step = defaults.noisy_step(
            self.facts, self.facts.clients, values["rounds"] * values["local_steps"], longest=1.0
        )
        return {"learning_rate": defaults.tidy(step / values["clip"])}

    def plans(self) -> list[Plan]:
        if self.facts.level != "client":
            return super().plans()
        return [Plan.repeated(UPDATE, sample_rate=self.settings.participation, steps=self._steps)]

    @property
    def _steps(self) -> int:
        return self.settings.rounds * self.settings.local_steps

    def covers(self) -> tuple[Covered, ...]:
        return ("global-model",)

    def trusted(self) -> tuple[str, ...]:
        return ("curator",)

    def notes(self) -> list[str]:
        return [*super().notes(), "The curator sees every raw record."]

    def run(self, federation: Federation) -> Models:
        curator = federation.pooled()
        server = Server(self.settings, federation.initial_weights(), self._steps)
        if self.facts.level != "client":
            one_step = replace(self.sgd, steps=1)
            for cohort in curator.rounds(self.settings.rounds):
                for _ in federation.steps(self.settings.local_steps):
                    server.step(cohort.train(server.weights, one_step) - server.weights)
            return Models(server.model)
        # DP-SGD on the union would not protect a client, so each step clips the clients' mean gradients.
        one_gradient = LocalSGD(1, 1.0, self.sgd.sample_rates, self.settings.clip)
        for cohort in federation.rounds(self._steps, self.settings.participation):
            start = cohort.spread(server.weights)
            descent = cohort.train(start, one_gradient) - start
            server.step(self.settings.learning_rate * cohort.noisy_mean(UPDATE, descent, self.settings.clip))
        return Models(server.model)
