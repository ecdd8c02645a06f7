"""One whole run on the real data, which the accounting, flow, noise and sampling checks read."""

from collections import Counter
from dataclasses import dataclass, replace

from accounting.tape import Entry
from attacks.audit.noise import NoiseSample
from privfed.engine.channel import Observer, ObserverName
from privfed.engine.recipe import Holding, Probe
from privfed.study.audit.method.target import AuditTape, Target, round_number
from privfed.study.audit.method.views import View

_WHOLE_NOISE_ROWS = 8


@dataclass(frozen=True)
class Recording:
    holding: Holding
    probe: Probe
    tapes: tuple[AuditTape, ...]
    noise: list[NoiseSample]
    views: dict[Observer, View]
    personal_models: bool


def record(target: Target, asked: ObserverName | None) -> Recording:
    noise: list[NoiseSample] = []
    seen: Counter[str] = Counter()

    def inspect(party: int, _: int, entry: Entry) -> None:
        scaled = (entry.output - entry.before_noise) / (entry.clip * entry.noise_multiplier)
        if scaled.isfinite().all():
            seen[entry.name] += 1
            where = entry.name, target.party_name(party), round_number(entry)
            whole = seen[entry.name] <= _WHOLE_NOISE_ROWS
            noise.append(NoiseSample.of(*where, scaled.numpy(), laplace=entry.noise == "laplace", whole=whole))

    views = {observer: View() for observer in _observers(target, asked)}
    # A participant who is sampled in secret would see other rounds in each replay.
    watching = tuple(observer.client for observer in views if observer.name == "participant")
    tapes, probe = target.tapes(inspect), Probe(clients=watching if target.is_client_level else ())
    holding = replace(target.holding("recorded"), tapes=tapes)
    outcome = target.run([holding], probe, subscriptions=[(observer, view.add) for observer, view in views.items()])
    return Recording(holding, probe, tapes, noise, views, outcome.personal)


def _observers(target: Target, asked: ObserverName | None) -> list[Observer]:
    """The server sees all that a participant does. Two participants take turns, so that each one's data varies too."""
    cell, observers = target.cell, [Observer("final-model")]
    if cell.covers("server") or asked == "server":
        observers.insert(0, Observer("server"))
    if (cell.covers("participant") or asked == "participant") and not cell.covers("server"):
        observers[:0] = [Observer("participant", client) for client in range(min(2, cell.facts.clients))]
    return observers
