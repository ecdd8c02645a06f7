"""FedDM's settings, and their defaults for each form."""

from privfed.engine.facts import PublicFacts
from privfed.methods.base import Count, Positive, Share, Values, Weight
from privfed.methods.parts import defaults
from privfed.methods.parts.synthesis.server import ServerSettings, aggregator_defaults
from privfed.methods.parts.synthesis.settings import MeanMatchingSettings, affordable_histogram_share, by_preset


class FedDmSettings(MeanMatchingSettings, ServerSettings):
    """FedDM's settings."""

    radius: Positive = 1.0
    least_class_size: Count = 1
    momentum: Share = 0.0
    weight_decay: Weight = 0.0


def plain(facts: PublicFacts, chosen: FedDmSettings) -> Values:
    """Without DP."""
    return by_preset(facts, chosen, _small(facts), _paper(facts))


def record_level(facts: PublicFacts, chosen: FedDmSettings) -> Values:
    """Sets start from noise, and match large batches."""
    small = _small(facts) | {"init": "noise", "image_rate": 0.3, "histogram_share": affordable_histogram_share(facts)}
    small |= {"rounds": 4, "ipc": 10, "matching_steps": 60, "radius": 6.0}
    small |= {"sample_rate": defaults.private_effort(facts).sample_rate}
    return by_preset(facts, chosen, small, _paper(facts) | {"matching_steps": 50})


def client_level(facts: PublicFacts, chosen: FedDmSettings) -> Values:
    """The server takes few steps, as each is a release."""
    small = _small(facts) | aggregator_defaults(facts, chosen) | {"momentum": 0.0}
    return by_preset(facts, chosen, small, _paper(facts))


def _small(facts: PublicFacts) -> Values:
    return {
        **{"rounds": 6, "init": "real", "ipc": 1 if facts.is_crowd else 10},
        **{"matching_steps": 3 if facts.is_crowd else 20, "image_rate": 0.1, "real_per_class": 32},
        **{"radius": 2.0, "server_epochs": 30, "server_batch": 512, "momentum": 0.5},
        "learning_rate": defaults.tidy(defaults.plain_learning_rate(facts) / 2),
    }


def _paper(facts: PublicFacts) -> Values:
    return {
        **{"rounds": 20, "ipc": 10, "matching_steps": 1000, "image_rate": 1.0, "real_per_class": 256},
        **{"radius": defaults.tidy(5 * (facts.parameters / 320_010) ** 0.5), "least_class_size": 10},
        **{"server_epochs": 500, "server_batch": 256, "learning_rate": 0.01, "momentum": 0.9, "weight_decay": 5e-4},
        "augmentation": "none",
    }
