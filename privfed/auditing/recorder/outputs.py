"""What the program prints, logs and saves."""

import io
import logging
import os
import sys
from collections.abc import Callable
from typing import Any, TextIO

import numpy as np

from .digests import digest, leaves
from .hooks import around
from .places import caller, place
from .session import Session
from .watching import releases

_MOST_OUTPUTS, _LONGEST = 200_000, 2000


class Outputs:
    """The watch on what a program prints, logs and saves.

    At client level, what a client does with its own data is its own affair.
    """

    def __init__(self, session: Session) -> None:
        self._session, self._is_logging = session, False
        sys.stdout, sys.stderr = _Tee(sys.stdout, self._printed), _Tee(sys.stderr, self._printed)
        around(logging.Logger, "callHandlers", self._logged)

    def enter(self, way: str, name: str, value: Any, where: str | None = None) -> None:
        session = self._session
        if (session.plan.is_client_level and session.node is not None) or not session.is_taping:
            return
        with releases.unwatched():
            for key, leaf in leaves(value):
                if session.counts["output"] >= _MOST_OUTPUTS and way == "print":
                    return
                is_text = not isinstance(leaf, np.ndarray | bytes)
                shown = {"text": str(leaf)[:_LONGEST]} if is_text else {"digest": digest(leaf), "size": np.size(leaf)}
                session.enter("output", way=way, name=name, key=key, place=where, **shown)

    def watch_torch(self, torch: Any, may_write: Callable[[str], None]) -> None:
        """Its files are compared by their content, since their bytes differ from run to run."""

        def save(original: Callable[..., Any], obj: Any, f: Any, *arguments: Any, **options: Any) -> Any:
            path = f if isinstance(f, str | os.PathLike) else getattr(f, "name", None)
            if isinstance(path, str | os.PathLike):
                may_write(os.fspath(path))
                self._session.once("saved", path=os.path.abspath(path))
                self.enter("file", os.path.abspath(path), obj, place())
            with releases.unwatched():
                return original(obj, f, *arguments, **options)

        around(torch, "save", save)

    def _printed(self, text: str) -> None:
        if text.strip() and not self._is_logging and "warnings.py" not in caller().f_code.co_filename:
            self.enter("print", where := place(), text.strip(), where)

    def _logged(self, original: Callable[..., None], logger: logging.Logger, record: logging.LogRecord) -> None:
        """Flower's server log is a record of the run that others read, and so it counts as a file does."""
        is_servers = record.name == "flwr" and self._session.plan.flower and self._session.node is None
        self.enter("log" if is_servers else "print", where := place(), record.getMessage().strip(), where)
        with releases.replaced(self, "_is_logging", True):
            original(logger, record)


class _Tee(io.TextIOWrapper):
    def __init__(self, stream: TextIO, listener: Callable[[str], None]) -> None:
        super().__init__(stream.buffer, encoding="utf-8", errors="replace", line_buffering=True)
        self._listener, self._stream = listener, stream

    def write(self, text: str) -> int:
        self._listener(text)
        return super().write(text)
