"""Whether the audited code means to handle values that are not finite."""

import sys
from collections.abc import Callable
from types import CodeType, FrameType

from attacks.audit.verdict import is_users_file

_GUARDS = {"isnan", "isinf", "isfinite", "nan_to_num", "nan_to_num_"}


def guards_against_nan(run: Callable[[], object]) -> bool:
    """Whether one of the user's functions that `run` calls names a test for NaN, or torch's GradScaler steps.

    A sign or a cast turns NaN into a number by accident. That is no worse than code that lets it through.
    """
    called: set[CodeType] = set()

    def note(frame: FrameType, *_: object) -> None:
        called.add(frame.f_code)

    previous = sys.getprofile()
    sys.setprofile(note)
    try:
        run()
    finally:
        sys.setprofile(previous)
    return any(
        code.co_qualname == "GradScaler.step" or (_GUARDS & set(code.co_names) and is_users_file(code.co_filename))
        for code in called
    )
