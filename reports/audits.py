"""The format of audit.json, which results.json also holds for each audited cell. An infinite figure is "inf"."""

from typing import Any, Literal

from pydantic import BaseModel

Verdict = Literal["refuted", "not refuted", "inconclusive"]
Refuted = Literal["epsilon", "mechanism"]


class FindingRecord(BaseModel):
    """`subject` names the message, release or tensor, and `text` says what `size` measures."""

    text: str
    refutes: Refuted
    subject: str | None = None
    round: int | None = None
    client: str | None = None
    size: Literal["inf"] | float | None = None


class CheckRecord(BaseModel):
    """`doubts` say what a verdict would take, and `limits` what the check could not have detected."""

    name: str
    verdict: Verdict | Literal["not run"]
    refutes: Refuted | None = None
    summary: str = ""
    findings: list[FindingRecord] = []
    doubts: list[str] = []
    warnings: list[str] = []
    limits: list[str] = []
    evidence: dict[str, Any] = {}


class Audit(BaseModel):
    format: Literal[1] = 1
    verdict: Verdict
    subject: str
    statement: str
    claim: dict[str, Any]
    checks: list[CheckRecord]
    assumptions: list[str] = []
    limits: list[str] = []
    versions: dict[str, str] = {}

    def figure(self, name: str) -> float | None:
        """The first check's evidence of this name."""
        values = (check.evidence.get(name) for check in self.checks)
        return next((float(value) for value in values if value == "inf" or isinstance(value, int | float)), None)
