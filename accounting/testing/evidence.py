"""Testing one pair in rounds. Each round chooses events on all earlier runs, and tests them on new ones."""

import math
import reprlib
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from accounting.statistics import rate_upper_limit
from accounting.testing.events import Chooser, Event, rough_epsilon
from accounting.testing.runs import Runs, Sampler

FIRST_SHARE = 0.9
"""Of a round's level, for its plainest event. The other events share the rest."""

_MOST_NUMBERS = 2e7


@dataclass(frozen=True)
class Claim:
    epsilon: float
    delta: float
    floating_point: bool


@dataclass(frozen=True)
class Evidence:
    """How often an event happened on each side, in runs that had no part in choosing it."""

    event: Event
    counts: tuple[int, int]
    runs: int
    epsilon: float
    """A lower bound, at the round's level."""
    likely_epsilon: float
    """Only one standard error below the estimate. It steers the search, and refutes nothing."""


def least_epsilon(more: int, fewer: int, runs: int, delta: float, level: float) -> float:
    """The ε that an event proves with these counts, by Clopper and Pearson's limits."""
    missed, happened = rate_upper_limit([runs - more, fewer], runs, level / 2)
    return math.log(max((1 - missed - delta) / happened, 1))


class PairTest:
    """The runs made so far on one pair, and the evidence of its latest round."""

    def __init__(self, sampler: Sampler, claim: Claim) -> None:
        self.sampler = sampler
        self.claim = claim
        self.sides: list[Runs] = []
        self.evidence: list[Evidence] = []

    def extend(self, total: int, level: float) -> None:
        """Run each side up to `total` times. A correct mechanism is refuted with probability at most `level`."""
        self.sides = self.sides or self.sampler.draw(total // 4)
        chooser = Chooser(self.sides[0], self.sides[1], self.sampler.forms, self.claim.delta)
        events = chooser.events(self.claim.floating_point)
        fresh = self.sampler.draw(total - len(self.sides[0]))
        shares = [(1 - FIRST_SHARE) / (len(events) - 1) if place else FIRST_SHARE for place in range(len(events))]
        self.evidence = [
            self._measure(event, fresh, share * level) for event, share in zip(events, shares, strict=True)
        ]
        self.sides = [old + new for old, new in zip(self.sides, fresh, strict=True)]

    def _measure(self, event: Event, fresh: list[Runs], level: float) -> Evidence:
        first, second = (int(event.happens(runs).sum()) for runs in fresh)
        counts = (second, first) if event.likelier else (first, second)
        runs, delta = len(fresh[0]), self.claim.delta
        likely = float(rough_epsilon(*counts, runs, delta, errors=1))
        return Evidence(event, (first, second), runs, least_epsilon(*counts, runs, delta, level), likely)

    @property
    def refutation(self) -> Evidence | None:
        """The plainest evidence that refutes the claim."""
        return next((found for found in self.evidence if found.epsilon > self.claim.epsilon), None)

    @property
    def likely_epsilon(self) -> float:
        return max((found.likely_epsilon for found in self.evidence), default=-math.inf)

    @property
    def worth_more_runs(self) -> bool:
        """The estimate is above the claim, and four times the runs fit in memory."""
        fits = 4 * max(runs.exact.size for runs in self.sides) <= _MOST_NUMBERS
        return fits and self.likely_epsilon > 1.02 * self.claim.epsilon + 0.01

    @property
    def is_continuous(self) -> bool:
        """Every output has the same form, and most are unlike any other."""
        runs = self.sides[0]
        return len(self.sampler.forms) == 1 and len(np.unique(np.nansum(runs.numbers, 1))) > 0.9 * len(runs)


def describe(found: Evidence, inputs: Sequence[Any], claim: Claim) -> str:
    claimed = f"{claim.epsilon:g}" + (f" at δ = {claim.delta:g}" if claim.delta else "")
    digits = 2 if found.epsilon > claim.epsilon + 0.01 else 4
    lines = [
        f"ε is at least {math.floor(found.epsilon * 10**digits) / 10**digits}, above the claimed {claimed}",
        f"  event: {found.event.text}",
        *(
            f"  chance {count / found.runs:.3g} ({count:,} of {found.runs:,} runs) "
            f"on the {side} input, {show_input(data)}"
            for side, count, data in zip(("first", "second"), found.counts, inputs, strict=True)
        ),
    ]
    if found.event.artefact:
        lines.append(
            "  The cause is a floating-point artefact: the output's last bits depend on the input. Events that ignore "
            "them did not refute the claim. Draw the noise on a fixed grid, or round the output to one."
        )
    return "\n".join(lines)


def show_input(data: Any) -> str:
    short = reprlib.Repr()
    short.maxlist = short.maxtuple = short.maxset = short.maxdict = 40
    short.maxstring = short.maxother = 200
    return short.repr(data.tolist() if isinstance(data, np.ndarray | np.generic) else data)
