"""A planned cell's guarantee as it is stored: for its unit and for a person, each with the risk that it leaves."""

import math
from dataclasses import asdict

from accounting import Plan, Risk
from accounting.cycle import Cycle
from accounting.guarantee import format_epsilon
from accounting.noise.processes import Gaussian
from accounting.pricing.accountant import headline_epsilon
from privfed.experiment.cells import PlannedCell
from privfed.experiment.persons import Person
from reports.audits import RiskBound
from reports.results import Guarantee, PersonGuarantee, PlannedRelease


def stored_guarantee(cell: PlannedCell) -> Guarantee:
    """The cell's whole privacy statement. Without DP it has no risk, since nothing bounds that."""
    stored = Guarantee(**asdict(cell.guarantee), statement=cell.statement)
    if cell.guarantee.unit is not None:
        stored.risk = _bound(cell, Risk.of_plans(set(cell.plans), unit=cell.guarantee.unit))
        stored.person = None if cell.person is None else _for_person(cell, cell.person)
    return stored


def planned_releases(cell: PlannedCell) -> list[PlannedRelease]:
    """The releases of the party with the largest ε."""
    plans = dict.fromkeys(cell.plans)
    dearest = max(plans, key=lambda plan: headline_epsilon(plan.events, cell.facts.delta), default=Plan())
    return [
        PlannedRelease(
            names=[release.name for release in stage.releases],
            sample_rate=stage.sample_rate,
            noise_multiplier=stage.noise_multiplier,
            steps=stage.samples,
            separation=stage.sampler.separation if isinstance(stage.sampler, Cycle) else None,
            noise=None if stage.process == Gaussian() else repr(stage.process),
        )
        for stage in dearest.stages
    ]


def _for_person(cell: PlannedCell, person: Person) -> PersonGuarantee:
    epsilon = person.epsilon(cell.plans, cell.facts)
    who = (
        f"a person with up to {person.rows:,} row(s) at up to {person.clients:,} client(s), "
        "the most in the private split"
    )
    claimed = "would follow from the claim" if cell.guarantee.basis == "claimed" else "holds"
    statement = (
        f"No finite ε is known for {who}."
        if epsilon == math.inf
        else f"For {who}, ε = {format_epsilon(epsilon)} {claimed} at the same δ."
    )
    risk = _bound(cell, person.risk(cell.plans, cell.facts))
    return PersonGuarantee(epsilon=epsilon, rows=person.rows, clients=person.clients, statement=statement, risk=risk)


def _bound(cell: PlannedCell, risk: Risk) -> RiskBound:
    bound = RiskBound(**risk.as_dict())
    if cell.guarantee.basis == "claimed":
        bound.statement += " That is only claimed, and not enforced."
    return bound
