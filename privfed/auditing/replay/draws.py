"""A method's own randomness: the global generators of torch, NumPy and Python, and the system's entropy.

How much is drawn from them may follow the data, as with jitter on each record. That is no leak, but it shifts all
later draws. So they are seeded again as each release starts and ends, and two runs fall back into step there.
"""

import os
import random
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import lru_cache
from typing import Any
from unittest import mock

import numpy as np
import torch

from attacks.audit.probe.seeding import borrowed_globals

Position = tuple[float, float, int, int]
# From one seed, torch would repeat NumPy's values, and the entropy Python's.
_TORCH_SALT = 0x5BD1E995
_ENTROPY_SALT = 2**32


class Draws:
    """The generators during one run, which the releases cut into stretches.

    `trail` has their positions at the end of each stretch. Even stretches lie between releases, and odd ones inside.
    """

    def __init__(self, seed: int, holds_entropy: bool) -> None:
        self.trail: list[Position] = []
        self.was_used = False
        self._seed, self._holds_entropy = seed, holds_entropy
        self._entropy = random.Random()

    @property
    def stretch(self) -> int:
        return len(self.trail)

    @contextmanager
    def held(self) -> Iterator[None]:
        with borrowed_globals(), ExitStack() as patches:
            if self._holds_entropy:
                thread, system = threading.get_ident(), os.urandom

                def urandom(size: int) -> bytes:
                    return self._entropy.randbytes(size) if threading.get_ident() == thread else system(size)

                patches.enter_context(mock.patch("os.urandom", urandom))
                patches.enter_context(mock.patch("random._urandom", urandom))
            self._restart((self.seed - 1) % 2**32)
            yield

    def start(self) -> None:
        """Begin the first stretch. What was drawn while the method was built is not used again."""
        self._restart(self.seed)

    def begin_release(self) -> None:
        if self.stretch % 2 == 0:
            self.end_stretch()

    def end_release(self) -> None:
        if self.stretch % 2 == 1:
            self.end_stretch()

    def end_stretch(self) -> None:
        position = _position(torch.default_generator, np.random, random, self._entropy)
        self.was_used |= position != _untouched(self.seed)
        self.trail.append(position)
        self._restart(self.seed)

    @property
    def seed(self) -> int:
        """That of the present stretch."""
        return (self._seed * 1_000_003 + self.stretch) % 2**32

    def _restart(self, seed: int) -> None:
        torch.default_generator.manual_seed(seed ^ _TORCH_SALT)
        np.random.seed(seed)
        random.seed(seed)
        self._entropy.seed(seed + _ENTROPY_SALT)


@lru_cache(maxsize=2**14)
def _untouched(seed: int) -> Position:
    generator = torch.Generator().manual_seed(seed ^ _TORCH_SALT)
    return _position(generator, np.random.RandomState(seed), random.Random(seed), random.Random(seed + _ENTROPY_SALT))


def _position(generator: torch.Generator, numpy: Any, python: Any, entropy: random.Random) -> Position:
    """The next value of each, by calls that are never levelled."""
    return (
        float(torch.rand((), dtype=torch.float64, generator=generator)),
        numpy.standard_cauchy(),
        python.getrandbits(53),
        entropy.getrandbits(53),
    )
