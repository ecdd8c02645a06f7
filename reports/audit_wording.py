"""Verdicts in words. None of them says that a claim is true."""

import math
from decimal import ROUND_CEILING, Context
from typing import Any

from reports.audits import Audit, CheckRecord, RiskBasis, RiskBound

_EVIDENCE = {
    "claimed_epsilon": "claimed ε",
    "supported_epsilon": "ε that can be supported",
    "least_epsilon": "true ε is at least",
    "rdp_epsilon": "ε by RDP",
    "rho": "ρ of zero-concentrated DP",
    "sensitivity_squared": "the strategy's squared sensitivity",
    "conversions": "ε by each conversion",
    "reproduced_by": "the conversion that gives the claim",
    "lower_epsilon": "best lower bound for any mechanism",
    "ceiling_epsilon": "ceiling for any test with these canaries and no assumption",
    "clopper_pearson_epsilon": "Clopper-Pearson bound",
    "steinke_epsilon": "Steinke's one-run bound",
    "curve_epsilon": "curve bound (for the declared mechanism's curve)",
    "gaussian_epsilon": "Gaussian bound (only if the curve is Gaussian)",
    "fdp_epsilon": "f-DP bound (only if the curve is Gaussian)",
    "one_shot_estimate": "Andrew's estimate (no bound)",
    "detectable_epsilon": "most that a perfect attack could show",
    "noise_factor": "noise is at most this share of the declared",
    "epsilon_at_measured_noise": "ε at the measured noise",
    "longest_probe": "longest probe, in clip norms",
    "raw_reads": "raw records are read at",
    "alpha": "chance of a false alarm",
}
_RISK_BASES: dict[RiskBasis, str] = {
    "claimed mechanism": "This is the risk of the claimed mechanism, and holds only if that is what runs.",
    "measured steps": "This is the risk of the noisy steps as they were measured, whatever ε is claimed.",
    "claimed epsilon": "This follows from the claimed ε and δ alone, and holds only if they do.",
}


def risk_text(audit: Audit) -> str:
    """The risk that the claim leaves, with what it rests on. A refuted bound is not repeated."""
    risk = audit.risk
    if risk is None:
        return "Not computed."
    if risk.refuted:
        return "No bound is known. The claim's own does not apply, since the audit refuted what it rests on."
    unchecked = " The audit left questions open, so the real risk may be higher." * (audit.verdict == "inconclusive")
    return f"{risk.statement} {risk.trust} {_RISK_BASES[risk.basis]}{unchecked}"


def risk_rows(risk: RiskBound) -> list[tuple[str, str]]:
    """What an attack might try, each with the most that it can achieve, rounded up."""
    rows = [
        ("members found, at 1% false alarms", _percent_up(risk.caught_at_1_percent)),
        ("advantage: members found minus false alarms", _up(risk.advantage)),
        ("AUC", _up(risk.auc)),
    ]
    for prior, most in risk.guesses:
        rows.append((f"a guess that is right 1 time in {1 / prior:,.0f} without the data", _percent_up(most)))
    return rows if risk.mu is None else [*rows, ("μ of Gaussian DP", _up(risk.mu))]


def _up(value: float, scale: int = 1) -> str:
    return f"{float(scale * Context(3, ROUND_CEILING).create_decimal(repr(value))):g}"


def _percent_up(share: float) -> str:
    return f"{_up(share, 100)}%"


def headline(audit: Audit) -> str:
    """An audit's verdict in words."""
    if audit.verdict == "inconclusive":
        return "No violation was found, but the claim could not be checked in full."
    if audit.verdict == "not refuted":
        return f"No violation was found{not_run(audit)}. An audit can't prove a claim."
    if any(check.refutes == "epsilon" for check in audit.checks):
        return "The true ε is above the claimed one."
    if "strategy" in audit.claim:
        return "The true ρ is above the claimed one."
    return "The code is not the mechanism that was declared, so the claimed ε has no support."


def not_run(audit: Audit) -> str:
    """What follows a verdict that some checks had no part in."""
    names = [check.name for check in audit.checks if check.verdict == "not run"]
    return f" (not run: {', '.join(names)})" if names else ""


def outcome(check: CheckRecord) -> str:
    """What one check found, in words."""
    return (
        {"epsilon": "refutes ε", "mechanism": "refutes the mechanism"}[check.refutes]
        if check.refutes
        else check.verdict
    )


def evidence_rows(check: CheckRecord) -> list[tuple[str, str]]:
    """A check's evidence, as the rows of a table."""
    return [
        (_EVIDENCE.get(name, name.replace("_", " ")), value_text(value))
        for name, value in check.evidence.items()
        if name != "clients" and value is not None
    ]


def value_text(value: Any) -> str:
    """One value of the evidence, as it is shown."""
    if isinstance(value, dict):
        return ", ".join(f"{name} {value_text(item)}" for name, item in value.items())
    if isinstance(value, list):
        return "; ".join(map(value_text, value))
    if isinstance(value, bool):
        return "yes" if value else "no"
    if value in ("inf", math.inf):
        return "∞"
    return (
        "–"
        if value is None
        else f"{value:,}"
        if isinstance(value, int)
        else f"{value:.5g}"
        if isinstance(value, float)
        else str(value)
    )
