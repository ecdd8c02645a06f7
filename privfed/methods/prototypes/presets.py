"""The settings of FedProto and FedDistill, and their defaults."""

from typing import Literal

from pydantic import Field

from privfed.methods.base import Positive, Values, Weight
from privfed.methods.parts.guided import GuidedSettings


class ClassMeanSettings(GuidedSettings):
    """FedDistill's settings."""

    guide_share: float = Field(0.3, gt=0, lt=1)
    pull_weight: Weight = 1.0
    output_clip: Positive = 5.0


class FedProtoSettings(ClassMeanSettings):
    """FedProto's settings."""

    predict_by: Literal["prototype", "head"] = "prototype"


def fedproto(chosen: FedProtoSettings, is_noisy: bool) -> Values:
    """FedProto's own defaults. The nearest noisy prototype is right far less often than the head is."""
    if chosen.preset == "paper":
        return {"pull_weight": 10.0}
    return {"predict_by": "head" if is_noisy else "prototype"}
