"""The data of a stack's federations, and the changes that an audit or attack makes to their run."""

from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np
from torch import Tensor

from accounting.mechanisms.tape import Tape
from accounting.streams import Streams


@dataclass(frozen=True)
class Records:
    """Inputs `x` and targets `y`, one row for each record. `public` are the rows that need no protection."""

    x: Tensor
    y: Tensor
    public: np.ndarray = field(default_factory=lambda: np.empty(0, np.int64))


@dataclass(frozen=True)
class Holding:
    """One federation of a stack: the rows that it trains on, the client of each, and its own secret streams.

    `tapes`, one for each plan, record or replay its mechanisms. With `mechanism_streams`, the mechanisms'
    noise and sampling come from those, and all other coins still from `streams`.
    """

    rows: np.ndarray
    owners: np.ndarray
    streams: Streams
    tapes: tuple[Tape, ...] = ()
    mechanism_streams: Streams | None = None


@dataclass(frozen=True)
class Intervention:
    """Changes to a run that show an attacker's best case. Such a run is not private.

    The listed records and clients are in every sample, and the run is cut to `rounds` rounds of `local_steps` steps.
    `absent` clients are never sampled at client level. `global_seed` replaces the secret seed of torch's generator.
    `on_read` is told the name of each way to raw records as it is taken.
    """

    records: tuple[int, ...] = ()
    clients: tuple[int, ...] = ()
    rounds: int | None = None
    local_steps: int | None = None
    absent: tuple[int, ...] = ()
    global_seed: int | None = None
    on_read: Callable[[str], None] | None = None
