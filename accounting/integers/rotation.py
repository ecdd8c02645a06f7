"""A public random rotation, which spreads a vector evenly over its coordinates so that few bits hold each."""

import math
from functools import lru_cache

import numpy as np

_LARGEST_FACTOR = 64


def padded_size(size: int) -> int:
    """The least power of two that holds `size` values."""
    return 1 << (size - 1).bit_length()


class Rotation:
    """Pads vectors to a power of two, flips signs at random and applies the orthonormal Hadamard transform.

    Args:
        size: The length of the vectors.
        public: The source of the signs, which every client and the server share. Privacy does not depend on them.

    >>> rotation = Rotation(3, np.random.default_rng(0))
    >>> np.abs(rotation.apply(np.array([[2.0, 0, 0]]))).tolist()
    [[1.0, 1.0, 1.0, 1.0]]
    """

    def __init__(self, size: int, public: np.random.Generator) -> None:
        self._size = size
        self._signs = 2.0 * public.integers(2, size=size) - 1

    def apply(self, rows: np.ndarray) -> np.ndarray:
        """[rows, padded size] in float64, for [rows, size]."""
        padded = np.zeros((len(rows), padded_size(self._size)))
        np.multiply(rows, self._signs, out=padded[:, : self._size])
        return _transformed(padded)

    def undo(self, rows: np.ndarray) -> np.ndarray:
        """The inverse of `apply`."""
        return _transformed(rows.astype(np.float64))[:, : self._size] * self._signs


def _transformed(rows: np.ndarray) -> np.ndarray:
    """The Hadamard matrix is a Kronecker product of small ones, so it takes a few matrix products."""
    count, size = rows.shape
    done = min(size, _LARGEST_FACTOR)
    rows = rows.reshape(-1, done) @ _hadamard(done)
    while done < size:
        factor = min(size // done, _LARGEST_FACTOR)
        rows, done = _hadamard(factor) @ rows.reshape(-1, factor, done), done * factor
    return rows.reshape(count, size)


@lru_cache
def _hadamard(size: int) -> np.ndarray:
    matrix = np.ones((1, 1))
    while len(matrix) < size:
        matrix = np.block([[matrix, matrix], [matrix, -matrix]])
    return matrix / math.sqrt(size)
