"""An audit from start to end: the checks that fit the claim, the verdict, and the page."""

import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import reports
from accounting.pricing.training import Training
from attacks.audit import Check, check_claim, check_scores
from privfed.auditing.claim import Claim
from privfed.auditing.code import check_code
from privfed.auditing.isolation import run_isolated
from privfed.auditing.record import METHOD_CHECKS, Statement, audit_record, statement_of
from privfed.errors import InputError
from privfed.files import check_writable
from reports.folder import AUDIT


def audit(
    claim: Claim | None = None, out: str | os.PathLike[str] | None = None, *, isolate: bool = True, **fields: Any
) -> reports.Audit:
    """Audit a claim, or the one that `fields` make, and with `out` write the page and the evidence there.

    An incomplete claim raises InputError. A FILE.py is executed, in a process of its own with a time limit,
    unless `isolate` is off. A script or a Flower app always runs in processes of its own, and that is no sandbox.
    """
    claim = Claim(**{**({} if claim is None else claim.model_dump(exclude_none=True)), **fields})
    if out is not None:
        _check_folder(Path(out))
    found = list(_checks(claim, isolate))
    statement = next((part for part in found if isinstance(part, Statement)), None) or statement_of(claim)
    checks = [part for part in found if isinstance(part, Check)]
    if claim.kind == "method":
        unreached = [name for name in METHOD_CHECKS if name not in {check.name for check in checks}]
        checks += [Check(name).skip("The audited code stopped the audit before this check.") for name in unreached]
    result = audit_record(statement, checks, claim.model_dump(mode="json", exclude_none=True))
    if out is not None:
        reports.render_audit(result, out)
    return result


def _checks(claim: Claim, isolate: bool) -> Iterator[Check | Statement]:
    if claim.is_program:
        from privfed.auditing.subjects.program_claim import check_program

        yield from check_program(claim)
        return
    if claim.kind == "scores":
        yield _check_scores(claim)
    if claim.given or claim.kind == "arithmetic":
        yield check_claim(
            {name: run.training() for name, run in claim.runs().items()}, claim.claimed_epsilon, claim.delta
        )
    if isolate and claim.user_files:
        yield from run_isolated(claim)
    elif claim.kind not in ("scores", "arithmetic"):
        yield from check_code(claim)


def _check_scores(claim: Claim) -> Check:
    from privfed.data.scores_file import read_scores  # pyarrow is slow to import

    table = read_scores(Path(claim.scores or "").expanduser())
    training = claim.training() if claim.given else None
    return check_scores(
        table.scores,
        table.members,
        claim.claimed_epsilon,
        claim.delta,
        mechanism=[training.event] if training and _has_poissons_curve(training) else [],
        seed=claim.seed,
        ids=table.ids,
        average=table.can_average,
    )


def _has_poissons_curve(training: Training) -> bool:
    return training.sampler == "poisson" and training.neighbours != "replace-one" and training.rows_per_person == 1


def _check_folder(folder: Path) -> None:
    """An earlier audit is replaced, and no other file is."""
    check_writable(folder)
    if (folder / AUDIT).exists() or (folder / "audit.html").exists():
        try:
            reports.load_audit(folder)
        except reports.ReportError:
            raise InputError(
                f"out: {folder} holds audit files that privfed did not write. Choose another folder"
            ) from None
