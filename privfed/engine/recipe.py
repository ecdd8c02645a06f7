"""What the engine needs to run a stack of federations, and what it gives back."""

from dataclasses import dataclass
from typing import Any, Protocol

from accounting import Plan
from accounting.streams import Streams
from privfed.engine.facts import PublicFacts
from privfed.engine.schedule import Schedule
from privfed.engine.trained import Models
from privfed.models.networks.network import Network

__all__ = ["Algorithm", "Models", "Recipe"]


class Algorithm(Protocol):
    """What the engine asks of a method."""

    facts: PublicFacts

    def schedule(self) -> Schedule: ...

    def run(self, federation: Any) -> Models: ...


@dataclass(frozen=True)
class Recipe:
    """What all federations of a stack share. `plans` has one plan for each party that adds noise.

    A method that `mixes_federations` is given one at a time.
    """

    algorithm: Algorithm
    network: Network
    plans: tuple[Plan, ...]
    streams: Streams
    mixes_federations: bool = False
