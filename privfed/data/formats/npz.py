"""A NumPy archive. Nothing in it is ever unpickled."""

import math
import zipfile
from collections.abc import Iterator, Mapping
from pathlib import Path

import numpy as np

from privfed.data import limits
from privfed.data.formats.stored import damaged_as, read_start
from privfed.errors import InputError


class PickledArrayError(InputError):
    """An array of Python objects, which only unpickling could read."""


class Archive(Mapping[str, np.ndarray]):
    """An .npz file's arrays by name, each read when it is asked for."""

    def __init__(self, path: Path) -> None:
        self._path = path
        if not read_start(path).startswith(b"PK"):
            raise InputError(
                f"{path.name} is not a whole .npz archive. Save it again with numpy.savez(path, x=records, y=labels)"
            )
        with damaged_as(path, ".npz"), zipfile.ZipFile(path) as archive:
            limits.check_unpacked(path, archive, limits.ARRAY_BYTES)
            self._names = [name.removesuffix(".npy") for name in archive.namelist() if name.endswith(".npy")]

    def __iter__(self) -> Iterator[str]:
        return iter(self._names)

    def __len__(self) -> int:
        return len(self._names)

    def __contains__(self, name: object) -> bool:
        return name in self._names

    def __getitem__(self, name: str) -> np.ndarray:
        layout, entry = np.lib.format, f"{name}.npy"
        with damaged_as(self._path, ".npz"), zipfile.ZipFile(self._path) as archive, archive.open(entry) as file:
            is_first = layout.read_magic(file) == (1, 0)
            shape, _, dtype = (layout.read_array_header_1_0 if is_first else layout.read_array_header_2_0)(file)
            if dtype.hasobject:
                raise PickledArrayError(
                    f"{self._path.name}: array {name!r} holds Python objects, which are never loaded. "
                    "Save it as numbers or text, with .astype(float) or .astype(str)"
                )
            limits.check(self._path.name, math.prod(shape), limits.VALUES, "values in an array")
            if math.prod(shape) * max(1, dtype.itemsize) > archive.getinfo(entry).file_size:
                raise ValueError(f"array {name!r} is shorter than its header says")
            file.seek(0)
            return layout.read_array(file, allow_pickle=False)
