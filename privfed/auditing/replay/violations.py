"""Where the inputs of two runs' releases break the rule that each unit adds one short vector of its own."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from attacks.audit import Finding
from privfed.auditing.replay.runs import Run
from privfed.auditing.replay.tapes import Handed
from privfed.auditing.replay.target import Target

_SLACK = 1e-4
_ROUNDING_OF_SUMS = 4e-6
_ROOM_OF_SKETCHES = 1.4  # a sketch's length is only approximate


@dataclass(frozen=True)
class Violation:
    """A release in which some unit did not add just one short vector of its own.

    `text` completes a sentence about the release, and says what `size` measures.
    """

    party: int
    handed: Handed
    text: str
    size: float

    def finding(self, target: Target, run: Run) -> Finding:
        client, name, number = target.party_name(self.party), self.handed.name, self.handed.round
        text = f"{run.world.description}, release {name!r} ({client}, round {number}) {self.text}."
        return Finding(text, subject=name, round=number, client=client, size=self.size)


def within_run(run: Run) -> Iterator[Violation]:
    """What one run shows by itself, so that neither rounding nor randomness can explain it."""
    for party, tape in enumerate(run.tapes):
        for handed in tape.handed:
            if not np.isfinite(handed.total_sketch).all():
                yield Violation(party, handed, "is not finite, which reveals a unit whatever the noise", np.inf)
            for unit, norm in handed.norms.items():
                if not norm <= 1 + _SLACK:
                    text = f"holds a vector of {norm:.4g} clip norms after clipping"
                    if (turns := int((handed.units == unit).sum())) > 1:
                        text = f"lists one unit {turns} times, which then adds {norm:.4g} clip norms to it"
                    yield Violation(party, handed, text, norm)


def differing_units(target: Target, base: Run, run: Run) -> set[int]:
    """The units that only one of the two holds, or that they hold in different forms."""
    rows = base.world.rows.differing(run.world.rows)
    if not target.is_client_level:
        return set(rows.ids.tolist())
    return set(rows.owners.tolist()) | (set(base.world.intervention.absent) ^ set(run.world.intervention.absent))


def between_runs(target: Target, base: Run, run: Run, is_neighbour: bool = False) -> Iterator[Violation]:
    """What changed although its own data did not. With `is_neighbour`, whole sums are compared whatever the world."""
    differing = differing_units(target, base, run)
    relation = "neighbour" if is_neighbour else run.world.relation
    for party, (theirs, ours) in enumerate(zip(base.tapes, run.tapes, strict=True)):
        for before, after in zip(theirs.handed, ours.handed, strict=False):
            if found := _compare(before, after, differing, relation):
                yield Violation(party, after, *found)


def _compare(before: Handed, after: Handed, differing: set[int], relation: str) -> tuple[str, float] | None:
    moved = {
        unit: size
        for unit in before.sketches.keys() & after.sketches.keys()
        if (size := _length(after.sketches[unit] - before.sketches[unit])) > _SLACK
    }
    others = [size for unit, size in moved.items() if unit not in differing]
    if relation == "other":
        return _others_changed(others) if others else None
    units, units_before = set(after.units.tolist()), set(before.units.tolist())
    if strangers := len((units ^ units_before) - differing):
        return f"samples {strangers} unit(s) in one of the two runs only, although their data is the same", strangers
    own = (units | units_before) & differing
    if relation == "same shape" and units == units_before == after.sketches.keys() and len(moved) <= len(own):
        return None  # as many vectors changed as units did, if in other places: a method may shuffle them
    if others:
        return _others_changed(others)
    shift = after.total_sketch - before.total_sketch
    if own <= before.sketches.keys() | after.sketches.keys():
        explained = sum(after.sketches.get(unit, 0) - before.sketches.get(unit, 0) for unit in own)
        if (size := _length(shift - explained)) > _SLACK + _ROUNDING_OF_SUMS * len(units):
            return f"has other units whose vectors change, by {size:.2g} clip norms in all", size
        return None
    if relation == "same shape":
        return None
    # Claimed noise is added to a value that has no vector for each unit.
    if after.total is not None and before.total is not None:
        size, room = _length(after.total.astype(np.float64) - before.total), 1 + _SLACK
    else:
        size, room = _length(shift), _ROOM_OF_SKETCHES
    return (f"moves by {size:.4g} times its declared sensitivity", size) if size > room * len(own) + _SLACK else None


def _others_changed(sizes: list[float]) -> tuple[str, float]:
    return f"has {len(sizes)} other unit(s) whose vectors change, by up to {max(sizes):.2g} clip norms", max(sizes)


def _length(vector: np.ndarray) -> float:
    return float(np.sqrt(vector @ vector))
