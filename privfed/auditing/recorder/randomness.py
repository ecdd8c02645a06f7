"""The program's seeds, entropy and clock: the same in every run, and examined for noise that can be guessed."""

import hashlib
import os
import random
import sys
import time
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from .hooks import around
from .places import is_called_by_user, is_importing, place
from .session import Session
from .watching import in_numpy

_SMALL, _DAY, _MOST_READINGS = 2**24, 86_400, 100_000
_CLOCKS = ("time", "time_ns", "perf_counter", "perf_counter_ns", "monotonic", "process_time")
_time, _seed_python, _seed_numpy = time.time, random.seed, np.random.seed
_GLOBALS = {id(random.random.__self__): "python", id(np.random.get_state.__self__): "numpy"}  # type: ignore[attr-defined]
Seed = tuple[str, int, str]
"""Why it can be guessed, its value and its place."""


class Randomness:
    """The source of a program's seeds and entropy, which makes them the same in every run and notes guessable ones."""

    def __init__(self, session: Session) -> None:
        self._session = session
        self._seeds: dict[str, Seed | None] = {}
        self._generators: deque[list[Any]] = deque(maxlen=8)
        """The program's latest generators, each with its seed if that can be guessed, and torch's with its value."""
        self._reads, self._has_entropy = 0, False
        self._seed_globals(session.plan.seed)
        os.urandom = random._urandom = self._entropy  # type: ignore[attr-defined]
        around(random, "seed", self._seeder("python"))
        around(np.random, "seed", self._seeder("numpy"))
        around(random.Random, "seed", lambda seed, own, a=None, *more: seed(own, self._or_entropy(a), *more))
        around(np.random, "default_rng", self._made_by_numpy)
        in_numpy.WatchedRandomState.__init__ = self._legacy_init(in_numpy.WatchedRandomState.__init__)
        for name in _CLOCKS:
            setattr(time, name, _Clock(session, getattr(time, name)))

    def watch_torch(self, torch: Any) -> None:
        torch.default_generator.manual_seed(self._session.plan.seed)
        around(torch.random, "manual_seed", self._seeder("torch"))
        torch.manual_seed = torch.random.manual_seed
        torch.seed = torch.random.seed = lambda: torch.manual_seed(self._or_entropy(None)).initial_seed()

    def meet(self, generator: Any) -> None:
        """A torch generator is about to draw. Its seeding can't be intercepted, so a new seed is found out here."""
        if generator is sys.modules["torch"].default_generator:
            return
        if any(own is generator and value == generator.initial_seed() for own, _, value in self._generators):
            return
        seed, session = self._guessable(generator.initial_seed()), self._session
        if session.recorded and (recorded := session.counterpart("generator")):
            _set_state(generator, session.recorded.array(recorded["state"]))
        session.enter("generator", state=_state(generator) if session.is_taping else np.zeros(0))
        self._generators.append([generator, seed, generator.initial_seed()])

    def note_use(self, generator: Any, site: int) -> None:
        """The noise of a release came from this generator."""
        name = generator if isinstance(generator, str) else _GLOBALS.get(id(generator))
        own = (seed for known, seed, _ in reversed(self._generators) if known is generator)
        if seed := self._seeds.get(name) if name else next(own, None):
            self._session.once("guessable", site=site, why=seed[0], place=seed[2], value=seed[1] * (seed[0] == "fixed"))

    def keep_in_step(self) -> None:
        """Put the generators where they stood in the recording, however much the canary made them draw."""
        session = self._session
        generators = [*_global_generators(), *(entry[0] for entry in self._generators)]
        if session.recorded is None:
            session.enter("states", states=[_state(generator) for generator in generators])
            return
        if (recorded := session.counterpart("states")) and len(recorded["states"]) == len(generators):
            for generator, state in zip(generators, recorded["states"], strict=True):
                _set_state(generator, session.recorded.loaded(state))
        session.enter("states")

    @contextmanager
    def apart(self, seed: int) -> Iterator[None]:
        """Global generators of its own, as another process would have."""
        saved, seeds = [(generator, _state(generator)) for generator in _global_generators()], self._seeds
        self._seed_globals(seed)
        self._seeds = dict(seeds)
        try:
            yield
        finally:
            self._seeds = seeds
            for generator, state in saved:
                _set_state(generator, state)

    def _seed_globals(self, seed: int) -> None:
        _seed_python(seed)
        _seed_numpy(seed % 2**32)
        if torch := sys.modules.get("torch"):
            torch.default_generator.manual_seed(seed)

    def _entropy(self, size: int) -> bytes:
        self._reads += 1
        self._has_entropy |= is_called_by_user(("random.py", "secrets.py", "uuid.py"))
        return hashlib.shake_256(f"{self._session.plan.seed}/{self._reads}".encode()).digest(size)

    def _or_entropy(self, seed: Any) -> Any:
        return int.from_bytes(self._entropy(4), "big") | _SMALL if seed is None else seed

    def _seeder(self, name: str) -> Callable[..., Any]:
        def seeded(original: Callable[..., Any], *arguments: Any, **options: Any) -> Any:
            given = next(iter((*arguments, *options.values())), None)
            if is_importing() or not (given is None or hasattr(given, "__index__")):
                return original(*arguments, **options)
            self._seeds[name] = None if given is None else self._guessable(int(given))
            value = int(self._or_entropy(given))
            value = (self._session.counterpart("seed") or {"value": value})["value"]
            self._session.enter("seed", value=value)
            return original(value)

        return seeded

    def _made_by_numpy(self, original: Callable[..., Any], seed: Any = None) -> Any:
        generator = original(seed)
        if generator is not seed:
            value = getattr(seed, "entropy", seed)
            value = max(value) if isinstance(value, list | tuple) else value
            self._generators.append([generator, self._guessable(value), None])
        return generator

    def _legacy_init(self, original: Callable[..., None]) -> Callable[..., None]:
        def init(generator: Any, seed: Any = None) -> None:
            original(generator, seed)
            self._generators.append([generator, self._guessable(seed), None])

        return init

    def _guessable(self, seed: Any) -> Seed | None:
        if not isinstance(seed, int | np.integer):
            return None
        seed = int(seed)
        for ticks in (1, 1e3, 1e6, 1e9):
            now = _time() * ticks
            if abs(seed - now) < _DAY * ticks or (ticks <= 1e3 and 0 <= (now - seed) % 2**31 < 60 * ticks):
                return "clock", seed, place()
        has_chance = self._has_entropy or self._session.counts["integer"] or seed >= 2**48
        return None if abs(seed) >= _SMALL and has_chance else ("fixed", seed, place())


class _Clock:
    """Gives the user's code the recorded readings, so that times and seeds from them are the same in a replay."""

    def __init__(self, session: Session, clock: Callable[[], float]) -> None:
        self._session, self._clock, self.__name__ = session, clock, clock.__name__

    def __call__(self) -> float:
        session, value = self._session, self._clock()
        if session.counts["clock"] < _MOST_READINGS and is_called_by_user():
            if (recorded := session.counterpart("clock")) and recorded["name"] == self.__name__:
                value = recorded["value"]
            session.enter("clock", name=self.__name__, value=value)
        return value


def _global_generators() -> list[Any]:
    torch = sys.modules.get("torch")
    return [random, np.random, *([torch.default_generator] if hasattr(torch, "default_generator") else [])]  # type: ignore[union-attr]


def _state(generator: Any) -> Any:
    if generator is random:
        return np.array(random.getstate()[1], dtype=np.uint32)
    if hasattr(generator, "bit_generator") and generator is not np.random:
        return generator.bit_generator.state
    return generator.get_state().numpy() if hasattr(generator, "initial_seed") else generator.get_state(legacy=False)


def _set_state(generator: Any, state: Any) -> None:
    if generator is random:
        random.setstate((3, tuple(state.tolist()), None))
    elif hasattr(generator, "bit_generator") and generator is not np.random:
        generator.bit_generator.state = state
    elif not hasattr(generator, "initial_seed"):
        generator.set_state(state)
    elif state.size:
        generator.set_state(sys.modules["torch"].as_tensor(state))
