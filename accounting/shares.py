"""Noise that clients add themselves: a share of a secure sum's, or all of it."""

import math
from dataclasses import dataclass

from accounting.events import Event
from accounting.noise.processes import Gaussian
from accounting.samplers import Sampler
from accounting.validation import InvalidValueError, check_count


@dataclass(frozen=True)
class Share(Gaussian):
    """One client's share of the Gaussian noise in a secure sum, priced as the sum.

    With h = clients − colluders − dropouts, a share's deviation is 1/√h of the planned one, so that the honest clients
    who stay add all of it between them. The price holds only if nothing but sums of at least `quorum` shares is seen.

    Attributes:
        clients: The fewest that are asked to join a sum.
        colluders: How many may tell the server their own noise.
        dropouts: How many may fail to send.

    >>> share = Share(clients=20, colluders=1, dropouts=3)
    >>> share.spread, share.quorum, share.left_by(colluders=19)
    (0.25, 17, 0.25)
    """

    clients: int
    colluders: int = 1
    dropouts: int = 0

    def __post_init__(self) -> None:
        for name in ("clients", "colluders", "dropouts"):
            check_count(name, getattr(self, name))
        if self.honest < 1:
            raise InvalidValueError(
                "colluders",
                f"({self.colluders}) and dropouts ({self.dropouts}) leave none of a round's {self.clients} client(s) "
                "to add the noise. Lower them, or raise clients or participation",
            )

    @property
    def honest(self) -> int:
        """The fewest clients whose shares stay secret."""
        return self.quorum - self.colluders

    @property
    def quorum(self) -> int:
        """The fewest shares from which a sum may be opened."""
        return self.clients - self.dropouts

    @property
    def spread(self) -> float:
        return 1 / math.sqrt(self.honest)

    def left_by(self, colluders: int) -> float:
        """The noise that so many colluders can't subtract, over the planned one. A victim's own share always stays."""
        return self.spread * math.sqrt(max(1, self.quorum - colluders))


@dataclass(frozen=True)
class LocalGaussian(Gaussian):
    """Noise on one client's whole vector, for local DP. Any two vectors differ by up to twice the clip norm."""

    def event(self, noise_multiplier: float, samples: int, sampler: Sampler, rate: float) -> Event:
        return super().event(noise_multiplier / 2, samples, sampler, rate)
