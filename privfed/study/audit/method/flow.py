"""The flow check: with the mechanism's outputs held fixed, other private data must not change a covered view."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
import torch

from accounting import ReplayError
from attacks.audit import Check, Finding
from privfed.engine.channel import WORLD, Observer, ObserverName
from privfed.engine.recipe import Holding, Probe, Records
from privfed.study.audit.method.recording import Recording
from privfed.study.audit.method.target import Target
from privfed.study.audit.method.views import Key, View

_MOST_FINDINGS = 8
_WORLDS = (
    "other records, in clients of other sizes and one class each",
    "other records, in clients of other sizes",
    "other records, and a client that is missing or has none",
)


@dataclass(frozen=True)
class _World:
    """`kept` is the participant whose data and coins are as they were recorded."""

    description: str
    records: Records
    holding: Holding
    probe: Probe
    kept: int | None


def check_flow(check: Check, target: Target, recording: Recording, replays: int, asked: ObserverName | None) -> None:
    cell, views = target.cell, recording.views
    covered = {observer for observer in views if cell.covers(observer.name, recording.personal_models)}
    compared = {o: view for o, view in views.items() if o in covered or o.name == asked}
    for world in _worlds(target, recording, replays):
        watching = {o: View(view) for o, view in compared.items() if o.name != "participant" or o.client == world.kept}
        error = _replay(target, recording, world, watching)
        changed = {o: keys for o, view in watching.items() if (keys := view.differences(views[o], error is None))}
        if not changed and error is None:
            continue
        again = {o: View(wanted=changed.get(o, ())) for o in watching}
        same = _World("the same data", target.records, recording.holding, recording.probe, None)
        if _replay(target, recording, same, again) or any(again[o].differences(views[o]) for o in covered & set(again)):
            check.doubts.append(
                "A replay on the same data gives other messages, so the method has randomness of its own. Draw it "
                "from the federation's streams, and all noise through the mechanism."
            )
            return
        for observer, keys in changed.items():
            findings = [_finding(target, world, observer, key, again[observer], watching[observer]) for key in keys]
            if observer in covered:
                check.findings += findings[:_MOST_FINDINGS]
            else:
                check.doubts.append(
                    f"No claim is made for this view, which is outside the guarantee. {findings[0].text}"
                )
                del compared[observer]
        if error is not None:
            check.findings.append(error)
        if check.findings:
            break
    names = list(dict.fromkeys(observer.name for observer in views if observer in covered))
    messages = sum(len(views[observer].digests) for observer in covered)
    check.evidence |= {"observers": names, "messages": messages, "replays": replays}
    outcome = "Private data reaches a covered view around the mechanism" if check.findings else "No bit changed"
    check.summary = (
        f"{outcome}: {messages:,} message(s) seen by {', '.join(names) or 'no one'} were replayed on other data."
    )
    outside = [name for name in ("server", "final-model") if name not in names]
    check.limits += [f"The view of the {name} observer is outside the guarantee." for name in outside]
    check.limits.append(
        f"A leak that none of the {replays} other data set(s) sets off, or that bypasses the channel, is unseen."
    )
    if any(tape.is_full for tape in recording.tapes):
        check.limits.append("The later releases were too large to store, and public noise stood in for them.")


def _replay(target: Target, recording: Recording, world: _World, views: dict[Observer, View]) -> Finding | None:
    tapes = target.tapes(following=recording.tapes)
    try:
        listeners = [(observer, view.add) for observer, view in views.items()]
        target.run([replace(world.holding, tapes=tapes)], world.probe, world.records, listeners)
    except ReplayError as error:
        party = next((party for party, tape in enumerate(tapes) if tape.diverged), 0)
        number, name = (tapes[party].round or 0) + 1, target.party_name(party)
        text = f"On {world.description}, the releases differ ({name}, round {number}): {error}."
        return Finding(text, subject=tapes[party].diverged, round=number, client=name)
    return None


def _finding(target: Target, world: _World, observer: Observer, key: Key, recorded: View, replayed: View) -> Finding:
    ours, theirs = recorded.payloads.get(key), replayed.payloads.get(key)
    size: float | None = None
    if (key in recorded.digests) != (key in replayed.digests):
        change = "is sent on one data set and not on the other"
    elif ours is None or theirs is None:
        change = "comes at another place in the transcript"
    elif ours.shape != theirs.shape:
        change, size = (
            f"changes shape from {tuple(ours.shape)} to {tuple(theirs.shape)}",
            abs(ours.numel() - theirs.numel()),
        )
    else:
        largest = float((ours.double() - theirs.double()).abs().nan_to_num(torch.inf, torch.inf).max())
        change, size = (
            f"changes in {int((ours != theirs).sum()):,} of {ours.numel():,} values, by up to {largest:.3g}",
            largest,
        )
    sender, number = target.client_name(key.sender), max(1, key.round + (key.receiver != WORLD))
    text = (
        f"Message {key.name!r} from {sender} to {target.client_name(key.receiver)} in round {number} {change}, on "
        f"{world.description}. The {observer.name} observer sees it."
    )
    return Finding(text, subject=key.name, round=number, client=sender, size=size)


def _worlds(target: Target, recording: Recording, count: int) -> Iterator[_World]:
    """The public and test splits stay as they are. Secret streams are fresh, and public ones the same."""
    facts, base = target.cell.facts, recording.holding
    participants = [observer.client for observer in recording.views if observer.name == "participant"]
    for index, description in enumerate(_WORLDS[:count]):
        generator = base.streams.child("world", index).secret("data")
        kept = participants[index] if index < len(participants) else None
        free, others = base.owners != kept, np.array([client for client in range(facts.clients) if client != kept])
        rows, owners, probe = base.rows[free], base.owners.copy(), recording.probe
        x, y, donors = target.records.x.clone(), target.records.y.clone(), generator.permutation(rows)
        x[rows] = 1.25 * x[donors] + 0.1 * torch.from_numpy(generator.standard_normal(x[rows].shape, dtype=np.float32))
        y[rows] = y[donors]
        is_held = ~free | (generator.random(len(free)) < 0.8)
        if len(others):
            owners[free] = generator.choice(others, len(rows), p=generator.dirichlet(np.full(len(others), 3.0)))
            # Every client keeps a record, since only the last data set asks for a client without any.
            anchors = np.flatnonzero(free)[: len(others)]
            owners[anchors], is_held[anchors] = others[: len(anchors)], True
        if index == 0:
            y[rows] = torch.from_numpy(owners[free] % facts.classes)
        if index == 2:
            is_held &= owners != facts.clients - 1
            probe = replace(probe, absent=(facts.clients - 1,))
        own = {} if kept is None else {kept: base.streams}
        holding = Holding(base.rows[is_held], owners[is_held], target.holding("world", index).streams, own_streams=own)
        yield _World(description, replace(target.records, x=x, y=y), holding, probe, kept)
