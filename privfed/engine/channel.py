"""The only way between parties, and the observers that listen to it."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from enum import StrEnum
from typing import Literal

import numpy as np
from torch import Tensor

SERVER = -1
WORLD = -2
PEERS = -3
ObserverName = Literal["final-model", "participant", "server"]


class Kind(StrEnum):
    """What a message holds. Attacks are matched to kinds, never to methods."""

    WEIGHTS = "weights"
    UPDATE = "update"
    SYNTHETIC_SET = "synthetic set"
    LOGITS = "logits"
    CLASS_VECTORS = "class vectors"
    EMBEDDINGS = "embeddings"
    STATISTICS = "statistics"
    RECORDS = "records"


@dataclass(frozen=True)
class Messages:
    """Messages of one name, sent together: row i of `payload` goes from senders[i] to receivers[i].

    A party is a client's number, SERVER, or WORLD, which receives the trained models. A message to PEERS goes to
    each client that is set in its row of `audience`, [rows, clients]. If `is_keyed`, each message is a list of
    vectors that end in their class.
    """

    name: str
    kind: Kind
    round: int
    federations: np.ndarray
    senders: np.ndarray
    receivers: np.ndarray
    payload: Tensor
    audience: np.ndarray | None = None
    is_keyed: bool = False

    def copy_of(self, rows: np.ndarray) -> "Messages":
        return replace(
            self,
            federations=self.federations[rows],
            senders=self.senders[rows],
            receivers=self.receivers[rows],
            payload=self.payload.detach()[rows],
            audience=None if self.audience is None else self.audience[rows],
        )


@dataclass(frozen=True)
class Observer:
    """A filter over the transcript. `client` says which client a participant is, and `kinds` narrow it further."""

    name: ObserverName
    client: int = 0
    kinds: tuple[Kind, ...] | None = None

    def sees(self, messages: Messages) -> np.ndarray:
        if self.kinds is not None and messages.kind not in self.kinds:
            return np.zeros(len(messages.senders), dtype=bool)
        if self.name == "final-model":
            return messages.receivers == WORLD
        if self.name == "participant":
            return messages.receivers == self.client if messages.audience is None else messages.audience[:, self.client]
        return messages.receivers != WORLD


Subscription = tuple[Observer, Callable[[Messages], None]]


class Channel:
    """Hands each message to the observers who see it, counts its bytes, and keeps nothing."""

    def __init__(self, federations: int, subscriptions: tuple[Subscription, ...] = ()) -> None:
        self.bytes_sent = np.zeros(federations, dtype=np.int64)
        self._subscriptions = subscriptions

    def send(self, messages: Messages) -> None:
        payload = messages.payload
        if len(payload) != len(messages.senders):
            raise ValueError(f"message {messages.name!r} has {len(payload)} rows for {len(messages.senders)} senders")
        copies = messages.receivers != WORLD if messages.audience is None else messages.audience.sum(1)
        bytes_each = payload.shape[1:].numel() * payload.element_size()
        self.bytes_sent += bytes_each * np.bincount(messages.federations, copies, len(self.bytes_sent)).astype(np.int64)
        for observer, listener in self._subscriptions:
            if len(seen := np.flatnonzero(observer.sees(messages))):
                listener(messages.copy_of(seen))
