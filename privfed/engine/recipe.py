"""What the engine needs to run a stack of federations, and what it gives back."""

from dataclasses import dataclass
from typing import Any, Protocol

from torch import Tensor

from accounting import Plan
from accounting.streams import Streams
from privfed.engine.facts import PublicFacts
from privfed.engine.schedule import Schedule
from privfed.models.networks.network import Network


@dataclass(frozen=True)
class Models:
    """The trained models that a method's `run` returns.

    Args:
        weights: The server's, [federations, size], or with `personal` every client's, as `PerClient.values` has them.
        personal: Whether each client has a model of its own.
        networks: The clients' architectures, if they are not the study's. Client k has networks[k % len(networks)],
            and its weights are padded to the largest's.
    """

    weights: Tensor
    personal: bool = False
    networks: tuple[Network, ...] = ()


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
