"""What a check found, and the verdict that follows."""

import sysconfig
import traceback
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

Verdict = Literal["refuted", "not refuted", "inconclusive"]
CheckVerdict = Verdict | Literal["not run"]
Refuted = Literal["epsilon", "mechanism"]

ALPHA = 1e-3
"""The chance that the statistical checks of one audit of code, taken together, refute a true claim."""

_OURS = [Path(__file__).parents[2] / package for package in ("accounting", "attacks", "privfed", "reports")]
_NOT_USERS = [*_OURS, Path(sysconfig.get_path("stdlib"))]


@dataclass(frozen=True)
class Finding:
    """One violation of a claim, which refutes it.

    Attributes:
        text: What was found, in sentences. It says what `size` measures.
        refutes: "epsilon" if the claimed ε is too low, or "mechanism" if the code is not what was declared.
        subject: The message, release or tensor in which it was found.
        round: The round in which it was found.
        client: The client at which it was found.
        size: How large it is.
    """

    text: str
    refutes: Refuted = "mechanism"
    subject: str | None = None
    round: int | None = None
    client: str | None = None
    size: float | None = None


@dataclass
class Check:
    """One test of a claim, and what it found.

    Attributes:
        name: What was tested, such as "noise".
        summary: The outcome in words, or why it did not run.
        findings: The violations. Any one refutes the claim.
        doubts: What a verdict would take. Any one leaves the check inconclusive.
        warnings: What is worth knowing, and changes no verdict.
        limits: What it could not have detected.
        evidence: Its measurements, by name.
        ran: False if it was skipped.
    """

    name: str
    summary: str = ""
    findings: list[Finding] = field(default_factory=list)
    doubts: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    limits: list[str] = field(default_factory=list)
    evidence: dict[str, Any] = field(default_factory=dict)
    ran: bool = True

    def skip(self, reason: str) -> "Check":
        """Mark the check as not run. That alone leaves the audit's verdict to the other checks."""
        self.ran, self.summary = False, reason
        return self

    @property
    def verdict(self) -> CheckVerdict:
        """The outcome. A finding outweighs all else."""
        if self.findings:
            return "refuted"
        if not self.ran:
            return "not run"
        return "inconclusive" if self.doubts else "not refuted"

    @property
    def refutes(self) -> Refuted | None:
        """The most that any finding refutes: the ε, only the mechanism, or nothing."""
        return min((finding.refutes for finding in self.findings), default=None)


def overall_verdict(checks: Iterable[Check]) -> Verdict:
    """The verdict of all an audit's `checks`: refuted by any finding, or inconclusive if one has a doubt or none ran.

    >>> overall_verdict([Check("noise"), Check("sensitivity", doubts=["It ran out of time."])])
    'inconclusive'
    """
    checks = list(checks)
    if any(check.findings for check in checks):
        return "refuted"
    if any(check.doubts for check in checks) or not any(check.ran for check in checks):
        return "inconclusive"
    return "not refuted"


def raised(error: BaseException) -> str:
    """A doubt for audited code that fails: a crash is no evidence against a claim."""
    return f"The audited code raised {described(error)}. Fix that, and audit it again."


def described(error: BaseException) -> str:
    """An exception's type and message, with the last line of the user's own code that it passed through."""
    text = f"{type(error).__name__}: {' '.join(str(error).split())[:300]}".rstrip(": .")
    frames = [frame for frame in traceback.extract_tb(error.__traceback__) if is_users_file(frame.filename)]
    return f"{text} ({Path(frames[-1].filename).name}, line {frames[-1].lineno})" if frames else text


def is_users_file(file: str) -> bool:
    """Whether a source file is neither ours, nor Python's, nor an installed library's."""
    path = Path(file)
    if path.suffix != ".py":
        return False
    is_installed = {"site-packages", "dist-packages"} & set(path.parts)
    return not is_installed and not any(path.is_relative_to(folder) for folder in _NOT_USERS)
