"""One planned cell, and how a worker turns it back into something that the engine runs."""

from dataclasses import dataclass, field, replace
from typing import Any

import torch

from accounting import Guarantee, Plan
from accounting.streams import Streams
from privfed.data.dataset import Dataset
from privfed.data.partitions import Partition
from privfed.devices import on_current_device
from privfed.engine.channel import ObserverName
from privfed.engine.facts import PublicFacts
from privfed.engine.holdings import Holding, Records
from privfed.engine.privacy import Privacy
from privfed.engine.recipe import Recipe
from privfed.engine.simulation import mixes_federations
from privfed.experiment.paths import own_models_in
from privfed.experiment.persons import Person
from privfed.methods.base import Method, Variant
from privfed.methods.registry import find_method
from privfed.models.networks.architectures import named_network
from privfed.models.networks.network import Network
from privfed.tasks import Task
from privfed.user_code import is_reference, short_name

Key = tuple[str, str, Privacy, float, int]


@dataclass(frozen=True)
class PlannedCell:
    """One method at one privacy setting and seed, ready to run. It holds plain values, so it can be sent to a worker.

    `attacks_aggregate` is set at client level and under pooled noise, and for the controls of those without DP.
    `ablation` names the variation of the method that switches its idea off, if this cell is one. `metric` is the
    headline one. With a `person_target`, noise is calibrated to that ε for the `person`, and `facts.epsilon` is
    about what that leaves for one record or client, so that default settings suit the noise. `warnings` are
    those of its notes that a user should see before training. `score_every` fixes the rounds of its curve.
    """

    method: str
    variant: Variant
    model: str
    seed: int
    facts: PublicFacts
    partition: Partition
    is_reference: bool
    attacks: tuple[str, ...] = ()
    attacks_aggregate: bool = False
    metric: str = "accuracy"
    ablation: str | None = None
    unsupported: str | None = None
    given: dict[str, Any] = field(default_factory=dict)
    settings: dict[str, Any] = field(default_factory=dict)
    plans: tuple[Plan, ...] = ()
    guarantee: Guarantee = field(default_factory=Guarantee)
    notes: tuple[str, ...] = ()
    mixes_federations: bool = False
    model_notes: tuple[str, ...] = ()
    person: Person | None = None
    person_target: float | None = None
    warnings: tuple[str, ...] = ()
    score_every: int | None = None

    @property
    def name(self) -> str:
        return short_name(self.method)

    @property
    def own_models(self) -> list[str]:
        """Each FILE.py:FACTORY among the study's model and those that the settings name."""
        return list(dict.fromkeys([*filter(is_reference, [self.model]), *own_models_in(self.settings)]))

    @property
    def target_epsilon(self) -> float:
        """The ε that the study asked for, which may be a person's."""
        return self.facts.epsilon if self.person_target is None else self.person_target

    @property
    def claimed_epsilon(self) -> float:
        """The ε of one record or client, which an audit judges."""
        return self.facts.epsilon if self.person_target is None else self.guarantee.epsilon

    @property
    def key(self) -> Key:
        """What its repeats and its ablations have in common."""
        return self.method, self.variant, self.facts.privacy, self.target_epsilon, self.facts.clients

    @property
    def statement(self) -> str:
        """The guarantee in words. It does not protect the public split or the test rows."""
        return self.guarantee.describe("the private split")

    def algorithm(self) -> Method:
        return find_method(self.method, self.facts.level, self.variant)(self.facts, self.given, self.variant)

    def recipe(self) -> Recipe:
        network = build_network(self.model, self.facts.input_shape, self.facts.task, self.seed)
        return Recipe(self.algorithm(), network, self.plans, Streams.from_seed(self.seed), self.mixes_federations)

    def checked_for_stacks(self, dataset: Dataset) -> "PlannedCell":
        """The same cell, marked if its method is a user's and does not keep a stack's federations apart."""
        if not is_reference(self.method):
            return self
        rows, owners = dataset.splits.private, self.partition.owners
        parts = slice(None), slice(0, None, 2), slice(1, None, 2)
        holdings = [Holding(rows[own], owners[own], self.secrets("stack trial", n)) for n, own in enumerate(parts)]
        return replace(self, mixes_federations=mixes_federations(self.recipe, records_of(dataset), holdings))

    def secrets(self, *run: str | int) -> Streams:
        """No two private runs share noise. Runs without DP share batches, which makes methods easier to compare."""
        cell = () if self.facts.level == "none" else (self.name, self.variant, self.facts.level, self.target_epsilon)
        trust = () if self.facts.privacy.is_usual else (repr(self.facts.privacy),)
        return Streams.from_seed(self.seed).with_fresh_secrets(*cell, *trust, *run)

    def covers(self, observer: ObserverName, personal_models: bool = False) -> bool:
        needed = {
            "final-model": {"personal-models" if personal_models else "global-model"},
            "participant": {"messages", "releases"},
            "server": {"messages"},
        }
        return bool(needed[observer] & set(self.guarantee.covers))


def build_network(model: str, input_shape: tuple[int, ...], task: Task, seed: int) -> Network:
    return named_network(model, input_shape, task, Streams.from_seed(seed))


def records_of(dataset: Dataset) -> Records:
    return on_current_device(Records(torch.from_numpy(dataset.x), torch.from_numpy(dataset.y), dataset.splits.public))
