"""The clients of one round: what they receive, how they train, and what becomes of what they send."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import cached_property
from itertools import groupby
from typing import Any

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor

from accounting.mechanisms.clipping import Vectors
from accounting.mechanisms.sampling import UnitLists
from privfed.engine import privacy
from privfed.engine.batches import Batch, Contribute, Loss, RecordGradients, RecordSample
from privfed.engine.facts import PublicFacts
from privfed.engine.holdings import Records
from privfed.engine.local_data import LocalData
from privfed.engine.messages import Payload, Update
from privfed.engine.optimiser import Optimiser, decayed_share, shuffled_batches, step_counts, stepping
from privfed.engine.post import Post
from privfed.engine.released.kinds import also_by_kind
from privfed.engine.released.members import EarlierCohort
from privfed.engine.schedule import GRADIENT, LocalSGD, Schedule
from privfed.engine.stack import Lanes
from privfed.models.networks.network import Network

_Step = Iterable[tuple[Tensor, Tensor]]  # positions of clients, and their mean gradients


class Cohort(EarlierCohort):
    """The clients who take part in a round, through which a method trains, sends messages and makes noisy releases.

    `Federation.rounds` yields one for each round. A clients' tensor has one row for each of them, in their order. At
    client level they are a secret sample, which may be empty.
    """

    def __init__(
        self, lanes: Lanes, facts: PublicFacts, network: Network, post: Post, schedule: Callable[[], Schedule]
    ) -> None:
        self._lanes, self._stack, self._schedule = lanes, lanes.stack, schedule
        self._facts, self._network, self._post = facts, network, post

    def __len__(self) -> int:
        return len(self._lanes.numbers)

    # Who they are

    @property
    def clients(self) -> np.ndarray:
        """Each one's number in its federation, from 0."""
        return self._lanes.clients

    @property
    def members(self) -> np.ndarray:
        """The numbers of those who take part. Not for client level, where each federation has a secret sample."""
        return self.clients[: len(self) // self._stack.count]

    @property
    def nominal_sizes(self) -> Tensor:
        """Each one's public number of records, which stays the same when an audit or attack changes its data."""
        return self._stack.tensor(self._lanes.sizes, self._stack.dtype)

    def each(self, values: ArrayLike) -> Tensor:
        """Each one's entry of `values`, which has one for every client of the federation."""
        return self._stack.tensor(self._lanes.each(values))

    def subset(self, keep: np.ndarray | Tensor) -> "Cohort":
        """Some of these clients, by a mask or by positions. A trusted aggregator averages only the whole cohort."""
        chosen = keep.cpu().numpy() if isinstance(keep, Tensor) else keep
        lanes = Lanes(self._stack, self._lanes.numbers[chosen], whole=self._lanes.whole or self._lanes)
        return Cohort(lanes, self._facts, self._network, self._post, self._schedule)

    def apart(self) -> list["Cohort"]:
        """One cohort for each federation of the stack, for messages whose shape differs between them."""
        return [self.subset(self._lanes.federations == index) for index in range(self._stack.count)]

    def together(self, values: Tensor) -> Tensor:
        """The clients' values as their server holds them, [federations, clients, …]. Not for client level."""
        self._facts.privacy.allow_exact_sums()
        return values.unflatten(0, (self._stack.count, -1))

    def spread(self, value: Tensor) -> Tensor:
        """One copy of the server's value for each client, for work that the server itself does client by client."""
        return self._stack.take(value, self._lanes.federations)

    # Messages

    @also_by_kind
    def broadcast(self, name: str, payload: Payload) -> Tensor:
        """Send the server's payload to each client, and return the clients' copies of its values."""
        return self._post.broadcast(self._lanes, name, payload)

    @also_by_kind
    def tell(self, name: str, payload: Payload) -> Tensor:
        """Send each client its own row of the payload from the server, and return its values."""
        self._post.tell(self._lanes, name, payload)
        return payload.values

    @also_by_kind
    def upload(self, name: str, payload: Payload) -> Tensor:
        """Send each client's row of the payload to the server, and return its values."""
        self._facts.privacy.allow_single_messages()
        return self._post.upload(self._lanes, name, payload).values

    def hand_over(self, name: str, payload: Payload) -> Tensor:
        """`upload`, for what only goes into a `noisy_mean`. Where clients add the noise, it stays with them."""
        self._facts.privacy.hand_over(self._lanes, name, payload, self._post.upload)
        return payload.values

    def upload_held(self, name: str, payload: Payload, held: Tensor) -> None:
        """Upload only the slots that are `held`, [clients, slots], of a payload whose tensors all have those axes."""
        counts = held.sum(1)
        for count in counts[counts > 0].unique().tolist():
            alike = counts == count
            kept = payload.rows(held & alike[:, None]).mapped(lambda rows, n=count: rows.unflatten(0, (-1, n)))  # type: ignore[misc]
            self.subset(alike).upload(name, kept)

    @also_by_kind
    def share(self, name: str, payload: Payload, links: np.ndarray | None = None) -> Tensor:
        """Send each client's row to the rest of its cohort, or to its neighbours in `links` [clients, clients]."""
        self._facts.privacy.allow_single_messages()
        self._post.share(self._lanes, name, payload, links)
        return payload.values

    # Sums over clients

    def aggregate(self, name: str, payload: Payload, clip: float, *, by_size: bool = False) -> Tensor:
        """Upload the payload, and return the mean of its values that the privacy level allows the server to use.

        Args:
            name: The message's. At client level it is also the release's, which the schedule lists as `ClientSums`.
            payload: One row for each client. A `SparseUpdate` is averaged as the whole vector that it stands for.
            clip: At client level, the greatest length of one client's values. The mean is then noisy.
            by_size: Weigh the clients by nominal size. At client level all weigh the same.
        """
        return self._facts.privacy.aggregate(self._lanes, name, payload, clip, by_size, self._post.upload)

    def mean(self, values: Tensor, *, by_size: bool = False) -> Tensor:
        """The exact mean of what the clients sent, with equal weights or by nominal size. Refused at client level."""
        self._facts.privacy.allow_exact_sums()
        return privacy.exact_mean(self._lanes, values, by_size)

    def total(self, values: Tensor) -> Tensor:
        """The exact sum of what the clients sent. Refused at client level."""
        self._facts.privacy.allow_exact_sums()
        totals = values.new_zeros(self._stack.count, *values.shape[1:])
        return totals.index_add_(0, self._stack.tensor(self._lanes.federations), values)

    def noisy_mean(self, name: str, values: Tensor, clip: float) -> Tensor:
        """The release `name`: (Σ clip_C(value) + N(0, z²C²I)) / the expected number of clients. Client level only."""
        return self._facts.privacy.noisy_mean(self._lanes, name, values, clip, self._post.upload)

    # Sums over records

    def mean_gradient(
        self,
        weights: Tensor,
        rates: Sequence[float] | float,
        clip: float,
        transform: Callable[[Tensor], Tensor] | None = None,
        *,
        loss: Loss | None = None,
        weigh: Callable[[Batch], Tensor] | None = None,
        network: Network | None = None,
        name: str = GRADIENT,
        among: np.ndarray | None = None,
    ) -> Tensor:
        """Each client's mean gradient on one Poisson batch. At record level it is a step of DP-SGD.

        Args:
            weights: Each client's, [clients, size].
            rates: The chance that a record is in the batch: one rate, or one for every client of the federation.
            clip: At record level, the greatest length of one record's gradient.
            transform: Applied to the inputs first.
            loss: `loss(batch, outputs)` replaces the task's, and gives one number for each record, [clients, records].
                `outputs` has `logits` and `features`. Under DP a record's loss may read no other record.
            weigh: Gives each record a factor from 0 to 1, [clients, records], which applies after clipping. An
                `Importance` gives a weighted mean instead, with weights of any size.
            network: The clients' architecture, if it is not the study's.
            name: The release, at record level.
            among: The positions of the only clients that take this step. The result has their rows alone.
        """
        gradients = RecordGradients(network or self._network, weights, transform, loss, weigh)
        mean = self._mean_among(among, gradients, rates, clip, name)
        self._facts.privacy.note_step(self._lanes, mean, 1, None)
        return mean

    def train(
        self,
        start: Tensor,
        sgd: LocalSGD,
        correction: Callable[[Tensor], Tensor] | None = None,
        *,
        loss: Loss | None = None,
        weigh: Callable[[Batch], Tensor] | None = None,
        network: Network | None = None,
    ) -> Tensor:
        """Each client's weights after its local steps, which at record level are DP-SGD.

        Batch norms' running statistics are among the weights, and only the batches move them.

        Args:
            start: Each client's weights, [clients, size].
            sgd: The steps, as the schedule lists them.
            correction: `correction(weights)` is added to each gradient after clipping and noise, so it must read no
                record.
            loss: As for `mean_gradient`, like `weigh` and `network`.
        """
        weights, rate = start.clone(), sgd.rate_in(self._stack.round)
        gradients = RecordGradients(network or self._network, weights, None, loss, weigh, is_training=True)
        if sgd.is_plain:
            self._plain_steps(gradients, sgd, correction)
        else:
            optimiser = Optimiser(weights, sgd, self._stack.round, statistics=gradients.network.statistics)
            shuffles = self._facts.privacy.shuffles
            for step in (self._shuffled_steps if sgd.epochs and shuffles else self._sampled_steps)(gradients, sgd):
                offsets = None if correction is None else correction(weights).expand_as(weights)
                for rows, gradient in step:
                    optimiser.step(rows, gradient if offsets is None else gradient + offsets[rows])
        self._post.step_size, self._post.steps = rate, len(self._stack.steps(sgd.steps))
        return weights

    def _plain_steps(
        self, gradients: RecordGradients, sgd: LocalSGD, correction: Callable[[Tensor], Tensor] | None
    ) -> None:
        weights, rate, rates = gradients.weights, sgd.rate_in(self._stack.round), self._lanes.each(sgd.sample_rates)
        total = torch.empty_like(weights)
        for _ in self._stack.steps(sgd.steps):
            divisors = self._facts.privacy.sum_gradients(self._lanes, gradients, GRADIENT, rates, sgd.clip, total)
            if correction is not None:
                weights.sub_(gradients.network.without_statistics(correction(weights)), alpha=rate)
            weights.addcmul_(total, self._stack.tensor(-rate / divisors, weights.dtype)[:, None])

    def _sampled_steps(self, gradients: RecordGradients, sgd: LocalSGD) -> Iterator[_Step]:
        for among in stepping(self._lanes, sgd):
            yield [
                (self._stack.tensor(among), self._mean_among(among, gradients, sgd.sample_rates, sgd.clip, GRADIENT))
            ]

    def _shuffled_steps(self, gradients: RecordGradients, sgd: LocalSGD) -> Iterator[_Step]:
        """Clients who have finished cost nothing, and each block's weights are moved while they are in the cache."""

        def means(batches: UnitLists) -> _Step:
            scales = self._stack.tensor(1 / gradients.divisors(self._stack, batches))
            for _, blocks in groupby(batches.blocks(gradients.network.batch_limits), lambda block: block.lanes[0]):
                total = None
                for batch in (Batch.of(self._stack, block) for block in blocks):
                    part = gradients.sum(batch, scales[batch.clients])
                    total = part if total is None else total + part
                assert total is not None
                yield batch.clients, total

        return map(means, shuffled_batches(self._lanes, sgd))

    def _mean_among(
        self,
        among: np.ndarray | None,
        gradients: RecordGradients,
        rates: Sequence[float] | float,
        clip: float,
        name: str,
    ) -> Tensor:
        lanes = self._lanes
        if among is not None and len(among) < len(self):
            lanes, gradients = self.subset(among)._lanes, replace(gradients, among=self._stack.tensor(among))
        total = gradients.weights.new_empty(len(lanes.numbers), gradients.weights.shape[1])
        divisors = self._facts.privacy.sum_gradients(lanes, gradients, name, lanes.each(rates), clip, total)
        return total / self._stack.tensor(divisors, total.dtype)[:, None]

    def steps_of(self, sgd: LocalSGD) -> Iterator[np.ndarray]:
        """For a loop of your own on sampled batches: the positions of the clients that take each step."""
        return stepping(self._lanes, sgd)

    def update(
        self, start: Tensor, sgd: LocalSGD, correction: Callable[[Tensor], Tensor] | None = None, **options: Any
    ) -> Update:
        """`train`, with its result as the change from `start`, ready to send."""
        delta = self.train(start, sgd, correction, **options).sub_(start)

        def offset() -> Tensor:
            return sgd.weight_decay * start + (0 if correction is None else correction(start))

        rate = sgd.rate_in(self._stack.round)
        self._facts.privacy.note_step(self._lanes, delta, -rate, offset if correction or sgd.weight_decay else None)
        return self.as_update(delta, start, sgd, self._facts.privacy.shuffles)

    def as_update(self, delta: Tensor, start: Tensor, sgd: LocalSGD, shuffled: bool = False) -> Update:
        """The change that `sgd` made, with what an attacker knows of the steps. That follows from nominal sizes."""
        rate, steps = sgd.rate_in(self._stack.round), len(self._stack.steps(sgd.steps))
        if sgd.is_plain:
            return Update(delta, start, rate, steps)
        counts = self._lanes.each(step_counts(sgd, self._stack.sizes, shuffled))
        counts = np.minimum(counts, len(self._stack.steps(counts.max(initial=0))))
        path, decay = map(self._stack.tensor, (rate * sgd.reach(counts), decayed_share(sgd, rate, counts)))
        return Update(delta, start, rate, steps, path=path, decay=decay)

    def noisy_sum(self, name: str, contribute: Contribute, **options: Any) -> Tensor:
        """`RecordSample.noisy_sum` on a fresh sample, at the rate that the schedule gives `name`.

        Except at record level it is the exact sum over that sample, with no clipping and no noise.
        """
        with self._facts.privacy.sample_for(self._lanes, name, self._schedule) as sample:
            return RecordSample(self._stack, self._network, sample).noisy_sum(name, contribute, **options)

    def noise_multipliers(self, name: str) -> Tensor:
        """Each client's z for a release, after calibration."""
        return self.each([release.noise_multiplier for _, release in self._stack.planned(name)])

    @contextmanager
    def sample_records(self, rates: float | Sequence[float]) -> Iterator[RecordSample]:
        """A Poisson sample of each client's records, which several releases can share. Record level only."""
        with self._facts.privacy.mechanisms(self._lanes).sample(self._lanes.each(rates)) as sample:
            yield RecordSample(self._stack, self._network, sample)

    def add_claimed_noise(self, name: str, values: Tensor, sensitivity: float) -> Tensor:
        """Noise on each client's value, for a sensitivity that nothing enforces. Only `published` variants may."""
        mechanisms = self._facts.privacy.mechanisms(self._lanes)
        return mechanisms.add_claimed_noise(name, values.flatten(1), sensitivity).view(values.shape)

    # Raw records

    @property
    def data(self) -> LocalData:
        """The clients' raw records. Under DP, nothing computed from them may leave except through a release."""
        self._stack.note_read("cohort.data")
        return self._data

    def records(self) -> list[Records]:
        """The same raw records as `data`, client by client."""
        self._stack.note_read("cohort.records")
        return [Records(*self._stack.inputs(rows)) for rows in self._lanes.rows.split()[: len(self)]]

    def own_coins(self, batch: Batch) -> Tensor:
        """A secret uniform number for each record of a batch, which that record keeps for the whole run."""
        coins = self._stack.fixed_coins(self._lanes.numbers[batch.clients.cpu().numpy()], batch.ids)
        return self._stack.tensor(coins, torch.float64)

    @cached_property
    def _data(self) -> LocalData:
        return LocalData(self._stack, self._network, self._lanes.numbers, self._lanes.rows)


class PerClient:
    """A value that each client keeps between rounds. Read and write a cohort's part as `state[cohort]`.

    `values` holds every client's, in the order of `Federation.everyone`.
    """

    def __init__(self, values: Tensor) -> None:
        self.values = values

    def __getitem__(self, cohort: Cohort) -> Tensor:
        return self.values.index_select(0, cohort.lanes)

    def __setitem__(self, cohort: Cohort, values: Tensor | float) -> None:
        self.values[cohort.lanes] = values


def clip_rows(values: Tensor, clip: float) -> Tensor:
    """Each client's vector as the aggregator's mechanism will clip it."""
    norms = Vectors(values[None]).norms()[0, :, None]
    return torch.where(norms.isfinite(), values * (clip / norms.clamp(min=clip)), 0)
