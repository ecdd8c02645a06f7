"""What a method is: its settings, the releases that it plans, and its rounds."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Annotated, Any, ClassVar, Literal

from pydantic import BaseModel, ConfigDict, Field
from torch import Tensor

from accounting import Plan
from accounting.guarantee import Covered
from privfed.engine.facts import Level, PublicFacts
from privfed.engine.federation import Federation
from privfed.engine.recipe import Models, Records
from privfed.errors import InputError
from privfed.models.backbone import Backbone
from privfed.models.networks.network import Outputs

Variant = Literal["sound", "published"]
AGGREGATOR = "aggregator"
Count = Annotated[int, Field(ge=1, le=10**7)]
Whole = Annotated[int, Field(ge=0, le=10**7)]
Positive = Annotated[float, Field(gt=0)]
Weight = Annotated[float, Field(ge=0)]
Rate = Annotated[float, Field(gt=0, le=1)]
Share = Annotated[float, Field(ge=0, lt=1)]


class Settings(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, strict=True, allow_inf_nan=False)


Weights = dict[str, Tensor]
Forward = Callable[[Weights, Tensor], Outputs]


@dataclass(frozen=True)
class WarmUp:
    """The first `rounds`, in which a client still has the public initial weights, so that anyone can replay it.

    Under `settings`, a client holds one record for each of `roles`. `message(forward, weights, received, x, y)` is a
    positive multiple of the class vectors that it would send, and is differentiable under `torch.func`.
    """

    rounds: int
    architecture: str
    roles: tuple[str, ...]
    settings: Mapping[str, Any]
    message: Callable[[Forward, Weights, Tensor, Tensor, Tensor], Tensor]


class Method(ABC):
    """Subclasses that set `Settings` get an instance of it as `self.settings`.

    `controls` name changes of settings that switch off the method's idea. A study runs each without DP beside it.
    `cost` is a run's rough time in units of FedAvg's.
    """

    Settings: ClassVar[type[Settings]] = Settings
    levels: ClassVar[tuple[Level, ...]] = ("none", "record", "client")
    variants: ClassVar[tuple[Variant, ...]] = ("sound",)
    published_levels: ClassVar[tuple[Level, ...]] = ("record", "client")
    sends: ClassVar[str] = ""
    learns_from_public_data: ClassVar[bool] = False
    cost: ClassVar[float] = 1
    controls: ClassVar[Mapping[str, Mapping[str, Any]]] = {}

    def __init__(self, facts: PublicFacts, given: Mapping[str, Any] | None = None, variant: Variant = "sound") -> None:
        self.facts = facts
        self.variant = variant
        chosen = self.Settings.model_validate(dict(given or {}))
        self.settings: Any = self.Settings.model_validate({**self.defaults(chosen), **(given or {})})
        self.check()

    def defaults(self, chosen: Any) -> dict[str, Any]:
        """Values for the settings that the user left out, worked out from public facts alone."""
        return {}

    def check(self) -> None:  # noqa: B027
        """Raise InputError for settings that can't run here, or that would void the guarantee."""

    def voids(self, setting: str, reason: str) -> InputError:
        return InputError(
            f"{setting} = {getattr(self.settings, setting)!r} would void the {self.facts.level}-level guarantee: "
            f"{reason}. Remove it, or set it for another privacy level only"
        )

    def prompt_model(self, records: Records) -> Backbone | None:
        """The public model that gives its embeddings their meaning, which an attacker has too."""
        return None

    def warm_up(self) -> WarmUp | None:
        """How class vectors follow from records, which an attacker knows too."""
        return None

    def other_models(self) -> tuple[str, ...]:
        """The built-in models that it uses besides the study's."""
        return ()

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
