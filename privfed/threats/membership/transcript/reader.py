"""What every reader of a transcript has."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import ClassVar

import numpy as np
import torch
from torch import Tensor

from privfed.engine.channel import SERVER, Kind, Messages, Observer, Subscription
from privfed.engine.recipe import Recipe, Records


@dataclass(frozen=True)
class Candidates:
    """The records whose membership is asked, and the client that would hold each."""

    recipe: Recipe
    records: Records
    x: Tensor
    y: Tensor
    owners: np.ndarray

    def of(self, sender: int) -> np.ndarray:
        """Those about which a message can tell. What the server sends can tell about all."""
        return np.arange(len(self.y)) if sender == SERVER else self._by_owner[sender]

    @cached_property
    def _by_owner(self) -> list[np.ndarray]:
        sizes = np.bincount(self.owners, minlength=self.recipe.algorithm.facts.clients)
        return np.split(np.argsort(self.owners, kind="stable"), np.cumsum(sizes)[:-1])


class Reader(ABC):
    """`signals` maps an attack's name to [federations, candidates] or [federations, candidates, size].

    It listens to the first `federations` of a stack.
    """

    attacks: ClassVar[tuple[str, ...]]
    kinds: ClassVar[tuple[Kind, ...]]

    def __init__(self, candidates: Candidates, observer: Observer, federations: int) -> None:
        self.candidates, self.observer, self.federations = candidates, observer, federations
        self.facts, self.network = candidates.recipe.algorithm.facts, candidates.recipe.network
        self.signals: dict[str, np.ndarray] = {}

    @property
    def subscription(self) -> Subscription:
        def hear_own(messages: Messages) -> None:
            if (own := messages.federations < self.federations).any():
                self.hear(messages if own.all() else messages.copy_of(np.flatnonzero(own)))

        return replace(self.observer, kinds=self.kinds), hear_own

    @abstractmethod
    def hear(self, messages: Messages) -> None: ...

    def finish(self) -> dict[str, np.ndarray]:
        return self.signals

    def table(self, name: str, fill: float = 0.0, *size: int) -> np.ndarray:
        if name not in self.signals:
            self.signals[name] = np.full((self.federations, len(self.candidates.y), *size), fill, dtype=np.float32)
        return self.signals[name]

    def news(self, messages: Messages) -> Iterator[tuple[int, int, Tensor]]:
        """Each row's federation, sender and payload. The server learns nothing from what it sends itself."""
        rows = np.flatnonzero((messages.senders != SERVER) | (self.observer.name != "server")).tolist()
        for row in rows:
            yield int(messages.federations[row]), int(messages.senders[row]), messages.payload[row].nan_to_num(0, 0, 0)


def by_class(payload: Tensor, is_keyed: bool, classes: int) -> tuple[Tensor, Tensor] | None:
    """A message's rows and the class of each, if it has rows by class."""
    if payload.dim() != 2 or not (is_keyed or len(payload) % classes == 0):
        return None
    if is_keyed:
        return payload[:, :-1], payload[:, -1].long().clamp(0, classes - 1)
    return payload, torch.arange(len(payload)) * classes // max(1, len(payload))
