"""The federation that a method drives."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import cached_property

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor

from privfed.engine.channel import SERVER, WORLD, Channel, Messages
from privfed.engine.cohort import Cohort, PerClient
from privfed.engine.facts import PublicFacts
from privfed.engine.holdings import Records
from privfed.engine.messages import Labels, ModelWeights, RecordSet
from privfed.engine.post import Post
from privfed.engine.recipe import Models, Recipe
from privfed.engine.released.members import EarlierFederation
from privfed.engine.stack import Lanes, Stack
from privfed.models.networks.architectures import STUDY_MODEL, named_network, pooled_network
from privfed.models.networks.network import Network


class Federation(EarlierFederation):
    """A server and its clients, as a method's `run` gets them.

    Several federations train at once, so the server's tensors have a leading axis of `count` federations. Code that
    leaves that axis alone reads as if there were one.

    Attributes:
        facts: What is public about it.
        network: The study's model, for any weights.
        count: The number of federations.
        recipe: The method, the calibrated plans and the public streams.
        channel: The way between parties, which cohorts send through.
    """

    def __init__(self, recipe: Recipe, facts: PublicFacts, stack: Stack, channel: Channel) -> None:
        self.recipe, self.facts, self.network, self.channel = recipe, facts, recipe.network, channel
        self.count = stack.count
        self._stack, self._post = stack, Post(channel, recipe.network.initial_weights)
        self._public_generators: dict[str, np.random.Generator] = {}

    # Rounds

    @property
    def round(self) -> int:
        """The number of the present round, from 0."""
        return self._stack.round

    @round.setter
    def round(self, number: int) -> None:
        self._stack.round = number

    def rounds(self, count: int | None = None, participation: float | None = None) -> Iterator[Cohort]:
        """The cohort of each round of the method's schedule, or of `count` rounds with this share of the clients.

        At client level a cohort is a secret Poisson sample, and its round must make a release.
        """
        if count is None:
            schedule = self.recipe.algorithm.schedule()
            count, participation = schedule.rounds, participation or schedule.participation
        share, public = 1.0 if participation is None else participation, self.recipe.streams.public("selection")
        for lanes in self.facts.privacy.rounds(self._stack, count, share, public):
            yield self._cohort(lanes)

    def round_numbers(self, count: int) -> Iterator[int]:
        """Rounds in which no clients are chosen."""
        return self._stack.round_numbers(count)

    def track(self, current: Callable[[], Models]) -> None:
        """Say how to get the models as they stand, so that the study can score them after a round.

        Call it once, before the loop: `federation.track(lambda: Models(weights))`. `current` gives what `run` would
        return if it stopped there. It must change nothing, send nothing and draw no randomness, since it is called
        after only some rounds, and never in an audit, a shadow or a trial of settings.
        """
        self._stack.progress.current = current

    def steps(self, count: int) -> range:
        """The steps of an inner loop, which an audit or attack may cut short."""
        return self._stack.steps(count)

    def everyone(self) -> Cohort:
        """All clients, for work that releases nothing at client level."""
        return self._cohort(self._stack.lanes_of(np.arange(self.facts.clients)))

    @contextmanager
    def sample_clients(self, rate: float) -> Iterator[Cohort]:
        """A secret Poisson sample of the clients, for releases outside the rounds. Client level only."""
        with self.facts.privacy.sample_clients(self._stack, rate) as lanes:
            yield self._cohort(lanes)

    # Values

    def initial_weights(self) -> Tensor:
        """The public weights that the server starts with, [federations, size]."""
        return self.for_server(self.network.initial_weights)

    def for_server(self, value: Tensor) -> Tensor:
        """A copy of a public value for each federation's server."""
        return value.repeat(self.count, *[1] * value.dim())

    def per_client(self, initial: Tensor) -> PerClient:
        """A value that every client keeps, starting as a copy of one of the server's, such as `initial_weights()`."""
        if initial.shape[:1] != (self.count,):
            raise ValueError(
                f"per_client: the value has shape {tuple(initial.shape)}, and needs a leading axis of the "
                f"{self.count} federation(s) in the stack, which federation.for_server(value) adds"
            )
        return PerClient(initial.repeat_interleave(self.facts.clients, dim=0))

    def tensor(self, values: ArrayLike, dtype: torch.dtype | None = None) -> Tensor:
        """Numbers or an array as a tensor on the run's device, with real numbers in its number type or in `dtype`."""
        return self._stack.tensor(values, dtype)

    def noise_multipliers(self, name: str) -> np.ndarray:
        """That of a planned release after calibration, for each party that adds noise."""
        plans = self.recipe.plans
        return np.array([r.noise_multiplier for p in plans for s in p.stages for r in s.releases if r.name == name])

    # What is public

    def public_generator(self, purpose: str) -> np.random.Generator:
        """Randomness that every party and every federation of the stack shares. It is never for noise or sampling."""
        if purpose not in self._public_generators:
            self._public_generators[purpose] = self.recipe.streams.public(purpose)
        return self._public_generators[purpose]

    def round_generator(self, purpose: str) -> np.random.Generator:
        """Public randomness, made afresh from the round's number, so that what earlier rounds drew can't shift it."""
        return self.recipe.streams.child("round", self.round).public(purpose)

    def public_records(self, most: int | None = None) -> Records:
        """The public split in a fixed random order, or its first `most` records."""
        return Records(*self._stack.inputs(self._public_rows[:most]))

    def public_split(self) -> Records:
        """The public split in the data's order, which no seed changes."""
        rows = self._stack.records.public
        return Records(*self._stack.inputs(rows), public=np.arange(len(rows)))

    def network_named(self, name: str, feature_width: int | None = None) -> Network:
        """A built-in model or FILE.py:FACTORY for the same data, or for "model" the study's own.

        With a `feature_width`, its features are pooled to that width, and a linear head reads them. The head's
        matrix and bias are then the last of its weights.
        """
        shape, streams = self.facts.input_shape, self.recipe.streams
        network = self.network if name == STUDY_MODEL else named_network(name, shape, self.facts.task, streams)
        return network if feature_width is None else pooled_network(network, feature_width, shape, streams)

    # Leaving the federation

    def pooled(self) -> "Federation":
        """Send every record to a curator, and return the federation whose only client is that curator."""
        for lane, rows in enumerate(self._stack.rows.split()):
            lanes, (x, y) = Lanes(self._stack, np.array([lane])), self._stack.inputs(rows[None])
            self._post.upload(lanes, "features", RecordSet(x))
            self._post.upload(lanes, "labels", Labels(y))
        facts = replace(self.facts, sizes=(sum(self.facts.sizes),))
        return Federation(self.recipe, facts, self._stack.pooled(), self.channel)

    def publish(self, models: Models) -> None:
        """Show the trained models to the world. The engine does this with what `run` returns."""
        per_federation = self.facts.clients if models.personal else 1
        federations, clients = np.divmod(np.arange(self.count * per_federation), per_federation)
        senders = clients if models.personal else np.full_like(clients, SERVER)
        world = np.full_like(clients, WORLD)
        self.channel.send(Messages("model", self.round, federations, senders, world, ModelWeights(models.weights)))

    def _cohort(self, lanes: Lanes) -> Cohort:
        return Cohort(lanes, self.facts, self.network, self._post, self.recipe.algorithm.schedule)

    @cached_property
    def _public_rows(self) -> np.ndarray:
        return self.recipe.streams.public("public records").permutation(self._stack.records.public)
