"""The membership game: two target federations on complementary halves, and shadows that are made the same way.

All keep the cell's plan, nominal sizes and initial weights, so each record meets the noise of the real run.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Any, cast

import numpy as np
import torch
from torch import Tensor

from accounting.streams import Streams
from attacks import membership
from privfed.data.dataset import Dataset
from privfed.engine.channel import SERVER, ObserverName
from privfed.engine.holdings import Holding, Records
from privfed.engine.simulation import Outcome, run_stack, stack_capacity
from privfed.errors import DivergedError
from privfed.experiment.cells import PlannedCell, records_of
from privfed.threats.attack import Attack, Findings, Game, Match
from privfed.threats.guesses import shaped
from privfed.threats.routing import Router, Source
from privfed.threats.scoring.calibrations import UNCALIBRATED, Calibration
from privfed.threats.scoring.membership import TARGETS, membership_result, strongest_source
from privfed.threats.scoring.risk import assess_risk
from privfed.threats.view import View

_MOST_CANDIDATES, _MOST_POPULATION = 10_000, 2_000
_RECORDS_TIMES_WEIGHTS_IN_A_JOB, _MOST_MODELS_IN_A_JOB = 4e9, 66


@dataclass(frozen=True)
class Candidates(View):
    """An attacker's view in the membership game.

    Attributes:
        x: The inputs of the records whose membership is asked, and `y` their targets.
        owners: The client that would hold each.
        population: Public records, which no federation holds.
        outcomes: Each federation's trained models, once training has ended.
    """

    x: Tensor
    y: Tensor
    owners: np.ndarray
    population: Records
    outcomes: list[Outcome]

    def held_by(self, sender: int) -> np.ndarray:
        """The candidates about which a sender's messages can tell. The server's can tell about all."""
        return np.arange(len(self.y)) if sender == SERVER else self._by_owner[sender]

    def table(self, fill: float = 0.0) -> np.ndarray:
        """A new array for signals, [federations, candidates]."""
        return np.full((self.federations, len(self.y)), fill, dtype=np.float32)

    @cached_property
    def final_outputs(self) -> Tensor:
        """Each trained model's, on the candidates and then the population. A personal model answers for its client."""
        if not self.outcomes:
            raise RuntimeError("the trained models exist only once `finish` is called")
        x, spread = torch.cat([self.x, self.population.x]), np.arange(len(self.population.y)) % self.facts.clients
        outputs = torch.empty(self.federations, len(x), self.facts.task.output_size)
        for own, outcome in zip(outputs, self.outcomes, strict=False):
            scorers = np.concatenate([self.owners, spread]) * outcome.personal
            for model in np.unique(scorers).tolist():
                own[scorers == model] = outcome.predict(model, x[scorers == model])
        return outputs

    @cached_property
    def final_margins(self) -> np.ndarray:
        """The task's margin of each candidate under the trained models, [federations, candidates]."""
        return np.stack([self.facts.task.margins(own[: len(self.y)], self.y) for own in self.final_outputs])

    @cached_property
    def final_likelihoods(self) -> np.ndarray:
        """The task's likelihood of each candidate, and then of each of the population."""
        y = torch.cat([self.y, self.population.y])
        return np.stack([self.facts.task.likelihoods(own, y) for own in self.final_outputs])

    @cached_property
    def _by_owner(self) -> list[np.ndarray]:
        sizes = np.bincount(self.owners, minlength=self.facts.clients)
        return np.split(np.argsort(self.owners, kind="stable"), np.cumsum(sizes)[:-1])


@dataclass(frozen=True)
class Trained:
    """One stack's `members` [federations, candidates], and the `signals` of its first federations or of all."""

    members: np.ndarray
    signals: dict[tuple[str, ObserverName, Source], np.ndarray]
    findings: Findings


@dataclass(frozen=True)
class Membership(Game):
    """The game that asks which of some candidate records a federation trained on.

    An attack's `view` is `Candidates`, and its `finish` returns signals, [federations, candidates].

    Args:
        calibration: How shadows turn signals into scores: `LIRA` or `RATIO`. Without one, a higher signal means a
            member. Attacks that differ only in this share their training.
        by_client: Whether whole clients are in or out. A client's score is then the sum of its records'.
    """

    calibration: Calibration = field(default=UNCALIBRATED, compare=False)
    by_client: bool = False
    observers = ("final-model", "participant", "server")

    def __post_init__(self) -> None:
        if not isinstance(self.calibration, Calibration):
            raise TypeError(f"Membership takes LIRA, RATIO or nothing, not {self.calibration!r}")

    @property
    def least_shadows(self) -> int:
        return self.calibration.least_shadows

    def parts(self, match: Match) -> list[tuple[range, float]]:
        """Ranges of the federations' numbers, of which 0 and 1 are the targets."""
        facts, has_shadows = match.cell.facts, any(kind.game.least_shadows for kind in match.attacks)
        affordable = _RECORDS_TIMES_WEIGHTS_IN_A_JOB / (sum(facts.sizes) * facts.parameters)
        models = range(TARGETS + match.shadows * has_shadows)
        return [(part, len(part)) for part in _split(models, int(min(_MOST_MODELS_IN_A_JOB, max(2, affordable))))]

    def play(self, match: Match, dataset: Dataset, part: range) -> list[Trained]:
        cell, records, private = match.cell, records_of(dataset), dataset.splits.private
        recipe, owners, places = cell.recipe(), cell.partition.owners, _candidate_places(cell, dataset)
        public = recipe.streams.public("population").permutation(dataset.splits.public)[:_MOST_POPULATION]
        asked = records.x[private[places]], records.y[private[places]], owners[places]
        blank = Candidates.of(recipe, dataset, 0, *asked, Records(records.x[public], records.y[public]), [])
        units, run = (owners, "absence") if self.by_client else (np.arange(len(private)), "shadow")
        trained = []
        for numbers in _split(part, stack_capacity(recipe)):
            coins = (recipe.streams.child(number // 2).public("halves") for number in numbers)
            halves = [membership.paired_halves(2, units.max() + 1, own) for own in coins]
            masks = {number: pair[number % 2][units] for number, pair in zip(numbers, halves, strict=True)}
            holdings = [Holding(private[mask], owners[mask], cell.secrets(run, n)) for n, mask in masks.items()]
            view = replace(blank, federations=len(numbers), outcomes=[])
            router = Router(match, dataset, partial(_view_for, view, numbers))
            view.outcomes.extend(run_stack(recipe, records, holdings, router.subscriptions))
            if not view.final_outputs.isfinite().all():
                raise DivergedError
            signals = {
                (kind.name, observer, source): _checked(kind, table, _view_for(view, numbers, kind))
                for kind, observer, sources in router.listeners()
                for source in sources
                if (table := router.finish(kind, observer, source)) is not None
            }
            trained.append(Trained(np.stack([mask[places] for mask in masks.values()]), signals, router.findings))
        return trained

    def conclude(self, match: Match, dataset: Dataset, played: Sequence[list[Trained]], personal: bool) -> Findings:
        """Each attack is also run on a pair of shadows, so that the strongest is chosen on other runs than score it."""
        stacks, cell = [stack for part in played for stack in part], match.cell
        findings, places = stacks[0].findings, _candidate_places(cell, dataset)
        members, kinds = np.concatenate([stack.members for stack in stacks]), {own.name: own for own in match.attacks}
        heard: dict[tuple[str, ObserverName], list[Source]] = {}
        with_targets = stacks[: 1 if len(stacks[0].members) >= TARGETS else TARGETS]
        for name, observer, source in dict.fromkeys(key for stack in with_targets for key in stack.signals):
            heard.setdefault((name, observer), []).append(source)
        findings.read.update(*(stack.findings.read for stack in with_targets))
        groups, best = cell.partition.owners[places] if self.by_client else None, None
        for (name, observer), sources in heard.items():
            signals = {source.label: _joined(stacks, (name, observer, source)) for source in sources}
            scored = strongest_source(signals, members, _calibration(kinds[name]), groups)
            findings.add(
                kinds[name], result := membership_result(name, observer, scored, cell, personal, self.by_client)
            )
            if best is None or (result.auc_on_shadows or 0) > (best[0].auc_on_shadows or 0):
                best = result, scored
        if best is not None and not self.by_client:
            result, scored = best
            findings.risk = assess_risk(result, scored.scores, scored.members, places[scored.kept], cell, dataset)
        return findings


def _candidate_places(cell: PlannedCell, dataset: Dataset) -> np.ndarray:
    return Streams.from_seed(cell.seed).public("candidates").permutation(len(dataset.splits.private))[:_MOST_CANDIDATES]


def _split(numbers: range, size: int) -> list[range]:
    return [numbers[first : first + size] for first in range(0, len(numbers), size)]


def _calibration(kind: type[Attack]) -> Calibration:
    return cast(Membership, kind.game).calibration


def _view_for(view: Candidates, numbers: range, kind: type[Attack]) -> Candidates:
    """An attack that takes no shadows hears only the targets, and the pair on which the strongest is chosen."""
    if kind.game.least_shadows or not kind.reads:
        return view
    return replace(view, federations=sum(number < 2 * TARGETS for number in numbers))


def _checked(kind: type[Attack], table: Any, view: Candidates) -> np.ndarray:
    width = len(view.y) + len(view.population.y) * _calibration(kind).takes_population
    vector = getattr(table, "shape", ())[2:3] if kind.game.least_shadows else ()
    signals = shaped(kind.name, "signals", table, view.federations, width, *vector)
    return signals if np.isfinite(signals).all() else np.nan_to_num(signals)


def _joined(stacks: Sequence[Trained], key: tuple[str, ObserverName, Source]) -> np.ndarray:
    """A federation in which the observer heard no such message has signals of zero."""
    like = next(stack.signals[key] for stack in stacks if key in stack.signals)
    tables = [np.zeros((len(stack.members), *like.shape[1:]), like.dtype) for stack in stacks]
    for table, stack in zip(tables, stacks, strict=True):
        if key in stack.signals:
            table[: len(stack.signals[key])] = stack.signals[key]
    return np.concatenate(tables)
