"""The pairs that a search tries under each notion of neighbours, in a form that the mechanism accepts."""

import inspect
import math
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from itertools import pairwise
from typing import Any, Literal

import numpy as np

from accounting.testing.changes import CLEAR, Line
from accounting.testing.evidence import Claim, PairTest
from accounting.testing.runs import AnyMechanism, Runner
from accounting.validation import InvalidValueError

Relation = Literal["queries", "monotone-queries", "one-query", "add-remove", "replace-one"]
MEANINGS: dict[Relation, str] = {
    "queries": "every answer moves by at most 1, up or down",
    "monotone-queries": "every answer moves by at most 1, all the same way",
    "one-query": "one answer moves by at most 1",
    "add-remove": "one row, with any values, is added",
    "replace-one": "one row is replaced by any other",
}
Convert = Callable[[np.ndarray], Any]
Pairs = Iterator[tuple[np.ndarray, np.ndarray]]

_NAMES_OF_QUERIES = ("quer", "score", "utilit", "answer")
_USUAL_LENGTHS = (2, 5, 10)
_MOST_TRIED = 32
_ROW_VALUES = (0, 1, 2, -1, 7, 100, -100, 10_000)
_STEPS = (*(digit * 10**power for power in range(6) for digit in (1, 2, 3, 5, 7)), 10**6)
_LADDER = (0, 0.25, 0.5, 0.75, *_STEPS, *(-step for step in _STEPS[::2]))
_SIZES = (0, 1, 2, 5, 10, 20, 50, 100, 200, 500, 1001)
_CONVERSIONS: tuple[Convert, ...] = (
    lambda values: values,
    lambda values: values.astype(np.int64),
    lambda values: values.tolist(),
    lambda values: values.astype(np.int64).tolist(),
)
_SCALARS: tuple[Convert, ...] = (lambda values: float(values[0]), lambda values: int(values[0]))


@dataclass(frozen=True)
class Domain:
    """The inputs that the user allows: so many answers or columns, with values within bounds."""

    size: int | None = None
    bounds: tuple[float, float] | None = None

    @property
    def whole(self) -> bool:
        return self.bounds is None or all(isinstance(limit, int) for limit in self.bounds)

    @property
    def ladder(self) -> list[float]:
        """Values across the whole range."""
        if self.bounds is None:
            return list(_LADDER)
        even = np.linspace(*self.bounds, 17)
        return sorted({*(even.round() if self.whole else even).tolist(), *filter(self.holds, (0, *_STEPS))})

    @property
    def conversions(self) -> tuple[Convert, ...]:
        """Making integers of other values could take them out of bounds."""
        return _CONVERSIONS if self.whole else _CONVERSIONS[::2]

    def holds(self, value: float) -> bool:
        return self.bounds is None or self.bounds[0] <= value <= self.bounds[1]

    def filled(self, *shape: int) -> np.ndarray:
        return np.full(shape, float(self.bounds[1] if self.bounds else 1))


def guess_relation(mechanism: AnyMechanism, domain: Domain) -> Relation:
    """Queries have an order, and the rows of a data set have none."""
    try:
        first_parameter = next(iter(inspect.signature(mechanism).parameters), "").lower()
    except (TypeError, ValueError):
        first_parameter = ""
    if first_parameter == "q" or any(word in first_parameter for word in _NAMES_OF_QUERIES):
        return "queries"
    convert, lengths = _vector_form(mechanism, domain)
    if not lengths:
        return "add-remove"
    if lengths == [1]:
        return "queries"
    length = lengths[len(lengths) // 2]
    for low, high in [domain.bounds] if domain.bounds else ((0, 1), (0, 30), (-30, 300), (0, 10**6)):
        values = np.r_[high, np.full(length - 1, low)].astype(np.float64)
        for other in (np.roll(values, 1), values[::-1]):
            runner = Runner(mechanism, [convert(values), convert(other)])
            if not any(runner.rejected()):
                test = PairTest(runner, Claim(0, 0, floating_point=False))
                test.extend(400, level=1e-7)
                if test.refutation:
                    return "queries"
    return "add-remove"


def pairs_for(mechanism: AnyMechanism, relation: Relation, domain: Domain) -> list[tuple[Any, Any]]:
    """The smallest come first. If the mechanism accepts no form of input, they are arrays of floats."""
    if relation in ("add-remove", "replace-one"):
        convert, width = _row_form(mechanism, domain)

        def rows(values: np.ndarray) -> Any:
            return convert(np.repeat(np.asarray(values, dtype=np.float64)[:, None], width, 1))

        pairs = [*_row_pairs(relation, domain), *_row_pairs_at_changes(mechanism, rows, relation, domain)]
        return [(rows(first), rows(second)) for first, second in pairs]
    convert, lengths = _vector_form(mechanism, domain)
    return [
        (convert(level + first), convert(level + second))
        for length in lengths or [domain.size or 1]
        for level in _levels(mechanism, convert, length, domain)
        for first, second in _query_pairs(relation, length)
    ]


def _query_pairs(relation: Relation, length: int) -> list[tuple[np.ndarray, np.ndarray]]:
    """The classic pairs of StatDP (Ding et al., 2018): one answer up, all up, and some up while the rest go down."""
    places, zeros = np.arange(length), np.zeros(length)
    singles = [places == place for place in np.unique(np.linspace(0, length - 1, 10).round())]
    groups = [places < length / 2, places % 2 == 0, places < length - 2, places < length - 3]
    ups = singles if relation == "one-query" else [singles[0], singles[-1], places >= 0]
    if relation == "monotone-queries":
        ups += [*groups, *(~single for single in singles)]
    pairs = [(zeros, zeros + up) for up in ups]
    if relation == "queries":
        pairs += [(zeros + ~up, zeros + up) for up in singles + groups]
    distinct = {frozenset(side.tobytes() for side in pair): pair for pair in pairs}
    return [pair for sides, pair in distinct.items() if len(sides) == 2]


def _row_pairs(relation: Relation, domain: Domain) -> Pairs:
    """The row that differs has a value that is common, rare, new or far out."""
    low, high = domain.bounds or (0, 1)
    values = [*domain.ladder[:2], *domain.ladder[2:-1:6], high] if domain.bounds else _ROW_VALUES
    for others in ([], [low], [low] * 3 + [high] * 2, [low] * 30 + [high] * 30):
        for value in dict.fromkeys(values):
            if relation == "add-remove":
                yield np.array(others), np.r_[others, value]
            elif value != low:
                yield np.r_[others, -value if value < low else low], np.r_[others, value]


def _row_pairs_at_changes(mechanism: AnyMechanism, rows: Convert, relation: Relation, domain: Domain) -> Pairs:
    """Pairs that straddle a change in the output, as where one row tips a median or passes a least size."""

    def alike(size: float, value: float) -> Any:
        return rows(np.full(int(size), value))

    for size in (61, _SIZES[-1]):
        by_value = Line(mechanism, partial(alike, size), domain.ladder)
        if changes := by_value.changes():
            break
    if not by_value.points:
        return

    def mixed(span: tuple[float, float], highs: float) -> np.ndarray:
        return np.repeat(span, [size - int(highs), int(highs)])

    def mixed_rows(span: tuple[float, float], highs: float) -> Any:
        return rows(mixed(span, highs))

    # A spread is the same on all constant data, so the two ends are mixed even if they look alike.
    for span in dict.fromkeys([*changes[:3], (by_value.points[0], by_value.points[-1])]):
        if (highs := Line(mechanism, partial(mixed_rows, span), (0, size // 2, size)).steepest()) is not None:
            others = mixed(span, highs)[1:]
            sides = [np.r_[others, value] for value in span]
            yield from [(others, side) for side in sides] if relation == "add-remove" else [(sides[0], sides[1])]
    value = changes[0][1] if changes else float(domain.filled(1)[0])
    by_size = Line(mechanism, partial(alike, value=value), _SIZES)
    if relation == "add-remove" and (count := by_size.steepest()) is not None:
        yield np.full(int(count), value), np.full(int(count) + 1, value)


def _levels(mechanism: AnyMechanism, convert: Convert, length: int, domain: Domain) -> list[float]:
    """Where to put the answers: at 0, where the output varies most, and where it jumps. Each may then rise by 1."""
    low, high = domain.bounds or (-math.inf, math.inf)
    if high - low < 1:
        raise InvalidValueError("bounds", "must be at least 1 apart, as an answer moves by 1. Scale the answers")

    def inside(level: float) -> float:
        return min(max(level, low), high - 1)

    def answers(level: float) -> Any:
        return convert(np.full(length, float(min(max(level, low), high))))

    start = inside(0)
    levels = [start, inside(_most_varied(mechanism, answers))]
    line = Line(mechanism, answers, filter(lambda value: not domain.whole or value == int(value), domain.ladder))
    if (step := line.steepest()) is not None and line.gap(start, start + 1) < CLEAR:
        flat_at_start = levels[1] == start and line.gap(start - 4, start + 4) < CLEAR
        if flat_at_start or line.gap(step, step + 1) > 0.8:
            levels.append(inside(step))
    return list(dict.fromkeys(levels))


def _most_varied(mechanism: AnyMechanism, answers: Callable[[float], Any]) -> int:
    """The level at which the output varies most, which is near any threshold, or else 0."""
    seen: dict[int, Counter[tuple[int, bytes]]] = {}
    form_numbers: dict[Any, int] = {}

    def look(level: int) -> tuple[int, bytes]:
        """Count the outputs at this level, with their fractional numbers blanked, and return the commonest."""
        if level not in seen:
            runner = Runner(mechanism, [answers(level)])
            (runs,) = runner.draw(100)
            forms = [form_numbers.setdefault(runner.forms[form], len(form_numbers)) for form in runs.forms]
            whole = [row[row == row.round()].tobytes() for row in runs.numbers]
            seen[level] = Counter(zip(forms, whole, strict=True))
        return seen[level].most_common(1)[0][0]

    def variety(level: int) -> float:
        return -sum(count / 100 * math.log(count / 100) for count in seen[level].values())

    ladder = [0, 1, 2, *(4**power for power in range(1, 11))]
    for low, high in pairwise(sorted({*ladder, *(-step for step in ladder[:7])})):
        # Halve a gap across which the output changes, unless it is already all over the place.
        while high - low > 1 and look(low) != look(high) and min(variety(low), variety(high)) < 1:
            middle = (low + high) // 2
            low, high = (middle, high) if look(middle) == look(low) else (low, middle)
    look(0)
    best = max(seen, key=lambda level: (variety(level), -abs(level)))
    return best if variety(best) > variety(0) + 0.2 else 0


def _accepts(mechanism: AnyMechanism, data: Any) -> bool:
    return not any(Runner(mechanism, [data]).rejected())


def _vector_form(mechanism: AnyMechanism, domain: Domain) -> tuple[Convert, list[int]]:
    """How the mechanism takes answers, and the lengths to try. There are none if it takes no vector or number."""
    for convert in domain.conversions:
        for tried in ([domain.size],) if domain.size else (_USUAL_LENGTHS, range(1, _MOST_TRIED + 1)):
            if lengths := [length for length in tried if _accepts(mechanism, convert(domain.filled(length)))][:3]:
                return convert, lengths
    for convert in _SCALARS if domain.whole else _SCALARS[:1]:
        if _accepts(mechanism, convert(domain.filled(1))):
            return convert, [1]
    return _CONVERSIONS[0], []


def _row_form(mechanism: AnyMechanism, domain: Domain) -> tuple[Convert, int]:
    """The narrowest rows that the mechanism takes. A single column may be flat."""
    conversions = domain.conversions
    for width in [domain.size] if domain.size else range(1, _MOST_TRIED + 1):
        flat: list[Convert] = [partial(_flattened, convert) for convert in conversions] if width == 1 else []
        for convert in (*conversions[:1], *flat, *conversions[1:]):
            if _accepts(mechanism, convert(domain.filled(5, width))):
                return convert, width
    return _CONVERSIONS[0], domain.size or 1


def _flattened(convert: Convert, rows: np.ndarray) -> Any:
    return convert(rows[:, 0])
