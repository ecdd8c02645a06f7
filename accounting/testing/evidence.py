"""Testing one pair in rounds. Each round chooses events on all earlier runs, and tests them on new ones."""

import math
from dataclasses import dataclass

import numpy as np

from accounting.statistics import rate_upper_limit
from accounting.testing.conjunctions import conjunctions
from accounting.testing.events import SHORT, Chooser, Event, rough_epsilon
from accounting.testing.runs import Runner, Runs

FIRST_SHARE = 0.9
"""Of a round's level, for its plainest event or one that already looks like a leak. The others share the rest."""

_MOST_NUMBERS = 2e7
_MOST_PLAIN = 6
_PLAIN_RUNS = 64_000
_PROVING = 5.5
"""Counts that stay apart by so many standard errors refute."""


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

    def rough_epsilon(self, delta: float, errors: float) -> float:
        more, fewer = self.counts[::-1] if self.event.likelier else self.counts
        return float(rough_epsilon(more, fewer, self.runs, delta, errors))


def least_epsilon(more: int, fewer: int, runs: int, delta: float, level: float) -> float:
    """The ε that an event proves with these counts, by Clopper and Pearson's limits."""
    missed, happened = rate_upper_limit([runs - more, fewer], runs, level / 2)
    return math.log(max((1 - missed - delta) / happened, 1))


class PairTest:
    """The runs made so far on one pair, and the evidence of its latest round."""

    def __init__(self, runner: Runner, claim: Claim) -> None:
        self.runner = runner
        self.claim = claim
        self.sides: list[Runs] = []
        self.evidence: list[Evidence] = []
        self.last_round = (0, 1.0)
        """Its new runs, and the level of its favourite event."""
        self.saw_a_difference = False
        """Whether some round showed, beyond chance, that the output depends on the side."""
        self._lead: tuple[Event, float] | None = None

    def extend(self, total: int, level: float) -> None:
        """Run each side up to `total` times. A correct mechanism is refuted with probability at most `level`."""
        self.sides = self.sides or self.runner.draw(total // 4)
        events = self._chooser().events(self.claim.floating_point)
        favourite = events[0].text if events else None
        if self._lead and self._lead[1] > 0:
            lead, surprise = self._lead
            events = list({event.text: event for event in [*events, lead]}.values())
            favourite = lead.text if surprise > 2 else favourite
        fresh = self.runner.draw(total - len(self.sides[0]))
        shares = [
            FIRST_SHARE if event.text == favourite else (1 - FIRST_SHARE) / max(len(events) - 1, 1) for event in events
        ]
        self.evidence = [
            self._measure(event, fresh, share * level) for event, share in zip(events, shares, strict=True)
        ]
        self.sides = [old + new for old, new in zip(self.sides, fresh, strict=True)]
        self.last_round = len(fresh[0]), FIRST_SHARE * level
        self.saw_a_difference |= any(found.rough_epsilon(0, errors=3) > 0 for found in self.evidence)
        # The margin keeps a mechanism with no slack from looking suspect on its common outputs.
        self._lead = self._chooser().lead(1.1 * self.claim.epsilon)

    def _chooser(self) -> Chooser:
        return Chooser(self.sides[0], self.sides[1], self.runner.forms, self.claim.delta)

    def _measure(self, event: Event, fresh: list[Runs], level: float) -> Evidence:
        first, second = (int(event.happens(runs).sum()) for runs in fresh)
        counts = (second, first) if event.likelier else (first, second)
        runs, delta = len(fresh[0]), self.claim.delta
        likely = float(rough_epsilon(*counts, runs, delta, errors=1))
        return Evidence(event, (first, second), runs, least_epsilon(*counts, runs, delta, level), likely)

    @property
    def refutation(self) -> Evidence | None:
        """The plainest evidence that refutes the claim."""
        refuting = (found for found in self.evidence if found.epsilon > self.claim.epsilon)
        return min(refuting, key=lambda found: found.event.effort, default=None)

    def plainest(self, found: Evidence, level: float) -> Evidence:
        """Trade a refutation for one that is easier to read, if new runs bear that out. The verdict stays."""
        total = len(self.sides[0])
        # A fitted score can't be checked by hand, so it is worth more runs to be rid of one.
        times = min(max(_PLAIN_RUNS // total, 2), 8) if found.event.fitted else 2
        costly = total > _PLAIN_RUNS and not found.event.fitted
        if costly or found.event.artefact or len(found.event.text) <= SHORT or not self._fits(times):
            return found
        epsilon, errors = self.claim.epsilon, _PROVING / times**0.5
        plain = [
            *self._chooser().plain_events(epsilon, errors),
            *conjunctions(self.sides[0], self.sides[1], self.claim.delta, errors),
        ]
        events = [event for event in plain if event and event.promise > epsilon and event.effort < found.event.effort]
        events.sort(key=lambda event: event.effort)
        if not events:
            return found
        # The plainest may be borderline, so the strongest is tried too.
        events = [*events[: _MOST_PLAIN - 1], max(events, key=lambda event: event.promise)]
        fresh = self.runner.draw(times * total)
        measured = (self._measure(event, fresh, level / len(events)) for event in events)
        return next((other for other in measured if other.epsilon > self.claim.epsilon), found)

    @property
    def likely_epsilon(self) -> float:
        return max((found.likely_epsilon for found in self.evidence), default=-math.inf)

    @property
    def worth_more_runs(self) -> bool:
        """The evidence suggests a leak, and four times the runs fit in memory.

        Every round has its share of the level from the start, so this choice adds no false alarms.
        """
        # A real leak's surprise doubles with each round, and that of chance stays as it is.
        bar = max(math.sqrt(len(self.sides[0]) / 32_000), 1)
        suspect = self._lead is not None and self._lead[1] > bar
        return self._fits(4) and (suspect or self.likely_epsilon > 1.02 * self.claim.epsilon + 0.01)

    def _fits(self, times: int) -> bool:
        return times * max(runs.exact.size for runs in self.sides) <= _MOST_NUMBERS

    @property
    def suspicion(self) -> Evidence | None:
        """Evidence that is short of refuting, but that chance would seldom give."""
        strong = (found for found in self.evidence if found.rough_epsilon(self.claim.delta, 2.5) > self.claim.epsilon)
        return min(strong, key=lambda found: found.event.effort, default=None)

    @property
    def is_constant(self) -> bool:
        """Every run on both sides gave the same output."""
        both = self.sides[0] + self.sides[1]
        numbers = np.nan_to_num(both.numbers)
        return len(both.distinct_forms[0]) == 1 and bool((numbers == numbers[0]).all())

    @property
    def is_continuous(self) -> bool:
        """Every output has the same form, and most are unlike any other."""
        runs = self.sides[0]
        return len(self.runner.forms) == 1 and len(np.unique(np.nansum(runs.numbers, 1))) > 0.9 * len(runs)
