"""Choosing events that are much likelier on one side than on the other. Other runs must then test them."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
from numpy.typing import ArrayLike

from accounting.testing.features import Feature, classifier, distances, last_bits, parts, repeated_values, summaries
from accounting.testing.outputs import Form, show, show_number
from accounting.testing.runs import Runs

_CAUTIOUS = 2.5
_BOLD = 1.0
_LEAST_IN_SET = 12
_MOST_PATTERNS = 16
_MOST_LISTED = 4
_SHARES = np.r_[0, np.geomspace(2e-4, 0.1, 10), np.linspace(0.15, 0.5, 6)]


@dataclass(frozen=True)
class Event:
    text: str
    happens: Callable[[Runs], np.ndarray]
    likelier: int
    """The side, 0 or 1, on which it happened more."""
    promise: float
    """The ε that it seemed to show on the runs that chose it."""
    artefact: bool = False


def rough_epsilon(more: ArrayLike, fewer: ArrayLike, runs: int, delta: float, errors: float) -> np.ndarray:
    """The ε that two counts show, with each moved towards the other by so many standard errors (Wilson's limits)."""

    def limit(count: ArrayLike, sign: int) -> np.ndarray:
        count = np.asarray(count, dtype=np.float64)
        margin = errors * np.sqrt(count * (runs - count) / runs + errors**2 / 4)
        return (count + errors**2 / 2 + sign * margin) / (runs + errors**2)

    return np.log(np.maximum(limit(more, -1) - delta, 1e-12) / limit(fewer, 1))


class Chooser:
    """Proposes the best event of each kind, from equally many runs of each side."""

    def __init__(self, first: Runs, second: Runs, forms: Sequence[Form], delta: float) -> None:
        self.sides = first, second
        self.forms = forms
        self.delta = delta

    def events(self, floating_point: bool) -> list[Event]:
        """Those that are easiest to read come first."""
        own, together = parts(*self.sides), summaries(*self.sides)
        read = [(feature, [feature.read(runs) for runs in self.sides]) for feature in own + together]
        varying = [(feature, values) for feature, values in read if _varies(np.concatenate(values))]
        kinds: list[Iterable[Event | None]] = [
            (self._range(feature, values) for feature, values in varying),
            (self._range(feature, values, errors=_BOLD) for feature, values in varying),
            self._sets(varying),
            self._ranges_within_patterns(varying),
        ]
        if len(varying) > 1:
            kinds += self._fitted([feature for feature, _ in varying])
        found = [_best(kind) for kind in kinds]
        if floating_point and (bits := _best(self._range(feature) for feature in last_bits(*self.sides))):
            found.append(Event(bits.text, bits.happens, bits.likelier, bits.promise, artefact=True))
        return list({event.text: event for event in found if event}.values())

    def _pick(self, counts: Sequence[np.ndarray], errors: float) -> tuple[int, int, bool, float]:
        """Of events with these counts on each side: the best, its likelier side, if it is negated, its promise."""
        runs, (first, second) = len(self.sides[0]), counts
        more = np.stack([first, second, runs - first, runs - second])
        promises = rough_epsilon(more, more[[1, 0, 3, 2]], runs, self.delta, errors)
        promises[2:] -= 1e-9  # In a tie, say it without "not".
        way, index = np.unravel_index(np.argmax(promises), promises.shape)
        return int(index), int(way) % 2, bool(way >= 2), float(promises[way, index])

    def _range(self, feature: Feature, values: Sequence[np.ndarray] = (), errors: float = _CAUTIOUS) -> Event | None:
        """The feature lies between two limits, or outside them."""
        ordered = [np.sort(side[~np.isnan(side)]) for side in values or [feature.read(runs) for runs in self.sides]]
        both = np.sort(np.concatenate(ordered))
        if not len(both):
            return None
        ranks = (_SHARES * len(both)).astype(int)
        ends = [side[[0, -1]] for side in ordered if len(side)]
        cuts = np.ones(1) if feature.truth else np.unique(np.concatenate([both[ranks], both[-1 - ranks], *ends]))
        if len(cuts) > len(_SHARES) and len(ends) == 2:
            below, above = sorted(ends, key=min)
            if below[1] < above[0]:  # Cut midway between sides that lie apart, as new runs will stray past their ends.
                cuts = np.array([below[0], (below[1] + above[0]) / 2, above[1]])
        lows, highs = np.triu_indices(len(cuts))
        counts = [np.searchsorted(side, cuts, "right")[highs] - np.searchsorted(side, cuts)[lows] for side in ordered]
        index, likelier, negated, promise = self._pick(counts, errors)
        low, high = float(cuts[lows[index]]), float(cuts[highs[index]])
        if low < high:
            low, high = (-np.inf if low == cuts[0] else low), (np.inf if high == cuts[-1] else high)

        def happens(runs: Runs) -> np.ndarray:
            found = feature.read(runs)
            return ((low <= found) & (found <= high)) != negated

        text = feature.name if feature.truth else f"{feature.name} {_range_text(low, high)}"
        return Event(_stated(text, negated), happens, likelier, promise)

    def _sets(self, read: list[tuple[Feature, list[np.ndarray]]]) -> Iterator[Event | None]:
        """The whole output, its pattern, or one of its features is among some values."""
        for kept in self._blankings(whole=True):
            keys = [_keys(kept, runs) for runs in self.sides]
            yield self._set("the output", partial(_keys, kept), keys, partial(self._example, kept, keys))
        for feature, values in read:
            if not feature.truth:
                yield self._set(feature.name, feature.read, values, show_number)

    def _set(
        self, name: str, key: Callable[[Runs], np.ndarray], keys: list[np.ndarray], shown: Callable[..., str]
    ) -> Event | None:
        values, inverse, totals = np.unique(np.concatenate(keys), return_inverse=True, return_counts=True)
        first = np.bincount(inverse[: len(keys[0])], minlength=len(values))
        common = np.flatnonzero((totals >= _LEAST_IN_SET) & ~np.isnan(values))
        if not len(common):
            return None
        counts = first[common], (totals - first)[common]
        orders = [np.argsort((counts[1 - side] + 2) / (counts[side] + 2), kind="stable") for side in (0, 1)]
        sums = [np.concatenate([side[order].cumsum() for order in orders]) for side in counts]
        index, likelier, negated, promise = self._pick(sums, _CAUTIOUS)
        members = values[common[orders[index // len(common)][: index % len(common) + 1]]]
        listed = " or ".join(shown(member) for member in members[:_MOST_LISTED].tolist())
        if len(members) > _MOST_LISTED:
            listed += f" or one of {len(members) - _MOST_LISTED} more"
        text = _stated(f"{name} is {listed}", negated)
        return Event(text, lambda runs: np.isin(key(runs), members) != negated, likelier, promise)

    def _ranges_within_patterns(self, read: list[tuple[Feature, list[np.ndarray]]]) -> Iterator[Event | None]:
        """Such as "the output is [False, False, …] and output[2] is at most 1"."""
        for kept in self._blankings(whole=False):
            keys = [_keys(kept, runs) for runs in self.sides]
            patterns, counts = np.unique(np.concatenate(keys), return_counts=True)
            if len(patterns) == 1:
                continue
            for place in np.argsort(-counts, kind="stable")[:_MOST_PATTERNS]:
                inside = [side == patterns[place] for side in keys]
                for feature, values in read:
                    within = [side[rows] for side, rows in zip(values, inside, strict=True)]
                    if counts[place] >= _LEAST_IN_SET and _varies(np.concatenate(within), ignore_nan=True):
                        name = f"the output is {self._example(kept, keys, patterns[place])} and {feature.name}"
                        yield self._range(Feature(name, partial(_within, kept, patterns[place], feature)), within)

    def _fitted(self, features: list[Feature]) -> list[Iterable[Event | None]]:
        fitting, chooser, half = self.sides, self, len(self.sides[0]) // 2
        if len(self.sides[0]) < 10 * max(self.sides[0].exact.shape[1], len(features)):
            # A score with many weights flatters the runs that it was fitted on, so others must set its limits.
            fitting = self.sides[0][:half], self.sides[1][:half]
            chooser = Chooser(self.sides[0][half:], self.sides[1][half:], self.forms, self.delta)
        return [map(chooser._range, distances(*fitting)), [chooser._range(classifier(features, *fitting))]]

    def _blankings(self, whole: bool) -> Iterator[np.ndarray | None]:
        """Which numbers a pattern keeps: all (None), none, or those that recur."""
        if whole:
            yield None
        if not all(np.isnan(runs.exact).all() for runs in self.sides):
            yield np.empty(0)
            if len(repeated := repeated_values(*self.sides)):
                yield repeated

    def _example(self, kept: np.ndarray | None, keys: list[np.ndarray], key: int) -> str:
        side = 0 if (keys[0] == key).any() else 1
        row = int(np.argmax(keys[side] == key))
        run = self.sides[side][row : row + 1]
        return show(self.forms[run.forms[0]], iter(_blanked(kept, run)[0].tolist()))


def _blanked(kept: np.ndarray | None, runs: Runs) -> np.ndarray:
    return runs.numbers if kept is None else np.where(np.isin(runs.numbers, kept), runs.numbers, np.nan)


def _keys(kept: np.ndarray | None, runs: Runs) -> np.ndarray:
    """A hash of each run's form and kept numbers. A collision would only merge two events."""
    numbers = _blanked(kept, runs)
    bits = numbers.view(np.uint64) + np.arange(1, numbers.shape[1] + 1, dtype=np.uint64)
    for _ in range(2):
        bits = (bits ^ (bits >> np.uint64(32))) * np.uint64(0x9E3779B97F4A7C15)
    return np.where(np.isnan(numbers), np.uint64(0), bits).sum(1).view(np.int64) + runs.forms


def _within(kept: np.ndarray | None, pattern: int, feature: Feature, runs: Runs) -> np.ndarray:
    return np.where(_keys(kept, runs) == pattern, feature.read(runs), np.nan)


def _varies(values: np.ndarray, ignore_nan: bool = False) -> bool:
    present = values[~np.isnan(values)]
    return len(present) > 0 and (present.min() < present.max() or (len(present) < len(values) and not ignore_nan))


def _best(events: Iterable[Event | None]) -> Event | None:
    return max((event for event in events if event), key=lambda event: event.promise, default=None)


def _range_text(low: float, high: float) -> str:
    if low == high:
        return f"is {show_number(low)}"
    if low == -np.inf:
        return "is a number" if high == np.inf else f"is at most {show_number(high)}"
    return f"is at least {show_number(low)}" if high == np.inf else f"is from {show_number(low)} to {show_number(high)}"


def _stated(text: str, negated: bool) -> str:
    if not negated:
        return text
    return text.replace(" is ", " is not ") if text.count(" is ") == 1 else f"it is not so that {text}"
