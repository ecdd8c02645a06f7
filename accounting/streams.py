"""Random streams, separate by run, party and purpose, and never global."""

import hashlib
import json
import secrets
from dataclasses import dataclass
from functools import lru_cache

import numpy as np

Label = str | int | float | None


@dataclass(frozen=True, repr=False)
class Streams:
    """A node in a tree of streams. The same path always gives the same stream, whatever else was drawn.

    Public streams are for initialisation and augmentation; secret ones for noise and sampling. Each is a hash of
    its path, so one that is published says nothing about another, unless the seed can be guessed.
    """

    public_key: bytes
    secret_key: bytes

    @classmethod
    def from_seed(cls, seed: int | None) -> "Streams":
        """Seeded streams are for simulations. None takes the operating system's entropy."""
        if seed is None:
            return cls(secrets.token_bytes(32), secrets.token_bytes(32))
        return cls(_derive(b"public", (int(seed),)), _derive(b"secret", (int(seed),)))

    def child(self, *labels: Label) -> "Streams":
        return Streams(_derive(self.public_key, labels), _derive(self.secret_key, labels))

    def with_fresh_secrets(self, *labels: Label) -> "Streams":
        """The same public streams, with other noise and sampling: another run of the same public recipe."""
        return Streams(self.public_key, _derive(self.secret_key, labels))

    def public(self, purpose: str) -> np.random.Generator:
        return _generator(_derive(self.public_key, (None, purpose)))

    def secret(self, purpose: str) -> np.random.Generator:
        return _generator(self.secret_bytes(purpose))

    def secret_bytes(self, purpose: str) -> bytes:
        return _derive(self.secret_key, (None, purpose))

    def secret_word(self, purpose: str) -> int:
        """64 secret bits, to key a counter-based stream."""
        return int.from_bytes(self.secret_bytes(purpose)[:8], "little")


def _derive(key: bytes, labels: tuple[Label, ...]) -> bytes:
    return hashlib.blake2b(_spelt(*labels), key=key, digest_size=32).digest()


@lru_cache(maxsize=4096, typed=True)
def _spelt(*labels: Label) -> bytes:
    return json.dumps(labels).encode()


def _generator(key: bytes) -> np.random.Generator:
    return np.random.Generator(np.random.PCG64DXSM(np.frombuffer(key, dtype="<u4")))
