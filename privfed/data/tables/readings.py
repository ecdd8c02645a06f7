"""A column of text as numbers, under each decimal mark that reads all of it."""

from collections.abc import Collection
from dataclasses import replace
from functools import cached_property

import numpy as np
from pyarrow import compute

from privfed.data.source import Decimal, Numbers
from privfed.data.tables.numbers import MARKS, parse_number
from privfed.data.tables.plain_numbers import holds, plain_numbers
from privfed.data.tables.text_column import TextColumn
from privfed.errors import InputError


class Readings:
    """`by_mark` has every row's value, for each decimal mark under which the whole column is numeric."""

    def __init__(self, column: TextColumn, missing: Collection[str], unit: str | None = None) -> None:
        if unit is not None:
            cells = compute.replace_substring_regex(column.cells, rf"(\d)\s*\Q{unit}\E\s*$", r"\1")
            column = replace(column, cells=cells)
        self.column, self._missing, self._unit = column, missing, unit
        self.by_mark = plain_numbers(column.cells, missing) or self._any_numbers()
        if column.is_typed and len(self.by_mark) == 2 and not holds(column.cells, ","):
            del self.by_mark[","]

    @property
    def marks(self) -> list[Decimal]:
        return list(self.by_mark)

    @cached_property
    def present(self) -> list[str]:
        return [value for value in self.column.values if value.casefold() not in self._missing]

    @cached_property
    def slips(self) -> set[str]:
        """The values that are no numbers, under the mark that leaves the fewest."""
        return min(({value for value in self.present if parse_number(value, mark) is None} for mark in MARKS), key=len)

    def first_slip(self) -> str:
        return self.column.locate(next(value for value in self.present if value in self.slips))

    def mixes_magnitudes(self) -> bool:
        """Whether values such as 1.234 stand beside plain ones such as 980, which they would exceed as thousands."""
        if len(self.marks) < 2:
            return False
        sizes = np.abs([self.by_mark[mark] for mark in MARKS])
        plain, marked = sizes[0][sizes[0] == sizes[1]], sizes.min(0)[sizes.min(0) < sizes.max(0)]
        return bool(len(marked) and len(plain) and np.median(plain) > 5 * np.median(marked))

    def numbers(self, decimal: Decimal | None, notes: list[str] | None = None) -> Numbers:
        """The values, by the `decimal` mark if both marks read them."""
        name, notes = self.column.name, [] if notes is None else notes
        mark = self.marks[0] if len(self.marks) == 1 else decimal or self._unsaid_mark(notes)
        values = self.by_mark[mark or "."]
        if np.isinf(values).any():
            place = self.column.locate_row(int(np.argmax(np.isinf(values))))
            raise InputError(f"{place} is infinite. Write a number, or leave the cell empty")
        if self._unit is not None:
            notes.append(f"Column {name!r} is read as numbers, without its unit {self._unit!r}.")
        return Numbers(name, values, decimal=mark, unit=self._unit)

    def _any_numbers(self) -> dict[Decimal, np.ndarray]:
        found, values = {}, self.column.values
        for mark in MARKS:
            if all(parse_number(value, mark) is not None for value in self.present):
                distinct = [None if v.casefold() in self._missing else parse_number(v, mark) for v in values]
                found[mark] = np.array(distinct, dtype=np.float64)[self.column.codes]
        return found

    def _unsaid_mark(self, notes: list[str]) -> Decimal | None:
        has_commas = holds(self.column.cells, ",")
        if has_commas or self.mixes_magnitudes():
            mark, word = (",", "comma") if has_commas else (".", "point")
            raise InputError(
                f"{self.column.locate(next(value for value in self.present if mark in value))} could have a decimal "
                f"{word} or a thousands {word}. Say which mark is the decimal one, with --decimal . or --decimal ,"
            )
        if not holds(self.column.cells, "."):
            return None
        notes.append(
            f"The points in {self.column.name!r} are read as decimal. If they mark thousands, give --decimal ,"
        )
        return "."
