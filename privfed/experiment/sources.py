"""A study's references to data and code: the forms that they may take, and where they point."""

import os
from pathlib import Path
from typing import Any

from privfed.data.options import BUILT_IN_NAMES, IN_MEMORY, Given, InMemory
from privfed.user_code import is_reference, rebase

DATA_KEYS = ("data", "test_data", "public_data")
_SPELLINGS = {name.replace("-", ""): name for name in BUILT_IN_NAMES}


def as_given(value: Any) -> Given:
    if isinstance(value, os.PathLike):
        return f"./{value}" if os.fspath(value) in BUILT_IN_NAMES and Path(value).exists() else os.fspath(value)
    if isinstance(value, bool | int | float) or (isinstance(value, str | list) and not value) or value is None:
        raise ValueError(f"should be a name, a path, or data in memory, not {value!r}")
    return _as_built_in(value) if isinstance(value, str) else value if isinstance(value, InMemory) else InMemory(value)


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


def with_absolute_paths(fields: dict[str, Any], folder: Path) -> dict[str, Any]:
    def code(name: Any) -> Any:
        if isinstance(name, list):
            return list(map(code, name))
        return rebase(name, folder) if isinstance(name, str) and is_reference(name) else name

    def data(name: Any) -> Any:
        if isinstance(name, list):
            return list(map(data, name))
        is_path = (
            isinstance(name, str) and name and name != IN_MEMORY and _as_built_in(name, folder) not in BUILT_IN_NAMES
        )
        return os.path.abspath(folder / Path(name).expanduser()) if is_path else name

    def encoder(name: Any) -> Any:
        is_folder = isinstance(name, str) and name != "scattering" and os.path.isdir(folder / Path(name).expanduser())
        return os.path.abspath(folder / Path(name).expanduser()) if is_folder else name

    rules = {**dict.fromkeys(DATA_KEYS, data), "model": code, "methods": code, "front_end": encoder}
    return {key: rules[key](value) if key in rules else value for key, value in fields.items()}


def _as_built_in(name: str, folder: Path = Path()) -> str:
    """CIFAR-10 means cifar10, unless a file or folder has that very name."""
    usual = _SPELLINGS.get(name.lower().replace("-", "").replace("_", ""))
    return usual if usual and not os.path.exists(folder / name) else name


def _is_one_label(value: Any) -> bool:
    return isinstance(value, str | int | float) or getattr(value, "ndim", None) == 0
