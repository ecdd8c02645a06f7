"""All the attacks on one cell: the work that they need, and what they found and left out."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from privfed.data.dataset import Dataset
from privfed.experiment.cells import PlannedCell
from privfed.threats.attack import Attack, Findings, Game, Match
from privfed.threats.registry import chosen_attacks
from reports.results import Cell, SkippedAttack


@dataclass(frozen=True)
class Played:
    """What one part of a game gave. `game` is that game's place among the cell's."""

    game: int
    value: Any


@dataclass(frozen=True)
class Campaign:
    """All the attacks on one cell. It holds their names and no class, so it can be sent to a worker.

    Args:
        cell: Its `attacks` are those that are played.
        shadows: The number of shadow federations.
        show_records: Whether results may hold private records and their reconstructions.
        settings: The study's [attack_settings].
    """

    cell: PlannedCell
    shadows: int = 0
    show_records: bool = False
    settings: dict[str, Any] | None = None

    def works(self) -> list[tuple[Callable[[Dataset], Played], float]]:
        """What workers can do apart, each with its rough time in trainings."""
        return [
            (partial(self._play, place, part), weight)
            for place, (game, match) in enumerate(self._matches().items())
            for part, weight in game.parts(match)
        ]

    def record(self, cell: Cell, dataset: Dataset, played: Sequence[Played], sent: Sequence[tuple[str, str]]) -> None:
        """Put into `cell` the results, the attacks that gave none, and which of the `sent` messages went unread."""
        read: set[tuple[str, str]] = set()
        for place, (game, match) in enumerate(self._matches().items()):
            parts = [part.value for part in played if part.game == place]
            findings = game.conclude(match, dataset, parts, cell.personal_models)
            cell.attacks += findings.results
            cell.risk, read = cell.risk or findings.risk, read | findings.read
            cell.skipped_attacks += [skipped for kind in match.attacks for skipped in _skipped(kind, findings)]
        partly_read = {name for name, _ in read}
        unread = (
            f"{name} (as {kind})" if name in partly_read else name for name, kind in sent if (name, kind) not in read
        )
        cell.unread_messages = list(dict.fromkeys(unread))

    def _matches(self) -> dict[Game, Match]:
        matches: dict[Game, Match] = {}
        chosen = chosen_attacks(self.cell.attacks, self.settings, self.shadows) if self.cell.attacks else {}
        for kind, settings in chosen.items():
            match = matches.setdefault(kind.game, Match(self.cell, {}, self.shadows, self.show_records))
            match.attacks[kind] = settings
        return matches

    def _play(self, place: int, part: Any, dataset: Dataset) -> Played:
        game, match = list(self._matches().items())[place]
        return Played(place, game.play(replace(match, cell=match.cell.checked_for_stacks(dataset)), dataset, part))


def _skipped(kind: type[Attack], findings: Findings) -> Iterator[SkippedAttack]:
    """Why it gave no result, or none for one of its observers. A participant who hears nothing needs no excuse."""
    types = " or ".join(read.__name__ for read in kind.reads).replace(
        "Descent", "Descent (an update of the whole model)"
    )
    missing = [observer for observer in kind.observers if (kind.name, observer) not in findings.scored]
    reasons = {observer: findings.reasons.get((kind.name, observer)) for observer in missing}
    if len(missing) == len(kind.observers):
        silence = f"No message of type {types} reached the {' or '.join(missing)} {kind.game.span}."
        yield SkippedAttack(name=kind.name, reason=next(filter(None, reasons.values()), silence))
        return
    for observer, reason in reasons.items():
        if reason or observer == "server":
            silence = f"No message of type {types} reached it {kind.game.span}."
            yield SkippedAttack(name=kind.name, reason=f"Not run by the {observer}. {reason or silence}")
