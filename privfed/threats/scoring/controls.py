"""Marking the attacks whose failure shows nothing, because they fail without DP too."""

from collections import defaultdict
from collections.abc import Sequence
from statistics import fmean

from reports.results import AttackResult, Cell

_CLEAR_DECIBELS, _CLEAR_SHARE, _CLEAR_AUC = 3.0, 0.1, 0.85


def mark_controls(cells: Sequence[Cell]) -> None:
    """Set each result's `control`, `succeeded` and `inconclusive`.

    An attack's control is the same attack, by the same observer, on the same method and clients without DP.
    """
    groups: dict[tuple[object, ...], list[tuple[Cell, AttackResult]]] = defaultdict(list)
    for cell in cells:
        for attack in cell.attacks:
            groups[cell.method, cell.clients, attack.name, attack.observer].append((cell, attack))
    for group in groups.values():
        # An attack that only just leaves the chance band would often stay inside it on another undefended run.
        undefended = [_margin(attack, bands=2) for cell, attack in group if cell.privacy == "none"]
        passed = bool(undefended) and fmean(undefended) > 0
        for _, attack in group:
            attack.control = "passed" if passed else "failed" if undefended else None
            attack.succeeded = has_succeeded(attack)
            attack.inconclusive = not passed


def has_succeeded(attack: AttackResult) -> bool:
    """Whether it clearly beat what needs no access to the run."""
    return _margin(attack) > 0


def _margin(attack: AttackResult, bands: int = 1) -> float:
    """Above 0 where the attack clearly beats what needs no access to the run."""
    if attack.auc is not None and attack.chance_band is not None:
        return attack.auc - 0.5 - bands * (attack.chance_band[1] - 0.5)
    if attack.member_accuracy is not None and attack.non_member_accuracy is not None:
        return attack.member_accuracy - attack.non_member_accuracy - 2 * (attack.gap_margin or 0)
    if attack.share_error is not None and attack.share_error_of_guess is not None:
        return max(
            attack.share_error_of_guess - attack.share_error - _CLEAR_SHARE, (attack.presence_auc or 0) - _CLEAR_AUC
        )
    if attack.label_accuracy is not None and attack.label_chance is not None:
        return attack.label_accuracy - (1 + attack.label_chance) / 2
    guesses = [guess for guess in (attack.class_mean, attack.nearest_public) if guess is not None]
    if attack.columns_recovered is not None:
        return attack.columns_recovered - min(0.99, max(g.columns_recovered or 0 for g in guesses) + _CLEAR_SHARE)
    return (attack.psnr or 0) - max(guess.psnr for guess in guesses) - _CLEAR_DECIBELS
