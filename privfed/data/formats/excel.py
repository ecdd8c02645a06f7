"""One sheet of an Excel workbook, with the values that its formulas last had."""

import warnings
import zipfile
from collections.abc import Iterator
from dataclasses import replace
from itertools import islice
from pathlib import Path
from typing import Any

from privfed.data import limits
from privfed.data.formats.rows import Row, columns_of
from privfed.data.formats.stored import damaged_as
from privfed.data.tables.text_column import TextColumn, find_name, tidy
from privfed.errors import InputError

_ROWS_TO_CHOOSE_BY, _ROWS_OF_A_SHEET = 30, 2**20


def read_excel(path: Path, expected_name: str | None, sheet: str | None) -> list[TextColumn]:
    """Read the columns of one sheet. `expected_name` is a column's name, which helps to find the sheet and header."""
    import openpyxl  # slow to import

    with damaged_as(path, "Excel"), warnings.catch_warnings(), path.open("rb") as file:
        warnings.simplefilter("ignore")  # about styles and extensions that it does not read
        with zipfile.ZipFile(path) as archive:
            limits.check_unpacked(path, archive, limits.TABLE_BYTES)
        book = openpyxl.load_workbook(file, read_only=True, data_only=True, keep_links=False)
        sheets = {own.title: own for own in book.worksheets}
        title = _choose(path, sheets, expected_name) if sheet is None else find_name(sheets, "sheet", sheet)
        columns = columns_of(path.name, _rows(path, sheets[title]), expected_name, None)
    return [replace(column, is_typed=True) for column in columns]


def _rows(path: Path, sheet: Any) -> Iterator[Row]:
    sheet.reset_dimensions()  # some writers state them wrongly
    cells = 0
    for line, row in enumerate(sheet.iter_rows(values_only=True), 1):
        cells += len(row)
        limits.check(path.name, cells, limits.TABLE_CELLS, "cells")
        limits.check(path.name, line, _ROWS_OF_A_SHEET, "rows in a sheet")
        yield line, ["" if value is None else str(value) for value in row]


def _choose(path: Path, sheets: dict[str, Any], expected_name: str | None) -> str:
    """The one sheet that has the label column, or else the one that has a table."""
    starts = {
        title: [row for _, row in islice(_rows(path, sheet), _ROWS_TO_CHOOSE_BY) if sum(map(bool, row)) > 1]
        for title, sheet in sheets.items()
        if sheet.sheet_state == "visible"
    }
    tables, wanted = [title for title, rows in starts.items() if rows], tidy(expected_name or "").casefold()
    labelled = [t for t in tables if wanted and any(tidy(c).casefold() == wanted for row in starts[t] for c in row)]
    if len(found := labelled or tables) > 1:
        raise InputError(f"{path.name} has tables on the sheets {', '.join(map(repr, found))}. Choose one with --sheet")
    if not found:
        raise InputError(f"{path.name} has no sheet with a table in its first {_ROWS_TO_CHOOSE_BY} rows")
    return found[0]
