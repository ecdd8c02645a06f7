"""The private names of torch that the recorder needs, besides the watcher's. A missing one raises AttributeError."""

from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch.utils.data import DataLoader

from .hooks import around

without_modes = torch._C.DisableTorchFunction


def unwrapped(value: Any) -> Any:
    """Inside vmap or grad, the tensor that was passed in."""
    functorch = torch._C._functorch
    while type(value) is torch.Tensor and functorch.is_functorch_wrapped_tensor(value):
        value = functorch.get_unwrapped(value)
    return value


def has_backward_entry() -> bool:
    """Whether the watcher can enter the backward pass, and so see noise that hooks add."""
    return hasattr(torch.autograd, "_engine_run_backward")


class LoaderPass:
    """One pass over a DataLoader, in this process."""

    def __init__(self, iterator: Any) -> None:
        self._iterator, self._fetcher = iterator, iterator._dataset_fetcher
        self.is_batched: bool = self._fetcher.auto_collation

    def around_index(self, wrapper: Callable[..., Any]) -> None:
        around(self._iterator, "_next_index", wrapper)

    def around_fetch(self, wrapper: Callable[..., Any]) -> None:
        around(self._fetcher, "fetch", wrapper)

    def around_collation(self, wrapper: Callable[..., Any]) -> None:
        original = self._fetcher.collate_fn
        self._fetcher.collate_fn = lambda items: wrapper(original, items)


def on_each_pass(callback: Callable[[DataLoader[Any], LoaderPass], None]) -> None:
    """Call back whenever a pass over any DataLoader begins, and make that pass run in this process."""
    single = torch.utils.data.dataloader._SingleProcessDataLoaderIter

    def begin(_: Any, loader: DataLoader[Any]) -> Iterator[Any]:
        settings = {name: getattr(loader, name) for name in ("num_workers", "timeout", "pin_memory")}
        vars(loader).update(num_workers=0, timeout=0, pin_memory=False)
        try:
            iterator = single(loader)
        finally:
            vars(loader).update(settings, persistent_workers=False)
        callback(loader, LoaderPass(iterator))
        return iterator

    around(DataLoader, "_get_iterator", begin)
