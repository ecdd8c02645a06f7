"""Noise from a party's own stream: AES in counter mode, made Gaussian by the Box-Muller transform.

torch's CPU generator keeps 32 bits of its seed, so among thousands of parties two would share their noise, and
NumPy's normal sampler is four times slower. Floating-point noise is still not fit for cryptographic claims.
"""

from collections.abc import Sequence

import numpy as np
from cryptography.hazmat.primitives.ciphers import Cipher, CipherContext, algorithms, modes

from accounting.streams import Streams

_BLOCK_BYTES = 16
_VALUES_IN_CACHE = 2**15


class NoiseStream:
    """`position` counts the cipher blocks that have been used."""

    def __init__(self, streams: Streams) -> None:
        self._key = streams.secret_bytes("noise")
        self.seek(0)

    def seek(self, position: int) -> None:
        self.position = position
        counter = modes.CTR(position.to_bytes(_BLOCK_BYTES, "big"))
        self._cipher: CipherContext = Cipher(algorithms.AES(self._key), counter).encryptor()

    def read(self, zeros: bytes, out: memoryview) -> None:
        self.position += len(zeros) // _BLOCK_BYTES
        self._cipher.update_into(zeros, out)

    def uniform(self, count: int) -> np.ndarray:
        """Float64 values strictly between 0 and 1."""
        blocks = -(-count // 2)
        self.position += blocks
        words = np.frombuffer(self._cipher.update(bytes(blocks * _BLOCK_BYTES)), "<u8", count)
        return ((words >> np.uint64(12)) + 0.5) * 2.0**-52


def fill_with_laplace_noise(out: np.ndarray, streams: Sequence[NoiseStream], scales: np.ndarray) -> None:
    for row, stream, scale in zip(out, streams, scales, strict=True):
        first, second = stream.uniform(2 * len(row)).reshape(2, -1)
        row[:] = scale * np.log(first / second)


def fill_with_noise(out: np.ndarray, streams: Sequence[NoiseStream], deviations: np.ndarray) -> None:
    """Overwrite each row of `out` with Gaussian noise from its own stream alone. It reaches 6.7 deviations."""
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
        radius += 0.25
        radius *= 2.0**-31
        np.log(radius, out=radius)
        radius *= -2
        np.sqrt(radius, out=radius)
        radius = radius * scales[rows]
        np.copyto(angle, bits[:count, 1], casting="unsafe")
        angle *= np.float32(np.pi * 2.0**-31)
        for turn, half in ((np.cos, out[rows, :pairs]), (np.sin, out[rows, pairs:])):
            width = half.shape[1]
            np.multiply(radius[:, :width], turn(angle, out=wave)[:, :width], out=half)
