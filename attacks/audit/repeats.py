"""Signs that a table of scores lists the same canaries many times, so that its rows are not independent trials.

Ties alone are no sign: guesses, votes and rounded or saturated scores tie by nature. But independent canaries that tie
are members in a share that rises with the score, and in numbers that vary by chance. Copies are neither.
"""

import math
from dataclasses import dataclass

import numpy as np
from scipy import special

_LEVEL = 1e-6
_LEAST_VALUES = 10
_JITTER_RATIO = 10


@dataclass(frozen=True)
class _Levels:
    """The distinct scores in rising order, and how many members and non-members have each."""

    values: np.ndarray
    members: np.ndarray
    others: np.ndarray

    @property
    def sizes(self) -> np.ndarray:
        return self.members + self.others


def sign_of_repeats(
    scores: np.ndarray, is_member: np.ndarray, generator: np.random.Generator, has_ids: bool = False
) -> str | None:
    """What shows that rows are repeated, in words, or None. The order of the rows does not matter.

    Ids may be mere row numbers, so they clear only a tie among rows that are otherwise distinct.
    """
    levels = _levels(scores, is_member)
    if _mean_rank(levels.members, levels.sizes) < _mean_rank(levels.others, levels.sizes):
        levels = _Levels(-levels.values[::-1], levels.members[::-1], levels.others[::-1])
    is_cleared = has_ids and np.sum(levels.sizes == 1) >= len(scores) / 2
    return (
        _equal_counts(levels)
        or (None if is_cleared else _one_sided_tie(levels))
        or _scattered_ties(levels)
        or _long_runs(levels, generator)
        or _many_peaks(levels)
    )


def with_telling_tie_first(
    scores: np.ndarray, is_member: np.ndarray, generator: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """A score that only one group has gives it away, and no threshold finds it. So it is moved to that group's end.

    It is chosen on an eighth of the rows, which are then left out.
    """
    if not _one_sided_tie(_levels(scores, is_member)):
        return scores, is_member
    is_spent = generator.random(len(scores)) < 1 / 8
    levels = _levels(scores[is_spent], is_member[is_spent])
    tie = int(np.argmax(levels.sizes * ((levels.members == 0) | (levels.others == 0))))
    end = scores.max() if levels.members[tie] else scores.min()
    return np.where(scores == levels.values[tie], end, scores)[~is_spent], is_member[~is_spent]


def _levels(scores: np.ndarray, is_member: np.ndarray) -> _Levels:
    """Scores count as tied if the gaps between them are all far smaller than all other gaps."""
    values, places = np.unique(scores, return_inverse=True)
    gaps = np.diff(values / 2)
    largest = np.sort(gaps)[::-1][_LEAST_VALUES - 2 : len(scores) // 2 + 1]
    ratios = -np.diff(np.log(np.maximum(largest, 1e-300)))
    if len(ratios) and ratios.max() > math.log(_JITTER_RATIO):
        starts = np.r_[True, gaps >= largest[np.argmax(ratios)]]
        values, places = values[starts], (np.cumsum(starts) - 1)[places]
    members, others = (np.bincount(places[side], minlength=len(values)) for side in (is_member, ~is_member))
    return _Levels(values, members, others)


def _mean_rank(counts: np.ndarray, sizes: np.ndarray) -> float:
    return float(np.average(np.cumsum(sizes) - sizes / 2, weights=counts))


def _equal_counts(levels: _Levels) -> str | None:
    counts = np.r_[levels.members, levels.others]
    counts = counts[counts > 0]
    if len(counts) < _LEAST_VALUES or counts.max() == 1:
        return None
    for copies in (int(np.bincount(counts[counts > 1]).argmax()), int(np.gcd.reduce(counts))):
        multiples = int(np.sum(counts % copies == 0))
        # No count that chance made is a multiple of `copies` more often than this. The two totals may be by design.
        if copies > 1 and _is_beyond_chance(multiples - 2, len(counts) - 2, 0.75 / math.sqrt(copies)):
            return f"{multiples:,} of the {len(counts):,} distinct rows occur {copies:,} times, or a multiple of that"
    return None


def _one_sided_tie(levels: _Levels) -> str | None:
    """Many members and no one else have one score, although many non-members score higher. Or the reverse."""
    sides = (("members", levels.members[::-1], levels.others[::-1]), ("non-members", levels.others, levels.members))
    for name, own, opposite in sides:
        beyond, against = np.cumsum(own + opposite) - own - opposite, np.cumsum(opposite)
        tied = (own > 1) & (opposite == 0)
        copies, beyond, against = own[tied], beyond[tied], against[tied]
        # The chance that none of those opposite rows fell on this score, which is hypergeometric.
        logs = _log_orders(beyond, against) - _log_orders(beyond + copies, against)
        if len(logs) and logs.min() < math.log(_LEVEL / len(logs)):
            return f"{copies[np.argmin(logs)]:,} {name} and no one else share a score, among the other group's scores"
    return None


def _scattered_ties(levels: _Levels) -> str | None:
    """Most scores repeat, each within one group, and they lie on no grid, as votes and rounded scores would."""
    repeated = levels.sizes > 1
    if repeated.sum() < _LEAST_VALUES or repeated.mean() < 0.75:
        return None
    is_one_sided = (levels.members == 0) | (levels.others == 0)
    changes = np.abs(np.diff(np.log(np.maximum(np.diff(levels.values / 2), 1e-300))))
    if is_one_sided[repeated].mean() < 0.95 or np.mean(changes < 0.2) > 0.3:
        return None
    return f"{repeated.sum():,} irregular scores are each shared by several members, or by several non-members"


def _long_runs(levels: _Levels, generator: np.random.Generator) -> str | None:
    """In order of score, a run of members gives way to a run of non-members too often."""
    is_member = np.repeat(np.tile([True, False], len(levels.values)), np.c_[levels.members, levels.others].ravel())
    places = np.repeat(np.arange(len(levels.values)), levels.sizes)
    is_member = is_member[np.argsort(places + generator.random(len(places)) / 2)]
    starts = np.flatnonzero(np.r_[True, is_member[1:] != is_member[:-1]])
    lengths = np.diff(np.r_[starts, len(is_member)])
    shorter = np.minimum(lengths[:-1], lengths[1:])[is_member[starts[:-1]]]
    for length in (32, 16, 8, 4, 3, 2):
        # Chance gives at most 1/4 for each further row. The rest is room for a few duplicates, and one real edge.
        if _is_beyond_chance(int(np.sum(shorter >= length)) - 1, len(shorter), (1 / 3) ** (length - 1)):
            return f"in order of score, members and non-members alternate in runs of {length} or more"
    return None


def _many_peaks(levels: _Levels) -> str | None:
    """The members' share goes up and down with the score. That shows copies which overlap, or were rounded together."""
    before = np.cumsum(levels.sizes) - levels.sizes
    for power in range(4, int(math.log2(levels.sizes.sum())) - 3):
        blocks = np.unique(before >> power, return_inverse=True)[1]
        members, sizes = np.bincount(blocks, levels.members), np.bincount(blocks, levels.sizes)
        share = (members[1:] + members[:-1]) / (sizes[1:] + sizes[:-1])
        errors = np.sqrt(share * (1 - share) * (1 / sizes[1:] + 1 / sizes[:-1]))
        rises = np.diff(members / sizes) / np.maximum(errors, 1e-12)
        for deviations in (2, 3, 5):
            clear = np.sign(rises[np.abs(rises) > deviations])
            peaks = int(np.sum(np.diff(clear) < 0))
            if _is_beyond_chance(peaks - 2, len(rises), 1.5 * float(special.ndtr(-deviations))):
                return f"the share of members rises and falls {peaks:,} times with the score, far beyond chance"
    return None


def _is_beyond_chance(count: int, trials: int, rate: float) -> bool:
    return count > 0 and special.bdtrc(count - 1, trials, rate) < _LEVEL


def _log_orders(total: np.ndarray, taken: np.ndarray) -> np.ndarray:
    return special.gammaln(total + 1) - special.gammaln(total - taken + 1)
