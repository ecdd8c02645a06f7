"""The settings, plans and default hyper-parameters of methods whose clients run SGD."""

import math
from dataclasses import asdict
from statistics import fmean
from typing import Any, ClassVar

from pydantic import model_validator

from accounting import Plan
from privfed.engine.cohort import GRADIENT, LocalSGD
from privfed.engine.facts import Level
from privfed.engine.selection import most_rounds_taken
from privfed.methods.base import Count, Method, Positive, Rate, Settings
from privfed.methods.parts import defaults

UPDATE = "update"


class SgdSettings(Settings):
    """The values here are placeholders: `SgdMethod.defaults` sets those that the user leaves out."""

    rounds: Count = 1
    local_steps: Count = 1
    learning_rate: Positive = 1.0
    sample_rate: Rate | None = None
    batch_size: Count | None = None
    clip: Positive = 1.0
    participation: Rate = 1.0

    @model_validator(mode="after")
    def _one_batch_rule(self) -> "SgdSettings":
        if self.sample_rate is not None and self.batch_size is not None:
            raise ValueError("sample_rate and batch_size both set the batch; keep one")
        return self


class SgdMethod(Method):
    Settings: ClassVar[type[SgdSettings]] = SgdSettings
    settings: SgdSettings
    averages_clients: ClassVar[bool] = True
    plain_batch: ClassVar[int] = defaults.CLIENT_BATCH

    @property
    def trainer_sizes(self) -> tuple[int, ...]:
        """The nominal sizes of the parties that take SGD steps."""
        return self.facts.sizes

    @property
    def noise_level(self) -> Level:
        return self.facts.level

    @property
    def sgd(self) -> LocalSGD:
        settings = self.settings
        rates = [settings.sample_rate or min(1.0, (settings.batch_size or size) / size) for size in self.trainer_sizes]
        return LocalSGD(settings.local_steps, settings.learning_rate, tuple(rates), settings.clip)

    def plans(self) -> list[Plan]:
        settings = self.settings
        if self.facts.level == "client":
            return [Plan.repeated(UPDATE, sample_rate=settings.participation, steps=settings.rounds)]
        rounds = most_rounds_taken(settings.rounds, len(self.trainer_sizes), settings.participation)
        steps = rounds * settings.local_steps
        return [Plan.repeated(GRADIENT, sample_rate=rate, steps=steps) for rate in self.sgd.sample_rates]

    def notes(self) -> list[str]:
        batch = self.settings.batch_size
        small = sum(size < batch for size in self.trainer_sizes) if batch else 0
        if not small:
            return []
        return [f"{small} client(s) hold fewer records than batch_size {batch}, so they use all of them: rate 1."]

    def defaults(self, chosen: SgdSettings) -> dict[str, Any]:
        given = chosen.model_dump(exclude_unset=True)
        values = {**self.default_schedule(), **given}
        if chosen.batch_size is not None:
            values["sample_rate"] = None
        return {**values, **self.default_step_sizes(values)}

    def default_schedule(self) -> dict[str, Any]:
        if self.noise_level == "record":
            schedule = defaults.private_schedule(self.facts)
        else:
            schedule = defaults.plain_schedule(self.facts, fmean(self.trainer_sizes), self.plain_batch)
        clip = 0.25 if self.noise_level == "client" else 1.0
        return {**asdict(schedule), "clip": clip, "participation": defaults.participation(len(self.trainer_sizes))}

    def default_step_sizes(self, values: dict[str, Any]) -> dict[str, float]:
        if self.noise_level != "record":
            return {"learning_rate": defaults.plain_learning_rate(self.facts)}
        averaged = len(self.trainer_sizes) if self.averages_clients else 1
        records = fmean(self.trainer_sizes) * math.sqrt(averaged)
        step = defaults.noisy_step(self.facts, records, values["rounds"] * values["local_steps"], longest=3.0)
        return {"learning_rate": defaults.tidy(step / values["clip"])}
