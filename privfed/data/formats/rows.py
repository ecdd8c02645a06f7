"""From the rows of a text file or a sheet to named columns, past any title, blank row or repeated header."""

from collections import Counter
from collections.abc import Iterator
from itertools import chain, islice

import numpy as np
import pyarrow as pa

from privfed.data import limits
from privfed.data.tables.text_column import TextColumn, as_arrow, tidy
from privfed.errors import InputError

ROWS_TO_SNIFF = 200
_CELLS_AT_ONCE = 2**20
Row = tuple[int, list[str]]


def columns_of(name: str, rows: Iterator[Row], expected_name: str | None, separator: str | None) -> list[TextColumn]:
    """`expected_name` is a column that the header should hold. Without a `separator`, rows may end early."""
    rows = (row for row in rows if _holds_data(row[1]))
    early = list(islice(rows, ROWS_TO_SNIFF))
    start = _header_position(name, [cells for _, cells in early], expected_name)
    header_line, header = early[start]
    limits.check_table(name, 1, len(header))
    body = _fitted(name, header, chain(early[start + 1 :], rows), separator)
    chunks: list[list[pa.Array]] = [[] for _ in header]
    lines: list[int] = []
    while part := list(islice(body, max(256, _CELLS_AT_ONCE // len(header)))):
        lines += (line for line, _ in part)
        limits.check_table(name, len(lines), len(header))
        for own, cells in zip(chunks, zip(*(cells for _, cells in part), strict=True), strict=True):
            own.append(as_arrow(cells))
    if not lines:
        raise InputError(f"{name} has a header and no rows")
    places, titles = np.array(lines), list(map(tidy, header))
    columns = [TextColumn(titles[i] or f"column {i + 1}", pa.chunked_array(c), places) for i, c in enumerate(chunks)]
    kept = [column for column, title in zip(columns, titles, strict=True) if title or any(column.values)]
    check_names(f"{name}, line {header_line}", kept)
    return kept


def check_names(where: str, columns: list[TextColumn]) -> None:
    """Raise InputError if two columns have the same name, in any case."""
    for title, count in Counter(column.name.casefold() for column in columns).items():
        if count > 1:
            raise InputError(f"{where}: {count} columns are named {title!r}. The header must give each its own name")


def _holds_data(cells: list[str]) -> bool:
    return any(map(str.strip, cells)) and not (len(cells) == 1 and cells[0].startswith("#"))


def _fitted(name: str, header: list[str], rows: Iterator[Row], separator: str | None) -> Iterator[Row]:
    width = len(header)
    named = max((index + 1 for index, title in enumerate(header) if tidy(title)), default=width)
    for line, cells in rows:
        if len(cells) != width:
            if (separator and len(cells) < named) or any(map(str.strip, cells[width:])):
                quotes = f", and put quotes around values that contain {separator!r}" if separator else ""
                raise InputError(
                    f"{name}, line {line}: {len(cells)} fields where the header has {named}. Complete or remove the "
                    f"line{quotes}"
                )
            cells = cells[:width] + [""] * (width - len(cells))
        if cells != header:
            yield line, cells


def _header_position(name: str, early: list[list[str]], expected_name: str | None) -> int:
    filled = [sum(bool(cell.strip()) for cell in row) for row in early]
    if max(filled, default=0) < 2:
        raise InputError(f"{name} needs at least two columns. In a text file, separate them by commas or tabs")
    if expected_name is not None:
        for index, row in enumerate(early[:30]):
            if filled[index] > 1 and tidy(expected_name).casefold() in (tidy(cell).casefold() for cell in row):
                return index
    typical = float(np.median(filled))
    return next(index for index, count in enumerate(filled) if count >= max(2, min(0.7 * typical, max(filled))))
