"""An audit from start to end: the checks that fit the claim, the verdict, and the page."""

import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import reports
from attacks.audit import Check
from privfed.auditing.claims import Claim
from privfed.auditing.code import check_code
from privfed.auditing.isolation import run_isolated
from privfed.auditing.results import audit_record
from privfed.auditing.statement import Statement, statement_of
from privfed.auditing.subjects.method import unreached
from privfed.auditing.subjects.scores import check_scores_file
from privfed.auditing.subjects.settings import check_settings
from privfed.errors import InputError
from privfed.files import check_writable
from reports.folder import AUDIT


def audit(
    claim: Claim | None = None, out: str | os.PathLike[str] | None = None, *, isolate: bool = True, **fields: Any
) -> reports.Audit:
    """Test a privacy claim, by recomputing its ε and by running, replaying and attacking the code that it is about.

    An audit can refute a claim, and never prove one. The user's code is executed, and this is no sandbox.

    Args:
        claim: What to audit. Without it, `fields` make the claim.
        out: A folder for audit.json and audit.html. Without it, nothing is written.
        isolate: Whether a FILE.py runs in a process of its own, with a time limit. A script or an app always does.
        **fields: Keys of a `Claim`, whose values replace those of `claim`.

    Returns:
        The verdict, which is "refuted", "not refuted" or "inconclusive", with what each check found and could not see.

    Raises:
        InputError: The claim is incomplete, or a file can't be used.

    Example:
        >>> audit(epsilon=1, noise_multiplier=2, sample_rate=1, steps=1).verdict
        'refuted'
    """
    claim = Claim(**{**({} if claim is None else claim.model_dump(exclude_none=True)), **fields})
    if out is not None:
        _check_folder(Path(out))
    found = list(_checks(claim, isolate))
    statement = next((part for part in found if isinstance(part, Statement)), None) or statement_of(claim)
    checks = [part for part in found if isinstance(part, Check)]
    if claim.kind == "method":
        checks += unreached(checks)
    result = audit_record(statement, checks, claim.model_dump(mode="json", exclude_none=True))
    if out is not None:
        reports.render_audit(result, out)
    return result


def _checks(claim: Claim, isolate: bool) -> Iterator[Check | Statement]:
    if claim.is_program:
        from privfed.auditing.subjects.program.claim import check_program

        yield from check_program(claim)
        return
    if claim.kind == "scores":
        yield check_scores_file(claim)
    if claim.given or claim.kind == "arithmetic":
        yield check_settings(claim)
    if isolate and claim.user_files:
        yield from run_isolated(claim)
    elif claim.kind not in ("scores", "arithmetic"):
        yield from check_code(claim)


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
