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

    An architecture is a name or a network. With a `feature_width`, a named model's head reads its features pooled to
    that width.
    """

    def __init__(
        self, federation: Federation, architectures: Sequence[str | Network], feature_width: int | None = None
    ) -> None:
        self._networks = tuple(
            federation.network_named(own, feature_width) if isinstance(own, str) else own for own in architectures
        )
        initial = torch.nn.utils.rnn.pad_sequence([n.initial_weights for n in self._networks], batch_first=True)
        self._weights = initial[federation.everyone().clients % len(self._networks)]
        self._federation = federation

    @property
    def networks(self) -> tuple[Network, ...]:
        """The architectures."""
        return self._networks

    def groups(self, cohort: Cohort) -> Iterator[Group]:
        """The cohort's clients by architecture."""
        for index, network in enumerate(self._networks):
            if len(places := np.flatnonzero(cohort.clients % len(self._networks) == index)):
                own = cohort.subset(places)
                yield Group(own, self._federation.tensor(places), network, self._of(network)[own])

    def store(self, group: Group, weights: Tensor) -> None:
        """Keep a group's new weights."""
        self._of(group.network)[group.cohort] = weights

    def last(self, cohort: Cohort, size: int) -> Tensor:
        """The last `size` weights of each client's model, such as its head, [clients, size]."""
        found = self._weights.new_empty(len(cohort), size)
        for group in self.groups(cohort):
            found[group.places] = group.weights[:, -size:]
        return found

    def replace_last(self, cohort: Cohort, values: Tensor) -> None:
        """Overwrite the last weights of each client's model with its row of `values`."""
        for group in self.groups(cohort):
            self.store(group, torch.cat([group.weights[:, : -values.shape[1]], values[group.places]], 1))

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
