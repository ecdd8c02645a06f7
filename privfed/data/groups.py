"""The groups of people for which a report gives utility and risk apart."""

from itertools import pairwise

import numpy as np

from privfed.data.encoding import MISSING_TEXT, OTHER_TEXT
from privfed.data.public_rows import holders
from privfed.data.source import Categories, Numbers, Source
from privfed.data.splits import first_rows
from privfed.errors import InputError

MOST_NUMBERS, RANGES = 12, 4


def groups_of(source: Source, public: np.ndarray) -> tuple[Categories, ...]:
    """Every row's group, for each group column. No code is missing, and no name is that of a single person's value."""
    persons = first_rows(None if source.persons is None else source.persons.codes, len(source.labels.codes))
    named = (_from_numbers(own, public) if isinstance(own, Numbers) else own for own in source.groups)
    return tuple(_without_single_persons(column, persons) for column in named)


def is_cut(column: Numbers) -> bool:
    """Whether a numeric column has so many values that its groups are ranges."""
    return len(np.unique(column.values[~np.isnan(column.values)])) > MOST_NUMBERS


def _from_numbers(column: Numbers, public: np.ndarray) -> Categories:
    values, is_missing = column.values, np.isnan(column.values)
    if is_cut(column):
        edges = _edges(column, public)
        codes, marks = np.searchsorted(edges, values, side="right"), [f"{edge:.15g}" for edge in edges]
        names = [f"under {marks[0]}", *(f"{a} to under {b}" for a, b in pairwise(marks)), f"{marks[-1]} or more"]
    else:
        distinct = np.unique(values[~is_missing])
        codes, names = np.searchsorted(distinct, values), [f"{value:.15g}" for value in distinct]
    return Categories(column.name, np.where(is_missing, -1, codes), tuple(names))


def _edges(column: Numbers, public: np.ndarray) -> np.ndarray:
    """Equal steps between declared bounds, or else the public split's quartiles, as round numbers."""
    shares, known = np.arange(1, RANGES) / RANGES, column.values[public]
    known = known[~np.isnan(known)] if column.bounds is None else np.array(column.bounds, dtype=np.float64)
    if not len(known) or not np.ptp(known):
        raise InputError(
            f"group column {column.name!r} has too few public values to be cut into ranges. "
            "Declare its min and max in [columns]"
        )
    edges = np.quantile(known, shares)
    if edges[0] == known.min():  # as with many zeros, which then get a range of their own
        edges = np.append(edges[edges > known.min()], known[known > known.min()].min())
    step = np.diff(np.unique([known.min(), *edges])).min()
    places = 1 - int(np.floor(np.log10(step)))
    is_whole = column.bounds is None and (known % 1 == 0).all()
    return np.unique(np.ceil(edges).round(min(places, 0)) if is_whole else edges.round(places)) + 0.0


def _without_single_persons(column: Categories, persons: np.ndarray) -> Categories:
    sizes = holders(column.codes, persons, len(column.names))
    if not sizes.any():
        raise InputError(f"group column {column.name!r} is empty. Choose another column")
    if np.count_nonzero(sizes == 1) > np.count_nonzero(sizes > 1):
        raise InputError(
            f"group column {column.name!r}: most of its {np.count_nonzero(sizes):,} values belong to a single person, "
            "so they are no groups. Choose a column such as sex or region"
        )
    names = [*column.names, OTHER_TEXT, MISSING_TEXT]
    pooled = np.append(np.where(sizes == 1, len(sizes), np.arange(len(sizes))), len(sizes) + 1)
    present, codes = np.unique(pooled[column.codes], return_inverse=True)
    return Categories(column.name, codes.astype(np.int64), tuple(names[code] for code in present))
