"""Neighbours that differ in a row of the data file."""

import numpy as np

from privfed.auditing.subjects.program.data_file import Change
from privfed.auditing.subjects.program.evidence import Evidence, Neighbour

_TURNS = 12


def try_source(evidence: Evidence, rows: int) -> None:
    """A row may turn out to be held out, so others are tried."""
    is_alone = not evidence.neighbours
    for row in dict.fromkeys((rows - 1, 0, rows // 2, rows // 3)):
        for change in (Change("high", row), Change("mild", row)):
            title = "Replaying with a canary in the data file"
            found = evidence.replay("a canary row in the data file", title, change, keeps_signals=is_alone)
            if not found.run.has_failed and found.is_aligned:
                break
        else:
            evidence.failures += [found.run] * found.run.has_failed
            return
        if found.moved.any():
            break
    else:
        return
    found.replaces = True
    evidence.keep(found)
    if is_alone:
        _try_opposites(evidence, found, change)


def _try_opposites(evidence: Evidence, high: Neighbour, change: Change) -> None:
    """With no batch to add a canary to, the sensitivity is how far apart two rows can put the sum."""
    tape = evidence.base.tape
    stop, title = int(np.flatnonzero(high.moved)[:_TURNS][-1]) + 1, "Replaying with opposite rows"
    near = evidence.replay("", title, Change("near", change.row), keeps_signals=True, stop_after=stop)
    for own, other in ((Change("low", change.row), high), (Change("near, relabelled", change.row), near)):
        found = evidence.replay(
            "a row in place of its opposite", title, own, against=other.run.plan.out, stop_after=stop
        )
        if all(not one.run.has_failed and one.is_aligned for one in (found, other)):
            found.replaces, found.shows_outputs = True, False
            evidence.keep(found)
    if evidence.runner.program.relation != "replace-one" and not tape["draw"]:
        # Half of a replacement is too little where every row pulls one way, as in a count.
        first = int(np.argmax(high.moved)) + 1
        added = evidence.replay(
            "one more row", "Replaying with one more row", Change(change.kind, None), stop_after=first
        )
        if not added.run.has_failed and added.run.ending != "diverged":
            added.shows_outputs = False
            evidence.keep(added)
