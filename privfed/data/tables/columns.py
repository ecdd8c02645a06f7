"""Deciding what each column of text is: numbers, categories, or something that a model should not see."""

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from string import ascii_lowercase

import numpy as np

from privfed.data.source import Categories, Matching, Numbers
from privfed.data.tables.identifiers import doubt, doubt_of_text, has_code_for_missing, holds_dates, why_left_out
from privfed.data.tables.numbers import Decimal
from privfed.data.tables.prose import is_prose, is_wordy
from privfed.data.tables.readings import Readings
from privfed.data.tables.spelling import key_of, matching_for
from privfed.data.tables.text_column import TextColumn
from privfed.errors import InputError

# "none" and "-" can be real classes, so labels have the shorter list.
_SHEET_ERRORS = frozenset({"#n/a", "#div/0!", "#value!", "#ref!", "#num!", "#name?", "#null!"})
MISSING_LABEL = _SHEET_ERRORS | {"", "?", ".", "na", "n/a", "n.a.", "<na>", "nan", "null", "\\n"}
MISSING = MISSING_LABEL | {"none", "-", "--", "–", "—", "missing"}
_WITH_UNIT = re.compile(r"([-+]?[\d.,]*\d) ?(?![A-Z]{4})((?:[^\W\d_]|°)(?:[^\W_]|[/^.]){0,9})?")
# These can be real categories, so they are missing only among many numbers.
NO_NUMBER = MISSING | {"unknown", "unk", "not known", "not available", "not applicable", "n/d", "nd", "..", "*", "**"}
NO_NUMBER |= {f".{letter}" for letter in f"{ascii_lowercase}_"}  # SAS's and Stata's kinds of missing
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


def feature_categories(column: TextColumn, keeps_none: bool = False, matching: Matching | None = None) -> Categories:
    """A feature's categories, in which "none" may stand beside "mild". Python's None is missing unless it is kept."""
    keeps_none = keeps_none or not {"none", "NONE"}.isdisjoint(column.values)
    return categories(column, MISSING - {"none"} if keeps_none else MISSING, matching)


def missing_labels(column: TextColumn) -> frozenset[str]:
    """The spellings of "no label". A full stop is a class only among other punctuation."""
    return MISSING_LABEL - {"."} if "," in column.values else MISSING_LABEL


def is_missing(column: TextColumn, missing: frozenset[str]) -> np.ndarray:
    """For each row, whether its cell is one of the `missing` spellings."""
    return np.array([value.casefold() in missing for value in column.values])[column.codes]


def numbers(column: TextColumn, decimal: Decimal | None, unit: str | None = None) -> Numbers:
    """A column that must be numeric."""
    if column.stored_as == "bool":
        flags = np.array([{"true": 1, "false": 0}.get(value.lower(), np.nan) for value in column.values])
        return Numbers(column.name, flags[column.codes].astype(np.float64))
    readings = Readings(column, NO_NUMBER, unit)
    if not readings.by_mark:
        raise InputError(f"{readings.first_slip()} is not a number. Correct it, or leave it empty")
    return readings.numbers(decimal)


def interpret(
    columns: Sequence[TextColumn],
    decimal: Decimal | None,
    kinds: Mapping[str, str],
    target: str | None = None,
    files: Sequence[slice] = (slice(None),),
    notes: list[str] | None = None,
) -> list[Numbers | Categories | Skipped]:
    """Each column as numbers or categories, or why it is left out.

    `kinds` are the declared ones, by column, and the `target` must be numeric. What is in doubt is added to `notes`.
    """
    notes = [] if notes is None else notes
    declared = {*kinds, target}
    kinds = {**{own.name: own.role for own in columns if own.role}, **kinds, **({target: "number"} if target else {})}
    readings = {own.name: _readings(own) for own in columns if kinds.get(own.name, "number") == "number"}
    # A column that parses only one way tells how the file writes its numbers.
    evidence = {own.marks[0] for own in readings.values() if len(own.marks) == 1 and not own.column.is_typed}
    decimal = decimal or (evidence.pop() if len(evidence) == 1 else None)
    if target is not None and not readings[target].by_mark:
        raise InputError(
            f"{readings[target].first_slip()} is not a number, which the target of a regression must be. "
            "Correct it, leave it empty, or remove --task regression"
        )

    def one(column: TextColumn) -> Numbers | Categories | Skipped:
        name, kind = column.name, kinds.get(column.name)
        if kind in ("ignore", "index"):
            return Skipped(name, "the study ignores it" if kind == "ignore" else "it is the data frame's index")
        if name not in readings:
            return feature_categories(column, True, "exact" if kind == "code" else None)
        own = readings.pop(name)
        if not own.by_mark:
            return _as_text(own, kind is not None, notes)
        found = own.numbers(decimal, notes)
        if kind is None and (reason := _why_unused(found, files)):
            return Skipped(name, reason)
        return found

    read = list(map(one, columns))
    doubts = [(own.name, other) for own in read if own.name not in declared and (other := _doubt(own, own is read[0]))]
    for name, other in doubts[:5]:
        notes.append(f'Column {name!r} is a feature, but may hold {other}. If so, "ignore" it in [columns].')
    if len(doubts) > 5:
        notes.append(f"So may {len(doubts) - 5} more, from {doubts[5][0]!r} to {doubts[-1][0]!r}.")
    if coded := [repr(own.name) for own in read if isinstance(own, Numbers) and has_code_for_missing(own.values)]:
        more = f" and {len(coded) - 5} more" if len(coded) > 5 else ""
        notes.append(
            f"In {', '.join(coded[:5])}{more}, one far value recurs, and is read as a number. If it is a code for "
            '"missing", empty those cells.'
        )
    return read


def _doubt(column: Numbers | Categories | Skipped, is_first: bool) -> str | None:
    if isinstance(column, Categories):
        return doubt_of_text(column.name, len(column.names), len(column.codes))
    return doubt(column.values, is_first or column.name.isdigit()) if isinstance(column, Numbers) else None


def _readings(column: TextColumn) -> Readings:
    """Many numbers with one unit, or beside "unknown", are numbers. A few, such as doses, serve as categories."""
    readings = Readings(column, MISSING)
    if readings.by_mark or len(present := [v for v in readings.present if v.casefold() not in NO_NUMBER]) <= 10:
        return readings
    units = _units(present)
    lenient = Readings(column, NO_NUMBER, next(iter(units)) if len(units) == 1 else None)
    return lenient if lenient.by_mark else readings


def _units(values: Sequence[str]) -> Counter[str]:
    """The units after a column's many numbers, if it holds nothing else."""
    if len(values) <= _FEW_VALUES // 2 or not all(map(_WITH_UNIT.fullmatch, values)):
        return Counter()
    matches = (match for value in values if (match := _WITH_UNIT.fullmatch(value)))
    units = Counter(match[2] for match in matches if match[2])
    return units if 2 * units.total() > len(values) else Counter()


def _why_unused(column: Numbers, files: Sequence[slice]) -> str | None:
    values = column.values
    if np.isnan(values).all() or (values == values[0]).all():
        return "it is empty" if np.isnan(values[0]) else "it is constant"
    return why_left_out(column.name, values, files)


def _as_text(readings: Readings, must_be_numeric: bool, notes: list[str]) -> Categories | Skipped:
    column, name = readings.column, readings.column.name
    if not must_be_numeric and holds_dates(readings.present):
        return Skipped(name, "it holds dates")
    if must_be_numeric or _has_slips(readings, notes):
        raise InputError(
            f"{readings.first_slip()} is not a number like the others in its column. Correct it, leave it empty, "
            f"or give --text-column {name!r} (text_columns in a study file) to read them as categories"
        )
    if 1 < len(units := _units(readings.present)) <= 4:
        shown = ", ".join(sorted(unit if count > 2 else "another" for unit, count in units.items()))
        notes.append(f"Column {name!r} is not read as numbers, since it mixes units ({shown}). Convert them to one.")
    result = feature_categories(column)
    if is_prose(result):
        return Skipped(
            name, "it holds prose. To learn from it, give --free-text; if it holds categories, --text-column"
        )
    if len(result.names) > max(_FEW_VALUES, 0.9 * np.count_nonzero(result.codes >= 0)):
        return Skipped(name, "nearly every row has its own value, as identifiers do. For prose, give --free-text")
    if is_wordy(result):
        notes.append(f"Column {name!r} is read as {len(result.names):,} categories. If it is prose, give --free-text.")
    return Skipped(name, "it is constant") if np.ptp(result.codes) == 0 else result


def _has_slips(readings: Readings, notes: list[str]) -> bool:
    """A few slips in a column of numbers would turn it into hundreds of categories. Many different ones are codes."""
    column, slips, present = readings.column, readings.slips, set(readings.present)
    if len(present - slips) <= _FEW_VALUES // 2:
        return False
    rows = Counter(column.values[code] for code in column.codes.tolist())
    sound, broken = (sum(rows[value] for value in values) for values in (present - slips, slips))
    if sound <= broken:
        return False
    codes = [value for value in slips if re.match(r"[^\W\d].*\d", value)]
    if len(codes) <= _FEW_VALUES // 2 or 2 * len(codes) < len(slips) or 50 * broken < sound:
        return True
    notes.append(f"Column {column.name!r} mixes numbers with codes, and is read as text.")
    return False
