"""What commands print, and how they end."""

import json
import math
from collections.abc import Iterable, Sequence
from enum import IntEnum
from typing import Annotated, Any

import typer
from rich import box
from rich.console import Console
from rich.table import Table

AsJson = Annotated[bool, typer.Option("--json", help="Print one JSON object and nothing else.")]


class Status(IntEnum):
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
    console(stderr).print(text, soft_wrap=True)


def print_table(headings: Sequence[str], rows: Iterable[Sequence[object]], title: str | None = None) -> None:
    table = Table(title=title, title_justify="left", title_style="bold", box=box.SIMPLE_HEAD)
    for heading in headings:
        table.add_column(heading, overflow="fold")
    for row in rows:
        table.add_row(*map(str, row))
    console().print(table)


def print_json(answer: dict[str, Any]) -> None:
    print(json.dumps({key: "inf" if value == math.inf else value for key, value in answer.items()}, allow_nan=False))
