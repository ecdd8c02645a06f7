"""The batches that DataLoaders fetch, and the canaries that join them in a replay."""

import weakref
from collections.abc import Callable, Iterator, Mapping, Sized
from contextlib import suppress
from typing import Any, cast

import numpy as np
import torch
from torch.utils import data

from .canaries import canary
from .digests import digest
from .places import place
from .randomness import Randomness
from .session import Session
from .torch_private import LoaderPass, on_each_pass
from .watching import releases

_MARKS, _POOL, _IDLE_FETCHES = 16, 24, 64


class Loaders:
    """The watch on a program's DataLoaders, which notes their batches and in a replay adds canaries to them."""

    def __init__(self, session: Session, randomness: Randomness, note: Callable[[Any, Any], None]) -> None:
        """`note(tensor, batch)` is told of each tensor of a batch, so that its first use can be seen."""
        self.session, self.randomness, self.note = session, randomness, note
        self._known: dict[int, tuple[Callable[[], Any], int]] = {}
        self.latest: tuple[_Pass, int, int] | None = None
        """The pass that fetched last, the size of that batch, and the steps made by then."""
        on_each_pass(self._begin)

    def _begin(self, loader: data.DataLoader[Any], loader_pass: LoaderPass) -> None:
        session = self.session
        if releases.active() is None:
            return
        if isinstance(loader.dataset, data.IterableDataset):
            session.once("iterable", place=place())
            return
        size = len(cast(Sized, loader.dataset))
        if self.latest and self.latest[1:] == (size, session.steps) and self.latest[0].is_apart(loader):
            session.use(*self.latest[0].use)  # this loader only cuts the other's batch into microbatches
            return
        with releases.unwatched():
            dataset = self._number(loader.dataset)
        if session.is_taping:
            self.randomness.keep_in_step()
        number = session.enter("pass", dataset=dataset, node=session.node, place=place(), **_sampling(loader))
        _Pass(self, loader.dataset, loader_pass, number)

    def _number(self, dataset: Any) -> int:
        """Its marks tell which data sets hold the same records, since programs build them anew each round."""
        reference, number = self._known.get(id(dataset), (lambda: None, 0))
        if reference() is dataset:
            return number
        base, rows = dataset, np.arange(len(dataset))
        while isinstance(base, data.Subset):
            rows = np.asarray(base.indices, dtype=np.int64)[rows]
            base = base.dataset
        marks = []
        with self.randomness.apart(0), suppress(Exception):
            marks = [digest(base[row]) for row in np.sort(rows)[:_MARKS].tolist()]
        number = self.session.enter("dataset", size=len(rows), marks=marks)
        try:
            self._known[id(dataset)] = weakref.ref(dataset), number
        except TypeError:
            self._known[id(dataset)] = (lambda: dataset), number
        return number


class _Pass:
    def __init__(self, loaders: Loaders, dataset: Any, loader_pass: LoaderPass, number: int) -> None:
        self._loaders, self._session, self._dataset, self._number = loaders, loaders.session, dataset, number
        self._is_batched, self._first_step, self._fetches = loader_pass.is_batched, self._session.steps, 0
        self._canary: int | None = None
        self._rows: list[int] | None = None
        self._is_open, self.use = True, (0, 0, 0)
        loader_pass.around_index(self._next_index)
        loader_pass.around_fetch(self._fetch)
        loader_pass.around_collation(self._collate)

    def is_apart(self, inner: data.DataLoader[Any]) -> bool:
        """Whether this pass is still going on, and another loader has data that is not simply the same again."""
        return self._is_open and inner.dataset is not self._dataset and self.use[2] < len(self._dataset)

    def _next_index(self, original: Callable[[], Any]) -> Any:
        """A shortened run ends each pass in its middle early, though never inside a step."""
        if cut := self._session.plan.cut:
            (early, late, last_pass), steps = cut, self._session.steps
            made = steps - self._first_step
            if made >= (late if self._number == last_pass else 1) and steps >= early:
                raise StopIteration
            if not made and self._fetches >= _IDLE_FETCHES and self._number not in self._session.plan.training:
                raise StopIteration
        self._is_open = False
        index = original()
        self._is_open = True
        return index

    def _fetch(self, original: Callable[[Any], Any], index: Any) -> Any:
        session, self._rows = self._session, None
        self._canary = session.counts["fetch"] if session.is_planting_everywhere else session.canary("fetch")
        with releases.unwatched():
            rows = np.asarray(index).reshape(-1)
            rows = np.flatnonzero(rows) if rows.dtype == bool else rows
            if self._canary is not None and not self._is_batched and np.ndim(index):
                index = [*rows.tolist()[: len(rows) - session.plan.replaces], self._canary * 37 % len(self._dataset)]
            batch = original(index)
        is_planted = self._canary is not None and (self._is_batched or bool(np.ndim(index)))
        rows = rows.astype(np.int32) if rows.dtype.kind in "iu" or not rows.size else np.full(len(rows), -1, np.int32)
        fields = {"rows": rows, "digests": self._rows, "planted": is_planted, "draws": session.counts["draw"]}
        number = session.enter("fetch", loader_pass=self._number, **fields)
        self._fetches += 1
        use = number, self._number, len(rows) + (is_planted and not session.plan.replaces)
        self.use, self._loaders.latest = use, (self, use[2], session.steps)
        tensors = list(_tensors(batch))
        for tensor in tensors:
            self._loaders.note(tensor, use)
        if not tensors or not len(rows):
            session.use(*use)
        return batch

    def _collate(self, original: Callable[[Any], Any], items: Any) -> Any:
        session = self._session
        if not self._is_batched or not isinstance(items, list):
            self._canary = None if self._is_batched else self._canary
            return original(items)
        if session.plan.rows and session.is_taping:
            self._rows = [digest(item) for item in items]
        if self._canary is None or not items:
            self._canary = None
            return original(items)
        with self._loaders.randomness.apart(self._canary):
            rows = np.random.randint(len(self._dataset), size=max(0, _POOL - len(items))).tolist()
            pool = [*items, *(self._dataset[row] for row in rows)]
            if session.plan.replaces:
                pool, items = [items[-1], *pool], items[:-1]
            added = canary(pool, self._canary, session.plan.mildness, session.plan.replaces)
        return original([*items, added])


def _sampling(loader: data.DataLoader[Any]) -> dict[str, Any]:
    """What the loader's own settings say of its batches."""
    batches = loader.batch_sampler
    if type(batches) is not data.BatchSampler:
        return {"how": None}
    sampler, how = batches.sampler, None
    if isinstance(sampler, data.WeightedRandomSampler):
        how = "weighted"
    elif isinstance(sampler, data.RandomSampler):
        how = "with replacement" if sampler.replacement else "shuffle"
    elif isinstance(sampler, data.SubsetRandomSampler | data.SequentialSampler | data.DistributedSampler):
        how = "shuffle"
    return {"how": how, "batches": len(batches) if how else None}


def _tensors(batch: Any) -> Iterator[torch.Tensor]:
    if isinstance(batch, torch.Tensor):
        yield batch
    elif isinstance(batch, Mapping | list | tuple):
        for part in batch.values() if isinstance(batch, Mapping) else batch:
            yield from _tensors(part)
