"""DeSA's settings, and their defaults for each form."""

from typing import Annotated, Literal

from pydantic import Field

from privfed.engine.facts import PublicFacts
from privfed.methods.base import Count, Positive, Values, Weight
from privfed.methods.parts import defaults
from privfed.methods.parts.synthesis.settings import MeanMatchingSettings, affordable_histogram_share, by_preset
from privfed.models.networks.architectures import STUDY_MODEL

Edge = Annotated[list[Count], Field(min_length=2, max_length=2)]


class DesaSettings(MeanMatchingSettings):
    """DeSA's settings."""

    architectures: list[str] = Field([STUDY_MODEL], min_length=1)
    synthesis_model: str = STUDY_MODEL
    shared_draws: bool = True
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


def plain(facts: PublicFacts, chosen: DesaSettings) -> Values:
    """Without DP."""
    return by_preset(facts, chosen, _small(facts), _paper(facts))


def record_level(facts: PublicFacts, chosen: DesaSettings) -> Values:
    """Fewer rounds and anchors, and large batches."""
    effort = defaults.private_effort(facts)
    small = _small(facts) | {"rounds": 12, "ipc": 10, "image_rate": 0.3, "anchor_share": 0.6}
    small |= {"histogram_share": affordable_histogram_share(facts)}
    small |= {"sample_rate": effort.sample_rate, "local_steps": 2 * effort.local_steps}
    return by_preset(facts, chosen, small, _paper(facts) | {"ipc": 10})


def client_level(facts: PublicFacts, chosen: DesaSettings) -> Values:
    """Most of the budget goes to the anchors."""
    small = _small(facts) | {"anchor_share": 0.9, "anchor_clip": 0.5, "participation": 0.5}
    return by_preset(facts, chosen, small, _paper(facts))


def _small(facts: PublicFacts) -> Values:
    values: Values = {"image_rate": 0.6, "kd_weight": 3.0, "real_per_class": 32, "reg_weight": 0.01}
    values |= {"learning_rate": defaults.tidy(defaults.plain_learning_rate(facts) / 2), "participation": 1.0}
    values |= {"batch_size": max(32, round(facts.mean_size / 20))}
    if facts.is_crowd:
        return values | {"rounds": 4, "ipc": 2, "matching_steps": 30, "local_epochs": 6 if facts.mean_size < 32 else 2}
    return values | {"rounds": 20, "ipc": 20, "matching_steps": 100, "local_epochs": 1}


def _paper(facts: PublicFacts) -> Values:
    models = ["convnet", "alexnet"] if facts.has_images else ["mlp", "mlp-wide"]
    return {
        **{"rounds": 100, "ipc": 50, "matching_steps": 1000, "image_rate": 1.0, "real_per_class": 256},
        **{"reg_weight": 1.0, "kd_weight": 1.0, "learning_rate": 0.01, "local_epochs": 1, "batch_size": 32},
        **{"architectures": models, "synthesis_model": models[0], "shared_draws": False},
    }
