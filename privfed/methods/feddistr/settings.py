"""FedDistr's settings."""

from typing import Literal

from pydantic import Field

from privfed.methods.base import Count, Positive, Settings, Weight, Whole

TINY = "tiny"


class FedDistrSettings(Settings):
    """The values here are placeholders: the preset sets those that the user leaves out."""

    preset: Literal["small", "paper"] = "small"
    backbone: str = TINY
    pretraining_steps: Count = 1
    denoiser_width: Count = 1
    resolution: Count | None = None
    generator: Literal["diffusion", "mean"] = "diffusion"
    clusters: Count = 1
    least_cluster_size: Count = 5
    inversion_steps: Whole = 1
    inversion_rate: Positive = 1.0
    inversion_records: Count = 1
    draws: Count = 1
    gradient_clip: Positive = 1.0
    count_share: float = Field(0.2, gt=0, lt=1)
    embedding_clip: Positive | None = None
    merge_distance: Weight | None = None
    clip: Positive = 1.0
    samples: Count = 1
    sampling_steps: Count = 1
    guidance: Weight = 1.0
    own_samples: bool = False
    classifier_steps: Count = 1
    learning_rate: Positive = 1.0
