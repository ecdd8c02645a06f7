"""Planting gradient canaries or canary clients in a stack of runs, one on every second coordinate of each release."""

import math

import numpy as np
import torch

from accounting.mechanisms.tape import Entry, Tape
from accounting.pricing.accountant import headline_epsilon
from attacks.audit import Check
from attacks.audit.canaries import NO_CANARY, CanaryAttack, CanaryScores
from privfed.auditing.replay.draws import Draws
from privfed.auditing.replay.recording import Recording
from privfed.auditing.replay.target import Target
from privfed.engine.holdings import Holding, Intervention
from privfed.engine.simulation import run_stack, stack_capacity

_ROWS_EACH, _REAL_CLIENTS = 4, 3


class _CanaryTape(Tape):
    def __init__(self, is_member: np.ndarray) -> None:
        super().__init__(canaries=np.flatnonzero(is_member))
        self.is_member, self.found = is_member, CanaryScores(len(is_member))

    def keep(self, entry: Entry) -> None:
        if entry.draw is not None and len(self.is_member):
            part = slice(len(self.is_member))
            seen = torch.sub(entry.output[part], entry.before_noise[part]).numpy() / entry.clip
            self.found.observe(entry.draw, entry.sample_rate, entry.noise_multiplier, seen, entry.noise == "laplace")


def plant_canaries(target: Target, recording: Recording, canaries: int, most_runs: int | None, alpha: float) -> Check:
    """Only in the parties with the dearest plan, since the claim is about the worst of them.

    There are two places for each canary.
    """
    cell, facts, run = target.cell, target.cell.facts, recording.run
    dearest = max(dict.fromkeys(cell.plans), key=lambda plan: headline_epsilon(plan.events, facts.delta))
    widths = [
        max((entry.output.numel() for entry in tape.entries if entry.draw is not None), default=0) * (plan == dearest)
        for tape, plan in zip(run.tapes, cell.plans, strict=True)
    ]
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
    size = stack_capacity(target.recipe()) * (4 if absent and not is_personal else 1)
    for first in range(0, runs, size):
        tapes: list[_CanaryTape] = []
        holdings = []
        for number in range(first, min(runs, first + size)):
            streams = target.streams("canaries", number)
            coins = streams.secret("membership")
            own = tuple(_CanaryTape(coins.random(width) < 0.5) for width in widths)
            holdings.append(Holding(rows.ids, rows.owners, streams, own))
            tapes += own
        with Draws(first, holds_entropy=False).held(), target.fresh_code():
            run_stack(target.recipe(), records, holdings, intervention=Intervention(absent=absent))
        parts = ((tape.is_member, tape.found.scores, tape.found.totals) for tape in tapes)
        attack.add(*map(np.concatenate, zip(*parts, strict=True)))
    return attack.check()
