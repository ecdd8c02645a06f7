"""The errors that users see without a traceback."""

from collections.abc import Iterable
from difflib import get_close_matches


class InputError(ValueError):
    """The error for a setting or a file that can't be used. Its message names the cause and the fix.

    It is a ValueError. The command line prints it without a traceback, and exits with status 2.

    Example:
        >>> import privfed
        >>> try:
        ...     privfed.Study(repeats=0)
        ... except privfed.InputError as error:
        ...     print(error)
        repeats: should be greater than or equal to 1, not 0
    """


class ModelError(InputError, RuntimeError):
    """A user's model raised, exited, gave NaN or can't be used. The message names its line or its layer."""


class DivergedError(RuntimeError):
    """Training gave weights or outputs that are not finite."""

    def __init__(self) -> None:
        super().__init__("training diverged. Lower learning_rate in the study file's [settings]")


def unknown(kind: str, name: str, known: Iterable[str]) -> InputError:
    """An error for a mistyped name, with the nearest right one."""
    choices = list(known)
    close = get_close_matches(name, choices, n=1)
    hint = f" Did you mean {close[0]!r}?" if close else ""
    listed = ", ".join(choices[:30]) + (", …" if len(choices) > 30 else "")
    return InputError(f"unknown {kind} {name!r}.{hint} Choose from: {listed}")


class UnsupportedError(InputError):
    """A method can't take the form that a cell asks for. The message says why, and the other cells go on."""
