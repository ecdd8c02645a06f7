"""Progress and time left, on standard error."""

import logging
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeElapsedColumn

from privfed.cli.output import console, say

_SECONDS_BETWEEN_LINES = 10


class _Clock:
    """Time left at the average pace so far. Jobs differ too much for a moving window."""

    def __init__(self) -> None:
        self.started = time.monotonic()

    def describe(self, share: float) -> str:
        if share == 0:
            self.started = time.monotonic()
            return "training and attacking"
        if share >= 1:
            return "writing the report"
        minutes, seconds = divmod(round((time.monotonic() - self.started) * (1 - share) / share), 60)
        return f"about {minutes}:{seconds:02} left" if share >= 0.03 else "estimating the time left"


class _Lines(logging.Handler):
    def __init__(self, terminal: Console) -> None:
        super().__init__()
        self._terminal = terminal

    def emit(self, record: logging.LogRecord) -> None:
        self._terminal.print(record.getMessage(), soft_wrap=True)


@contextmanager
def show_progress() -> Iterator[Callable[[float], None]]:
    """A bar on a terminal, and a line now and then in a log."""
    terminal, clock, last_line = console(stderr=True), _Clock(), 0.0
    columns = BarColumn(), TaskProgressColumn(), TimeElapsedColumn(), TextColumn("{task.description}")
    with Progress(*columns, console=terminal, transient=True, disable=not terminal.is_terminal) as bar:
        line = bar.add_task("reading the data and calibrating noise", total=1)

        def update(share: float) -> None:
            nonlocal last_line
            state = clock.describe(share)
            bar.update(line, completed=share, description=state)
            if not terminal.is_terminal and (share in (0, 1) or time.monotonic() - last_line >= _SECONDS_BETWEEN_LINES):
                last_line = time.monotonic()
                say(f"{share:4.0%}  {state}", stderr=True)

        with show_log(terminal):
            yield update


@contextmanager
def show_log(terminal: Console | None = None) -> Iterator[None]:
    """A context in which privfed's log is shown on `terminal`, by default standard error."""
    log, handler = logging.getLogger("privfed"), _Lines(terminal or console(stderr=True))
    log.setLevel(logging.INFO)
    log.addHandler(handler)
    try:
        yield
    finally:
        log.removeHandler(handler)
