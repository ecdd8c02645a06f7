"""The neighbouring batches that the code is tried on."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from attacks.audit.probe.declared import Declared
from attacks.audit.probe.subject import Batch, Canary, Subject, Unit

Place = Literal["first", "middle", "last"]
_USUAL_OTHERS, _LATER_STEPS, _LATE_STEP = 32, 14, 60


@dataclass(frozen=True, eq=False)
class Pair:
    """Two sessions that differ in a canary, in one step. The `before` and `after` other steps get `without`.

    `copies` of the canary put the batches that many neighbours apart. A `fragile` pair may be too odd for the code.
    """

    canary: Canary
    others: list[Unit]
    replaced: bool
    place: Place = "last"
    copies: int = 1
    before: int = 0
    after: int = 0
    fragile: bool = False
    crowd: str = ""

    @property
    def planted(self) -> Batch:
        return self._with([self.canary.unit] * self.copies)

    @property
    def without(self) -> Batch:
        return self._with([self.canary.opposite] * self.copies if self.replaced else [])

    @property
    def sessions(self) -> tuple[list[Batch], list[Batch]]:
        """The batches of the session with the canary, and of the one without."""
        without = [self.without] * (self.before + 1 + self.after)
        return [*without[: self.before], self.planted, *without[self.before + 1 :]], without

    @property
    def name(self) -> str:
        name = self.canary.name + (f" (each of {self.copies:,} copies)" if self.copies > 1 else "")
        if self.others:
            where = {"first": "before", "middle": "in the middle of", "last": "after"}[self.place]
            others = f"{len(self.others):,} other{'s' * (len(self.others) > 1)} {self.crowd}"
            name += f" ({where} {others.strip()})"
        return f"{name} in step {self.before + 1}" if self.before or self.after else name

    def with_copies(self, copies: int) -> "Pair":
        if not self.replaced:
            return replace(self, copies=copies)
        copies = min(copies, len(self.others) + 1)
        return replace(self, copies=copies, others=self.others[copies - 1 :])

    def _with(self, units: list[Unit]) -> Batch:
        at = {"first": 0, "middle": len(self.others) // 2, "last": len(self.others)}[self.place]
        return self.others[:at] + units + self.others[at:]


class Pairs:
    """`sizes` are the numbers of other units. Under add/remove they go from none to twice the expected batch."""

    def __init__(self, subject: Subject, declared: Declared, least_size: int) -> None:
        self._subject, self._declared, batch = subject, declared, declared.batch
        sizes = {least_size, 1, 2, batch - 1, batch, batch + batch // 2, 2 * batch - 1, 2 * batch}
        self.sizes = [batch - 1] if declared.replaced else sorted(size for size in sizes if size >= least_size)
        self.least_size, self._pool = least_size, subject.ordinary(max(self.sizes))
        first = subject.canaries[0]
        self.smallest, self.largest = self.of(first, self.sizes[0]), self.of(first, self.sizes[-1])
        self.usual = self.of(first, batch - 1 if declared.replaced else max(1, min(batch, _USUAL_OTHERS) - 1))

    def of(self, canary: Canary, size: int, place: Place = "last") -> Pair:
        return Pair(canary, self._pool[:size], self._declared.replaced, place)

    def single_steps(self, thorough: bool) -> Iterator[Pair]:
        """The most telling come first, in case time runs out."""
        canaries, usual = self._subject.canaries, len(self.usual.others)
        for size in dict.fromkeys((self.sizes[0], usual)):
            yield from (self.of(canary, size) for canary in reversed(canaries))
        for canary in self._subject.special_canaries():
            yield replace(self.of(canary, self.sizes[0]), fragile=True)
        if not thorough:
            return
        yield from self._crowded()
        yield from self._bad()
        for size in self.sizes:
            places: list[Place] = ["last", "first", "middle"]
            for place in places[: size + 1]:
                yield self.of(canaries[0], size, place)
                yield self.of(canaries[-1], size, place)
        yield from (
            replace(self.of(canary, usual, "first"), fragile=True) for canary in self._subject.special_canaries()
        )

    def _crowded(self) -> Iterator[Pair]:
        """With the steps that follow, which may take a clip norm from this one."""
        usual, replaced = len(self.usual.others), self._declared.replaced
        for size in [usual] if replaced else dict.fromkeys((usual, 2)):
            for crowd, (others, canaries) in self._subject.crowds(size).items():
                for own in canaries:
                    yield Pair(own, others, replaced, after=min(1, self._declared.steps - 1), fragile=True, crowd=crowd)

    def _bad(self) -> Iterator[Pair]:
        """Units that hold NaN, infinity or a number whose square overflows."""
        subject, opposite = self._subject, self._subject.canaries[0].unit
        for name, unit in subject.bad_units().items():
            canary = Canary(f"a {subject.unit_name} with {name}", unit, opposite, np.zeros_like(subject.offset))
            for size in dict.fromkeys((self.sizes[0], len(self.usual.others))):
                yield replace(self.of(canary, size), fragile=True)

    def sessions(self) -> Iterator[Pair]:
        """The canary in one step, early or late, with the steps that follow it."""
        steps, subject, size = self._declared.steps, self._subject, len(self.usual.others)
        if steps < 2:
            return
        starts = [(canary, 0) for canary in (subject.canaries[0], subject.canaries[-1], subject.short_canary())]
        starts += [(subject.canaries[0], min(step, steps - 2)) for step in (1, _LATE_STEP)]
        for canary, before in dict.fromkeys(starts):
            yield replace(self.of(canary, size), before=before, after=min(_LATER_STEPS, steps - before - 1))
