"""CSV and TSV files, in the encodings and with the separators that people save them in."""

import codecs
import csv
import io
import re
from collections import Counter
from collections.abc import Iterator
from itertools import islice
from pathlib import Path

from privfed.data import limits
from privfed.data.formats.rows import ROWS_TO_SNIFF, Row, columns_of
from privfed.data.formats.stored import read_unpacked
from privfed.data.tables.text_column import TextColumn
from privfed.errors import InputError

_SEPARATORS = ",;\t|"


def read_delimited(path: Path, expected_name: str | None) -> list[TextColumn]:
    """Read the columns of a CSV or TSV file. `expected_name` is a column's name, which helps to find the header."""
    content, skipped = _as_utf8(path.name, read_unpacked(path, limits.TABLE_BYTES)), 0
    start = content[: limits.LINE_CHARACTERS].decode(errors="ignore")
    if start[:4].lower() == "sep=" and start[4:5] in tuple(_SEPARATORS):
        separator, skipped = start[4], 1
    else:
        separator = max(_SEPARATORS, key=lambda candidate: _regularity(start, candidate))
    line_ends = max(content.count(b"\n"), content.count(b"\r"))
    limits.check(path.name, line_ends, 2 * limits.ROWS, "lines")
    limits.check(path.name, content.count(separator.encode()) + line_ends, limits.TABLE_CELLS, "cells")
    return columns_of(path.name, _rows(path.name, content, separator, skipped), expected_name, separator)


def _as_utf8(name: str, content: bytes) -> bytes:
    if content.isascii() and b"\0" not in content:
        return content.rstrip(b"\x1a")
    encodings = ["utf-8-sig", "cp1252", "latin-1"]
    if content.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        encodings = ["utf-16"]
    elif content[:200].count(0) > len(content[:200]) // 3:
        encodings = ["utf-16-be" if content[0] == 0 else "utf-16-le"]
    for encoding in encodings:
        try:
            text = content.decode(encoding)
        except UnicodeDecodeError:
            continue
        if "\0" not in text:
            return text.rstrip("\x1a").encode()
        if text.count("\0") < len(text) / 1000:
            line = text.count("\n", 0, text.index("\0")) + 1
            raise InputError(f"{name}, line {line}: it holds a NUL character. Remove it, or export the file again")
    raise InputError(f"{name} is not text. Give a CSV, Excel (.xlsx), Parquet, .npz or IDX file, or a folder")


def _regularity(text: str, separator: str) -> tuple[int, int]:
    """How many early rows share one width above 1 under this separator, and that width."""
    lines = islice(io.StringIO(text, newline=""), ROWS_TO_SNIFF)
    # Line by line, so that one stray quote can't hide the separator.
    widths = Counter(re.sub(r'"[^"]*"', "", line).count(separator) + 1 for line in lines)
    return max(((count, width) for width, count in widths.items() if width > 1), default=(0, 0))


def _lines(name: str, content: bytes) -> Iterator[str]:
    file = io.TextIOWrapper(io.BytesIO(content), "utf-8", newline="")
    while line := file.readline(limits.LINE_CHARACTERS + 1):
        limits.check(name, len(line), limits.LINE_CHARACTERS, "characters in a line", "Check its line endings")
        yield line


def _rows(name: str, content: bytes, separator: str, skipped: int) -> Iterator[Row]:
    reader = csv.reader(islice(_lines(name, content), skipped, None), delimiter=separator, skipinitialspace=True)
    line = 1 + skipped
    try:
        for row in reader:
            if len(row) > limits.COLUMNS:
                limits.check_table(name, 1, len(row))
            spans_lines = reader.line_num + skipped > line
            if spans_lines and any(_swallows_rows(cell, separator, len(row)) for cell in row):
                raise csv.Error("a quote is not closed")
            yield line, row
            line = reader.line_num + 1 + skipped
    except csv.Error as error:
        raise InputError(f"{name}, line {line}: {error}. Check the quotes on that line") from error


def _swallows_rows(cell: str, separator: str, width: int) -> bool:
    return any(line.count(separator) >= max(2, width - 1) for line in cell.splitlines()[1:-1])
