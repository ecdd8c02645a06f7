"""The data sets that a method is replayed on, in order. The flow and sensitivity checks read the same runs."""

from collections.abc import Iterable, Iterator

from attacks.audit import Check
from attacks.audit.verdict import described
from privfed.auditing.replay import neighbours
from privfed.auditing.replay.family import Family
from privfed.auditing.replay.flow import Flow
from privfed.auditing.replay.reads import listed
from privfed.auditing.replay.runs import Run, World, execute
from privfed.auditing.replay.sensitivity import Sensitivity
from privfed.auditing.replay.target import Target
from privfed.auditing.replay.worlds import OddWorlds, one_class_world

_CLIP_FACTORS = (4, 0.05)
# A NaN record counts as zero, and a huge one has no gradient if the model happens to give it its label.
_QUICK_PROBES = (neighbours.HUGE, neighbours.NAN, neighbours.MISLABELLED)


class Replays:
    """The series of data sets on which a method is replayed, for the flow and sensitivity checks.

    Without `thorough`, it tries one other data set and three small neighbours.
    """

    def __init__(self, target: Target, recorded: Run, thorough: bool) -> None:
        self._target, self._recorded, self._thorough = target, recorded, thorough
        self._flow, self._sensitivity = Flow(target, recorded), Sensitivity(target)
        self._real = Family(target, recorded)
        self._reads = set(recorded.reads)
        self._read_once = set(recorded.reads)
        self._failures: dict[tuple[bool, str], list[str]] = {}
        self._finished = 0

    def checks(self) -> tuple[Check, Check]:
        """It raises IrreproducibleError if the method has randomness that the audit does not hold."""
        self._sensitivity.inspect(self._recorded)
        self._sensitivity.inspect_populations(self._recorded)
        for family, worlds in self._plan():
            for world in worlds:
                run = self._noted(family.replay(world))
                self._flow.compare(family, run)
                self._sensitivity.compare(family, run)
                if family is self._real:
                    self._read_once -= run.reads
                    self._finished += run.error is None or run.has_diverged
                if self._flow.check.findings and self._sensitivity.check.findings:
                    break
        flow = self._flow.finish()
        self._add_failures(flow)
        self._add_reads(flow)
        sensitivity = self._sensitivity.finish()
        for check, other in ((flow, sensitivity), (sensitivity, flow)):
            if other.findings and not check.findings:
                check.limits.append(f"The replays ended early, once {other.name} had refuted the claim.")
        return flow, sensitivity

    def _plan(self) -> Iterator[tuple[Family, Iterable[World]]]:
        target, real = self._target, self._recorded.world
        odd = OddWorlds(target, real)
        yield self._real, [odd.first()]
        if not self._thorough:
            yield from self._family(*neighbours.small_neighbours(target, _QUICK_PROBES, {}))
            return
        small, worlds = neighbours.small_neighbours(target, neighbours.PROBES, {})
        yield from self._family(small, [*worlds, neighbours.small_same_shape(target, small)])
        for stage in (self._other_clips, self._whole_runs):
            for step in stage(odd):
                if self._flow.check.findings or self._sensitivity.check.findings:
                    return
                yield step

    def _other_clips(self, _: OddWorlds) -> Iterator[tuple[Family, Iterable[World]]]:
        """Every setting that is named like a clip norm is tried at other values too."""
        settings = self._target.cell.settings
        clips = {name: value for name, value in settings.items() if "clip" in name and type(value) is float}
        for factor in _CLIP_FACTORS if clips else ():
            scaled = {name: value * factor for name, value in clips.items()}
            probes = (neighbours.MISLABELLED, neighbours.HUGE)
            yield from self._family(*neighbours.small_neighbours(self._target, probes, scaled))

    def _whole_runs(self, odd: OddWorlds) -> Iterator[tuple[Family, Iterable[World]]]:
        target, real = self._target, self._recorded.world
        assert self._recorded.outcome is not None
        for world in (*neighbours.real_neighbours(target, real), *odd.rest(self._recorded.outcome)):
            yield self._real, [world]
        easy = one_class_world(target, real)
        yield from self._family(easy, [OddWorlds(target, easy).mixed("On mixed labels, after a run on one class")])

    def _family(self, base: World, worlds: list[World]) -> Iterator[tuple[Family, Iterable[World]]]:
        run = self._noted(execute(self._target, base), is_base=True)
        if run.error is None:
            self._sensitivity.inspect(run)
            yield Family(self._target, run), worlds

    def _noted(self, run: Run, is_base: bool = False) -> Run:
        self._reads |= run.reads
        if run.error is not None and (is_base or not run.has_diverged):
            has_empty_client = not run.world.rows.sizes(self._target.clients).all()
            where = run.world.description[0].lower() + run.world.description[1:]
            self._failures.setdefault((has_empty_client, described(run.error)), []).append(where)
        return run

    def _add_failures(self, check: Check) -> None:
        """A method may reject a client without records. Any other exception leaves the claim open."""
        for (has_empty_client, error), places in self._failures.items():
            if has_empty_client and self._finished:
                check.warnings.append(
                    f"With a client that has no records, the audited code raised {error}, which gives it away."
                )
                check.limits.append(f"These runs were skipped, as the method raised: {'; '.join(places)}.")
            else:
                check.doubts.append(f"The audited code raised {error}, {places[0]}. Fix that, and audit it again.")

    def _add_reads(self, check: Check) -> None:
        if self._read_once and not check.findings and (cached := self._read_once - self._real.repeated.reads):
            check.doubts.append(
                f"Only the first run read raw records at {listed(cached)}, so the method keeps a value between runs, "
                "as in a file. Replays can't test that value. Remove the cache, and audit it again."
            )
        if self._reads:
            check.evidence["raw_reads"] = [str(read) for read in sorted(self._reads)]
            check.limits.append(
                f"Raw records are read outside a release at {listed(self._reads)}. What is computed from them could "
                "leak on data that was not tried."
            )
