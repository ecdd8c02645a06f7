"""Rows that sum up other rows, as spreadsheets have them."""

import numpy as np
from pyarrow import compute

from privfed.data.tables.columns import MISSING
from privfed.data.tables.numbers import is_number, parse_number
from privfed.data.tables.plain_numbers import plain_numbers
from privfed.data.tables.text_column import TextColumn, tidy

_WORDS = (
    r"(grand |sub-?)?total(s|e|en)?|sum|summe|somme|gesamt|ergebnis|totaal|mean|average|overall|итого|всего|合計|合计"
)
_LAST_ROWS, _ROWS_TO_JUDGE_BY, _MOST_COLUMNS = 4, 200, 200


def total_rows(columns: list[TextColumn]) -> np.ndarray:
    """Which rows are totals: the last few if a word says so, and any that is seen to add up. "Total" may be a class."""
    rows, columns = len(columns[0].cells), [*columns[:_MOST_COLUMNS], *columns[_MOST_COLUMNS:][-1:]]
    is_total, is_suspect = np.zeros(rows, dtype=bool), np.zeros(rows, dtype=bool)
    for column in columns:
        if column.stored_as in (None, "str"):
            says = compute.match_substring_regex(column.cells, rf"(?i)(^|\s)({_WORDS})[\s:]*$").to_numpy()
            is_suspect |= says
            if says.any() and says.argmax() >= rows - _LAST_ROWS > _LAST_ROWS:
                is_total |= says & compute.match_substring_regex(column.cells, rf"(?i)^\s*({_WORDS})[\s:]*$").to_numpy()
    is_suspect[-1] |= any(map(_ends_with_its_largest, columns))
    if not is_suspect.any() or 3 * is_suspect.sum() > rows:
        return is_total
    votes = [vote for column in columns if (vote := _adds_up(column, is_suspect)) is not None]
    is_total[is_suspect] |= sum(votes, np.zeros(is_suspect.sum())) > 0
    return is_total


def _ends_with_its_largest(column: TextColumn) -> bool:
    if (last := _value(column.cells[-1].as_py())) is None:
        return False
    others = column.cells[: min(_ROWS_TO_JUDGE_BY, len(column.cells) - 1)].to_pylist()
    return all(abs(_value(cell) or 0) < abs(last) for cell in others)


def _value(cell: str) -> float | None:
    return (parse_number(text, ".") or parse_number(text, ",")) if is_number(text := tidy(cell)) else None


def _adds_up(column: TextColumn, is_suspect: np.ndarray) -> np.ndarray | None:
    """For each suspect: 1 if it is the sum of the rows since the last one or of all, −1 if it is not, 0 if empty."""
    readings = plain_numbers(column.cells.filter(~is_suspect), MISSING)
    if not readings:
        return None
    mark, values = next(iter(readings)), np.zeros(len(is_suspect))
    values[~is_suspect] = np.nan_to_num(readings[mark])
    stated = np.array([parse_number(tidy(cell), mark) for cell in column.cells.filter(is_suspect).to_pylist()], float)
    sums, terms = np.cumsum(values)[is_suspect], np.cumsum(values != 0)[is_suspect]
    is_sum = np.isclose(stated, sums, 1e-3) & (terms >= 5)
    is_sum |= np.isclose(stated, np.diff(sums, prepend=0), 1e-4) & (np.diff(terms, prepend=0) >= 3)
    return np.where(np.isnan(stated), 0, np.where(is_sum, 1, -1))
