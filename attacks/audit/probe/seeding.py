"""Seeding the audited code's randomness, so that two runs can differ in their data alone."""

import gc
import hashlib
import itertools
import os
import random
import secrets
import sys
import threading
import types
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import numpy as np

from attacks.audit.watcher.releases import replaced

_DEPTH = 5


class _Entropy(threading.local):
    """Stands in for os.urandom in the audit's thread. The secret key keeps its bytes unknown to anyone else."""

    _key, _urandom = secrets.token_bytes(32), staticmethod(os.urandom)
    seed: int | None = None
    calls = itertools.count()

    def __call__(self, size: int) -> bytes:
        if self.seed is None:
            return self._urandom(size)
        return hashlib.shake_256(self._key + f"{self.seed}/{next(self.calls)}".encode()).digest(size)


_ENTROPY = _Entropy()


def seed_globals(seed: int) -> None:
    random.seed(seed)
    np.random.seed(seed)
    _ENTROPY.seed, _ENTROPY.calls = seed, itertools.count()
    if torch := sys.modules.get("torch"):
        torch.default_generator.manual_seed(seed)
        if torch.cuda.is_initialized():
            torch.cuda.manual_seed_all(seed)


@contextmanager
def borrowed_globals() -> Iterator[None]:
    """The caller's generators come back as they were, or its own DP noise would start from our seeds."""
    with ExitStack() as stack:
        stack.callback(random.setstate, random.getstate())
        stack.callback(np.random.set_state, np.random.get_state())
        if torch := sys.modules.get("torch"):
            stack.enter_context(torch.random.fork_rng(range(torch.cuda.device_count() * torch.cuda.is_initialized())))
        yield


@contextmanager
def seeded_entropy() -> Iterator[None]:
    """In here `seed_globals` also seeds what this thread takes from the operating system."""
    # `secrets`, SystemRandom and NumPy's unseeded generators all read the second.
    with replaced(os, "urandom", _ENTROPY), replaced(random, "_urandom", _ENTROPY):
        try:
            yield
        finally:
            _ENTROPY.seed = None


def own_generators(namespace: dict[str, Any]) -> list[Any]:
    """Those that a file made when it was imported, and holds in its globals or its own objects."""
    kinds = (
        np.random.Generator,
        np.random.RandomState,
        random.Random,
        getattr(sys.modules.get("torch"), "Generator", ()),
    )
    return [value for value in _reachable(namespace) if isinstance(value, kinds)]


def seed_generators(generators: list[Any], seed: int) -> None:
    seeds = random.Random(seed)
    for value in generators:
        if isinstance(value, np.random.Generator):
            value.bit_generator.state = type(value.bit_generator)(seeds.getrandbits(64)).state
        elif isinstance(value, np.random.RandomState | random.Random):
            value.seed(seeds.getrandbits(32))
        else:
            value.manual_seed(seeds.getrandbits(32))


def _reachable(namespace: dict[str, Any]) -> Iterator[Any]:
    seen = {id(namespace), id(namespace.get("__builtins__"))}
    layer = [value for name, value in namespace.items() if not name.startswith("__")]
    for _ in range(_DEPTH):
        layer = list({id(value): value for value in layer if id(value) not in seen}.values())
        seen.update(map(id, layer))
        yield from layer
        layer = gc.get_referents(*(value for value in layer if _may_hold(value, namespace["__name__"])))


def _may_hold(value: Any, module: str) -> bool:
    if isinstance(value, dict | list | tuple):
        return len(value) <= 1000
    return isinstance(value, types.CellType) or module in (type(value).__module__, _own_module(value))


def _own_module(value: Any) -> str | None:
    return value.__module__ if isinstance(value, type | types.FunctionType) else None
