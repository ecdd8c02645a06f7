"""Which of a table's first rows names its columns."""

from collections.abc import Sequence

import numpy as np

from privfed.data.tables.columns import MISSING, NO_NUMBER
from privfed.data.tables.numbers import is_number, parse_number
from privfed.data.tables.text_column import tidy

ROWS_TO_JUDGE_BY, _TITLE_ROWS, _COLUMNS_TO_JUDGE_BY = 200, 30, 40
Rows = Sequence[Sequence[str]]


def header_position(early: Rows, expected: frozenset[str]) -> int:
    """The first full row with an `expected` name that is no number, or else the first that is fuller than a title."""
    filled = [sum(bool(cell.strip()) for cell in row) for row in early]
    full = max(2, min(0.7 * float(np.median(filled)), max(filled)))
    names = {name for name in expected if not is_number(name)}
    titled = [{tidy(cell).casefold() for cell in row} for row in early[:_TITLE_ROWS]]
    named = [place for place, cells in enumerate(titled) if filled[place] > 1 and names & cells]
    first = next(place for place, count in enumerate(filled) if count >= full)
    if not named or (named[0] > first and looks_like_a_record(early[named[0]], early[first:], expected)):
        return first
    return next((place for place in named if filled[place] >= full), named[0])


def looks_like_a_record(row: Sequence[str], others: Rows, expected: frozenset[str]) -> bool:
    """Whether a row has numbers where the `others` have, and elsewhere mostly values that they have too."""
    others = [other for other in others if other[1:] != row[1:] or tidy(other[0]) != tidy(row[0])]
    is_label = [tidy(cell).casefold() in expected for cell in row]
    places = [place for place in range(len(row)) if place < _COLUMNS_TO_JUDGE_BY or is_label[place]]
    fits = {place: fit(row[place], [other[place] for other in others]) for place in places}
    if "text among numbers" in fits.values() or _count_up(row):
        return False
    votes = [fits[place] for place in places if is_label[place]] or [own for own in fits.values() if own]
    return 2 * (votes.count("usual") + votes.count("a number")) > len(votes)


def fit(cell: str, column: Sequence[str]) -> str | None:
    """How a cell stands to a column: a number, text among numbers, usual, a new category, or None if in doubt."""
    cell, values = tidy(cell).casefold(), [own for value in column if (own := tidy(value).casefold()) not in MISSING]
    if cell in MISSING or not values:
        return None
    if all(map(is_number, set(values))):
        if cell in NO_NUMBER:
            return None
        return "a number" if is_number(cell) else "text among numbers"
    if cell in values:
        return "usual"
    return "a new category" if 4 * len(set(values)) <= len(values) else None


def _count_up(row: Sequence[str]) -> bool:
    """As the names that pandas gives do, or years, or wavelengths."""
    numbers = np.array([number for cell in row if (number := parse_number(cell.strip(), ".")) is not None])
    if len(numbers) < 2 or not np.isfinite(numbers).all() or (steps := np.diff(numbers)).min() <= 0:
        return False
    return bool((steps == 1).all() or len(numbers) > 7 or 1900 <= numbers[0] < numbers[-1] <= 2100)
