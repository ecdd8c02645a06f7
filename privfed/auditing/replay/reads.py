"""Where a method reads raw records, other than through a mechanism's sample."""

import sys
from collections.abc import Collection
from functools import cache
from pathlib import Path
from typing import NamedTuple

import privfed.engine
import privfed.methods

_ENGINE = Path(privfed.engine.__file__).parent
_BUILT_IN = Path(privfed.methods.__file__).parent
_CALLER = 3  # frames above `note`: Stack.note_read, the way to the records, and its caller


class Read(NamedTuple):
    file: str
    line: int
    way: str

    def __str__(self) -> str:
        path = Path(self.file)
        name = path.relative_to(_BUILT_IN.parent).as_posix() if path.is_relative_to(_BUILT_IN) else path.name
        return f"{name}, line {self.line} ({self.way})"


def note(reads: set[Read], way: str) -> None:
    caller = sys._getframe(_CALLER)
    if _counts(caller.f_code.co_filename):
        reads.add(Read(caller.f_code.co_filename, caller.f_lineno, way))


def listed(reads: Collection[Read]) -> str:
    return "; ".join(map(str, sorted(reads)))


@cache
def _counts(file: str) -> bool:
    return not Path(file).is_relative_to(_ENGINE)
