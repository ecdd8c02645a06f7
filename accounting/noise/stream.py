"""Noise from a party's own stream: AES in counter mode, made Gaussian by the Box-Muller transform.

torch's CPU generator keeps 32 bits of its seed, so among thousands of parties two would share their noise, and
NumPy's normal sampler is four times slower. Floating-point noise is still not fit for cryptographic claims.

Noise with a largest value would make some outputs impossible on a neighbour, which costs δ. Both kinds of noise come
from exponential values, whose tail is again exponential. So a value far out is drawn anew, and the tail has no end.
"""

import math
from collections.abc import Sequence

import numpy as np
from cryptography.hazmat.primitives.ciphers import Cipher, CipherContext, algorithms, modes

from accounting.streams import Streams

_BLOCK_BYTES = 16
_VALUES_IN_CACHE = 2**16
RARE_WORDS = 2**10
_RARE_UNIFORM = 2.0**-20
_SPARE_BLOCKS = 2**127  # counters that the stream itself never reaches


class NoiseStream:
    """A party's secret bits. `position` counts the cipher blocks that have been used."""

    def __init__(self, streams: Streams) -> None:
        self.key = streams.secret_bytes("noise")
        self.seek(0)

    def seek(self, position: int) -> None:
        self.position = position
        self._cipher: CipherContext | None = None

    def skip(self, blocks: int) -> int:
        """Hand the next blocks to someone who computes them from `key`, and return the first one's position."""
        self.position += blocks
        self._cipher = None
        return self.position - blocks

    def read(self, zeros: bytes, out: memoryview) -> None:
        (self._cipher or self._opened()).update_into(zeros, out)
        self.position += len(zeros) // _BLOCK_BYTES

    def uniform(self, count: int) -> np.ndarray:
        """Float64 values strictly between 0 and 1."""
        blocks = -(-count // 2)
        data = (self._cipher or self._opened()).update(bytes(blocks * _BLOCK_BYTES))
        self.position += blocks
        return _uniform(data)[:count]

    def spare_exponential(self, word: int) -> float:
        """An exponential value with no upper limit, which belongs to one 32-bit word of the stream and to no other.

        It leaves the position alone, so no other value depends on whether it was asked for.
        """
        cipher, total = self._cipher_at(_SPARE_BLOCKS + (word << 32)), 0.0
        while (value := _uniform(cipher.update(bytes(8)))[0]) < _RARE_UNIFORM:
            total -= math.log(_RARE_UNIFORM)
        return total - math.log(value)

    def _opened(self) -> CipherContext:
        self._cipher = self._cipher_at(self.position)
        return self._cipher

    def _cipher_at(self, block: int) -> CipherContext:
        return Cipher(algorithms.AES(self.key), modes.CTR(block.to_bytes(_BLOCK_BYTES, "big"))).encryptor()


def _uniform(data: bytes) -> np.ndarray:
    return ((np.frombuffer(data, "<u8") >> np.uint64(12)) + 0.5) * 2.0**-52


def fill_with_laplace_noise(out: np.ndarray, streams: Sequence[NoiseStream], scales: np.ndarray) -> None:
    """Overwrite each row of `out` with Laplace noise from its own stream: the difference of two exponential values."""
    for row, stream, scale in zip(out, streams, scales, strict=True):
        first_word = 4 * stream.position
        uniform = stream.uniform(2 * len(row))
        exponential = -np.log(uniform)
        for place in np.flatnonzero(uniform < _RARE_UNIFORM).tolist():
            exponential[place] = stream.spare_exponential(first_word + 2 * place) - math.log(_RARE_UNIFORM)
        row[:] = scale * (exponential[len(row) :] - exponential[: len(row)])


def fill_with_noise(out: np.ndarray, streams: Sequence[NoiseStream], deviations: np.ndarray) -> None:
    """Overwrite each row of `out` with Gaussian noise from its own stream alone."""
    size = out.shape[1]
    pairs = 2 * -(-size // 4)
    step = min(len(out), max(1, _VALUES_IN_CACHE // max(1, size)))
    # The cipher wants a spare block at the end of its buffer.
    zeros, buffer = bytes(8 * pairs), bytearray(8 * pairs * step + _BLOCK_BYTES)
    slots = [memoryview(buffer)[8 * pairs * row :] for row in range(step)]
    bits = np.frombuffer(buffer, "<i4", 2 * pairs * step).reshape(step, 2, pairs)
    work, scales = np.empty((3, step, pairs), np.float32), deviations[:, None].astype(out.dtype)
    for first in range(0, len(out), max(1, step)):
        rows = slice(first, first + step)
        for stream, slot in zip(streams[rows], slots, strict=False):
            stream.read(zeros, slot)
        count = min(step, len(out) - first)
        radius, angle, wave = work[:, :count]
        np.copyto(radius, bits[:count, 0], casting="unsafe")
        np.abs(radius, out=radius)
        rare = _rare_places(radius)
        radius += 0.25
        radius *= 2.0**-31
        np.log(radius, out=radius)
        for row, place in rare:
            stream = streams[first + row]
            spare = stream.spare_exponential(4 * stream.position - 2 * pairs + place)
            radius[row, place] = _refined_log(radius[row, place], spare)
        radius *= -2
        np.sqrt(radius, out=radius)
        radius = radius * scales[rows]
        np.copyto(angle, bits[:count, 1], casting="unsafe")
        angle *= np.float32(np.pi * 2.0**-31)
        for turn, half in ((np.cos, out[rows, :pairs]), (np.sin, out[rows, pairs:])):
            width = half.shape[1]
            np.multiply(radius[:, :width], turn(angle, out=wave)[:, :width], out=half)


def _rare_places(sizes: np.ndarray) -> list[tuple[int, int]]:
    """Where a word's size is too coarse for u = size/2³¹, from which the radius is √(−2 ln u).

    Near u = 0 it would end the tail. Near u = 1 float32 would round the radius to 0, and leave two values bare.
    """
    if not sizes.size or (sizes.min() >= RARE_WORDS and sizes.max() <= 2**31 - RARE_WORDS):
        return []
    places = np.flatnonzero((sizes < RARE_WORDS) | (sizes > 2**31 - RARE_WORDS))
    return [divmod(place, sizes.shape[1]) for place in places.tolist()]


def rare_share() -> float:
    """The share of words that are rare at one end."""
    return (RARE_WORDS - 0.5) * 2.0**-31


def _refined_log(log: float, exponential: float) -> float:
    """ln u for a fresh u among the rare values at the same end as this one."""
    return math.log(rare_share()) - exponential if log < -1 else math.log1p(-rare_share() * math.exp(-exponential))
