"""The accounting check: the ε of the steps that were seen, against the claim."""

from dataclasses import dataclass

import numpy as np

from accounting.guarantee import format_epsilon
from attacks.audit import Check, Finding
from attacks.audit.claims import judge_ranges
from privfed.auditing.recorder.tape import Event
from privfed.auditing.subjects.program.evidence import Evidence
from privfed.auditing.subjects.program.parties import Party
from privfed.auditing.subjects.program.shifts import has_noise

_SLACK = 1.01


@dataclass(frozen=True)
class Claimed:
    """An (ε, δ), and for one that the program made, where it did and the steps that it counted."""

    epsilon: float
    delta: float
    place: str | None = None
    steps: int | None = None


def claim_for(party: Party, evidence: Evidence) -> Claimed | None:
    """Of several accountants, the one that says most. Each is taken at its last word, or else at its target."""
    program, tape = evidence.runner.program, evidence.full.tape
    if program.epsilon is not None:
        return Claimed(program.epsilon, program.delta)
    own = {number for course in party.courses for number in course.accountants}
    if not own:
        nodes = {tape["step"][step]["node"] for course in party.courses for step in course.stream.steps}
        said = [event for event in tape["said"] if event["node"] in nodes] or tape["said"]
        return _claimed(said[-1]) if said else None
    claims = []
    for number in own:
        said, targets = ([e for e in tape[kind] if e["accountant"] == number] for kind in ("said", "target"))
        if said:
            is_asked_by_us = said[-1]["is_ours"]
            place = tape["accountant"][number]["place"] if is_asked_by_us else said[-1]["place"]
            claims.append(_claimed({**said[-1], "place": place, **(targets[-1] if targets and is_asked_by_us else {})}))
    return max(claims, key=lambda claim: claim.epsilon, default=None)


def _claimed(said: Event) -> Claimed:
    steps = round(sum(entry[2] for entry in said["history"])) if said["history"] else None
    return Claimed(said["epsilon"], said["delta"], said["place"], steps)


def check_accounting(parties: list[Party], evidence: Evidence) -> Check:
    """The accounting check, which compares each party's ε for the steps that were seen with its claim."""
    program, check = evidence.runner.program, Check("accounting")
    claims = {party.name: claim_for(party, evidence) for party in parties}
    ranges, judged = {}, []
    for party in parties:
        claim = claims[party.name]
        ranges[party.name] = found = party.epsilon_range(claim.delta if claim else program.delta, program.relation)
        if claim and claim.epsilon < np.inf:
            # Shifts are measured in float32, and accountants differ in their last digits.
            eased = found._replace(lower=found.lower / _SLACK, upper=found.upper / _SLACK)
            if judge_ranges({party.name: eased}, claim.epsilon).verdict != "not refuted":
                judged.append((found.lower / max(claim.epsilon, 1e-9), party, claim))
    worst = max(ranges.values(), key=lambda found: found.upper)
    check.evidence = judge_ranges(ranges, 0).evidence
    stated = [claim for claim in claims.values() if claim]
    check.evidence["claimed_epsilon"] = max((claim.epsilon for claim in stated), default=None)
    check.evidence["steps"] = max(party.steps for party in parties)
    check.summary = (
        f"{check.evidence['steps']:,} noisy steps were seen{' for one party' * (len(parties) > 1)}. As they were "
        f"measured, ε is at most {format_epsilon(worst.upper, 4)} ({worst.reason})."
    )
    if judged:
        ratio, party, claim = max(judged, key=lambda entry: entry[0])
        verdict = judge_ranges({party.name: ranges[party.name]}, float(f"{claim.epsilon:.4g}"))
        if ratio > _SLACK and _may_be_shares(evidence):
            text = "Clients add the noise, and send by secure aggregation. The audit can't price their shares together."
            check.doubts.append(f"{text} Alone: {verdict.findings[0].text}")
        elif ratio > _SLACK:
            where = f" The program states its ε at {claim.place}." if claim.place else ""
            check.findings += [
                Finding(own.text + where, "epsilon", claim.place, None, own.client, own.size)
                for own in verdict.findings
            ]
        else:
            check.doubts += verdict.doubts or [f"The claimed ε is within {_SLACK - 1:.0%} of the lower bound."]
    if len(stated) < len(claims):
        check.doubts.append(
            "The program asks no accountant for ε, so there is no claim. "
            f"Give --epsilon; {format_epsilon(worst.upper)} would be supported."
        )
    _check_counts(check, parties, claims, evidence)
    return check


def _may_be_shares(evidence: Evidence) -> bool:
    is_masked = any("secagg" in name.key for name in evidence.base.outputs)
    steps = (step for step in evidence.base.tape["step"] if has_noise(step, evidence.sites))
    return is_masked and any(step["node"] is not None for step in steps)


def _check_counts(check: Check, parties: list[Party], claims: dict[str, Claimed | None], evidence: Evidence) -> None:
    for party in parties:
        claim = claims[party.name]
        seen = sum(len(course.stream.steps) for course in party.courses if course.stream.rows) or party.steps
        if claim is None or claim.steps is None or claim.steps >= seen:
            continue
        count = len({number for course in party.courses for number in course.accountants})
        cause = (
            f"{count} accountants were made, and each began at zero. Keep one, or its state, for all rounds."
            if count > 1
            else "Step the accountant once for each noisy step."
        )
        text = f"The accountant at {claim.place} counted {claim.steps:,} steps, and {seen:,} took the records"
        text += f"{party.whose}."
        check.findings.insert(0, Finding(f"{text} {cause}", subject=claim.place, client=party.name or None, size=seen))
        return


def enter_mismatch(check: Check, evidence: Evidence, finding: Finding) -> None:
    """A stated ε is judged by what was measured, whatever the program's accountant believes."""
    if evidence.runner.program.epsilon is None:
        check.findings.append(finding)
    elif finding.text not in check.warnings:
        check.warnings.append(finding.text)
