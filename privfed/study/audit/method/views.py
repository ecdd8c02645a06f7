"""What an observer saw, as digests, and where two such views part."""

import hashlib
from collections import Counter
from collections.abc import Collection
from typing import NamedTuple

import torch
from torch import Tensor

from privfed.engine.channel import Messages


class Key(NamedTuple):
    name: str
    round: int
    sender: int
    receiver: int
    repeat: int


class View:
    """It keeps the payloads that are `wanted`, and the first of each name that differs from the `recorded` view."""

    def __init__(self, recorded: "View | None" = None, wanted: Collection[Key] = ()) -> None:
        self.digests: dict[Key, bytes] = {}
        self.payloads: dict[Key, Tensor] = {}
        self._recorded, self._wanted = recorded, wanted
        self._repeats: Counter[tuple[str, int, int, int]] = Counter()

    def add(self, messages: Messages) -> None:
        parties = zip(messages.senders.tolist(), messages.receivers.tolist(), strict=True)
        for row, ((sender, receiver), payload) in enumerate(zip(parties, messages.payload, strict=True)):
            address = messages.name, messages.round, sender, receiver
            key = Key(*address, self._repeats[address])
            self._repeats[address] += 1
            digest = hashlib.sha256(f"{messages.kind} {payload.shape} {payload.dtype}".encode())
            digest.update(b"" if messages.audience is None else messages.audience[row].tobytes())
            digest.update(payload.contiguous().reshape(-1).view(torch.uint8).numpy().data)
            self.digests[key] = digest.digest()
            differs = self._recorded is not None and self._recorded.digests.get(key) != self.digests[key]
            if key in self._wanted or (differs and all(kept.name != key.name for kept in self.payloads)):
                self.payloads[key] = payload.clone()

    def differences(self, recorded: "View", is_whole: bool = True) -> list[Key]:
        """The first message of each name that differs, is new or, if this run was whole, is missing."""
        keys = [key for key, digest in self.digests.items() if recorded.digests.get(key) != digest]
        if is_whole:
            keys += [key for key in recorded.digests if key not in self.digests]
            keys = keys or [ours for ours, theirs in zip(self.digests, recorded.digests, strict=True) if ours != theirs]
        first: dict[str, Key] = {}
        for key in sorted(keys, key=lambda key: key.round):
            first.setdefault(key.name, key)
        return list(first.values())
