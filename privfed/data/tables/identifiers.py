"""Columns that say which row this is, or when it was made, and nothing that a model should learn from."""

import re
from collections.abc import Sequence

import numpy as np

MAY_NAME_PERSONS = ". If it names persons, give it as --person-column"
_DATE = re.compile(
    r"(\d{4}[-/.]\d\d?[-/.]\d\d?|\d\d?[-/.]\d\d?[-/.]\d{2,4}"
    r"|\d\d?[- ][a-z]{3,9}[- ,]+\d{2,4}|[a-z]{3,9}\.? \d\d?,? \d{4})"
    r"([ t,]+\d\d?:\d\d.*)?",
    re.IGNORECASE,
)
_IDENTIFIER_NAME = re.compile(
    r"(?i:(^|[ _.-])(id|index|key|no|nr)$|^(unnamed.*|column \d+|row|mrn|id[ _.-].*)$)|[a-z](Id|ID)$"
    r"|(?i:^(id|patient|person|subject|participant|user|customer|record)[ _.-]?(id|no|num|number|code)?$)"
)
_INDEX_NAME = re.compile(r"(?i)unnamed\W.*|column 1|\.\.\.1|index|idx|level_0|row\W?(names?|num(ber)?)?|#")
_DATE_NAME = re.compile(
    r"(?i:(^|[ _.-])(dob|dt|day|time|at|on)$|(^|[^a-z])(dat(e|um)|fecha|timestamp))|[a-z]Date|date$"
)
_DATE_RANGES = ((1, 55_000), (19_000_101, 21_000_101), (6e8, 3e9), (6e11, 3e12))  # Excel, digits, Unix in s and ms
_EXCEL_2000, _EXCEL_2035, _EXCEL_1927 = 36_526, 49_310, 10_000


def holds_dates(values: Sequence[str]) -> bool:
    """Whether nearly all of these values are written as dates."""
    return sum(map(bool, map(_DATE.fullmatch, values))) >= 0.9 * len(values)


def is_index_name(name: str) -> bool:
    """Whether a column is named as pandas, R and spreadsheets name the numbers of rows."""
    return _INDEX_NAME.fullmatch(name) is not None


def why_left_out(name: str, values: np.ndarray, files: Sequence[slice]) -> str | None:
    """Why a numeric column is no feature, if it is none. Each of the `files` may number its own rows."""
    known = values[~np.isnan(values)]
    is_date = any(low <= known.min() and known.max() <= high for low, high in _DATE_RANGES)
    if is_date and np.median(known) > _EXCEL_1927 and _is_named_as_date(name, known):
        return 'it holds dates as numbers. To keep it, declare it a "number" in [columns]'
    if (values % 1 != 0).any():
        return None
    distinct, counts_up = len(np.unique(values)), (np.diff(values) == 1).mean() > 0.9
    is_unique = all(len(np.unique(values[rows])) == len(values[rows]) for rows in files)
    is_index = is_index_name(name) and (counts_up or distinct > max(20, len(values) / 5))
    if is_index or (is_unique and (counts_up or _IDENTIFIER_NAME.search(name))):
        return "it looks like a row number or an identifier"
    if _IDENTIFIER_NAME.search(name) and "index" not in name.lower() and distinct > 100:
        return f"it looks like an identifier{MAY_NAME_PERSONS}"
    return None


def doubt(values: np.ndarray, is_suspect: bool) -> str | None:
    """What a numeric column that stays a feature may be instead. It `is_suspect` if it is first, or has no name."""
    known = values[~np.isnan(values)]
    if len(known) < 30 or (known % 1 != 0).any():
        return None
    if known.min() >= _EXCEL_2000 and known.max() <= _EXCEL_2035:
        return "dates, as a spreadsheet numbers them"
    if known.min() >= 1900 and known.max() <= 2100:  # years count up too
        return None
    is_ordered = (np.diff(known) > 0).all() or (np.diff(known) == 1).mean() > 0.9
    is_unique = is_suspect and len(set(known)) > 0.9 * len(known) > 90
    return "row numbers or identifiers" if is_ordered or is_unique else None


def doubt_of_text(name: str, distinct: int, rows: int) -> str | None:
    """What a column of so many `distinct` categories may be instead."""
    return "identifiers" if distinct > 100 and (2 * distinct > rows or _IDENTIFIER_NAME.search(name)) else None


def has_code_for_missing(values: np.ndarray) -> bool:
    """Whether many rows share one value, such as −200 or 999, that is further from the rest than those spread."""
    distinct, counts = np.unique(values[~np.isnan(values)], return_counts=True)
    if len(distinct) < 5:
        return False
    low, high = distinct[0], distinct[-1]
    is_low = low <= -9 and low % 1 == 0 and counts[0] > 2 and (distinct[1] >= 0 or distinct[1] / 2 > low / 4 + high / 4)
    is_high = re.fullmatch(r"99+", f"{high:g}") and counts[-1] > 2 and distinct[-2] / 2 < low / 4 + high / 4
    return bool(is_low or is_high)


def _is_named_as_date(name: str, known: np.ndarray) -> bool:
    """A name such as "time" may also mean a duration, whose values differ by more than those of recent dates."""
    is_plain = re.search(r"(?i)dat(e|um)|fecha|dob", name) is not None
    return _DATE_NAME.search(name) is not None and (is_plain or known.max() < 1.5 * known.min())
