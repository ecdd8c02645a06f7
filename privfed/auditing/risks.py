"""The risk that an audited claim leaves, with what it rests on."""

from collections.abc import Sequence
from typing import Any, TypedDict

import numpy as np

from accounting import Guarantee, Plan, Risk
from accounting.pricing.curves import Curve, pair_curve, worst_curve
from accounting.risk import RiskUnit
from privfed.auditing import whole_runs
from privfed.auditing.claims import Claim
from reports.audits import RiskBasis

_AGGREGATOR = "Whoever sees the updates before their noise is trusted."
_TRAINER = "Whoever holds the data and adds the noise is trusted."


class StatedRisk(TypedDict):
    """Plain values, which can leave the audited code's process.

    `figures` are the fields of an `AuditedRisk`. `survives` names the checks whose findings leave them true: a wrong
    ε says nothing against the curve of the steps that were stated or measured.
    """

    figures: dict[str, Any]
    survives: list[str]


def stated_risk(claim: Claim) -> StatedRisk | None:
    """For the settings that a claim states, or else for its ε. None for code whose audit ended before its plan."""
    if claim.kind == "method":
        return None
    if claim.whole_run:
        risk = Risk.of_curve(whole_runs.whole_run(claim.whole_run).curve(), "unit")
        return _stated(risk, "claimed mechanism", _AGGREGATOR if claim.strategy else _TRAINER, "accounting")
    if not claim.given and claim.kind != "arithmetic":
        risk = Risk.of_curve(pair_curve(claim.claimed_epsilon, claim.delta), "unit")
        return _stated(risk, "claimed epsilon", _TRAINER)
    runs = {run.training() for run in claim.runs().values()}
    plain = {r for r in runs if r.sampler == "poisson" and r.rows_per_person == 1 and r.neighbours != "replace-one"}
    curve = np.max([worst_curve([run.event] for run in plain), *(run.curve() for run in runs - plain)], axis=0)
    unit: RiskUnit = "client" if claim.aggregate else "record" if claim.step else "unit"
    risk = Risk.of_curve(curve, "person" if any(run.rows_per_person > 1 for run in runs) else unit)
    return _stated(risk, "claimed mechanism", _AGGREGATOR if claim.aggregate else _TRAINER, "accounting")


def planned_risk(plans: Sequence[Plan], guarantee: Guarantee) -> StatedRisk | None:
    """For a method. If its accounting fails, it has left these plans."""
    if guarantee.unit is None:
        return None
    return _stated(Risk.of_plans(plans, unit=guarantee.unit), "claimed mechanism", guarantee.trust)


def measured_risk(curve: Curve, is_client_level: bool) -> StatedRisk:
    """For the noisy steps that a program was seen to take."""
    risk = Risk.of_curve(curve, "client" if is_client_level else "record")
    return _stated(risk, "measured steps", _AGGREGATOR if is_client_level else _TRAINER, "accounting")


def _stated(risk: Risk, basis: RiskBasis, trust: str, *survives: str) -> StatedRisk:
    return {"figures": {**risk.as_dict(), "basis": basis, "trust": trust}, "survives": list(survives)}
