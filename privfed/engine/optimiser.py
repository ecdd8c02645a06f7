"""The rule by which clients step, and the shuffled passes of those that add no noise."""

from collections.abc import Iterator

import numpy as np
import torch
from torch import Tensor

from accounting.mechanisms.sampling import UnitLists
from privfed.engine.schedule import LocalSGD
from privfed.engine.stack import Lanes


class Optimiser:
    """One round of `torch.optim.SGD` on each row of `weights`, in place: v ← β·v + g + λ·w, and w ← w − η·v.

    It reads only gradients and weights, so after a release it costs no privacy. `factors` scale each row's η.
    The first `statistics` of a row are batch norms' running statistics, which it leaves alone.
    """

    def __init__(
        self, weights: Tensor, sgd: LocalSGD, round_number: int, factors: Tensor | None = None, statistics: int = 0
    ) -> None:
        self.weights, self._sgd, self._rate, self._factors = weights, sgd, sgd.rate_in(round_number), factors
        self._statistics = statistics
        self._velocity = torch.zeros_like(weights) if sgd.momentum else None

    def step(self, rows: Tensor, gradient: Tensor) -> None:
        """Move these rows, by one row of `gradient` each."""
        if self._sgd.weight_decay:
            gradient = gradient.add(self.weights.index_select(0, rows), alpha=self._sgd.weight_decay)
        if self._velocity is not None:
            gradient = gradient.add(self._velocity.index_select(0, rows), alpha=self._sgd.momentum)
            self._velocity.index_copy_(0, rows, gradient)
        if self._factors is not None:
            gradient = gradient * self._factors[rows, None]
        trained = slice(self._statistics, None)
        self.weights[:, trained].index_add_(0, rows, gradient[:, trained], alpha=-self._rate)


def stepping(lanes: Lanes, sgd: LocalSGD) -> Iterator[np.ndarray]:
    """For each step on sampled batches, the positions of the lanes that take it. That follows from public rates."""
    counts = lanes.each(sgd.sums.times)
    for step in lanes.stack.steps(int(counts.max(initial=0))):
        yield np.flatnonzero(counts > step)


def shuffled_batches(lanes: Lanes, sgd: LocalSGD) -> Iterator[UnitLists]:
    """Each lane's batch for each step of its passes, and none once it is done. A pass's last batch may be short."""
    stack, rows, epochs = lanes.stack, lanes.rows, sgd.epochs
    widths, positions = batch_sizes(lanes.each(sgd.sample_rates), lanes.sizes), np.arange(len(rows.counts))
    owners, per_epoch = np.repeat(positions, rows.counts), -(-rows.counts // widths)
    orders = np.stack([rows.ids[np.lexsort((stack.plain_coins(lanes.numbers, rows), owners))] for _ in range(epochs)])
    for step in stack.steps(epochs * int(per_epoch.max(initial=0))):
        epoch, place = np.divmod(step, np.maximum(per_epoch, 1))
        counts = np.minimum(widths, rows.counts - place * widths) * (epoch < epochs)
        takers = np.repeat(positions, counts)
        columns = np.arange(len(takers)) + (rows.starts + place * widths - (np.cumsum(counts) - counts))[takers]
        ids = orders[epoch[takers], columns]
        if forced := stack.intervention.records:
            extra = np.isin(rows.ids, forced) & (counts > 0)[owners]
            takers, ids = np.unique([np.r_[takers, owners[extra]], np.r_[ids, rows.ids[extra]]], axis=1)
            counts = np.bincount(takers, minlength=len(counts))
        yield UnitLists(ids, counts)


def batch_sizes(rates: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    """The fixed batches that stand for these sample rates."""
    return np.maximum(1, np.round(rates * sizes)).astype(np.int64)


def step_counts(sgd: LocalSGD, sizes: np.ndarray, shuffles: bool) -> np.ndarray:
    """How many steps each client takes in a round, at these nominal sizes."""
    if sgd.epochs and shuffles:
        return sgd.epochs * -(-sizes // batch_sizes(np.asarray(sgd.sample_rates), sizes))
    return np.broadcast_to(sgd.sums.times, sizes.shape)


def decayed_share(sgd: LocalSGD, rate: float, counts: np.ndarray) -> np.ndarray:
    """The share of the weights that decay alone removes in so many steps."""
    kept, velocity = [1.0], 0.0
    for _ in range(counts.max(initial=0)):
        velocity = sgd.momentum * velocity + sgd.weight_decay * kept[-1]
        kept.append(kept[-1] - rate * velocity)
    return 1 - np.array(kept)[counts]
