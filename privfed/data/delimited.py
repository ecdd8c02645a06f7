"""From the bytes of a CSV or TSV file to named columns of text."""

import codecs
import csv
import io
import re
import unicodedata
from collections import Counter
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

import numpy as np
import pandas as pd

from privfed.data.source import read_bytes
from privfed.errors import InputError

_SEPARATORS = ",;\t|"
_ROWS_TO_SNIFF = 200
_OTHER_FORMATS = {b"PK\x03\x04": "a zip or Excel", b"PAR1": "a Parquet", b"\x1f\x8b": "a gzip", b"\xd0\xcf": "an Excel"}


@dataclass(frozen=True)
class TextColumn:
    """Cells as indices into their distinct, tidied values, with the line that each row starts on."""

    name: str
    codes: np.ndarray
    values: list[str]
    lines: np.ndarray

    @classmethod
    def of(cls, name: str, cells: np.ndarray, lines: np.ndarray) -> "TextColumn":
        codes, values = pd.factorize(cells)
        return cls(name, codes, [tidy(value) for value in values], lines)

    def select(self, rows: np.ndarray) -> "TextColumn":
        codes, kept = pd.factorize(self.codes[rows])
        return TextColumn(self.name, codes, [self.values[index] for index in kept], self.lines[rows])

    def locate(self, value: str) -> str:
        line = self.lines[np.argmax(self.codes == self.values.index(value))]
        return f"column {self.name!r}, line {line}: {value[:60]!r}"


def tidy(text: str) -> str:
    """Without stray, doubled or invisible spaces, and with accents in one form."""
    return " ".join(unicodedata.normalize("NFC", text).replace("\ufeff", "").replace("\u200b", "").split())


def read_columns(path: Path, expected_name: str | None) -> list[TextColumn]:
    """`expected_name` is a column that the header should hold, which helps to tell it from a title."""
    text = _decode(path)
    skipped = 0
    if text[:4].lower() == "sep=" and text[4:5] in tuple(_SEPARATORS):
        separator, text, skipped = text[4], text.partition("\n")[2], 1
    else:
        separator = max(_SEPARATORS, key=lambda candidate: _regularity(text, candidate))
    rows, lines = _split(path, text, separator, skipped)
    start = _header_position(path, rows, expected_name)
    header = [tidy(cell) for cell in rows[start]]
    body = [(row, line) for row, line in zip(rows[start + 1 :], lines[start + 1 :], strict=True) if row != rows[start]]
    if not body:
        raise InputError(f"{path.name} has a header and no rows")
    named = max(index for index, name in enumerate(header) if name) + 1
    cells = np.full((len(body), len(header)), "", dtype=object)
    for index, (row, line) in enumerate(body):
        if len(row) != len(header) and (len(row) < named or any(cell.strip() for cell in row[len(header) :])):
            raise InputError(
                f"{path.name}, line {line}: {len(row)} fields where the header has {named}. Complete or remove the "
                f"line, and put quotes around values that contain {separator!r}"
            )
        cells[index, : len(row)] = row[: len(header)]
    row_lines = np.array([line for _, line in body])
    columns = [TextColumn.of(name or f"column {i + 1}", cells[:, i], row_lines) for i, name in enumerate(header)]
    columns = [column for column, name in zip(columns, header, strict=True) if name or any(column.values)]
    for name, count in Counter(column.name.casefold() for column in columns).items():
        if count > 1:
            raise InputError(
                f"{path.name}, line {lines[start]}: {count} columns are named {name!r}. The first row must give each "
                "column its own name"
            )
    return columns


def _decode(path: Path) -> str:
    content = read_bytes(path)
    for magic, kind in _OTHER_FORMATS.items():
        if content.startswith(magic):
            raise InputError(f"{path.name} is {kind} file. Save the table as plain CSV")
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
            return text.rstrip("\x1a")
        if text.count("\0") < len(text) / 1000:
            line = text.count("\n", 0, text.index("\0")) + 1
            raise InputError(f"{path.name}, line {line}: it holds a NUL character. Remove it, or export the file again")
    raise InputError(f"{path.name} is not text. Give a CSV file, or a NumPy archive named .npz")


def _regularity(text: str, separator: str) -> tuple[int, int]:
    """How many early rows share one width above 1 under this separator, and that width."""
    lines = islice(io.StringIO(text[: 2**22], newline=""), _ROWS_TO_SNIFF)
    # Line by line, so that one stray quote can't hide the separator.
    widths = Counter(re.sub(r'"[^"]*"', "", line).count(separator) + 1 for line in lines)
    return max(((count, width) for width, count in widths.items() if width > 1), default=(0, 0))


def _split(path: Path, text: str, separator: str, skipped: int) -> tuple[list[list[str]], list[int]]:
    reader = csv.reader(io.StringIO(text, newline=""), delimiter=separator, skipinitialspace=True)
    rows, lines, line = [], [], 1 + skipped
    try:
        for row in reader:
            spans_lines = reader.line_num + skipped > line
            if spans_lines and any(_swallows_rows(cell, separator, len(row)) for cell in row):
                raise csv.Error("a quote is not closed")
            filled = [cell for cell in row[:2] if cell.strip()] or [cell for cell in row if cell.strip()]
            is_comment = len(row) == 1 and row[0].startswith("#")
            if filled and not is_comment:
                rows.append(row)
                lines.append(line)
            line = reader.line_num + 1 + skipped
    except csv.Error as error:
        raise InputError(f"{path.name}, line {line}: {error}. Check the quotes on that line") from error
    return rows, lines


def _swallows_rows(cell: str, separator: str, width: int) -> bool:
    return any(line.count(separator) >= max(2, width - 1) for line in cell.splitlines()[1:-1])


def _header_position(path: Path, rows: list[list[str]], expected_name: str | None) -> int:
    early = rows[:_ROWS_TO_SNIFF]
    filled = [sum(bool(cell.strip()) for cell in row) for row in early]
    if max(filled, default=0) < 2:
        raise InputError(f"{path.name} needs at least two columns, separated by commas, semicolons or tabs")
    if expected_name is not None:
        for index, row in enumerate(early[:30]):
            if filled[index] > 1 and tidy(expected_name).casefold() in (tidy(cell).casefold() for cell in row):
                return index
    typical = float(np.median(filled))
    return next(index for index, count in enumerate(filled) if count >= max(2, min(0.7 * typical, max(filled))))
