"""The clients of one round: what they receive, how they train, and what becomes of what they send."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np
import torch
from torch import Tensor

from accounting.mechanisms.clipping import Contributed, Contributions, Vectors
from accounting.mechanisms.sampling import Block, BlockLimits, UnitLists
from accounting.mechanisms.stack import MechanismStack, StackedSample
from privfed.engine.channel import PEERS, SERVER, Kind, Messages
from privfed.engine.local_data import LocalData
from privfed.engine.recipe import Records
from privfed.engine.record_sample import Batch, RecordSample

if TYPE_CHECKING:
    from privfed.engine.federation import Federation

GRADIENT = "gradient"
_VALUES_AT_ONCE = 2**20


@dataclass(frozen=True)
class LocalSGD:
    """Plain SGD on Poisson batches, with one rate for each client. `clip` applies at record level only."""

    steps: int
    learning_rate: float
    sample_rates: tuple[float, ...]
    clip: float


class Cohort:
    """`federations`, `clients` and the nominal `sizes` have one entry for each of its lanes."""

    def __init__(
        self, federation: "Federation", lanes: np.ndarray, sample: StackedSample | None = None, expected_size: float = 0
    ) -> None:
        self.lanes = torch.from_numpy(lanes)
        self._lanes = lanes
        self._federation = federation
        self.federations, self.clients = np.divmod(lanes, federation.facts.clients)
        self._sample = sample
        self._expected_size = expected_size
        self.sizes = np.array(federation.facts.sizes)[self.clients]

    def __len__(self) -> int:
        return len(self._lanes)

    @property
    def data(self) -> LocalData:
        """The clients' raw records. Under DP, nothing computed from them may leave except through a release."""
        self._federation.note_read("cohort.data")
        return self._data

    def subset(self, keep: np.ndarray) -> "Cohort":
        """Some of these clients, for work and messages. Only the whole cohort can be averaged."""
        return Cohort(self._federation, self._lanes[keep])

    def broadcast(self, name: str, kind: Kind, value: Tensor) -> Tensor:
        """Send the server's value to each client, and return the clients' copies."""
        return self.tell(name, kind, self.spread(value))

    def tell(self, name: str, kind: Kind, values: Tensor, is_keyed: bool = False) -> Tensor:
        """Send each client its own value from the server."""
        self._send(name, kind, np.full_like(self.clients, SERVER), self.clients, values, is_keyed)
        return values

    def spread(self, value: Tensor) -> Tensor:
        """One copy of the server's value for each client, for work that the server itself does client by client."""
        return _take(value, self.federations)

    def upload(self, name: str, kind: Kind, values: Tensor) -> Tensor:
        """Send each client's value to the server, and return what it received."""
        self._send(name, kind, self.clients, np.full_like(self.clients, SERVER), values)
        return values

    def upload_rows(self, name: str, kind: Kind, values: Tensor, held: Tensor) -> None:
        """Send the `held` rows of [clients, rows, size], which are in class order, each ending in its class."""
        numbers = (
            (torch.arange(held.shape[1]) * self._federation.facts.classes // held.shape[1])
            .to(values.dtype)
            .expand(held.shape)
        )
        keyed, counts = torch.cat([values, numbers[..., None]], 2), held.sum(1).numpy()
        for count in np.unique(counts[counts > 0]).tolist():
            alike = counts == count
            senders, rows = self.subset(alike), keyed[alike][held[alike]].view(-1, count, keyed.shape[2])
            senders._send(name, kind, senders.clients, np.full_like(senders.clients, SERVER), rows, is_keyed=True)

    def total(self, values: Tensor) -> Tensor:
        """The exact sum over each federation's clients in this cohort."""
        if self._federation.facts.level == "client":
            raise RuntimeError("at client level the aggregator releases only noisy means: use noisy_mean")
        totals = values.new_zeros(self._federation.count, *values.shape[1:])
        return totals.index_add_(0, torch.from_numpy(self.federations), values)

    def own_coins(self, batch: Batch) -> Tensor:
        """A secret uniform number for each record of a batch, which that record keeps for the whole run."""
        return torch.from_numpy(self._federation.fixed_coins(self._lanes[batch.clients.numpy()], batch.ids))

    def share(self, name: str, kind: Kind, values: Tensor, links: np.ndarray | None = None) -> Tensor:
        """Send each client's value to the rest of its cohort, or to its neighbours in `links` [clients, clients]."""
        federation = self._federation
        present = np.zeros((federation.count, federation.facts.clients), dtype=bool)
        present[self.federations, self.clients] = True
        audience = present[self.federations] & (True if links is None else links[self.clients])
        audience[np.arange(len(self)), self.clients] = False
        peers = np.full_like(self.clients, PEERS)
        federation.channel.send(
            Messages(name, kind, federation.round, self.federations, self.clients, peers, values, audience)
        )
        return values

    def mean_gradient(
        self, weights: Tensor, rates: Sequence[float], clip: float, transform: Callable[[Tensor], Tensor] | None = None
    ) -> Tensor:
        """That of one Poisson batch, after `transform` of its inputs. At record level it is a DP-SGD release."""
        total = torch.empty_like(weights)
        divisors = self._sum_gradients(weights, np.array(rates)[self.clients], clip, total, transform or _unchanged)
        return total / torch.from_numpy(divisors).to(total.dtype)[:, None]

    def train(self, start: Tensor, sgd: LocalSGD, correction: Callable[[Tensor], Tensor] | None = None) -> Tensor:
        """Each client's weights after its local steps.

        `correction(weights)` is added to each gradient after clipping and noise, so it must read no record.
        """
        weights, total = start.clone(), torch.empty_like(start)
        rates = np.array(sgd.sample_rates)[self.clients]
        for _ in self._federation.steps(sgd.steps):
            divisors = self._sum_gradients(weights, rates, sgd.clip, total, _unchanged)
            if correction is not None:
                weights.sub_(correction(weights), alpha=sgd.learning_rate)
            weights.addcmul_(total, torch.from_numpy(-sgd.learning_rate / divisors).to(weights.dtype)[:, None])
        return weights

    @contextmanager
    def sample_records(self, rates: float | Sequence[float]) -> Iterator[RecordSample]:
        """A Poisson sample of each client's records, at one rate or at one for each client. Record level only."""
        own_rates = np.broadcast_to(rates, self._federation.facts.clients)[self.clients]
        with self._mechanisms.sample(own_rates) as sample:
            yield RecordSample(self._federation, sample)

    def add_claimed_noise(self, name: str, values: Tensor, sensitivity: float) -> Tensor:
        """Noise on each client's value, for a sensitivity that nothing enforces. Only `published` variants may."""
        return self._mechanisms.add_claimed_noise(name, values.flatten(1), sensitivity).view(values.shape)

    def records(self) -> list[Records]:
        """The same raw records as `data`, client by client."""
        self._federation.note_read("cohort.records")
        return [Records(*self._federation.inputs(rows)) for rows in self._rows.split()[: len(self._lanes)]]

    def mean(self, values: Tensor, *, by_size: bool = False) -> Tensor:
        """The exact mean over each federation's cohort, with equal weights or by nominal size."""
        if self._federation.facts.level == "client":
            raise RuntimeError("at client level the aggregator releases only noisy means: use noisy_mean")
        count = self._federation.count
        sizes = self.sizes if by_size else np.ones(len(values))
        shares = torch.from_numpy(sizes).to(values.dtype).view(count, 1, -1)
        flat = values.reshape(count, shares.shape[2], -1)
        return torch.bmm(shares / shares.sum(2, keepdim=True), flat).view(count, *values.shape[1:])

    def noisy_mean(self, name: str, values: Tensor, clip: float) -> Tensor:
        """(Σ clip_C(value) + N(0, z²C²I)) / the expected number of clients. Client level only."""
        if self._sample is None:
            raise RuntimeError("noisy_mean needs a cohort from federation.rounds at client level")
        rows, clients = values.flatten(1), self._federation.facts.clients

        def contribute(block: Block) -> Contributed:
            positions = np.searchsorted(self._lanes, block.lanes[:, None] * clients + block.units)
            return Contributed(Vectors(_take(rows, positions.ravel()).unflatten(0, positions.shape)))

        total = rows.new_empty(self._federation.count, rows.shape[1])
        limits = BlockLimits(units=max(1, _VALUES_AT_ONCE // rows.shape[1]))
        self._sample.release(name, contribute, clip=clip, out=total, limits=limits)
        return total.view(len(total), *values.shape[1:]) / self._expected_size

    def _sum_gradients(
        self, weights: Tensor, rates: np.ndarray, clip: float, total: Tensor, transform: Callable[[Tensor], Tensor]
    ) -> np.ndarray:
        """Put one batch's summed gradient in `total`. Return its divisor: at record level, the expected size."""
        federation, network = self._federation, self._federation.network
        if federation.facts.level != "record":
            batches = federation.plain_batches(self._lanes, self._rows, rates)
            total.zero_()
            for block in batches.blocks(network.limits):
                mask = torch.from_numpy(block.mask).to(weights.dtype)
                x, y = federation.inputs(block.units)
                sums = network.gradient_sum(_take(weights, block.lanes), transform(x), y, mask)
                total.index_add_(0, torch.from_numpy(block.lanes), sums)
            return np.maximum(batches.counts, 1)

        def gradients(batch: Batch) -> Contributions:
            return network.record_gradients(weights.index_select(0, batch.clients), transform(batch.x), batch.y)

        with self._mechanisms.sample(rates) as sample:
            RecordSample(federation, sample).sum_into(total, GRADIENT, gradients, clip)
        return rates * self.sizes

    @cached_property
    def _data(self) -> LocalData:
        return LocalData(self._federation, self._lanes, self._rows)

    @cached_property
    def _rows(self) -> UnitLists:
        return self._federation.rows.select(self._lanes)

    @cached_property
    def _mechanisms(self) -> MechanismStack:
        return self._federation.mechanisms(self._lanes)

    def _send(
        self, name: str, kind: Kind, senders: np.ndarray, receivers: np.ndarray, payload: Tensor, is_keyed: bool = False
    ) -> None:
        federation = self._federation
        federation.channel.send(
            Messages(name, kind, federation.round, self.federations, senders, receivers, payload, None, is_keyed)
        )


def clip_rows(values: Tensor, clip: float) -> Tensor:
    """Each client's vector as the aggregator's mechanism will clip it."""
    norms = Vectors(values[None]).norms()[0, :, None]
    return torch.where(norms.isfinite(), values * (clip / norms.clamp(min=clip)), 0)


def _unchanged(x: Tensor) -> Tensor:
    return x


def _take(values: Tensor, rows: np.ndarray) -> Tensor:
    return values.index_select(0, torch.from_numpy(rows))
