"""Deciding what each column of text is: numbers, categories, or something that a model should not see."""

import re
import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from privfed.data.delimited import TextColumn
from privfed.data.numbers import Decimal, parse_number
from privfed.data.source import Categories, Numbers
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
    name: str
    reason: str


def categories(column: TextColumn, missing: frozenset[str] = MISSING) -> Categories:
    """Sorted names. Spellings that differ only in case, width or a final full stop, or as 1 and 1.0 do, are one."""
    present = [value for value in column.values if value.casefold() not in missing]
    numbers = {value: parse_number(value, ".") for value in present}
    numeric = all(number is not None and abs(number) < 2**53 for number in numbers.values())
    keys = {value: (numbers[value] or 0.0, "") if numeric else (0.0, _folded(value)) for value in present}
    spelling = {keys[value]: value for value in reversed(present)}
    position = {key: index for index, key in enumerate(sorted(spelling))}
    lookup = np.array([position[keys[value]] if value in keys else -1 for value in column.values], dtype=np.int64)
    return Categories(column.name, lookup[column.codes], tuple(spelling[key] for key in position))


def _folded(value: str) -> str:
    return unicodedata.normalize("NFKC", value).casefold().removesuffix(".")


def interpret(
    columns: Sequence[TextColumn], decimal: Decimal | None, as_text: Sequence[str]
) -> list[Numbers | Categories | Skipped]:
    readings = [_Reading(column) for column in columns]
    # A column that parses only one way tells how the file writes its numbers.
    evidence = {reading.marks[0] for reading in readings if len(reading.marks) == 1}
    decimal = decimal or (evidence.pop() if len(evidence) == 1 else None)
    return [
        categories(reading.column) if reading.column.name in as_text else reading.interpret(decimal)
        for reading in readings
    ]


class _Reading:
    def __init__(self, column: TextColumn) -> None:
        self.column = column
        self.present = [value for value in column.values if value.casefold() not in MISSING]
        marks: tuple[Decimal, ...] = (".", ",")
        self.parsed = {mark: {value: parse_number(value, mark) for value in self.present} for mark in marks}
        self.marks = [mark for mark in marks if None not in self.parsed[mark].values()]

    def interpret(self, decimal: Decimal | None) -> Numbers | Categories | Skipped:
        name = self.column.name
        if not self.present:
            return Skipped(name, "it is empty")
        if self.marks:
            return self._numbers(self._mark(decimal))
        if sum(_DATE.fullmatch(value) is not None for value in self.present) >= 0.9 * len(self.present):
            return Skipped(name, "it holds dates")
        self._refuse_broken_numbers()
        result = categories(self.column)
        if len(result.names) > max(_FEW_VALUES, 0.9 * np.count_nonzero(result.codes >= 0)):
            return Skipped(name, "nearly every row has its own value, as with identifiers or free text")
        return Skipped(name, "it is constant") if np.ptp(result.codes) == 0 else result

    def _mark(self, decimal: Decimal | None) -> Decimal:
        if len(self.marks) == 1 or decimal is None:
            if len(self.marks) == 2 and (doubtful := next((v for v in self.present if "," in v), None)):
                raise InputError(
                    f"{self.column.locate(doubtful)} could have a decimal comma or a thousands comma. "
                    'Set decimal = "," or decimal = "." in a study file'
                )
            return self.marks[0]
        return decimal

    def _numbers(self, mark: Decimal) -> Numbers | Skipped:
        name, parsed = self.column.name, self.parsed[mark]
        distinct = np.array([parsed.get(value, np.nan) for value in self.column.values], dtype=np.float64)
        if np.isinf(distinct).any():
            value = self.column.values[np.argmax(np.isinf(distinct))]
            raise InputError(f"{self.column.locate(value)} is infinite. Write a number, or leave the cell empty")
        values = distinct[self.column.codes]
        if (values == values[0]).all():
            return Skipped(name, "it is constant")
        all_different = (values % 1 == 0).all() and len(np.unique(values)) == len(values)
        if all_different and (_IDENTIFIER_NAME.search(name) or (np.diff(values) == 1).mean() > 0.9):
            return Skipped(name, "it looks like a row number or an identifier")
        return Numbers(name, values)

    def _refuse_broken_numbers(self) -> None:
        """A few slips in a column of numbers would otherwise turn it into hundreds of categories."""
        parsed = max(self.parsed.values(), key=lambda values: sum(v is not None for v in values.values()))
        broken = [value for value, number in parsed.items() if number is None]
        is_number = np.array([parsed.get(value) is not None for value in self.column.values])
        is_broken = np.isin(self.column.values, broken)
        rows_with_numbers, broken_rows = is_number[self.column.codes].sum(), is_broken[self.column.codes].sum()
        if len(self.present) - len(broken) > _FEW_VALUES // 2 and rows_with_numbers > broken_rows:
            raise InputError(
                f"{self.column.locate(broken[0])} is not a number like the others in its column. Correct it, leave "
                f'it empty, or set text_columns = ["{self.column.name}"] in a study file to read them as categories'
            )
