"""What a check found, and the verdict that follows."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any, Literal

Verdict = Literal["refuted", "not refuted", "inconclusive"]
Refuted = Literal["epsilon", "mechanism"]

ALPHA = 1e-3
"""The chance that the statistical checks of one audit of code, taken together, refute a true claim."""


@dataclass(frozen=True)
class Finding:
    """A violation. `subject` names the message, release or tensor, and `text` says what `size` measures."""

    text: str
    refutes: Refuted = "mechanism"
    subject: str | None = None
    round: int | None = None
    client: str | None = None
    size: float | None = None


@dataclass
class Check:
    """`doubts` say what a verdict would take, and `limits` what the check could not have detected."""

    name: str
    summary: str = ""
    findings: list[Finding] = field(default_factory=list)
    doubts: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    limits: list[str] = field(default_factory=list)
    evidence: dict[str, Any] = field(default_factory=dict)

    @property
    def verdict(self) -> Verdict:
        return "refuted" if self.findings else "inconclusive" if self.doubts else "not refuted"

    @property
    def refutes(self) -> Refuted | None:
        return min((finding.refutes for finding in self.findings), default=None)


def overall_verdict(checks: Iterable[Check]) -> Verdict:
    verdicts = {check.verdict for check in checks} or {"inconclusive"}
    return "refuted" if "refuted" in verdicts else "inconclusive" if "inconclusive" in verdicts else "not refuted"


def raised(error: BaseException) -> str:
    """A doubt for audited code that fails: a crash is no evidence against a claim."""
    return f"The audited code raised {type(error).__name__}: {str(error)[:500]}. Fix that, and audit it again."
