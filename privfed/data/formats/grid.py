"""The cells of a text file or a sheet before any is taken for a header, and what a reader is told of the file."""

from dataclasses import dataclass, field, replace

import numpy as np
import pyarrow as pa
from pyarrow import compute

from privfed.data.tables.text_column import INVISIBLE


@dataclass(frozen=True)
class Reading:
    """How to read a table. Its header should hold one of the `expected` names, which are in lower case.

    `header` is None unless the user has said whether there is one. Readers add to `notes`.
    """

    expected: frozenset[str] = frozenset()
    sheet: str | None = None
    encoding: str | None = None
    header: bool | None = None
    notes: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class Grid:
    """Columns of text, padded to the widest row. Each row has its line in the file, and its own width."""

    columns: list[pa.ChunkedArray]
    lines: np.ndarray
    widths: np.ndarray
    separator: str | None = None  # a sheet has none, and its rows may end early
    typed: frozenset[int] = frozenset()  # a sheet's columns in which fractions are stored as numbers

    def row(self, place: int) -> list[str]:
        return [column[place].as_py() for column in self.columns]

    def rows(self, count: int) -> list[list[str]]:
        """The first rows."""
        return list(map(list, zip(*(column[:count].to_pylist() for column in self.columns), strict=True)))

    def select(self, rows: np.ndarray) -> "Grid":
        if rows.all():
            return self
        first = int(rows.argmax())
        columns = [column[first:] if rows[first:].all() else column.filter(rows) for column in self.columns]
        return replace(self, columns=columns, lines=self.lines[rows], widths=self.widths[rows])

    def matches(self, cells: list[str], first: int = 0) -> np.ndarray:
        """Which rows have these `cells` from their `first` column on, apart from spaces and invisible characters."""
        found = np.ones(len(self.lines), dtype=bool)
        for column, cell in zip(self.columns[first:], cells, strict=False):
            if not found.any():
                break
            visible = compute.utf8_trim_whitespace(compute.utf8_trim(column, INVISIBLE))
            found &= compute.equal(visible, cell.strip(INVISIBLE).strip()).to_numpy()
        return found

    def is_blank(self, first: int = 0) -> np.ndarray:
        """Which rows have nothing from their `first` column on."""
        return self.matches([""] * len(self.columns), first)

    def without_blanks(self) -> "Grid":
        """Without empty rows, and without comments: lone cells that start with #."""
        is_comment = (self.widths == 1) & compute.starts_with(self.columns[0], "#").to_numpy()
        return self.select(~self.is_blank() & ~is_comment)
