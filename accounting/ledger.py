"""One party's record of what it has released, held to its plan."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from accounting.events import Event, merge
from accounting.plan import Plan, Release
from accounting.pricing.accountant import Epsilon, compose
from accounting.samplers import POISSON, Sampler
from accounting.validation import InvalidValueError, check_count


class OutsidePlanError(RuntimeError):
    """A release was refused, because the plan's ε does not cover it."""


@dataclass(slots=True)
class SampleAccount:
    """What one open sample has been used for."""

    sample_rate: float
    claimed: bool = False
    draw: int | None = None
    stage: int | None = None
    releases: dict[str, int] = field(default_factory=dict)
    sampler: Sampler = POISSON
    units: np.ndarray | None = None


class Ledger:
    """One party's record of what it has released, which refuses whatever its `plan` does not allow."""

    def __init__(self, plan: Plan) -> None:
        self.plan = plan
        self.samples_used = [0] * len(plan.stages)
        self.releases: Counter[str] = Counter()
        self._planned = {r.name: (index, r) for index, stage in enumerate(plan.stages) for r in stage.releases}
        rules = {index: stage.sampler.start() for index, stage in enumerate(plan.stages) if not stage.claimed}
        self.turn_rules = {index: rule for index, rule in rules.items() if rule is not None}

    def planned(self, name: str) -> Release:
        if name not in self._planned:
            raise OutsidePlanError(f"release {name!r} is not in the plan, which has {sorted(self._planned)}")
        return self._planned[name][1]

    def samples_by(self, sampler: Sampler, rate: float) -> int:
        """How many samples the stage with this sampler and rate has had."""
        stages = zip(self.plan.stages, self.samples_used, strict=True)
        return sum(used for stage, used in stages if (stage.sampler, stage.sample_rate) == (sampler, rate))

    def charge(self, name: str, account: SampleAccount) -> float:
        """Enter one release and return its noise multiplier, or refuse it.

        A sample's first release pays for all that its stage allows, since stopping early may depend on the outputs.
        """
        index, release = self._planned.get(name) or (0, self.planned(name))
        if account.stage is None:
            self._open(name, index, account)
        elif account.stage != index:
            raise OutsidePlanError(f"release {name!r} is not planned to share a sample with {list(account.releases)}")
        made = account.releases.get(name, 0)
        if made == release.repeats:
            raise OutsidePlanError(f"the plan allows release {name!r} {made} time(s) on one sample; draw a new sample")
        account.releases[name] = made + 1
        self.releases[name] += 1
        return release.noise_multiplier

    def _open(self, name: str, index: int, account: SampleAccount) -> None:
        stage = self.plan.stages[index]
        if account.claimed != stage.claimed:
            planned = "claimed noise" if stage.claimed else "a clipped sum, so it can't take merely claimed noise"
            raise OutsidePlanError(f"release {name!r} is planned as {planned}")
        if account.sample_rate != stage.sample_rate and not account.claimed:
            raise OutsidePlanError(
                f"release {name!r} is planned at sample rate {stage.sample_rate}, not {account.sample_rate}"
            )
        if account.sampler is not stage.sampler and account.sampler != stage.sampler and not account.claimed:
            raise OutsidePlanError(f"release {name!r} is planned with {stage.sampler}, not {account.sampler}")
        if self.samples_used[index] >= stage.samples:
            raise OutsidePlanError(f"the budget is spent: the plan allows {stage.samples} samples for {name!r}")
        if index in self.turn_rules:
            if account.units is None:
                raise OutsidePlanError(f"release {name!r} limits the units' turns, so it needs the sample's units")
            self.turn_rules[index].admit(self.samples_used[index], account.units)
        self.samples_used[index] += 1
        account.stage = index

    @property
    def events(self) -> tuple[Event, ...]:
        return merge(stage.event(used) for stage, used in zip(self.plan.stages, self.samples_used, strict=True))

    def spent(self, delta: float = 1e-5) -> Epsilon:
        """ε of the releases so far. If when to stop depended on their outputs, report the plan's ε instead."""
        return compose(self.events, delta)

    def restore(self, samples_used: Sequence[int], releases: dict[str, int]) -> None:
        if any(self.samples_used):
            raise InvalidValueError("state", "can only be loaded before the first release")
        if len(samples_used) != len(self.plan.stages):
            raise InvalidValueError("state", "was saved under another plan")
        counts = [check_count("samples_used", used) for used in samples_used]
        for index, rule in self.turn_rules.items():
            if counts[index]:
                rule.resume(counts[index])
        self.samples_used = counts
        self.releases = Counter(releases)
