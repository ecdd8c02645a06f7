"""Importing the user's files afresh, so that nothing that one run cached in them reaches the next."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.machinery import EXTENSION_SUFFIXES
from types import ModuleType

from attacks.audit.verdict import is_users_file

# Both grow as modules are seen, since looking at thousands of them before each run would be slow.
_NOT_USERS = {"__main__", "__mp_main__"}
_COMPILED: set[str] = set()


@contextmanager
def fresh_imports() -> Iterator[None]:
    """Inside the block, each module of the user's is executed again when it is first imported."""
    hidden = {name: sys.modules.pop(name) for name in _users_modules()}
    try:
        yield
    finally:
        for name in _users_modules():
            del sys.modules[name]
        sys.modules.update(hidden)


def _users_modules() -> list[str]:
    """A package with compiled parts is left alone, since those can't be loaded twice."""
    own = []
    for name in sys.modules.keys() - _NOT_USERS:
        file = _file(sys.modules.get(name))
        if is_users_file(file):
            own.append(name)
        else:
            _NOT_USERS.add(name)
        if file.endswith(tuple(EXTENSION_SUFFIXES)):
            _COMPILED.add(name.partition(".")[0])
    return [name for name in own if name.partition(".")[0] not in _COMPILED]


def _file(module: object) -> str:
    """From the module's own namespace, since asking a lazy module for an attribute would load it."""
    if not issubclass(type(module), ModuleType):
        return ""
    file = object.__getattribute__(module, "__dict__").get("__file__")
    return file if isinstance(file, str) else ""
