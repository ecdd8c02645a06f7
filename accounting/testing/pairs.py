"""The pairs that a search tries under each notion of neighbours, in a form that the mechanism accepts."""

import inspect
import math
from collections import Counter
from collections.abc import Callable, Iterator
from functools import partial
from itertools import pairwise
from typing import Any, Literal

import numpy as np

from accounting.testing.evidence import Claim, PairTest
from accounting.testing.runs import AnyMechanism, Sampler

Relation = Literal["queries", "monotone-queries", "one-query", "add-remove", "replace-one"]
MEANINGS: dict[Relation, str] = {
    "queries": "every answer moves by at most 1, up or down",
    "monotone-queries": "every answer moves by at most 1, all the same way",
    "one-query": "one answer moves by at most 1",
    "add-remove": "one row, with any values, is added",
    "replace-one": "one row is replaced by any other",
}
Convert = Callable[[np.ndarray], Any]

_NAMES_OF_QUERIES = ("quer", "score", "utilit", "answer")
_USUAL_LENGTHS = (2, 5, 10)
_MOST_TRIED = 32
_ROW_VALUES = (0, 1, 2, -1, 7, 100, -100, 10_000)
_CONVERSIONS: tuple[Convert, ...] = (
    lambda values: values,
    lambda values: values.astype(np.int64),
    lambda values: values.tolist(),
    lambda values: values.astype(np.int64).tolist(),
)
_SCALARS: tuple[Convert, ...] = (lambda values: float(values[0]), lambda values: int(values[0]))


def guess_relation(mechanism: AnyMechanism, size: int | None) -> Relation:
    """Queries have an order, and the rows of a data set have none."""
    try:
        first_parameter = next(iter(inspect.signature(mechanism).parameters), "").lower()
    except (TypeError, ValueError):
        first_parameter = ""
    if first_parameter == "q" or any(word in first_parameter for word in _NAMES_OF_QUERIES):
        return "queries"
    convert, lengths = _vector_form(mechanism, size)
    if not lengths:
        return "add-remove"
    if lengths == [1]:
        return "queries"
    length = lengths[len(lengths) // 2]
    for low, high in ((0, 1), (0, 30), (-30, 300), (0, 10**6)):
        values = np.r_[high, np.full(length - 1, low)].astype(np.float64)
        for other in (np.roll(values, 1), values[::-1]):
            sampler = Sampler(mechanism, [convert(values), convert(other)])
            if not any(sampler.rejected()):
                test = PairTest(sampler, Claim(0, 0, floating_point=False))
                test.extend(400, level=1e-7)
                if test.refutation:
                    return "queries"
    return "add-remove"


def pairs_for(mechanism: AnyMechanism, relation: Relation, size: int | None) -> list[tuple[Any, Any]]:
    """The smallest come first. If the mechanism accepts no form of input, they are arrays of floats."""
    if relation in ("add-remove", "replace-one"):
        convert, width = _row_form(mechanism, size)
        return [(convert(first), convert(second)) for first, second in _row_pairs(relation, width)]
    convert, lengths = _vector_form(mechanism, size)
    return [
        (convert(level + first), convert(level + second))
        for length in lengths or [size or 1]
        for level in _levels(mechanism, convert, length)
        for first, second in _query_pairs(relation, length)
    ]


def _query_pairs(relation: Relation, length: int) -> list[tuple[np.ndarray, np.ndarray]]:
    """The classic pairs of StatDP (Ding et al., 2018): one answer up, all up, and some up while the rest go down."""
    places, zeros = np.arange(length), np.zeros(length)
    singles = [places == place for place in np.unique(np.linspace(0, length - 1, 10).round())]
    groups = [places < length / 2, places % 2 == 0]
    ups = singles if relation == "one-query" else [singles[0], singles[-1], places >= 0]
    if relation == "monotone-queries":
        ups += [*groups, *(~single for single in singles)]
    pairs = [(zeros, zeros + up) for up in ups]
    if relation == "queries":
        pairs += [(zeros + ~up, zeros + up) for up in singles + groups]
    distinct = {frozenset(side.tobytes() for side in pair): pair for pair in pairs}
    return [pair for sides, pair in distinct.items() if len(sides) == 2]


def _row_pairs(relation: Relation, width: int) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """The row that differs has a value that is common, rare, new or far out."""
    for values in ([], [0], [0, 0, 0, 1, 1], [0] * 30 + [1] * 30):
        others = np.repeat(np.array(values, dtype=np.float64)[:, None], width, 1)
        for value in _ROW_VALUES:
            second = np.vstack([others, np.full(width, value)])
            if relation == "add-remove":
                yield others, second
            elif value:
                yield np.vstack([others, np.full(width, -value if value < 0 else 0)]), second


def _levels(mechanism: AnyMechanism, convert: Convert, length: int) -> list[int]:
    """Where to put the answers: at 0, and where the output varies most, which is near any threshold."""
    seen: dict[int, Counter[tuple[int, bytes]]] = {}
    form_numbers: dict[Any, int] = {}

    def look(level: int) -> tuple[int, bytes]:
        """Count the outputs at this level, with their fractional numbers blanked, and return the commonest."""
        if level not in seen:
            sampler = Sampler(mechanism, [convert(np.full(length, float(level)))])
            (runs,) = sampler.draw(100)
            forms = [form_numbers.setdefault(sampler.forms[form], len(form_numbers)) for form in runs.forms]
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
    return [0, best] if variety(best) > variety(0) + 0.2 else [0]


def _accepts(mechanism: AnyMechanism, data: Any) -> bool:
    return not any(Sampler(mechanism, [data]).rejected())


def _vector_form(mechanism: AnyMechanism, size: int | None) -> tuple[Convert, list[int]]:
    """How the mechanism takes answers, and the lengths to try. There are none if it takes no vector or number."""
    for convert in _CONVERSIONS:
        for tried in ([size],) if size else (_USUAL_LENGTHS, range(1, _MOST_TRIED + 1)):
            if lengths := [length for length in tried if _accepts(mechanism, convert(np.ones(length)))][:3]:
                return convert, lengths
    for convert in _SCALARS:
        if _accepts(mechanism, convert(np.ones(1))):
            return convert, [1]
    return _CONVERSIONS[0], []


def _row_form(mechanism: AnyMechanism, size: int | None) -> tuple[Convert, int]:
    """The narrowest rows that the mechanism takes. A single column may be flat."""
    for width in [size] if size else range(1, _MOST_TRIED + 1):
        flat: list[Convert] = [partial(_flattened, convert) for convert in _CONVERSIONS] if width == 1 else []
        for convert in (*_CONVERSIONS[:1], *flat, *_CONVERSIONS[1:]):
            if _accepts(mechanism, convert(np.ones((5, width)))):
                return convert, width
    return _CONVERSIONS[0], size or 1


def _flattened(convert: Convert, rows: np.ndarray) -> Any:
    return convert(rows[:, 0])
