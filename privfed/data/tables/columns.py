"""Deciding what each column of text is: numbers, categories, or something that a model should not see."""

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from privfed.data.source import Categories, Matching, Numbers
from privfed.data.tables.numbers import MARKS, Decimal, parse_number
from privfed.data.tables.plain_numbers import holds, plain_numbers
from privfed.data.tables.spelling import key_of, matching_for
from privfed.data.tables.text_column import TextColumn
from privfed.errors import InputError

# "none" and "-" can be real classes, so labels have the shorter list.
MISSING_LABEL = frozenset({"", "?", "na", "n/a", "#n/a", "n.a.", "<na>", "nan", "null", "\\n"})
MISSING = MISSING_LABEL | {"none", "-", "--", "–", "—", ".", "missing", "#div/0!", "#value!", "#ref!", "#num!"}
_DATE = re.compile(
    r"(\d{4}[-/.]\d\d?[-/.]\d\d?|\d\d?[-/.]\d\d?[-/.]\d{2,4}"
    r"|\d\d?[- ][a-z]{3,9}[- ,]+\d{2,4}|[a-z]{3,9}\.? \d\d?,? \d{4})"
    r"([ t,]+\d\d?:\d\d.*)?",
    re.IGNORECASE,
)
_IDENTIFIER_NAME = re.compile(r"(?i:(^|[ _.-])(id|index|key|no|nr)$|^(unnamed.*|column \d+|row)$)|[a-z](Id|ID)$")
_FEW_VALUES = 20


@dataclass(frozen=True)
class Skipped:
    """A column that no model sees, and why."""

    name: str
    reason: str


def categories(column: TextColumn, missing: frozenset[str] = MISSING, matching: Matching | None = None) -> Categories:
    """A column's sorted names. By default, spellings that differ as `A` and `a.` do, or as 1 and 1.0, are one."""
    present = [value for value in column.values if value.casefold() not in missing]
    matching = matching or matching_for(present)
    keys = {value: key_of(value, matching) for value in present}
    spelling = {keys[value]: value for value in reversed(present)}
    position = {key: index for index, key in enumerate(sorted(spelling, key=float if matching == "number" else str))}
    lookup = np.array([position[keys[value]] if value in keys else -1 for value in column.values], dtype=np.int64)
    names = tuple(spelling[key] for key in position)
    return Categories(column.name, lookup[column.codes], names, matching=matching, stored_as=column.stored_as)


def numbers(column: TextColumn, decimal: Decimal | None) -> Numbers:
    """A column that must be numeric."""
    if column.stored_as == "bool":
        flags = np.array([{"true": 1, "false": 0}.get(value.lower(), np.nan) for value in column.values])
        return Numbers(column.name, flags[column.codes].astype(np.float64))
    reading = _Reading(column, is_declared=True)
    if not reading.numbers:
        raise InputError(f"{reading.first_slip()} is not a number. Correct it, or leave it empty")
    found = reading.interpret(decimal)
    assert isinstance(found, Numbers)
    return found


def is_missing(column: TextColumn, missing: frozenset[str]) -> np.ndarray:
    """For each row, whether its cell is one of the `missing` spellings."""
    return np.array([value.casefold() in missing for value in column.values])[column.codes]


def interpret(
    columns: Sequence[TextColumn], decimal: Decimal | None, kinds: Mapping[str, str], target: str | None = None
) -> list[Numbers | Categories | Skipped]:
    """`kinds` are declared ones, by column."""
    numeric = (column for column in columns if kinds.get(column.name, "number") == "number")
    readings = {column.name: _Reading(column, column.name in kinds or column.name == target) for column in numeric}
    # A column that parses only one way tells how the file writes its numbers.
    evidence = {own.marks[0] for own in readings.values() if len(own.marks) == 1 and not own.column.is_typed}
    decimal = decimal or (evidence.pop() if len(evidence) == 1 else None)
    if target is not None and not readings[target].numbers:
        raise InputError(
            f"{readings[target].first_slip()} is not a number, which the target of a regression must be. "
            "Correct it, leave it empty, or remove --task regression"
        )

    def one(column: TextColumn) -> Numbers | Categories | Skipped:
        if column.name in readings:
            return readings.pop(column.name).interpret(decimal)
        return categories(column) if kinds[column.name] == "text" else Skipped(column.name, "the study ignores it")

    return list(map(one, columns))


class _Reading:
    """`numbers` has every row's value, for each decimal mark under which the whole column is numeric."""

    def __init__(self, column: TextColumn, is_declared: bool) -> None:
        self.column, self._is_declared = column, is_declared
        self.numbers = plain_numbers(column.cells, MISSING) or self._any_numbers()
        if column.is_typed and len(self.numbers) == 2 and not holds(column.cells, ","):
            del self.numbers[","]

    @property
    def marks(self) -> list[Decimal]:
        return list(self.numbers)

    @cached_property
    def present(self) -> list[str]:
        return [value for value in self.column.values if value.casefold() not in MISSING]

    def interpret(self, decimal: Decimal | None) -> Numbers | Categories | Skipped:
        name = self.column.name
        if self.numbers:
            found = self._as_numbers(self.numbers[self._mark(decimal)])
            mark = self.marks[0] if len(self.marks) == 1 else decimal
            return replace(found, decimal=mark) if isinstance(found, Numbers) else found
        if not self._is_declared and sum(map(bool, map(_DATE.fullmatch, self.present))) >= 0.9 * len(self.present):
            return Skipped(name, "it holds dates")
        self._refuse_broken_numbers()
        result = categories(self.column)
        if len(result.names) > max(_FEW_VALUES, 0.9 * np.count_nonzero(result.codes >= 0)):
            return Skipped(name, "nearly every row has its own value, as identifiers do. For prose, give --free-text")
        return Skipped(name, "it is constant") if np.ptp(result.codes) == 0 else result

    def _any_numbers(self) -> dict[Decimal, np.ndarray]:
        found = {}
        for mark in MARKS:
            if all(parse_number(value, mark) is not None for value in self.present):
                distinct = [None if v.casefold() in MISSING else parse_number(v, mark) for v in self.column.values]
                found[mark] = np.array(distinct, dtype=np.float64)[self.column.codes]
        return found

    def _mark(self, decimal: Decimal | None) -> Decimal:
        if len(self.marks) == 2 and decimal is not None:
            return decimal
        if len(self.marks) == 2 and holds(self.column.cells, ","):
            doubtful = next(value for value in self.present if "," in value)
            raise InputError(
                f"{self.column.locate(doubtful)} could have a decimal comma or a thousands comma. "
                'Set decimal = "," or decimal = "." in a study file'
            )
        return self.marks[0]

    def _as_numbers(self, values: np.ndarray) -> Numbers | Skipped:
        name = self.column.name
        if np.isinf(values).any():
            place = self.column.locate_row(int(np.argmax(np.isinf(values))))
            raise InputError(f"{place} is infinite. Write a number, or leave the cell empty")
        if self._is_declared:
            return Numbers(name, values)
        if np.isnan(values).all() or (values == values[0]).all():
            return Skipped(name, "it is empty" if np.isnan(values[0]) else "it is constant")
        is_whole = (values % 1 == 0).all()
        if is_whole and len(np.unique(values)) == len(values):
            if _IDENTIFIER_NAME.search(name) or (np.diff(values) == 1).mean() > 0.9:
                return Skipped(name, "it looks like a row number or an identifier")
        elif is_whole and _IDENTIFIER_NAME.search(name) and "index" not in name.lower() and len(set(values)) > 100:
            return Skipped(name, "it looks like an identifier. If it names persons, give it as --person-column")
        return Numbers(name, values)

    @cached_property
    def _slips(self) -> set[str]:
        return min(({value for value in self.present if parse_number(value, mark) is None} for mark in MARKS), key=len)

    def first_slip(self) -> str:
        """Where the first value is that is no number."""
        return self.column.locate(next(value for value in self.present if value in self._slips))

    def _refuse_broken_numbers(self) -> None:
        """A few slips in a column of numbers would otherwise turn it into hundreds of categories."""
        broken, present = self._slips, set(self.present)
        rows = Counter(self.column.values[code] for code in self.column.codes.tolist())
        is_mostly_numeric = sum(rows[value] for value in present - broken) > sum(rows[value] for value in broken)
        if self._is_declared or (len(present - broken) > _FEW_VALUES // 2 and is_mostly_numeric):
            raise InputError(
                f"{self.first_slip()} is not a number like the others in its column. Correct it, leave "
                f'it empty, or set text_columns = ["{self.column.name}"] in a study file to read them as categories'
            )
