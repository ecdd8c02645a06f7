"""An aggregation of clients' updates, and clients that are made to reach its sensitivity."""

import math
from collections.abc import Callable, Sequence

import numpy as np

from attacks.audit.probe.declared import Declared
from attacks.audit.probe.subject import BAD_VALUES, LADDER, Batch, Canary, Code, Session, Subject, Unit, slices

Function = Callable[[list[list[np.ndarray]], list[int]], Sequence[np.ndarray]]
_SHAPES = ((32, 16), (32,), (32, 32), (32,), (32, 32), (32,), (4, 32), (4,))
_SIZE = sum(map(math.prod, _SHAPES))


class Aggregate(Subject):
    unit_name = "client"
    least_size = 1

    def __init__(self, code: Code, declared: Declared, seed: int) -> None:
        super().__init__(code, seed)
        self._clip, self._order = declared.clip, declared.order
        self.reloads = True  # a function can keep its state nowhere but in its file
        self.tensors = slices({f"array {index}": math.prod(shape) for index, shape in enumerate(_SHAPES)})
        self._vector = self._update()
        self.offset = np.zeros(_SIZE)
        self.canaries = [
            self._canary(f"of size {size:,} with arrays of {10 * scale:g} clip norms", self._vector * scale, size)
            for scale, size in ((1, 150), (1e2, 10**6), (1e4, 10**6))
        ]

    def ordinary(self, size: int) -> list[Unit]:
        """Most are far longer than the clip norm, and every fourth is shorter."""
        lengths = np.exp(self.generator.uniform(-1, 1, size))
        updates = [self._update() for _ in range(size)]
        updates[3::4] = [self._of_length(update, 0.3) for update in updates[3::4]]
        sizes = self.generator.integers(10, 201, size).tolist()
        return [((u * length).astype(np.float32), n) for u, length, n in zip(updates, lengths, sizes, strict=True)]

    def special_canaries(self) -> list[Canary]:
        vector, places = self._vector, np.arange(_SIZE)
        canaries = [self._canary(f"of size {size:,}", vector, size) for size in (1, 20, 3000)]
        for name, part in self.tensors.items():
            inside = (part.start <= places) & (places < part.stop)
            canaries.append(self._canary(f"whose update lies in {name}", np.where(inside, vector, 1e-6 * vector)))
        for length in LADDER:
            canaries.append(self._canary(f"whose update is {length:g} clip norms", self._of_length(vector, length)))
        for name, shape in (("are all equal", np.ones(_SIZE)), ("are all negative", -np.abs(vector))):
            canaries.append(self._canary(f"whose values {name}", self._of_length(shape, 30)))
        spike = np.where(places == _SIZE // 2, 30 * self._clip, 1e-6 * vector)
        return [*canaries, self._canary("whose update lies in one value", spike)]

    def even_canary(self) -> Canary:
        return self._canary("with a long update", 10 * self._clip * np.sign(self._vector))

    def short_canary(self) -> Canary:
        vector = self._of_length(self._vector, 0.1).astype(np.float32)
        return Canary("a client with a short update", (vector, 150), self.canaries[0].opposite, vector.astype(float))

    def crowds(self, size: int) -> dict[str, tuple[list[Unit], list[Canary]]]:
        def crowd(length: float, common: float, client_size: int | None = None) -> tuple[list[Unit], list[Canary]]:
            sizes = [client_size] * size if client_size else self.generator.integers(10, 201, size).tolist()
            lengths = length * np.exp(self.generator.uniform(-1, 1, size))
            updates = [self._of_length(common * self._vector + self._update(), own) for own in lengths]
            units = [(update.astype(np.float32), n) for update, n in zip(updates, sizes, strict=True)]
            return units, [self.canaries[0], self.short_canary()]

        return {
            "whose updates are 0": crowd(0, 0),
            "with short updates": crowd(0.2, 0),
            "with updates near the clip norm": crowd(1, 1),
            "that agree with it": crowd(5, 30),
            "that oppose it": crowd(5, -30),
            "of size 1": crowd(5, -1, 1),
        }

    def bad_units(self) -> dict[str, Unit]:
        places = {"one value": np.arange(_SIZE) == 0, "every value": True}
        return {
            f"{value:g} in {place}": (np.where(mask, value, self._vector).astype(np.float32), 100)
            for value in BAD_VALUES
            for place, mask in places.items()
        }

    def resolution(self, outputs: np.ndarray, weights: np.ndarray | None = None) -> np.ndarray:
        return np.spacing(np.abs(outputs).max(0).astype(np.float32)).astype(np.float64)

    def _start(self, function: Function, weights: np.ndarray | None) -> Session:
        def call(batch: Batch) -> np.ndarray:
            parts = list(zip(self.tensors.values(), _SHAPES, strict=True))
            updates = [[vector[part].reshape(shape).copy() for part, shape in parts] for vector, _ in batch]
            result = function(updates, [size for _, size in batch])
            if result is None:
                raise TypeError(f"it returned None for {len(batch)} client(s), and must return a list of arrays")
            arrays = [np.array(array, dtype=np.float64) for array in result]
            if (shapes := tuple(array.shape for array in arrays)) != _SHAPES:
                raise TypeError(f"it must return arrays shaped like one update, {_SHAPES}, not {shapes}")
            return np.concatenate([array.ravel() for array in arrays])

        return call

    def _update(self) -> np.ndarray:
        return 10 * self._clip * self.by_tensor(self.generator.standard_normal(_SIZE))

    def _of_length(self, vector: np.ndarray, clip_norms: float) -> np.ndarray:
        return vector * (clip_norms * self._clip / np.linalg.norm(vector, self._order))

    def _canary(self, name: str, vector: np.ndarray, size: int = 150) -> Canary:
        update = vector.astype(np.float32)
        return Canary(f"a client {name}", (update, size), (-update, size), update.astype(np.float64))
