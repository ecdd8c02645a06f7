"""The game of a victim's batch, an easy case for the attacker: a client holds a few records, and all others none.

The method itself makes the messages, with the cell's clipping and noise, and attacks read them off the channel.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor

from accounting.streams import Streams
from privfed.data.dataset import Dataset
from privfed.engine.channel import SERVER, Messages, Observer, ObserverName, Subscription
from privfed.engine.holdings import Holding, Intervention
from privfed.engine.messages import Descent, ModelWeights
from privfed.engine.recipe import Recipe
from privfed.engine.simulation import run_stack, stack_capacity
from privfed.experiment.batch_norms import normed_models
from privfed.experiment.cells import PlannedCell, records_of
from privfed.methods.parts.sgd import PLAIN_SGD, SgdMethod
from privfed.threats.attack import Attack, Findings, Game, Heard, Match
from privfed.threats.guesses import GuessedLabels, GuessedRecords, shaped, wrong_guess
from privfed.threats.routing import Router, Source, Tap
from privfed.threats.scoring.reconstructions import VICTIMS, Judge, victims
from privfed.threats.view import View
from reports.results import AttackResult

_BATCH_NORMS = (
    "It does not replay batch norms, so a failure would be no evidence of privacy. "
    "`privfed attack` does replay them, on a recorded update."
)


@dataclass(frozen=True)
class Victims(View):
    """An attacker's view of a victim's batch. Each federation is one trial.

    Attributes:
        records: How many the victims hold in each trial.
        labels: Their true targets, [trials, records], if the game gives them.
        told: All that the server has sent the first victim.
    """

    records: int
    labels: Tensor | None
    told: list[Heard]


@dataclass(frozen=True)
class VictimsBatch(Game):
    """The game that asks for the records behind a victim's first messages.

    An attack's `view` is `Victims`, and its `finish` returns `GuessedRecords` or `GuessedLabels`. The server hears
    the victims alone. A participant hears the server's models, each with the one before as its `base`. That is the
    view which a client-level guarantee covers, so it is played at that level and in its controls.

    Args:
        records: How many the victims hold. All are in every batch.
        steps: A victim's number of local steps.
        trials: How often it is played, each time with other records.
        clients: Over how many victims the records are spread.
        gives_labels: Whether the attacker is told the records' targets.
    """

    records: int = 1
    steps: int = 1
    trials: int = VICTIMS
    clients: int = 1
    gives_labels: bool = False
    observers = ("server", "participant")
    span = "in a victim's first round"
    sends_own_model = False

    def __post_init__(self) -> None:
        if not all(isinstance(n, int) and n >= 1 for n in (self.records, self.steps, self.trials, self.clients)):
            raise ValueError("VictimsBatch needs whole numbers from 1 as its records, steps, trials and clients")

    def play(self, match: Match, dataset: Dataset, part: None) -> Findings:
        """Where an attack heard several messages, a rehearsal on public records chooses the one that is scored."""
        if not self.sends_own_model and normed_models(match.cell.algorithm(), match.cell.model):
            return Findings(
                reasons={(kind.name, own): _BATCH_NORMS for kind in match.attacks for own in kind.observers}
            )
        real = _Trials(self, match, dataset, dataset.splits.private)
        rehearsal, findings = _Trials(self, match, dataset, dataset.splits.public), real.router.findings
        for kind, observer, sources in real.router.listeners():
            if len(sources) > 1:
                sources.sort(key=lambda source: -_strength(rehearsal.results(kind, observer, source)))
                findings.read |= rehearsal.router.findings.read
            if results := next(filter(None, (real.results(kind, observer, source) for source in sources)), None):
                for result in results if len(sources) > 1 else ():
                    choice = f"the strongest of {len(sources)} messages, chosen on public records"
                    result.note = "; ".join(filter(None, (result.note, choice)))
                findings.add(kind, *results)
        if not match.cell.attacks_aggregate:
            for kind in (kind for kind in match.attacks if "server" not in kind.observers):
                findings.reasons[kind.name, "participant"] = (
                    "It plays this game only at client level, or with pooled noise."
                )
        return findings

    def recipe(self, cell: PlannedCell, dataset: Dataset) -> Recipe:
        """What the victims run. For a batch, the method's local steps are set to the game's.

        They take plain steps. Momentum and weight decay would mislead a search, and hide nothing from an attacker who
        models them.
        """
        recipe = cell.recipe()
        options = recipe.algorithm.sgd_options() if isinstance(recipe.algorithm, SgdMethod) else ()
        plain = {key: PLAIN_SGD[key] for key in options if cell.settings[key] != PLAIN_SGD[key]}
        if not plain and ((self.records, self.steps) == (1, 1) or "local_steps" not in cell.settings):
            return recipe
        kept = {key: cell.settings[key] for key in ("learning_rate",) if key in cell.settings}
        return replace(cell, given={**cell.given, **kept, **plain, "local_steps": self.steps}).recipe()

    def rows(self, dataset: Dataset, pool: np.ndarray) -> np.ndarray:
        """The victims' rows, [trials, records], from those in `pool`."""
        if self._is_shown_beside_originals:
            return victims(dataset, pool)[:, None]
        return np.resize(Streams.from_seed(0).public("batch victims").permutation(pool), (self.trials, self.records))

    def run_name(self, trial: int, rows: list[int], clients: int) -> tuple[str | int, ...]:
        """What sets one trial's noise apart from every other run's."""
        return ("victim", *rows) if self._is_shown_beside_originals else ("batch", trial, self.steps, clients)

    def cut(self, match: Match) -> Intervention:
        """The rounds and steps that are run. A participant needs a second round to see what the first did."""
        has_participant = any("participant" in kind.observers for kind in match.attacks)
        return Intervention(rounds=1 + (has_participant and match.cell.attacks_aggregate), local_steps=self.steps)

    def scored(self, name: str, guess: Any, match: Match, dataset: Dataset, rows: np.ndarray) -> Iterator[dict]:
        """The fields of each result that comes of a guess."""
        judge = Judge(dataset, match.show_records, self.gives_labels)
        if isinstance(guess, GuessedLabels):
            y = shaped(name, "labels", guess.y, *rows.shape)
            yield {"name": name, "family": "labels", **judge.labels(y, rows)}
        elif not isinstance(guess, GuessedRecords):
            raise wrong_guess(name, guess, GuessedRecords, GuessedLabels)
        else:
            x = shaped(name, "records", guess.x, *rows.shape, *dataset.input_shape)
            if self._is_shown_beside_originals:
                yield {"name": name, "family": "reconstruction", **judge.batches(x, rows), "originals": None}
            else:
                yield {"name": name, "family": "extraction", **judge.batches(x, rows)}

    @property
    def _is_shown_beside_originals(self) -> bool:
        """The report shows the plain game's victims once, for all its attacks."""
        return self == VictimsBatch()


class _Trials:
    """A game's trials on victims from the rows in `pool`. They are run when first asked for."""

    def __init__(self, game: VictimsBatch, match: Match, dataset: Dataset, pool: np.ndarray) -> None:
        self._game, self._match, self._dataset, self._rows = game, match, dataset, game.rows(dataset, pool)
        self._clients = min(game.clients, match.cell.facts.clients)

    def results(self, kind: type[Attack], observer: ObserverName, source: Source) -> list[AttackResult]:
        if (guess := self.router.finish(kind, observer, source)) is None:
            return []
        seen: dict[str, Any] = {
            "observer": observer,
            "covered": self._match.cell.covers(observer),
            "message": source.label,
        }
        scores = self._game.scored(kind.name, guess, self._match, self._dataset, self._rows)
        return [AttackResult(**fields, **seen, note=guess.note) for fields in scores]

    @cached_property
    def router(self) -> Router:
        game, cell, rows, records = self._game, self._match.cell, self._rows, records_of(self._dataset)
        recipe, labels = game.recipe(cell, self._dataset), records.y[rows] if game.gives_labels else None
        view = Victims.of(recipe, self._dataset, len(rows), rows.shape[1], labels, [])
        router = Router(self._match, self._dataset, lambda kind: view, splits_repeats=True)
        owners, size = np.arange(rows.shape[1]) % self._clients, stack_capacity(recipe)
        names = [game.run_name(trial, own.tolist(), self._clients) for trial, own in enumerate(rows)]
        holdings = [Holding(own, owners, cell.secrets(*name)) for own, name in zip(rows, names, strict=True)]
        forced = {"records": tuple(rows.ravel().tolist()), "clients": tuple(range(self._clients))}
        intervention = replace(game.cut(self._match), **forced)  # type: ignore[arg-type]
        for first in range(0, len(rows), size):
            run_stack(recipe, records, holdings[first : first + size], self._taps(router, view, first), intervention)
        return router

    def _taps(self, router: Router, view: Victims, first: int) -> list[Subscription]:
        models: dict[tuple[str, int], Tensor] = {}

        def from_victims(messages: Messages) -> None:
            router.hear("server", replace(messages, federations=messages.federations + first))

        def to_victim(messages: Messages) -> None:
            if messages.senders[0] != SERVER:
                return
            payload, trials = messages.payload, messages.federations + first
            view.told.append(Heard(messages.round, trials, messages.senders, payload))
            if isinstance(payload, ModelWeights):
                keys = [(messages.name, trial) for trial in trials.tolist()]
                earlier = [models[key] for key in keys if key in models]
                models.update(zip(keys, payload.weights, strict=True))
                payload = replace(payload, base=torch.stack(earlier) if len(earlier) == len(keys) else None)
            elif isinstance(payload, Descent) and payload.base is None:
                payload = replace(payload, base=view.network.initial_weights.expand(len(trials), -1))  # type: ignore[call-arg]
            if self._match.cell.attacks_aggregate:
                router.hear("participant", replace(messages, federations=trials, payload=payload))

        tap = Tap("server", wanted=lambda messages: (messages.senders >= 0) & (messages.senders < self._clients))
        return [(tap, from_victims), (Observer("participant", 0), to_victim)]


def _strength(results: list[AttackResult]) -> float:
    """Rounded, so that of two copies of one message the first is kept."""
    figures = [(own.label_accuracy or 0) + (own.columns_recovered or 0) + (own.psnr or 0) / 100 for own in results]
    return round(max(figures, default=-1), 2)
