"""The runs of an audit, and what each replay shows against the recording."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from privfed.auditing.subjects.program.data_file import Change
from privfed.auditing.subjects.program.runs import Run, Runner


@dataclass
class Neighbour:
    """A replay on other data. `on` are the steps that hold its canary, where those are known.

    If it `replaces` a unit, its shifts are up to twice what adding one gives.
    """

    name: str
    run: Run
    base: Run
    on: set[int] | None = None
    replaces: bool = False
    shows_outputs: bool = True

    @cached_property
    def shifts(self) -> dict[str, np.ndarray]:
        """For each kind of noise and each step that was replayed whole: the shift in scales of the noise."""
        steps, releases = self.base.tape["release"], self.run.tape["release"]
        whole = steps[len(releases)]["step"] if len(releases) < len(steps) else steps[-1]["step"] + 1
        sums = {kind: np.zeros(whole) for kind in ("gaussian", "laplace")}
        for recorded, replayed in zip(steps, releases, strict=False):
            if recorded["step"] < whole:
                kind = self.base.tape["site"][recorded["site"]]["kind"]
                sums[kind][recorded["step"]] += replayed["squares" if kind == "gaussian" else "total"]
        return {"gaussian": np.sqrt(sums["gaussian"]), "laplace": sums["laplace"]}

    @cached_property
    def moved(self) -> np.ndarray:
        return np.asarray(self.shifts["gaussian"] + self.shifts["laplace"] != 0)

    @cached_property
    def sites(self) -> set[int]:
        pairs = zip(self.base.tape["release"], self.run.tape["release"], strict=False)
        return {recorded["site"] for recorded, replayed in pairs if replayed["total"] != 0 or replayed["rescaled"]}

    @cached_property
    def rescaled(self) -> tuple[int, int, float] | None:
        """The first step and site whose noise has another scale, and the factor."""
        pairs = zip(self.base.tape["release"], self.run.tape["release"], strict=False)
        return next(((old["step"], old["site"], new["rescaled"]) for old, new in pairs if new["rescaled"]), None)

    @cached_property
    def drift(self) -> tuple[int, dict[str, int]] | None:
        """The first step after which the model's weights differ, and the sizes of those that do."""
        recorded = {event["step"]: event["digests"] for event in self.base.tape["weights"]}
        for event in self.run.tape["weights"]:
            old = recorded.get(event["step"], {})
            if changed := {name: new[1] for name, new in event["digests"].items() if old.get(name, new) != new}:
                return event["step"], changed
        return None

    @cached_property
    def spilt(self) -> list[int]:
        """The steps that moved without the canary."""
        return [] if self.on is None else [step for step in np.flatnonzero(self.moved).tolist() if step not in self.on]

    @property
    def is_aligned(self) -> bool:
        """Whether it drew the same samples as the recording. Other data can change a split or a number of rows."""
        draws = zip(self.base.tape["draw"], self.run.tape["draw"], strict=False)
        datasets = zip(self.base.tape["dataset"], self.run.tape["dataset"], strict=False)
        return all(old["rows"] == new["rows"] for old, new in draws) and all(
            a["size"] == b["size"] for a, b in datasets
        )


@dataclass
class Evidence:
    """All the runs of a program that its checks read.

    `full` is the whole run. `base` is the one that was replayed: the same, or a shortened one if it is long.
    """

    runner: Runner
    full: Run
    base: Run
    neighbours: list[Neighbour] = field(default_factory=list)
    heavy: Neighbour | None = None
    failures: list[Run] = field(default_factory=list)
    has_loader_canary: bool = False

    @cached_property
    def null(self) -> Neighbour:
        """The replay on the same data. It is run only when a difference needs explaining."""
        return self.replay("no canary", "Replaying without a canary")

    @property
    def sites(self) -> set[int]:
        """Those that a canary moved. Other additions of noise make up data, or initial weights."""
        return {site for neighbour in self.neighbours for site in neighbour.sites}

    def replay(self, name: str, title: str, change: Change | None = None, **plan: Any) -> Neighbour:
        limit = min(self.base.plan.seconds, 60 + 10 * self.base.seconds)
        run = self.runner.run(title, self.base.plan, change, replays=self.base.plan.out, seconds=limit, **plan)
        return Neighbour(name, run, self.base)

    def keep(self, neighbour: Neighbour) -> bool:
        if neighbour.run.has_failed:
            self.failures.append(neighbour.run)
        else:
            self.neighbours.append(neighbour)
        return not neighbour.run.has_failed
