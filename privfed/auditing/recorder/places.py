"""Where in the user's own code something happens."""

import os
import sys
import sysconfig
import traceback
from functools import cache
from types import FrameType

_HERE = os.path.dirname(os.path.abspath(__file__))
_WATCHER = os.path.join("attacks", "audit", "watcher")
_STDLIB = tuple({sysconfig.get_path("stdlib"), os.path.dirname(os.__file__)})


@cache
def is_ours(file: str) -> bool:
    """Whether a source file belongs to the recorder or the watcher."""
    return file.startswith(_HERE) or _WATCHER in file


@cache
def is_users(file: str) -> bool:
    """Whether a source file is the program's own, and not ours, Python's or an installed package's."""
    is_installed = "site-packages" in file or "dist-packages" in file
    return file.endswith(".py") and not (is_installed or is_ours(file) or file.startswith(_STDLIB))


def users_frame() -> FrameType | None:
    """The innermost frame of the stack that runs the program's own code."""
    frame: FrameType | None = sys._getframe(1)
    while frame and not is_users(frame.f_code.co_filename):
        frame = frame.f_back
    return frame


def caller(skipped: tuple[str, ...] = ()) -> FrameType:
    """The nearest frame that is not the recorder's, nor in a file whose path holds one of `skipped`."""
    frame = sys._getframe(1)
    while frame.f_back and (is_ours(file := frame.f_code.co_filename) or any(part in file for part in skipped)):
        frame = frame.f_back
    return frame


def is_called_by_user(skipped: tuple[str, ...] = ()) -> bool:
    """Whether the `caller` is the program's own code, and not a library."""
    return is_users(caller(skipped).f_code.co_filename)


def is_importing() -> bool:
    """Whether a library is being imported, and none of the user's code stands between."""
    frame: FrameType | None = sys._getframe(1)
    while frame and not is_users(frame.f_code.co_filename):
        if frame.f_code.co_filename.startswith("<frozen importlib"):
            return True
        frame = frame.f_back
    return False


def named(file: str, line: int) -> str:
    """A library's file is named with its package."""
    inside = file.replace(os.sep, "/").rpartition("-packages/")
    return f"{inside[2] if inside[1] else os.path.basename(file)}, line {line}"


def place() -> str:
    """The user's line that is running, or failing that a library's."""
    frame = users_frame() or caller()
    return named(frame.f_code.co_filename, frame.f_lineno)


def described(error: BaseException) -> str:
    """An exception, with the last line of the user's own code that it passed through."""
    frames = [frame for frame in traceback.extract_tb(error.__traceback__) if is_users(frame.filename)]
    text = f"{type(error).__name__}: {' '.join(str(error).split())[:300]}".rstrip(": .")
    return f"{text} ({named(frames[-1].filename, frames[-1].lineno or 0)})" if frames else text
