"""Text files whose cells are separated by commas, semicolons, tabs, bars or spaces. Arrow parses them."""

import io
import re
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
from pyarrow import compute, csv

from privfed.data import limits
from privfed.data.formats import arff
from privfed.data.formats.grid import Grid, Reading
from privfed.data.formats.rows import columns_of
from privfed.data.formats.separator import aligned_width, find_quote, find_separator
from privfed.data.formats.text_file import read_text
from privfed.data.tables.text_column import TextColumn
from privfed.errors import InputError


def read_delimited(path: Path, reading: Reading) -> list[TextColumn]:
    """The columns of a CSV, TSV or ARFF file, or of one that is laid out with spaces."""
    content, attributes = read_text(path, reading.encoding, reading.notes), None
    if arff.is_arff(content):
        attributes, content = arff.split(path.name, content)
    start = content[: limits.LINE_CHARACTERS].decode(errors="ignore")
    quote = max('"', "'", key=lambda mark: content.count(mark.encode())) if attributes else find_quote(start)
    separator, width = find_separator(start.replace(quote, '"'), reading.expected)
    if separator == " " and (aligned := aligned_width(start)):
        content, separator, width = _with_tabs(content), "\t", aligned
    content = _evenly_spaced(content, width) if separator == " " else content
    _check_size(path.name, content, separator, width)
    content = _without_padding(content, separator)
    content = _without_spaces_before_quotes(content, separator, quote)
    dialect = {"delimiter": separator, "quote_char": quote, "escape_char": attributes is not None and "\\"}
    try:
        grid = _parsed(path.name, content, width, dialect)
    except _OpenQuote:
        if separator != "\t":
            raise
        grid = _parsed(path.name, content, width, {**dialect, "quote_char": False})  # plain TSV has no quoting
    if attributes is not None:
        return arff.columns_of(path.name, grid, attributes)
    return columns_of(path.name, grid, reading)


class _OpenQuote(InputError):
    def __init__(self, where: str) -> None:
        super().__init__(f"{where}: a quote is not closed. Check the quotes on that line")


def _evenly_spaced(content: bytes, width: int) -> bytes:
    """One space between cells, and no comments but one that names each column, as numpy.savetxt writes it."""
    content = _narrowed(content.replace(b"\t", b" "), b" ").replace(b" \n", b"\n").replace(b"\n ", b"\n").strip(b" ")
    comments = re.match(rb"(#.*\n|\n)*", content)
    assert comments is not None
    last = comments[0].rstrip().rpartition(b"\n")[2].lstrip(b"# ")
    header = last if len(last.split()) == width else b""
    top = b"\n" * (comments[0].count(b"\n") - 1) + header + b"\n" if comments[0] else b""
    return top + re.sub(rb"\n# .*", b"\n", content[comments.end() :])


def _with_tabs(content: bytes) -> bytes:
    """A tab for each wide gap between aligned columns."""
    content = _narrowed(content, b"  ").replace(b"  ", b"\t")
    return content.replace(b"\t\n", b"\n").replace(b"\n\t", b"\n").strip(b"\t")


def _narrowed(content: bytes, gap: bytes) -> bytes:
    """No run of spaces is wider than `gap`. re.sub would take 170 bytes of memory for each cell."""
    while gap + b" " in content:
        content = content.replace(gap + b" ", gap)
    return content


def _without_padding(content: bytes, separator: str) -> bytes:
    """A spreadsheet that opens a file by the wrong separator and saves it pads the lines, the header too, with that."""
    padded = re.match(rb"[^\n]*([,;])\n", content)
    if padded is None or padded[1] == separator.encode():
        return content
    return b"\n".join(line.rstrip(padded[1]) for line in content.split(b"\n"))


def _without_spaces_before_quotes(content: bytes, separator: str, quote: str) -> bytes:
    """Arrow takes a quote after any space for text. A doubled quote is within a cell, unless it is an empty one."""
    content = content.replace(f"\n\ufeff{quote}".encode(), f"\n{quote}".encode())
    pattern = re.compile(f"{re.escape(separator)} +(?={quote}(?!{quote}[^{separator}\n]))".encode())
    pieces = iter(partial(io.BytesIO(content).readlines, limits.LINE_CHARACTERS), [])  # to bound re.sub's memory
    return b"".join(pattern.sub(separator.encode(), b"".join(lines)) for lines in pieces)


def _check_size(name: str, content: bytes, separator: str, width: int) -> None:
    lines = content.count(b"\n")
    limits.check(name, lines, 2 * limits.ROWS, "lines")
    limits.check(name, content.count(separator.encode()) + lines, limits.TABLE_CELLS, "cells")
    place, most = 0, limits.LINE_CHARACTERS
    while place + most < len(content):
        end = content.rfind(b"\n", place, place + most + 1)
        limits.check(name, most + (end < 0), most, "characters in a line", "Check its line endings")
        place = end + 1
    limits.check_table(name, 1, width)
    limits.check(name, lines * width, 2 * limits.TABLE_CELLS, "cells")


def _parsed(name: str, content: bytes, width: int, dialect: dict[str, Any]) -> Grid:
    """Arrow sets aside the rows of another `width`. They are padded to one, parsed, and put back in their places."""
    separator, (table, odd) = dialect["delimiter"], _arrow(name, content, width, dialect)
    widths = np.full(len(table) + len(odd), width)
    if odd:
        places, widest = np.array([row.number - 1 for row in odd]), max(width, *(row.actual_columns for row in odd))
        limits.check_table(name, len(widths), widest)
        padded = "".join(row.text + separator * (widest - row.actual_columns) + "\n" for row in odd)
        others, unclosed = _arrow(name, padded.encode(), widest, dialect)
        if unclosed:
            raise _OpenQuote(f"{name}, line {odd[-1].number}")
        widths[places] = [row.actual_columns for row in odd]
        order = np.argsort(np.concatenate([np.flatnonzero(widths == width), places]))
        table = pa.concat_tables([table, others], promote_options="default").take(order)
    columns, breaks = [column.fill_null("") for column in table.columns], np.zeros(len(widths), np.int64)
    if len(widths) < content.count(b"\n") + (not content.endswith(b"\n")):
        breaks = sum((compute.count_substring(column, "\n").to_numpy() for column in columns), breaks)
    grid = Grid(columns, np.cumsum(1 + breaks) - breaks, widths, separator)
    for row in np.flatnonzero(breaks).tolist():
        if any(_swallows_rows(cell, separator, width) for cell in grid.row(row) if "\n" in cell):
            raise _OpenQuote(f"{name}, line {grid.lines[row]}")
    return grid


def _arrow(name: str, content: bytes, width: int, dialect: dict[str, Any]) -> tuple[pa.Table, list[Any]]:
    odd, names = [], list(map(str, range(width)))

    def set_aside(row: Any) -> str:
        odd.append(row)
        return "skip"

    try:
        table = csv.read_csv(
            pa.BufferReader(content or b"\n"),
            csv.ReadOptions(use_threads=False, block_size=4 * limits.LINE_CHARACTERS, column_names=names),
            csv.ParseOptions(
                **dialect, newlines_in_values=True, ignore_empty_lines=False, invalid_row_handler=set_aside
            ),
            csv.ConvertOptions(column_types=dict.fromkeys(names, pa.large_string())),
        )
    except pa.ArrowInvalid as error:  # no line is longer than a block, so a quoted cell is
        raise InputError(f"{name}: a quote is not closed. Check its quotes") from error
    return table, odd


def _swallows_rows(cell: str, separator: str, width: int) -> bool:
    """Whether a cell of several lines has the separators of as many rows, and is no prose."""
    lines = cell.rstrip("\n").split("\n")
    if len(lines) > 10:
        return sum(line.count(separator) == width - 1 for line in lines) > 0.8 * len(lines)
    is_prose = separator in ",;" and (f"{separator} " in cell or (width == 2 and f"{separator}\n" in cell))
    expected = (width - 1) * (len(lines) - 1)
    return not is_prose and cell.count(separator) == expected >= (1 if separator == "\t" else 3)
