"""The game of a small class, the best case for an attacker who hears class vectors."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from pydantic import Field

from accounting.streams import Streams
from privfed.data.dataset import Dataset
from privfed.engine.recipe import Recipe
from privfed.errors import InputError
from privfed.experiment.cells import PlannedCell
from privfed.methods.base import Count, Settings
from privfed.methods.class_outputs import ClassDerivatives
from privfed.threats.attack import Findings, Match, NotApplicableError
from privfed.threats.class_outputs import class_outputs_of
from privfed.threats.games.victims import VictimsBatch
from privfed.threats.guesses import shaped
from privfed.threats.scoring.reconstructions import VICTIMS, Judge

_BATCH = 10  # FedL2G's own


class OneClassSettings(Settings):
    """How many `records` the victim has of the class, in each of the `trials`, and the `steps` of the search."""

    records: int = Field(1, ge=1, le=1024)
    trials: int = Field(VICTIMS, ge=1, le=1024)
    steps: Count = 100


@dataclass(frozen=True)
class OneClass(VictimsBatch):
    """A victim that has not trained holds a few records of one class, and the attacker is told the class and count.

    Where the method has a quiz, the victim also holds records of other classes, which are not scored: its `quiz`, and
    the `rest_of_batch`.
    """

    gives_labels: bool = True
    quiz: int = 0
    rest_of_batch: int = 0

    def play(self, match: Match, dataset: Dataset, part: None) -> Findings:
        ((kind, settings),) = match.attacks.items()
        assert isinstance(settings, OneClassSettings)
        try:
            outputs = class_outputs_of(match.cell.algorithm())
            game = replace(self, records=settings.records, trials=settings.trials)
            if isinstance(outputs, ClassDerivatives):
                if not outputs.warmup_rounds:
                    raise NotApplicableError("Without warm-up, a client has trained before its first message.")
                rest = max(0, min(outputs.batch_size, _BATCH) - settings.records)
                game = replace(game, quiz=outputs.quiz_size, rest_of_batch=rest)
            game.recipe(match.cell, dataset)
        except (NotApplicableError, InputError) as reason:
            return Findings(reasons={(kind.name, "server"): str(reason)})
        return VictimsBatch.play(game, match, dataset, part)

    def check(self, settings: OneClassSettings, dataset: Dataset) -> None:
        if settings.records > (most := np.bincount(dataset.strata[dataset.splits.private]).max()):
            raise InputError(f"records: no class has more than {most} private records. Ask for that many at most")

    def recipe(self, cell: PlannedCell, dataset: Dataset) -> Recipe:
        untrained = class_outputs_of(cell.algorithm()).untrained(self.records + self.rest_of_batch)
        return replace(cell, given={**cell.settings, **untrained}).recipe()

    def rows(self, dataset: Dataset, pool: np.ndarray) -> np.ndarray:
        """The trials take the classes that are large enough in turn."""
        order = Streams.from_seed(0).public("class victims").permutation(pool)
        y, unscored, rows = dataset.y[order], self.quiz + self.rest_of_batch, []
        classes = np.flatnonzero(np.bincount(y) >= min(self.records, np.bincount(y).max()))
        for trial in range(self.trials):
            turn, label = trial // len(classes), classes[trial % len(classes)]
            own, others = order[y == label], order[y != label] if (y != label).any() else order
            first = others.take(trial * unscored + np.arange(unscored), mode="wrap")
            rows.append(np.r_[first, own.take(turn * self.records + np.arange(self.records), mode="wrap")])
        return np.stack(rows)

    def run_name(self, trial: int, rows: list[int], clients: int) -> tuple[str | int, ...]:
        return "one class", trial, self.records

    def scored(self, name: str, guess: Any, match: Match, dataset: Dataset, rows: np.ndarray) -> Iterator[dict]:
        rows, judge = rows[:, -self.records :], Judge(dataset, match.show_records, self.gives_labels)
        x = shaped(name, "records", guess.x, *rows.shape, *dataset.input_shape)
        yield {"name": name, "family": "extraction", **judge.batches(x, rows)}
