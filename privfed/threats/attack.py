"""What an attack is, what it hears, and what a game does with it."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar

import numpy as np

from privfed.data.dataset import Dataset
from privfed.engine.channel import ObserverName
from privfed.engine.messages import Payload
from privfed.experiment.cells import PlannedCell
from privfed.methods.base import Settings
from privfed.threats.view import View
from reports.results import AttackResult, Risk


class NotApplicableError(Exception):
    """An attack raises this where it can't work. The report shows its text as the reason, and the run goes on."""


@dataclass(frozen=True)
class Heard:
    """Messages that were sent together, as an attack gets them: without their name, and with NaN and ∞ set to 0.

    Attributes:
        round: The round in which they were sent, from 0.
        federations: For each row of the payload, the run that it belongs to.
        senders: For each row, the client's number, or −1 for the server.
        payload: Of one of the types that the attack reads.
    """

    round: int
    federations: np.ndarray
    senders: np.ndarray
    payload: Any

    def rows(self) -> Iterator[tuple[int, int, Any]]:
        """Each message's federation and sender, and its payload with that one row."""
        for row, (federation, sender) in enumerate(zip(self.federations.tolist(), self.senders.tolist(), strict=True)):
            yield federation, sender, self.payload.rows(slice(row, row + 1))

    def where(self, keep: np.ndarray) -> "Heard":
        """The messages that a mask keeps."""
        rows = np.flatnonzero(keep)
        is_run = len(rows) and rows[-1] - rows[0] == len(rows) - 1
        index = slice(rows[0], rows[-1] + 1) if is_run else rows  # a slice copies nothing
        return Heard(self.round, self.federations[index], self.senders[index], self.payload.rows(index))


class Attack(ABC):
    """An attack: it hears messages of some types in a game, and then makes a guess, which the game scores.

    The game makes one instance for each observer and each of the method's messages that has such a type. So an
    instance hears one message, round after round, and never needs its name. The strongest instance is reported.

    Attributes:
        name: Its name in a study and in the results. By default it is the class's.
        game: `Membership`, `VictimsBatch` or `Eavesdropping`, which says what `view` holds and `finish` returns.
        reads: The types of payload that it hears. Attacks on the final model need none.
        observers: Whose messages it hears: "server", "participant" or "final-model".
        Settings: Its options. A study sets them in [attack_settings.NAME], and they arrive as `self.settings`.
        by_default: For a built-in attack, whether a study that names no attack runs it.
        companions: Further attacks that run whenever this one does, with its settings.

    >>> from privfed.engine.messages import ClassCounts
    >>> from privfed.threats import Eavesdropping, GuessedClasses
    >>> class ReadCounts(Attack):
    ...     game, reads = Eavesdropping(), (ClassCounts,)
    ...     def observe(self, heard):
    ...         self.last = heard
    ...     def finish(self):
    ...         return GuessedClasses(self.last.payload.counts, self.last.senders)
    >>> ReadCounts.name
    'ReadCounts'
    """

    name: ClassVar[str]
    game: ClassVar["Game"]
    reads: ClassVar[tuple[type[Payload], ...]] = ()
    observers: ClassVar[tuple[ObserverName, ...]] = ("server",)
    Settings: ClassVar[type[Settings]] = Settings
    by_default: ClassVar[bool] = True
    companions: ClassVar[tuple[type["Attack"], ...]] = ()

    def __init_subclass__(cls) -> None:
        cls.name = vars(cls).get("name", cls.__name__)

    def __init__(self, view: View, settings: Any) -> None:
        self.view, self.settings = view, settings
        self.start()

    def start(self) -> None:  # noqa: B027
        """Set up what `observe` adds to."""

    def observe(self, heard: Heard) -> None:  # noqa: B027
        """Take in messages as they are sent."""

    @abstractmethod
    def finish(self) -> Any:
        """The guess, once training has ended."""


@dataclass(frozen=True)
class Match:
    """A cell, and the attacks that are played on it in one game, each with its settings."""

    cell: PlannedCell
    attacks: dict[type[Attack], Settings]
    shadows: int
    show_records: bool


@dataclass
class Findings:
    """What came of one game.

    Attributes:
        results: One for each attack and observer that could be scored.
        scored: The attacks and observers that they come from.
        read: The name and the payload's type of each client message from which an attack made a guess.
        reasons: By attack and observer, why it made no guess from some message, or from any.
        risk: Whom the strongest membership attack finds.
    """

    results: list[AttackResult] = field(default_factory=list)
    scored: set[tuple[str, str]] = field(default_factory=set)
    read: set[tuple[str, str]] = field(default_factory=set)
    reasons: dict[tuple[str, str], str] = field(default_factory=dict)
    risk: Risk | None = None

    def add(self, kind: type[Attack], *results: AttackResult) -> None:
        self.results += results
        self.scored |= {(kind.name, result.observer) for result in results}


class Game(ABC):
    """An experiment whose truth the attacks are scored against. Equal games are played once, for all their attacks.

    Attributes:
        observers: Those who can take part in it.
        span: The part of a run that its attacks hear, in words.
    """

    observers: ClassVar[tuple[ObserverName, ...]] = ("server",)
    span: ClassVar[str] = "in any round"

    @property
    def least_shadows(self) -> int:
        """How many shadow federations an attack in this game needs."""
        return 0

    def check(self, settings: Any, dataset: Dataset) -> None:  # noqa: B027
        """Before any training, raise InputError if an attack with these settings can't be played on this data."""

    def parts(self, match: Match) -> list[tuple[Any, float]]:
        """The pieces that workers can play apart, each with its rough time in trainings."""
        return [(None, 2)]

    @abstractmethod
    def play(self, match: Match, dataset: Dataset, part: Any) -> Any:
        """Train, and let the attacks listen and guess."""

    def conclude(self, match: Match, dataset: Dataset, played: Sequence[Any], personal: bool) -> Findings:
        """The findings, from what each part gave. `personal` says whether each client has its own model."""
        return played[0]
