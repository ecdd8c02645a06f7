"""The forms in which a study may give its data: a built-in name, a path, data in memory, or one for each client."""

import os
from pathlib import Path
from typing import Any

from privfed.data.options import BUILT_IN_NAMES, IN_MEMORY, Given, InMemory

_SPELLINGS = {name.replace("-", ""): name for name in BUILT_IN_NAMES}


def as_given(value: Any) -> Given:
    """A study's value for its data, as a built-in name, a path or `InMemory`."""
    if isinstance(value, os.PathLike):
        return f"./{value}" if os.fspath(value) in BUILT_IN_NAMES and Path(value).exists() else os.fspath(value)
    if isinstance(value, bool | int | float) or (isinstance(value, str | list) and not value) or value is None:
        raise ValueError(f"should be a name, a path, or data in memory, not {value!r}")
    return as_built_in(value) if isinstance(value, str) else value if isinstance(value, InMemory) else InMemory(value)


def as_data(value: Any) -> Given | list[Given]:
    """A list has one entry for each client, unless it is a list of records with their labels."""
    is_paths = isinstance(value, list | tuple) and all(isinstance(own, str | os.PathLike | InMemory) for own in value)
    is_records = isinstance(value, list) and all(isinstance(own, tuple) and _is_one_label(own[-1]) for own in value)
    if not (isinstance(value, list | tuple) and value and (is_paths or (isinstance(value, list) and not is_records))):
        return as_given(value)
    return as_given(value[0]) if len(value) == 1 else list(map(as_given, value))


def written(value: Any) -> Any:
    """As a study file holds it."""
    return list(map(written, value)) if isinstance(value, list) else IN_MEMORY if isinstance(value, InMemory) else value


def as_built_in(name: str, folder: Path = Path()) -> str:
    """CIFAR-10 means cifar10, unless a file or folder has that very name."""
    usual = _SPELLINGS.get(name.lower().replace("-", "").replace("_", ""))
    return usual if usual and not os.path.exists(folder / name) else name


def _is_one_label(value: Any) -> bool:
    return isinstance(value, str | int | float) or getattr(value, "ndim", None) == 0
