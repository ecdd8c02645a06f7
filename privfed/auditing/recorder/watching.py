"""The watcher's names. When the recorder runs, `launch.py` has made the watcher a part of this package."""

from importlib import import_module
from typing import TYPE_CHECKING

__all__ = ["in_numpy", "releases", "tags"]

if TYPE_CHECKING:
    from attacks.audit.watcher import in_numpy, releases, tags
else:
    in_numpy, releases, tags = (import_module(f".watcher.{name}", __package__) for name in __all__)
