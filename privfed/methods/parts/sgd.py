"""The settings, schedule and default hyper-parameters of methods whose clients run SGD."""

import inspect
import math
from dataclasses import asdict
from statistics import fmean
from typing import Any, ClassVar, Literal

import numpy as np
from pydantic import model_validator

from privfed.engine.optimiser import step_counts
from privfed.engine.privacy import Level
from privfed.engine.schedule import ClientSums, LocalSGD, Schedule
from privfed.errors import InputError
from privfed.methods.base import Count, Method, Positive, Rate, Settings, Share, Weight, Whole
from privfed.methods.parts import defaults

UPDATE = "update"
PLAIN_SGD = {"local_epochs": 0, "momentum": 0.0, "weight_decay": 0.0, "learning_rate_schedule": "constant"}


class SgdSettings(Settings):
    """The settings of local SGD. These values are placeholders: `SgdMethod.defaults` sets those that are left out."""

    rounds: Count = 1
    local_steps: Count = 1
    local_epochs: Whole = 0
    learning_rate: Positive = 1.0
    learning_rate_schedule: Literal["constant", "cosine"] = "constant"
    momentum: Share = 0.0
    weight_decay: Weight = 0.0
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
        follows_sgd: Whether clients train as `sgd` says, as they do in `cohort.train`. A class that writes its own
            `run` or `sgd` must say so again, or it is refused epochs, momentum, weight decay and a falling rate.
    """

    Settings: ClassVar[type[SgdSettings]] = SgdSettings
    settings: SgdSettings
    averages_clients: ClassVar[bool] = True
    plain_batch: ClassVar[int] = defaults.CLIENT_BATCH
    follows_sgd: ClassVar[bool] = True

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        is_built_in, own = cls.__module__.startswith("privfed.methods."), vars(cls)
        if not is_built_in and "follows_sgd" not in own and ("run" in own or "sgd" in own):
            cls.follows_sgd = False

    @classmethod
    def sgd_options(cls) -> set[str]:
        """The settings beyond plain SGD. One that a subclass declares again is its own, and `sgd` leaves it alone."""
        below = [kind for kind in cls.Settings.__mro__ if kind is not SgdSettings]
        return {key for key in PLAIN_SGD if not any(key in inspect.get_annotations(kind) for kind in below)}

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
        return self._sgd_of(dict(self.settings))

    @property
    def step_counts(self) -> np.ndarray:
        """How many steps each party takes in a round, at its nominal size."""
        return self._counts_of(self.sgd)

    def _sgd_of(self, values: dict[str, Any]) -> LocalSGD:
        rate, batch = values.get("sample_rate"), values.get("batch_size")
        own: dict[str, Any] = PLAIN_SGD | {key: values[key] for key in self.sgd_options() & values.keys()}
        return LocalSGD(
            values.get("local_steps", 1),
            values.get("learning_rate", 1.0),
            tuple(rate or min(1.0, (batch or size) / size) for size in self.trainer_sizes),
            values.get("clip", 1.0),
            epochs=own["local_epochs"],
            momentum=own["momentum"],
            weight_decay=own["weight_decay"],
            cosine_rounds=values.get("rounds", 1) if own["learning_rate_schedule"] == "cosine" else 0,
        )

    def _counts_of(self, sgd: LocalSGD) -> np.ndarray:
        return step_counts(sgd, np.array(self.trainer_sizes), self.facts.privacy.shuffles)

    @property
    def update_size(self) -> int:
        """The number of values in one client's part of the mean "update"."""
        return self.facts.parameters

    def schedule(self) -> Schedule:
        """Each round, `sgd` and the mean "update"."""
        update = ClientSums(UPDATE, size=self.update_size)
        return Schedule(self.settings.rounds, (self.sgd, update), self.settings.participation)

    def notes(self) -> list[str]:
        """Notes on clients that are smaller than a batch, and on momentum that has no second step to act on."""
        batch, notes = self.settings.batch_size, []
        if small := sum(size < batch for size in self.trainer_sizes) if batch else 0:
            notes += [f"{small} client(s) hold fewer records than batch_size {batch}, so they use all of them: rate 1."]
        if self._sgd_of(dict(self.settings)).momentum and self.settings.local_steps == 1:
            notes += ["momentum starts afresh in each round, so with one step it does nothing. Try server_momentum."]
        return notes

    def defaults(self, chosen: SgdSettings) -> dict[str, Any]:
        """`default_schedule`, and then `default_step_sizes` to suit what the user chose."""
        given = chosen.model_dump(exclude_unset=True)
        values = {**self.default_schedule(), **given}
        if chosen.batch_size is not None:
            values["sample_rate"] = None
        self._check_options(given)
        sgd, typical = self._sgd_of(values), values
        counts = self._counts_of(sgd)
        if sgd.epochs:
            typical = values | {"local_steps": float(np.average(counts, weights=self.trainer_sizes))}
            values["local_steps"] = int(counts.max())
        sizes = self.default_step_sizes(typical)
        if sgd.momentum and "learning_rate" in sizes:  # so that a round goes as far as it would without
            sizes["learning_rate"] = defaults.tidy(sizes["learning_rate"] * counts.sum() / sgd.reach(counts).sum())
        return {**values, **sizes}

    def _check_options(self, given: dict[str, Any]) -> None:
        used = sorted(key for key in self.sgd_options() if given.get(key, PLAIN_SGD[key]) != PLAIN_SGD[key])
        if "local_epochs" in used and "local_steps" in given:
            raise InputError("local_epochs and local_steps both set the length of a round; keep one")
        if used and not self.follows_sgd:
            raise InputError(not_followed(type(self).__name__, used))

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


def not_followed(method: str, keys: list[str]) -> str:
    """Why a method that does not declare `follows_sgd` is refused these settings."""
    return (
        f"{method} has its own `run` or `sgd`, which might ignore {', '.join(keys)}. If it trains by cohort.train or "
        "cohort.update with self.sgd, give the class `follows_sgd = True`"
    )
