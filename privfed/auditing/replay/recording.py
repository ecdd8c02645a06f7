"""One whole run on the real data, which the accounting, flow, noise and sampling checks read."""

from collections import Counter
from dataclasses import dataclass

import numpy as np

from accounting.mechanisms.tape import Entry
from accounting.noise.processes import NoiseState
from attacks.audit.noise import NoiseSample
from privfed.auditing.replay.runs import Run, execute
from privfed.auditing.replay.tapes import round_number
from privfed.auditing.replay.target import Target
from privfed.auditing.replay.worlds import real_world

_WHOLE_NOISE_ROWS = 8


@dataclass(frozen=True)
class Recording:
    run: Run
    noise: list[NoiseSample]


def record(target: Target, is_watched: bool) -> Recording:
    """With `is_watched`, the witnesses' vectors are kept too."""
    noise: list[NoiseSample] = []
    seen: Counter[str] = Counter()
    states: dict[tuple[int, str], NoiseState | None] = {}

    def inspect(party: int, entry: Entry) -> None:
        scaled = ((entry.output - entry.before_noise) / (entry.clip * entry.noise_multiplier)).numpy()
        state = states.setdefault((party, entry.name), entry.process.start())
        if state is not None:
            scaled = state.whiten(scaled)
        if np.isfinite(scaled).all():
            seen[entry.name] += 1
            where = entry.name, target.party_name(party), round_number(entry)
            whole = seen[entry.name] <= _WHOLE_NOISE_ROWS
            noise.append(NoiseSample.of(*where, entry.process.to_normal(scaled), whole=whole))

    return Recording(execute(target, real_world(target, is_watched), inspect=inspect), noise)
