"""Records on their way into a sum."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
from torch import Tensor

from accounting.mechanisms.clipping import Contributed, Contributions, Vectors
from accounting.mechanisms.sampling import Block, BlockLimits, UnitLists
from accounting.mechanisms.stack import StackedSample
from accounting.noise.processes import Gaussian, NoiseProcess
from accounting.placement import placed
from privfed.engine.stack import Stack
from privfed.models.networks.network import Network, Outputs


@dataclass(frozen=True)
class Batch:
    """Some records of some of a cohort's clients, padded to one width.

    Attributes:
        clients: Their positions in the cohort, so `values[batch.clients]` picks their rows of any clients' tensor.
        x: The inputs, [clients, records, …].
        y: The targets, [clients, records].
        mask: False at padding.
        ids: The records' row numbers.
    """

    clients: Tensor
    x: Tensor
    y: Tensor
    mask: Tensor
    ids: np.ndarray

    @classmethod
    def of(cls, stack: Stack, block: Block) -> "Batch":
        """The records that a block of a sample names."""
        lanes, units, mask = placed(block, stack.device)
        return cls(lanes, *stack.inputs(units), mask, block.units)

    def split(self, clients: int) -> list["Batch"]:
        """The same records, as batches of at most this many clients."""
        parts = (slice(first, first + clients) for first in range(0, len(self.ids), clients))
        return [Batch(self.clients[own], self.x[own], self.y[own], self.mask[own], self.ids[own]) for own in parts]


Contribute = Callable[[Batch], Tensor | Contributions | Contributed]
Loss = Callable[[Batch, Outputs], Tensor]
"""Each record's loss, [clients, records], from that record and its own outputs alone."""


@dataclass(frozen=True)
class Importance:
    """Weights w for records, which make a step follow their weighted mean gradient. Give it as `weigh`.

    Without record-level noise that mean is Σ w·g / Σ w over the batch. With it, it is
    (Σ min(w, cap)·clip_C(g) + N(0, z²·cap²·C²·I)) / the batch's expected size, so keep the weights' mean near 1.
    A weight in the loss would not do there: clipping erases it.

    Args:
        of: Gives a batch's weights, [clients, records], of at least 0. At record level a record's weight may follow
            from that record and from releases, and from no other record.
        cap: The largest weight at record level. The noise grows in proportion to it.
    """

    of: Callable[[Batch], Tensor]
    cap: float = 2.0

    def __post_init__(self) -> None:
        if not 0 < self.cap < math.inf:
            raise ValueError(f"Importance: cap must be a positive, finite number, not {self.cap}")

    @classmethod
    def by_class(cls, weights: Tensor, cap: float = 2.0) -> "Importance":
        """From each client's weight for each class, [clients, classes]."""
        return cls(lambda batch: weights[batch.clients[:, None], batch.y], cap)

    def __call__(self, batch: Batch) -> Tensor:
        """The factors from 0 to 1 that a mechanism applies after clipping."""
        return self.of(batch).clamp(max=self.cap) / self.cap

    def uncapped(self, batch: Batch) -> Tensor:
        """The weights for a sum without noise. Padding has none, nor has a record whose weight is not finite."""
        return self.of(batch).detach().nan_to_num(0, 0, 0).clamp(min=0) * batch.mask


@dataclass(frozen=True)
class RecordGradients:
    """How each record's gradient is taken. The arguments are those of `Cohort.mean_gradient`.

    If batches come from only some of the cohort, `among` has their positions in it. With `is_training`, a sum
    also moves the running statistics of batch norms in `weights`.
    """

    network: Network
    weights: Tensor
    transform: Callable[[Tensor], Tensor] | None = None
    loss: Loss | None = None
    weigh: Callable[[Batch], Tensor] | None = None
    among: Tensor | None = None
    is_training: bool = False

    def __call__(self, batch: Batch) -> Contributed:
        """One for each record, for a mechanism to clip."""
        loss = self.loss
        if self.among is not None:
            batch = replace(batch, clients=self.among[batch.clients])
        own = None if loss is None else lambda outputs: loss(batch, outputs)
        gradients = self.network.record_gradients(*self._arguments(batch), own)
        return Contributed(gradients, None if self.weigh is None else self.weigh(batch))

    def sum(self, batch: Batch, scales: Tensor | None = None) -> Tensor:
        """Each client's, without clipping, times its entry of `scales`."""
        if self.among is not None:
            return replace(self, among=None).sum(replace(batch, clients=self.among[batch.clients]), scales)
        factors = batch.mask.to(self.weights.dtype)
        if scales is not None:
            factors = factors * scales[:, None]
        if isinstance(self.weigh, Importance):
            factors = factors * self.weigh.uncapped(batch)
        elif self.weigh is not None:
            factors = factors * self.weigh(batch).clamp(0, 1)
        network = self.network.in_training(batch.mask, (self.weights, batch.clients) if self.is_training else None)
        if (loss := self.loss) is None:
            return network.gradient_sum(*self._arguments(batch), factors)
        if network.has_batch_norm:  # no record has a gradient of its own
            return network.gradient_of(*self._arguments(batch)[:2], lambda outputs: loss(batch, outputs) * factors)
        return self(batch).contributions.weighted_sum(factors)

    def divisors(self, stack: Stack, batches: UnitLists) -> np.ndarray:
        """What turns each client's `sum` into a mean: its batch's size, or its total importance."""
        if not isinstance(self.weigh, Importance):
            return np.maximum(batches.counts, 1)
        totals = self.weights.new_zeros(len(batches.counts))
        for block in batches.blocks(self.network.limits):
            batch = Batch.of(stack, block)
            own = batch if self.among is None else replace(batch, clients=self.among[batch.clients])
            totals.index_add_(0, batch.clients, self.weigh.uncapped(own).sum(1).to(totals.dtype))
        return totals.where(totals > 0, 1).cpu().numpy()

    def public_divisors(self, expected_sizes: np.ndarray) -> np.ndarray:
        """What turns each client's noisy sum into a mean. It undoes the scale that importance takes in a mechanism."""
        return expected_sizes / self.weigh.cap if isinstance(self.weigh, Importance) else expected_sizes

    def _arguments(self, batch: Batch) -> tuple[Tensor, Tensor, Tensor]:
        x = batch.x if self.transform is None else self.transform(batch.x)
        return self.weights.index_select(0, batch.clients), x, batch.y


@dataclass(frozen=True)
class PlainSample:
    """A mechanism's sample for clients that add no noise: its releases are exact sums, and no ledger hears of them."""

    units: UnitLists

    def process_of(self, name: str) -> NoiseProcess:
        return Gaussian()

    def release(
        self,
        name: str,
        contribute: Callable[[Block], Contributed],
        *,
        clip: float,
        out: Tensor,
        group_count: int | None,
        limits: BlockLimits,
    ) -> None:
        out.zero_()
        for block in self.units.blocks(limits):
            contributed, (lanes, _, mask) = contribute(block), placed(block, out.device)
            factors = mask.to(out.dtype) * (1 if contributed.weights is None else contributed.weights.clamp(0, 1))
            out.index_add_(0, lanes, contributed.sum(factors, group_count).detach())


class RecordSample:
    """A secret sample of each client's records, which can be read only on their way into a noisy sum."""

    def __init__(self, stack: Stack, network: Network, sample: StackedSample | PlainSample) -> None:
        self._stack, self._network, self._sample = stack, network, sample

    def noisy_sum(
        self,
        name: str,
        contribute: Contribute,
        *,
        clip: float,
        size: int,
        by_class: bool = False,
        slots: int = 1,
        network: Network | None = None,
    ) -> Tensor:
        """Σ clip_C(vector) + N(0, z²C²I) for each client: [clients, size], or `by_class` [clients, classes, size].

        Args:
            name: The planned release, which sets z.
            contribute: Gives each record's vector, [clients, records, size]. It may read that record and earlier
                releases, and no other record. A `Contributed` adds weights that apply after clipping, or the
                records' groups among classes × `slots`.
            clip: C, the greatest length of one record's vector.
            size: The number of values in a vector.
            by_class: One sum for each class, for the price of one.
            slots: The number of groups in a class.
            network: The one that `contribute` runs, if that is not the study's.
        """
        lanes = len(self._sample.units.counts)
        groups = self._network.task.classes * slots if by_class else None
        out = self._stack.records.x.new_empty(lanes, size * (groups or 1))
        self.sum_into(out, name, contribute, clip, groups, network)
        return out if groups is None else out.view(lanes, groups, size)

    def sum_into(
        self,
        out: Tensor,
        name: str,
        contribute: Contribute,
        clip: float,
        classes: int | None = None,
        network: Network | None = None,
    ) -> None:
        """The same release, written flat into `out`."""

        def contributed(block: Block) -> Contributed:
            batch = Batch.of(self._stack, block)
            found = contribute(batch)
            if isinstance(found, Tensor):
                found = Vectors(found.flatten(2), self._sample.process_of(name).norm_order)
            found = found if isinstance(found, Contributed) else Contributed(found)
            return found if classes is None or found.groups is not None else replace(found, groups=batch.y)

        limits = (network or self._network).limits
        self._sample.release(name, contributed, clip=clip, out=out, group_count=classes, limits=limits)
