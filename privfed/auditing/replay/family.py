"""A base world, whose outputs are recorded, and the runs that replay them on other worlds."""

from dataclasses import replace
from functools import cached_property

from privfed.auditing.replay.runs import USUAL, Conditions, Run, World, execute
from privfed.auditing.replay.target import Target


class IrreproducibleError(Exception):
    """Two runs on the same data and with the same seeds differ, so no comparison would mean anything."""


class Family:
    """A base world's recorded runs, one under each of the conditions that a check asks for, and their replays."""

    def __init__(self, target: Target, base: Run) -> None:
        self.target, self.base = target, base
        self._bases = {USUAL: base}
        self._controls: dict[tuple[Conditions, Conditions], Run] = {}

    def base_under(self, conditions: Conditions) -> Run:
        if conditions not in self._bases:
            self._bases[conditions] = execute(self.target, self.base.world, None, conditions)
        return self._bases[conditions]

    def replay(self, world: World, conditions: Conditions = USUAL) -> Run:
        return execute(self.target, world, self.base_under(conditions), conditions)

    def control(self, conditions: Conditions, **changes: float) -> Run:
        """A run that should show no difference: the base's own data, replayed under slightly changed conditions."""
        key = conditions, replace(conditions, **changes)  # type: ignore[arg-type]
        if key not in self._controls:
            self._controls[key] = execute(self.target, self.base.world, self.base_under(conditions), key[1])
        return self._controls[key]

    @cached_property
    def repeated(self) -> Run:
        """The base, replayed with nothing changed. Checks ask for it before they blame a difference on the data."""
        again = self.control(USUAL)
        changed = again.views.differences(self.base.views, again.error is None)
        inputs = zip(again.tapes, self.base.tapes, strict=True)
        pairs = (pair for ours, theirs in inputs for pair in zip(ours.handed, theirs.handed, strict=False))
        is_same = all(ours.total_sketch.tobytes() == theirs.total_sketch.tobytes() for ours, theirs in pairs)
        personal = self.base.outcome is not None and self.base.outcome.personal
        if again.error or not is_same or any(self.target.cell.covers(o.name, personal) for o in changed):
            raise IrreproducibleError
        return again
