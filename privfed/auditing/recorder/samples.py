"""Rows that the program picks itself: by a coin for each, by a draw of a fixed number, or in a shuffled order."""

import random
import zlib
from collections.abc import Callable
from typing import Any

import numpy as np

from .hooks import around
from .places import is_importing, place, users_frame
from .session import Session
from .watching import in_numpy, releases

LEAST_ROWS = 8
_TABLES = ("ndarray", "NoiseArray", "Tensor")
_BELOW, _ABOVE = (np.less, np.less_equal), (np.greater, np.greater_equal)


class Samples:
    """The watch on the random draws by which a program picks rows without a DataLoader."""

    def __init__(self, session: Session, note_draw: Callable[[np.ndarray], None]) -> None:
        self._session, self.note_draw = session, note_draw
        wrappers = dict.fromkeys(("random", "rand", "random_sample", "uniform"), self._uniform)
        wrappers |= dict.fromkeys(("permutation", "shuffle"), self._ordered)
        wrappers |= dict.fromkeys(("exponential", "standard_exponential", "gamma", "geometric"), self._other)
        wrappers |= {"choice": self._choice, "binomial": self._binomial}
        wrappers |= dict.fromkeys(("integers", "randint"), self._integers)
        for name, wrapper in wrappers.items():
            if hasattr(np.random, name):
                around(np.random, name, _if_watched(wrapper))
            for kind in (in_numpy.WatchedGenerator, in_numpy.WatchedRandomState):
                if hasattr(kind, name):
                    around(kind, name, _on_instance(_if_watched(wrapper)))
        around(random, "sample", _if_watched(self._python_sample))
        around(random, "shuffle", _if_watched(self._ordered))
        around(random, "getrandbits", self._integers)
        around(random, "randint", self._integers)

    def coins(self, mask: np.ndarray, rate: float) -> None:
        """Enter a Poisson sample. A canary joins it as a further row, behind the others."""
        picked, canary = np.flatnonzero(mask), self._session.canary("draw")
        free = len(mask) - 1 - (picked[-1] if len(picked) else -1)
        if is_planted := canary is not None and free > 0:
            mask[len(mask) - 1 - (canary or 0) * 7 % free] = 1
        self.enter("poisson", len(mask), int(mask.sum()), rate=rate, picked=picked.astype(np.int32), planted=is_planted)

    def enter(self, how: str, rows: int, size: int | None, **more: Any) -> None:
        session = self._session
        if is_importing():
            return
        marks = [] if session.counts["fetch"] and session.plan.flower else _marks(rows)
        number = session.enter("draw", how=how, rows=rows, size=size, place=place(), marks=marks, **more)
        session.drew_rows(number, size)

    def _uniform(self, draw: Callable[..., Any], *arguments: Any, **options: Any) -> Any:
        values = draw(*arguments, **options)
        is_standard = draw.__name__ != "uniform" or (arguments[:2] in ((), (0, 1)) and options.keys() <= {"size"})
        if is_standard and np.ndim(values) == 1 and len(values) >= LEAST_ROWS:
            uniform = values.view(_Uniform)
            uniform.samples = self
            return uniform
        self.note_draw(np.asarray(values))
        return values

    def _other(self, draw: Callable[..., Any], *arguments: Any, **options: Any) -> Any:
        self.note_draw(np.asarray(values := draw(*arguments, **options)))
        return values

    def _ordered(self, draw: Callable[..., Any], rows: Any, *arguments: Any, **options: Any) -> Any:
        self.enter("shuffle", len(rows) if hasattr(rows, "__len__") else int(rows), None)
        with releases.unwatched():  # a permutation calls the shuffle
            return draw(rows, *arguments, **options)

    def _choice(
        self, draw: Callable[..., Any], a: Any, size: Any = None, replace: bool = True, p: Any = None, **options: Any
    ) -> Any:
        rows = int(a) if isinstance(a, int | np.integer) else len(a)
        with releases.unwatched():
            picked = draw(a, size, replace, p, **options)
        if size is not None:
            how = "weighted" if p is not None else "with replacement" if replace else "fixed-size"
            self.enter(how, rows, int(np.prod(size)))
        return picked

    def _binomial(self, draw: Callable[..., Any], n: Any, p: Any, size: Any = None) -> Any:
        values = draw(n, p, size)
        if np.ndim(n) == np.ndim(p) == 0 and n == 1 and np.ndim(values) == 1 and len(values) >= LEAST_ROWS:
            self.coins(values, float(p))
        elif np.ndim(values) == 0:
            self.enter("count", int(n), None, rate=float(p))
        return values

    def _integers(self, draw: Callable[..., Any], *arguments: Any, **options: Any) -> Any:
        values = draw(*arguments, **options)
        self.note_integers(values, arguments)
        return values

    def note_integers(self, values: Any, arguments: tuple[Any, ...]) -> None:
        """One large number may be a seed, and a row of them a batch."""
        if np.size(values) == 1:
            self._session.counts["integer"] += 1
        elif np.ndim(values) == 1 and not self._session.counts["fetch"]:
            limits = [int(value) for value in arguments[:2] if isinstance(value, int | np.integer)]
            if max(limits, default=0) > len(values):
                self.enter("with replacement", max(limits), len(values))

    def _python_sample(self, draw: Callable[..., Any], population: Any, k: int, **options: Any) -> Any:
        self.enter("fixed-size", len(population), k)
        return draw(population, k, **options)


class _Uniform(np.ndarray):
    """Uniform draws, which become coins when they are compared with a number."""

    samples: Samples | None = None

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **options: Any) -> Any:
        plain = [np.asarray(value) if isinstance(value, _Uniform) else value for value in inputs]
        if "out" in options:
            options["out"] = tuple(np.asarray(target) for target in options["out"])
        result = getattr(ufunc, method)(*plain, **options)
        samples, self.samples = self.samples, None
        if samples and ufunc in _BELOW + _ABOVE and min(map(np.ndim, plain)) == 0:
            limit = float(plain[inputs[0] is self])
            samples.coins(result, limit if (ufunc in _BELOW) == (inputs[0] is self) else 1 - limit)
        elif samples:
            samples.note_draw(np.asarray(self))
        return result


def _if_watched(wrapper: Callable[..., Any]) -> Callable[..., Any]:
    return lambda draw, *arguments, **options: (
        wrapper(draw, *arguments, **options) if releases.active() else draw(*arguments, **options)
    )


def _on_instance(wrapper: Callable[..., Any]) -> Callable[..., Any]:
    return lambda draw, generator, *arguments, **options: wrapper(draw.__get__(generator), *arguments, **options)


def _marks(rows: int) -> list[int]:
    """Of the tables of this length that the drawing function holds. They tell clients of equal size apart."""
    frame = users_frame()
    held = list(frame.f_locals.values()) if frame else []
    held += list(getattr(frame.f_locals.get("self"), "__dict__", {}).values()) if frame else []
    with releases.unwatched():
        tables = [v for v in held if type(v).__name__ in _TABLES and v.ndim > 1 and len(v) == rows]
        ends = (table[0].ravel()[:64].tolist() + table[-1].ravel()[-8:].tolist() for table in tables)
        return sorted({zlib.crc32(repr(values).encode()) for values in ends})
