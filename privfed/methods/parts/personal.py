"""Clients' own models, whose architectures may differ."""

import copy
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from privfed.engine.cohort import Cohort, PerClient
from privfed.engine.federation import Federation
from privfed.engine.recipe import Models
from privfed.models.networks.network import Network


@dataclass(frozen=True)
class Group:
    """The clients of a cohort who share an architecture. `places` are their positions in that cohort."""

    cohort: Cohort
    places: Tensor
    network: Network
    weights: Tensor


class PersonalModels:
    """Every client's own weights. Client k has architecture k modulo their number.

    With a `feature_width`, each model's head reads its features pooled to that width.
    """

    def __init__(self, federation: Federation, architectures: Sequence[str], feature_width: int | None = None) -> None:
        self._networks = tuple(federation.network_named(name, feature_width) for name in architectures)
        initial = torch.nn.utils.rnn.pad_sequence([n.initial_weights for n in self._networks], batch_first=True)
        self._weights = initial[federation.everyone().clients % len(self._networks)]
        self._federation = federation

    def groups(self, cohort: Cohort) -> Iterator[Group]:
        """The cohort's clients by architecture."""
        for index, network in enumerate(self._networks):
            if len(places := np.flatnonzero(cohort.clients % len(self._networks) == index)):
                own = cohort.subset(places)
                yield Group(own, self._federation.tensor(places), network, self._of(network)[own])

    def store(self, group: Group, weights: Tensor) -> None:
        """Keep a group's new weights."""
        self._of(group.network)[group.cohort] = weights

    def result(self) -> Models:
        """What the method's `run` returns."""
        return Models(self._weights, personal=True, networks=self._networks)

    def copy(self) -> "PersonalModels":
        """The same models, which can be changed apart from these."""
        twin = copy.copy(self)
        twin._weights = self._weights.clone()
        return twin

    def _of(self, network: Network) -> PerClient:
        return PerClient(self._weights[:, : network.size])
