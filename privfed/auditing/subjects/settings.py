"""The audit of stated settings: whether their sampling, noise and steps give the claimed ε. No code is run."""

import math
from collections.abc import Sequence

from accounting import Event, compose
from accounting.events import merge
from accounting.guarantee import format_epsilon
from accounting.pricing.rdp import classic_epsilon
from attacks.audit import Check, Finding, check_claim
from attacks.audit.claims import judge_ranges
from privfed.auditing import whole_runs
from privfed.auditing.claims import Claim

_NEAR = 0.02
_ROUNDING = 1 + 1e-9
_CONVERSIONS = {
    "classic": "RDP with the classic conversion",
    "rdp": "RDP",
    "pld": "PLD",
    "gaussian": "the exact curve of Gaussian noise",
}


def check_settings(claim: Claim) -> Check:
    if claim.whole_run:
        return _check_whole_run(claim)
    trainings = {name: run.training() for name, run in claim.runs().items()}
    check = check_claim(trainings, claim.claimed_epsilon, claim.delta)
    run, *others = trainings.values()
    if claim.kind == "arithmetic" and not others and run.noise == "gaussian":
        is_other = run.sampler != "poisson" and run.sample_rate < 1
        is_other = is_other or run.neighbours == "replace-one" or run.rows_per_person > 1
        case = " for adding one row to Poisson samples, which is not the stated case" if is_other else ""
        _name_the_conversion(check, claim, merge([run.event]), case)
    return check


def _check_whole_run(claim: Claim) -> Check:
    run = whole_runs.whole_run(claim.whole_run)
    check = judge_ranges({"": run.epsilon_range(claim.delta)}, claim.claimed_epsilon)
    check.evidence["rho"] = run.rho
    if not claim.strategy:
        check.limits.append("A ρ is only an upper bound, so it can support an ε and never refute one.")
    else:
        check.evidence["sensitivity_squared"] = whole_runs.sensitivity(claim.whole_run).most
    if claim.rho is not None and run.least_rho > claim.rho * _ROUNDING:
        text = f"ρ is at least {format_epsilon(run.least_rho, 7, down=True)}, above the claimed {claim.rho:.7g}."
        check.findings.append(Finding(text, "mechanism", size=run.least_rho))
    elif claim.rho is not None and run.rho > claim.rho * _ROUNDING:
        check.doubts.append(f"The ρ that can be supported is {format_epsilon(run.rho, 7)}, not {claim.rho:.7g}.")
    _name_the_conversion(check, claim, run.events, "")
    if check.evidence.get("reproduced_by") == "gaussian" and not run.is_gaussian and check.doubts:
        check.doubts.append("If the noise is continuous and Gaussian, without sampling, state `--noise gaussian`.")
    return check


def _name_the_conversion(check: Check, claim: Claim, events: Sequence[Event], case: str) -> None:
    """Papers turn the same run into different ε. This says which way gives the claimed one, if any does."""
    rdp, pld = compose(events, claim.delta)
    tight = "gaussian" if all(event.sample_rate == 1 for event in events) else "pld"
    computed = {"classic": classic_epsilon(events, claim.delta), "rdp": rdp, tight: pld}
    figures = {name: figure for name, figure in computed.items() if figure is not None and 0 < figure < math.inf}
    nearest = min(figures, key=lambda name: abs(figures[name] - claim.claimed_epsilon), default=None)
    if nearest is None:
        return
    if not case:
        check.evidence["conversions"] = figures
    if math.isclose(figures[nearest], claim.claimed_epsilon, rel_tol=_NEAR):
        check.evidence["reproduced_by"] = nearest
        figure = format_epsilon(figures[nearest], 4)
        check.summary += f" The claim is near the {figure} that {_CONVERSIONS[nearest]} gives{case}."
