"""FedLAP's settings, and their defaults for each form."""

from typing import Literal

from privfed.engine.facts import PublicFacts
from privfed.methods.base import Count, Positive, Rate, Values, Weight, Whole
from privfed.methods.parts import defaults
from privfed.methods.parts.synthesis.server import ServerSettings, aggregator_defaults
from privfed.methods.parts.synthesis.settings import SynthesisSettings, by_preset

_PAPER: Values = {
    **{"rounds": 199, "ipc": 50, "segments": 5, "batches": 40, "matching_steps": 5, "local_epochs": 0},
    **{"radius": 10.0, "learning_rate": 0.1, "image_rate": 100.0, "server_epochs": 100, "sample_rate": None},
}


class FedLapSettings(SynthesisSettings, ServerSettings):
    """FedLAP's settings.

    `matching_steps` is the paper's R_b, `trajectories` R_i, `segments` R_o, `batches` N_b and `local_epochs` R_l.
    """

    trajectories: Count = 1
    segments: Count = 1
    batches: Count = 1
    local_epochs: Whole = 0
    batch_size: Count = 1
    sample_rate: Rate | None = None  # type: ignore[assignment]
    squared_weight: Weight = 0.0
    radius: Positive = 1.0
    radius_rule: Literal["min", "median", "mean", "max", "fixed"] = "fixed"
    radius_epochs: Count = 1
    radius_records: Count = 10**7


def plain(facts: PublicFacts, chosen: FedLapSettings) -> Values:
    """Without DP, where clients search for their radius."""
    small = _small(facts) | {"radius_rule": "max", "radius_epochs": 10, "radius_records": 256}
    paper = _PAPER | {"radius_rule": "min", "radius_epochs": 100, "radius_records": 10**7}
    return by_preset(facts, chosen, small, paper)


def record_level(facts: PublicFacts, chosen: FedLapSettings) -> Values:
    """Sets start from noise, and match few large batches."""
    small = _small(facts) | {"init": "noise", "image_rate": 0.3, "squared_weight": 3.0, "radius": 1.0}
    small |= {"ipc": 10, "segments": 2, "batches": 3, "matching_steps": 2}
    if "batch_size" not in chosen.model_fields_set:
        small["sample_rate"] = defaults.private_effort(facts).sample_rate
    paper = _PAPER | {"rounds": 29, "ipc": 10, "trajectories": 4, "batches": 10, "local_epochs": 2}
    paper |= {"radius": 1.5, "learning_rate": 0.002, "squared_weight": 0.0}
    return by_preset(facts, chosen, small, paper)


def client_level(facts: PublicFacts, chosen: FedLapSettings) -> Values:
    """The server takes few steps, as each is a release."""
    small = _small(facts) | aggregator_defaults(facts, chosen)
    small["learning_rate"] *= 2  # the cosine schedule halves it on average
    return by_preset(facts, chosen, small, _PAPER)


def _small(facts: PublicFacts) -> Values:
    values: Values = {"rounds": 10, "init": "real", "image_rate": 0.1, "squared_weight": 0.1, "radius": 3.0}
    values |= {"local_epochs": 2, "batch_size": 256, "server_epochs": 30, "server_batch": 512}
    values |= {"learning_rate": defaults.plain_learning_rate(facts)}
    if facts.is_crowd:
        return values | {"ipc": 1, "segments": 1, "batches": 1, "matching_steps": 2}
    return values | {"ipc": 10, "segments": 2, "batches": 2, "matching_steps": 3}
