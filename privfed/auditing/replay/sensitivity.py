"""The sensitivity check: each unit adds one vector, within the clip norm, that no other unit's data can change."""

from dataclasses import replace

import numpy as np
import torch

from attacks.audit import Check, Finding
from privfed.auditing.replay.family import Family
from privfed.auditing.replay.runs import Conditions, Run, execute
from privfed.auditing.replay.target import Target
from privfed.auditing.replay.violations import between_runs, within_run

# float32 can flip a ReLU when a batch changes shape, so a change is confirmed in float64 if the method runs in it.
_PRECISIONS = (
    (Conditions(dtype=torch.float64, spread=1e-7), 1e-14),
    (Conditions(spread=1e-3), 3e-7),
)
_UNSTABLE = (
    "Units' vectors follow a random generator's position, or blow up rounding errors, so only data sets of the same "
    "shape were compared. A vector that depends on other units' labels or number is unseen."
)


class Sensitivity:
    """The sensitivity check, which compares what each replay handed to its mechanisms with what its base did."""

    def __init__(self, target: Target) -> None:
        self.check = Check("sensitivity")
        self._target = target
        self._longest, self._releases, self._runs, self._has_moved = 0.0, 0, 0, False

    @property
    def is_unstable(self) -> bool:
        return _UNSTABLE in self.check.limits

    def inspect(self, run: Run) -> None:
        """A run by itself."""
        if violation := next(within_run(run), None):
            self._add(violation.finding(self._target, run))
        norms = (norm for tape in run.tapes for handed in tape.handed for norm in handed.norms.values())
        self._longest = max([self._longest, *filter(np.isfinite, norms)])

    def inspect_populations(self, recorded: Run) -> None:
        """Each party's budget is spent on all its records, so none may have two parties."""
        if self._target.is_client_level:
            return
        held = [np.intersect1d(tape.population, recorded.world.rows.ids) for tape in recorded.tapes]
        ids, parties = np.unique(np.concatenate(held), return_counts=True)
        if len(ids) and parties.max() > 1:
            names = [self._target.party_name(party) for party, own in enumerate(held) if ids[parties.argmax()] in own]
            text = (
                f"{int((parties > 1).sum()):,} record(s) are in the releases of more than one party, such as "
                f"{names[0]} and {names[1]}, and each party spends the whole budget on them."
            )
            self._add(Finding(text, client=names[0], size=int(parties.max())))

    def compare(self, family: Family, run: Run) -> None:
        if run.world.watched is None:
            return
        self.inspect(run)
        self._runs += 1
        self._releases += sum(len(tape.handed) for tape in run.tapes)
        self._has_moved = self._has_moved or _has_moved(family.base, run)
        if not self.check.findings and any(between_runs(self._target, family.base, run)):
            family.repeated  # noqa: B018
            self._confirm(family, run)

    def finish(self) -> Check:
        check = self.check
        if not self._releases and not check.findings:
            return check.skip("The method made no release to test.")
        if not self._has_moved and not check.findings:
            check.doubts.append("No change of the data moved any release, so nothing was tested.")
        check.evidence |= {"neighbours": self._runs, "releases": self._releases, "longest_probe": self._longest}
        length = f"reached {self._longest:.5f} clip norms" if self._longest else "was zero or not recorded"
        check.summary = f"In {self._releases:,} releases on {self._runs} data sets, a unit's own vector {length}."
        check.limits.append("A fault that needs other records than those tried is unseen.")
        return check

    def _confirm(self, family: Family, run: Run) -> None:
        """A change stands if it is still there once rounding and the positions of random draws are ruled out."""
        is_random = family.base.draws.was_used or run.draws.was_used
        for precision, shake in _PRECISIONS:
            conditions = replace(precision, is_levelled=is_random)
            base = family.base_under(conditions)
            if base.error or (again := family.replay(run.world, conditions)).error:
                continue
            violation = next(between_runs(self._target, base, again), None)
            if violation and self._is_stable(family, conditions, shake):
                self._add(violation.finding(self._target, again))
                return
            if violation:
                self._note_unstable()
            elif not is_random:
                return
            break
        else:
            self._note_unstable()
        self._judge_same_shape(family, run, is_random)

    def _is_stable(self, family: Family, conditions: Conditions, shake: float) -> bool:
        base = family.base_under(conditions)

        def changes(control: Run) -> bool:
            return control.error is not None or any(between_runs(self._target, base, control, is_neighbour=True))

        if changes(family.control(conditions, seed=1, shake=shake)):
            return False
        if self._target.is_client_level or not changes(family.control(conditions, coins=1)):
            return True
        # Secret coins may seed a generator whose draws are dealt to the records in turn.
        return not changes(execute(self._target, replace(base.world, rows=base.world.rows[::-1]), base, conditions))

    def _judge_same_shape(self, family: Family, run: Run, is_random: bool) -> None:
        """With equal shapes and equal draws, rounding is equal too, so the first comparison stands as it is."""
        if run.world.relation != "same shape" or run.draws.trail != family.base.draws.trail:
            return
        has_all_vectors = all(len(h.sketches) == len(set(h.units.tolist())) for t in run.tapes for h in t.handed)
        if has_all_vectors or not is_random:
            violation = next(between_runs(self._target, family.base, run))
            self._add(violation.finding(self._target, run))

    def _note_unstable(self) -> None:
        if not self.is_unstable:
            self.check.limits.append(_UNSTABLE)

    def _add(self, finding: Finding) -> None:
        if finding.subject not in {known.subject for known in self.check.findings}:
            self.check.findings.append(finding)


def _has_moved(base: Run, run: Run) -> bool:
    tapes = zip(base.tapes, run.tapes, strict=True)
    pairs = (pair for theirs, ours in tapes for pair in zip(theirs.handed, ours.handed, strict=False))
    return any(not np.array_equal(before.total_sketch, after.total_sketch) for before, after in pairs)
