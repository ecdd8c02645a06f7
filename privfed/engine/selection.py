"""Which clients take part, when that is public."""

import math
from collections.abc import Iterator

import numpy as np


def cohort_size(clients: int, participation: float) -> int:
    return max(1, round(participation * clients))


def most_rounds_taken(rounds: int, clients: int, participation: float) -> int:
    """The most rounds that `schedule` gives any one client, which is what its plan must pay for."""
    return math.ceil(rounds * cohort_size(clients, participation) / clients)


def schedule(clients: int, participation: float, generator: np.random.Generator) -> Iterator[np.ndarray]:
    """Each round, random clients among those who took part least.

    The server sees who takes part, so sampling earns no amplification. Even turns keep the worst client's ε low.
    """
    taken = np.zeros(clients, dtype=np.int64)
    while True:
        chosen = np.sort(np.lexsort((generator.random(clients), taken))[: cohort_size(clients, participation)])
        taken[chosen] += 1
        yield chosen
