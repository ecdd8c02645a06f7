"""What a method is: its settings, its schedule and its rounds."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Annotated, Any, ClassVar, Literal

from pydantic import BaseModel, ConfigDict, Field
from torch import Tensor

from accounting import Plan
from accounting.guarantee import Covered
from privfed.engine.facts import PublicFacts
from privfed.engine.federation import Federation
from privfed.engine.holdings import Records
from privfed.engine.privacy import Level
from privfed.engine.recipe import Models
from privfed.engine.schedule import Schedule
from privfed.errors import InputError
from privfed.methods.class_outputs import ClassOutputs
from privfed.models.backbone import Backbone
from privfed.models.networks.network import Outputs

Variant = Literal["sound", "published"]
Levels = tuple[Level, ...]
Values = dict[str, Any]
Count = Annotated[int, Field(ge=1, le=10**7)]
Whole = Annotated[int, Field(ge=0, le=10**7)]
Positive = Annotated[float, Field(gt=0)]
Weight = Annotated[float, Field(ge=0)]
Rate = Annotated[float, Field(gt=0, le=1)]
Share = Annotated[float, Field(ge=0, lt=1)]


class Settings(BaseModel):
    """A method's settings, as pydantic fields. A study file sets them under [settings.NAME].

    >>> class Mine(Settings):
    ...     rounds: int = Field(40, ge=1)
    >>> Mine(rounds=3)
    Mine(rounds=3)
    """

    model_config = ConfigDict(extra="forbid", frozen=True, strict=True, allow_inf_nan=False)


Weights = dict[str, Tensor]
Forward = Callable[[Weights, Tensor], Outputs]


@dataclass(frozen=True)
class WarmUp:
    """The first `rounds`, in which a client still has the public initial weights, so that anyone can replay it.

    Under `settings`, a client holds one record for each of `roles`. `message(forward, weights, received, x, y)` is a
    positive multiple of the class vectors that it would send, and is differentiable under `torch.func`.
    `feature_width` is set if the head of the `architecture` reads features that are pooled to it.
    """

    rounds: int
    architecture: str
    roles: tuple[str, ...]
    settings: Mapping[str, Any]
    message: Callable[[Forward, Weights, Tensor, Tensor, Tensor], Tensor]
    feature_width: int | None = None


class Method(ABC):
    """A federated learning algorithm. A subclass defines `schedule` and `run`.

    Args:
        facts: What is public about the federation.
        given: The user's settings. With `defaults` for the rest they become `self.settings`.
        variant: "sound", or "published" for a paper's own recipe, whose ε is only claimed.

    Attributes:
        Settings: The class of `self.settings`.
        levels: The privacy levels that it runs at. `published_levels` are those of its published variant.
        variants: Those that it has.
        sends: Its messages in a few words, for the report.
        learns_from_public_data: Whether the report should show what the public split achieves alone.
        needs_classes: Whether it can't run on a regression.
        takes_batch_norm: Whether it trains a model with batch norms rightly, without DP. `cohort.train` does. It is
            not inherited, so each class must say it.
        not_summed: Why it runs only under its level's usual trust, if its schedule doesn't show that.
        cost: A run's rough time, in units of FedAvg's.
        ablations: Named changes of settings that switch off its idea. A study runs each without DP beside it.
            `controls` is the earlier name.
    """

    Settings: ClassVar[type[Settings]] = Settings
    levels: ClassVar[Levels] = ("none", "record", "client")
    variants: ClassVar[tuple[Variant, ...]] = ("sound",)
    published_levels: ClassVar[Levels] = ("record", "client")
    sends: ClassVar[str] = ""
    learns_from_public_data: ClassVar[bool] = False
    needs_classes: ClassVar[bool] = False
    takes_batch_norm: ClassVar[bool] = False
    not_summed: ClassVar[str] = ""
    cost: ClassVar[float] = 1
    ablations: ClassVar[Mapping[str, Mapping[str, Any]]] = {}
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
        """The error for `check` to raise when a setting would void the guarantee."""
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

    def class_outputs(self) -> ClassOutputs | None:
        """What its class vectors are made of, for the attacks that trace and invert them."""
        return None

    def other_models(self) -> tuple[str, ...]:
        """The models that it uses besides the study's. They are checked as the study's is, before training."""
        return ()

    def feature_models(self) -> tuple[str, ...]:
        """The models whose features it trains, with "model" for the study's. A study warns of any that can't learn."""
        return ()

    def replaced_heads(self) -> tuple[tuple[str, ...], str]:
        """The models whose linear head it overwrites, and what to tell a user whose model has none."""
        return (), ""

    def schedule(self) -> Schedule:
        """Its rounds, and the sums in them. `plans` and `federation.rounds()` follow from it."""
        raise InputError(f"{type(self).__name__} defines no schedule. Define one, or give federation.rounds a count")

    def plans(self) -> list[Plan]:
        """What each party that adds noise will release, before calibration. Override it if no schedule can say that.

        There is one plan for each client at record level, and the aggregator's at client level.
        """
        facts = self.facts
        return facts.privacy.plans(self.schedule(), facts.clients, facts.epsilon, facts.delta)

    @abstractmethod
    def run(self, federation: Federation) -> Models:
        """Train, with every message sent through a cohort, and return the models."""

    def covers(self) -> tuple[Covered, ...]:
        """What the guarantee covers. All else is still attacked, and labelled as outside it."""
        return self.facts.privacy.covers

    def trusted(self) -> tuple[str, ...]:
        """Who must be honest for the guarantee to hold."""
        return self.facts.privacy.trusted

    def notes(self) -> list[str]:
        """What a reader of the results should know about these settings."""
        return []
