"""The watcher of a whole program. It spools each release, and in a replay measures and pins it."""

from collections import Counter
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from .places import is_called_by_user, is_importing, named, place
from .randomness import Randomness
from .session import Session
from .tape import Event, Tape
from .watching import releases, tags

_HEAD, _SAME = 256, 1e-4


class ProgramWatcher(releases.Watcher):
    """The watcher that writes each release of a program to the tape, and in a replay pins it to its recorded value."""

    def __init__(self, session: Session, randomness: Randomness) -> None:
        super().__init__()
        self._session, self._randomness = session, randomness
        self._sites: dict[releases.Site, int] = {}
        self._against = Tape(Path(session.plan.against)) if session.plan.against else None
        self._generator: Any = None
        self._drawn: Counter[int] = Counter()
        self._draw_places: dict[int, str] = {}
        self.sizes: set[int] | None = None
        """If set, only additions to arrays of these sizes are releases."""
        self.after_release: Callable[[], None] = lambda: None

    def drew(self, values: np.ndarray, generator: Any) -> None:
        self._generator = generator
        self.note_draw(values)

    def note_draw(self, values: np.ndarray) -> None:
        """Of any distribution. One that ends in no release may be noise that the watcher lost sight of."""
        session = self._session
        if values.ndim and len(values) == session.live_size:
            self._pin_rows(values)
            if values.ndim > 1:
                return
        has_begun = session.counts["used"] or session.counts["call"] or session.counts["step"] or session.live_size
        if has_begun and is_called_by_user(("torch/_tensor", "torch/distributions", "random.py")):
            self._drawn[values.size] += 1
            self._draw_places.setdefault(values.size, place())

    def note_backward(self) -> None:
        self._session.backward()

    def align(self, generator: Any) -> None:
        self._randomness.meet(generator)

    def is_only_noise(self, signal: np.ndarray, result: np.ndarray) -> bool:
        return result.size > 1 and not signal.any() and releases.current_site() not in self._sites

    def release(self, signal: np.ndarray, tag: tags.Tag, result: np.ndarray) -> np.ndarray | None:
        session, site = self._session, releases.current_site()
        if site not in self._sites:
            if not self._can_be_release(result):
                return None
            self._sites[site] = session.enter("site", place=place(), line=named(site.file, site.line), kind=tag.kind)
        number = self._sites[site]
        step, is_new = session.step_for((number, result.size))
        least = float(tag.scale.min(initial=np.inf, where=tag.scale > 0))
        step.scales[number] = min(step.scales.get(number, np.inf), least if least < np.inf else 0.0)
        self._drawn[result.size] -= 1
        self._randomness.note_use(self._generator, number)
        if not session.is_taping:
            return None
        if is_new:
            self._randomness.keep_in_step()
        self.after_release()
        before = releases.flattened(signal, result)
        scale = releases.flattened(tag.scale, result) if tag.scale.ndim else tag.scale
        if session.recorded:
            return self._replayed(session.recorded, number, before, scale, result)
        head = releases.flattened(tag.values, result)[:_HEAD] / (scale[:_HEAD] if scale.ndim else scale)
        arrays = {"before": before, "after": result.ravel(), "scale": scale, "head": head[np.isfinite(head)]}
        session.enter("release", site=number, step=session.counts["step"], **arrays)
        return None

    def note_lost_draws(self) -> None:
        for size, where in self._draw_places.items():
            if self._drawn[size] > 0:
                self._session.enter("lost draw", size=size, place=where)

    def _can_be_release(self, result: np.ndarray) -> bool:
        """Noise on a batch, or on all of the data, is augmentation."""
        if result.ndim > 1 and len(result) in (self._session.live_size, self._session.plan.rows):
            return False
        return result.size > 0 and not is_importing() and (self.sizes is None or result.size in self.sizes)

    def _pin_rows(self, values: np.ndarray) -> None:
        """A draw for each record gives the others what they had without the canary."""
        session = self._session
        if not session.is_taping:
            return
        key = f"{place()} {values.shape[1:]} {session.steps} {session.counts['fetch']}"
        if session.recorded is None:
            session.enter("jitter", key=key, values=values)
        elif (recorded := session.counterpart("jitter")) and recorded["key"] == key:
            known = session.recorded.array(recorded["values"])[: len(values)]
            values[: len(known)] = known
            session.enter("jitter")

    def _replayed(self, tape: Tape, site: int, before: np.ndarray, scale: np.ndarray, result: np.ndarray) -> np.ndarray:
        session = self._session
        recorded = session.counterpart("release")
        if recorded is None or (recorded["site"], recorded["after"]["shape"]) != (site, [result.size]):
            session.enter("diverged", place=place(), is_beyond=recorded is None)
            session.finish("diverged")
        theirs = tape.array(recorded["scale"])
        with np.errstate(all="ignore"):
            shift = np.where(theirs > 0, (before.astype(np.float64) - self._signal(tape, recorded)) / theirs, 0)
            factors = np.nan_to_num(np.maximum(scale / theirs, theirs / scale), nan=1, posinf=1e30)
            lengths = {"squares": float(shift @ shift), "total": float(np.abs(shift).sum())}
        rescaled = float(factors.max()) if factors.max() > 1 + _SAME else None
        session.enter("release", **lengths, rescaled=rescaled, before=before if session.plan.keeps_signals else None)
        return np.where(theirs > 0, tape.array(recorded["after"]), result.ravel()).reshape(result.shape)

    def _signal(self, tape: Tape, recorded: Event) -> np.ndarray:
        if self._against is None:
            return tape.array(recorded["before"])
        other = self._against.at("release", self._session.counts["release"])
        return self._against.array(other["before"]) if other else self._session.finish("stopped")
