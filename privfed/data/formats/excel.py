"""One sheet of an Excel workbook, with the values that its formulas last had."""

import warnings
import zipfile
from collections.abc import Iterator, Sequence
from itertools import islice, zip_longest
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from privfed.data import limits
from privfed.data.formats.grid import Grid, Reading
from privfed.data.formats.rows import columns_of
from privfed.data.formats.stored import damaged_as
from privfed.data.tables.text_column import TextColumn, as_arrow, find_name, tidy
from privfed.errors import InputError

_ROWS_TO_CHOOSE_BY, _ROWS_OF_A_SHEET = 30, 2**20
_ROWS_AT_ONCE = 4096
_MOST_EMPTY_COLUMNS = 1000


def read_excel(path: Path, reading: Reading) -> list[TextColumn]:
    """Read the columns of one sheet. The names that `reading` expects help to find the sheet and the header."""
    import openpyxl  # slow to import

    with damaged_as(path, "Excel"), warnings.catch_warnings(), path.open("rb") as file:
        warnings.simplefilter("ignore")  # about styles and extensions that it does not read
        with zipfile.ZipFile(path) as archive:
            limits.check_unpacked(path, archive, limits.TABLE_BYTES)
        book = openpyxl.load_workbook(file, read_only=True, data_only=True, keep_links=False)
        sheets = {own.title: own for own in book.worksheets}
        title = find_name(sheets, "sheet", reading.sheet) if reading.sheet else _choose(path, sheets, reading.expected)
        grid = _grid(path, sheets[title])
    return columns_of(path.name, grid, reading)


def _grid(path: Path, sheet: Any) -> Grid:
    rows, parts, lines, widths = _rows(path, sheet), [], [], []
    typed: set[int] = set()
    while part := list(islice(rows, _ROWS_AT_ONCE)):
        lines += [line for line, _ in part]
        widths += [len(cells) for _, cells in part]
        limits.check_table(path.name, len(lines), max(widths))
        columns = list(zip_longest(*(cells for _, cells in part)))
        typed |= {place for place, cells in enumerate(columns) if float in map(type, cells)}
        parts.append(pa.table({str(place): as_arrow(_as_text(cells)) for place, cells in enumerate(columns)}))
    if not parts:
        raise InputError(f"{path.name}: the sheet {sheet.title!r} is empty. Choose another with --sheet")
    table = pa.concat_tables(parts, promote_options="default")
    filled = [column.fill_null("") for column in table.columns]
    return Grid(filled, np.array(lines), np.array(widths), typed=frozenset(typed))


def _as_text(cells: Sequence[Any]) -> list[str]:
    return ["" if value is None else str(value) for value in cells]


def _rows(path: Path, sheet: Any, last: int | None = None) -> Iterator[tuple[int, Sequence[Any]]]:
    """Each row that has a value, with its line."""
    sheet.reset_dimensions()  # some writers state them wrongly
    cells = widest = 0
    for line, row in enumerate(islice(sheet.iter_rows(values_only=True), last), 1):
        if not row and line <= _ROWS_OF_A_SHEET:
            continue
        cells += len(row)
        limits.check(path.name, cells, limits.TABLE_CELLS, "cells")
        limits.check(path.name, line, _ROWS_OF_A_SHEET, "rows in a sheet")
        used = max((place + 1 for place, value in enumerate(row) if value is not None), default=0)
        if row[widest:used].count(None) > _MOST_EMPTY_COLUMNS:  # or every row would be padded to its width
            raise InputError(
                f"{path.name}, line {line}: {used} fields where the table has {widest}. Clear the far cell"
            )
        widest = max(widest, used)
        if used:
            yield line, row[:used]


def _choose(path: Path, sheets: dict[str, Any], expected: frozenset[str]) -> str:
    """The one sheet that has the label column, or else the one that has a table."""
    starts = {
        title: [_as_text(row) for _, row in _rows(path, sheet, _ROWS_TO_CHOOSE_BY) if sum(map(bool, _as_text(row))) > 1]
        for title, sheet in sheets.items()
        if sheet.sheet_state == "visible"
    }
    tables = [title for title, rows in starts.items() if rows]
    labelled = [t for t in tables if any(tidy(c).casefold() in expected for row in starts[t] for c in row)]
    if len(found := labelled or tables) > 1:
        raise InputError(f"{path.name} has tables on the sheets {', '.join(map(repr, found))}. Choose one with --sheet")
    if not found:
        raise InputError(f"{path.name} has no sheet with a table in its first {_ROWS_TO_CHOOSE_BY} rows")
    return found[0]
