"""From the signals of a cell's targets and shadows to its membership results."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np

from accounting.pricing.tradeoff import auc_ceiling, tpr_ceiling
from attacks import membership
from attacks.membership.metrics import auc
from privfed.data.dataset import Dataset
from privfed.engine.channel import ObserverName
from privfed.experiment.cells import PlannedCell
from privfed.threats.attack_names import LEAST_SHADOWS, MODEL_ATTACKS, RATIO_ATTACKS, WHOLE_CLIENT
from privfed.threats.membership.risk import assess_risk
from privfed.threats.shadows import TARGETS, Signals, TrainedModels, candidate_places
from reports.results import Attack, Curve, Risk, TruePositiveRate

Score = Callable[[Signals, Sequence[Signals]], np.ndarray]


def run_attacks(
    cell: PlannedCell, dataset: Dataset, parts: Sequence[TrainedModels], personal: bool
) -> tuple[list[Attack], Risk | None]:
    """Each attack is also run on a pair of shadows, so that the strongest is chosen on other runs than score it."""
    models, by_client = (
        [s for part in parts if part.by_client == side for s in part.signals] for side in (False, True)
    )
    places, found, scored = candidate_places(cell, dataset), [], []
    for name, observer, score in _attacks(cell, models):
        scores, members = _on_pair(score, models)
        attack = _result(name, observer, scores, members, cell, personal)
        if len(models) >= 2 * TARGETS + LEAST_SHADOWS[name]:
            attack.auc_on_shadows = auc(*map(np.ravel, _on_pair(score, models[TARGETS:])))
        found.append(attack)
        scored.append((scores, members))
    best = max(range(len(found)), key=lambda index: found[index].auc_on_shadows or 0, default=None)
    risk = None if best is None else assess_risk(found[best], *scored[best], places, cell, dataset)
    if by_client:
        owners = cell.partition.owners[places]
        totals = (
            [np.bincount(owners, row)[np.unique(owners)] for row in side]
            for side in _on_pair(partial(_on_model, "lira"), by_client)
        )
        found.append(
            _result(WHOLE_CLIENT, "final-model", np.array(next(totals)), np.array(next(totals)) > 0, cell, personal)
        )
    return found, risk


def _attacks(cell: PlannedCell, models: Sequence[Signals]) -> Iterator[tuple[str, ObserverName, Score]]:
    for name in (name for name in cell.attacks if name in MODEL_ATTACKS):
        yield name, "final-model", partial(_on_model, name)
    for key in dict.fromkeys(key for model in models[:TARGETS] for key in model.heard):
        yield *key, partial(_on_messages, key, next(model.heard[key] for model in models if key in model.heard))


def _on_pair(score: Score, models: Sequence[Signals]) -> tuple[np.ndarray, np.ndarray]:
    targets, shadows = models[:TARGETS], models[TARGETS:]
    return np.stack([score(target, shadows) for target in targets]), np.stack([target.members for target in targets])


def _on_model(name: str, target: Signals, shadows: Sequence[Signals]) -> np.ndarray:
    if name == "loss":
        return membership.loss_threshold(target.margins)
    members = [shadow.members for shadow in shadows]
    if name in ("lira", "lira-offline"):
        lira = membership.lira if name == "lira" else membership.lira_offline
        return lira(target.margins, [shadow.margins for shadow in shadows], members)
    own, population = [s.probabilities for s in shadows], [s.population for s in shadows]
    rmia = membership.rmia if name == "rmia" else membership.rmia_offline
    return rmia(target.probabilities, own, members, target.population, population)


def _on_messages(
    key: tuple[str, ObserverName], like: np.ndarray, target: Signals, shadows: Sequence[Signals]
) -> np.ndarray:
    """A run in which the observer happened to hear no such message has a signal of zero."""
    signal, *others = (model.heard.get(key, np.zeros_like(like)) for model in (target, *shadows))
    if not LEAST_SHADOWS[key[0]]:
        return signal
    if key[0] in RATIO_ATTACKS:
        return signal / np.maximum(np.mean(others, axis=0), 1e-30)
    members = [shadow.members for shadow in shadows]
    if like.ndim == 2:
        return membership.vector_lira(signal, others, members)
    return membership.lira(signal, others, members)


def _result(
    name: str, observer: ObserverName, scores: np.ndarray, members: np.ndarray, cell: PlannedCell, personal: bool
) -> Attack:
    found = membership.evaluate(scores, members, np.tile(np.arange(members.shape[1]), TARGETS))
    attack = Attack(
        name=name,
        observer=observer,
        family="client-membership" if name == WHOLE_CLIENT else "membership",
        covered=cell.covers(observer, personal) and (name != WHOLE_CLIENT or cell.facts.level == "client"),
        **membership_fields(found),
    )
    if attack.covered:
        # A client with no records still takes part, so even leaving a whole client out replaces it.
        limit = (cell.guarantee.epsilon, cell.facts.delta, 2 if cell.facts.level == "client" else 1)
        attack.auc_ceiling = auc_ceiling(*limit)
        attack.roc_ceiling = Curve(fpr=_short(found.roc_fpr), tpr=_short(tpr_ceiling(np.array(found.roc_fpr), *limit)))
        for rate in attack.rates:
            rate.ceiling = float(tpr_ceiling(np.array(rate.fpr), *limit))
        figures = [
            (found.auc, found.auc_interval, attack.auc_ceiling),
            *((r.tpr, r.interval, r.ceiling) for r in attack.rates),
        ]
        # Twice the 95% margin, since a report holds hundreds of such figures.
        attack.violation = any(
            2 * span[0] - value > ceiling for value, span, ceiling in figures if value and span and ceiling
        )
    return attack


def membership_fields(found: membership.Evaluation) -> dict[str, Any]:
    return {
        "auc": found.auc,
        "auc_interval": found.auc_interval,
        "chance_band": found.chance_band,
        "members": found.members,
        "non_members": found.non_members,
        "rates": [TruePositiveRate(fpr=rate.fpr, tpr=rate.tpr, interval=rate.interval) for rate in found.rates],
        "roc": Curve(fpr=_short(found.roc_fpr), tpr=_short(found.roc_tpr)),
    }


def _short(values: Sequence[float] | np.ndarray) -> list[float]:
    return [float(f"{value:.5g}") for value in values]
