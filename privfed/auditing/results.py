"""From an audit's statement and checks to the form in which it is stored."""

import math
from collections.abc import Sequence
from dataclasses import asdict
from typing import Any

import numpy as np

import reports
from attacks.audit import Check, overall_verdict
from privfed.auditing.risks import StatedRisk
from privfed.auditing.statement import Statement
from privfed.version import __version__
from reports.audits import AuditedRisk, CheckRecord


def audit_record(statement: Statement, checks: Sequence[Check], claim: dict[str, Any]) -> reports.Audit:
    """A finished audit in its stored form, with the overall verdict of its checks."""
    return reports.Audit(
        verdict=overall_verdict(checks),
        subject=statement.subject,
        statement=statement.text,
        claim=claim,
        checks=[
            CheckRecord(verdict=check.verdict, refutes=check.refutes, **_strict(asdict(check))) for check in checks
        ],
        assumptions=statement.assumptions,
        limits=statement.limits,
        versions={"privfed": __version__},
        risk=None if statement.risk is None else _risk(statement.risk, checks),
    )


def _risk(fields: StatedRisk, checks: Sequence[Check]) -> AuditedRisk:
    refuted = any(check.findings for check in checks if check.name not in fields["survives"])
    return AuditedRisk(**fields["figures"], refuted=refuted)


def _strict(value: Any) -> Any:
    """JSON has no infinity and no NaN."""
    if isinstance(value, dict):
        return {key: _strict(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_strict(item) for item in value]
    value = value.item() if isinstance(value, np.generic) else value
    if isinstance(value, float) and not math.isfinite(value):
        return "inf" if value == math.inf else None
    return value
