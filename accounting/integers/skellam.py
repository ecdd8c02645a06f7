"""Skellam noise in shares, on a sum of rounded vectors modulo 2^bits (Agarwal, Kairouz and Liu, 2021)."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from accounting.events import Event
from accounting.integers.rotation import padded_size
from accounting.integers.rounding import rounded_norm
from accounting.noise.processes import NoiseProcess
from accounting.noise.stream import NoiseStream
from accounting.samplers import Sampler
from accounting.validation import InvalidValueError, check_count

MOST_BITS = 32
# NumPy's Poisson sampler loses precision at huge means, so further bits only add room against wrapping.
_MOST_BITS_OF_SCALE = 20


@dataclass(frozen=True)
class Skellam(NoiseProcess):
    """The noise of a secure sum of whole numbers, to which each client adds a difference of two Poisson values.

    Each client rotates its clipped vector, scales it, rounds it, adds its share, and sends that modulo 2^bits. The
    noise multiplier is the deviation of `honest` shares over the clip norm. Rounding lengthens a vector, and the price
    is that of the rounded one, under zero-out neighbours and with no gain from sampling.

    The scale falls as the noise grows, so that the sum still fits. So each width has a least ε, which no noise beats.

    Attributes:
        bits: The width of each value that is sent.
        size: The number of values in a release.
        clients: The most clients in one sum. The noise that is drawn is that of as many shares.
        honest: The fewest of them who add their share and keep it secret.

    >>> from accounting import Plan, compose
    >>> noise = Skellam(bits=12, size=8192, clients=20, honest=20)
    >>> plan = Plan.repeated("sum", sample_rate=1, steps=10, noise_multiplier=4.722, noise=noise)
    >>> round(compose(plan.events).rdp, 2)
    3.3
    """

    bits: int
    size: int
    clients: int
    honest: int

    shares_samples = False

    def __post_init__(self) -> None:
        for name in ("bits", "size", "clients", "honest"):
            object.__setattr__(self, name, check_count(name, getattr(self, name), least=1))
        if self.honest > self.clients:
            raise InvalidValueError("honest", f"must be at most the {self.clients} clients of a sum, not {self.honest}")
        least = ((16 * self.clients).bit_length() + 1) // 2
        if not least <= self.bits <= MOST_BITS or least > _MOST_BITS_OF_SCALE:
            raise InvalidValueError(
                "bits", f"must be from {least} to {MOST_BITS} for a sum of {self.clients:,} clients, not {self.bits}"
            )

    @property
    def dimension(self) -> int:
        """The number of values that a client sends, with the padding."""
        return padded_size(self.size)

    @property
    def message_bytes(self) -> int:
        """The size of what one client sends for one sum."""
        return -(-self.dimension * self.bits // 8)

    def steps(self, noise_multiplier: float) -> float:
        """The clip norm in whole steps: the largest scale at which four deviations of the sum fit the width."""
        room = math.sqrt(4 ** min(self.bits, _MOST_BITS_OF_SCALE) - 16 * self.clients)
        noise = noise_multiplier * math.sqrt(self.clients / self.honest)
        return room / 8 / math.hypot(self.clients / math.sqrt(self.dimension), noise)

    def reach(self, noise_multiplier: float) -> float:
        steps = self.steps(noise_multiplier)
        return rounded_norm(steps, self.dimension) / steps

    def draw(self, out: np.ndarray, streams: Sequence[NoiseStream], scales: np.ndarray) -> None:
        """The sum of all the clients' shares, which is again a Skellam value. `scales` are in whole steps."""
        for row, stream, scale in zip(out, streams, scales, strict=True):
            mean = scale**2 * self.clients / self.honest / 2
            generator = np.random.Generator(np.random.PCG64DXSM(stream.uniform(6).view(np.uint32)))
            row[:] = generator.poisson(mean, len(row)) - generator.poisson(mean, len(row))

    def event(self, noise_multiplier: float, samples: int, sampler: Sampler, rate: float) -> Event:
        reach = self.reach(noise_multiplier)
        l2 = reach * self.steps(noise_multiplier)
        # No whole number is larger than its square.
        l1 = min(math.sqrt(self.dimension) * l2, l2**2)
        return sampler.event(Event(1, noise_multiplier / reach, samples, skellam=(l2, l1)), rate)

    def to_normal(self, values: np.ndarray) -> np.ndarray:
        """For noise whose rotation has been undone. Each value is then a sum of many, and so nearly normal."""
        return values * math.sqrt(self.honest / self.clients)
