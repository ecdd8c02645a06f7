"""The gradients that a server takes from the synthetic sets that it was sent."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any, ClassVar

import numpy as np
import torch
from torch import Tensor

from privfed.engine.cohort import Cohort
from privfed.engine.facts import PublicFacts
from privfed.engine.federation import Federation
from privfed.engine.schedule import ClientSums, Schedule
from privfed.methods.base import Count, Levels, Method, Settings, Values
from privfed.methods.parts import defaults
from privfed.methods.parts.synthesis.augmentation import Augmentation, Strength
from privfed.methods.parts.synthesis.sets import SyntheticSets, mean_factors

SERVER_GRADIENT = "server gradient"


class ServerSettings(Settings):
    """The settings of the server's training on synthetic sets."""

    server_epochs: Count = 1
    server_batch: Count = 1
    weight_by_size: bool = False


@dataclass(frozen=True)
class Pool:
    """The synthetic sets that the server holds in a round."""

    federation: Federation
    cohort: Cohort
    sets: SyntheticSets
    settings: Any
    augmentation: Strength

    def epoch(self) -> Iterator[Callable[[Tensor], Tensor]]:
        """For each batch, the function from the server's weights to its gradient."""
        batch_size, sets = self.settings.server_batch, self.sets
        x, y, shares = (self.cohort.together(part).flatten(1, 2) for part in (sets.records, sets.y, self._shares))
        if x.shape[1] <= batch_size:
            yield partial(self._gradient, x, y, shares)
            return
        order = (self._keys(len(self.cohort.members)).view_as(shares) + (shares == 0)).argsort(1)
        own = torch.arange(len(order))[:, None]
        for rows in order[:, : int((shares > 0).sum(1).max())].split(batch_size, 1):
            yield partial(self._gradient, x[own, rows], y[own, rows], shares[own, rows])

    @cached_property
    def _shares(self) -> Tensor:
        """The records' weights, [clients, slots], which are zero for padding."""
        shares = self.sets.mask.to(self.sets.x.dtype)
        if self.settings.weight_by_size:
            return mean_factors(shares, shares) * self.cohort.nominal_sizes[:, None]
        return shares

    def _gradient(self, x: Tensor, y: Tensor, shares: Tensor, weights: Tensor) -> Tensor:
        augment = Augmentation.draw(self.augmentation, self._generator)
        if not len(weights):
            return weights
        return self.federation.network.gradient_sum(weights, augment(x), y, mean_factors(shares, x))

    def _keys(self, clients: int) -> Tensor:
        return slot_keys(self.federation, self.sets, self._generator, clients)

    @cached_property
    def _generator(self) -> np.random.Generator:
        return self.federation.round_generator("server")


class NoisyPool(Pool):
    """The pool of an aggregator, for which an epoch is one noisy mean of the gradients on each client's set."""

    def epoch(self) -> Iterator[Callable[[Tensor], Tensor]]:
        yield self._noisy_gradient

    def _noisy_gradient(self, weights: Tensor) -> Tensor:
        shares = at_most(self._shares, self._keys(1), self.settings.server_batch)
        own = self._gradient(self.sets.records, self.sets.y, shares, self.cohort.spread(weights))
        return self.cohort.noisy_mean(SERVER_GRADIENT, own, self.settings.clip)


class AggregatorTrains(Method):
    """The client-level form of a method whose server trains on synthetic sets."""

    levels: ClassVar[Levels] = ("client",)
    pool_type: ClassVar[type[Pool]] = NoisyPool
    not_summed = "its aggregator trains on each client's synthetic set"

    def check(self) -> None:
        super().check()
        if self.settings.weight_by_size:
            raise self.voids("weight_by_size", "a large client would move the mean by more than the noise allows")

    def schedule(self) -> Schedule:
        """A round is charged for all its epochs, even where it ends early."""
        settings = self.settings
        return Schedule(settings.rounds, (ClientSums(SERVER_GRADIENT, settings.server_epochs),), settings.participation)


def aggregator_defaults(facts: PublicFacts, chosen: Settings) -> Values:
    """The rounds, epochs and learning rate of `AggregatorTrains`."""
    values: Values = {"rounds": 20, "server_epochs": 4}
    given: Values = values | {"clip": 1.0} | chosen.model_dump(exclude_unset=True)
    step = defaults.noisy_step(facts, facts.clients, given["rounds"] * given["server_epochs"], longest=1.0)
    return values | {"learning_rate": defaults.tidy(step / given["clip"])}


def slot_keys(federation: Federation, sets: SyntheticSets, generator: np.random.Generator, clients: int = 1) -> Tensor:
    """A public uniform number for each synthetic record, whatever the padding. They repeat every `clients` rows."""
    keys = generator.random((clients, federation.facts.classes * sets.x.shape[2]))
    return federation.tensor(keys, torch.float64)[torch.arange(len(sets.x)) % clients].gather(1, sets.slots)


def at_most(shares: Tensor, keys: Tensor, count: int) -> Tensor:
    """The shares of each client's `count` records with the least keys, and zero for the rest."""
    return shares if shares.shape[1] <= count else shares * ((keys + (shares == 0)).argsort(1).argsort(1) < count)
