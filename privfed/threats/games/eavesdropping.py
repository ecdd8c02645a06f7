"""The eavesdropping game: what the first rounds' messages give away as they are."""

from collections import Counter
from dataclasses import dataclass
from typing import Any

import numpy as np

from attacks.membership.metrics import auc
from privfed.data.dataset import Dataset
from privfed.engine.holdings import Holding, Intervention
from privfed.engine.simulation import run_stack
from privfed.experiment.cells import records_of
from privfed.threats.attack import Findings, Game, Match
from privfed.threats.guesses import AttackError, GuessedClasses, GuessedRecords, shaped, wrong_guess
from privfed.threats.routing import Router
from privfed.threats.scoring.reconstructions import Judge
from privfed.threats.view import View
from reports.results import AttackResult

_ROUNDS = 2


@dataclass(frozen=True)
class Eavesdropping(Game):
    """The game in which the server hears two rounds of one real federation, and guesses what its clients hold.

    An attack's `finish` returns `GuessedRecords` or `GuessedClasses`. There is only one truth, so nothing is left on
    which to choose among messages: each gets a result of its own, named "ATTACK from MESSAGE".
    """

    span = "in the first two rounds"

    def play(self, match: Match, dataset: Dataset, part: None) -> Findings:
        cell, recipe = match.cell, match.cell.recipe()
        view = View.of(recipe, dataset, 1)
        router = Router(match, dataset, lambda kind: view, splits_repeats=True)
        holding = Holding(dataset.splits.private, cell.partition.owners, cell.secrets("eavesdropped"))
        run_stack(recipe, records_of(dataset), [holding], router.subscriptions, Intervention(rounds=_ROUNDS))
        for kind, observer, sources in router.listeners():
            guesses = {source: router.finish(kind, observer, source) for source in sorted(sources)}
            guesses = {source: guess for source, guess in guesses.items() if guess is not None}
            labels = Counter(source.label for source in guesses)
            for source, guess in guesses.items():
                fields = _scored(kind.name, guess, match, dataset)
                message = source.label + f" (as {source.type})" * (labels[source.label] > 1)
                is_plain = len(guesses) == 1 and isinstance(guess, GuessedRecords)
                name = kind.name if is_plain else f"{kind.name} from {message}"
                seen: dict[str, Any] = {"observer": observer, "covered": cell.covers(observer), "message": message}
                router.findings.add(kind, AttackResult(name=name, note=guess.note, **seen, **fields))
        return router.findings


def _scored(name: str, guess: Any, match: Match, dataset: Dataset) -> dict[str, Any]:
    if not isinstance(guess, GuessedRecords | GuessedClasses):
        raise wrong_guess(name, guess, GuessedRecords, GuessedClasses)
    clients, count = np.asarray(guess.clients), match.cell.facts.clients
    if (
        clients.ndim != 1
        or clients.dtype.kind not in "iu"
        or not len(clients)
        or not np.isin(clients, range(count)).all()
    ):
        raise AttackError(f"{name} must say whom each row of its guess is about: give `clients` from 0 to {count - 1}")
    if isinstance(guess, GuessedRecords):
        x = shaped(name, "records", guess.x, len(clients), *dataset.input_shape)
        judge = Judge(dataset, match.show_records)
        return {"family": "extraction", **judge.nearest(x, clients, match.cell.partition.owners)}
    evidence = shaped(name, "evidence", guess.evidence, len(clients), match.cell.facts.classes).astype(float)
    return {
        "family": "classes",
        **_classes_scored(np.nan_to_num(evidence, posinf=0, neginf=0), clients, match, dataset),
    }


def _classes_scored(evidence: np.ndarray, clients: np.ndarray, match: Match, dataset: Dataset) -> dict[str, Any]:
    """The guess without messages is the public split's mix of classes."""
    facts, splits = match.cell.facts, dataset.splits
    counts = np.zeros((facts.clients, facts.classes))
    np.add.at(counts, (match.cell.partition.owners, dataset.y[splits.private]), 1)
    true = counts[clients] / counts[clients].sum(1, keepdims=True)
    public = np.bincount(dataset.y[splits.public], minlength=facts.classes) / len(splits.public)
    shares = (evidence.clip(min=0) + 1e-12) / (evidence.clip(min=0) + 1e-12).sum(1, keepdims=True)
    return {
        "presence_auc": None if true.all() else auc(evidence.ravel(), true.ravel() > 0),
        "share_error": float(np.abs(shares - true).sum(1).mean() / 2),
        "share_error_of_guess": float(np.abs(public - true).sum(1).mean() / 2),
    }
