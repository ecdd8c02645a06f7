"""One trusted curator with all the data: the upper reference."""

from dataclasses import replace
from typing import Any, ClassVar

import torch

from accounting.guarantee import Covered
from privfed.engine.federation import Federation
from privfed.engine.recipe import Models
from privfed.engine.schedule import ClientSums, Schedule
from privfed.methods.base import Levels
from privfed.methods.parts import defaults
from privfed.methods.parts.server_step import Server, StepSettings
from privfed.methods.parts.sgd import UPDATE, SgdMethod, SgdSettings


class PooledSettings(SgdSettings, StepSettings):
    """The curator's settings. It is the server too, so momentum and averaging apply to each of its steps."""


class Pooled(SgdMethod):
    """A trusted curator trains one model on the union of the clients' records."""

    Settings = PooledSettings
    settings: PooledSettings
    levels: ClassVar[Levels] = ("none", "record")
    not_summed = "its curator holds all records"
    sends = "raw records"
    takes_batch_norm = True
    plain_batch = 5 * defaults.CLIENT_BATCH

    @property
    def trainer_sizes(self) -> tuple[int, ...]:
        return (sum(self.facts.sizes),)

    def covers(self) -> tuple[Covered, ...]:
        return ("global-model",)

    def trusted(self) -> tuple[str, ...]:
        return ("curator",)

    def notes(self) -> list[str]:
        return [*super().notes(), "The curator sees every raw record."]

    def run(self, federation: Federation) -> Models:
        # A pass and its momentum span a round, which is then one step of the server's.
        settings, sgd = self.settings, self.sgd
        parts, part = (1, sgd) if sgd.epochs or sgd.momentum else (settings.local_steps, replace(sgd, steps=1))
        server = Server(settings, federation.initial_weights(), settings.rounds * parts, federation.network.statistics)
        federation.track(lambda: Models(server.model))
        for curator in federation.pooled().rounds():
            for _ in federation.steps(parts):
                server.step(curator.update(server.weights, part).delta)
        return Models(server.model)


class ClientPooled(Pooled):
    """The curator at client level. DP-SGD on the union would not protect a client, so it clips each one's gradient."""

    levels = ("client",)

    @property
    def trainer_sizes(self) -> tuple[int, ...]:
        return self.facts.sizes

    def default_schedule(self) -> dict[str, Any]:
        return super().default_schedule() | {"rounds": 80, "local_steps": 1, "sample_rate": 1.0, "clip": 1.0}

    def default_step_sizes(self, values: dict[str, Any]) -> dict[str, float]:
        steps = values["rounds"] * values["local_steps"]
        step = defaults.noisy_step(self.facts, self.facts.clients, steps, longest=1.0)
        return {"learning_rate": defaults.tidy(step / values["clip"])}

    def schedule(self) -> Schedule:
        settings = self.settings
        return Schedule(settings.rounds * settings.local_steps, (ClientSums(UPDATE),), settings.participation)

    def run(self, federation: Federation) -> Models:
        settings, sgd = self.settings, self.sgd
        federation.pooled()  # the curator gets the records, and keeps each client's apart
        server = Server(settings, federation.initial_weights(), self.schedule().rounds)
        velocity = torch.zeros_like(server.weights)
        federation.track(lambda: Models(server.model))
        for cohort in federation.rounds():
            number, step = divmod(federation.round, settings.local_steps)
            gradients = cohort.mean_gradient(cohort.spread(server.weights), sgd.sample_rates, settings.clip)
            descent = cohort.noisy_mean(UPDATE, -gradients, settings.clip) - sgd.weight_decay * server.weights
            velocity = descent + sgd.momentum * velocity if step else descent
            server.step(sgd.rate_in(number) * velocity)
        return Models(server.model)
