"""The settings and presets that all methods with synthetic sets have."""

from typing import ClassVar, Literal

from accounting.pricing.gaussian import gaussian_mu
from privfed.engine.facts import PublicFacts
from privfed.errors import InputError
from privfed.methods.base import Count, Levels, Method, Positive, Rate, Settings, Share, Values, Whole
from privfed.methods.parts import defaults
from privfed.methods.parts.synthesis.augmentation import Strength

_MOST_HISTOGRAM_SHARE = 0.2


class SynthesisSettings(Settings):
    """The settings of synthesis. These values are placeholders: the preset sets those that are left out."""

    preset: Literal["small", "paper"] = "small"
    rounds: Count = 1
    participation: Rate = 1.0
    ipc: Count = 1
    init: Literal["real", "noise"] = "noise"
    matching_steps: Whole = 1
    image_optimizer: Literal["sgd", "adam"] = "adam"
    image_rate: Positive = 1.0
    augmentation: Strength = "none"
    learning_rate: Positive = 1.0
    sample_rate: Rate = 1.0
    clip: Positive = 1.0


class MeanMatchingSettings(SynthesisSettings):
    """The settings of distribution matching."""

    real_per_class: Count = 1
    feature_clip: Positive = 1.0
    histogram_share: Share = 0.0


class SynthesisMethod(Method):
    """A method whose clients make synthetic records."""

    Settings: ClassVar[type[SynthesisSettings]] = SynthesisSettings
    settings: SynthesisSettings
    levels: ClassVar[Levels] = ("none",)
    ablations: ClassVar = {"no matching steps": {"matching_steps": 0}}
    needs_classes = True
    cost = 4

    def check(self) -> None:
        if self.settings.init == "real" and self.facts.privacy.unit == "record":
            raise self.voids("init", "starting from real records sends edited copies of them, outside any mechanism")
        if self.settings.augmentation != "none" and not self.facts.has_images:
            raise InputError("augmentation: tables get none. Remove the setting")


def by_preset(facts: PublicFacts, chosen: SynthesisSettings, small: Values, paper: Values) -> Values:
    """The `small` values, with the `paper`'s over them if that preset is chosen."""
    values = {"participation": defaults.participation(facts.clients)} | small
    if chosen.preset == "paper":
        augmentation = "full" if facts.has_images else "none"
        values |= {"participation": 1.0, "image_optimizer": "sgd", "augmentation": augmentation} | paper
    return values


def affordable_histogram_share(facts: PublicFacts) -> float:
    """What it takes to tell a class of average size from an absent one, or nothing if that is too dear."""
    noise = facts.mean_size / facts.classes / 6
    share = (noise * gaussian_mu(facts.epsilon, facts.delta)) ** -2
    return defaults.tidy(max(share, 0.01)) if share <= _MOST_HISTOGRAM_SHARE else 0.0
