"""DeSA's settings."""

from typing import Annotated, Literal

from pydantic import Field

from privfed.methods.base import Count, Positive, Weight
from privfed.methods.parts.synthesis.settings import MeanMatchingSettings
from privfed.models.networks.architectures import STUDY_MODEL

Edge = Annotated[list[Count], Field(min_length=2, max_length=2)]


class DesaSettings(MeanMatchingSettings):
    architectures: list[str] = Field([STUDY_MODEL], min_length=1)
    synthesis_model: str = STUDY_MODEL
    anchor_weights: Literal["class-share", "uniform"] = "class-share"
    graph: Literal["complete", "ring", "star"] | list[Edge] = "complete"
    teacher: Literal["mean", "neighbours"] = "mean"
    batch_size: Count = 32
    local_epochs: Count = 1
    local_steps: Count = 1
    ce_weight: Weight = 1.0
    kd_weight: Weight = 1.0
    reg_weight: Weight = 1.0
    temperature: Positive = 20.0
    anchor_share: Annotated[float, Field(gt=0, lt=1)] = 0.5
    anchor_clip: Positive = 1.0
    logit_clip: Positive = 1.0
