"""From a program to its checks."""

import tempfile
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from accounting.pricing.curves import Curve
from attacks.audit import Check
from privfed.auditing.subjects.program.accounting import Claimed, check_accounting, claim_for
from privfed.auditing.subjects.program.evidence import Evidence
from privfed.auditing.subjects.program.execution import check_recording, check_replays
from privfed.auditing.subjects.program.flow import check_flow, is_repeatable
from privfed.auditing.subjects.program.neighbours import gather
from privfed.auditing.subjects.program.noise import check_noise
from privfed.auditing.subjects.program.parties import parties_of
from privfed.auditing.subjects.program.runs import Runner
from privfed.auditing.subjects.program.sampling import check_sampling
from privfed.auditing.subjects.program.sensitivity import check_sensitivity
from privfed.auditing.subjects.program.subject import Program

CHECKS = ("accounting", "sensitivity", "sampling", "noise", "flow")


@dataclass(frozen=True)
class Audited:
    """The checks, the claim that they tested if there was one, and the curve of the steps if those were measured."""

    checks: list[Check]
    claim: Claimed | None = None
    curve: Curve | None = None


def audit_program(program: Program) -> Audited:
    """This executes the program, several times. It is no sandbox."""
    with tempfile.TemporaryDirectory(prefix="privfed-audit-", ignore_cleanup_errors=True) as folder:
        runner = Runner(program, Path(folder).resolve())
        full = runner.run("Recording the program", runner.plan)
        execution = Check("execution", evidence={"seconds_recorded": round(full.seconds, 1)})
        check_recording(execution, full)
        if execution.doubts:
            return _undecided(execution)
        evidence = gather(runner, full)
        check_replays(execution, evidence)
        if not evidence.sites:
            flow = check_flow(evidence) if evidence.neighbours else None
            return _undecided(execution, flow if flow and flow.findings else None)
        return _judged(execution, evidence)


def _judged(execution: Check, evidence: Evidence) -> Audited:
    flow, parties = check_flow(evidence), parties_of(evidence)
    claims = [claim for party in parties if (claim := claim_for(party, evidence))]
    if not any(course.limits for party in parties for course in party.courses):
        execution.doubts.append("No canary's share of a sum could be measured.")
        return _undecided(execution, flow)
    checks = [check(parties, evidence) for check in (check_accounting, check_sensitivity, check_sampling)]
    is_suspect = not flow.ran or any(check.findings for check in checks[:2])
    if is_suspect and not is_repeatable(evidence):
        execution.doubts.append(
            "Replayed on the same data, the program takes another course. It has randomness that the recorder can't "
            "seed, or keeps state outside its folder."
        )
        return _undecided(execution)
    if flow.doubts and any("can't follow" in doubt and "weights" in doubt for doubt in flow.doubts):
        return _undecided(execution, flow)
    if flow.findings:
        checks[0].summary += " That covers the noisy values alone, and no ε covers what goes around them."
    claim = max(claims, key=lambda claim: claim.epsilon, default=None)
    program = evidence.runner.program
    curve = np.max([party.curve(program.delta, program.relation) for party in parties], axis=0)
    return Audited([execution, *checks, check_noise(evidence), flow], claim, curve)


def _undecided(execution: Check, flow: Check | None = None) -> Audited:
    skipped = [Check(name).skip("The program's noise could not be measured.") for name in CHECKS]
    return Audited([execution, *skipped[:-1], flow or skipped[-1]])
