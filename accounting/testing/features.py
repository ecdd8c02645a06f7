"""Quantities that can be read off every run, such as a list's size, one of its numbers, or a classifier's score."""

import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import partial

import numpy as np

from accounting.testing.outputs import FAR, Contents, show_number
from accounting.testing.runs import Runs, widened

_MOST_FEATURES = 32
_LEAST_RUNS = 4
_SCREENING_RUNS = 4000
_FITTING_RUNS = 20_000


@dataclass(frozen=True)
class Feature:
    """`read` gives a number for each run, or NaN if it has none. A `truth` is 1 or 0, and its name is a statement."""

    name: str
    read: Callable[[Runs], np.ndarray]
    truth: bool = False


def repeated_values(first: Runs, second: Runs) -> np.ndarray:
    """Numbers that recur, and so act as labels: the commonest, and those whose counts differ most between the sides."""
    sides = [runs.numbers[:_SCREENING_RUNS, :256].ravel() for runs in (first, second)]
    sides = [values[~np.isnan(values)] for values in sides]
    values, inverse, totals = np.unique(np.concatenate(sides), return_inverse=True, return_counts=True)
    gaps = np.abs(2 * np.bincount(inverse[: len(sides[0])], minlength=len(values)) - totals) / np.sqrt(totals)
    recur = totals >= 2 * _LEAST_RUNS
    return np.union1d(*(values[recur][np.argsort(-rank[recur], kind="stable")[:6]] for rank in (totals, gaps)))


def parts(first: Runs, second: Runs) -> list[Feature]:
    """The labels, keys, sizes and counts of the output, and then its numbers. Of many, those that differ most."""
    common = partial(_common_names, first, second)
    truths = [Feature(name, partial(_truth, name), truth=True) for name in common(lambda found: sorted(found.truths))]
    counts = [Feature(name, partial(_count, name)) for name in common(lambda found: found.counts)]
    places = [Feature(name, partial(_number, name)) for name in common(lambda found: found.places)]
    sides = first[:_SCREENING_RUNS], second[:_SCREENING_RUNS]
    return [feature for kind in (truths, counts, places) for feature in _most_telling(kind, *sides)]


def summaries(first: Runs, second: Runs) -> list[Feature]:
    """Of all the output's numbers together, unless it is always the same single one."""
    if (
        max(first.exact.shape[1], second.exact.shape[1]) == 1
        and len(_common_names(first, second, lambda found: found.places)) < 2
    ):
        return []
    return [
        Feature("the sum of the output's numbers", lambda runs: np.nansum(runs.numbers, 1)),
        Feature("the output's least number", lambda runs: np.fmin.reduce(runs.numbers, 1)),
        Feature("the output's greatest number", lambda runs: np.fmax.reduce(runs.numbers, 1)),
        Feature("the output's last number", lambda runs: _at(runs, (~np.isnan(runs.numbers)).sum(1) - 1)),
        *(
            Feature(f"the count of {show_number(value)} in the output", partial(_count_of_value, value))
            for value in repeated_values(first, second).tolist()
        ),
    ]


def last_bits(first: Runs, second: Runs) -> Iterator[Feature]:
    """What rounding leaves in a number. Noise added in floating point gives each input its own grid (Mironov, 2012)."""
    for place in range(min(max(first.exact.shape[1], second.exact.shape[1]), _MOST_FEATURES)):
        yield Feature(f"the exponent of the lowest set bit of the output's number {place}", partial(_lowest_bit, place))
        yield Feature(f"the rounding error of the output's number {place}", partial(_rounding_error, place))


def distances(first: Runs, second: Runs) -> Iterator[Feature]:
    """Where the output's numbers lie: along the line between the two sides, and how far from each side's centre."""
    width = max(first.exact.shape[1], second.exact.shape[1])

    def filled(runs: Runs) -> np.ndarray:
        return np.nan_to_num(widened(runs.numbers, width))

    def distance(side: int, runs: Runs) -> np.ndarray:
        return np.abs(filled(runs) - centres[side]).sum(1)

    centres = [np.median(filled(runs), 0) for runs in (first, second)]
    shift = filled(second).mean(0) - filled(first).mean(0)
    shift /= np.linalg.norm(shift) or 1
    weights = f"[{', '.join(f'{weight:.2f}' for weight in shift)}]" if width <= 10 else "the shift between the means"
    yield Feature(f"the sum of the output's numbers, weighted by {weights},", lambda runs: filled(runs) @ shift)
    yield Feature("the output's distance from its median on the first input", partial(distance, 0))
    yield Feature("the output's distance from its median on the second input", partial(distance, 1))
    yield Feature(
        "the output's distance from its median on the first input, minus that from its median on the second,",
        lambda runs: distance(0, runs) - distance(1, runs),
    )


def classifier(features: list[Feature], first: Runs, second: Runs) -> Feature:
    """The score of a linear classifier that tells the sides apart, as in DP-Sniper (Bichsel et al., 2021)."""

    def table(runs: Runs) -> np.ndarray:
        values = np.column_stack([feature.read(runs) for feature in features]).astype(np.float64)
        return np.where(np.abs(values) < FAR, values, np.nan)

    def design(values: np.ndarray) -> np.ndarray:
        standard = np.nan_to_num((values - centre) / spread).clip(-30, 30)
        # The likelihood ratio of Laplace noise is flat outside the two means, so a clipped copy can express it.
        return np.hstack([standard, standard.clip(low, high)])

    sides = [table(runs[:_FITTING_RUNS]) for runs in (first, second)]
    both = np.concatenate(sides)
    centre = _mean(both)
    spread = np.sqrt(_mean((both - centre) ** 2))
    spread[spread == 0] = 1
    low, high = np.sort([_mean((values - centre) / spread) for values in sides], 0)
    columns = design(both)
    columns = columns - columns.mean(0)
    labels = np.repeat([-1.0, 1.0], [len(values) for values in sides])
    weights = np.linalg.solve(columns.T @ columns + np.eye(columns.shape[1]), columns.T @ labels)
    order = np.argsort(-(columns * weights).reshape(len(columns), 2, -1).sum(1).std(0))
    subjects = dict.fromkeys(re.sub(r" is (?!in ).*", "", features[place].name) for place in order)
    names = " and ".join(list(subjects)[:3])
    return Feature(
        f"a linear classifier's score, which rests most on {names},", lambda runs: design(table(runs)) @ weights
    )


def _common_names(first: Runs, second: Runs, names: Callable[[Contents], Iterable[str]]) -> list[str]:
    seen: Counter[str] = Counter()
    for runs in (first, second):
        forms, _, counts = runs.distinct_forms
        for form, count in zip(forms.tolist(), counts.tolist(), strict=True):
            for name in names(runs.contents[form]):
                seen[name] += count
    return [name for name, count in seen.items() if count >= _LEAST_RUNS]


def _most_telling(features: list[Feature], first: Runs, second: Runs) -> list[Feature]:
    if len(features) <= _MOST_FEATURES:
        return features

    def gap(feature: Feature) -> float:
        """Between the sides' means, or their spreads, in standard errors."""
        sides = [values[~np.isnan(values)] for values in (feature.read(first), feature.read(second))]
        fewest = min(map(len, sides))
        if not fewest:
            return 0.0
        both = np.concatenate(sides)
        shift = max(abs(sides[0].mean() - sides[1].mean()), abs(sides[0].std() - sides[1].std()) * (not feature.truth))
        return shift / (both.std() or 1) * fewest**0.5

    return sorted(features, key=gap, reverse=True)[:_MOST_FEATURES]


def _mean(values: np.ndarray) -> np.ndarray:
    """Of each column's numbers, and 0 where it has none."""
    return np.nansum(values, 0) / np.maximum((~np.isnan(values)).sum(0), 1)


def _truth(name: str, runs: Runs) -> np.ndarray:
    return runs.by_form(lambda found: float(name in found.truths))


def _count(name: str, runs: Runs) -> np.ndarray:
    return runs.by_form(lambda found: float(found.counts[name]))


def _count_of_value(value: float, runs: Runs) -> np.ndarray:
    return (runs.numbers == value).sum(1, dtype=np.float64)


def _number(name: str, runs: Runs) -> np.ndarray:
    return _at(runs, runs.by_form(lambda found: found.places.get(name, -1)))


def _at(runs: Runs, places: np.ndarray) -> np.ndarray:
    return np.where(places < 0, np.nan, runs.numbers[np.arange(len(runs)), places])


def _lowest_bit(place: int, runs: Runs) -> np.ndarray:
    values = widened(runs.exact, place + 1)[:, place]
    fraction, exponent = np.frexp(np.nan_to_num(values))
    digits = np.ldexp(np.abs(fraction), 53).astype(np.int64)
    return np.where(digits > 0, np.log2(np.maximum(digits & -digits, 1)) + exponent - 53, np.nan)


def _rounding_error(place: int, runs: Runs) -> np.ndarray:
    return widened(runs.exact, place + 1)[:, place] - widened(runs.numbers, place + 1)[:, place]
