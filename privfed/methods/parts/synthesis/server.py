"""The gradients that a server takes from the synthetic sets that it was sent."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from accounting import Plan, Release, Stage
from privfed.engine.cohort import Cohort
from privfed.engine.facts import PublicFacts
from privfed.engine.federation import Federation
from privfed.methods.base import Count, Method, Settings
from privfed.methods.parts import defaults
from privfed.methods.parts.synthesis.augmentation import Augmentation, Strength
from privfed.methods.parts.synthesis.sets import SyntheticSets, mean_factors

SERVER_GRADIENT = "server gradient"


class ServerSettings(Settings):
    server_epochs: Count = 1
    server_batch: Count = 1
    weight_by_size: bool = False


def check_weights(method: Method) -> None:
    if method.settings.weight_by_size and method.facts.level == "client":
        raise method.voids("weight_by_size", "a large client would move the mean by more than the noise allows")


def client_level_plan(participation: float, rounds: int, steps: int) -> Plan:
    """One sample of clients serves all of a round's steps, so it is amplified once, and charged for the cap."""
    return Plan((Stage((Release(SERVER_GRADIENT, repeats=steps),), participation, rounds),))


def client_level_defaults(facts: PublicFacts, given: dict[str, Any], rounds: int, steps: int) -> dict[str, Any]:
    releases = given.get("rounds", rounds) * given.get("server_epochs", steps)
    rate = defaults.noisy_step(facts, facts.clients, releases, longest=1.0) / given.get("clip", 1.0)
    return {"rounds": rounds, "server_epochs": steps, "learning_rate": defaults.tidy(rate)}


@dataclass(frozen=True)
class Pool:
    """`shares` weight the records, [clients, slots], and are zero for padding."""

    federation: Federation
    cohort: Cohort
    sets: SyntheticSets
    shares: Tensor
    batch_size: int
    clip: float
    augmentation: Strength

    @classmethod
    def of(
        cls, federation: Federation, cohort: Cohort, sets: SyntheticSets, settings: Any, augmentation: Strength
    ) -> "Pool":
        shares = sets.mask.to(sets.x.dtype)
        if settings.weight_by_size:
            shares = mean_factors(shares, shares) * torch.from_numpy(cohort.sizes)[:, None]
        return cls(federation, cohort, sets, shares, settings.server_batch, settings.clip, augmentation)

    def epoch(self) -> Iterator[Callable[[Tensor], Tensor]]:
        """Functions from the server's weights to a gradient. At client level an epoch is one noisy step."""
        federation, sets = self.federation, self.sets
        if federation.facts.level == "client":
            yield self._noisy_gradient
            return
        x, y, shares = (
            part.reshape(federation.count, -1, *part.shape[2:]) for part in (sets.records, sets.y, self.shares)
        )
        if x.shape[1] <= self.batch_size:
            yield partial(self._gradient, x, y, shares)
            return
        order = (self._keys(len(self.cohort) // federation.count).view_as(shares) + (shares == 0)).argsort(1)
        lanes = torch.arange(len(order))[:, None]
        for rows in order[:, : int((shares > 0).sum(1).max())].split(self.batch_size, 1):
            yield partial(self._gradient, x[lanes, rows], y[lanes, rows], shares[lanes, rows])

    def _noisy_gradient(self, weights: Tensor) -> Tensor:
        shares = at_most(self.shares, self._keys(1), self.batch_size)
        own = self._gradient(self.sets.records, self.sets.y, shares, self.cohort.spread(weights))
        return self.cohort.noisy_mean(SERVER_GRADIENT, own, self.clip)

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


def slot_keys(federation: Federation, sets: SyntheticSets, generator: np.random.Generator, clients: int = 1) -> Tensor:
    """A public uniform number for each synthetic record, whatever the padding. They repeat every `clients` lanes."""
    keys = generator.random((clients, federation.facts.classes * sets.x.shape[2]))
    return torch.from_numpy(keys)[torch.arange(len(sets.x)) % clients].gather(1, sets.slots)


def at_most(shares: Tensor, keys: Tensor, count: int) -> Tensor:
    """The shares of each lane's `count` records with the least keys, and zero for the rest."""
    return shares if shares.shape[1] <= count else shares * ((keys + (shares == 0)).argsort(1).argsort(1) < count)
