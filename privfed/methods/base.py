"""What a method is: its settings, the releases that it plans, and its rounds."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import Any, ClassVar, Literal

from pydantic import BaseModel, ConfigDict

from accounting import Plan
from accounting.guarantee import Covered
from privfed.engine.facts import Level, PublicFacts
from privfed.engine.federation import Federation
from privfed.engine.recipe import Models

Variant = Literal["sound", "published"]
AGGREGATOR = "aggregator"


class Settings(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, strict=True, allow_inf_nan=False)


class Method(ABC):
    """Subclasses that set `Settings` get an instance of it as `self.settings`."""

    Settings: ClassVar[type[Settings]] = Settings
    levels: ClassVar[tuple[Level, ...]] = ("none", "record", "client")
    variants: ClassVar[tuple[Variant, ...]] = ("sound",)
    sends: ClassVar[str] = ""

    def __init__(self, facts: PublicFacts, given: Mapping[str, Any] | None = None, variant: Variant = "sound") -> None:
        self.facts = facts
        self.variant = variant
        chosen = self.Settings.model_validate(dict(given or {}))
        self.settings: Any = self.Settings.model_validate({**self.defaults(chosen), **(given or {})})

    def defaults(self, chosen: Any) -> dict[str, Any]:
        """Values for the settings that the user left out, worked out from public facts alone."""
        return {}

    @abstractmethod
    def plans(self) -> list[Plan]:
        """Before calibration: one plan for each client at record level, and the aggregator's at client level."""

    @abstractmethod
    def run(self, federation: Federation) -> Models: ...

    def covers(self) -> tuple[Covered, ...]:
        return ("messages", "global-model") if self.facts.level == "record" else ("releases", "global-model")

    def trusted(self) -> tuple[str, ...]:
        return (AGGREGATOR,) if self.facts.level == "client" else ()

    def notes(self) -> list[str]:
        """What a reader of the results should know about these settings."""
        return []
