"""A cohort's raw records, for work that adds no noise. Each client's draws depend on its own records alone."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from accounting.mechanisms.sampling import UnitLists
from privfed.engine.batches import Batch
from privfed.engine.stack import Stack
from privfed.models.networks.network import Network

_FIRST_EXTRA = 2**41


@dataclass(frozen=True)
class LocalData:
    """The raw records of a cohort's clients, or a draw from them. `network` sets the size of their batches."""

    stack: Stack
    network: Network
    lanes: np.ndarray
    rows: UnitLists

    @property
    def counts(self) -> Tensor:
        """The clients' actual sizes."""
        return self.stack.tensor(self.rows.counts)

    @cached_property
    def class_counts(self) -> Tensor:
        """The number of records of each class, [clients, classes]."""
        classes = self.network.task.classes
        return self.stack.tensor(np.bincount(self._cells, minlength=len(self.lanes) * classes)).view(-1, classes)

    def at_most(self, count: int) -> "LocalData":
        """A uniform draw without replacement from each client."""
        return self._first_of_each(self._positions, count) if (self.rows.counts > count).any() else self._all_again()

    def of_each_class(self, count: int) -> "LocalData":
        """At most this many of each class, without replacement."""
        return self._first_of_each(self._cells, count) if (self.class_counts > count).any() else self._all_again()

    def split_first(self, count: int) -> tuple["LocalData", "LocalData"]:
        """Each client's first records, and the rest."""
        is_first = np.arange(len(self.rows.ids)) - self.rows.starts[self._positions] < count
        return replace(self, rows=self.rows.where(is_first)), replace(self, rows=self.rows.where(~is_first))

    def resampled(self, weights: Tensor, counts: np.ndarray) -> "LocalData":
        """`counts` draws with replacement for each client, in proportion to one weight for each record."""
        counts = counts * (self.rows.counts > 0)
        shares = weights.double().nan_to_num(1, 1, 1).clamp(1e-9, 1e9).cpu().numpy()
        owners = np.repeat(np.arange(len(counts)), counts)
        coins = self._coins(UnitLists(np.arange(len(owners)) - (np.cumsum(counts) - counts)[owners], counts))
        totals = np.bincount(self._positions, shares, len(counts))
        targets = (np.cumsum(totals > 0) - 1)[owners] + (coins >> np.uint64(34)) * 2.0**-30
        places = np.searchsorted(np.cumsum(shares / totals[self._positions]), targets + 2.0**-31)
        return replace(self, rows=UnitLists(self.rows.ids[places], counts))

    @property
    def owners(self) -> Tensor:
        """Each record's client, as a position in the cohort."""
        return self.stack.tensor(self._positions)

    @property
    def labels(self) -> Tensor:
        """Each record's target, in the order of `owners`."""
        return self.stack.records.y[self.stack.tensor(self.rows.ids)]

    def inputs(self, ids: np.ndarray) -> Tensor:
        """Those of the records with these ids, which are in `rows`."""
        return self.stack.inputs(ids)[0]

    def each(self, values: Callable[[Batch], Tensor]) -> Tensor:
        """One number for each record, in the order of `owners`."""
        found = self.stack.records.x.new_zeros(len(self.rows.ids))
        for block in UnitLists(np.arange(len(found)), self.rows.counts).blocks(self.network.limits):
            found[self.stack.tensor(block.units)] = values(
                Batch.of(self.stack, replace(block, units=self.rows.ids[block.units]))
            )
        return found

    def mean_gradient(self, network: Network, weights: Tensor) -> Tensor:
        """Each client's, over all of these records, without clipping."""
        total = torch.zeros_like(weights)
        for batch in self.batches(network):
            factors = batch.mask.to(weights.dtype) / self.counts[batch.clients, None]
            own = weights.index_select(0, batch.clients)
            total.index_add_(0, batch.clients, network.gradient_sum(own, batch.x, batch.y, factors))
        return total

    def batches(self, training: Network | None = None) -> Iterator[Batch]:
        """Every record once. If they are one batch for `training` a network with batch norms, no client's is cut."""
        limits = training.batch_limits if training is not None and training.has_batch_norm else self.network.limits
        for block in self.rows.blocks(limits):
            yield Batch.of(self.stack, block)

    def sums(
        self, vectors: Callable[[Batch], Tensor], size: int, by_class: bool = False, training: Network | None = None
    ) -> Tensor:
        """The sum of each record's vector: [clients, size], or `by_class` [clients, classes, size]."""
        groups = self.network.task.classes if by_class else 1
        total = self.stack.records.x.new_zeros(len(self.lanes), groups, size)
        for batch in self.batches(training):
            belongs = (batch.y[:, None] * by_class == torch.arange(groups, device=total.device)[:, None]) & batch.mask[
                :, None
            ]
            total.index_add_(0, batch.clients, torch.bmm(belongs.to(total.dtype), vectors(batch)))
        return total if by_class else total[:, 0]

    def examples(self, labels: Tensor, count: int) -> Tensor:
        """Random records of each of `labels` [clients, classes]: [clients, classes, count, …].

        A class with fewer repeats them, and one with none is zero.
        """
        ids = self.rows.ids[np.lexsort((self._coins(self.rows), self._cells))]
        sizes = self.class_counts
        starts, held = (sizes.flatten().cumsum(0).view_as(sizes) - sizes).gather(1, labels), sizes.gather(1, labels)
        places = starts[..., None] + torch.arange(count, device=labels.device) % held.clamp(min=1)[..., None]
        x = self.inputs(np.r_[ids, 0][places.cpu().numpy()])
        return x.masked_fill_((held == 0).view(*held.shape, *[1] * (x.dim() - 2)), 0)

    def epoch(self, batch_size: int, extra: int = 0) -> Iterator[tuple[Batch, Tensor]]:
        """Each client's records in a fresh order, batch by batch, for the clients that still have some.

        `extra` further items are shuffled in. The second value gives their numbers, and is −1 at real records.
        """
        sizes, real = self.rows.counts + extra, np.arange(self.rows.counts.max(initial=0) + extra) >= extra
        held = np.arange(len(real)) < sizes[:, None]
        ids = np.broadcast_to(_FIRST_EXTRA + np.arange(len(real)), held.shape).copy()
        ids[held & real] = self.rows.ids
        coins = np.full(held.shape, np.iinfo(np.uint64).max, dtype=np.uint64)
        coins[held] = self._coins(UnitLists(ids[held], sizes))
        ids = np.take_along_axis(ids, coins.argsort(1, kind="stable"), 1)
        for first in range(0, len(real), batch_size):
            active, columns = np.flatnonzero(sizes > first), slice(first, first + batch_size)
            mask = held[active, columns]
            # Padding repeats the client's own first item, so that it never reads another's data.
            items = np.where(mask, ids[active, columns], ids[active, :1])
            is_extra = items >= _FIRST_EXTRA
            x, y = self.stack.inputs(np.where(is_extra, 0, items))
            batch = Batch(self.stack.tensor(active), x, y, self.stack.tensor(mask), items)
            yield batch, self.stack.tensor(np.where(is_extra, items - _FIRST_EXTRA, -1))

    @cached_property
    def _positions(self) -> np.ndarray:
        return np.repeat(np.arange(len(self.lanes)), self.rows.counts)

    @cached_property
    def _cells(self) -> np.ndarray:
        return self._positions * self.network.task.classes + self.labels.cpu().numpy()

    def _coins(self, rows: UnitLists) -> np.ndarray:
        return self.stack.plain_coins(self.lanes, rows)

    def _all_again(self) -> "LocalData":
        """The draw is still counted, or one client's size would shift the others' later coins."""
        self._coins(UnitLists(self.rows.ids[:0], 0 * self.rows.counts))
        return self

    def _first_of_each(self, groups: np.ndarray, count: int) -> "LocalData":
        order = np.argsort(groups + (self._coins(self.rows) >> np.uint64(34)) * 2.0**-30, kind="stable")
        keep = np.zeros(len(order), dtype=bool)
        keep[order[np.arange(len(order)) - np.searchsorted(groups[order], groups[order]) < count]] = True
        return replace(self, rows=self.rows.where(keep))
