"""How far a run has come after each round, for whoever scores its models on the way."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import NamedTuple

from privfed.engine.channel import Channel
from privfed.engine.trained import Models
from privfed.models.networks.network import Network


class Work(NamedTuple):
    """A measure of time that needs no clock: the batches that were read, and the rows in them."""

    batches: float
    rows: float


@dataclass(frozen=True)
class Milestone:
    """The end of a round, in a stack of one federation.

    Attributes:
        rounds: How many have ended.
        planned_rounds: How many the run will have, as far as is known.
        bytes_sent: By all parties until then.
        planned_work: That of the whole run, if the other rounds are like those so far.
        models: Gives the models of that moment, [models, size], with their networks.
            It holds only while the watcher is being called.
        is_inferred: The method tracks nothing, so `models` gives what its server sent out in the next round.
    """

    rounds: int
    planned_rounds: int
    bytes_sent: int
    planned_work: Work
    models: Callable[[], Models]
    is_inferred: bool


Watcher = Callable[[Milestone], None]


@dataclass(frozen=True)
class Watch:
    """A watcher, with the channel and the network of the run that it watches, and the rounds of its schedule."""

    watcher: Watcher
    channel: Channel
    network: Network
    rounds: int


class Progress:
    """A run's count of its rounds and its work. It tells a watcher of each round's end, and without one only counts."""

    def __init__(self, watch: Watch | None = None) -> None:
        self.rounds = 0
        self.current: Callable[[], Models] | None = None
        self._watch, self._planned_rounds = watch, watch.rounds if watch else 0
        self._batches = self._rows = 0
        self._before_rounds = Work(0, 0)
        self._awaiting_models: tuple[int, Work] | None = None

    def note_batch(self, rows: int) -> None:
        self._batches += 1
        self._rows += rows

    def begin_rounds(self, count: int) -> None:
        self._planned_rounds = max(self._planned_rounds, self.rounds + count)
        if not self.rounds:
            self._before_rounds = Work(self._batches, self._rows)

    def end_round(self) -> None:
        self.rounds += 1
        if self._watch is None:
            return
        scale, so_far = self._planned_rounds / self.rounds, (self._batches, self._rows)
        work = Work(*(once + scale * (done - once) for once, done in zip(self._before_rounds, so_far, strict=True)))
        self._awaiting_models = int(self._watch.channel.bytes_sent[0]), work
        if self.current is not None:
            self._tell(self.current, is_inferred=False)

    def note_broadcast(self, models: Models) -> None:
        """If nothing is tracked, the first model that a server sends in a round is the outcome of the round before."""
        self._tell(lambda: models, is_inferred=True)

    def _tell(self, current: Callable[[], Models], is_inferred: bool) -> None:
        watch, counts, self._awaiting_models = self._watch, self._awaiting_models, None
        if watch is None or counts is None:
            return

        def models() -> Models:
            found = current()
            networks = found.networks or (watch.network,)
            weights = found.weights.detach().reshape(-1, max(network.size for network in networks))
            return replace(found, weights=weights, networks=networks)

        watch.watcher(Milestone(self.rounds, self._planned_rounds, *counts, models, is_inferred))
