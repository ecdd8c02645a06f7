"""What a method does in its rounds, stated once. Its plans and its loop both follow from that."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

GRADIENT = "gradient"


@dataclass(frozen=True)
class RecordSums:
    """Sums over a client's records. At record level each is a release, on a sample of its own.

    Args:
        name: As in `Cohort.noisy_sum`.
        sample_rates: The chance that a record is in a sample: one rate, or one for each client.
        times: How many there are: one number, or one for each client.
        share: Its rough share of ε². Without shares, all releases get the same noise multiplier.
        noise_multiplier: Sets the releases' proportions directly, in place of `share`.
        claimed: Noise for a sensitivity that nothing enforces, for a `published` variant.
    """

    name: str
    sample_rates: float | tuple[float, ...] = 1.0
    times: int | tuple[int, ...] = 1
    share: float | None = None
    noise_multiplier: float = 1.0
    claimed: bool = False


@dataclass(frozen=True)
class ClientSums:
    """Means over the clients. At client level each is a release, and those of a round share one sample of clients.

    Args:
        name: As in `Cohort.aggregate`.
        times: How many there are.
        share: Its rough share of ε². Without shares, all releases get the same noise multiplier.
        size: The number of values in one client's vector. A sum of integers needs it.
    """

    name: str
    times: int = 1
    share: float | None = None
    size: int | None = None


@dataclass(frozen=True)
class LocalSGD:
    """A round of SGD on Poisson batches, for `Cohort.train`. At record level each step is the release "gradient".

    Args:
        steps: How many a client takes.
        learning_rate: Their size.
        sample_rates: The chance that a record is in a batch: one rate, or one for each client.
        clip: The greatest length of one record's gradient, at record level only.
        share: Its rough share of ε², where a schedule has other releases too.
        epochs: Passes over a client's records, in place of `steps` unless it is 0. At record level a pass is 1/rate
            steps. Elsewhere it is a shuffle, cut into batches of rate × the nominal size.
        momentum: As in `torch.optim.SGD`. It starts from zero in each round.
        weight_decay: As in `torch.optim.SGD`.
        cosine_rounds: Unless it is 0, the learning rate falls to zero over this many rounds, along half a cosine.
    """

    steps: int
    learning_rate: float
    sample_rates: tuple[float, ...] | float
    clip: float
    share: float | None = None
    epochs: int = 0
    momentum: float = 0.0
    weight_decay: float = 0.0
    cosine_rounds: int = 0

    @property
    def sums(self) -> RecordSums:
        """Its steps, as the sums that they are."""
        counts = [self.steps]
        if self.epochs:
            counts = np.round(self.epochs / np.atleast_1d(self.sample_rates)).astype(int).tolist()
        return RecordSums(
            GRADIENT, self.sample_rates, counts[0] if len(set(counts)) == 1 else tuple(counts), self.share
        )

    @property
    def is_plain(self) -> bool:
        """Whether all clients take `steps` steps, each along its gradient alone."""
        return not (self.epochs or self.momentum or self.weight_decay)

    def rate_in(self, round_number: int) -> float:
        """The learning rate of a round, counted from 0."""
        if not self.cosine_rounds:
            return self.learning_rate
        return self.learning_rate * (1 + math.cos(math.pi * min(1, round_number / self.cosine_rounds))) / 2

    def reach(self, steps: np.ndarray) -> np.ndarray:
        """How many steps without momentum go as far as this many with it, under a constant gradient."""
        kept = self.momentum
        return (steps - kept * (1 - kept**steps) / (1 - kept)) / (1 - kept)


Work = LocalSGD | RecordSums | ClientSums


@dataclass(frozen=True)
class Schedule:
    """A method's rounds, and the sums in them. Each privacy level plans those that it adds noise to.

    Args:
        rounds: Their number, which `Federation.rounds` then yields.
        each_round: What happens in every round: `LocalSGD`, `RecordSums` and `ClientSums`.
        participation: The share of the clients that take part in a round.
        besides: What else happens, counted for the whole run. Every client takes part in these.

    >>> fedavg = Schedule(40, (LocalSGD(2, 0.1, 0.25, clip=1.0), ClientSums("update")), participation=0.5)
    >>> fedavg.turns(clients=10)
    20
    """

    rounds: int
    each_round: tuple[Work, ...] = ()
    participation: float = 1.0
    besides: tuple[Work, ...] = ()

    def turns(self, clients: int) -> int:
        """The most rounds that any one of so many clients takes part in, when they take even turns."""
        return math.ceil(self.rounds * cohort_size(clients, self.participation) / clients)


def cohort_size(clients: int, participation: float) -> int:
    return max(1, round(participation * clients))


def even_turns(clients: int, participation: float, generator: np.random.Generator) -> Iterator[np.ndarray]:
    """Each round, random clients among those who took part least.

    The server sees who takes part, so sampling earns no amplification. Even turns keep the worst client's ε low.
    """
    taken = np.zeros(clients, dtype=np.int64)
    while True:
        chosen = np.sort(np.lexsort((generator.random(clients), taken))[: cohort_size(clients, participation)])
        taken[chosen] += 1
        yield chosen
