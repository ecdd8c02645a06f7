"""What a cell's guarantee means for a person who has several rows."""

import math
from functools import lru_cache

import numpy as np

from accounting import Plan
from accounting.guarantee import format_epsilon
from accounting.pricing.groups import group_epsilon
from privfed.data.dataset import Dataset
from privfed.experiment.cells import PlannedCell
from reports.results import PersonGuarantee


def person_guarantee(cell: PlannedCell, dataset: Dataset) -> PersonGuarantee | None:
    """At client level, a person's rows change their clients and remove none, which counts as replacing those."""
    if dataset.persons is None or not cell.plans:
        return None
    persons = dataset.persons[dataset.splits.private]
    rows = int(np.bincount(persons).max())
    clients = int(
        np.bincount(np.unique(persons * cell.facts.clients + cell.partition.owners) // cell.facts.clients).max()
    )
    by_client = cell.facts.level == "client"
    one_party = len(cell.plans) == 1 or clients == 1
    epsilon = _epsilon(frozenset(cell.plans), cell.facts.delta, clients if by_client else rows, by_client, one_party)
    who = f"a person with up to {rows:,} row(s) at up to {clients:,} client(s), the most in the private split"
    claimed = "would follow from the claim" if cell.guarantee.basis == "claimed" else "holds"
    statement = (
        f"No finite ε is known for {who}."
        if epsilon == math.inf
        else f"For {who}, ε = {format_epsilon(epsilon)} {claimed} at the same δ."
    )
    return PersonGuarantee(epsilon=epsilon, rows=rows, clients=clients, statement=statement)


@lru_cache(maxsize=64)
def _epsilon(plans: frozenset[Plan], delta: float, units: int, replaced: bool, one_party: bool) -> float:
    return group_epsilon(plans, delta, units, replaced=replaced, one_party=one_party)
