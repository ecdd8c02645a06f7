"""Averages among peers: directly on a complete graph, and by FastMix on a sparse one."""

import math
from dataclasses import dataclass
from functools import cached_property
from itertools import count

import numpy as np
from scipy.sparse.csgraph import connected_components
from torch import Tensor

from privfed.engine.cohort import Cohort
from privfed.engine.messages import Opaque, Payload
from privfed.errors import InputError

_TOLERANCE = 1e-6


@dataclass(frozen=True)
class Graph:
    """Who talks to whom. `links` is symmetric, [clients, clients], with nothing on its diagonal."""

    links: np.ndarray

    @classmethod
    def of(cls, graph: str | list[list[int]], clients: int) -> "Graph":
        """A name, or edges between clients who are numbered from 1."""
        links, everyone = np.zeros((clients, clients), dtype=bool), np.arange(clients)
        if graph == "complete":
            links[:] = True
        elif isinstance(graph, str):
            links[everyone, (everyone + 1) % clients if graph == "ring" else 0] = True
        elif max(map(max, graph), default=0) > clients:
            raise InputError(f"graph: an edge names client {max(map(max, graph))}, and there are {clients}")
        else:
            links[tuple(np.array(graph, dtype=int).reshape(-1, 2).T - 1)] = True
        links = (links | links.T) & ~np.eye(clients, dtype=bool)
        parts, part_of = connected_components(links)
        if parts > 1:
            raise InputError(
                f"graph: no path leads from client 1 to client {np.argmax(part_of != part_of[0]) + 1}. Add an edge"
            )
        return cls(links)

    @property
    def is_complete(self) -> bool:
        """Whether every client talks to every other."""
        return int(self.links.sum()) == len(self.links) * (len(self.links) - 1)

    @cached_property
    def mixing(self) -> np.ndarray:
        """W = (I + M)/2, with Metropolis weights M."""
        degrees = self.links.sum(1)
        weights = self.links / (1 + np.maximum.outer(degrees, degrees))
        return (weights + np.diag(2 - weights.sum(1))) / 2

    @cached_property
    def momentum(self) -> float:
        """FastMix's η, from the second largest eigenvalue of `mixing`."""
        gap = math.sqrt(1 - np.linalg.eigvalsh(self.mixing)[-2] ** 2)
        return (1 - gap) / (1 + gap)

    @cached_property
    def iterations(self) -> int:
        """Fixed by the graph alone, so that it reveals nothing about the values."""
        return next(t for t in count(1) if (1 + t) * self.momentum ** (t / 2) < _TOLERANCE)

    def average(self, everyone: Cohort, name: str, payload: Payload) -> Tensor:
        """Each client's estimate of the mean of the payload's values.

        Gossip hides nothing: its first message is the payload itself.
        """
        values = everyone.share(name, payload, self.links)
        current = previous = everyone.together(values.reshape(len(values), -1))
        if self.is_complete:
            return current.mean(1, keepdim=True).expand_as(current).reshape(values.shape)
        mixing = values.new_tensor(self.mixing)
        for iteration in range(self.iterations):
            if iteration:
                everyone.share(f"{name} (mixed)", Opaque(current.view(values.shape)), self.links)
            current, previous = (1 + self.momentum) * (mixing @ current) - self.momentum * previous, current
        return current.view(values.shape)
