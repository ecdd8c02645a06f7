"""A claim in words, with what its audit assumes and can't see."""

from dataclasses import dataclass
from pathlib import Path

from privfed.auditing import whole_runs
from privfed.auditing.claims import Claim
from privfed.auditing.risks import StatedRisk, stated_risk

NEIGHBOURS = {"add-remove": "adding or removing", "replace-one": "replacing", "zero-out": "zeroing out"}
_NOISES = {"gaussian": "in L2, adds the stated Gaussian noise", "laplace": "in L1, adds the stated Laplace noise"}
_SAMPLERS = {
    "poisson": "Each unit joins each batch by its own secret coin. Shuffled batches would not support the same ε.",
    "truncated-poisson": (
        "Each unit joins each batch by its own secret coin, and a batch above the cap is thinned at random. The stated "
        "records include the one at stake."
    ),
    "shuffle": (
        "Each epoch cuts a uniformly random order into batches. Their number is public and the same for all "
        "neighbours, and no batch spans two epochs."
    ),
    "fixed-size": "Each batch is a fresh, secret, uniform draw without replacement.",
    "balls-in-bins": "In every epoch, each row picks one batch by a fresh, secret coin of its own.",
}
_NO_CODE = "No code was run, so no fault in clipping, noise or sampling could be found."
UNSEEN = "Tuning on private data, other releases from the same data, and floating-point artefacts of the noise."


@dataclass(frozen=True)
class Statement:
    """A claim in words, with what its audit takes on trust and what none of the checks can see.

    `risk` comes from `privfed.auditing.risks`.
    """

    subject: str
    text: str
    assumptions: list[str]
    limits: list[str]
    risk: StatedRisk | None = None


def statement_of(claim: Claim) -> Statement:
    """A claim in words, as far as they follow from the claim alone."""
    file = claim.method or claim.step or claim.aggregate or claim.scores
    subject = claim.name or (Path(file).name if file else "the stated settings")
    if claim.whole_run:
        return _of_whole_run(claim, subject)
    runs = [run.training() for run in claim.runs().values()] if claim.given or claim.kind == "arithmetic" else []
    rows = max((run.rows_per_person for run in runs), default=1)
    unit = "client" if claim.aggregate else "record" if claim.step else "unit (a record, or a client)"
    unit = f"person with up to {rows} rows" if rows > 1 else claim.privacy or unit
    change = " or ".join(dict.fromkeys(NEIGHBOURS[run.neighbours] for run in runs)) or "adding or removing"
    text = f"ε = {claim.claimed_epsilon:g} at δ = {claim.delta:g}, for {change} any one {unit}."
    samplers = dict.fromkeys(run.sampler for run in runs if run.sample_rate < 1 or run.max_batch)
    assumptions = [_SAMPLERS[sampler] for sampler in samplers]
    if any(run.sample_rate == 1 and run.sampler != "poisson" and not run.max_batch for run in runs):
        assumptions.append("At a rate of 1 every step takes all rows, however many there are.")
    limits = [UNSEEN]
    if runs:
        assumptions.append(
            "The sampling rate and the number of steps over all rounds are as stated. Neither was observed."
        )
    if len(runs) > 1:
        assumptions.append("No person has rows at two clients, so the federation's ε is the largest client's.")
    if claim.kind == "arithmetic":
        noises = " or ".join(dict.fromkeys(_NOISES[run.noise] for run in runs))
        assumptions.append(f"Every step clips each row {noises}, and releases nothing else.")
        limits.insert(0, _NO_CODE)
    if claim.kind in ("step", "aggregate"):
        assumptions.append("The audited function is the one that is deployed, and nothing but its output is released.")
    if claim.kind == "scores":
        assumptions.append("Membership was drawn at random, and the attack was fixed without seeing it.")
        assumptions.append("The rows are independent trials: each is another canary, with a coin of its own.")
    if crowded := [run for run in claim.runs().values() if run.records and claim.delta * run.records >= 1]:
        assumptions.append(f"δ is acceptable, although it is not below 1/{crowded[0].records:,}, one over the records.")
    return Statement(subject, text, assumptions, limits, stated_risk(claim))


def _of_whole_run(claim: Claim, subject: str) -> Statement:
    rho = "" if claim.rho is None else f", with ρ = {claim.rho:g}"
    change = NEIGHBOURS[claim.neighbours or ("zero-out" if claim.strategy else "add-remove")]
    text = f"ε = {claim.claimed_epsilon:g} at δ = {claim.delta:g}{rho}, for {change} any one unit"
    assumptions = whole_runs.assumptions_of(claim.whole_run)
    return Statement(subject, f"{text} (a record, or a client).", assumptions, [_NO_CODE, UNSEEN], stated_risk(claim))
