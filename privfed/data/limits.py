"""How much a user's data may hold. Readers check before they unpack or allocate, where the format allows it."""

import zipfile
from pathlib import Path

from privfed.errors import InputError

TABLE_BYTES = 10**9
ARRAY_BYTES = 4 * 10**9
ROWS = 10**7
COLUMNS = 20_000
TABLE_CELLS = 10**8
LINE_CHARACTERS = 2**22
IMAGE_PIXELS = 5 * 10**7
VALUES = 10**9
CLASSES = 1000
CLIENTS = 100_000


def check(name: str, count: int, limit: int, unit: str, fix: str = "Give a sample of it") -> None:
    """Raise InputError if `name` holds a `count` of `unit` that is over the `limit`. The message ends with `fix`."""
    if count > limit:
        raise InputError(f"{name} is too large: it has more than the limit of {limit:,} {unit}. {fix}")


def check_table(name: str, rows: int, columns: int) -> None:
    """Raise InputError if a table has too many columns, rows or cells."""
    check(name, columns, COLUMNS, "columns", "Leave some out, or save images as .npz")
    check(name, rows, ROWS, "rows")
    check(name, rows * columns, TABLE_CELLS, "cells")


def check_values(name: str, records: int, each: int, fix: str = "Give a sample of it") -> None:
    """Raise InputError if there are too many `records`, or too many values with `each` in a record."""
    check(name, records, ROWS, "records")
    check(name, records * each, VALUES, "input values in all", fix)


def check_unpacked(path: Path, archive: zipfile.ZipFile, limit: int) -> None:
    """zipfile never gives more than the size that an entry declares."""
    check(path.name, sum(entry.file_size for entry in archive.infolist()), limit, "bytes when unpacked")
