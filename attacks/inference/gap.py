"""How much more often a guess about a record is right when the record was trained on."""

from dataclasses import dataclass

import numpy as np

_DEVIATIONS = 1.96


@dataclass(frozen=True)
class Gap:
    """A guess's accuracy on `members` and on `non_members`. With no leak, 95% of gaps are within ± `margin`."""

    members: float
    non_members: float
    margin: float


def member_gap(right: np.ndarray, members: np.ndarray) -> Gap:
    """The accuracies in two runs, where a fair coin put each record into one and left it out of the other.

    Whatever a guess owes to the population, it owes on both sides, so only their gap is a leak.

    Args:
        right: Whether each guess was right, [2, records].
        members: Whether that run held the record, [2, records].

    >>> found = member_gap(np.array([[1, 0, 1], [0, 1, 1]]), np.array([[1, 0, 1], [0, 1, 0]]))
    >>> found.members, round(found.non_members, 2)
    (1.0, 0.33)
    """
    right, members = np.asarray(right, dtype=bool), np.asarray(members, dtype=bool)
    if right.shape != members.shape or right.ndim != 2 or len(right) != 2 or (members[0] == members[1]).any():
        raise ValueError("expected two arrays [2, records], with each record a member of exactly one run")
    inside, outside = (right & members).any(0), (right & ~members).any(0)
    margin = _DEVIATIONS * max(1, int(np.count_nonzero(inside != outside))) ** 0.5 / len(inside)
    return Gap(float(inside.mean()), float(outside.mean()), float(margin))
