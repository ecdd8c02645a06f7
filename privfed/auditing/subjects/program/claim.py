"""The audit of a claim about a whole script or Flower app."""

from collections.abc import Iterator
from pathlib import Path

from attacks.audit import Check
from privfed.auditing.claims import Claim
from privfed.auditing.risks import measured_risk
from privfed.auditing.statement import NEIGHBOURS, UNSEEN, Statement
from privfed.auditing.subjects.program.audit import audit_program
from privfed.auditing.subjects.program.subject import Program
from privfed.errors import InputError

_AS_THEY_ARE = {"arguments", "python", "label_column", "nodes", "run_config", "privacy", "epsilon", "delta", "seed"}
_AS_THEY_ARE |= {"neighbours", "sampler", "sample_rate", "strict", "local", "timeout", "replay_steps"}


def check_program(claim: Claim) -> Iterator[Check | Statement]:
    """Audit the script or Flower app that a claim names, and yield its statement and checks."""
    if isinstance(claim.data, list):
        raise InputError("data: a program's audit takes one file")
    if claim.data and claim.privacy == "client":
        raise InputError("data: at client level the canary is a whole client, so no file is needed. Remove it")
    path = Path(claim.script or claim.flower or "").expanduser()
    data = Path(claim.data).expanduser() if claim.data else None
    program = Program(path, data=data, **claim.model_dump(include=_AS_THEY_ARE, exclude_none=True))
    audited = audit_program(program)
    epsilon, delta = (audited.claim.epsilon, audited.claim.delta) if audited.claim else (claim.epsilon, claim.delta)
    stated = "The ε of its own accountant" if epsilon is None else f"ε = {epsilon:.4g} at δ = {delta:g}"
    source = f" (from its accountant at {audited.claim.place})" if audited.claim and audited.claim.place else ""
    assumptions = ["The program is run for real as it was here, and releases only what it prints, saves or sends."]
    if program.is_client_level:
        assumptions.append("Whoever sees updates before their noise is trusted, and keeps secret who was sampled.")
    else:
        assumptions.append("The number of records is public, and data that is not trained on needs no protection.")
    assumptions += [f"{name!r} never leaves its client." for name in program.local]
    text = f"{stated}{source}, for {NEIGHBOURS[program.relation]} any one {program.privacy}."
    risk = None if audited.curve is None else measured_risk(audited.curve, program.is_client_level)
    yield Statement(claim.name or path.resolve().name, text, assumptions, [UNSEEN], risk)
    yield from audited.checks
