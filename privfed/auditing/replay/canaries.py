"""Planting gradient canaries or canary clients in a stack of runs, one on every second coordinate of each release."""

import math

import numpy as np
import torch

from accounting.cycle import Cycle
from accounting.mechanisms.stack import FIRST_CANARY
from accounting.mechanisms.tape import Entry, Tape
from accounting.pricing.accountant import headline_epsilon
from accounting.shares import Share
from accounting.units import UnitLists
from attacks.audit import Check
from attacks.audit.canaries import NO_CANARY, CanaryAttack, CanaryScores
from privfed.auditing.replay.draws import Draws
from privfed.auditing.replay.recording import Recording
from privfed.auditing.replay.target import Target
from privfed.engine.holdings import Holding, Intervention
from privfed.engine.simulation import run_stack, stack_capacity

_ROWS_EACH, _REAL_CLIENTS = 4, 3


class _CanaryTape(Tape):
    """It scores one party's canaries. Where noise is shared, `pool` gathers the earlier parties' shares of a sum."""

    def __init__(self, is_member: np.ndarray, pool: dict[int | None, np.ndarray]) -> None:
        super().__init__(canaries=np.flatnonzero(is_member))
        self.is_member, self.found, self._pool = is_member, CanaryScores(len(is_member)), pool
        self._turns: dict[str, _Turns] = {}

    def keep(self, entry: Entry) -> None:
        is_share = isinstance(entry.process, Share)
        if entry.draw is None or not (len(self.is_member) or is_share):
            return
        part = slice(None if is_share else len(self.is_member))
        seen = torch.sub(entry.output[part], entry.before_noise[part]).numpy() / entry.clip
        if is_share:
            seen = seen.reshape(entry.slots, -1).sum(0) + self._pool.pop(entry.round, 0)
            if not len(self.is_member):
                self._pool[entry.round] = seen
                return
        seen = seen[: len(self.is_member)]
        if isinstance(entry.sampler, Cycle):
            turns = self._turns.setdefault(entry.name, _Turns(entry))
            self.found.observe_turn(entry.noise_multiplier, *turns.whitened(entry, seen))
        else:
            self.found.observe(entry.draw, entry.sample_rate, entry.noise_multiplier, seen, entry.noise == "laplace")


class _Turns:
    """One release's public turns, as an attacker follows them."""

    def __init__(self, entry: Entry) -> None:
        self._states = entry.process.start(), entry.process.start()
        self._draws: dict[int | None, int] = {}

    def whitened(self, entry: Entry, seen: np.ndarray) -> list[np.ndarray]:
        """What was seen, and what a canary on each coordinate would have added."""
        ids = FIRST_CANARY + np.arange(len(seen))
        number = np.array([self._draws.setdefault(entry.draw, len(self._draws))])
        signal = entry.sampler.chooses(UnitLists.of([ids]), np.ones(1), np.zeros(1), number).astype(float)
        pairs = zip(self._states, (seen, signal), strict=True)
        return [values if state is None else state.whiten(values) for state, values in pairs]


def plant_canaries(target: Target, recording: Recording, canaries: int, most_runs: int | None, alpha: float) -> Check:
    """Only in the parties with the dearest plan, since the claim is about the worst of them.

    There are two places for each canary.
    """
    cell, facts, run = target.cell, target.cell.facts, recording.run
    dearest = max(dict.fromkeys(cell.plans), key=lambda plan: headline_epsilon(plan.events, facts.delta))
    widths = [
        max((e.output.numel() // e.slots for e in tape.entries if e.draw is not None), default=0) * (plan == dearest)
        for tape, plan in zip(run.tapes, cell.plans, strict=True)
    ]
    if facts.privacy.pools_steps:  # the last client's release comes after all other shares of its sum
        widths = [0] * (len(widths) - 1) + widths[-1:]
    if not any(widths):
        check = Check("canaries", limits=[NO_CANARY], evidence={"members": 0, "non_members": 0})
        return check.skip("No release is sampled and clipped by the mechanism, so none can carry a canary.")
    runs = math.ceil(2 * canaries / sum(widths))
    if most_runs is not None:
        runs = min(runs, most_runs)
    share = min(1.0, 2 * canaries / (runs * sum(widths)))
    widths = [math.ceil(share * width) for width in widths]
    attack = CanaryAttack(runs * sum(widths), dearest.events, target.cell.claimed_epsilon, facts.delta, alpha)
    absent = tuple(range(_REAL_CLIENTS, facts.clients)) if target.is_client_level else ()
    rows = target.rows[target.rows.places < _ROWS_EACH].of_clients(np.array(absent), invert=True)
    records, is_personal = target.records(target.rows), run.outcome is not None and run.outcome.personal
    size = stack_capacity(target.recipe()) * (4 if absent and facts.privacy.is_usual and not is_personal else 1)
    for first in range(0, runs, size):
        tapes: list[_CanaryTape] = []
        holdings = []
        for number in range(first, min(runs, first + size)):
            streams = target.streams("canaries", number)
            coins = streams.secret("membership")
            pool: dict[int | None, np.ndarray] = {}
            own = tuple(_CanaryTape(coins.random(width) < 0.5, pool) for width in widths)
            holdings.append(Holding(rows.ids, rows.owners, streams, own))
            tapes += own
        with Draws(first, holds_entropy=False).held(), target.fresh_code():
            run_stack(target.recipe(), records, holdings, intervention=Intervention(absent=absent))
        parts = ((tape.is_member, tape.found.scores, tape.found.totals) for tape in tapes)
        attack.add(*map(np.concatenate, zip(*parts, strict=True)))
    return attack.check()
