"""CRFed's settings, and their defaults for each form."""

import math
from typing import Literal

from pydantic import Field

from privfed.engine.facts import PublicFacts
from privfed.methods.base import Count, Positive, Rate, Values, Weight
from privfed.methods.baselines.fedavg import FedAvgSettings
from privfed.methods.parts.defaults import tidy


class CrFedSettings(FedAvgSettings):
    """CRFed's settings, beside FedAvg's."""

    preset: Literal["small", "paper"] = "small"
    indicator: Literal["easy-first", "hard-first", "off"] = "easy-first"
    harmoniser: Literal["diffusion", "target", "direct", "kde", "off"] = "diffusion"
    selection: Literal["all", "indicator"] = "all"
    selected_share: Rate = 0.5
    adaptive_rate: bool = True
    threshold: Weight = 0.5
    threshold_every: Count = 10
    regulariser: Positive = 0.1
    diffusion_steps: Count = 10
    beta: float = Field(0.1, gt=0, lt=1)
    denoiser_steps: Count = 1
    offline_steps: Count = 1
    statistics_share: float = Field(0.15, gt=0, lt=1)

    @property
    def resamples(self) -> bool:
        return (self.indicator, self.harmoniser) != ("off", "off")

    @property
    def has_targets(self) -> bool:
        return self.harmoniser in ("diffusion", "target")

    @property
    def is_fedavg(self) -> bool:
        return not self.resamples and self.selection == "all" and not self.adaptive_rate


def plain(facts: PublicFacts, chosen: CrFedSettings, fedavg: Values) -> Values:
    """FedAvg's defaults and CRFed's own, for clients that train without noise."""
    values = fedavg | {"denoiser_steps": 3, "offline_steps": 150}
    if chosen.preset == "paper":
        values |= {"rounds": 100, "participation": 1.0, "denoiser_steps": 30, "offline_steps": 500}
        values |= {"regulariser": 0.1, "threshold": 0.5, "statistics_share": 0.15}
        values |= {"learning_rate": 0.1}
        values |= {} if chosen.local_epochs else {"local_steps": math.ceil(facts.mean_size / 16)}
        values |= {} if chosen.sample_rate else {"batch_size": 16, "sample_rate": None}
    return values


def record_level(chosen: CrFedSettings, values: Values) -> Values:
    """The `plain` values, changed to suit DP-SGD."""
    if chosen.preset == "paper" or chosen.is_fedavg:
        return values
    # A steep indicator gives most records so little weight that the noise drowns them.
    values = values | {"regulariser": 3.0, "threshold": 2.0, "statistics_share": 0.05}
    # Weights of about a half double the noise beside the signal: take twice the steps, of a quarter the length.
    steps = values["local_steps"] * (1 if chosen.local_epochs else 2)
    return values | {"local_steps": steps, "learning_rate": tidy(values["learning_rate"] / 4)}
