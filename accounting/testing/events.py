"""Choosing events that are much likelier on one side than on the other. Other runs must then test them."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
from numpy.typing import ArrayLike

from accounting.testing.features import Feature, classifier, distances, last_bits, parts, repeated_values, summaries
from accounting.testing.outputs import Form, show, show_number
from accounting.testing.runs import Runs

SHORT = 44
"""Events whose text is no longer than this are equally plain."""

_CAUTIOUS = 2.5
_BOLD = 1.0
_FOR_PLAINNESS = 0.01
"""The promise that a plainer event may give up."""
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
    fitted: bool = False

    @property
    def effort(self) -> tuple[bool, bool, int]:
        """Orders events by how hard they are to read and to check by hand."""
        return self.artefact, self.fitted, max(len(self.text), SHORT)


def rough_epsilon(more: ArrayLike, fewer: ArrayLike, runs: int, delta: float, errors: float) -> np.ndarray:
    """The ε that two counts show, with each moved towards the other by so many standard errors (Wilson's limits)."""

    def limit(count: ArrayLike, sign: int) -> np.ndarray:
        count = np.asarray(count, dtype=np.float64)
        margin = errors * np.sqrt(count * (runs - count) / runs + errors**2 / 4)
        return (count + errors**2 / 2 + sign * margin) / (runs + errors**2)

    return np.log(np.maximum(limit(more, -1) - delta, 1e-12) / limit(fewer, 1))


def surprise(more: ArrayLike, fewer: ArrayLike, runs: int, epsilon: float, delta: float) -> np.ndarray:
    """By how many standard errors the first count passes what (ε, δ) allows, given the second."""
    more, fewer, ratio = np.asarray(more), np.asarray(fewer), np.exp(epsilon)
    return (more - ratio * fewer - delta * runs) / np.sqrt(ratio * (more + fewer) + 1)


class Chooser:
    """Proposes the best event of each kind, from equally many runs of each side."""

    def __init__(self, first: Runs, second: Runs, forms: Sequence[Form], delta: float) -> None:
        self.sides = first, second
        self.forms = forms
        self.delta = delta

    def _varying(self) -> list[tuple[Feature, list[np.ndarray]]]:
        features = parts(*self.sides) + summaries(*self.sides)
        read = [(feature, [feature.read(runs) for runs in self.sides]) for feature in features]
        return [(feature, values) for feature, values in read if _varies(np.concatenate(values))]

    def events(self, floating_point: bool) -> list[Event]:
        """Those that are easiest to read come first."""
        varying = self._varying()
        kinds: list[Iterable[Event | None]] = [
            (self._range(feature, values) for feature, values in varying),
            (self._range(feature, values, errors=_BOLD) for feature, values in varying),
            self._sets(varying),
            self._ranges_within_patterns(varying),
        ]
        found = [_best(kind) for kind in kinds]
        if len(varying) > 1:
            fitted = map(_best, self._fitted([feature for feature, _ in varying]))
            found += [replace(event, fitted=True) for event in fitted if event]
        if floating_point and (bits := _best(self._range(feature) for feature in last_bits(*self.sides))):
            found.append(replace(bits, artefact=True))
        return list({event.text: event for event in found if event}.values())

    def lead(self, epsilon: float) -> tuple[Event, float] | None:
        """The one output or pattern that most passes what ε allows, and its `surprise`.

        `events` prefers common events, whose ε is surer, and so overlooks a rare one with a larger loss.
        """
        return max(self._single_outputs(epsilon), key=lambda found: found[1], default=None)

    def plain_events(self, epsilon: float, errors: float) -> Iterator[Event | None]:
        """Those with one value or one limit."""
        varying = self._varying()
        yield from (self._range(feature, values, errors, plain=True) for feature, values in varying)
        yield from (event for event, _ in self._single_outputs(epsilon, errors))
        yield from self._ranges_within_patterns(varying, errors, plain=True)

    def _single_outputs(self, epsilon: float, errors: float = _CAUTIOUS) -> Iterator[tuple[Event, float]]:
        runs = len(self.sides[0])
        for kept in self._blankings(whole=True):
            keys = [_keys(kept, side) for side in self.sides]
            values, inverse, totals = np.unique(np.concatenate(keys), return_inverse=True, return_counts=True)
            first = np.bincount(inverse[:runs], minlength=len(values))
            counts = np.stack([first, totals - first])
            scores = np.where(
                totals >= _LEAST_IN_SET, surprise(counts, counts[::-1], runs, epsilon, self.delta), -np.inf
            )
            side, place = np.unravel_index(np.argmax(scores), scores.shape)
            if len(values) > 1 and scores[side, place] > -np.inf:
                promise = rough_epsilon(counts[side, place], counts[1 - side, place], runs, self.delta, errors)
                text = f"the output is {self._example(kept, keys, values[place])}"
                event = Event(text, partial(_has_key, kept, values[place]), int(side), float(promise))
                yield event, float(scores[side, place])

    def _pick(
        self, counts: Sequence[np.ndarray], errors: float, costs: ArrayLike = 0, negate: bool = True
    ) -> tuple[int, int, bool, float]:
        """Of events with these counts on each side: the best, its likelier side, if it is negated, its promise."""
        runs, (first, second) = len(self.sides[0]), counts
        more = np.stack([first, second, runs - first, runs - second])
        promises = rough_epsilon(more, more[[1, 0, 3, 2]], runs, self.delta, errors) - np.asarray(costs)
        promises[2:] -= 1e-9 if negate else np.inf  # In a tie, say it without "not".
        way, index = np.unravel_index(np.argmax(promises), promises.shape)
        return int(index), int(way) % 2, bool(way >= 2), float(promises[way, index])

    def _range(
        self,
        feature: Feature,
        values: Sequence[np.ndarray] = (),
        errors: float = _CAUTIOUS,
        plain: bool = False,
        negate: bool = True,
    ) -> Event | None:
        """The feature lies between two limits, or outside them. A plain range has one limit, or one value."""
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
        two_limits = (lows > 0) & (lows < highs) & (highs < len(cuts) - 1)
        costs = np.where(two_limits, np.inf if plain else _FOR_PLAINNESS, 0)
        index, likelier, negated, promise = self._pick(
            _between(ordered, cuts[lows], cuts[highs]), errors, costs, negate
        )
        low, high = float(cuts[lows[index]]), float(cuts[highs[index]])
        if low < high:
            low, high = (-np.inf if low == cuts[0] else low), (np.inf if high == cuts[-1] else high)
            low, high = self._rounded(ordered, low, high, likelier, negated, errors)

        def happens(runs: Runs) -> np.ndarray:
            found = feature.read(runs)
            return ((low <= found) & (found <= high)) != negated

        if feature.truth:
            text = _denied(feature.name) if negated else feature.name
        else:
            absent = negated and len(both) < 2 * len(self.sides[0])
            text = f"{feature.name} is {_range_text(low, high, negated, absent)}"
        return Event(text, happens, likelier, promise)

    def _rounded(
        self, ordered: list[np.ndarray], low: float, high: float, likelier: int, negated: bool, errors: float
    ) -> tuple[float, float]:
        """The limits with the fewest digits that promise nearly as much, and hold nearly the same runs."""
        runs = len(self.sides[0])
        limits = np.array([[float(f"{limit:.{digits}g}") for limit in (low, high)] for digits in (1, 2, 3, 4, 6, 17)])
        counts = [runs - count if negated else count for count in _between(ordered, *limits.T)]
        more = counts[likelier]
        promises = rough_epsilon(more, counts[1 - likelier], runs, self.delta, errors)
        alike = (promises >= promises[-1] - _FOR_PLAINNESS) & (more >= 0.9 * more[-1])
        low, high = limits[np.argmax(alike)].tolist()
        return low, high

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
            listed = f"one of {len(members)} values, such as {shown(members[0].item())}"
        text = f"{name} is {'anything but ' if negated else ''}{listed}"
        return Event(text, lambda runs: np.isin(key(runs), members) != negated, likelier, promise)

    def _ranges_within_patterns(
        self, read: list[tuple[Feature, list[np.ndarray]]], errors: float = _CAUTIOUS, plain: bool = False
    ) -> Iterator[Event | None]:
        """Such as "the output is [False, False, <number>] and output[2] is at most 1"."""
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
                        part = Feature(name, partial(_within, kept, patterns[place], feature))
                        yield self._range(part, within, errors, plain, negate=False)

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


def _has_key(kept: np.ndarray | None, key: int, runs: Runs) -> np.ndarray:
    return _keys(kept, runs) == key


def _between(ordered: list[np.ndarray], lows: np.ndarray, highs: np.ndarray) -> list[np.ndarray]:
    return [np.searchsorted(side, highs, "right") - np.searchsorted(side, lows) for side in ordered]


def _within(kept: np.ndarray | None, pattern: int, feature: Feature, runs: Runs) -> np.ndarray:
    return np.where(_keys(kept, runs) == pattern, feature.read(runs), np.nan)


def _varies(values: np.ndarray, ignore_nan: bool = False) -> bool:
    present = values[~np.isnan(values)]
    return len(present) > 0 and (present.min() < present.max() or (len(present) < len(values) and not ignore_nan))


def _best(events: Iterable[Event | None]) -> Event | None:
    return max((event for event in events if event), key=lambda event: event.promise, default=None)


def _range_text(low: float, high: float, negated: bool, absent: bool) -> str:
    """A negated range is said as what lies outside it, which includes the runs where the feature is `absent`."""
    least, most = show_number(low), show_number(high)
    if low == -np.inf and high == np.inf:
        return "absent or no number" if negated else "a number"
    if low == high:
        return f"not {least}" if negated else least
    if negated:
        ways = {"absent": absent, f"below {least}": low > -np.inf, f"above {most}": high < np.inf}
        return " or ".join(way for way, possible in ways.items() if possible)
    if low == -np.inf:
        return f"at most {most}"
    return f"at least {least}" if high == np.inf else f"from {least} to {most}"


def _denied(statement: str) -> str:
    if statement.startswith("the mechanism raises"):
        return statement.replace("raises", "does not raise", 1)
    if statement.endswith(" in the output"):
        return " is not in ".join(statement.rsplit(" is in ", 1))
    return statement.replace(" is ", " is not ", 1)
