"""The format of audit.json, which results.json also holds for each audited cell. An infinite figure is "inf"."""

from typing import Any, Literal

from pydantic import BaseModel

Verdict = Literal["refuted", "not refuted", "inconclusive"]
Refuted = Literal["epsilon", "mechanism"]
RiskBasis = Literal["claimed mechanism", "measured steps", "claimed epsilon"]


class FindingRecord(BaseModel):
    """One fault that a check found. `subject` names the message, release or tensor, and `text` explains `size`."""

    text: str
    refutes: Refuted
    subject: str | None = None
    round: int | None = None
    client: str | None = None
    size: Literal["inf"] | float | None = None


class CheckRecord(BaseModel):
    """One check's outcome. `doubts` say what a verdict would take, and `limits` what it could not have detected."""

    name: str
    verdict: Verdict | Literal["not run"]
    refutes: Refuted | None = None
    summary: str = ""
    findings: list[FindingRecord] = []
    doubts: list[str] = []
    warnings: list[str] = []
    limits: list[str] = []
    evidence: dict[str, Any] = {}


class RiskBound(BaseModel):
    """The most that any attack can achieve against a mechanism. `accounting.Risk` describes the figures.

    `guesses` pairs a guess's chance without the unit's data with the most that it can be with them, and `curve` pairs
    false-alarm rates with the most members found. `statement` is the risk in one sentence.
    """

    statement: str
    unit: str
    caught_at_1_percent: float
    advantage: float
    auc: float
    mu: float | None = None
    guesses: list[tuple[float, float]] = []
    curve: list[tuple[float, float]] = []


class AuditedRisk(RiskBound):
    """The risk that an audit's claim leaves.

    `basis` says whose curve it is, and `trust` who must be honest. `refuted` means that the audit found the code or
    the scores to be beyond that curve, so the figures bound nothing.
    """

    basis: RiskBasis
    trust: str
    refuted: bool = False


class Audit(BaseModel):
    """The content of audit.json: a claim, the checks that were made of it, and the verdict."""

    format: Literal[1] = 1
    verdict: Verdict
    subject: str
    statement: str
    claim: dict[str, Any]
    checks: list[CheckRecord]
    assumptions: list[str] = []
    limits: list[str] = []
    versions: dict[str, str] = {}
    risk: AuditedRisk | None = None

    def figure(self, name: str) -> float | None:
        """The first check's evidence of this name."""
        values = (check.evidence.get(name) for check in self.checks)
        return next((float(value) for value in values if value == "inf" or isinstance(value, int | float)), None)

    def _repr_html_(self) -> str:
        """The first screen of the audit's page, for a notebook."""
        from reports import page

        return page.build_audit(self, in_notebook=True)
