"""The settings, schedule and default hyper-parameters of methods whose clients run SGD."""

import math
from dataclasses import asdict
from statistics import fmean
from typing import Any, ClassVar

from pydantic import model_validator

from privfed.engine.privacy import Level
from privfed.engine.schedule import ClientSums, LocalSGD, Schedule
from privfed.methods.base import Count, Method, Positive, Rate, Settings
from privfed.methods.parts import defaults

UPDATE = "update"


class SgdSettings(Settings):
    """The settings of local SGD. These values are placeholders: `SgdMethod.defaults` sets those that are left out."""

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
    """A method whose clients take SGD steps each round, and whose server takes one mean.

    Attributes:
        averages_clients: Whether that mean averages the clients' noise down, which allows longer steps.
        plain_batch: The usual batch size without noise.
    """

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
        """The privacy level whose defaults it takes."""
        return self.facts.level

    @property
    def sgd(self) -> LocalSGD:
        """A round's local steps, for `cohort.train`."""
        settings = self.settings
        rates = [settings.sample_rate or min(1.0, (settings.batch_size or size) / size) for size in self.trainer_sizes]
        return LocalSGD(settings.local_steps, settings.learning_rate, tuple(rates), settings.clip)

    @property
    def update_size(self) -> int:
        """The number of values in one client's part of the mean "update"."""
        return self.facts.parameters

    def schedule(self) -> Schedule:
        """Each round, `sgd` and the mean "update"."""
        update = ClientSums(UPDATE, size=self.update_size)
        return Schedule(self.settings.rounds, (self.sgd, update), self.settings.participation)

    def notes(self) -> list[str]:
        """A note on clients that are smaller than a batch."""
        batch = self.settings.batch_size
        small = sum(size < batch for size in self.trainer_sizes) if batch else 0
        if not small:
            return []
        return [f"{small} client(s) hold fewer records than batch_size {batch}, so they use all of them: rate 1."]

    def defaults(self, chosen: SgdSettings) -> dict[str, Any]:
        """`default_schedule`, and then `default_step_sizes` to suit what the user chose."""
        given = chosen.model_dump(exclude_unset=True)
        values = {**self.default_schedule(), **given}
        if chosen.batch_size is not None:
            values["sample_rate"] = None
        return {**values, **self.default_step_sizes(values)}

    def default_schedule(self) -> dict[str, Any]:
        """The default rounds, local steps, sample rate, clip norm and participation."""
        if self.noise_level == "record":
            effort = defaults.private_effort(self.facts)
        else:
            effort = defaults.plain_effort(self.facts, fmean(self.trainer_sizes), self.plain_batch)
        clip = 0.25 if self.noise_level == "client" else 1.0
        values = {**asdict(effort), "clip": clip, "participation": defaults.participation(len(self.trainer_sizes))}
        suited = defaults.suited_to_trust(self.facts, values)
        return values | {key: value for key, value in suited.items() if key in self.Settings.model_fields}

    def default_step_sizes(self, values: dict[str, Any]) -> dict[str, float]:
        """The default learning rate, given the other `values`."""
        if self.noise_level != "record":
            return {"learning_rate": defaults.plain_learning_rate(self.facts)}
        averaged = len(self.trainer_sizes) if self.averages_clients else 1
        records = fmean(self.trainer_sizes) * math.sqrt(averaged) / defaults.noise_factor(self.facts, values)
        step = defaults.noisy_step(self.facts, records, values["rounds"] * values["local_steps"], longest=3.0)
        return {"learning_rate": defaults.tidy(step / values["clip"])}
