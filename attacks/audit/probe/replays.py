"""Sessions under the watcher: record one, replay its neighbour with the noisy values pinned, and compare the two."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from attacks.audit.probe.shares import Shares
from attacks.audit.probe.subject import Batch, Subject
from attacks.audit.watcher import Release, Watcher
from attacks.audit.watcher.releases import Site

_SAME = 1e-4


@dataclass(frozen=True)
class Taped:
    """One call of the code. If its noise came in shares, `releases` are their sums, and `pins` what a replay gets."""

    releases: list[Release]
    output: np.ndarray
    diverged: bool
    states: dict[Any, Any] | None
    pins: list[Release] | None = None

    @property
    def sizes(self) -> Counter[Site]:
        sizes: Counter[Site] = Counter()
        for release in self.releases:
            sizes[release.site] += release.after.size
        return sizes

    @property
    def signal(self) -> np.ndarray:
        return np.concatenate([release.before for release in self.releases] or [np.zeros(0)], dtype=np.float64)

    @property
    def scales(self) -> np.ndarray:
        return np.concatenate([np.broadcast_to(r.scale, r.after.shape) for r in self.releases] or [np.zeros(0)])

    def lightened(self) -> "Taped":
        """With only what a replay needs, for a long tape."""
        releases = [replace(release, noise=release.noise[:0].copy()) for release in self.releases]
        return replace(self, releases=releases, output=self.output.astype(np.float32))


@dataclass(frozen=True)
class Difference:
    """Between a recorded call and its replay. `shift` is in scales of the noise, and 0 where there is none.

    `rescaled` is the most that a scale of the noise changed by, as a factor, or None. `bypassed` is the coordinate of
    the output that changed most, or None: with the noisy values pinned, none should.
    """

    shift: np.ndarray
    rescaled: float | None
    bypassed: int | None
    diverged: bool

    @property
    def is_clean(self) -> bool:
        return self.rescaled is None and self.bypassed is None and not self.diverged


class Recorder:
    """Runs the code under watchers with these `ignored` and `known` sites. `aligns` keeps the generators in step."""

    def __init__(self, subject: Subject) -> None:
        self._subject, self.aligns = subject, False
        self.ignored: set[Site] = set()
        self.known: set[Site] = set()
        self.shares: Shares | None = None

    def calls(
        self, batches: Iterable[Batch], seed: int, weights: np.ndarray | None, tape: Sequence[Taped] | None = None
    ) -> Iterator[Taped]:
        """One session, which is a replay if there is a `tape`."""
        with Watcher():
            session = self._subject.session(seed, weights)
        for step, batch in enumerate(batches):
            if tape is None:
                watcher = Watcher(None, self.ignored, {} if self.aligns else None, self.known)
            else:
                watcher = Watcher(tape[step].pins or tape[step].releases, self.ignored, tape[step].states, self.known)
            with watcher:
                output = session(batch)
            call = Taped(watcher.releases, output, watcher.diverged, watcher.states)
            if self.shares:
                pins = self.shares.redealt(call.releases) if tape is None else None
                call = replace(call, releases=self.shares.summed(call.releases), pins=pins)
            yield call

    def call(self, batch: Batch, seed: int, tape: Taped | None = None) -> Taped:
        return next(self.calls([batch], seed, None, None if tape is None else [tape]))

    def compare(self, recorded: Taped, replayed: Taped, weights: np.ndarray | None = None) -> Difference:
        if replayed.diverged:
            return Difference(np.zeros(0), None, None, diverged=True)
        scales, theirs = recorded.scales, replayed.scales
        moved = np.nan_to_num(recorded.signal - replayed.signal, nan=1e30, posinf=1e30, neginf=-1e30)
        shift = np.divide(moved, scales, out=np.zeros_like(moved), where=scales > 0)
        rescaled = None
        if not np.allclose(scales, theirs, rtol=_SAME, atol=0):
            factors = np.nan_to_num(np.maximum(scales, theirs) / np.minimum(scales, theirs), nan=1, posinf=np.inf)
            rescaled = float(factors.max())
        return Difference(shift, rescaled, self._bypassed(recorded.output, replayed.output, weights), diverged=False)

    def _bypassed(self, recorded: np.ndarray, replayed: np.ndarray, weights: np.ndarray | None) -> int | None:
        if np.array_equal(recorded, replayed.astype(recorded.dtype)):
            return None
        rounding = 2 * self._subject.resolution(recorded[None], weights) + _SAME * np.sqrt(np.mean(recorded**2))
        excess = np.nan_to_num(np.abs(recorded - replayed) / rounding, nan=np.inf)
        return int(np.argmax(excess)) if excess.max() > 1 else None
