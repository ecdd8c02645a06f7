"""One whole run on the real data, which the accounting, flow, noise and sampling checks read."""

from collections import Counter
from dataclasses import dataclass

from accounting.mechanisms.tape import Entry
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

    def inspect(party: int, entry: Entry) -> None:
        scaled = (entry.output - entry.before_noise) / (entry.clip * entry.noise_multiplier)
        if scaled.isfinite().all():
            seen[entry.name] += 1
            where = entry.name, target.party_name(party), round_number(entry)
            whole = seen[entry.name] <= _WHOLE_NOISE_ROWS
            noise.append(NoiseSample.of(*where, scaled.numpy(), laplace=entry.noise == "laplace", whole=whole))

    return Recording(execute(target, real_world(target, is_watched), inspect=inspect), noise)
