"""From the signals of a cell's targets and shadows to a membership result."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from accounting.pricing.tradeoff import auc_ceiling, tpr_ceiling
from attacks import membership
from attacks.membership.metrics import auc
from privfed.engine.channel import ObserverName
from privfed.experiment.cells import PlannedCell
from privfed.threats.scoring.calibrations import Calibration
from reports.results import AttackResult, Curve, TruePositiveRate

TARGETS = 2
_ONE_SET_ASIDE_IN = 5


@dataclass(frozen=True)
class Scored:
    """An attack's `scores` on one message and the true `members`, both [targets, candidates].

    `kept` are the candidates that they are for, and `note` says how the `message` was chosen, if there was a choice.
    """

    message: str
    scores: np.ndarray
    members: np.ndarray
    kept: slice
    auc_on_shadows: float | None
    note: str | None


def strongest_source(
    signals: dict[str, np.ndarray], members: np.ndarray, calibration: Calibration, groups: np.ndarray | None = None
) -> Scored:
    """The scores of the message that tells most. The members that are scored have no say in which one that is.

    It is chosen on a pair of shadows. With too few shadows for that, a fifth of the candidates is set aside for it.

    Args:
        signals: For each message, [federations, candidates, …]. The first two federations are the targets.
        members: Which candidates each federation held.
        calibration: The attack's.
        groups: Each candidate's client, if whole clients are scored.
    """

    def on_pair(message: str, first: int) -> tuple[np.ndarray, np.ndarray]:
        pair, shadows = slice(first, first + TARGETS), slice(first + TARGETS, None)
        table = signals[message]
        scores = np.stack([calibration.score(target, table[shadows], members[shadows]) for target in table[pair]])
        if groups is None:
            return scores, members[pair]
        totals = [[np.bincount(groups, row)[np.unique(groups)] for row in side] for side in (scores, members[pair])]
        return np.array(totals[0]), np.array(totals[1]) > 0

    has_spare_pair, has_choice = len(members) >= 2 * TARGETS + calibration.least_shadows, len(signals) > 1
    units = members.shape[1] if groups is None else len(np.unique(groups))
    aside = -(-units // _ONE_SET_ASIDE_IN) if has_choice and not has_spare_pair else 0
    strengths = dict.fromkeys(signals, 0.0)
    for message in signals if has_spare_pair or has_choice else ():
        sides = on_pair(message, TARGETS if has_spare_pair else 0)
        strengths[message] = auc(*(side[:, : aside or None].ravel() for side in sides))
    best = max(strengths, key=lambda message: strengths[message])
    scores, truth = on_pair(best, 0)
    place = "candidates that are not scored" if aside else "a pair of shadows"
    note = f"the strongest of {len(signals)} messages, chosen on {place}" if has_choice else None
    on_shadows = strengths[best] if has_spare_pair and groups is None else None
    return Scored(best, scores[:, aside:], truth[:, aside:], slice(aside, None), on_shadows, note)


def membership_result(
    name: str, observer: ObserverName, scored: Scored, cell: PlannedCell, personal: bool, by_client: bool
) -> AttackResult:
    """An attack's figures, beside the ceilings that the cell's guarantee sets if it covers this observer."""
    found = membership.evaluate(scored.scores, scored.members, np.tile(np.arange(scored.members.shape[1]), TARGETS))
    attack = AttackResult(
        name=name,
        observer=observer,
        family="client-membership" if by_client else "membership",
        covered=cell.covers(observer, personal) and (not by_client or cell.facts.privacy.unit == "client"),
        message=scored.message or None,
        note=scored.note,
        auc_on_shadows=scored.auc_on_shadows,
        **membership_fields(found),
    )
    if attack.covered:
        # A client with no records still takes part, so even leaving a whole client out replaces it.
        limit = (cell.guarantee.epsilon, cell.facts.delta, 2 if cell.facts.privacy.unit == "client" else 1)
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
    """The fields of a result that an evaluation fills."""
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
