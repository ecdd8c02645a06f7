"""Making the paths in a study file or a claim file work from any folder."""

import os
from pathlib import Path
from typing import Any

from privfed.data.given import as_built_in
from privfed.data.options import BUILT_IN_NAMES, IN_MEMORY
from privfed.user_code import is_reference, rebase

DATA_KEYS = ("data", "test_data", "public_data")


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

    rules = {**dict.fromkeys(DATA_KEYS, data), "model": code, "methods": code, "attacks": code, "front_end": encoder}
    return {key: rules[key](value) if key in rules else value for key, value in fields.items()}
