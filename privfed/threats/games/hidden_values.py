"""The games that hide one thing about known records, and ask for it.

Two federations train on complementary halves, so each record is asked about once as a member and once as a
non-member, with the same client. The second answer holds all that the population gives away.
"""

from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
from torch import Tensor

from accounting.pricing.tradeoff import tpr_ceiling
from attacks import inference, membership
from privfed.data.dataset import Dataset
from privfed.engine.holdings import Holding
from privfed.engine.recipe import Recipe
from privfed.engine.simulation import Outcome, run_stack
from privfed.errors import DivergedError
from privfed.experiment.cells import PlannedCell, records_of
from privfed.threats.attack import Attack, Findings, Game, Match
from privfed.threats.guesses import GuessedValues, shaped, wrong_guess
from privfed.threats.routing import Router
from privfed.threats.view import View
from reports.results import AttackResult

_MOST_ASKED, _LEAST_ASKED, _MOST_RECORDS_TIMES_CLIENTS = 10_000, 200, 500_000
_ONE_SET_ASIDE_IN = 5


@dataclass(frozen=True)
class Asked(View):
    """An attacker's view of the records that it is asked about. It hears one federation.

    Attributes:
        x: Their inputs, without what is hidden, and `y` their targets.
        outcomes: The federation's trained models, once training has ended.
    """

    x: Tensor
    y: Tensor
    outcomes: list[Outcome]


@dataclass(frozen=True)
class _Answers:
    """Whether one federation's guesses were `right`, by attack, observer and message, and what went with them."""

    members: np.ndarray
    right: dict[tuple[str, Any, str], np.ndarray]
    fields: dict[str, dict[str, Any]]
    findings: Findings


class HiddenValue(Game):
    """A game that asks for a whole number about each of some records. An attack's `finish` returns `GuessedValues`."""

    family: ClassVar[Any]

    @abstractmethod
    def question(
        self, recipe: Recipe, dataset: Dataset, rows: np.ndarray, owners: np.ndarray, settings: Any
    ) -> tuple[Asked, np.ndarray]:
        """What an attack with these settings is shown of the `rows`, and the true answers."""

    def parts(self, match: Match) -> list[tuple[int, float]]:
        return [(0, 2), (1, 2)]

    def play(self, match: Match, dataset: Dataset, part: int) -> _Answers:
        cell, private, recipe = match.cell, dataset.splits.private, match.cell.recipe()
        owners, most = cell.partition.owners, _MOST_RECORDS_TIMES_CLIENTS // cell.facts.clients
        places = recipe.streams.public("asked").permutation(len(private))[: np.clip(most, _LEAST_ASKED, _MOST_ASKED)]
        held = membership.paired_halves(2, len(private), recipe.streams.public("asked halves"))[part]
        asked = recipe, dataset, private[places], owners[places]
        questions = {kind: self.question(*asked, settings) for kind, settings in match.attacks.items()}
        router = Router(match, dataset, lambda kind: questions[kind][0])
        holding = Holding(private[held], owners[held], cell.secrets(self.family, part))
        (outcome,) = run_stack(recipe, records_of(dataset), [holding], router.subscriptions)
        if not outcome.weights.isfinite().all():
            raise DivergedError
        answers = _Answers(held[places], {}, {}, router.findings)
        for kind, observer, sources in router.listeners():
            view, truth = questions[kind]
            view.outcomes[:] = [outcome]
            for source in sources:
                if (guess := router.finish(kind, observer, source)) is not None:
                    right, answers.fields[kind.name] = _marked(kind, guess, truth)
                    answers.right[kind.name, observer, source.label] = right
        return answers

    def conclude(self, match: Match, dataset: Dataset, played: Sequence[_Answers], personal: bool) -> Findings:
        """Where an attack heard several messages, a fifth of the records chooses one, and is not scored."""
        first, second = played
        findings, members = first.findings, np.stack([first.members, second.members])
        findings.reasons = second.findings.reasons | findings.reasons
        for kind, observer in [(own, observer) for own in match.attacks for observer in own.observers]:
            keys = (key for key in first.right if key[:2] == (kind.name, observer) and key in second.right)
            if not (heard := {key[2]: np.stack([first.right[key], second.right[key]]) for key in keys}):
                continue
            message, aside = _strongest(heard, members)
            gap = inference.member_gap(heard[message][:, aside:], members[:, aside:])
            result = AttackResult(
                name=kind.name,
                observer=observer,
                family=self.family,
                covered=match.cell.covers(observer, personal),
                message=message or None,
                members=members.shape[1] - aside,
                non_members=members.shape[1] - aside,
                member_accuracy=gap.members,
                non_member_accuracy=gap.non_members,
                gap_margin=gap.margin,
                **first.fields[kind.name],
            )
            if aside:
                choice = f"the strongest of {len(heard)} messages, chosen on records that are not scored"
                result.note = "; ".join(filter(None, (result.note, choice)))
            if result.covered:
                result.accuracy_ceiling, result.violation = _against_ceiling(gap, match.cell)
            findings.add(kind, result)
        return findings


@dataclass(frozen=True)
class Holder(HiddenValue):
    """The game that asks which client holds each record. A non-member's answer is the client that it was dealt to."""

    family = "source"

    def question(
        self, recipe: Recipe, dataset: Dataset, rows: np.ndarray, owners: np.ndarray, settings: Any
    ) -> tuple[Asked, np.ndarray]:
        records = records_of(dataset)
        return Asked.of(recipe, dataset, 1, records.x[rows], records.y[rows], []), owners


def _marked(kind: type[Attack], guess: Any, truth: np.ndarray) -> tuple[np.ndarray, dict[str, Any]]:
    """Which guesses are right, and the further fields of the result."""
    if not isinstance(guess, GuessedValues):
        raise wrong_guess(kind.name, guess, GuessedValues)
    fields: dict[str, Any] = {"note": guess.note}
    if guess.prior is not None:
        fields["prior_accuracy"] = float(np.mean(shaped(kind.name, "prior", guess.prior, len(truth)) == truth))
    return shaped(kind.name, "values", guess.values, len(truth)) == truth, fields


def _strongest(heard: dict[str, np.ndarray], members: np.ndarray) -> tuple[str, int]:
    """The message with the widest gap on the first records, and how many those are."""
    if len(heard) == 1:
        return next(iter(heard)), 0
    aside = -(-members.shape[1] // _ONE_SET_ASIDE_IN)
    gaps = {message: inference.member_gap(right[:, :aside], members[:, :aside]) for message, right in heard.items()}
    return max(gaps, key=lambda message: gaps[message].members - gaps[message].non_members), aside


def _against_ceiling(gap: inference.Gap, cell: PlannedCell) -> tuple[float, bool]:
    """A right answer is a test of membership whose false alarms are the right answers on non-members.

    A violation must survive moving both accuracies by twice the margin.
    """
    limit = cell.guarantee.epsilon, cell.facts.delta, 2 if cell.facts.privacy.unit == "client" else 1
    ceiling, lenient = tpr_ceiling(np.array([gap.non_members, min(1, gap.non_members + 2 * gap.margin)]), *limit)
    return float(ceiling), bool(gap.members - 2 * gap.margin > lenient)
