"""What a cell's guarantee means for a person who has several rows."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from accounting import Plan, Risk, calibrate_for_person
from accounting.pricing.groups import group_epsilon
from privfed.data.dataset import Dataset
from privfed.data.partitions import Partition
from privfed.engine.facts import PublicFacts


@dataclass(frozen=True)
class Person:
    """The person who is hardest to protect, with the most `rows` and the most `clients` of any in the private split."""

    rows: int
    clients: int

    @classmethod
    def of(cls, dataset: Dataset, partition: Partition) -> "Person | None":
        """None without a person column."""
        if dataset.persons is None:
            return None
        persons, count = dataset.persons[dataset.splits.private], len(partition.names)
        places = np.unique(persons * count + partition.owners) // count
        return cls(int(np.bincount(persons).max()), int(np.bincount(places).max()))

    def epsilon(self, plans: Sequence[Plan], facts: PublicFacts) -> float:
        """This person's ε under the parties' plans, at the study's δ."""
        return _epsilon(frozenset(plans), facts.delta, *self._group(plans, facts))

    def risk(self, plans: Sequence[Plan], facts: PublicFacts) -> Risk:
        """The most that an attack on this person can achieve."""
        units, replaced, one_party = self._group(plans, facts)
        return Risk.of_plans(set(plans), unit="person", units=units, replaced=replaced, one_party=one_party)

    def calibrated(self, plans: Sequence[Plan], facts: PublicFacts, epsilon: float) -> tuple[Plan, ...]:
        """The plans with the least noise at which this person has that ε."""
        units, replaced, one_party = self._group(plans, facts)
        return calibrate_for_person(plans, epsilon, facts.delta, units=units, replaced=replaced, one_party=one_party)

    def _group(self, plans: Sequence[Plan], facts: PublicFacts) -> tuple[int, bool, bool]:
        """At client level, a person's rows change their clients and remove none, which counts as replacing those."""
        by_client = facts.privacy.unit == "client"
        return self.clients if by_client else self.rows, by_client, len(plans) == 1 or self.clients == 1


@lru_cache(maxsize=64)
def _epsilon(plans: frozenset[Plan], delta: float, units: int, replaced: bool, one_party: bool) -> float:
    return group_epsilon(plans, delta, units, replaced=replaced, one_party=one_party)
