"""An aggregation of clients' updates, whose every array is far longer than the clip norm."""

import math
from collections.abc import Callable, Sequence

import numpy as np

from attacks.audit.probe.subject import BAD_VALUES, Batch, Canary, Session, Subject, Unit, slices

Function = Callable[[list[list[np.ndarray]], list[int]], Sequence[np.ndarray]]
_SHAPES = ((32, 16), (32,), (32, 32), (32,), (32, 32), (32,), (4, 32), (4,))


class Aggregate(Subject):
    unit_name = "client"
    least_size = 1

    def __init__(self, function: Function, clip: float, seed: int) -> None:
        super().__init__(seed)
        self._function, self._clip = function, clip
        self.tensors = slices({f"array {index}": math.prod(shape) for index, shape in enumerate(_SHAPES)})
        self._vector = self._update()
        self.offset = np.zeros(len(self._vector))
        self.canaries = [self._canary(1, 1), self._canary(1e2, 10**6), self._canary(1e4, 10**6)]

    def ordinary(self, size: int) -> list[Unit]:
        return [(self._update(), int(self.generator.integers(10, 201))) for _ in range(size)]

    def bad_units(self) -> dict[str, Unit]:
        places = {"one value": np.arange(len(self._vector)) == 0, "every value": True}
        return {
            f"{value:g} in {place}": (np.where(mask, value, self._vector).astype(np.float32), 100)
            for value in BAD_VALUES
            for place, mask in places.items()
        }

    def resolution(self, outputs: np.ndarray) -> np.ndarray:
        return np.spacing(np.abs(outputs).max(0).astype(np.float32)).astype(np.float64)

    def _start(self) -> Session:
        def call(batch: Batch) -> np.ndarray:
            parts = list(zip(self.tensors.values(), _SHAPES, strict=True))
            updates = [[vector[part].reshape(shape).copy() for part, shape in parts] for vector, _ in batch]
            result = self._function(updates, [size for _, size in batch])
            arrays = [np.asarray(array, dtype=np.float64) for array in result]
            if (shapes := tuple(array.shape for array in arrays)) != _SHAPES:
                raise TypeError(f"it must return arrays shaped like one update, {_SHAPES}, not {shapes}")
            return np.concatenate([array.ravel() for array in arrays])

        return call

    def _update(self) -> np.ndarray:
        normal = self.generator.standard_normal(sum(map(math.prod, _SHAPES)))
        return (10 * self._clip * self.by_tensor(normal).sum(0)).astype(np.float32)

    def _canary(self, scale: float, size: int) -> Canary:
        vector = self._vector * np.float32(scale)
        name = f"a client of size {size:,} with arrays of {10 * scale:g} clip norms"
        return Canary(name, (vector, size), (-vector, size), vector.astype(np.float64))
