"""CRFed's settings, beside FedAvg's."""

from typing import Literal

from pydantic import Field

from privfed.methods.base import Count, Positive, Rate, Weight
from privfed.methods.baselines.fedavg import FedAvgSettings


class CrFedSettings(FedAvgSettings):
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
