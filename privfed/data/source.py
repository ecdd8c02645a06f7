"""Records as a reader found them, before any split or scaling."""

from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from privfed.errors import InputError


@dataclass(frozen=True)
class Numbers:
    """A numeric column; NaN is missing."""

    name: str
    values: np.ndarray


@dataclass(frozen=True)
class Categories:
    """A column of names, as indices into `names`; −1 is missing."""

    name: str
    codes: np.ndarray
    names: tuple[str, ...]


@dataclass(frozen=True)
class Images:
    """Pixels as [records, channels, height, width], and their range if the format declares one."""

    pixels: np.ndarray
    value_range: tuple[float, float] | None = None

    def unit_pixels(self) -> np.ndarray:
        """A float32 copy from 0 to 1, by the declared range or else the observed one."""
        low, high = self.value_range or (float(self.pixels.min()), float(self.pixels.max()))
        return ((self.pixels.astype(np.float32) - low) / (high - low or 1)).astype(np.float32)


@dataclass(frozen=True)
class Source:
    name: str
    features: Images | list[Numbers | Categories]
    labels: Categories
    clients: Categories | None = None
    is_test: np.ndarray | None = None
    credit: str | None = None
    notes: list[str] = field(default_factory=list)


def read_bytes(path: Path, size: int = -1) -> bytes:
    """The file's first `size` bytes, or an error that says what the path is instead."""
    try:
        with path.open("rb") as file:
            content = file.read(size)
    except OSError as error:
        raise InputError(f"can't read {path}: {error.strerror}") from error
    if not content:
        raise InputError(f"{path.name} is empty")
    if content.startswith(b"version https://git-lfs"):
        raise InputError(f"{path.name} is a Git LFS pointer, not the data. Run `git lfs pull` in its repository")
    return content
