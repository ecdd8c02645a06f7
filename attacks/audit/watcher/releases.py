"""Recording the additions of noise, and replaying them."""

import random
import sys
import threading
from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager
from dataclasses import dataclass
from functools import cache
from itertools import islice
from pathlib import Path
from types import CodeType
from typing import Any, NamedTuple

import numpy as np

from .tags import Tag

_HERE = str(Path(__file__).parent)
_RECORDER = str(Path("privfed", "auditing", "recorder"))
_LIBRARY_FILES = tuple(
    str(Path("torch", *part.split("/"))) for part in ("_tensor.py", "overrides.py", "distributions/")
)
_active = threading.local()


class Site(NamedTuple):
    """A place in the code. `columns` tell apart the operations of one line."""

    file: str
    line: int
    columns: Any

    def __str__(self) -> str:
        return f"{Path(self.file).name}, line {self.line}"


@dataclass(frozen=True)
class Release:
    """One addition of noise: `after` is `before` plus `noise`. All are flat, and `scale` may be one number."""

    site: Site
    kind: str
    scale: np.ndarray
    before: np.ndarray
    noise: np.ndarray
    after: np.ndarray


class Watcher:
    """Collects the releases of the code that runs inside it, in this thread.

    Given a `tape` of earlier releases, it overwrites each result with the recorded one. The code then follows the
    recorded path, so only its data can change a later `before`, or an output. Values with a scale of 0 are left
    alone. If the code's releases are not the tape's, `diverged` is set and nothing more is overwritten.

    Noise that is added at an `ignored` site is no release, and at a `known` one it is, even when added to zeros.
    With `states`, generators are kept in step too, however many values the data made them draw: pass an empty mapping
    to record, and the recording's `states` to replay.
    """

    def __init__(
        self,
        tape: Sequence[Release] | None = None,
        ignored: Collection[Site] = (),
        states: Mapping[Any, Any] | None = None,
        known: Collection[Site] = (),
    ) -> None:
        self.releases: list[Release] = []
        self.states = None if states is None else dict(states)
        self.diverged = False
        self._tape, self._ignored, self._known = tape, ignored, known
        self._draws: Counter[Site] = Counter()
        self._stack = ExitStack()

    def __enter__(self) -> "Watcher":
        self._stack.enter_context(watched_by(self))
        if "torch" in sys.modules:
            from .in_torch import NoiseMode

            self._stack.enter_context(NoiseMode(self))
        return self

    def __exit__(self, *_: object) -> None:
        self._stack.close()
        if self._tape is not None and len(self._tape) != len(self.releases):
            self.diverged = True

    def drew(self, values: np.ndarray, generator: Any) -> None:
        """Called with each draw, which it may overwrite, and with its generator, or "torch" for torch's own."""

    def note_backward(self) -> None:
        """Called as a backward pass begins."""

    def is_only_noise(self, signal: np.ndarray, result: np.ndarray) -> bool:
        """Zeros plus noise is still noise, as where several draws are added up, unless releases are made here."""
        if result.size < 2 or signal.any():
            return False
        site = current_site()
        return site not in self._known and self._expected(site, result.size) is None

    def release(self, signal: np.ndarray, tag: Tag, result: np.ndarray) -> np.ndarray | None:
        """Enter `result`, the sum of `signal` and the noise. In a replay, return what is to take its place."""
        site = current_site()
        if site in self._ignored:
            return None
        scale = tag.scale if tag.scale.ndim == 0 else flattened(tag.scale, result)
        before, noise, after = (flattened(values, result) for values in (signal, tag.values, result))
        recorded = self._expected(site, result.size)
        self.diverged |= self._tape is not None and recorded is None
        self.releases.append(Release(site, tag.kind, scale, before, noise, after))
        self._align_globals()
        if recorded is None:
            return None
        return np.where(recorded.scale > 0, recorded.after, after).reshape(result.shape)

    def align(self, generator: Any) -> None:
        """Put a torch generator where it stood before the same draw of the recording."""
        if self.states is not None:
            site = current_site()
            self._draws[site] += 1
            generator.set_state(self.states.setdefault((site, self._draws[site]), generator.get_state()))

    def _align_globals(self) -> None:
        if self.states is None:
            return
        torch = sys.modules.get("torch")
        now = random.getstate(), np.random.get_state(), torch.get_rng_state() if torch else None
        python_state, numpy_state, torch_state = self.states.setdefault(len(self.releases), now)
        random.setstate(python_state)
        np.random.set_state(numpy_state)
        if torch:
            torch.set_rng_state(torch_state)

    def _expected(self, site: Site, size: int) -> Release | None:
        if self._tape is None or self.diverged or len(self.releases) >= len(self._tape):
            return None
        recorded = self._tape[len(self.releases)]
        return recorded if (recorded.site, recorded.after.size) == (site, size) else None


def active() -> Watcher | None:
    return getattr(_active, "watcher", None)


def watched_by(watcher: Watcher | None) -> AbstractContextManager[None]:
    """Make it this thread's watcher for a while, with no function mode of torch's."""
    return replaced(_active, "watcher", watcher)


def unwatched() -> AbstractContextManager[None]:
    return watched_by(None)


@contextmanager
def replaced(owner: Any, name: str, value: Any) -> Iterator[None]:
    """Set an attribute for a while."""
    original = getattr(owner, name, None)
    setattr(owner, name, value)
    try:
        yield
    finally:
        setattr(owner, name, original)


def flattened(values: np.ndarray, like: np.ndarray) -> np.ndarray:
    return (values if values.shape == like.shape else np.broadcast_to(values, like.shape)).flatten()


def current_site() -> Site:
    frame = sys._getframe(2)
    while frame.f_back and _is_plumbing(frame.f_code.co_filename):
        frame = frame.f_back
    return Site(frame.f_code.co_filename, frame.f_lineno, _columns(frame.f_code, frame.f_lasti))


@cache
def _columns(code: CodeType, offset: int) -> Any:
    """From Python 3.11 on, the offset of one call changes as the interpreter warms up, and its columns do not."""
    return next(islice(code.co_positions(), offset // 2, None))[2:] if hasattr(code, "co_positions") else offset


@cache
def _is_plumbing(file: str) -> bool:
    return file.startswith(_HERE) or _RECORDER in file or any(part in file for part in _LIBRARY_FILES)
