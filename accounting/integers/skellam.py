"""Skellam noise in shares, on a sum of rounded vectors modulo 2^bits (Agarwal, Kairouz and Liu, 2021)."""

import math
from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass

import numpy as np

from accounting.events import Event
from accounting.integers.rotation import padded_size
from accounting.integers.rounding import rounded_norm
from accounting.noise.stream import NoiseStream
from accounting.samplers import Sampler
from accounting.shares import Share
from accounting.validation import InvalidValueError, check_count

MOST_BITS = 32
# NumPy's Poisson sampler loses precision at huge means, so further bits only add room against wrapping.
_MOST_BITS_OF_SCALE = 20


@dataclass(frozen=True)
class Skellam(Share):
    """One client's share of the noise in a secure sum of whole numbers: the difference of two Poisson values.

    Each client rotates its clipped vector, scales it, rounds it, adds its share, and sends that modulo 2^bits. The
    noise multiplier is the deviation of `honest` shares over the clip norm. Rounding lengthens a vector, and the price
    is that of the rounded one, under zero-out neighbours and with no gain from sampling.

    The scale falls as the noise grows, so that the sum still fits. So each width has a least ε, which no noise beats.

    Attributes:
        bits: The width of each value that is sent.
        dimension: The number of values that a client sends, a power of two. The caller pads its vectors to that.
        most_clients: The most in one sum, if that is above `clients`. It leaves room against wrapping.

    >>> from accounting import Plan, compose
    >>> noise = Skellam(clients=20, colluders=0, bits=12, dimension=8192)
    >>> plan = Plan.repeated("sum", sample_rate=1, steps=10, noise_multiplier=4.722, noise=noise)
    >>> round(compose(plan.events).rdp, 2)
    3.3
    """

    _: KW_ONLY
    bits: int
    dimension: int
    most_clients: int = 0

    shares_samples = False

    def __post_init__(self) -> None:
        super().__post_init__()
        for name in ("bits", "dimension"):
            object.__setattr__(self, name, check_count(name, getattr(self, name), least=1))
        most = int(max(self.clients, check_count("most_clients", self.most_clients)))
        object.__setattr__(self, "most_clients", most)
        if self.dimension != padded_size(self.dimension):
            raise InvalidValueError("dimension", f"must be a power of two, such as {padded_size(self.dimension)}")
        least = ((16 * most).bit_length() + 1) // 2
        if not least <= self.bits <= MOST_BITS or least > _MOST_BITS_OF_SCALE:
            raise InvalidValueError(
                "bits", f"must be from {least} to {MOST_BITS} for a sum of {most:,} clients, not {self.bits}"
            )

    @property
    def message_bytes(self) -> int:
        """The size of what one client sends for one sum."""
        return -(-self.dimension * self.bits // 8)

    def steps(self, noise_multiplier: float) -> float:
        """The clip norm in whole steps: the largest scale at which four deviations of the sum fit the width."""
        room = math.sqrt(4 ** min(self.bits, _MOST_BITS_OF_SCALE) - 16 * self.most_clients)
        noise = noise_multiplier * math.sqrt(self.most_clients / self.honest)
        return room / 8 / math.hypot(self.most_clients / math.sqrt(self.dimension), noise)

    def reach(self, noise_multiplier: float) -> float:
        steps = self.steps(noise_multiplier)
        return rounded_norm(steps, self.dimension) / steps

    def draw(self, out: np.ndarray, streams: Sequence[NoiseStream], scales: np.ndarray) -> None:
        """Whole numbers, for `scales` in whole steps."""
        for row, stream, scale in zip(out, streams, scales, strict=True):
            mean = scale**2 / self.honest / 2
            generator = np.random.Generator(np.random.PCG64DXSM(stream.uniform(6).view(np.uint32)))
            row[:] = generator.poisson(mean, len(row)) - generator.poisson(mean, len(row))

    def event(self, noise_multiplier: float, samples: int, sampler: Sampler, rate: float) -> Event:
        reach = self.reach(noise_multiplier)
        l2 = reach * self.steps(noise_multiplier)
        # No whole number is larger than its square.
        l1 = min(math.sqrt(self.dimension) * l2, l2**2)
        return sampler.event(Event(1, noise_multiplier / reach, samples, skellam=(l2, l1)), rate)
