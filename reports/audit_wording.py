"""Verdicts in words. None of them says that a claim is true."""

import math
from typing import Any

from reports.audits import Audit, CheckRecord

_EVIDENCE = {
    "claimed_epsilon": "claimed ε",
    "supported_epsilon": "ε that can be supported",
    "least_epsilon": "true ε is at least",
    "rdp_epsilon": "ε by RDP",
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


def headline(audit: Audit) -> str:
    if audit.verdict == "inconclusive":
        return "No violation was found, but the claim could not be checked in full."
    if audit.verdict == "not refuted":
        return f"No violation was found{not_run(audit)}. An audit can't prove a claim."
    if any(check.refutes == "epsilon" for check in audit.checks):
        return "The true ε is above the claimed one."
    return "The code is not the mechanism that was declared, so the claimed ε has no support."


def not_run(audit: Audit) -> str:
    """What follows a verdict that some checks had no part in."""
    names = [check.name for check in audit.checks if check.verdict == "not run"]
    return f" (not run: {', '.join(names)})" if names else ""


def outcome(check: CheckRecord) -> str:
    return (
        {"epsilon": "refutes ε", "mechanism": "refutes the mechanism"}[check.refutes]
        if check.refutes
        else check.verdict
    )


def evidence_rows(check: CheckRecord) -> list[tuple[str, str]]:
    return [
        (_EVIDENCE.get(name, name.replace("_", " ")), value_text(value))
        for name, value in check.evidence.items()
        if name != "clients" and value is not None
    ]


def value_text(value: Any) -> str:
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
