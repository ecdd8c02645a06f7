"""What each observer saw, as digests, and where two such views part."""

import hashlib
from collections import Counter, defaultdict
from collections.abc import Collection
from functools import cache, partial
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from privfed.auditing.replay.target import Target
from privfed.engine.channel import Messages, Observer, Subscription

SERVER_VIEW, FINAL_VIEW = Observer("server"), Observer("final-model")


class Key(NamedTuple):
    name: str
    round: int
    sender: int
    receiver: int
    repeat: int


class Views:
    """The views that the target's audit compares: the server's or else each client's, and the final models.

    It keeps the payloads that are `wanted`.
    """

    def __init__(self, target: Target, wanted: Collection[Key] = ()) -> None:
        self.digests: dict[Observer, dict[Key, bytes]] = defaultdict(dict)
        self.payloads: dict[Key, Tensor] = {}
        self._wanted = wanted
        self._repeats: Counter[tuple[str, int, int, int]] = Counter()
        cell, asked = target.cell, target.asked
        self._has_server = cell.covers("server") or asked == "server"
        # The server sees all that a participant does.
        self._has_inboxes = (cell.covers("participant") or asked == "participant") and not cell.covers("server")

    @property
    def subscriptions(self) -> list[Subscription]:
        listened = [SERVER_VIEW, FINAL_VIEW] if self._has_server or self._has_inboxes else [FINAL_VIEW]
        return [(observer, partial(self._add, observer)) for observer in listened]

    def differences(self, recorded: "Views", is_whole: bool = True) -> dict[Observer, list[Key]]:
        """For each observer, the first message of each name that differs, is new or, in a whole run, is missing."""
        found = {}
        for observer in dict.fromkeys([*recorded.digests, *self.digests]):
            ours, theirs = self.digests.get(observer, {}), recorded.digests.get(observer, {})
            keys = [key for key, digest in ours.items() if theirs.get(key) != digest]
            if is_whole:
                keys += [key for key in theirs if key not in ours]
                keys = keys or [mine for mine, yours in zip(ours, theirs, strict=True) if mine != yours]
            first: dict[str, Key] = {}
            for key in sorted(keys, key=lambda key: key.round):
                first.setdefault(key.name, key)
            if first:
                found[observer] = list(first.values())
        return found

    def _add(self, listener: Observer, messages: Messages) -> None:
        sent, previous, digest = messages.payload.sent, None, b""
        header = f"{type(messages.payload).__name__} {[(part.shape[1:], part.dtype) for part in sent]}".encode()
        rows = [_bytes_by_row(part) for part in sent]
        parties = zip(messages.senders.tolist(), messages.receivers.tolist(), strict=True)
        is_final = listener == FINAL_VIEW
        for row, (sender, receiver) in enumerate(parties):
            audience = None if messages.audience is None else messages.audience[row]
            observers = [listener] if is_final else self._observers(receiver, audience)
            if not observers:
                continue
            address = (messages.name, messages.round, sender, receiver)
            key = Key(*address, self._repeats[address])
            self._repeats[address] += 1
            heard_by = b"" if audience is None else audience.tobytes()
            content = b"".join((header, heard_by, *(part[row].data for part in rows)))
            if content != previous:  # a broadcast repeats one payload, and comparing is quicker than hashing
                previous, digest = content, hashlib.sha256(content).digest()
            for observer in observers:
                self.digests[observer][key] = digest
            if key in self._wanted:
                self.payloads[key] = (
                    torch.cat([part[row].flatten() for part in sent]) if sent[1:] else sent[0][row].clone()
                )

    def _observers(self, receiver: int, audience: np.ndarray | None) -> list[Observer]:
        observers = [SERVER_VIEW] if self._has_server else []
        if self._has_inboxes:
            clients = [receiver] if audience is None else np.flatnonzero(audience).tolist()
            observers += [_inbox(client) for client in clients if client >= 0]
        return observers


def _bytes_by_row(tensor: Tensor) -> np.ndarray:
    flat = tensor.contiguous().reshape(-1).view(torch.uint8).numpy()
    return flat.reshape(len(tensor), len(flat) // len(tensor))


@cache
def _inbox(client: int) -> Observer:
    return Observer("participant", client)
