"""What commands print, and how they end."""

import json
import math
import re
from collections.abc import Iterable, Sequence
from enum import IntEnum
from typing import Annotated, Any

import typer
from rich import box
from rich.cells import cell_len
from rich.console import Console
from rich.table import Table

AsJson = Annotated[bool, typer.Option("--json", help="Print one JSON object and nothing else.")]

_WORD = re.compile(r"(?:not )?\S+")  # on a line of its own, "refuted" would mislead


class Status(IntEnum):
    """A command's exit status, other than 0."""

    REFUTED = 1
    BAD_INPUT = 2
    INCONCLUSIVE = 3
    CELLS_FAILED = 4
    INTERNAL_ERROR = 70
    INTERRUPTED = 130


def console(stderr: bool = False) -> Console:
    """Without markup, so that users' text stays text."""
    return Console(stderr=stderr, markup=False, emoji=False, highlight=False)


def say(text: str, stderr: bool = False) -> None:
    """Print text, and leave the wrapping of its lines to the terminal."""
    console(stderr).print(text, soft_wrap=True)


def print_table(headings: Sequence[str], rows: Iterable[Sequence[object]], title: str | None = None) -> None:
    """Print rows under their headings, fitted to the terminal's width."""
    table = Table(title=title, title_justify="left", title_style="bold", box=box.SIMPLE_HEAD)
    texts, out = [[str(value) for value in row] for row in rows], console()
    widths = _widths(list(zip(headings, *texts, strict=True)), out.width - 3 * len(headings) - 1)
    for heading, width in zip(headings, widths, strict=True):
        table.add_column(heading, overflow="fold", width=width)
    for row in texts:
        table.add_row(*row)
    out.print(table)


def _widths(columns: Sequence[Sequence[str]], room: int) -> Sequence[int | None]:
    """Rich narrows columns evenly, and so breaks words that there is room for."""
    least = [max(map(cell_len, _WORD.findall(" ".join(column))), default=1) for column in columns]
    if sum(least) > room:
        return [None] * len(columns)
    widths = [min(room, max(1, *map(cell_len, column))) for column in columns]
    while sum(widths) > room:
        widths[max(range(len(widths)), key=lambda index: widths[index] - least[index])] -= 1
    return widths


def print_json(answer: dict[str, Any]) -> None:
    """Print an answer as one line of strict JSON, with "inf" for an infinite value."""
    print(json.dumps({key: "inf" if value == math.inf else value for key, value in answer.items()}, allow_nan=False))
