"""Planting gradient canaries or canary clients in a stack of runs, one on every second coordinate of each release."""

import math

import numpy as np
import torch

from accounting.accountant import headline_epsilon
from accounting.statistics import Trials
from accounting.tape import Entry, Tape
from attacks.audit import Check
from attacks.audit.canaries import CanaryScores, check_canaries
from privfed.engine.recipe import Holding, Probe
from privfed.engine.simulation import run_stack, stack_capacity
from privfed.study.audit.method.draws import Draws
from privfed.study.audit.method.recording import Recording
from privfed.study.audit.method.target import Target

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


def plant_canaries(target: Target, recording: Recording, observations: int, most_runs: int, alpha: float) -> Check:
    """Only in the parties with the dearest plan, since the claim is about the worst of them."""
    cell, facts = target.cell, target.cell.facts
    dearest = max(dict.fromkeys(cell.plans), key=lambda plan: headline_epsilon(plan.events, facts.delta))
    widths = [
        max((entry.output.numel() for entry in tape.entries if entry.draw is not None), default=0) * (plan == dearest)
        for tape, plan in zip(recording.run.tapes, cell.plans, strict=True)
    ]
    share = min(1.0, observations / max(1, sum(widths)))
    runs = min(most_runs, math.ceil(observations / sum(widths))) if any(widths) else 0
    few = target.rows[target.rows.places < _ROWS_EACH]
    rows, owners = few.ids, few.owners
    absent = tuple(range(_REAL_CLIENTS, facts.clients)) if target.is_client_level else ()
    held = ~np.isin(owners, absent)
    tapes: list[_CanaryTape] = []
    holdings = []
    for run in range(runs):
        streams = target.streams("canaries", run)
        coins = streams.secret("membership")
        own = tuple(_CanaryTape(coins.random(math.ceil(share * width)) < 0.5) for width in widths)
        holdings.append(Holding(rows[held], owners[held], streams, own))
        tapes += own
    is_personal = recording.run.outcome is not None and recording.run.outcome.personal
    size = stack_capacity(target.recipe()) * (4 if absent and not is_personal else 1)
    for first in range(0, runs, size):
        with Draws(first, holds_entropy=False).held(), target.fresh_code():
            stack = holdings[first : first + size]
            run_stack(target.recipe(), target.records(target.rows), stack, probe=Probe(absent=absent))
    is_member = np.concatenate([np.empty(0, bool), *(tape.is_member for tape in tapes)])
    scores, totals = (
        np.concatenate([np.empty(0), *(getattr(tape.found, part) for tape in tapes)]) for part in ("scores", "totals")
    )
    trials = (Trials(values[is_member], values[~is_member]) for values in (scores, totals))
    return check_canaries(next(trials), next(trials), dearest.events, facts.epsilon, facts.delta, alpha)
