"""Records as a reader found them, before any split or scaling."""

from dataclasses import dataclass, field
from typing import Literal

import numpy as np

Decimal = Literal[".", ","]
Matching = Literal["number", "text", "exact"]  # whether 1 is 1.0, whether A is a, or neither
ValueType = Literal["bool", "int", "float", "str"]


@dataclass(frozen=True)
class Numbers:
    """A numeric column; NaN is missing. `bounds` are declared ones."""

    name: str
    values: np.ndarray
    bounds: tuple[float, float] | None = None
    decimal: Decimal | None = None
    unit: str | None = None


@dataclass(frozen=True)
class Categories:
    """A column of names, as indices into `names`; −1 is missing. The first `declared` names are a study's."""

    name: str
    codes: np.ndarray
    names: tuple[str, ...]
    declared: int = 0
    matching: Matching = "text"
    stored_as: ValueType | None = None  # a text file does not say


@dataclass(frozen=True)
class Texts:
    """A column of free text, as indices into `values`, for a pretrained `encoder` or for `width` hashed slots."""

    name: str
    codes: np.ndarray
    values: tuple[str, ...]
    encoder: str | None = None
    width: int | None = None


Column = Numbers | Categories | Texts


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
    """A data set as it was read, before any split or scaling.

    Rows of a test or public file may have no client and no person. `left_out` names unused columns.
    """

    name: str
    features: Images | list[Column]
    labels: Categories
    clients: Categories | None = None
    is_test: np.ndarray | None = None
    credit: str | None = None
    notes: list[str] = field(default_factory=list)
    is_public: np.ndarray | None = None
    persons: Categories | None = None
    left_out: tuple[str, ...] = ()
    target: Numbers | None = None  # of a regression, whose `labels` are nameless bins of it
    groups: tuple[Numbers | Categories, ...] = ()
    is_numbered: bool = False  # its files have no header, so its columns are named 1, 2, …
