"""From the cells of a text file or a sheet to named columns, past any title, blank row or repeated header."""

from collections import Counter
from collections.abc import Sequence
from itertools import accumulate
from typing import Any

import numpy as np
from pyarrow import compute

from privfed.data import limits
from privfed.data.formats.grid import Grid, Reading
from privfed.data.formats.header import ROWS_TO_JUDGE_BY, fit, header_position, looks_like_a_record
from privfed.data.tables.text_column import TextColumn, tidy
from privfed.errors import InputError

_MORE_HEADER_ROWS = 2


def columns_of(name: str, grid: Grid, reading: Reading) -> list[TextColumn]:
    """The named columns of a grid. Without a header, they are named 1, 2, and so on."""
    grid = grid.without_blanks()
    is_lone = grid.is_blank(1)
    if is_lone[:ROWS_TO_JUDGE_BY].all() or max(sum(map(bool, map(tidy, row))) for row in _early(grid)) < 2:
        raise InputError(f"{name} needs at least two columns. In a text file, separate them by commas or tabs")
    grid = _without_footnotes(name, grid, is_lone, reading.notes)
    places = np.arange(len(grid.lines))
    if reading.header is False:
        start = int(np.argmin(is_lone))
        count = Counter(grid.widths[start : start + ROWS_TO_JUDGE_BY].tolist()).most_common(1)[0][0]
        body = grid.select(places >= start)
        titles = [str(place + 1) for place in range(_last_used(body, count if grid.separator else len(grid.columns)))]
    else:
        early = _early(grid)
        start = header_position(early, reading.expected)
        if reading.header is None and looks_like_a_record(early[start], early[start + 1 :], reading.expected):
            raise InputError(
                f"{name} seems to have no header: line {grid.lines[start]} looks like a record. Give --no-header, "
                f"which names the columns 1 to {grid.widths[start]}, or --header if that line does name them"
            )
        body = grid.select((places > start) & ~grid.matches(early[start]))
        if not len(body.lines):
            raise InputError(f"{name} has a header and no rows")
        titles = list(map(tidy, early[start][: grid.widths[start] if grid.separator else None]))
        if start and sum(map(bool, above := list(map(tidy, early[start - 1])))) > 1:
            titles = [title or upper for title, upper in zip(titles, above, strict=False)]  # merged over both rows
        titles = _with_row_names(titles, body)
        body, titles = _past_more_headers(name, body, titles, reading.notes)
    if start:
        reading.notes.append(f"{name}: {start} line(s) above line {grid.lines[start]} were skipped as a title.")
    kept = [
        TextColumn(title or f"column {place + 1}", cells, body.lines, place in grid.typed)
        for place, (title, cells) in enumerate(zip(titles, fitted(name, body, titles), strict=True))
        if title or not body.matches([""], place).all()
    ]
    # Some commands need a header, and lack the flag.
    fix = "add one" if reading.header else "give --no-header"
    check_names(f"{name}, line {grid.lines[start]}", kept, f". If there is no header, {fix}")
    return kept


def check_names(where: str, columns: list[TextColumn], hint: str = "") -> None:
    """Refuse two columns of one name."""
    for title, count in Counter(column.name.casefold() for column in columns).items():
        if count > 1:
            raise InputError(
                f"{where}: {count} columns are named {title!r}. The header must give each its own name{hint}"
            )


def fitted(name: str, body: Grid, titles: Sequence[str]) -> list[Any]:
    """The cells under each title. A row may have empty cells beyond them, and may lack those that have no title."""
    limits.check_table(name, len(body.lines), len(titles))
    named = max((place + 1 for place, title in enumerate(titles) if title), default=len(titles))
    is_wrong = ~body.is_blank(len(titles)) | (body.widths < (named if body.separator else 0))
    if is_wrong.any():
        row = int(is_wrong.argmax())
        if body.separator and any("\n" in cell for cell in body.row(row)):
            raise InputError(f"{name}, line {body.lines[row]}: a quote is not closed. Check the quotes on that line")
        quotes = f", and put quotes around values that contain {body.separator!r}" if body.separator else ""
        raise InputError(
            f"{name}, line {body.lines[row]}: {body.widths[row]} fields where the table has {named}. "
            f"Complete or remove the line{quotes}"
        )
    return body.columns[: len(titles)]


def _early(grid: Grid) -> list[list[str]]:
    return grid.rows(ROWS_TO_JUDGE_BY if len(grid.columns) < 1000 else 40)


def _last_used(body: Grid, width: int) -> int:
    while width > 1 and body.matches([""], width - 1).all():
        width -= 1
    return width


def _without_footnotes(name: str, grid: Grid, is_lone: np.ndarray, notes: list[str]) -> Grid:
    """Words that stand alone below a table, such as its source."""
    end = len(is_lone)
    while is_lone[end - 1] and len(is_lone) - end < 30 and " " in tidy(grid.columns[0][end - 1].as_py()):
        end -= 1
    if end < len(is_lone):
        notes.append(f"{name}: {len(is_lone) - end} line(s) from line {grid.lines[end]} on were skipped as footnotes.")
    return grid.select(np.arange(len(is_lone)) < end)


def _with_row_names(titles: list[str], body: Grid) -> list[str]:
    """R writes no title above its row names."""
    is_one_short = body.separator and (body.widths == len(titles) + 1).all() and not body.is_blank(len(titles)).all()
    has_names = is_one_short and compute.count_distinct(body.columns[0]).as_py() == len(body.lines)
    return ["", *titles] if has_names else titles


def _past_more_headers(name: str, body: Grid, titles: list[str], notes: list[str]) -> tuple[Grid, list[str]]:
    """Units or questions may stand below the names. They have words above numbers, and little that a record has."""
    early = [row[: len(titles)][:100] for row in _early(body)]
    columns, count = list(zip(*early[_MORE_HEADER_ROWS:], strict=True)), 0
    for row in early[:_MORE_HEADER_ROWS] if len(early) > 10 else ():
        fits = list(map(fit, row, columns))
        strange = 3 * fits.count("text among numbers") + fits.count("a new category")
        if "a number" in fits or strange < 3 or strange <= 3 * fits.count("usual"):
            break
        count += 1
    if not count:
        return body, titles
    notes.append(f"{name}: {count} row(s) from line {body.lines[0]} on were skipped as a second header.")
    lower = list(map(tidy, body.row(0)[: len(titles)]))
    return body.select(np.arange(len(body.lines)) >= count), _joined(titles, lower)


def _joined(upper: list[str], lower: list[str]) -> list[str]:
    """Under a title that spans several columns, the lower row names them, with that title if either row repeats."""
    spans = list(accumulate(upper, lambda last, title: title or last, initial=""))[1:]
    sizes = Counter(span for span, title, below in zip(spans, upper, lower, strict=True) if title or below)
    names = [
        title if sizes[title] == 1 and title else below or title for title, below in zip(upper, lower, strict=True)
    ]
    if not _repeats(upper) and not _repeats(names):
        return names
    return [name if name in ("", span) else f"{span} {name}".strip() for span, name in zip(spans, names, strict=True)]


def _repeats(titles: list[str]) -> bool:
    named = [title.casefold() for title in titles if title]
    return len(set(named)) < len(named)
