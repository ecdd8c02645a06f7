"""Levelled draws: within one stretch of a run, a global generator gives every record and client the same value.

An added record then shifts no other's draw, so runs of different sizes can be compared value by value. Draws that
can't be levelled still follow the run's seed, which is how the checks know of them.
"""

import random
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from statistics import NormalDist
from typing import Any
from unittest import mock

import numpy as np
import torch
from torch.overrides import TorchFunctionMode

from privfed.auditing.replay.draws import Draws

_LEAST_SEED = 2**10  # a larger whole number may be the seed of another generator
_MOST_DRAWS = 50_000
_DROPOUTS = {"dropout", "dropout1d", "dropout2d", "dropout3d", "alpha_dropout", "feature_alpha_dropout"}
_NORMALS = {"randn", "randn_like", "normal", "normal_"}
_ONE_BY_ONE = {"rand", "rand_like", "uniform_", "exponential_", "randint", "randint_like", "random_"}
_TORCH = {*_DROPOUTS, *_NORMALS, *_ONE_BY_ONE, "bernoulli", "bernoulli_", "randperm"}
_NUMPY = (
    *("rand", "random", "random_sample", "uniform", "randn", "normal", "standard_normal", "randint", "choice"),
    *("binomial", "laplace", "exponential", "beta", "gamma", "poisson", "lognormal"),
)
_PYTHON = ("random", "uniform", "gauss", "normalvariate", "randint", "randrange", "choice", "betavariate")


class StuckError(Exception):
    """Raised in a loop that draws until it gets another value, which would never end while draws are levelled."""


class Levelling(TorchFunctionMode):
    """A patch of the global generators, under which every record and client draws the same value.

    `patched` must come before the user's file is imported, and levels nothing until `active`.
    """

    def __init__(self, draws: Draws) -> None:
        super().__init__()
        self.drew_seed = False
        self._draws, self._is_active = draws, False
        self._numpy, self._stretch, self._count = np.random.RandomState(0), 0, 0

    @contextmanager
    def patched(self) -> Iterator[None]:
        tables = (
            (np.random, _NUMPY, self._from_numpy),
            (random, _PYTHON, self._from_python),
            (np.random, ("permutation", "shuffle"), self._in_order),
            (random, ("shuffle",), self._in_order),
        )
        with ExitStack() as patches:
            for module, names, levelled in tables:
                for name in names:
                    stand_in = partial(self._call, levelled, name, getattr(module, name))
                    patches.enter_context(mock.patch.object(module, name, stand_in))
            yield

    @contextmanager
    def active(self) -> Iterator[None]:
        self._is_active = True
        try:
            with self:
                yield
        finally:
            self._is_active = False

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        name, kwargs = getattr(func, "__name__", ""), kwargs or {}
        if name not in _TORCH or kwargs.get("generator") or getattr(func, "__module__", "") == "torch.nn.init":
            return func(*args, **kwargs)
        return self._call(self._from_torch, name, func, *args, **kwargs)

    def _call(self, levelled: Callable[..., Any], name: str, draw: Any, /, *args: Any, **kwargs: Any) -> Any:
        """`levelled` answers NotImplemented for a draw that it can't level."""
        if not self._is_active:
            return draw(*args, **kwargs)
        self._count = self._count + 1 if self._stretch == self._draws.stretch else 0
        self._stretch = self._draws.stretch
        if self._count > _MOST_DRAWS:
            raise StuckError
        found = levelled(name, draw, args, kwargs)
        return draw(*args, **kwargs) if found is NotImplemented else found

    def _from_torch(self, name: str, draw: Any, args: Any, kwargs: Any) -> Any:
        if name in _DROPOUTS:
            return _argument(args, kwargs, 0, "input", None)
        if name == "randperm":
            return draw(*args, **kwargs).sort().values
        state = torch.get_rng_state()
        torch.default_generator.manual_seed(self._stretch)
        chances = _argument(args, kwargs, 1, "p", args[0] if args and name == "bernoulli" else 0.5)
        found = draw(*args, **kwargs)
        torch.set_rng_state(state)
        if not found.numel():
            return found
        coin = random.Random(self._stretch).uniform(0.001, 0.999)
        if name in _ONE_BY_ONE:
            level = found.flatten()[0].item()
            return NotImplemented if self._is_seed(level) else found.detach().fill_(level)
        if name in _NORMALS:
            mean, deviation = 0, 1
            if name.startswith("normal"):
                first = int(name == "normal_")
                mean, deviation = (
                    _argument(args, kwargs, first, "mean", 0),
                    _argument(args, kwargs, first + 1, "std", 1),
                )
            return found.detach().zero_().add_(mean + deviation * NormalDist().inv_cdf(coin))
        return found.detach().copy_(torch.as_tensor(kwargs.get("input", chances)) > coin)

    def _from_numpy(self, name: str, _: Any, args: Any, kwargs: Any) -> Any:
        if name == "choice":
            if not _argument(args, kwargs, 2, "replace", True) or np.ndim(_argument(args, kwargs, 0, "a", 0)) > 1:
                return NotImplemented
        elif any(isinstance(value, np.ndarray | torch.Tensor) for value in (*args, *kwargs.values())):
            return NotImplemented
        self._numpy.seed(self._stretch)
        found = getattr(self._numpy, name)(*args, **kwargs)
        if not np.size(found):
            return found
        level = np.ravel(found)[0]
        if self._is_seed(level):
            return NotImplemented
        return np.full_like(found, level) if isinstance(found, np.ndarray) else found

    def _from_python(self, name: str, _: Any, args: Any, kwargs: Any) -> Any:
        found = getattr(random.Random(self._stretch), name)(*args, **kwargs)
        return NotImplemented if self._is_seed(found) else found

    def _in_order(self, name: str, _: Any, args: Any, kwargs: Any) -> Any:
        items = _argument(args, kwargs, 0, "x", None)
        if name == "shuffle":
            return None
        return np.arange(items) if np.ndim(items) == 0 else np.array(items)

    def _is_seed(self, value: object) -> bool:
        is_seed = isinstance(value, int | np.integer) and abs(int(value)) >= _LEAST_SEED
        self.drew_seed |= is_seed
        return is_seed


def _argument(args: Any, kwargs: Any, place: int, name: str, default: Any) -> Any:
    return args[place] if place < len(args) else kwargs.get(name, default)
