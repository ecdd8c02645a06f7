"""Records, neighbouring data sets and settings. Each shrinks towards few rows and plain values."""

import math
from typing import NamedTuple, get_args

import numpy as np
from hypothesis import strategies as st

from accounting.pricing.training import Neighbours
from accounting.validation import InvalidValueError, check_count

_FINITE_EXTREMES = (1e4, -1e4, 1e-30, 1e19, -1e19, 1e30, 3e38, -3e38)


class Pair(NamedTuple):
    """Two neighbouring data sets, each [rows, features].

    `second` is `first` with one row added, or with one row replaced: under zero-out, a row of zeros.
    """

    first: np.ndarray
    second: np.ndarray


class Settings(NamedTuple):
    """The parameters of a clipped, noisy sum that is made on `steps` samples, as `mechanism_settings` draws them."""

    clip: float
    noise_multiplier: float
    sample_rate: float
    steps: int


def extreme_records(features: int = 3, *, finite: bool = False) -> st.SearchStrategy[np.ndarray]:
    """A strategy for single rows with values that overflow or underflow when squared.

    Args:
        features: The number of values in a row.
        finite: Whether to leave out NaN and the infinities.
    """
    extremes = _FINITE_EXTREMES + (() if finite else (math.inf, -math.inf, math.nan))
    return _rows(st.one_of(_ordinary(), st.sampled_from(extremes)), features)


def datasets(
    features: int = 3, *, most_rows: int = 8, records: st.SearchStrategy[np.ndarray] | None = None
) -> st.SearchStrategy[np.ndarray]:
    """A strategy for data sets [rows, features], possibly with no rows.

    Args:
        features: The number of values in a row.
        most_rows: The largest number of rows.
        records: A strategy for one row. By default its values are from −100 to 100.
    """
    rows = st.lists(_rows(_ordinary(), features) if records is None else records, max_size=most_rows)
    return rows.map(lambda found: np.array(found, dtype=np.float64).reshape(len(found), features))


@st.composite
def neighbours(
    draw: st.DrawFn,
    features: int = 3,
    *,
    relation: Neighbours = "add-remove",
    most_rows: int = 8,
    records: st.SearchStrategy[np.ndarray] | None = None,
) -> Pair:
    """A strategy for a `Pair` of data sets that differ in one row.

    Args:
        features: The number of values in a row.
        relation: "add-remove", "replace-one" or "zero-out".
        most_rows: The largest number of rows that the two share.
        records: A strategy for every row. By default the row that differs is an extreme one, and a replaced row is
            often its opposite.
    """
    if relation not in get_args(Neighbours):
        raise InvalidValueError("relation", f"must be one of {', '.join(get_args(Neighbours))}, not {relation!r}")
    others = draw(datasets(features, most_rows=most_rows, records=records))
    differing = extreme_records(features) if records is None else records
    row, place = draw(differing), len(others) - draw(st.integers(0, len(others)))
    if relation == "add-remove":
        return Pair(others, np.insert(others, place, row, axis=0))
    if relation == "zero-out":
        return Pair(np.insert(others, place, 0, axis=0), np.insert(others, place, row, axis=0))
    old = -row if records is None and draw(st.booleans()) else draw(differing)
    return Pair(np.insert(others, place, old, axis=0), np.insert(others, place, row, axis=0))


def mechanism_settings() -> st.SearchStrategy[Settings]:
    """A strategy for `Settings`. The clip norm is seldom 1, since 1 hides noise that lacks that factor."""
    return st.builds(
        Settings,
        clip=st.sampled_from((4.0, 0.25, 1.0, 0.01, 100.0)),
        noise_multiplier=st.sampled_from((2.0, 1.0, 0.5, 8.0, 0.1)),
        sample_rate=st.sampled_from((1.0, 0.5, 0.1, 0.01)),
        steps=st.integers(1, 1000),
    )


def _ordinary() -> st.SearchStrategy[float]:
    return st.one_of(st.integers(-100, 100).map(float), st.floats(-100, 100, width=32))


def _rows(values: st.SearchStrategy[float], features: int) -> st.SearchStrategy[np.ndarray]:
    check_count("features", features, least=1)
    return st.lists(values, min_size=features, max_size=features).map(np.array)
