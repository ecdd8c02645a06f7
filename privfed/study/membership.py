"""Membership attacks on a cell: two target federations on complementary halves, and shadows made the same way.

All keep the cell's plan, nominal sizes and initial weights, so each record meets the noise of the real run.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch

from accounting.streams import Streams
from accounting.tradeoff import auc_ceiling, tpr_ceiling
from attacks import membership
from privfed.data.dataset import Dataset
from privfed.engine.recipe import Holding
from privfed.engine.simulation import simulate
from privfed.study.cells import PlannedCell, records_of
from privfed.study.study import LEAST_SHADOWS
from privfed.study.utility import DivergedError
from reports.results import Attack, Curve, TruePositiveRate

TARGETS = 2
_MOST_CANDIDATES, _MOST_POPULATION = 10_000, 2_000


@dataclass(frozen=True)
class Signals:
    """[models, candidates], and for `population` [models, public records]."""

    margins: np.ndarray
    probabilities: np.ndarray
    population: np.ndarray
    members: np.ndarray


def model_count(attacks: Sequence[str], shadows: int) -> int:
    needs = [LEAST_SHADOWS[name] for name in attacks if name in LEAST_SHADOWS]
    return TARGETS + (shadows if any(needs) else 0) if needs else 0


def train_models(cell: PlannedCell, dataset: Dataset, models: range) -> Signals:
    """Train the federations with these numbers, of which 0 and 1 are the targets, and read their signals."""
    recipe, records, private = cell.recipe(), records_of(dataset), dataset.splits.private
    streams, owners = Streams.from_seed(cell.seed), cell.partition.owners
    pairs = {model // 2 for model in models}
    halves = {pair: membership.paired_halves(2, len(private), streams.child(pair).public("halves")) for pair in pairs}
    masks = np.stack([halves[model // 2][model % 2] for model in models])
    holdings = [Holding(private[m], owners[m], cell.secrets("shadow", n)) for n, m in zip(models, masks, strict=True)]

    chooser = streams.public("candidates")
    candidates = chooser.permutation(len(private))[:_MOST_CANDIDATES]
    population = chooser.permutation(dataset.splits.public)[:_MOST_POPULATION]
    rows = np.concatenate([private[candidates], population])
    # With personal models, a candidate is scored by its own client's model.
    scorers = np.concatenate([owners[candidates], np.arange(len(population)) % cell.facts.clients])
    x, labels, margins, probabilities = records.x[rows], dataset.y[rows], [], []
    for outcome in simulate(recipe, records, holdings):
        logits = torch.empty(len(rows), cell.facts.classes)
        for client in range(len(outcome.weights)):
            own = scorers == client if outcome.personal else np.ones(len(rows), dtype=bool)
            if own.any():
                logits[own] = outcome.predict(client, x[own])
        if not logits.isfinite().all():
            raise DivergedError
        margins.append(membership.logit_margin(logits, labels)[: len(candidates)])
        probabilities.append(membership.label_probability(logits, labels))
    own_signals, population_signals = np.split(np.stack(probabilities), [len(candidates)], axis=1)
    return Signals(np.stack(margins), own_signals, population_signals, masks[:, candidates])


def run_attacks(cell: PlannedCell, parts: Sequence[Signals], personal_models: bool) -> list[Attack]:
    signals = Signals(*(np.concatenate([vars(part)[field] for part in parts]) for field in vars(parts[0])))
    members = signals.members[:TARGETS]
    records = np.tile(np.arange(members.shape[1]), TARGETS)
    found = []
    for name in (name for name in cell.attacks if name in LEAST_SHADOWS):
        scores = np.stack([_scores(name, signals, target) for target in range(TARGETS)])
        found.append(_result(name, membership.evaluate(scores, members, records), cell, personal_models))
    return found


def _scores(name: str, signals: Signals, target: int) -> np.ndarray:
    members = signals.members[TARGETS:]
    if name == "loss":
        return membership.loss_threshold(signals.margins[target])
    if name in ("lira", "lira-offline"):
        lira = membership.lira if name == "lira" else membership.lira_offline
        return lira(signals.margins[target], signals.margins[TARGETS:], members)
    own, population = signals.probabilities, signals.population
    arguments = (own[target], own[TARGETS:], members, population[target], population[TARGETS:])
    return membership.rmia(*arguments) if name == "rmia" else membership.rmia_offline(*arguments)


def _result(name: str, found: membership.Evaluation, cell: PlannedCell, personal_models: bool) -> Attack:
    attack = Attack(
        name=name,
        observer="final-model",
        covered=cell.covers("final-model", personal_models),
        auc=found.auc,
        auc_interval=found.auc_interval,
        chance_band=found.chance_band,
        members=found.members,
        non_members=found.non_members,
        rates=[TruePositiveRate(fpr=rate.fpr, tpr=rate.tpr, interval=rate.interval) for rate in found.rates],
        roc=Curve(fpr=_short(found.roc_fpr), tpr=_short(found.roc_tpr)),
    )
    if attack.covered:
        limit = (cell.guarantee.epsilon, cell.facts.delta, 2 if cell.facts.level == "client" else 1)
        attack.auc_ceiling = auc_ceiling(*limit)
        attack.roc_ceiling = Curve(fpr=_short(found.roc_fpr), tpr=_short(tpr_ceiling(np.array(found.roc_fpr), *limit)))
        for rate in attack.rates:
            rate.ceiling = float(tpr_ceiling(np.array(rate.fpr), *limit))
    return attack


def _short(values: Sequence[float] | np.ndarray) -> list[float]:
    return [float(f"{value:.5g}") for value in values]
