"""Making the paths in a study file or a claim file work from any folder."""

import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

from privfed.data.given import as_built_in
from privfed.data.options import BUILT_IN_NAMES, IN_MEMORY
from privfed.user_code import is_reference, rebase

DATA_KEYS = ("data", "test_data", "public_data")
MODEL_SETTINGS = ("architectures", "synthesis_model", "shared_model")


def with_absolute_paths(fields: dict[str, Any], folder: Path) -> dict[str, Any]:
    def code(name: Any) -> Any:
        if isinstance(name, list):
            return list(map(code, name))
        return rebase(name, folder) if isinstance(name, str) and is_reference(name) else name

    def data(name: Any) -> Any:
        if isinstance(name, list):
            return list(map(data, name))
        is_path = (
            isinstance(name, str) and name and name != IN_MEMORY and as_built_in(name, folder) not in BUILT_IN_NAMES
        )
        return os.path.abspath(folder / Path(name).expanduser()) if is_path else name

    def encoder(name: Any) -> Any:
        is_folder = isinstance(name, str) and name != "scattering" and os.path.isdir(folder / Path(name).expanduser())
        return os.path.abspath(folder / Path(name).expanduser()) if is_folder else name

    def settings(name: Any) -> Any:
        return with_own_models(name, code)

    rules = {**dict.fromkeys(DATA_KEYS, data), "model": code, "methods": code, "attacks": code, "front_end": encoder}
    rules |= {"settings": settings, "grid": settings}
    return {key: rules[key](value) if key in rules else value for key, value in fields.items()}


def with_own_models(tables: Any, change: Callable[[str], Any], names_models: bool = False) -> Any:
    """A copy of settings, or of a grid, in which each FILE.py:FACTORY that names a model is changed.

    Example:
        >>> with_own_models({"desa": {"architectures": ["mlp", "nets.py:Net"]}}, str.upper)
        {'desa': {'architectures': ['mlp', 'NETS.PY:NET']}}
    """
    if isinstance(tables, dict):
        return {key: with_own_models(value, change, key in MODEL_SETTINGS) for key, value in tables.items()}
    if isinstance(tables, list):
        return [with_own_models(value, change, names_models) for value in tables]
    return change(tables) if names_models and isinstance(tables, str) and is_reference(tables) else tables


def own_models_in(*tables: Any) -> list[str]:
    """Each FILE.py:FACTORY that these settings or grids name as a model."""
    found: list[str] = []
    with_own_models(list(tables), found.append)
    return list(dict.fromkeys(found))
