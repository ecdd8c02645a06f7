"""The settings and presets that all methods with synthetic sets have."""

from abc import abstractmethod
from typing import Any, ClassVar, Literal

from accounting.pricing.gaussian import gaussian_mu
from privfed.errors import InputError
from privfed.methods.base import Count, Method, Positive, Rate, Settings, Share, Whole
from privfed.methods.parts import defaults
from privfed.methods.parts.synthesis.augmentation import Strength

_MOST_HISTOGRAM_SHARE = 0.2


class SynthesisSettings(Settings):
    """The values here are placeholders: the preset sets those that the user leaves out."""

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
    real_per_class: Count = 1
    feature_clip: Positive = 1.0
    histogram_share: Share = 0.0


class SynthesisMethod(Method):
    Settings: ClassVar[type[SynthesisSettings]] = SynthesisSettings
    settings: SynthesisSettings
    controls: ClassVar = {"no matching steps": {"matching_steps": 0}}
    cost = 4

    @abstractmethod
    def small(self, given: dict[str, Any]) -> dict[str, Any]: ...

    @abstractmethod
    def paper(self, given: dict[str, Any]) -> dict[str, Any]: ...

    def defaults(self, chosen: SynthesisSettings) -> dict[str, Any]:
        given = chosen.model_dump(exclude_unset=True)
        values = {"participation": defaults.participation(self.facts.clients), **self.small(given)}
        if chosen.preset == "paper":
            common = {
                "participation": 1.0,
                "image_optimizer": "sgd",
                "augmentation": "full" if self.facts.has_images else "none",
            }
            values |= common | self.paper(given)
        return values

    def check(self) -> None:
        if self.settings.init == "real" and self.facts.level == "record":
            raise self.voids("init", "starting from real records sends edited copies of them, outside any mechanism")
        if self.settings.augmentation != "none" and not self.facts.has_images:
            raise InputError("augmentation: tables get none. Remove the setting")

    def affordable_histogram_share(self) -> float:
        """What it takes to tell a class of average size from an absent one, or nothing if that is too dear."""
        if self.facts.level != "record":
            return 0.0
        noise = self.facts.mean_size / self.facts.classes / 6
        share = (noise * gaussian_mu(self.facts.epsilon, self.facts.delta)) ** -2
        return defaults.tidy(max(share, 0.01)) if share <= _MOST_HISTOGRAM_SHARE else 0.0
