"""The only way between parties, and the observers that listen to it."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from privfed.engine.messages import Payload

SERVER = -1
WORLD = -2
PEERS = -3
ObserverName = Literal["final-model", "participant", "server"]


@dataclass(frozen=True)
class Messages:
    """Messages of one name that are sent together: row i of `payload` goes from senders[i] to receivers[i].

    A party is a client's number, SERVER, or WORLD, which receives the trained models. A message to PEERS goes to
    each client that is set in its row of `audience`, [rows, clients]. `federations` gives each row's place in the
    stack. Rounds count from 0.
    """

    name: str
    round: int
    federations: np.ndarray
    senders: np.ndarray
    receivers: np.ndarray
    payload: Payload
    audience: np.ndarray | None = None

    def copy_of(self, rows: np.ndarray) -> "Messages":
        """These rows, given in rising order, safe from what the method does to its tensors later."""
        payload, is_whole = self.payload, len(rows) == len(self.senders)
        tensors = {
            name: tensor.detach() if is_whole and name in payload.known else tensor.detach()[rows]
            for name, tensor in payload.tensors.items()
        }
        return replace(
            self,
            federations=self.federations[rows],
            senders=self.senders[rows],
            receivers=self.receivers[rows],
            payload=replace(payload, **tensors),
            audience=None if self.audience is None else self.audience[rows],
        )


@dataclass(frozen=True)
class Observer:
    """Someone who sees part of the messages. `client` says which one a participant is.

    Only payloads of the types that it `reads` are handed to it.
    """

    name: ObserverName
    client: int = 0
    reads: tuple[type[Payload], ...] = (Payload,)

    def sees(self, messages: Messages) -> np.ndarray:
        if not isinstance(messages.payload, self.reads):
            return np.zeros(len(messages.senders), dtype=bool)
        if self.name == "final-model":
            return messages.receivers == WORLD
        if self.name == "participant":
            return messages.receivers == self.client if messages.audience is None else messages.audience[:, self.client]
        return messages.receivers != WORLD


Subscription = tuple[Observer, Callable[[Messages], None]]


class Channel:
    """The way between parties. It hands each message to the observers who see it, and counts its bytes.

    `from_clients` has the name and the type of payload of all that any client sent to another party.
    """

    def __init__(self, federations: int, subscriptions: tuple[Subscription, ...] = ()) -> None:
        self.bytes_sent = np.zeros(federations, dtype=np.int64)
        self.from_clients: dict[tuple[str, type[Payload]], None] = {}
        self._subscriptions = subscriptions

    def send(self, messages: Messages, bytes_each: int | None = None) -> None:
        """`bytes_each` is one row's size, if it travels in another form than its tensors."""
        payload, senders = messages.payload, messages.senders
        for field, tensor in payload.tensors.items():
            if tensor.shape[:1] != senders.shape:
                raise ValueError(
                    f"message {messages.name!r}: its {field} has shape {tuple(tensor.shape)}, and needs one row for "
                    f"each of the {len(senders)} clients"
                )
        copies = messages.receivers != WORLD if messages.audience is None else messages.audience.sum(1)
        if bytes_each is None:
            bytes_each = sum(tensor.shape[1:].numel() * tensor.element_size() for tensor in payload.sent)
        self.bytes_sent += bytes_each * np.bincount(messages.federations, copies, len(self.bytes_sent)).astype(np.int64)
        if len(senders) and senders[0] != SERVER and messages.receivers[0] != WORLD:
            self.from_clients[messages.name, type(payload)] = None
        for observer, listener in self._subscriptions:
            if len(seen := np.flatnonzero(observer.sees(messages))):
                listener(messages.copy_of(seen))
