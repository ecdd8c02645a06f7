"""A column of any table, as the text that a person would see."""

import unicodedata
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Literal

import numpy as np
import pyarrow as pa

from privfed.data.source import ValueType
from privfed.errors import unknown

INVISIBLE = "\ufeff\u200b"
_NUMPY_TYPES: dict[str, ValueType] = {"b": "bool", "i": "int", "u": "int", "f": "float"}


@dataclass(frozen=True)
class TextColumn:
    """One column of a table, with its cells as text.

    `lines` say where each row is. With `is_typed`, numbers were stored as such, so their decimal mark is a point.
    """

    name: str
    cells: pa.ChunkedArray
    lines: np.ndarray
    is_typed: bool = False
    stored_as: ValueType | None = None
    role: Literal["nominal", "index"] | None = None  # if the file says so

    @classmethod
    def of(cls, name: str, cells: Sequence[str] | np.ndarray) -> "TextColumn":
        return cls(name, pa.chunked_array([as_arrow(cells)]), np.arange(1, len(cells) + 1))

    @classmethod
    def of_array(cls, name: str, values: np.ndarray) -> "TextColumn":
        text = np.char.decode(values, errors="replace") if values.dtype.kind == "S" else values.astype(str)
        return replace(cls.of(name, text.astype(object)), stored_as=_NUMPY_TYPES.get(values.dtype.kind, "str"))

    @property
    def codes(self) -> np.ndarray:
        """Each row's place in `values`."""
        return self._distinct[0]

    @property
    def values(self) -> list[str]:
        """The distinct cells, tidied."""
        return self._distinct[1]

    def select(self, rows: np.ndarray) -> "TextColumn":
        return self if rows.all() else replace(self, cells=self.cells.filter(rows), lines=self.lines[rows])

    def locate(self, value: str) -> str:
        return self.locate_row(int(np.argmax(self.codes == self.values.index(value))))

    def locate_row(self, row: int) -> str:
        return f"column {self.name!r}, line {self.lines[row]}: {tidy(self.cells[row].as_py())[:60]!r}"

    @cached_property
    def _distinct(self) -> tuple[np.ndarray, list[str]]:
        encoded = self.cells.combine_chunks().dictionary_encode()
        return encoded.indices.to_numpy().astype(np.int64), [tidy(value) for value in encoded.dictionary.to_pylist()]


def as_arrow(cells: Sequence[str] | np.ndarray) -> pa.Array:
    """Text cells as an Arrow array, with "?" for any character that UTF-8 can't hold."""
    try:
        return pa.array(cells, pa.large_string())
    except UnicodeError:
        return pa.array([cell.encode(errors="replace").decode() for cell in cells], pa.large_string())


def tidy(text: str) -> str:
    """Without stray, doubled or invisible spaces, and with accents in one form."""
    if not text.isascii():
        text = unicodedata.normalize("NFC", text).translate(dict.fromkeys(map(ord, INVISIBLE)))
    return " ".join(text.split())


def same_name(one: str, other: str) -> bool:
    """Whether two names of columns differ only in letter case or stray spaces."""
    return tidy(one).casefold() == tidy(other).casefold()


def find_name(names: Iterable[str], field: str, wanted: str) -> str:
    """The name that a user means, in whatever letter case."""
    known = list(names)
    for name in sorted(known, key=lambda name: name != wanted):
        if same_name(name, wanted):
            return name
    raise unknown(field, wanted, known)
