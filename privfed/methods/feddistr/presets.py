"""FedDistr's settings, and their defaults for each form."""

from typing import Literal

from pydantic import Field

from privfed.methods.base import Count, Positive, Settings, Values, Weight, Whole

TINY = "tiny"


class FedDistrSettings(Settings):
    """FedDistr's settings. These values are placeholders: the preset sets those that are left out."""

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


def plain(chosen: FedDistrSettings, own: Values | None = None) -> Values:
    """Without DP, or with a private form's `own` values. A checkpoint's needs come first."""
    values: Values = {
        "pretraining_steps": 3000,
        "gradient_clip": 0.05,
        "clip": 2.5,
        "samples": 2000,
        "learning_rate": 0.01,
    }
    if chosen.preset == "paper":
        values |= {"denoiser_width": 128, "clusters": 3, "inversion_steps": 150, "inversion_rate": 0.05}
        values |= {"inversion_records": 10**7, "sampling_steps": 25, "own_samples": True, "classifier_steps": 300}
    else:
        values |= {"denoiser_width": 64, "clusters": 5, "inversion_steps": 30, "inversion_rate": 0.15}
        values |= {"inversion_records": 128, "sampling_steps": 8, "own_samples": False, "classifier_steps": 100}
    values |= own or {}
    if chosen.backbone != TINY:
        values |= {"inversion_steps": 500, "inversion_rate": 0.06, "inversion_records": 12}
        values |= {"sampling_steps": 50, "guidance": 10.0}
    return values


def record_level(chosen: FedDistrSettings) -> Values:
    """One cluster a class, and few steps, as each is a release."""
    steps, draws = (30, 4) if chosen.preset == "paper" else (20, 2)
    return plain(chosen, {"clusters": 1, "inversion_steps": steps, "inversion_rate": 0.15, "draws": draws})


def client_level(chosen: FedDistrSettings) -> Values:
    """One cluster a class."""
    return plain(chosen, {"clusters": 1})
