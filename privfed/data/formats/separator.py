"""Which character separates the cells of a text file, and which quotes them."""

import re
from collections import Counter

from privfed.data.formats.header import ROWS_TO_JUDGE_BY
from privfed.data.tables.numbers import is_number

SEPARATORS = (",", ";", "\t", "|", " ")


def find_separator(start: str, expected: frozenset[str]) -> tuple[str, int]:
    """The separator under which the `start` of a file looks most like a table, and that table's width.

    `expected` are names, in lower case, of which the header should hold one.
    """
    lines = [line for line in start.split("\n") if line.strip()]
    lines = ([line for line in lines if not line.startswith("#")] or lines)[:ROWS_TO_JUDGE_BY]
    if declared := re.match(r"(?i)sep=([,;\t|])", start):
        return declared[1], _fit(lines, declared[1], expected)[-1]
    fits = {separator: _fit(lines, separator, expected) for separator in SEPARATORS}
    separator = max(fits, key=fits.__getitem__)
    return separator, fits[separator][-1]


def aligned_width(start: str) -> int | None:
    """The number of columns, if wide gaps divide all early lines alike, and single spaces stand within cells."""
    lines = [line.strip() for line in start.split("\n", ROWS_TO_JUDGE_BY)[:-1] if line.strip()]
    widths = {len(re.split(" {2,}", line)) for line in lines}
    is_aligned = len(widths) == 1 and widths != {1} and len({len(line.split()) for line in lines}) > 1
    return widths.pop() if is_aligned and '"' not in start and "\t" not in start else None


def find_quote(start: str) -> str:
    """Double quotes, unless there are none and every early line has a cell in single ones."""
    lines = [line for line in start.split("\n", ROWS_TO_JUDGE_BY)[1:-1] if line.strip()]
    is_single = lines and all(re.search(r"(^|[,;\t])'[^']*'([,;\t]|$)", line) for line in lines)
    return "'" if is_single and '"' not in start else '"'


def _fit(lines: list[str], separator: str, expected: frozenset[str]) -> tuple[bool, int, float, bool, int]:
    """In order of weight: an expected name is a cell, the rows of one width, their share of numbers, that width."""

    def cells(line: str) -> list[str]:
        # Line by line, so that one stray quote can't hide the separator.
        bare = re.sub(r'"([^"]*)"', lambda quoted: quoted[1] if quoted[1].casefold() in expected else "_", line)
        return bare.split(None if separator == " " else separator)

    rows = [row for row in map(cells, lines) if len(row) > 1]
    count, width = max(((count, width) for width, count in Counter(map(len, rows)).items()), default=(0, 1))
    titles = (cell.strip().casefold() for row in rows[:30] if abs(len(row) - width) <= 1 for cell in row)
    last = next((row[:50] for row in reversed(rows) if len(row) == width), [""])
    share = sum(is_number(cell.strip()) for cell in last) / len(last)
    return 2 * count > len(lines) and not expected.isdisjoint(titles), count, share, separator != " ", width
