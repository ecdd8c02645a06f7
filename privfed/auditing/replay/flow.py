"""The flow check: with the mechanism's outputs held fixed, other private data must not change a covered view."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import torch

from attacks.audit import Check, Finding
from privfed.auditing.replay.family import Family
from privfed.auditing.replay.runs import USUAL, Conditions, Run, World, execute
from privfed.auditing.replay.target import Target
from privfed.auditing.replay.views import Key, Views
from privfed.engine.channel import WORLD, Observer

_MOST_FINDINGS = 8
_LEVELLED = Conditions(is_levelled=True)
Changes = dict[Observer, list[Key]]


class Flow:
    """The flow check, which compares each replay's views with its base's, and enters what it finds in `check`."""

    def __init__(self, target: Target, recorded: Run) -> None:
        self.check = Check("flow")
        self._target, self._recorded = target, recorded
        self._personal = recorded.outcome is not None and recorded.outcome.personal
        self._asked = target.asked
        self._replays = 0
        self._generator = target.streams("inboxes").secret("halves")

    def compare(self, family: Family, run: Run) -> None:
        self._replays += 1
        for candidate in self._with_receivers_kept(family, run):
            if self.check.findings:
                return
            if self._changes(family.base, candidate) or candidate.has_diverged:
                family.repeated  # noqa: B018
                self._judge(family, candidate)

    def finish(self) -> Check:
        check, digests = self.check, self._recorded.views.digests
        covered = [observer for observer in digests if self._covers(observer)]
        names = list(dict.fromkeys(observer.name for observer in covered))
        messages = sum(len(digests[observer]) for observer in covered)
        check.evidence |= {"observers": names, "messages": messages, "replays": self._replays}
        outcome = "Private data reaches a covered view around the mechanism" if check.findings else "No bit changed"
        if check.doubts and not check.findings:
            outcome = "No leak was shown"
        check.summary = (
            f"{outcome}: {messages:,} message(s) seen by {', '.join(names) or 'no one'} were replayed on "
            f"{self._replays} other data set(s)."
        )
        outside = [name for name in ("server", "final-model") if not self._covers(Observer(name))]
        check.limits += [f"The view of the {name} observer is outside the guarantee." for name in outside]
        check.limits.append("A leak that none of those data sets sets off, or that bypasses the channel, is unseen.")
        if any(tape.is_full for tape in self._recorded.tapes):
            check.limits.append("The later releases were too large to store, and public noise stood in for them.")
        return check

    def _with_receivers_kept(self, family: Family, run: Run) -> Iterator[Run]:
        """A client's inbox may follow its own data. Where one changed, replay with that client as it was."""
        yield run
        base, world = family.base.world, run.world
        changed = run.views.differences(family.base.views, run.error is None)
        clients = [o.client for o in changed if o.name == "participant" and self._is_compared(o)]
        suspects = np.setdiff1d(
            clients, [*self._kept_clients(base, world), *base.intervention.absent, *world.intervention.absent]
        )
        if self._target.is_client_level and world.has_fresh_samples:
            suspects = np.intersect1d(suspects, base.intervention.clients)
        for half in np.array_split(self._generator.permutation(suspects.astype(np.int64)), 2):
            if len(half) and not self.check.findings:
                rows = world.rows.of_clients(half, invert=True) + base.rows.of_clients(half)
                yield family.replay(replace(world, rows=rows))

    def _kept_clients(self, base: World, world: World) -> set[int]:
        """Those with the same records and the same turns in both."""
        kept = set(range(self._target.clients)) - set(base.rows.differing(world.rows).owners.tolist())
        if self._target.is_client_level and world.has_fresh_samples:
            kept &= set(base.intervention.clients)
        return kept - set(base.intervention.absent) - set(world.intervention.absent)

    def _changes(self, base: Run, run: Run) -> Changes:
        changed = run.views.differences(base.views, run.error is None)
        kept = self._kept_clients(base.world, run.world) if changed else set()
        return {
            observer: keys
            for observer, keys in changed.items()
            if self._is_compared(observer) and (observer.name != "participant" or observer.client in kept)
        }

    def _judge(self, family: Family, run: Run) -> None:
        base, changes = family.base, self._changes(family.base, run)
        if not (base.draws.was_used or run.draws.was_used):
            self._report(family, run, changes, USUAL)
            return
        # The method draws from global generators, and the data may only have shifted their positions.
        levelled_base, levelled = family.base_under(_LEVELLED), family.replay(run.world, _LEVELLED)
        control = family.control(_LEVELLED, seed=1)
        is_levelled = not (levelled_base.error or control.error) and (not levelled.error or levelled.has_diverged)
        left = self._changes(levelled_base, levelled) if is_levelled else changes
        if is_levelled:
            random = {key.name for keys in control.views.differences(levelled_base.views).values() for key in keys}
            sure = {o: own for o, keys in left.items() if (own := [key for key in keys if key.name not in random])}
            if sure or levelled.has_diverged:
                self._report(family, levelled, sure, _LEVELLED)
                return
        between = zip(base.draws.trail[::2], run.draws.trail[::2], strict=False)
        # A generator that the method seeded itself leaves no trail, and is in step only where all shapes are equal.
        has_own_generator = levelled_base.drew_seed or self._target.holds_entropy
        is_traced = not has_own_generator or run.world.relation == "same shape"
        if is_traced and all(ours == theirs for ours, theirs in between):
            self._report(family, run, changes, USUAL)
        elif left or (run.has_diverged and not is_levelled):
            names = ", ".join(sorted({repr(key.name) for keys in left.values() for key in keys})) or "The releases"
            doubt = (
                f"{names} changed with the data, but so did the position of a random generator that shapes it. "
                "Give each purpose a generator of its own, such as federation.round_generator."
            )
            self.check.doubts += [] if doubt in self.check.doubts else [doubt]

    def _report(self, family: Family, run: Run, changes: Changes, conditions: Conditions) -> None:
        first: dict[tuple[bool, str], tuple[Observer, Key]] = {}
        seen = ((observer, key) for observer, keys in changes.items() for key in keys)
        for observer, key in sorted(seen, key=lambda pair: pair[1].round):
            first.setdefault((self._covers(observer), key.name), (observer, key))
        wanted = {key for _, key in first.values()}
        base, both = family.base_under(conditions), []
        for world in (base.world, run.world) if wanted else ():
            both.append(execute(self._target, world, base, conditions, Views(self._target, wanted=wanted)).views)
        for observer, key in first.values():
            finding = _finding(self._target, run.world, observer, key, *both)
            if self._covers(observer):
                self.check.findings += [finding][: _MOST_FINDINGS - len(self.check.findings)]
            elif self._asked:
                self.check.doubts.append(
                    f"No claim is made for this view, which is outside the guarantee. {finding.text}"
                )
                self._asked = None
        if run.has_diverged:
            self.check.findings.append(_divergence(self._target, run))

    def _covers(self, observer: Observer) -> bool:
        return self._target.cell.covers(observer.name, self._personal)

    def _is_compared(self, observer: Observer) -> bool:
        return self._covers(observer) or observer.name == self._asked


def _divergence(target: Target, run: Run) -> Finding:
    party = next((party for party, tape in enumerate(run.tapes) if tape.diverged), 0)
    number, name = (run.tapes[party].round or 0) + 1, target.party_name(party)
    text = f"{run.world.description}, the releases differ ({name}, round {number}): {run.error}."
    return Finding(text, subject=run.tapes[party].diverged, round=number, client=name)


def _finding(target: Target, world: World, observer: Observer, key: Key, recorded: Views, replayed: Views) -> Finding:
    ours, theirs = recorded.payloads.get(key), replayed.payloads.get(key)
    size: float | None = None
    if ours is None or theirs is None or (key in recorded.digests[observer]) != (key in replayed.digests[observer]):
        change = "is sent on one data set and not on the other"
    elif recorded.digests[observer][key] == replayed.digests[observer][key]:
        change = "comes at another place in the transcript"
    elif ours.shape != theirs.shape:
        change = f"changes shape from {tuple(ours.shape)} to {tuple(theirs.shape)}"
        size = abs(ours.numel() - theirs.numel())
    elif torch.equal(ours, theirs):
        change = "changes its kind, its number type or who else receives it"
    else:
        size = float((ours.double() - theirs.double()).abs().nan_to_num(torch.inf, torch.inf).max())
        change = f"changes in {int((ours != theirs).sum()):,} of {ours.numel():,} values, by up to {size:.3g}"
    sender, number = target.client_name(key.sender), max(1, key.round + (key.receiver != WORLD))
    text = (
        f"{world.description}, message {key.name!r} from {sender} to {target.client_name(key.receiver)} in round "
        f"{number} {change}. The {observer.name} observer sees it."
    )
    return Finding(text, subject=key.name, round=number, client=sender, size=size)
