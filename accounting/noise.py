"""Standard normal noise from a party's own stream.

torch's CPU generator keeps 32 bits of its seed, so among thousands of parties two would share their noise, and
NumPy's normal sampler is several times slower than this Box-Muller transform of NumPy's bits.
"""

from collections.abc import Sequence

import numpy as np

from accounting.streams import Streams

_ANGLE_STEP = np.float32(2 * np.pi / 2**32)


class NoiseStream:
    def __init__(self, streams: Streams) -> None:
        self._bits = streams.secret_bits("noise")
        self.position = 0

    def words(self, count: int) -> np.ndarray:
        self.position += count
        return self._bits.random_raw(count)

    def skip(self, count: int) -> None:
        self.position += count
        self._bits.advance(count)


def standard_normal(streams: Sequence[NoiseStream], size: int) -> np.ndarray:
    """float32 noise, [streams, size]. Each row depends on its own stream alone, and reaches 6.6 deviations."""
    pairs = (size + 1) // 2
    bits = np.stack([stream.words(pairs) for stream in streams]).view(np.int32).reshape(len(streams), 2, pairs)
    radius = (bits[:, 0] & 0x7FFFFFFF).astype(np.float32)
    radius += 0.5
    radius *= 2.0**-31
    np.log(radius, out=radius)
    radius *= -2
    np.sqrt(radius, out=radius)
    angle = bits[:, 1].astype(np.float32)
    angle *= _ANGLE_STEP
    noise = np.empty(bits.shape, np.float32)
    np.cos(angle, out=noise[:, 0])
    np.sin(angle, out=noise[:, 1])
    noise *= radius[:, None]
    return noise.reshape(len(streams), 2 * pairs)[:, :size]
