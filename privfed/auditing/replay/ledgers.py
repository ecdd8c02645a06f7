"""The accounting, noise and sampling checks, from the releases that really happened and not from the ledger."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from accounting import Event, Plan, Release, Stage
from accounting.mechanisms.tape import Entry, Tape
from accounting.plan import merge
from accounting.pricing.accountant import headline_epsilon
from accounting.pricing.training import EpsilonRange, poisson_range
from attacks.audit import Check
from attacks.audit.claims import judge_ranges
from attacks.audit.noise import check_noise
from attacks.audit.sampling import Samples, check_sampling
from privfed.auditing.replay.recording import Recording
from privfed.auditing.replay.tapes import round_number
from privfed.auditing.replay.target import Target

_MOST_PRICED_BY_PLD = 8


def check_accounting(target: Target, recording: Recording) -> Check:
    facts, tapes = target.cell.facts, recording.run.tapes
    events = [_events(tape, plan) for tape, plan in zip(tapes, target.cell.plans, strict=True)]
    by_rdp = {own: headline_epsilon(own, facts.delta) for own in events}
    dearest = sorted(by_rdp, key=lambda own: -by_rdp[own])[:_MOST_PRICED_BY_PLD]
    ranges = {
        target.party_name(party): poisson_range(own, facts.delta)
        if own in dearest
        else EpsilonRange(0.0, by_rdp[own], "RDP, for Poisson sampling", by_rdp[own])
        for party, own in enumerate(events)
    }
    counts = Counter(entry.name for entry in tapes[events.index(dearest[0])].entries)
    check = judge_ranges(ranges, target.cell.claimed_epsilon, subject=", ".join(counts) or None)
    made = ", ".join(f"{count:,} of {name!r}" for name, count in counts.items()) or "none"
    check.summary = f"The party that spends most made these releases: {made}. {check.summary}"
    check.evidence["releases"] = dict(counts)
    return check


def check_noise_and_sampling(check: Check, target: Target, recording: Recording, alpha: float) -> None:
    check_noise(check, recording.noise, alpha / 2)
    check_sampling(check, list(_samples(target, recording)), alpha / 2)
    for name, rate in {
        r.name: s.sample_rate for p in target.cell.plans for s in p.stages if s.claimed for r in s.releases
    }.items():
        if rate < 1:
            check.doubts.append(f"Release {name!r} claims sampling at rate {rate:g}, outside the mechanism and unseen.")
    if not recording.noise:
        check.skip("The method made no release with finite values, so there was no noise to test.")
    else:
        check.summary = (
            f"The noise of {len(recording.noise):,} releases is {check.evidence['noise_scale']:.4f} times the declared "
            f"scale, and {check.evidence['samples']:,} samples were compared with Poisson's."
        )


def _events(tape: Tape, plan: Plan) -> tuple[Event, ...]:
    """Releases from one sample are one event. Claimed noise is priced as its plan claims."""
    claimed_rates = {release.name: stage.sample_rate for stage in plan.stages for release in stage.releases}
    samples: dict[object, list[Entry]] = defaultdict(list)
    for position, entry in enumerate(tape.entries):
        samples[("claimed", position) if entry.draw is None else entry.draw].append(entry)
    # Correlated noise and limited turns are priced over a whole stage, and not sample by sample.
    stages = Counter(
        Stage(
            tuple(Release(entry.name, entry.noise_multiplier, noise=entry.noise) for entry in entries),
            claimed_rates[entries[0].name] if entries[0].draw is None else entries[0].sample_rate,
            1,
            sampler=entries[0].sampler,
        )
        for entries in samples.values()
    )
    return merge(replace(stage, samples=count).event(count) for stage, count in stages.items())


def _samples(target: Target, recording: Recording) -> Iterator[Samples]:
    """Units that the audit put in every sample are left out, and one that is listed twice has one coin."""
    intervention = recording.run.world.intervention
    forced = intervention.clients if target.is_client_level else intervention.records
    for party, tape in enumerate(recording.run.tapes):
        population = np.setdiff1d(tape.population, forced)
        firsts = {entry.draw: entry for entry in reversed(tape.entries) if entry.draw is not None}
        by_name: dict[str, list[Entry]] = defaultdict(list)
        for entry in reversed(firsts.values()):
            by_name[entry.name].append(entry)
        for name, entries in by_name.items():
            draws = [np.intersect1d(entry.units, population) for entry in entries]
            first = entries[0]
            where = name, target.party_name(party), round_number(first)
            yield Samples(*where, first.sample_rate, population, draws, first.sampler)
