"""How far a run has come after each round, for whoever scores its models on the way."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import NamedTuple

from privfed.engine.channel import Channel
from privfed.engine.trained import Models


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
        models: Gives the models of that moment. It holds only while the watcher is being called.
        is_inferred: The method tracks nothing, so `models` gives what its server sent out in the next round.
    """

    rounds: int
    planned_rounds: int
    bytes_sent: int
    planned_work: Work
    models: Callable[[], Models] | None
    is_inferred: bool = False


Watcher = Callable[[Milestone], None]


class Progress:
    """A run's count of its rounds and its work. It tells a watcher of each round's end, and without one only counts."""

    def __init__(self, channel: Channel | None = None, watcher: Watcher | None = None, planned_rounds: int = 0) -> None:
        self.rounds = 0
        self.current: Callable[[], Models] | None = None
        self._channel, self._watcher, self._planned_rounds = channel, watcher, planned_rounds
        self._batches = self._rows = 0
        self._before_rounds = Work(0, 0)
        self._awaiting_models: Milestone | None = None

    def note_batch(self, rows: int) -> None:
        self._batches += 1
        self._rows += rows

    def begin_rounds(self, count: int) -> None:
        self._planned_rounds = max(self._planned_rounds, self.rounds + count)
        if not self.rounds:
            self._before_rounds = Work(self._batches, self._rows)

    def end_round(self) -> None:
        self.rounds += 1
        if self._watcher is None or self._channel is None:
            return
        scale, so_far = self._planned_rounds / self.rounds, (self._batches, self._rows)
        work = Work(*(once + scale * (done - once) for once, done in zip(self._before_rounds, so_far, strict=True)))
        milestone = Milestone(self.rounds, self._planned_rounds, int(self._channel.bytes_sent[0]), work, self.current)
        self._awaiting_models = milestone if self.current is None else None
        if self.current is not None:
            self._watcher(milestone)

    def note_broadcast(self, models: Models) -> None:
        """The first model that a server sends in a round is taken for the outcome of the round before."""
        milestone, self._awaiting_models = self._awaiting_models, None
        if milestone is not None and self._watcher is not None:
            self._watcher(replace(milestone, models=lambda: models, is_inferred=True))
