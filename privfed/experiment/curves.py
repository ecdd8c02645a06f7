"""A cell's utility and bytes by round, within a share of the work that its training takes."""

import math
import sys
import time
from functools import cache

from privfed.data.dataset import Dataset
from privfed.engine.progress import Milestone, Work
from privfed.engine.simulation import Outcome
from privfed.experiment.cells import PlannedCell
from privfed.experiment.glances import Figures, Glance, Glances
from reports.metrics import METRICS
from reports.results import CurvePoint

# Of the training's batches and of its rows. A row takes about three times as long to train on as to score.
_SHARE = Work(batches=0.09, rows=0.21)
_WANTED_POINTS, _MOST_POINTS = 10, 50
_INFERRED = "It does not call federation.track, so its curve is that of the weights that its server sent out."
_UNTRACKED = "It does not call federation.track, so its curve has only the last round."
_TOO_SHORT = "It trains so little that scoring it on the way would add over a tenth to its time. Set score_every."
_OTHER_MODELS = "What it tracks is not the kind of models that it returns, so its curve has only the last round."


class Tracker:
    """The watcher of one run, which scores its models after the rounds that it can afford.

    It counts work and reads no clock, so the same run always gives the same curve. Nothing that goes wrong in it
    reaches the run. `seconds` is the time that it took.
    """

    def __init__(self, cell: PlannedCell, dataset: Dataset) -> None:
        self.seconds = 0.0
        self._cell, self._dataset = cell, dataset
        self._ways: Glances | None = None
        self._glance: Glance | None = None
        self._shape: tuple[int, ...] | None = None
        self._scored: list[tuple[int, int, Figures]] = []
        self._is_inferred, self._fault = False, ""

    def __call__(self, milestone: Milestone) -> None:
        started, self._is_inferred = time.perf_counter(), milestone.is_inferred
        try:
            if not self._fault and self._may_score(milestone):
                self._consider(milestone)
        except Exception as error:  # its message could quote a record
            self._fault = f"Scoring what it tracks raised {type(error).__name__}, so its curve has only the last round."
        self.seconds += time.perf_counter() - started

    def curve(self, outcome: Outcome, final: Figures) -> tuple[list[CurvePoint], str | None]:
        """The points up to the `final` figures, and what a reader should know of them."""
        rows = len(self._dataset.splits.test)
        last = CurvePoint(round=outcome.rounds, bytes_sent=outcome.bytes_sent, test_rows=rows, **final._asdict())
        scored, glance = [own for own in self._scored if own[0] < outcome.rounds], self._glance
        if outcome.rounds <= 1:
            return [last], None
        if reason := self._why_none(outcome):
            return [last], reason
        if glance is None or not scored:
            return [last], _TOO_SHORT
        sampled = glance.at(outcome.weights, outcome.networks)
        last.training_loss, limits = _short(sampled.training_loss), METRICS[self._cell.metric].limits
        points = [
            CurvePoint(
                round=rounds,
                bytes_sent=sent,
                test_rows=glance.test_rows,
                score=own.score if glance.is_exact else _corrected(own.score, sampled.score, final.score, limits),
                own_accuracy=_corrected(own.own_accuracy, sampled.own_accuracy, final.own_accuracy, (0, 1)),
                training_loss=_short(own.training_loss),
            )
            for rounds, sent, own in scored
        ]
        return [*points, last], _INFERRED if self._is_inferred else None

    def _why_none(self, outcome: Outcome) -> str:
        if self._fault or self._shape == outcome.weights.shape:
            return self._fault
        return _UNTRACKED if self._shape is None or self._is_inferred else _OTHER_MODELS

    def _may_score(self, milestone: Milestone) -> bool:
        if every := self._cell.score_every:
            return milestone.rounds > 0 and milestone.rounds % every == 0
        return milestone.rounds in rounds_by_worth(milestone.planned_rounds)

    def _consider(self, milestone: Milestone) -> None:
        budget = Work(*(share * work for share, work in zip(_SHARE, milestone.planned_work, strict=True)))
        if self._ways is None:
            models = milestone.models()
            self._shape = models.weights.shape
            self._ways = Glances(self._cell, self._dataset, len(models.weights), len(models.networks))
        if self._cell.score_every:
            self._glance = self._glance or self._ways.within(sys.maxsize)
        else:
            if self._glance is None or not self._scored:  # once a round is scored, the rows stay
                self._glance = self._ways.within(budget.rows / min(_WANTED_POINTS, milestone.planned_rounds))
            # One glance is kept for the final models.
            affordable = int(min(have / cost for have, cost in zip(budget, self._glance.cost, strict=True))) - 1
            if max(rounds_by_worth(milestone.planned_rounds).index(milestone.rounds), len(self._scored)) >= affordable:
                return
        models = milestone.models()
        figures = self._glance.at(models.weights, models.networks)
        self._scored.append((milestone.rounds, milestone.bytes_sent, figures))


@cache
def rounds_by_worth(rounds: int) -> tuple[int, ...]:
    """Rounds before the last, in the order in which they are worth scoring.

    Each halves a gap on the scale of the square root, since a model changes fastest at first. Runs that can afford
    different numbers of them so still share the first ones.

    >>> rounds_by_worth(100)[:7]
    (25, 6, 56, 2, 14, 39, 77)
    """
    marks = (odd / 2**depth for depth in range(1, 8) for odd in range(1, 2**depth, 2))
    found = dict.fromkeys(round(rounds * mark**2) for mark in marks)
    return tuple(number for number in found if 0 < number < rounds)[:_MOST_POINTS]


def _corrected(
    value: float | None, sampled: float | None, whole: float | None, limits: tuple[float, float]
) -> float | None:
    """A figure on a sample, less that sample's error on the final models. Or a level curve would jump at its end."""
    if value is None or sampled is None or whole is None:
        return None
    return min(max(whole + (value - sampled), limits[0]), limits[1])


def _short(loss: float | None) -> float | None:
    return None if loss is None or not math.isfinite(loss) else float(f"{loss:.4g}")
