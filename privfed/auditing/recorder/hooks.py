"""Standing between the program and its libraries."""

import functools
import sys
from collections import defaultdict
from collections.abc import Callable, Sequence
from importlib.machinery import ModuleSpec
from typing import Any


def around(owner: Any, name: str, wrapper: Callable[..., Any]) -> None:
    """From now on `owner.name(…)` is `wrapper(original, …)`."""
    original = getattr(owner, name)

    @functools.wraps(original)
    def wrapped(*arguments: Any, **options: Any) -> Any:
        return wrapper(original, *arguments, **options)

    setattr(owner, name, wrapped)


class AfterImport:
    """An import hook that calls back once a module is loaded, so that the recorder itself loads no library."""

    def __init__(self) -> None:
        self._waiting: dict[str, list[Callable[[Any], None]]] = defaultdict(list)
        sys.meta_path.insert(0, self)

    def of(self, name: str, callback: Callable[[Any], None]) -> None:
        if name in sys.modules:
            callback(sys.modules[name])
        else:
            self._waiting[name].append(callback)

    def find_spec(self, name: str, path: Sequence[str] | None, target: Any = None) -> ModuleSpec | None:
        if name not in self._waiting:
            return None
        finders = (finder for finder in sys.meta_path if finder is not self and hasattr(finder, "find_spec"))
        spec = next(filter(None, (finder.find_spec(name, path, target) for finder in finders)), None)
        if spec and spec.loader:

            def execute(original: Callable[[Any], None], module: Any) -> None:
                original(module)
                for callback in self._waiting.pop(module.__name__, []):
                    callback(module)

            around(spec.loader, "exec_module", execute)
        return spec
