"""One run of the program: its tape, and which samples belong to which step."""

import os
import sys
from collections import Counter
from collections.abc import Callable
from contextlib import AbstractContextManager, ExitStack
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NoReturn

from .places import place
from .tape import Event, Plan, Tape, TapeWriter

_exit = os._exit
_LONGER = 25


@dataclass
class Step:
    """The releases that follow one sample. All numbers count events of their kind on the tape."""

    fetches: list[int]
    draws: list[int]
    calls: list[int]
    node: int | None
    is_direct: bool
    """Whether no optimiser stepped between its batches and its noise."""
    scales: dict[int, float] = field(default_factory=dict)
    """For each site, its least scale."""
    counted: list[tuple[int, float, float]] = field(default_factory=list)
    """What accountants were told of it: the accountant, the noise multiplier and the rate."""


@dataclass
class _Fresh:
    """What has happened to batches since the last step began."""

    used: dict[int, int] = field(default_factory=dict)
    trained: list[int] = field(default_factory=list)
    spent: list[int] = field(default_factory=list)
    draws: list[int] = field(default_factory=list)
    is_sample: bool = False


class Session:
    """The state that the recorder's watches share during one run: the plan, the tape, and the current step."""

    def __init__(self, plan: Plan) -> None:
        self.plan, self.out = plan, TapeWriter(Path(plan.out))
        self.recorded = Tape(Path(plan.replays)) if plan.replays else None
        self.counts: Counter[str] = Counter()
        self.step: Step | None = None
        self.node: int | None = None
        """The Flower node whose code is running, and the number of its `call` if that is for training."""
        self.call: int | None = None
        self.live_size: int | None = None
        """Of the batch that is in use and has had no backward pass."""
        self.is_taping = True
        self.is_planting_everywhere = False
        self._fresh, self._calls = _Fresh(), list[int]()
        self._servers = self._fresh
        self._latest: tuple[int, int] | None = None
        self._first_release: Any = None
        self._said: set[Any] = set()
        self._contexts = ExitStack()
        self.after_optimiser: Callable[[Any], None] = lambda _: None

    def keep(self, context: AbstractContextManager[Any]) -> None:
        """Enter a context for the rest of the process."""
        self._contexts.enter_context(context)

    def enter(self, kind: str, /, **fields: Any) -> int:
        """Write an event, and return its number among those of its kind."""
        self.out.write(kind, **fields)
        self.counts[kind] += 1
        return self.counts[kind] - 1

    def once(self, kind: str, /, **fields: Any) -> None:
        if (key := (kind, *fields.values())) not in self._said:
            self._said.add(key)
            self.enter(kind, **fields)

    def counterpart(self, kind: str) -> Event | None:
        """In a replay, the recorded event that the next of this kind repeats."""
        return self.recorded.at(kind, self.counts[kind]) if self.recorded else None

    def canary(self, kind: str) -> int | None:
        """The number of the canary for the next event of this kind, if it is to get one."""
        return self.plan.planted.get(f"{kind} {self.counts[kind]}")

    def cannot_follow(self, what: str, where: str | None = None) -> None:
        self.once("unfollowed", what=what, place=where or place())

    @property
    def steps(self) -> int:
        return self.counts["step"] + (self.step is not None)

    def use(self, fetch: int, loader_pass: int, size: int) -> None:
        """A batch is computed with. That can be long after its fetch, as when a loader looks ahead."""
        if self._latest != (fetch, loader_pass):
            self._latest, self.live_size = (fetch, loader_pass), size
            self.once("used", loader_pass=loader_pass)
        if not (self.step and fetch in self.step.fetches):
            self._fresh.used[fetch] = loader_pass

    def backward(self) -> None:
        self.live_size = None
        if self._latest and (fetch := self._latest[0]) in self._fresh.used:
            if fetch not in self._fresh.trained[-1:]:
                self._fresh.trained.append(fetch)
            self.once("trained", loader_pass=self._latest[1])

    def optimised(self, optimiser: Any) -> None:
        self.after_optimiser(optimiser)
        self._fresh.spent += self._fresh.trained
        self._fresh.trained = []

    def drew_rows(self, draw: int, size: int | None) -> None:
        """Rows were picked at random: `size` of them, or all in a new order."""
        self._fresh.draws.append(draw)
        if size is not None and not self.counts["fetch"]:
            self._fresh.is_sample, self.live_size = True, size

    def switch(self, node: int | None, call: int | None = None) -> None:
        """Hand the turn to a Flower node, or back to the server."""
        if call is not None:
            self._calls.append(call)
        if node != self.node:
            self._close()
            if self.node is None:
                self._servers = self._fresh
            self._fresh, self._latest, self.live_size = self._servers if node is None else _Fresh(), None, None
        self.node, self.call = node, call

    def step_for(self, release: Any) -> tuple[Step, bool]:
        """The step that a release belongs to, and whether it begins it. `release` tells its site and size."""
        step, fresh = self.step, self._fresh
        if step and self.plan.is_client_level:
            return step, False
        has_come_round = release == self._first_release
        if step and not (fresh.used or fresh.is_sample or has_come_round):
            return step, False
        self._close()
        last_pass = next(reversed(fresh.used.values()), None)
        fetches = fresh.trained or fresh.spent or [fetch for fetch, own in fresh.used.items() if own == last_pass]
        calls = self._calls if self.node is None else [] if self.call is None else [self.call]
        self.step = Step(fetches, fresh.draws, calls, self.node, is_direct=not fresh.spent or bool(fresh.trained))
        if self.node is None:
            self._calls = []
        # With no batch to go by, a step ends when its first release comes again.
        self._first_release = None if fetches else release
        self._fresh, self.live_size = _Fresh(), None
        self._decide_whether_to_go_on()
        return self.step, True

    def finish(self, how: str) -> NoReturn:
        """End the process, though the program may have left threads running."""
        self._close()
        self.enter("end", how=how)
        self.out.flush()
        sys.stdout.flush()
        sys.stderr.flush()
        _exit(0)

    def _close(self) -> None:
        if self.step:
            self.enter("step", number=self.counts["step"], **vars(self.step), is_taped=self.is_taping)
            self.step = None
            if self.counts["step"] % 16 == 1:
                self.out.flush()

    def _decide_whether_to_go_on(self) -> None:
        plan, number = self.plan, self.counts["step"]
        if self.recorded is None:
            # Only a run with loaders can be shortened afterwards.
            most = plan.most_steps * (1 if self.counts["fetch"] else _LONGER)
            self.is_taping &= number < most and self.out.size < plan.most_bytes
        elif number == plan.stop_after or not (self.counterpart("step") or {"is_taped": True})["is_taped"]:
            self.step = None
            self.finish("stopped")
