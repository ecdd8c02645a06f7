"""How well scores tell members from non-members, with 95% intervals."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike
from scipy import special, stats

from accounting.statistics import rate_upper_limit

ALPHA = 0.05
LEAST_FALSE_POSITIVES = 5
_Z = float(stats.norm.isf(ALPHA / 2))


@dataclass(frozen=True)
class TruePositiveRate:
    """`tpr` and `interval` are None where there are too few non-members to measure at this FPR."""

    fpr: float
    tpr: float | None
    interval: tuple[float, float] | None

    def __str__(self) -> str:
        value = "not measurable at this size" if self.tpr is None else f"{self.tpr:.2%}"
        return f"TPR at {self.fpr * 100:g}% FPR: {value}"


@dataclass(frozen=True)
class Evaluation:
    """How well an attack's scores tell members from non-members, with 95% intervals.

    Attributes:
        members: The number of members' scores.
        non_members: The number of the others.
        auc: The chance that a member outscores a non-member, with ties counted as half.
        auc_interval: Its interval (DeLong et al., 1988).
        chance_band: Where the AUC of uninformative scores lies 95% of the time. Being inside it is no evidence of DP.
        rates: The true-positive rate at each false-positive rate that was asked for.
        roc_fpr: The false-positive rates of points on the ROC curve, evenly spaced on a log scale.
        roc_tpr: Their true-positive rates.
    """

    members: int
    non_members: int
    auc: float
    auc_interval: tuple[float, float]
    chance_band: tuple[float, float]
    rates: tuple[TruePositiveRate, ...]
    roc_fpr: tuple[float, ...]
    roc_tpr: tuple[float, ...]


def evaluate(
    scores: ArrayLike,
    members: ArrayLike,
    records: ArrayLike | None = None,
    fprs: Sequence[float] = (0.001, 0.01, 0.1),
) -> Evaluation:
    """Measure a membership attack against the truth: its AUC, and the members that it finds at few false alarms.

    Args:
        scores: Larger means "member".
        members: 1 for each score of a member, and otherwise 0.
        records: Each score's record. Give it where a record is scored both as a member and as a non-member.
        fprs: The false-positive rates at which to measure.

    >>> evaluate([0.9, 0.4, 0.6, 0.1], [1, 1, 0, 0]).auc
    0.75
    """
    scores, members = _checked(scores, members)
    inside, outside = np.sort(scores[members]), np.sort(scores[~members])
    groups = np.arange(len(scores)) if records is None else np.unique(np.ravel(records), return_inverse=True)[1]
    area, spread = _auc_and_error(scores, members, groups)
    # With a lone member the AUC is uniform, and the normal band would be too wide.
    by_chance = min(
        _Z * _error_by_chance(scores, members, groups), (1 - ALPHA) / 2 + 1 / max(len(inside), len(outside))
    )
    false_positives = np.unique(
        np.geomspace(min(LEAST_FALSE_POSITIVES, len(outside)), len(outside), 40).round().astype(int)
    )
    return Evaluation(
        members=len(inside),
        non_members=len(outside),
        auc=area,
        auc_interval=_auc_interval(area, spread, min(len(inside), len(outside))),
        chance_band=(max(0.0, 0.5 - by_chance), min(1.0, 0.5 + by_chance)),
        rates=tuple(_true_positive_rate(inside, outside, fpr) for fpr in fprs),
        roc_fpr=tuple((false_positives / len(outside)).tolist()),
        roc_tpr=tuple(_caught(inside, outside, int(allowed)) / len(inside) for allowed in false_positives),
    )


def auc(scores: np.ndarray, members: np.ndarray) -> float:
    """The chance that a member outscores a non-member, with ties counted as half."""
    return float(_share_below(np.sort(scores[~members]), scores[members]).mean())


def auc_with_interval(scores: ArrayLike, members: ArrayLike, units: ArrayLike) -> tuple[float, tuple[float, float]]:
    """The AUC and its 95% interval. The scores of one of the `units`, a record or a person, are one observation."""
    scores, members = _checked(scores, members)
    groups = np.unique(np.ravel(units), return_inverse=True)[1]
    area, spread = _auc_and_error(scores, members, groups)
    count = min(int(members.sum()), int((~members).sum()), int(groups.max()) + 1)
    if count < 2:
        return area, (0.0, 1.0)
    # With few units the standard error is itself uncertain.
    return area, _auc_interval(area, spread * float(special.stdtrit(count - 1, 1 - ALPHA / 2)) / _Z, count)


def _checked(scores: ArrayLike, members: ArrayLike) -> tuple[np.ndarray, np.ndarray]:
    scores, members = np.ravel(scores).astype(np.float64), np.ravel(members)
    if scores.shape != members.shape or not np.isin(members, (0, 1)).all():
        raise ValueError(f"members must hold a 0 or a 1 for each of the {len(scores)} scores")
    if np.isnan(scores).any():
        raise ValueError(f"score {np.argmax(np.isnan(scores))} is NaN")
    if members.all() or not members.any():
        raise ValueError("scores are needed for both members and non-members")
    return scores, members.astype(bool)


def _share_below(ordered: np.ndarray, values: np.ndarray) -> np.ndarray:
    return (np.searchsorted(ordered, values, "left") + np.searchsorted(ordered, values, "right")) / (2 * len(ordered))


def _auc_and_error(scores: np.ndarray, members: np.ndarray, records: np.ndarray) -> tuple[float, float]:
    """DeLong's standard error, with the influence of one record's scores added up first (Obuchowski, 1997)."""
    inside, outside = scores[members], scores[~members]
    wins, losses = _share_below(np.sort(outside), inside), 1 - _share_below(np.sort(inside), outside)
    area = float(wins.mean())
    influence = np.empty(len(scores))
    influence[members], influence[~members] = (wins - area) / len(inside), (losses - area) / len(outside)
    by_record = np.bincount(records, influence)
    return area, math.sqrt(by_record @ by_record * len(by_record) / max(1, len(by_record) - 1))


def _error_by_chance(scores: np.ndarray, members: np.ndarray, records: np.ndarray) -> float:
    """Where each record is a member in one of two targets, chance is one coin for each record.

    The targets share their shadows, so a record's two scores may be related in either direction.
    """
    inside, outside = int(members.sum()), int((~members).sum())
    if (np.bincount(records, members) == 1).all() and (np.bincount(records, ~members) == 1).all():
        gaps = np.bincount(records, np.where(members, 1, -1) * stats.rankdata(scores))
        return math.sqrt(gaps @ gaps) / (2 * inside * outside)
    return math.sqrt((len(scores) + 1) / (12 * inside * outside))


def _auc_interval(area: float, error: float, pairs: int) -> tuple[float, float]:
    # A perfect split has no spread, but shows only that each of `pairs` independent comparisons came out one way.
    unseen = float(rate_upper_limit(0, pairs, ALPHA / 2))
    return max(0.0, min(area - _Z * error, 1 - unseen)), min(1.0, max(area + _Z * error, unseen))


def _caught(inside: np.ndarray, outside: np.ndarray, false_positives: int) -> int:
    """Members above the lowest threshold that passes at most this many non-members. Ties count against the attack."""
    if false_positives < 0:
        return 0
    if false_positives >= len(outside):
        return len(inside)
    return len(inside) - int(np.searchsorted(inside, outside[-1 - false_positives], "right"))


def _true_positive_rate(inside: np.ndarray, outside: np.ndarray, fpr: float) -> TruePositiveRate:
    """The threshold is itself estimated, so half of α goes to order statistics around it, and half to the members."""
    allowed = math.floor(fpr * len(outside) + 1e-9)
    if allowed < LEAST_FALSE_POSITIVES:
        return TruePositiveRate(fpr, None, None)
    share, total = ALPHA / 4, len(inside)
    fewest, most = (int(count) for count in stats.binom.ppf([share, 1 - share], len(outside), fpr))
    low = 1 - float(rate_upper_limit(total - _caught(inside, outside, fewest - 1), total, share))
    high = float(rate_upper_limit(_caught(inside, outside, most), total, share))
    return TruePositiveRate(fpr, _caught(inside, outside, allowed) / total, (low, high))
