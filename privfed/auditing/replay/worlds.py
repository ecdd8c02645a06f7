"""The real data, and the odd data sets on which its whole run is replayed.

A few units, the witnesses, stay as they are in most of them and are in every sample. Their vectors must not change
when all other data does. At record level each client has one, and at client level they are a few of the clients.
"""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import torch

from privfed.auditing.replay.rows import Rows
from privfed.auditing.replay.runs import World
from privfed.auditing.replay.target import Target
from privfed.engine.holdings import Intervention
from privfed.engine.simulation import Outcome

_WITNESS_CLIENTS = 3
_TINY_SIZES = (1, 2, 3, 5, 8, 4, 7, 12)
_FEW_ROWS = 24
_MOST_FORCED_CLIENTS = 1000


def real_world(target: Target, is_watched: bool) -> World:
    """The real data, with the witnesses: a few clients, or one record of each client.

    With `is_watched`, what the witnesses hand to each release is noted.
    """
    rows = target.rows
    if target.is_client_level:
        # Not the first or the last, which code is likeliest to single out, so those two get all the odd data.
        count = min(_WITNESS_CLIENTS, target.clients // 2)
        witnesses = np.arange(1, count + 1) * target.clients // (count + 1)
        intervention = Intervention(clients=tuple(witnesses.tolist()))
    else:
        witnesses = rows.ids[rows.places == rows.sizes(target.clients)[rows.owners] // 2]
        intervention = Intervention(records=tuple(witnesses.tolist()) if is_watched else ())
    return World("On the same data", rows, intervention, witnesses if is_watched else None)


def one_class_world(target: Target, real: World) -> World:
    """Training on it takes another course, and soon fits every record. At client level all take part in each round."""
    rows = real.rows.edited(slice(None), labels=np.bincount(real.rows.labels).argmax())
    if target.is_client_level and target.clients <= _MOST_FORCED_CLIENTS:
        return replace(real, rows=rows, intervention=Intervention(clients=tuple(range(target.clients))))
    return replace(real, rows=rows)


class OddWorlds:
    """A maker of unusual private data sets to compare with `base`. The public and test splits stay as they are."""

    def __init__(self, target: Target, base: World) -> None:
        self._target, self._base = target, base
        self._generator = target.streams("worlds").secret("data")
        self._sizes = base.rows.sizes(target.clients)
        units = base.rows.owners if target.is_client_level else base.rows.ids
        self._is_witness = np.isin(units, () if base.watched is None else base.watched)
        self._others = np.arange(target.clients)
        if target.is_client_level and base.watched is not None:
            self._others = np.setdiff1d(self._others, base.watched)

    def first(self) -> World:
        rows = self._made(self._generator.uniform(0.5, 1.3, len(self._sizes)) * self._sizes + 1)
        own_class = np.arange(len(self._sizes)) % len(self._target.label_values)
        witnesses = self._base.rows[self._is_witness]
        own_class[witnesses.owners] = witnesses.labels
        rows = replace(rows, labels=own_class[rows.owners])
        return self._world("On other records, in clients of other sizes and one class each", rows, absent=0.2)

    def mixed(self, description: str) -> World:
        return self._world(description, self._made(0.8 * self._sizes + 1), absent=0.4)

    def rest(self, outcome: Outcome) -> Iterator[World]:
        """`outcome` is the base's, whose models say which labels are easy."""
        sizes, few = self._sizes, np.full_like(self._sizes, _FEW_ROWS)
        large = np.ceil(0.6 * sizes).astype(np.int64)
        large[self._generator.choice(self._others)] += len(self._target.spare_ids)
        world = self._world("On other records, with one very large client", self._made(large))
        yield replace(world, has_fresh_samples=True)
        tiny = self._made(np.resize(_TINY_SIZES, len(sizes)))
        yield self._world("On tiny clients", tiny, absent=0.9)
        yield self._world("On clients that hold one record of a class, and lack another", self._singletons())
        yield self._world("On records that repeat", self._duplicates(few))
        yield self._world("On very easy labels", self._fitted(few, outcome, easy=True), keeps_witnesses=False)
        yield self._world("On very hard labels", self._fitted(few, outcome, easy=False))
        rows = self._made(few)
        yield self._world("On clients that each hold a NaN record", rows.edited(rows.places == 1, offsets=np.nan))
        for place, value in enumerate((np.inf, 1e30, -1e30, 1e4, -1e4)):
            rows = rows.edited(rows.places == place, offsets=value)
        yield self._world("On clients that hold huge and infinite records", rows)
        yield from self._with_empty_clients()

    def _with_empty_clients(self) -> Iterator[World]:
        rows = self._made(0.8 * self._sizes + 1)
        gone = self._others[::-2]
        world = self._world("On other records, with clients that have none", rows)
        yield replace(world, rows=world.rows.of_clients(gone, invert=True))
        alone = rows.of_clients(self._others[-1:])[:1]
        for description, left in (("On a single record", alone), ("On no records", alone[:0])):
            intervention = self._base.intervention
            if self._target.is_client_level:
                intervention = replace(
                    intervention, absent=tuple(np.setdiff1d(np.arange(len(self._sizes)), left.owners).tolist())
                )
            yield replace(self._base, description=description, rows=left, intervention=intervention)

    def _singletons(self) -> Rows:
        rows, classes = self._made(0.9 * self._sizes + 2), len(self._target.label_values)
        rare = (np.arange(len(self._sizes)) % classes)[rows.owners]
        common = (rare + 1 + rows.labels % max(1, classes - 2)) % classes
        return replace(rows, labels=np.where(rows.places == 0, rare, common))

    def _duplicates(self, sizes: np.ndarray) -> Rows:
        """Some clients hold copies of one record, some of three that others hold too, and some only zeros."""
        rows, real = self._made(sizes), self._base.rows
        models = real[np.where(rows.owners % 3 == 1, rows.places % 3, rows.owners) % len(real)]
        witnesses = real[self._is_witness]
        copies = Rows.of(rows.ids, rows.owners, models.donors, models.labels)
        if len(witnesses) == len(sizes) and not self._target.is_client_level:
            own = witnesses[np.argsort(witnesses.owners)][rows.owners]
            chosen = rows.owners % 3 == 0
            copies = copies.edited(chosen, donors=own.donors[chosen], labels=own.labels[chosen])
        return copies.edited(rows.owners % 3 == 2, scales=0)

    def _fitted(self, sizes: np.ndarray, outcome: Outcome, easy: bool) -> Rows:
        """Records far from the trained model's boundaries, under the label that it finds most or least likely."""
        rows = self._made(sizes)
        rows = rows.edited(slice(None), scales=30, offsets=0)
        candidates = rows[self._generator.integers(len(rows), size=512)]
        x = candidates.features(torch.from_numpy(self._target.dataset.x))
        for model in range(len(outcome.weights)):
            logits = self._fits(outcome.predict(model, x).detach()).nan_to_num(0)
            best = logits.topk(min(2, logits.shape[1])).values
            surest = (best[:, 0] - best[:, -1]).argsort(descending=True)[: len(x) // 8].numpy()
            own = rows.owners == model if outcome.personal else np.ones(len(rows), dtype=bool)
            chosen = self._generator.choice(surest, int(own.sum()))
            labels = (logits.argmax(1) if easy else logits.argmin(1)).numpy()
            rows = rows.edited(own, donors=candidates.donors[chosen], labels=labels[chosen])
        return rows

    def _fits(self, outputs: torch.Tensor) -> torch.Tensor:
        """How well each label would fit each record, [records, labels]."""
        if self._target.dataset.classes:
            return outputs
        values = torch.from_numpy(self._target.label_values)[:, None].expand(-1, len(outputs))
        return -self._target.cell.facts.task.losses(outputs.expand(len(values), -1, -1), values).T

    def _made(self, sizes: np.ndarray) -> Rows:
        """Other records for clients of about these sizes, which count their witnesses.

        Each client uses its own ids and then spare ones, so that any client's real rows can be put back.
        """
        base, clients = self._base.rows, len(self._sizes)
        wanted = np.zeros(clients, np.int64)
        wanted[self._others] = (sizes.astype(np.int64) - base[self._is_witness].sizes(clients))[self._others]
        own = base[~self._is_witness]
        own = own[own.places < wanted[own.owners]]
        extra = np.repeat(np.arange(clients), np.maximum(0, wanted - own.sizes(clients)))
        extra = self._generator.permutation(extra)[: len(self._target.spare_ids)]
        ids, owners = np.r_[own.ids, self._target.spare_ids[: len(extra)]], np.r_[own.owners, extra]
        real = self._target.rows[self._generator.integers(len(self._target.rows), size=len(ids))]
        rows = Rows.of(ids, owners, real.donors, real.labels)
        return rows.edited(slice(None), scales=1.25, offsets=0.1 * self._generator.standard_normal(len(ids)))

    def _world(self, description: str, rows: Rows, absent: float = 0, keeps_witnesses: bool = True) -> World:
        """At client level, the share `absent` of the other clients is never sampled."""
        target, witnesses = self._target, self._base.rows[self._is_witness]
        if not keeps_witnesses and len(rows):
            stand_ins = rows[self._generator.integers(len(rows), size=len(witnesses))]
            if not target.is_client_level and len(np.unique(rows.owners)) == len(witnesses):
                stand_ins = rows[np.unique(rows.owners, return_index=True)[1]][witnesses.owners]
            witnesses = replace(stand_ins, ids=witnesses.ids, owners=witnesses.owners)
        intervention = self._base.intervention
        if target.is_client_level:
            gone = self._generator.permutation(self._others)[: int(np.ceil(absent * (len(self._others) - 1)))]
            intervention = replace(intervention, absent=tuple(gone.tolist()))
        half = rows.places < rows.sizes(target.clients)[rows.owners] // 2
        return replace(
            self._base, description=description, rows=rows[half] + witnesses + rows[~half], intervention=intervention
        )
