"""Watching the places where someone else's code adds noise, in torch and in NumPy.

A draw of Gaussian or Laplace noise is tagged with its scale, and the tag follows it through casts, views and
products. Adding it to anything else is a *release*. A `Watcher` records the releases, or replays earlier ones:

    with intercepting():
        with Watcher() as recording:
            step(batch)
        with Watcher(recording.releases) as replay:
            step(neighbouring_batch)

The package needs only NumPy and the standard library, and torch if that is already imported. Its imports are
relative, so that it can be loaded by its path in an interpreter that lacks the rest of privfed.
"""

import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

from .in_numpy import intercepting_numpy
from .releases import Release, Watcher

__all__ = ["Release", "Watcher", "intercepting"]


@contextmanager
def intercepting() -> Iterator[None]:
    """Stand in for the libraries' samplers. They draw the same values, and tag them while a watcher is active."""
    with ExitStack() as stack:
        stack.enter_context(intercepting_numpy())
        if "torch" in sys.modules:
            from .in_torch import intercepting_torch

            stack.enter_context(intercepting_torch())
        yield
