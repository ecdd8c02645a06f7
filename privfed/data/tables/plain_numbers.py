"""The fast way to read a column, for the usual one that holds only digits, a decimal mark and missing values."""

import re
from collections.abc import Collection

import numpy as np
import pyarrow as pa
from pyarrow import compute

from privfed.data.tables.numbers import MARKS, Decimal

_EXPONENT = r"([eE][+-]?\d{1,2})?"


def holds(cells: pa.ChunkedArray, text: str) -> bool:
    """Whether any cell contains the text."""
    return bool(compute.any(compute.match_substring(cells, text)).as_py())


def plain_numbers(cells: pa.ChunkedArray, missing: Collection[str]) -> dict[Decimal, np.ndarray]:
    """The values under each mark that reads them all. It is empty where `parse_number` must decide."""
    cells = compute.ascii_trim_whitespace(cells)
    is_missing = compute.is_in(compute.ascii_lower(cells), pa.array(sorted(missing), cells.type))
    cells = compute.if_else(is_missing, pa.scalar(None, cells.type), cells)
    for mark in MARKS:
        point = re.escape(mark)
        if _all_match(cells, rf"-?(\d{{1,40}}({point}\d+)?|{point}\d+){_EXPONENT}"):
            values = compute.replace_substring(cells, mark, ".").cast(pa.float64()).to_numpy()
            if not holds(cells, mark):
                return dict.fromkeys(MARKS, values)
            could_be_thousands = _all_match(cells, rf"-?(\d+|[1-9]\d{{0,2}}{point}\d{{3}}){_EXPONENT}")
            return {} if could_be_thousands else {mark: values}
    return {}


def _all_match(cells: pa.ChunkedArray, pattern: str) -> bool:
    parts = (cells.slice(0, 100), cells)  # most columns that fail do so at once
    return all(compute.all(compute.match_substring_regex(part, f"^{pattern}$"), min_count=0).as_py() for part in parts)
